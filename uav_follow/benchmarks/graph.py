"""`uav-follow bench graph`: the ROS graph at 30 Hz, compared with CSRT on Fast DDS's default settings."""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from uav_follow.benchmarks import add_timing_arguments
from uav_follow.ros.bringup.environment import get_node_environment

_ROW_FORMAT = "{:7}{:10}{:>9}{:>11}{:>11}{:>8}{:>11}{:>11}{:>9}"
_TUNING_PREFIXES = ("MALLOC_", "FASTRTPS_", "FASTDDS_")


class GraphRun(NamedTuple):
    """One run of a graph benchmark. ROS is not needed until `run` is called."""

    size: str
    seconds: float
    seed: int
    graph_arguments: Mapping[str, str] = {}
    is_tuned: bool = True
    # Whether the frames come from a third-party driver, through DDS, and not from the camera node.
    is_driver: bool = False

    def filter_environment(self, variables: dict[str, str]) -> dict[str, str]:
        """Return `variables`, without the allocator and DDS settings unless `is_tuned`."""
        return {
            name: value
            for name, value in variables.items()
            if self.is_tuned or not name.startswith(_TUNING_PREFIXES)
        }

    def run(self, source_name: str) -> Any:
        """Return the source node's results. A new process reads the DDS and allocator settings at startup."""
        from uav_follow.ros.bringup.supervisor import require_ros

        require_ros()
        environment = self.filter_environment(
            get_node_environment(os.environ, publishes_images=True, is_loopback_only=True)
        )
        os.environ.update(environment)
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(_run_in_child_process, source_name, self).result()
        finally:
            for name in environment:
                del os.environ[name]


def _run_in_child_process(source_name: str, case: GraphRun) -> Any:
    """Run the source node `source_name`. Only this child process imports ROS."""
    from uav_follow.benchmarks.graph_nodes import SOURCE_NODES, run_source_node

    return run_source_node(SOURCE_NODES[source_name], case)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_timing_arguments(parser, seconds=40.0)
    add = parser.add_argument
    add("--record", choices=("raw", "jpeg"), help="also record the default graph, to a temporary directory")
    add("--share-processes", action="store_true", help="run the default graph with share_processes:=true")
    add("--driver", action="store_true", help="send the default graph's frames as a third-party driver does")
    add("--no-baseline", action="store_true", help="skip the CSRT baseline")


def run(arguments: argparse.Namespace) -> int:
    print(
        _ROW_FORMAT.format(
            "size", "graph", "tracked", "median ms", "99th ms", "cores", "memory MB", "shared MB", "ready s"
        )
    )
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory(prefix="uav_follow_bench_") as record_directory:
            recording = (
                {"record": record_directory, "record_images": arguments.record} if arguments.record else {}
            )
            graph_arguments = {
                "tracker": arguments.tracker,
                "share_processes": str(arguments.share_processes),
            }
            default_run = GraphRun(
                size,
                arguments.seconds,
                arguments.seed,
                graph_arguments | recording,
                is_driver=arguments.driver,
            )
            cases = {"default": default_run}
            if not arguments.no_baseline:
                cases["baseline"] = default_run._replace(
                    graph_arguments={"tracker": "csrt"}, is_tuned=False, is_driver=True
                )
            for name, case in cases.items():
                print(_ROW_FORMAT.format(size, name, *case.run("latency")), flush=True)
    return 0
