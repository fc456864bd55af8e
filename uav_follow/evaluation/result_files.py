"""Tracker result files in the formats of each dataset's toolkit."""

import glob
import json
import os
import re
import zlib
from pathlib import Path

import numpy as np

from uav_follow.errors import InputFileError
from uav_follow.evaluation.run import TrackerRun
from uav_follow.sources.annotations import (
    Boxes,
    format_box_row,
    has_box,
    parse_json_boxes,
    read_boxes,
    to_box_array,
)
from uav_follow.sources.file_io import read_json_object, read_text, write_atomically, write_text
from uav_follow.sources.sequence import Sequence, Toolkit

# Result paths of a sequence, relative to a tracker's directory. The last is OTB's NAME_TRACKER.mat.
_RESULT_PATH_PATTERNS = (
    "{0}.txt",
    "{0}/{0}_001.txt",
    "unsupervised/{0}/{0}_001.txt",
    "{0}_IR.txt",
    "{0}.json",
    "{0}_*.mat",
)
_MAX_NAME_LENGTH = 60


def to_directory_name(tracker: str) -> str:
    """Return a file name for `tracker`. A hash keeps plugins with different arguments apart."""
    name = re.sub(r"[^\w.-]|^\.", "_", tracker)
    if not re.search(r":.*\(", tracker):
        return name
    return f"{name[:_MAX_NAME_LENGTH].rstrip('_')}-{zlib.crc32(os.fsencode(tracker)):08x}"


def write_results(directory: Path, sequence: Sequence, run: TrackerRun) -> None:
    """Write NAME.txt, and any other result files that the dataset's toolkit reads."""
    name, toolkit = sequence.name, sequence.layout.toolkit
    if toolkit in (Toolkit.ANTI_UAV, Toolkit.CST):
        # These toolkits parse zeros as a box; only an empty entry means absence.
        box_mask: list[bool] = has_box(run.boxes).tolist()
        entries: list[list[float]] = [
            box if is_present else [] for box, is_present in zip(run.boxes.tolist(), box_mask, strict=True)
        ]
        write_text(directory / f"{name}.txt", json.dumps({"res": entries}))
        return
    rows = [format_box_row(box) for box in run.boxes.tolist()]
    write_text(directory / f"{name}.txt", "".join(rows))
    if toolkit in (Toolkit.GOT10K, Toolkit.PYTRACKING):
        write_text(directory / name / f"{name}_001.txt", "".join(rows))
        times_s = np.pad(run.wall_s, (len(rows) - len(run.wall_s), 0))
        write_text(directory / name / f"{name}_time.txt", "".join(f"{time_s:.8f}\n" for time_s in times_s))
    elif toolkit is Toolkit.VOT:
        # 1 is VOT's status code for the initialization frame.
        write_text(directory / "unsupervised" / name / f"{name}_001.txt", "".join(["1\n", *rows[1:]]))
    elif toolkit is Toolkit.OTB:
        _write_matlab(directory / f"{name}_{directory.name}.mat", run)


def find_result_file(directory: Path, name: str) -> Path | None:
    """Return the result file for the sequence `name` in a tracker's `directory`, or None."""
    for pattern in _RESULT_PATH_PATTERNS:
        stem, suffix = pattern.format(glob.escape(name)).rsplit(".", 1)
        files = directory.glob(f"{stem}.{''.join(f'[{letter}{letter.upper()}]' for letter in suffix)}")
        # car1_*.mat also matches the files of car1_s, whose names are longer.
        if file := min(files, key=lambda file: len(file.name), default=None):
            return file
    return None


def read_results(directory: Path, name: str) -> tuple[Path, Boxes]:
    """Return the path and the boxes of the result file for the sequence `name`."""
    if file := find_result_file(directory, name):
        return file, _read_result_boxes(file)
    raise InputFileError(f"{directory}: has no {name}.txt")


def _read_result_boxes(file: Path) -> Boxes:
    if file.suffix.lower() == ".mat":
        return _read_matlab(file)
    if read_text(file).lstrip().startswith("{"):
        return parse_json_boxes(read_json_object(file).get("res"), file, "res")
    return read_boxes(file, is_result_file=True)


def _write_matlab(file: Path, run: TrackerRun) -> None:
    from scipy.io import savemat

    cell = np.empty((1, 1), object)
    cell[0, 0] = {
        "res": np.nan_to_num(run.boxes),
        "type": "rect",
        "len": float(len(run.boxes)),
        "fps": len(run.wall_s) / (run.wall_s.sum() or 1.0),
        "annoBegin": 1.0,
        "startFrame": 1.0,
    }
    with write_atomically(file) as temporary_path:
        savemat(temporary_path, {"results": cell})


def _read_matlab(file: Path) -> Boxes:
    from scipy.io import loadmat

    try:
        results = loadmat(file, simplify_cells=True)["results"]
        # A list contains the runs of a robustness evaluation, of which the first is the one-pass run.
        one_pass_run = results if isinstance(results, dict) else results[0]
        if one_pass_run.get("type", "rect") == "rect" and np.shape(one_pass_run["res"])[-1] == 4:
            return to_box_array(one_pass_run["res"])
    except Exception as error:
        # SciPy raises many exception types for a corrupt file.
        raise InputFileError(f"{file}: not a result file of the OTB toolkit ({error})") from error
    raise InputFileError(f"{file}: its results are not of the type 'rect'")
