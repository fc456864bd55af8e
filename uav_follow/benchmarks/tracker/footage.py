"""Accuracy, CPU time and confidence calibration on real clips."""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from uav_follow.benchmarks.tracker.clips import add_clip_arguments, iterate_clips
from uav_follow.benchmarks.tracker.comparison import (
    ALL_NAMES,
    OUR_NAMES,
    add_tracker_argument,
    create_trackers,
    print_table,
)
from uav_follow.evaluation.metrics import FrameComparison, Score
from uav_follow.evaluation.run import TrackerRun
from uav_follow.geometry.arrays import Array
from uav_follow.tracking.interface import Tracker

_CONFIDENCE_BIN_EDGES = (0.0, 0.5, 0.7, 0.9, 0.97, 1.0)
_HIGH_CONFIDENCE = 0.9


class _Result(NamedTuple):
    """One tracker's run on one clip."""

    tracker_name: str
    clip_name: str
    variant: str
    score: Score
    # (N, 2): the confidence of each reported box on a labeled frame, and whether it is on the target.
    outcomes: Array


def add_footage_arguments(parser: argparse.ArgumentParser) -> None:
    add_clip_arguments(parser)
    add_tracker_argument(parser, ALL_NAMES)


def add_confidence_arguments(parser: argparse.ArgumentParser) -> None:
    add_clip_arguments(parser)
    add_tracker_argument(parser, OUR_NAMES)


def report_accuracy(arguments: argparse.Namespace) -> None:
    """Accuracy and CPU time on real clips and their variants."""
    trackers = create_trackers(arguments.tracker)
    results = _run_trackers(trackers, arguments)
    for heading, keys in (
        ("Clip", [each.clip_name for each in results]),
        ("Variant", [each.variant for each in results]),
    ):
        groups = defaultdict(list)
        for key, result in zip(keys, results, strict=True):
            groups[key].append(result)
        rows = [
            [key, *(f"{score.auc:.3f}, {score.wrong:.1%}" for score in _average_scores(group).values())]
            for key, group in groups.items()
        ]
        print_table([f"{heading}: AUC, wrong", *trackers], rows)
    scores = _average_scores(results)
    unit_name = next(iter(scores))
    rows = []
    for name, score in scores.items():
        median_s, tail_s = np.percentile(score.cpu_s, [50, 99])
        confidences, is_correct = np.vstack(
            [each.outcomes for each in results if each.tracker_name == name]
        ).T
        is_confident = confidences > _HIGH_CONFIDENCE
        rows.append(
            [
                name,
                f"{score.auc:.3f}",
                f"{score.state_accuracy:.3f}",
                f"{score.wrong:.1%}",
                f"{is_correct[is_confident].sum() / max(is_confident.sum(), 1):.1%}",
                f"{1000 * score.cpu_s.mean():.2f}",
                f"{score.cpu_s.mean() / scores[unit_name].cpu_s.mean():.2f}",
                f"{tail_s / median_s:.1f}",
            ]
        )
    headings = ["AUC", "State accuracy", "Wrong", f"Correct above {_HIGH_CONFIDENCE}", "CPU, ms"]
    print_table(["Tracker", *headings, f"Time over {unit_name}'s", "99th over median"], rows)


def report_calibration(arguments: argparse.Namespace) -> None:
    """The fraction of boxes that are on the target, by reported confidence."""
    results = _run_trackers(create_trackers(arguments.tracker), arguments)
    confidences, is_correct = np.vstack([result.outcomes for result in results]).T
    columns = (
        np.histogram(confidences, _CONFIDENCE_BIN_EDGES, weights=each)[0]
        for each in (None, confidences, is_correct)
    )
    rows = [
        [
            f"{low:g} to {high:g}",
            f"{count:,}",
            f"{confidence_sum / count:.3f}",
            f"{correct_count / count:.1%}",
        ]
        for (low, high), count, confidence_sum, correct_count in zip(
            itertools.pairwise(_CONFIDENCE_BIN_EDGES), *columns, strict=True
        )
        if count
    ]
    print_table(["Confidence", "Boxes", "Mean confidence", "On the target"], rows)


def _run_trackers(trackers: Mapping[str, Tracker], arguments: argparse.Namespace) -> list[_Result]:
    results = []
    for variant, clip in iterate_clips(arguments):
        for name, tracker in trackers.items():
            # One tracker runs at a time, so that none evicts another's data from the CPU caches.
            steps = clip.run_tracker(tracker)
            run = TrackerRun.from_steps(steps)
            comparison = FrameComparison(run.boxes, clip.truth)
            outcomes = [
                (step.confidence, is_correct)
                for step, is_labeled, is_correct in zip(
                    steps, comparison.labeled, comparison.on_target, strict=True
                )
                if step.box and step.confidence is not None and is_labeled
            ]
            results.append(
                _Result(
                    name,
                    clip.name,
                    variant,
                    run.compute_score(clip.truth, clip.fps),
                    np.reshape(outcomes, (-1, 2)),
                )
            )
    return results


def _average_scores(results: list[_Result]) -> dict[str, Score]:
    names = dict.fromkeys(result.tracker_name for result in results)
    return {
        name: Score.aggregate(result.score for result in results if result.tracker_name == name)
        for name in names
    }
