"""The last position and trail of the selected person, and of each person who was lost earlier."""

import json
import logging
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from uav_follow.control.target_monitor import LastKnownPositionCache
from uav_follow.errors import InputError
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.messages.estimate import PoseSource, TargetEstimate, TargetFix
from uav_follow.sources.file_io import read_json_object

MAX_TRAIL_POINTS = 300
MAX_RECORDS = 20
_MIN_TRAIL_STEP_M = 1.0
# A person who was measured more recently than this counts as visible.
MAX_VISIBLE_AGE_S = 1.0
_MAX_STORED_AGE_S = 72 * 3600.0

_log = logging.getLogger(__name__)


class Trail:
    """A path on the map. Its older half is decimated whenever it exceeds `MAX_TRAIL_POINTS`."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float]] = []

    def add_point(self, east_m: float, north_m: float) -> None:
        is_near = self.points and math.dist(self.points[-1], (east_m, north_m)) < _MIN_TRAIL_STEP_M
        if is_near or not math.isfinite(east_m + north_m):
            return
        self.points.append((round(east_m, 1), round(north_m, 1)))
        if len(self.points) > MAX_TRAIL_POINTS:
            del self.points[1 : MAX_TRAIL_POINTS // 2 : 2]


@dataclass(eq=False)
class PositionRecord:
    """Where one selection was last measured."""

    number: int
    # On the clock of the log's caller.
    seen_s: float = 0.0
    # East and north in the `map` of the run that measured it, as is `trail`.
    position: tuple[float, float] = (0.0, 0.0)
    coordinates_deg: tuple[float, float] | None = None
    # The 95% confidence radius; None for an assumed pose.
    radius_m: float | None = None
    speed_mps: float = 0.0
    trail: Trail = field(default_factory=Trail)
    is_from_earlier_run: bool = False

    def compute_map_offset(self, anchor: GeoAnchor | None) -> tuple[float, float] | None:
        """Return the shift from this record's `map` to the current one, or None if it is unknown."""
        if not self.is_from_earlier_run:
            return 0.0, 0.0
        if not (anchor and self.coordinates_deg):
            return None
        east_m, north_m = anchor.to_east_north(*self.coordinates_deg)
        return east_m - self.position[0], north_m - self.position[1]


class PositionLog:
    """Keeps a record for each selection that ended while its person was not visible, and for the latest.

    Records with coordinates are restored from `PREFIX.SOURCE.json`, so that a simulated position never
    appears in a real flight. Without `file_prefix` nothing is stored.
    """

    def __init__(self, file_prefix: Path | None = None, now_s: float = 0.0) -> None:
        self._file_prefix = file_prefix
        self._selection: int | None = None
        self._last_known = LastKnownPositionCache()
        # In the order of their selection.
        self.records: list[PositionRecord] = []
        # The record of the selection in force, once it has a measurement.
        self.current: PositionRecord | None = None
        # A record whose person was visible when the operator deselected them.
        self._replaceable: PositionRecord | None = None
        self._restore_records(PoseSource.MEASURED, now_s)

    @property
    def path(self) -> Path | None:
        return self._file_prefix and Path(f"{self._file_prefix}.{self.pose_source.value}.json")

    def handle_message(self, message: TargetEstimate | TargetFix, now_s: float) -> None:
        if isinstance(message, TargetEstimate):
            self._handle_estimate(message, now_s)
        self._last_known.handle_message(message, now_s)
        if (record := self.current) and (best := self._last_known.best_record):
            east_m, north_m = best.estimate.position_enu[:2].tolist()
            fix = best.fix if best.fix and math.isfinite(best.fix.latitude_deg + best.radius_m) else None
            self.has_unsaved_changes |= best.received_s != record.seen_s or not record.coordinates_deg
            record.seen_s, record.position = best.received_s, (east_m, north_m)
            record.coordinates_deg = (fix.latitude_deg, fix.longitude_deg) if fix else None
            record.radius_m = None if self.pose_source is PoseSource.ASSUMED else best.radius_m
            record.speed_mps = math.hypot(*best.estimate.velocity_enu[:2])
            record.trail.add_point(east_m, north_m)

    def remove_record(self, number: int) -> None:
        """Delete an earlier selection's record."""
        self.records = [
            record for record in self.records if record is self.current or record.number != number
        ]
        self.has_unsaved_changes = True

    def serialize_records(self, now_s: float) -> str:
        """Return the content of the file at `path`."""
        self.has_unsaved_changes = False
        people = [
            {
                "number": record.number,
                "unix_s": time.time() - (now_s - record.seen_s),
                "coordinates_deg": record.coordinates_deg,
                "radius_m": record.radius_m,
                "trail_m": (np.reshape(record.trail.points, (-1, 2)) - record.position).round(1).tolist(),
            }
            for record in self.records
            if record.coordinates_deg
        ]
        return json.dumps({"people": people})

    def _handle_estimate(self, estimate: TargetEstimate, now_s: float) -> None:
        if estimate.pose_source is not self.pose_source:
            self._restore_records(estimate.pose_source, now_s)
        if estimate.selection != self._selection:
            if self.current and now_s - self.current.seen_s <= MAX_VISIBLE_AGE_S:
                self._replaceable = self.current
            self._selection, self.current = estimate.selection, None
            self._last_known = LastKnownPositionCache()
        if estimate.has_measurement and self.current is None:
            kept = [record for record in self.records if record is not self._replaceable]
            self.current = PositionRecord(1 + max((record.number for record in kept), default=0))
            self.records = [*kept, self.current][-MAX_RECORDS:]

    def _restore_records(self, pose_source: PoseSource, now_s: float) -> None:
        self.pose_source = pose_source
        self.records, self.current = [], None
        self.has_unsaved_changes = False
        if not (self.path and self.path.is_file()):
            return
        try:
            records = [_parse_record(entry, now_s) for entry in read_json_object(self.path)["people"]]
        except (InputError, LookupError, TypeError, ValueError) as error:
            _log.warning("the last positions in %s are not restored: %r", self.path, error)
            return
        self.records = [record for record in records if now_s - record.seen_s < _MAX_STORED_AGE_S]
        self.has_unsaved_changes = len(self.records) < len(records)


def _parse_record(entry: dict[str, Any], now_s: float) -> PositionRecord:
    latitude_deg, longitude_deg = map(float, entry["coordinates_deg"])
    record = PositionRecord(
        int(entry["number"]),
        seen_s=now_s - (time.time() - entry["unix_s"]),
        coordinates_deg=(latitude_deg, longitude_deg),
        radius_m=entry["radius_m"] and float(entry["radius_m"]),
        is_from_earlier_run=True,
    )
    for east_m, north_m in entry["trail_m"]:
        record.trail.add_point(float(east_m), float(north_m))
    return record
