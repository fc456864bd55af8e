"""The depth node in a subprocess."""

import itertools
import math
import signal
from pathlib import Path

import pytest
from support.depth import CAMERA, create_estimate, create_ground_image, create_view_pose, write_stub_model
from support.ros_graph import DIAGNOSTICS

from uav_follow.messages.picture import Frame
from uav_follow.messages.reasons import ReasonCode
from uav_follow.ros.conversions import topics

pytestmark = pytest.mark.slow


def count_image_subscribers(probe):
    return probe.node.count_subscribers(probe.node.resolve_topic_name(topics.IMAGE.name))


def test_node_without_a_model_subscribes_to_nothing_and_reports_depth_off(probe, tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    depth = probe.start_nodes("follow", "depth", "follow_controller", depth_model="missing.onnx")["depth"]
    reports, statuses = probe.collect_messages(DIAGNOSTICS), probe.collect_messages(topics.STATUS)
    probe.wait_until(lambda: statuses and any(report.startswith("depth is off") for report in reports))
    assert ReasonCode.DEPTH_OFF in statuses[-1].reason_codes
    assert count_image_subscribers(probe) == 0
    libraries = Path(f"/proc/{depth.pid}/maps").read_text()
    assert not [name for name in ("/cv2", "/onnxruntime/") if name in libraries]


def test_node_subscribes_on_demand_and_publishes_meters_with_the_frames_header(probe, tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    write_stub_model(tmp_path / "midas/model-small.onnx")
    probe.start_nodes("follow", "depth")
    reports, fits = probe.collect_messages(DIAGNOSTICS), probe.collect_messages(topics.DEPTH_FIT)
    frames = probe.node.create_publisher(topics.IMAGE.ros_type, topics.IMAGE.name, topics.IMAGE.publisher_qos)
    stamps_s = itertools.count(1_800_000_000.123, 0.05)

    def publish_inputs(tracking=False):
        stamp_s = next(stamps_s)
        frames.publish(topics.IMAGE.to_ros(Frame(stamp_s, create_ground_image()), "driver_camera"))
        for topic, message in [
            (topics.CAMERA_INFO, CAMERA),
            (topics.ESTIMATE, create_estimate(stamp_s, create_view_pose(), tracking)),
        ]:
            probe.get_publisher(topic).publish(topic.to_ros(message, ""))

    probe.wait_until(lambda: reports and reports[-1].startswith("idle"), on_poll=publish_inputs)
    assert (count_image_subscribers(probe), fits) == (0, [])
    probe.wait_until(lambda: fits, on_poll=lambda: publish_inputs(tracking=True))
    assert (fits[0].problem, fits[0].selection) == ("", 1) and fits[0].quality > 0.99
    probe.wait_until(lambda: count_image_subscribers(probe) == 0, on_poll=publish_inputs)

    images = probe.collect_messages(topics.DEPTH_IMAGE, convert=False)
    uncalibrated = topics.CAMERA_INFO.to_ros(CAMERA, "")
    uncalibrated.k = [0.0] * 9
    truncated = topics.IMAGE.to_ros(Frame(0.0, create_ground_image()), "")
    truncated.height += 1

    def publish_malformed_inputs():
        frames.publish(truncated)
        probe.get_publisher(topics.CAMERA_INFO).publish(uncalibrated)

    expected_errors = ("bad message on /uav_follow/camera/camera_info", "rows of step")
    probe.wait_until(
        lambda: all(expected_error in reports[-1] for expected_error in expected_errors),
        expected_errors,
        publish_malformed_inputs,
    )
    probe.wait_until(lambda: images, on_poll=publish_inputs)
    assert (images[0].encoding, images[0].header.frame_id) == ("32FC1", "driver_camera")
    assert topics.DEPTH_IMAGE.from_ros(images[0])[90, 160] == pytest.approx(15 * math.sqrt(2), rel=0.01)


def test_suspended_depth_node_does_not_block_the_tracker(probe, tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    write_stub_model(tmp_path / "midas/model-small.onnx")
    depth = probe.start_nodes("follow", "depth", "tracker")["depth"]
    boxes, _ = probe.collect_messages(topics.BOX), probe.collect_messages(topics.DEPTH_IMAGE)
    frames, stamps_s = probe.get_publisher(topics.IMAGE), itertools.count(100.0, 0.05)
    probe.wait_until(lambda: frames.get_subscription_count() == 2)
    depth.send_signal(signal.SIGSTOP)
    try:
        probe.wait_until(
            lambda: len(boxes) >= 20,
            on_poll=lambda: frames.publish(
                topics.IMAGE.to_ros(Frame(next(stamps_s), create_ground_image()), "")
            ),
        )
    finally:
        depth.send_signal(signal.SIGCONT)
