"""Run the suite from the connection to the report."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import rclpy
from rclpy.signals import SignalHandlerOptions

from uav_follow.ros.bringup import supervisor
from uav_follow.ros.bringup.environment import get_node_environment
from uav_follow.ros.sim.conformance.criteria import TABLE_HEADER, ScenarioResult
from uav_follow.ros.sim.conformance.node import ConformanceNode, FlightError
from uav_follow.ros.sim.conformance.parameters import CONTROLLER, SuiteConfiguration
from uav_follow.ros.sim.conformance.pilot import ConformancePilot
from uav_follow.ros.sim.conformance.scenarios import ScenarioRunner
from uav_follow.sources.file_io import write_atomically


def run_suite(
    configuration: SuiteConfiguration, names: Sequence[str], trace_directory: Path | None
) -> dict[str, object]:
    """Fly the named scenarios, print the table as it grows, and return the report."""
    with _open_node(configuration) as node:
        for name, process in configuration.processes.items():
            if process.package == "mavros":
                node.start_process(name)
        pilot = ConformancePilot(node)
        results = []
        try:
            pilot.take_off()
        except FlightError as error:
            results.append(ScenarioResult("takeoff", error=str(error)))
        vehicle = {
            "autopilot": pilot.autopilot,
            "firmware": "emulator" if configuration.is_emulated else pilot.identity.version,
            "render_pose": "truth" if node.convert_truth else "estimate",
            **pilot.parameters,
        }
        print(
            ", ".join(f"{key}={value}" for key, value in vehicle.items()), TABLE_HEADER, sep="\n", flush=True
        )
        if results:
            print(*results[0].format_rows(), flush=True)
        else:
            results += (_fly_scenario(ScenarioRunner(node, pilot), name, trace_directory) for name in names)
        node.client.move_stick(0j)
        node.client.set_mode(pilot.modes.RETURN_MODE)
    failures = [result.name for result in results if not result.is_passed]
    print(f"FAILED: {', '.join(failures)}" if failures else f"PASSED: {', '.join(names)}")
    return {
        "passed": not failures,
        **vehicle,
        "scenarios": {result.name: result.to_json() for result in results},
    }


def _fly_scenario(scenario_runner: ScenarioRunner, name: str, trace_directory: Path | None) -> ScenarioResult:
    result = ScenarioResult(name)
    try:
        for check in scenario_runner.fly_scenario(name):
            result.checks.append(check)
    except FlightError as error:
        result.error = str(error)
    print(*result.format_rows(), sep="\n", flush=True)
    if trace_directory and scenario_runner.flight_log:
        with (
            write_atomically(trace_directory / f"{name}.csv") as temporary_path,
            temporary_path.open("w", encoding="utf-8") as file,
        ):
            scenario_runner.flight_log.write_trace(file)
    return result


@contextlib.contextmanager
def _open_node(configuration: SuiteConfiguration) -> Iterator[ConformanceNode]:
    # Only a MAVROS that is already running may be on another machine. The nodes inherit this environment.
    is_loopback_only = configuration.is_emulated or any(
        process.package == "mavros" for process in configuration.processes.values()
    )
    os.environ.update(
        get_node_environment(os.environ, publishes_images=True, is_loopback_only=is_loopback_only)
    )
    # The suite's node has the controller's wiring. The emulator's clock does not come to it through /clock.
    process = replace(configuration.processes[CONTROLLER], node="conformance")
    if configuration.is_emulated:
        process = replace(process, parameters={**process.parameters, "use_sim_time": False})
    locks = supervisor.prepare_graph(list(configuration.processes.values()))
    with tempfile.TemporaryDirectory(prefix="uav_follow_") as directory:
        arguments = supervisor.write_ros_arguments(process, Path(directory))
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
        try:
            with contextlib.closing(ConformanceNode(configuration, Path(directory))) as node:
                yield node
        finally:
            rclpy.shutdown()
            for lock in locks:
                lock.close()
