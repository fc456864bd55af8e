"""Ground height estimation from box size, parallax and an elevation model."""

import numpy as np
import pytest
from support.geolocation import (
    FRAME_PERIOD_S,
    GeolocatorHarness,
    compute_error_m,
    create_camera_pose,
    project_ground_motion,
    project_person_box,
    write_elevation_model,
)

from uav_follow.geometry.box import Box
from uav_follow.geometry.pose import Pose
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.picture import GroundMotion


def scale_box(box, factor):
    return Box.from_center(*box.center, factor * box.w, factor * box.h)


def simulate_walk(
    ground_m,
    distance_m,
    harness=None,
    pitch_deg=45.0,
    altitude_m=15.0,
    is_climbing=True,
    size_oscillation=0.0,
    drift=0.0,
    jitter=0.0,
    flow_height_m=None,
    heading_bias_deg=0.0,
    **person,
):
    """Follow an eastward walk. Return each frame's horizontal error and the bound's height above the ground.

    The box grows by the factor e ** drift per meter. `flow_height_m` gives the height of the flow's surface.
    """
    harness = harness or GeolocatorHarness.start(camera_pitch_deg=pitch_deg)
    behind_m = altitude_m / np.tan(np.radians(pitch_deg))
    errors_m, margins_m, previous = [], [], None
    for frame, walked_m in enumerate(np.arange(0, distance_m, 2.5 * FRAME_PERIOD_S)):
        feet = np.array([15 + walked_m, 0.0, ground_m(walked_m)])
        position = np.array([feet[0] - behind_m, 0.0, altitude_m + (feet[2] if is_climbing else 0.0)])
        camera_pose, motion = create_camera_pose(position, pitch_deg), None
        if flow_height_m and frame % 5 == 0:
            if previous:
                center = (feet[0], 0.0, flow_height_m(walked_m))
                gradient = ground_m(walked_m + 1) - ground_m(walked_m)
                motion = project_ground_motion(*previous, camera_pose, center, gradient=gradient)
            previous = harness.now_s + FRAME_PERIOD_S, camera_pose
        factor = np.exp(drift * walked_m) + size_oscillation * np.sin(walked_m / 5)
        if jitter:
            factor += jitter * np.random.default_rng(frame // 10).normal()
        box = scale_box(project_person_box(feet, camera_pose, **person), factor)
        estimate = harness.send_frame(
            Pose.from_euler(position, yaw_rad=np.radians(heading_bias_deg)), box, ground_motion=motion
        )
        errors_m.append(compute_error_m(estimate, feet))
        margins_m.append(estimate.highest_ground_m - feet[2])
    return np.array(errors_m), np.array(margins_m)


@pytest.mark.parametrize("height_m", [1.1, 1.55, 1.95])
@pytest.mark.slow
def test_level_ground_is_kept_for_any_target_height_and_oscillating_box_size(height_m):
    errors_m, margins_m = simulate_walk(lambda _: 0.0, 80, size_oscillation=0.08, height_m=height_m)
    assert errors_m.max() < 0.3
    assert 0 < margins_m.min() < margins_m.max() < 6


@pytest.mark.parametrize(
    ("gradient", "height_m"), [(0.1, 1.6), (0.1, 1.9), (0.3, 1.75), (-0.1, 1.75), (0.1, 1.2)]
)
@pytest.mark.slow
def test_slope_is_estimated_from_box_size(gradient, height_m):
    errors_m, margins_m = simulate_walk(
        lambda walked_m: gradient * walked_m, 150, size_oscillation=0.04, height_m=height_m
    )
    # A child on rising ground becomes indistinguishable from an adult on lower ground.
    assert np.median(errors_m) < (1.5 if height_m > 1.5 else 2.5)
    assert margins_m.min() > 0


@pytest.mark.slow
def test_noisy_box_sizes_do_not_diverge_on_long_slope():
    errors_m, _ = simulate_walk(lambda walked_m: 0.1 * walked_m, 300, jitter=0.08)
    assert np.median(errors_m[-500:]) < 2.0


@pytest.mark.slow
def test_slope_after_long_level_walk_is_detected():
    errors_m, margins_m = simulate_walk(lambda walked_m: 0.15 * max(walked_m - 150, 0), 230)
    assert errors_m[-1] < 1.0
    assert margins_m.min() > -1.0


@pytest.mark.slow
def test_estimate_converges_after_return_to_level_ground():
    errors_m, _ = simulate_walk(lambda walked_m: 0.15 * max(50 - abs(walked_m - 50), 0), 260)
    assert errors_m[-1] < 0.15


@pytest.mark.slow
def test_nadir_height_bound_tracks_rising_ground():
    errors_m, margins_m = simulate_walk(
        lambda walked_m: 0.1 * walked_m, 200, pitch_deg=90, altitude_m=30, is_climbing=False
    )
    assert errors_m.max() < 0.2
    assert margins_m.min() > -1.0


@pytest.mark.parametrize("height_m", [1.25, 1.75])
@pytest.mark.parametrize("rise_m", [3.0, 6.0, 40.0])
def test_height_bound_holds_for_target_selected_above_home(rise_m, height_m):
    _, margins_m = simulate_walk(lambda _: rise_m, 10, height_m=height_m)
    assert margins_m.min() > 0


@pytest.mark.parametrize("rise_m", [20.0, 40.0, -40.0])
def test_adult_far_from_home_height_is_ranged_by_box_size(rise_m):
    errors_m, _ = simulate_walk(lambda _: rise_m, 10)
    assert errors_m[-1] < 1.5


@pytest.mark.parametrize("factor", [2.0, 3.0, 0.35])
@pytest.mark.slow
def test_wrong_initial_box_size_leaves_no_ground_offset(factor):
    harness, position, feet = (
        GeolocatorHarness.start(),
        np.array([0.0, 0.0, 15.0]),
        np.array([15.0, 0.0, 0.0]),
    )
    for frame in range(200):
        box = scale_box(
            project_person_box(feet, create_camera_pose(position)),
            factor ** np.exp(-frame * FRAME_PERIOD_S / 2),
        )
        zero_flow = GroundMotion(harness.now_s, (600.0, 400.0), (600.0, 400.0))
        estimate = harness.send_frame(Pose.from_euler(position), box, ground_motion=zero_flow)
    assert abs(estimate.position_enu[2]) < 0.2
    assert compute_error_m(estimate, feet) < 0.6


@pytest.mark.slow
def test_reselection_on_hillside_keeps_ground_height():
    harness = GeolocatorHarness.start()
    simulate_walk(lambda walked_m: 0.1 * walked_m, 80, harness)
    feet, position = np.array([95.0, 0.0, 8.0]), np.array([80.0, 0.0, 23.0])
    estimate = harness.send_frame(
        Pose.from_euler(position), project_person_box(feet, create_camera_pose(position)), selection=2
    )
    assert compute_error_m(estimate, feet) < 1.5


@pytest.mark.parametrize("drift", [0.01, -0.01])
@pytest.mark.slow
def test_parallax_rejects_box_scale_drift(drift):
    errors_m, margins_m = simulate_walk(lambda _: 0.0, 70, drift=drift, flow_height_m=lambda _: 0.0)
    assert errors_m.max() < 0.6
    assert 0 < margins_m.min() < margins_m.max() < 5.5


@pytest.mark.parametrize("heading_bias_deg", [-3, 3])
@pytest.mark.slow
def test_parallax_estimates_heading_bias(heading_bias_deg):
    errors_m, _ = simulate_walk(
        lambda _: 0.0, 70, flow_height_m=lambda _: 0.0, heading_bias_deg=heading_bias_deg
    )
    assert errors_m[0] > 0.7
    assert errors_m[-1] < 0.3


@pytest.mark.slow
def test_heading_bias_decays_after_full_rotation():
    harness = GeolocatorHarness.start()
    simulate_walk(lambda _: 0.0, 70, harness, flow_height_m=lambda _: 0.0, heading_bias_deg=3)
    position, feet = np.array([70.0, 0.0, 15.0]), np.array([85.0, 0.0, 0.0])
    for yaw_rad in np.linspace(0, 2 * np.pi, 100):
        harness.send_frame(Pose.from_euler(position, yaw_rad=yaw_rad), None)
    assert (
        compute_error_m(
            harness.send_frames(
                Pose.from_euler(position), project_person_box(feet, create_camera_pose(position))
            ),
            feet,
        )
        < 0.15
    )


@pytest.mark.parametrize("pitch_deg", [45, 90])
@pytest.mark.parametrize(("start_m", "gradient"), [(0, 0.1), (0, 0.3), (5, 0), (-8, 0), (0, -0.2)])
@pytest.mark.slow
def test_parallax_estimates_ground_height_under_child(start_m, gradient, pitch_deg):
    def get_ground_m(walked_m):
        return start_m + gradient * walked_m

    errors_m, margins_m = simulate_walk(
        get_ground_m, 60, pitch_deg=pitch_deg, flow_height_m=get_ground_m, height_m=1.2
    )
    assert errors_m[-100:].max() < 0.8
    assert margins_m[-300:].min() > 0
    # From overhead, straight flight cannot distinguish a lower ground from a wider lens.
    assert margins_m[-1] < (4 if pitch_deg < 90 else 6)


@pytest.mark.slow
def test_transient_flow_from_roof_leaves_no_lasting_error():
    errors_m, _ = simulate_walk(lambda _: 0.0, 70, flow_height_m=lambda walked_m: 3.0 * (30 < walked_m < 34))
    assert errors_m.max() < 3.0
    assert errors_m[-1] < 0.2


@pytest.mark.parametrize("pixel", [(700.0, 420.0), (np.nan, 0.0), (np.inf, 0.0), (640.0, -1e9)])
def test_flow_without_baseline_gives_no_range(pixel):
    harness, position, feet = (
        GeolocatorHarness.start(),
        np.array([0.0, 0.0, 15.0]),
        np.array([15.0, 0.0, 0.0]),
    )
    for _ in range(100):
        motion = GroundMotion(harness.now_s, (640.0, 400.0), pixel)
        estimate = harness.send_frame(
            Pose.from_euler(position),
            project_person_box(feet, create_camera_pose(position)),
            ground_motion=motion,
        )
    assert estimate.position_enu == pytest.approx(feet, abs=0.1)


@pytest.mark.slow
def test_nadir_box_enlarged_by_stride_does_not_raise_ground():
    harness, position = GeolocatorHarness.start(camera_pitch_deg=90), np.array([0.0, 0.0, 30.0])
    for frame in range(600):
        run_m = np.array([5 * FRAME_PERIOD_S * max(frame - 60, 0), 0.0, 0.0])
        box = scale_box(
            project_person_box((3.0, 0.0, 0.0), create_camera_pose(position, 90)), 1.8 if run_m.any() else 1.0
        )
        assert harness.send_frame(Pose.from_euler(position + run_m), box).position_enu[2] < 1.5


@pytest.mark.slow
def test_crouching_does_not_lower_ground():
    harness, position, feet = (
        GeolocatorHarness.start(),
        np.array([0.0, 0.0, 15.0]),
        np.array([15.0, 0.0, 0.0]),
    )
    harness.send_frames(Pose.from_euler(position), project_person_box(feet, create_camera_pose(position)), 5)
    estimate = harness.send_frames(
        Pose.from_euler(position), project_person_box(feet, create_camera_pose(position), height_m=1.0), 30
    )
    assert estimate.position_enu == pytest.approx(feet, abs=0.3)


@pytest.mark.slow
def test_elevation_model_gives_slope_immediately_for_any_datum(tmp_path):
    path = write_elevation_model(tmp_path / "hill.tif", lambda east_m, _: 488 + 0.3 * east_m)
    harness = GeolocatorHarness.start(elevation_model=path)
    errors_m, margins_m = simulate_walk(lambda walked_m: 0.3 * (15 + walked_m), 60, harness, height_m=1.2)
    assert np.percentile(errors_m, 95) < 0.3
    assert margins_m.min() > 0


@pytest.mark.slow
def test_box_size_gives_range_outside_elevation_model(tmp_path):
    path = write_elevation_model(tmp_path / "hill.tif", lambda east_m, _: 488 + 0.1 * east_m, cell=0.4)
    harness = GeolocatorHarness.start(elevation_model=path)
    errors_m, _ = simulate_walk(lambda walked_m: 0.1 * (15 + walked_m), 120, harness)
    assert errors_m[-1] < 1.5
    assert harness.get_latest(Diagnostic).level is DiagnosticLevel.WARN
    assert "elevation model" in harness.get_latest(Diagnostic).text
