"""Still frames with the boxes of their people, on which tap selection is trained and scored."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_follow.detection.person_locator import MOTION_INTERVAL_S
from uav_follow.evaluation.recordings import Recording, find_recordings, read_split
from uav_follow.geometry.arrays import Array
from uav_follow.messages.picture import Frame
from uav_follow.sim.scenes import Scene
from uav_follow.sim.world.capsules import CapsuleProjection
from uav_follow.sources.file_io import read_csv_table

_MIN_CLEAR_VISIBILITY = 0.6


class LabeledSnapshot(NamedTuple):
    clip_name: str
    # The frame `MOTION_INTERVAL_S` earlier, then the labeled frame.
    frames: tuple[Frame, Frame]
    # (N, 4) boxes, and whether most of each person is visible.
    boxes: Array
    is_clear: Array
    # Whether everything outside the boxes is free of people.
    is_complete: bool


def read_corpus_snapshots(
    datasets: Iterable[Path], config_directory: Path, subset: str, count: int, crowd_count: int
) -> Iterator[LabeledSnapshot]:
    """Yield `count` snapshots of each recording in `subset`, or `crowd_count` if it has several targets.

    corpus_people.csv lists the recordings to use, and whether `all` or `some` of their people are labeled,
    or there is `nobody_present`.
    """
    _, rows = read_csv_table(
        config_directory / "corpus_people.csv", lambda cells: "recording" in cells, "recording,labeled_people"
    )
    coverages = {cells[0]: cells[-1] for _, cells in rows}
    for entry in read_split(config_directory / "corpus_split.csv", find_recordings(datasets))[subset]:
        if entry.name in coverages:
            recording = entry.load()
            yield from _sample_recording(
                recording, crowd_count if len(recording.boxes) > 1 else count, coverages[entry.name]
            )


def _sample_recording(recording: Recording, count: int, coverage: str) -> Iterator[LabeledSnapshot]:
    lag = max(round(MOTION_INTERVAL_S * recording.frames.fps), 1)
    indices = np.linspace(lag, recording.boxes.shape[1] - 1, count).astype(int).tolist()
    read_indices = sorted({*indices, *(index - lag for index in indices)})
    frames = dict(zip(read_indices, recording.frames.read(read_indices), strict=False))
    for index in filter(frames.__contains__, indices):
        is_person = np.isfinite(recording.boxes[:, index, 0]) & (coverage != "nobody_present")
        yield LabeledSnapshot(
            recording.name,
            (frames[index - lag], frames[index]),
            recording.boxes[is_person, index],
            recording.visibility[is_person, index] >= _MIN_CLEAR_VISIBILITY,
            coverage != "some",
        )


def render_scene_snapshots(scene: Scene, count: int) -> Iterator[LabeledSnapshot]:
    """Yield `count` snapshots of a simulated scene. Occlusion is known only for its target."""
    lag = round(MOTION_INTERVAL_S * scene.fps)
    for index in itertools.islice(range(lag, len(scene), len(scene) // count), count):
        models = scene.world.pedestrians.get_capsule_models(index / scene.fps)
        people = CapsuleProjection(models, scene.camera, scene.get_camera_pose(index))
        boxes = np.hstack([people.min_corners_px, people.max_corners_px - people.min_corners_px])
        is_clear = np.ones(len(boxes), bool)
        is_clear[0] = scene.compute_label(index).visible_share >= _MIN_CLEAR_VISIBILITY
        frames = scene.render_frame(index - lag), scene.render_frame(index)
        yield LabeledSnapshot(
            scene.name, frames, boxes[people.is_in_front], is_clear[people.is_in_front], True
        )
