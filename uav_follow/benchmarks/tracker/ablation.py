"""Ablation: the same clips with one of the tracker's components disabled at a time."""

import argparse
import dataclasses
from collections import defaultdict

from uav_follow.benchmarks.tracker.clips import add_clip_arguments, iterate_clips
from uav_follow.benchmarks.tracker.comparison import OUR_NAMES, print_table
from uav_follow.evaluation.metrics import Score
from uav_follow.evaluation.run import TrackerRun
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.follow import FollowTracker, load_models


def add_ablation_arguments(parser: argparse.ArgumentParser) -> None:
    add_clip_arguments(parser)
    parser.add_argument("--tracker", choices=OUR_NAMES, default="follow", help="(default: follow)")


def report_ablation(arguments: argparse.Namespace) -> None:
    """Accuracy on real clips with one component disabled at a time."""
    models = load_models(use_nanotrack=arguments.tracker == "follow-nano")
    configs = {"nothing": TrackerConfig()} | {
        field.name.removeprefix("use_").replace("_", " "): dataclasses.replace(
            TrackerConfig(), **{field.name: False}
        )
        for field in dataclasses.fields(TrackerConfig)
        if field.name.startswith("use_")
    }
    scores = defaultdict(list)
    for _, clip in iterate_clips(arguments):
        for component, config in configs.items():
            run = TrackerRun.from_steps(clip.run_tracker(FollowTracker(models, config)))
            scores[component].append(run.compute_score(clip.truth, clip.fps))
    totals = {component: Score.aggregate(each) for component, each in scores.items()}
    rows = [[component, f"{total.auc:.3f}", f"{total.wrong:.1%}"] for component, total in totals.items()]
    print_table(["Without", "AUC", "Wrong"], rows)
