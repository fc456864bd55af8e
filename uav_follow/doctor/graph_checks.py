"""Checks of a running graph and its vehicle, based on a few seconds of received messages."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from uav_follow.control.autopilot_monitor import AutopilotMonitor
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.vehicle_monitor import infer_cell_count
from uav_follow.doctor.autopilot_parameters import (
    RANGEFINDER_PARAMETERS,
    Rule,
    check_parameters,
    create_rules,
    has_rangefinder,
)
from uav_follow.doctor.finding import Finding, create_failure, create_pass, create_warning
from uav_follow.errors import InputError
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages import vehicle
from uav_follow.messages.cache import LatestMessageCache
from uav_follow.messages.estimate import Calibration, TargetEstimate, Transform
from uav_follow.messages.picture import Frame
from uav_follow.messages.vehicle import (
    AutopilotParameter,
    AutopilotState,
    ParameterRequest,
    TimesyncStatus,
    VehiclePose,
)


@dataclass
class GraphSnapshot:
    """Message counts, latencies and latest messages by type, and the TF tree."""

    duration_s: float
    limits: ControllerParameters = field(default_factory=ControllerParameters)
    # The resolved topic name of each message type.
    topics: dict[type, str] = field(default_factory=dict)
    counts: Counter[type] = field(default_factory=Counter)
    cache: LatestMessageCache = field(default_factory=LatestMessageCache)
    # Time of receipt minus stamp; for TimesyncStatus, the round-trip time.
    latencies_s: defaultdict[type, list[float]] = field(default_factory=lambda: defaultdict(list))
    # Each TF frame's parents.
    parents: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    autopilot: AutopilotMonitor = field(default_factory=AutopilotMonitor)
    has_best_effort_images: bool = False

    def record_message(self, message: object, now_s: float) -> None:
        self.counts[type(message)] += 1
        self.cache.store_message(message, now_s)
        match message:
            case Frame() | VehiclePose():
                self.latencies_s[type(message)].append(now_s - message.stamp_s)
            case TimesyncStatus():
                self.latencies_s[TimesyncStatus].append(message.round_trip_s)
            case Transform():
                self.parents[message.child].add(message.parent)
            case AutopilotState() | AutopilotParameter():
                self.autopilot.handle_message(message)

    @property
    def parameter_rules(self) -> list[Rule]:
        return create_rules(self.autopilot.profile, self.limits) if self.autopilot.profile else []

    def create_parameter_requests(self) -> list[ParameterRequest]:
        """Return a request for each parameter that a check needs and that has not been read."""
        if self.autopilot.profile is None:
            return []
        names = (
            *self.autopilot.profile.failsafe_parameters,
            *(rule.name for rule in self.parameter_rules),
            *RANGEFINDER_PARAMETERS,
        )
        return [ParameterRequest(name) for name in names if name not in self.autopilot.parameters]

    def compute_rate_hz(self, message_type: type) -> float:
        return self.counts[message_type] / self.duration_s


_LOW_RATE_FIX = "take the vehicle outdoors for a GPS fix, and raise the link's baud rate if it is still slow"
_START_CONTROLLER_FIX = "start follow.launch.py, whose controller requests it"
# For each message type: the minimum rate in Hz, whether a lower rate is a failure, and the fix.
_RATE_REQUIREMENTS = {
    Frame: (9.0, True, "check the camera node's log, the camera's mode, and the shared memory"),
    vehicle.AutopilotState: (0.3, True, "check fcu_url, the wiring, tgt_system and mavros_prefix"),
    vehicle.VehiclePose: (14.0, True, _LOW_RATE_FIX),
    vehicle.VehicleVelocity: (14.0, True, _LOW_RATE_FIX),
    vehicle.VehicleAttitude: (14.0, True, f"{_START_CONTROLLER_FIX}, and load MAVROS's imu plugin"),
    vehicle.GlobalFix: (0.9, False, _LOW_RATE_FIX),
    vehicle.Battery: (0.3, True, "set up the autopilot's battery monitor, and check battery_id"),
    vehicle.RcChannels: (2.0, True, "switch the transmitter on; without it a moved stick cannot disengage"),
}
_MAX_ROUND_TRIP_S = 0.15
# For each message type: the finding's subject, the maximum latency in seconds, and the fix.
_LATENCY_REQUIREMENTS = {
    Frame: ("camera clock", 0.3, "its driver must stamp on this computer's clock; check use_sim_time"),
    vehicle.VehiclePose: (
        "MAVROS clock",
        0.15,
        "run MAVROS on this computer, or synchronize the two with chrony",
    ),
}
_EARLY_TOLERANCE_S = 0.02


def has_all_inputs(snapshot: GraphSnapshot) -> bool:
    """Return whether every input of the checks has been received."""
    message_types = (
        *_RATE_REQUIREMENTS,
        vehicle.TimesyncStatus,
        vehicle.Home,
        vehicle.AutopilotParameter,
        CameraModel,
        TargetEstimate,
    )
    has_mount = any(frame.endswith("camera_optical_frame") for frame in snapshot.parents)
    return has_mount and all(
        snapshot.cache.get_latest(message_type) is not None for message_type in message_types
    )


def check_vehicle(snapshot: GraphSnapshot, frame_prefix: str) -> Iterator[Finding]:
    """Yield the findings on topics, calibration, TF, clocks, sensors and autopilot parameters."""
    yield from _check_rates(snapshot)
    if snapshot.cache.get_latest(vehicle.Home) is None:
        yield create_failure(
            "topic",
            f"{snapshot.topics[vehicle.Home]} has no messages",
            "home is set at the first GPS fix or on arming",
        )
    yield _check_calibration(snapshot)
    yield _check_transforms(snapshot, frame_prefix)
    if estimate := snapshot.cache.get_latest(TargetEstimate):
        yield _check_flight_calibration(estimate.calibration)
    yield from _check_clocks(snapshot)
    yield from _check_content(snapshot)
    yield _check_rangefinder(snapshot)
    yield _check_failsafe(snapshot)
    yield from check_parameters(snapshot.parameter_rules, snapshot.autopilot.parameters)


def _check_rates(snapshot: GraphSnapshot) -> Iterator[Finding]:
    for message_type, (min_rate_hz, is_essential, fix) in _RATE_REQUIREMENTS.items():
        topic, rate_hz = snapshot.topics[message_type], snapshot.compute_rate_hz(message_type)
        if rate_hz > min_rate_hz:
            yield create_pass("topic", f"{topic} at {rate_hz:.1f} Hz")
        else:
            text = (
                f"at {rate_hz:.1f} Hz; it needs more than {min_rate_hz:g}" if rate_hz else "has no messages"
            )
            yield (create_failure if is_essential else create_warning)("topic", f"{topic} {text}", fix)


def _check_calibration(snapshot: GraphSnapshot) -> Finding:
    subject, camera, frame = (
        "calibration",
        snapshot.cache.get_latest(CameraModel),
        snapshot.cache.get_latest(Frame),
    )
    if camera is None or frame is None:
        return create_failure(
            subject,
            "no image with a valid calibration received",
            "set calibration_file or horizontal_fov_deg",
        )
    height, width = frame.image.shape[:2]
    fix = "calibrate in the mode that you fly"
    try:
        camera.scale_to(width, height)
    except InputError as error:
        return create_failure(subject, str(error), fix)
    if (camera.width, camera.height) != (width, height):
        text = f"for {camera.width} x {camera.height}, scaled to {width} x {height}: wrong if that mode crops"
        return create_warning(subject, text, fix)
    return create_pass(subject, f"{width} x {height}, matching the image")


def _check_transforms(snapshot: GraphSnapshot, frame_prefix: str) -> Finding:
    estimate = snapshot.cache.get_latest(TargetEstimate)
    if estimate is None:
        return create_failure(
            "TF", "the geolocator publishes no estimates", "start follow.launch.py with dry_run:=true"
        )
    if estimate.problem:
        return create_failure("TF", estimate.problem.text, "see docs/guides/troubleshooting.md")
    frame, root, path = f"{frame_prefix}camera_optical_frame", f"{frame_prefix}map", []
    while frame != root:
        parents = sorted(snapshot.parents.get(frame, ()))
        if len(parents) > 1:
            text = f"{frame} has several parents: {', '.join(parents)}"
            return create_warning("TF", text, "stop the other broadcaster, or set a frame_prefix")
        if not parents or frame in path:
            return create_warning(
                "TF", f"{frame} is not connected to {root}", "check broadcast_tf and frame_prefix"
            )
        path.append(frame)
        frame = parents[0]
    return create_pass("TF", " -> ".join([root, *reversed(path)]))


def _check_flight_calibration(calibration: Calibration) -> Finding:
    subject, values = "in-flight calibration", calibration.parameter_values
    if calibration.warning:
        fix = f"put these in the parameter file: {values}" if values else "correct the camera's set-up"
        return create_warning(subject, calibration.warning, fix)
    if values:
        return create_pass(subject, f"no error found; for a tight first ellipse, set {values}")
    return create_pass(subject, "nothing to correct so far; it is measured while following")


def _check_clocks(snapshot: GraphSnapshot) -> Iterator[Finding]:
    for message_type, (subject, max_latency_s, fix) in _LATENCY_REQUIREMENTS.items():
        if snapshot.latencies_s[message_type]:
            latency_s = statistics.median(snapshot.latencies_s[message_type])
            relation = "behind" if latency_s >= 0 else "ahead of"
            text = f"stamps are {abs(latency_s):.3f} s {relation} this computer"
            yield (
                create_pass(subject, text)
                if -_EARLY_TOLERANCE_S <= latency_s <= max_latency_s
                else create_failure(subject, text, fix)
            )


def _check_content(snapshot: GraphSnapshot) -> Iterator[Finding]:
    """Check messages that arrive even when their sensor is missing."""
    if (channels := snapshot.cache.get_latest(vehicle.RcChannels)) and not channels.has_signal:
        yield create_failure(
            "RC",
            "rc/in has no valid channels: sticks cannot disengage",
            "switch the transmitter on, and check the receiver",
        )
    if battery := snapshot.cache.get_latest(vehicle.Battery):
        yield _check_battery(battery, snapshot)
    if round_trips_s := snapshot.latencies_s[vehicle.TimesyncStatus]:
        round_trip_s = statistics.median(round_trips_s)
        text = f"the round trip to the autopilot takes {round_trip_s:.3f} s"
        fix = "raise the link's baud rate, and lower this computer's load"
        yield (
            create_pass("latency", text)
            if round_trip_s <= _MAX_ROUND_TRIP_S
            else create_failure("latency", text, fix)
        )
    else:
        # No rate is required: MAVROS 2.18 drops most of PX4 1.17's replies at times.
        text = f"{snapshot.topics[vehicle.TimesyncStatus]} has no messages"
        yield create_failure("latency", text, "start follow.launch.py, and load MAVROS's sys_time plugin")


def _check_battery(battery: vehicle.Battery, snapshot: GraphSnapshot) -> Finding:
    if not (0 <= battery.charge <= 1 and 0 < battery.voltage_v < math.inf):
        fix = "set up the autopilot's battery monitor with a current sensor and a capacity"
        return create_failure("battery", "the battery's charge or voltage is unknown", fix)
    limits = snapshot.limits
    cell_count = limits.battery_cells or infer_cell_count(battery.voltage_v)
    cell_voltage_v = battery.voltage_v / cell_count
    text = f"{battery.charge:.0%} and {cell_count} cells at {cell_voltage_v:.2f} V"
    if battery.charge < limits.min_battery or cell_voltage_v < limits.min_cell_voltage_v:
        return create_failure("battery", text, "charge it, or correct battery_cells and min_cell_voltage_v")
    return create_pass("battery", text)


def _check_rangefinder(snapshot: GraphSnapshot) -> Finding:
    subject, topic = "rangefinder", snapshot.topics[vehicle.GroundRange]
    reading = snapshot.cache.get_latest(vehicle.GroundRange)
    if snapshot.counts[vehicle.GroundRange] and reading and not math.isnan(reading.range_m):
        return create_pass(subject, f"{topic} reads {reading.range_m:.2f} m")
    fix = "check the sensor, rangefinder_id and rangefinder_topic, and install mavros_extras"
    if reading or has_rangefinder(snapshot.autopilot.parameters):
        return create_failure(subject, f"{topic} has no valid reading", fix)
    return create_warning(
        subject, "not detected, so ground clearance is not measured", f"if one is fitted, {fix}"
    )


def _check_failsafe(snapshot: GraphSnapshot) -> Finding:
    if problem := snapshot.autopilot.failsafe_problem:
        fix = "set it as in docs/guides/safety.md; MAVROS needs about a minute to read all parameters"
        has_failsafe_parameters = snapshot.autopilot.profile and snapshot.autopilot.parameters.keys() >= {
            *snapshot.autopilot.profile.failsafe_parameters
        }
        return (create_warning if has_failsafe_parameters else create_failure)(
            "failsafe", f"{problem}, so the speed remains capped", fix
        )
    return create_pass(
        "failsafe", f"the autopilot takes over {snapshot.autopilot.coast_s:g} s after the last setpoint"
    )
