"""The people node in a subprocess, and the tracker's use of its tracks."""

import itertools
import math
from pathlib import Path

import pytest
from support.detection import RED, create_person_box, render_scene, write_fastestdet
from support.ros_graph import DIAGNOSTICS

from uav_follow.geometry.box import Box
from uav_follow.messages import topic_names
from uav_follow.messages.picture import Detection, Frame, PersonDetections
from uav_follow.msg import OperatorRequest
from uav_follow.ros.conversions import topics
from uav_follow.ros.conversions.detection_topics import DETECTIONS, MOVERS, TRACKS
from uav_follow.ros.conversions.primitives import to_time
from uav_follow.ros.conversions.topic import Topic
from uav_follow.srv import SelectTarget

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def model_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    return tmp_path


def create_frame_publisher(probe):
    return probe.node.create_publisher(topics.IMAGE.ros_type, topics.IMAGE.name, topics.IMAGE.publisher_qos)


def test_node_idles_without_active_subscribers_and_a_point_selects_a_tracks_box(probe, model_directory):
    write_fastestdet(model_directory)
    people = probe.start_nodes("follow", "people", "tracker", tracker="follow", detector_tiles=1)["people"]
    frames, stamps_s = create_frame_publisher(probe), itertools.count(1_800_000_000.123, 0.1)
    walk_px = itertools.cycle([*range(40, 120, 4), *range(120, 40, -4)])
    boxes, reports = probe.collect_messages(topics.BOX), probe.collect_messages(DIAGNOSTICS)

    def publish_inputs():
        image = render_scene([(create_person_box(next(walk_px)), RED)])[:, :360]
        frames.publish(topics.IMAGE.to_ros(Frame(next(stamps_s), image), "driver_camera"))

    probe.wait_until(lambda: boxes and reports.count("idle: no subscribers") > 1, on_poll=publish_inputs)
    assert frames.get_subscription_count() == 1
    libraries = Path(f"/proc/{people.pid}/maps").read_text()
    assert not [name for name in ("/cv2", "/scipy/", "/onnxruntime/") if name in libraries]

    movers, tracks = probe.collect_messages(MOVERS, convert=False), probe.collect_messages(TRACKS)
    requests = probe.collect_messages(
        Topic(topic_names.OPERATOR_REQUESTS, OperatorRequest, object, None, None), convert=False
    )
    probe.wait_until(lambda: movers and movers[-1].detections, "a mover", publish_inputs)
    assert movers[-1].header.frame_id == "driver_camera" and movers[-1].header.stamp.sec >= 1_800_000_000
    probe.wait_until(lambda: tracks and tracks[-1].detections, "a track", publish_inputs)

    def select_point():
        publish_inputs()
        probe.call_service(
            topic_names.SELECT_SERVICE,
            SelectTarget,
            x=180.0,
            y=180.0,
            is_point=True,
            stamp=to_time(tracks[-1].stamp_s),
        )

    # The stub detector's box covers empty ground, so only the track can have produced it.
    probe.wait_until(
        lambda: requests and abs(requests[-1].height - 180) < 35, "the track's box", select_point
    )
    assert requests[-1].success and not requests[-1].is_point


def test_malformed_frames_and_detections_are_reported_and_tracking_continues(probe):
    probe.start_nodes("follow", "people", detector="outside")
    reports, tracks, frames = (
        probe.collect_messages(DIAGNOSTICS),
        probe.collect_messages(TRACKS),
        create_frame_publisher(probe),
    )
    detections, stamps_s = probe.get_publisher(DETECTIONS), itertools.count(100.0, 0.1)

    def create_detections(box, stamp_s):
        return DETECTIONS.to_ros(PersonDetections(stamp_s, (Detection(box, 0.9),)), "")

    def wait_for_rejection(frame, detection, *expected_errors):
        def publish_inputs():
            frames.publish(frame)
            detections.publish(detection)

        probe.wait_until(
            lambda: reports and all(expected_error in reports[-1] for expected_error in expected_errors),
            expected_errors,
            publish_inputs,
        )

    unstamped, truncated = (topics.IMAGE.to_ros(Frame(0.0, render_scene()), "") for _ in range(2))
    truncated.height += 1
    wait_for_rejection(truncated, create_detections(Box(math.nan, 0, 5, 5), 1.0), "rows of step", "box=nan")
    wait_for_rejection(
        unstamped,
        create_detections(create_person_box(9), 0.0),
        "image_raw: the stamp is zero",
        "detections: the stamp is zero",
    )
    probe.wait_until(
        lambda: tracks and tracks[-1].detections,
        on_poll=lambda: detections.publish(create_detections(create_person_box(300), next(stamps_s))),
    )
    assert tracks[-1].detections[0].box.iou(create_person_box(300)) > 0.9
