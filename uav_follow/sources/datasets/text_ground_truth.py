"""Clip directories with a ground-truth text file: D-PTUAC, GOT-10k, OTB, DTB70, LaSOT, VOT and custom."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uav_follow.errors import InputFileError
from uav_follow.sources.annotations import FrameMask, create_row_count_error, has_box, read_boxes, read_labels
from uav_follow.sources.datasets import file_names
from uav_follow.sources.datasets.directory import DatasetDirectory, SequenceEntry
from uav_follow.sources.file_io import read_text
from uav_follow.sources.frames import FrameSource, ImageFrameSource
from uav_follow.sources.sequence import (
    D_PTUAC,
    DTB70,
    GOT10K,
    LASOT,
    OTB,
    PLAIN,
    VOT,
    DatasetLayout,
    GroundTruth,
    Sequence,
)

# The first annotated frame number of the clips that OTB annotates only in part.
_OTB_FIRST_FRAMES = {"david": 300, "diving": 1, "football1": 1, "freeman3": 1, "freeman4": 1}
_FULLY_VISIBLE_COVER = 8
_TRUNCATION_ATTRIBUTE = "cut by the picture's edge"
_GOT10K_LABELS = ("absence", "cover", "cut_by_image")


def find_text_ground_truth_entries(directory: DatasetDirectory) -> list[SequenceEntry]:
    files = directory.find_matching_paths(file_names.GROUND_TRUTH_PATTERN) or directory.find_matching_paths(
        file_names.OTB_GROUND_TRUTH_PATTERN
    )
    if len(files) > 1:
        # OTB has one file per target, and the first file of Human4 is empty.
        files = [file for file in files if file.stat().st_size > len("\r\n")]
    name = directory.path.name
    names = [f"{name}.{index + 1}" for index in range(len(files))] if len(files) > 1 else [name]
    return [
        SequenceEntry(name, partial(_load_sequence, name, file))
        for name, file in zip(names, files, strict=False)
    ]


def _load_sequence(name: str, file: Path) -> Sequence:
    directory = DatasetDirectory(file.parent)
    layout = _detect_layout(directory, file)
    fps = directory.read_fps(
        file_names.GOT10K_SETTINGS, "anno_fps", directory.read_fps(file_names.VOT_SETTINGS, "fps", layout.fps)
    )
    frames = directory.open_frames(fps)
    boxes = read_boxes(file)
    if layout is OTB and name.lower() in _OTB_FIRST_FRAMES and len(frames) > len(boxes):
        frames = frames.slice_frames(_OTB_FIRST_FRAMES[name.lower()], len(boxes))
    if layout is GOT10K and len(boxes) == 1:
        return Sequence(name, frames, _create_withheld_ground_truth(file, boxes[0], frames), layout)
    if (
        isinstance(frames, ImageFrameSource)
        and len(frames) != len(boxes)
        and directory.find_path("absence.label")
    ):
        # Checked here, or the mismatch would be reported against the label files.
        raise create_row_count_error(file, len(boxes), len(frames))
    labeled_absent, frame_attributes = _read_frame_labels(directory, name, file, len(boxes))
    description_file = directory.find_path(file_names.DESCRIPTION) or directory.find_toolkit_file(
        file_names.DESCRIPTION_DIRECTORY, name
    )
    object_class = directory.read_settings(file_names.GOT10K_SETTINGS).get("object_class", "head")
    return Sequence(
        name,
        frames,
        GroundTruth(file, boxes, labeled_absent | ~has_box(boxes)),
        layout,
        has_head_boxes=layout is D_PTUAC and ("head" in object_class or directory.has_path_keyword("ptuac")),
        attributes=directory.read_attributes(name, layout),
        frame_attributes=frame_attributes,
        description=read_text(description_file).strip() if description_file else "",
    )


def _detect_layout(directory: DatasetDirectory, file: Path) -> DatasetLayout:
    if "rect" in file.name.lower():
        return DTB70 if directory.has_path_keyword("dtb") else OTB
    if directory.find_path(
        file_names.DESCRIPTION, *file_names.LASOT_ATTRIBUTES_BY_FILE
    ) or directory.find_toolkit_file(file_names.ABSENCE_DIRECTORY, directory.path.name):
        return LASOT
    if directory.has_path_keyword("ptuac"):
        return D_PTUAC
    if directory.path.name.lower().startswith("got-10k"):
        return GOT10K
    if directory.find_path("cover.label", "cut_by_image.label"):
        return D_PTUAC
    if directory.find_path(file_names.VOT_SETTINGS) or _find_vot_tag_files(directory):
        return VOT
    return PLAIN


def _create_withheld_ground_truth(
    file: Path, initial_box: NDArray[np.float64], frames: FrameSource
) -> GroundTruth:
    """Return ground truth with only the initial box, as in GOT-10k's test split."""
    boxes = np.full((len(frames), 4), np.nan)
    boxes[0] = initial_box
    return GroundTruth(file, boxes, np.zeros(len(frames), bool))


def _find_vot_tag_files(directory: DatasetDirectory) -> list[Path]:
    return [
        file
        for file in directory.find_matching_paths(file_names.LABEL_PATTERN)
        if file.stem.lower() not in _GOT10K_LABELS
    ]


def _read_frame_labels(
    directory: DatasetDirectory, name: str, box_file: Path, frame_count: int
) -> tuple[FrameMask, dict[str, FrameMask]]:
    """Return the absence mask and the per-frame attribute masks from the label files."""

    def read_frame_values(file: Path, max_label: int = 1, allow_truncated: bool = False) -> NDArray[np.int64]:
        values = read_labels(file, max_label)
        if len(values) > frame_count or (len(values) < frame_count and not allow_truncated):
            line = min(len(values), frame_count) + 1
            raise InputFileError(
                f"{file}:{line}: {len(values)} labels for the {frame_count} rows of {box_file.name}"
            )
        return np.pad(values, (0, frame_count - len(values)))

    absent = np.zeros(frame_count, bool)
    # VOT allows a tag file to end after its last 1.
    attributes = {
        file.stem.lower().replace("_", " "): read_frame_values(file, allow_truncated=True) > 0
        for file in _find_vot_tag_files(directory)
    }
    if file := directory.find_path("absence.label") or directory.find_toolkit_file(
        file_names.ABSENCE_DIRECTORY, name
    ):
        absent |= read_frame_values(file) > 0
    if file := directory.find_path("cut_by_image.label"):
        attributes[_TRUNCATION_ATTRIBUTE] = read_frame_values(file) > 0
    if file := directory.find_path("cover.label"):
        cover = read_frame_values(file, _FULLY_VISIBLE_COVER)
        # Cover also drops where the image border truncates the target, which is not an occlusion.
        untruncated = ~attributes.get(_TRUNCATION_ATTRIBUTE, np.zeros(frame_count, bool))
        attributes["partial occlusion"] = (cover > 0) & (cover < _FULLY_VISIBLE_COVER) & untruncated
        absent |= cover == 0
    for file_name, attribute in file_names.LASOT_ATTRIBUTES_BY_FILE.items():
        if file := directory.find_path(file_name):
            attributes[attribute] = read_frame_values(file) > 0
            absent |= attributes[attribute]
    return absent, attributes
