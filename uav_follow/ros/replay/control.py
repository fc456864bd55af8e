"""The operator's control of a replay: pausing, seeking, and stopping its automatic engagement."""

import math
import time

from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.picture import Frame
from uav_follow.messages.playback import PausedFrame, PlaybackState, PlaybackStatus
from uav_follow.msg import OperatorRequest
from uav_follow.ros.base.simulated_source import SimulatedSourceNode
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.playback_topics import PAUSED_IMAGE
from uav_follow.sources.playback import ReplayParameters
from uav_follow.srv import ControlPlayback

_STATUS_PERIOD_S = 0.2


class PlaybackControl:
    """Holds what the operator has requested, which the replay's script reads, and publishes its status."""

    def __init__(self, node: SimulatedSourceNode, parameters: ReplayParameters, duration_s: float) -> None:
        self._node, self._parameters, self._duration_s = node, parameters, duration_s
        self.is_paused = parameters.wait_for_operator
        # Whether the replay stays open at its end.
        self.is_interactive = parameters.wait_for_operator
        # The position of a seek that the script has not begun.
        self.seek_position_s: float | None = None
        # Whether to play one frame while paused, so that the tracker shows a changed selection.
        self.is_step_requested = False
        self.is_stopped_by_operator = False
        self._is_waiting_for_selection = parameters.wait_for_operator
        self._scripted_stop_count = 0
        self._published: PlaybackStatus | None = None
        self._published_s = -math.inf
        node.advertise_topic(PAUSED_IMAGE)
        node.advertise_service(topic_names.PLAYBACK_SERVICE, ControlPlayback, self._handle_control)
        node.create_subscription(
            OperatorRequest, topic_names.OPERATOR_REQUESTS, self._handle_operator_request, qos.DEFAULT
        )

    def expect_scripted_stop(self) -> None:
        """Announce a recorded Stop, so that it is not mistaken for the operator's."""
        self._scripted_stop_count += 1

    def publish_status(self, state: PlaybackState, position_s: float, frame: Frame | None = None) -> None:
        """Publish the status, and `frame` as the one at which the playback has stopped."""
        is_repeated = self._published and self._published.state is state is PlaybackState.PLAYING
        if is_repeated and time.monotonic() - self._published_s < _STATUS_PERIOD_S:
            return
        if state is PlaybackState.ENDED:
            self._duration_s = position_s
        self._published = PlaybackStatus(state, position_s, max(self._duration_s, position_s))
        self._published_s = time.monotonic()
        self._node.route_messages([self._published, frame and PausedFrame(frame.stamp_s, frame.image)])

    def _handle_control(self, request: ControlPlayback.Request) -> Reply:
        if not self._node.is_clock_source:
            return Reply(False, "playback control needs use_sim_time:=true")
        if request.seek and self._parameters.boxes_file:
            return Reply(False, "cannot seek with boxes_file, which needs every frame in order")
        if request.seek and not 0 <= request.position_s < math.inf:
            return Reply(False, f"position_s={request.position_s:g}; expected a finite time from 0")
        self.is_interactive, self.is_paused = True, request.paused
        self._is_waiting_for_selection &= request.paused
        if request.seek:
            self.seek_position_s = min(request.position_s, self._duration_s or math.inf)
        return Reply(True, "paused" if request.paused else "playing")

    def _handle_operator_request(self, request: OperatorRequest) -> None:
        if not request.success:
            return
        if request.action == OperatorRequest.DISENGAGE:
            self.is_stopped_by_operator |= not self._scripted_stop_count
            self._scripted_stop_count = max(self._scripted_stop_count - 1, 0)
        elif request.action == OperatorRequest.SELECT and self._is_waiting_for_selection:
            self.is_paused = self._is_waiting_for_selection = False
        elif request.action in (OperatorRequest.SELECT, OperatorRequest.CLEAR):
            self.is_step_requested = True
