"""The telemetry that DJI drones write as subtitles, in a bracketed or a parenthesized layout."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from uav_follow.errors import InputFileError
from uav_follow.sources.telemetry.log import TelemetryEntry, TelemetryLog, build_log, count_decimals

# The image width for which a "35 mm equivalent" focal length is stated. The equivalence is by the diagonal,
# which gives 34.6 mm for a 4:3 sensor and 36 mm for 3:2.
EQUIVALENT_WIDTH_MM = 35.0
# The key with which `uav-follow export` marks its entries.
SIMULATED_MARK = "[simulated: 1]"

_NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,20})?)"
_CUE_TIMES = re.compile(r"^[ \t]*(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3})[ \t]*-->.*$", re.MULTILINE)
# A value needs a terminator, so that the last entry of a truncated file gives no wrong number.
_KEY_VALUE = re.compile(rf"\b([A-Za-z_]{{1,20}}) ?: ?{_NUMBER}(?=[\]\s,Mm])")
_GPS = re.compile(rf"\b(?:GPS|RTK) ?\( ?{_NUMBER}, ?{_NUMBER}, ?([^)\n]{{0,20}})\)")
_HEIGHT = re.compile(rf"\bH[ =]{_NUMBER} ?m\b")
_GIMBAL = re.compile(rf"\bG\.PRY ?\({_NUMBER}°?, ?{_NUMBER}°?, ?{_NUMBER}°?\)")
_DATE = re.compile(r"\b((?:19|20)\d\d)[-.](\d\d?)[-.](\d\d?) (\d\d?):(\d\d):(\d\d)(?:[.,](\d{3}))?")

# The line or cue number, the start time in seconds, and the text of a subtitle.
Cue = tuple[int, float, str]


def parse_srt(name: str, text: str) -> TelemetryLog | None:
    """Return the log in the `text` of the SRT file `name`, or None for ordinary subtitles."""
    cues = list(_split_cues(text))
    if not cues and text.strip():
        raise InputFileError(f"{name}: not an SRT file; expected lines such as 00:00:00,000 --> 00:00:01,000")
    return parse_cues(name, cues)


def parse_cues(name: str, cues: Iterable[Cue]) -> TelemetryLog | None:
    """Return the log in the subtitles of the file `name`, or None if they are ordinary subtitles."""
    cues = list(cues)
    entries = [_parse_entry(*cue) for cue in cues]
    if not any(math.isfinite(entry.latitude_deg) for entry in entries):
        return None
    return build_log(name, entries, is_simulated=any(SIMULATED_MARK in text for _, _, text in cues))


def _split_cues(text: str) -> Iterator[Cue]:
    header, *parts = _CUE_TIMES.split(text)
    line_number = header.count("\n") + 1
    for index in range(0, len(parts), 5):
        hours, minutes, seconds, fraction, body = parts[index : index + 5]
        yield line_number, 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}"), body
        line_number += body.count("\n")


def _parse_entry(line_number: int, time_s: float, text: str) -> TelemetryEntry:
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    values = {key.lower(): value for key, value in _KEY_VALUE.findall(text)}
    if "longtitude" in values:
        values["longitude"] = values["longtitude"]
    if gps := _GPS.search(text):
        # The Matrice 300 writes the latitude first, and an altitude in place of the satellite count.
        is_latitude_first = gps[3].strip().upper().endswith("M")
        values["latitude"], values["longitude"] = gps.group(1, 2) if is_latitude_first else gps.group(2, 1)
    if height := _HEIGHT.search(text):
        values["rel_alt"] = height[1]
    if gimbal := _GIMBAL.search(text):
        values["gb_pitch"], values["gb_roll"], values["gb_yaw"] = gimbal.groups()

    def get_number(*keys: str) -> float:
        return next((float(values[key]) for key in keys if key in values), math.nan)

    focal_length_mm = _parse_fixed_point(values.get("focal_len", "0"), 10) or math.nan
    zoom = _parse_fixed_point(values.get("dzoom_ratio", "1.0"), 10000)
    return TelemetryEntry(
        line_number,
        time_s,
        get_number("latitude"),
        get_number("longitude"),
        count_decimals(values.get("latitude", ""), values.get("longitude", "")),
        height_m=get_number("rel_alt", "barometer"),
        # A bare `altitude` counts from sea level on some models and from the take-off point on others.
        altitude_m=get_number("altitude", "abs_alt"),
        pitch_deg=-get_number("gb_pitch"),
        heading_deg=get_number("gb_yaw"),
        roll_deg=get_number("gb_roll"),
        focal_ratio=focal_length_mm * max(zoom, 1.0) / EQUIVALENT_WIDTH_MM,
        date=_parse_date(text),
    )


def _parse_fixed_point(text: str, scale: int) -> float:
    """Parse a number that older models write without a decimal point, multiplied by `scale`."""
    return float(text) if "." in text else float(text) / scale


def _parse_date(text: str) -> datetime | None:
    if not (match := _DATE.search(text)):
        return None
    year, month, day, hour, minute, second, millisecond = map(int, match.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, second, 1000 * millisecond)
    except ValueError:
        return None
