"""Steer the gimbal at the operator's request, until the pilot or a ground station takes it."""

from dataclasses import replace

from uav_follow.control.autopilot_monitor import AutopilotMonitor
from uav_follow.control.footprint import Footprint
from uav_follow.control.gimbal_limits import GimbalLimits, compute_gimbal_limits, create_steered_footprint
from uav_follow.control.gimbal_ownership import GimbalOwnership
from uav_follow.control.gimbal_pointing import GimbalPointing
from uav_follow.control.kinematics import KinematicState
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.target_monitor import TargetMonitor
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import GimbalState
from uav_follow.messages.gimbal import (
    GimbalControlRequest,
    GimbalManagerInformation,
    GimbalManagerStatus,
    GimbalSetpoint,
    MavlinkAddress,
)
from uav_follow.messages.picture import TrackState
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import RcChannels

GimbalInput = GimbalManagerStatus | GimbalManagerInformation
GimbalOutput = GimbalSetpoint | GimbalControlRequest

_ACTIVE_STATES = (GimbalState.ACQUIRING, GimbalState.STEERING)
_STATE_EVENTS = {
    GimbalState.TAKEN: Reason(ReasonCode.GIMBAL_TAKEN, "gimbal taken over: engage again to take it back"),
    GimbalState.UNRESPONSIVE: Reason(ReasonCode.GIMBAL_UNAVAILABLE, "gimbal ignores commands: not steered"),
}
_NO_STATUS = Reason(ReasonCode.GIMBAL_UNAVAILABLE, "no gimbal_control/manager/status: not steered")


class GimbalSteering:
    """Combines the ownership protocol with the pointing law. It is inactive unless `steer_gimbal` is set."""

    def __init__(
        self, target: TargetMonitor, autopilot: AutopilotMonitor, parameters: ControllerParameters
    ) -> None:
        self._target = target
        self._autopilot = autopilot
        # No parameter that this class reads can change in flight.
        self._parameters = parameters
        self._is_enabled = parameters.is_steering_gimbal
        self._ownership = GimbalOwnership(
            MavlinkAddress(
                parameters.mavros_system_id or parameters.tgt_system, parameters.mavros_component_id
            )
        )
        self._limits: GimbalLimits = compute_gimbal_limits(None, parameters)
        self._pointing: GimbalPointing | None = None
        self._baseline_pulses_us: tuple[int, ...] = ()

    @property
    def state(self) -> GimbalState:
        return self._ownership.state if self._is_enabled else GimbalState.OFF

    def acquire(self) -> None:
        """Take control of the gimbal. Call it only for an operator's request."""
        if self._is_enabled and self.state is not GimbalState.STEERING:
            self._baseline_pulses_us = ()
            self._ownership.acquire()

    def release(self) -> None:
        self._ownership.release()

    def reset_times(self) -> None:
        self._ownership.reset_times()
        self.reset_pointing()

    def reset_pointing(self) -> None:
        """Restart from the measured attitude, as after an estimator reset."""
        self._pointing = None

    def handle_message(self, message: GimbalInput | RcChannels, now_s: float) -> None:
        if isinstance(message, GimbalManagerStatus):
            self._ownership.handle_status(message.controller, now_s)
        elif isinstance(message, GimbalManagerInformation):
            self._limits = compute_gimbal_limits(message, self._parameters)
        elif self.state in _ACTIVE_STATES and message.has_signal and self._has_knob_moved(message):
            self._ownership.release(GimbalState.TAKEN)

    def handle_estimate(self, estimate: TargetEstimate, now_s: float, *, is_new_selection: bool) -> None:
        """Process an estimate that the target monitor has already handled."""
        if is_new_selection and self._is_locating(estimate):
            self.acquire()
        if not (self._pointing and estimate.camera_pose.is_finite()):
            return
        self._pointing.calibration = estimate.calibration
        if self._target.is_visible:
            self._pointing.update_trim(
                estimate.camera_pose, estimate.position_enu, self._target.observation_gap_s
            )
        if self._pointing.detect_unresponsive(estimate.camera_pose.rotation[:, 2], now_s):
            self._ownership.release(GimbalState.UNRESPONSIVE)
            self.reset_pointing()

    def find_event(self, now_s: float) -> Reason | None:
        if self._is_enabled and not self._ownership.has_status(now_s) and self.state is not GimbalState.TAKEN:
            return _NO_STATUS
        return _STATE_EVENTS.get(self.state)

    def adapt_footprint(self, footprint: Footprint, now_s: float) -> Footprint:
        """Return the footprint that guidance must use, given that of the camera's present view."""
        if self._is_steering(now_s):
            return create_steered_footprint(footprint, self._limits)
        if self._is_enabled and not footprint.is_oblique:
            # A gimbal that has stopped while it looked down must not lift `min_distance_m`.
            return replace(footprint, is_oblique=True)
        return footprint

    def create_outputs(
        self, vehicle: KinematicState | None, now_s: float, *, is_engaged: bool
    ) -> list[GimbalOutput]:
        """Return this timer period's request and setpoint. `vehicle` is None while the pose is invalid."""
        if not self._is_enabled:
            return []
        estimate, observation = self._target.estimate, self._target.observation
        if not (is_engaged or (estimate and self._is_locating(estimate))):
            self.release()
        outputs: list[GimbalOutput] = [*self._ownership.create_requests(now_s)]
        if not (self._is_steering(now_s) and vehicle and estimate and observation):
            self.reset_pointing()
        elif self._pointing:
            angles_rad = self._pointing.compute_angles_rad(
                observation, vehicle, self._limits, now_s, self._parameters
            )
            outputs.append(GimbalSetpoint(self._parameters.tgt_system, *angles_rad))
        elif estimate.camera_pose.is_finite():
            self._pointing = GimbalPointing(
                estimate.camera_pose.rotation[:, 2], estimate.calibration, vehicle.yaw_rad, now_s
            )
        return outputs

    def _is_steering(self, now_s: float) -> bool:
        return self.state is GimbalState.STEERING and self._ownership.has_status(now_s)

    def _is_locating(self, estimate: TargetEstimate) -> bool:
        return self._parameters.steer_gimbal_disengaged and estimate.track_state is not TrackState.IDLE

    def _has_knob_moved(self, channels: RcChannels) -> bool:
        """Detect ArduPilot's RC input to the gimbal, which the manager's status does not show."""
        self._baseline_pulses_us = self._baseline_pulses_us or channels.pulses_us
        return channels.has_moved(
            self._baseline_pulses_us,
            self._autopilot.gimbal_channel_indices,
            self._parameters.stick_threshold_us,
        )
