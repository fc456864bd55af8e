"""Measurement of the height of the surface under the target, relative to the surrounding ground.

The target's own depth is unusable, because networks bias people toward the camera. The surface around the
feet is compared with the ground farther out instead. Offsets are complex numbers in meters from the feet,
with the real axis pointing away from the camera.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uav_follow.depth.model import Disparity
from uav_follow.depth.scale_alignment import estimate_robust_sigma, fit_irls
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose


def _create_grid(count: int) -> NDArray[np.complex128]:
    steps = np.linspace(-1, 1, count)
    return np.asarray(steps[:, None] + 1j * steps).ravel()


_BODY_RADIUS_M = 0.6
_SUPPORT_OFFSETS_M = 1.4 * _create_grid(15)
# Exclude the ground that the body occludes.
_SUPPORT_OFFSETS_M = _SUPPORT_OFFSETS_M[
    (abs(_SUPPORT_OFFSETS_M) < 1.4)
    & (abs(_SUPPORT_OFFSETS_M - np.maximum(_SUPPORT_OFFSETS_M.real, 0)) > _BODY_RADIUS_M)
]
_SURROUND_RADIUS_M = 10.0
_SURROUND_GRID = _create_grid(21)[abs(_create_grid(21)) > 0.2]
# A quadratic surface absorbs the network's smooth errors and gentle terrain.
_SURROUND_DESIGN_MATRIX = np.column_stack(
    [
        _SURROUND_GRID.real**along * _SURROUND_GRID.imag**across
        for along in range(3)
        for across in range(3 - along)
    ]
)
_MIN_SURROUND_SAMPLES = 100
_MIN_SUPPORT_FRACTION = 0.6
_BODY_HEIGHT_FRACTIONS = np.linspace(0.3, 0.9, 7)
# A person on a surface protrudes above it by this fraction of their height, even in blurred depth. A person
# in a crowd or behind a roof does not.
_MIN_PROTRUSION_FRACTION = 0.1
# Lower bound of the standard deviation, as a fraction of the camera's height.
_MIN_ERROR_FRACTION = 0.012


class SupportHeight(NamedTuple):
    """The support height and its standard deviation, as fractions of the camera's height; NaN if unknown."""

    rise_fraction: float = math.nan
    error_fraction: float = math.nan


def measure_support_height(
    inverse_depth: Disparity, camera: CameraModel, camera_pose: Pose, feet_enu: Array, height_m: float
) -> SupportHeight:
    """Measure the support height. Only the bearing of `feet_enu` must be accurate, not its range."""
    east_m, north_m, up_m = (feet_enu - camera_pose.position).tolist()
    drop_m = -up_m
    if not drop_m > height_m:
        return SupportHeight()
    view_direction = np.exp(1j * math.atan2(north_m, east_m))

    def sample_inverse_depth(
        offsets_m: NDArray[np.complex128], above_m: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """Return the measured inverse depth toward each point, and that of level ground on the same ray."""
        offsets_enu = offsets_m * view_direction
        points = feet_enu + np.column_stack(
            [offsets_enu.real, offsets_enu.imag, np.zeros(len(offsets_m)) + above_m]
        )
        optical = camera_pose.to_child(points)
        expected = (drop_m - above_m) / np.maximum(optical[:, 2], 1e-6)
        return _sample_map(inverse_depth, camera, optical), expected

    measured, expected = sample_inverse_depth(_SURROUND_RADIUS_M * _SURROUND_GRID)
    is_visible = np.isfinite(measured)
    if is_visible.sum() < _MIN_SURROUND_SAMPLES:
        return SupportHeight()
    residuals = (measured - expected)[is_visible]
    (offset, *_), surround_sigma = fit_irls(_SURROUND_DESIGN_MATRIX[is_visible], residuals, residuals)

    def compute_rise_fractions(measured: Array, expected: Array) -> Array:
        return np.asarray(1 - expected / np.maximum(measured - offset, 1e-6))[np.isfinite(measured)]

    measured, expected = sample_inverse_depth(_SUPPORT_OFFSETS_M)
    support_rises = compute_rise_fractions(measured, expected)
    body_offsets_m = np.zeros(len(_BODY_HEIGHT_FRACTIONS), complex)
    measured_body, expected_body = sample_inverse_depth(body_offsets_m, height_m * _BODY_HEIGHT_FRACTIONS)
    body_rises = compute_rise_fractions(measured_body, expected_body)
    if len(support_rises) < _MIN_SUPPORT_FRACTION * len(_SUPPORT_OFFSETS_M) or not len(body_rises):
        return SupportHeight()
    rise_fraction = float(np.median(support_rises))
    if (body_rises.max() - rise_fraction) * drop_m < _MIN_PROTRUSION_FRACTION * height_m:
        return SupportHeight()
    support_sigma = estimate_robust_sigma(support_rises - rise_fraction)
    return SupportHeight(
        rise_fraction, math.hypot(_MIN_ERROR_FRACTION, surround_sigma / np.median(expected), support_sigma)
    )


def _sample_map(inverse_depth: Disparity, camera: CameraModel, points_optical: Array) -> Array:
    """Return the value at each point's pixel; NaN outside the image."""
    normalized_px = camera.project(points_optical) / (camera.width, camera.height)
    is_inside = ((normalized_px >= 0) & (normalized_px < 1)).all(axis=1)
    columns, rows = (normalized_px[is_inside] * inverse_depth.shape[::-1]).astype(int).T
    values = np.full(len(normalized_px), np.nan)
    values[is_inside] = inverse_depth[rows, columns]
    return values
