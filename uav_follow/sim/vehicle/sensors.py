"""Models of the autopilot's state estimator and of the camera mount."""

import math
import random

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.vehicle.dynamics import GaussMarkovProcess, VehicleState
from uav_follow.sim.vehicle.gimbal import GimbalModel

DRIFT_STEP_S = 0.1
_ATTITUDE_TIME_CONSTANT_S = 20.0
_HEIGHT_TIME_CONSTANT_S = 30.0
# The estimator's origin is at its startup position, and its height has drifted since then.
_MAX_ORIGIN_OFFSET_M = 4.0


class StateEstimatorModel:
    """The autopilot's state estimate: the true state with an offset origin and slowly drifting errors."""

    def __init__(self, parameters: SimParameters, generator: random.Random) -> None:
        # Local coordinates minus world coordinates.
        self.origin_enu: Array = np.array([generator.uniform(-1, 1) * _MAX_ORIGIN_OFFSET_M for _ in range(3)])
        self.heading_bias_rad = math.radians(parameters.heading_bias_deg)
        self._home_height_m = parameters.home_height_m
        sigma_rad = math.radians(parameters.attitude_noise_deg)
        self.roll_error, self.pitch_error, self.yaw_error = (
            GaussMarkovProcess(generator, sigma_rad, _ATTITUDE_TIME_CONSTANT_S, DRIFT_STEP_S)
            for _ in range(3)
        )
        self._height_error = GaussMarkovProcess(
            generator, parameters.height_noise_m, _HEIGHT_TIME_CONSTANT_S, DRIFT_STEP_S
        )
        self.reset(0j, 0.0, 0.0)

    def step_errors(self) -> None:
        for error in (self.roll_error, self.pitch_error, self.yaw_error, self._height_error):
            error.step()

    def reset(self, shift: complex, z_offset_m: float, yaw_offset_rad: float) -> None:
        """Apply an estimator reset, which offsets the horizontal position, the height and the heading."""
        self.origin_enu = self.origin_enu + np.array([shift.real, shift.imag, z_offset_m])
        self.heading_bias_rad += yaw_offset_rad
        east_m, north_m, self._origin_z_m = self.origin_enu.tolist()
        self._origin = complex(east_m, north_m)

    @property
    def home(self) -> VehicleState:
        return VehicleState(self._origin, self._origin_z_m + self._home_height_m)

    def estimate_state(self, true_state: VehicleState) -> VehicleState:
        return VehicleState(
            true_state.position + self._origin,
            true_state.z_m + self._origin_z_m + self._height_error.value,
            true_state.yaw_rad + self.yaw_error.value + self.heading_bias_rad,
            true_state.velocity,
            true_state.climb_mps,
            true_state.roll_rad + self.roll_error.value,
            true_state.pitch_rad + self.pitch_error.value,
        )


class CameraMountModel:
    """The true camera pose. A stabilized mount has the attitude errors of the autopilot's estimate."""

    def __init__(self, parameters: SimParameters, estimator: StateEstimatorModel) -> None:
        self._mount_type = parameters.mount
        self._pitch_rad = math.radians(parameters.camera_pitch_deg)
        self._yaw_rad = math.radians(parameters.camera_yaw_deg)
        self._offset_m = np.array(
            [parameters.camera_forward_m, parameters.camera_left_m, parameters.camera_up_m]
        )
        angles_rad = (
            math.radians(parameters.camera_roll_deg),
            self._pitch_rad + math.radians(parameters.mount_pitch_error_deg),
            self._yaw_rad + math.radians(parameters.mount_yaw_error_deg),
        )
        self._optical = Pose.from_euler(np.zeros(3), *angles_rad) @ OPTICAL_IN_CAMERA_LINK
        self._estimator = estimator

    def compute_camera_pose(self, vehicle: VehicleState, gimbal: GimbalModel | None = None) -> Pose:
        """Return the true pose of the optical frame in world ENU."""
        estimator, optical = self._estimator, self._optical
        if self._mount_type == "fixed":
            angles_rad = vehicle.roll_rad, vehicle.pitch_rad, vehicle.yaw_rad
        elif gimbal:
            angles_rad = -estimator.roll_error.value, -estimator.pitch_error.value, gimbal.azimuth_rad
            tilt = Pose.from_euler(np.zeros(3), pitch_rad=gimbal.pitch_rad - self._pitch_rad)
            optical = tilt @ Pose.from_euler(np.zeros(3), yaw_rad=-self._yaw_rad) @ optical
        else:
            locked_rad = math.pi / 2 - estimator.yaw_error.value - estimator.heading_bias_rad
            yaw_rad = locked_rad if self._mount_type == "north_locked" else vehicle.yaw_rad
            angles_rad = -estimator.roll_error.value, -estimator.pitch_error.value, yaw_rad
        position_enu = (vehicle.position.real, vehicle.position.imag, vehicle.z_m)
        body = Pose.from_euler(position_enu, vehicle.roll_rad, vehicle.pitch_rad, vehicle.yaw_rad)
        return Pose.from_euler(body.to_parent(self._offset_m), *angles_rad) @ optical
