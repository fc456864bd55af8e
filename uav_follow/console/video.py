"""The console's video: frame and box synchronization, JPEG encoding, and an adaptive stream per viewer."""

import asyncio
import contextlib
import math
import statistics
import time
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from aiohttp import WSMsgType, web

from uav_follow.console.access_control import VIEWER_TIMEOUT_S
from uav_follow.console.state_cache import ConsoleStateCache, Json
from uav_follow.messages.picture import STAMP_TOLERANCE_S, Frame, Image, TargetBox
from uav_follow.vision.frame_buffer import FreezeDetector

_CLOSE_UP_SIDE_PX = 128
# The close-up's side, relative to the longer side of the box.
_CLOSE_UP_SCALE = 1.6
_CLOSE_UP_JPEG_QUALITY = 70
# The percentage of a 16-bit image's pixels that is ignored at each end of its range.
_CLIPPED_PERCENT = 0.5
_MIN_SPAN_LEVELS = 32.0

# After this time without a matching box, frames are shown unmatched, so that video outlives the tracker.
_BOX_TIMEOUT_S = 0.25
# The box of a lagging tracker is drawn on later frames until it has this age.
_MAX_BOX_AGE_S = 1.0
_NEXT_FRAME_TIMEOUT_S = 0.04
_MAX_PENDING_FRAMES = 8

# A Stop command shares the link with video, so a frame's transfer time bounds the command's latency.
_MAX_TRANSFER_S = 0.13
# A transfer this short leaves enough bandwidth for the next higher quality.
_UPGRADE_TRANSFER_S = 0.07
_DOWNGRADE_FRAME_COUNT = 3
_UPGRADE_FRAME_COUNT = 10
_INITIAL_QUALITY_INDEX = 2


class QualityLevel(NamedTuple):
    longer_side_px: int
    jpeg_quality: int


# In descending order. Each level needs a little over half the bytes of the previous one.
QUALITY_LEVELS = tuple(map(QualityLevel, (1280, 960, 720, 560, 432, 320), (75, 68, 62, 55, 48, 40)))


@dataclass(eq=False)
class DisplayFrame:
    """A frame with its target box. It is encoded on demand, once per quality level for all viewers."""

    frame: Frame
    # The capture time, on the steady clock.
    captured_s: float
    target: TargetBox | None
    # Whether the camera is repeating one image.
    is_frozen: bool

    def __post_init__(self) -> None:
        self._jpegs: dict[QualityLevel, bytes] = {}

    def encode_jpeg(self, quality: QualityLevel) -> bytes:
        if quality not in self._jpegs:
            image = _downscale_image(self._image_8bit, quality.longer_side_px)
            self._jpegs[quality] = _encode_jpeg(image, quality.jpeg_quality)
        return self._jpegs[quality]

    @cached_property
    def close_up_jpeg(self) -> bytes:
        """A crop of the target from the full-resolution image, identifiable at any quality level."""
        if not (self.target and (box := self.target.box)):
            return b""
        side_px = max(round(_CLOSE_UP_SCALE * max(box.w, box.h)), 16)
        patch = cv2.getRectSubPix(self._image_8bit, (side_px, side_px), box.center)
        return _encode_jpeg(_downscale_image(patch, _CLOSE_UP_SIDE_PX), _CLOSE_UP_JPEG_QUALITY)

    @cached_property
    def _image_8bit(self) -> Image:
        image = self.frame.image
        return image if image.dtype == np.uint8 else scale_for_display(image)


