"""Atomic video output in H.264 with 4:2:0 chroma, which browsers play."""

import contextlib
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2

from uav_follow.errors import OutputFileError
from uav_follow.messages.picture import Image
from uav_follow.sources.file_io import write_atomically
from uav_follow.sources.video.container import import_av, to_ffmpeg_path
from uav_follow.vision.tone_mapping import convert_to_bgr8

_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
_MIN_TICKS_PER_S = 10_000
# FFmpeg converts RGB with the BT.601 matrix. Without this tag, players assume BT.709 from 720 lines up.
_AVCOL_SPC_SMPTE170M = 6


class VideoWriter:
    """A context manager that writes a video atomically.

    The first image sets the frame size. 4:2:0 chroma needs even sides, so an odd side gains one pixel.
    `preset` is x264's: a slower one gives a smaller file.
    """

    def __init__(self, path: str | Path, fps: float, preset: str = "superfast") -> None:
        self._path = Path(path)
        if self._path.suffix.lower() not in _FORMATS:
            raise OutputFileError(f"{path}: the video file name must end in one of {', '.join(_FORMATS)}")
        self._av = import_av()
        self._format, self._preset = _FORMATS[self._path.suffix.lower()], preset
        self._rate = max(Fraction(fps).limit_denominator(1001), Fraction(1, 1001))
        # AVI has one tick per frame.
        subdivision = math.ceil(_MIN_TICKS_PER_S / self._rate.numerator) * self._rate.denominator
        self._ticks_per_frame = 1 if self._format == "avi" else subdivision
        self._time_base = 1 / (self._rate * self._ticks_per_frame)
        self._stream: Any = None
        self._size = (0, 0)
        self._pts = -self._ticks_per_frame
        self._first_stamp_s: float | None = None
        self._reformatter = self._av.video.reformatter.VideoReformatter()
        self._exit_stack = contextlib.ExitStack()

    def __enter__(self) -> "VideoWriter":
        self._container = self._exit_stack.enter_context(self._open_container())
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._exit_stack.__exit__(*exception_info)

    def write(self, image: Image, stamp_s: float | None = None) -> None:
        """Append `image` at the time `stamp_s` on any clock, or else one frame period after the last."""
        if self._stream is None:
            self._add_stream(image.shape[1], image.shape[0])
        if image.shape[1::-1] != self._size:
            image = cv2.resize(image, self._size)
        image = convert_to_bgr8(image)
        if self._size[0] % 2 or self._size[1] % 2:
            image = cv2.copyMakeBorder(
                image, 0, self._size[1] % 2, 0, self._size[0] % 2, cv2.BORDER_REPLICATE
            )
        frame = self._reformatter.reformat(
            self._av.VideoFrame.from_ndarray(image, format="bgr24"), format="yuv420p", threads=1
        )
        self._pts = self._compute_pts(stamp_s)
        frame.pts, frame.time_base = self._pts, self._time_base
        self._encode_frame(frame)

    def _compute_pts(self, stamp_s: float | None) -> int:
        if stamp_s is None:
            return self._pts + self._ticks_per_frame
        if self._first_stamp_s is None:
            self._first_stamp_s = stamp_s
        return max(round((stamp_s - self._first_stamp_s) / self._time_base), self._pts + 1, 0)

    @contextlib.contextmanager
    def _open_container(self) -> Iterator[Any]:
        # With the index at the start of the file, a browser plays it before the download ends.
        options = {"movflags": "+faststart"} if self._format in ("mp4", "mov") else {}
        with write_atomically(self._path) as path:
            container = self._av.open(to_ffmpeg_path(path), "w", self._format, container_options=options)
            try:
                yield container
                if self._stream is None:
                    raise OutputFileError(
                        f"{self._path}: the video could not be written; there were no frames"
                    )
                self._encode_frame(None)
                with self._report_errors():
                    container.close()
            finally:
                with contextlib.suppress(self._av.FFmpegError):
                    container.close()

    def _add_stream(self, width: int, height: int) -> None:
        self._size = width, height
        options = {"preset": self._preset, "crf": "21", "bf": "0"}
        self._stream = self._container.add_stream("libx264", rate=self._rate, options=options)
        context = self._stream.codec_context
        context.width, context.height = width + width % 2, height + height % 2
        context.pix_fmt, context.colorspace = "yuv420p", _AVCOL_SPC_SMPTE170M
        context.time_base = self._stream.time_base = self._time_base
        # A keyframe every 2 s keeps seeking fast.
        context.gop_size = math.ceil(2 * self._rate)

    def _encode_frame(self, frame: Any) -> None:
        """Encode and write `frame`. None flushes the encoder."""
        with self._report_errors():
            for packet in self._stream.encode(frame):
                packet.duration = self._ticks_per_frame
                self._container.mux(packet)

    @contextlib.contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise OutputFileError(
                f"{self._path}: the video could not be written: {error.strerror}"
            ) from error
