"""The tracker node."""

import contextlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.serialization import deserialize_message
from std_msgs.msg import Empty

from uav_follow.errors import InputError
from uav_follow.geometry.box import Box
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.picture import DetectionArray, Frame, TargetBox
from uav_follow.messages.serialization import read_header_stamp
from uav_follow.msg import OperatorRequest
from uav_follow.ros.base.image_transport import ImageSubscriber
from uav_follow.ros.base.node import StageNode, fill_response, run_node
from uav_follow.ros.base.operator_requests import RequestLog
from uav_follow.ros.base.worker_thread import WorkerThread
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.detection_topics import MOVERS, TRACKS
from uav_follow.ros.conversions.primitives import to_seconds, to_time
from uav_follow.srv import SelectTarget
from uav_follow.tracking.stage import TrackerOutput, TrackerParameters, TrackerStage

# A selection may be 2 s old, and a camera delivers up to 60 frames per second.
_DETECTION_CACHE_LENGTH = 120


class DetectionCache:
    """Buffers recent `tracks` and `movers` for point selections, as a passive subscriber.

    Messages stay serialized until a selection needs them, so that a crowd adds no latency to tracking.
    """

    def __init__(self, node: Node) -> None:
        # This comes first, so that the people node never counts the other subscriptions as demand.
        node.create_subscription(Empty, topic_names.PASSIVE_SUBSCRIBERS, lambda _: None, qos.SENSOR_DATA)
        self._buffers = [(topic, deque[bytes](maxlen=_DETECTION_CACHE_LENGTH)) for topic in (TRACKS, MOVERS)]
        for topic, buffer in self._buffers:
            # rclpy inspects a callback's signature, and a built-in method has none.
            callback = partial(lambda buffer, data: buffer.append(data), buffer)
            node.create_subscription(topic.ros_type, topic.name, callback, qos.SENSOR_DATA, raw=True)

    def find_nearest(self, stamp_s: float) -> Iterator[DetectionArray]:
        """Yield each topic's message whose stamp is nearest to `stamp_s`, unless it is malformed."""
        for topic, buffer in self._buffers:
            if buffer:
                nearest = min(
                    reversed(buffer), key=lambda data: abs(read_header_stamp(data).time_ns * 1e-9 - stamp_s)
                )
                with contextlib.suppress(InputError):
                    yield topic.from_ros(deserialize_message(nearest, topic.ros_type))


class TrackerNode(StageNode[Frame, TrackerOutput]):
    """Runs the tracker, and serves the select and clear requests."""

    def __init__(self) -> None:
        super().__init__("tracker")
        self._tracker = TrackerStage(self.get_parameter_set(TrackerParameters))
        self._latest_stamp_s = 0.0
        self._box_publisher = self.create_topic_publisher(topics.BOX)
        self._images = ImageSubscriber(self, self.handle_message)
        self.add_route(TargetBox, self._publish_box)
        self._request_log = RequestLog(self)
        self._detection_cache = DetectionCache(self)
        self.attach_stage(self._tracker, ())
        self._worker = WorkerThread(self)
        # In the default group, a selection that awaits the worker would suspend the node's other callbacks.
        self.create_service(
            SelectTarget,
            topic_names.SELECT_SERVICE,
            self._select_target,
            callback_group=ReentrantCallbackGroup(),
        )
        self.advertise_trigger(topic_names.CLEAR_SERVICE, self._clear_target)

    def handle_message(self, message: Frame) -> None:
        super().handle_message(message)
        self._tracker.run_idle_work()

    def close(self) -> None:
        self._worker.close()

    def _publish_box(self, box: TargetBox) -> None:
        self._box_publisher.publish(topics.BOX.to_ros(box, self._images.frame_id))
        self._latest_stamp_s = box.stamp_s

    async def _select_target(self, request: SelectTarget.Request, response: SelectTarget.Response) -> Any:
        stamp_s = to_seconds(request.stamp) or None
        box, tolerance_px = Box(request.x, request.y, request.width, request.height), request.tolerance_px
        if request.is_point or tolerance_px:
            detections = self._detection_cache.find_nearest(stamp_s or self._latest_stamp_s)
            location = (box.x, box.y) if request.is_point else box
            search = self._tracker.create_search(location, stamp_s, detections, tolerance_px)
            reply = self._tracker.complete_search(
                search, *await self._worker.run_function(search.find_person)
            )
        else:
            reply = self._tracker.select_box(box, stamp_s)
        # A recording contains no tracks, so the logged request holds the resulting box.
        if reply.success and self._tracker.selected_box:
            box, request.is_point = self._tracker.selected_box, False
            request.stamp = to_time(self._tracker.selected_stamp_s or 0.0)
        fields = dict(zip(("x", "y", "width", "height"), box, strict=True))
        fields |= {"stamp": request.stamp, "is_point": request.is_point}
        self._request_log.publish_request(OperatorRequest.SELECT, self._latest_stamp_s, reply, **fields)
        return fill_response(response, reply)

    def _clear_target(self) -> Reply:
        reply = self._tracker.clear_target()
        return self._request_log.publish_request(OperatorRequest.CLEAR, self._latest_stamp_s, reply)


def main() -> int:
    return run_node(TrackerNode)
