"""The fraction of taps on a phone that select the nearest person, and of taps on empty ground that select."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from uav_follow.benchmarks.people_snapshots import LabeledSnapshot, read_corpus_snapshots
from uav_follow.detection.parameters import PeopleParameters
from uav_follow.detection.selection import NoPersonError, correct_box, select_at_point
from uav_follow.detection.stage import PeopleStage
from uav_follow.errors import ParameterError
from uav_follow.evaluation.recordings import SPLITS, TEST
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box, compute_iou, compute_point_distances
from uav_follow.messages.picture import DetectionArray, PersonTracks
from uav_follow.vision.frame_buffer import FrameBuffer

# The video's area on a phone of 390 x 844, and the console's tolerance for a finger, in CSS pixels.
_VIEW_SIZE_PX, _TOLERANCE_PX = (378, 219), 22
# Smaller people are not discernible without zooming.
_MIN_SCREEN_SIZE_PX = 8
_BOX_OFFSET_PX = 6
# Empty ground is at least this many tolerances away from every labeled person.
_EMPTY_DISTANCE_FACTOR = 1.5
MIN_SUCCESS_IOU = 0.3
_SNAPSHOTS_PER_CLIP, _SNAPSHOTS_PER_CROWD = 4, 10
ON_PERSON, NEAR_PERSON, EMPTY_GROUND, OFFSET_BOX = (
    "On a person",
    "Near a person",
    "Empty ground",
    "Offset box",
)
_OUTCOMES = ("That person", "Another within reach", "Something else", "Rejected")


class Trial(NamedTuple):
    category: str
    # A tap is a box without a size.
    selection: Box
    expected: Box | None
    tolerance_px: float
    # The labeled people within `tolerance_px` of a tap, (N, 4).
    reachable_boxes: Array


def draw_trials(snapshot: LabeledSnapshot, generator: np.random.Generator) -> Iterator[Trial]:
    """Yield random selections. A tap's expected person is the labeled one nearest to it."""
    size = np.array(snapshot.frames[1].image.shape[1::-1])
    scale, boxes = (_VIEW_SIZE_PX / size).min(), snapshot.boxes
    tolerance_px = _TOLERANCE_PX / scale
    points = generator.random((20_000, 2)) * size
    distances_px = compute_point_distances(boxes, points)
    is_empty = (distances_px > _EMPTY_DISTANCE_FACTOR * tolerance_px).all(axis=1)
    for point in points[is_empty][: 4 * snapshot.is_complete]:
        yield Trial(EMPTY_GROUND, Box(point[0], point[1], 0, 0), None, tolerance_px, boxes[:0])
    is_inside = ((boxes[:, :2] >= 0) & (boxes[:, :2] + boxes[:, 2:] <= size)).all(axis=1)
    is_eligible = snapshot.is_clear & is_inside & (boxes[:, 2:].max(axis=1) * scale >= _MIN_SCREEN_SIZE_PX)
    for index in generator.choice(np.flatnonzero(is_eligible), 2 * is_eligible.any()):
        person, own_px = Box(*boxes[index].tolist()), distances_px[:, index]
        is_nearest = (distances_px <= own_px[:, None]).sum(axis=1) == 1
        for category, is_valid in (
            (ON_PERSON, own_px == 0),
            (NEAR_PERSON, (own_px > 0) & (own_px < tolerance_px)),
        ):
            for point in generator.permutation(points[is_valid & is_nearest])[:1]:
                is_reachable = compute_point_distances(boxes, point[None])[0] < tolerance_px
                yield Trial(
                    category, Box(point[0], point[1], 0, 0), person, tolerance_px, boxes[is_reachable]
                )
        angle_rad, offset_px = generator.uniform(0, 2 * np.pi), _BOX_OFFSET_PX / scale
        moved = person._replace(
            x=person.x + offset_px * np.cos(angle_rad), y=person.y + offset_px * np.sin(angle_rad)
        )
        yield Trial(OFFSET_BOX, moved.clip_to_image(*size), person, tolerance_px, boxes[:0])


