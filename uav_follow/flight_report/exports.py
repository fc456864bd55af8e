"""Exports the target's track as GPX, KML, GeoJSON and CSV: observations only, split at gaps."""

import csv
import io
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pymap3d

from uav_follow.flight_report.flight import TargetObservation, split_segments

# A resolution of about 1 cm.
_DEGREE_DIGITS = 7
_CIRCLE_VERTEX_COUNT = 36
_KML_COLOR_BGR = "00a5ff"
_REPORT_COLUMNS = (
    *("t", "time_utc", "person", "segment", "latitude_deg", "longitude_deg"),
    *("ellipsoid_height_m", "east_m", "north_m", "radius_95_m"),
)


@dataclass(frozen=True)
class TrackMetadata:
    """The properties of a whole track."""

    # A sentence that every format repeats, such as that the flight was simulated.
    notice: str = ""
    # The local date and time at `time_s` = 0, without a zone.
    local_start: datetime | None = None
    # Whether `selection` is the person's number. Otherwise people are numbered in order.
    has_person_numbers: bool = False

    def format_local_date(self, observation: TargetObservation) -> str:
        """Return the observation's local time in ISO 8601, or an empty string if it is unknown."""
        if self.local_start is None:
            return ""
        return (self.local_start + timedelta(seconds=observation.time_s)).isoformat(timespec="milliseconds")

    def format_date(self, observation: TargetObservation) -> str:
        """Return the observation's time in UTC if it is known, and otherwise `format_local_date`."""
        return format_utc(observation.unix_s) or self.format_local_date(observation)


_NO_METADATA = TrackMetadata()


def filter_georeferenced(observations: list[TargetObservation]) -> list[TargetObservation]:
    """Return the observations that have a latitude and a longitude."""
    return [observation for observation in observations if math.isfinite(observation.latitude_deg)]


def format_utc(unix_s: float) -> str:
    """Return `unix_s` in ISO 8601, or an empty string if it is NaN."""
    if math.isnan(unix_s):
        return ""
    return datetime.fromtimestamp(unix_s, timezone.utc).isoformat(timespec="milliseconds")[:-6] + "Z"


def format_gpx(observations: list[TargetObservation], metadata: TrackMetadata = _NO_METADATA) -> str:
    """Return GPX 1.1 without `ele`, which means height above sea level; ours is above the ellipsoid."""
    gpx = ElementTree.Element(
        "gpx", xmlns="http://www.topografix.com/GPX/1/1", version="1.1", creator="uav_follow"
    )
    observations = filter_georeferenced(observations)
    has_dates = all(map(metadata.format_date, observations))
    if description := _describe_track(observations, metadata):
        _add_element(gpx, "metadata/desc", description)

    def add_point(
        parent: ElementTree.Element, tag: str, observation: TargetObservation, name: str = ""
    ) -> None:
        point = ElementTree.SubElement(
            parent,
            tag,
            lat=_format_cell(observation.latitude_deg),
            lon=_format_cell(observation.longitude_deg),
        )
        # Applications need a time on every point. Without a date, it counts from the Unix epoch.
        _add_element(
            point, "time", metadata.format_date(observation) if has_dates else format_utc(observation.time_s)
        )
        if name:
            _add_element(point, "name", name)
        if text := _describe_radius(observation):
            _add_element(point, "desc", f"{text} {metadata.notice}".strip() if name else text)

    people = list(_group_by_selection(observations, metadata))
    for name, segments in people:
        add_point(gpx, "wpt", segments[-1][-1], f"{name}, last seen")
    for name, segments in people:
        track = _add_element(gpx, "trk")
        _add_element(track, "name", name)
        for segment in segments:
            segment_element = _add_element(track, "trkseg")
            for observation in segment:
                add_point(segment_element, "trkpt", observation)
    return _format_xml(gpx)


