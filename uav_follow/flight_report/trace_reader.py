"""Reads a flight from the simulator's CSV trace, including one that a spreadsheet has reformatted."""

import itertools
import math
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pymap3d

from uav_follow.errors import InputError, InputFileError, create_unknown_name_error
from uav_follow.flight_report.flight import Flight, TargetObservation, TimedPosition
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.messages.estimate import PoseSource
from uav_follow.messages.follow import FollowState
from uav_follow.messages.picture import TrackState
from uav_follow.sim.vehicle.mavros import HOME_GEODETIC
from uav_follow.sources.file_io import read_csv_table

_VEHICLE_COLUMNS, _TARGET_COLUMNS = (
    ("vehicle_x", "vehicle_y", "vehicle_z"),
    ("target_x", "target_y", "target_z"),
)
_ESTIMATE_COLUMNS, _SETPOINT_COLUMNS = ("estimate_x", "estimate_y"), ("setpoint_x", "setpoint_y")
_HOME_COLUMNS = ("home_latitude_deg", "home_longitude_deg")
_REQUIRED_COLUMNS = (
    "t",
    *_VEHICLE_COLUMNS,
    *_TARGET_COLUMNS,
    *_ESTIMATE_COLUMNS,
    *_SETPOINT_COLUMNS,
    "in_view",
    "state",
)
_IN_VIEW_VALUES = {"1": "yes", "true": "yes", "yes": "yes", "0": "no", "false": "no", "no": "no"}
_MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_FOLLOW_STATES, _TRACK_STATES = (
    {state.value for state in enum_type} for enum_type in (FollowState, TrackState)
)
_SAMPLE_ROW_COUNT = 200
# Detects a spreadsheet that read the decimal point as a thousands separator: 1.234 m as 1234 m.
_MAX_SPEED_MPS = 200.0
_MAX_MAGNITUDE = 1e10


def read_trace(path: Path) -> Flight:
    header, rows = read_csv_table(
        path, _is_header, ",".join(_REQUIRED_COLUMNS[:4]) + ", from `uav-follow simulate --trace`"
    )
    header = _normalize_names(header)
    if missing := [name for name in _REQUIRED_COLUMNS if name not in header]:
        raise InputFileError(f"{path}: the trace has no column {', '.join(missing)}")
    first_rows = list(itertools.islice(rows, _SAMPLE_ROW_COUNT))
    if len(first_rows) < 2:
        raise InputFileError(f"{path}: a trace needs at least two rows below its header")
    # One quoted 1,234 is ambiguous, but a file uses one decimal separator throughout.
    separators = [
        separator
        for _, cells in first_rows
        for cell in cells
        for separator in re.findall(r"\d([.,])\d+$", cell)
    ]
    builder = _FlightBuilder(path.name, has_decimal_commas=separators.count(",") > separators.count("."))
    for line, cells in itertools.chain(first_rows, rows):
        try:
            builder.add_row(dict(itertools.zip_longest(header, cells, fillvalue="")))
        except InputError as error:
            raise InputFileError(f"{path}:{line}: {error}") from error
    return builder.build_flight()


def _is_header(names: list[str]) -> bool:
    return len(set(_normalize_names(names)) & set(_REQUIRED_COLUMNS)) >= 3


def _normalize_names(names: list[str]) -> list[str]:
    return [name.replace(" ", "_") for name in names]


