"""Frame sources: lazy decoding of video files and image directories."""

import abc
import copy
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from uav_follow.errors import (
    MAX_IMAGE_SIDE_PX,
    InputError,
    InputFileError,
    MessageError,
    ParameterError,
    check_image_size,
)
from uav_follow.messages.picture import Frame, Image
from uav_follow.sources.video.decoder import DecodedFrame, ImageConverter, VideoDecoder
from uav_follow.sources.video.index import read_video_index

DEFAULT_FPS = 30.0
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
VIDEO_SUFFIXES = frozenset(
    {".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"}
)
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"

_logger = logging.getLogger(__name__)


class CorruptFrame(Frame):
    """A black placeholder for a video frame that cannot be decoded."""


class FrameSource(abc.ABC):
    """A picklable sequence of frames that can be iterated repeatedly."""

    def __init__(self, path: Path, fps: float) -> None:
        self.path = path
        self.fps = validate_fps(fps)
        self._output_size: tuple[int, int] | None = None

    @abc.abstractmethod
    def __len__(self) -> int:
        """Return the frame count."""

    @property
    @abc.abstractmethod
    def files(self) -> list[Path]:
        """The video file, or the image file of each frame."""

    @property
    def stamps_s(self) -> NDArray[np.float64]:
        """Each frame's time since the first: a video's own timestamps unless `fps` is overridden."""
        return np.arange(len(self)) / self.fps

    @property
    def image_size(self) -> tuple[int, int]:
        """The width and the height of the first frame, which is decoded on each access."""
        height, width = next(self.read([0], allow_corrupt=True)).image.shape[:2]
        return width, height

    def resize_frames(self, size: tuple[int, int]) -> "FrameSource":
        """Return a source whose images are scaled to `size`, a width and a height."""
        resized = copy.copy(self)
        resized._output_size = size
        return resized

    def find_frame_index(self, stamp_s: float) -> int:
        """Return the index of the frame that is displayed at `stamp_s`, or of the nearest end."""
        return max(int(self.stamps_s.searchsorted(stamp_s + 1e-6)) - 1, 0)

    @abc.abstractmethod
    def read(self, indices: Iterable[int] | None = None, *, allow_corrupt: bool = False) -> Iterator[Frame]:
        """Yield the frames at `indices`, or all frames. Ascending indices are fastest.

        A corrupt frame raises InputFileError. With `allow_corrupt`, a video yields a CorruptFrame instead.
        """

    def read_reversed(self, indices: Sequence[int], *, allow_corrupt: bool = False) -> Iterator[Frame]:
        """Yield the frames at the ascending `indices`, from the last to the first."""
        return self.read(reversed(indices), allow_corrupt=allow_corrupt)

    @abc.abstractmethod
    def slice_frames(self, first_frame_number: int, count: int) -> "FrameSource":
        """Return `count` frames starting at the 1-based `first_frame_number`, restamped from 0."""

    def __iter__(self) -> Iterator[Frame]:
        return self.read()


class ImageFrameSource(FrameSource):
    """A frame source with one image file per frame."""

    def __init__(self, directory: Path, names: list[str], fps: float | None = None) -> None:
        super().__init__(directory, DEFAULT_FPS if fps is None else fps)
        self._file_names = names

    def __len__(self) -> int:
        return len(self._file_names)

    @property
    def files(self) -> list[Path]:
        return [self.path / name for name in self._file_names]

    def read(self, indices: Iterable[int] | None = None, *, allow_corrupt: bool = False) -> Iterator[Frame]:
        for index in range(len(self)) if indices is None else indices:
            file = self.path / self._file_names[index]
            try:
                image = decode_image(file.read_bytes())
            except InputError as error:
                raise InputFileError(f"{file}: {error}") from error
            if image is None:
                raise InputFileError(f"{file}: frame {index + 1} is corrupt")
            if self._output_size:
                image = cv2.resize(image, self._output_size, interpolation=cv2.INTER_AREA)
            yield Frame(index / self.fps, image)

    def slice_frames(self, first_frame_number: int, count: int) -> "ImageFrameSource":
        # Select by the number in the file name. By index, a missing file would shift all later ground truth.
        names_by_number = {
            int(found[1]): name for name in self._file_names if (found := re.search(r"(\d+)\D*$", name))
        }
        start_number = first_frame_number - (0 in names_by_number)
        part = copy.copy(self)
        try:
            part._file_names = [names_by_number[start_number + index] for index in range(count)]
        except KeyError as error:
            raise InputFileError(f"{self.path}: frame {error} is missing") from error
        return part


