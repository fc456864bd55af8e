"""`uav-follow doctor`: run preflight checks on the machine, the running graph and the vehicle."""

import argparse
import logging
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from uav_follow.cli.main import parse_assignments
from uav_follow.doctor.finding import Finding, create_warning
from uav_follow.errors import ParameterError
from uav_follow.messages.diagnostics import DiagnosticLevel

_SNAPSHOT_DURATION_S = 4.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("assignments", nargs="*", metavar="NAME:=VALUE", help="the arguments of the running follow.launch.py")
    add("--machine-only", action="store_true", help="skip the checks that need a running graph")
    add("--print-marker", type=Path, metavar="FILE", help="write the ground check's marker as a PNG and exit")
    add(
        "--marker",
        type=_parse_marker_offset,
        metavar="AHEAD,BELOW",
        help="run the ground check of the camera mount, with the marker's center this far from the lens (m)",
    )


def run(arguments: argparse.Namespace) -> int:
    logging.getLogger("uav_follow").setLevel(logging.WARNING)
    if arguments.print_marker:
        return _write_marker(arguments.print_marker)
    if arguments.marker and arguments.machine_only:
        raise ParameterError("--marker needs the running graph, so it conflicts with --machine-only")
    levels = []
    for finding in _run_checks(arguments):
        print(finding, flush=True)
        levels.append(finding.level)
    print(
        f"{levels.count(DiagnosticLevel.ERROR)} to fix before flight, "
        f"{levels.count(DiagnosticLevel.WARN)} to consider"
    )
    return int(DiagnosticLevel.ERROR in levels)


def _run_checks(arguments: argparse.Namespace) -> Iterator[Finding]:
    from uav_follow.doctor.host_checks import check_machine

    machine_findings = list(check_machine())
    yield from machine_findings
    has_opencv = machine_findings[0].level is not DiagnosticLevel.ERROR
    if has_opencv and not arguments.machine_only:
        yield from _run_vehicle_checks(arguments)


def _run_vehicle_checks(arguments: argparse.Namespace) -> Iterator[Finding]:
    from uav_follow.control.parameters import ControllerParameters
    from uav_follow.doctor.graph_checks import GraphSnapshot, check_vehicle
    from uav_follow.doctor.mount_check import check_mount
    from uav_follow.ros.bringup import graph, registry, supervisor
    from uav_follow.ros.bringup.environment import describe_image_transport_fix, get_loopback_environment

    # The doctor node subscribes to the geolocator's inputs, so it reuses that node's remappings.
    processes = graph.describe_graph("follow", parse_assignments(arguments.assignments))
    geolocator = next(process for process in processes if "geolocator" in process.nodes)
    if supervisor.is_emulator_running(geolocator.namespace):
        prefix = graph.get_emulator_prefix(str(geolocator.parameters.get("mavros_prefix", "/mavros")))
        geolocator.parameters["mavros_prefix"] = prefix
        os.environ.update(get_loopback_environment(os.environ))
        yield create_warning(
            "vehicle", f"the vehicle at {prefix} is simulated", "stop it to check a real vehicle"
        )
    supervisor.require_ros()
    from uav_follow.ros.nodes.doctor import capture_graph_snapshot

    controller_parameters = registry.build_parameter_sets(processes[-1].node, processes[-1].parameters)[
        ControllerParameters
    ]
    assert isinstance(controller_parameters, ControllerParameters)
    snapshot = GraphSnapshot(_SNAPSHOT_DURATION_S, controller_parameters)
    print("Listening to the graph for up to 25 s...", file=sys.stderr)
    with tempfile.TemporaryDirectory() as directory:
        capture_graph_snapshot(snapshot, supervisor.write_ros_arguments(geolocator, Path(directory)))
    yield from check_vehicle(snapshot, str(geolocator.parameters.get("frame_prefix", "")))
    if snapshot.has_best_effort_images:
        text = "the camera driver publishes raw images best effort, which loses most large frames"
        yield create_warning("DDS profile", text, describe_image_transport_fix(os.environ))
    if arguments.marker:
        yield check_mount(snapshot, *arguments.marker)


def _write_marker(path: Path) -> int:
    import cv2

    from uav_follow.doctor.mount_check import draw_marker
    from uav_follow.sources.file_io import write_atomically

    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png", draw_marker())[1].tobytes())
    print(f"Print {path} as large as the page allows.")
    return 0


def _parse_marker_offset(text: str) -> tuple[float, float]:
    try:
        ahead_m, below_m = map(float, text.split(","))
    except ValueError:
        ahead_m = below_m = math.nan
    if not (math.isfinite(ahead_m + below_m) and below_m > 0):
        raise argparse.ArgumentTypeError(f"expected meters as AHEAD,BELOW, such as 1.5,1.5, not {text!r}")
    return ahead_m, below_m
