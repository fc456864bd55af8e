"""The console node: connects the web server to the graph. Its failure does not affect the flight nodes."""

import queue
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.qos import DurabilityPolicy
from std_srvs.srv import Trigger

from uav_follow.console.parameters import ConsoleParameters, get_position_file_prefix
from uav_follow.console.state_cache import NodeDiagnostic
from uav_follow.control.parameters import LIVE_PARAMETERS
from uav_follow.errors import InputError
from uav_follow.geometry.box import Box
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel, Reply
from uav_follow.messages.follow import ConsoleHeartbeat
from uav_follow.messages.picture import Frame
from uav_follow.ros.base.image_transport import ImageSubscriber
from uav_follow.ros.base.node import FollowNode, run_node
from uav_follow.ros.base.operator_requests import (
    OnReply,
    call_service,
    create_select_request,
    create_set_parameters_request,
)
from uav_follow.ros.base.rclpy_workarounds import ThrottledCallbackGroup
from uav_follow.ros.bringup.node_parameters import FrameParameters, MavrosParameters
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.detection_topics import MOVERS, TRACKS
from uav_follow.ros.conversions.playback_topics import PAUSED_IMAGE, PLAYBACK_STATUS
from uav_follow.ros.conversions.topic import Topic
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.nodes.markers import MarkerPublisher
from uav_follow.srv import ControlPlayback, SelectTarget

if TYPE_CHECKING:
    from uav_follow.console.server import ConsoleServer

_THROTTLE_PERIOD_S = 0.2
# The address to bind, such as a hotspot's, may appear after this node has started.
_BIND_RETRY_PERIOD_S = 2.0
# A frame that appears older was stamped on another clock.
_MAX_FRAME_AGE_S = 10.0


class CommandBridge:
    """Passes the console's commands from the web server's thread to the executor's, as service calls."""

    def __init__(self, node: FollowNode) -> None:
        self._node = node
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._task_guard = node.create_guard_condition(self._run_tasks)
        self._select_client = node.create_client(SelectTarget, topic_names.SELECT_SERVICE)
        self._clear_client = node.create_client(Trigger, topic_names.CLEAR_SERVICE)
        self._prepare_client = node.create_client(Trigger, topic_names.PREPARE_SERVICE)
        self._engage_client = node.create_client(Trigger, topic_names.ENGAGE_LEASED_SERVICE)
        self._disengage_client = node.create_client(Trigger, topic_names.DISENGAGE_SERVICE)
        self._parameter_client = node.create_client(
            SetParametersAtomically, topic_names.SET_CONTROLLER_PARAMETERS_SERVICE
        )
        self._playback_client = node.create_client(ControlPlayback, topic_names.PLAYBACK_SERVICE)
        node.advertise_topic(topics.CONSOLE_HEARTBEAT)

    def select_target(
        self, box: Box, stamp_s: float, on_reply: OnReply, *, is_point: bool, tolerance_px: float
    ) -> None:
        request = create_select_request(box, stamp_s, is_point=is_point, tolerance_px=tolerance_px)
        self._enqueue_call(self._select_client, request, on_reply)

    def control_playback(self, is_paused: bool, position_s: float | None, on_reply: OnReply) -> None:
        request = ControlPlayback.Request(
            paused=is_paused, seek=position_s is not None, position_s=position_s or 0.0
        )
        self._enqueue_call(self._playback_client, request, on_reply)

    def clear_target(self, on_reply: OnReply) -> None:
        self._enqueue_call(self._clear_client, Trigger.Request(), on_reply)

    def prepare_stream(self, on_reply: OnReply) -> None:
        self._enqueue_call(self._prepare_client, Trigger.Request(), on_reply)

    def engage_with_heartbeat(self, on_reply: OnReply) -> None:
        self._enqueue_call(self._engage_client, Trigger.Request(), on_reply)

    def disengage(self, on_reply: OnReply) -> None:
        self._enqueue_call(self._disengage_client, Trigger.Request(), on_reply)

    def update_parameters(self, values: Mapping[str, float | str], on_reply: OnReply) -> None:
        # The service would also set rclpy's own parameters, such as `use_sim_time`.
        if not values.keys() <= set(LIVE_PARAMETERS):
            on_reply(Reply(False, f"only {', '.join(LIVE_PARAMETERS)} can change in flight"))
            return
        self._enqueue_call(self._parameter_client, create_set_parameters_request(values), on_reply)

    def send_heartbeat(self) -> None:
        self._enqueue_task(lambda: self._node.route_messages([ConsoleHeartbeat()]))

    def _enqueue_call(self, client: Any, request: Any, on_reply: OnReply) -> None:
        def call_if_available() -> None:
            # A request must not stay queued and take effect when a stopped node restarts.
            if client.service_is_ready():
                call_service(client, request, on_reply)
            else:
                on_reply(Reply(False, f"service {client.srv_name} is unavailable"))

        self._enqueue_task(call_if_available)

    def _enqueue_task(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)
        self._task_guard.trigger()

    def _run_tasks(self) -> None:
        while not self._tasks.empty():
            self._tasks.get()()


