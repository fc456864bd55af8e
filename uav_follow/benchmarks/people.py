"""`uav-follow bench people`: motion detection, multi-object tracking and point selection on ground truth.

The ground truth is the boxes and velocities of all people in a simulated scene or an annotated clip.
The motion detector is scored by recall, false positives, direction error and CPU time.
"""

import argparse
import importlib.util
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from uav_follow.benchmarks.people_clicks import evaluate_clicks
from uav_follow.benchmarks.people_taps import add_tap_arguments, evaluate_taps
from uav_follow.detection import multi_object_tracker
from uav_follow.detection.motion_detector import MotionDetector
from uav_follow.detection.parameters import PeopleParameters
from uav_follow.detection.person_detector import create_detector
from uav_follow.errors import EnvironmentSetupError, ParameterError
from uav_follow.geometry.arrays import Array, normalize_rows
from uav_follow.geometry.box import (
    Box,
    compute_areas,
    compute_centers,
    compute_intersection_matrix,
    compute_iou_matrix,
    stack_boxes,
)
from uav_follow.messages.picture import Detection, Frame
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.sim.world.capsules import CapsuleProjection
from uav_follow.sources.datasets.mot import read_tracks
from uav_follow.sources.frames import open_frames
from uav_follow.vision.assignment import solve_assignment
from uav_follow.vision.patch_sampler import PatchSampler

_PERSON_HEIGHT_M = 1.7
_VELOCITY_HALF_WINDOW_S = 0.4


class FrameTruth(NamedTuple):
    """The ground truth of one frame, with one row per person in the image."""

    identities: Array
    boxes: Array
    # Whether each person is scored. A detection of an unscored person is not a false positive.
    is_scored: Array
    speeds_mps: Array
    velocities_px_s: Array


AnnotatedClip = Iterator[tuple[Frame, FrameTruth]]


def iterate_scene_truth(scene: Scene, indices: range) -> AnnotatedClip:
    """Yield the frames at `indices`. People who are fully inside the image are scored, even if occluded."""
    people, camera = scene.world.pedestrians, scene.camera
    size = (camera.width, camera.height)
    for index in indices:
        frame, pose = scene.render_frame(index), scene.get_camera_pose(index)
        projection = CapsuleProjection(people.get_capsule_models(frame.stamp_s), camera, pose)
        visible_indices = projection.find_overlapping(np.zeros(2), np.array(size))
        min_corners, max_corners = (
            projection.min_corners_px[visible_indices],
            projection.max_corners_px[visible_indices],
        )
        feet, velocities = (
            people.get_positions(frame.stamp_s)[visible_indices],
            people.get_velocities(frame.stamp_s)[visible_indices],
        )
        current_px, future_px = (
            camera.project(pose.to_child(feet + ahead_s * velocities)) for ahead_s in (0.0, 0.1)
        )
        is_inside = ((min_corners >= 0) & (max_corners <= size)).all(axis=1)
        speeds_mps = np.linalg.norm(velocities, axis=1)
        yield (
            frame,
            FrameTruth(
                visible_indices,
                np.hstack([min_corners, max_corners - min_corners]),
                is_inside,
                speeds_mps,
                (future_px - current_px) / 0.1,
            ),
        )


def iterate_clip_truth(arguments: argparse.Namespace) -> AnnotatedClip:
    """Yield the frames of --clip. Speeds assume a static camera, and are scaled by each box's height."""
    frames = open_frames(arguments.clip, arguments.fps)
    tracks = []
    for identity, rows in read_tracks(arguments.truth).items():
        times_s = (rows[:, 0] - 1) / frames.fps
        ends_s = [np.clip(times_s + side * _VELOCITY_HALF_WINDOW_S, *times_s[[0, -1]]) for side in (-1, 1)]
        before, after = (
            np.column_stack([np.interp(end_s, times_s, axis) for axis in compute_centers(rows[:, 1:5]).T])
            for end_s in ends_s
        )
        velocities = (after - before) / np.maximum(ends_s[1] - ends_s[0], 1e-3)[:, None]
        tracks.append(np.column_stack([np.full(len(rows), identity), rows[:, :6], velocities]))
    table = np.vstack(tracks)
    for number, frame in enumerate(frames, 1):
        if (number - 1) % (arguments.every or 1):
            continue
        rows = table[table[:, 1] == number]
        speeds_mps = np.hypot(*rows[:, 7:].T) * _PERSON_HEIGHT_M / rows[:, 5]
        yield frame, FrameTruth(rows[:, 0].astype(int), rows[:, 2:6], rows[:, 6] > 0, speeds_mps, rows[:, 7:])


