"""The tracker node in a subprocess."""

import dataclasses
import itertools

import cv2
import numpy as np
import pytest
from builtin_interfaces.msg import Time
from support.ros_graph import DIAGNOSTICS

from uav_follow.messages import topic_names
from uav_follow.messages.picture import Frame, TrackState
from uav_follow.msg import OperatorRequest
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.primitives import to_seconds
from uav_follow.srv import SelectTarget

pytestmark = pytest.mark.slow

PERSON_BOX = {"x": 150.0, "y": 90.0, "width": 20.0, "height": 50.0}


def create_image():
    image = cv2.resize(np.random.default_rng(0).integers(60, 140, (30, 40, 3), np.uint8), (320, 240))
    image[90:115, 150:170], image[115:140, 150:170] = (30, 30, 220), (200, 80, 20)
    return image


class StubCameraDriver:
    """Publishes frames as a third-party camera driver would."""

    def __init__(self, probe, topic=topics.IMAGE):
        self._publisher = probe.get_publisher(topic)
        self._nanoseconds = itertools.count(1_800_000_000_000_000_001, 33_333_333)
        self.stamps = []

    def publish_frame(self, **fields):
        message = topics.IMAGE.to_ros(Frame(0.0, create_image()), "driver_camera")
        sec, nanosec = divmod(next(self._nanoseconds), 10**9)
        message.header.stamp = Time(sec=sec, nanosec=nanosec)
        for name, value in fields.items():
            setattr(message, name, value)
        self.stamps.append(message.header.stamp)
        self._publisher.publish(message)


@pytest.mark.parametrize("driver_qos", [qos.LATEST, qos.SENSOR_DATA], ids=["reliable", "best effort"])
def test_boxes_carry_the_header_of_a_third_party_drivers_frames(probe, driver_qos):
    probe.start_nodes("follow", "tracker", image_topic="/front/image")
    boxes = probe.collect_messages(topics.BOX, convert=False)
    driver = StubCameraDriver(
        probe, dataclasses.replace(topics.IMAGE, name="/front/image", publisher_qos=driver_qos)
    )
    probe.wait_until(lambda: boxes, on_poll=driver.publish_frame)
    assert (boxes[0].state, boxes[0].has_box) == ("idle", False)

    assert probe.call_service(topic_names.SELECT_SERVICE, SelectTarget, **PERSON_BOX).success
    probe.wait_until(lambda: boxes[-1].has_box, on_poll=driver.publish_frame)
    box = boxes[-1]
    assert (box.x, box.y, box.width, box.height) == pytest.approx(tuple(PERSON_BOX.values()), abs=4)
    assert (box.state, box.header.frame_id) == ("tracking", "driver_camera")
    assert box.header.stamp in driver.stamps

    assert probe.call_service(topic_names.CLEAR_SERVICE).success
    probe.wait_until(lambda: boxes[-1].state == "idle", on_poll=driver.publish_frame)


def test_invalid_selections_and_images_are_rejected_and_tracking_continues(probe):
    probe.start_nodes("follow", "tracker")
    boxes, reports = probe.collect_messages(topics.BOX), probe.collect_messages(DIAGNOSTICS)
    assert "no frame" in probe.call_service(topic_names.SELECT_SERVICE, SelectTarget, **PERSON_BOX).message
    driver = StubCameraDriver(probe)
    probe.wait_until(lambda: boxes, on_poll=driver.publish_frame)
    for overrides, expected_error in [
        ({"width": 0.0}, "is empty"),
        ({"x": 900.0}, "320 x 240"),
        ({"y": float("nan")}, "finite"),
        ({"stamp": Time(sec=5)}, "last 2 s"),
    ]:
        reply = probe.call_service(topic_names.SELECT_SERVICE, SelectTarget, **PERSON_BOX | overrides)
        assert not reply.success
        assert expected_error in reply.message
    probe.wait_until(
        lambda: any("step of 7" in text for text in reports), on_poll=lambda: driver.publish_frame(step=7)
    )
    assert probe.call_service(
        topic_names.SELECT_SERVICE, SelectTarget, x=160.0, y=115.0, is_point=True
    ).success
    probe.wait_until(lambda: boxes[-1].state is TrackState.TRACKING, on_poll=driver.publish_frame)


def test_frames_are_tracked_while_a_tap_is_searched(probe):
    probe.start_nodes("follow", "tracker")
    boxes, requests = probe.collect_messages(topics.BOX, convert=False), []
    probe.node.create_subscription(
        OperatorRequest, topic_names.OPERATOR_REQUESTS, requests.append, qos.DEFAULT
    )
    driver = StubCameraDriver(probe)
    client = probe.node.create_client(SelectTarget, topic_names.SELECT_SERVICE)
    probe.wait_until(lambda: boxes and client.service_is_ready(), on_poll=driver.publish_frame)
    probe.wait_until(
        lambda: requests, "the request log", on_poll=lambda: probe.call_service(topic_names.CLEAR_SERVICE)
    )
    assert probe.call_service(topic_names.SELECT_SERVICE, SelectTarget, **PERSON_BOX).success
    future = client.call_async(SelectTarget.Request(x=160.0, y=115.0, is_point=True, tolerance_px=20.0))
    while not future.done():
        driver.publish_frame()
        probe.spin(0.005)
    assert future.result().success
    probe.wait_until(lambda: [request.action for request in requests].count("select") == 2, "the logged tap")
    # The header has the stamp of the last frame that was tracked before the selection took effect.
    # The selection's own stamp is that of the tapped frame, or 0 if that frame has left the buffer.
    assert to_seconds(requests[-1].header.stamp) > to_seconds(requests[-1].stamp)
