"""Two vehicles on one network."""

import csv

import pytest
from support.ros_graph import DIAGNOSTICS

from uav_follow.geometry.pose import Pose
from uav_follow.messages import topic_names, vehicle
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros

pytestmark = pytest.mark.slow

FLIGHT_NODES = ("sim", "tracker", "geolocator", "follow_controller")
SIM_ARGUMENTS = {"width": 480, "height": 270, "fps": 10, "min_person_px": 10, "duration_s": 300}


def test_two_simulated_vehicles_have_separate_topics_frames_and_services(probe, tmp_path):
    transforms = probe.collect_messages(topics.TF)
    nodes, statuses = {}, {}
    for name, height_m in (("one", 15), ("two", 20)):
        identity = {"namespace": name, "mavros_prefix": f"/{name}/mavros", "frame_prefix": f"{name}/"}
        flight = {"scenario": "stand", "height_m": height_m, "trace": tmp_path / f"{name}.csv"}
        # Two simulators cannot share /clock, and on the wall clock PX4 would treat a pause as a lost link.
        nodes[name] = probe.start_nodes(
            "sim", *FLIGHT_NODES, autopilot="ardupilot", **identity, **flight, **SIM_ARGUMENTS
        )
        statuses[name] = probe.collect_messages(topics.STATUS.with_prefix(f"/{name}"))
    probe.wait_until(
        lambda: all(received and received[-1].engaged for received in statuses.values()), "both to follow"
    )

    assert probe.call_service("/one/follow/disengage").success
    probe.wait_until(lambda: not statuses["one"][-1].engaged)
    statuses["two"].clear()
    probe.wait_until(lambda: len(statuses["two"]) > 3)
    assert all(status.engaged for status in statuses["two"])

    received_transforms = [transform for batch in transforms for transform in batch]
    assert all(
        transform.parent[:4] == transform.child[:4] in ("one/", "two/") for transform in received_transforms
    )
    for name, started in nodes.items():
        started["sim"].terminate()
        started["sim"].wait(30)
        true_height_m = float(
            list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))[-1]["vehicle_z"]
        )
        heights_m = [
            transform.pose.position[2]
            for transform in received_transforms
            if transform.child == f"{name}/base_link"
        ]
        assert max(heights_m[-20:]) - min(heights_m[-20:]) < 1
        assert abs(true_height_m - {"one": 15, "two": 20}[name]) < 1.5


def test_vehicles_with_one_prefix_publish_no_setpoints_and_no_duplicate_frames(probe):
    stages = ("geolocator", "follow_controller")
    probe.start_nodes("follow", *stages, mount="stabilised")
    other_nodes = probe.start_nodes("follow", *stages, mount="stabilised", namespace="other")
    setpoints, transforms = (
        probe.collect_messages(mavros.SETPOINT.with_prefix("/mavros")),
        probe.collect_messages(topics.TF),
    )
    reports = probe.collect_messages(DIAGNOSTICS)

    def publish_telemetry():
        now_s = probe.node.get_clock().now().nanoseconds * 1e-9
        for topic, message in (
            (mavros.STATE, vehicle.AutopilotState(connected=True, armed=False, mode="POSCTL")),
            (mavros.POSE, vehicle.VehiclePose(now_s, Pose.from_euler((0, 0, 15)))),
            (mavros.VELOCITY, vehicle.VehicleVelocity(now_s, Pose.from_euler((0, 0, 0)).position)),
        ):
            probe.get_publisher(topic.with_prefix("/mavros")).publish(topic.to_ros(message, ""))

    expected_warnings = [
        "/other also commands /mavros/setpoint_raw/local; give each vehicle its own mavros_prefix",
        "/uav_follow also commands",
        "TF broadcast disabled: conflict with /uav_follow",
    ]
    probe.wait_until(
        lambda: all(any(text in report for report in reports) for text in expected_warnings),
        on_poll=publish_telemetry,
    )
    setpoints.clear()
    transforms.clear()
    probe.wait_until(lambda: len(transforms) > 20, on_poll=publish_telemetry)
    stamps_s = [
        transform.stamp_s for batch in transforms for transform in batch if transform.child == "base_link"
    ]
    assert len(set(stamps_s)) == len(stamps_s)
    assert not setpoints
    assert expected_warnings[0] == probe.call_service(topic_names.ENGAGE_SERVICE).message

    other_nodes["follow_controller"].terminate()
    probe.wait_until(
        lambda: setpoints, "PX4's stream once the other controller has exited", publish_telemetry
    )
