"""Reads a flight from a bag, without ROS and without decoding images."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from uav_follow.errors import InputFileError
from uav_follow.flight_report.flight import Flight, TargetObservation, TimedPosition
from uav_follow.flight_report.operator_log import OperatorLog
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.planar import SIGMAS_95, compute_major_sigma
from uav_follow.messages.estimate import PoseSource
from uav_follow.messages.picture import TrackState
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.reader import Bag, BagRecord

# Some topic is published every second, so a longer gap is a clock jump, as at the first GPS fix.
_MIN_CLOCK_JUMP_S = 60.0
# A simulated clock, and that of a computer without a real-time clock, start near 1970.
_MIN_UNIX_TIME_S = 1e9
# A larger apparent latency means that the frame was stamped on another clock.
_MAX_LATENCY_S = 10.0
# In a dry run every setpoint starts at the vehicle, so the commanded velocity is integrated for this long.
OPEN_LOOP_SEGMENT_S = 5.0
_POSE_SOURCES = {source.value: source for source in PoseSource}


def read_bag(path: Path) -> Flight:
    bag = Bag(path, dict.fromkeys(layout.SCENE_TYPES, ""))
    if not bag.topics_by_role.keys() & {layout.BOX, layout.ESTIMATE, layout.STATUS}:
        raise InputFileError(f"{bag.path}: the bag has no uav_follow topics; record one with record:=DIR")
    builder = _FlightBuilder(bag.path.resolve().name, bag.custom_data.parameters)
    for record in tqdm(
        bag.read_records(builder.handlers), unit=" messages", delay=1, leave=False, disable=None
    ):
        try:
            builder.add_record(record)
        except AttributeError as error:
            raise InputFileError(
                f"{bag.path}: {record.role} has an incompatible definition: {error}"
            ) from error
    flight = builder.build_flight()
    if bag.custom_data.parameters.get("listen_only"):
        flight.notes.append("This is a replay: the controller commanded nothing.")
        # Older bags have no `pose_source`, but a measured position is never exactly constant.
        is_stationary = len({position[1:] for position in flight.vehicle}) == 1
        if is_stationary and flight.pose_source is PoseSource.MEASURED:
            flight.pose_source = PoseSource.ASSUMED
    elif bag.custom_data.parameters.get("dry_run"):
        flight.notes.append("This is a dry run: the pilot flew, and the controller commanded nothing.")
    if flight.pose_source is PoseSource.ASSUMED:
        flight.notes.append("Any motion of the camera appears as motion of the person.")
        flight.observations[:] = [entry._replace(radius_m=math.nan) for entry in flight.observations]
    return flight


class _FlightBuilder:
    """Accumulates bag records into a `Flight`, on a time axis without clock jumps."""

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        latencies_s: dict[str, list[tuple[float, float]]] = {"box": [], "position": [], "decision": []}
        self._flight = Flight(name, latencies_s=latencies_s, parameters=parameters)
        self._operator_log = OperatorLog(self._flight)
        self._is_open_loop = not parameters.get("as_flown")
        self._commanded_path: list[TimedPosition] = []
        self._time_s = 0.0
        self._clock_s = math.nan
        # A fix and its estimate share a stamp, and may come in either order.
        self._fixes: dict[float, dict[str, Any]] = {}
        self._observation_stamps_s: list[float] = []
        self.handlers: dict[str, Callable[[BagRecord], object]] = {
            layout.BOX: self._handle_box,
            layout.ESTIMATE: self._handle_estimate,
            layout.TARGET_FIX: self._handle_fix,
            layout.STATUS: self._handle_status,
            layout.REQUESTS: lambda record: self._operator_log.add_request(self._time_s, record.message),
            layout.SETPOINT: self._handle_setpoint,
            layout.DRY_RUN_SETPOINT: self._handle_dry_run_setpoint,
            layout.PLAN: self._handle_plan,
            layout.POSE: self._handle_pose,
            layout.HOME: self._handle_home,
            layout.STATE: self._handle_state,
            layout.LATENCY: lambda record: self._record_latency("decision", record.message.data),
        }

    def add_record(self, record: BagRecord) -> None:
        flight = self._flight
        step_s, self._clock_s = record.time_s - self._clock_s, record.time_s
        if 0 <= step_s < _MIN_CLOCK_JUMP_S:
            self._time_s += step_s
        elif abs(step_s) > 1 and self._time_s:
            flight.notes.append(f"The clock jumped by {step_s:+.0f} s, {self._time_s:.0f} s into the flight.")
        if math.isnan(flight.started_unix_s) and record.time_s > _MIN_UNIX_TIME_S:
            flight.started_unix_s = record.time_s - self._time_s
        self.handlers[record.role](record)

    def build_flight(self) -> Flight:
        flight = self._flight
        flight.finalize(self._time_s)
        flight.latencies_s = {
            step: latencies_s for step, latencies_s in flight.latencies_s.items() if latencies_s
        }
        for index, stamp_s in enumerate(self._observation_stamps_s):
            if fix := self._fixes.get(stamp_s):
                flight.observations[index] = flight.observations[index]._replace(**fix)
        return flight

    def _handle_box(self, record: BagRecord) -> None:
        state = record.message.state
        self._flight.tracker.record_state(self._time_s, state)
        in_view = "" if state == TrackState.IDLE else "yes" if state == TrackState.TRACKING else "no"
        self._flight.in_view.record_state(self._time_s, in_view)
        self._record_latency("box", record.time_s - record.stamp_s)

    def _handle_estimate(self, record: BagRecord) -> None:
        estimate, latency_s = record.message, record.time_s - record.stamp_s
        self._record_latency("position", latency_s)
        source = _POSE_SOURCES.get(getattr(estimate, "pose_source", ""))
        self._flight.pose_source = source or self._flight.pose_source
        position = self._convert_point(estimate.position)
        if (
            position
            and estimate.valid
            and estimate.track_state == TrackState.TRACKING
            and estimate.unseen_s <= 0
        ):
            has_unix_time = record.time_s > _MIN_UNIX_TIME_S
            captured_s = record.stamp_s if abs(latency_s) < _MAX_LATENCY_S else record.time_s
            self._observation_stamps_s.append(record.stamp_s)
            self._flight.observations.append(
                TargetObservation(
                    *position[:3],
                    estimate.selection,
                    radius_m=SIGMAS_95 * compute_major_sigma(estimate.covariance.reshape(6, 6)),
                    unix_s=captured_s if has_unix_time else math.nan,
                )
            )

    def _handle_fix(self, record: BagRecord) -> None:
        fix = record.message
        if abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180:
            self._fixes[record.stamp_s] = fields = {
                "latitude_deg": fix.latitude,
                "longitude_deg": fix.longitude,
                "ellipsoid_height_m": fix.altitude,
            }
            # Unlike the estimate's, this covariance includes the vehicle's GPS error.
            if sigma_m := compute_major_sigma(fix.position_covariance.reshape(3, 3)):
                fields["radius_m"] = SIGMAS_95 * sigma_m

    def _handle_status(self, record: BagRecord) -> None:
        status = record.message
        # Older bags have no `reasons` field.
        codes = tuple(reason.code for reason in getattr(status, "reasons", ()))
        self._flight.controller.record_state(self._time_s, status.state, status.reason, codes)

    def _handle_setpoint(self, record: BagRecord) -> None:
        if position := self._convert_point(record.message.position):
            self._flight.record_setpoint(*position[:3])

    def _handle_dry_run_setpoint(self, record: BagRecord) -> None:
        self._handle_setpoint(record)
        setpoint, path = record.message, self._commanded_path
        position, velocity = map(self._convert_point, (setpoint.position, setpoint.velocity))
        if not (position and velocity and self._flight.is_following):
            self._commanded_path = []
        elif not path or (self._is_open_loop and self._time_s - path[0].time_s > OPEN_LOOP_SEGMENT_S):
            self._commanded_path = [position]
            self._flight.commanded_paths.append(self._commanded_path)
        elif self._is_open_loop:
            step_s = self._time_s - path[-1].time_s
            path.append(TimedPosition(self._time_s, *np.add(path[-1][1:], np.multiply(velocity[1:], step_s))))
        else:
            path.append(position)

    def _handle_plan(self, record: BagRecord) -> None:
        self._operator_log.add_plan(self._time_s, record.message)
        self._flight.geofence_radius_m = record.message.fence_radius_m

    def _handle_pose(self, record: BagRecord) -> None:
        if position := self._convert_point(record.message.pose.position):
            self._flight.vehicle.append(position)

    def _handle_home(self, record: BagRecord) -> None:
        if home := self._convert_point(record.message.position):
            geo = record.message.geo
            anchor = GeoAnchor(np.array(home[1:]), geo.latitude, geo.longitude, geo.altitude)
            self._flight.home, self._flight.anchor = home, anchor if anchor.is_valid() else None

    def _handle_state(self, record: BagRecord) -> None:
        state = record.message
        mode = (state.mode if state.armed else "disarmed") if state.connected else "no link"
        self._flight.mode.record_state(self._time_s, mode)

    def _record_latency(self, step: str, latency_s: float) -> None:
        if 0 <= latency_s < _MAX_LATENCY_S:
            self._flight.latencies_s[step].append((self._time_s, latency_s))

    def _convert_point(self, point: Any) -> TimedPosition | None:
        is_finite = math.isfinite(point.x + point.y + point.z)
        return TimedPosition(self._time_s, point.x, point.y, point.z) if is_finite else None
