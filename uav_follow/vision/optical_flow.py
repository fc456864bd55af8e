"""Sparse pyramidal Lucas-Kanade optical flow, and RANSAC fitting of the correspondences."""

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array

FAST_TERMINATION = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
PRECISE_TERMINATION = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.01)


def track_points(
    previous_gray: Array,
    gray: Array,
    points: Array,
    guesses: Array | None,
    window_px: int,
    pyramid_levels: int,
    termination: tuple[int, int, float] = FAST_TERMINATION,
) -> tuple[Array, Array]:
    """Return the new positions of float32 `points` (N, 2), and a mask (N,) of those that were tracked."""
    ends, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        previous_gray,
        gray,
        points,
        None if guesses is None else guesses.copy(),
        winSize=(window_px, window_px),
        maxLevel=pyramid_levels,
        criteria=termination,
        flags=0 if guesses is None else cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return ends, is_tracked.ravel() > 0


def find_affine_inliers(
    starts: Array, ends: Array, is_tracked: Array, threshold_px: float, max_iterations: int
) -> Array:
    """Return the indices of the tracked correspondences that RANSAC fits with one affine transform."""
    indices = np.flatnonzero(is_tracked)
    if len(indices) < 3:
        return indices[:0]
    matrix, is_inlier = cv2.estimateAffine2D(
        starts.take(indices, axis=0),
        ends.take(indices, axis=0),
        ransacReprojThreshold=threshold_px,
        maxIters=max_iterations,
        refineIters=0,
    )
    return indices[:0] if matrix is None else indices.compress(is_inlier.ravel())
