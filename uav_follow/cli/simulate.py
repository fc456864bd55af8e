"""`uav-follow simulate`: simulate a closed-loop flight in one process, without ROS."""

import argparse
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from uav_follow.cli.main import parse_assignments
from uav_follow.control.parameters import POLICIES
from uav_follow.errors import ParameterError, create_unknown_name_error

if TYPE_CHECKING:
    from uav_follow.sim.closed_loop import FlightParameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "scenario",
        metavar="SCENARIO",
        help="stand, loiter, walk, errands, run, toward, occlusion, slope, a crowd (s1 to s5), or a GPX file",
    )
    add(
        "assignments",
        nargs="*",
        metavar="NAME:=VALUE",
        help="params_file, namespace, or any parameter of the simulator, tracker, geolocator or controller",
    )
    add("--seed", metavar="N", help="random seed for paths, clothing, wind and sensor errors (default: 0)")
    add("--autopilot", choices=("px4", "ardupilot"), help="autopilot to emulate (default: px4)")
    add(
        "--policy",
        choices=POLICIES,
        help="the shot; gated moves only to keep the target in view (default: gated)",
    )
    add("--trace", type=Path, metavar="FILE", help="write one CSV row per camera frame")
    add(
        "--video",
        type=Path,
        metavar="FILE",
        help="write the camera video with the box, the state and a map overlaid",
    )


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from uav_follow.sim import synthetic_perception
    from uav_follow.sim.closed_loop import ClosedLoopFlight
    from uav_follow.sim.graphics.overlay import OverlayVideoWriter
    from uav_follow.sources.file_io import write_atomically
    from uav_follow.sources.outputs import check_outputs
    from uav_follow.sources.video.writer import VideoWriter

    options = {name: getattr(arguments, name) for name in ("scenario", "seed", "autopilot", "policy")}
    if arguments.scenario.lower().endswith(".gpx"):
        options["route_file"] = options.pop("scenario")
    values = {name: value for name, value in options.items() if value is not None}
    assignments = parse_assignments(arguments.assignments)
    if duplicates := values.keys() & assignments.keys():
        raise ParameterError(f"'{min(duplicates)}' is given twice")
    flight = ClosedLoopFlight(_build_setup(values | assignments))
    sim = flight.parameters.sim
    # Any parameter may name an input file, as params_file and elevation_model do.
    parameter_values = [*assignments.values(), sim.elevation_model, sim.route_file, sim.calibration_file]
    check_outputs(
        {"--trace": arguments.trace, "--video": arguments.video},
        (Path(value).expanduser() for value in parameter_values),
    )
    if arguments.video and flight.parameters.tracker.tracker == synthetic_perception.SYNTHETIC_TRACKER_NAME:
        raise ParameterError("--video needs frames, and the synthetic tracker renders none")
    with contextlib.ExitStack() as stack:
        trace = arguments.trace and stack.enter_context(
            stack.enter_context(write_atomically(arguments.trace)).open("w", encoding="utf-8")
        )
        if arguments.video:
            writer = stack.enter_context(VideoWriter(arguments.video, sim.fps))
            flight.observers.append(OverlayVideoWriter(writer).handle_message)
        seconds = range(1, int(flight.simulator.duration_s) + 1)
        for second in stack.enter_context(tqdm(seconds, unit="s", delay=1, leave=False, disable=None)):
            flight.run(second)
        flight.run()
        if trace:
            flight.flight_log.write_trace(trace)
    print("\n".join(flight.compute_metrics().format_summary()))
    return 0


def _build_setup(arguments: dict[str, str]) -> "FlightParameters":
    """Resolve `arguments` and their `params_file` as `run sim` does."""
    from uav_follow.control.parameters import ControllerParameters
    from uav_follow.geolocation.parameters import GeolocatorParameters
    from uav_follow.ros.bringup import registry
    from uav_follow.ros.bringup.modes import MODES
    from uav_follow.ros.bringup.node_parameters import GraphArguments
    from uav_follow.ros.bringup.params_file import resolve_node_values
    from uav_follow.sim.closed_loop import FlightParameters
    from uav_follow.sim.parameters import SimParameters
    from uav_follow.tracking.stage import TrackerParameters

    graph_names = {"params_file", "namespace"}
    parameter_types = (SimParameters, TrackerParameters, GeolocatorParameters, ControllerParameters)
    known_names = graph_names.union(*(parameter_type.get_specs() for parameter_type in parameter_types))
    for name in sorted(arguments.keys() - known_names):
        raise create_unknown_name_error("parameter", name, known_names)
    graph = GraphArguments.from_values({name: arguments[name] for name in graph_names & arguments.keys()})
    values = resolve_node_values(MODES["sim"], graph, arguments)
    sim = registry.build_parameter_set(SimParameters, values["sim"])
    return FlightParameters(
        sim,
        registry.build_parameter_set(TrackerParameters, values["tracker"]),
        registry.build_parameter_set(
            GeolocatorParameters, sim.get_geolocator_values() | values["geolocator"]
        ),
        registry.build_parameter_set(ControllerParameters, values["follow_controller"]),
    )
