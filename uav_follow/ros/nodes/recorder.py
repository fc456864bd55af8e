"""The recorder node: writes the graph's inputs, requests and outputs to a bag, without deserializing them."""

import json
import os
import time
from functools import partial
from typing import Any

from rclpy.qos import QoSProfile
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CompressedImage

from uav_follow.errors import InputError, ParameterError
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.serialization import read_header_stamp
from uav_follow.ros.base.diagnostics import STARTUP_GRACE_S
from uav_follow.ros.base.image_transport import SerializedImageSubscriber
from uav_follow.ros.base.node import HOUSEKEEPING_PERIOD_S, FollowNode, run_node
from uav_follow.ros.bringup.node_parameters import MavrosParameters, RecordParameters
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.bag_messages import import_message_class, load_installed_types
from uav_follow.ros.conversions.primitives import create_header
from uav_follow.ros.mavros import topics as mavros
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.type_store import require_rosbags
from uav_follow.sources.bags.writer import BagTopics, Recording, create_bag_directory, encode_jpeg

# The tracker wakes for the same frame, and has priority.
_NICENESS = 5
_IMAGE_QUEUE_DEPTH = 30
_QUEUE_DEPTH = 200
_REQUIRED_OUTPUTS = (layout.BOX, layout.ESTIMATE, layout.STATUS)
_SUBSCRIBED_ROLES = (
    layout.CAMERA_INFO,
    layout.TF,
    layout.TF_STATIC,
    *layout.TELEMETRY_TYPES,
    *layout.OUTPUT_TYPES,
)
# These are published reliably, and a replay needs every one.
_RELIABLE_ROLES = (layout.BOX, layout.REQUESTS, *layout.LATCHED_ROLES)
_DISCOVERY_POLL_PERIOD_S = 0.1
_MAX_CLOCK_LAG_NS = 200_000_000


class RecorderNode(FollowNode):
    """Records the graph. A disk error stops the recording and is reported, but does not end the node."""

    def __init__(self) -> None:
        super().__init__("recorder")
        self._record_parameters = parameters = self.get_parameter_set(RecordParameters)
        if not parameters.record:
            raise ParameterError("the recorder requires record:=DIR")
        require_rosbags()
        self._is_simulated = bool(self.get_parameter("use_sim_time").value)
        self._previous_clock_ns = self._bag_time_ns = 0
        types = load_installed_types(
            layout.ROLE_TYPES[role] for role in (*_SUBSCRIBED_ROLES, layout.IMAGE, layout.COMPRESSED_IMAGE)
        )
        custom_data = layout.BagCustomData(json.loads(parameters.recorded_parameters))
        try:
            bag_directory = create_bag_directory(parameters.directory)
        except InputError as error:
            self.route_messages([Diagnostic(DiagnosticLevel.ERROR, str(error))])
            self._recording = None
        else:
            self._recording = Recording(bag_directory, BagTopics(types, self.get_namespace()), custom_data)
            self.create_steady_timer(HOUSEKEEPING_PERIOD_S, partial(self._report_status, self._recording))
        if parameters.record_images != "none":
            self._images = SerializedImageSubscriber(self, self._handle_image, _IMAGE_QUEUE_DEPTH)
        for role in _SUBSCRIBED_ROLES:
            if role != layout.REQUESTS:
                self._subscribe_role(role)
        self._required_outputs = (
            (layout.BOX,) if custom_data.parameters.get("tracker_only") else _REQUIRED_OUTPUTS
        )
        self._discovery_deadline_s = time.monotonic() + 2 * STARTUP_GRACE_S
        self._discovery_timer = self.create_steady_timer(
            _DISCOVERY_POLL_PERIOD_S, self._subscribe_requests_when_ready
        )

    def _subscribe_requests_when_ready(self) -> None:
        """Subscribe once the outputs are discovered: this subscription lets a replay or simulation start."""
        is_discovered = all(
            self.count_publishers(self.resolve_topic_name(name)) for name in self._required_outputs
        )
        if is_discovered or time.monotonic() > self._discovery_deadline_s:
            self.destroy_timer(self._discovery_timer)
            self._subscribe_role(layout.REQUESTS)

    def _subscribe_role(self, role: str) -> None:
        message_class = import_message_class(layout.ROLE_TYPES[role])
        name = role
        if role in layout.TELEMETRY_TYPES:
            (name,) = (
                topic.name for topic in mavros.get_telemetry_topics(self) if topic.ros_type is message_class
            )
        elif role == layout.SETPOINT:
            mavros_parameters = self.get_parameter_set(MavrosParameters)
            if mavros_parameters.listen_only:
                return
            name = mavros.SETPOINT.with_prefix(mavros_parameters.mavros_prefix).name
        base_qos = (
            qos.LATCHED
            if role in layout.LATCHED_ROLES
            else qos.DEFAULT
            if role in _RELIABLE_ROLES
            else qos.SENSOR_DATA
        )
        profile = QoSProfile(
            depth=_QUEUE_DEPTH, reliability=base_qos.reliability, durability=base_qos.durability
        )
        self.create_subscription(message_class, name, partial(self._write_message, role), profile, raw=True)

    def _handle_image(self, data: bytes) -> None:
        if self._images.is_compressed:
            self._write_message(layout.COMPRESSED_IMAGE, data)
        elif self._record_parameters.record_images == "raw":
            self._write_message(layout.IMAGE, data)
        else:
            frame, frame_id = self._images.decode_frame(data)
            jpeg, format_name = encode_jpeg(frame.image)
            message: Any = CompressedImage(header=create_header(frame.stamp_s, frame_id), format=format_name)
            message.data.frombytes(jpeg)
            self._write_message(layout.COMPRESSED_IMAGE, serialize_message(message))

    def _write_message(self, role: str, data: bytes) -> None:
        """Write at a bag time that is monotonic, unless the clock itself jumps backward."""
        clock_ns = self.get_clock().now().nanoseconds
        self._bag_time_ns = (
            clock_ns if clock_ns < self._previous_clock_ns else max(clock_ns, self._bag_time_ns)
        )
        self._previous_clock_ns = clock_ns
        if self._is_simulated and role in (layout.POSE, layout.IMAGE, layout.COMPRESSED_IMAGE):
            # /clock is a topic too, and may arrive after the messages that were published at its time.
            stamp_ns = read_header_stamp(data).time_ns
            if stamp_ns - clock_ns < _MAX_CLOCK_LAG_NS:
                self._bag_time_ns = max(self._bag_time_ns, stamp_ns)
        if self._recording:
            self._recording.add_message(role, self._bag_time_ns, data)

    def _report_status(self, recording: Recording) -> None:
        if recording.error_message:
            status = Diagnostic(
                DiagnosticLevel.ERROR,
                f"recording has stopped: {recording.error_message}; the other nodes continue",
            )
        elif recording.dropped_frame_count:
            status = Diagnostic(
                DiagnosticLevel.WARN,
                "frames were dropped because the disk is too slow; try record_images:=jpeg",
            )
        else:
            status = Diagnostic(DiagnosticLevel.OK, f"recording to {recording.directory}")
        self.route_messages([status])

    def close(self) -> None:
        if self._recording:
            self._recording.close()
            self._report_status(self._recording)
            if self._recording.directory.exists():
                print(f"Recorded {self._recording.directory}")


def main() -> int:
    os.nice(_NICENESS)
    return run_node(RecorderNode)
