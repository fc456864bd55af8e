"""The velocity laws of the shots that hold a range, and the path that they are predicted to fly."""

import cmath
import math

import numpy as np

from uav_follow.control.parameters import CIRCLING_POLICIES, ControllerParameters
from uav_follow.geometry.arrays import Array, clamp
from uav_follow.geometry.planar import clamp_length, compute_bearing_rad, dot, normalize_vector, to_planar
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowPlan

# The half-width of the corridor around a predicted path, for the estimate's error and the vehicle's lag.
SHOT_CORRIDOR_M = 3.0
# The range setpoint moves to a new value at this rate.
RANGE_SLEW_MPS = 1.5
# A course faster than `retreat_speed_mps` stays within this fraction of the horizontal field of view.
_VISIBLE_CONE_FRACTION = 0.6
# The arc to the requested angle is flown with this time constant.
_ARC_TIME_CONSTANT_S = 4.0
_PREDICTION_STEP_S = 0.5
# The preview covers this time, and continues until an orbit is complete or the angle is reached.
_MIN_PREDICTION_S, _MAX_PREDICTION_S = 10.0, 120.0
_ANGLE_TOLERANCE_RAD = math.radians(10.0)
# A lower estimated speed is noise around a standing target.
MIN_TRAVEL_SPEED_MPS = 0.5

ShotSettings = ControllerParameters | FollowPlan


def compute_shot_velocity(
    offset: complex,
    target_velocity: complex,
    travel_direction: complex,
    range_m: float,
    half_fov_rad: float,
    settings: ShotSettings,
) -> complex:
    """Return the velocity of `always`, `angle` or `orbit`, for a camera that is pointed at the target.

    `offset` is the target's position minus the vehicle's. `travel_direction` is a unit vector, or 0 if the
    target has not moved yet. The range has priority: the tangential speed gets what the limits leave.
    """
    line_of_sight = normalize_vector(offset)
    approach_mps = dot(target_velocity, line_of_sight) + (abs(offset) - range_m) / settings.horizon_s
    if settings.policy not in CIRCLING_POLICIES:
        return line_of_sight * approach_mps
    counterclockwise = -1j * line_of_sight
    circling_mps = settings.orbit_speed_mps
    if settings.policy == "angle":
        arc_m = abs(offset) * _compute_angle_error_rad(offset, travel_direction, settings)
        circling_mps = arc_m / _ARC_TIME_CONSTANT_S
    approach_mps = max(approach_mps, -settings.retreat_speed_mps)
    max_tangential_mps = max(
        math.sqrt(max(settings.retreat_speed_mps**2 - approach_mps**2, 0.0)),
        approach_mps * math.tan(_VISIBLE_CONE_FRACTION * half_fov_rad),
    )
    tangential_mps = dot(target_velocity, counterclockwise) + circling_mps
    tangential_mps = clamp(tangential_mps, -max_tangential_mps, max_tangential_mps)
    return line_of_sight * approach_mps + counterclockwise * tangential_mps


def slew_range_m(range_m: float, requested_m: float, step_s: float) -> float:
    """Return the range setpoint `step_s` later."""
    return clamp(requested_m, range_m - RANGE_SLEW_MPS * step_s, range_m + RANGE_SLEW_MPS * step_s)


def predict_shot_path(plan: FollowPlan, estimate: TargetEstimate | None) -> Array:
    """Return the (N, 3) ENU ground track of the plan's shot, if the target keeps its velocity.

    It is empty without a valid estimate, and for a shot that the field of view decides, such as `gated`. It
    ignores the distance limits, which can only shorten it.
    """
    if not (estimate and estimate.valid and estimate.vehicle_pose):
        return np.empty((0, 3))
    start = to_planar(estimate.vehicle_pose.position)
    target, velocity = to_planar(estimate.position_enu), to_planar(estimate.velocity_enu)
    path: list[complex] = []
    if plan.policy == "aim":
        path = [start]
    elif plan.policy != "gated" and plan.can_circle and cmath.isfinite(start + target + velocity):
        path = _integrate_path(plan, start, target, velocity * (abs(velocity) >= MIN_TRAVEL_SPEED_MPS))
    return np.array([(point.real, point.imag, estimate.position_enu[2]) for point in path]).reshape(-1, 3)


def _integrate_path(plan: FollowPlan, start: complex, target: complex, velocity: complex) -> list[complex]:
    path, range_m, circled_rad = [start], abs(target - start), 0.0
    requested_m = clamp(plan.follow_range_m or plan.center_range_m, plan.near_range_m, plan.far_range_m)
    direction = complex(plan.travel_east, plan.travel_north)
    for step in range(round(_MAX_PREDICTION_S / _PREDICTION_STEP_S)):
        offset = target - path[-1]
        is_circling = {
            "orbit": bool(plan.orbit_speed_mps) and abs(circled_rad) < math.tau,
            "angle": abs(_compute_angle_error_rad(offset, direction, plan)) > _ANGLE_TOLERANCE_RAD,
        }.get(plan.policy)
        if step * _PREDICTION_STEP_S >= _MIN_PREDICTION_S and range_m == requested_m and not is_circling:
            break
        range_m = slew_range_m(range_m, requested_m, _PREDICTION_STEP_S)
        command = compute_shot_velocity(offset, velocity, direction, range_m, plan.half_fov_rad, plan)
        path.append(path[-1] + clamp_length(command, plan.max_speed_mps) * _PREDICTION_STEP_S)
        target += velocity * _PREDICTION_STEP_S
        circled_rad += compute_bearing_rad((target - path[-1]) * offset.conjugate())
    return path


def _compute_angle_error_rad(offset: complex, travel_direction: complex, settings: ShotSettings) -> float:
    """Return the counterclockwise angle around the target from the vehicle to `follow_angle_deg`."""
    if not travel_direction:
        return 0.0
    requested_offset = travel_direction * cmath.rect(1.0, -math.radians(settings.follow_angle_deg))
    return compute_bearing_rad(requested_offset * offset.conjugate())
