"""Estimation of one target's position, velocity and covariance from bearing measurements."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from uav_follow.geolocation.bearing import ADULT_HEIGHT_M, BearingMeasurement
from uav_follow.geolocation.calibrator import Calibrator
from uav_follow.geolocation.camera_correction import HEADING
from uav_follow.geolocation.ground_height import GroundHeightEstimator, GroundReference
from uav_follow.geolocation.hypotheses import GroundSample
from uav_follow.geolocation.imm_filter import ImmFilter, MotionState
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geometry.arrays import Array
from uav_follow.messages.reasons import Reason, ReasonCode

MAX_PREDICTION_S = 10.0
# The filter is reinitialized once measurements have failed the gate for this long.
_MAX_REJECTION_S = 0.5
_MIN_DEPRESSION_SINE = math.sin(math.radians(1.0))
_MIN_DROP_M = 0.5
# Standard deviation of both the noise and the bias of the box center; doubled for a truncated box.
_CENTER_ERROR_M = 0.05
_PIXEL_JITTER_PX = 0.7
_ATTITUDE_JITTER_RAD = math.radians(0.1)
# Correlation time of the biases, whose drift must not be interpreted as target motion.
_BIAS_TIME_S = 20.0
# The biases' covariance changes slowly with the view, so it is recomputed only after this long.
_BIAS_PERIOD_S = 0.12
# MAVROS pairs a position with the last attitude, which may be this old.
_TIMING_ERROR_S = 0.02
# Standard deviation of the ground's gradient, and the maximum gradient assumed during an occlusion.
_GRADIENT_ERROR, _OCCLUDED_GRADIENT = 0.1, 0.3

# Boxes are partly occluded for this long before an occlusion, which biases the velocity by up to this much.
_PARTIAL_OCCLUSION_S, _PARTIAL_OCCLUSION_MPS = 1.0, 1.5
_VELOCITY_HISTORY_S = 2.0

_NEAR_HORIZON = Reason(ReasonCode.TARGET_UNLOCATABLE, "target is too near the horizon to be located")
_BELOW_GROUND = Reason(ReasonCode.TARGET_UNLOCATABLE, "camera is not above the target's ground")


@dataclass(frozen=True, eq=False)
class TargetState:
    """The position of the target's feet and their velocity in `map`, with the 6 x 6 covariance."""

    position_enu: Array
    velocity_enu: Array
    covariance: Array
    highest_ground_m: float
    # Height of the reference ground, before any range correction.
    reference_z_m: float = math.nan
    # 3 x 3: what unobserved errors of the set-up and the ground add to `covariance`.
    unobserved_covariance: Array = field(default_factory=lambda: np.zeros((3, 3)))


