"""`uav-follow run`: start the graph of a launch file, where `ros2 launch` is missing."""

import argparse

from uav_follow.cli.main import parse_assignments
from uav_follow.ros.bringup.graph import describe_graph, get_argument_specs
from uav_follow.ros.bringup.modes import MODES
from uav_follow.ros.bringup.supervisor import run_graph


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mode", choices=MODES, help="the launch file whose graph to start")
    parser.add_argument(
        "assignments", nargs="*", metavar="NAME:=VALUE", help="a launch argument, or a parameter of any node"
    )
    parser.add_argument("--show-args", action="store_true", help="list the mode's launch arguments and exit")


def run(arguments: argparse.Namespace) -> int:
    if arguments.show_args:
        for name, spec in get_argument_specs(arguments.mode).items():
            print(f"{name} {spec.constraint_text}\n    {spec.description}")
        return 0
    return run_graph(describe_graph(arguments.mode, parse_assignments(arguments.assignments)))
