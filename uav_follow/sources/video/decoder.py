"""Decoding the frames of a video by index, with seeking."""

import bisect
import contextlib
import itertools
import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from uav_follow.errors import InputFileError
from uav_follow.messages.picture import Image
from uav_follow.sources.video.container import import_av, open_video_stream
from uav_follow.sources.video.index import Keyframe, VideoIndex

# An `av.VideoFrame` in the codec's pixel format, or None for a corrupt frame.
DecodedFrame = Any

# Reopening the file costs about as much as decoding this many frames.
_MIN_SEEK_FRAMES = 8
_REVERSE_BUFFER_BYTES = 400_000_000
_ROTATIONS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}

_logger = logging.getLogger(__name__)


class ImageConverter:
    """Converts decoded frames to upright 8-bit BGR images, or 16-bit gray ones. Not thread-safe."""

    def __init__(self, size: tuple[int, int] | None = None) -> None:
        self._size = size
        self._scaler, self._reformatter = (import_av().video.reformatter.VideoReformatter() for _ in range(2))

    def convert_frame(self, frame: DecodedFrame) -> Image:
        is_deep_gray = frame.format.name.startswith("gray1")
        rotation_deg = frame.rotation % 360
        if self._size:
            # Scaling before the color conversion is faster than doing both in one call.
            width, height = self._size[::-1] if rotation_deg in (90, 270) else self._size
            frame = self._scaler.reformat(frame, width, height, interpolation="AREA", threads=1)
        converted = self._reformatter.reformat(
            frame, format="gray16le" if is_deep_gray else "bgr24", interpolation="BICUBIC", threads=1
        )
        image = converted.to_ndarray()
        rotation = _ROTATIONS.get(rotation_deg)
        return np.ascontiguousarray(image) if rotation is None else cv2.rotate(image, rotation)


class VideoDecoder:
    def __init__(self, path: Path, index: VideoIndex) -> None:
        self._path, self._index = path, index
        self._keyframe_indices = [keyframe.frame_index for keyframe in index.keyframes]

    def decode_frames(self, indices: Iterable[int]) -> Iterator[tuple[int, DecodedFrame]]:
        """Yield each of `indices` with its frame. Seeks wherever that is cheaper than decoding on."""
        frames: Generator[tuple[int, DecodedFrame], None, None] | None = None
        position, frame = -1, None
        try:
            for index in indices:
                keyframe = self._find_keyframe(index)
                is_distant = keyframe is not None and keyframe.frame_index > position + _MIN_SEEK_FRAMES
                if frames is None or index < position or is_distant:
                    if frames is not None:
                        frames.close()
                    frames, position = self._decode_from(keyframe), -1
                while position < index:
                    if (item := next(frames, None)) is None:
                        return
                    position, frame = item
                yield index, frame
        finally:
            if frames is not None:
                frames.close()

    def decode_frames_reversed(self, indices: Sequence[int]) -> Iterator[tuple[int, DecodedFrame]]:
        """Yield the ascending `indices` from last to first, decoding them in blocks of bounded memory."""
        with open_video_stream(self._path) as stream:
            context = stream.codec_context
            bits_per_pixel = context.format.padded_bits_per_pixel if context.format else 24
            frame_bytes = max(context.width * context.height * bits_per_pixel // 8, 1)
        stop = len(indices)
        while stop > 0:
            start = max(stop - max(_REVERSE_BUFFER_BYTES // frame_bytes, 1), 0)
            # A block that starts at a keyframe decodes no frame twice.
            number = bisect.bisect_right(self._keyframe_indices, indices[max(start - 1, 0)])
            if start > 0 and number < len(self._keyframe_indices):
                keyframe_start = bisect.bisect_left(indices, self._keyframe_indices[number])
                start = keyframe_start if keyframe_start < stop else start
            block = list(self.decode_frames(indices[start:stop]))
            while block:
                yield block.pop()
            stop = start

    def _find_keyframe(self, index: int) -> Keyframe | None:
        """Return the last keyframe up to frame `index`, or None to decode from the start of the file."""
        number = bisect.bisect_right(self._keyframe_indices, index) - 1
        is_start = number < 0 or self._keyframe_indices[number] == 0
        return None if is_start else self._index.keyframes[number]

    def _decode_from(self, keyframe: Keyframe | None) -> Generator[tuple[int, DecodedFrame], None, None]:
        """Yield every frame from `keyframe` on, with its index."""
        with contextlib.ExitStack() as stack:
            frames = self._decode_packets(self._open_packets(stack, keyframe))
            if self._index.pts is not None:
                yield from self._align_frames(frames, keyframe.frame_index if keyframe else 0)
                return
            for index, frame in enumerate(frames):
                if frame is None:
                    raise InputFileError(
                        f"{self._path}: frame {index + 1} is corrupt, and the video has no timestamps "
                        "by which to number the later frames"
                    )
                yield index, frame

    def _open_packets(self, stack: contextlib.ExitStack, keyframe: Keyframe | None) -> Iterator[Any]:
        """Return the stream's packets from `keyframe` on."""
        # Seeking is inexact in some formats. If it overshoots, demuxing from the start finds the keyframe.
        for seek_ts in (keyframe.seek_ts, None) if keyframe else (None,):
            stream = stack.enter_context(open_video_stream(self._path))
            stream.codec_context.thread_type = "AUTO"
            if seek_ts is not None:
                with contextlib.suppress(import_av().FFmpegError):
                    stream.container.seek(seek_ts, stream=stream)
            packets: Iterator[Any] = stream.container.demux(stream)
            if keyframe is None:
                return packets
            first = next((each for each in packets if each.is_keyframe and each.pts >= keyframe.pts), None)
            if first is not None and first.pts == keyframe.pts:
                return itertools.chain([first], packets)
        raise InputFileError(f"{self._path}: the file has changed while it was read")

    def _decode_packets(self, packets: Iterator[Any]) -> Iterator[DecodedFrame]:
        """Yield the decoder's frames, and None for each of its errors."""
        av, has_warned = import_av(), False
        for packet in packets:
            try:
                frames = packet.decode()
            except av.FFmpegError:
                frames = [None]
            for frame in frames:
                if frame is not None and frame.is_corrupt and not has_warned:
                    _logger.warning("%s has corrupt data, which the decoder conceals", self._path)
                    has_warned = True
                yield frame

    def _align_frames(self, frames: Iterator[DecodedFrame], index: int) -> Iterator[tuple[int, DecodedFrame]]:
        """Number `frames` by timestamp from `index` on. A lost frame corrupts those up to a keyframe."""
        pts, lost_indices = self._index.pts, self._index.lost_indices
        assert pts is not None
        previous, has_error = None, False
        for frame in frames:
            if frame is None:
                has_error = True
                continue
            frame_index = len(pts) if frame.pts is None else int(pts.searchsorted(frame.pts))
            if not index <= frame_index < len(pts) or pts[frame_index] != frame.pts:
                continue
            is_intact = True
            for missing_index in range(index, frame_index):
                # A packet that decodes to no frame and no error repeats the previous image.
                is_intact &= not (has_error or missing_index in lost_indices)
                yield missing_index, previous if is_intact else None
            is_intact &= previous is not None or index == 0
            previous = frame if is_intact or frame.key_frame else None
            yield frame_index, previous
            index = frame_index + 1
        for missing_index in range(index, len(pts)):
            yield missing_index, None if has_error else previous
