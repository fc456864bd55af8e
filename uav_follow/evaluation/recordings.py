"""Recordings with all their labeled targets, and their split by scene into training, validation and test."""

import random
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_follow.errors import InputFileError
from uav_follow.evaluation.run import get_initialization
from uav_follow.geometry.arrays import Array
from uav_follow.sources.datasets.directory import DatasetDirectory
from uav_follow.sources.datasets.discovery import DEFAULT_SPLIT, open_dataset
from uav_follow.sources.datasets.mot import read_tracks
from uav_follow.sources.file_io import read_csv_table
from uav_follow.sources.frames import FrameSource
from uav_follow.sources.sequence import MOT, GroundTruth, Sequence

TRAINING, VALIDATION, TEST = SPLITS = ("training", "validation", "test")
_SPLIT_COLUMNS = ["recording", "scene", "split"]
_VALIDATION_FRACTION = 0.2
_MIN_SCENE_COUNT = 3
# Of a crowd, the people who are visible longest are scored, each from their first clear view.
_TARGETS_PER_CROWD = 3
_MIN_START_VISIBILITY = 0.9
_MIN_START_HEIGHT_PX = 24


@dataclass(frozen=True, eq=False)
class Recording:
    """A video with K labeled targets over T frames."""

    name: str
    frames: FrameSource
    # (K, T, 4) x, y, w, h; NaN where the target is absent or unlabeled.
    boxes: Array
    # (K, T) visible fraction of each target: 0 where it is absent, NaN where it is unlabeled.
    visibility: Array

    def find_start_frames(self) -> Array:
        """Return a (K, T) mask of the frames on which an operator could select each target."""
        if len(self.boxes) == 1:
            return self.visibility > 0.6
        return (self.visibility >= _MIN_START_VISIBILITY) & (self.boxes[..., 3] >= _MIN_START_HEIGHT_PX)

    def select_sequences(self) -> list[Sequence]:
        """Return the single-target sequences by which a tracker is scored on this recording."""
        if len(self.boxes) == 1:
            return [
                Sequence(
                    self.name,
                    self.frames,
                    GroundTruth(self.frames.path, self.boxes[0], self.visibility[0] == 0),
                )
            ]
        can_start = self.find_start_frames()
        lengths = (np.maximum.accumulate(can_start, axis=1) & (self.visibility > 0.5)).sum(axis=1)
        sequences = []
        for target in np.argsort(-lengths, kind="stable")[
            : min(_TARGETS_PER_CROWD, np.count_nonzero(lengths))
        ]:
            first, last = (
                int(can_start[target].argmax()),
                int(np.flatnonzero(self.boxes[target, :, 2] > 0)[-1]),
            )
            boxes = self.boxes[target, first : last + 1]
            is_absent = np.isnan(boxes[:, 0]) & (self.visibility[target, first : last + 1] == 0)
            frames = self.frames.slice_frames(first + 1, len(boxes))
            sequences.append(
                Sequence(f"{self.name}:{target}", frames, GroundTruth(frames.path, boxes, is_absent))
            )
        return sequences


class RecordingEntry(NamedTuple):
    """A recording that is loaded on demand, also in another process."""

    name: str
    scene: str
    load: Callable[[], Recording]
    is_simulated: bool = False
    # Whether the other people are known to wear the target's outfit.
    has_lookalikes: bool = False


def find_recordings(
    paths: Iterable[Path], split: str | None = None, default_split: str = DEFAULT_SPLIT
) -> list[RecordingEntry]:
    """Return the recordings of datasets in any layout. All people of a MOTChallenge clip share one."""
    entries = []
    for path in paths:
        crowd_prefixes: tuple[str, ...] = ()
        for entry in open_dataset(path, split, default_split=default_split).entries:
            if entry.name.rstrip("0123456789") in crowd_prefixes:
                continue
            sequence = entry.load()
            name, load = entry.name, partial(_convert_sequence, sequence)
            truth = get_initialization(sequence)[0]
            if sequence.layout == MOT:
                name = entry.name.rpartition("-")[0]
                load = partial(_load_crowd, name, truth.file, sequence.frames.fps)
                crowd_prefixes += (f"{name}-",)
            entries.append(RecordingEntry(name, re.sub(r"[-_]\d+$", "", name), load))
    return entries


