"""Challenge attributes of sequences and frames: from the dataset, a user's CSV table, or the boxes."""

import contextlib
import logging
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_follow.errors import InputFileError, create_unknown_name_error
from uav_follow.evaluation.metrics import FloatArray, find_true_intervals
from uav_follow.geometry.box import compute_centers
from uav_follow.sources.annotations import FrameMask
from uav_follow.sources.file_io import SPREADSHEET_ERROR_PATTERN, normalize_name, read_csv_table
from uav_follow.sources.sequence import DatasetLayout, GroundTruth, Sequence

DATASET_GROUP = "data set"
SIZE_GROUP = "size"
DERIVED_GROUP = "from the boxes"
SIZE_CLASSES = ("tiny", "small", "normal", "large")
_SIZE_CLASS_MAX_DIAGONALS_PX = (10, 30, 50)
_LONG_TERM_FRAME_COUNT = 1000
_NAME_COLUMNS = ("sequence", "name", "clip", "video")
_RANGE_COLUMNS = ("first_frame", "last_frame")

_logger = logging.getLogger(__name__)


class Attribute(NamedTuple):
    group: str
    name: str


_LOW_RESOLUTION = Attribute(DERIVED_GROUP, "low resolution")


@dataclass(frozen=True)
class AttributeLabel:
    """A user-defined attribute of a sequence, or of its 1-based frames `first_frame` to `last_frame`."""

    attribute: Attribute
    first_frame: int | None = None
    last_frame: int | None = None


def compute_attributes(
    sequence: Sequence, ground_truth: GroundTruth, image_size: tuple[int, int], labels: list[AttributeLabel]
) -> tuple[set[Attribute], dict[Attribute, FrameMask]]:
    """Return the sequence's attributes and the frame mask of each per-frame attribute.

    A sequence inherits the attributes of its frames. `image_size` is (width, height) in pixels.
    """
    frame_masks = {Attribute(DATASET_GROUP, name): mask for name, mask in sequence.frame_attributes.items()}
    derived = _derive_box_attributes(ground_truth, sequence.layout) | _derive_absence_attributes(
        sequence, ground_truth, image_size
    )
    frame_masks |= {Attribute(DERIVED_GROUP, name): mask for name, mask in derived.items()}
    layout, areas_px = sequence.layout, ground_truth.boxes[:, 2:].prod(axis=1)
    area_limit_px = min(
        layout.low_resolution_area_px, layout.low_resolution_image_fraction * math.prod(image_size)
    )
    frame_masks[_LOW_RESOLUTION] = areas_px < area_limit_px
    for label in labels:
        if label.first_frame is not None:
            if label.first_frame > len(ground_truth):
                raise InputFileError(
                    f"the attribute '{label.attribute.name}' has first_frame={label.first_frame}, "
                    f"but the sequence has {len(ground_truth)} frames"
                )
            mask = frame_masks.setdefault(label.attribute, np.zeros(len(ground_truth), bool))
            mask[label.first_frame - 1 : label.last_frame] = True
    sequence_attributes = {attribute for attribute, mask in frame_masks.items() if mask.any()}
    sequence_attributes |= {label.attribute for label in labels if label.first_frame is None}
    if layout.has_mean_resolution_rule and np.nanmean(areas_px) >= area_limit_px:
        sequence_attributes.discard(_LOW_RESOLUTION)
    if sequence.attributes:
        # The toolkit's sequence attributes take precedence, because published results use them.
        sequence_attributes = {
            attribute for attribute in sequence_attributes if attribute.group != DATASET_GROUP
        }
        sequence_attributes |= {Attribute(DATASET_GROUP, name) for name in sequence.attributes}
    if len(ground_truth) > _LONG_TERM_FRAME_COUNT:
        sequence_attributes.add(Attribute(DERIVED_GROUP, "long term"))
    diagonals_px = np.linalg.norm(ground_truth.boxes[:, 2:], axis=1)
    size_indices = np.searchsorted(_SIZE_CLASS_MAX_DIAGONALS_PX, diagonals_px)
    for index, name in enumerate(SIZE_CLASSES):
        frame_masks[Attribute(SIZE_GROUP, name)] = ground_truth.visible & (size_indices == index)
    sequence_attributes.add(
        Attribute(
            SIZE_GROUP,
            SIZE_CLASSES[np.searchsorted(_SIZE_CLASS_MAX_DIAGONALS_PX, np.nanmedian(diagonals_px))],
        )
    )
    return sequence_attributes, {attribute: mask for attribute, mask in frame_masks.items() if mask.any()}


