"""Conversion and validation of Detection2DArray."""

import math

import pytest
from support.detection import create_person_box

from uav_follow.errors import MessageError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Detection, MotionDetections, PersonDetections
from uav_follow.ros.conversions.detection_topics import DETECTIONS, MAX_DETECTIONS, MOVERS


def test_detections_survive_a_round_trip():
    movers = MotionDetections(12.5, (Detection(Box(1, 2, 3, 4), 0.5, 7, (-3.0, 2.0)),))
    assert MOVERS.from_ros(MOVERS.to_ros(movers, "camera")) == movers


def test_only_person_classes_of_an_external_detector_are_kept():
    ros = DETECTIONS.to_ros(
        PersonDetections(1.0, tuple(Detection(create_person_box(x), 0.9) for x in range(4))), ""
    )
    for detection, name in zip(ros.detections, ("Person", "car", "0", "2"), strict=True):
        detection.results[0].hypothesis.class_id = name
    assert [detection.box.x for detection in DETECTIONS.from_ros(ros).detections] == [0, 2]


@pytest.mark.parametrize(
    ("detections", "expected_error"),
    [
        ([Detection(Box(math.nan, 0, 5, 5), 0.9)], "detection box="),
        ([Detection(Box(0, 0, -5, 5), 0.9)], "detection box="),
        ([Detection(Box(0.4, 0.4, 0.05, 0.2), 0.9)], "normalized"),
        ([Detection(create_person_box(0), 90.0)], "score=90"),
        ([Detection(create_person_box(0), 0.9)] * (MAX_DETECTIONS + 1), "limit of 1000"),
    ],
)
def test_malformed_detections_are_rejected(detections, expected_error):
    with pytest.raises(MessageError, match=expected_error):
        DETECTIONS.from_ros(DETECTIONS.to_ros(PersonDetections(1.0, tuple(detections)), ""))
