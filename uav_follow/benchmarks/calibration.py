"""`uav-follow bench calibration`: position errors and ellipse coverage in flights with a wrong set-up."""

import argparse
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from uav_follow.errors import ParameterError, create_unknown_name_error
from uav_follow.evaluation.parallel import count_usable_cores, map_in_parallel
from uav_follow.evaluation.summary import format_table
from uav_follow.geometry.planar import SIGMAS_95, compute_major_sigma
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters
from uav_follow.sim.flight_metrics import compute_position_error
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS

# The accuracy is measured from this long after engaging.
CONVERGENCE_S = 20.0
MIN_COVERAGE, MAX_MEDIAN_ERROR_M = 0.9, 1.0
_INITIAL_PERIOD_S = 5.0
_FLIGHT_VALUES = {"duration_s": 30.0, "fps": 10, "soft_ground": True, "synthetic_flow": True}


def _create_pitch_case(error_deg: float) -> dict[str, object]:
    return {"camera_pitch_deg": 45 - error_deg, "mount_pitch_error_deg": error_deg}


# The true camera is always pitched by 45 degrees with a 70-degree lens. It is 15 m above the target's ground,
# or 15 m above home where that is higher, because the controller does not fly below home.
CASES: dict[str, dict[str, object]] = {
    "correct": {},
    "calibrated": {"max_mount_error_deg": 1.0, "max_fov_error": 0.02, "max_time_offset_error_s": 0.02},
    **{f"pitch{error_deg:+}": _create_pitch_case(error_deg) for error_deg in (5, 15, -15)},
    "yaw+15": {"mount_yaw_error_deg": 15},
    "fov+30": {"reported_fov_deg": 91},
    "fov-30": {"reported_fov_deg": 49},
    "late0.3": {"stamp_delay_s": 0.3},
    "late0.5": {"stamp_delay_s": 0.5},
    "ground+30": {"home_height_m": -30},
    "ground+3": {"home_height_m": -3},
    "ground-10": {"home_height_m": 10, "height_m": 25},
    "ground-30": {"home_height_m": 30, "height_m": 45},
    "combined": {
        **_create_pitch_case(8),
        "mount_yaw_error_deg": -8,
        "reported_fov_deg": 80,
        "stamp_delay_s": 0.2,
        "home_height_m": -5,
    },
}
_HEADINGS = (
    *("case", "flights", "in view", "first radius m", "in ellipse: first 5 s", "all", "worst flight"),
    *("after 20 s: error m", "95th", "radius m", "warned"),
)


class ErrorSample(NamedTuple):
    """One estimate that fused a box, compared with the ground truth."""

    time_s: float
    error_m: float
    is_in_ellipse: bool
    radius_m: float


class CalibrationResult(NamedTuple):
    samples: list[ErrorSample]
    engaged_at_s: float
    in_view_fraction: float
    # The last estimate's corrected parameter values.
    warning: str
    limit_violations: list[str]


def run_flight(values: Mapping[str, object], _progress: object = None) -> CalibrationResult:
    flight = ClosedLoopFlight(FlightParameters.from_values(values)).run()
    metrics, samples, warning = flight.compute_metrics(), [], ""
    for row in flight.flight_log.build_rows():
        if row.estimate and row.estimate.has_measurement:
            radius_m = SIGMAS_95 * compute_major_sigma(row.estimate.covariance)
            samples.append(ErrorSample(row.sample.time_s, *compute_position_error(row), radius_m))
            warning = row.estimate.calibration.warning
    engaged_at_s = math.inf if metrics.engaged_at_s is None else metrics.engaged_at_s
    return CalibrationResult(
        samples, engaged_at_s, metrics.in_view_fraction, warning, metrics.limit_violations
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "cases",
        nargs="*",
        metavar="CASE",
        help=f"any of {', '.join(CASES)} (default: all), or NAME:=VALUE for every flight",
    )
    add("--scenarios", nargs="+", default=["walk", "run"], metavar="NAME", help="default: walk run")
    add("--seeds", type=int, default=5, metavar="N", help="seeds for each case and scenario (default: 5)")
    add("--first-seed", type=int, default=0, metavar="N", help="the first random seed (default: 0)")
    add(
        "--tracker",
        default="follow",
        metavar="NAME",
        help="`synthetic` renders nothing and is several times as fast (default: follow)",
    )
    add("--jobs", type=int, default=0, metavar="N", help="process count (default: one per core)")