def scale_for_display(image: Image) -> Image:
    """Map a 16-bit image to 8 bits by percentiles, so that dead or hot pixels do not reduce its contrast."""
    step = max(1, max(image.shape) // 160)
    low, high = np.percentile(image[::step, ::step], (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT))
    span = max(high - low, _MIN_SPAN_LEVELS)
    # People are warm but too small to affect the percentiles, so the top third of the range is reserved.
    gain = 160.0 / span
    return np.asarray(cv2.addWeighted(image, gain, image, 0.0, 10.0 - low * gain, dtype=cv2.CV_8U))


def _downscale_image(image: Image, longer_side_px: int) -> Image:
    height, width = image.shape[:2]
    scale = longer_side_px / max(width, height)
    if scale >= 1:
        return image
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    # INTER_AREA is fast only for integer factors, and INTER_LINEAR aliases below a scale of 0.5.
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_LINEAR))


def _encode_jpeg(image: Image, jpeg_quality: int) -> bytes:
    return bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])[1].data)


class FrameSynchronizer:
    """Selects the newest frame whose target box has arrived, so that the box is drawn on its own image."""

    def __init__(self) -> None:
        # Frames without a box yet, each with its capture time.
        self._pending: deque[tuple[Frame, float]] = deque(maxlen=_MAX_PENDING_FRAMES)
        self._target: TargetBox | None = None
        self._matched_s = self._target_received_s = -math.inf
        self._freeze_detector = FreezeDetector()
        self._current: DisplayFrame | None = None
        self._paused_frame: Frame | None = None
        self._changed = asyncio.Event()

    def add_frame(self, frame: Frame, captured_s: float, now_s: float) -> None:
        if self._paused_frame and frame.stamp_s == self._paused_frame.stamp_s:
            return
        self._paused_frame = None
        self._pending.append((frame, captured_s))
        if not self._match_target(now_s) and now_s - self._matched_s > _BOX_TIMEOUT_S:
            is_box_fresh = now_s - self._target_received_s < _MAX_BOX_AGE_S
            self._set_current(frame, captured_s, self._target if is_box_fresh else None, now_s)

    def show_paused_frame(self, frame: Frame, now_s: float) -> None:
        """Keep `frame` current, with the latest box, until a later frame arrives."""
        self._pending.clear()
        self._freeze_detector = FreezeDetector()
        self._paused_frame = frame
        self._set_current(frame, now_s, self._target, now_s)

    def add_box(self, target: TargetBox, now_s: float) -> None:
        self._target, self._target_received_s = target, now_s
        self._match_target(now_s)
        if self._paused_frame and abs(self._paused_frame.stamp_s - target.stamp_s) < STAMP_TOLERANCE_S:
            self.show_paused_frame(self._paused_frame, now_s)

    def clear_frames(self) -> None:
        """Discard all frames, so that the next viewer does not receive a stale one."""
        self._pending.clear()
        self._current = self._paused_frame = None

    async def wait_for_frame(self, previous: DisplayFrame | None) -> DisplayFrame:
        """Return the current frame once it differs from `previous`. Skipped frames are never encoded."""
        if previous and self._current is not previous:
            # The current frame is half a period old on average, so a short wait reduces the latency.
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _NEXT_FRAME_TIMEOUT_S)
        while self._current is None or self._current is previous:
            await self._changed.wait()
        return self._current

    def _match_target(self, now_s: float) -> bool:
        """Select the pending frame that has the latest box's stamp, and return whether there is one."""
        target, current = self._target, self._current
        for index, (frame, captured_s) in enumerate(self._pending):
            if target and abs(frame.stamp_s - target.stamp_s) < STAMP_TOLERANCE_S:
                # Video never steps back to before a frame that was shown unmatched.
                if not (current and any(current.frame is later for later, _ in list(self._pending)[index:])):
                    self._set_current(frame, captured_s, target, now_s)
                for _ in range(index + 1):
                    self._pending.popleft()
                self._matched_s = now_s
                return True
        return False

    def _set_current(self, frame: Frame, captured_s: float, target: TargetBox | None, now_s: float) -> None:
        is_frozen = self._freeze_detector.is_frozen(frame.image, target.box if target else None, now_s)
        self._current = DisplayFrame(frame, captured_s, target, is_frozen)
        self._changed.set()
        self._changed = asyncio.Event()


