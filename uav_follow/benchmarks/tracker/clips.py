"""Real clips held in memory, and transformed variants of them."""

import argparse
import fnmatch
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from uav_follow.benchmarks.tracker.comparison import run_in_lockstep
from uav_follow.errors import ParameterError
from uav_follow.evaluation.recordings import SPLITS, TEST, find_recordings, read_split
from uav_follow.evaluation.run import TrackerStep, get_initialization
from uav_follow.messages.picture import Frame, Image
from uav_follow.sources.annotations import Boxes
from uav_follow.sources.sequence import GroundTruth
from uav_follow.tracking.interface import Tracker

_RESCALE_FACTOR = 0.6


@dataclass(frozen=True, eq=False)
class Clip:
    name: str
    images: list[Image]
    truth: GroundTruth
    fps: float

    def run_tracker(self, tracker: Tracker) -> list[TrackerStep]:
        frames = (Frame(index / self.fps, image) for index, image in enumerate(self.images))
        return run_in_lockstep({self.name: tracker}, frames, self.truth)[self.name]

    def slice_frames(self, indices: slice) -> "Clip":
        truth = GroundTruth(self.truth.file, self.truth.boxes[indices], self.truth.absent[indices])
        return Clip(self.name, self.images[indices], truth, self.fps / abs(indices.step or 1))

    def transform_images(self, transform: Callable[[Image], Image], boxes: Boxes) -> "Clip":
        truth = replace(self.truth, annotated_boxes=boxes)
        return Clip(self.name, [transform(image) for image in self.images], truth, self.fps)


def _mirror_clip(clip: Clip) -> Clip:
    x, y, w, h = clip.truth.boxes.T
    boxes = np.column_stack([clip.images[0].shape[1] - x - w, y, w, h])
    return clip.transform_images(lambda image: cv2.flip(image, 1), boxes)


def _rescale_clip(clip: Clip) -> Clip:
    return clip.transform_images(
        lambda image: cv2.resize(
            image, None, fx=_RESCALE_FACTOR, fy=_RESCALE_FACTOR, interpolation=cv2.INTER_AREA
        ),
        clip.truth.boxes * _RESCALE_FACTOR,
    )


def _remove_color(clip: Clip) -> Clip:
    return clip.transform_images(
        lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image, clip.truth.boxes
    )


VARIANTS: dict[str, Callable[[Clip], Clip]] = {
    "original": lambda clip: clip,
    "reversed": lambda clip: clip.slice_frames(slice(None, None, -1)),
    "mirrored": _mirror_clip,
    "rescaled": _rescale_clip,
    "grey": _remove_color,
    "skipped": lambda clip: clip.slice_frames(slice(None, None, 2)),
    "late": lambda clip: clip.slice_frames(slice(len(clip.images) // 3, None)),
}


def add_clip_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "datasets",
        type=Path,
        nargs="+",
        metavar="DATASET",
        help="as for `evaluate`; one clip is in memory at a time",
    )
    add(
        "--split-file",
        type=Path,
        metavar="FILE",
        help="a CSV file of recording, scene and split",
    )
    add("--subset", choices=SPLITS, default=TEST, help=f"the split to score from that file (default: {TEST})")
    add(
        "--sequences",
        nargs="+",
        default=["*"],
        metavar="NAME",
        help="recording names or patterns (default: all)",
    )
    add("--variants", nargs="+", default=["original"], choices=(*VARIANTS, "all"), help="(default: original)")


def iterate_clips(arguments: argparse.Namespace) -> Iterator[tuple[str, Clip]]:
    """Yield the name of each selected variant with that variant of each selected clip."""
    entries = find_recordings(arguments.datasets)
    if arguments.split_file:
        entries = read_split(arguments.split_file, entries)[arguments.subset]
    entries = [
        entry for entry in entries if any(fnmatch.fnmatch(entry.name, each) for each in arguments.sequences)
    ]
    if not entries:
        raise ParameterError("no recording matches --sequences and --subset")
    for entry in tqdm(entries, unit="recording", disable=None):
        for sequence in entry.load().select_sequences():
            images = [frame.image for frame in sequence.frames]
            clip = Clip(sequence.name, images, get_initialization(sequence)[0], sequence.frames.fps)
            for variant in VARIANTS if "all" in arguments.variants else arguments.variants:
                yield variant, VARIANTS[variant](clip)
