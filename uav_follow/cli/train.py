"""`uav-follow train`: fit the tracker's networks and classifiers to labeled footage."""

import argparse
import importlib.util
from pathlib import Path

from uav_follow.cli.main import parse_assignments
from uav_follow.errors import EnvironmentSetupError, ParameterError
from uav_follow.training.settings import TrainingSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "assignments",
        nargs="+",
        metavar="DATASET",
        help="datasets in any layout that `evaluate` reads, then any NAME:=VALUE settings: "
        + ", ".join(TrainingSettings.get_specs()),
    )
    add(
        "--out", type=Path, required=True, metavar="DIR", help="the model directory to write; a rerun resumes"
    )
    add("--split", metavar="NAME", help="the datasets' split to use (default: train, where there are splits)")
    add(
        "--split-file",
        type=Path,
        metavar="FILE",
        help="a CSV file of recording, scene and split (default: a random fifth of the scenes is validation)",
    )
    add("--seed", type=int, default=0, metavar="N", help="seeds the split and the training (default: 0)")
    add("--jobs", type=int, metavar="N", help="the number of worker processes (default: one per core)")


def run(arguments: argparse.Namespace) -> int:
    paths = [Path(word) for word in arguments.assignments if ":=" not in word]
    values = parse_assignments([word for word in arguments.assignments if ":=" in word])
    settings = TrainingSettings.from_values({"seed": arguments.seed, **values})
    if arguments.jobs is not None and arguments.jobs < 1:
        raise ParameterError(f"--jobs is {arguments.jobs}; expected 1 or more")
    for package in ("torch", "onnx", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            raise EnvironmentSetupError(f"train needs {package}: pip install 'uav-follow[headless,train]'")

    from uav_follow.evaluation.parallel import count_usable_cores
    from uav_follow.evaluation.recordings import (
        TRAINING,
        VALIDATION,
        create_split,
        find_recordings,
        read_split,
    )
    from uav_follow.training.pipeline import TRACKER_NAMES, TrainingRun, summarize_scores

    entries = find_recordings(paths, arguments.split, default_split="train")
    groups = (
        read_split(arguments.split_file, entries)
        if arguments.split_file
        else create_split(entries, settings.seed)
    )
    job_count = arguments.jobs or count_usable_cores()
    report = TrainingRun(
        groups[TRAINING], groups[VALIDATION], arguments.out, settings, job_count
    ).run_stages()
    for name in TRACKER_NAMES:
        before, after = report["before"][name], report["after"][name]
        print(
            f"{name} on {len(report['validation'])} validation recordings: "
            f"AUC {before['auc']:.3f} -> {after['auc']:.3f}, "
            f"wrong {before['wrong']:.1%} -> {after['wrong']:.1%}"
        )
    if summarize_scores(report["after"]) < summarize_scores(report["before"]):
        print("The result scores lower than the current tracker; keep that, or train on more footage.")
    print(f"To use the result, set UAV_FOLLOW_MODELS={arguments.out}")
    return 0
