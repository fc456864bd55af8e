"""Cache MAVROS telemetry, and derive state machine events about the link, vehicle, battery and pilot."""

import math
from collections.abc import Iterable, Iterator

from uav_follow.control.autopilot_monitor import AutopilotMonitor
from uav_follow.control.kinematics import KinematicState, Rates
from uav_follow.control.parameters import ControllerParameters
from uav_follow.messages.cache import LatestMessageCache
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import (
    STICK_CHANNEL_COUNT,
    AutopilotState,
    Battery,
    GimbalAttitude,
    GlobalFix,
    GroundRange,
    Home,
    LandedState,
    MavLandedState,
    RcChannels,
    TimesyncStatus,
    VehicleAttitude,
    VehiclePose,
    VehicleVelocity,
)
from uav_follow.pose_monitor import EstimatorReset, EstimatorResetDetector, PoseMonitor

TelemetryMessage = (
    AutopilotState
    | RcChannels
    | LandedState
    | VehicleVelocity
    | Home
    | Battery
    | GroundRange
    | GlobalFix
    | GimbalAttitude
    | VehiclePose
    | VehicleAttitude
    | TimesyncStatus
)

# Heartbeats arrive once a second, and MAVROS reports a lost connection only after 10 s.
LINK_TIMEOUT_S = 3.0
_AIRBORNE_HEIGHT_M = 2.0
_TAKEOFF_CLIMB_MPS = 0.8
_MAX_EXTRAPOLATION_S = 0.5


class Telemetry(LatestMessageCache):
    """Store the telemetry, and detect estimator resets in the pose."""

    def __init__(self) -> None:
        super().__init__()
        self.pose_monitor = PoseMonitor()
        # The last finite pose with the last finite velocity, however old.
        self.vehicle: KinematicState | None = None
        # The time of the last message of any type.
        self.received_s = -math.inf
        self._reset_detector = EstimatorResetDetector(LINK_TIMEOUT_S)
        self._rates = Rates()

    def handle_message(self, message: TelemetryMessage, now_s: float) -> EstimatorReset | None:
        """Store a message unless its content is invalid. Return the estimator reset that a pose reveals."""
        self.received_s = now_s
        if not _is_valid(message):
            return None
        reset = None
        if isinstance(message, VehiclePose):
            reset = self._detect_reset(message, now_s)
            east_m, north_m, up_m = message.pose.position.tolist()
            self.vehicle = KinematicState(complex(east_m, north_m), up_m, message.pose.yaw_rad, self._rates)
        elif isinstance(message, VehicleVelocity):
            east_mps, north_mps, up_mps = message.velocity_enu.tolist()
            self._rates = Rates(complex(east_mps, north_mps), up_mps)
        self.pose_monitor.handle_message(message, now_s)
        self.store_message(message, now_s)
        return reset

    def get_connected_state(self, now_s: float) -> AutopilotState | None:
        state = self.get_fresh(AutopilotState, now_s, LINK_TIMEOUT_S)
        return state if state and state.connected and state.mode else None

    def predict_vehicle(self, now_s: float) -> KinematicState | None:
        """Return `vehicle` with its horizontal position extrapolated to `now_s`."""
        if self.vehicle is None:
            return None
        age_s = self.get_age_s(VehiclePose, now_s) + max(self.pose_monitor.pose_age_s, 0.0)
        displacement = self.vehicle.rates.velocity * min(age_s, _MAX_EXTRAPOLATION_S)
        return self.vehicle._replace(position=self.vehicle.position + displacement)

    def reset_times(self) -> None:
        """Mark every message as stale, after a step of the node's clock."""
        for message, _ in list(self._entries.values()):
            self.store_message(message, -math.inf)
        self.pose_monitor, self.received_s = PoseMonitor(), -math.inf

    def is_airborne(self, now_s: float, *, exclude_takeoff: bool) -> bool:
        """Return whether the vehicle is in the air.

        `exclude_takeoff` also rules out a climb that may be a takeoff, which a setpoint would abort.
        """
        state = self.get_fresh(LandedState, now_s, LINK_TIMEOUT_S)
        if state and state.landed is not MavLandedState.UNDEFINED:
            return state.landed is MavLandedState.IN_AIR
        home = self.get_latest(Home)
        is_taking_off = exclude_takeoff and self._rates.climb_mps > _TAKEOFF_CLIMB_MPS
        if home is None or self.vehicle is None or is_taking_off:
            return False
        return bool(self.vehicle.z_m - home.position_enu[2] > _AIRBORNE_HEIGHT_M)

    def _detect_reset(self, pose: VehiclePose, now_s: float) -> EstimatorReset | None:
        previous, velocity = self.get_latest(VehiclePose), self.get_latest(VehicleVelocity)
        # The true interval is either that between the receipts or that between the stamps.
        stamp_interval_s = min(pose.stamp_s - previous.stamp_s, 1.0) if previous else 0.0
        velocity_enu = velocity.velocity_enu.tolist() if velocity else None
        elapsed_s = self.get_age_s(VehiclePose, now_s)
        return self._reset_detector.detect_reset(pose.pose, elapsed_s, stamp_interval_s, velocity_enu)


