"""A MAVROS emulator: the content, rates, stamps and latency of an autopilot's telemetry."""

import math
from collections import deque
from collections.abc import Iterator
from typing import get_args

import numpy as np

from uav_follow.geometry.arrays import Array, clamp
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.pose import Pose
from uav_follow.messages.gimbal import (
    GimbalControlRequest,
    GimbalManagerInformation,
    GimbalManagerStatus,
    GimbalSetpoint,
)
from uav_follow.messages.vehicle import (
    AutopilotParameter,
    AutopilotState,
    Battery,
    GimbalAttitude,
    GlobalFix,
    GroundRange,
    HeartbeatRequest,
    Home,
    LandedState,
    MavlinkId,
    ParameterRequest,
    RcChannels,
    RelativeAltitude,
    Setpoint,
    StatusText,
    StreamRequest,
    TimesyncStatus,
    VehicleAttitude,
    VehiclePose,
    VehicleVelocity,
)
from uav_follow.sim.vehicle.autopilot import Autopilot
from uav_follow.sim.vehicle.dynamics import VehicleState
from uav_follow.sim.vehicle.gimbal import MAVROS_ADDRESS, GimbalModel

MavrosInput = (
    Setpoint
    | StreamRequest
    | HeartbeatRequest
    | ParameterRequest
    | StatusText
    | GimbalSetpoint
    | GimbalControlRequest
)
MavrosOutput = (
    AutopilotParameter
    | AutopilotState
    | Battery
    | GimbalAttitude
    | GimbalManagerInformation
    | GimbalManagerStatus
    | GlobalFix
    | GroundRange
    | Home
    | LandedState
    | RcChannels
    | RelativeAltitude
    | TimesyncStatus
    | VehicleAttitude
    | VehiclePose
    | VehicleVelocity
)

_GIMBAL_MESSAGE_IDS = (
    MavlinkId.GIMBAL_DEVICE_ATTITUDE_STATUS,
    MavlinkId.GIMBAL_MANAGER_INFORMATION,
    MavlinkId.GIMBAL_MANAGER_STATUS,
)
_EMULATED_MESSAGE_IDS = (
    *(MavlinkId.HEARTBEAT, MavlinkId.TIMESYNC, MavlinkId.SYS_STATUS, MavlinkId.ATTITUDE_QUATERNION),
    *(MavlinkId.LOCAL_POSITION_NED, MavlinkId.GLOBAL_POSITION_INT, MavlinkId.RC_CHANNELS),
    *(MavlinkId.DISTANCE_SENSOR, MavlinkId.HOME_POSITION, MavlinkId.EXTENDED_SYS_STATE),
    *_GIMBAL_MESSAGE_IDS,
)
# MAVROS polls for home, and is configured to synchronize its clock.
_UNREQUESTED_RATES_HZ = {MavlinkId.HEARTBEAT: 1.0, MavlinkId.HOME_POSITION: 0.1, MavlinkId.TIMESYNC: 10.0}
# Latitude, longitude and ellipsoid height of a site 440 m above sea level, with a geoid height of 47 m.
HOME_GEODETIC = (47.3977, 8.5456, 487.0)
_CONNECTION_TIMEOUT_S = 10.0
_TIMESYNC_CONVERGENCE_S = 50.0
_LATENCY_S = 0.01
_STATUS_TEXT_LENGTH = 49
_RANGEFINDER_LIMITS_M = (0.2, 40.0)
# A four-cell lithium polymer battery, empty and full.
_BATTERY_VOLTAGES_V = (14.2, 16.8)
# The rate at which a backlog grows and drains, in seconds per second.
_BACKLOG_RATE = 0.5


