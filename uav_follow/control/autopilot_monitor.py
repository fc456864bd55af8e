"""The differences between PX4 and ArduCopter, and the streams and parameters requested from them."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from uav_follow.messages import gimbal, vehicle
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import MavlinkId


@dataclass(frozen=True)
class AutopilotProfile:
    """The modes and parameter names of one autopilot."""

    # The flight mode that accepts setpoints.
    external_mode: str
    # Whether the external control mode can only be entered, and kept, with a setpoint stream.
    needs_stream: bool
    # Modes that only this autopilot has.
    unique_modes: tuple[str, ...]
    timeout_parameter: str
    loss_action_parameter: str | None = None
    # Parameters whose value is the 1-based RC channel of a mode switch, or 0.
    mode_switch_parameters: tuple[str, ...] = ()
    # Read for the geolocator: they determine the frame of the gimbal's attitude.
    gimbal_parameters: tuple[str, ...] = ()
    # The parameter that assigns each 0-based RC channel's function. PX4 reports RC input to a gimbal itself.
    channel_option_parameters: tuple[tuple[int, str], ...] = ()

    @property
    def failsafe_parameters(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.timeout_parameter, self.loss_action_parameter)))


_PX4_LOSS_ACTION_PARAMETER = "COM_OBL_RC_ACT"
PX4 = AutopilotProfile(
    external_mode="OFFBOARD",
    needs_stream=True,
    unique_modes=(
        *("OFFBOARD", "POSCTL", "ALTCTL", "STABILIZED", "MANUAL", "AUTO.LOITER"),
        *("AUTO.TAKEOFF", "AUTO.MISSION", "AUTO.RTL", "AUTO.LAND", "AUTO.READY"),
    ),
    timeout_parameter="COM_OF_LOSS_T",
    loss_action_parameter=_PX4_LOSS_ACTION_PARAMETER,
    # The switch's channel shows a short change of mode even if a heartbeat poll is lost.
    mode_switch_parameters=("RC_MAP_FLTMODE", "RC_MAP_OFFB_SW", "RC_MAP_RETURN_SW", "RC_MAP_LOITER_SW"),
    gimbal_parameters=("MNT_MODE_IN", "MNT_MODE_OUT", "MNT_DO_STAB"),
)
_COPTER_MODES = {
    0: "STABILIZE",
    2: "ALT_HOLD",
    3: "AUTO",
    4: "GUIDED",
    5: "LOITER",
    6: "RTL",
    9: "LAND",
    16: "POSHOLD",
    17: "BRAKE",
}
ARDUPILOT = AutopilotProfile(
    external_mode="GUIDED",
    needs_stream=False,
    unique_modes=tuple(_COPTER_MODES.values()),
    timeout_parameter="GUID_TIMEOUT",
    gimbal_parameters=("MNT1_TYPE",),
    channel_option_parameters=tuple((index, f"RC{index + 1}_OPTION") for index in range(4, 16)),
)
# The values of RCn_OPTION for the first mount: retract, yaw lock, POI lock, roll, pitch and yaw.
_GIMBAL_CHANNEL_OPTIONS = (27, 163, 186, 212, 213, 214)
# MAVROS has no mode names for helicopters, decarotors and dodecarotors.
_UNNAMED_COPTER_MODES = {f"CMODE({number})": name for number, name in _COPTER_MODES.items()}


class Stream(NamedTuple):
    """A telemetry stream to request."""

    rate_hz: float
    # The message type whose rate shows that the stream works.
    message_type: type
    # An optional sensor's stream is requested again only if it has been received before.
    is_optional: bool = False


# ArduPilot sends none of these unrequested, and PX4's Normal link sends too few.
STREAMS = {
    MavlinkId.LOCAL_POSITION_NED: Stream(30.0, vehicle.VehiclePose),
    # A pose contains the last attitude, so the attitude's age is a pointing error.
    MavlinkId.ATTITUDE_QUATERNION: Stream(50.0, vehicle.VehicleAttitude),
    MavlinkId.GLOBAL_POSITION_INT: Stream(5.0, vehicle.GlobalFix),
    MavlinkId.GPS_RAW_INT: Stream(2.0, vehicle.GlobalFix),
    MavlinkId.EXTENDED_SYS_STATE: Stream(2.0, vehicle.LandedState),
    MavlinkId.HOME_POSITION: Stream(0.5, vehicle.Home),
    MavlinkId.SYS_STATUS: Stream(1.0, vehicle.Battery),
    MavlinkId.BATTERY_STATUS: Stream(1.0, vehicle.Battery),
    MavlinkId.RC_CHANNELS: Stream(10.0, vehicle.RcChannels),
    MavlinkId.DISTANCE_SENSOR: Stream(10.0, vehicle.GroundRange, is_optional=True),
    MavlinkId.GIMBAL_DEVICE_ATTITUDE_STATUS: Stream(30.0, vehicle.GimbalAttitude, is_optional=True),
}
_GIMBAL_MANAGER_STREAMS = {
    # Its period is the latency with which a takeover is detected.
    MavlinkId.GIMBAL_MANAGER_STATUS: Stream(10.0, gimbal.GimbalManagerStatus),
    MavlinkId.GIMBAL_MANAGER_INFORMATION: Stream(1.0, gimbal.GimbalManagerInformation),
}
MAX_SAFE_TIMEOUT_S = 1.5
# The longest GUID_TIMEOUT. PX4's timeout may be longer, but PX4 stops near the last position setpoint.
MAX_COAST_S = 5.0
_POSITION_ACTION, _RETURN_ACTION, _HOLD_ACTION = 0, 3, 5
# The other values of COM_OBL_RC_ACT drift with the wind, or land on whoever is below.
_SAFE_LOSS_ACTIONS = (_POSITION_ACTION, _RETURN_ACTION, _HOLD_ACTION)
_PX4_FACTORY_TIMEOUT_S = 1.0
# The rest of the timeout covers one control period and the transport's jitter.
_MAX_GAP_FRACTION = 0.8
_MIN_RATE_FRACTION = 0.5
_STREAM_CHECK_PERIOD_S = 3.0
_HEARTBEAT_POLL_PERIOD_S = 0.09
_UNREAD_RETRY_PERIOD_S = 2.0
_REREAD_PERIOD_S = 10.0
_MAX_OPTIONAL_RETRIES = 6


class AutopilotMonitor:
    """Identify the autopilot, keep its streams running, and evaluate its failsafe parameters."""

    def __init__(self, *, is_steering_gimbal: bool = False) -> None:
        self._is_steering_gimbal = is_steering_gimbal
        self._streams = STREAMS | _GIMBAL_MANAGER_STREAMS if is_steering_gimbal else STREAMS
        self.profile: AutopilotProfile | None = None
        self.parameters: dict[str, float] = {}
        self._message_counts: Counter[type] = Counter()
        self._rejected_streams: set[int] = set()
        self._complete_read_count = 0
        self._count_start_s = self._parameters_requested_s = self._heartbeat_requested_s = -math.inf

    def handle_message(self, message: object) -> None:
        self._message_counts[type(message)] += 1
        match message:
            case vehicle.AutopilotState(mode=mode):
                for profile in (PX4, ARDUPILOT):
                    if _UNNAMED_COPTER_MODES.get(mode, mode) in profile.unique_modes:
                        self.profile = profile
            case vehicle.AutopilotParameter() if math.isfinite(message.value):
                self.parameters[message.name] = message.value
            case vehicle.StreamResponse(message_id, is_accepted):
                (self._rejected_streams.discard if is_accepted else self._rejected_streams.add)(message_id)

    def reset_connection(self) -> None:
        """Request everything again: the autopilot may have rebooted with other parameters."""
        self.parameters.clear()
        self._rejected_streams.clear()
        self._complete_read_count = 0
        self._count_start_s = self._parameters_requested_s = self._heartbeat_requested_s = -math.inf

    def get_mode_name(self, mode: str) -> str:
        """Return the name of a mode that MAVROS reports by number, if GUID_TIMEOUT identifies Copter."""
        is_copter = ARDUPILOT.timeout_parameter in self.parameters
        return _UNNAMED_COPTER_MODES.get(mode, mode) if is_copter else mode

    def is_external_mode(self, mode: str) -> bool:
        return self.profile is not None and self.get_mode_name(mode) == self.profile.external_mode

    def create_stream_requests(self, now_s: float) -> list[vehicle.StreamRequest]:
        """Return a request for each stream that is due: all after a connection, then the slow ones."""
        elapsed_s, counts = now_s - self._count_start_s, self._message_counts
        if elapsed_s < _STREAM_CHECK_PERIOD_S:
            return []
        requests = [
            vehicle.StreamRequest(message_id, rate_hz)
            for message_id, (rate_hz, message_type, is_optional) in self._streams.items()
            if counts[message_type] / elapsed_s < _MIN_RATE_FRACTION * rate_hz
            and (math.isinf(elapsed_s) or not is_optional or message_type in counts)
        ]
        if MavlinkId.ATTITUDE_QUATERNION in self._rejected_streams and not counts[vehicle.VehicleAttitude]:
            requests.append(
                vehicle.StreamRequest(MavlinkId.ATTITUDE, STREAMS[MavlinkId.ATTITUDE_QUATERNION].rate_hz)
            )
        self._message_counts, self._count_start_s = Counter(dict.fromkeys(counts, 0)), now_s
        return requests

    def create_heartbeat_requests(self, now_s: float) -> list[vehicle.HeartbeatRequest]:
        """Poll PX4, which reports its mode once a second and no faster. ArduCopter reports each change."""
        if self.profile is not PX4 or now_s - self._heartbeat_requested_s < _HEARTBEAT_POLL_PERIOD_S:
            return []
        self._heartbeat_requested_s = now_s
        return [vehicle.HeartbeatRequest()]

    def create_parameter_requests(self, now_s: float) -> list[vehicle.ParameterRequest]:
        period_s = _UNREAD_RETRY_PERIOD_S if self._find_unread_parameter() else _REREAD_PERIOD_S
        if self.profile is None or now_s - self._parameters_requested_s < period_s:
            return []
        self._parameters_requested_s = now_s
        # MAVROS logs each request for a parameter that the autopilot lacks, so those requests end.
        self._complete_read_count += not self._find_unread_parameter()
        may_be_downloading = self._complete_read_count <= _MAX_OPTIONAL_RETRIES
        optional_names = [*self.profile.mode_switch_parameters, *self.profile.gimbal_parameters]
        if self._is_steering_gimbal:
            optional_names += [name for _, name in self.profile.channel_option_parameters]
        names = [name for name in optional_names if may_be_downloading or name in self.parameters]
        return [vehicle.ParameterRequest(name) for name in (*self.profile.failsafe_parameters, *names)]

    @property
    def coast_s(self) -> float:
        """How long the vehicle keeps its last velocity if the setpoints stop."""
        return min(max(self._get_timeout_s(MAX_COAST_S), 0.1), MAX_COAST_S)

    @property
    def max_gap_s(self) -> float:
        """The longest gap between setpoints that cannot have triggered the autopilot's timeout."""
        timeout_s = min(self._get_timeout_s(_PX4_FACTORY_TIMEOUT_S), _PX4_FACTORY_TIMEOUT_S)
        return _MAX_GAP_FRACTION * max(timeout_s, 0.25)

    @property
    def is_loss_action_stationary(self) -> bool:
        """Whether ending the stream leaves PX4 hovering in a mode that obeys the sticks."""
        return self.parameters.get(_PX4_LOSS_ACTION_PARAMETER) in (_POSITION_ACTION, _HOLD_ACTION)

    @property
    def mode_switch_indices(self) -> list[int]:
        """The 0-based RC channels that select a flight mode."""
        names = self.profile.mode_switch_parameters if self.profile else ()
        return [int(channel) - 1 for name in names if (channel := self.parameters.get(name, 0)) >= 1]

    @property
    def gimbal_channel_indices(self) -> list[int]:
        """The 0-based RC channels whose option moves the gimbal, or has not been read."""
        options = self.profile.channel_option_parameters if self.profile else ()
        return [
            index for index, name in options if self.parameters.get(name) in (*_GIMBAL_CHANNEL_OPTIONS, None)
        ]

    @property
    def failsafe_problem(self) -> str | None:
        """Why the vehicle may not stop promptly if the setpoints stop; empty if it will."""
        if self.profile is None:
            return "autopilot not identified yet"
        if name := self._find_unread_parameter():
            return f"{name} has not been read"
        timeout_name, action_name = self.profile.timeout_parameter, self.profile.loss_action_parameter
        if self.parameters[timeout_name] > MAX_SAFE_TIMEOUT_S:
            return f"{timeout_name} is {self.parameters[timeout_name]:g} s, set it to 1"
        if action_name and self.parameters[action_name] not in _SAFE_LOSS_ACTIONS:
            return f"{action_name} is {self.parameters[action_name]:g}, set it to 5 (Hold)"
        return None

    def find_rejected_stream(self) -> Reason | None:
        for message_id in (MavlinkId.LOCAL_POSITION_NED, MavlinkId.ATTITUDE_QUATERNION):
            if message_id in self._rejected_streams:
                text = f"stream request for {message_id.name} rejected"
                return Reason(ReasonCode.STREAM_REJECTED, text)
        return None

    def _get_timeout_s(self, default_s: float) -> float:
        return self.parameters.get(self.profile.timeout_parameter, default_s) if self.profile else default_s

    def _find_unread_parameter(self) -> str | None:
        names = self.profile.failsafe_parameters if self.profile else ()
        return next((name for name in names if name not in self.parameters), None)
