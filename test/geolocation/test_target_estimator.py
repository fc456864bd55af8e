"""The target estimator on noisy boxes of a target that stands, walks, turns and is occluded."""

import math

import numpy as np
import pytest
from support.geolocation import (
    EXACT_SETUP,
    FRAME_PERIOD_S,
    GeolocatorHarness,
    compute_error_m,
    create_camera_pose,
    is_in_ellipse,
    project_person_box,
)

from uav_follow.geometry.box import Box
from uav_follow.geometry.pose import Pose
from uav_follow.messages.picture import TrackState

VEHICLE_ENU = np.array([0.0, 0.0, 15.0])
LEVEL_POSE = Pose.from_euler(VEHICLE_ENU)
START_ENU = np.array([15.0, -6.0, 0.0])


def create_noisy_box(feet, rng, camera_pose=create_camera_pose(VEHICLE_ENU)):  # noqa: B008
    return Box(*(project_person_box(feet, camera_pose) + rng.normal(0, 1.0, 4)).tolist())


def move_target(harness, feet, velocity, duration_s, seed=0):
    """Move the target at a constant velocity. Return the estimates and the final position."""
    rng, estimates = np.random.default_rng(seed), []
    for _ in range(round(duration_s / FRAME_PERIOD_S)):
        feet = feet + FRAME_PERIOD_S * np.array([*velocity, 0.0])
        estimates.append(harness.send_frame(LEVEL_POSE, create_noisy_box(feet, rng)))
    return estimates, feet


def compute_velocity_errors_mps(estimates, velocity):
    return [math.dist(estimate.velocity_enu[:2], velocity) for estimate in estimates]


def test_standing_target_has_zero_speed():
    estimates, _ = move_target(GeolocatorHarness.start(), START_ENU, (0, 0), 10)
    assert max(compute_velocity_errors_mps(estimates[20:], (0, 0))) < 0.1


def test_constant_velocity_is_estimated():
    estimates, _ = move_target(GeolocatorHarness.start(), START_ENU, (0.4, 1.3), 10)
    assert max(compute_velocity_errors_mps(estimates[30:], (0.4, 1.3))) < 0.2


def test_sharp_turn_is_tracked_within_one_second():
    harness = GeolocatorHarness.start()
    _, feet = move_target(harness, START_ENU, (0, 5), 2)
    estimates, feet = move_target(harness, feet, (5, 0), 1)
    assert compute_velocity_errors_mps(estimates, (5, 0))[-1] < 0.5
    assert compute_error_m(estimates[-1], feet) < 0.2
    assert all(estimate.unseen_s == 0 for estimate in estimates)


def test_outlier_is_gated_and_persistent_outlier_reinitializes_filter():
    harness = GeolocatorHarness.start()
    move_target(harness, START_ENU, (0, 0), 2)
    outlier_enu = START_ENU + np.array([0.0, 5.0, 0.0])
    estimates, _ = move_target(harness, outlier_enu, (0, 0), 1)
    assert all(
        compute_error_m(estimate, START_ENU) < 0.15 and estimate.unseen_s > 0 for estimate in estimates[:8]
    )
    assert compute_error_m(estimates[-1], outlier_enu) < 0.15
    assert compute_velocity_errors_mps(estimates, (0, 0))[-1] < 0.3


@pytest.mark.parametrize("state", [TrackState.OCCLUDED, TrackState.AMBIGUOUS, TrackState.LOST])
@pytest.mark.slow
def test_box_outside_tracking_state_is_not_fused(state):
    harness = GeolocatorHarness.start(**EXACT_SETUP)
    estimates, feet = move_target(harness, START_ENU, (0, 1.4), 4)
    occluded = harness.send_frames(
        LEVEL_POSE, project_person_box(feet, create_camera_pose(VEHICLE_ENU)), 3.0, state=state
    )
    assert compute_error_m(occluded, feet + np.array([0, 4.2, 0])) < 0.5
    assert (occluded.unseen_s, occluded.problem) == (pytest.approx(3.0), None)
    assert occluded.covariance[1, 1] > 5 * estimates[-1].covariance[1, 1]
    assert not harness.send_frames(LEVEL_POSE, None, 8.0, state=state).valid


def test_partial_occlusion_does_not_bias_prediction():
    harness = GeolocatorHarness.start()
    _, feet = move_target(harness, START_ENU, (1.4, 0), 4)
    edge_px = project_person_box(feet, create_camera_pose(VEHICLE_ENU)).y
    for _ in range(16):
        feet = feet + np.array([1.4 * FRAME_PERIOD_S, 0, 0])
        x, y, w, h = project_person_box(feet, create_camera_pose(VEHICLE_ENU))
        last = harness.send_frame(LEVEL_POSE, Box(x, edge_px, w, y + h - edge_px))
    assert last.velocity_enu[0] < 1
    occluded = harness.send_frames(LEVEL_POSE, None, 5.0, state=TrackState.OCCLUDED)
    assert compute_error_m(occluded, feet + np.array([7.0, 0, 0])) < 1.2


def test_new_selection_resets_filter():
    harness = GeolocatorHarness.start()
    move_target(harness, START_ENU, (0, 1.4), 2)
    other = np.array([20.0, 5.0, 0.0])
    estimate = harness.send_frame(
        LEVEL_POSE, project_person_box(other, create_camera_pose(VEHICLE_ENU)), selection=2
    )
    assert compute_error_m(estimate, other) < 0.1
    assert not estimate.velocity_enu.any()


@pytest.mark.slow
def test_confidence_ellipse_covers_truth_under_pose_biases():
    rng, is_covered = np.random.default_rng(1), []
    for _ in range(300):
        roll, pitch, yaw = np.radians(rng.normal(0, (0.5, 0.5, 1.5)))
        reported_pose = Pose.from_euler(VEHICLE_ENU + np.array([0, 0, rng.normal(0, 0.3)]), roll, pitch, yaw)
        box = create_noisy_box(START_ENU, rng)
        estimate = GeolocatorHarness.start(mount="fixed", **EXACT_SETUP).send_frames(reported_pose, box, 0.2)
        is_covered.append(is_in_ellipse(estimate, START_ENU))
    assert 0.9 <= np.mean(is_covered) <= 0.99