def _is_valid(message: TelemetryMessage) -> bool:
    match message:
        case VehiclePose():
            return message.pose.is_finite() and math.isfinite(message.stamp_s)
        case VehicleVelocity():
            return math.isfinite(sum(message.velocity_enu.tolist()))
        case Home():
            return math.isfinite(sum(message.position_enu.tolist()))
        case RcChannels():
            return message.has_signal
    return True


_BATTERY_TIMEOUT_S = 5.0
# Above a full high-voltage lithium polymer cell.
_MAX_CELL_VOLTAGE_V = 4.4
_COMMON_CELL_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 18, 24)
# Less than this is an unconnected sensor.
_MIN_VALID_VOLTAGE_V = 2.5
# The voltage sags for a shorter time in a maneuver.
_LOW_VOLTAGE_PERSISTENCE_S = 5.0
_RC_TIMEOUT_S = 2.0
_MAX_CLOCK_OFFSET_S = 0.5


class BatteryMonitor:
    """Detects a low battery from its charge or its voltage.

    ArduPilot counts down from 100% at each boot, so only the voltage reveals a partly used battery.
    """

    def __init__(self) -> None:
        self._charge = math.nan
        self._max_voltage_v = 0.0
        self.reset_times()

    def reset_times(self) -> None:
        self._charge_received_s = -math.inf
        self._low_voltage_since_s = math.inf

    def handle_message(
        self, battery: Battery, now_s: float, parameters: ControllerParameters, *, is_armed: bool
    ) -> None:
        if 0 <= battery.charge <= 1:
            self._charge, self._charge_received_s = battery.charge, now_s
        if not _MIN_VALID_VOLTAGE_V < battery.voltage_v < math.inf:
            return
        # On the ground the battery may be replaced by one of another size.
        self._max_voltage_v = max(self._max_voltage_v if is_armed else 0.0, battery.voltage_v)
        cell_count = parameters.battery_cells or infer_cell_count(self._max_voltage_v)
        is_low = battery.voltage_v / cell_count < parameters.min_cell_voltage_v
        self._low_voltage_since_s = min(self._low_voltage_since_s, now_s) if is_low else math.inf

    def find_event(self, now_s: float, parameters: ControllerParameters) -> Reason | None:
        if self._charge < parameters.min_battery:
            return Reason(ReasonCode.BATTERY_LOW, f"battery below min_battery={parameters.min_battery:g}")
        if now_s - self._low_voltage_since_s >= _LOW_VOLTAGE_PERSISTENCE_S:
            text = f"battery below min_cell_voltage_v={parameters.min_cell_voltage_v:g}"
            return Reason(ReasonCode.BATTERY_LOW, text)
        if now_s - self._charge_received_s > _BATTERY_TIMEOUT_S:
            return Reason(ReasonCode.BATTERY_UNKNOWN, "battery charge unknown")
        return None


def infer_cell_count(voltage_v: float) -> int:
    """Return the smallest common number of lithium cells in series that can reach `voltage_v`."""
    min_count = math.ceil(voltage_v / _MAX_CELL_VOLTAGE_V)
    return next((count for count in _COMMON_CELL_COUNTS if count >= min_count), min_count)


