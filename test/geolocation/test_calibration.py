"""In-flight calibration of the mount, the focal length, the time offset and the ground height."""

import dataclasses
import math

import numpy as np
import pytest
import yaml
from support.geolocation import (
    CAMERA,
    FRAME_PERIOD_S,
    GeolocatorHarness,
    compute_error_m,
    create_camera_pose,
    is_in_ellipse,
    project_ground_motion,
    project_person_box,
)

from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.planar import SIGMAS_95, compute_major_sigma
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages.diagnostics import Diagnostic
from uav_follow.messages.picture import GroundMotion
from uav_follow.messages.vehicle import GlobalFix

HOVER_POSE = Pose.from_euler((0.0, 0.0, 15.0))
FEET_ENU = np.array([15.0, 0.0, 0.0])


def compute_radius_m(estimate):
    return SIGMAS_95 * compute_major_sigma(estimate.covariance)


def compute_vehicle_pose(time_s, tilt_rad):
    """Return the pose on a weaving course at 15 m, with a varying speed."""
    position = (2.5 * time_s + math.sin(time_s), 4 * math.sin(time_s / 2), 15.0)
    return Pose.from_euler(position, tilt_rad * math.sin(time_s), tilt_rad, 0.4 * math.cos(time_s / 2))


def fly_course(harness, angles_deg=(0, 45, 0), camera=CAMERA, lateness_s=0.0, tilt_rad=0.0, duration_s=10.0):
    """Follow a target with a camera whose true roll, pitch and yaw are `angles_deg`.

    Return each frame's estimate with the true position.
    """
    mount = Pose.from_euler(np.zeros(3), *np.radians(angles_deg))
    ahead = Pose.from_euler(np.zeros(3), yaw_rad=math.radians(angles_deg[2])).to_parent((15.0, 0.0, 0.0))
    results, earlier = [], None
    for frame in range(round(duration_s / FRAME_PERIOD_S)):
        time_s = frame * FRAME_PERIOD_S
        vehicle = compute_vehicle_pose(time_s - lateness_s, tilt_rad)
        pose = vehicle @ mount @ OPTICAL_IN_CAMERA_LINK
        feet = Pose.from_euler(vehicle.position * (1, 1, 0), yaw_rad=vehicle.yaw_rad).to_parent(ahead)
        motion = None
        if frame % 5 == 0:
            motion = earlier and project_ground_motion(*earlier, pose, feet, camera)
            earlier = harness.now_s + FRAME_PERIOD_S, pose
        box = project_person_box(feet, pose, camera)
        estimate = harness.send_frame(compute_vehicle_pose(time_s, tilt_rad), box, ground_motion=motion)
        results.append((estimate, feet))
    return results


def parse_values(estimate):
    return yaml.safe_load(f"{{{estimate.calibration.parameter_values}}}")


def create_camera(fov_deg):
    return CameraModel.from_field_of_view(1280, 720, fov_deg)


@pytest.mark.parametrize(
    ("configured", "actual", "expected_values"),
    [
        ({"camera_pitch_deg": 30.0}, {}, {"camera_pitch_deg": 45}),
        ({"camera_pitch_deg": 60.0}, {}, {"camera_pitch_deg": 45}),
        ({}, {"angles_deg": (0, 45, -15)}, {"camera_yaw_deg": -15}),
        ({}, {"angles_deg": (7, 45, 0)}, {"camera_roll_deg": 7}),
        ({"camera_roll_deg": 180.0}, {"angles_deg": (180, 55, 0)}, {"camera_pitch_deg": 55}),
        (
            {"mount": "fixed"},
            {"angles_deg": (0, 37, 10), "tilt_rad": 0.15},
            {"camera_pitch_deg": 37, "camera_yaw_deg": 10},
        ),
        ({"camera": create_camera(91)}, {}, {"horizontal_fov_deg": 70}),
        ({}, {"camera": create_camera(100)}, {"horizontal_fov_deg": 100}),
        ({}, {"lateness_s": 0.5}, {"camera_time_offset_s": -0.5}),
        ({"camera_time_offset_s": -0.1}, {"lateness_s": 0.3}, {"camera_time_offset_s": -0.3}),
        ({"home_z_m": 10.0}, {}, {}),
        ({"home_z_m": -30.0}, {}, {}),
        (
            {"camera_pitch_deg": 37.0, "camera": create_camera(80), "home_z_m": -5.0},
            {"lateness_s": 0.2},
            {"camera_pitch_deg": 45, "horizontal_fov_deg": 70, "camera_time_offset_s": -0.2},
        ),
    ],
)
@pytest.mark.slow
def test_setup_error_is_covered_then_corrected_and_reported(configured, actual, expected_values):
    results = fly_course(GeolocatorHarness.start(**configured), **actual)
    located = [(estimate, feet) for estimate, feet in results if estimate.has_measurement]
    assert len(located) > 0.9 * len(results)
    assert np.mean([is_in_ellipse(*result) for result in located]) > 0.95
    estimate, feet = results[-1]
    assert compute_error_m(estimate, feet) < 0.6
    assert compute_radius_m(estimate) < 2.0
    values = parse_values(estimate)
    assert {name for name in values if not name.startswith("max_")} == expected_values.keys()
    for name, expected in expected_values.items():
        assert values[name] == pytest.approx(expected, abs=0.03 if name.endswith("_s") else 1.5)
        assert name in estimate.calibration.warning