def _derive_box_attributes(ground_truth: GroundTruth, layout: DatasetLayout) -> dict[str, FrameMask]:
    """Return the frame masks of the attributes that depend on box size, aspect ratio and motion."""

    def is_outside_range(values: FloatArray, limits: tuple[float, float]) -> FrameMask:
        ratios = values / values[ground_truth.visible.argmax()]
        return (ratios < limits[0]) | (ratios > limits[1])

    w, h = ground_truth.boxes[:, 2:].T
    displacements_px = np.linalg.norm(
        np.diff(compute_centers(ground_truth.boxes), axis=0, prepend=np.nan), axis=1
    )
    return {
        "scale variation": is_outside_range(w * h, layout.scale_range),
        "aspect-ratio change": is_outside_range(w / h, layout.aspect_range),
        "fast motion": displacements_px
        > layout.fast_motion_px + layout.fast_motion_size_fraction * np.sqrt(w * h),
    }


def _derive_absence_attributes(
    sequence: Sequence, ground_truth: GroundTruth, image_size: tuple[int, int]
) -> dict[str, FrameMask]:
    """Return the frame masks of occlusion and out of view.

    An absence with no labeled cause is out of view if the last visible box was near the image border.
    """
    occluded, out_of_view = np.zeros((2, len(ground_truth)), bool)
    for name, mask in sequence.frame_attributes.items():
        occluded |= mask & ("occlusion" in name)
        out_of_view |= mask & (name == "out of view")
    visible_indices = np.flatnonzero(ground_truth.visible)
    for start, stop in find_true_intervals(ground_truth.absent & ~occluded & ~out_of_view):
        last_box = ground_truth.boxes[
            visible_indices[max(int(np.searchsorted(visible_indices, start)) - 1, 0)]
        ]
        corner, size = last_box[:2], last_box[2:]
        is_at_border = min(*corner, *(image_size - corner - size)) <= size.max() / 2
        (out_of_view if is_at_border else occluded)[start:stop] = True
    return {"occlusion": occluded, "out of view": out_of_view}


def read_attribute_table(path: Path, sequence_names: Collection[str]) -> dict[str, list[AttributeLabel]]:
    """Return the labels per sequence from a CSV file with one column per attribute group.

    Case and surrounding whitespace are ignored.
    """
    names, row_iterator = read_csv_table(path, _is_header, "sequence,scenario,density")
    header, rows = [_normalize_column_name(name) for name in names], list(row_iterator)
    name_column = next(column for column in _NAME_COLUMNS if column in header)
    names_by_key = {normalize_name(name): name for name in sequence_names}
    labels: dict[str, list[AttributeLabel]] = {}
    unknown_rows = []
    for line_number, cells in rows:
        row = {column: cell for column, cell in zip(header, cells, strict=False) if cell}
        if name_column not in row or "" in row:
            raise InputFileError(
                f"{path}:{line_number}: a value has no {'column name' if '' in row else 'sequence'}"
            )
        name = row.pop(name_column)
        for cell in filter(SPREADSHEET_ERROR_PATTERN.fullmatch, row.values()):
            raise InputFileError(f"{path}:{line_number}: {cell} is a spreadsheet error; correct or clear it")
        frame_range = _parse_frame_range(
            [row.pop(column, "") for column in _RANGE_COLUMNS], f"{path}:{line_number}"
        )
        if sequence := name if name in sequence_names else names_by_key.get(normalize_name(name)):
            row_labels = [
                AttributeLabel(Attribute(column, normalize_name(cell).rstrip(".")), *frame_range)
                for column, cell in row.items()
            ]
            labels.setdefault(sequence, []).extend(row_labels)
        else:
            unknown_rows.append((line_number, name))
    if not rows:
        raise InputFileError(f"{path}: has no rows below its header")
    if unknown_rows:
        # A table may also cover other splits, so unknown names are an error only if no row matches.
        line_number, name = unknown_rows[0]
        message = f"{path}:{line_number}: {create_unknown_name_error('sequence', name, sequence_names)}"
        if not labels:
            raise InputFileError(message)
        _logger.warning("%s (%d such rows are ignored)", message, len(unknown_rows))
    return labels


def _is_header(names: list[str]) -> bool:
    return sum(map(bool, names)) >= 2 and bool(set(names) & set(_NAME_COLUMNS))


def _normalize_column_name(name: str) -> str:
    return name.replace(" ", "_") if name.replace(" ", "_") in _RANGE_COLUMNS else name


def _parse_frame_range(cells: list[str], location: str) -> tuple[int | None, int | None]:
    if not any(cells):
        return None, None
    for cell in cells:
        if re.fullmatch(r"\d{1,3}([.,]\d{3})+", cell):
            raise InputFileError(f"{location}: the frame number {cell} is ambiguous; write only its digits")
    with contextlib.suppress(ValueError):
        first, last = map(float, cells)
        if first.is_integer() and last.is_integer() and 1 <= first <= last:
            return int(first), int(last)
    raise InputFileError(
        f"{location}: first_frame and last_frame must satisfy 1 <= first <= last, not {cells}"
    )
