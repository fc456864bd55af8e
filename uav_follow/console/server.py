"""The console's HTTP and WebSocket server."""

import asyncio
import contextlib
import json
import threading
import time
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from uav_follow.console.access_control import (
    MAX_MESSAGE_BYTES,
    MAX_REQUESTS_PER_S,
    MAX_VIEWERS,
    VIEWER_TIMEOUT_S,
    AccessPolicy,
    RateLimiter,
    load_or_create_token,
)
from uav_follow.console.base_map import BaseMapImage, render_base_map
from uav_follow.console.commands import (
    CommandDispatcher,
    ControlSession,
    VehicleClient,
    parse_json_object,
    serialize_reply,
)
from uav_follow.console.http import Handler, create_listener, create_static_routes, format_url
from uav_follow.console.parameters import ConsoleParameters
from uav_follow.console.position_log import PositionLog
from uav_follow.console.state_cache import ConsoleStateCache, NodeDiagnostic
from uav_follow.console.video import FrameSynchronizer, VideoSession
from uav_follow.errors import InputError
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.follow import FollowPlan
from uav_follow.messages.picture import Frame, TargetBox
from uav_follow.messages.playback import PausedFrame
from uav_follow.sources.file_io import write_text

INVALID_TOKEN_CLOSE_CODE, VIEWER_LIMIT_CLOSE_CODE = 4401, 4429
_KEEPALIVE_TIMEOUT_S = 30.0
_SAVE_PERIOD_S = 2.0
# The base map covers the geofence, and this much beyond it, where the camera still sees.
_BASE_MAP_MARGIN_M = 50.0


