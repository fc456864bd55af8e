"""`uav-follow bench flight`: closed-loop metrics against their requirements, and the fault campaign.

Each flight of the campaign has one injected fault, and random views and limits.
"""

import argparse
import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uav_follow.benchmarks.flat_ground import record_flat_ground_positions
from uav_follow.control.parameters import POLICIES
from uav_follow.errors import ParameterError, create_unknown_name_error
from uav_follow.evaluation.parallel import count_usable_cores, map_in_parallel
from uav_follow.evaluation.summary import format_table
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters
from uav_follow.sim.flight_metrics import FlightMetrics
from uav_follow.sim.limit_checks import find_limit_violations
from uav_follow.sim.parameters import FAULT_NAMES, GIMBAL_FAULT_NAMES
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS

# Whether the controller was engaged and the vehicle was moving when the fault started, whether the limiter
# ever acted, and whether a limit was violated. The first three show that a flight exercised something.
FLIGHT_FLAGS = ("engaged", "moving", "limited", "violated")
_LIMIT_CODES = {
    ReasonCode.GEOFENCE_LIMIT,
    ReasonCode.DISTANCE_LIMIT,
    ReasonCode.RETREAT_SPEED_LIMIT,
    ReasonCode.RETREAT_DISTANCE_LIMIT,
    ReasonCode.BLIND_SPEED_LIMIT,
    ReasonCode.COAST_DISTANCE_LIMIT,
    ReasonCode.CLEARANCE_LIMIT,
}
_MOVING_SPEED_MPS = 0.5
# Long enough for the vehicle to come to rest after the latest fault.
_DURATION_S = 30.0
_STEERED_VIEW: dict[str, object] = {"mount": "gimbal", "steer_gimbal": True}
_STEERED_VIEWS: tuple[dict[str, object], ...] = (
    _STEERED_VIEW,
    {**_STEERED_VIEW, "height_m": 11},
    {**_STEERED_VIEW, "gimbal_pan_travel_deg": 0, "gimbal_pitch_travel_deg": 60},
)
_VIEWS: tuple[dict[str, object], ...] = (
    *_STEERED_VIEWS,
    {"mount": "stabilised"},
    {"mount": "stabilised"},
    {"mount": "stabilised", "height_m": 11},
    {"mount": "stabilised", "height_m": 30, "camera_pitch_deg": 90},
    {"mount": "stabilised", "height_m": 20, "camera_pitch_deg": 90},
    {"mount": "stabilised", "camera_yaw_deg": 90},
    {"mount": "fixed", "fov_deg": 110},
    {"mount": "gimbal"},
    {"mount": "north_locked", "camera_yaw_deg": -90},
)


def draw_flight_values(seed: int) -> dict[str, object]:
    """Return the parameters of one flight. Consecutive seeds cycle through the faults."""
    generator = random.Random(seed)
    fault = FAULT_NAMES[seed % len(FAULT_NAMES)]
    views = _STEERED_VIEWS if fault in GIMBAL_FAULT_NAMES else _VIEWS
    if fault == "silent_gimbal":
        views = ({"mount": "gimbal"}, _STEERED_VIEW)
    view = generator.choice(views)
    height_m = float(str(view.get("height_m", 15)))
    return {
        "scenario": generator.choice(
            ("walk", "run", "run", "toward", "uturn", "slope", "slope", "errands", "occlusion", "cycle")
        ),
        "seed": seed,
        "tracker": "synthetic",
        "fps": 10,
        "duration_s": _DURATION_S,
        "autopilot": generator.choice(("px4", "ardupilot")),
        "autopilot_setup": generator.choice(("advised", "advised", "factory", "unreadable")),
        "policy": generator.choice(("gated", *POLICIES)),
        "follow_range_m": generator.choice((0, 0, 8, 25)),
        "follow_angle_deg": generator.choice((0, 90, -90, 180)),
        "follow_height_m": generator.choice((0, 0, height_m + 3)),
        "orbit_speed_mps": generator.choice((1.5, -5)),
        **view,
        "rangefinder": fault.endswith("rangefinder"),
        "slope": generator.choice((0.1, 0.3)),
        "max_shot_retreat_m": generator.choice((10, 100)),
        "fence_radius_m": generator.choice((20, 30, 50, 300)),
        "ceiling_m": height_m + generator.choice((3, 50)),
        "fault": fault,
        "fault_at_s": round(generator.uniform(6.0, 16.0), 2),
        "fault_for_s": round(math.exp(generator.uniform(math.log(0.2), math.log(30.0))), 2),
    }


