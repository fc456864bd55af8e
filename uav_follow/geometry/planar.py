"""Horizontal geometry: vectors as complex numbers (east + 1j * north), and confidence ellipses.

Multiplying by 1j rotates counterclockwise. East and north are the first two axes of a covariance.
"""

import math

import numpy as np

from uav_follow.geometry.arrays import Array


def to_planar(vector_enu: Array) -> complex:
    """Return the horizontal part of an ENU vector as a complex number."""
    return complex(vector_enu[0], vector_enu[1])


def dot(first: complex, second: complex) -> float:
    return first.real * second.real + first.imag * second.imag


def normalize_vector(vector: complex) -> complex:
    """Return the unit vector; east for the zero vector."""
    return vector / abs(vector) if vector else 1 + 0j


def compute_bearing_rad(vector: complex) -> float:
    """Return the angle counterclockwise from east. `cmath.phase` raises OverflowError near zero."""
    return math.atan2(vector.imag, vector.real)


def clamp_length(vector: complex, max_length: float) -> complex:
    length = abs(vector)
    return vector if length <= max_length else vector * (max_length / length)


def compute_circle_exit_distance_m(from_center: complex, heading: complex, radius_m: float) -> float:
    """Return the distance along the unit vector `heading` at which a ray exits a circle; 0 if it misses."""
    outward_m = dot(from_center, heading)
    half_chord_squared = outward_m**2 + radius_m**2 - abs(from_center) ** 2
    return max(math.sqrt(half_chord_squared) - outward_m, 0.0) if half_chord_squared > 0 else 0.0


# The Mahalanobis distance that contains 95% of a bivariate normal distribution.
SIGMAS_95 = 2.448
_ANGLES_RAD = np.linspace(0.0, math.tau, 20, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES_RAD), np.sin(_ANGLES_RAD)])


def compute_major_sigma(covariance: Array) -> float:
    """Return the standard deviation along the major axis of the horizontal covariance."""
    (east, cross), (_, north) = covariance[:2, :2].tolist()
    return math.sqrt(max((east + north) / 2 + math.hypot((east - north) / 2, cross), 0.0))


def compute_ellipse_outline(center_enu: Array, covariance: Array) -> Array:
    """Return (N, 3) ENU points on the horizontal 95% confidence ellipse."""
    variances, axes = np.linalg.eigh(covariance[:2, :2])
    offsets_m = SIGMAS_95 * _CIRCLE * np.sqrt(np.maximum(variances, 0.0)) @ axes.T
    return np.asarray(center_enu + np.pad(offsets_m, ((0, 0), (0, 1))))
