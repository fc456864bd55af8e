"""Simulated scenes as training recordings: crowds in one outfit, heads, and nadir and thermal views."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from uav_follow.evaluation.recordings import Recording, RecordingEntry
from uav_follow.geometry.box import compute_areas, compute_intersection_matrix
from uav_follow.messages.picture import Frame
from uav_follow.sim.scenarios import CROWD_NAMES, DENSITIES
from uav_follow.sim.scenes import THERMAL, Scene, SceneOptions
from uav_follow.sim.world.capsules import CapsuleProjection
from uav_follow.sources.frames import FrameSource

# Benchmarks and tests use seeds below this.
_FIRST_SEED = 9_000_000
# Crowds alternate with these scenes of one labeled person, each with a camera trajectory.
_SINGLE_SCENES = (
    ("errands", "nadir"),
    (THERMAL, "auto"),
    ("walk", "nadir"),
    ("occlusion", "auto"),
    ("run", "nadir"),
    ("errands", "orbit"),
)
_SINGLE_HEIGHT_M = 22.0
# The recordings have 10, 30 and 5 frames per second in turn, and at most this many frames.
_FRAME_STRIDES = (3, 1, 3, 6)
_MAX_FRAME_COUNT = 240


class _SceneFrames(FrameSource):
    def __init__(self, scene: Scene, indices: range) -> None:
        super().__init__(Path(scene.name), scene.fps / indices.step)
        self._scene, self._indices = scene, indices

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def files(self) -> list[Path]:
        return []

    def read(self, indices: Iterable[int] | None = None, *, allow_corrupt: bool = False) -> Iterator[Frame]:
        for index in range(len(self)) if indices is None else indices:
            yield Frame(index / self.fps, self._scene.render_frame(self._indices[index]).image)

    def slice_frames(self, first_number: int, count: int) -> FrameSource:
        return _SceneFrames(self._scene, self._indices[first_number - 1 :][:count])


def create_simulated_recordings(count: int) -> list[RecordingEntry]:
    entries = []
    for index in range(count):
        pair_index, is_single = divmod(index, 2)
        if is_single:
            name, camera = _SINGLE_SCENES[pair_index % len(_SINGLE_SCENES)]
            options = SceneOptions(camera=camera, height_m=_SINGLE_HEIGHT_M)
        else:
            name = CROWD_NAMES[pair_index % len(CROWD_NAMES)]
            boxes = "head" if pair_index % 6 == 5 else "body"
            options = SceneOptions(density=DENSITIES[pair_index % 3], boxes=boxes)
        load = partial(_load_recording, name, _FIRST_SEED + index, options, _FRAME_STRIDES[pair_index % 4])
        label, has_lookalikes = f"simulated-{index}", name in (*CROWD_NAMES, THERMAL)
        entries.append(RecordingEntry(label, label, load, is_simulated=True, has_lookalikes=has_lookalikes))
    return entries


def _load_recording(name: str, seed: int, options: SceneOptions, stride: int) -> Recording:
    scene = Scene(name, seed, options)
    indices = range(0, len(scene), stride)
    # A short recording begins part-way, so that it also shows crowds that have already formed.
    first = seed * 37 % max(len(indices) - _MAX_FRAME_COUNT, 1)
    indices = indices[first : first + _MAX_FRAME_COUNT]
    labels = [scene.compute_label(index) for index in indices]
    boxes = np.array([[label.box or (np.nan,) * 4 for label in labels]])
    visibility = np.array([[label.visible_share for label in labels]])
    if name in CROWD_NAMES and not scene.has_head_boxes:
        crowd = np.stack([_label_crowd(scene, index) for index in indices], axis=1)
        boxes, visibility = np.vstack([boxes, crowd[1:, :, :4]]), np.vstack([visibility, crowd[1:, :, 4]])
    return Recording(scene.name, _SceneFrames(scene, indices), boxes, visibility)


def _label_crowd(scene: Scene, index: int) -> np.ndarray:
    """Return rows of x, y, w, h and visibility for everyone. Lower feet in the image occlude higher ones."""
    outlines = CapsuleProjection(
        scene.world.pedestrians.get_capsule_models(index / scene.fps),
        scene.camera,
        scene.get_camera_pose(index),
    )
    size = np.array([scene.camera.width, scene.camera.height])
    shown = outlines.find_overlapping(np.zeros(2), size)
    lows, highs = outlines.min_corners_px[shown], outlines.max_corners_px[shown]
    boxes = np.hstack([lows, highs - lows])
    covered = (compute_intersection_matrix(boxes, boxes) * (highs[:, 1] > highs[:, 1, None])).max(
        axis=1, initial=0.0
    )
    inside = compute_intersection_matrix(boxes, np.array([[0, 0, *size]]))[:, 0]
    rows = np.tile([np.nan, np.nan, np.nan, np.nan, 0.0], (len(outlines.min_corners_px), 1))
    rows[shown] = np.column_stack([boxes, np.maximum(inside - covered, 0) / compute_areas(boxes)])
    return rows
