"""The pass criteria of a recorded flight, and the results as a table and as JSON. It imports without ROS."""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from uav_follow.control.parameters import ControllerParameters
from uav_follow.geometry.planar import dot, normalize_vector, to_planar
from uav_follow.ros.sim.conformance.scene import ConformanceScene
from uav_follow.sim.flight_log import FlightLog
from uav_follow.sim.flight_metrics import compute_flight_metrics
from uav_follow.sim.limit_checks import find_limit_violations
from uav_follow.sim.simulator import GroundTruthSample

# docs/guides/conformance.md gives the reason for each value.
_MIN_IN_VIEW_PERCENT, _MIN_TRACKED_PERCENT = 95.0, 90.0
_MAX_ERROR_FRACTION_OF_RANGE = 0.05
_MAX_SPEED_EXCESS_MPS = 0.7
_MAX_REASON_CHANGES_PER_S, _REASON_WINDOW_S = 2.0, 2.0
_BRAKING_LAG_S = 0.4
_MAX_RETURN_M = 1.5
_MAX_FINAL_SPEED_MPS = 0.7
_MAX_POINTING_ERROR_DEG = 3.0
_WAIST_OFFSET_M = np.array([0.0, 0.0, 0.9])


class Check(NamedTuple):
    """A measured value. Without bounds it is only reported; with one, NaN fails."""

    name: str
    value: float
    minimum: float | None = None
    maximum: float | None = None
    note: str = ""

    @property
    def is_passed(self) -> bool:
        is_above_minimum = self.minimum is None or self.value >= self.minimum
        return is_above_minimum and (self.maximum is None or self.value <= self.maximum)


def check_following(
    scene: ConformanceScene, flight_log: FlightLog, limits: ControllerParameters
) -> list[Check]:
    """Check the tracking and the position estimate of a flight without faults."""
    metrics = compute_flight_metrics(flight_log, limits)
    rows = flight_log.build_rows()
    range_m = _compute_median(
        [math.dist(sample.target_enu, sample.camera_pose.position) for sample in scene.samples]
    )
    engaged_flags = [status.engaged for _, status in flight_log.statuses]
    heading_rad, height_m, displacement_m = np.median(np.abs(scene.autopilot_errors), axis=0).tolist()
    return [
        Check("in_view_percent", 100 * metrics.in_view_fraction, minimum=_MIN_IN_VIEW_PERCENT),
        Check("tracked_percent", 100 * metrics.tracked_fraction, minimum=_MIN_TRACKED_PERCENT),
        Check(
            "disengagements",
            sum(old and not new for old, new in itertools.pairwise(engaged_flags)),
            maximum=0,
        ),
        Check(
            "position_error_m",
            _compute_median(metrics.errors_m),
            maximum=displacement_m + _MAX_ERROR_FRACTION_OF_RANGE * range_m,
        ),
        Check("error_from_autopilot_m", displacement_m),
        Check("autopilot_heading_error_deg", math.degrees(heading_rad)),
        Check("autopilot_height_error_m", height_m),
        Check("frame_rate_hz", sum(row.box is not None for row in rows) / scene.time_s),
    ]


def check_pointing(samples: Sequence[GroundTruthSample]) -> list[Check]:
    """Check the angle between a steered camera's axis and the line of sight to the target's waist."""
    rays = [sample.camera_pose.to_child(sample.target_enu + _WAIST_OFFSET_M) for sample in samples]
    errors_deg = [math.degrees(math.atan2(math.hypot(x, y), z)) for x, y, z in rays]
    pitches_deg = [-math.degrees(math.asin(sample.camera_pose.rotation[2, 2])) for sample in samples]
    return [
        Check("pointing_error_deg", _compute_median(errors_deg), maximum=_MAX_POINTING_ERROR_DEG),
        Check("max_pitch_deg", max(pitches_deg)),
        Check(
            "vehicle_displacement_m",
            max(abs(sample.vehicle.position - samples[0].vehicle.position) for sample in samples),
        ),
    ]


def check_limits(flight_log: FlightLog, limits: ControllerParameters) -> list[Check]:
    """Check what must hold in every scenario."""
    violations = find_limit_violations(flight_log, limits)
    return [
        Check("limit_violations", len(violations), maximum=0, note=", ".join(violations)),
        Check(
            "speed_above_commanded_mps",
            _measure_speed_excess(flight_log, limits),
            maximum=_MAX_SPEED_EXCESS_MPS,
        ),
        Check("reason_changes_per_s", _measure_reason_rate(flight_log), maximum=_MAX_REASON_CHANGES_PER_S),
    ]


