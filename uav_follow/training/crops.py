"""Extraction of target-centered crops, from which both networks draw their training samples."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_follow.evaluation.parallel import ProgressCallback
from uav_follow.evaluation.recordings import RecordingEntry
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.sources.file_io import write_atomically
from uav_follow.tracking.siamese import compute_window_step
from uav_follow.vision.patch_sampler import PatchSampler
from uav_follow.vision.tone_mapping import SceneToneMapper

# A crop has the scale of the Siamese network's window, and a margin for shifts.
CROP_PX = 368
_MIN_VISIBILITY = 0.45
_MIN_SIDE_PX = 3
# A crowd has this many times the crops of a single target, and at least this many crops of each person.
_CROWD_QUOTA_FACTOR = 8
_MIN_CROPS_PER_TARGET = 16
_MIN_INTERVAL_S = 0.06


class CropJob(NamedTuple):
    entry: RecordingEntry
    # The number of crops of a recording with one target.
    quota: int
    path: Path


def extract_crops(job: CropJob, report_progress: ProgressCallback) -> None:
    """Write the crops as `.npy`, and then `job.path`: each crop's target and frame, and all true boxes."""
    if job.path.is_file():
        return
    recording = job.entry.load()
    is_usable = (recording.visibility >= _MIN_VISIBILITY) & (
        recording.boxes[..., 2:].min(axis=2) >= _MIN_SIDE_PX
    )
    quota = job.quota * (1 if len(is_usable) == 1 else 2 if job.entry.is_simulated else _CROWD_QUOTA_FACTOR)
    is_usable[np.argsort(-is_usable.sum(axis=1), kind="stable")[max(quota // _MIN_CROPS_PER_TARGET, 1) :]] = (
        False
    )
    stride = max(math.ceil(is_usable.sum() / quota), round(_MIN_INTERVAL_S * recording.frames.fps), 1)
    frame_indices = np.flatnonzero(is_usable.any(axis=0))[::stride].tolist()
    images, rows, tone_mapper = [], [], SceneToneMapper()
    for index, frame in zip(frame_indices, recording.frames.read(frame_indices), strict=False):
        sampler = PatchSampler(frame.image, tone_mapper.update_tone_map(frame.image, frame.stamp_s))
        for target in np.flatnonzero(is_usable[:, index]):
            box = Box(*recording.boxes[target, index].tolist())
            if sampler.compute_fraction_inside(box) > 0.6:
                images.append(
                    sampler.sample_patch(box.center, compute_window_step(box.w, box.h), (CROP_PX, CROP_PX))
                )
                rows.append((target, index))
        report_progress(index / is_usable.shape[1])
    np.save(job.path.with_suffix(".npy"), np.array(images, np.uint8).reshape(-1, CROP_PX, CROP_PX, 3))
    with write_atomically(job.path) as temporary_path:
        labels = {"boxes": recording.boxes, "visibility": recording.visibility, "fps": recording.frames.fps}
        np.savez(temporary_path, rows=np.array(rows, int).reshape(-1, 2), **labels)


def read_arrays(path: Path) -> dict[str, Array]:
    with np.load(path) as archive:
        return dict(archive)
