"""A video's telemetry log, independent of its file format."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymap3d

from uav_follow.errors import InputFileError, ParameterError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.geodesy import GeoAnchor

_MIN_COORDINATE_DECIMALS = 4
# The valid range of each field of an entry.
_LIMITS = {
    "time_s": (-1e6, 1e6),
    "latitude_deg": (-90.0, 90.0),
    "longitude_deg": (-180.0, 180.0),
    "height_m": (-5000.0, 12000.0),
    "altitude_m": (-5000.0, 12000.0),
    "pitch_deg": (-180.0, 180.0),
    "heading_deg": (-360.0, 360.0),
    "roll_deg": (-180.0, 180.0),
    "focal_ratio": (0.04, 1000.0),
}


class TelemetryEntry(NamedTuple):
    """One entry of a log. An unknown value is NaN."""

    line_number: int
    # On the video's clock, which starts at its first frame.
    time_s: float
    latitude_deg: float
    longitude_deg: float
    # The number of decimals with which the coordinates are written.
    coordinate_decimals: int
    # Above the take-off point, and above an unknown datum.
    height_m: float = math.nan
    altitude_m: float = math.nan
    # The camera's attitude: below the horizon, clockwise from north, and clockwise from behind.
    pitch_deg: float = math.nan
    heading_deg: float = math.nan
    roll_deg: float = math.nan
    # The focal length divided by the image's longer side.
    focal_ratio: float = math.nan
    date: datetime | None = None


@dataclass(frozen=True, eq=False)
class TelemetryLog:
    """The columns of a log's entries, as `TelemetryEntry` defines them, in order of time."""

    name: str
    time_s: Array
    latitude_deg: Array
    longitude_deg: Array
    # Above the take-off point if `is_height_relative`, and otherwise above an unknown datum.
    height_m: Array
    is_height_relative: bool
    pitch_deg: Array
    heading_deg: Array
    roll_deg: Array
    focal_ratio: Array
    coordinate_step_deg: float
    # The date at `time_s` = 0, if known: by the drone's clock, which has no zone, and since the Unix epoch.
    local_start: datetime | None = None
    start_unix_s: float = math.nan
    is_simulated: bool = False
    # The video may start up to this long after `time_s` = 0, because it is shorter than the log.
    max_trim_s: float = 0.0

    @cached_property
    def period_s(self) -> float:
        """The median interval between entries."""
        return float(np.median(np.diff(self.time_s))) if len(self.time_s) > 1 else 1.0

    @cached_property
    def origin(self) -> GeoAnchor:
        """The origin of ENU: the first position, at the height 0."""
        index = int(np.isfinite(self.latitude_deg).argmax())
        return GeoAnchor(np.zeros(3), float(self.latitude_deg[index]), float(self.longitude_deg[index]), 0.0)

    @property
    def positions_m(self) -> tuple[Array, Array]:
        """Each entry's east and north."""
        origin = self.origin.latitude_deg, self.origin.longitude_deg, 0.0
        east_m, north_m, _ = pymap3d.geodetic2enu(self.latitude_deg, self.longitude_deg, 0.0, *origin)
        return np.atleast_1d(east_m), np.atleast_1d(north_m)

    def shift_clock(self, start_s: float) -> "TelemetryLog":
        """Return the log on a clock that is 0 at `start_s`."""
        local_start = self.local_start and self.local_start + timedelta(seconds=start_s)
        return replace(
            self,
            time_s=self.time_s - start_s,
            local_start=local_start,
            start_unix_s=self.start_unix_s + start_s,
        )

    def apply_utc_offset(self, offset_hours: float) -> "TelemetryLog":
        """Return the log with the UTC time that follows from its local time."""
        if not (self.local_start and -12 <= offset_hours <= 14):
            raise ParameterError(
                f"UTC offset {offset_hours:g}; expected -12 to 14 hours, and a log with dates"
            )
        zone = timezone(timedelta(hours=offset_hours))
        return replace(self, start_unix_s=self.local_start.replace(tzinfo=zone).timestamp())


def has_values(column: Array) -> bool:
    return bool(np.isfinite(column).any())


def count_decimals(*numbers: str) -> int:
    return max(len(number.partition(".")[2]) for number in numbers)


def build_log(name: str, entries: Iterable[TelemetryEntry], *, is_simulated: bool = False) -> TelemetryLog:
    """Validate `entries` of the file `name`. Of entries with the same time, the first is kept."""
    entries = list(entries)
    if not entries:
        raise InputFileError(f"{name}: the telemetry has no entries")
    columns = {field: np.array([getattr(entry, field) for entry in entries], float) for field in _LIMITS}
    for field, (low, high) in _LIMITS.items():
        for index in np.flatnonzero((columns[field] < low) | (columns[field] > high))[:1]:
            raise InputFileError(
                f"{name}:{entries[index].line_number}: {field}={columns[field][index]:g}; "
                f"expected {low:g} to {high:g}"
            )
    for index in np.flatnonzero(np.diff(columns["time_s"]) < 0)[:1]:
        raise InputFileError(
            f"{name}:{entries[index + 1].line_number}: the time decreases from "
            f"{entries[index].time_s:g} s to {entries[index + 1].time_s:g} s"
        )
    first_indices = np.unique(columns["time_s"], return_index=True)[1]
    columns = {field: column[first_indices] for field, column in columns.items()}
    decimals = _validate_coordinates(name, columns, max(entry.coordinate_decimals for entry in entries))
    _normalize_attitude(columns)
    altitudes_m = columns.pop("altitude_m")
    is_height_relative = has_values(columns["height_m"])
    if not is_height_relative:
        columns["height_m"] = altitudes_m
    start = next((entry.date - timedelta(seconds=entry.time_s) for entry in entries if entry.date), None)
    return TelemetryLog(
        name=name,
        is_height_relative=is_height_relative,
        coordinate_step_deg=10.0**-decimals,
        local_start=start if start and not start.tzinfo else None,
        start_unix_s=start.timestamp() if start and start.tzinfo else math.nan,
        is_simulated=is_simulated,
        **columns,
    )


def _validate_coordinates(name: str, columns: dict[str, Array], decimals: int) -> int:
    """Replace the coordinates of entries without a fix by NaN, and return the number of decimals."""
    latitudes_deg, longitudes_deg = columns["latitude_deg"], columns["longitude_deg"]
    has_fix = np.isfinite(latitudes_deg + longitudes_deg) & ((latitudes_deg != 0) | (longitudes_deg != 0))
    if not has_fix.any():
        raise InputFileError(f"{name}: no entry has a GPS position; the drone had no fix")
    latitudes_deg[~has_fix] = longitudes_deg[~has_fix] = math.nan
    is_moving = np.ptp(latitudes_deg[has_fix]) + np.ptp(longitudes_deg[has_fix]) > 0
    if decimals < _MIN_COORDINATE_DECIMALS and is_moving:
        raise InputFileError(
            f"{name}: the coordinates have {decimals} decimals; expected at least {_MIN_COORDINATE_DECIMALS}"
        )
    return max(decimals, _MIN_COORDINATE_DECIMALS)


def _normalize_attitude(columns: dict[str, Array]) -> None:
    """Remove the roll of 180 degrees that Euler angles have once the camera pitches past the nadir."""
    is_flipped = (np.abs(columns["roll_deg"]) > 90) & (columns["pitch_deg"] > 60)
    columns["pitch_deg"][is_flipped] = 180 - columns["pitch_deg"][is_flipped]
    columns["heading_deg"][is_flipped] += 180
    columns["roll_deg"][is_flipped] -= np.copysign(180, columns["roll_deg"][is_flipped])
