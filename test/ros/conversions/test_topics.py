"""Round trips and validation of the topic conversions."""

import dataclasses

import numpy as np
import pytest
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import CameraInfo

from uav_follow.errors import InputError, MessageError
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages import vehicle
from uav_follow.messages.estimate import Calibration, CameraCoupling, PoseSource, TargetEstimate, TargetFix
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import GroundMotion, TargetBox, TrackState
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.ros.conversions import topics
from uav_follow.ros.conversions.primitives import to_seconds, to_time
from uav_follow.ros.mavros import topics as mavros

POSE = Pose.from_euler((1, 2, 3), 0.1, 0.2, 0.3)
XYZ = np.array([4.0, 5.0, 6.0])
ESTIMATE = TargetEstimate(
    1.5, 2, TrackState.OCCLUDED, 0.25, True, Reason(ReasonCode.GIMBAL_FAILED, "reason"), XYZ, -XYZ,
    np.arange(36.0).reshape(6, 6), 0.5, 1.7, 60.0,
    POSE, CameraCoupling.NORTH, 6.5, POSE.inverse(), 5.5, PoseSource.SIMULATED,
    Calibration(1.25, -0.5, np.eye(2), 2.0, 1 + 2j, "warning", "values", 0.25, -0.125),
)  # fmt: skip
ROUND_TRIP_CASES = [
    (
        topics.BOX,
        TargetBox(
            1.5,
            Box(1, 2, 3, 4),
            0.5,
            TrackState.TRACKING,
            7,
            640,
            480,
            GroundMotion(1.25, (1, 2), (3, 4), ((1, 2, 3, 4),) * 4),
        ),
    ),
    (topics.BOX, TargetBox(1.5, None, 0.0, TrackState.LOST, 7, 640, 480)),
    (topics.ESTIMATE, ESTIMATE),
    (topics.FIX, TargetFix(1.5, 47.0, 8.0, 500.0, np.diag(XYZ))),
    (
        topics.STATUS,
        FollowStatus(
            1.5,
            FollowState.HOLDING,
            (Reason(ReasonCode.TARGET_LOST, "reason"), Reason(ReasonCode.DEPTH_OFF, "warning")),
            True,
            True,
            True,
        ),
    ),
    (topics.CAMERA_INFO, CameraModel(640, 480, 500, 510, 320, 240, "equidistant", (0.1, 0.2, 0.3, 0.4))),
    (mavros.STATE, vehicle.AutopilotState(True, False, "GUIDED")),
    (mavros.STATE, vehicle.AutopilotState(True, True, "AUTO.RTL", is_in_failsafe=True)),
    (mavros.ATTITUDE, vehicle.VehicleAttitude(1.5)),
    (mavros.TIMESYNC, vehicle.TimesyncStatus(1.5, 0.25)),
    (mavros.POSE, vehicle.VehiclePose(1.5, POSE)),
    (mavros.VELOCITY, vehicle.VehicleVelocity(1.5, XYZ)),
    (mavros.FIX, vehicle.GlobalFix(1.5, False, 47.0, 8.0, 500.0)),
    (mavros.FIX, vehicle.GlobalFix(1.5, True, 47.0, 8.0, 500.0, 0.5, 2.0)),
    (mavros.HOME, vehicle.Home(XYZ, 47.0, 8.0, 500.0)),
    (mavros.LANDED, vehicle.LandedState(vehicle.MavLandedState.TAKEOFF)),
    (mavros.BATTERY, vehicle.Battery(0.5, 15.5)),
    (mavros.RC, vehicle.RcChannels((1000, 1500))),
    (mavros.RELATIVE_ALTITUDE, vehicle.RelativeAltitude(15.0)),
    (mavros.GROUND_RANGE, vehicle.GroundRange(5.0, 0.5, 40.0)),
    (mavros.GIMBAL, vehicle.GimbalAttitude(1.5, (0.1, 0.2, 0.3, 0.4), 16, 2)),
    (mavros.SETPOINT, vehicle.Setpoint(1.5, XYZ, -XYZ, 0.5, 0.25, 448)),
    (mavros.STATUS_TEXT, vehicle.StatusText(4, "reason")),
]


def assert_fields_equal(received, sent):
    if dataclasses.is_dataclass(sent):
        for field in dataclasses.fields(sent):
            assert_fields_equal(getattr(received, field.name), getattr(sent, field.name))
    elif isinstance(sent, np.ndarray):
        np.testing.assert_allclose(received, sent, atol=1e-12)
    else:
        assert received == sent


@pytest.mark.parametrize(
    ("topic", "message"), ROUND_TRIP_CASES, ids=[topic.name for topic, _ in ROUND_TRIP_CASES]
)
def test_every_field_survives_a_round_trip(topic, message):
    serialized = serialize_message(topic.to_ros(message, "map"))
    assert_fields_equal(topic.from_ros(deserialize_message(serialized, topic.ros_type)), message)


@given(st.integers(0, 2**31 - 1), st.integers(0, 999_999_999))
def test_stamp_round_trip_is_exact_to_the_nanosecond(sec, nanosec):
    assert to_time(to_seconds(Time(sec=sec, nanosec=nanosec))) == Time(sec=sec, nanosec=nanosec)


def test_zero_quaternion_is_rejected():
    message = PoseStamped()
    message.pose.orientation.w = 0.0
    with pytest.raises(MessageError, match="quaternion"):
        mavros.POSE.from_ros(message)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e300])
def test_implausible_value_is_rejected_with_its_field_name(value):
    velocity = mavros.VELOCITY.to_ros(vehicle.VehicleVelocity(1.0, np.array([0, value, 0])), "")
    with pytest.raises(MessageError, match=f"velocity={value:g}".replace("+", ".")):
        mavros.VELOCITY.from_ros(velocity)
    with pytest.raises(MessageError, match="box="):
        topics.BOX.from_ros(topics.BOX.ros_type(state="tracking", has_box=True, x=value))


def test_uncalibrated_camera_is_rejected():
    with pytest.raises(InputError, match="not calibrated"):
        topics.CAMERA_INFO.from_ros(CameraInfo(width=640, height=480))


def test_camera_info_of_a_rectified_image_has_no_distortion():
    info = topics.CAMERA_INFO.to_ros(CameraModel(640, 480, 500, 510, 320, 240, "equidistant", (0.1,) * 4), "")
    info.p[0] = 450
    assert topics.RECTIFIED_CAMERA_INFO.from_ros(info) == CameraModel(640, 480, 450, 510, 320, 240)


def test_camera_info_with_the_matrix_of_another_image_size_is_rejected():
    with pytest.raises(MessageError, match="320 x 180"):
        topics.CAMERA_INFO.from_ros(topics.CAMERA_INFO.to_ros(CameraModel(1280, 720, 200, 200, 160, 90), ""))
