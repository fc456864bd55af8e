"""The depth node."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from uav_follow.depth.parameters import DepthParameters
from uav_follow.errors import InputError
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.ros.base.node import HOUSEKEEPING_PERIOD_S, StageNode, run_node

if TYPE_CHECKING:
    from uav_follow.depth.stage import DepthInput, DepthOutput  # noqa: F401

# The tracker and the controller have priority on a loaded machine.
_NICENESS = 15


class DepthNode(StageNode["DepthInput", "DepthOutput"]):
    """Runs the depth stage. Without a model it has no topics, so the controller sees that depth is off."""

    def __init__(self) -> None:
        super().__init__("depth")
        parameters = self.get_parameter_set(DepthParameters)
        if parameters.unavailable_reason:
            self.route_messages(
                [
                    Diagnostic(
                        DiagnosticLevel.OK if parameters.is_off else DiagnosticLevel.WARN,
                        f"depth is off: {parameters.unavailable_reason}",
                    )
                ]
            )
            return
        try:
            self._start_stage(parameters)
        except InputError as error:
            self.route_messages([Diagnostic(DiagnosticLevel.WARN, f"depth is off: {error}")])

    def _start_stage(self, parameters: DepthParameters) -> None:
        # These imports load OpenCV and ONNX Runtime, whose memory a node without a model does not need.
        from uav_follow.depth.model import DepthModel
        from uav_follow.depth.stage import DepthStage
        from uav_follow.messages.depth import DepthFit, DepthImage
        from uav_follow.ros.base.image_transport import ImageSubscriber
        from uav_follow.ros.conversions import topics

        stage = DepthStage(DepthModel(parameters), parameters.depth_rate_hz)
        frames = ImageSubscriber(self, self.handle_message, is_enabled=lambda: stage.is_active)
        image_publisher = self.create_topic_publisher(topics.DEPTH_IMAGE)
        info_publisher = self.create_topic_publisher(
            replace(topics.CAMERA_INFO, name=topic_names.DEPTH_CAMERA_INFO)
        )
        fit_publisher = self.create_topic_publisher(topics.DEPTH_FIT)

        def publish_image(depth: DepthImage) -> None:
            image = topics.DEPTH_IMAGE.to_ros(depth, frames.frame_id)
            info = topics.CAMERA_INFO.to_ros(depth.camera, "")
            info.header = image.header
            info_publisher.publish(info)
            image_publisher.publish(image)

        def update_image_demand() -> None:
            stage.is_image_requested = image_publisher.get_subscription_count() > 0

        self.add_route(
            DepthFit, lambda fit: fit_publisher.publish(topics.DEPTH_FIT.to_ros(fit, frames.frame_id))
        )
        self.add_route(DepthImage, publish_image)
        self.attach_stage(stage, [topics.CAMERA_INFO, topics.ESTIMATE])
        self.create_steady_timer(HOUSEKEEPING_PERIOD_S, update_image_demand)


def main() -> int:
    os.nice(_NICENESS)
    return run_node(DepthNode)
