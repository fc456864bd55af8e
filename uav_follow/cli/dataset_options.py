"""The options that select a part of a dataset."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uav_follow.sources.datasets import Dataset


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--split", help="dataset split, such as train, val or UAV20L (default: test)")
    add(
        "--sequences",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="sequence names or shell patterns, such as 'person*'",
    )
    add("--modality", choices=("infrared", "visible"), help="Anti-UAV modality (default: infrared)")


def select_sequences(dataset: "Dataset", arguments: argparse.Namespace) -> "Dataset":
    patterns = [name for text in arguments.sequences for name in text.split(",") if name]
    return dataset.select_sequences(patterns) if patterns else dataset
