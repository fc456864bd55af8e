"""The safety limiter, which produces every step of the reference and every setpoint."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uav_follow.control.kinematics import AT_REST, REST_SPEED_MPS, KinematicState, Rates
from uav_follow.control.parameters import ControllerParameters
from uav_follow.geometry.arrays import clamp
from uav_follow.geometry.planar import (
    clamp_length,
    compute_bearing_rad,
    compute_circle_exit_distance_m,
    dot,
    normalize_vector,
)
from uav_follow.geometry.pose import wrap_angle
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import MASK_POSITION_VELOCITY_YAW, MASK_VELOCITY_YAW, Setpoint
from uav_follow.pose_monitor import EstimatorReset

# The time that a multirotor takes to tilt into its braking.
_BRAKING_LAG_S = 0.4
# PX4 adds about 1 m/s for each meter to its position setpoint, so a moving reference stays near the vehicle.
_POSITION_LOOP_S = 1.0
_MAX_LEAD_M = 0.4
# ArduCopter integrates the commanded velocity. After a headwind has saturated its tilt, it flies faster than
# commanded to recover the distance. The recent speed deficit, and any overspeed, therefore lower the limit.
_SPEED_DEFICIT_TIME_CONSTANT_S = 1.5
_OVERSPEED_GAIN = 2.0
# The accumulated tracking error decays by a factor of e over this distance flown.
_TRACKING_ERROR_DECAY_M = 4.0
# The margins to each limit, for gusts and pose errors.
_GEOFENCE_MARGIN_M = 2.0
HEIGHT_MARGIN_M = 1.0
_DISTANCE_MARGIN_M = 0.7
# Also covers the drift of a vehicle that yaws to face a passing target.
_RETREAT_MARGIN_M = 1.4
# A vehicle this far from where it last followed was moved by the pilot, and has a new retreat allowance.
_RELOCATION_M = 5.0
# An approaching target is assumed to keep approaching for this long.
_APPROACH_HORIZON_S = 2.0
# The target may reverse at this acceleration. The estimate and the autopilot take this long to react, and the
# autopilot's own deceleration is this multiple of `max_acceleration_mps2`.
_REVERSAL_MPS2 = 10.0
_REVERSAL_REACTION_S = 1.0
AUTOPILOT_BRAKING_RATIO = 1.25
# From this speed the stopping distance is comparable to the hover's position error.
_RESIDUAL_SPEED_MPS = 1.0
# A command this far above the distance limit drops to zero, which leaves the braking to the autopilot.
_HARD_BRAKING_EXCESS_MPS = 0.7
_YAW_ACCELERATION_RADPS2 = math.radians(120.0)
# PX4's yaw loop overshoots a commanded rate by about a quarter.
_YAW_RATE_FRACTION = 0.85
_CLIMB_ACCELERATION_MPS2 = 1.0
# A vehicle that is slower than its reference by more than this would still accelerate when it should brake.
_MAX_SPEED_LEAD_MPS = 1.0
# After a camera failure the vehicle accelerates until the failure is detected and it has tilted back. That
# takes the most distance at jogging speed, so the acceleration limit is scheduled on the speed.
_ACCELERATION_SPEEDS_MPS = (1.7, 2.2, 4.6, 5.5)
_ACCELERATION_FRACTIONS = (1.0, 0.33, 0.33, 0.5)
# A lower speed limit becomes zero; otherwise the vehicle would approach a limit asymptotically.
_SPEED_DEADBAND_MPS = 0.1
# A course whose cosine to the camera's axis is lower counts as reversing. Lateral flight is outside the field
# of view too, but a camera that cannot yaw needs it in order to follow.
_BACKWARD_COSINE, _BACKWARD_COSINE_LOCKED = 0.1, -0.1
_COAST_DISTANCE_LIMIT = Reason(ReasonCode.COAST_DISTANCE_LIMIT, "prediction-only flight at max_coast_m")
_RETREAT_SPEED_LIMIT = Reason(ReasonCode.RETREAT_SPEED_LIMIT, "reversing at retreat_speed_mps")
_RETREAT_DISTANCE_LIMIT = Reason(ReasonCode.RETREAT_DISTANCE_LIMIT, "reversing limited by max_retreat_m")
_SHOT_RETREAT_LIMIT = Reason(ReasonCode.RETREAT_DISTANCE_LIMIT, "reversing limited by max_shot_retreat_m")
_BLIND_SPEED_LIMIT = Reason(ReasonCode.BLIND_SPEED_LIMIT, "course outside the view: retreat_speed_mps")
_GEOFENCE_LIMIT = Reason(ReasonCode.GEOFENCE_LIMIT, "geofence reached")
_DISTANCE_LIMIT = Reason(ReasonCode.DISTANCE_LIMIT, "approach limited by min_distance_m")


class LimiterContext(NamedTuple):
    """The inputs to the limits, in `map`."""

    vehicle: KinematicState
    # After an estimator reset, home has two candidate positions.
    home_positions: tuple[complex, ...]
    max_z_m: float
    clearance_problem: Reason | None
    # How long the autopilot keeps the last velocity if the setpoints stop.
    coast_s: float
    is_autopilot_verified: bool
    target_position: complex
    target_velocity: complex
    target_peak_speed_mps: float
    target_sigma_m: float
    is_target_visible: bool
    # The time since the exposure of the last frame in which the target was visible.
    observation_age_s: float
    # The horizontal unit vector of an oblique camera's axis; None for a nadir camera.
    camera_axis: complex | None
    is_yaw_effective: bool
    # Half of the horizontal field of view.
    half_fov_rad: float = 0.0

    def compute_time_in_view_s(self, course: complex) -> float:
        """Return how long `course` stays in the field of view, which turns with the target's bearing."""
        if self.camera_axis is None:
            return 0.0
        bearing_rad = compute_bearing_rad(course * self.camera_axis.conjugate())
        if abs(bearing_rad) > self.half_fov_rad:
            return 0.0
        offset = self.target_position - self.vehicle.position
        relative_velocity = self.target_velocity - self.vehicle.rates.velocity
        turn_rate_radps = (relative_velocity * offset.conjugate()).imag / max(abs(offset), 1.0) ** 2
        margin_rad = self.half_fov_rad + bearing_rad * math.copysign(1.0, turn_rate_radps)
        return margin_rad / max(abs(turn_rate_radps), 1e-3)

    def is_backward(self, course: complex) -> bool:
        threshold = _BACKWARD_COSINE if self.is_yaw_effective else _BACKWARD_COSINE_LOCKED
        return self.camera_axis is not None and dot(course, self.camera_axis) < threshold


