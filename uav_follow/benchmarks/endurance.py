"""`uav-follow bench endurance`: a soak test of the ROS graph with selections, target losses and viewers."""

import argparse
from pathlib import Path

from uav_follow.benchmarks.graph import GraphRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=float, default=30.0, help="the duration (default: 30)")
    parser.add_argument("--seed", type=int, default=4242, help="the random seed of the simulated clip")


def run(arguments: argparse.Namespace) -> int:
    # Fast DDS reuses the files left by a killed process and never removes them, so they are excluded.
    preexisting_files = set(Path("/dev/shm").iterdir())
    lines, mapped_files = GraphRun("720p", 60 * arguments.minutes, arguments.seed).run("endurance")
    shared_files = mapped_files - preexisting_files
    leaked_files = [file for file in shared_files if file.exists()]
    print(
        *lines,
        f"shared memory:   {len(leaked_files)} of {len(shared_files)} files left after the stop",
        *leaked_files,
        sep="\n",
    )
    return int(bool(leaked_files))
