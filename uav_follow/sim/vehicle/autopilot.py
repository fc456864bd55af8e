"""Emulators of the setpoint handling, flight modes and failsafes of PX4 and ArduCopter.

An autopilot controls its own state estimate, so positions are in its local frame and times are on its own
clock. This module is independent of the MAVROS emulator.
"""

import math
from typing import ClassVar, NamedTuple

from uav_follow.geometry.arrays import clamp
from uav_follow.geometry.planar import clamp_length, normalize_vector, to_planar
from uav_follow.geometry.pose import wrap_angle
from uav_follow.messages.vehicle import (
    FORCE,
    FRAME_LOCAL_NED,
    IGNORE_ACCELERATION,
    IGNORE_POSITION,
    IGNORE_VELOCITY,
    IGNORE_YAW,
    MavLandedState,
    MavlinkId,
    Setpoint,
)
from uav_follow.sim.vehicle.dynamics import Airframe, VehicleState, VelocityCommand

_POSITION_GAIN_PER_S = 0.95
_MAX_SPEED_MPS = 12.0
_CLIMB_LIMITS_MPS = (-1.5, 2.5)
_STICK_SPEED_MPS = 5.0
_RETURN_SPEED_MPS = 5.0
_LANDING_SPEED_MPS = 0.7
_AIRBORNE_HEIGHT_M = 0.3


class ControlTuning(NamedTuple):
    """An autopilot's trajectory shaping and yaw loop."""

    acceleration_mps2: float
    jerk_mps3: float
    shaping_gain_per_s: float
    yaw_gain_per_s: float
    max_yaw_rate_dps: float


class ShapedReference:
    """A position reference that tracks a moving goal with limited acceleration and jerk."""

    def __init__(self, state: VehicleState, tuning: ControlTuning) -> None:
        self.position, self.velocity, self.acceleration = state.position, state.velocity, 0j
        self._tuning = tuning

    def track_goal(self, position: complex | None, velocity: complex, step_s: float) -> None:
        tuning = self._tuning
        if position is not None:
            offset = position - self.position
            velocity += normalize_vector(offset) * min(
                abs(offset), math.sqrt(tuning.acceleration_mps2 * abs(offset))
            )
        error = clamp_length(velocity, _MAX_SPEED_MPS) - self.velocity
        commanded_acceleration = clamp_length(error * tuning.shaping_gain_per_s, tuning.acceleration_mps2)
        self.acceleration += clamp_length(
            commanded_acceleration - self.acceleration, tuning.jerk_mps3 * step_s
        )
        self.velocity += self.acceleration * step_s
        self.position += self.velocity * step_s


