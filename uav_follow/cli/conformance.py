"""`uav-follow conformance`: fly the safety scenarios on a SITL autopilot, or on the emulator."""

import argparse
import contextlib
import json
import signal
from pathlib import Path

from uav_follow.cli.main import parse_assignments
from uav_follow.errors import ParameterError, create_unknown_name_error

SCENARIOS = ("stand", "walk", "run", "stop", "camera", "kill", "stall", "takeover", "gimbal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "scenarios",
        nargs="*",
        metavar="SCENARIO",
        help=f"any of {', '.join(SCENARIOS)} (default: all; gimbal only with steer_gimbal:=true)",
    )
    add(
        "assignments",
        nargs="*",
        metavar="NAME:=VALUE",
        help="fcu_url or mavros_prefix, and any parameter of the camera, tracker, geolocator or controller",
    )
    add(
        "--emulator", choices=("px4", "ardupilot"), help="use the built-in autopilot emulator instead of SITL"
    )
    add("--json", type=Path, metavar="FILE", help="write the results as JSON")
    add("--traces", type=Path, metavar="DIR", help="write each scenario's trace as CSV")


def run(arguments: argparse.Namespace) -> int:
    from uav_follow.ros.bringup.supervisor import require_ros
    from uav_follow.ros.sim.conformance.parameters import create_configuration
    from uav_follow.sources.file_io import write_atomically

    tokens = [*arguments.scenarios, *arguments.assignments]
    scenario_names = list(dict.fromkeys(token for token in tokens if "=" not in token))
    for name in scenario_names:
        if name not in SCENARIOS:
            raise create_unknown_name_error("scenario", name, SCENARIOS)
    assignments = parse_assignments(token for token in tokens if "=" in token)
    if "gimbal" in scenario_names:
        assignments.setdefault("steer_gimbal", "true")
    configuration = create_configuration(assignments, arguments.emulator)
    is_steered = configuration.limits.steer_gimbal
    if "gimbal" in scenario_names and not is_steered:
        raise ParameterError("scenario 'gimbal' conflicts with steer_gimbal:=false")
    scenario_names = scenario_names or [name for name in SCENARIOS if is_steered or name != "gimbal"]
    require_ros()
    from uav_follow.ros.sim.conformance.suite import run_suite

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if arguments.traces:
        arguments.traces.mkdir(parents=True, exist_ok=True)
    with write_atomically(arguments.json) if arguments.json else contextlib.nullcontext() as temporary_path:
        report = run_suite(configuration, scenario_names, arguments.traces)
        if temporary_path:
            temporary_path.write_text(
                json.dumps({**report, "arguments": assignments}, indent=2) + "\n", encoding="utf-8"
            )
    return 0 if report["passed"] else 1