def read_split(path: Path, entries: list[RecordingEntry]) -> dict[str, list[RecordingEntry]]:
    """Group `entries` by the CSV file `path`, which gives each recording's scene and split."""
    columns, rows = read_csv_table(
        path, lambda cells: "recording" in map(str.lower, cells), ",".join(_SPLIT_COLUMNS)
    )
    if missing := [name for name in _SPLIT_COLUMNS if name not in columns]:
        raise InputFileError(f"{path}: has no column '{missing[0]}'")
    scene_by_recording: dict[str, str] = {}
    split_by_scene: dict[str, str] = {}
    for line, cells in rows:
        row = dict(zip(columns, cells, strict=False))
        name, scene, split = (row.get(column, "") for column in _SPLIT_COLUMNS)
        if split.lower() not in SPLITS:
            raise InputFileError(f"{path}:{line}: split is '{split}'; expected {', '.join(SPLITS)}")
        if scene_by_recording.setdefault(name, scene or name) != (scene or name):
            raise InputFileError(f"{path}:{line}: recording '{name}' is in two scenes")
        if split_by_scene.setdefault(scene or name, split.lower()) != split.lower():
            raise InputFileError(f"{path}:{line}: scene '{scene or name}' is in two splits")
    groups: dict[str, list[RecordingEntry]] = {split: [] for split in SPLITS}
    for entry in entries:
        if entry.name not in scene_by_recording:
            raise InputFileError(f"{path}: has no row for the recording '{entry.name}'")
        scene = scene_by_recording[entry.name]
        groups[split_by_scene[scene]].append(entry._replace(scene=scene))
    return groups


def create_split(entries: list[RecordingEntry], seed: int) -> dict[str, list[RecordingEntry]]:
    """Hold out a random fifth of the scenes for validation."""
    if len({entry.scene for entry in entries}) < _MIN_SCENE_COUNT:
        # The names differ only in their numbers, which then say nothing about scenes.
        entries = [entry._replace(scene=entry.name) for entry in entries]
    scenes = sorted({entry.scene for entry in entries})
    if len(scenes) < _MIN_SCENE_COUNT:
        raise InputFileError(f"found {len(scenes)} recordings; training needs at least {_MIN_SCENE_COUNT}")
    held_out = random.Random(seed).sample(scenes, max(round(_VALIDATION_FRACTION * len(scenes)), 1))
    return {
        TRAINING: [entry for entry in entries if entry.scene not in held_out],
        VALIDATION: [entry for entry in entries if entry.scene in held_out],
    }


def _convert_sequence(sequence: Sequence) -> Recording:
    truth = get_initialization(sequence)[0]
    visibility = np.where(truth.visible | truth.absent, truth.visible, np.nan)
    return Recording(sequence.name, sequence.frames, truth.boxes[None], visibility[None])


def _load_crowd(name: str, file: Path, fps: float) -> Recording:
    tracks = list(read_tracks(file).values())
    frame_count = int(max(rows[-1, 0] for rows in tracks))
    boxes, visibility = np.full((len(tracks), frame_count, 4), np.nan), np.zeros((len(tracks), frame_count))
    for target, rows in enumerate(tracks):
        indices, is_labeled = rows[:, 0].astype(int) - 1, (rows[:, 5] > 0) & (rows[:, 3:5].min(axis=1) > 0)
        boxes[target, indices[is_labeled]] = rows[is_labeled, 1:5]
        visibility[target, indices] = np.where(is_labeled, np.abs(rows[:, 6]), np.nan)
    directory = file.parent if file.parent.name == name else file.parents[1]
    return Recording(
        name, DatasetDirectory(directory).open_frames(fps).slice_frames(1, frame_count), boxes, visibility
    )
