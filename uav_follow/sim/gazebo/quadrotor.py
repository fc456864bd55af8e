"""A quadrotor as a rigid body in Gazebo, driven by body-axis thrust and torques."""

import math
from collections.abc import Callable

import numpy as np
from transforms3d import euler

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.pose import Pose
from uav_follow.sim.gazebo.processes import StepResult
from uav_follow.sim.vehicle.dynamics import GRAVITY_MPS2, Multirotor, VehicleState, VelocityCommand

MASS_KG = 2.0
INERTIA_KGM2 = np.array([0.02, 0.02, 0.04])
# The height of the center of mass above the landing gear's base, which defines the vehicle's height.
LANDING_GEAR_HEIGHT_M = 0.1
HOVER_WRENCH = np.array([0.0, 0.0, MASS_KG * GRAVITY_MPS2, 0.0, 0.0, 0.0])
_ATTITUDE_GAIN_PER_S2 = 900.0
_RATE_GAIN_PER_S = 45.0
_GROUND_CONTACT_M = 0.02


def to_vehicle_state(result: StepResult, gear_height_m: float = LANDING_GEAR_HEIGHT_M) -> VehicleState:
    pose = result.poses["vehicle"]
    east_m, north_m, up_m = pose.position.tolist()
    east_mps, north_mps, climb_mps = result.vehicle_velocity_mps.tolist()
    roll_rad, pitch_rad, yaw_rad = euler.mat2euler(pose.rotation)
    position, velocity = complex(east_m, north_m), complex(east_mps, north_mps)
    return VehicleState(position, up_m - gear_height_m, yaw_rad, velocity, climb_mps, roll_rad, pitch_rad)


class Quadrotor(Multirotor):
    """A vehicle whose built-in controllers command tilt, climb and yaw, and whose motion Gazebo simulates."""

    def __init__(
        self, trimmed: Multirotor, result: StepResult, apply_wrench: Callable[[Array], StepResult]
    ) -> None:
        """Continue from the state of `trimmed`. `apply_wrench` applies a force and a torque for one step."""
        vars(self).update(vars(trimmed))
        self._result, self._apply_wrench = result, apply_wrench

    def step(self, command: VelocityCommand, wind: complex, ground_m: float, step_s: float) -> None:
        previous = self.state
        is_landed = previous.z_m < ground_m + _GROUND_CONTACT_M and command.climb_mps <= 0
        if not is_landed:
            super().step(command, wind, -math.inf, step_s)
        self._result = self._apply_wrench(
            np.zeros(6) if is_landed else self._compute_wrench(previous, self.state, step_s)
        )
        self.state = to_vehicle_state(self._result)
        if is_landed:
            self.state = self.state._replace(velocity=0j, climb_mps=0.0)

    def _compute_wrench(self, current: VehicleState, commanded: VehicleState, step_s: float) -> Array:
        """Return the world-frame force and torque that track `commanded`, with PD attitude control."""
        rotation = self._result.poses["vehicle"].rotation
        axis = rotation[:, 2]
        lift_mps2 = max(GRAVITY_MPS2 + (commanded.climb_mps - current.climb_mps) / step_s, 0.0)
        drag = (commanded.velocity - current.velocity) / step_s - self.thrust
        acceleration = axis * lift_mps2 / max(axis[2], 0.5) + (drag.real, drag.imag, 0.0)
        commanded_pose = Pose.from_euler(axis, commanded.roll_rad, commanded.pitch_rad, commanded.yaw_rad)
        commanded_axis = commanded_pose.rotation[:, 2]
        yaw_rate_radps = (commanded.yaw_rad - current.yaw_rad) / step_s
        rate_error = (0.0, 0.0, yaw_rate_radps) - self._result.vehicle_angular_velocity_radps
        angular_acceleration = (
            _ATTITUDE_GAIN_PER_S2 * np.cross(axis, commanded_axis) + _RATE_GAIN_PER_S * rate_error
        )
        return np.concatenate(
            [MASS_KG * acceleration, rotation @ (INERTIA_KGM2 * (angular_acceleration @ rotation))]
        )
