"""`movers`, `detections` and `tracks` as vision_msgs/Detection2DArray. This module does not load OpenCV.

`id` is the decimal track id, and empty for a detection. The message has no velocity field, and viewers
rotate the box by `bbox.center.theta`, so the velocity in px/s (right, down) is stored in the x and y of
`results[0].pose.pose.position`.
"""

from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from uav_follow.errors import MessageError
from uav_follow.geometry.box import Box
from uav_follow.messages import topic_names
from uav_follow.messages.picture import (
    Detection,
    DetectionArray,
    MotionDetections,
    PersonDetections,
    PersonTracks,
)
from uav_follow.ros.conversions.primitives import create_header, to_seconds
from uav_follow.ros.conversions.topic import Topic

# The class ids that detectors use for a person. COCO models publish the class index, which is 0.
_PERSON_CLASS_IDS = ("person", "pedestrian", "people", "0", "")
MAX_DETECTIONS = 1000
_MAX_COORDINATE_PX = 1e5


def _detection_from_ros(ros: Detection2D, is_external: bool) -> Detection:
    center = ros.bbox.center.position
    box = Box.from_center(center.x, center.y, ros.bbox.size_x, ros.bbox.size_y)
    if not all(abs(value) < _MAX_COORDINATE_PX for value in box) or min(box.w, box.h) < 0:
        values = ",".join(f"{value:g}" for value in box)
        raise MessageError(f"detection box={values}; expected pixels and a non-negative size")
    if is_external and box.area > 0 and max(box.w, box.h, center.x, center.y) <= 1:
        raise MessageError("detection box has normalized coordinates; expected pixels")
    score = max((result.hypothesis.score for result in ros.results), default=1.0)
    if not 0 <= score <= 1:
        raise MessageError(f"detection score={score:g}; expected 0 to 1")
    if is_external or not (ros.results and ros.id.isdecimal()):
        return Detection(box, score)
    velocity = ros.results[0].pose.pose.position
    return Detection(box, score, int(ros.id), (velocity.x, velocity.y))


def _is_person(ros: Detection2D) -> bool:
    best = max(ros.results, key=lambda result: result.hypothesis.score, default=None)
    return best is None or best.hypothesis.class_id.lower() in _PERSON_CLASS_IDS


def _create_topic(name: str, message_type: type[DetectionArray], class_id: str) -> Topic:
    # Only `detections` may come from a third-party node.
    is_external = message_type is PersonDetections

    def from_ros(ros: Detection2DArray) -> DetectionArray:
        if len(ros.detections) > MAX_DETECTIONS:
            raise MessageError(f"{len(ros.detections)} detections exceed the limit of {MAX_DETECTIONS}")
        entries = filter(_is_person, ros.detections) if is_external else ros.detections
        detections = tuple(_detection_from_ros(entry, is_external) for entry in entries)
        return message_type(to_seconds(ros.header.stamp), detections)

    def to_ros(message: DetectionArray, frame_id: str) -> Detection2DArray:
        ros = Detection2DArray(header=create_header(message.stamp_s, frame_id))
        for detection in message.detections:
            result = ObjectHypothesisWithPose()
            result.hypothesis.class_id, result.hypothesis.score = class_id, float(detection.score)
            velocity = result.pose.pose.position
            velocity.x, velocity.y = map(float, detection.velocity_px_s)
            entry = Detection2D(header=ros.header, results=[result], id=str(detection.track_id or ""))
            bbox = entry.bbox
            bbox.center.position.x, bbox.center.position.y = map(float, detection.box.center)
            bbox.size_x, bbox.size_y = float(detection.box.w), float(detection.box.h)
            ros.detections.append(entry)
        return ros

    return Topic(name, Detection2DArray, message_type, from_ros, to_ros)


MOVERS = _create_topic(topic_names.MOVERS, MotionDetections, "mover")
DETECTIONS = _create_topic(topic_names.DETECTIONS, PersonDetections, "person")
TRACKS = _create_topic(topic_names.TRACKS, PersonTracks, "person")
