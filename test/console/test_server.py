"""The console server, through its HTTP and WebSocket interfaces."""

import asyncio
import contextlib
import gc
import json
import stat
import time

import aiohttp
import cv2
import numpy as np
import pytest
from support.console import BOX, send_frame, start_server
from support.waiting import wait_until

from uav_follow.console import access_control, commands, video
from uav_follow.console.server import INVALID_TOKEN_CLOSE_CODE, VIEWER_LIMIT_CLOSE_CODE
from uav_follow.errors import InputFileError
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.picture import Frame


class ConsoleClient:
    def __init__(self, server, http):
        self.server, self.http = server, http
        self.url = f"http://127.0.0.1:{server.port}/"

    async def open_socket(self, path, token="", **options):
        socket = await self.http.ws_connect(self.url + path, **options)
        await socket.send_json({"token": token})
        return socket

    async def open_video(self):
        viewer_count = self.server.viewer_count
        socket = await self.open_socket("video")
        await wait_until_async(lambda: self.server.viewer_count > viewer_count)
        return socket

    async def request_status(self, method, path, **options):
        async with self.http.request(method, self.url + path, **options) as response:
            return response.status


def run_client(server, run_scenario):
    async def main():
        async with aiohttp.ClientSession() as http:
            await asyncio.wait_for(run_scenario(ConsoleClient(server, http)), 60)

    asyncio.run(main())


async def wait_until_async(condition):
    await asyncio.to_thread(wait_until, condition)


async def receive_message(socket, message_type):
    while (message := await socket.receive_json())["type"] != message_type:
        pass
    return message


async def send_command(socket, **command):
    await socket.send_json({"id": 1, "state_time_s": time.monotonic(), **command})
    reply = await receive_message(socket, "reply")
    assert reply["id"] == command.get("id", 1)
    return Reply(reply["success"], reply["message"])


async def wait_for_close_code(socket):
    async for _ in socket:
        pass
    return socket.close_code


async def receive_frame(socket):
    header, data = await socket.receive_json(), await socket.receive_bytes()
    for _ in range(3):
        await socket.send_json("received")
    return header, cv2.imdecode(np.frombuffer(data[: header["jpeg_bytes"]], np.uint8), cv2.IMREAD_COLOR)


@pytest.fixture
def encoded_shapes(monkeypatch):
    shapes, encode = [], video._encode_jpeg
    monkeypatch.setattr(
        video, "_encode_jpeg", lambda image, *rest: shapes.append(image.shape) or encode(image, *rest)
    )
    return shapes


@pytest.fixture
def frozen_limiter_clock(monkeypatch):
    """Put all requests into one rate-limit window, however slow the machine is."""
    monkeypatch.setattr(access_control, "time", type("Clock", (), {"monotonic": lambda: 0.0}))


def test_frames_are_encoded_only_with_viewers_and_once_for_all(server, encoded_shapes):
    async def run_scenario(client):
        for index in range(20):
            send_frame(server, index / 10)
        await receive_message(await client.open_socket("control"), "state")
        assert not encoded_shapes
        first, second = await client.open_video(), await client.open_video()
        send_frame(server, 5.0)
        header, image = await receive_frame(first)
        assert (header["stamp_s"], header["box"], image.shape) == (5.0, list(BOX), (360, 640, 3))
        assert (await receive_frame(second))[0]["stamp_s"] == 5.0
        assert encoded_shapes.count((360, 640, 3)) == 1

    run_client(server, run_scenario)


def test_16_bit_frame_is_scaled_for_display(server):
    async def run_scenario(client):
        viewer = await client.open_video()
        server.handle_message(Frame(1.0, np.tile(np.linspace(7900, 8100, 640).astype(np.uint16), (512, 1))))
        _, image = await receive_frame(viewer)
        assert image[:, 0].max() < 20 and image[:, -1].min() > 160

    run_client(server, run_scenario)


@pytest.mark.slow
def test_stalled_viewer_blocks_no_other_and_times_out(server, vehicle, monkeypatch):
    async def run_scenario(client):
        stalled, control = await client.open_video(), await client.open_socket("control")
        send_frame(server, 1.0)
        await stalled.receive_json(), await stalled.receive_bytes()
        live = await client.open_video()
        await receive_frame(live)
        for stamp_s in (2.0, 3.0, 4.0):
            send_frame(server, stamp_s)
            assert (await receive_frame(live))[0]["stamp_s"] == stamp_s
        assert (await send_command(control, type="stop")).success
        await live.close()
        monkeypatch.setattr(video, "VIEWER_TIMEOUT_S", 0.2)
        for _ in range(3):
            await stalled.send_json("received")
        assert (await stalled.receive_json())["stamp_s"] == 4.0
        await wait_until_async(lambda: not server.viewer_count)

    run_client(server, run_scenario)
    assert vehicle.calls == [("stop",)]