_CROWD_SCENES = ("s1", "s2", "s3", "s4", "s5")
MOTION_SCENES = ("walk", "errands", "run", "toward", "slope", "loiter", *_CROWD_SCENES, "thermal")
_CLIP_INTERVAL_S = (4.0, 10.0)
_WARM_UP_S = 1.0
_MIN_WALKING_SPEED_MPS = 0.5
_MAX_STATIONARY_SPEED_MPS = 0.05
# A detection is a true positive if moving people fill this fraction of it, so one huge box scores zero.
_MIN_FILL_FRACTION = 0.15
_MIN_COVERAGE = 0.5
_ONE_TO_ONE_IOU = 0.3


@dataclass
class MotionMetrics:
    """Accumulates the motion detector's metrics over frames."""

    walker_count: int = 0
    detected_count: int = 0
    one_to_one_count: int = 0
    false_positive_counts: list[int] = field(default_factory=list)
    direction_errors_deg: list[float] = field(default_factory=list)
    cpu_times_ms: list[float] = field(default_factory=list)

    def add_frame(self, detections: tuple[Detection, ...], truth: FrameTruth) -> None:
        boxes = stack_boxes(detection.box for detection in detections)
        intersections = compute_intersection_matrix(truth.boxes, boxes)
        moving_areas = intersections[truth.speeds_mps > _MAX_STATIONARY_SPEED_MPS].sum(axis=0)
        is_true_positive = moving_areas >= _MIN_FILL_FRACTION * compute_areas(boxes)
        is_walking = truth.is_scored & (truth.speeds_mps >= _MIN_WALKING_SPEED_MPS)
        coverages = (intersections[is_walking] * is_true_positive).sum(axis=1) / compute_areas(
            truth.boxes[is_walking]
        )
        pairs = solve_assignment(compute_iou_matrix(truth.boxes[is_walking], boxes) - _ONE_TO_ONE_IOU)
        self.walker_count += int(is_walking.sum())
        self.detected_count += int((coverages >= _MIN_COVERAGE).sum())
        self.one_to_one_count += len(pairs)
        self.false_positive_counts.append(int((~is_true_positive).sum()))
        for walker, detection in pairs.items():
            true_direction, detected_direction = normalize_rows(
                np.array([truth.velocities_px_s[is_walking][walker], detections[detection].velocity_px_s])
            )
            self.direction_errors_deg.append(
                float(np.degrees(np.arccos(np.clip(true_direction @ detected_direction, -1, 1))))
            )

    def format_row(self, name: str) -> str:
        recall, one_to_one_recall = (
            count / max(self.walker_count, 1) for count in (self.detected_count, self.one_to_one_count)
        )
        mean_walker_count = self.walker_count / len(self.false_positive_counts)
        mean_false_positives = np.mean(self.false_positive_counts)
        return (
            f"| {name} | {mean_walker_count:.1f} | {recall:.1%} | {one_to_one_recall:.0%} "
            f"| {mean_false_positives:.2f} | {np.median(self.direction_errors_deg or np.nan):.0f} "
            f"| {np.mean(self.cpu_times_ms):.2f} |"
        )


def score_motion_detector(clip: AnnotatedClip, *accumulators: MotionMetrics) -> None:
    """Run the motion detector on `clip`, and add the frames after its warm-up to each accumulator."""
    detector, first_s = MotionDetector(), np.inf
    for frame, truth in clip:
        start_s = time.thread_time()
        detections = detector.detect_movers(frame.image, frame.stamp_s)
        cpu_time_ms = 1e3 * (time.thread_time() - start_s)
        first_s = min(first_s, frame.stamp_s)
        for metrics in accumulators if frame.stamp_s - first_s >= _WARM_UP_S else ():
            metrics.add_frame(detections, truth)
            metrics.cpu_times_ms.append(cpu_time_ms)


