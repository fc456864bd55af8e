"""A stabilized pan-tilt gimbal, with the autopilot's gimbal manager in front of it."""

import math
from collections import deque
from typing import TYPE_CHECKING

from transforms3d import euler

from uav_follow.geometry.arrays import clamp
from uav_follow.geometry.pose import wrap_angle
from uav_follow.messages.gimbal import (
    HAS_PITCH_AXIS,
    HAS_YAW_AXIS,
    NO_CONTROLLER,
    RELEASE_CONTROL,
    GimbalManagerInformation,
    GimbalSetpoint,
    MavlinkAddress,
)
from uav_follow.messages.vehicle import GimbalAttitude

if TYPE_CHECKING:
    # Through the site, the parameters import the MAVROS emulator, which imports this module.
    from uav_follow.sim.parameters import SimParameters

MAVROS_ADDRESS = MavlinkAddress(1, 191)
GROUND_STATION_ADDRESS = MavlinkAddress(255, 190)
# On ArduPilot, this RC channel has the option MOUNT1_PITCH.
KNOB_PARAMETERS = {"RC6_OPTION": 213.0}
_AUTOPILOT_ADDRESS = MavlinkAddress(1, 1)
_NOMINAL_LATENCY_S = 0.05
_TIME_CONSTANT_S = 0.2
_MAX_RATE_RADPS = math.radians(90.0)
_MIN_PITCH_RAD = math.radians(-25.0)
_FLAG_YAW_IN_VEHICLE_FRAME = 32
_KNOB_CENTER_US, _KNOB_US_PER_RAD = 1500, 500 / (math.pi / 2)
# One status or RC period, with the link's latency and a control period.
_MAX_YIELD_LATENCY_S = 0.3


class GimbalModel:
    """Pitch is positive down and pan positive to the left. It follows the heading with a lag."""

    def __init__(self, parameters: "SimParameters", yaw_rad: float) -> None:
        self._is_px4 = parameters.autopilot == "px4"
        self._max_pan_rad = math.radians(parameters.gimbal_pan_travel_deg)
        self._max_pitch_rad = math.radians(parameters.gimbal_pitch_travel_deg)
        self.pitch_rad = math.radians(parameters.camera_pitch_deg)
        self._target_rad = self.pitch_rad, math.radians(parameters.camera_yaw_deg)
        # The optical axis's true bearing, counterclockwise from east.
        self.azimuth_rad = yaw_rad + self._target_rad[1]
        self._yaw_rad = yaw_rad
        self.controller = NO_CONTROLLER
        self.knob_us = _KNOB_CENTER_US
        # The faults: an additional command latency, motors that ignore commands, and a reported error.
        self.extra_latency_s = 0.0
        self.is_stuck = False
        self.failure_flags = 0
        # The limits that MAVROS's setpoints have violated.
        self.violations: set[str] = set()
        self._delayed_targets: deque[tuple[float, tuple[float, float]]] = deque()
        self._time_s, self._taken_s = 0.0, math.inf

    def configure_controller(self, controller: MavlinkAddress, sender: MavlinkAddress) -> None:
        """Apply MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE. Any sender may take control at any time."""
        if controller != RELEASE_CONTROL:
            self.controller = controller
            self._taken_s = math.inf if controller == MAVROS_ADDRESS else self._time_s
        elif self.controller == sender:
            self.controller = NO_CONTROLLER

    def handle_setpoint(self, setpoint: GimbalSetpoint, sender: MavlinkAddress) -> None:
        """PX4 drops the setpoints of a sender without control. ArduPilot obeys every sender."""
        pitch_rad = clamp(setpoint.pitch_rad, _MIN_PITCH_RAD, self._max_pitch_rad)
        pan_rad = clamp(setpoint.pan_rad, -self._max_pan_rad, self._max_pan_rad)
        if sender == MAVROS_ADDRESS:
            if not math.hypot(pitch_rad - setpoint.pitch_rad, pan_rad - setpoint.pan_rad) < 1e-3:
                self.violations.add("gimbal travel")
            if self._time_s - self._taken_s > _MAX_YIELD_LATENCY_S:
                self.violations.add("gimbal steered after a takeover")
        if sender == self.controller or not self._is_px4:
            due_s = self._time_s + _NOMINAL_LATENCY_S + self.extra_latency_s
            self._delayed_targets.append((due_s, (pitch_rad, pan_rad)))

    def turn_knob(self, pitch_change_rad: float) -> None:
        """Tilt by RC input. PX4 then names itself in the manager's status; ArduPilot reports nothing."""
        self.knob_us += round(pitch_change_rad * _KNOB_US_PER_RAD)
        self.controller = _AUTOPILOT_ADDRESS if self._is_px4 else self.controller
        self._taken_s = self._time_s
        pitch_rad, pan_rad = self._target_rad
        self.handle_setpoint(GimbalSetpoint(1, pitch_rad + pitch_change_rad, pan_rad), _AUTOPILOT_ADDRESS)

    def step(self, yaw_rad: float, step_s: float) -> None:
        """Advance both axes as rate-limited first-order lags. `yaw_rad` is the vehicle's true heading."""
        self._time_s, self._yaw_rad = self._time_s + step_s, yaw_rad
        while self._delayed_targets and self._delayed_targets[0][0] <= self._time_s:
            target_rad = self._delayed_targets.popleft()[1]
            self._target_rad = self._target_rad if self.is_stuck else target_rad
        pitch_change_rad, azimuth_change_rad = (
            clamp(error_rad / _TIME_CONSTANT_S, -_MAX_RATE_RADPS, _MAX_RATE_RADPS) * step_s
            for error_rad in (
                self._target_rad[0] - self.pitch_rad,
                wrap_angle(yaw_rad + self._target_rad[1] - self.azimuth_rad),
            )
        )
        self.pitch_rad += pitch_change_rad
        self.azimuth_rad += azimuth_change_rad

    def create_attitude(self, stamp_s: float) -> GimbalAttitude:
        # In the forward-right-down frame, pitch is positive up and yaw is positive to the right.
        w, x, y, z = euler.euler2quat(0.0, -self.pitch_rad, wrap_angle(self._yaw_rad - self.azimuth_rad))
        return GimbalAttitude(stamp_s, (w, x, y, z), _FLAG_YAW_IN_VEHICLE_FRAME, self.failure_flags)

    def create_information(self) -> GimbalManagerInformation:
        return GimbalManagerInformation(
            HAS_PITCH_AXIS | (HAS_YAW_AXIS if self._max_pan_rad else 0),
            (-self._max_pitch_rad, -_MIN_PITCH_RAD),
            (-self._max_pan_rad, self._max_pan_rad),
        )
