"""The geolocator node in a subprocess."""

import numpy as np
import pytest
from support.ros_graph import DIAGNOSTICS

from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages import vehicle
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.primitives import to_time
from uav_follow.ros.mavros import topics as mavros

pytestmark = pytest.mark.slow


def test_box_yields_enu_gps_and_tf_and_a_timed_out_input_is_reported(probe):
    probe.start_nodes("follow", "geolocator", mount="stabilised", camera_pitch_deg=90, frame_prefix="one/")
    estimates, fixes = (
        probe.collect_messages(topics.ESTIMATE, convert=False),
        probe.collect_messages(topics.FIX),
    )
    transforms, statics, reports = map(probe.collect_messages, (topics.TF, topics.TF_STATIC, DIAGNOSTICS))

    def publish_message(topic, message):
        probe.get_publisher(topic).publish(topic.to_ros(message, ""))

    def publish_inputs(with_gps=True):
        now_s = probe.node.get_clock().now().nanoseconds * 1e-9
        publish_message(topics.CAMERA_INFO, CameraModel.from_field_of_view(640, 480, 90))
        # The ground is 10 m below the local origin, and the camera 30 m above it, with north up.
        publish_message(
            mavros.HOME.with_prefix("/mavros"), vehicle.Home(np.array([0.0, 0.0, -10.0]), 47.0, 8.0, 500.0)
        )
        publish_message(
            mavros.POSE.with_prefix("/mavros"),
            vehicle.VehiclePose(now_s, Pose.from_euler((5, 0, 20), yaw_rad=np.pi / 2)),
        )
        if with_gps:
            publish_message(
                mavros.FIX.with_prefix("/mavros"), vehicle.GlobalFix(now_s, True, 47.0, 8.0, 530.0)
            )
        box = topics.BOX.ros_type(
            state="tracking", confidence=1.0, has_box=True, image_width=640, image_height=480
        )
        box.header.stamp, box.x, box.y, box.width, box.height = to_time(now_s), 317.0, 173.0, 6.0, 6.0
        probe.get_publisher(topics.BOX).publish(box)

    outputs = (estimates, transforms, statics, reports)
    probe.wait_until(lambda: len(fixes) > 10 and all(outputs) and estimates[-1].valid, on_poll=publish_inputs)
    position = estimates[-1].position
    assert (position.x, position.y, position.z) == pytest.approx((5, 5.8, -10), abs=0.6)
    assert estimates[-1].header.frame_id == "one/map"
    assert fixes[-1].latitude_deg == pytest.approx(47 + position.y / 111_180, abs=1e-6)
    links = {(link.parent, link.child) for batch in transforms + statics for link in batch}
    assert links >= {
        ("one/map", "one/base_link"),
        ("one/base_link", "one/camera_link"),
        ("one/camera_link", "one/camera_optical_frame"),
        ("one/map", "one/target"),
    }
    timeout_warning = "/mavros/global_position/global timed out: its publisher sends no messages"
    probe.wait_until(
        lambda: timeout_warning in reports[-1] and "local_position/pose" not in reports[-1],
        on_poll=lambda: publish_inputs(with_gps=False),
    )


def test_incompatible_publisher_qos_is_reported(probe):
    probe.start_nodes("follow", "geolocator")
    probe.node.create_publisher(topics.BOX.ros_type, topics.BOX.name, qos.SENSOR_DATA)
    reports = probe.collect_messages(DIAGNOSTICS)
    probe.wait_until(
        lambda: reports and "target/box timed out: its publisher's QoS is incompatible" in reports[-1]
    )