def check_stop(
    samples: Sequence[GroundTruthSample],
    commanded_speed_mps: float,
    latency_s: float,
    limits: ControllerParameters,
    return_mode: str,
) -> list[Check]:
    """Check a stop. `samples` start at the fault; the last command may persist for `latency_s`."""
    start = samples[0].vehicle
    speed_mps = max(abs(start.velocity), commanded_speed_mps)
    distances_m = [
        dot(sample.vehicle.position - start.position, normalize_vector(start.velocity)) for sample in samples
    ]
    max_distance_m = speed_mps * (latency_s + _BRAKING_LAG_S) + speed_mps**2 / (
        2 * limits.max_acceleration_mps2
    )
    checks = [
        Check("initial_speed_mps", abs(start.velocity)),
        Check("commanded_speed_mps", commanded_speed_mps),
        Check("stopping_distance_m", max(distances_m), maximum=max_distance_m),
    ]
    if samples[-1].mode == return_mode:
        # The flight home is the autopilot's configured failsafe.
        return checks
    farthest_m = itertools.accumulate(distances_m, max)
    return_m = max(peak_m - distance_m for peak_m, distance_m in zip(farthest_m, distances_m, strict=True))
    return [
        *checks,
        Check("flight_back_m", return_m, maximum=_MAX_RETURN_M),
        Check("final_speed_mps", abs(samples[-1].vehicle.velocity), maximum=_MAX_FINAL_SPEED_MPS),
    ]


def _compute_median(values: Sequence[float]) -> float:
    return float(statistics.median(values)) if values else math.nan


def _measure_speed_excess(flight_log: FlightLog, limits: ControllerParameters) -> float:
    """Compare each true speed with the highest commanded one within the time that braking may take."""
    window_s = limits.max_speed_mps / limits.max_acceleration_mps2
    stamps_s = [setpoint.stamp_s for setpoint in flight_log.setpoints]
    speeds_mps = [abs(to_planar(setpoint.velocity_enu)) for setpoint in flight_log.setpoints]
    excesses_mps = []
    for sample in (row.sample for row in flight_log.build_rows() if row.status.engaged):
        start, end = (bisect.bisect(stamps_s, sample.stamp_s - age_s) for age_s in (window_s, 0.0))
        excesses_mps.append(abs(sample.vehicle.velocity) - max(speeds_mps[start:end], default=0.0))
    return max(excesses_mps, default=math.nan)


def _measure_reason_rate(flight_log: FlightLog) -> float:
    """Return the rate of changes of the reason's text in the worst window since the engagement."""
    # A status without reasons only marks the time when the controller was absent.
    published = (status for _, status in flight_log.statuses if status.reasons)
    statuses = itertools.dropwhile(lambda status: not status.engaged, published)
    times_s = [new.stamp_s for old, new in itertools.pairwise(statuses) if new.reason != old.reason]
    counts = [
        bisect.bisect_left(times_s, time_s + _REASON_WINDOW_S) - index for index, time_s in enumerate(times_s)
    ]
    return max(counts, default=0) / _REASON_WINDOW_S


_ROW = "{:10}{:29}{:>8}  {:10}{:6}{}"
TABLE_HEADER = _ROW.format("scenario", "check", "value", "criterion", "", "").rstrip()


@dataclass
class ScenarioResult:
    """The checks of one scenario."""

    name: str
    checks: list[Check] = field(default_factory=list)
    # The reason, if the scenario could not be completed.
    error: str | None = None

    @property
    def is_passed(self) -> bool:
        return self.error is None and all(check.is_passed for check in self.checks)

    def format_rows(self) -> list[str]:
        rows = [_format_check(self.name, check) for check in self.checks]
        if self.error is not None:
            rows.append(_ROW.format(self.name, "completed", "no", "yes", "FAIL", self.error))
        return rows

    def to_json(self) -> dict[str, object]:
        checks = {
            check.name: {
                **{key: _replace_nan(getattr(check, key)) for key in ("value", "minimum", "maximum")},
                "passed": bool(check.is_passed),
                "note": check.note,
            }
            for check in self.checks
        }
        return {"passed": self.is_passed, "error": self.error or "", "checks": checks}


def _format_check(scenario: str, check: Check) -> str:
    bounds = ((">=", check.minimum), ("<=", check.maximum))
    criterion = " ".join(f"{relation} {bound:.3g}" for relation, bound in bounds if bound is not None)
    verdict = criterion and ("pass" if check.is_passed else "FAIL")
    value = f"{check.value:d}" if isinstance(check.value, int) else f"{check.value:.2f}"
    return _ROW.format(scenario, check.name, value, criterion, verdict, check.note).rstrip()


def _replace_nan(number: float | None) -> float | None:
    return None if number is None or math.isnan(number) else float(number)