def format_kml(observations: list[TargetObservation], metadata: TrackMetadata = _NO_METADATA) -> str:
    """Return KML 2.2, clamped to the ground: each person's track, last position and 95% circle."""
    kml = ElementTree.Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _add_element(kml, "Document")
    observations = filter_georeferenced(observations)
    if description := _describe_track(observations, metadata):
        _add_element(document, "description", description)
    style = ElementTree.SubElement(document, "Style", id="person")
    line_style = _add_element(style, "LineStyle")
    _add_element(line_style, "color", f"ff{_KML_COLOR_BGR}")
    _add_element(line_style, "width", "3")
    _add_element(style, "PolyStyle/color", f"40{_KML_COLOR_BGR}")

    def add_placemark(name: str, points: list[TargetObservation], geometry: str, coordinates: str) -> None:
        placemark = _add_element(document, "Placemark")
        _add_element(placemark, "name", name)
        _add_element(placemark, "description", f"{_describe_radius(points[-1])} {metadata.notice}".strip())
        if all(dates := [metadata.format_date(point) for point in points]):
            span = _add_element(placemark, "TimeSpan")
            _add_element(span, "begin", dates[0])
            if len(dates) > 1:
                _add_element(span, "end", dates[-1])
        _add_element(placemark, "styleUrl", "#person")
        data = _add_element(placemark, "ExtendedData")
        for key, field in (("t", "time_s"), ("radius_95_m", "radius_m")):
            values = " ".join(_format_cell(getattr(point, field), 3) for point in points)
            _add_element(ElementTree.SubElement(data, "Data", name=key), "value", values)
        _add_element(placemark, f"{geometry}/coordinates", coordinates)

    for name, segments in _group_by_selection(observations, metadata):
        for segment in (segment for segment in segments if len(segment) > 1):
            positions = ((point.latitude_deg, point.longitude_deg) for point in segment)
            add_placemark(name, segment, "LineString", _format_kml_coordinates(positions))
        last = segments[-1][-1]
        center_deg = last.latitude_deg, last.longitude_deg
        add_placemark(f"{name}, last seen", [last], "Point", _format_kml_coordinates([center_deg]))
        if math.isfinite(last.radius_m):
            azimuths_deg = np.linspace(360, 0, _CIRCLE_VERTEX_COUNT + 1) % 360
            ring = zip(*pymap3d.aer2geodetic(azimuths_deg, 0, last.radius_m, *center_deg, 0)[:2], strict=True)
            add_placemark(
                f"{name}, 95% radius",
                [last],
                "Polygon/outerBoundaryIs/LinearRing",
                _format_kml_coordinates(ring),
            )
    return _format_xml(kml)


def format_geojson(observations: list[TargetObservation], metadata: TrackMetadata = _NO_METADATA) -> str:
    features = []
    notice = {"notice": metadata.notice} if metadata.notice else {}
    for name, segments in _group_by_selection(filter_georeferenced(observations), metadata):
        # A LineString needs two points.
        parts = itertools.chain.from_iterable(map(_cut_at_antimeridian, segments))
        for segment in (part for part in parts if len(part) > 1):
            columns: dict[str, object] = {
                "t": [round(observation.time_s, 3) for observation in segment],
                "radius_95_m": list(map(_round_radius, segment)),
            }
            if all(dates := list(map(metadata.format_date, segment))):
                columns["times"] = dates
            positions = list(map(_build_position, segment))
            features.append(
                _build_feature("LineString", positions, name, coordinateProperties=columns, **notice)
            )
        last = segments[-1][-1]
        properties = {
            "t": round(last.time_s, 3),
            "time": metadata.format_date(last) or None,
            "radius_95_m": _round_radius(last),
            **notice,
        }
        features.append(_build_feature("Point", _build_position(last), f"{name}, last seen", **properties))
    return json.dumps({"type": "FeatureCollection", "features": features}, separators=(",", ":")) + "\n"


def format_csv(
    observations: list[TargetObservation],
    metadata: TrackMetadata = _NO_METADATA,
    columns: Sequence[str] = _REPORT_COLUMNS,
) -> str:
    """Return a table of `columns`, with a last column `notice` if the metadata has one."""
    text = io.StringIO()
    writer = csv.DictWriter(
        text, [*columns, *["notice"] * bool(metadata.notice)], extrasaction="ignore", lineterminator="\n"
    )
    writer.writeheader()
    for number, segments in _number_selections(observations, metadata):
        for segment_number, segment in enumerate(segments, 1):
            for observation in segment:
                row = {
                    name: _format_cell(value, _DEGREE_DIGITS if name.endswith("_deg") else 3)
                    for name, value in observation._asdict().items()
                }
                row |= {"t": row["time_s"], "radius_95_m": row["radius_m"], "notice": metadata.notice}
                row |= {"person": str(number), "segment": str(segment_number)}
                row["time_utc"] = format_utc(observation.unix_s)
                row["time_local"] = metadata.format_local_date(observation)
                writer.writerow(row)
    return text.getvalue()