@pytest.mark.slow
def test_reported_values_give_accurate_first_estimate_and_tight_ellipse():
    results = fly_course(GeolocatorHarness.start(camera_pitch_deg=35.0))
    harness = GeolocatorHarness.start(**parse_values(results[-1][0]))
    ((estimate, feet),) = fly_course(harness, duration_s=FRAME_PERIOD_S)
    assert compute_error_m(estimate, feet) < 0.4
    assert compute_radius_m(estimate) < 4 < 10 < compute_radius_m(results[0][0])


@pytest.mark.slow
def test_calibration_outlasts_selection_and_is_in_diagnostic():
    harness = GeolocatorHarness.start(camera_pitch_deg=35.0)
    fly_course(harness)
    harness.send(GlobalFix(harness.now_s, True, 47.0, 8.0, 500.0))
    box = project_person_box(FEET_ENU, create_camera_pose(HOVER_POSE.position))
    estimate = harness.send_frames(HOVER_POSE, box, 1.1, selection=2)
    assert compute_error_m(estimate, FEET_ENU) < 0.4
    assert compute_radius_m(estimate) < 5
    assert "camera_pitch_deg" in harness.get_latest(Diagnostic).text


@pytest.mark.slow
def test_focal_error_of_distorted_lens_is_not_reported_as_field_of_view():
    actual = dataclasses.replace(CAMERA, distortion=(-0.1, 0.02, 0.0, 0.0))
    configured = dataclasses.replace(actual, fx=0.8 * actual.fx, fy=0.8 * actual.fy)
    estimate, _ = fly_course(GeolocatorHarness.start(configured), camera=actual)[-1]
    assert estimate.calibration.correct_camera(configured).fx == pytest.approx(actual.fx, rel=0.02)
    assert estimate.calibration.warning
    assert "horizontal_fov_deg" not in parse_values(estimate)


def test_first_ellipse_covers_any_single_error_in_range():
    rng, is_covered = np.random.default_rng(0), []
    for index in range(100):
        pitch, yaw, fov, ground = rng.uniform(-1, 1, 4) * (np.arange(4) == index % 4)
        pose = create_camera_pose(HOVER_POSE.position, 45 + 15 * pitch, 15 * yaw)
        ray = pose.rotation @ CAMERA.unproject_rays(rng.uniform(0.25, 0.75, 2) * (1280, 720))[0]
        feet = pose.position - ray * 15 / ray[2]
        harness = GeolocatorHarness.start(create_camera(70 * (1 + 0.3 * fov)), home_z_m=30 * ground)
        estimate = harness.send_frame(HOVER_POSE, project_person_box(feet, pose))
        is_covered.append(estimate.valid and is_in_ellipse(estimate, feet))
    assert np.mean(is_covered) >= 0.97


@pytest.mark.slow
def test_hover_with_noisy_pose_calibrates_nothing():
    harness, rng = GeolocatorHarness.start(), np.random.default_rng(0)
    pose = create_camera_pose(HOVER_POSE.position)
    for _ in range(300):
        vehicle = Pose.from_euler(HOVER_POSE.position + rng.normal(0, 0.03, 3), yaw_rad=rng.normal(0, 0.001))
        motion = project_ground_motion(harness.now_s, pose, pose, FEET_ENU)
        estimate = harness.send_frame(vehicle, project_person_box(FEET_ENU, pose), ground_motion=motion)
    assert compute_error_m(estimate, FEET_ENU) < 0.2
    assert compute_radius_m(estimate) > 10
    assert not estimate.calibration.parameter_values


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("error_px", [5.0, 50.0, 1e3, math.nan])
@pytest.mark.slow
def test_burst_of_wrong_flow_leaves_correct_setup_uncorrected(error_px):
    harness, rng = GeolocatorHarness.start(), np.random.default_rng(0)
    send_frame, start_s = harness.send_frame, harness.now_s

    def send_corrupted_frame(vehicle, box, ground_motion):
        if ground_motion and harness.now_s < start_s + 3:
            errors_px = rng.normal(0, 1, (4, 4)) * (0, 0, error_px, error_px)
            quadrants_px = tuple(map(tuple, ground_motion.quadrants_px + errors_px))
            ground_motion = GroundMotion(*ground_motion[:3], quadrants_px)
        return send_frame(vehicle, box, ground_motion=ground_motion)

    harness.send_frame = send_corrupted_frame
    results = fly_course(harness, duration_s=6.0)
    assert max(compute_error_m(*result) for result in results) < 1.0
    assert not any(estimate.calibration.warning for estimate, _ in results)
