"""The node behind `uav-follow doctor`. It subscribes and reads parameters, and sends no setpoints."""

import time

from uav_follow.doctor.graph_checks import GraphSnapshot, has_all_inputs
from uav_follow.messages.diagnostics import DiagnosticLevel
from uav_follow.messages.estimate import Transform
from uav_follow.messages.picture import Frame
from uav_follow.ros.base.image_transport import ImageSubscriber
from uav_follow.ros.base.node import HOUSEKEEPING_PERIOD_S, FollowNode, run_node
from uav_follow.ros.bringup.node_parameters import MavrosParameters
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.mavros.services import MavrosRequestClient

# Rates are measured after discovery, whose bursts overflow UDP buffers; each lost packet costs seconds.
_DISCOVERY_TIMEOUT_S = 20.0
_DISCOVERY_SETTLING_S = 1.0
# MAVROS logs each request for a parameter that the autopilot lacks.
_PARAMETER_REQUEST_PERIOD_S = 2.0


class DoctorNode(FollowNode):
    """Collects the graph's messages and their rates into `snapshot`, then exits."""

    def __init__(self, snapshot: GraphSnapshot) -> None:
        super().__init__("doctor")
        self._snapshot = snapshot
        for topic in (*mavros.get_telemetry_topics(self), topics.CAMERA_INFO, topics.ESTIMATE):
            self.subscribe_topic(topic, self._handle_message)
            snapshot.topics[topic.message_type] = self.resolve_topic_name(topic.name)
        for topic in (topics.TF, topics.TF_STATIC):
            self.subscribe_topic(topic, self._handle_transforms)
        self._images = ImageSubscriber(self, self._handle_message)
        snapshot.topics[Frame] = self.resolve_topic_name(topics.IMAGE.name)
        MavrosRequestClient(
            self, self.get_parameter_set(MavrosParameters).mavros_prefix, self._handle_message
        )
        self._discovery_deadline_s = time.monotonic() + _DISCOVERY_TIMEOUT_S
        self._measurement_start_s: float | None = None
        self.create_steady_timer(HOUSEKEEPING_PERIOD_S, self._update_measurement)
        self.create_steady_timer(
            _PARAMETER_REQUEST_PERIOD_S, lambda: self.route_messages(snapshot.create_parameter_requests())
        )

    def log_message(self, level: DiagnosticLevel, text: str) -> None:
        """Suppress the log, because the doctor's report states each problem with its fix."""

    def _handle_message(self, message: object) -> None:
        self._snapshot.record_message(message, self.get_time_s())

    def _handle_transforms(self, transforms: list[Transform]) -> None:
        for transform in transforms:
            self._handle_message(transform)

    def _update_measurement(self) -> None:
        snapshot, now_s = self._snapshot, time.monotonic()
        snapshot.has_best_effort_images = self._images.is_raw_best_effort
        if self._measurement_start_s is None:
            if has_all_inputs(snapshot):
                self._discovery_deadline_s = min(self._discovery_deadline_s, now_s + _DISCOVERY_SETTLING_S)
            if now_s >= self._discovery_deadline_s:
                self._measurement_start_s = now_s
                snapshot.counts.clear()
        elif now_s - self._measurement_start_s >= snapshot.duration_s:
            snapshot.duration_s, self.is_done = now_s - self._measurement_start_s, True


def capture_graph_snapshot(snapshot: GraphSnapshot, ros_arguments: list[str]) -> int:
    """Fill `snapshot` from the running graph, and return the exit status."""
    return run_node(lambda: DoctorNode(snapshot), ros_arguments)
