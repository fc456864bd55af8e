"""Estimation of a disparity map's scale and shift from the ground plane that the camera pose predicts.

A ray's steepness is its descent per meter along the optical axis. On level ground it equals the camera's
height divided by the depth, so disparity is affine in it. The line is initialized by least median of squares
and refined by iteratively reweighted least squares (IRLS), so that objects are outliers.
"""

import enum
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.depth.model import Disparity
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose

_GRID_SIZE = 32
_CANDIDATE_LINE_COUNT = 24
# Flatter rays hit the sky, or ground too distant to be assumed level.
_MIN_STEEPNESS = 0.1
_MIN_GROUND_FRACTION = 0.2
# Scale and shift are separable only if the ground's inverse depth has this coefficient of variation.
_MIN_VARIATION = 0.05
_MIN_QUALITY = 0.8
# Depths beyond this multiple of the camera's height are reported as infinite.
_MAX_DEPTH_RATIO = 50.0
_SIGMA_PER_MEDIAN = 1.4826
# Tukey's biweight is zero beyond this many standard deviations.
_TUKEY_CUTOFF = 3.5
_IRLS_ITERATIONS = 5
_EPSILON = 1e-9


class AlignmentFailure(enum.Enum):
    """Why a disparity map cannot be aligned. Each value is the text for `DepthFit.problem`."""

    INSUFFICIENT_GROUND = "too little ground is in the field of view"
    UNIFORM_RANGE = "ground range is nearly uniform, as when looking straight down"
    BLANK_OUTPUT = "model output is constant or not finite"
    POOR_FIT = "model output does not fit the ground plane"


class ScaleAlignment(NamedTuple):
    """The result of an alignment. After a failure, only `quality` (explained variance, 0 to 1) is valid."""

    failure: AlignmentFailure | None
    quality: float = 0.0
    # For each pixel of the network's output, the camera's height above the ground divided by the depth.
    inverse_depth: Disparity = np.empty((0, 0), np.float32)

    def compute_depth_m(self, camera_height_m: float, size: tuple[int, int]) -> Disparity:
        """Return the depth in meters along the optical axis, resized to `size` (width, height)."""
        inverse_depth = cv2.resize(self.inverse_depth, size)
        depth_m = camera_height_m / np.maximum(inverse_depth, 1 / _MAX_DEPTH_RATIO)
        depth_m[inverse_depth < 1 / _MAX_DEPTH_RATIO] = np.inf
        return np.asarray(depth_m, np.float32)


def check_ground_visibility(camera: CameraModel, camera_pose: Pose) -> AlignmentFailure | None:
    """Return why no disparity from this pose could be aligned, or None. It needs no inference."""
    steepness = _compute_steepness(camera, camera_pose)
    ground_steepness = steepness[steepness > _MIN_STEEPNESS]
    if len(ground_steepness) < _MIN_GROUND_FRACTION * len(steepness):
        return AlignmentFailure.INSUFFICIENT_GROUND
    if ground_steepness.std() < _MIN_VARIATION * ground_steepness.mean():
        return AlignmentFailure.UNIFORM_RANGE
    return None


def fit_to_ground(disparity: Disparity, camera: CameraModel, camera_pose: Pose) -> ScaleAlignment:
    """Fit the scale and shift of `disparity` to level ground seen from `camera_pose`."""
    if failure := check_ground_visibility(camera, camera_pose):
        return ScaleAlignment(failure)
    steepness = _compute_steepness(camera, camera_pose)
    values = cv2.resize(disparity, (_GRID_SIZE, _GRID_SIZE)).ravel().astype(float)
    is_usable = (steepness > _MIN_STEEPNESS) & np.isfinite(values)
    steepness, values = steepness[is_usable], values[is_usable]
    if is_usable.mean() < _MIN_GROUND_FRACTION or not np.ptp(values) > 0 < np.ptp(steepness):
        return ScaleAlignment(AlignmentFailure.BLANK_OUTPUT)
    center, value_range = np.median(values), np.ptp(values)
    values = (values - center) / value_range
    design_matrix = np.column_stack([steepness, np.ones_like(steepness)])
    (scale, shift), noise = fit_irls(design_matrix, values, _compute_initial_residuals(steepness, values))
    signal = scale * steepness.std()
    quality = float(signal**2 / (signal**2 + noise**2)) if signal > 1e-6 else 0.0
    if quality < _MIN_QUALITY:
        return ScaleAlignment(AlignmentFailure.POOR_FIT, quality)
    return ScaleAlignment(
        None,
        quality,
        ((disparity - (center + shift * value_range)) / (scale * value_range)).astype(np.float32),
    )


def _compute_initial_residuals(steepness: Array, values: Array) -> Array:
    """Return the residuals of the least-median line among those through a far and a near sample."""
    order = np.argsort(steepness)
    half = len(order) // 2
    far = np.linspace(0, half - 1, _CANDIDATE_LINE_COUNT).astype(int)
    far, near = order[far], order[far + half]
    scales = (values[near] - values[far]) / np.maximum(steepness[near] - steepness[far], 1e-6)
    residuals = values - values[far, None] - scales[:, None] * (steepness - steepness[far, None])
    return np.asarray(min(residuals, key=estimate_robust_sigma))


def _compute_steepness(camera: CameraModel, camera_pose: Pose) -> Array:
    return np.asarray(_compute_grid_rays(camera) @ -camera_pose.rotation[2])


@lru_cache(maxsize=4)
def _compute_grid_rays(camera: CameraModel) -> Array:
    fractions = (np.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE
    return camera.unproject_rays(
        np.stack(np.meshgrid(fractions * camera.width, fractions * camera.height), axis=-1)
    )


def estimate_robust_sigma(residuals: Array) -> float:
    """Return a robust standard deviation from the median absolute residual."""
    middle = len(residuals) // 2
    return _SIGMA_PER_MEDIAN * float(np.partition(np.abs(residuals), middle)[middle])


def fit_irls(design_matrix: Array, values: Array, residuals: Array) -> tuple[Array, float]:
    """Run IRLS with Tukey's biweight from initial `residuals`. Return the coefficients and residual sigma."""
    for _ in range(_IRLS_ITERATIONS):
        cutoff = _TUKEY_CUTOFF * estimate_robust_sigma(residuals) + _EPSILON
        weighted = design_matrix.T * np.maximum(1 - (residuals / cutoff) ** 2, 0.0) ** 2
        coefficients = np.linalg.solve(
            weighted @ design_matrix + _EPSILON * np.eye(len(weighted)), weighted @ values
        )
        residuals = values - design_matrix @ coefficients
    return coefficients, estimate_robust_sigma(residuals)
