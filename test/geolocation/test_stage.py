"""The geolocator stage with missing, late and inconsistent MAVROS telemetry."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.geolocation import (
    EXACT_SETUP,
    FRAME_PERIOD_S,
    HOME_GEODETIC,
    GeolocatorHarness,
    compute_error_m,
    create_camera_pose,
    create_home,
    create_target_box,
    is_in_ellipse,
    project_person_box,
)

from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.stage import Geolocator
from uav_follow.geometry.box import Box
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.pose import Pose
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.estimate import PoseSource, TargetEstimate, TargetFix, Transform
from uav_follow.messages.picture import TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import GlobalFix, RelativeAltitude, VehiclePose

VEHICLE_ENU = np.array([0.0, 0.0, 15.0])
LEVEL_POSE = Pose.from_euler(VEHICLE_ENU)
FEET_ENU = np.array([15.0, 3.0, 0.0])
BOX = project_person_box(FEET_ENU, create_camera_pose(VEHICLE_ENU))
ANCHOR = GeoAnchor(np.zeros(3), *HOME_GEODETIC)


def filter_estimates(outputs):
    return [output for output in outputs if isinstance(output, TargetEstimate)]


def fly_past(harness, first_frame, frame_count, pose_clock_offset_s=0.0):
    """Fly north at 4 m/s, so that 0.1 s between a pose and its box is an error of 0.4 m."""
    estimates = []
    for frame in range(first_frame, first_frame + frame_count):
        position = VEHICLE_ENU + np.array([0.0, 4 * FRAME_PERIOD_S * frame - 5, 0.0])
        estimates.append(
            harness.send_frame(
                Pose.from_euler(position),
                project_person_box(FEET_ENU, create_camera_pose(position)),
                pose_clock_offset_s=pose_clock_offset_s,
            )
        )
    return estimates


@pytest.mark.parametrize("source", ["home", "rel_alt"])
def test_ground_height_comes_from_home_or_rel_alt(source):
    harness = GeolocatorHarness.start(home_z_m=None)
    vehicle = Pose.from_euler((0, 0, 11))
    assert harness.send_frame(vehicle, BOX).problem.code is ReasonCode.GROUND_UNKNOWN
    harness.send(create_home(-4.0) if source == "home" else RelativeAltitude(15.0))
    assert harness.send_frames(vehicle, BOX).position_enu == pytest.approx([15, 3, -4], abs=0.1)


def test_idle_estimate_has_camera_pose():
    estimate = GeolocatorHarness.start().send_frame(LEVEL_POSE, None, TrackState.IDLE)
    assert (estimate.valid, estimate.problem) == (False, None)
    np.testing.assert_allclose(
        estimate.camera_pose.rotation, create_camera_pose(VEHICLE_ENU).rotation, atol=1e-9
    )
    assert estimate.vehicle_pose.position == pytest.approx(VEHICLE_ENU)


def test_box_newer_than_latest_pose_is_queued():
    harness = GeolocatorHarness.start()
    harness.send(VehiclePose(harness.now_s, Pose.from_euler((-1, 0, 15))))
    harness.advance_time(0.1)
    assert not filter_estimates(
        harness.send(create_target_box(harness.now_s, BOX)) + harness.advance_time(0.1)
    )
    (estimate,) = filter_estimates(harness.send(VehiclePose(harness.now_s, Pose.from_euler((1, 0, 15)))))
    assert compute_error_m(estimate, FEET_ENU) < 0.1


def test_queued_box_times_out_after_max_wait():
    harness = GeolocatorHarness.start(max_wait_s=0.3)
    harness.send_frame(LEVEL_POSE, BOX)
    harness.advance_time(0.1)
    assert not filter_estimates(
        harness.send(create_target_box(harness.now_s, BOX)) + harness.advance_time(0.25)
    )
    (estimate,) = filter_estimates(harness.advance_time(0.1))
    assert not estimate.valid
    assert estimate.problem.code is ReasonCode.CAMERA_POSE_UNKNOWN
    assert "map -> base_link" in estimate.problem.text


def test_diagnostic_names_each_missing_input():
    harness = GeolocatorHarness(Geolocator(GeolocatorParameters(mount="fixed")))

    def get_diagnostic_after(*messages):
        for _ in range(25):
            harness.advance_time(FRAME_PERIOD_S)
            harness.send(*(dataclasses.replace(message, stamp_s=harness.now_s) for message in messages))
        return harness.get_latest(Diagnostic)

    box, pose, fix = create_target_box(0, BOX), VehiclePose(0, LEVEL_POSE), GlobalFix(0, True, *HOME_GEODETIC)
    assert "target/box" in get_diagnostic_after().text
    assert "local_position/pose" in get_diagnostic_after(box).text
    assert "camera_info" in get_diagnostic_after(pose, box).text
    harness.send(harness.camera)
    assert "home" in get_diagnostic_after(pose, box).text
    harness.send(create_home())
    assert "global_position/global" in get_diagnostic_after(pose, box).text
    assert get_diagnostic_after(pose, fix, box).level is DiagnosticLevel.OK


def test_target_fix_uses_gps_fix_and_pose_of_same_stamp():
    harness = GeolocatorHarness.start()
    harness.send(dataclasses.replace(create_home(), latitude_deg=10.0))
    fly_past(harness, 0, 20)
    assert harness.get_latest(TargetFix) is None
    position_at_fix = VEHICLE_ENU + np.array([0.0, 4 * FRAME_PERIOD_S * 15 - 5, 0.0])
    harness.send(GlobalFix(harness.now_s - 4 * FRAME_PERIOD_S, True, *ANCHOR.to_geodetic(position_at_fix)))
    fly_past(harness, 20, 1)
    fix = harness.get_latest(TargetFix)
    assert (fix.latitude_deg, fix.longitude_deg) == pytest.approx(ANCHOR.to_geodetic(FEET_ENU)[:2], abs=1e-6)
    assert fix.ellipsoid_height_m == pytest.approx(HOME_GEODETIC[2], abs=0.1)


@pytest.mark.parametrize(("reported_m", "expected_m"), [((0.0, 0.0), (1.5, 3.0)), ((4.0, 6.0), (4.0, 6.0))])
def test_target_fix_covariance_includes_gps_error(reported_m, expected_m):
    harness = GeolocatorHarness.start()
    harness.send_frame(LEVEL_POSE, BOX)
    harness.send(GlobalFix(harness.now_s, True, *HOME_GEODETIC, *reported_m))
    estimate = harness.send_frame(LEVEL_POSE, BOX)
    added_m2 = harness.get_latest(TargetFix).covariance_enu - estimate.covariance[:3, :3]
    assert added_m2 == pytest.approx(np.diag(np.square([expected_m[0], *expected_m])))


@pytest.mark.parametrize("source", PoseSource)
def test_estimate_has_configured_pose_source(source):
    estimate = GeolocatorHarness.start(pose_source=source.value).send_frame(LEVEL_POSE, BOX)
    assert estimate.pose_source is source
    assert bool(source.notice) == (source is not PoseSource.MEASURED)


@pytest.mark.parametrize(
    "fix", [(False, *HOME_GEODETIC), (True, 0.0, 0.0, 17.0), (True, math.nan, 8.5, 500.0)]
)
def test_invalid_gps_fix_gives_no_target_fix(fix):
    harness = GeolocatorHarness.start()
    harness.send_frame(LEVEL_POSE, BOX)
    harness.send(GlobalFix(harness.now_s, *fix))
    assert harness.send_frames(LEVEL_POSE, BOX).valid
    assert harness.get_latest(TargetFix) is None


@pytest.mark.parametrize("broadcast", [True, False])
def test_base_link_broadcast_is_optional_and_conflicting_publisher_is_ignored(broadcast):
    harness = GeolocatorHarness.start(broadcast_tf=broadcast)
    for _ in range(10):
        harness.advance_time(FRAME_PERIOD_S)
        sent = harness.send(VehiclePose(harness.now_s, LEVEL_POSE))
        assert [(output.parent, output.child) for output in sent] == [("map", "base_link")] * broadcast
        harness.send(*sent, Transform(harness.now_s, "map", "base_link", Pose.from_euler((9, 9, 9))))
        harness.send(
            *(
                echo
                for echo in harness.send(create_target_box(harness.now_s, BOX))
                if isinstance(echo, Transform)
            )
        )
    assert compute_error_m(harness.get_latest(TargetEstimate), FEET_ENU) < 0.1


@pytest.mark.parametrize(
    ("step", "turn_deg"), [((3, -2, 0), 0), ((0.7, 0, 0), 0), ((0, 0, 4), 0), ((0, 0, 0), 25)]
)
def test_estimator_reset_shifts_target_without_velocity(step, turn_deg):
    harness = GeolocatorHarness.start()
    for _ in range(20):
        harness.send_frame(LEVEL_POSE, BOX)
        harness.send(RelativeAltitude(15.0))
    moved = Pose.from_euler(step, yaw_rad=math.radians(turn_deg))
    for _ in range(10):
        estimate = harness.send_frame(moved @ LEVEL_POSE, BOX)
        harness.send(RelativeAltitude(15.0), create_home())
        assert estimate.position_enu == pytest.approx(moved.to_parent(FEET_ENU), abs=0.1)
        assert np.linalg.norm(estimate.velocity_enu) < 0.1


@pytest.mark.parametrize("step_m", [-1.2, 1.2])
def test_home_altitude_step_is_neither_outlier_nor_motion(step_m):
    harness = GeolocatorHarness.start()
    harness.send_frames(LEVEL_POSE, BOX, duration_s=3.0)
    harness.send(create_home(step_m))
    for _ in range(10):
        estimate = harness.send_frame(LEVEL_POSE, BOX)
        assert estimate.has_measurement
        assert estimate.position_enu[2] == pytest.approx(step_m, abs=0.1)
        assert np.linalg.norm(estimate.velocity_enu) < 0.1


def test_estimator_reset_during_occlusion_ends_prediction():
    harness = GeolocatorHarness.start()
    harness.send_frames(LEVEL_POSE, BOX)
    assert not harness.send_frame(Pose.from_euler((5, 0, 15)), None, TrackState.OCCLUDED).valid


@pytest.mark.parametrize(
    ("before_s", "after_s"), [(0, 0.4), (0, -0.6), (0, -3600), (-50, 0), (1e9, 1e9), (7, -7)]
)
def test_mavros_clock_step_is_corrected_and_reported(before_s, after_s):
    harness = GeolocatorHarness.start()
    estimates = fly_past(harness, 0, 20, before_s) + fly_past(harness, 20, 30, after_s)
    assert max(compute_error_m(estimate, FEET_ENU) for estimate in estimates[2:]) < 0.25
    assert ("clock" in harness.get_latest(Diagnostic).text) == bool(after_s)


def test_pose_latency_is_not_treated_as_clock_offset():
    harness = GeolocatorHarness.start()
    harness.send_frames(LEVEL_POSE, BOX)
    harness.advance_time(0.6)
    problem = harness.send_frames(LEVEL_POSE, BOX, pose_clock_offset_s=-0.6).problem
    assert problem.code is ReasonCode.CAMERA_POSE_UNKNOWN
    assert "map -> base_link" in problem.text


def test_camera_clock_mismatch_is_reported():
    harness = GeolocatorHarness.start()
    harness.send_frame(LEVEL_POSE, BOX)
    problem = filter_estimates(harness.send(create_target_box(3.0, BOX)))[0].problem
    assert problem.code is ReasonCode.CAMERA_POSE_UNKNOWN
    assert "use_sim_time" in problem.text


def test_bag_played_without_clock_is_located():
    harness = GeolocatorHarness.start()
    for _ in range(10):
        harness.advance_time(FRAME_PERIOD_S)
        harness.send(VehiclePose(harness.now_s - 90, LEVEL_POSE), create_target_box(harness.now_s - 90, BOX))
    assert compute_error_m(harness.get_latest(TargetEstimate), FEET_ENU) < 0.1


def test_estimate_recovers_after_mavros_restart():
    harness = GeolocatorHarness.start()
    harness.send_frames(LEVEL_POSE, BOX, pose_clock_offset_s=-30)
    for _ in range(60):
        harness.advance_time(FRAME_PERIOD_S)
        harness.send(create_target_box(harness.now_s, BOX))
    assert not harness.get_latest(TargetEstimate).valid
    harness.send(create_home(2.0))
    estimate = harness.send_frames(Pose.from_euler((1, 0, 17)), BOX, 0.2)
    assert estimate.position_enu == pytest.approx([16, 3, 2], abs=0.1)
    assert np.linalg.norm(estimate.velocity_enu) < 0.1


def test_backward_clock_jump_keeps_only_latched_messages():
    harness = GeolocatorHarness.start()
    harness.send_frames(LEVEL_POSE, BOX)
    harness.now_s = 0.0
    assert not harness.send_frame(LEVEL_POSE, None, TrackState.OCCLUDED).valid
    other_enu = np.array([20.0, -6.0, 0.0])
    assert (
        compute_error_m(
            harness.send_frame(LEVEL_POSE, project_person_box(other_enu, create_camera_pose(VEHICLE_ENU))),
            other_enu,
        )
        < 0.1
    )


def test_covariance_covers_attitude_latency_during_yaw():
    harness = GeolocatorHarness.start(**EXACT_SETUP)
    harness.send_frames(LEVEL_POSE, BOX)
    for frame in range(1, 12):
        lagging = Pose.from_euler(VEHICLE_ENU, yaw_rad=math.radians(60 * (frame * FRAME_PERIOD_S - 0.04)))
        estimate = harness.send_frame(
            lagging,
            project_person_box(FEET_ENU, create_camera_pose(VEHICLE_ENU, 45, 60 * frame * FRAME_PERIOD_S)),
        )
        assert estimate.unseen_s == 0
        assert is_in_ellipse(estimate, FEET_ENU)


EXTREME_VALUES = st.sampled_from([math.nan, math.inf, -math.inf, 0.0, -1.0, 1e-30, 1e30, 300.0])


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(st.integers(0, 10), EXTREME_VALUES), min_size=1, max_size=12))
@pytest.mark.slow
def test_extreme_inputs_give_one_finite_estimate_per_box(corruptions):
    harness = GeolocatorHarness.start()
    harness.send_frames(LEVEL_POSE, BOX, 0.2)
    for index, value in corruptions:
        harness.advance_time(FRAME_PERIOD_S)
        numbers = [*BOX, *VEHICLE_ENU, harness.now_s, harness.now_s, 15.0, 0.0]
        numbers[index] = value
        harness.send(VehiclePose(numbers[7], Pose.from_euler(numbers[4:7])), RelativeAltitude(numbers[9]))
        harness.send(create_home(numbers[10]), create_target_box(numbers[8], Box(*numbers[:4])))
    for _ in range(40):
        harness.send(create_home(), RelativeAltitude(15.0))
        harness.send_frame(LEVEL_POSE, BOX)
    assert len(filter_estimates(harness.outputs)) == 4 + len(corruptions) + 40
    for estimate in filter_estimates(harness.outputs):
        assert np.isfinite(
            [*estimate.position_enu, *estimate.velocity_enu, *estimate.covariance.ravel()]
        ).all()
    assert compute_error_m(harness.send_frames(LEVEL_POSE, BOX, selection=2), FEET_ENU) < 0.1
