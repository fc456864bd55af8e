"""The gimbal angles that center the target, and the check that the gimbal follows them."""

import cmath
import math

import numpy as np

from uav_follow.control.gimbal_limits import GimbalLimits
from uav_follow.control.kinematics import KinematicState
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.target_monitor import MAX_REACQUISITION_GAP_S, Observation
from uav_follow.geometry.arrays import Array, clamp
from uav_follow.geometry.planar import compute_bearing_rad, dot, to_planar
from uav_follow.geometry.pose import Pose, wrap_angle
from uav_follow.messages.estimate import Calibration

_AIM_HEIGHT_M = 0.9
# Below this ratio of range to height the bearing is ill-conditioned, and the gimbal keeps its azimuth.
_MIN_RANGE_TO_HEIGHT_RATIO = 0.05
_YAW_RATE_TIME_CONSTANT_S = 0.2
# A longer interval between two steps is an outage, after which the gimbal must not jump.
_MAX_STEP_S = 0.2
# The integrator removes a steady centering error: the geolocator's heading and mount corrections, or a servo
# mount's offset. A larger error is a slew, and at a steeper pitch the azimuth is ill-conditioned.
_TRIM_TIME_CONSTANT_S = 2.0
_MAX_TRIM_RAD, _MAX_TRIM_PITCH_RAD = math.radians(20.0), math.radians(75.0)
# A gimbal is unresponsive if its error exceeds this tolerance, plus this much of the slew, for this long.
_ERROR_TOLERANCE_RAD, _LAG_TOLERANCE_S, _ERROR_PERSISTENCE_S = math.radians(12.0), 0.6, 1.5


