"""Generate one engagement's reference trajectory: guidance, then smoothing, then the safety limiter."""

import functools
import math
from dataclasses import replace

from uav_follow.control.autopilot_monitor import AutopilotMonitor
from uav_follow.control.footprint import Footprint
from uav_follow.control.guidance import FieldOfViewGuidance, GuidanceCommand
from uav_follow.control.kinematics import AT_REST, KinematicState, Rates
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.safety_limiter import LimiterContext, SafetyLimiter
from uav_follow.control.target_monitor import MAX_REACQUISITION_GAP_S, Observation, TargetMonitor
from uav_follow.control.terrain_clearance import TerrainClearance
from uav_follow.geometry.elevation import STEEP_SLOPE_GRADIENT
from uav_follow.geometry.planar import clamp_length, compute_bearing_rad, dot, normalize_vector
from uav_follow.geometry.pose import wrap_angle
from uav_follow.messages.follow import FollowState
from uav_follow.messages.reasons import Reason, ReasonCode

# An occluded target is followed at this fraction of its speed.
_COASTING_SPEED_FRACTION = 0.75
# Yawing in place is safe, so the camera keeps facing the prediction for this long, in these holds.
_MAX_SEARCH_S = 20.0
_SEARCH_CODES = (ReasonCode.TARGET_AMBIGUOUS, ReasonCode.TARGET_LOST, ReasonCode.OCCLUSION_TIMEOUT)
_LOOKAHEAD_M = 5.0
# An occlusion of this duration is caused by an obstacle larger than a pedestrian.
_LONG_OCCLUSION_S = 1.0
# An estimate this late may be the start of a timeout, so the vehicle accelerates no further.
_LATE_ESTIMATE_S = 0.21
# A target that has just decelerated may be reversing to its earlier speed.
_PEAK_SPEED_DECAY_MPS2 = 0.5
# Accelerating tilts a body-fixed camera down, by 1 rad for each g. This uses part of the margin for that.
_TILT_MARGIN_GAIN_MPS2 = 6.0
_MIN_TILT_MARGIN_RAD = math.radians(1.5)
# No gimbal that follows the heading lags it by this much.
_MAX_GIMBAL_LAG_RAD = math.radians(60.0)
# A small velocity change is gait or box jitter, and is followed slowly. A large one is a runner's turn.
_SLOW_TIME_CONSTANT_S, _FAST_TIME_CONSTANT_S = 1.3, 0.3
_LARGE_CHANGE_MPS = 1.0
_YAW_TIME_CONSTANT_S = 0.5
_CLIMB_TIME_CONSTANT_S = 2.0
# A first-order lag alone would never reach zero.
_FINAL_BRAKING_MPS2 = 0.3


