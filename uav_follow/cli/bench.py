"""`uav-follow bench`: each benchmark is a module with `add_arguments` and `run`, like a command."""

import argparse
import importlib

BENCHMARKS = {
    "calibration": "position errors and ellipse coverage with a wrong mount, lens, clock or ground height",
    "commands": "the overhead of track, evaluate and bag over minimal programs",
    "console": "the console's latency from exposure to display",
    "depth": "depth accuracy against simulated ground truth",
    "endurance": "a 30-minute soak test with selections, losses and viewers",
    "flight": "closed-loop flight metrics, and the fault campaign",
    "graph": "the ROS graph's latency, CPU load and dropped frames",
    "locate": "the accuracy of locate on simulated videos, and its cost at 4K",
    "people": "motion detection, multi-object tracking and point selection",
    "render": "the renderer's CPU time",
    "stages": "each stage's CPU time per frame",
    "tracker": "the built-in trackers against baselines",
}
_DEFAULT_BENCHMARKS = ("stages", "graph")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "benchmark",
        nargs="?",
        choices=BENCHMARKS,
        help="; ".join(f"{name}: {summary}" for name, summary in BENCHMARKS.items())
        + f" (default: {', then '.join(_DEFAULT_BENCHMARKS)})",
    )
    parser.add_argument("options", nargs=argparse.REMAINDER, help="the benchmark's options; see its --help")
    parser.set_defaults(create_parser=type(parser))


def run(arguments: argparse.Namespace) -> int:
    return max(
        _run_benchmark(name, arguments)
        for name in ([arguments.benchmark] if arguments.benchmark else _DEFAULT_BENCHMARKS)
    )


def _run_benchmark(name: str, arguments: argparse.Namespace) -> int:
    module = importlib.import_module(f"uav_follow.benchmarks.{name}")
    parser = arguments.create_parser(prog=f"uav-follow bench {name}", description=BENCHMARKS[name])
    module.add_arguments(parser)
    return int(module.run(parser.parse_args(arguments.options)))