def create_frame_buffer(snapshot: LabeledSnapshot) -> FrameBuffer:
    frame_buffer = FrameBuffer()
    for frame in snapshot.frames:
        frame_buffer.add_frame(frame, frame.stamp_s)
    return frame_buffer


def add_tap_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--datasets", type=Path, nargs="+", metavar="DATASET", help="for taps: as for `evaluate`")
    add(
        "--config",
        type=Path,
        default=Path("config"),
        metavar="DIR",
        help="for taps: has corpus_split.csv and corpus_people.csv (default: config)",
    )
    add("--subset", choices=SPLITS, default=TEST, help=f"for taps: the split to score (default: {TEST})")
    add("--tracks", action="store_true", help="for taps: also use FastestDet's tracks")


def evaluate_taps(arguments: argparse.Namespace) -> None:
    if not arguments.datasets:
        raise ParameterError("taps needs --datasets")
    generator = np.random.default_rng(arguments.seed)
    # Per row of the table, each trial's index in `_OUTCOMES`.
    outcomes: dict[tuple[str, str], list[int]] = defaultdict(list)
    cpu_times_ms = []
    snapshots = read_corpus_snapshots(
        arguments.datasets, arguments.config, arguments.subset, _SNAPSHOTS_PER_CLIP, _SNAPSHOTS_PER_CROWD
    )
    for snapshot in tqdm(snapshots, unit=" frames", disable=None):
        frame_buffer = create_frame_buffer(snapshot)
        tracks = _detect_tracks(snapshot) if arguments.tracks else []
        for trial in draw_trials(snapshot, generator):
            start_s = time.thread_time()
            box = _run_trial(trial, frame_buffer, tracks)
            cpu_times_ms.append(1e3 * (time.thread_time() - start_s))
            labels = "everyone" if snapshot.is_complete else "one person"
            outcomes[trial.category, labels].append(_classify_outcome(trial, box))
    print(f"| Selection | Labeled | Count | {' | '.join(_OUTCOMES)} |\n" + "|---" * 7 + "|")
    for (category, labels), indices in sorted(outcomes.items()):
        fractions = np.bincount(indices, minlength=len(_OUTCOMES)) / len(indices)
        cells = " | ".join(f"{fraction:.1%}" for fraction in fractions)
        print(f"| {category} | {labels} | {len(indices)} | {cells} |")
    print(f"\nCPU time: median {np.median(cpu_times_ms):.0f} ms, maximum {max(cpu_times_ms):.0f} ms.")


def _classify_outcome(trial: Trial, box: Box | None) -> int:
    """Return the index in `_OUTCOMES` for the selection of `box`."""
    if box is None:
        return _OUTCOMES.index("Rejected")
    if trial.expected and box.iou(trial.expected) >= MIN_SUCCESS_IOU:
        return _OUTCOMES.index("That person")
    is_reachable = (compute_iou(trial.reachable_boxes, np.array(box)) >= MIN_SUCCESS_IOU).any()
    return _OUTCOMES.index("Another within reach" if is_reachable else "Something else")


def _detect_tracks(snapshot: LabeledSnapshot) -> list[DetectionArray]:
    stage = PeopleStage(PeopleParameters(detector="fastestdet", detector_rate_hz=60.0))
    stage.set_requested_outputs({PersonTracks})
    outputs = [output for frame in snapshot.frames for output in stage.handle_message(frame, frame.stamp_s)]
    return [output for output in outputs[-1:] if isinstance(output, PersonTracks)]


def _run_trial(trial: Trial, frame_buffer: FrameBuffer, tracks: list[DetectionArray]) -> Box | None:
    selection = trial.selection
    try:
        if selection.area:
            return correct_box(frame_buffer, selection, None, tracks, trial.tolerance_px)
        return select_at_point(frame_buffer, selection.x, selection.y, None, tracks, trial.tolerance_px)
    except NoPersonError:
        return None
