"""`uav-follow bench tracker`: our trackers against OpenCV's, on real clips and simulated scenes."""

import argparse

import cv2

from uav_follow.benchmarks.tracker import ablation, footage, scenes

_PARTS = {
    "footage": (footage.add_footage_arguments, footage.report_accuracy),
    "ablation": (ablation.add_ablation_arguments, ablation.report_ablation),
    "confidence": (footage.add_confidence_arguments, footage.report_calibration),
    "scenes": (scenes.add_scene_arguments, scenes.report_accuracy),
    "cost": (scenes.add_cost_arguments, scenes.report_cost),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parts = parser.add_subparsers(required=True, metavar="PART")
    for name, (add_part_arguments, run_part) in _PARTS.items():
        part = parts.add_parser(name, help=run_part.__doc__, description=run_part.__doc__)
        add_part_arguments(part)
        part.set_defaults(run_part=run_part)


def run(arguments: argparse.Namespace) -> int:
    cv2.setNumThreads(1)
    arguments.run_part(arguments)
    return 0
