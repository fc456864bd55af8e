"""The metrics of a simulated flight, from the first engagement onward."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from uav_follow.control.parameters import ControllerParameters
from uav_follow.geometry.planar import SIGMAS_95, to_planar
from uav_follow.messages.follow import FollowState
from uav_follow.messages.picture import TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.sim.flight_log import FlightLog, FrameRecord
from uav_follow.sim.limit_checks import find_limit_violations
from uav_follow.sim.scripted_pilot import is_on_target
from uav_follow.sim.vehicle.dynamics import GRAVITY_MPS2, VehicleState

_MASS_KG = 2.0
_DISC_AREA_M2 = 4 * math.pi * 0.165**2
_AIR_DENSITY_KG_PER_M3 = 1.2
# The combined efficiency of the rotors, motors and speed controllers.
_EFFICIENCY = 0.5
_AVIONICS_W = 20.0
_MOVING_SPEED_MPS = 0.5
_MIN_RESTRAINT_S = 1.0
_UNRESTRAINED_CODES = (
    ReasonCode.READY,
    ReasonCode.TARGET_IN_VIEW,
    ReasonCode.FOLLOWING,
    ReasonCode.TURNING,
    ReasonCode.CLIMBING,
)


def compute_power_w(vehicle: VehicleState) -> float:
    """Return the electrical power of a 2 kg quadrotor with 13-inch rotors in still air.

    The model is momentum theory, and was not validated against a battery. Forward speed reduces the induced
    velocity, so slow flight needs slightly less power than hover.
    """
    tilt_cosine = math.cos(vehicle.roll_rad) * math.cos(vehicle.pitch_rad)
    thrust_n = _MASS_KG * GRAVITY_MPS2 / tilt_cosine
    # The squared induced velocity in hover.
    hover_squared = thrust_n / (2 * _AIR_DENSITY_KG_PER_M3 * _DISC_AREA_M2)
    speed_squared = abs(vehicle.velocity) ** 2
    induced_mps = math.sqrt(math.hypot(speed_squared / 2, hover_squared) - speed_squared / 2)
    forward_left = vehicle.velocity * complex(math.cos(vehicle.yaw_rad), -math.sin(vehicle.yaw_rad))
    along_thrust_mps = forward_left.real * math.sin(vehicle.pitch_rad) - forward_left.imag * math.sin(
        vehicle.roll_rad
    )
    return _AVIONICS_W + thrust_n * max(induced_mps + along_thrust_mps + vehicle.climb_mps, 0.0) / _EFFICIENCY


@dataclass(frozen=True)
class FlightMetrics:
    # None if the controller never engaged; the other metrics then cover the whole flight.
    engaged_at_s: float | None
    duration_s: float
    in_view_fraction: float
    # The fraction of frames with the target over half visible in which the box is on the target.
    tracked_fraction: float
    wrong_person_fraction: float
    # The longest time spent following a box that is not on the target.
    wrong_follow_time_s: float
    # The longest time from reappearance to re-acquisition; None if the target never disappeared.
    reacquisition_time_s: float | None
    commanded_path_m: float
    hover_fraction: float
    climb_m: float
    stop_count: int
    squared_acceleration: float
    energy_wh: float
    min_target_distance_m: float
    min_ground_clearance_m: float
    confirmation_count: int
    # For each frame whose box was fused: the horizontal error, and whether it is in the 95% ellipse.
    errors_m: list[float]
    in_ellipse: list[bool]
    limit_violations: list[str]
    # For each reason that restrained following: the time of its first occurrence, and its total duration.
    restraints_s: dict[ReasonCode, tuple[float, float]]

    def format_summary(self) -> list[str]:
        engaged = "never engaged" if self.engaged_at_s is None else f"engaged at {self.engaged_at_s:.1f} s"
        error = "no estimate"
        if self.errors_m:
            error = "median {:.2f} m, 95th percentile {:.2f} m".format(
                *np.percentile(self.errors_m, (50, 95))
            )
        to_target, to_ground = f"{self.min_target_distance_m:.1f} m", f"{self.min_ground_clearance_m:.1f} m"
        restraints = ", ".join(
            f"{code} for {duration_s:.0f} s from {first_s:.0f} s"
            for code, (first_s, duration_s) in self.restraints_s.items()
        )
        return [
            f"flight:          {self.duration_s:.1f} s, {engaged}; confirmations: {self.confirmation_count}",
            f"person:          in view {self.in_view_fraction:.1%}, tracked {self.tracked_fraction:.1%}",
            f"position error:  {error}",
            f"commanded path:  {self.commanded_path_m:.1f} m; hover fraction {self.hover_fraction:.0%}",
            f"energy:          {self.energy_wh:.2f} Wh, modeled for a 2 kg quadrotor",
            f"closest:         {to_target} to the person, {to_ground} to the ground",
            f"restrained by:   {restraints or 'nothing'}",
            f"limits broken:   {', '.join(self.limit_violations) or 'none'}",
        ]


def compute_flight_metrics(flight_log: FlightLog, limits: ControllerParameters) -> FlightMetrics:
    all_rows = flight_log.build_rows()
    engaged_rows = list(itertools.dropwhile(lambda row: not row.status.engaged, all_rows))
    rows = engaged_rows or all_rows
    samples = [row.sample for row in rows]
    frame_period_s = 1 / flight_log.simulator.parameters.fps
    box_samples = [(row.box, row.sample) for row in rows if row.box]
    setpoints_enu = [sample.setpoint_enu for sample in samples if sample.setpoint_enu is not None]
    positions = [to_planar(setpoint_enu) for setpoint_enu in setpoints_enu]
    heights_m = [float(setpoint_enu[2]) for setpoint_enu in setpoints_enu] or [0.0]
    steps_m = [abs(position - previous) for previous, position in itertools.pairwise(positions)]
    errors = [compute_position_error(row) for row in rows if row.estimate and row.estimate.unseen_s <= 0]
    confirmation_flags = [status.needs_confirmation for _, status in flight_log.statuses if status.engaged]
    return FlightMetrics(
        engaged_at_s=samples[0].time_s if engaged_rows else None,
        duration_s=len(rows) * frame_period_s,
        in_view_fraction=_compute_fraction([sample.view.in_view for sample in samples]),
        tracked_fraction=_compute_fraction(
            [is_on_target(box, sample) for box, sample in box_samples if sample.view.visible_share > 0.5]
        ),
        wrong_person_fraction=_compute_fraction(
            [
                box.state is TrackState.TRACKING and not is_on_target(box, sample)
                for box, sample in box_samples
            ]
        ),
        wrong_follow_time_s=_count_wrong_follow_frames(rows) * frame_period_s,
        reacquisition_time_s=_compute_reacquisition_time_s(rows),
        commanded_path_m=sum(steps_m),
        hover_fraction=compute_hover_fraction(
            max(len(rows), 1) * frame_period_s, sum(map(bool, steps_m)) * frame_period_s
        ),
        climb_m=max(heights_m) - heights_m[0],
        stop_count=_count_stops(flight_log),
        squared_acceleration=_integrate_squared_acceleration(flight_log),
        energy_wh=sum(compute_power_w(sample.vehicle) for sample in samples) * frame_period_s / 3600,
        min_target_distance_m=min(
            (abs(to_planar(sample.target_enu) - sample.vehicle.position) for sample in samples),
            default=math.nan,
        ),
        min_ground_clearance_m=min(
            (sample.vehicle.z_m - sample.ground_z_m for sample in samples), default=math.nan
        ),
        confirmation_count=sum(
            previous and not current for previous, current in itertools.pairwise(confirmation_flags)
        ),
        errors_m=[error_m for error_m, _ in errors],
        in_ellipse=[is_inside for _, is_inside in errors],
        limit_violations=find_limit_violations(flight_log, limits),
        restraints_s=_sum_restraints_s(rows, frame_period_s),
    )


def _sum_restraints_s(rows: list[FrameRecord], period_s: float) -> dict[ReasonCode, tuple[float, float]]:
    """Return the first time and the total duration of each main reason that is not an ordinary activity."""
    times_s: dict[ReasonCode, list[float]] = {}
    for row in rows:
        if row.status.reasons and row.status.reason_code not in _UNRESTRAINED_CODES:
            times_s.setdefault(row.status.reason_code, []).append(row.sample.time_s)
    totals_s = {code: (times[0], len(times) * period_s) for code, times in times_s.items()}
    return {code: total for code, total in totals_s.items() if total[1] >= _MIN_RESTRAINT_S}


def compute_hover_fraction(following_s: float, moving_s: float) -> float:
    """Return the fraction of `following_s` with a stationary horizontal setpoint; NaN if it is zero."""
    return max(following_s - moving_s, 0.0) / (following_s or math.nan)


def _compute_fraction(flags: list[bool]) -> float:
    return sum(flags) / max(len(flags), 1)


def compute_position_error(row: FrameRecord) -> tuple[float, bool]:
    """Return the horizontal error in meters, and whether it lies inside the 95% confidence ellipse."""
    assert row.estimate
    error_m = (row.estimate.position_enu - row.sample.origin_enu - row.sample.target_enu)[:2]
    distance_squared = error_m @ np.linalg.solve(row.estimate.covariance[:2, :2], error_m)
    return math.hypot(*error_m), bool(distance_squared <= SIGMAS_95**2)


def _compute_reacquisition_time_s(rows: list[FrameRecord]) -> float | None:
    """Return the longest re-acquisition time; infinite if the target is still lost at the end."""
    durations_s = []
    is_absent, reappeared_s = False, math.inf
    for row in rows:
        view = row.sample.view
        if not view.visible_share:
            is_absent, reappeared_s = True, math.inf
        elif is_absent and row.box:
            if view.in_view and view.visible_share > 0.5:
                reappeared_s = min(reappeared_s, row.sample.time_s)
            if is_on_target(row.box, row.sample):
                durations_s.append(max(row.sample.time_s - reappeared_s, 0.0))
                is_absent = False
    return math.inf if is_absent else max(durations_s, default=None)


def _count_wrong_follow_frames(rows: list[FrameRecord]) -> int:
    """Return the most frames followed on a distractor between two frames with a box on the target."""
    max_count = count = 0
    for row in rows:
        if row.box and row.box.state is TrackState.TRACKING:
            is_following = row.status.state in (FollowState.HOVERING, FollowState.MOVING)
            count = 0 if is_on_target(row.box, row.sample) else count + is_following
            max_count = max(max_count, count)
    return max_count


def _count_stops(flight_log: FlightLog) -> int:
    """Return how often the commanded speed fell to near zero after exceeding _MOVING_SPEED_MPS."""
    stop_count, is_moving = 0, False
    for setpoint in flight_log.setpoints:
        speed_mps = abs(to_planar(setpoint.velocity_enu))
        stop_count += is_moving and speed_mps < _MOVING_SPEED_MPS / 5
        is_moving = speed_mps > (_MOVING_SPEED_MPS / 5 if is_moving else _MOVING_SPEED_MPS)
    return stop_count


def _integrate_squared_acceleration(flight_log: FlightLog) -> float:
    """Return the time integral of the squared commanded horizontal acceleration, in m^2/s^3."""
    return sum(
        abs(to_planar(current.velocity_enu - previous.velocity_enu)) ** 2
        / (current.stamp_s - previous.stamp_s)
        for previous, current in itertools.pairwise(flight_log.setpoints)
        if current.stamp_s - previous.stamp_s > 1e-4
    )
