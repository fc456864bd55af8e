"""The guidance law: the velocity and yaw that keep the target in the field of view."""

import cmath
import math
from typing import NamedTuple

from uav_follow.control.footprint import Footprint
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.shots import compute_shot_velocity, slew_range_m
from uav_follow.control.target_monitor import Observation
from uav_follow.geometry.arrays import clamp
from uav_follow.geometry.planar import compute_bearing_rad, dot, normalize_vector

# While the gate is open, the goal is this far inside the footprint, plus more for each meter flown.
_HYSTERESIS_M = 0.5
_INSET_GROWTH_PER_METER = 0.08
# The gate closes once the commanded speed has stayed below this value for this long.
_IDLE_SPEED_MPS = 0.2
_IDLE_TIMEOUT_S = 0.5
_YAW_START_ERROR_RAD = math.radians(8.0)
_YAW_STOP_ERROR_RAD = math.radians(2.0)
_YAW_LOOKAHEAD_S = 0.5
# Below this horizontal range the bearing to the target is ill-conditioned.
_MIN_BEARING_RANGE_M = 1.0
# The evasion course is perpendicular to the target's path, biased away from the target by this angle.
_EVASION_BIAS_RAD = math.radians(12.0)


class GuidanceCommand(NamedTuple):
    """The commanded horizontal velocity and yaw in `map`, before smoothing and limits."""

    velocity: complex = 0j
    # None keeps the heading.
    yaw_rad: float | None = None


class _RelativeTarget(NamedTuple):
    """The target's position relative to the vehicle and its ground velocity, in the footprint's frame."""

    footprint: Footprint
    position: complex
    velocity: complex
    # The margin for the position's uncertainty at the horizon.
    padding_m: float


