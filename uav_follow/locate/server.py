"""The HTTP server of the `locate` page. It listens on loopback only."""

import asyncio
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import cv2
from aiohttp import web

from uav_follow.console.access_control import MAX_MESSAGE_BYTES, AccessPolicy
from uav_follow.console.base_map import render_base_map
from uav_follow.console.http import Handler, create_listener, create_static_routes, format_url
from uav_follow.errors import InputError, ParameterError
from uav_follow.geometry.box import Box
from uav_follow.locate.editor import Editor
from uav_follow.locate.project import resolve_selection, validate_stated_values
from uav_follow.messages.picture import Frame
from uav_follow.vision.tone_mapping import convert_to_bgr8

_JPEG_QUALITY = 90
# The width of the frames during playback and scrubbing.
_PREVIEW_WIDTH_PX = 1280
_BASE_MAP_MARGIN_M = 300.0


class LocateServer:
    def __init__(self, editor: Editor, port: int) -> None:
        self._editor, self._recording = editor, editor.project.recording
        self._listener = create_listener("127.0.0.1", port)
        self.url = format_url(self._listener)
        # One reader takes its indices on demand, so that playback decodes on without seeking.
        self._frame_index = 0
        self._frame_reader: Any = None

    def serve_until_closed(self, on_start: Callable[[], object]) -> None:
        """Serve the page until its user closes the session."""
        asyncio.run(self._serve_requests(on_start))

    async def _serve_requests(self, on_start: Callable[[], object]) -> None:
        self._closed, access = asyncio.Event(), AccessPolicy(None)

        @web.middleware
        async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            if violation := access.find_origin_violation(request.headers):
                raise web.HTTPForbidden(text=violation)
            # Another site's <img> sends no Origin header.
            if request.path != "/" and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
                raise web.HTTPForbidden(text="cross-origin requests are forbidden")
            try:
                return await handler(request)
            except InputError as error:
                raise web.HTTPBadRequest(text=str(error)) from error

        app = web.Application(middlewares=[check_request], client_max_size=MAX_MESSAGE_BYTES)
        app.add_routes(create_static_routes("uav_follow.locate"))
        app.add_routes(create_static_routes("uav_follow.console", "/console/"))
        app.add_routes([web.get("/state", self._get_state), web.get("/frame", self._get_frame)])
        app.add_routes([web.get("/base_map", self._get_base_map), web.post("/{command}", self._run_command)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.SockSite(runner, self._listener).start()
            on_start()
            await self._closed.wait()
        finally:
            await runner.cleanup()

    async def _get_state(self, request: web.Request) -> web.Response:
        """Return the editor's state, with the boxes in the frame `index`."""
        index = self._get_frame_index(request.query)
        state = {**self._editor.describe_state(), "index": index, "boxes": self._editor.get_boxes(index)}
        return web.json_response(state, headers={"Cache-Control": "no-store"})

    async def _get_frame(self, request: web.Request) -> web.Response:
        """Return the frame that is `step` frames after the one at `time_s`, as a JPEG."""
        stamps_s = self._recording.stamps_s
        index = self._recording.frames.find_frame_index(_get_number(request.query, "time_s"))
        index = min(max(index + int(_get_number(request.query, "step")), 0), len(stamps_s) - 1)
        image = convert_to_bgr8(self._read_frame(index).image)
        if "preview" in request.query and (scale := _PREVIEW_WIDTH_PX / image.shape[1]) < 1:
            image = cv2.resize(image, None, fx=scale, fy=scale)
        header = {"index": index, "stamp_s": float(stamps_s[index]), "boxes": self._editor.get_boxes(index)}
        return web.Response(
            body=cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes(),
            content_type="image/jpeg",
            headers={"X-Frame": json.dumps(header), "Cache-Control": "no-store"},
        )

    async def _get_base_map(self, _: web.Request) -> web.Response:
        """Return the base map around the drone's path, or null."""
        file, result = self._editor.outputs.base_map, self._editor.result
        if not (file and result):
            return web.json_response(None)
        positions_m = result.path.states[:, :2]
        west, south = (positions_m.min(axis=0) - _BASE_MAP_MARGIN_M).tolist()
        east, north = (positions_m.max(axis=0) + _BASE_MAP_MARGIN_M).tolist()
        image = render_base_map(file, result.path.origin, (west, south, east, north))
        return web.json_response(image and {"url": image.data_url, "bounds_m": image.bounds_m})

    async def _run_command(self, request: web.Request) -> web.Response:
        editor, values = self._editor, request.query
        match request.match_info["command"]:
            case "select":
                index = self._get_frame_index(values)
                x, y = _get_number(values, "x"), _get_number(values, "y")
                sides = [_get_number(values, name) for name in ("width", "height") if "width" in values]
                selection = Box(x, y, *sides) if sides else (x, y)
                tolerance_px = _get_number(values, "tolerance_px") if "tolerance_px" in values else 0.0
                box = resolve_selection(self._read_frame(index), selection, tolerance_px)
                editor.set_selection(int(_get_number(values, "person")), index, box)
            case "stop":
                editor.set_selection(int(_get_number(values, "person")), self._get_frame_index(values), None)
            case "remove":
                frame_index = self._get_frame_index(values) if "index" in values else None
                editor.remove_selections(int(_get_number(values, "person")), frame_index)
            case "camera":
                stated = (
                    _get_number(values, name) if values.get(name) else None
                    for name in ("pitch", "heading", "height")
                )
                editor.set_stated_values(validate_stated_values(_get_number(values, "time_s"), *stated))
            case "save":
                editor.save_outputs()
            case "close":
                self._closed.set()
            case _:
                raise web.HTTPNotFound
        return web.json_response({})

    def _get_frame_index(self, values: Mapping[str, str]) -> int:
        index, frame_count = int(_get_number(values, "index")), len(self._recording.frames)
        if not 0 <= index < frame_count:
            raise ParameterError(f"index={index}; expected 0 to {frame_count - 1}")
        return index

    def _read_frame(self, index: int) -> Frame:
        self._frame_index = index
        reader, self._frame_reader = self._frame_reader, None
        reader = reader or self._recording.frames.read(
            iter(lambda: self._frame_index, None), allow_corrupt=True
        )
        frame: Frame | None = next(reader, None)
        if frame is None:
            raise ParameterError(f"frame {index + 1} cannot be decoded")
        self._frame_reader = reader
        return frame


def _get_number(values: Mapping[str, str], name: str) -> float:
    try:
        if math.isfinite(number := float(values.get(name, ""))):
            return number
    except ValueError:
        pass
    raise ParameterError(f"{name}={values.get(name, '')!r}; expected a finite number")
