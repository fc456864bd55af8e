"""The report's model of a flight, and its summary metrics.

Times are from the start of the input, and positions are in `map`. An unavailable metric is NaN.
"""

import math
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.messages.estimate import PoseSource
from uav_follow.messages.follow import FollowState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.sim.flight_metrics import compute_hover_fraction

# Every state is published at 1 Hz or faster. After this timeout, its last value no longer counts.
STATE_TIMEOUT_S = 3.0
# A longer gap between observations starts a new track segment.
_MAX_OBSERVATION_GAP_S = 1.0
# A setpoint that was constant for longer counts as hovering.
_MAX_SETPOINT_GAP_S = 0.5
_STATIONARY_STATES = (FollowState.DISENGAGED, FollowState.HOVERING)


@dataclass
class Span:
    """An interval with one state and one reason."""

    start_s: float
    end_s: float
    value: str
    reason: str = ""

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


class Timeline:
    """A state over time. Intervals in which its source timed out have no span."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._key: Hashable = None

    def record_state(
        self, time_s: float, value: str, reason: str = "", reason_codes: tuple[str, ...] = ()
    ) -> None:
        """Extend the last span, or start a new one if `value` or the reason's identity has changed."""
        previous_key, self._key = self._key, (value, _identify_reason(reason, reason_codes))
        if self.spans and time_s - self.spans[-1].end_s <= STATE_TIMEOUT_S:
            self.spans[-1].end_s = time_s
            if self._key == previous_key:
                return
        self.spans.append(Span(time_s, time_s, value, reason))

    def finalize(self, end_s: float) -> None:
        if self.spans and end_s - self.spans[-1].end_s <= STATE_TIMEOUT_S:
            self.spans[-1].end_s = end_s

    def sum_duration_s(self, *values: str) -> float:
        return sum(span.duration_s for span in self.spans if span.value in values)


def _identify_reason(text: str, codes: tuple[str, ...]) -> Hashable:
    """Return a key that is equal for reasons that differ only in their measured values.

    Traces and older bags have no codes, so their key is the text without its numbers.
    """
    return codes if codes and ReasonCode.UNKNOWN not in codes else re.sub(r"[-\d.]+", "", text)


class TimedPosition(NamedTuple):
    time_s: float
    east_m: float
    north_m: float
    up_m: float


class TargetObservation(NamedTuple):
    """A target position that was measured in its own frame, not predicted. Unknown values are NaN."""

    time_s: float
    east_m: float
    north_m: float
    selection: int
    latitude_deg: float = math.nan
    longitude_deg: float = math.nan
    ellipsoid_height_m: float = math.nan
    # The 95% confidence radius.
    radius_m: float = math.nan
    unix_s: float = math.nan


@dataclass
class Flight:
    """Everything that a bag or a trace records about one flight."""

    name: str
    duration_s: float = 0.0
    started_unix_s: float = math.nan
    controller: Timeline = field(default_factory=Timeline)
    tracker: Timeline = field(default_factory=Timeline)
    mode: Timeline = field(default_factory=Timeline)
    # "yes" or "no", while a person is selected.
    in_view: Timeline = field(default_factory=Timeline)
    # The time and the description of each operator request.
    requests: list[tuple[float, str]] = field(default_factory=list)
    vehicle: list[TimedPosition] = field(default_factory=list)
    observations: list[TargetObservation] = field(default_factory=list)
    # The target's true path, which only a simulation has.
    ground_truth: list[TimedPosition] = field(default_factory=list)
    home: TimedPosition | None = None
    # Home with its coordinates, if it has any.
    anchor: GeoAnchor | None = None
    pose_source: PoseSource = PoseSource.MEASURED
    # The nodes' parameters at the start, which only a bag has.
    parameters: dict[str, object] = field(default_factory=dict)
    # The time and the description of each change of the controller's parameters.
    parameter_changes: list[tuple[float, str]] = field(default_factory=list)
    # Segments of the path that a replay or a dry run would have commanded.
    commanded_paths: list[list[TimedPosition]] = field(default_factory=list)
    geofence_radius_m: float = math.nan
    # (time, latency since capture) samples for each pipeline step, in pipeline order.
    latencies_s: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    # Warnings about the input, for the top of the page.
    notes: list[str] = field(default_factory=list)
    # The time for which the horizontal setpoint moved while following.
    moving_s: float = 0.0
    _setpoint: tuple[float, float] | None = None
    _setpoint_changed_s: float = -math.inf
    _setpoint_sent_s: float = -math.inf

    @property
    def is_following(self) -> bool:
        """Whether the controller's last recorded state is an engaged one."""
        return bool(self.controller.spans) and self.controller.spans[-1].value != FollowState.DISENGAGED

    def record_setpoint(self, time_s: float, east_m: float, north_m: float) -> None:
        spans = self.controller.spans
        if self._setpoint != (east_m, north_m):
            if self._setpoint and spans and spans[-1].value not in _STATIONARY_STATES:
                steps_s = time_s - self._setpoint_changed_s, time_s - self._setpoint_sent_s
                self.moving_s += next((step_s for step_s in steps_s if step_s < _MAX_SETPOINT_GAP_S), 0.0)
            self._setpoint, self._setpoint_changed_s = (east_m, north_m), time_s
        self._setpoint_sent_s = time_s

    def finalize(self, end_s: float) -> None:
        self.duration_s = end_s
        for timeline in (self.controller, self.tracker, self.mode, self.in_view):
            timeline.finalize(end_s)