def run(arguments: argparse.Namespace) -> int:
    """Return exit status 1 if a safety limit was violated. A missed requirement is only reported."""
    if arguments.seeds < 1:
        raise ParameterError(f"--seeds={arguments.seeds}; expected 1 or more")
    names = [argument for argument in arguments.cases if ":=" not in argument]
    for name in names:
        if name not in CASES:
            raise create_unknown_name_error("case", name, CASES)
    overrides = dict(argument.split(":=", 1) for argument in arguments.cases if ":=" in argument)
    table, misses, violations = [list(_HEADINGS)], [], []
    for case_index, name in enumerate(CASES):
        if names and name not in names:
            continue
        # Each case has its own seeds, and the autopilots alternate.
        first_seed = arguments.first_seed + case_index * arguments.seeds
        flights = [
            {**_FLIGHT_VALUES, "tracker": arguments.tracker, "scenario": scenario, "seed": seed}
            | {"autopilot": autopilot, **CASES[name], **overrides}
            for scenario in arguments.scenarios
            for seed, autopilot in zip(
                range(first_seed, first_seed + arguments.seeds), itertools.cycle(AUTOPILOTS), strict=False
            )
        ]
        results = map_in_parallel(run_flight, flights, arguments.jobs or count_usable_cores(), "flights")
        cells, is_met = summarize_results(results)
        table.append([name, *cells])
        misses += [] if is_met else [f"missed: {name}"]
        violations += [
            f"violated: {violation}: {name}, {values['scenario']}, seed {values['seed']}"
            for values, result in zip(flights, results, strict=True)
            for violation in result.limit_violations
        ]
    print(format_table(table))
    print("\n".join(misses + violations) or "every requirement is met")
    return int(bool(violations))


def summarize_results(results: Sequence[CalibrationResult]) -> tuple[list[str], bool]:
    """Return the cells of one table row, and whether the coverage and accuracy requirements are met."""
    flights = [result.samples for result in results if result.samples]
    initial = [
        sample
        for samples in flights
        for sample in samples
        if sample.time_s < samples[0].time_s + _INITIAL_PERIOD_S
    ]
    converged = [
        sample
        for result in results
        for sample in result.samples
        if sample.time_s >= result.engaged_at_s + CONVERGENCE_S
    ]
    errors_m = [sample.error_m for sample in converged]
    coverage = _compute_coverage([sample for samples in flights for sample in samples])
    cells = [
        str(len(results)),
        f"{np.mean([result.in_view_fraction for result in results]):.0%}",
        f"{_compute_percentile([samples[0].radius_m for samples in flights], 50):.1f}",
        f"{_compute_coverage(initial):.0%}",
        f"{coverage:.0%}",
        f"{min(map(_compute_coverage, flights), default=0.0):.0%}",
        f"{_compute_percentile(errors_m, 50):.2f}",
        f"{_compute_percentile(errors_m, 95):.2f}",
        f"{_compute_percentile([sample.radius_m for sample in converged], 50):.1f}",
        str(sum(bool(result.warning) for result in results)),
    ]
    return cells, coverage >= MIN_COVERAGE and _compute_percentile(errors_m, 50) < MAX_MEDIAN_ERROR_M


def _compute_coverage(samples: Sequence[ErrorSample]) -> float:
    return sum(sample.is_in_ellipse for sample in samples) / max(len(samples), 1)


def _compute_percentile(values: Sequence[float], percent: float) -> float:
    return float(np.percentile(values, percent)) if values else math.nan
