"""Parse the command line and dispatch to the subcommand's module."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

from uav_follow.errors import BAD_INPUT_EXIT_STATUS, OPENCV_ENVIRONMENT, InputError, ParameterError
from uav_follow.startup import import_entry_point

# Each is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`.
COMMANDS = {
    "run": "start a ROS graph: follow, sim, gazebo or replay",
    "track": "track one target through a video or an image directory",
    "locate": "find a person's GPS track in a drone video with telemetry",
    "simulate": "simulate a closed-loop flight in one process, without ROS",
    "evaluate": "score trackers on a dataset",
    "train": "fit the tracker's networks and classifiers to labeled footage",
    "export": "write simulated scenes as a tracking dataset, or as drone videos with telemetry",
    "bag": "convert a sequence to a rosbag2",
    "report": "write an HTML flight report from a bag or a trace",
    "derive": "generate depth images or target masks for a sequence",
    "models": "list, download, build or export the optional models",
    "doctor": "run preflight checks on the machine and the vehicle",
    "conformance": "fly the safety scenarios on a SITL autopilot through MAVROS",
    "bench": "run a latency, load or accuracy benchmark",
}
INTERRUPTED_EXIT_STATUS = 130


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ParameterError(f"{message} (see {self.prog} --help)")


def parse_assignments(tokens: Iterable[str]) -> dict[str, str]:
    """Parse NAME:=VALUE arguments in the syntax of `ros2 launch`."""
    values = {}
    for token in tokens:
        name, separator, value = token.partition(":=")
        if not (name and separator):
            raise ParameterError(f"'{token}' is not of the form NAME:=VALUE")
        values[name] = value
    return values


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status. Invalid input is reported as one line on stderr."""
    tokens = list(sys.argv[1:] if argv is None else argv)
    # A caller that passes `argv` owns the process, and its objects must stay collectable.
    import_module = import_entry_point if argv is None else importlib.import_module
    for name, value in OPENCV_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("uav_follow").setLevel(logging.INFO)
    parser = _ArgumentParser(prog="uav-follow", description="Make a drone follow a selected person.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        # Only the selected subcommand is imported, which keeps start-up short.
        if tokens[:1] == [name]:
            module = import_module(f"uav_follow.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    try:
        arguments, unparsed = parser.parse_known_args(tokens)
        # Older versions of argparse do not parse NAME:=VALUE positionals that follow an option.
        if unparsed and not (hasattr(arguments, "assignments") and all(":=" in token for token in unparsed)):
            parser.error(f"unrecognized arguments: {' '.join(unparsed)}")
        arguments.assignments = [*getattr(arguments, "assignments", ()), *unparsed]
        return int(arguments.run(arguments))
    except (InputError, OSError) as error:
        print(f"uav-follow: {error}", file=sys.stderr)
        return BAD_INPUT_EXIT_STATUS
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_STATUS
