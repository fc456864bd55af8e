"""The camera node, with a file source and with a third-party driver."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from uav_follow.messages.picture import Frame
from uav_follow.ros.conversions import qos, topics

pytestmark = pytest.mark.slow


def test_configured_lens_is_published_and_best_effort_images_are_reported(probe, capfd):
    image_topic = replace(topics.IMAGE, name="/front/image", publisher_qos=qos.LATEST_BEST_EFFORT)
    probe.start_nodes("follow", "camera", "tracker", image_topic=image_topic.name, horizontal_fov_deg=90)
    cameras = probe.collect_messages(replace(topics.CAMERA_INFO, name="camera/calibration"))
    message = image_topic.to_ros(Frame(1.0, np.zeros((48, 64, 3), np.uint8)), "front")
    publisher = probe.node.create_publisher(image_topic.ros_type, image_topic.name, image_topic.publisher_qos)
    probe.wait_until(lambda: cameras, "CameraInfo", lambda: publisher.publish(message))
    assert (cameras[-1].width, cameras[-1].fx) == (64, pytest.approx(32))
    probe.wait_until(lambda: "DEFAULT_PROFILES_FILE=" in capfd.readouterr().err, "the DDS profile warning")


def test_camera_node_publishes_each_frame_with_its_calibration(probe, tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    cv2.imwrite(str(tmp_path / "1.png"), image)
    images, infos = (
        probe.collect_messages(topics.IMAGE, convert=False),
        probe.collect_messages(topics.CAMERA_INFO, convert=False),
    )
    probe.start_nodes("follow", "camera", source=tmp_path, loop=True, fps=10, horizontal_fov_deg=90)
    probe.wait_until(lambda: images and any(info.header == images[-1].header for info in infos))
    assert bytes(images[-1].data) == image.tobytes()
    assert images[-1].header.frame_id == "camera_optical_frame"
    assert infos[-1].k[0] == pytest.approx(160)


@pytest.mark.parametrize(
    ("argument", "expected_error"),
    [
        ("source:=/dev/video97", "there is no camera /dev/video97"),
        (f"calibration_file:={__file__}", "calibration file"),
    ],
    ids=["camera", "calibration"],
)
def test_invalid_camera_ends_the_graph_with_one_error_line(probe, argument, expected_error):
    command = probe.start_command("run", "follow", argument)
    output = command.communicate()[0]
    (line,) = [line for line in output.splitlines() if line.startswith("uav-follow:")]
    assert expected_error in line
    assert command.returncode == 2
    assert "Traceback" not in output