@pytest.mark.slow
def test_closed_sessions_leak_no_objects(server, monkeypatch):
    monkeypatch.setattr(access_control.RateLimiter, "try_acquire", lambda *_: True)

    def count_live_objects():
        gc.collect()
        types = (
            commands.ControlSession,
            video.VideoSession,
            video.DisplayFrame,
            aiohttp.web.WebSocketResponse,
        )
        return sum(isinstance(instance, types) for instance in gc.get_objects())

    async def run_scenario(client):
        for index in range(20):
            video_socket, control = await client.open_video(), await client.open_socket("control")
            send_frame(server, index)
            await video_socket.receive_json(), await receive_message(control, "state")
            for socket in (video_socket, control):
                if index % 2:
                    await socket.close()
                else:
                    socket._conn.transport.abort()
            await wait_until_async(lambda: not server.viewer_count)

    before = count_live_objects()
    run_client(server, run_scenario)
    wait_until(lambda: count_live_objects() <= before)


def test_point_and_box_selections_carry_their_frame_stamp(server, vehicle):
    async def run_scenario(client):
        control = await client.open_socket("control")
        await send_command(control, type="select", x=10, y=20, stamp_s=1700000000.125)
        await send_command(control, type="select", x=10, y=20, width=30, height=40, stamp_s=7.5)

    run_client(server, run_scenario)
    assert vehicle.calls == [
        ("select", (10, 20, 0, 0), 1700000000.125, True),
        ("select", (10, 20, 30, 40), 7.5, False),
    ]


def test_expired_or_superseded_follow_does_not_engage(server, vehicle):
    async def run_scenario(client):
        control = await client.open_socket("control")
        expired = await send_command(
            control, type="follow", state_time_s=time.monotonic() - commands.MAX_COMMAND_AGE_S - 0.1
        )
        assert expired == commands.EXPIRED_REPLY
        before_stop_s = time.monotonic()
        assert await client.request_status("POST", "stop") == 200
        assert (
            await send_command(control, type="follow", state_time_s=before_stop_s) == commands.STOPPED_REPLY
        )
        send_frame(server, 1.0, selection=2)
        assert await send_command(control, type="follow", selection=1) == commands.RESELECTED_REPLY

    run_client(server, run_scenario)
    assert vehicle.calls == [("stop",)]


def test_stop_does_not_wait_and_reverts_a_pending_follow(server, vehicle):
    vehicle.deferred_replies = []

    async def run_scenario(client):
        control = await client.open_socket("control")
        await control.send_json({"type": "follow", "id": "follow", "state_time_s": time.monotonic()})
        await wait_until_async(lambda: vehicle.deferred_replies)
        assert (await send_command(control, type="stop", id="stop", state_time_s=None)).success
        vehicle.deferred_replies[0](Reply(True, "engaged"))
        assert not (await receive_message(control, "reply"))["success"]

    run_client(server, run_scenario)
    assert vehicle.calls == [("follow",), ("stop",), ("stop",)]


def test_only_a_fresh_state_echo_forwards_a_heartbeat(server, vehicle):
    async def run_scenario(client):
        control = await client.open_socket("control")
        for state_time_s in (None, time.monotonic() - 5, time.monotonic() + 500, "now"):
            await control.send_json({"type": "alive", "state_time_s": state_time_s})
        await send_command(control, type="clear")
        assert vehicle.heartbeat_count == 0
        await control.send_json(
            {"type": "alive", "state_time_s": (await receive_message(control, "state"))["time_s"]}
        )
        await wait_until_async(lambda: vehicle.heartbeat_count == 1)

    run_client(server, run_scenario)


def test_malformed_command_is_rejected_with_the_field_name(server, vehicle):
    cases = [
        ({"type": "select", "x": "1", "y": 2, "stamp_s": 1}, "x must be a number"),
        ({"type": "select", "x": 1, "y": float("nan"), "stamp_s": 1}, "y must be a number"),
        ({"type": "select", "x": 1, "y": 2, "stamp_s": 10**400}, "stamp_s must be a number"),
        ({"type": "set_parameters", "values": ["policy"]}, "values must map"),
        ({"type": "set_parameters", "values": {"policy": {}}}, "policy must be a number"),
        ({"type": ["land"]}, "unknown command"),
    ]

    async def run_scenario(client):
        control = await client.open_socket("control")
        for command, cause in cases:
            assert cause in (await send_command(control, **command)).message

    run_client(server, run_scenario)
    assert not vehicle.calls