class SafetyLimiter:
    """Limits the speed so that the vehicle stops inside every limit, even if the controller exits now."""

    def __init__(self, retreat_distance_m: float = 0.0) -> None:
        # The position limit that reduced the last step's speed.
        self.active_limit: Reason | None = None
        # The commanded displacement that the vehicle has not flown.
        self.tracking_error = 0j
        self._is_settling = False
        self._speed_deficit_mps = 0.0
        self._retreat_distance_m = retreat_distance_m
        self._coast_distance_m = 0.0
        self._previous_position: complex | None = None

    def apply_reset(self, reset: EstimatorReset) -> None:
        if self._previous_position is not None:
            self._previous_position += reset.position_offset

    def get_retreat_distance_m(self, position: complex) -> float:
        """Return the reversing distance that still counts for a new engagement at `position`."""
        moved_m = 0.0 if self._previous_position is None else abs(position - self._previous_position)
        return self._retreat_distance_m if moved_m < _RELOCATION_M else 0.0

    def advance_reference(
        self,
        reference: KinematicState,
        commanded: Rates,
        context: LimiterContext,
        step_s: float,
        parameters: ControllerParameters,
    ) -> KinematicState:
        """Return `reference` integrated over `step_s`, at the allowed rates nearest to `commanded`."""
        if step_s <= 0:
            return reference
        # Unlike abs, hypot does not raise where it overflows.
        east_mps, north_mps = commanded.velocity.real, commanded.velocity.imag
        if not math.isfinite(math.hypot(east_mps, north_mps, commanded.climb_mps, commanded.yaw_rate_radps)):
            commanded = AT_REST
        previous = reference.rates
        self._accumulate_distances(reference, context, parameters)
        velocity = self._limit_velocity(reference, commanded.velocity, context, step_s, parameters)
        headroom_m = context.max_z_m - HEIGHT_MARGIN_M - max(reference.z_m, context.vehicle.z_m)
        max_climb_mps = min(
            parameters.max_climb_mps,
            _compute_stoppable_speed_mps(headroom_m, context.coast_s, _CLIMB_ACCELERATION_MPS2),
        )
        climb_mps = clamp(commanded.climb_mps, 0.0, max_climb_mps)
        climb_mps = _limit_slew(previous.climb_mps, climb_mps, _CLIMB_ACCELERATION_MPS2 * step_s)
        max_yaw_rate_radps = _YAW_RATE_FRACTION * math.radians(parameters.max_yaw_rate_dps)
        yaw_rate_radps = clamp(commanded.yaw_rate_radps, -max_yaw_rate_radps, max_yaw_rate_radps)
        yaw_rate_radps = _limit_slew(
            previous.yaw_rate_radps, yaw_rate_radps, _YAW_ACCELERATION_RADPS2 * step_s
        )
        position = reference.position + (previous.velocity + velocity) / 2 * step_s
        return KinematicState(
            self._limit_lead(position, previous.velocity or velocity, context.vehicle, step_s),
            reference.z_m + climb_mps * step_s,
            wrap_angle(reference.yaw_rad + yaw_rate_radps * step_s),
            Rates(velocity, climb_mps, yaw_rate_radps),
        )

    def _limit_lead(
        self, position: complex, velocity: complex, vehicle: KinematicState, step_s: float
    ) -> complex:
        """Keep the reference within `_MAX_LEAD_M` of the vehicle until both are at rest."""
        vehicle_velocity = vehicle.rates.velocity
        self._is_settling = bool(velocity) or (self._is_settling and abs(vehicle_velocity) > REST_SPEED_MPS)
        if not self._is_settling:
            self.tracking_error = 0j
            return position
        limited_position = vehicle.position + clamp_length(position - vehicle.position, _MAX_LEAD_M)
        flown_m = max(dot(vehicle_velocity, normalize_vector(velocity)), 0.0) * step_s if velocity else 0.0
        self.tracking_error *= math.exp(-flown_m / _TRACKING_ERROR_DECAY_M)
        self.tracking_error += position - limited_position
        return limited_position

    def _limit_velocity(
        self,
        reference: KinematicState,
        commanded: complex,
        context: LimiterContext,
        step_s: float,
        parameters: ControllerParameters,
    ) -> complex:
        self.active_limit = None
        previous = reference.rates.velocity
        max_change_mps = parameters.max_acceleration_mps2 * step_s
        velocity = previous + clamp_length(commanded - previous, max_change_mps)
        # The autopilot's position loop adds to the commanded speed to close the gap to the reference.
        lead_m = dot(reference.position - context.vehicle.position, normalize_vector(velocity))
        speed_mps = abs(context.vehicle.rates.velocity)
        weight = step_s / (_SPEED_DEFICIT_TIME_CONSTANT_S + step_s)
        self._speed_deficit_mps += weight * (abs(previous) - speed_mps - self._speed_deficit_mps)
        feedback_mps = max(lead_m / _POSITION_LOOP_S, self._speed_deficit_mps, 0.0)
        feedback_mps += _OVERSPEED_GAIN * max(speed_mps - parameters.max_speed_mps, 0.0)
        velocity = clamp_length(
            velocity, parameters.max_speed_mps - min(feedback_mps, parameters.max_speed_mps / 2)
        )
        if not context.is_autopilot_verified:
            velocity = clamp_length(velocity, parameters.unverified_speed_mps)
        trackable_speed_mps = (
            dot(context.vehicle.rates.velocity, normalize_vector(velocity)) + _MAX_SPEED_LEAD_MPS
        )
        velocity = clamp_length(velocity, max(trackable_speed_mps, abs(previous)))
        fraction = float(np.interp(abs(previous), _ACCELERATION_SPEEDS_MPS, _ACCELERATION_FRACTIONS))
        velocity = clamp_length(velocity, abs(previous) + fraction * max_change_mps)
        if velocity:
            allowed_mps, reason = min(
                self._compute_speed_limits(reference, normalize_vector(velocity), context, parameters)
            )
            if reason is _DISTANCE_LIMIT and abs(velocity) - allowed_mps > _HARD_BRAKING_EXCESS_MPS:
                self.active_limit = reason
                return 0j
            if allowed_mps < abs(velocity):
                velocity, self.active_limit = clamp_length(velocity, allowed_mps), reason
        change = velocity - previous
        return velocity if abs(change) <= max_change_mps else previous + clamp_length(change, max_change_mps)

    def _compute_speed_limits(
        self,
        reference: KinematicState,
        course: complex,
        context: LimiterContext,
        parameters: ControllerParameters,
    ) -> Iterator[tuple[float, Reason]]:
        """Yield each limit's maximum speed in m/s along the unit vector `course`, with its reason."""

        def compute_max_speed_mps(free_distance_m: float) -> float:
            return _compute_stoppable_speed_mps(
                free_distance_m, context.coast_s, parameters.max_acceleration_mps2
            )

        if context.clearance_problem:
            yield 0.0, context.clearance_problem
        if not context.is_target_visible:
            free_distance_m = parameters.max_coast_m - _DISTANCE_MARGIN_M - self._coast_distance_m
            yield compute_max_speed_mps(free_distance_m), _COAST_DISTANCE_LIMIT
        if parameters.is_circling:
            # The vehicle brakes to the limit before its course leaves the view.
            braking_time_s = max(context.compute_time_in_view_s(course) - _BRAKING_LAG_S, 0.0)
            braking_mps = parameters.max_acceleration_mps2 * braking_time_s
            yield parameters.retreat_speed_mps + braking_mps, _BLIND_SPEED_LIMIT
            if context.camera_axis is not None and (backward_cosine := -dot(course, context.camera_axis)) > 0:
                free_distance_m = parameters.max_shot_retreat_m - _RETREAT_MARGIN_M - self._retreat_distance_m
                yield compute_max_speed_mps(free_distance_m / backward_cosine), _SHOT_RETREAT_LIMIT
        elif context.is_backward(course):
            yield parameters.retreat_speed_mps, _RETREAT_SPEED_LIMIT
            yield (
                compute_max_speed_mps(
                    parameters.max_retreat_m - _RETREAT_MARGIN_M - self._retreat_distance_m
                ),
                _RETREAT_DISTANCE_LIMIT,
            )
        # The vehicle may lead or trail its reference, and both must stay inside.
        for position in (reference.position, context.vehicle.position):
            for home in context.home_positions:
                free_distance_m = compute_circle_exit_distance_m(
                    position - home, course, parameters.fence_radius_m - _GEOFENCE_MARGIN_M
                )
                yield compute_max_speed_mps(free_distance_m), _GEOFENCE_LIMIT
            line_of_sight = normalize_vector(context.target_position - position)
            if context.camera_axis is not None and (closing_cosine := dot(course, line_of_sight)) > 0:
                free_distance_m = (
                    abs(context.target_position - position)
                    - parameters.min_distance_m
                    - _DISTANCE_MARGIN_M
                    - context.target_sigma_m
                )
                free_distance_m += min(dot(context.target_velocity, line_of_sight), 0.0) * _APPROACH_HORIZON_S
                yield compute_max_speed_mps(free_distance_m / closing_cosine), _DISTANCE_LIMIT
        if context.camera_axis is not None:
            yield _compute_encounter_speed_mps(course, context, parameters), _DISTANCE_LIMIT

    def _accumulate_distances(
        self, reference: KinematicState, context: LimiterContext, parameters: ControllerParameters
    ) -> None:
        """Add the displacement since the last step, even without a link, to the coast and retreat totals."""
        displacement = 0j if self._previous_position is None else reference.position - self._previous_position
        self._previous_position = reference.position
        self._coast_distance_m += abs(displacement)
        if context.is_target_visible:
            # Count the flight since that frame's exposure, and the reference's lead over the vehicle.
            lead_m = abs(reference.position - context.vehicle.position)
            self._coast_distance_m = lead_m + abs(reference.rates.velocity) * context.observation_age_s
        # Lateral flight is the purpose of a circling shot, so only its backward component counts.
        if not parameters.is_circling and context.is_backward(normalize_vector(displacement)):
            self._retreat_distance_m += abs(displacement)
        elif context.camera_axis is not None:
            # Only flight into the field of view restores the retreat allowance.
            self._retreat_distance_m = max(
                self._retreat_distance_m - dot(displacement, context.camera_axis), 0.0
            )