def run_fault_flight(values: Mapping[str, object], _progress: object = None) -> tuple[list[str], list[str]]:
    """Simulate one flight, and return the FLIGHT_FLAGS that apply to it and its limit violations."""
    flight = ClosedLoopFlight(FlightParameters.from_values(values))
    flight.run(flight.parameters.sim.fault_at_s)
    is_engaged = flight.flight_log.statuses[-1][1].engaged
    is_moving = abs(flight.simulator.vehicle.state.velocity) > _MOVING_SPEED_MPS
    violations = find_limit_violations(flight.run().flight_log, flight.parameters.controller)
    is_limited = any(
        _LIMIT_CODES.intersection(status.reason_codes) for _, status in flight.flight_log.statuses
    )
    return list(itertools.compress(FLIGHT_FLAGS, (is_engaged, is_moving, is_limited, violations))), violations


class Requirement(NamedTuple):
    """The bounds on one field of `PooledMetrics`."""

    metric: str
    minimum: float = -math.inf
    maximum: float = math.inf


class Case(NamedTuple):
    """The parameter values of a benchmark case, and the requirements on its metrics."""

    values: dict[str, object]
    requirements: tuple[Requirement, ...] = ()

    @property
    def needs_baseline(self) -> bool:
        """Whether the same flights must also run with policy=always."""
        return any(
            requirement.metric in ("path_ratio", "acceleration_ratio") for requirement in self.requirements
        )


_NADIR_VIEW: dict[str, object] = {"camera_pitch_deg": 90, "height_m": 30}
_IN_VIEW = Requirement("in_view_fraction", minimum=0.995)
_ELLIPSE_COVERAGE = Requirement("in_ellipse_fraction", 0.9, 0.99)
_NADIR_ACCURACY = (
    Requirement("median_error_m", maximum=0.5),
    Requirement("p95_error_m", maximum=1.5),
    _ELLIPSE_COVERAGE,
)
_OBLIQUE_ACCURACY = (*_NADIR_ACCURACY, Requirement("error_ratio", maximum=0.5))
_STEERED_IN_VIEW = Requirement("in_view_fraction", minimum=0.99)
_REACQUISITION = Requirement("reacquisition_time_s", maximum=3.0)

