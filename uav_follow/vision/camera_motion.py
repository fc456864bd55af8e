"""Global camera motion between two frames, estimated from the optical flow of the background."""

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.vision.optical_flow import find_affine_inliers, track_points
from uav_follow.vision.patch_sampler import PatchSampler

_GRID_SHAPE = (9, 6)
_WINDOW_PX = 8
_INLIER_THRESHOLD_PX = 0.8
_MIN_INLIERS = 10
# A slower scale change is attributed to flight over the ground, which leaves the target's size unchanged.
_MIN_LENS_ZOOM_PER_S = 0.5
# The standard deviation of the pan rate when the fit fails, in image widths per second.
_UNOBSERVED_PAN_PER_S = 0.15
_PAN_TIME_CONSTANT_S = 0.7


@dataclass(frozen=True)
class CameraMotion:
    """`matrix` (2, 3) maps background points from the previous frame, with standard deviation `error_px`."""

    matrix: Array
    error_px: float
    size_factors: tuple[float, float] = (1.0, 1.0)
    """The factors on a target's width and height that result from a zoom or a change of resolution."""


NO_CAMERA_MOTION = CameraMotion(np.eye(2, 3), 0.0)


class CameraMotionEstimator:
    """Fits an affine transform by RANSAC to the optical flow on a grid over the thumbnail."""

    def __init__(self, sampler: PatchSampler) -> None:
        self._gray = cv2.cvtColor(sampler.thumbnail, cv2.COLOR_BGR2GRAY)
        self._size = (sampler.width, sampler.height)
        self._last_shift = (0.0, 0.0)

    def estimate_motion(self, sampler: PatchSampler, elapsed_s: float) -> CameraMotion:
        """Return the motion since the previous call. A change of resolution is reported as a zoom."""
        gray = cv2.cvtColor(sampler.thumbnail, cv2.COLOR_BGR2GRAY)
        before, self._gray = self._gray, gray
        (width_before, height_before), self._size = self._size, (sampler.width, sampler.height)
        rows, columns = gray.shape
        if before.shape != gray.shape:
            before = cv2.resize(before, (columns, rows))
        error_px = 0.0
        if fitted := _fit_affine(before, gray):
            (a, b, x), (c, d, y) = fitted
            self._last_shift = (
                x + ((a - 1) * columns + b * rows) / 2,
                y + (c * columns + (d - 1) * rows) / 2,
            )
        else:
            # A pan usually continues, so the previous shift is extrapolated.
            decay = math.exp(-elapsed_s / _PAN_TIME_CONSTANT_S)
            a, b, c, d = 1.0, 0.0, 0.0, 1.0
            x, y = self._last_shift = (decay * self._last_shift[0], decay * self._last_shift[1])
            error_px = _UNOBSERVED_PAN_PER_S * sampler.width * elapsed_s
        scale_x, scale_y = columns / width_before, rows / height_before
        matrix = [
            [upscale * by_x * scale_x, upscale * by_y * scale_y, upscale * shift]
            for upscale, by_x, by_y, shift in (
                (sampler.width / columns, a, b, x),
                (sampler.height / rows, c, d, y),
            )
        ]
        zoom = 0.5 * math.log(a * d - b * c)
        lens_zoom = math.exp(zoom) if abs(zoom) > max(_MIN_LENS_ZOOM_PER_S * elapsed_s, 0.01) else 1.0
        growth = (lens_zoom * sampler.width / width_before, lens_zoom * sampler.height / height_before)
        return CameraMotion(np.array(matrix), error_px, growth)


@functools.lru_cache(maxsize=4)
def _create_grid(rows: int, columns: int) -> tuple[Array, Array]:
    """Return the grid in OpenCV's pixel coordinates (N, 2), and in ours as homogeneous points (N, 3)."""
    fractions = [(np.arange(count) + 0.5) / count for count in _GRID_SHAPE]
    points = (np.stack(np.meshgrid(*fractions), axis=-1).reshape(-1, 2) * (columns, rows)).astype(np.float32)
    return points, np.column_stack([points + 0.5, np.ones(len(points))])


def _fit_affine(before: Array, after: Array) -> list[list[float]] | None:
    starts, homogeneous = _create_grid(*after.shape)
    ends, is_tracked = track_points(before, after, starts, None, _WINDOW_PX, pyramid_levels=3)
    inliers = find_affine_inliers(
        starts + 0.5, ends + 0.5, is_tracked, _INLIER_THRESHOLD_PX, max_iterations=60
    )
    if len(inliers) < _MIN_INLIERS:
        return None
    (a, c), (b, d), (x, y) = cv2.solve(
        homogeneous.take(inliers, axis=0),
        ends.take(inliers, axis=0).astype(float) + 0.5,
        flags=cv2.DECOMP_SVD | cv2.DECOMP_NORMAL,
    )[1].tolist()
    return [[a, b, x], [c, d, y]] if 0.5 < a * d - b * c < 2.0 and abs(a - d) + abs(b + c) < 0.2 else None