def split_segments(observations: list[TargetObservation]) -> list[list[TargetObservation]]:
    """Split observations at each gap and each new selection, across which the path is unknown."""
    segments: list[list[TargetObservation]] = []
    for observation in observations:
        last = segments[-1][-1] if segments else None
        if (
            last is None
            or last.selection != observation.selection
            or observation.time_s - last.time_s > _MAX_OBSERVATION_GAP_S
        ):
            segments.append([])
        segments[-1].append(observation)
    return segments


_ENGAGED_STATES = [state.value for state in FollowState if state is not FollowState.DISENGAGED]
# Poses are decimated to this period, so that position noise in a hover adds no path length.
_DISTANCE_STEP_S = 0.5


class LatencyStatistics(NamedTuple):
    median_s: float
    p99_s: float
    max_s: float


@dataclass(frozen=True)
class FlightMetrics:
    following_s: float
    hover_fraction: float
    in_view_s: float
    in_view_fraction: float
    path_length_m: float
    min_distance_m: float
    latencies: dict[str, LatencyStatistics]

    def format_lines(self) -> list[str]:
        """Return the summary that the command prints."""
        values = {
            "following": f"{format_duration(self.following_s)}; "
            f"hover fraction {format_percent(self.hover_fraction)}",
            "person in view": f"{format_duration(self.in_view_s)}, {format_percent(self.in_view_fraction)}",
            "distance flown": f"{format_length(self.path_length_m)}; "
            f"closest to the person {format_length(self.min_distance_m)}",
        }
        latency_lines = [
            f"latency:         to {step}, median {format_milliseconds(median_s)}, "
            f"99th {format_milliseconds(p99_s)}"
            for step, (median_s, p99_s, _) in self.latencies.items()
        ]
        return [f"{f'{label}:':17}{value}" for label, value in values.items()] + latency_lines


def compute_flight_metrics(flight: Flight) -> FlightMetrics:
    following_s, in_view_s = (
        flight.controller.sum_duration_s(*_ENGAGED_STATES),
        flight.in_view.sum_duration_s("yes"),
    )
    distances_m = compute_target_distances(flight)[:, 1]
    return FlightMetrics(
        following_s=following_s,
        hover_fraction=compute_hover_fraction(following_s, flight.moving_s),
        in_view_s=in_view_s,
        in_view_fraction=in_view_s / (flight.in_view.sum_duration_s("yes", "no") or math.nan),
        path_length_m=_compute_path_length_m(flight),
        min_distance_m=distances_m.min() if len(distances_m) else math.nan,
        latencies={
            step: LatencyStatistics(*np.percentile(np.array(latencies_s)[:, 1], (50, 99, 100)))
            for step, latencies_s in flight.latencies_s.items()
        },
    )


def compute_target_distances(flight: Flight) -> Array:
    """Return (N, 2) rows of time and horizontal distance to the target, from ground truth if any."""
    target = flight.ground_truth or flight.observations
    if not (target and flight.vehicle):
        return np.empty((0, 2))
    times_s, east_m, north_m = np.array([position[:3] for position in target]).T
    vehicle = np.array(flight.vehicle)
    east_m, north_m = (
        target_m - np.interp(times_s, vehicle[:, 0], vehicle[:, axis])
        for axis, target_m in ((1, east_m), (2, north_m))
    )
    return np.column_stack([times_s, np.hypot(east_m, north_m)])


def _compute_path_length_m(flight: Flight) -> float:
    if not flight.vehicle:
        return math.nan
    vehicle = np.array(flight.vehicle)
    _, first_indices = np.unique(vehicle[:, 0] // _DISTANCE_STEP_S, return_index=True)
    return float(np.linalg.norm(np.diff(vehicle[[*first_indices, -1], 1:], axis=0), axis=1).sum())


def format_duration(seconds: float) -> str:
    minutes, remainder_s = divmod(round(seconds), 60)
    return f"{minutes} min {remainder_s} s" if minutes else f"{seconds:.1f} s"


def format_percent(fraction: float) -> str:
    return _mask_unknown(fraction, f"{fraction:.1%}")


def format_length(length_m: float) -> str:
    return _mask_unknown(length_m, f"{length_m:.1f} m" if length_m < 1000 else f"{length_m / 1000:.2f} km")


def format_milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms"


def _mask_unknown(number: float, text: str) -> str:
    return text if math.isfinite(number) else "n/a"