def _compute_encounter_speed_mps(
    course: complex, context: LimiterContext, parameters: ControllerParameters
) -> float:
    """Return the speed along `course` that is safe if the target reverses, or overtakes the vehicle."""
    offset, velocity = context.target_position - context.vehicle.position, context.target_velocity
    line_of_sight = normalize_vector(offset)
    closing_cosine = dot(course, line_of_sight)
    if closing_cosine <= 0:
        # Reversing from a target that passes under the vehicle would then be an approach.
        predicted_offset = offset + (velocity - context.vehicle.rates.velocity / 2) * _APPROACH_HORIZON_S
        miss_m = abs(dot(offset, 1j * normalize_vector(velocity)))
        is_overtaking = dot(course, predicted_offset) > 0 and miss_m < parameters.min_distance_m
        return 0.0 if is_overtaking else math.inf
    target_speed_mps, braking_mps2 = (
        context.target_peak_speed_mps,
        AUTOPILOT_BRAKING_RATIO * parameters.max_acceleration_mps2,
    )
    free_distance_m = abs(offset) - parameters.min_distance_m - context.target_sigma_m
    free_distance_m += (dot(velocity, line_of_sight) + target_speed_mps) ** 2 / (2 * _REVERSAL_MPS2)
    # Both close the gap during the reaction time, and while the vehicle brakes to the residual speed.
    # An autopilot with a long timeout would also coast toward the target if the controller exited.
    lag_mps = braking_mps2 * (
        _REVERSAL_REACTION_S + (0.0 if context.is_autopilot_verified else context.coast_s)
    )
    discriminant = (
        lag_mps**2 + (target_speed_mps + _RESIDUAL_SPEED_MPS) ** 2 + 2 * braking_mps2 * free_distance_m
    )
    closing_mps = math.sqrt(max(discriminant, 0.0)) - lag_mps - target_speed_mps
    return max(closing_mps, _RESIDUAL_SPEED_MPS) / closing_cosine