class TrajectoryGenerator:
    """Holds the guidance and limiter state of one engagement."""

    def __init__(
        self,
        target: TargetMonitor,
        terrain: TerrainClearance,
        autopilot: AutopilotMonitor,
        retreat_distance_m: float = 0.0,
    ) -> None:
        self._target = target
        self._terrain = terrain
        self._autopilot = autopilot
        self.limiter = SafetyLimiter(retreat_distance_m)
        self.guidance = FieldOfViewGuidance()
        self._axis_before_yaw = 1 + 0j
        self._is_yaw_ineffective = False
        self._peak_speed_mps = 0.0
        # The unit vector from the target to the vehicle when a circling shot began.
        self._initial_side = 0j

    def advance_reference(
        self,
        reference: KinematicState,
        vehicle: KinematicState,
        footprint: Footprint,
        hold_reason: Reason | None,
        now_s: float,
        step_s: float,
        parameters: ControllerParameters,
    ) -> KinematicState:
        """Return the reference `step_s` later. With a `hold_reason` it decelerates to rest."""
        target, autopilot, observation = self._target, self._autopilot, self._target.observation
        assert observation
        footprint = self._check_yaw_effect(footprint)
        if parameters.is_circling and not footprint.is_yaw_effective:
            parameters = _replace_policy(parameters, "gated")
        position, reference_velocity = observation.predict_position(now_s), reference.rates.velocity
        footprint = footprint.limit_for_speed(
            dot(observation.velocity, normalize_vector(position - reference.position))
        )
        self._peak_speed_mps = max(
            abs(observation.velocity), self._peak_speed_mps - _PEAK_SPEED_DECAY_MPS2 * step_s
        )
        command = self.guidance.compute_command(
            observation,
            target.travel_direction,
            position - reference.position,
            vehicle.yaw_rad,
            reference_velocity,
            footprint,
            step_s,
            parameters,
        )
        observation_age_s = now_s - observation.time_s
        if hold_reason:
            is_searching = hold_reason.code in _SEARCH_CODES and observation_age_s < _MAX_SEARCH_S
            command = GuidanceCommand(0j, command.yaw_rad if is_searching else None)
        elif not target.is_visible:
            max_speed_mps = _COASTING_SPEED_FRACTION * abs(observation.velocity)
            command = command._replace(velocity=clamp_length(command.velocity, max_speed_mps))

        course, lookahead_s = reference_velocity or command.velocity, autopilot.coast_s + parameters.horizon_s
        path = (
            normalize_vector(course) * (_LOOKAHEAD_M + abs(reference_velocity) * lookahead_s)
            if course
            else 0j
        )
        # A nadir camera does not observe the slope ahead, so a steep one is assumed.
        overhead_weight = max(1 - abs(observation.ray_slope), 0.0) * (not footprint.is_oblique)
        rise_m = (
            max(observation.climb_mps, overhead_weight * STEEP_SLOPE_GRADIENT * abs(reference_velocity))
            * lookahead_s
        )
        rise_m += self._compute_circling_rise_m(reference.position - position, path, parameters)
        goal_z_m, clearance_problem = self._terrain.plan_height(reference, path, rise_m, now_s, parameters)
        if (
            observation_age_s > _LONG_OCCLUSION_S
            and parameters.policy != "aim"
            and _may_cross_far_edge(observation, reference.position, footprint)
        ):
            goal_z_m = max(
                goal_z_m, self._terrain.compute_nominal_z_m(reference.position) + parameters.look_out_climb_m
            )
        rates = _smooth_command(reference, command, goal_z_m, step_s)
        if now_s - target.received_s > _LATE_ESTIMATE_S:
            rates = rates._replace(velocity=clamp_length(rates.velocity, abs(reference_velocity)))
        if math.isfinite(footprint.tilt_margin_rad):
            acceleration_mps2 = _TILT_MARGIN_GAIN_MPS2 * max(
                footprint.tilt_margin_rad - _MIN_TILT_MARGIN_RAD, 0.0
            )
            rates = rates._replace(
                velocity=clamp_length(rates.velocity, abs(reference_velocity) + acceleration_mps2 * step_s)
            )
        if hold_reason:
            rates = Rates(yaw_rate_radps=rates.yaw_rate_radps)
        context = LimiterContext(
            vehicle=vehicle,
            home_positions=self._terrain.home_positions,
            max_z_m=self._terrain.get_max_z_m(parameters),
            clearance_problem=clearance_problem,
            coast_s=autopilot.coast_s,
            is_autopilot_verified=not autopilot.failsafe_problem,
            target_position=position,
            target_velocity=observation.velocity,
            target_peak_speed_mps=self._peak_speed_mps,
            # The minimum distance holds for both the corrected and the configured geometry.
            target_sigma_m=observation.sigma_m + observation.range_increase_m,
            is_target_visible=target.is_visible and now_s - target.received_s <= parameters.input_timeout_s,
            observation_age_s=observation_age_s,
            camera_axis=footprint.camera_axis * footprint.get_rotation_to_map(vehicle.yaw_rad)
            if footprint.is_oblique
            else None,
            is_yaw_effective=footprint.is_yaw_effective,
            half_fov_rad=footprint.half_fov_rad,
        )
        return self.limiter.advance_reference(reference, rates, context, step_s, parameters)

    def describe_activity(self, reference: KinematicState) -> tuple[FollowState, Reason]:
        """Return the published state and reason of an engagement that no event holds."""
        limit = self.limiter.active_limit
        velocity, climb_mps, _ = reference.rates
        if limit and not velocity:
            return FollowState.HOLDING, limit
        if not self._target.is_visible:
            text = "target occluded: following the prediction"
            return FollowState.COASTING, Reason(ReasonCode.PREDICTING, text)
        if reference.rates == AT_REST:
            text = "target inside the image margins"
            return FollowState.HOVERING, Reason(ReasonCode.TARGET_IN_VIEW, text)
        if velocity:
            return FollowState.MOVING, limit or Reason(ReasonCode.FOLLOWING, "following")
        if climb_mps:
            return FollowState.MOVING, Reason(ReasonCode.CLIMBING, "climbing")
        return FollowState.MOVING, Reason(ReasonCode.TURNING, "yawing")

    def _compute_circling_rise_m(
        self, offset: complex, path: complex, parameters: ControllerParameters
    ) -> float:
        """Return how far the ground on the target's other sides may be above the target's own.

        No sensor has measured it, so a steep slope is assumed. `offset` is from the target to the vehicle.
        """
        if not parameters.is_circling or self._terrain.has_elevation_model:
            self._initial_side = 0j
            return 0.0
        self._initial_side = self._initial_side or normalize_vector(offset)
        chord = max(abs(normalize_vector(point) - self._initial_side) for point in (offset, offset + path))
        return STEEP_SLOPE_GRADIENT * (self.guidance.range_m or 0.0) * min(chord, 1.0)

    def _check_yaw_effect(self, footprint: Footprint) -> Footprint:
        """Disable yawing if a gimbal holds its bearing unreported, or the vehicle would yaw indefinitely."""
        if not self.guidance.is_yawing or footprint.pan_allowance_rad is not None:
            self._axis_before_yaw = footprint.camera_axis
        self._is_yaw_ineffective &= footprint.pan_allowance_rad is None
        lag_rad = abs(compute_bearing_rad(footprint.camera_axis / self._axis_before_yaw))
        self._is_yaw_ineffective |= lag_rad > _MAX_GIMBAL_LAG_RAD
        return replace(footprint, is_yaw_effective=False) if self._is_yaw_ineffective else footprint


