"""Recursive discovery of the sequences of a dataset in any supported layout."""

import dataclasses
import fnmatch
import logging
import os
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NoReturn

from uav_follow.errors import InputError, InputFileError, ParameterError, create_unknown_name_error
from uav_follow.sources.datasets import file_names
from uav_follow.sources.datasets.anti_uav import MODALITIES, find_anti_uav_entries
from uav_follow.sources.datasets.directory import DatasetDirectory, SequenceEntry
from uav_follow.sources.datasets.mot import find_mot_entries
from uav_follow.sources.datasets.text_ground_truth import find_text_ground_truth_entries
from uav_follow.sources.datasets.uav123 import find_uav123_entries, find_uavdt_entries
from uav_follow.sources.file_io import normalize_name, read_text
from uav_follow.sources.frames import DEFAULT_FPS, FrameSource, VideoFrameSource, validate_fps
from uav_follow.sources.sequence import Sequence

DEFAULT_SPLIT = "test"
_SPLITS = ("test", "val", "validation", "train", "test-dev")
_MAX_DEPTH = 4

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The sequences of one split. `name` includes the split and the modality, if one was selected."""

    name: str
    path: Path
    entries: list[SequenceEntry]
    # The attributes.csv in the split directory or the dataset root.
    attribute_table: Path | None = None

    @property
    def root(self) -> Path:
        """The dataset's directory, also if `path` is one of its splits."""
        return self.path.parent if self.path.name.lower() in _SPLITS else self.path

    def select_sequences(self, patterns: Iterable[str]) -> "Dataset":
        """Return the subset of sequences that match the names or shell patterns in `patterns`."""
        names = [entry.name for entry in self.entries]
        selected_names: set[str] = set()
        for pattern in patterns:
            matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
            if not matches:
                raise create_unknown_name_error("sequence", pattern, names)
            selected_names.update(matches)
        entries = [entry for entry in self.entries if entry.name in selected_names]
        return dataclasses.replace(self, entries=entries)


def open_dataset(
    path: str | Path,
    split: str | None = None,
    modality: str | None = None,
    *,
    default_split: str = DEFAULT_SPLIT,
) -> Dataset:
    """Find the sequences of `split`, or else of `default_split`. Each is read only by its entry's `load`."""
    root = _get_existing_path(path)
    if not root.is_dir():
        raise InputFileError(f"{path}: expected a dataset directory, not a file")
    search = _SequenceSearch(split, modality, default_split)
    entries = search.find_entries(root, _MAX_DEPTH)
    if not entries:
        hint = f" in '{search.selected_split}'; try another --split" if search.selected_split else ""
        raise InputFileError(f"{path}: found no sequence with ground truth{hint}")
    if split and not search.selected_split and split.lower() not in (DEFAULT_SPLIT, root.name.lower()):
        raise ParameterError(f"{path}: has no split '{split}'")
    if duplicates := [name for name, count in Counter(entry.name for entry in entries).items() if count > 1]:
        raise InputFileError(
            f"{path}: several sequences are named '{duplicates[0]}'; give one dataset's directory"
        )
    if search.unannotated_directories:
        count, example = len(search.unannotated_directories), search.unannotated_directories[0]
        _logger.warning("skipped %d directories with frames but no ground truth, such as %s", count, example)
    base_name = f"{root.parent.name}-{root.name}" if root.name.lower() in _SPLITS else root.name
    tables = (directory / file_names.ATTRIBUTE_TABLE for directory in (root / search.selected_split, root))
    name = "-".join(filter(None, (base_name, search.selected_split, modality)))
    return Dataset(name, root, entries, next(filter(Path.is_file, tables), None))


def open_sequence(
    path: str | Path, fps: float | None = None, *, require_ground_truth: bool = True
) -> Sequence:
    """Open a video, a clip directory or an image directory, with any single-target ground truth.

    Malformed ground truth raises InputError if `require_ground_truth` is true, and is otherwise ignored.
    """
    source = _get_existing_path(path)
    try:
        sequence = _load_annotated_sequence(source)
    except InputError:
        if require_ground_truth:
            raise
        sequence = None
    if sequence is None:
        frames: FrameSource = (
            DatasetDirectory(source).open_frames(DEFAULT_FPS) if source.is_dir() else VideoFrameSource(source)
        )
        sequence = Sequence(source.name if source.is_dir() else source.stem, frames)
    if fps is not None:
        sequence.frames.fps = validate_fps(fps)
    return sequence


def is_dataset_directory(path: Path) -> bool:
    """Return whether `path` is a directory of sequences, and not a video or the directory of one clip."""
    if not path.is_dir():
        return False
    directory = DatasetDirectory(path)
    # A dataset's root may contain a figure or a preview video.
    has_index = directory.find_path(file_names.SEQUENCE_LIST, "data_seq", *_SPLITS) is not None
    return (has_index or not directory.has_frames()) and bool(directory.list_subdirectories())