class TargetEstimator:
    """Combines the IMM filter and the ground height estimator. Positions are east + north * 1j."""

    def __init__(
        self, parameters: GeolocatorParameters, calibrator: Calibrator, previous: GroundSample | None = None
    ) -> None:
        self._parameters = parameters
        self._calibrator = calibrator
        # As in `Calibration`.
        self.range_increase_m, self.revision = 0.0, 0j
        self.ground_sample = previous
        self.measurement_stamp_s = -math.inf
        self._ground: GroundHeightEstimator | None = None
        self._imm: ImmFilter | None = None
        self._rejected_since_s: float | None = None
        self._velocities: deque[tuple[float, complex]] = deque()
        self._reference_z_m = self._home_z_m = 0.0
        self._biases_updated_s = -math.inf
        self._bias_covariance = self._unobserved_covariance = np.zeros((3, 3))

    @property
    def height_m(self) -> float:
        return self._ground.height_m if self._ground else ADULT_HEIGHT_M

    def reset_position(self) -> None:
        """Reset the motion filter after an estimator reset or a clock jump. Keep the heights."""
        self._imm = self._rejected_since_s = None
        self.measurement_stamp_s = -math.inf
        self._velocities.clear()

    def predict_size_rad(self, camera_enu: Array) -> float | None:
        if self._imm is None or self._ground is None:
            return None
        position = self._imm.estimate.position
        center_enu = (
            position.real,
            position.imag,
            self._reference_z_m + self._ground.rise_m + self.height_m / 2,
        )
        return self.height_m / max(math.dist(center_enu, camera_enu.tolist()), _MIN_DROP_M)

    def update_estimate(
        self,
        measurement: BearingMeasurement,
        repeat_measurement: Callable[[], BearingMeasurement],
        stamp_s: float,
        reference: GroundReference,
    ) -> Reason | None:
        """Update with one measurement. Return why it cannot be projected onto the ground, or None.

        `repeat_measurement` measures the same box again, after an update of the calibration.
        """
        if not _is_below_horizon(measurement):
            return _NEAR_HORIZON
        calibration = self._calibrator.filter
        if self._imm and self._home_z_m != reference.home_z_m:
            # PX4 revises home's altitude in flight, in steps of 1 m or more. That is not target motion.
            self._imm.shift_position(_compute_ray_slope(measurement) * (self._home_z_m - reference.home_z_m))
        self._home_z_m = reference.home_z_m
        if self._ground is None:
            position = _project_ray(measurement, abs(self._compute_drop_m(measurement, reference)))
            self._ground = GroundHeightEstimator(self._calibrator, position, reference, self.ground_sample)
            self._ground.add_measurement(measurement, stamp_s, reference)
            if not _is_below_horizon(measurement := repeat_measurement()):
                return _NEAR_HORIZON
        ground = self._ground
        drop_m = self._compute_drop_m(measurement, reference)
        attitude_m2 = self._compute_attitude_variance_m2(_compute_ray_slope(measurement), drop_m)
        if drop_m < _MIN_DROP_M or attitude_m2 > self._parameters.max_error_m**2:
            # The box size and the flow may still show that the assumed geometry is wrong.
            ground.add_measurement(measurement, stamp_s, reference)
            return _BELOW_GROUND if drop_m < _MIN_DROP_M else _NEAR_HORIZON

        center_error_m = _CENTER_ERROR_M * (2 if measurement.is_truncated else 1)
        jitter_rad = math.hypot(
            _PIXEL_JITTER_PX * measurement.pixel_rad,
            _ATTITUDE_JITTER_RAD,
            self._calibrator.angular_speed_radps * _TIMING_ERROR_S,
        )
        up = measurement.direction_enu[2]
        # Average of the cross-range variance and the down-range variance, which the projection stretches.
        jitter_m2 = (center_error_m**2 + (jitter_rad * drop_m / up) ** 2) * (1 + 1 / up**2) / 2
        imm = self._update_imm(
            _project_ray(measurement, drop_m), jitter_m2, attitude_m2 / _BIAS_TIME_S, stamp_s
        )
        if imm is None:
            return None
        ground.add_displacement(imm.last_displacement)
        drop_m, correction = self._compute_drop_m(measurement, reference), calibration.correction
        ground.add_measurement(measurement, stamp_s, reference)
        if calibration.correction is not correction:
            # A revised calibration or ground height is not target motion.
            revised = repeat_measurement()
            revised = revised if _is_below_horizon(revised) else measurement
            position, revised_drop_m = (
                _project_ray(measurement, drop_m),
                self._compute_drop_m(revised, reference),
            )
            imm.shift_position(_project_ray(revised, revised_drop_m) - position)
            self.revision += _project_ray(revised, drop_m) - position
            self.ground_sample = GroundSample(imm.estimate.position, ground.rise_m, calibration.rise_error_m)
            measurement, drop_m = revised, revised_drop_m
        self._reference_z_m = reference.z_m
        if calibration.correction is not correction or abs(stamp_s - self._biases_updated_s) > _BIAS_PERIOD_S:
            self._biases_updated_s = stamp_s
            self._update_biases(measurement, drop_m, center_error_m, ground.rise_m)
        return None

    def predict_state(self, stamp_s: float) -> TargetState | None:
        """Return the state predicted to `stamp_s`; None without a measurement in `MAX_PREDICTION_S`."""
        prediction_s = max(stamp_s - self.measurement_stamp_s, 0.0)
        if self._imm is None or self._ground is None or prediction_s > MAX_PREDICTION_S:
            return None
        state = self._correct_velocity(self._imm.estimate) if prediction_s else self._imm.estimate
        # The position, cross and velocity terms of the covariance of each horizontal axis.
        position, velocity, pp, pv, vv = state.predict(prediction_s)
        climb_mps = self._calibrator.filter.compute_rise(velocity)
        ground_m = self._reference_z_m + self._ground.rise_m + climb_mps * prediction_s
        climb_m2ps2 = _GRADIENT_ERROR**2 * (vv + abs(velocity) ** 2)
        covariance = np.zeros((6, 6))
        covariance.flat[::7] = pp, pp, climb_m2ps2 * prediction_s**2, vv, vv, climb_m2ps2
        covariance[0, 3] = covariance[3, 0] = covariance[1, 4] = covariance[4, 1] = pv
        covariance[:3, :3] += self._bias_covariance
        return TargetState(
            np.array([position.real, position.imag, ground_m]),
            np.array([velocity.real, velocity.imag, climb_mps]),
            covariance,
            ground_m + self._ground.height_margin_m + _OCCLUDED_GRADIENT * abs(velocity) * prediction_s,
            self._reference_z_m,
            self._unobserved_covariance,
        )

    def _correct_velocity(self, state: MotionState) -> MotionState:
        """Replace the velocity with its mean before the partial occlusion, unless the target turned."""
        previous = [
            velocity
            for sample_s, velocity in self._velocities
            if self.measurement_stamp_s - sample_s >= _PARTIAL_OCCLUSION_S
        ]
        velocity = sum(previous) / len(previous) if previous else state.velocity
        return (
            state._replace(velocity=velocity)
            if abs(velocity - state.velocity) < _PARTIAL_OCCLUSION_MPS
            else state
        )

    def _compute_drop_m(self, measurement: BearingMeasurement, reference: GroundReference) -> float:
        """Return the vertical distance from the camera down to the box center."""
        ground_m = reference.z_m + (self._ground.rise_m if self._ground else 0.0)
        return measurement.origin_enu[2] - ground_m - measurement.center_height_fraction * self.height_m

    def _update_imm(
        self, position: complex, noise_m2: float, bias_drift_m2ps: float, stamp_s: float
    ) -> ImmFilter | None:
        """Update or reinitialize the IMM filter and return it; None if `position` is an outlier."""
        elapsed_s = stamp_s - self.measurement_stamp_s
        if self._imm is None or elapsed_s > MAX_PREDICTION_S:
            self._imm = ImmFilter(position, noise_m2, self._imm)
        elif self._imm.is_within_gate(position, noise_m2, elapsed_s):
            self._imm.update_position(position, noise_m2, bias_drift_m2ps, elapsed_s)
        else:
            if self._rejected_since_s is None:
                self._rejected_since_s = stamp_s
            if stamp_s - self._rejected_since_s < _MAX_REJECTION_S:
                return None
            self._imm = ImmFilter(position, noise_m2, self._imm)
        self.measurement_stamp_s, self._rejected_since_s = stamp_s, None
        self._velocities.append((stamp_s, self._imm.estimate.velocity))
        while abs(stamp_s - self._velocities[0][0]) > _VELOCITY_HISTORY_S:
            self._velocities.popleft()
        return self._imm

    def _compute_attitude_variance_m2(self, ray_slope: complex, drop_m: float) -> float:
        """Return the position variance due to the drifting errors of roll, pitch and heading."""
        slope2 = abs(ray_slope) ** 2
        tilt_rad2 = math.radians(self._parameters.attitude_error_deg) ** 2
        heading_rad2 = min(
            float(self._calibrator.filter.error_moments[0, HEADING, HEADING]),
            math.radians(self._parameters.heading_error_deg) ** 2,
        )
        return drop_m**2 * (tilt_rad2 * (1 + (1 + slope2) ** 2) + heading_rad2 * slope2)

    def _update_biases(
        self, measurement: BearingMeasurement, drop_m: float, center_error_m: float, rise_m: float
    ) -> None:
        """Update the covariance that averaging does not remove, and the corrections' effect on the range."""
        ray_slope = _compute_ray_slope(measurement)
        x, y = ray_slope.real, ray_slope.imag
        covariance, self._unobserved_covariance = self._calibrator.compute_position_covariances(
            measurement, drop_m
        )
        center_covariance = np.array([[1 + x * x, x * y, 0.0], [x * y, 1 + y * y, 0.0], [0.0, 0.0, 0.0]])
        self._bias_covariance = covariance + center_error_m**2 * center_covariance
        configured_range_m = self._calibrator.compute_configured_range_m(measurement, drop_m + rise_m)
        self.range_increase_m = max(abs(ray_slope) * drop_m - configured_range_m, 0.0)


def _is_below_horizon(measurement: BearingMeasurement) -> bool:
    return -measurement.direction_enu[2] > _MIN_DEPRESSION_SINE


def _compute_ray_slope(measurement: BearingMeasurement) -> complex:
    """Return the horizontal displacement of the line of sight per meter of descent."""
    east, north, up = measurement.direction_enu
    return complex(east, north) / -up


def _project_ray(measurement: BearingMeasurement, drop_m: float) -> complex:
    """Return the horizontal position of the line of sight, `drop_m` below the camera."""
    return complex(*measurement.origin_enu[:2]) + _compute_ray_slope(measurement) * drop_m