class ConsoleNode(FollowNode):
    """Forwards the graph's messages to the server. Most subscriptions exist only while it has a viewer."""

    def __init__(self) -> None:
        super().__init__("console")
        self._server: ConsoleServer | None = None
        self._commands = CommandBridge(self)
        # The latest message of each type, for a server that starts late.
        self._initial_messages: dict[type, object] = {}
        self._markers = MarkerPublisher(self, self.get_parameter_set(FrameParameters).frame_prefix + "map")
        mavros_parameters = self.get_parameter_set(MavrosParameters)
        prefix, self._is_replay = mavros_parameters.mavros_prefix, mavros_parameters.listen_only
        self._throttled_group = ThrottledCallbackGroup()
        self._idle_throttled_group = ThrottledCallbackGroup()
        # These are received without a viewer too, so that the trail is complete after a link outage.
        for topic in (topics.ESTIMATE, topics.FIX, topics.STATUS, topics.PLAN):
            self._subscribe_topic(topic, self._idle_throttled_group)
        for topic in (topics.CAMERA_INFO, mavros.STATE.with_prefix(prefix), mavros.HOME.with_prefix(prefix)):
            self._subscribe_topic(topic, self._throttled_group)
        self._viewer_telemetry_topics = [mavros.POSE.with_prefix(prefix), mavros.BATTERY.with_prefix(prefix)]
        self._viewer_topics = [topics.BOX, MOVERS, TRACKS]
        self._viewer_subscriptions: list[Any] = []
        if self._is_replay:
            # A page that opens during a pause needs the messages from before it.
            self._viewer_topics.remove(topics.BOX)
            self._subscribe_topic(topics.BOX, self._idle_throttled_group)
            for topic in (PLAYBACK_STATUS, PAUSED_IMAGE):
                self._subscribe_topic(topic)
            while self._viewer_telemetry_topics:
                self._subscribe_topic(self._viewer_telemetry_topics.pop(), self._throttled_group)
        ImageSubscriber(self, self._handle_frame, self._has_viewer)
        self.create_steady_timer(_THROTTLE_PERIOD_S, self._handle_timer)
        self._retry_timer = self.create_steady_timer(_BIND_RETRY_PERIOD_S, self._start_server)
        self._start_server()

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _start_server(self) -> None:
        try:
            from uav_follow.console.server import ConsoleServer

            vehicle_name = self.get_namespace().lstrip("/") or "uav_follow"
            # A replay's positions belong to its recording, and must not appear in a later flight.
            position_file_prefix = None if self._is_replay else get_position_file_prefix(vehicle_name)
            self._server = ConsoleServer(
                self.get_parameter_set(ConsoleParameters), self._commands, vehicle_name, position_file_prefix
            )
        except (InputError, ModuleNotFoundError) as error:
            self.route_messages([Diagnostic(DiagnosticLevel.ERROR, f"the console is unavailable: {error}")])
            return
        self._retry_timer.cancel()
        for message in self._initial_messages.values():
            self._server.handle_message(message)
        self._print_url(self._server)

    def _print_url(self, server: "ConsoleServer") -> None:
        """Print to stdout: the log level may suppress a log line, and any host can read /rosout."""
        line = f"Console: {server.url}"
        if server.token and sys.stdout.isatty():
            line += f"#token={server.token}"
        elif server.token:
            line += f" (its token is in {server.token_file})"
        print(line, flush=True)
        self.route_messages([Diagnostic(DiagnosticLevel.OK, f"serving {server.url}")])

    def _subscribe_topic(self, topic: Topic, group: ThrottledCallbackGroup | None = None) -> Any:
        profile = topic.subscriber_qos
        if group:
            is_latched = profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
            profile = qos.LATCHED if is_latched else qos.LATEST_BEST_EFFORT
        callback = partial(self._handle_message, topic)
        return self.create_subscription(
            topic.ros_type, topic.name, callback, profile, callback_group=group, raw=topic is PAUSED_IMAGE
        )

    def _handle_message(self, topic: Topic, ros_message: Any) -> None:
        try:
            message = topic.from_ros(ros_message)
        except InputError:
            # The flight nodes report a malformed message, and the page shows their diagnostics.
            return
        self._markers.store_message(message)
        if self._server:
            self._server.handle_message(message)
        else:
            self._initial_messages[type(message)] = message

    def _handle_frame(self, frame: Frame) -> None:
        age_s = self.get_time_s() - frame.stamp_s
        if self._server:
            self._server.handle_message(frame, age_s if 0 < age_s < _MAX_FRAME_AGE_S else 0.0)

    def _handle_diagnostics(self, diagnostics: DiagnosticArray) -> None:
        for status in diagnostics.status:
            if self._server and status.hardware_id == self.get_namespace():
                level = DiagnosticLevel(min(status.level[0], DiagnosticLevel.ERROR))
                self._server.handle_message(
                    NodeDiagnostic(status.name.rpartition("/")[2], Diagnostic(level, status.message))
                )

    def _has_viewer(self) -> bool:
        return bool(self._server and self._server.viewer_count)

    def _handle_timer(self) -> None:
        self._idle_throttled_group.is_throttled = not self._has_viewer()
        self._idle_throttled_group.start_period()
        self._throttled_group.start_period()
        self._update_viewer_subscriptions()
        self._markers.publish_markers()

    def _update_viewer_subscriptions(self) -> None:
        if self._has_viewer() and not self._viewer_subscriptions:
            self._viewer_subscriptions = [
                self.create_subscription(
                    DiagnosticArray, topic_names.DIAGNOSTICS, self._handle_diagnostics, qos.DEFAULT
                ),
                *map(self._subscribe_topic, self._viewer_topics),
                *(
                    self._subscribe_topic(topic, self._throttled_group)
                    for topic in self._viewer_telemetry_topics
                ),
            ]
        while not self._has_viewer() and self._viewer_subscriptions:
            self.destroy_subscription(self._viewer_subscriptions.pop())


def main() -> int:
    return run_node(ConsoleNode)