class BitrateController:
    """Selects the highest quality level whose frames the link transfers within `_MAX_TRANSFER_S`."""

    def __init__(self) -> None:
        self._index = _INITIAL_QUALITY_INDEX
        self._transfers_s: deque[float] = deque(maxlen=_UPGRADE_FRAME_COUNT)

    @property
    def quality(self) -> QualityLevel:
        return QUALITY_LEVELS[self._index]

    def record_transfer(self, transfer_s: float) -> None:
        transfers_s = self._transfers_s
        transfers_s.append(transfer_s)
        recent_s = list(transfers_s)[-_DOWNGRADE_FRAME_COUNT:]
        is_congested = len(recent_s) == _DOWNGRADE_FRAME_COUNT and min(recent_s) > _MAX_TRANSFER_S
        if is_congested or transfer_s > 5 * _MAX_TRANSFER_S:
            self._shift_index(1)
        elif len(transfers_s) == transfers_s.maxlen and statistics.median(transfers_s) < _UPGRADE_TRANSFER_S:
            self._shift_index(-1)

    def _shift_index(self, step: int) -> None:
        self._index = min(max(self._index + step, 0), len(QUALITY_LEVELS) - 1)
        self._transfers_s.clear()


class VideoSession:
    """One viewer's video socket, with stop-and-wait flow control so that no frames queue on the link.

    A frame is two messages: a JSON header, then the image and the close-up as concatenated JPEGs. The page
    acknowledges the header, the bytes and the drawing.
    """

    def __init__(
        self, websocket: web.WebSocketResponse, synchronizer: FrameSynchronizer, state: ConsoleStateCache
    ) -> None:
        self._websocket, self._synchronizer, self._state = websocket, synchronizer, state
        self._bitrate = BitrateController()
        self._ack_times_s: asyncio.Queue[float] = asyncio.Queue(maxsize=3)
        self._round_trips_s: deque[float] = deque(maxlen=20)
        self._latency_s: float | None = None

    async def run_receiver(self) -> None:
        async for message in self._websocket:
            if message.type is not WSMsgType.TEXT or self._ack_times_s.full():
                return
            self._ack_times_s.put_nowait(time.monotonic())

    async def run_sender(self) -> None:
        display = None
        while True:
            display = await self._synchronizer.wait_for_frame(display)
            await asyncio.wait_for(self._send_frame(display), VIEWER_TIMEOUT_S)

    async def _send_frame(self, display: DisplayFrame) -> None:
        quality = self._bitrate.quality
        jpeg, close_up = await asyncio.to_thread(
            lambda: (display.encode_jpeg(quality), display.close_up_jpeg)
        )
        sent_s = time.monotonic()
        await self._websocket.send_json(self._build_header(display, len(jpeg), sent_s))
        await self._websocket.send_bytes(jpeg + close_up)
        header_ack_s, bytes_ack_s, drawn_ack_s = [await self._ack_times_s.get() for _ in range(3)]
        self._round_trips_s.append(header_ack_s - sent_s)
        # This excludes propagation and drawing time, which a smaller image would not reduce.
        self._bitrate.record_transfer(bytes_ack_s - header_ack_s)
        self._latency_s = drawn_ack_s - min(self._round_trips_s) / 2 - display.captured_s

    def _build_header(self, display: DisplayFrame, jpeg_bytes: int, now_s: float) -> Json:
        frame, target = display.frame, display.target
        height, width = frame.image.shape[:2]
        return {
            "stamp_s": frame.stamp_s,
            "size": [width, height],
            "jpeg_bytes": jpeg_bytes,
            "frozen": display.is_frozen,
            "latency_s": self._latency_s,
            "box": target and target.box and [round(float(value), 1) for value in target.box],
            "state": target and target.state,
            **self._state.build_overlay(frame, now_s),
        }