@functools.lru_cache(maxsize=1)
def _replace_policy(parameters: ControllerParameters, policy: str) -> ControllerParameters:
    """Cached, because constructing the parameters validates each of them."""
    return replace(parameters, policy=policy)


def _smooth_command(
    reference: KinematicState, command: GuidanceCommand, goal_z_m: float, step_s: float
) -> Rates:
    """Return rates that approach the command through first-order lags."""
    velocity = reference.rates.velocity
    error = command.velocity - velocity
    slow_weight = 1 / (1 + (abs(error) / _LARGE_CHANGE_MPS) ** 2)
    time_constant_s = _FAST_TIME_CONSTANT_S + (_SLOW_TIME_CONSTANT_S - _FAST_TIME_CONSTANT_S) * slow_weight
    change = error * (step_s / (time_constant_s + step_s))
    if command.velocity:
        velocity += change
    else:
        braking_mps = max(abs(change), _FINAL_BRAKING_MPS2 * step_s)
        velocity = normalize_vector(velocity) * max(abs(velocity) - braking_mps, 0.0)
    yaw_error_rad = 0.0 if command.yaw_rad is None else wrap_angle(command.yaw_rad - reference.yaw_rad)
    climb_mps = max(goal_z_m - reference.z_m, 0.0) / _CLIMB_TIME_CONSTANT_S
    return Rates(velocity, climb_mps, yaw_error_rad / _YAW_TIME_CONSTANT_S)


def _may_cross_far_edge(observation: Observation, position: complex, footprint: Footprint) -> bool:
    """Whether an occluded target may pass the image's far edge. A climb moves that edge outwards."""
    offset = observation.predict_position(observation.time_s + MAX_REACQUISITION_GAP_S) - position
    return (
        dot(observation.velocity, observation.position - position) > 0
        and abs(offset) > footprint.range_interval_m[1]
    )
