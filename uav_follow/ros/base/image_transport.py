"""Image and CameraInfo publishers, and subscribers that adapt their QoS and transport to the publisher."""

import copy
import math
import os
import time
from collections.abc import Callable
from typing import Any

from rclpy.qos import ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from uav_follow.geometry.camera import CameraModel
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import DiagnosticLevel
from uav_follow.messages.picture import Frame
from uav_follow.msg import SharedFrame
from uav_follow.ros.base.node import HOUSEKEEPING_PERIOD_S, FollowNode
from uav_follow.ros.bringup.environment import describe_image_transport_fix
from uav_follow.ros.bringup.node_parameters import FrameParameters
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.images import decode_compressed_frame, decode_raw_frame
from uav_follow.ros.conversions.primitives import create_header, to_seconds, to_time
from uav_follow.ros.conversions.topics import IMAGE
from uav_follow.sources.shared_frames import FrameLocation, SharedFrameReader, SharedFrameWriter

# After this long without a frame in shared memory, a subscriber returns to the image topic.
_SHARED_FRAME_TIMEOUT_S = 1.0

# Maps an image's width and height in pixels to its calibration, or to None if there is none.
CameraModelLookup = Callable[[int, int], CameraModel | None]


class CameraPublisher:
    """Publishes each `Frame` that the node emits, with a CameraInfo of the same stamp.

    This package's nodes on the same host read it from shared memory. Others subscribe to the image topic.
    """

    def __init__(self, node: FollowNode, get_camera_model: CameraModelLookup) -> None:
        self._node, self._get_camera_model = node, get_camera_model
        self._frame_id = node.get_parameter_set(FrameParameters).frame_prefix + "camera_optical_frame"
        self._info_publisher = node.create_topic_publisher(topics.CAMERA_INFO)
        self.image_publisher = node.create_topic_publisher(IMAGE)
        self._shared_publisher = node.create_publisher(SharedFrame, _get_shared_topic_name(node), qos.LATEST)
        self._writer = SharedFrameWriter()
        node.add_route(Frame, self._publish_frame)

    def publish_info(self, stamp_s: float, width: int, height: int) -> None:
        if camera := self._get_camera_model(width, height):
            message = topics.CAMERA_INFO.to_ros(camera, self._frame_id)
            message.header.stamp = to_time(stamp_s)
            self._info_publisher.publish(message)

    def _publish_frame(self, frame: Frame) -> None:
        # CameraInfo goes first, so that the geolocator has it when the frame's box arrives.
        self.publish_info(frame.stamp_s, *frame.image.shape[1::-1])
        if self._shared_publisher.get_subscription_count():
            try:
                location = self._writer.write_image(frame.image)
            except OSError as error:
                self._node.diagnostics.report_warning(
                    f"frames are copied through DDS, because /dev/shm failed: {error.strerror}"
                )
            else:
                header = create_header(frame.stamp_s, self._frame_id)
                self._shared_publisher.publish(SharedFrame(header=header, **location._asdict()))
        if self.image_publisher.get_subscription_count():
            self.image_publisher.publish(IMAGE.to_ros(frame, self._frame_id))


