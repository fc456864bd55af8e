"""The control socket: state messages to each page, and the operator's commands. Stop has priority."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from uav_follow.console.access_control import (
    MAX_COMMANDS_PER_S,
    MAX_MESSAGES_PER_S,
    VIEWER_TIMEOUT_S,
    RateLimiter,
)
from uav_follow.console.state_cache import ConsoleStateCache, Json
from uav_follow.control.parameters import LIVE_PARAMETERS, ControllerParameters
from uav_follow.errors import InputError, MessageError
from uav_follow.geometry.box import Box
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.picture import TargetBox

ReplyCallback = Callable[[Reply], object]

# Each command echoes `state_time_s` of the newest state that its page has displayed, which gives its age.
MAX_COMMAND_AGE_S = 1.5
_REPLY_TIMEOUT_S = 2.0
# A selection searches the frame and then catches up, which can take seconds on a loaded computer.
_SELECTION_TIMEOUT_S = 10.0
_MAX_MAGNITUDE = 2.0**31 - 1
_STATE_PERIOD_S = 0.2
_STATES_PER_TRAIL_UPDATE = 5
EXPIRED_REPLY = Reply(False, f"command dropped: age exceeds {MAX_COMMAND_AGE_S:g} s")
RATE_LIMITED_REPLY = Reply(False, f"command dropped: rate exceeds {MAX_COMMANDS_PER_S} per second")
STOPPED_REPLY = Reply(False, "superseded by Stop")
RESELECTED_REPLY = Reply(False, "superseded by a new selection")


class VehicleClient(Protocol):
    """Sends commands to the nodes. It is called on the server's thread, and may reply on any thread."""

    def select_target(
        self, box: Box, stamp_s: float, on_reply: ReplyCallback, *, is_point: bool, tolerance_px: float
    ) -> None: ...
    def control_playback(
        self, is_paused: bool, position_s: float | None, on_reply: ReplyCallback
    ) -> None: ...
    def clear_target(self, on_reply: ReplyCallback) -> None: ...
    def prepare_stream(self, on_reply: ReplyCallback) -> None: ...
    def engage_with_heartbeat(self, on_reply: ReplyCallback) -> None: ...
    def disengage(self, on_reply: ReplyCallback) -> None: ...
    def update_parameters(self, values: Mapping[str, float | str], on_reply: ReplyCallback) -> None: ...
    def send_heartbeat(self) -> None: ...


class CommandDispatcher:
    """Validates the commands of all pages, and forwards them to the vehicle."""

    def __init__(self, vehicle: VehicleClient, state: ConsoleStateCache) -> None:
        self._vehicle, self._state = vehicle, state
        self._last_stop_s = -math.inf

    def forward_heartbeat(self, message: Json) -> None:
        if _is_fresh(message):
            self._vehicle.send_heartbeat()

    async def stop_following(self) -> Reply:
        self._last_stop_s = time.monotonic()
        return await _wait_for_reply(self._vehicle.disengage)

    async def dispatch_command(self, message: Json) -> Reply:
        if message.get("type") != "stop" and not _is_fresh(message):
            return EXPIRED_REPLY
        try:
            match message.get("type"):
                case "stop":
                    return await self.stop_following()
                case "follow":
                    return await self._start_following(message)
                case "prepare":
                    return await _wait_for_reply(self._vehicle.prepare_stream)
                case "select":
                    return await self._select_target(message)
                case "clear":
                    return await _wait_for_reply(self._vehicle.clear_target)
                case "set_parameters":
                    values = _validate_parameter_values(message.get("values"))
                    return await _wait_for_reply(partial(self._vehicle.update_parameters, values))
                case "playback":
                    return await self._control_playback(message)
                case "forget":
                    self._state.positions.remove_record(
                        int(_validate_number(message.get("number"), "number"))
                    )
                    return Reply(True, "removed")
        except InputError as error:
            return Reply(False, str(error))
        return Reply(False, "unknown command type")

    async def _start_following(self, message: Json) -> Reply:
        state_time_s = message["state_time_s"]
        if state_time_s <= self._last_stop_s:
            return STOPPED_REPLY
        target = self._state.get_fresh(TargetBox, time.monotonic())
        if target and target.selection != message.get("selection"):
            return RESELECTED_REPLY

        def send_request(on_reply: ReplyCallback) -> None:
            def handle_reply(reply: Reply) -> None:
                # Calls to two services are unordered, so a later Stop may have been processed first.
                if reply.success and state_time_s <= self._last_stop_s:
                    self._vehicle.disengage(lambda _: None)
                    reply = STOPPED_REPLY
                on_reply(reply)

            self._vehicle.engage_with_heartbeat(handle_reply)

        return await _wait_for_reply(send_request)

    async def _select_target(self, message: Json) -> Reply:
        is_point = "width" not in message
        names = ("x", "y") if is_point else ("x", "y", "width", "height")
        box = Box(*[*(_validate_number(message.get(name), name) for name in names), 0.0, 0.0][:4])
        stamp_s = _validate_number(message.get("stamp_s"), "stamp_s")
        tolerance_px = _validate_number(message.get("tolerance_px", 0), "tolerance_px")
        return await _wait_for_reply(
            partial(self._vehicle.select_target, box, stamp_s, is_point=is_point, tolerance_px=tolerance_px),
            _SELECTION_TIMEOUT_S,
        )

    async def _control_playback(self, message: Json) -> Reply:
        position_s = (
            _validate_number(message["position_s"], "position_s") if "position_s" in message else None
        )
        return await _wait_for_reply(
            partial(self._vehicle.control_playback, bool(message.get("paused")), position_s)
        )