def create_motion_clip(name: str, seed: int, stride: int | None) -> AnnotatedClip:
    scene = Scene(name, seed, SceneOptions(thermal_bits="16"))
    first, last = (round(time_s * scene.fps) for time_s in _CLIP_INTERVAL_S)
    return iterate_scene_truth(
        scene, range(first, last, stride or math.ceil(scene.fps / PeopleParameters().mover_rate_hz))
    )


def evaluate_movers(arguments: argparse.Namespace) -> None:
    print(
        "| Clip | Walkers | Recall | One-to-one | False positives / frame | Direction error, deg | CPU ms |"
    )
    print("|---" * 7 + "|")
    if arguments.clip:
        score_motion_detector(iterate_clip_truth(arguments), metrics := MotionMetrics())
        print(metrics.format_row(arguments.clip.name))
        return
    total = MotionMetrics()
    for name in MOTION_SCENES:
        score_motion_detector(
            create_motion_clip(name, arguments.seed, arguments.every), metrics := MotionMetrics(), total
        )
        print(metrics.format_row(name), flush=True)
    print(total.format_row("all"))


_TRACKING_SCENES, _TRACKING_DURATION_S = ("s1", "s3", "s4"), 20.0
_MATCH_IOU = 0.5
_BYTETRACK_BUFFER_FPS = 30


class ByteTrack:
    """The ByteTrack baseline from Roboflow's `trackers` package, behind our tracker's interface."""

    def __init__(self, fps: float, **settings: Any) -> None:
        from trackers import ByteTrackTracker

        self._tracker = ByteTrackTracker(frame_rate=fps, **settings)

    def update(
        self, detections: Sequence[Detection], sampler: PatchSampler, stamp_s: float
    ) -> tuple[Detection, ...]:
        from supervision import Detections

        corners = stack_boxes(detection.box for detection in detections)
        corners[:, 2:] += corners[:, :2]
        result = self._tracker.update(
            Detections(corners, confidence=np.array([detection.score for detection in detections]))
        )
        return tuple(
            Detection(Box(left, top, right - left, bottom - top), 1.0, int(identity))
            for (left, top, right, bottom), identity in zip(result.xyxy, result.tracker_id, strict=True)
            if identity >= 0
        )


class MotAccumulator:
    """Accumulates MOTChallenge metrics with py-motmetrics. Boxes on unscored people are ignored."""

    def __init__(self) -> None:
        import motmetrics

        self._events = motmetrics.MOTAccumulator(auto_id=True)
        self._metrics = motmetrics.metrics.create()
        self.cpu_times_ms: list[float] = []

    def add_frame(self, tracks: Sequence[Detection], truth: FrameTruth) -> None:
        iou = compute_iou_matrix(truth.boxes, stack_boxes(track.box for track in tracks))
        pairs = solve_assignment(iou * (iou >= _MATCH_IOU))
        ignored = {track for person, track in pairs.items() if not truth.is_scored[person]}
        kept = [index for index in range(len(tracks)) if index not in ignored]
        distances = np.where(iou >= _MATCH_IOU, 1 - iou, np.nan)[truth.is_scored][:, kept]
        self._events.update(
            truth.identities[truth.is_scored], [tracks[index].track_id for index in kept], distances
        )

    def format_row(self, name: str) -> str:
        keys = ["mota", "idf1", "num_switches", "num_misses", "num_false_positives"]
        result = self._metrics.compute(self._events, metrics=keys, return_dataframe=False)
        mota, idf1, switches, misses, false_positives = (result[key] for key in keys)
        counts = f"{switches} | {misses} | {false_positives}"
        return f"| {name} | {mota:.1%} | {idf1:.1%} | {counts} | {np.mean(self.cpu_times_ms):.1f} |"


