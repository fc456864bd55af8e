"""The gimbal's messages have the frame and the fields that both autopilots require."""

import math

import pytest

from uav_follow.messages.gimbal import RELEASE_CONTROL, GimbalControlRequest, GimbalSetpoint
from uav_follow.ros.mavros import gimbal_topics


@pytest.mark.parametrize(
    ("pitch_deg", "pan_deg", "expected_wxyz"),
    [(60, 0, (math.sqrt(0.75), 0, -0.5, 0)), (0, 60, (math.sqrt(0.75), 0, 0, -0.5))],
    ids=["down", "left"],
)
def test_a_setpoint_is_forward_right_down_without_rates(pitch_deg, pan_deg, expected_wxyz):
    ros = gimbal_topics.SETPOINT.to_ros(GimbalSetpoint(7, math.radians(pitch_deg), math.radians(pan_deg)), "")
    assert (ros.q.w, ros.q.x, ros.q.y, ros.q.z) == pytest.approx(expected_wxyz)
    assert (ros.target_system, ros.target_component, ros.flags) == (7, 1, 12)
    assert all(map(math.isnan, (ros.angular_velocity_x, ros.angular_velocity_y, ros.angular_velocity_z)))


def test_a_release_leaves_the_secondary_controller_unchanged():
    request = gimbal_topics.create_control_command(GimbalControlRequest(RELEASE_CONTROL))
    assert (request.command, request.param1, request.param2, request.param3, request.param4) == (
        1001,
        -3,
        -3,
        -1,
        -1,
    )
