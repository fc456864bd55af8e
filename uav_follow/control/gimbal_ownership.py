"""Acquire, yield and release control of the gimbal, through the autopilot's gimbal manager."""

import math

from uav_follow.messages.follow import GimbalState
from uav_follow.messages.gimbal import NO_CONTROLLER, RELEASE_CONTROL, GimbalControlRequest, MavlinkAddress

# The status is requested at 10 Hz. Without it, a takeover would go unnoticed.
_STATUS_TIMEOUT_S = 0.5
_REQUEST_PERIOD_S = 1.0
# Further requests could override a pilot who takes the gimbal back faster than the status shows it.
_MAX_REQUEST_COUNT = 3


class GimbalOwnership:
    """Only `acquire`, which follows an operator's request, leads to control of the gimbal."""

    def __init__(self, own_address: MavlinkAddress) -> None:
        self.state = GimbalState.RELEASED
        self._own_address = own_address
        # The component in control by the last status, and at the first request.
        self._controller = self._initial_controller = NO_CONTROLLER
        self._request_count = 0
        self.reset_times()

    def reset_times(self) -> None:
        self._status_received_s = self._requested_s = -math.inf

    def has_status(self, now_s: float) -> bool:
        return now_s - self._status_received_s <= _STATUS_TIMEOUT_S

    def acquire(self) -> None:
        if self.state is not GimbalState.STEERING:
            self._enter_state(GimbalState.ACQUIRING)

    def release(self, state: GimbalState = GimbalState.RELEASED) -> None:
        """Stop steering. `state` is the cause."""
        if state is not self.state:
            self._enter_state(state)

    def handle_status(self, controller: MavlinkAddress, now_s: float) -> None:
        self._controller, self._status_received_s = controller, now_s
        is_own = controller == self._own_address
        if self.state is GimbalState.ACQUIRING and self._request_count:
            if is_own:
                self.state = GimbalState.STEERING
            elif controller not in (self._initial_controller, NO_CONTROLLER):
                self.release(GimbalState.TAKEN)
        elif self.state is GimbalState.STEERING and not is_own:
            # The status may still show a release that was requested just before the acquisition.
            is_own_release = controller == NO_CONTROLLER and now_s - self._requested_s < _REQUEST_PERIOD_S
            if not is_own_release:
                self.release(GimbalState.TAKEN)

    def create_requests(self, now_s: float) -> list[GimbalControlRequest]:
        """Return the request that is due. A release is repeated until the status confirms it."""
        if self.state is GimbalState.STEERING or now_s - self._requested_s < _REQUEST_PERIOD_S:
            return []
        if not self.has_status(now_s):
            return []
        if self.state is not GimbalState.ACQUIRING:
            controller = RELEASE_CONTROL
            if self._controller != self._own_address:
                return []
        elif self._request_count == _MAX_REQUEST_COUNT:
            self.release(GimbalState.UNRESPONSIVE)
            return []
        else:
            controller = self._own_address
            self._initial_controller = self._initial_controller if self._request_count else self._controller
        self._request_count, self._requested_s = self._request_count + 1, now_s
        return [GimbalControlRequest(controller)]

    def _enter_state(self, state: GimbalState) -> None:
        self.state, self._request_count, self._requested_s = state, 0, -math.inf