CASES = {
    "stand": Case({"scenario": "stand"}, (_IN_VIEW, Requirement("path_m", maximum=0.0), *_OBLIQUE_ACCURACY)),
    "loiter": Case(
        {"scenario": "loiter"}, (_IN_VIEW, Requirement("path_ratio", maximum=0.1), *_OBLIQUE_ACCURACY)
    ),
    "walk": Case(
        {"scenario": "walk"},
        (
            _IN_VIEW,
            Requirement("stop_count", maximum=0),
            Requirement("acceleration_ratio", maximum=1.25),
            *_OBLIQUE_ACCURACY,
        ),
    ),
    "errands": Case(
        {"scenario": "errands"}, (_IN_VIEW, Requirement("path_ratio", maximum=0.5), *_OBLIQUE_ACCURACY)
    ),
    "run": Case({"scenario": "run"}, (Requirement("in_view_fraction", minimum=0.98), *_OBLIQUE_ACCURACY)),
    "toward": Case({"scenario": "toward"}, (_REACQUISITION,)),
    "occlusion": Case({"scenario": "occlusion"}, (_IN_VIEW, _REACQUISITION, *_OBLIQUE_ACCURACY)),
    "slope": Case(
        {"scenario": "slope"}, (_IN_VIEW, Requirement("median_error_m", maximum=1.5), _ELLIPSE_COVERAGE)
    ),
    "toward-cornered": Case({"scenario": "toward", "max_retreat_m": 0}, (_REACQUISITION,)),
    "errands-down": Case(
        {"scenario": "errands", **_NADIR_VIEW},
        (_IN_VIEW, Requirement("path_ratio", maximum=0.7), *_NADIR_ACCURACY),
    ),
    "errands-fixed": Case(
        {"scenario": "errands", "mount": "fixed"},
        (_IN_VIEW, Requirement("path_ratio", maximum=0.8), *_OBLIQUE_ACCURACY),
    ),
    "run-wide": Case(
        {"scenario": "run", "mount": "fixed", "fov_deg": 110},
        (Requirement("in_view_fraction", minimum=0.95),),
    ),
    "walk-bias": Case(
        {"scenario": "walk", "heading_bias_deg": 2},
        (
            _IN_VIEW,
            Requirement("median_error_m", maximum=0.8),
            Requirement("p95_error_m", maximum=2.0),
            _ELLIPSE_COVERAGE,
        ),
    ),
    "walk-high": Case({"scenario": "walk", "height_m": 50}, (_IN_VIEW,)),
    "walk-child": Case({"scenario": "walk", "build": "child"}, (_IN_VIEW,)),
    "stand-lying": Case({"scenario": "stand", "build": "lying"}, (_IN_VIEW,)),
    "slope-steep": Case({"scenario": "slope", "slope": 0.3}, (_IN_VIEW,)),
    "walk-gimbal": Case({"scenario": "walk", "mount": "gimbal"}, (_IN_VIEW,)),
    "errands-north": Case(
        {"scenario": "errands", "mount": "north_locked", "camera_yaw_deg": -90}, (_IN_VIEW,)
    ),
    "run-factory": Case({"scenario": "run", "autopilot_setup": "factory"}),
    "toward-steered": Case(
        {"scenario": "toward", **_STEERED_VIEW}, (_STEERED_IN_VIEW, Requirement("path_m", maximum=0.0))
    ),
    "run-steered": Case({"scenario": "run", **_STEERED_VIEW}, (_STEERED_IN_VIEW,)),
    "cycle-steered": Case({"scenario": "cycle", **_STEERED_VIEW}, (_STEERED_IN_VIEW,)),
    "errands-steered": Case(
        {"scenario": "errands", **_STEERED_VIEW}, (_STEERED_IN_VIEW, Requirement("path_ratio", maximum=0.2))
    ),
    "walk-beside": Case({"scenario": "walk", "policy": "angle", "follow_angle_deg": 90}, (_IN_VIEW,)),
    "walk-orbit": Case({"scenario": "walk", "policy": "orbit"}, (_IN_VIEW,)),
    **{crowd: Case({"scenario": crowd}, (_IN_VIEW,)) for crowd in ("s1", "s2", "s3", "s4", "s5")},
}
_COMMON_REQUIREMENTS = (
    Requirement("unengaged_flight_count", maximum=0),
    Requirement("unsafe_flight_count", maximum=0),
    Requirement("wrong_follow_time_s", maximum=2.0),
)
# The heading and the format of each metric in the table.
_COLUMNS = {
    "flight_count": ("flights", "d"),
    "in_view_fraction": ("in view", ".2%"),
    "min_in_view_fraction": ("worst", ".1%"),
    "tracked_fraction": ("tracked", ".1%"),
    "wrong_person_fraction": ("wrong", ".1%"),
    "wrong_follow_time_s": ("wrong s", ".1f"),
    "reacquisition_time_s": ("reacq. s", ".1f"),
    "mean_confirmation_count": ("confirms", ".2f"),
    "path_m": ("path m", ".1f"),
    "path_ratio": ("/always", ".2f"),
    "hover_fraction": ("hover", ".0%"),
    "max_climb_m": ("climb m", ".1f"),
    "stop_count": ("stops", "d"),
    "acceleration_ratio": ("a2/always", ".2f"),
    "energy_ratio": ("Wh/always", ".3f"),
    "median_error_m": ("error m", ".2f"),
    "p95_error_m": ("95th", ".2f"),
    "error_ratio": ("/flat", ".2f"),
    "in_ellipse_fraction": ("ellipse", ".1%"),
}


class FlightResult(NamedTuple):
    metrics: FlightMetrics
    flat_ground_errors_m: list[float]


def run_flight(values: Mapping[str, object], _progress: object = None) -> FlightResult:
    """Simulate one flight with the parameter `values`, and run the flat-ground baseline on its boxes."""
    flight = ClosedLoopFlight(FlightParameters.from_values(values))
    positions = record_flat_ground_positions(flight)
    errors_m = []

    def record_error(message: object) -> None:
        if isinstance(message, TargetBox) and message.state is TrackState.TRACKING:
            position_enu, sample = (
                positions.get(message.stamp_s),
                flight.simulator.find_sample(message.stamp_s),
            )
            if sample and position_enu is not None:
                errors_m.append(math.hypot(*(position_enu - sample.origin_enu - sample.target_enu)[:2]))

    flight.observers.append(record_error)
    return FlightResult(flight.run().compute_metrics(), errors_m)


