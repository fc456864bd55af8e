"""Sub-pixel registration of two frames by a homography of the ground plane."""

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.vision.camera_motion import CameraMotionEstimator
from uav_follow.vision.optical_flow import track_points
from uav_follow.vision.patch_sampler import PatchSampler

_GRID_SHAPE = (10, 7)
_HIGH_PASS_SIZE_PX = (15, 15)
_WINDOW_PX = 12
_INLIER_THRESHOLD_PX = 0.7
_MIN_INLIERS = 12


def apply_high_pass(gray: Array) -> Array:
    """Subtract the local mean, so that optical flow does not read an exposure change as motion."""
    return np.asarray(cv2.addWeighted(gray, 1.0, cv2.blur(gray, _HIGH_PASS_SIZE_PX), -1.0, 128.0))


def select_features(gray: Array) -> Array:
    """Return the point with the strongest gradients along both axes in each grid cell, shape (N, 2)."""
    half = cv2.resize(gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    gradients = [cv2.blur(cv2.convertScaleAbs(each), (5, 5)) for each in cv2.spatialGradient(half)]
    margin = _WINDOW_PX // 2
    texture = cv2.min(*gradients)[margin:-margin, margin:-margin]
    columns, rows = _GRID_SHAPE
    height, width = texture.shape[0] // rows, texture.shape[1] // columns
    if not height or not width:
        return np.empty((0, 2), np.float32)
    cells = texture[: rows * height, : columns * width].reshape(rows, height, columns, width).swapaxes(1, 2)
    y, x = np.divmod(cells.reshape(rows, columns, -1).argmax(axis=2), width)
    points = np.dstack([x + np.arange(columns) * width, y + np.arange(rows)[:, None] * height])
    return (2 * (points.reshape(-1, 2) + margin)).astype(np.float32)


def fit_homography(
    before: Array, points: Array, after: Array, guess: Array, min_inlier_fraction: float = 0.0
) -> Array | None:
    """Refine the homography `guess` from `before` to `after` by RANSAC; return None with too few inliers.

    An affine model is too coarse for frame differencing: in an oblique view, nearer ground moves faster.
    """
    if len(points) < _MIN_INLIERS:
        return None
    ends, is_tracked = track_points(
        before, after, points, transform_points(guess, points), _WINDOW_PX, pyramid_levels=1
    )
    if np.count_nonzero(is_tracked) < _MIN_INLIERS:
        return None
    matrix, is_inlier = cv2.findHomography(
        points[is_tracked], ends[is_tracked], cv2.RANSAC, _INLIER_THRESHOLD_PX, maxIters=60
    )
    min_count = max(_MIN_INLIERS, min_inlier_fraction * len(points))
    return matrix if matrix is not None and np.count_nonzero(is_inlier) >= min_count else None


def transform_points(homography: Array, points: Array) -> Array:
    return np.asarray(cv2.perspectiveTransform(points.reshape(-1, 1, 2), homography).reshape(points.shape))


def invert_homography(homography: Array) -> Array:
    return np.asarray(cv2.invert(homography)[1])


def estimate_coarse_motion(before: Array, after: Array, elapsed_s: float) -> Array:
    """Return the coarse camera motion (3, 3), whose capture range exceeds that of the homography fit."""
    motion = CameraMotionEstimator(PatchSampler(before)).estimate_motion(PatchSampler(after), elapsed_s)
    return np.vstack([motion.matrix, (0.0, 0.0, 1.0)])
