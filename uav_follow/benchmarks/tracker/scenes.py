"""Accuracy in simulated crowds and thermal scenes, and CPU time by image size."""

import argparse
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from uav_follow.benchmarks.tracker.comparison import (
    ALL_NAMES,
    OUR_NAMES,
    add_tracker_argument,
    create_trackers,
    print_table,
    run_in_lockstep,
)
from uav_follow.errors import ParameterError
from uav_follow.evaluation.metrics import Score
from uav_follow.evaluation.run import TrackerRun
from uav_follow.geometry.box import Box
from uav_follow.sim.scenarios import CROWD_NAMES, DENSITIES
from uav_follow.sim.scenes import THERMAL, Scene, SceneOptions
from uav_follow.sources.sequence import GroundTruth
from uav_follow.tracking.interface import Tracker

# The same images are scaled to both sizes, so that only the size differs.
_SCALE_BY_SIZE = {"720p": 1, "4K": 3}


def add_scene_arguments(parser: argparse.ArgumentParser) -> None:
    names, add = (*CROWD_NAMES, THERMAL), parser.add_argument
    add("--scenes", nargs="+", choices=names, default=names, help="(default: all)")
    add("--seed", type=int, default=1000, help="the first clip's seed, incremented for each (default: 1000)")
    add("--every", type=int, choices=range(1, 7), default=1, help="the frame stride (default: 1)")
    add("--seconds", type=float, default=0.0, help="truncate each clip to this duration")
    add_tracker_argument(parser, ALL_NAMES)


def add_cost_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=1000, help="the scene's seed (default: 1000)")
    parser.add_argument("--seconds", type=float, default=0.0, help="truncate the scene to this duration")
    add_tracker_argument(parser, OUR_NAMES)


def report_accuracy(arguments: argparse.Namespace) -> None:
    """State accuracy and wrong time in each simulated crowd at each density, and in three thermal scenes."""
    trackers = create_trackers(arguments.tracker)
    cases = [(name, density) for name in arguments.scenes for density in DENSITIES]
    groups = defaultdict(list)
    for seed, (name, density) in enumerate(tqdm(cases, unit="clip", disable=None), arguments.seed):
        scene = Scene(name, seed, SceneOptions(density=density, seconds=arguments.seconds))
        scores = score_scene(trackers, scene, arguments.every)
        for group in [THERMAL] if name == THERMAL else ["all crowds", density]:
            groups[group].append(scores)
    rows = []
    for group, results in groups.items():
        means = (Score.aggregate(scores[name] for scores in results) for name in trackers)
        rows.append(
            [f"{group} ({len(results)})", *(f"{mean.state_accuracy:.3f}, {mean.wrong:.1%}" for mean in means)]
        )
    print_table(["Clips: state accuracy, wrong", *trackers], rows)


def score_scene(trackers: Mapping[str, Tracker], scene: Scene, stride: int) -> dict[str, Score]:
    indices = range(0, len(scene), stride)
    boxes = np.array([scene.compute_label(index).box or [np.nan] * 4 for index in indices])
    truth = GroundTruth.from_boxes(Path(scene.name), boxes)
    steps = run_in_lockstep(trackers, map(scene.render_frame, indices), truth)
    return {
        name: TrackerRun.from_steps(steps[name]).compute_score(truth, scene.fps / stride) for name in trackers
    }


def report_cost(arguments: argparse.Namespace) -> None:
    """CPU time at 720p and 4K, in a scene that includes an occlusion and a global search."""
    scene = Scene("occlusion", arguments.seed, SceneOptions(seconds=arguments.seconds))
    box = scene.compute_label(0).box
    if box is None or len(scene) < 2:
        raise ParameterError(f"--seconds {arguments.seconds:g} gives fewer than 2 frames")
    trackers = {size: create_trackers(arguments.tracker) for size in _SCALE_BY_SIZE}
    times_ms: dict[tuple[str, str], list[float]] = {
        (name, size): [] for name in arguments.tracker for size in trackers
    }
    for index in range(len(scene)):
        frame = scene.render_frame(index)
        for (name, size), durations_ms in times_ms.items():
            scale, tracker = _SCALE_BY_SIZE[size], trackers[size][name]
            image = cv2.resize(frame.image, None, fx=scale, fy=scale)
            start_s = time.thread_time()
            if index:
                tracker.update(image, frame.stamp_s)
            else:
                tracker.start(image, Box(*(scale * value for value in box)), frame.stamp_s)
            durations_ms.append(1000 * (time.thread_time() - start_s))
    rows = []
    for (name, size), (selection_ms, *frames_ms) in times_ms.items():
        mean_ms, (median_ms, tail_ms) = np.mean(frames_ms), np.percentile(frames_ms, [50, 99])
        ratios = (mean_ms / np.mean(times_ms[name, "720p"][1:]), tail_ms / median_ms)
        rows.append(
            [name, size, *(f"{each:.1f}" for each in (selection_ms, mean_ms, median_ms, tail_ms, *ratios))]
        )
    headings = ["Selection, ms", "Mean, ms", "Median, ms", "99th, ms", "Over 720p", "99th over median"]
    print_table(["Tracker", "Size", *headings], rows)