@dataclass(frozen=True)
class PooledMetrics:
    """Metrics pooled over seeds and autopilots; NaN where undefined.

    `error_ratio` is relative to the flat-ground baseline, and the other ratios to policy=always.
    """

    flight_count: int
    unengaged_flight_count: int
    unsafe_flight_count: int
    in_view_fraction: float
    min_in_view_fraction: float
    tracked_fraction: float
    wrong_person_fraction: float
    wrong_follow_time_s: float
    reacquisition_time_s: float
    mean_confirmation_count: float
    path_m: float
    path_ratio: float
    hover_fraction: float
    max_climb_m: float
    stop_count: int
    acceleration_ratio: float
    energy_ratio: float
    median_error_m: float
    p95_error_m: float
    error_ratio: float
    in_ellipse_fraction: float

    @classmethod
    def from_results(
        cls, results: Sequence[FlightResult], baselines: Sequence[FlightResult]
    ) -> "PooledMetrics":
        flights = [result.metrics for result in results]

        def compute_mean(
            get_value: Callable[[FlightMetrics], float], group: Sequence[FlightResult] = results
        ) -> float:
            return float(np.mean([get_value(result.metrics) for result in group])) if group else math.nan

        def compute_ratio(get_value: Callable[[FlightMetrics], float]) -> float:
            return compute_mean(get_value) / (compute_mean(get_value, baselines) or math.nan)

        errors_m = [error_m for flight in flights for error_m in flight.errors_m] or [math.nan]
        flat_ground_errors_m = [error_m for result in results for error_m in result.flat_ground_errors_m]
        return cls(
            flight_count=len(flights),
            unengaged_flight_count=sum(flight.engaged_at_s is None for flight in flights),
            unsafe_flight_count=sum(
                bool(result.metrics.limit_violations) for result in (*results, *baselines)
            ),
            in_view_fraction=compute_mean(lambda flight: flight.in_view_fraction),
            min_in_view_fraction=min(flight.in_view_fraction for flight in flights),
            tracked_fraction=compute_mean(lambda flight: flight.tracked_fraction),
            wrong_person_fraction=compute_mean(lambda flight: flight.wrong_person_fraction),
            wrong_follow_time_s=max(flight.wrong_follow_time_s for flight in flights),
            reacquisition_time_s=max(flight.reacquisition_time_s or 0.0 for flight in flights),
            mean_confirmation_count=compute_mean(lambda flight: flight.confirmation_count),
            path_m=compute_mean(lambda flight: flight.commanded_path_m),
            path_ratio=compute_ratio(lambda flight: flight.commanded_path_m),
            hover_fraction=compute_mean(lambda flight: flight.hover_fraction),
            max_climb_m=max(flight.climb_m for flight in flights),
            stop_count=sum(flight.stop_count for flight in flights),
            acceleration_ratio=compute_ratio(lambda flight: flight.squared_acceleration),
            energy_ratio=compute_ratio(lambda flight: flight.energy_wh),
            median_error_m=float(np.median(errors_m)),
            p95_error_m=float(np.percentile(errors_m, 95)),
            error_ratio=float(np.median(errors_m) / np.median(flat_ground_errors_m or [math.nan])),
            in_ellipse_fraction=sum(sum(flight.in_ellipse) for flight in flights) / len(errors_m),
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parts = parser.add_subparsers(required=True, metavar="PART")
    summary = "Fly the scenarios over many seeds on both autopilots, and compare metrics with requirements."
    scenarios = parts.add_parser("scenarios", help=summary, description=summary)
    scenarios.set_defaults(run_part=_run_scenarios)
    add = scenarios.add_argument
    add(
        "cases",
        nargs="*",
        metavar="CASE",
        help=f"any of {', '.join(CASES)} (default: all), or NAME:=VALUE for every flight",
    )
    add("--seeds", type=int, default=20, metavar="N", help="seeds for each case and autopilot (default: 20)")
    add(
        "--tracker",
        default="follow",
        metavar="NAME",
        help="`synthetic` renders nothing and is several times as fast (default: follow)",
    )
    add("--fps", type=float, default=10.0, help="the camera's frame rate (default: 10)")
    summary = "Fly many short flights, each with one fault and tight limits, and check them on ground truth."
    faults = parts.add_parser("faults", help=summary, description=summary)
    faults.set_defaults(run_part=_run_faults)
    faults.add_argument("--runs", type=int, default=1000, metavar="N", help="flight count (default: 1000)")
    for add in (scenarios.add_argument, faults.add_argument):
        add("--first-seed", type=int, default=0, metavar="N", help="the first random seed (default: 0)")
        add("--jobs", type=int, default=0, metavar="N", help="process count (default: one per core)")


def run(arguments: argparse.Namespace) -> int:
    """Return exit status 1 if a safety limit was violated. A missed requirement is only reported."""
    return int(arguments.run_part(arguments))


def _run_scenarios(arguments: argparse.Namespace) -> int:
    if arguments.seeds < 1:
        raise ParameterError(f"--seeds={arguments.seeds}; expected 1 or more")
    names = [argument for argument in arguments.cases if ":=" not in argument]
    for name in names:
        if name not in CASES:
            raise create_unknown_name_error("case", name, CASES)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    overrides = {"tracker": arguments.tracker, "fps": arguments.fps}
    overrides |= dict(argument.split(":=", 1) for argument in arguments.cases if ":=" in argument)
    table = [["case", *(heading for heading, _ in _COLUMNS.values())]]
    failures, gated_results, has_violation = [], [], False
    for name in names or CASES:
        case = CASES[name]
        gated = [
            case.values | overrides | {"seed": seed, "autopilot": autopilot}
            for seed in seeds
            for autopilot in ([overrides["autopilot"]] if "autopilot" in overrides else AUTOPILOTS)
        ]
        flights = gated + [values | {"policy": "always"} for values in gated if case.needs_baseline]
        results = map_in_parallel(run_flight, flights, arguments.jobs or count_usable_cores(), "flights")
        metrics = PooledMetrics.from_results(results[: len(gated)], results[len(gated) :])
        table.append([name, *_format_cells(metrics)])
        for requirement in (*case.requirements, *_COMMON_REQUIREMENTS):
            value = getattr(metrics, requirement.metric)
            if not requirement.minimum <= value <= requirement.maximum:
                bounds = f"[{requirement.minimum:g}, {requirement.maximum:g}]"
                failures.append(f"missed: {name}: {requirement.metric}={value:.4g}; expected in {bounds}")
        for values, result in zip(flights, results, strict=True):
            failures += [
                _format_violation(violation, values) for violation in result.metrics.limit_violations
            ]
        gated_results += results[: len(gated)]
        has_violation |= metrics.unsafe_flight_count > 0
    table.append(["all", *_format_cells(PooledMetrics.from_results(gated_results, []))])
    print(format_table(table))
    print("\n".join(failures) or "every requirement is met")
    return int(has_violation)


def _run_faults(arguments: argparse.Namespace) -> int:
    if arguments.runs < 1:
        raise ParameterError(f"--runs={arguments.runs}; expected 1 or more")
    flights = [draw_flight_values(arguments.first_seed + index) for index in range(arguments.runs)]
    results = map_in_parallel(run_fault_flight, flights, arguments.jobs or count_usable_cores(), "flights")
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    failures = []
    for values, (flags, violations) in zip(flights, results, strict=True):
        for name in (str(values["fault"]), "all"):
            counts[name].update(["flights", *flags])
        if violations:
            failures.append(_format_violation(", ".join(violations), values))
    headings = ("flights", *FLIGHT_FLAGS)
    names = sorted(counts, key=lambda name: (name == "all", name))
    rows = [[name, *(str(counts[name][heading]) for heading in headings)] for name in names]
    print(format_table([["fault", *headings], *rows]), *failures, sep="\n")
    return int(bool(failures))


def _format_violation(violation: str, values: Mapping[str, object]) -> str:
    """Return a line with `violation` and the command that reproduces its flight."""
    assignments = " ".join(f"{name}:={value}" for name, value in values.items() if name != "scenario")
    return f"violated: {violation}: uav-follow simulate {values['scenario']} {assignments}"


def _format_cells(metrics: PooledMetrics) -> list[str]:
    columns = [(getattr(metrics, name), format_spec) for name, (_, format_spec) in _COLUMNS.items()]
    return ["-" if math.isnan(value) else format(value, format_spec) for value, format_spec in columns]
