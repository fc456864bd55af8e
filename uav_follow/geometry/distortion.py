"""Lens models, which map points in the optical frame to normalized image coordinates and back.

A distortion polynomial is valid only where it was fitted. Farther out it is not monotonic, and would project
a point far off the axis into the image. So each model is extrapolated linearly beyond a limit.
"""

import math

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array

# The valid range ends at this multiple of the corner radius, or earlier where the profile flattens.
_MAX_CORNER_RATIO = 1.25
_MIN_RELATIVE_GROWTH = 0.08
_PROFILE_SAMPLES = 8192
_MIN_DEPTH = 1e-6
_NEWTON_STEPS = 20
_TOLERANCE = 1e-6
_FINITE_DIFFERENCE_STEPS = np.array([[[0.0, 0.0]], [[_TOLERANCE, 0.0]], [[0.0, _TOLERANCE]]])
# cv2.projectPoints also returns 30 derivatives per point, so large inputs are processed in batches.
_BATCH_SIZE = 16384
_ZERO_VECTOR = np.zeros(3)
_IDENTITY = np.eye(3)


class PinholeLens:
    """A lens without distortion. Arrays have one point per row."""

    def project(self, points: Array) -> Array:
        depths = points[:, 2:]
        return points[:, :2] / np.where(depths > _MIN_DEPTH, depths, np.nan)

    def unproject(self, image_points: Array) -> Array:
        """Return (N, 3) rays of arbitrary length."""
        rays = np.ones((len(image_points), 3))
        rays[:, :2] = image_points
        return rays


class _RadialProfile:
    """A lookup table between off-axis distance and distorted radius, linear beyond `max_off_axis`."""

    def __init__(self, off_axis: Array, radii: Array, corner_radius: float) -> None:
        is_increasing = np.diff(radii) * off_axis[1:] > _MIN_RELATIVE_GROWTH * np.diff(off_axis) * radii[1:]
        is_valid = is_increasing & (radii[1:] < _MAX_CORNER_RATIO * corner_radius)
        count = len(radii) if is_valid.all() else max(int(is_valid.argmin()) + 1, 2)
        self.max_off_axis = float(off_axis[count - 1])
        extrapolation_factor = 1e6
        self._off_axis = np.append(off_axis[:count], extrapolation_factor * self.max_off_axis)
        self._radii = np.append(radii[:count], extrapolation_factor * radii[count - 1])

    def to_radii(self, off_axis: Array) -> Array:
        return np.interp(off_axis, self._off_axis, self._radii)

    def to_off_axis(self, radii: Array) -> Array:
        return np.interp(radii, self._radii, self._off_axis)


def _compute_radii(points: Array) -> Array:
    """Return the (N, 1) distances from the optical axis, bounded away from zero for use as divisors."""
    return np.maximum(np.hypot(points[:, :1], points[:, 1:2]), 1e-12)


class PolynomialLens(PinholeLens):
    """The `plumb_bob` and `rational_polynomial` models.

    `cv2.undistortPoints` stops after five fixed-point iterations, with errors of many pixels in the corners
    of a wide lens. Newton's method, initialized from the radial profile, converges in two or three.
    """

    def __init__(self, coefficients: tuple[float, ...], corner_radius: float) -> None:
        self._coefficients = np.array(coefficients)
        k1, k2, _, _, k3, k4, k5, k6 = (*coefficients, 0.0, 0.0, 0.0, 0.0)[:8]
        off_axis = np.tan(np.linspace(0.0, math.radians(88.0), _PROFILE_SAMPLES))
        gains = np.polyval([k3, k2, k1, 1.0], off_axis**2) / np.polyval([k6, k5, k4, 1.0], off_axis**2)
        self._profile = _RadialProfile(off_axis, off_axis * gains, corner_radius)

    def project(self, points: Array) -> Array:
        return self._distort(super().project(points))

    def unproject(self, image_points: Array) -> Array:
        radii = _compute_radii(image_points)
        points = image_points * (self._profile.to_off_axis(radii) / radii)
        for _ in range(_NEWTON_STEPS):
            distorted, right, below = self._distort(
                (points + _FINITE_DIFFERENCE_STEPS).reshape(-1, 2)
            ).reshape(3, -1, 2)
            residual = image_points - distorted
            if not (abs(residual) > _TOLERANCE).any():
                break
            (xx, yx), (xy, yy), (residual_x, residual_y) = (
                (right - distorted).T,
                (below - distorted).T,
                residual.T,
            )
            scale = _TOLERANCE / (xx * yy - xy * yx)
            points[:, 0] += (yy * residual_x - xy * residual_y) * scale
            points[:, 1] += (xx * residual_y - yx * residual_x) * scale
        return super().unproject(points)

    def _distort(self, points: Array) -> Array:
        extrapolation_scale = np.maximum(_compute_radii(points) / self._profile.max_off_axis, 1.0)
        rays = super().unproject(points / extrapolation_scale)
        distorted = np.empty_like(points)
        for start in range(0, len(rays), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            projection = cv2.projectPoints(
                rays[batch, None], _ZERO_VECTOR, _ZERO_VECTOR, _IDENTITY, self._coefficients
            )
            distorted[batch] = projection[0][:, 0]
        return distorted * extrapolation_scale


class FisheyeLens:
    """The `equidistant` model. Unlike `cv2.fisheye`, it is valid beyond 90 degrees from the axis."""

    def __init__(self, coefficients: tuple[float, ...], corner_radius: float) -> None:
        angles_rad = np.linspace(0.0, math.pi, _PROFILE_SAMPLES)
        radii = angles_rad * np.polyval([*reversed(coefficients), 1.0], angles_rad**2)
        self._profile = _RadialProfile(angles_rad, radii, corner_radius)
        self._max_angle_rad = max(float(self._profile.to_off_axis(np.array(corner_radius))), math.pi / 2)

    def project(self, points: Array) -> Array:
        radial_distances = _compute_radii(points)
        angles_rad = np.arctan2(radial_distances, points[:, 2:])
        is_visible = angles_rad <= min(self._max_angle_rad + 1e-9, math.pi - 1e-6)
        return points[:, :2] * np.where(
            is_visible, self._profile.to_radii(angles_rad) / radial_distances, np.nan
        )

    def unproject(self, image_points: Array) -> Array:
        radii = _compute_radii(image_points)
        angles_rad = np.minimum(self._profile.to_off_axis(radii), math.pi)
        return np.hstack([image_points * (np.sin(angles_rad) / radii), np.cos(angles_rad)])
