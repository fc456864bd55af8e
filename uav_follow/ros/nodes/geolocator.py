"""The geolocator node."""

from collections.abc import Iterable

from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.stage import Geolocator, GeolocatorInput, GeolocatorOutput
from uav_follow.messages.estimate import Transform
from uav_follow.ros.base.node import StageNode, run_node
from uav_follow.ros.bringup.node_parameters import GraphArguments
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros


class GeolocatorNode(StageNode[GeolocatorInput, GeolocatorOutput]):
    """Runs the geolocator, and broadcasts its transforms."""

    def __init__(self) -> None:
        super().__init__("geolocator")
        parameters = self.get_parameter_set(GeolocatorParameters)
        self.advertise_topic(topics.ESTIMATE, parameters.frame_prefix + "map")
        self.advertise_topic(topics.FIX, parameters.frame_prefix + "target")
        self._tf_publisher = self.create_topic_publisher(topics.TF)
        self._static_tf_publisher = self.create_topic_publisher(topics.TF_STATIC)
        self._pending_transforms: list[Transform] = []
        self.add_route(Transform, self._pending_transforms.append)
        # Among the vehicles of one network, the unprefixed frame names belong to the default namespace.
        self._has_unique_frame_names = (
            bool(parameters.frame_prefix) or self.get_namespace() == GraphArguments().namespace
        )
        self._conflicting_namespace: str | None = None
        self.attach_stage(
            Geolocator(parameters),
            [
                *mavros.get_telemetry_topics(self),
                topics.CAMERA_INFO,
                topics.BOX,
                topics.DEPTH_FIT,
                topics.AUTOPILOT_PARAMETERS,
            ],
        )
        # With any other mount, the stage computes every transform that it needs.
        if parameters.mount == "tf":
            self.subscribe_topic(topics.TF_STATIC, self._handle_transforms)
            self.subscribe_topic(topics.TF, self._handle_transforms)

    def handle_timer(self) -> None:
        if not self._has_unique_frame_names:
            self._conflicting_namespace = self.find_conflicting_namespace(topics.TF.name)
        super().handle_timer()

    def route_messages(self, messages: Iterable[object]) -> None:
        super().route_messages(messages)
        if self._pending_transforms:
            self._broadcast_transforms(self._pending_transforms)
            self._pending_transforms.clear()

    def _handle_transforms(self, transforms: list[Transform]) -> None:
        for transform in transforms:
            self.handle_message(transform)

    def _broadcast_transforms(self, transforms: list[Transform]) -> None:
        """Publish one message per topic: a late /tf_static subscriber gets only a publisher's last one."""
        if namespace := self._conflicting_namespace:
            self.diagnostics.report_warning(
                f"TF broadcast disabled: conflict with {namespace}; set a unique frame_prefix"
            )
            return
        for publisher, is_static in ((self._tf_publisher, False), (self._static_tf_publisher, True)):
            batch = [transform for transform in transforms if transform.is_static == is_static]
            # The conversion is slow, and only /tf_static is kept for later subscribers.
            if batch and (is_static or publisher.get_subscription_count()):
                publisher.publish(topics.TF.to_ros(batch, ""))


def main() -> int:
    return run_node(GeolocatorNode)