def create_trackers(fps: float) -> dict[str, Any]:
    new_track_score = PeopleParameters().new_track_score
    matched_settings = {
        "lost_track_buffer": round(multi_object_tracker.MAX_TRACK_AGE_S * _BYTETRACK_BUFFER_FPS),
        "track_activation_threshold": new_track_score,
        "high_conf_det_threshold": new_track_score,
        "minimum_consecutive_frames": multi_object_tracker.MIN_HIT_COUNT,
    }
    return {
        "Ours": multi_object_tracker.MultiObjectTracker(new_track_score),
        "ByteTrack, its defaults": ByteTrack(fps),
        "ByteTrack, our thresholds": ByteTrack(fps, **matched_settings),
    }


def _score_trackers(name: str, clip: AnnotatedClip, fps: float) -> None:
    detector = create_detector(PeopleParameters(detector="fastestdet"))
    trackers = create_trackers(fps)
    accumulators = {tracker_name: MotAccumulator() for tracker_name in trackers}
    detector_ms = []
    for frame, truth in tqdm(clip, name, unit="frame", leave=False, disable=None):
        start_s = time.thread_time()
        sampler = PatchSampler(frame.image)
        detections = detector.detect_people(sampler)
        detector_ms.append(1e3 * (time.thread_time() - start_s))
        for tracker_name, tracker in trackers.items():
            start_s = time.thread_time()
            tracks = tracker.update(detections, sampler, frame.stamp_s)
            accumulators[tracker_name].cpu_times_ms.append(1e3 * (time.thread_time() - start_s))
            accumulators[tracker_name].add_frame(tracks, truth)
    print(f"{name}, at {fps:g} fps. Detector CPU time: {np.mean(detector_ms):.0f} ms per frame.\n")
    print("| Tracker | MOTA | IDF1 | Identity switches | Misses | False positives | CPU ms |")
    print("|---" * 7 + "|")
    for tracker_name, accumulator in accumulators.items():
        print(accumulator.format_row(tracker_name))
    print(flush=True)


def evaluate_tracks(arguments: argparse.Namespace) -> None:
    """Print the metrics of our multi-object tracker and of ByteTrack on the same detections."""
    if not (importlib.util.find_spec("trackers") and importlib.util.find_spec("motmetrics")):
        raise EnvironmentSetupError(
            "trackers or motmetrics is missing: pip install both, in a separate environment"
        )
    if arguments.clip:
        fps = open_frames(arguments.clip, arguments.fps).fps / (arguments.every or 1)
        _score_trackers(arguments.clip.name, iterate_clip_truth(arguments), fps)
        return
    for name in _TRACKING_SCENES:
        scene = Scene(name, arguments.seed, SceneOptions(seconds=_TRACKING_DURATION_S))
        stride = arguments.every or round(scene.fps / PeopleParameters().detector_rate_hz)
        _score_trackers(name, iterate_scene_truth(scene, range(0, len(scene), stride)), scene.fps / stride)


_PARTS = {
    "movers": evaluate_movers,
    "tracks": evaluate_tracks,
    "clicks": evaluate_clicks,
    "taps": evaluate_taps,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", choices=_PARTS)
    parser.add_argument("--seed", type=int, default=1, help="the seed of the scenes and clicks (default: 1)")
    parser.add_argument("--clip", type=Path, help="for movers and tracks: a video, such as PETS09-S2L1")
    parser.add_argument("--truth", type=Path, help="the clip's gt.txt, in MOTChallenge's format")
    parser.add_argument("--fps", type=float, help="the clip's true frame rate; PETS09's is 7")
    parser.add_argument(
        "--every",
        type=int,
        metavar="N",
        help="use one frame in N (default: every frame of a clip; the node's rate for a scene)",
    )
    parser.add_argument("--footage", type=Path, help="for clicks: a dataset, as for `evaluate`")

    add_tap_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.every is not None and arguments.every < 1:
        raise ParameterError(f"--every={arguments.every}; expected 1 or more")
    if bool(arguments.clip) != bool(arguments.truth):
        raise ParameterError("--clip and --truth require each other; omit both for simulated scenes")
    cv2.setNumThreads(1)
    _PARTS[arguments.part](arguments)
    return 0
