"""`uav-follow bench stages`: each stage's CPU time in a simulated flight, and CSRT's on the same frames."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from uav_follow.benchmarks import SIZES, add_timing_arguments
from uav_follow.messages.picture import Frame, TargetBox
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters
from uav_follow.stage import Stage
from uav_follow.tracking.stage import TrackerParameters, TrackerStage

# The target is selected and following is engaged by this time.
WARM_UP_S = 6.0
_ROW_FORMAT = "{:7}{:12}{:>11}{:>9}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_timing_arguments(parser, seconds=12.0)


def run(arguments: argparse.Namespace) -> int:
    cv2.setNumThreads(1)
    print(_ROW_FORMAT.format("size", "stage", "median ms", "99th ms"))
    for size in arguments.sizes:
        for name, cpu_times_s in _measure_cpu_times_s(arguments, *SIZES[size]).items():
            cells = (f"{1000 * cpu_time_s:.2f}" for cpu_time_s in np.percentile(cpu_times_s, (50, 99)))
            print(_ROW_FORMAT.format(size, name, *cells), flush=True)
    return 0


def _measure_cpu_times_s(arguments: argparse.Namespace, width: int, height: int) -> dict[str, list[float]]:
    """Return each stage's CPU times between consecutive frames, including telemetry and timers."""
    values = {
        "width": width,
        "height": height,
        "fps": 30,
        "seed": arguments.seed,
        "tracker": arguments.tracker,
    }
    flight = ClosedLoopFlight(FlightParameters.from_values(values)).run(WARM_UP_S)
    baseline = TrackerStage(TrackerParameters("csrt"))
    stages: dict[str, Stage[Any, object]] = {"tracker": flight.tracker, "geolocator": flight.geolocator}
    stages |= {"controller": flight.controller, "CSRT": baseline}
    spent_s: dict[str, float] = dict.fromkeys(stages, 0.0)
    cpu_times_s: dict[str, list[float]] = defaultdict(list)

    def wrap_with_timer(name: str, call: Callable[..., Sequence[object]]) -> Callable[..., Sequence[object]]:
        def call_with_timer(*call_arguments: object) -> Sequence[object]:
            start_s = time.thread_time()
            outputs = call(*call_arguments)
            spent_s[name] += time.thread_time() - start_s
            return outputs

        return call_with_timer

    for name, stage in stages.items():
        for method in ("handle_message", "handle_timer"):
            setattr(stage, method, wrap_with_timer(name, getattr(stage, method)))

    def handle_message(message: object) -> None:
        if isinstance(message, Frame):
            baseline.handle_message(message, flight.now_s)
            for name in stages:
                cpu_times_s[name].append(spent_s[name])
                spent_s[name] = 0.0
        elif isinstance(message, TargetBox) and message.box and len(cpu_times_s["CSRT"]) == 1:
            baseline.select_box(message.box)

    flight.observers.append(handle_message)
    flight.run(WARM_UP_S + arguments.seconds)
    return cpu_times_s