class MavrosEmulator:
    """Emulates MAVROS. The owner sets the public attributes, which are sensor readings and faults."""

    INPUTS = get_args(MavrosInput)

    def __init__(self, autopilot: Autopilot) -> None:
        self.autopilot = autopilot
        self.home_geodetic = HOME_GEODETIC
        self.charge = 0.9
        self.ground_range_m: float | None = None
        self.gimbal: GimbalModel | None = None
        # The status texts that reached the ground station.
        self.status_texts: list[StatusText] = []
        self.rates_hz = dict(autopilot.DEFAULT_RATES_HZ)
        self.is_link_up = True
        self.has_readable_parameters = True
        self.muted_message_ids: set[int] = set()
        self.pose_latency_s = 0.0
        # The steady-state backlog. It delays every message, and stamps are then arrival times.
        self.backlog_s = 0.0
        self.has_rc_receiver = True
        self.is_pose_nan = False
        self.stamp_error_s = 0.0
        self._due_s: dict[int, float] = {}
        self._delayed_poses: deque[tuple[float, MavrosOutput]] = deque()
        self._queue: deque[tuple[float, MavrosOutput]] = deque()
        self._backlog_latency_s = 0.0
        self._reported_mode = autopilot.mode
        # MAVROS reports the identity rotation until it has received an attitude.
        self._attitude = VehicleState(0j, 0.0)
        self._last_received_s = self._started_s = 0.0
        self._home_sent: VehicleState | None = None

    def restart(self) -> None:
        """Reset the requested stream rates and the time synchronization, as a reboot does."""
        self.rates_hz = dict(self.autopilot.DEFAULT_RATES_HZ)
        self._started_s = self.autopilot.time_s

    def handle_message(self, message: MavrosInput) -> list[MavrosOutput]:
        if not self.is_link_up:
            return []
        if isinstance(message, Setpoint):
            self.autopilot.handle_setpoint(message)
        elif isinstance(message, StreamRequest):
            self.rates_hz[message.message_id] = message.rate_hz
            self._due_s.pop(message.message_id, None)
        elif isinstance(message, HeartbeatRequest):
            self._due_s.pop(MavlinkId.HEARTBEAT, None)
        elif isinstance(message, GimbalSetpoint) and self.gimbal:
            self.gimbal.handle_setpoint(message, MAVROS_ADDRESS)
        elif isinstance(message, GimbalControlRequest) and self.gimbal:
            self.gimbal.configure_controller(message.controller, MAVROS_ADDRESS)
        elif isinstance(message, StatusText):
            self.status_texts.append(StatusText(message.severity, message.text[:_STATUS_TEXT_LENGTH]))
        elif isinstance(message, ParameterRequest) and self.has_readable_parameters:
            value = self.autopilot.parameters.get(message.name)
            return [] if value is None else [AutopilotParameter(message.name, value)]
        return []

    def collect_messages(self, now_s: float) -> list[MavrosOutput]:
        """Return the messages that arrive after one autopilot step, at `now_s` on the node's clock."""
        time_s = self.autopilot.time_s
        if not self.is_link_up:
            if time_s - self._last_received_s < _CONNECTION_TIMEOUT_S:
                return []
            self._last_received_s = math.inf
            return [AutopilotState(connected=False, armed=False, mode="")]
        max_change_s = _BACKLOG_RATE * (time_s - min(self._last_received_s, time_s))
        self._backlog_latency_s += clamp(
            self.backlog_s - self._backlog_latency_s, -max_change_s, max_change_s
        )
        self._last_received_s = time_s
        if self.autopilot.SENDS_HEARTBEAT_ON_MODE_CHANGE and self.autopilot.mode != self._reported_mode:
            self._reported_mode = self.autopilot.mode
            self._due_s.pop(MavlinkId.HEARTBEAT, None)
        messages: list[MavrosOutput] = []
        if self._home_sent is not self.autopilot.home:
            self._home_sent = self.autopilot.home
            self._due_s.pop(MavlinkId.HOME_POSITION, None)
        for message_id in _EMULATED_MESSAGE_IDS:
            if time_s >= self._due_s.get(message_id, 0.0) and self._schedule_message(message_id, time_s):
                messages += self._create_messages(message_id, now_s)
        messages += _pop_due(self._delayed_poses, time_s)
        self._queue.extend((time_s + self._backlog_latency_s, message) for message in messages)
        return _pop_due(self._queue, time_s)

    def _schedule_message(self, message_id: MavlinkId, time_s: float) -> bool:
        """Schedule the next transmission of `message_id`, and return whether the current one is sent."""
        rate_hz = self.rates_hz.get(message_id) or _UNREQUESTED_RATES_HZ.get(message_id, 0.0)
        period_s = 1 / rate_hz if rate_hz > 0 else math.inf
        self._due_s[message_id] = max(self._due_s.get(message_id, time_s - 1e-6) + period_s, time_s)
        return rate_hz > 0 and message_id not in self.muted_message_ids

    def _compute_stamp_s(self, now_s: float) -> float:
        """Return a message's stamp, which is its arrival time until the clocks are synchronized."""
        is_synchronized = self.autopilot.time_s - self._started_s > _TIMESYNC_CONVERGENCE_S
        return now_s + self.stamp_error_s + (0.0 if is_synchronized else _LATENCY_S + self._backlog_latency_s)

    def _create_messages(self, message_id: int, now_s: float) -> Iterator[MavrosOutput]:
        autopilot = self.autopilot
        if message_id == MavlinkId.ATTITUDE_QUATERNION:
            self._attitude = autopilot.estimate
            yield VehicleAttitude(self._compute_stamp_s(now_s))
        elif message_id == MavlinkId.TIMESYNC:
            yield TimesyncStatus(
                now_s + self.stamp_error_s + self._backlog_latency_s, _LATENCY_S + self._backlog_latency_s
            )
        elif message_id == MavlinkId.LOCAL_POSITION_NED:
            arrival_s = autopilot.time_s + self.pose_latency_s
            self._delayed_poses.extend(
                (arrival_s, message) for message in self._create_local_position(self._compute_stamp_s(now_s))
            )
        elif message_id == MavlinkId.GLOBAL_POSITION_INT:
            home = self._create_home()
            anchor = GeoAnchor(home.position_enu, *self.home_geodetic)
            yield GlobalFix(
                self._compute_stamp_s(now_s), True, *anchor.to_geodetic(_get_position_enu(autopilot.estimate))
            )
            yield RelativeAltitude(autopilot.estimate.z_m - autopilot.home.z_m)
        elif message := self._create_single_message(message_id, now_s):
            yield message

    def _create_single_message(self, message_id: int, now_s: float) -> MavrosOutput | None:
        autopilot = self.autopilot
        if message_id == MavlinkId.HEARTBEAT:
            return AutopilotState(True, autopilot.armed, autopilot.mode, autopilot.is_in_failsafe)
        if message_id == MavlinkId.RC_CHANNELS:
            roll_us, pitch_us = (
                round(1500 - 500 * axis) for axis in (autopilot.stick.imag, autopilot.stick.real)
            )
            switch_us = 1900 if autopilot.selected_mode == autopilot.EXTERNAL_MODE else 1100
            knob_us = self.gimbal.knob_us if self.gimbal else 1100
            return RcChannels(
                (roll_us, pitch_us, 1500, 1500, switch_us, knob_us) if self.has_rc_receiver else ()
            )
        if message_id == MavlinkId.EXTENDED_SYS_STATE:
            return LandedState(autopilot.landed)
        if message_id == MavlinkId.SYS_STATUS:
            return Battery(self.charge, float(np.interp(self.charge, (0.0, 1.0), _BATTERY_VOLTAGES_V)))
        if message_id == MavlinkId.HOME_POSITION:
            return self._create_home()
        if message_id in _GIMBAL_MESSAGE_IDS:
            return self._create_gimbal_message(self.gimbal, message_id, now_s) if self.gimbal else None
        return (
            None if self.ground_range_m is None else GroundRange(self.ground_range_m, *_RANGEFINDER_LIMITS_M)
        )

    def _create_gimbal_message(self, gimbal: GimbalModel, message_id: int, now_s: float) -> MavrosOutput:
        if message_id == MavlinkId.GIMBAL_MANAGER_STATUS:
            return GimbalManagerStatus(gimbal.controller)
        if message_id == MavlinkId.GIMBAL_MANAGER_INFORMATION:
            return gimbal.create_information()
        return gimbal.create_attitude(self._compute_stamp_s(now_s))

    def _create_local_position(self, stamp_s: float) -> tuple[VehicleVelocity, VehiclePose]:
        """Return the velocity and the pose, which has the last received attitude and the position's stamp."""
        estimate, attitude = self.autopilot.estimate, self._attitude
        position_enu = np.full(3, np.nan) if self.is_pose_nan else _get_position_enu(estimate)
        pose = Pose.from_euler(position_enu, attitude.roll_rad, attitude.pitch_rad, attitude.yaw_rad)
        velocity_enu = np.array([estimate.velocity.real, estimate.velocity.imag, estimate.climb_mps])
        return VehicleVelocity(stamp_s, velocity_enu), VehiclePose(stamp_s, pose)

    def _create_home(self) -> Home:
        return Home(_get_position_enu(self.autopilot.home), *self.home_geodetic)


def _pop_due(queue: deque[tuple[float, MavrosOutput]], time_s: float) -> list[MavrosOutput]:
    messages = []
    while queue and queue[0][0] <= time_s:
        messages.append(queue.popleft()[1])
    return messages


def _get_position_enu(state: VehicleState) -> Array:
    return np.array([state.position.real, state.position.imag, state.z_m])
