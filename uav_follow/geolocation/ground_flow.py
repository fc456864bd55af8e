"""The ground's optical flow as a measurement of the geometry vector.

A ground point's pixel in one frame, the two camera poses and the ground plane predict its pixel in a later
frame. Translation reveals the height and the direction of travel in the image, and so the mount's angles.
Rotation reveals the focal length, and any acceleration the time offset.
"""

import math
from typing import NamedTuple

import numpy as np

from uav_follow.geolocation.camera_correction import (
    GEOMETRY_SIZE,
    GRADIENT,
    HEADING,
    LOG_FOCAL,
    RISE,
    ROTATION,
    TIME_OFFSET,
    CameraCorrection,
    to_rotation_matrices,
)
from uav_follow.geolocation.pose_history import PoseHistory, PoseTable
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages.picture import GroundMotion

# Consecutive flows are summed, which cancels the pose noise between them, until the camera has moved or
# rotated by well over that noise.
_MAX_SPAN_S = 2.0
_MIN_BASELINE_M, _MIN_BASELINE_RATIO = 0.5, 0.06
_MIN_ROTATION_RAD = math.radians(3.0)
# Random walk of the attitude and position errors over one second.
_ATTITUDE_DRIFT_RAD = math.radians(0.2)
_POSITION_DRIFT_M = 0.08
# During rotation the attitude has this latency, and a gimbal's lag adds this fraction of the rotation. Both
# act mostly about the axis of that rotation.
_TIMING_ERROR_S = 0.02
_ROTATION_ERROR_FRACTION = 0.03
_OFF_AXIS_FRACTION = 0.25
# The error of one flow vector as a fraction of the image's shorter side, and of the ground's flatness.
_FLOW_ERROR_FRACTION = 3e-4
_UNEVENNESS_M, _MIN_UNEVENNESS_RATIO = 0.2, 0.01
_MIN_DEPRESSION_SINE = math.sin(math.radians(3.0))
_MIN_DROP_M = 0.5
# The finite difference steps of the geometry vector. That of the time spans the poses' jitter.
_STEPS = np.array([1e-3, 1e-3, 1e-3, 1e-3, 1e-3, -0.05, -1e-2, 1e-3, 1e-3])
_PERTURBATIONS = np.vstack([np.zeros(GEOMETRY_SIZE), np.diag(_STEPS)])


class GroundPlane(NamedTuple):
    """The reference ground at the target. Horizontal vectors are east + north * 1j."""

    z_m: float
    gradient: complex
    position: complex


class _FlowInterval(NamedTuple):
    start_s: float
    end_s: float
    # One row for each point: earlier x, earlier y, x and y.
    points_px: Array


