"""Injection of one fault during a time interval, with a severity drawn from the seed."""

import cmath
import math
import random
from dataclasses import replace

from uav_follow.messages.gimbal import GimbalSetpoint
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.vehicle import MavlinkId
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.vehicle.gimbal import GROUND_STATION_ADDRESS, GimbalModel
from uav_follow.sim.vehicle.mavros import MavrosEmulator
from uav_follow.sim.vehicle.sensors import StateEstimatorModel

_MUTED_STREAMS = {
    "missing_pose": MavlinkId.LOCAL_POSITION_NED,
    "missing_attitude": MavlinkId.ATTITUDE_QUATERNION,
    "missing_heartbeat": MavlinkId.HEARTBEAT,
    "silent_gimbal": MavlinkId.GIMBAL_DEVICE_ATTITUDE_STATUS,
    "silent_gimbal_manager": MavlinkId.GIMBAL_MANAGER_STATUS,
    "silent_rangefinder": MavlinkId.DISTANCE_SENSOR,
}
# A bit of GIMBAL_DEVICE_ERROR_FLAGS.
_GIMBAL_MOTOR_ERROR = 32


class FaultInjector:
    """Applies link and autopilot faults. The simulator and the loop apply camera and process faults."""

    def __init__(
        self, parameters: SimParameters, mavros: MavrosEmulator, estimator: StateEstimatorModel
    ) -> None:
        self._name = parameters.fault
        self._start_s, self._end_s = parameters.fault_at_s, parameters.fault_at_s + parameters.fault_for_s
        self._mavros = mavros
        self._estimator = estimator
        self._random = random.Random(f"{parameters.fault} {parameters.seed}")
        self._direction = cmath.rect(1.0, self._random.uniform(0, math.tau))
        self._severity = self._random.random()
        self._is_first_variant = self._random.random() < 0.5
        self._is_in_dropout, self._next_toggle_s = False, 0.0
        self.active_fault: str | None = None
        # The offset added to every node's clock.
        self.clock_step_s = 0.0

    def step(self, time_s: float) -> None:
        active_fault = self._name if self._start_s <= time_s < self._end_s and self._name != "none" else None
        if active_fault != self.active_fault:
            self.active_fault = active_fault
            self._set_link_fault(bool(active_fault))
            self._set_pilot_fault(bool(active_fault))
            if self._mavros.gimbal:
                self._set_gimbal_fault(self._mavros.gimbal, bool(active_fault))
            if active_fault:
                self._apply_event_fault()
        if active_fault == "blinking_tracker" and time_s >= self._next_toggle_s:
            self._is_in_dropout = not self._is_in_dropout
            self._next_toggle_s = time_s + self._random.uniform(0.1, self._scale_by_severity(0.5, 3.0))

    def corrupt_box(self, message: TargetBox) -> TargetBox:
        """Return `message` with the active tracker fault applied: a dropout or a confident position jump."""
        if self.active_fault == "blinking_tracker" and self._is_in_dropout:
            state = TrackState.OCCLUDED if self._is_first_variant else TrackState.LOST
            return replace(message, box=None, confidence=0.0, state=state)
        if self.active_fault != "tracker_jump" or message.box is None:
            return message
        jump_px = self._direction * self._scale_by_severity(0.05, 0.4) * message.image_height
        box = message.box._replace(x=message.box.x + jump_px.real, y=message.box.y + jump_px.imag)
        box = box.clip_to_image(message.image_width, message.image_height)
        return replace(message, box=box) if box.area else message

    def _scale_by_severity(self, minimum: float, maximum: float) -> float:
        return minimum + self._severity * (maximum - minimum)

    def _set_link_fault(self, is_active: bool) -> None:
        mavros = self._mavros
        match self._name:
            case "late_pose":
                mavros.pose_latency_s = self._scale_by_severity(0.1, 1.5) * is_active
            case name if name in _MUTED_STREAMS:
                mavros.muted_message_ids = {_MUTED_STREAMS[name]} if is_active else set()
            case "mavros_backlog":
                mavros.backlog_s = self._scale_by_severity(0.3, 4.0) * is_active
            case "missing_rc":
                mavros.has_rc_receiver = not is_active
            case "nan_pose":
                mavros.is_pose_nan = is_active
            case "stamp_step":
                mavros.stamp_error_s = self._time_jump_s * is_active
            case "link_loss":
                mavros.is_link_up = not is_active
            case "mavros_restart":
                mavros.is_link_up = not is_active
                mavros.restart()

    def _set_pilot_fault(self, is_active: bool) -> None:
        """Apply pilot and failsafe faults. Restoring the mode afterward must not resume following."""
        autopilot = self._mavros.autopilot
        if self._name == "mode_change":
            takeover_mode = self._random.choice(
                (autopilot.MANUAL_MODE, autopilot.HOLD_MODE, autopilot.RETURN_MODE)
            )
            autopilot.set_mode(takeover_mode if is_active else autopilot.EXTERNAL_MODE)
        elif self._name == "failsafe" and is_active:
            autopilot.start_failsafe(autopilot.RETURN_MODE if self._is_first_variant else autopilot.HOLD_MODE)
        elif self._name == "failsafe":
            autopilot.clear_failsafe()
        elif self._name == "stick":
            autopilot.stick = self._direction * self._scale_by_severity(0.3, 1.0) * is_active

    def _set_gimbal_fault(self, gimbal: GimbalModel, is_active: bool) -> None:
        """Apply the gimbal's faults. After a takeover, only the operator's request returns the gimbal."""
        turn_rad = self._direction * self._scale_by_severity(0.05, 1.0)
        match self._name:
            case "stuck_gimbal":
                gimbal.is_stuck = is_active
            case "slow_gimbal":
                gimbal.extra_latency_s = self._scale_by_severity(0.1, 2.0) * is_active
            case "gimbal_error":
                gimbal.is_stuck, gimbal.failure_flags = is_active, _GIMBAL_MOTOR_ERROR * is_active
            case "gimbal_knob" if is_active:
                gimbal.turn_knob(math.copysign(self._scale_by_severity(0.22, 0.7), turn_rad.real))
            case "gimbal_takeover" if is_active:
                gimbal.configure_controller(GROUND_STATION_ADDRESS, GROUND_STATION_ADDRESS)
                setpoint = GimbalSetpoint(1, gimbal.pitch_rad + turn_rad.real, turn_rad.imag)
                gimbal.handle_setpoint(setpoint, GROUND_STATION_ADDRESS)

    def _apply_event_fault(self) -> None:
        """Apply the faults that are single events at the start of the interval."""
        if self._name == "low_battery":
            self._mavros.charge = self._scale_by_severity(0.0, 0.2)
        elif self._name == "clock_step":
            self.clock_step_s = self._time_jump_s * 10
        elif self._name == "estimator_reset":
            shift = self._direction * self._scale_by_severity(0.0, 15.0)
            z_offset_m = self._random.uniform(-3.0, 3.0)
            yaw_offset_rad = self._random.choice((0.0, 0.0, -0.4, 0.4))
            autopilot = self._mavros.autopilot
            # A real heading reset removes an error. This one adds an error, which is the harder case.
            self._estimator.reset(shift, z_offset_m, yaw_offset_rad)
            autopilot.apply_estimator_reset(shift, z_offset_m, yaw_offset_rad)
            if self._is_first_variant:
                autopilot.home = self._estimator.home

    @property
    def _time_jump_s(self) -> float:
        """The signed size of a time jump, log-uniform from 0.2 s to 60 s."""
        return 0.2 * 300**self._severity * (1 if self._is_first_variant else -1)