def test_oversized_message_is_rejected(server, vehicle):
    async def run_scenario(client):
        large = json.dumps(
            {"type": "clear", "state_time_s": time.monotonic(), "id": "x" * access_control.MAX_MESSAGE_BYTES}
        )
        for compress in (0, 15):
            control = await client.open_socket("control", compress=compress)
            await control.send_str(large)
            assert await wait_for_close_code(control) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG
        assert await client.request_status("POST", "stop", data=large) == 413

    run_client(server, run_scenario)
    assert not vehicle.calls


def test_rate_limits_apply_to_everything_but_stop(frozen_limiter_clock, server, vehicle):
    async def run_scenario(client):
        statuses = [
            await client.request_status("GET", "") for _ in range(access_control.MAX_REQUESTS_PER_S + 1)
        ]
        assert statuses == [200] * access_control.MAX_REQUESTS_PER_S + [429]
        assert {await client.request_status("POST", "stop") for _ in statuses} == {200}
        control = await client.open_socket("control")
        replies = [
            await send_command(control, type="clear") for _ in range(access_control.MAX_COMMANDS_PER_S + 1)
        ]
        assert replies[-1] == commands.RATE_LIMITED_REPLY
        assert (await send_command(control, type="stop")).success
        for _ in range(access_control.MAX_MESSAGES_PER_S - len(replies)):
            await control.send_json({"type": "alive"})
        assert await wait_for_close_code(control) == aiohttp.WSCloseCode.POLICY_VIOLATION

    run_client(server, run_scenario)
    assert vehicle.calls.count(("clear",)) == access_control.MAX_COMMANDS_PER_S


def test_viewer_over_the_limit_is_rejected_but_can_stop(server):
    async def run_scenario(client):
        viewers = [await client.open_video() for _ in range(access_control.MAX_VIEWERS)]
        assert await wait_for_close_code(await client.open_socket("video")) == VIEWER_LIMIT_CLOSE_CODE
        assert await client.request_status("POST", "stop") == 200
        assert not any(viewer.closed for viewer in viewers)

    run_client(server, run_scenario)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": "http://rebound.example", "Host": "rebound.example"},
    ],
)
def test_cross_origin_request_is_rejected(server, vehicle, headers):
    async def run_scenario(client):
        for path in ("control", "video"):
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                await client.open_socket(path, headers=headers)
        assert await client.request_status("POST", "stop", headers=headers) == 403

    run_client(server, run_scenario)
    assert not vehicle.calls


def test_non_loopback_address_creates_and_requires_a_private_token(vehicle, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    file, values = tmp_path / "uav_follow" / "console_token", {"console_address": "0.0.0.0"}
    with contextlib.closing(start_server(vehicle)) as server:
        assert server.url.startswith("http://127.0.0.1:") and not file.exists()
    start_server(vehicle, **values).close()
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    async def run_scenario(client):
        for path, invalid_token in (
            ("control", ""),
            ("control", token[:-1]),
            ("video", None),
            ("video", "\ud800"),
        ):
            socket = await client.open_socket(path, invalid_token)
            assert (await socket.receive()).data == INVALID_TOKEN_CLOSE_CODE
        assert await client.request_status("POST", "stop") == 401
        assert not vehicle.calls
        as_typed = token.upper().replace("-", " ")
        assert (await send_command(await client.open_socket("control", as_typed), type="clear")).success
        headers = {"Authorization": f"Bearer {as_typed.replace(' ', '%20')}"}
        assert await client.request_status("POST", "stop", headers=headers) == 200

    with contextlib.closing(start_server(vehicle, **values)) as server:
        run_client(server, run_scenario)


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [("a" * 20, 0o644, "accessible to other users"), ("short", 0o600, "fewer than 16")],
)
def test_short_or_world_readable_token_is_rejected(vehicle, tmp_path, text, mode, cause):
    (tmp_path / "token").write_text(text)
    (tmp_path / "token").chmod(mode)
    with pytest.raises(InputFileError, match=cause):
        start_server(vehicle, console_address="0.0.0.0", console_token_file=str(tmp_path / "token"))
