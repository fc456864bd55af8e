"""The base class of the replay and simulator nodes, which emulate the camera, MAVROS and /clock."""

import time

from diagnostic_msgs.msg import DiagnosticArray
from rosgraph_msgs.msg import Clock

from uav_follow.errors import EnvironmentSetupError
from uav_follow.messages import topic_names
from uav_follow.ros.base.diagnostics import NO_PUBLISHER
from uav_follow.ros.base.image_transport import CameraModelLookup, CameraPublisher
from uav_follow.ros.base.node import HOUSEKEEPING_PERIOD_S, FollowNode
from uav_follow.ros.base.operator_requests import FollowClient
from uav_follow.ros.bringup.node_parameters import RecordParameters
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.primitives import to_time
from uav_follow.ros.conversions.topic import Topic
from uav_follow.ros.mavros import topics as mavros

_DISCOVERY_POLL_PERIOD_S = 0.1
# The time for discovery to complete in both directions after the last node has appeared.
_DISCOVERY_SETTLING_S = 0.5


class SimulatedSourceNode(FollowNode):
    """Publishes nothing until the graph is connected, and exits if it may reach a real vehicle's nodes."""

    # The graph's outputs that must have a publisher before the source starts.
    required_outputs: tuple[Topic, ...] = (topics.BOX, topics.ESTIMATE, topics.STATUS)

    def create_source_interfaces(self, get_camera_model: CameraModelLookup) -> None:
        """Create the emulated publishers and the operator's clients, and start waiting for the graph."""
        self.follow_client = FollowClient(self)
        self.camera_publisher = CameraPublisher(self, get_camera_model)
        self._telemetry_publishers = {
            topic.message_type: self.advertise_topic(topic) for topic in mavros.get_telemetry_topics(self)
        }
        self._clock_publisher = None
        if self.get_parameter("use_sim_time").value:
            self._clock_publisher = self.create_publisher(Clock, topic_names.CLOCK, qos.LATEST)
        self.graph_connected_s = 0.0
        self._unmatched_inputs_by_node: dict[str, list[str]] = {}
        self._diagnostics_subscription = self.create_subscription(
            DiagnosticArray, topic_names.DIAGNOSTICS, self._store_unmatched_inputs, qos.DEFAULT
        )
        self._discovery_timer = self.create_steady_timer(_DISCOVERY_POLL_PERIOD_S, self._start_if_graph_ready)
        self.create_steady_timer(HOUSEKEEPING_PERIOD_S, self._check_conflicting_publishers)

    @property
    def is_clock_source(self) -> bool:
        return self._clock_publisher is not None

    def start_source(self) -> None:
        """Start publishing. It is called once, when every node has discovered its inputs."""
        raise NotImplementedError

    def publish_clock(self, time_s: float) -> None:
        if self._clock_publisher:
            self._clock_publisher.publish(Clock(clock=to_time(time_s)))

    def _store_unmatched_inputs(self, diagnostics: DiagnosticArray) -> None:
        for status in diagnostics.status:
            if status.hardware_id == self.get_namespace():
                self._unmatched_inputs_by_node[status.name.rpartition("/")[2]] = [
                    entry.key for entry in status.values if entry.value == NO_PUBLISHER
                ]

    def _is_discovery_complete(self, node_names: set[str]) -> bool:
        """Check the nodes' own reports: two nodes may discover each other seconds after this one has."""
        return node_names <= self._unmatched_inputs_by_node.keys() and not any(
            self.count_publishers(name) for names in self._unmatched_inputs_by_node.values() for name in names
        )

    def _start_if_graph_ready(self) -> None:
        output_names = [self.resolve_topic_name(topic.name) for topic in self.required_outputs]
        for name in output_names:
            if self.count_publishers(name) > 1:
                raise EnvironmentSetupError(
                    f"another uav_follow already publishes {name}; set another namespace:="
                )
        is_connected = (
            self.follow_client.is_connected
            and self.camera_publisher.image_publisher.get_subscription_count() > 0
        )
        if not (is_connected and all(map(self.count_publishers, output_names))):
            return
        node_names = {
            entry.node_name for name in output_names for entry in self.get_publishers_info_by_topic(name)
        }
        if self.get_parameter_set(RecordParameters).record:
            node_names.add("recorder")
            requests_name = self.resolve_topic_name(topic_names.OPERATOR_REQUESTS)
            # The recorder would miss the initial selection.
            if all(
                entry.node_name != "recorder" for entry in self.get_subscriptions_info_by_topic(requests_name)
            ):
                return
        self.graph_connected_s = self.graph_connected_s or time.monotonic()
        has_settled = time.monotonic() - self.graph_connected_s >= _DISCOVERY_SETTLING_S
        if has_settled and self._is_discovery_complete(node_names):
            self._check_conflicting_publishers()
            self.destroy_timer(self._discovery_timer)
            self.destroy_subscription(self._diagnostics_subscription)
            self.start_source()

    def _check_conflicting_publishers(self) -> None:
        for publisher in (
            self._telemetry_publishers[mavros.STATE.message_type],
            self.camera_publisher.image_publisher,
        ):
            if self.count_publishers(publisher.topic_name) > 1:
                raise EnvironmentSetupError(
                    f"another node publishes {publisher.topic_name}, possibly on a real vehicle; "
                    "set another ROS_DOMAIN_ID for this run, or another namespace and mavros_prefix"
                )
