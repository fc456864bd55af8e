"""Anti-UAV, Anti-UAV410 and CST Anti-UAV: a JSON label file next to a video or images."""

from functools import partial
from pathlib import Path

import numpy as np

from uav_follow.errors import InputFileError
from uav_follow.sources.annotations import FrameMask, has_box, parse_json_boxes
from uav_follow.sources.datasets import file_names
from uav_follow.sources.datasets.directory import DatasetDirectory, SequenceEntry
from uav_follow.sources.file_io import read_json_object
from uav_follow.sources.sequence import ANTI_UAV, ATTRIBUTE_NAMES, CST, GroundTruth, Sequence

# The stems of each modality's video file or image directory.
MODALITIES = {"infrared": ("infrared", "ir"), "visible": ("visible", "rgb")}


def find_anti_uav_entries(directory: DatasetDirectory, modality: str | None) -> list[SequenceEntry]:
    """Return the sequence in `directory`, if any. `modality` defaults to infrared if present."""
    available_modalities = [candidate for candidate in MODALITIES if _find_label_file(directory, candidate)]
    if not available_modalities:
        return []
    return [
        SequenceEntry(
            directory.path.name, partial(_load_sequence, directory.path, modality or available_modalities[0])
        )
    ]


def _find_label_file(directory: DatasetDirectory, modality: str) -> Path | None:
    return directory.find_path(*file_names.ANTI_UAV_LABELS_BY_MODALITY[modality])


def _load_sequence(path: Path, modality: str) -> Sequence:
    directory = DatasetDirectory(path)
    file = _find_label_file(directory, modality)
    if file is None:
        raise InputFileError(f"{path}: has no {modality} labels")
    labels = read_json_object(file)
    # CST stores the boxes under `gt`.
    key = "gt" if "gt" in labels and "gt_rect" not in labels else "gt_rect"
    is_cst = key == "gt" or "CDB" in labels or directory.has_path_keyword("cst")
    layout = CST if is_cst else ANTI_UAV
    boxes = parse_json_boxes(labels.get(key), file, key)
    masks = {
        name: mask
        for name, values in labels.items()
        if (mask := _parse_frame_mask(values, len(boxes))) is not None
    }
    if "exist" in labels and "exist" not in masks:
        raise InputFileError(
            f"{file}: 'exist' must contain a 0 or 1 for each of the {len(boxes)} entries of '{key}'"
        )
    exists = masks.pop("exist", has_box(boxes))
    return Sequence(
        path.name,
        directory.open_frames(layout.fps, MODALITIES[modality]),
        GroundTruth(file, boxes, ~exists),
        layout,
        attributes=directory.read_attributes(path.name, layout),
        frame_attributes={ATTRIBUTE_NAMES.get(name, name): mask for name, mask in masks.items()},
    )


def _parse_frame_mask(values: object, frame_count: int) -> FrameMask | None:
    """Return `values` as a mask if it is a list of `frame_count` zeros and ones, else None."""
    if isinstance(values, list) and len(values) == frame_count and all(value in (0, 1) for value in values):
        return np.array(values, bool)
    return None