class VideoFrameSource(FrameSource):
    """A frame source that decodes a video file. Images are upright, by the file's rotation metadata."""

    def __init__(self, path: Path, fps: float | None = None) -> None:
        self._index = read_video_index(path)
        self._decoder = VideoDecoder(path, self._index)
        self._file_indices = range(self._index.frame_count)
        super().__init__(path, (self._index.fps or DEFAULT_FPS) if fps is None else fps)

    def __len__(self) -> int:
        return len(self._file_indices)

    @property
    def files(self) -> list[Path]:
        return [self.path]

    @property
    def stamps_s(self) -> NDArray[np.float64]:
        if self._index.stamps_s is None or self.fps != self._index.fps:
            return super().stamps_s
        stamps_s = self._index.stamps_s[self._file_indices.start : self._file_indices.stop]
        return stamps_s - stamps_s[:1]

    def read(self, indices: Iterable[int] | None = None, *, allow_corrupt: bool = False) -> Iterator[Frame]:
        file_indices: Iterable[int] = self._file_indices
        if indices is not None:
            file_indices = (self._file_indices[index] for index in indices if 0 <= index < len(self))
        return self._convert_frames(self._decoder.decode_frames(file_indices), allow_corrupt)

    def read_reversed(self, indices: Sequence[int], *, allow_corrupt: bool = False) -> Iterator[Frame]:
        frames = self._decoder.decode_frames_reversed([self._file_indices[index] for index in indices])
        return self._convert_frames(frames, allow_corrupt)

    def slice_frames(self, first_frame_number: int, count: int) -> "VideoFrameSource":
        part = copy.copy(self)
        part._file_indices = self._file_indices[first_frame_number - 1 :][:count]
        return part

    def _create_black_image(self) -> Image:
        for _, frame in self._decoder.decode_frames(range(self._index.frame_count)):
            if frame is not None:
                return np.zeros_like(ImageConverter(self._output_size).convert_frame(frame))
        raise InputFileError(f"{self.path}: every frame is corrupt")

    def _convert_frames(
        self, frames: Iterator[tuple[int, DecodedFrame]], allow_corrupt: bool
    ) -> Iterator[Frame]:
        converter, stamps_s, black_image = ImageConverter(self._output_size), self.stamps_s, None
        for file_index, frame in frames:
            stamp_s = float(stamps_s[file_index - self._file_indices.start])
            if frame is not None:
                black_image = None
                yield Frame(stamp_s, converter.convert_frame(frame))
                continue
            if black_image is None:
                message = f"{self.path}: frame {file_index + 1} is corrupt, at {stamp_s:.2f} s"
                if not allow_corrupt:
                    raise InputFileError(message)
                _logger.warning("%s; skipping to the next intact frame", message)
                black_image = self._create_black_image()
            yield CorruptFrame(stamp_s, black_image)


def open_frames(path: str | Path, fps: float | None = None) -> FrameSource:
    """Open a video or an image directory. `fps` overrides the video's frame rate or DEFAULT_FPS."""
    path = Path(path)
    if not path.exists():
        raise InputFileError(f"{path}: no such file or directory")
    if not path.is_dir():
        return VideoFrameSource(path, fps)
    names = list_file_names(path, IMAGE_SUFFIXES)
    if not names:
        raise InputFileError(f"{path}: the directory contains no images")
    return ImageFrameSource(path, names, fps)


def validate_fps(fps: float) -> float:
    if not (math.isfinite(fps) and fps > 0):
        raise ParameterError(f"fps={fps:g}; expected a finite frame rate above 0")
    return fps


def list_file_names(directory: Path, suffixes: frozenset[str]) -> list[str]:
    """Return the names with one of `suffixes` in natural order, without dotfiles such as `._1.jpg`."""
    names = (entry.name for entry in os.scandir(directory) if not entry.name.startswith("."))
    return sorted(
        (name for name in names if name[name.rfind(".") :].lower() in suffixes), key=get_natural_sort_key
    )


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts `2.jpg` before `10.jpg`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def decode_image(data: bytes) -> Image | None:
    """Decode an image at its native bit depth and channel count. Return None if it is corrupt."""
    # `imread`, and `imdecode` in older versions, would fill the rest of a truncated JPEG with gray.
    if not data or (data.startswith(JPEG_START) and data.rfind(JPEG_END) < 0):
        return None
    try:
        image: Image | None = cv2.imdecode(
            np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        )
    except cv2.error as error:
        raise MessageError(
            f"the image's header is corrupt, or states a side above {MAX_IMAGE_SIDE_PX} pixels"
        ) from error
    if image is not None:
        check_image_size(image.shape[1], image.shape[0])
    return image