class FieldOfViewGuidance:
    """Commands the minimum velocity that keeps the target's position at `horizon_s` inside the footprint.

    That velocity grows from zero as the target nears an edge and converges to the target's velocity, so a
    steady walk gives a steady flight. The gate is open while the vehicle has to translate. The other
    policies have no gate: `aim` never translates, and the rest hold a range.
    """

    def __init__(self) -> None:
        self.is_yawing = False
        self._is_gate_open = False
        self._idle_s = 0.0
        self._flown_m = 0.0
        # The side on which an approaching target is passed, +1 or -1; 0 unless an evasion is in progress.
        self._passing_side = 0.0
        # The range setpoint; None unless the policy holds a range.
        self.range_m: float | None = None

    def compute_command(
        self,
        observation: Observation,
        travel_direction: complex,
        offset: complex,
        yaw_rad: float,
        vehicle_velocity: complex,
        footprint: Footprint,
        step_s: float,
        parameters: ControllerParameters,
    ) -> GuidanceCommand:
        """Return this step's command. `offset` is the target's present position minus the vehicle's."""
        rotation_to_map = footprint.get_rotation_to_map(yaw_rad)
        near_m, far_m = footprint.range_interval_m
        sigma_m = math.hypot(observation.sigma_m, observation.velocity_sigma_mps * parameters.horizon_s)
        target = _RelativeTarget(
            footprint,
            offset / rotation_to_map,
            observation.velocity / rotation_to_map,
            min(sigma_m, abs(far_m - near_m) / 8),
        )
        positions = target.position, target.position + target.velocity * parameters.horizon_s
        is_leaving = min(map(footprint.compute_signed_distance_m, positions)) < target.padding_m
        is_gated = parameters.policy == "gated"
        self._is_gate_open &= is_gated
        if is_gated:
            self._flown_m += abs(vehicle_velocity) * step_s
            velocity, self.range_m = (
                self._compute_gated_velocity(target, is_leaving, step_s, parameters),
                None,
            )
        elif parameters.policy == "aim":
            velocity, self.range_m = 0j, None
        else:
            velocity = self._compute_range_hold_velocity(
                target, travel_direction / rotation_to_map, step_s, parameters
            )
        predicted_offset = (
            target.position + (target.velocity - vehicle_velocity / rotation_to_map) * _YAW_LOOKAHEAD_S
        )
        error_rad = compute_bearing_rad(predicted_offset / footprint.get_neutral_axis(yaw_rad))
        if not footprint.is_yaw_effective or abs(predicted_offset) < _MIN_BEARING_RANGE_M:
            self.is_yawing = False
        elif self._is_yaw_required(footprint, abs(error_rad), is_leaving, parameters):
            self.is_yawing = True
        elif abs(error_rad) < _YAW_STOP_ERROR_RAD:
            self.is_yawing = False
        return GuidanceCommand(velocity * rotation_to_map, yaw_rad + error_rad if self.is_yawing else None)

    def _is_yaw_required(
        self, footprint: Footprint, error_rad: float, is_leaving: bool, parameters: ControllerParameters
    ) -> bool:
        """A translating vehicle faces the target. A hovering one leaves that to the gimbal while it can."""
        if self._is_gate_open or self.range_m is not None:
            return True
        if footprint.pan_allowance_rad is not None:
            return error_rad > max(footprint.pan_allowance_rad, _YAW_START_ERROR_RAD)
        return parameters.policy == "aim" or (is_leaving and error_rad > _YAW_START_ERROR_RAD)

    def _compute_range_hold_velocity(
        self,
        target: _RelativeTarget,
        travel_direction: complex,
        step_s: float,
        parameters: ControllerParameters,
    ) -> complex:
        """Return the velocity of proportional range control with velocity feedforward."""
        footprint, limits_m = target.footprint, target.footprint.get_allowed_range_m(parameters)
        if self.range_m is None:
            axis = normalize_vector(target.position) if footprint.is_yaw_effective else footprint.camera_axis
            self.range_m = dot(target.position, axis)
        requested_m = parameters.follow_range_m or footprint.center_range_m
        self.range_m = clamp(slew_range_m(self.range_m, requested_m, step_s), *limits_m)
        if not footprint.is_yaw_effective:
            error = target.position - footprint.camera_axis * self.range_m
            return target.velocity + error / parameters.horizon_s
        return compute_shot_velocity(
            target.position,
            target.velocity,
            travel_direction,
            self.range_m,
            footprint.half_fov_rad,
            parameters,
        )

    def _compute_gated_velocity(
        self, target: _RelativeTarget, is_leaving: bool, step_s: float, parameters: ControllerParameters
    ) -> complex:
        if not self._is_gate_open:
            # Without hysteresis, the law gives zero velocity where yawing is sufficient.
            if not (is_leaving and self._compute_containment_velocity(target, 0.0, parameters)):
                self._passing_side = 0.0
                return 0j
            self._is_gate_open, self._flown_m, self._idle_s = True, 0.0, 0.0
        inset_m = _HYSTERESIS_M + _INSET_GROWTH_PER_METER * self._flown_m
        velocity = self._compute_containment_velocity(target, inset_m, parameters)
        self._idle_s = self._idle_s + step_s if abs(velocity) < _IDLE_SPEED_MPS else 0.0
        self._is_gate_open = self._idle_s < _IDLE_TIMEOUT_S
        return velocity

    def _compute_containment_velocity(
        self, target: _RelativeTarget, inset_m: float, parameters: ControllerParameters
    ) -> complex:
        near_m, far_m = target.footprint.get_allowed_range_m(parameters)
        horizon_s = parameters.horizon_s
        padding_m = min(target.padding_m + inset_m, 0.4 * (far_m - near_m))
        if not target.footprint.is_yaw_effective:
            predicted_position = target.position + target.velocity * horizon_s
            goal_position = target.footprint.project_inside(predicted_position, padding_m)
            return (predicted_position - goal_position) / horizon_s
        line_of_sight = normalize_vector(target.position)
        predicted_range_m = abs(target.position) + dot(target.velocity, line_of_sight) * horizon_s
        if predicted_range_m > far_m - padding_m:
            return line_of_sight * (predicted_range_m - far_m + padding_m) / horizon_s
        if (predicted_range_m < near_m or self._passing_side) and not target.footprint.is_underpass_visible:
            return self._compute_evasion_velocity(target, near_m, parameters)
        return 0j

    def _compute_evasion_velocity(
        self, target: _RelativeTarget, near_m: float, parameters: ControllerParameters
    ) -> complex:
        """Return a velocity that lets an approaching target pass at a distance of `near_m`.

        It leaves the target's path, which takes at most `near_m`. A straight retreat would last until the
        target stops.
        """
        line_of_sight, range_m = normalize_vector(target.position), abs(target.position)
        self._passing_side = self._passing_side or math.copysign(1.0, (target.velocity / line_of_sight).imag)
        # The target's relative velocity must be tangent to the circle of radius `near_m` around the vehicle.
        sine = min(near_m / max(range_m, 1e-6), 1.0)
        normal = line_of_sight * complex(sine, self._passing_side * math.sqrt(1 - sine**2))
        closing_mps = -dot(target.velocity, normal)
        repulsion_velocity = line_of_sight * min(range_m - near_m, 0.0) / parameters.horizon_s
        if closing_mps <= 0:
            self._passing_side = 0.0
            return repulsion_velocity
        # The tangential speed is unconstrained, and is chosen to make the course perpendicular to the
        # target's path.
        lateral_direction = (
            normalize_vector(target.velocity)
            * 1j
            * self._passing_side
            * cmath.rect(1.0, -_EVASION_BIAS_RAD * self._passing_side)
            / normal
        )
        max_tangential_mps = math.sqrt(max(parameters.retreat_speed_mps**2 - closing_mps**2, 0.0))
        tangential_mps = clamp(
            closing_mps * lateral_direction.imag / max(-lateral_direction.real, 1e-3),
            -max_tangential_mps,
            max_tangential_mps,
        )
        return normal * complex(-closing_mps, tangential_mps) + repulsion_velocity