class ConsoleServer:
    """Serves the page from its own thread, which owns all cached state."""

    def __init__(
        self,
        parameters: ConsoleParameters,
        vehicle: VehicleClient,
        vehicle_name: str,
        position_file_prefix: Path | None = None,
    ) -> None:
        self.token_file = parameters.token_file
        self.token = load_or_create_token(self.token_file) if parameters.is_token_required else None
        self._access = AccessPolicy(self.token)
        self._listener = create_listener(parameters.console_address, parameters.console_port)
        self.port: int = self._listener.getsockname()[1]
        self.url = format_url(self._listener)
        self._state = ConsoleStateCache(vehicle_name, PositionLog(position_file_prefix, time.monotonic()))
        self._synchronizer = FrameSynchronizer()
        self._base_map_path = parameters.base_map
        # Files are read and written apart from the encoding thread, so that a slow disk delays no frame.
        self._file_executor = ThreadPoolExecutor(1)
        self._base_maps: dict[tuple[float, ...], asyncio.Future[BaseMapImage | None]] = {}
        self._dispatcher = CommandDispatcher(vehicle, self._state)
        self._websockets: dict[type, set[web.WebSocketResponse]] = {
            ControlSession: set(),
            VideoSession: set(),
        }
        self._loop = asyncio.new_event_loop()
        # One encoding thread: it uses at most one core, and no image is encoded twice.
        self._loop.set_default_executor(ThreadPoolExecutor(1))
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, name="console", daemon=True)
        self._thread.start()

    @property
    def viewer_count(self) -> int:
        """The number of open video sockets. Frames are discarded while it is zero."""
        return len(self._websockets[VideoSession])

    def handle_message(self, message: object, age_s: float = 0.0) -> None:
        """Accept a message from any thread. For a frame, `age_s` is the time since its capture."""
        now_s = time.monotonic()
        self._loop.call_soon_threadsafe(self._store_message, message, now_s, now_s - age_s)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(VIEWER_TIMEOUT_S)

    def _store_message(self, message: object, now_s: float, captured_s: float) -> None:
        if isinstance(message, PausedFrame):
            self._synchronizer.show_paused_frame(message, now_s)
            return
        if isinstance(message, Frame):
            if self.viewer_count:
                self._synchronizer.add_frame(message, captured_s, now_s)
            return
        was_paused = self._state.is_paused
        self._state.handle_message(message, now_s)
        if was_paused and not (self._state.is_paused or self.viewer_count):
            self._synchronizer.clear_frames()
        if isinstance(message, TargetBox):
            self._synchronizer.add_box(message, now_s)

    def _run_loop(self) -> None:
        with contextlib.closing(self._loop), self._file_executor:
            self._loop.run_until_complete(self._serve_requests())

    async def _serve_requests(self) -> None:
        request_limiter = RateLimiter(MAX_REQUESTS_PER_S)

        @web.middleware
        async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            if violation := self._access.find_origin_violation(request.headers):
                raise web.HTTPForbidden(text=violation)
            if (request.content_length or 0) > MAX_MESSAGE_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, request.content_length or 0)
            is_stop = request.path == "/stop" and self._has_valid_token(request)
            if not (
                is_stop or request_limiter.try_acquire((request.remote, request.match_info.route.resource))
            ):
                raise web.HTTPTooManyRequests(text=f"more than {MAX_REQUESTS_PER_S} requests per second")
            return await handler(request)

        app = web.Application(middlewares=[check_request])
        app.add_routes(
            [web.get("/control", self._handle_control_socket), web.get("/video", self._handle_video_socket)]
        )
        app.add_routes(
            [
                web.post("/stop", self._handle_stop),
                web.get("/base_map", self._handle_base_map),
                *create_static_routes("uav_follow.console"),
            ]
        )
        runner = web.AppRunner(app, access_log=None, keepalive_timeout=_KEEPALIVE_TIMEOUT_S)
        await runner.setup()
        await web.SockSite(runner, self._listener).start()
        while not self._closing.is_set():
            await self._wait_for_first(asyncio.sleep(_SAVE_PERIOD_S))
            await self._save_positions()
        await runner.cleanup()

    async def _save_positions(self) -> None:
        positions = self._state.positions
        if not (positions.has_unsaved_changes and (path := positions.path)):
            return
        text = positions.serialize_records(time.monotonic())
        try:
            await self._loop.run_in_executor(self._file_executor, _write_private_file, path, text)
        except (InputError, OSError) as error:
            positions.has_unsaved_changes = True
            diagnostic = Diagnostic(DiagnosticLevel.WARN, f"they will not survive a restart: {error}")
            self._state.handle_message(NodeDiagnostic("last_positions", diagnostic), time.monotonic())

    async def _handle_base_map(self, request: web.Request) -> web.Response:
        """Return the base map as a JPEG, with its bounds in a header; status 204 if there is none to show."""
        if not self._has_valid_token(request):
            raise web.HTTPUnauthorized(text="invalid token")
        anchor, plan = self._state.anchor, self._state.get_fresh(FollowPlan, time.monotonic())
        if not (self._base_map_path and anchor and plan):
            raise web.HTTPNoContent
        try:
            base_map = await self._render_base_map(anchor, plan.fence_radius_m + _BASE_MAP_MARGIN_M)
        except InputError as error:
            raise web.HTTPNotFound(text=str(error)) from error
        if base_map is None:
            raise web.HTTPNotFound(text="the base map does not cover the area around home")
        headers = {"Map-Bounds": json.dumps(base_map.bounds_m), "Cache-Control": "no-store"}
        return web.Response(body=base_map.jpeg, content_type="image/jpeg", headers=headers)

    def _render_base_map(self, anchor: GeoAnchor, radius_m: float) -> Awaitable[BaseMapImage | None]:
        """Return the square of `radius_m` around `anchor`. All pages share the latest result."""
        east_m, north_m = anchor.position_enu[:2].tolist()
        bounds_m = east_m - radius_m, north_m - radius_m, east_m + radius_m, north_m + radius_m
        if (key := (anchor.latitude_deg, anchor.longitude_deg, *bounds_m)) not in self._base_maps:
            self._base_maps = {
                key: self._loop.run_in_executor(
                    self._file_executor, render_base_map, self._base_map_path, anchor, bounds_m
                )
            }
        return asyncio.shield(self._base_maps[key])

    async def _handle_stop(self, request: web.Request) -> web.Response:
        """Handle POST /stop, a redundant path for Stop on a connection that carries nothing else."""
        if not self._has_valid_token(request):
            raise web.HTTPUnauthorized(text="invalid token")
        return web.json_response(serialize_reply(await self._dispatcher.stop_following()))

    def _has_valid_token(self, request: web.Request) -> bool:
        return self._access.is_token_valid(
            unquote(request.headers.get("Authorization", "").removeprefix("Bearer "))
        )

    async def _handle_control_socket(self, request: web.Request) -> web.StreamResponse:
        websocket = _create_websocket(compress=True)
        await self._run_session(request, websocket, ControlSession(websocket, self._state, self._dispatcher))
        return websocket

    async def _handle_video_socket(self, request: web.Request) -> web.StreamResponse:
        websocket = _create_websocket(compress=False)
        await self._run_session(request, websocket, VideoSession(websocket, self._synchronizer, self._state))
        return websocket

    async def _run_session(
        self, request: web.Request, websocket: web.WebSocketResponse, session: ControlSession | VideoSession
    ) -> None:
        """Authenticate and run a session. The token is the first message, so no URL, log or cookie has it."""
        await websocket.prepare(request)
        websockets = self._websockets[type(session)]
        with contextlib.suppress(asyncio.TimeoutError, ConnectionError):
            first_message = await self._wait_for_first(websocket.receive(VIEWER_TIMEOUT_S))
            content = parse_json_object(first_message) if first_message is not None else None
            if content is None:
                await websocket.close()
            elif not self._access.is_token_valid(content.get("token")):
                await websocket.close(code=INVALID_TOKEN_CLOSE_CODE)
            elif len(websockets) >= MAX_VIEWERS:
                await websocket.close(code=VIEWER_LIMIT_CLOSE_CODE)
            else:
                websockets.add(websocket)
                try:
                    await self._wait_for_first(session.run_receiver(), session.run_sender())
                finally:
                    websockets.discard(websocket)
                    if not (self.viewer_count or self._state.is_paused):
                        self._synchronizer.clear_frames()
        # An unreachable peer would never complete the closing handshake.
        if request.transport and not websocket.closed:
            request.transport.abort()

    async def _wait_for_first(self, *awaitables: Awaitable[Any]) -> Any:
        """Return the result of the first awaitable to finish, or None if the server closes first."""
        closing = asyncio.ensure_future(self._closing.wait())
        tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
        try:
            await asyncio.wait([closing, *tasks], return_when=asyncio.FIRST_COMPLETED)
            return next((task.result() for task in tasks if task.done()), None)
        finally:
            for task in (closing, *tasks):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _write_private_file(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_text(path, text)


def _create_websocket(*, compress: bool) -> web.WebSocketResponse:
    return web.WebSocketResponse(compress=compress, max_msg_size=MAX_MESSAGE_BYTES, timeout=1.0)