class VehicleMonitor:
    """Checks the link, the pose, the flight mode, the battery and the RC input."""

    def __init__(self, telemetry: Telemetry, autopilot: AutopilotMonitor) -> None:
        self._telemetry = telemetry
        self._autopilot = autopilot
        self.battery = BatteryMonitor()
        # By the last heartbeat, however old.
        self.is_in_external_mode = False
        self._baseline_pulses_us: tuple[int, ...] = ()

    def handle_message(
        self, message: object, now_s: float, parameters: ControllerParameters
    ) -> Reason | None:
        """Return the event that a heartbeat raises by leaving the external control mode."""
        if isinstance(message, Battery):
            self.battery.handle_message(message, now_s, parameters, is_armed=not self.is_disarmed(now_s))
        elif isinstance(message, AutopilotState) and message.connected:
            was_in_external_mode = self.is_in_external_mode
            self.is_in_external_mode = self._autopilot.is_external_mode(message.mode)
            if was_in_external_mode and not self.is_in_external_mode:
                return Reason(ReasonCode.MODE_CHANGED, self._describe_mode(message.mode))
        return None

    def record_rc_baseline(self) -> None:
        """Record the RC channels against which the pilot's input is detected."""
        channels = self._telemetry.get_latest(RcChannels)
        self._baseline_pulses_us = channels.pulses_us if channels else ()

    def is_disarmed(self, now_s: float) -> bool:
        """Return whether vehicle disarmed. Without a link, MAVROS reports that even in flight."""
        state = self._telemetry.get_connected_state(now_s)
        return state is not None and not state.armed

    def find_pose_fault(self, now_s: float, parameters: ControllerParameters) -> Reason | None:
        """Return why the vehicle's position, attitude or velocity is unknown, or None."""
        telemetry, timeout_s = self._telemetry, parameters.input_timeout_s
        if not telemetry.get_fresh(VehiclePose, now_s, LINK_TIMEOUT_S):
            return Reason(ReasonCode.POSE_LOST, "no pose on local_position/pose")
        if not telemetry.get_fresh(VehiclePose, now_s, timeout_s):
            return Reason(ReasonCode.POSE_STALE, "local_position/pose timed out")
        if fault := telemetry.pose_monitor.find_fault(now_s, timeout_s, is_live=not parameters.dry_run):
            return fault
        if not parameters.dry_run and telemetry.get_fresh(VehicleVelocity, now_s, timeout_s) is None:
            return Reason(ReasonCode.VELOCITY_STALE, "local_position/velocity_local timed out")
        return None

    def find_events(
        self, now_s: float, parameters: ControllerParameters, pose_fault: Reason | None, *, is_engaged: bool
    ) -> Iterator[Reason | None]:
        """Yield the result of each check, causes before their consequences."""
        telemetry = self._telemetry
        state = telemetry.get_connected_state(now_s)
        # Setpoints may be lost in the same outage, and must not resume after the autopilot's timeout.
        has_link_timed_out = (
            not parameters.dry_run and now_s - telemetry.received_s > self._autopilot.max_gap_s
        )
        if state is None or has_link_timed_out:
            hint = "" if self._autopilot.profile else ": check fcu_url, tgt_system and mavros_prefix"
            yield Reason(ReasonCode.LINK_LOST, f"no link to the autopilot on state{hint}")
            return
        if state.is_in_failsafe:
            mode = self._autopilot.get_mode_name(state.mode)
            yield Reason(ReasonCode.FAILSAFE, f"autopilot failsafe in mode {mode}")
        yield pose_fault
        if not state.armed:
            yield Reason(ReasonCode.DISARMED, "vehicle disarmed")
        elif not telemetry.is_airborne(now_s, exclude_takeoff=not is_engaged):
            text = "vehicle landing" if is_engaged else "vehicle not airborne"
            yield Reason(ReasonCode.NOT_AIRBORNE, text)
        yield self.battery.find_event(now_s, parameters)
        if is_engaged:
            yield from self._find_pilot_input(parameters)
        yield from self._find_warnings(now_s)

    def find_wrong_mode(self, now_s: float) -> Reason | None:
        state = self._telemetry.get_connected_state(now_s)
        if state is None or self._autopilot.is_external_mode(state.mode):
            return None
        return Reason(ReasonCode.WRONG_MODE, self._describe_mode(state.mode))

    def _describe_mode(self, mode: str) -> str:
        profile = self._autopilot.profile
        expected_mode = profile.external_mode if profile else "GUIDED or OFFBOARD"
        return f"mode is {self._autopilot.get_mode_name(mode)}; expected {expected_mode}"

    def _find_pilot_input(self, parameters: ControllerParameters) -> Iterator[Reason]:
        channels = self._telemetry.get_latest(RcChannels)
        if channels is None:
            return
        self._baseline_pulses_us = self._baseline_pulses_us or channels.pulses_us

        def has_moved(indices: Iterable[int]) -> bool:
            return channels.has_moved(self._baseline_pulses_us, indices, parameters.stick_threshold_us)

        if has_moved(range(STICK_CHANNEL_COUNT)):
            # By default PX4 ignores the sticks in OFFBOARD. Ending the stream hands them the vehicle.
            is_takeover = self._autopilot.is_loss_action_stationary
            code = ReasonCode.PILOT_TAKEOVER if is_takeover else ReasonCode.STICK_MOVED
            yield Reason(code, "RC stick moved")
        if has_moved(self._autopilot.mode_switch_indices):
            yield Reason(ReasonCode.MODE_SWITCH_MOVED, "RC mode switch moved")

    def _find_warnings(self, now_s: float) -> Iterator[Reason | None]:
        pose_monitor = self._telemetry.pose_monitor
        if not self._telemetry.get_fresh(RcChannels, now_s, _RC_TIMEOUT_S):
            yield Reason(ReasonCode.RC_UNAVAILABLE, "no valid rc/in: sticks cannot disengage")
        if abs(pose_monitor.pose_age_s + pose_monitor.clock_offset_s) > _MAX_CLOCK_OFFSET_S:
            yield Reason(ReasonCode.CLOCK_MISMATCH, "MAVROS stamps offset from the node's clock")
        if not pose_monitor.has_timesync(now_s):
            yield Reason(ReasonCode.LATENCY_UNKNOWN, "no timesync_status: link latency unknown")
        yield self._autopilot.find_rejected_stream()
