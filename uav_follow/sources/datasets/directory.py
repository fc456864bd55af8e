"""Case-insensitive access to the directories of a dataset."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from uav_follow.errors import InputFileError
from uav_follow.sources.annotations import read_labels
from uav_follow.sources.datasets import file_names
from uav_follow.sources.file_io import read_text
from uav_follow.sources.frames import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    FrameSource,
    ImageFrameSource,
    VideoFrameSource,
    get_natural_sort_key,
    list_file_names,
)
from uav_follow.sources.sequence import DatasetLayout, Sequence

_IMAGE_DIRECTORY_NAMES = ("img", "img1", "imgs", "images", "frames", "color", "ir")
# How many levels above a sequence directory to search for a toolkit's `anno` directory.
_MAX_ANCESTOR_LEVELS = 3
# More images than this next to a video are taken as frames extracted from it.
_MAX_PHOTO_COUNT = 30


@dataclass(frozen=True)
class SequenceEntry:
    """A lazily loaded sequence, so that an error in its files does not affect other sequences."""

    name: str
    load: Callable[[], Sequence]


class DatasetDirectory:
    """A case-insensitive listing of one directory, without names that start with `.` or `__`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._names = {name.lower(): name for name in os.listdir(path) if not name.startswith((".", "__"))}  # noqa: PTH208

    def find_path(self, *names: str) -> Path | None:
        """Return the path of the first of `names` that exists, or None."""
        actual_names = (self._names.get(name.lower()) for name in names)
        return next((self.path / name for name in actual_names if name), None)

    def find_matching_paths(self, pattern: str) -> list[Path]:
        """Return the paths whose lowercase name matches the regex `pattern`, in natural order."""
        is_match = re.compile(pattern).fullmatch
        matching_names = [name for lowercase_name, name in self._names.items() if is_match(lowercase_name)]
        return [self.path / name for name in sorted(matching_names, key=get_natural_sort_key)]

    def find_subdirectory(self, *names: str) -> "DatasetDirectory | None":
        path = self.find_path(*names)
        return DatasetDirectory(path) if path and path.is_dir() else None

    def list_subdirectories(self) -> list[Path]:
        non_images = self.find_matching_paths(f"(?!{_build_suffix_pattern(IMAGE_SUFFIXES)}$).*")
        return [path for path in non_images if path.is_dir()]

    def list_videos(self) -> list[Path]:
        return self.find_matching_paths(_build_suffix_pattern(VIDEO_SUFFIXES))

    def has_frames(self) -> bool:
        return bool(
            self.find_path(*_IMAGE_DIRECTORY_NAMES)
            or self.find_matching_paths(_build_suffix_pattern(IMAGE_SUFFIXES | VIDEO_SUFFIXES))
        )

    def has_path_keyword(self, keyword: str) -> bool:
        """Return whether the name of this directory or of a near ancestor contains `keyword`."""
        return any(keyword in part.lower() for part in self.path.parts[-_MAX_ANCESTOR_LEVELS - 1 :])

    def open_frames(self, image_fps: float, stems: tuple[str, ...] = ()) -> FrameSource:
        """Open the clip. A video or subdirectory named by one of `stems` takes precedence."""
        videos = self.list_videos()
        if named_videos := [video for video in videos if video.stem.lower() in (*stems, "video")]:
            return VideoFrameSource(named_videos[0])
        subdirectory = self.find_path(*stems, *_IMAGE_DIRECTORY_NAMES)
        image_directory = subdirectory if subdirectory and subdirectory.is_dir() else self.path
        names = list_file_names(image_directory, IMAGE_SUFFIXES)
        if names and not (videos and _are_photos(len(names), videos, image_directory == self.path)):
            return ImageFrameSource(image_directory, names, image_fps)
        if len(videos) > 1:
            raise InputFileError(f"{self.path}: contains {len(videos)} videos; rename the clip to 'video'")
        if not videos:
            raise InputFileError(f"{self.path}: the directory contains no video and no images")
        return VideoFrameSource(videos[0])

    def read_settings(self, name: str) -> dict[str, str]:
        """Return the lowercased `key=value` or `key: value` lines of an optional file."""
        file = self.find_path(name)
        lines = read_text(file).lower() if file else ""
        return {key: value.strip() for key, value in re.findall(r"(?m)^\s*([\w.]+)\s*[=:](.*)", lines)}

    def read_fps(self, name: str, key: str, default: float) -> float:
        """Return the frame rate under `key` in the settings file `name`, or `default`."""
        text = self.read_settings(name).get(key)
        try:
            return default if text is None else float(text.removesuffix("hz"))
        except ValueError as error:
            raise InputFileError(f"{self.find_path(name)}: {key} must be a number, not {text!r}") from error

    def find_toolkit_file(self, annotation_type: str, name: str) -> Path | None:
        """Find a toolkit file such as `annos/att/NAME.txt`, here or in a near ancestor."""
        split = self.path.parent.name
        for root in (self.path, *self.path.parents[:_MAX_ANCESTOR_LEVELS]):
            directories = [root / each for each in file_names.ANNOTATION_DIRECTORIES]
            for annotations in (root, *directories, *(each / split for each in directories)):
                if (annotations / annotation_type).is_dir() and (
                    file := DatasetDirectory(annotations / annotation_type).find_path(
                        f"{name}.txt", f"{name}_att.txt"
                    )
                ):
                    return file
        return None

    def read_attributes(self, name: str, layout: DatasetLayout) -> tuple[str, ...]:
        """Return the attributes of sequence `name` from the toolkit's `att` file, if any."""
        columns = layout.attribute_columns
        file = self.find_toolkit_file(file_names.ATTRIBUTE_DIRECTORY, name) if columns else None
        if file is None:
            return ()
        # CST appends a column that is not a flag.
        flags = read_labels(file, max_label=len(columns))
        if len(flags) - len(columns) not in (0, 1):
            raise InputFileError(f"{file}:1: {layout.name} has {len(columns)} attributes, not {len(flags)}")
        return tuple(column for column, flag in zip(columns, flags, strict=False) if flag)


def _are_photos(image_count: int, videos: list[Path], is_same_directory: bool) -> bool:
    """Return whether the images that accompany `videos` are photos or a thumbnail, and not frames."""
    if image_count == 1 or not is_same_directory or image_count > _MAX_PHOTO_COUNT:
        return image_count == 1
    # A video rendered from the images has as many frames.
    return any(len(VideoFrameSource(video)) > image_count for video in videos)


def _build_suffix_pattern(suffixes: frozenset[str]) -> str:
    return f".*({'|'.join(map(re.escape, suffixes))})"
