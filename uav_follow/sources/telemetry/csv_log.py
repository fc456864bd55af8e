"""Telemetry as a CSV table, for drones that write no DJI subtitles."""

import math
import re
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from uav_follow.errors import InputFileError, ParameterError, create_unknown_name_error
from uav_follow.sources.file_io import read_csv_table
from uav_follow.sources.telemetry.log import (
    TelemetryEntry,
    TelemetryLog,
    build_log,
    count_decimals,
    has_values,
)

_REQUIRED_COLUMNS = ("time_s", "latitude_deg", "longitude_deg")
# The field of `TelemetryEntry` for each optional numeric column.
_OPTIONAL_COLUMNS = {
    "height_m": "height_m",
    "camera_pitch_deg": "pitch_deg",
    "heading_deg": "heading_deg",
    "camera_roll_deg": "roll_deg",
    "horizontal_fov_deg": "focal_ratio",
}
_DATE_COLUMN = "time_utc"
_MISSING_VALUES = ("", "n/a", "na", "nan", "null", "-")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")


def read_csv_log(path: Path, width_fraction: float = 1.0) -> TelemetryLog:
    """Read the table at `path`. `width_fraction` is the image's width divided by its longer side."""
    header, rows = read_csv_table(
        path, lambda names: set(_REQUIRED_COLUMNS) <= set(names), ",".join([*_REQUIRED_COLUMNS, "height_m"])
    )
    if "radius_m" in header:
        raise InputFileError(f"{path}: this is a person's track; expected the drone's telemetry")
    entries = []
    for line_number, cells in rows:
        try:
            entries.append(_parse_row(line_number, dict(zip(header, cells, strict=False)), width_fraction))
        except ParameterError as error:
            raise InputFileError(f"{path}:{line_number}: {error}") from error
    log = build_log(str(path), entries)
    _check_unknown_columns(path, header)
    if has_values(log.pitch_deg) and np.nanmedian(log.pitch_deg) < -1:
        raise InputFileError(f"{path}: camera_pitch_deg is negative; expected degrees below the horizon")
    return log


def _check_unknown_columns(path: Path, header: list[str]) -> None:
    """Reject a column that has the quantity of a missing one under another name, such as `pitch_deg`."""
    known_names = {*_REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS}
    for missing_name in _OPTIONAL_COLUMNS.keys() - set(header):
        for name in set(header) - known_names:
            if missing_name.split("_")[-2] in re.split(r"[^a-z]+", name):
                raise InputFileError(f"{path}: {create_unknown_name_error('column', name, [missing_name])}")


def _parse_row(line_number: int, row: dict[str, str], width_fraction: float) -> TelemetryEntry:
    texts = {
        name: row.get(name, "").replace(",", ".").replace("\N{MINUS SIGN}", "-")
        for name in (*_REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS)
    }
    for name, text in texts.items():
        if not _NUMBER.fullmatch(text) and (name == "time_s" or text.lower() not in _MISSING_VALUES):
            raise ParameterError(f"{name}={row.get(name, '')!r}; expected a number")
    numbers = {name: float(text) if _NUMBER.fullmatch(text) else math.nan for name, text in texts.items()}
    if (fov_deg := numbers["horizontal_fov_deg"]) < 0.1 or fov_deg > 170:
        raise ParameterError(f"horizontal_fov_deg={fov_deg:g}; expected 0.1 to 170")
    numbers["horizontal_fov_deg"] = width_fraction / 2 / math.tan(math.radians(fov_deg) / 2)
    return TelemetryEntry(
        line_number,
        numbers["time_s"],
        numbers["latitude_deg"],
        numbers["longitude_deg"],
        count_decimals(texts["latitude_deg"], texts["longitude_deg"]),
        date=_parse_date(row.get(_DATE_COLUMN, "")),
        **{field: numbers[name] for name, field in _OPTIONAL_COLUMNS.items()},
    )


def _parse_date(text: str) -> datetime | None:
    if text.lower() in _MISSING_VALUES:
        return None
    try:
        date = datetime.fromisoformat(text.removesuffix("Z"))
    except ValueError as error:
        raise ParameterError(
            f"{_DATE_COLUMN}={text!r}; expected a date such as 2025-06-01T14:30:00Z"
        ) from error
    if not 1970 <= date.year < 3000:
        raise ParameterError(f"{_DATE_COLUMN}={text!r}; expected a year from 1970 to 2999")
    return date if date.tzinfo else date.replace(tzinfo=timezone.utc)