# By file extension. Each takes the observations, and optionally a `TrackMetadata`.
FORMATTERS: dict[str, Callable[..., str]] = {
    "gpx": format_gpx,
    "kml": format_kml,
    "geojson": format_geojson,
    "csv": format_csv,
}


def _number_selections(
    observations: list[TargetObservation], metadata: TrackMetadata
) -> Iterator[tuple[int, list[list[TargetObservation]]]]:
    """Yield each selection's person number and segments. Two selections may be of the same person."""
    selections = itertools.groupby(split_segments(observations), lambda segment: segment[0].selection)
    for number, (selection, segments) in enumerate(selections, 1):
        yield selection if metadata.has_person_numbers else number, list(segments)


def _group_by_selection(
    observations: list[TargetObservation], metadata: TrackMetadata
) -> Iterator[tuple[str, list[list[TargetObservation]]]]:
    """Yield each selection's name and segments."""
    return ((f"Person {number}", segments) for number, segments in _number_selections(observations, metadata))


def _describe_track(observations: list[TargetObservation], metadata: TrackMetadata) -> str:
    if all(math.isfinite(observation.unix_s) for observation in observations):
        return metadata.notice
    if metadata.local_start:
        return f"{metadata.notice} Times are the drone's local time; its zone is unknown.".strip()
    return f"{metadata.notice} The date is unknown. Times count from the start of the flight.".strip()


def _describe_radius(observation: TargetObservation) -> str:
    return f"Within {observation.radius_m:.1f} m (95%)." if math.isfinite(observation.radius_m) else ""


def _round_radius(observation: TargetObservation) -> float | None:
    return round(observation.radius_m, 2) if math.isfinite(observation.radius_m) else None


def _add_element(parent: ElementTree.Element, path: str, text: str | None = None) -> ElementTree.Element:
    """Append the nested elements of `path`, such as `a/b`, and return the innermost one."""
    for tag in path.split("/"):
        parent = ElementTree.SubElement(parent, tag)
    parent.text = text
    return parent


def _format_xml(root: ElementTree.Element) -> str:
    ElementTree.indent(root, " ")
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _format_kml_coordinates(positions_deg: Iterable[tuple[float, float]]) -> str:
    return " ".join(
        f"{_format_cell(longitude)},{_format_cell(latitude)}" for latitude, longitude in positions_deg
    )


def _cut_at_antimeridian(segment: list[TargetObservation]) -> list[list[TargetObservation]]:
    """Split `segment` where it crosses 180 degrees, with an interpolated point on each side (RFC 7946)."""
    parts = [segment[:1]]
    for previous, current in itertools.pairwise(segment):
        step_deg = current.longitude_deg - previous.longitude_deg
        if abs(step_deg) > 180:
            edge_deg = math.copysign(180, previous.longitude_deg)
            fraction = (edge_deg - previous.longitude_deg) / ((step_deg + 2 * edge_deg) or 1)
            values: dict[str, Any] = {
                name: getattr(previous, name) + fraction * (getattr(current, name) - getattr(previous, name))
                for name in ("time_s", "unix_s", "latitude_deg", "ellipsoid_height_m")
            }
            parts[-1].append(previous._replace(longitude_deg=edge_deg, **values))
            parts.append([previous._replace(longitude_deg=-edge_deg, **values)])
        parts[-1].append(current)
    return parts


def _build_feature(
    geometry_type: str, coordinates: object, name: str, **properties: object
) -> dict[str, Any]:
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": {"name": name, **properties}}


def _build_position(observation: TargetObservation) -> list[float]:
    """Return a GeoJSON position: longitude, latitude and, if known, height above the ellipsoid."""
    position = [
        round(degrees, _DEGREE_DIGITS) for degrees in (observation.longitude_deg, observation.latitude_deg)
    ]
    height_m = observation.ellipsoid_height_m
    return [*position, round(height_m, 2)] if math.isfinite(height_m) else position


def _format_cell(number: float, digits: int = _DEGREE_DIGITS) -> str:
    return f"{number:.{digits}f}" if math.isfinite(number) else ""
