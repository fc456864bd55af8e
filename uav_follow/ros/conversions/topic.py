"""The description of one topic: its name, types, conversions and QoS."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from rclpy.qos import QoSProfile

from uav_follow.ros.conversions import qos


@dataclass(frozen=True)
class Topic:
    """Binds a stage message type to a ROS topic."""

    name: str
    ros_type: type
    # The dataclass in `uav_follow.messages`.
    message_type: type
    # Raises MessageError for a malformed message.
    from_ros: Callable[[Any], Any]
    # The second argument is the header's frame id.
    to_ros: Callable[[Any, str], Any]
    publisher_qos: QoSProfile = field(default_factory=lambda: qos.DEFAULT)
    subscriber_qos: QoSProfile = field(default_factory=lambda: qos.DEFAULT)
    # A longer gap between messages is reported. Infinity requires only one message, and None requires none.
    timeout_s: float | None = None
    # Selects the ROS messages to deliver, on a topic that has several sources.
    message_filter: Callable[[Any], bool] = field(default=lambda ros: True)
    # Whether the messages rarely differ apart from their header's stamp, which `from_ros` ignores.
    is_constant: bool = False

    def with_prefix(self, prefix: str) -> "Topic":
        """Return a copy named PREFIX/NAME."""
        return replace(self, name=f"{prefix}/{self.name}")
