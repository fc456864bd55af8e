"""Optical flow of the dominant plane between two frames, as a few correspondences of its homography."""

from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.messages.picture import Image
from uav_follow.vision.optical_flow import PRECISE_TERMINATION, track_points
from uav_follow.vision.tone_mapping import stretch_to_uint8

POINT_COUNT = 8
_THUMBNAIL_SIDE_PX = 480
_GRID_STEP_PX, _WINDOW_PX = 36, 13
_INLIER_THRESHOLDS_PX = (2.0, 0.6)
_MIN_INLIER_COUNT = 16
# Lucas-Kanade converges on sensor noise too, so the matched patches must correlate.
_MIN_CORRELATION = 0.6
_MIN_ERROR_PX = 0.05
_PATCH_OFFSETS = np.arange(-5, 6)


class PlaneFlow(NamedTuple):
    """(POINT_COUNT, 2) correspondences and their standard deviation, as fractions of the image's width."""

    starts: Array
    ends: Array
    error: float


def create_thumbnail(image: Image) -> Image:
    """Return the grayscale thumbnail that `estimate_plane_flow` takes."""
    height, width = image.shape[:2]
    scale = min(_THUMBNAIL_SIDE_PX / max(width, height), 1.0)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    if scale < 0.5:
        # Averaging a part of the pixels is several times faster on a large image.
        image = cv2.resize(image, (2 * size[0], 2 * size[1]))
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
    thumbnail: Image = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    return thumbnail if thumbnail.dtype == np.uint8 else stretch_to_uint8(thumbnail)


def estimate_plane_flow(before: Image, after: Image) -> PlaneFlow | None:
    """Return the flow between two thumbnails, or None if too few points agree on a homography."""
    height, width = before.shape
    axes = (np.arange(_GRID_STEP_PX // 2, side - _WINDOW_PX // 2, _GRID_STEP_PX) for side in (width, height))
    starts = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2).astype(np.float32)
    if before.shape != after.shape or len(starts) < _MIN_INLIER_COUNT:
        return None
    ends, is_tracked = track_points(before, after, starts, None, _WINDOW_PX, pyramid_levels=4)
    coarse, _ = _fit_homography(starts[is_tracked], ends[is_tracked], _INLIER_THRESHOLDS_PX[0])
    if coarse is None:
        return None
    # Tracking again after a warp removes the bias that rotation and scale cause in a translation model.
    warped = cv2.warpPerspective(
        after, coarse, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    ends, is_tracked = track_points(before, warped, starts, None, _WINDOW_PX, 0, PRECISE_TERMINATION)
    is_tracked &= _correlate_patches(before, warped, starts) > _MIN_CORRELATION
    ends = _transform_points(ends, coarse)
    is_tracked &= (abs(ends - (width / 2, height / 2)) < (np.array([width, height]) - _WINDOW_PX) / 2).all(1)
    starts, ends = starts[is_tracked], ends[is_tracked]
    homography, is_inlier = _fit_homography(starts, ends, _INLIER_THRESHOLDS_PX[1])
    if homography is None or is_inlier.sum() < _MIN_INLIER_COUNT:
        return None
    starts, ends = starts[is_inlier], ends[is_inlier]
    error_px = max(float(np.std(_transform_points(starts, homography) - ends)), _MIN_ERROR_PX)
    # These points have the inliers' mean and covariance, so they constrain the homography about equally.
    angles = np.arange(POINT_COUNT) * 2 * np.pi / POINT_COUNT
    ring = np.sqrt(2) * np.column_stack([np.cos(angles), np.sin(angles)])
    points = starts.mean(axis=0) + ring @ np.linalg.cholesky(np.cov(starts.T) + np.eye(2)).T
    return PlaneFlow(
        (points + 0.5) / width, (_transform_points(points, homography) + 0.5) / width, error_px / width
    )


def _fit_homography(starts: Array, ends: Array, threshold_px: float) -> tuple[Array | None, Array]:
    if len(starts) < _MIN_INLIER_COUNT:
        return None, np.zeros(len(starts), bool)
    homography, mask = cv2.findHomography(starts, ends, cv2.RANSAC, threshold_px, maxIters=300)
    return (None, np.zeros(len(starts), bool)) if homography is None else (homography, mask.ravel() > 0)


def _transform_points(points: Array, homography: Array) -> Array:
    return np.asarray(cv2.perspectiveTransform(points[None], homography)[0])


def _correlate_patches(first: Image, second: Image, centers: Array) -> Array:
    """Return the normalized cross-correlation of the two images' patches at each of the (N, 2) centers."""
    columns, rows = centers.astype(int).T[:, :, None] + _PATCH_OFFSETS
    a, b = (image[rows[:, :, None], columns[:, None]].reshape(len(centers), -1) for image in (first, second))
    a, b = a - a.mean(axis=1, keepdims=True), b - b.mean(axis=1, keepdims=True)
    return np.asarray((a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1) + 1e-6))