def create_setpoint(
    reference: KinematicState, now_s: float, parameters: ControllerParameters, *, has_position: bool
) -> Setpoint | None:
    """Return the setpoint for a reference, within the rate limits, or None if a value is not finite.

    ArduPilot does not check a position or a yaw for NaN.
    """
    velocity, climb_mps, yaw_rate_radps = reference.rates
    position = (reference.position.real, reference.position.imag, reference.z_m)
    if not math.isfinite(
        sum(position) + velocity.real + velocity.imag + climb_mps + reference.yaw_rad + yaw_rate_radps
    ):
        return None
    velocity = clamp_length(velocity, parameters.max_speed_mps)
    rates = (velocity.real, velocity.imag, clamp(climb_mps, 0.0, parameters.max_climb_mps))
    mask = MASK_POSITION_VELOCITY_YAW if has_position else MASK_VELOCITY_YAW
    return Setpoint(
        now_s, np.array(position), np.array(rates), wrap_angle(reference.yaw_rad), yaw_rate_radps, mask
    )


def _compute_stoppable_speed_mps(free_distance_m: float, coast_s: float, braking_mps2: float) -> float:
    """Return the speed from which coasting for `coast_s` and then braking takes `free_distance_m`."""
    lag_mps = braking_mps2 * (coast_s + _BRAKING_LAG_S)
    speed_mps = (
        math.sqrt(lag_mps**2 + 2 * braking_mps2 * free_distance_m) - lag_mps if free_distance_m > 0 else 0.0
    )
    return speed_mps if speed_mps > _SPEED_DEADBAND_MPS else 0.0


def _limit_slew(previous: float, commanded: float, max_change: float) -> float:
    return clamp(commanded, previous - max_change, previous + max_change)
