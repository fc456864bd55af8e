"""The scripted pilot and operator, which set the flight mode, select the target and engage."""

import math
from typing import NamedTuple

from uav_follow.geometry.box import Box
from uav_follow.messages.follow import FollowStatus
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import MavLandedState
from uav_follow.sim.simulator import GroundTruthSample, Simulator

_MODE_SWITCH_TIME_S = 0.9
_RETRY_PERIOD_S = 0.5
_CONFIRMATION_DELAY_S = 1.5
_MIN_TARGET_IOU = 0.2


class SelectRequest(NamedTuple):
    """A request to select `box` in the frame with `stamp_s`."""

    box: Box
    stamp_s: float


class PrepareRequest:
    """A request to start the setpoint stream, which in a real flight starts on the ground."""


class EngageRequest(NamedTuple):
    """A request to engage, or to confirm a re-acquired target."""

    is_confirmation: bool = False


def is_on_target(message: TargetBox, sample: GroundTruthSample | None) -> bool:
    """Return whether the tracker's box overlaps the ground-truth box of the target."""
    true_box = sample and sample.view.box
    return bool(message.box and true_box and message.box.iou(true_box) >= _MIN_TARGET_IOU)


class ScriptedPilot:
    """Sets the external control mode, selects and engages, once each, and confirms correct re-acquisitions.

    The simulation starts in a hover. A lost target is never selected again.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._box: TargetBox | None = None
        self._status: FollowStatus | None = None
        self._has_set_mode = self._has_selected = self._has_engaged = False
        self._requested_s = self._prepared_s = -math.inf
        self._prompted_s = math.inf

    def handle_message(self, message: object) -> None:
        if isinstance(message, TargetBox):
            self._box = message
            self._has_selected |= message.state is not TrackState.IDLE
        elif isinstance(message, FollowStatus):
            self._status = message
            self._has_engaged |= message.engaged
            self._prompted_s = (
                min(self._prompted_s, self._simulator.time_s) if message.needs_confirmation else math.inf
            )

    def handle_timer(self) -> list[PrepareRequest | SelectRequest | EngageRequest]:
        """Set the autopilot's mode when it is due, and return at most one operator request."""
        simulator, autopilot = self._simulator, self._simulator.autopilot
        if (
            not self._has_set_mode
            and simulator.time_s >= _MODE_SWITCH_TIME_S
            and autopilot.landed is MavLandedState.IN_AIR
        ):
            self._has_set_mode = autopilot.set_mode(autopilot.EXTERNAL_MODE)
        is_stream_off = self._status and ReasonCode.STREAM_OFF in self._status.reason_codes
        if (
            is_stream_off
            and not self._has_set_mode
            and simulator.time_s - self._prepared_s >= _RETRY_PERIOD_S
        ):
            self._prepared_s = simulator.time_s
            return [PrepareRequest()]
        if not simulator.parameters.auto_start or simulator.time_s - self._requested_s < _RETRY_PERIOD_S:
            return []
        request = self._choose_request()
        if request is None:
            return []
        self._requested_s = simulator.time_s
        return [request]

    def _choose_request(self) -> SelectRequest | EngageRequest | None:
        box, status = self._box, self._status
        if box is None:
            return None
        if not self._has_selected:
            sample = self._simulator.find_sample(box.stamp_s)
            return (
                SelectRequest(sample.view.box, box.stamp_s)
                if sample and sample.view.box and sample.view.in_view
                else None
            )
        if status is None or not status.ready:
            return None
        if not self._has_engaged:
            return EngageRequest()
        if self._simulator.time_s - self._prompted_s >= _CONFIRMATION_DELAY_S and is_on_target(
            box, self._simulator.find_sample(box.stamp_s)
        ):
            return EngageRequest(is_confirmation=True)
        return None
