"""The report's HTML page: one self-contained file, without scripts or network access."""

import base64
import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uav_follow.console.base_map import BaseMapImage, render_base_map
from uav_follow.errors import InputFileError
from uav_follow.evaluation.templates import load_template
from uav_follow.flight_report import exports, plots
from uav_follow.flight_report.bag_reader import OPEN_LOOP_SEGMENT_S
from uav_follow.flight_report.flight import (
    Flight,
    FlightMetrics,
    Span,
    TargetObservation,
    Timeline,
    compute_target_distances,
    format_duration,
    format_length,
    format_milliseconds,
    format_percent,
    split_segments,
)
from uav_follow.flight_report.operator_log import format_value

MAX_EVENTS = 5000
_MIN_LABEL_SPACING_PX = 60
_PERSON_COLORS = ("#0a7334", "#9c1f8f", "#00798c", "#7a5c00", "#c2185b")


class Event(NamedTuple):
    """A row of the event table."""

    time_s: float
    source: str
    state: str
    text: str
    duration_s: float = math.nan


class Person(NamedTuple):
    """The track of one selection."""

    name: str
    color: str
    segments: list[list[TargetObservation]]
    last_seen: TargetObservation


def _format_clock(time_s: float, digits: int = 0) -> str:
    minutes, seconds = divmod(round(time_s, digits), 60)
    return f"{minutes:.0f}:{seconds:0{2 + digits + bool(digits)}.{digits}f}"


_FILTERS = {
    "duration": format_duration,
    "percent": format_percent,
    "meters": format_length,
    "milliseconds": format_milliseconds,
    "utc": exports.format_utc,
    "clock": _format_clock,
    "value": format_value,
}


def render_page(flight: Flight, flight_metrics: FlightMetrics, base_map_path: Path | None = None) -> str:
    template = load_template("flight_report/page.html.j2", filters=_FILTERS, tests={"finite": math.isfinite})
    span_s = flight.duration_s or 1.0
    bands = {"Controller": flight.controller, "Tracker": flight.tracker, "Autopilot": flight.mode}
    projection = plots.MapProjection(flight) if flight.vehicle or flight.observations else None
    return template.render(
        flight=flight,
        metrics=flight_metrics,
        plots=plots,
        span_s=span_s,
        ticks_s=plots.compute_time_ticks(span_s, 8),
        bands={name: _merge_equal_spans(timeline) for name, timeline in bands.items() if timeline.spans},
        charts=[
            plots.build_chart(title, rows, span_s)
            for title, rows in _build_series(flight).items()
            if len(rows)
        ],
        events=_build_events(flight),
        max_events=MAX_EVENTS,
        map=projection,
        base_map=_render_base_map(base_map_path, flight, projection) if base_map_path else None,
        people=_group_people(flight.observations),
        open_loop_segment_s=OPEN_LOOP_SEGMENT_S,
        time_labels=_select_time_labels(flight, projection) if projection else [],
        downloads=_encode_downloads(flight),
    )


def _render_base_map(path: Path, flight: Flight, projection: plots.MapProjection | None) -> BaseMapImage:
    if not (flight.anchor and projection):
        raise InputFileError(f"{flight.name} has no GPS position, so a base map cannot be placed")
    if base_map := render_base_map(path, flight.anchor, projection.bounds_m):
        return base_map
    coordinates = f"{flight.anchor.latitude_deg:.4f}, {flight.anchor.longitude_deg:.4f}"
    raise InputFileError(f"the base map {path} does not cover the flight, whose home is at {coordinates}")


def _group_people(observations: list[TargetObservation]) -> list[Person]:
    people: list[Person] = []
    for _, group in itertools.groupby(observations, lambda observation: observation.selection):
        track, color = list(group), _PERSON_COLORS[len(people) % len(_PERSON_COLORS)]
        last_seen = (exports.filter_georeferenced(track) or track)[-1]
        people.append(Person(f"Person {len(people) + 1}", color, split_segments(track), last_seen))
    return people


def _merge_equal_spans(timeline: Timeline) -> list[Span]:
    """Merge adjacent spans that differ only in their reasons."""
    merged: list[Span] = []
    for span in timeline.spans:
        if merged and (merged[-1].value, merged[-1].end_s) == (span.value, span.start_s):
            merged[-1].end_s = span.end_s
        else:
            merged.append(replace(span))
    return merged


def _build_series(flight: Flight) -> dict[str, Any]:
    series = {"Distance to the person, m": compute_target_distances(flight)}
    if flight.home and flight.vehicle:
        series["Height above home, m"] = np.array(flight.vehicle)[:, ::3] - (0, flight.home.up_m)
    for step, latencies_s in list(flight.latencies_s.items())[-1:]:
        series[f"Latency to the {step}, ms"] = np.array(latencies_s) * (1, 1000)
    return series


def _build_events(flight: Flight) -> list[Event]:
    events = [Event(time_s, "Operator", "", text) for time_s, text in flight.requests]
    events += [Event(time_s, "Settings", "", text) for time_s, text in flight.parameter_changes]
    timelines = {"Autopilot": flight.mode, "Tracker": flight.tracker, "Controller": flight.controller}
    for source, timeline in timelines.items():
        starts_s = [span.start_s for span in timeline.spans[1:]] + [flight.duration_s]
        for span, next_s in zip(timeline.spans, starts_s, strict=False):
            events.append(Event(span.start_s, source, span.value, span.reason, span.duration_s))
            if next_s > span.end_s:
                events.append(
                    Event(span.end_s, source, "timed out", "no messages received", next_s - span.end_s)
                )
    return sorted(events, key=lambda event: event.time_s)


def _select_time_labels(flight: Flight, projection: plots.MapProjection) -> list[tuple[str, Any]]:
    """Return (CSS class, position) of the vehicle and the target at round times, without overlaps."""
    labels: list[tuple[str, Any]] = []
    last_positions = [person.last_seen for person in _group_people(flight.observations)]
    for css_class, positions in (("vehicle", flight.vehicle), ("time", flight.observations)):
        times_s = [position.time_s for position in positions]
        occupied_points = [
            projection.project_position(position)
            for position in (
                *flight.vehicle[-1:],
                *last_positions,
                flight.home,
                *(labeled for _, labeled in labels),
            )
            if position
        ]
        for time_s in plots.compute_time_ticks(flight.duration_s, 6)[1:]:
            index = int(np.searchsorted(times_s, time_s))
            if index < len(positions) and times_s[index] - time_s < 0.5:
                point = projection.project_position(positions[index])
                if all(math.dist(point, other) > _MIN_LABEL_SPACING_PX for other in occupied_points):
                    occupied_points.append(point)
                    labels.append((css_class, positions[index]))
    return labels


def _encode_downloads(flight: Flight) -> dict[str, str]:
    """Return each export in base64, decimated to 2 Hz while keeping the ends of every segment."""
    decimated = []
    for segment in split_segments(flight.observations):
        kept = [segment[0]]
        for observation, next_observation in itertools.pairwise(segment[1:]):
            if next_observation.time_s - kept[-1].time_s > 0.5:
                kept.append(observation)
        decimated += kept + segment[1:][-1:]
    formats = exports.FORMATTERS if exports.filter_georeferenced(decimated) else ("csv",) if decimated else ()
    metadata = exports.TrackMetadata(notice=flight.pose_source.notice)
    texts = {name: exports.FORMATTERS[name](decimated, metadata) for name in formats}
    return {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
