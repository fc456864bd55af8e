"""UAV123 and UAVDT, which store annotations and frames in separate directory trees."""

import re
from functools import partial
from pathlib import Path

from uav_follow.errors import InputError, InputFileError
from uav_follow.sources.annotations import read_boxes
from uav_follow.sources.datasets import file_names
from uav_follow.sources.datasets.directory import DatasetDirectory, SequenceEntry
from uav_follow.sources.sequence import UAV123, UAV123_10FPS, UAVDT, GroundTruth, Sequence

# The start frame numbers of parts 2, 3, ... of each clip at 30 fps, used if configSeqs.m is missing.
_LATER_PART_STARTS = {
    "bird1": (775, 1573),
    "car1": (751, 1627),
    "car6": (487, 1807, 2953, 3925),
    "car8": (1357,),
    "car16": (415,),
    "group1": (1333, 2515, 3925),
    "group2": (907, 1771),
    "group3": (1567, 2827, 4369),
    "person2": (1189,),
    "person4": (1501,),
    "person5": (877,),
    "person7": (1249,),
    "person8": (1075,),
    "person12": (601,),
    "person14": (847, 1813),
    "person17": (1501,),
    "person19": (1243, 2791),
    "truck4": (577,),
    "uav1": (1555, 2473),
}


def find_uav123_entries(root: DatasetDirectory, version: str | None) -> list[SequenceEntry]:
    """Return the sequences in `anno/VERSION`: UAV123 (the default), UAV123_10fps or UAV20L."""
    annotations, clips = root.find_subdirectory("anno"), root.find_subdirectory("data_seq")
    if not annotations or not clips:
        return []
    version_directory = annotations.find_subdirectory(version or "", "UAV123", "UAV123_10fps", "UAV20L")
    if not version_directory:
        return []
    frames = clips.find_path(version_directory.path.name, "UAV123") or clips.path
    load = partial(_load_uav123, frames_root=frames, config=root.find_path(file_names.UAV123_CONFIG))
    return [
        SequenceEntry(file.stem, partial(load, file))
        for file in version_directory.find_matching_paths(r".*\.txt")
    ]


def find_uavdt_entries(root: DatasetDirectory) -> list[SequenceEntry]:
    """Return the sequences. The annotation and frame archives may be siblings or nested."""
    if not (root.find_path("anno") or root.find_matching_paths(r"uav-benchmark-sot.*")):
        return []
    files = sorted(
        file
        for path in filter(Path.is_dir, (root.path / "anno", *root.path.glob("*/anno")))
        for file in DatasetDirectory(path).find_matching_paths(file_names.UAVDT_GROUND_TRUTH_PATTERN)
    )
    sibling = root.path.parent / "UAV-benchmark-S"
    frames = root.find_path("UAV-benchmark-S", "data_seq") or (sibling if sibling.is_dir() else root.path)
    return [SequenceEntry(file.stem[:-3], partial(_load_uavdt, file, frames)) for file in files]


def _load_uav123(file: Path, frames_root: Path, config: Path | None) -> Sequence:
    name = file.stem
    layout = UAV123_10FPS if "10fps" in file.parent.name.lower() else UAV123
    ground_truth = GroundTruth.from_boxes(file, read_boxes(file))
    part_match = re.fullmatch(r"(.+)_(\d)", name)
    frames = DatasetDirectory(frames_root / (part_match[1] if part_match else name)).open_frames(layout.fps)
    first_frame_number = _read_start_frame_number(config, ground_truth) if config else None
    if part_match and first_frame_number is None:
        starts = (1, *_LATER_PART_STARTS.get(part_match[1], ()))
        if not 1 <= int(part_match[2]) <= len(starts):
            raise InputFileError(f"{file}: UAV123 has no such part, so its first frame is unknown")
        first_frame_number = (starts[int(part_match[2]) - 1] - 1) // round(UAV123.fps / layout.fps) + 1
    if first_frame_number is not None:
        try:
            frames = frames.slice_frames(first_frame_number, len(ground_truth))
        except InputError as error:
            raise InputFileError(f"{error}, which the {len(ground_truth)} rows of {file} need") from error
    return Sequence(
        name,
        frames,
        ground_truth,
        layout,
        attributes=DatasetDirectory(file.parent).read_attributes(name, layout),
    )


def _read_start_frame_number(config: Path, ground_truth: GroundTruth) -> int | None:
    """Return the start frame number from configSeqs.m, which may list several versions."""
    name, number_pattern = re.escape(ground_truth.file.stem), r"\s*(\d{1,9})"
    pattern = rf"'name',\s*'{name}'.*?'startFrame',{number_pattern},\s*'endFrame',{number_pattern}"
    # MATLAB saves in the system encoding. Only ASCII is parsed, so Latin-1 is safe.
    matches = re.findall(pattern, config.read_text(encoding="latin-1"))
    starts = {int(last) - int(first) + 1: int(first) for first, last in matches}
    if starts and len(ground_truth) not in starts:
        ground_truth.check_length(next(iter(starts)))
    return starts.get(len(ground_truth))


def _load_uavdt(file: Path, frames_root: Path) -> Sequence:
    name, layout = file.stem[:-3], UAVDT
    ground_truth = GroundTruth.from_boxes(file, read_boxes(file))
    frames = DatasetDirectory(frames_root / name).open_frames(layout.fps)
    return Sequence(
        name,
        frames,
        ground_truth,
        layout,
        attributes=DatasetDirectory(file.parent).read_attributes(name, layout),
    )