class ControlSession:
    """One page's control socket."""

    def __init__(
        self, websocket: web.WebSocketResponse, state: ConsoleStateCache, dispatcher: CommandDispatcher
    ) -> None:
        self._websocket, self._state, self._dispatcher = websocket, state, dispatcher
        self._pending_tasks: set[asyncio.Task[None]] = set()
        self._shot_preview: Json = {}

    async def run_receiver(self) -> None:
        """Run each command as its own task, so that Stop never waits for another command's reply."""
        message_limiter, command_limiter = RateLimiter(MAX_MESSAGES_PER_S), RateLimiter(MAX_COMMANDS_PER_S)
        while (message := parse_json_object(await self._websocket.receive(VIEWER_TIMEOUT_S))) is not None:
            if not message_limiter.try_acquire():
                await self._websocket.close(code=WSCloseCode.POLICY_VIOLATION)
                return
            if message.get("type") == "alive":
                self._dispatcher.forward_heartbeat(message)
                self._shot_preview = _parse_shot_preview(message.get("shot_preview"))
            else:
                is_allowed = message.get("type") == "stop" or command_limiter.try_acquire()
                task = asyncio.create_task(self._handle_command(message, is_allowed))
                self._pending_tasks.add(task)
                task.add_done_callback(self._pending_tasks.discard)

    async def run_sender(self) -> None:
        sent_trails: Json = {}
        while True:
            trails = self._state.build_trails()
            if changed := {
                name: points for name, points in trails.items() if points != sent_trails.get(name)
            }:
                await self._websocket.send_json({"type": "trails", "trails": changed})
            sent_trails = trails
            for _ in range(_STATES_PER_TRAIL_UPDATE):
                now_s = time.monotonic()
                await self._websocket.send_json(
                    {"type": "state", "time_s": now_s, **self._state.build_state(now_s, self._shot_preview)}
                )
                await asyncio.sleep(_STATE_PERIOD_S)

    async def _handle_command(self, message: Json, is_allowed: bool) -> None:
        reply = await self._dispatcher.dispatch_command(message) if is_allowed else RATE_LIMITED_REPLY
        with contextlib.suppress(ConnectionError):
            await self._websocket.send_json(
                {"type": "reply", "id": message.get("id"), **serialize_reply(reply)}
            )


def parse_json_object(message: WSMessage) -> Json | None:
    """Return the JSON object in a text message, or None for any other message."""
    with contextlib.suppress(ValueError, RecursionError):
        content = json.loads(message.data) if message.type is WSMsgType.TEXT else None
        return content if isinstance(content, dict) else None
    return None


def serialize_reply(reply: Reply) -> Json:
    return {"success": reply.success, "message": reply.message} | ({"code": reply.code} if reply.code else {})


def _is_fresh(message: Json) -> bool:
    state_time_s = message.get("state_time_s")
    return isinstance(state_time_s, float) and 0 <= time.monotonic() - state_time_s <= MAX_COMMAND_AGE_S


def _validate_parameter_values(values: object) -> dict[str, float | str]:
    if not (isinstance(values, dict) and values and all(map(_is_identifier, values))):
        raise MessageError("values must map parameter names to their values")
    return {
        name: value if _is_identifier(value) else _validate_number(value, name)
        for name, value in values.items()
    }


def _parse_shot_preview(values: object) -> Json:
    """Return valid values of live parameters, or none if any is invalid."""
    specs = ControllerParameters.get_specs()
    with contextlib.suppress(InputError):
        if values and (preview := _validate_parameter_values(values)).keys() <= set(LIVE_PARAMETERS):
            return {name: specs[name].validate_value(name, value) for name, value in preview.items()}
    return {}


def _is_identifier(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isidentifier()


def _validate_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _MAX_MAGNITUDE:
        raise MessageError(f"{name} must be a number")
    return float(value)


async def _wait_for_reply(
    send_request: Callable[[ReplyCallback], None], timeout_s: float = _REPLY_TIMEOUT_S
) -> Reply:
    loop = asyncio.get_running_loop()
    replies: asyncio.Queue[Reply] = asyncio.Queue()
    send_request(lambda reply: loop.is_closed() or loop.call_soon_threadsafe(replies.put_nowait, reply))
    try:
        return await asyncio.wait_for(replies.get(), timeout_s)
    except asyncio.TimeoutError:
        return Reply(False, f"no reply from the vehicle within {timeout_s:g} s")