class GimbalPointing:
    """Commands angles, not rates, so that the gimbal stays put if the controller exits.

    The feedforward is a prediction of the target, the vehicle and its yaw over `gimbal_latency_s`. The angles
    are the gimbal's own, which differ from the camera's true angles by the calibrated errors.
    """

    def __init__(
        self, camera_axis_enu: Array, calibration: Calibration, yaw_rad: float, now_s: float
    ) -> None:
        self.calibration = calibration
        horizontal = to_planar(camera_axis_enu)
        # The commanded direction: counterclockwise from east, and down from the horizon.
        self._azimuth_rad = (
            compute_bearing_rad(horizontal) - calibration.yaw_error_rad if abs(horizontal) > 0.02 else yaw_rad
        )
        self._pitch_rad = _compute_pitch_rad(camera_axis_enu) - calibration.pitch_error_rad
        self._lagged_yaw_rad = yaw_rad
        self._pitch_trim_rad = self._pan_trim_rad = 0.0
        self._slew_radps = 0.0
        self._fast_slew_s = -math.inf
        self._stepped_s = now_s
        self._error_since_s = math.inf

    def compute_angles_rad(
        self,
        observation: Observation,
        vehicle: KinematicState,
        limits: GimbalLimits,
        now_s: float,
        parameters: ControllerParameters,
    ) -> tuple[float, float]:
        """Return this step's pitch and pan, within `limits` and `max_gimbal_rate_dps`."""
        step_s, self._stepped_s = clamp(now_s - self._stepped_s, 0.0, _MAX_STEP_S), now_s
        latency_s, previous_axis = parameters.gimbal_latency_s, self._get_axis_enu()
        max_change_rad = math.radians(parameters.max_gimbal_rate_dps) * step_s
        yaw_lag_rad = wrap_angle(vehicle.yaw_rad - self._lagged_yaw_rad)
        self._lagged_yaw_rad += yaw_lag_rad * step_s / (_YAW_RATE_TIME_CONSTANT_S + step_s)
        yaw_rad = vehicle.yaw_rad + yaw_lag_rad / (_YAW_RATE_TIME_CONSTANT_S + step_s) * latency_s
        time_s = min(now_s + latency_s, observation.time_s + MAX_REACQUISITION_GAP_S)
        offset = observation.predict_position(time_s) - vehicle.position - vehicle.rates.velocity * latency_s
        height_m = vehicle.z_m + vehicle.rates.climb_mps * latency_s - observation.ground_m - _AIM_HEIGHT_M
        offset *= cmath.rect(1.0, -self.calibration.yaw_error_rad)

        pan_rad = wrap_angle(self._azimuth_rad - yaw_rad)
        if abs(offset) > _MIN_RANGE_TO_HEIGHT_RATIO * abs(height_m):
            required_rad = wrap_angle(compute_bearing_rad(offset) - yaw_rad)
            pan_rad += clamp(required_rad - pan_rad, -max_change_rad, max_change_rad)
        pan_rad = clamp(pan_rad, *limits.pan_rad)
        self._azimuth_rad = yaw_rad + pan_rad
        # While the azimuth lags, this pitch centers the target's row.
        required_rad = math.atan2(max(height_m, 0.0), dot(offset, cmath.rect(1.0, self._azimuth_rad)))
        required_rad -= self.calibration.pitch_error_rad
        self._pitch_rad += clamp(required_rad - self._pitch_rad, -max_change_rad, max_change_rad)
        self._pitch_rad = clamp(self._pitch_rad, *limits.pitch_rad)
        if step_s:
            self._slew_radps = _compute_angle_rad(previous_axis, self._get_axis_enu()) / step_s
        if self._slew_radps * step_s > max_change_rad / 2:
            self._fast_slew_s = now_s
        self._pitch_trim_rad = (
            clamp(self._pitch_rad + self._pitch_trim_rad, *limits.pitch_rad) - self._pitch_rad
        )
        self._pan_trim_rad = clamp(pan_rad + self._pan_trim_rad, *limits.pan_rad) - pan_rad
        return self._pitch_rad + self._pitch_trim_rad, pan_rad + self._pan_trim_rad

    def update_trim(self, camera_pose: Pose, target_enu: Array, elapsed_s: float) -> None:
        """Integrate the angle from the optical axis to the target, both at one frame's exposure."""
        axis_enu, ray_enu = (
            camera_pose.rotation[:, 2],
            target_enu - camera_pose.position + (0.0, 0.0, _AIM_HEIGHT_M),
        )
        pitch_error_rad = _compute_pitch_rad(ray_enu) - _compute_pitch_rad(axis_enu)
        pan_error_rad = compute_bearing_rad(to_planar(ray_enu) * to_planar(axis_enu).conjugate())
        if (
            max(abs(pitch_error_rad), abs(pan_error_rad)) > _MAX_TRIM_RAD
            or self._pitch_rad > _MAX_TRIM_PITCH_RAD
        ):
            return
        if self._stepped_s - self._fast_slew_s < _LAG_TOLERANCE_S:
            return
        gain = min(elapsed_s, _MAX_STEP_S) / _TRIM_TIME_CONSTANT_S
        self._pitch_trim_rad = clamp(
            self._pitch_trim_rad + gain * pitch_error_rad, -_MAX_TRIM_RAD, _MAX_TRIM_RAD
        )
        self._pan_trim_rad = clamp(self._pan_trim_rad + gain * pan_error_rad, -_MAX_TRIM_RAD, _MAX_TRIM_RAD)

    def detect_unresponsive(self, camera_axis_enu: Array, now_s: float) -> bool:
        """Store the measured optical axis, and return whether it persistently differs from the command."""
        error_rad = _compute_angle_rad(camera_axis_enu, self._get_axis_enu())
        is_deviating = error_rad > _ERROR_TOLERANCE_RAD + self._slew_radps * _LAG_TOLERANCE_S
        self._error_since_s = min(self._error_since_s, now_s) if is_deviating else math.inf
        return now_s - self._error_since_s >= _ERROR_PERSISTENCE_S

    def _get_axis_enu(self) -> Array:
        """Return the camera's true optical axis at the commanded angles."""
        pitch_rad = self._pitch_rad + self.calibration.pitch_error_rad
        horizontal = cmath.rect(math.cos(pitch_rad), self._azimuth_rad + self.calibration.yaw_error_rad)
        return np.array([horizontal.real, horizontal.imag, -math.sin(pitch_rad)])


def _compute_pitch_rad(direction_enu: Array) -> float:
    return math.atan2(-direction_enu[2], abs(to_planar(direction_enu)))


def _compute_angle_rad(first_axis: Array, second_axis: Array) -> float:
    return math.acos(clamp(float(first_axis @ second_axis), -1.0, 1.0))