class GroundFlowMeasurement:
    """The flow of a few ground points, summed over consecutive intervals, in normalized image coordinates."""

    def __init__(
        self,
        intervals: list[_FlowInterval],
        camera: CameraModel,
        correction: CameraCorrection,
        poses: PoseTable,
        plane: GroundPlane,
    ) -> None:
        """`camera` includes `correction`."""
        self._poses, self._plane, self._correction = poses, plane, correction
        self._times_s = np.array([interval[:2] for interval in intervals]).T
        points_px = np.array([interval.points_px for interval in intervals])
        rays = camera.unproject_rays(points_px).reshape(*points_px.shape[:2], 2, 3)
        # Indexed by interval, axis and point.
        self._start_rays = rays[:, :, 0].transpose(0, 2, 1)
        self._end_sum = rays[:, :, 1, :2].sum(axis=0).T
        self._flow_error = _FLOW_ERROR_FRACTION * min(camera.width, camera.height) / camera.fx
        positions, self._rotations = poses.interpolate_poses(self._times_s + correction.time_offset_s)
        self._displacement = (positions[1] - positions[0]).sum(axis=0)
        relative = self._rotations[0].transpose(0, 2, 1) @ self._rotations[1]
        self._rotation_vectors = (relative - relative.transpose(0, 2, 1))[:, (2, 0, 1), (1, 2, 0)] / 2
        self.drop_m = max(float(positions[1, -1, 2] - plane.z_m - correction.geometry[RISE]), _MIN_DROP_M)
        self.baseline_m = math.hypot(*self._displacement)
        self.rotation_rad = math.hypot(*abs(self._rotation_vectors).sum(axis=0))
        self.is_finite = bool(np.isfinite(rays).all())

    @property
    def has_parallax(self) -> bool:
        return self.baseline_m > _MIN_BASELINE_M

    def linearize(self, geometry: Array) -> tuple[Array, Array]:
        """Return the (N, M) innovations and the (N, M, 9) Jacobians for (N, 9) geometry vectors."""
        perturbed = (geometry[:, None] + _PERTURBATIONS).reshape(-1, GEOMETRY_SIZE)
        predictions = self._predict_end_sums(perturbed).reshape(len(geometry), len(_PERTURBATIONS), -1)
        jacobians = (predictions[:, 1:] - predictions[:, :1]).transpose(0, 2, 1) / _STEPS
        if not self.has_parallax:
            # Regression on a displacement that is mostly noise would bias the range upward.
            jacobians[..., HEADING] = jacobians[..., RISE:] = 0.0
        return self._end_sum.ravel() - predictions[:, 0], jacobians

    def compute_noise_covariance(self) -> Array:
        """Return the M x M covariance of the pose errors, the ground's unevenness and the flow's error."""
        x, y, _ = rays = self._start_rays.mean(axis=0)
        ones, zeros = np.ones_like(x), np.zeros_like(x)
        rotation = self._rotations[0, 0]
        rotation = rotation @ to_rotation_matrices(self._correction.geometry[None, ROTATION])[0]
        inverse_depths = np.maximum(-rotation[2] @ rays, _MIN_DEPRESSION_SINE) / self.drop_m
        by_rotation = np.hstack([[x * y, -1 - x * x, y], [1 + y * y, -x * y, -x]]).T
        by_translation = np.hstack([[-ones, zeros, x] * inverse_depths, [zeros, -ones, y] * inverse_depths]).T
        periods_s = self._times_s[1] - self._times_s[0]
        span_s = periods_s.sum()
        fractions = np.hypot(_TIMING_ERROR_S / periods_s, _ROTATION_ERROR_FRACTION)
        errors_rad = self._rotation_vectors * fractions[:, None]
        attitude_rad2 = errors_rad.T @ errors_rad
        attitude_rad2 += np.eye(3) * (
            _ATTITUDE_DRIFT_RAD**2 * span_s + _OFF_AXIS_FRACTION**2 * attitude_rad2.trace()
        )
        parallax = by_translation @ (self._displacement @ rotation)
        unevenness = parallax * max(_UNEVENNESS_M / self.drop_m, _MIN_UNEVENNESS_RATIO)
        return np.asarray(
            by_rotation @ attitude_rad2 @ by_rotation.T
            + _POSITION_DRIFT_M**2 * span_s * by_translation @ by_translation.T
            + np.outer(unevenness, unevenness) * np.tile(np.eye(len(x)), (2, 2))
            + self._flow_error**2 * len(periods_s) * np.eye(2 * len(x))
        )

    def _predict_end_sums(self, geometry: Array) -> Array:
        """Return the predicted sums of the end points, indexed by geometry vector, axis and point."""
        plane = self._plane
        positions, rotations = self._poses.interpolate_poses(
            self._times_s[:, None] + geometry[:, TIME_OFFSET, None]
        )
        rotations = rotations @ to_rotation_matrices(geometry[:, ROTATION])[:, None]
        scales = np.exp(geometry[:, LOG_FOCAL, None, None]) / self._correction.focal_scale
        rays = np.repeat(self._start_rays[None], len(geometry), axis=0)
        rays[:, :, 2] = scales
        # From here on, arrays are indexed by geometry vector and interval, and vectors are in the frame of
        # the reported heading.
        rays = rotations[0] @ rays
        inverse_heading = np.exp(-1j * geometry[:, HEADING, None])
        origins = positions[..., 0] + 1j * positions[..., 1]
        gradients = (geometry[:, GRADIENT] @ (1, 1j) + plane.gradient)[:, None]
        ground_m = (
            plane.z_m + geometry[:, RISE, None] + (gradients.conj() * (origins[0] - plane.position)).real
        )
        gradients = (gradients * inverse_heading)[..., None]
        descents = gradients.real * rays[:, :, 0] + gradients.imag * rays[:, :, 1] - rays[:, :, 2]
        drops_m = np.maximum(positions[0, ..., 2] - ground_m, _MIN_DROP_M)
        inverse_ranges = np.maximum(descents, _MIN_DEPRESSION_SINE * scales) / drops_m[..., None]
        steps = (origins[1] - origins[0]) * inverse_heading
        for axis, steps_m in enumerate((steps.real, steps.imag, positions[1, ..., 2] - positions[0, ..., 2])):
            rays[:, :, axis] -= steps_m[..., None] * inverse_ranges
        rays = rotations[1].swapaxes(-1, -2) @ rays
        ends = rays[:, :, :2] / np.maximum(rays[:, :, 2:], _MIN_DEPRESSION_SINE)
        return np.asarray(ends.sum(axis=1) * scales)


class GroundFlowAccumulator:
    """Collects the tracker's ground flow until it is informative."""

    def __init__(self, history: PoseHistory) -> None:
        self._history = history
        self._intervals: list[_FlowInterval] = []

    def add_motion(self, motion: GroundMotion, stamp_s: float, camera: CameraModel) -> None:
        """Add the flow of the history's latest frame, whose stamp is `stamp_s`."""
        end_s = self._history.times_s[-1]
        points_px = np.array(motion.quadrants_px or [motion.earlier_px + motion.px])
        interval = _FlowInterval(end_s - (stamp_s - motion.earlier_stamp_s), end_s, points_px)
        if not (0 < end_s - interval.start_s < _MAX_SPAN_S and abs(points_px).max() < 2 * camera.width):
            return
        # Only flows of the same points can be summed, and the quadrants are the more informative.
        point_count = len(self._intervals[0].points_px) if self._intervals else 0
        if len(points_px) > point_count:
            self._intervals = [interval]
        elif len(points_px) == point_count:
            self._intervals.append(interval)

    def pop_measurement(
        self, camera: CameraModel, correction: CameraCorrection, plane: GroundPlane, max_lateness_s: float
    ) -> GroundFlowMeasurement | None:
        """Return the accumulated flow, once the camera has moved enough."""
        times_s = self._history.times_s
        self._intervals = [
            interval
            for interval in self._intervals
            if times_s[0] + max_lateness_s <= interval.start_s and interval.end_s <= times_s[-1]
        ]
        if not self._intervals:
            return None
        flow = GroundFlowMeasurement(self._intervals, camera, correction, self._history.create_table(), plane)
        is_due = times_s[-1] - self._intervals[0].start_s > _MAX_SPAN_S
        is_informative = flow.rotation_rad > _MIN_ROTATION_RAD or (
            flow.has_parallax and (is_due or flow.baseline_m > _MIN_BASELINE_RATIO * flow.drop_m)
        )
        if is_due or is_informative:
            self._intervals = []
        return flow if is_informative and flow.is_finite else None