class Autopilot:
    """The flight modes that both autopilots share. A subclass implements the external control mode."""

    EXTERNAL_MODE: ClassVar[str]
    MANUAL_MODE: ClassVar[str]
    HOLD_MODE: ClassVar[str]
    RETURN_MODE: ClassVar[str]
    LAND_MODE: ClassVar[str]
    FACTORY_PARAMETERS: ClassVar[dict[str, float]]
    RECOMMENDED_PARAMETERS: ClassVar[dict[str, float]]
    # The rate of each MAVLink message ID before any stream request.
    DEFAULT_RATES_HZ: ClassVar[dict[int, float]]
    # Both are fitted to step responses of the real firmware in SITL.
    AIRFRAME: ClassVar[Airframe]
    TUNING: ClassVar[ControlTuning]
    SENDS_HEARTBEAT_ON_MODE_CHANGE: ClassVar[bool]

    def __init__(self, estimate: VehicleState, home: VehicleState, parameters: dict[str, float]) -> None:
        self.parameters = self.FACTORY_PARAMETERS | parameters
        self.estimate = estimate
        self.home = home
        self.armed = estimate.z_m - home.z_m > _AIRBORNE_HEIGHT_M
        self.mode = self.MANUAL_MODE
        self.is_in_failsafe = False
        # The position of the transmitter's mode switch, which a failsafe does not move.
        self.selected_mode = self.MANUAL_MODE
        # How often setpoints alone restored the external control mode after a failsafe.
        self.recapture_count = 0
        # The pilot's right stick, forward + 1j * left, each from -1 to 1.
        self.stick = 0j
        # The last setpoint accepted in the external control mode.
        self.active_setpoint: Setpoint | None = None
        self.time_s = self._mode_entered_s = 0.0
        self._setpoint_received_s = -math.inf
        self._take_off_z_m: float | None = None
        self._reset_reference()

    @property
    def landed(self) -> MavLandedState:
        if self._take_off_z_m is not None:
            return MavLandedState.TAKEOFF
        if not self.armed or (
            self.estimate.z_m - self.home.z_m < _AIRBORNE_HEIGHT_M and not self.estimate.velocity
        ):
            return MavLandedState.ON_GROUND
        return MavLandedState.LANDING if self.mode == self.LAND_MODE else MavLandedState.IN_AIR

    def arm(self) -> None:
        """Arm and reset the home position. The local origin does not change."""
        self.armed, self.home = True, self.estimate
        self._reset_reference()

    def take_off(self, above_home_m: float) -> bool:
        if self.armed and self.landed is MavLandedState.ON_GROUND:
            self._z_m = self._take_off_z_m = self.home.z_m + above_home_m
        return self._take_off_z_m is not None

    def set_mode(self, mode: str) -> bool:
        """Select `mode`, and return whether it was accepted, which MAVROS's `mode_sent` does not report."""
        if mode not in (
            self.EXTERNAL_MODE,
            self.MANUAL_MODE,
            self.HOLD_MODE,
            self.RETURN_MODE,
            self.LAND_MODE,
        ):
            return False
        self.selected_mode, self.is_in_failsafe = mode, False
        self._enter_mode(mode)
        return True

    def start_failsafe(self, mode: str) -> None:
        self.is_in_failsafe = True
        self._enter_mode(mode)

    def clear_failsafe(self) -> None:
        """Clear the failsafe condition without changing the mode."""
        self.is_in_failsafe = False

    def handle_setpoint(self, setpoint: Setpoint) -> None:
        raise NotImplementedError

    def apply_estimator_reset(self, shift: complex, z_offset_m: float, yaw_offset_rad: float) -> None:
        """Offset the internal hold reference by an estimator reset. External setpoints are not offset."""
        self._reference.position += shift
        self._z_m += z_offset_m
        self._yaw_rad += yaw_offset_rad

    def step(self, estimate: VehicleState, step_s: float) -> VelocityCommand:
        """Advance by `step_s`, and return the position loop's output."""
        self.estimate = estimate
        self.time_s += step_s
        if not self.armed or (self.active_setpoint is None and self.landed is MavLandedState.ON_GROUND):
            return VelocityCommand(climb_mps=-_LANDING_SPEED_MPS)
        if self._take_off_z_m is not None and estimate.z_m > self._take_off_z_m - _AIRBORNE_HEIGHT_M:
            self._take_off_z_m = None
        self._check_failsafes()
        if self.mode == self.EXTERNAL_MODE:
            return self._step_external_mode(step_s)
        velocity = 0j
        if self.mode == self.MANUAL_MODE:
            velocity = (
                self.stick * _STICK_SPEED_MPS * complex(math.cos(self._yaw_rad), math.sin(self._yaw_rad))
            )
        elif self.mode == self.RETURN_MODE:
            velocity = clamp_length((self.home.position - self._reference.position) / 3, _RETURN_SPEED_MPS)
        elif self.mode == self.LAND_MODE:
            self._z_m = estimate.z_m - _LANDING_SPEED_MPS / _POSITION_GAIN_PER_S
        self._reference.track_goal(None, velocity, step_s)
        return self._track_reference()

    def _step_external_mode(self, step_s: float) -> VelocityCommand:
        raise NotImplementedError

    def _enter_mode(self, mode: str) -> None:
        if mode != self.mode:
            self.mode, self.active_setpoint, self._take_off_z_m = mode, None, None
            self._mode_entered_s = self.time_s
            self._reset_reference()

    def _check_failsafes(self) -> None:
        raise NotImplementedError

    def _reset_reference(self) -> None:
        self._reference = ShapedReference(self.estimate, self.TUNING)
        self._z_m, self._yaw_rad = self.estimate.z_m, self.estimate.yaw_rad

    def _track_reference(self, climb_mps: float = 0.0) -> VelocityCommand:
        reference = self._reference
        return self._run_position_loop(
            reference.position, reference.velocity, self._z_m, climb_mps, reference.acceleration
        )

    def _run_position_loop(
        self, position: complex, velocity: complex, z_m: float, climb_mps: float, acceleration: complex = 0j
    ) -> VelocityCommand:
        estimate, tuning = self.estimate, self.TUNING
        yaw_rate_radps = tuning.yaw_gain_per_s * wrap_angle(self._yaw_rad - estimate.yaw_rad)
        max_yaw_rate_radps = math.radians(tuning.max_yaw_rate_dps)
        return VelocityCommand(
            clamp_length(velocity + _POSITION_GAIN_PER_S * (position - estimate.position), _MAX_SPEED_MPS),
            clamp(climb_mps + _POSITION_GAIN_PER_S * (z_m - estimate.z_m), *_CLIMB_LIMITS_MPS),
            clamp(yaw_rate_radps, -max_yaw_rate_radps, max_yaw_rate_radps),
            acceleration,
        )


