"""MOTChallenge clips. Each pedestrian track is one sequence, from its first frame to its last."""

import math
from array import array
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uav_follow.errors import InputFileError
from uav_follow.sources.annotations import read_numeric_rows, to_box_array
from uav_follow.sources.datasets import file_names
from uav_follow.sources.datasets.directory import DatasetDirectory, SequenceEntry
from uav_follow.sources.file_io import normalize_name, read_text
from uav_follow.sources.sequence import MOT, GroundTruth, Sequence

_PEDESTRIAN_CLASS = 1
_PERSON_LABELS = ("pedestrian", "person", "people", "human")
# MOT16 and later end with class and visibility; MOT15 ends with three world coordinates.
_MOT16_COLUMN_COUNTS = (8, 9)
_MAX_FRAME_NUMBER = 10_000_000


def find_mot_entries(directory: DatasetDirectory) -> list[SequenceEntry]:
    file = (directory.find_subdirectory("gt") or directory).find_path(file_names.MOT_GROUND_TRUTH)
    if file is None:
        return []
    tracks_by_name = {
        f"{directory.path.name}-{track_id}": rows for track_id, rows in read_tracks(file).items()
    }
    return [
        SequenceEntry(name, partial(_load_sequence, name, directory.path, file, rows))
        for name, rows in tracks_by_name.items()
    ]


def read_tracks(file: Path) -> dict[int, NDArray[np.float64]]:
    """Return an (N, 7) array per pedestrian ID: frame number, x, y, w, h, consider flag, visibility."""
    # Flat arrays of the seven values and the line number: lists of floats take five times the memory.
    tracks: dict[int, array[float]] = defaultdict(lambda: array("d"))
    person_classes = _read_person_classes(file)
    for line_number, row in read_numeric_rows(file):
        is_valid = len(row) >= 6 and math.isfinite(sum(row[:6])) and row[0] % 1 == row[1] % 1 == 0
        if not (is_valid and 1 <= row[0] <= _MAX_FRAME_NUMBER):
            raise InputFileError(
                f"{file}:{line_number}: expected a frame number from 1, a track ID, then x,y,w,h"
            )
        class_id, visibility = (*row, 1.0)[7:9] if len(row) in _MOT16_COLUMN_COUNTS else (-1, 1.0)
        if class_id not in (*person_classes, -1):
            continue
        tracks[int(row[1])].extend((row[0], *row[2:6], row[6:7] != [0], visibility, line_number))
    considered_tracks = {}
    for track_id in sorted(tracks):
        rows = np.frombuffer(tracks.pop(track_id)).reshape(-1, 8)
        rows = rows[rows[:, 0].argsort(kind="stable")]
        for duplicate in rows[1:][np.diff(rows[:, 0]) == 0]:
            raise InputFileError(
                f"{file}:{duplicate[7]:.0f}: track {track_id} has a second box in frame {duplicate[0]:.0f}"
            )
        if rows[:, 5].any():
            considered_tracks[track_id] = rows[:, :7].copy()
    if not considered_tracks:
        raise InputFileError(f"{file}: contains no pedestrians")
    return considered_tracks


def _read_person_classes(file: Path) -> list[int]:
    """Return the class IDs of people. CVAT numbers the lines of a labels.txt next to `file` from 1."""
    label_file = DatasetDirectory(file.parent).find_path(file_names.MOT_CLASS_NAMES)
    lines = read_text(label_file).splitlines() if label_file else []
    labels = [normalize_name(line.strip()) for line in lines if line.strip()]
    if len(labels) <= 1:
        return [_PEDESTRIAN_CLASS]
    if class_ids := [class_id for class_id, label in enumerate(labels, 1) if label in _PERSON_LABELS]:
        return class_ids
    raise InputFileError(f"{label_file}: no label is 'person' or 'pedestrian'; rename the class to score")


def _load_sequence(name: str, path: Path, file: Path, rows: NDArray[np.float64]) -> Sequence:
    first_frame, last_frame = rows[rows[:, 5] > 0, 0][[0, -1]].astype(int).tolist()
    rows = rows[(rows[:, 0] >= first_frame) & (rows[:, 0] <= last_frame)]
    frame_count, indices = last_frame - first_frame + 1, rows[:, 0].astype(int) - first_frame
    directory = DatasetDirectory(path)
    frames = directory.open_frames(
        directory.read_fps(file_names.MOT_SETTINGS, "framerate", MOT.fps)
    ).slice_frames(first_frame, frame_count)
    boxes, absent, occluded = (
        np.zeros((frame_count, 4)),
        np.ones(frame_count, bool),
        np.zeros(frame_count, bool),
    )
    # A row whose consider flag is 0 makes its frame unlabeled, not absent.
    boxes[indices] = rows[:, 1:5] * rows[:, 5:6]
    absent[indices] = False
    occluded[indices] = (rows[:, 6] >= 0) & (rows[:, 6] < 1)
    ground_truth = GroundTruth(file, to_box_array(boxes), absent)
    return Sequence(name, frames, ground_truth, MOT, frame_attributes={"partial occlusion": occluded})
