"""The people node. It is a separate process, so that detection never delays the target's box."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from uav_follow.detection.parameters import EXTERNAL_DETECTOR, PeopleParameters
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.picture import DetectionArray
from uav_follow.ros.base.node import HOUSEKEEPING_PERIOD_S, StageNode, run_node
from uav_follow.ros.conversions.detection_topics import DETECTIONS, MOVERS, TRACKS
from uav_follow.ros.conversions.topic import Topic

if TYPE_CHECKING:
    from uav_follow.detection.stage import PeopleInput, PeopleOutput, PeopleStage  # noqa: F401

# The tracker and the controller have priority on a loaded machine.
_NICENESS = 10


class PeopleNode(StageNode["PeopleInput", "PeopleOutput"]):
    """Runs the detection stage on demand: it computes only the outputs that have an active subscriber."""

    def __init__(self) -> None:
        super().__init__("people")
        self._people_parameters = self.get_parameter_set(PeopleParameters)
        self._people_stage: PeopleStage | None = None
        self._input_topics = [DETECTIONS] if self._people_parameters.detector == EXTERNAL_DETECTOR else []
        self._output_topics = [
            topic for topic in (MOVERS, TRACKS, DETECTIONS) if topic not in self._input_topics
        ]
        for topic in self._output_topics:
            self.add_route(
                topic.message_type,
                partial(self._publish_detections, topic, self.create_topic_publisher(topic)),
            )
        self.route_messages([Diagnostic(DiagnosticLevel.OK, "idle: no subscribers")])
        self.create_steady_timer(HOUSEKEEPING_PERIOD_S, self._update_demand)

    def _update_demand(self) -> None:
        requested_types = {
            topic.message_type for topic in self._output_topics if self._has_active_subscriber(topic)
        }
        if requested_types and self._people_stage is None:
            self._people_stage = self._start_stage()
        if self._people_stage:
            self._people_stage.set_requested_outputs(requested_types)

    def _start_stage(self) -> "PeopleStage":
        # These imports load OpenCV and SciPy, which are most of this node's memory.
        from uav_follow.detection.stage import PeopleStage
        from uav_follow.ros.base.image_transport import ImageSubscriber

        stage = PeopleStage(self._people_parameters)
        # An external detector's detections are not republished.
        discarded_types = [topic.message_type for topic in self._input_topics]
        self.attach_stage(stage, self._input_topics, discarded_types)
        self._images = ImageSubscriber(self, self.handle_message, lambda: stage.needs_frames)
        return stage

    def _publish_detections(self, topic: Topic, publisher: Any, detections: DetectionArray) -> None:
        publisher.publish(topic.to_ros(detections, self._images.frame_id))

    def _has_active_subscriber(self, topic: Topic) -> bool:
        subscriber_count = int(self.count_subscribers(self.resolve_topic_name(topic.name)))
        if topic is DETECTIONS:
            return subscriber_count > 0
        passive_name = self.resolve_topic_name(topic_names.PASSIVE_SUBSCRIBERS)
        return subscriber_count > int(self.count_subscribers(passive_name))


def main() -> int:
    os.nice(_NICENESS)
    return run_node(PeopleNode)
