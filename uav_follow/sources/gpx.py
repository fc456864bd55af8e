"""Reads the points of a GPX 1.0 or 1.1 file."""

import math
import re
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from uav_follow.errors import InputError, InputFileError

MAX_GPX_BYTES = 20_000_000
# In order of preference. A recorded track often comes with unrelated waypoints.
_POINT_TAGS = ("trkpt", "rtept", "wpt")
# Python 3.10 parses neither the suffix Z nor a fraction of arbitrary length.
_TIME_PATTERN = re.compile(r"([\d-]+[T ][\d:]+)(\.\d+)?(?:Z|([+-]\d\d):?(\d\d))?", re.IGNORECASE)


class GpxPoint(NamedTuple):
    latitude_deg: float
    longitude_deg: float
    # Seconds since 1970. Only a track point has one: any other point's time is that of its creation.
    time_s: float | None


def read_gpx_points(path: Path) -> list[GpxPoint]:
    """Return the points of all tracks in file order; without a track, the routes' points or the waypoints."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_GPX_BYTES + 1)
    except OSError as error:
        raise InputFileError(f"cannot read the GPX file {path}: {error.strerror}") from error
    if len(content) > MAX_GPX_BYTES:
        raise InputFileError(f"{path}: larger than the limit of {MAX_GPX_BYTES // 10**6} MB for a GPX file")
    root = _parse_xml(content, path)
    for tag in _POINT_TAGS:
        points = []
        for number, element in enumerate(root.iterfind(f".//{{*}}{tag}"), 1):
            try:
                points.append(_parse_point(element, has_time=tag == "trkpt"))
            except InputError as error:
                raise InputFileError(f"{path}: <{tag}> number {number}: {error}") from error
        if points:
            return points
    raise InputFileError(f"{path}: no <trkpt>, <rtept> or <wpt> element; expected a GPX track or route")


def _parse_xml(content: bytes, path: Path) -> ElementTree.Element:
    """An editor may change the encoding and keep the declaration, so only a byte order mark is trusted."""
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    # Only ASCII numbers are read, so a name in another encoding may be garbled.
    text = content.decode(encoding, errors="replace").lstrip()
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputFileError(f"{path}: not a GPX file: {error}") from error


def _parse_point(element: ElementTree.Element, *, has_time: bool) -> GpxPoint:
    time_text = (element.findtext("{*}time") or "").strip() if has_time else ""
    return GpxPoint(
        _parse_angle_deg(element, "lat", 90.0),
        _parse_angle_deg(element, "lon", 180.0),
        _parse_time_s(time_text) if time_text else None,
    )


def _parse_angle_deg(element: ElementTree.Element, name: str, limit_deg: float) -> float:
    text = element.get(name, "")
    try:
        angle_deg = float(text)
    except ValueError:
        angle_deg = math.nan
    if not abs(angle_deg) <= limit_deg:
        raise InputFileError(f"{name}={text!r:.40}; expected degrees from {-limit_deg:g} to {limit_deg:g}")
    return angle_deg


def _parse_time_s(text: str) -> float:
    match = _TIME_PATTERN.fullmatch(text)
    whole, fraction, hours, minutes = match.groups() if match else (text, None, None, None)
    try:
        moment = datetime.fromisoformat(f"{whole}{hours}:{minutes}" if hours else whole)
    except ValueError as error:
        raise InputFileError(f"time={text!r:.40}; expected a time such as 2026-05-01T12:00:00Z") from error
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() + float(fraction or 0)
