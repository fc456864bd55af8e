"""Per-frame annotation files: boxes, polygons and integer labels."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from uav_follow.errors import InputFileError
from uav_follow.sources.file_io import SPREADSHEET_ERROR_PATTERN, read_text

# Shape (N, 4): x, y, w, h in pixels per frame, all NaN where there is no box.
Boxes: TypeAlias = NDArray[np.float64]
# Shape (N,): one boolean per frame.
FrameMask: TypeAlias = NDArray[np.bool_]

NO_BOX = (math.nan,) * 4
_POLYGON_VALUE_COUNT = 8


def read_numeric_rows(path: Path) -> Iterator[tuple[int, list[float]]]:
    """Yield the line number and the values of each line that is neither blank nor a comment."""
    # A list of the lines would take several times the file's size.
    for line_number, match in enumerate(re.finditer(r"(?m)^.*", read_text(path)), 1):
        line = match[0]
        content = line.replace('"', "").strip().rstrip(",; \t")
        if not content or (content.startswith("#") and not SPREADSHEET_ERROR_PATTERN.match(content)):
            continue
        # A spreadsheet quotes a whole line that it did not split, and any number with a comma.
        if '"' in line and (cell := _find_quoted_cell_with_comma(line)):
            raise InputFileError(f"{path}:{line_number}: expected numbers such as 1234.5, found {cell:.60}")
        # One separator per line, so that the decimal commas in `1,5;2,5` are not parsed as four values.
        separator = next((character for character in ",;" if character in content), None)
        try:
            yield line_number, [float(field) for field in content.split(separator)]
        except ValueError as error:
            excerpt = line.strip()[:60]
            raise InputFileError(
                f"{path}:{line_number}: expected numbers such as 12.5, found {excerpt!r}"
            ) from error


def _find_quoted_cell_with_comma(line: str) -> str | None:
    cells = re.findall(r'"[^"]*"', line)
    return next((cell for cell in cells if "," in cell and cell != line.strip(",; \t\r")), None)


def read_boxes(path: Path, *, is_result_file: bool = False) -> Boxes:
    """Read rows of x, y, w, h, or of four corners, which become their bounding box.

    With `is_result_file`, a row with a single value (a VOT status code) or any NaN means no box.
    """
    values = array("d")
    for line_number, row in read_numeric_rows(path):
        if not (is_result_file or all(map(math.isfinite, row)) or all(map(math.isnan, row))):
            raise InputFileError(
                f"{path}:{line_number}: expected finite numbers, or NaN throughout for no box"
            )
        if len(row) == _POLYGON_VALUE_COUNT:
            xs, ys = row[::2], row[1::2]
            row = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
        elif len(row) == 1 and (is_result_file or math.isnan(row[0])):
            row = list(NO_BOX)
        elif len(row) != 4:
            raise InputFileError(
                f"{path}:{line_number}: expected x,y,w,h or four corners, found {len(row)} numbers"
            )
        values.extend(row)
    if not values:
        raise InputFileError(f"{path}: contains no boxes")
    return _mask_invalid_boxes(np.frombuffer(values).reshape(-1, 4))


def parse_json_boxes(entries: object, path: Path, key: str) -> Boxes:
    """Parse a JSON list of [x, y, w, h], in which the Anti-UAV datasets write [] or [0] for no box."""
    if not isinstance(entries, list) or not entries:
        raise InputFileError(f"{path}: '{key}' must be a list with a box for each frame")
    values = array("d")
    for entry_number, entry in enumerate(entries, 1):
        try:
            x, y, w, h = NO_BOX if entry in ([], [0], None) else map(float, entry)
        except (TypeError, ValueError) as error:
            raise InputFileError(
                f"{path}: entry {entry_number} of '{key}' is not x,y,w,h: {entry!r:.60}"
            ) from error
        values.extend((x, y, w, h))
    return _mask_invalid_boxes(np.frombuffer(values).reshape(-1, 4))


def to_box_array(rows: "Sequence[Sequence[float]] | Boxes") -> Boxes:
    """Return an (N, 4) array in which every non-finite or empty box is all NaN."""
    return _mask_invalid_boxes(np.array(rows, dtype=float).reshape(-1, 4))


def _mask_invalid_boxes(boxes: Boxes) -> Boxes:
    """Set every non-finite or empty box to NaN, in place."""
    boxes[~(np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1))] = np.nan
    return boxes


def has_box(boxes: Boxes) -> FrameMask:
    return ~np.isnan(boxes[:, 0])


def read_labels(path: Path, max_label: int = 1) -> NDArray[np.int64]:
    """Read integers from 0 to `max_label`, one per line or all on one line."""
    labels = array("q")
    for line_number, row in read_numeric_rows(path):
        for label in row:
            if label not in range(max_label + 1):
                raise InputFileError(
                    f"{path}:{line_number}: expected an integer 0 to {max_label}, not {label:g}"
                )
        labels.extend(map(int, row))
    return np.array(labels, dtype=np.int64)


def create_row_count_error(path: Path, row_count: int, frame_count: int) -> InputFileError:
    """Return an error that names the first surplus or missing line of `path`."""
    return InputFileError(
        f"{path}:{min(row_count, frame_count) + 1}: {row_count} rows for {frame_count} frames"
    )


def format_box_row(box: Sequence[float] | None) -> str:
    """Return one line of a result file, with zeros for no box."""
    if box is None or math.isnan(box[0]):
        return "0,0,0,0\n"
    return ",".join(f"{round(value, 3) + 0.0:.10g}" for value in box) + "\n"