class Px4(Autopilot):
    """PX4, with OFFBOARD as the external control mode."""

    EXTERNAL_MODE, MANUAL_MODE, HOLD_MODE, RETURN_MODE, LAND_MODE = (
        "OFFBOARD",
        "POSCTL",
        "AUTO.LOITER",
        "AUTO.RTL",
        "AUTO.LAND",
    )
    FACTORY_PARAMETERS: ClassVar = {
        "COM_OF_LOSS_T": 1.0,
        "COM_OBL_RC_ACT": 0.0,
        "COM_RC_OVERRIDE": 1.0,
        "MAV_FWDEXTSP": 1.0,
        "RC_MAP_FLTMODE": 5.0,
        "GF_MAX_HOR_DIST": 0.0,
        "RC_MAP_ROLL": 1.0,
        "RC_MAP_PITCH": 2.0,
        "RC_MAP_THROTTLE": 3.0,
        "RC_MAP_YAW": 4.0,
        "MPC_ACC_HOR": 3.0,
        "GF_MAX_VER_DIST": 0.0,
        "GF_ACTION": 2.0,
        "COM_LOW_BAT_ACT": 0.0,
    }
    RECOMMENDED_PARAMETERS: ClassVar = {"COM_OBL_RC_ACT": 5.0}
    # The defaults of a MAVLink instance in Normal mode.
    DEFAULT_RATES_HZ: ClassVar = {
        MavlinkId.LOCAL_POSITION_NED: 1.0,
        MavlinkId.ATTITUDE_QUATERNION: 15.0,
        MavlinkId.GLOBAL_POSITION_INT: 5.0,
        MavlinkId.GPS_RAW_INT: 5.0,
        MavlinkId.EXTENDED_SYS_STATE: 1.0,
        MavlinkId.HOME_POSITION: 0.5,
        MavlinkId.SYS_STATUS: 1.0,
        MavlinkId.RC_CHANNELS: 5.0,
    }
    AIRFRAME = Airframe(
        drag_per_s=0.2,
        drag_per_m=0.0,
        max_tilt_deg=37.4,
        tilt_frequency_radps=9.4,
        tilt_damping=1.16,
        velocity_gain_per_s=1.535,
        integral_gain_per_s2=0.343,
        yaw_lag_s=0.4,
    )
    TUNING = ControlTuning(
        acceleration_mps2=3.5,
        jerk_mps3=3.5,
        shaping_gain_per_s=1.22,
        yaw_gain_per_s=4.6,
        max_yaw_rate_dps=144.0,
    )
    SENDS_HEARTBEAT_ON_MODE_CHANGE = False
    _MAX_SETPOINT_AGE_S = 0.5
    # The time from the expiry of COM_OF_LOSS_T until the failsafe mode takes effect.
    _FAILSAFE_LATENCY_S = 0.15
    # The bits of COM_RC_OVERRIDE, and COM_RC_STICK_OV.
    _OVERRIDE_AUTO, _OVERRIDE_OFFBOARD, _OVERRIDE_DEFLECTION = 1, 2, 0.3
    # A client cannot detect a failsafe sooner, so earlier setpoints do not count as a recapture.
    _REACTION_TIME_S = 0.25
    # Whether the cause of a failsafe other than the loss of setpoints persists.
    _has_other_failsafe = False

    def set_mode(self, mode: str) -> bool:
        if mode == self.EXTERNAL_MODE and self.time_s - self._setpoint_received_s > self._MAX_SETPOINT_AGE_S:
            return False
        self._has_other_failsafe = False
        return super().set_mode(mode)

    def start_failsafe(self, mode: str) -> None:
        self._has_other_failsafe = True
        super().start_failsafe(mode)

    def clear_failsafe(self) -> None:
        self._has_other_failsafe = False

    def _check_failsafes(self) -> None:
        """PX4 keeps OFFBOARD as the selected mode, and returns to it when any setpoint arrives."""
        parameters = self.parameters
        override_bit = self._OVERRIDE_OFFBOARD if self.mode == self.EXTERNAL_MODE else self._OVERRIDE_AUTO
        is_overridden = abs(self.stick) > self._OVERRIDE_DEFLECTION and self.mode != self.MANUAL_MODE
        if is_overridden and int(parameters["COM_RC_OVERRIDE"]) & override_bit:
            self.set_mode(self.MANUAL_MODE)
        is_breached = 0 < parameters["GF_MAX_HOR_DIST"] < abs(self.estimate.position - self.home.position)
        if is_breached and self.mode == self.EXTERNAL_MODE:
            self.start_failsafe(self.HOLD_MODE)
        if self._has_other_failsafe:
            return
        is_lost = (
            self.time_s - self._setpoint_received_s > parameters["COM_OF_LOSS_T"] + self._FAILSAFE_LATENCY_S
        )
        self.is_in_failsafe = is_lost and self.selected_mode == self.EXTERNAL_MODE
        if self.is_in_failsafe:
            actions = {3.0: self.RETURN_MODE, 4.0: self.LAND_MODE, 5.0: self.HOLD_MODE}
            self._enter_mode(actions.get(parameters["COM_OBL_RC_ACT"], self.MANUAL_MODE))
        elif self.mode != self.selected_mode:
            self.recapture_count += self._setpoint_received_s > self._mode_entered_s + self._REACTION_TIME_S
            self._enter_mode(self.selected_mode)

    def handle_setpoint(self, setpoint: Setpoint) -> None:
        motion_mask = IGNORE_POSITION | IGNORE_VELOCITY | IGNORE_ACCELERATION
        is_usable = setpoint.type_mask & motion_mask != motion_mask and not setpoint.type_mask & FORCE
        if is_usable and setpoint.coordinate_frame == FRAME_LOCAL_NED and self.parameters["MAV_FWDEXTSP"]:
            self._setpoint_received_s = self.time_s
            if self.mode == self.EXTERNAL_MODE:
                self.active_setpoint = setpoint

    def _step_external_mode(self, step_s: float) -> VelocityCommand:
        """Pass the setpoint directly to the position loop, without smoothing or extrapolation."""
        setpoint = self.active_setpoint
        if setpoint is None:
            return self._track_reference()
        position, z_m = to_planar(setpoint.position_enu), float(setpoint.position_enu[2])
        velocity, climb_mps = to_planar(setpoint.velocity_enu), float(setpoint.velocity_enu[2])
        if setpoint.type_mask & IGNORE_POSITION:
            position, z_m = self.estimate.position, self.estimate.z_m
        if setpoint.type_mask & IGNORE_VELOCITY:
            velocity, climb_mps = 0j, 0.0
        if not setpoint.type_mask & IGNORE_YAW:
            self._yaw_rad = setpoint.yaw_rad
        return self._run_position_loop(position, velocity, z_m, climb_mps)