class SerializedImageSubscriber:
    """Delivers serialized images: raw ones, or those of TOPIC/compressed if only that is published.

    It subscribes as reliable if the publisher is, because best effort loses most large frames.
    While `is_enabled` returns False it holds no subscription, so that no frame is sent to this process.
    """

    def __init__(
        self,
        node: FollowNode,
        on_image: Callable[[Any], object],
        queue_depth: int = 1,
        is_enabled: Callable[[], bool] | None = None,
    ) -> None:
        self.is_compressed = False
        self._node = node
        self._queue_depth = queue_depth
        self._raw_name = node.resolve_topic_name(IMAGE.name)
        self._compressed_name = f"{self._raw_name}/compressed"
        self._is_always_enabled = is_enabled is None
        self._is_enabled = is_enabled or (lambda: True)
        self._monitor = node.create_topic_monitor(IMAGE, self._is_enabled)
        self._callback = self._monitor.wrap_callback(on_image)
        self._profile = qos.LATEST
        self._subscription = self._create_subscription() if self._is_always_enabled else None
        node.create_steady_timer(HOUSEKEEPING_PERIOD_S, self._match_publishers)

    @property
    def is_raw_best_effort(self) -> bool:
        return self._profile is qos.LATEST_BEST_EFFORT and not self.is_compressed

    def decode_frame(self, data: bytes) -> tuple[Frame, str]:
        """Return the frame and its frame id."""
        return (decode_compressed_frame if self.is_compressed else decode_raw_frame)(data)

    def _create_subscription(self) -> Any:
        ros_type, name = (
            (CompressedImage, self._compressed_name) if self.is_compressed else (Image, IMAGE.name)
        )
        profile = copy.copy(self._profile)
        profile.depth = self._queue_depth
        return self._node.create_subscription(ros_type, name, self._callback, profile, raw=True)

    def _destroy_subscription(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _needs_subscription(self) -> bool:
        return self._is_enabled()

    def _match_publishers(self) -> None:
        raw_publishers = self._node.get_publishers_info_by_topic(self._raw_name)
        publishers = raw_publishers or self._node.get_publishers_info_by_topic(self._compressed_name)
        reliabilities = {publisher.qos_profile.reliability for publisher in publishers}
        profile = qos.LATEST_BEST_EFFORT if ReliabilityPolicy.BEST_EFFORT in reliabilities else qos.LATEST
        is_compressed = not raw_publishers
        is_mismatched = publishers and (profile is not self._profile or is_compressed != self.is_compressed)
        is_needed = self._needs_subscription()
        if is_mismatched or not is_needed:
            self._destroy_subscription()
        if is_mismatched:
            self._profile, self.is_compressed = profile, is_compressed
            if self.is_raw_best_effort and self._is_always_enabled:
                fix = describe_image_transport_fix(os.environ)
                self._node.log_message(
                    DiagnosticLevel.WARN, f"{self._raw_name} is best effort; if frames are lost, {fix}"
                )
        if is_needed and self._subscription is None:
            self._subscription = self._create_subscription()


class ImageSubscriber(SerializedImageSubscriber):
    """Delivers the latest frame: from shared memory while that works, or else decoded from the topic.

    `frame_id` is that of the frame last delivered.
    """

    def __init__(
        self,
        node: FollowNode,
        on_frame: Callable[[Frame], object],
        is_enabled: Callable[[], bool] | None = None,
    ) -> None:
        self.frame_id = ""
        self._on_frame = on_frame
        self._reader = SharedFrameReader()
        self._shared_subscription: Any = None
        self._shared_receipt_s = self._decoded_stamp_s = -math.inf
        super().__init__(node, self._handle_serialized_image, is_enabled=is_enabled)
        self._on_shared_frame = self._monitor.wrap_callback(on_frame)
        if self._is_always_enabled:
            self._create_shared_subscription()

    def _create_shared_subscription(self) -> None:
        self._shared_subscription = self._node.create_subscription(
            SharedFrame, _get_shared_topic_name(self._node), self._handle_shared_frame, qos.LATEST
        )

    def _needs_subscription(self) -> bool:
        return self._is_enabled() and time.monotonic() - self._shared_receipt_s > _SHARED_FRAME_TIMEOUT_S

    def _match_publishers(self) -> None:
        if self._is_enabled() and self._shared_subscription is None:
            self._create_shared_subscription()
        elif self._shared_subscription and not self._is_enabled():
            self._node.destroy_subscription(self._shared_subscription)
            self._shared_subscription, self._reader = None, SharedFrameReader()
        super()._match_publishers()

    def _handle_shared_frame(self, message: SharedFrame) -> None:
        location = FrameLocation(*(getattr(message, name) for name in FrameLocation._fields))
        if (image := self._reader.read_image(location)) is None:
            return
        self._shared_receipt_s, stamp_s = time.monotonic(), to_seconds(message.header.stamp)
        # Until now, both topics carried each frame, and either may have arrived first.
        self._destroy_subscription()
        lag_s = self._decoded_stamp_s - stamp_s
        if not 0 < lag_s < _SHARED_FRAME_TIMEOUT_S:
            self._decoded_stamp_s = -math.inf
        if not 0 <= lag_s < _SHARED_FRAME_TIMEOUT_S:
            self.frame_id = message.header.frame_id
            self._on_shared_frame(Frame(stamp_s, image))

    def _handle_serialized_image(self, data: bytes) -> None:
        frame, self.frame_id = self.decode_frame(data)
        self._decoded_stamp_s = frame.stamp_s
        self._on_frame(frame)


def _get_shared_topic_name(node: FollowNode) -> str:
    return f"{node.resolve_topic_name(IMAGE.name)}/{topic_names.SHARED_FRAME_SUFFIX}"
