"""Keep the reference that is in force, and decide in each state whether it has to be sent."""

import math
from typing import NamedTuple

from uav_follow.control.autopilot_monitor import AutopilotMonitor
from uav_follow.control.kinematics import AT_REST, REST_SPEED_MPS, KinematicState, Rates
from uav_follow.control.state_machine import State
from uav_follow.geometry.pose import wrap_angle
from uav_follow.pose_monitor import EstimatorReset

# A final setpoint is repeated for this long, in case a packet is lost.
_REPEAT_DURATION_S = 0.5
# A hovering vehicle deviates this much in gusts.
_HOVER_TOLERANCE_M, _HOVER_TOLERANCE_RAD = 1.0, math.radians(5.0)
# A vehicle at REST_SPEED_MPS travels on for about this long.
_SETTLING_TIME_S = 0.5


class SetpointCommand(NamedTuple):
    """A reference to send. Without `has_position` the setpoint has only velocity and yaw."""

    reference: KinematicState
    has_position: bool


class SetpointManager:
    """Holds the reference, and selects what is sent in each state.

    ArduCopter receives only velocities: after its timeout it flies back to the last position target.
    """

    def __init__(self, autopilot: AutopilotMonitor) -> None:
        self._autopilot = autopilot
        self.reference: KinematicState | None = None
        # While set, zero velocity is commanded and the reference's position only follows the vehicle.
        self._is_stopping = False
        self._repeat_until_s = -math.inf
        # The time of the last command, or None while no stream is running.
        self._sent_s: float | None = None

    def shift_times(self, offset_s: float) -> None:
        """Follow a step of the node's clock, during which no time passes for the autopilot."""
        self._repeat_until_s += offset_s
        self._sent_s = None if self._sent_s is None else self._sent_s + offset_s

    def is_stream_interrupted(self, now_s: float) -> bool:
        """Whether PX4 may have timed out on its stream."""
        gap_s = 0.0 if self._sent_s is None else now_s - self._sent_s
        return self.needs_stream and gap_s > self._autopilot.max_gap_s

    def start_from_vehicle(self, vehicle: KinematicState, now_s: float) -> KinematicState:
        """Start from the vehicle's position and velocity, or from the hold point at which it hovers."""
        velocity = vehicle.rates.velocity if abs(vehicle.rates.velocity) > REST_SPEED_MPS else 0j
        if self.reference is None or velocity or not _is_hovering_at(self.reference, vehicle):
            self.reference = vehicle._replace(rates=Rates(velocity))
        self._is_stopping, self._repeat_until_s = False, now_s + _REPEAT_DURATION_S
        return self.reference

    def set_reference(self, reference: KinematicState, now_s: float) -> None:
        self.reference = reference
        if reference.rates != AT_REST:
            self._repeat_until_s = now_s + _REPEAT_DURATION_S

    def request_stop(self, now_s: float) -> None:
        """Command zero velocity, which leaves the braking to the autopilot."""
        self.reference = self.reference and self.reference._replace(rates=AT_REST)
        self._is_stopping, self._repeat_until_s = True, now_s + _REPEAT_DURATION_S

    def apply_reset(self, reset: EstimatorReset) -> None:
        """Shift the reference, because PX4 does not move an offboard setpoint when its estimator resets."""
        self.reference = self.reference and self.reference.apply_reset(reset)

    def update_hold_point(self, state: State, vehicle: KinematicState | None, is_external_mode: bool) -> None:
        """Latch a hold point once the vehicle is at rest. `vehicle` is None while the pose is invalid."""
        if vehicle is None:
            self._is_stopping = True
            # A stale yaw would rotate the vehicle when the pilot selects the external control mode.
            self.reference = self.reference if is_external_mode or state is State.BRAKING else None
        elif self.reference is None or state is State.RELEASED or not is_external_mode:
            self.reference, self._is_stopping = vehicle._replace(rates=AT_REST), True
        elif self._is_stopping:
            position, z_m, yaw_rad, _ = self.reference
            is_at_rest = abs(vehicle.rates.velocity) < REST_SPEED_MPS
            if not (is_at_rest and _is_hovering_at(self.reference, vehicle)):
                position = vehicle.position + is_at_rest * vehicle.rates.velocity * _SETTLING_TIME_S
                z_m = z_m if 0 < z_m - vehicle.z_m < _HOVER_TOLERANCE_M else vehicle.z_m
            self.reference = KinematicState(position, z_m, yaw_rad)
            self._is_stopping = state is State.BRAKING or not is_at_rest

    def select_command(self, state: State, now_s: float, is_external_mode: bool) -> SetpointCommand | None:
        """Return what to send now, if anything."""
        if state is State.RELEASED:
            command = self._select_final_stop(now_s) if is_external_mode else None
            self._sent_s, self._repeat_until_s = None, -math.inf
            return command
        # PX4 needs a continuous stream. ArduCopter hovers without one.
        is_due = self.needs_stream or state is State.BRAKING or now_s < self._repeat_until_s
        if self.reference is None or not is_due:
            self._sent_s = self._sent_s if self.needs_stream else None
            return None
        self._sent_s = now_s
        return SetpointCommand(self.reference, self.needs_stream and not self._is_stopping)

    def _select_final_stop(self, now_s: float) -> SetpointCommand | None:
        """Return a last zero velocity, but only while the autopilot cannot have timed out yet.

        A later setpoint would return PX4 to OFFBOARD, or override another client of ArduCopter.
        """
        window_s = self._autopilot.max_gap_s if self.needs_stream else self._autopilot.coast_s
        if self.reference is None or self._sent_s is None or now_s - self._sent_s > window_s:
            return None
        return SetpointCommand(self.reference._replace(rates=AT_REST), has_position=False)

    @property
    def needs_stream(self) -> bool:
        return self._autopilot.profile is not None and self._autopilot.profile.needs_stream


def _is_hovering_at(reference: KinematicState, vehicle: KinematicState) -> bool:
    distance_m = math.hypot(abs(reference.position - vehicle.position), reference.z_m - vehicle.z_m)
    yaw_error_rad = abs(wrap_angle(reference.yaw_rad - vehicle.yaw_rad))
    return distance_m < _HOVER_TOLERANCE_M and yaw_error_rad < _HOVER_TOLERANCE_RAD
