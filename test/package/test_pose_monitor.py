"""The estimator reset detector gives the same result with a measured and with a differenced velocity."""

import pytest

from uav_follow.geometry.pose import Pose
from uav_follow.pose_monitor import EstimatorResetDetector

PERIOD_S, SPEED_MPS = 0.1, 8.0


@pytest.mark.parametrize("measured_velocity_enu", [None, [SPEED_MPS, 0.0, 0.0]])
@pytest.mark.parametrize(("north_m", "up_m", "yaw_rad"), [(2, 0, 0), (0, -3, 0), (0, 0, 1)])
def test_a_reset_at_speed_is_detected_once_with_its_offset(measured_velocity_enu, north_m, up_m, yaw_rad):
    detector, resets = EstimatorResetDetector(max_gap_s=1.0), {}
    for index in range(10):
        weight = index >= 5
        position = (SPEED_MPS * PERIOD_S * index, weight * north_m, weight * up_m)
        pose = Pose.from_euler(position, yaw_rad=weight * yaw_rad)
        if reset := detector.detect_reset(pose, PERIOD_S, measured_velocity_enu=measured_velocity_enu):
            resets[index] = tuple(reset)
    assert resets == {5: pytest.approx((1j * north_m, up_m, yaw_rad))}


def test_poses_more_than_max_gap_s_apart_are_not_compared():
    detector = EstimatorResetDetector(max_gap_s=1.0)
    for east_m in (0, 50):
        assert detector.detect_reset(Pose.from_euler((east_m, 0, 0)), 1.1, 1.1, [0.0, 0.0, 0.0]) is None