class _FlightBuilder:
    def __init__(self, name: str, *, has_decimal_commas: bool) -> None:
        self._flight = Flight(name, home=TimedPosition(0.0, 0.0, 0.0, 0.0), pose_source=PoseSource.SIMULATED)
        self._home_geodetic = HOME_GEODETIC
        self._decimal_separator, self._thousands_separator = (",", ".") if has_decimal_commas else (".", ",")
        self._grouped_pattern = re.compile(
            rf"-?\d{{1,3}}([{self._thousands_separator} ]\d{{3}})+[{self._decimal_separator}]\d+"
        )

    def add_row(self, row: dict[str, str]) -> None:
        flight, time_s = self._flight, self._parse_number(row, "t")
        self._add_vehicle_position(
            TimedPosition(time_s, *(self._parse_number(row, name) for name in _VEHICLE_COLUMNS))
        )
        flight.ground_truth.append(
            TimedPosition(time_s, *(self._parse_number(row, name) for name in _TARGET_COLUMNS))
        )
        flight.controller.record_state(
            time_s, _parse_choice(row, "state", _FOLLOW_STATES), row.get("reason", "")
        )
        if mode := row.get("mode"):
            flight.mode.record_state(time_s, mode)
        track_state = row.get("track_state") and _parse_choice(row, "track_state", _TRACK_STATES)
        if track_state:
            flight.tracker.record_state(time_s, track_state)
        if row["in_view"].lower() not in _IN_VIEW_VALUES:
            row["in_view"] = f"{self._parse_number(row, 'in_view'):g}"
        in_view = _IN_VIEW_VALUES[_parse_choice(row, "in_view", _IN_VIEW_VALUES)]
        # A frame that the tracker skipped has no `track_state`, and inherits the previous one.
        spans = flight.tracker.spans
        is_idle = spans[-1].value == TrackState.IDLE if spans else "track_state" in row
        flight.in_view.record_state(time_s, "" if is_idle else in_view)
        if (estimate := self._parse_pair(row, _ESTIMATE_COLUMNS)) and track_state in (
            None,
            TrackState.TRACKING,
        ):
            flight.observations.append(TargetObservation(time_s, *estimate, selection=1))
        if setpoint := self._parse_pair(row, _SETPOINT_COLUMNS):
            flight.record_setpoint(time_s, *setpoint)
        if home_deg := self._parse_pair(row, _HOME_COLUMNS):
            if abs(home_deg[0]) > 90 or abs(home_deg[1]) > 180:
                raise InputFileError(f"home is at {home_deg}; expected a latitude and a longitude in degrees")
            self._home_geodetic = (*home_deg, HOME_GEODETIC[2])
        if _has_value(row, "delay_s"):
            flight.latencies_s.setdefault("position", []).append((time_s, self._parse_number(row, "delay_s")))

    def build_flight(self) -> Flight:
        flight = self._flight
        flight.finalize(flight.vehicle[-1].time_s)
        flight.anchor = GeoAnchor(np.zeros(3), *self._home_geodetic)
        if flight.observations:
            east_m, north_m = np.array(
                [(observation.east_m, observation.north_m) for observation in flight.observations]
            ).T
            latitudes_deg, longitudes_deg, _ = pymap3d.enu2geodetic(
                east_m, north_m, 0.0, *self._home_geodetic
            )
            degrees = np.column_stack([latitudes_deg, longitudes_deg]).tolist()
            flight.observations = [
                observation._replace(latitude_deg=latitude_deg, longitude_deg=longitude_deg)
                for observation, (latitude_deg, longitude_deg) in zip(
                    flight.observations, degrees, strict=True
                )
            ]
        return flight

    def _add_vehicle_position(self, position: TimedPosition) -> None:
        if position.time_s < 0:
            raise InputFileError(f"t={position.time_s:g}; expected 0 or more")
        for previous in self._flight.vehicle[-1:]:
            if position.time_s < previous.time_s:
                raise InputFileError(
                    f"t decreases from {previous.time_s:g} to {position.time_s:g}; sort the rows by t"
                )
            step_m = math.dist(position[1:], previous[1:])
            if step_m > _MAX_SPEED_MPS * max(position.time_s - previous.time_s, 1.0):
                raise InputFileError(
                    f"the vehicle jumps by {step_m:.0f} m; check for lost decimal separators"
                )
        self._flight.vehicle.append(position)

    def _parse_pair(self, row: dict[str, str], names: tuple[str, str]) -> tuple[float, float] | None:
        is_given = _has_value(row, names[0]) or _has_value(row, names[1])
        return (self._parse_number(row, names[0]), self._parse_number(row, names[1])) if is_given else None

    def _parse_number(self, row: dict[str, str], name: str) -> float:
        text = row[name].replace("\N{MINUS SIGN}", "-")
        if (self._thousands_separator in text or " " in text) and self._grouped_pattern.fullmatch(text):
            text = text.replace(self._thousands_separator, "").replace(" ", "")
        try:
            number = math.nan if self._thousands_separator in text else float(text.replace(",", "."))
        except ValueError:
            number = math.nan
        if not abs(number) < _MAX_MAGNITUDE:
            raise InputFileError(
                f"{name} must be a number such as 12{self._decimal_separator}5, not {row[name]!r:.40}"
            )
        return number


def _has_value(row: dict[str, str], name: str) -> bool:
    return row.get(name, "").lower() not in _MISSING_VALUES


def _parse_choice(row: dict[str, str], name: str, choices: Collection[str]) -> str:
    value = row[name].lower()
    if value not in choices:
        raise create_unknown_name_error(name, row[name][:40], choices)
    return value
