"""The trackers under comparison, and running several of them on the same frames."""

import argparse
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

import cv2
import numpy as np

from uav_follow.errors import EnvironmentSetupError, InputFileError
from uav_follow.evaluation.run import TrackerStep, run_tracker
from uav_follow.messages.picture import Frame
from uav_follow.models.catalog import get_model_directory
from uav_follow.sources.sequence import GroundTruth
from uav_follow.tracking.interface import Tracker
from uav_follow.tracking.registry import OpenCvTracker, create_tracker

# OpenCV's NanoTrack v2, whose CPU time is the unit of ours.
BASELINE_NAME = "nanotrack"
OUR_NAMES = ("follow", "follow-nano")
ALL_NAMES = (BASELINE_NAME, "csrt", *OUR_NAMES)


def add_tracker_argument(parser: argparse.ArgumentParser, default: tuple[str, ...]) -> None:
    parser.add_argument(
        "--tracker",
        nargs="+",
        default=default,
        metavar="NAME",
        help=f"a tracker name, or {BASELINE_NAME} for OpenCV's NanoTrack v2 (default: {' '.join(default)})",
    )


def create_trackers(names: Iterable[str]) -> dict[str, Tracker]:
    return {name: _create_baseline() if name == BASELINE_NAME else create_tracker(name) for name in names}


def run_in_lockstep(
    trackers: Mapping[str, Tracker], frames: Iterable[Frame], truth: GroundTruth
) -> dict[str, list[TrackerStep]]:
    """Give each frame to every tracker before the next is produced. The steps do not keep the images."""
    first = truth.get_initial_box()
    if first is None:
        raise InputFileError(f"{truth.file}: the target is not visible in any frame")
    copies = itertools.tee(frames, len(trackers))
    runs = [
        run_tracker(each, copy, first[1], first[0])
        for each, copy in zip(trackers.values(), copies, strict=True)
    ]
    empty_frame = Frame(0.0, np.empty((0, 0), np.uint8))
    rows = [[replace(step, frame=empty_frame) for step in steps] for steps in zip(*runs, strict=True)]
    return dict(zip(trackers, map(list, zip(*rows, strict=True)), strict=True))


def print_table(headings: list[str], rows: Iterable[list[str]]) -> None:
    """Print a Markdown table."""
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def _create_baseline() -> Tracker:
    if not hasattr(cv2, "TrackerNano_create"):
        raise EnvironmentSetupError(f"{BASELINE_NAME} needs OpenCV 4.7 or later; omit it from --tracker")
    paths = [get_model_directory() / "nanotrack" / f"v2_{part}.onnx" for part in ("backbone", "head")]
    for path in paths:
        if not path.is_file():
            raise EnvironmentSetupError(f"{BASELINE_NAME} needs {path}; see docs/results.md")
    parameters = cv2.TrackerNano_Params()
    parameters.backbone, parameters.neckhead = map(str, paths)
    return OpenCvTracker(BASELINE_NAME, lambda: cv2.TrackerNano_create(parameters))