class ArduPilot(Autopilot):
    """ArduCopter, with GUIDED as the external control mode."""

    EXTERNAL_MODE, MANUAL_MODE, HOLD_MODE, RETURN_MODE, LAND_MODE = "GUIDED", "LOITER", "BRAKE", "RTL", "LAND"
    FACTORY_PARAMETERS: ClassVar = {
        "GUID_TIMEOUT": 3.0,
        "FENCE_ENABLE": 0.0,
        "FENCE_RADIUS": 300.0,
        "RCMAP_ROLL": 1.0,
        "RCMAP_PITCH": 2.0,
        "RCMAP_THROTTLE": 3.0,
        "RCMAP_YAW": 4.0,
        "GUID_OPTIONS": 0.0,
        "WP_ACC": 2.5,
        "BATT_FS_LOW_ACT": 0.0,
        "FENCE_ALT_MAX": 100.0,
        "FENCE_TYPE": 7.0,
        "FENCE_ACTION": 1.0,
    }
    RECOMMENDED_PARAMETERS: ClassVar = {"GUID_TIMEOUT": 1.0}
    DEFAULT_RATES_HZ: ClassVar = {}
    AIRFRAME = Airframe(
        drag_per_s=0.255,
        drag_per_m=0.03,
        max_tilt_deg=30.0,
        tilt_frequency_radps=11.0,
        tilt_damping=1.03,
        velocity_gain_per_s=2.2,
        integral_gain_per_s2=1.16,
        yaw_lag_s=0.33,
    )
    TUNING = ControlTuning(
        acceleration_mps2=2.56,
        jerk_mps3=3.95,
        shaping_gain_per_s=2.47,
        yaw_gain_per_s=5.6,
        max_yaw_rate_dps=63.6,
    )
    SENDS_HEARTBEAT_ON_MODE_CHANGE = True
    _AUTO_YAW_MIN_SPEED_MPS = 0.5
    _goal: complex | None

    def handle_setpoint(self, setpoint: Setpoint) -> None:
        if self.mode != self.EXTERNAL_MODE:
            return
        mask = setpoint.type_mask
        has_position, has_velocity = not mask & IGNORE_POSITION, not mask & IGNORE_VELOCITY
        is_outside = (
            abs(to_planar(setpoint.position_enu) - self.home.position) > self.parameters["FENCE_RADIUS"]
        )
        if has_position and is_outside and self.parameters["FENCE_ENABLE"]:
            return
        self._take_off_z_m, self._setpoint_received_s = None, self.time_s
        is_usable = has_velocity or (has_position and mask & IGNORE_ACCELERATION)
        is_finite = not has_velocity or math.isfinite(setpoint.velocity_enu.sum())
        if not (is_usable and is_finite and setpoint.coordinate_frame == FRAME_LOCAL_NED) or mask & FORCE:
            self.active_setpoint = None
            self._reset_reference()
            return
        self.active_setpoint = setpoint
        self._goal = to_planar(setpoint.position_enu) if has_position else None
        self._z_m = float(setpoint.position_enu[2]) if has_position else self._z_m
        self._velocity = to_planar(setpoint.velocity_enu) if has_velocity else 0j
        self._climb_mps = float(setpoint.velocity_enu[2]) if has_velocity else 0.0
        self._is_auto_yaw = bool(mask & IGNORE_YAW)
        self._yaw_rad = self._yaw_rad if self._is_auto_yaw else setpoint.yaw_rad

    def _check_failsafes(self) -> None:
        """Apply the default geofence action, RTL, on a breach."""
        is_breached = abs(self.estimate.position - self.home.position) > self.parameters["FENCE_RADIUS"]
        if is_breached and self.parameters["FENCE_ENABLE"] and self.mode == self.EXTERNAL_MODE:
            self._enter_mode(self.RETURN_MODE)

    def _reset_reference(self) -> None:
        super()._reset_reference()
        self._goal = None
        self._velocity, self._climb_mps, self._is_auto_yaw = 0j, 0.0, False

    def _step_external_mode(self, step_s: float) -> VelocityCommand:
        """Extrapolate the position target by its velocity until GUID_TIMEOUT, and track it."""
        if self.time_s - self._setpoint_received_s > self.parameters["GUID_TIMEOUT"]:
            self._velocity, self._climb_mps = 0j, 0.0
        if self._goal is not None:
            self._goal += self._velocity * step_s
        self._z_m += self._climb_mps * step_s
        self._reference.track_goal(self._goal, self._velocity, step_s)
        if self._is_auto_yaw and abs(self._reference.velocity) > self._AUTO_YAW_MIN_SPEED_MPS:
            self._yaw_rad = math.atan2(self._reference.velocity.imag, self._reference.velocity.real)
        return self._track_reference(self._climb_mps)


AUTOPILOTS: dict[str, type[Autopilot]] = {"px4": Px4, "ardupilot": ArduPilot}
