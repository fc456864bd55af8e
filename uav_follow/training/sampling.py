"""Random training samples from the stored crops: the choice of pairs, and their geometry."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.tracking.siamese import compute_window_step
from uav_follow.training.crops import CROP_PX, CropJob, read_arrays

_SIMULATED_WEIGHT = 0.4


class View(NamedTuple):
    """The geometry of a batch of samples, one row each, in the pixels of the stored crops."""

    indices: Array
    # (N, 2) position of the output's center relative to the crop's, and crop pixels per output pixel.
    # A negative x step mirrors the sample.
    centers: Array
    steps: Array
    # The rotation of the output's axes in the crop.
    angles_rad: Array

    def compute_matrices(self) -> Array:
        """Return the (N, 2, 2) linear maps from output offsets to crop offsets."""
        cosines, sines = np.cos(self.angles_rad), np.sin(self.angles_rad)
        return np.stack([cosines, -sines, sines, cosines], axis=1).reshape(-1, 2, 2) * self.steps[:, None]

    def project_boxes(self, boxes: Array) -> Array:
        """Map (N, 4) centers and sizes to the output. A rotated box encloses its inscribed ellipse."""
        inverses = np.linalg.inv(self.compute_matrices())
        centers = np.einsum("nij,nj->ni", inverses, boxes[:, :2] - self.centers)
        return np.hstack([centers, np.linalg.norm(inverses * boxes[:, None, 2:], axis=2)])


class CropDataset:
    """The crops of all training recordings, mapped from disk. A track is one target's crops."""

    def __init__(self, jobs: Sequence[CropJob]) -> None:
        paths, is_simulated = [job.path for job in jobs], [job.entry.is_simulated for job in jobs]
        self._images = [np.load(path.with_suffix(".npy"), mmap_mode="r") for path in paths]
        archives = [read_arrays(path) for path in paths]
        rows = [archive["rows"] for archive in archives]
        counts = np.array([len(each) for each in rows])
        self._boxes = [archive["boxes"] for archive in archives]
        self._visibility = [archive["visibility"] for archive in archives]
        self.recordings = np.repeat(np.arange(len(paths)), counts)
        self.targets, self._frames = np.vstack(rows).T
        self._times_s = self._frames / np.array([archive["fps"] for archive in archives])[self.recordings]
        self.tracks = np.unique(
            self.recordings * (self.targets.max(initial=0) + 1) + self.targets, return_inverse=True
        )[1]
        self._indices_by_track = [np.flatnonzero(self.tracks == track) for track in np.unique(self.tracks)]
        self._first_indices, self._counts = np.cumsum(counts) - counts, counts
        self._weights = np.sqrt(counts) * np.where(is_simulated, _SIMULATED_WEIGHT, 1.0)

        own_boxes = np.vstack(
            [boxes[each[:, 0], each[:, 1]] for boxes, each in zip(self._boxes, rows, strict=True)]
        )
        self._centers_px = own_boxes[:, :2] + own_boxes[:, 2:] / 2
        self._steps_px = np.column_stack(compute_window_step(*own_boxes[:, 2:].T))
        # (N, 2) width and height of each crop's own target, in the crop's pixels.
        self.sizes = own_boxes[:, 2:] / self._steps_px

    def draw_recordings(self, random: np.random.Generator, count: int) -> Array:
        return random.choice(len(self._weights), count, p=self._weights / self._weights.sum())

    def draw_crops(self, random: np.random.Generator, recordings: Array) -> Array:
        """Return a random crop of each recording."""
        return self._first_indices[recordings] + random.integers(self._counts[recordings])

    def draw_same_track(self, random: np.random.Generator, indices: Array, max_intervals_s: Array) -> Array:
        """Return for each crop a random one of the same track, at most that interval away."""
        drawn = []
        for index, max_interval_s, fraction in zip(
            indices, max_intervals_s, random.random(len(indices)), strict=True
        ):
            track = self._indices_by_track[self.tracks[index]]
            track = track[np.abs(self._times_s[track] - self._times_s[index]) <= max_interval_s]
            drawn.append(track[int(fraction * len(track))])
        return np.array(drawn)

    def locate_targets(self, target_indices: Array, indices: Array) -> Array:
        """Return the center and size (N, 4) of the targets of `target_indices` in the crops `indices`.

        A row is NaN if that target is not visible in the crop's frame, or belongs to another recording.
        """
        boxes = np.full((len(indices), 4), np.nan)
        for row in np.flatnonzero(self.recordings[target_indices] == self.recordings[indices]):
            recording, key = (
                self.recordings[indices[row]],
                (self.targets[target_indices[row]], self._frames[indices[row]]),
            )
            if self._visibility[recording][key] > 0.2:
                boxes[row] = self._boxes[recording][key]
        centers = boxes[:, :2] + boxes[:, 2:] / 2 - self._centers_px[indices]
        return np.hstack([centers, boxes[:, 2:]]) / np.tile(self._steps_px[indices], 2)

    def render_view(self, view: View, size: tuple[int, int]) -> Array:
        """Return BGR samples of `size` (width, height), with shape (N, height, width, 3)."""
        samples = np.empty((len(view.indices), size[1], size[0], 3), np.uint8)
        matrices = view.compute_matrices()
        origins = view.centers + (CROP_PX - 1) / 2 - matrices @ np.subtract(size, 1) / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for sample, index, matrix in zip(samples, view.indices, np.dstack([matrices, origins]), strict=True):
            recording = self.recordings[index]
            crop = self._images[recording][index - self._first_indices[recording]]
            sample[:] = cv2.warpAffine(crop, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return samples