def _load_annotated_sequence(source: Path) -> Sequence | None:
    """Return the annotated sequence of `source`, or None unless there is exactly one."""
    modality = next((name for name, stems in MODALITIES.items() if source.stem.lower() in stems), None)
    if source.is_dir() and (entries := _find_clip_entries(DatasetDirectory(source), None)):
        return entries[0].load() if len(entries) == 1 else None
    entries = _find_clip_entries(DatasetDirectory(source.parent), modality)
    if not entries and source.is_dir():
        # UAV123 and UAVDT store the annotations two or three levels above the frames.
        candidates = (
            _find_separately_annotated_entries(DatasetDirectory(root), None)
            for root in source.parents[:3]
            if os.access(root, os.R_OK)
        )
        entries = [entry for entry in next(filter(None, candidates), []) if entry.name == source.name]
    if len(entries) != 1:
        return None
    sequence = entries[0].load()
    return sequence if sequence.frames.path == source else None


def _get_existing_path(path: str | Path) -> Path:
    if not Path(path).exists():
        raise InputFileError(f"{path}: no such file or directory")
    # Symlinks are not resolved: the clip's name and sibling files are those of the given path.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _find_clip_entries(directory: DatasetDirectory, modality: str | None) -> list[SequenceEntry]:
    return (
        find_anti_uav_entries(directory, modality)
        or find_text_ground_truth_entries(directory)
        or find_mot_entries(directory)
    )


def _find_separately_annotated_entries(directory: DatasetDirectory, split: str | None) -> list[SequenceEntry]:
    return find_uav123_entries(directory, split) or find_uavdt_entries(directory)


def _create_invalid_entry(name: str, message: str) -> SequenceEntry:
    """Return an entry whose `load` raises InputFileError with `message`."""
    return SequenceEntry(name, partial(_raise_input_file_error, message))


def _raise_input_file_error(message: str) -> NoReturn:
    raise InputFileError(message)


def _read_sequence_list(file: Path) -> dict[str, int]:
    """Return the line number of each sequence name in a list file."""
    lines = (line.strip().strip('",/') for line in read_text(file).split("\n"))
    return {name: line_number for line_number, name in enumerate(lines, 1) if name}


@dataclasses.dataclass
class _SequenceSearch:
    """The options and the accumulated state of one recursive search."""

    split: str | None
    modality: str | None
    default_split: str
    selected_split: str = ""
    unannotated_directories: list[Path] = dataclasses.field(default_factory=list)

    def find_entries(self, path: Path, depth: int) -> list[SequenceEntry]:
        try:
            directory = DatasetDirectory(path)
            if entries := _find_clip_entries(directory, self.modality):
                return entries
        except (InputError, OSError) as error:
            return [_create_invalid_entry(path.name, str(error))]
        if entries := _find_separately_annotated_entries(directory, self.split):
            annotations = directory.find_subdirectory("anno")
            if self.split and annotations and annotations.find_path(self.split):
                self.selected_split = self.split
            return entries
        if depth == 0:
            return []
        if split_path := self._select_split_directory(directory):
            return self.find_entries(split_path, depth - 1)
        subdirectories = directory.list_subdirectories()
        if directory.has_frames() and (not subdirectories or directory.find_path("img", "img1")):
            self.unannotated_directories.append(path)
            return []
        entries = [entry for child in subdirectories for entry in self.find_entries(child, depth - 1)]
        return self._apply_list_file(directory, entries)

    def _select_split_directory(self, directory: DatasetDirectory) -> Path | None:
        available_splits = [name for name in _SPLITS if (path := directory.find_path(name)) and path.is_dir()]
        requested_split = self.split or self.default_split
        if not available_splits:
            return None
        split_path = directory.find_path(requested_split) or (
            directory.find_path(*available_splits) if not self.split and len(available_splits) == 1 else None
        )
        if split_path is None:
            choices = " or ".join(available_splits)
            raise ParameterError(
                f"{directory.path}: has no split '{requested_split}'; give --split {choices}"
            )
        self.selected_split = split_path.name
        return split_path

    def _apply_list_file(
        self, directory: DatasetDirectory, entries: list[SequenceEntry]
    ) -> list[SequenceEntry]:
        """Apply the directory's list file, if any. A missing sequence becomes an invalid entry."""
        requested_split = self.split or self.default_split
        if file := directory.find_path(file_names.LASOT_LISTS_BY_SPLIT.get(requested_split, "")):
            self.selected_split = requested_split
        elif not (file := directory.find_path(file_names.SEQUENCE_LIST)) or not entries:
            return entries
        by_name = {normalize(entry.name): entry for normalize in (normalize_name, str) for entry in entries}
        names = _read_sequence_list(file)
        if not names:
            raise InputFileError(f"{file}: lists no sequence")
        return [
            by_name.get(name, by_name.get(normalize_name(name)))
            or _create_invalid_entry(name, f"{file}:{line}: no sequence with ground truth is named '{name}'")
            for name, line in names.items()
        ]
