"""Optical flow of the ground around the target, from which the geolocator derives range and calibration."""

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import GroundMotion, Image
from uav_follow.vision.optical_flow import PRECISE_TERMINATION, find_affine_inliers, track_points
from uav_follow.vision.tone_mapping import stretch_to_uint8

PERIOD_S = 0.25
MAX_PERIOD_S = 0.6
# The patch's side as a fraction of the image's shorter side, and in pixels after resampling.
_PATCH_FRACTION = 0.36
_PATCH_PX = 128
_GRID_PX = np.stack(np.meshgrid(*[np.linspace(16, _PATCH_PX - 16, 6)] * 2), axis=-1).reshape(-1, 2)
_WINDOW_PX = 11
_INLIER_THRESHOLD_PX = 0.7
_MIN_INLIERS = 12
_MIN_QUADRANT_INLIERS = 2


class GroundMotionEstimator:
    def __init__(self) -> None:
        self._earlier: tuple[float, Image, Box, Box] | None = None

    def estimate_motion(self, image: Image, box: Box, stamp_s: float) -> GroundMotion | None:
        """Return the ground's flow every `PERIOD_S`; None in between and on textureless ground."""
        earlier = self._earlier
        if earlier and 0 <= stamp_s - earlier[0] < PERIOD_S:
            return None
        patch, square = _crop_around(image, box)
        self._earlier = stamp_s, patch, square, box
        if earlier is None or not 0 < stamp_s - earlier[0] < MAX_PERIOD_S or earlier[2].w != square.w:
            return None
        earlier_s, earlier_patch, earlier_square, earlier_box = earlier
        scale = square.w / _PATCH_PX
        from_target_px = abs((_GRID_PX + 0.5) * scale + earlier_square[:2] - earlier_box.center)
        is_ground = (2 * from_target_px > np.add(earlier_box[2:], _WINDOW_PX * scale)).any(axis=1)
        pairs = _track_inliers(earlier_patch, patch, _GRID_PX[is_ground].astype(np.float32))
        if pairs is None:
            return None
        pairs_px = (pairs + 0.5) * scale + (*earlier_square[:2], *square[:2])
        is_in_quadrant = (pairs[:, :2] > _PATCH_PX / 2) @ (1, 2) == np.arange(4)[:, None]
        counts = is_in_quadrant.sum(axis=1, keepdims=True)
        has_quadrants = counts.min() >= _MIN_QUADRANT_INLIERS
        quadrants_px = is_in_quadrant @ pairs_px / counts if has_quadrants else np.empty((0, 4))
        return create_ground_motion(earlier_s, pairs_px.mean(axis=0), quadrants_px)


def create_ground_motion(earlier_stamp_s: float, mean_px: Array, quadrants_px: Array) -> GroundMotion:
    """Convert correspondences whose last axis is earlier x, earlier y, x and y."""
    x0, y0, x1, y1 = mean_px.tolist()
    return GroundMotion(earlier_stamp_s, (x0, y0), (x1, y1), tuple(map(tuple, quadrants_px.tolist())))


def compute_patch_box(box: Box, width: int, height: int) -> Box:
    """Return the square around `box` in which the flow is measured, in whole pixels inside the image."""
    side = max(round(_PATCH_FRACTION * min(width, height)), 1)
    left = round(min(max(box.center[0] - side / 2, 0), width - side))
    top = round(min(max(box.center[1] - side / 2, 0), height - side))
    return Box(left, top, side, side)


def _crop_around(image: Image, box: Box) -> tuple[Image, Box]:
    square = compute_patch_box(box, image.shape[1], image.shape[0])
    left, top, side, _ = map(int, square)
    patch = image[top : top + side, left : left + side]
    if patch.ndim == 3:
        patch = cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY)
    patch = cv2.resize(patch, (_PATCH_PX, _PATCH_PX), interpolation=cv2.INTER_AREA)
    return stretch_to_uint8(patch), square


def _track_inliers(before: Image, after: Image, starts: Array) -> Array | None:
    """Return the inliers' starts and ends, shape (N, 4), or None unless most points are inliers."""
    if len(starts) < _MIN_INLIERS:
        return None
    ends, is_tracked = track_points(before, after, starts, None, _WINDOW_PX, 3, PRECISE_TERMINATION)
    inliers = find_affine_inliers(starts, ends, is_tracked, _INLIER_THRESHOLD_PX, max_iterations=50)
    if len(inliers) < max(_MIN_INLIERS, np.count_nonzero(is_tracked) / 2):
        return None
    return np.asarray(np.hstack([starts, ends])[inliers], float)
