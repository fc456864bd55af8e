"""Geolocation on level ground, for each camera mount, lens model and type of box."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.geolocation import (
    CAMERA,
    FRAME_PERIOD_S,
    GeolocatorHarness,
    compute_error_m,
    create_camera_pose,
    create_target_box,
    project_person_box,
)

from uav_follow.benchmarks.flat_ground import intersect_flat_ground
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.geometry.transform_buffer import TransformBuffer
from uav_follow.messages.estimate import CameraCoupling, TargetEstimate, Transform
from uav_follow.messages.picture import TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import AutopilotParameter, GimbalAttitude, VehiclePose

VEHICLE_ENU = np.array([0.0, 0.0, 15.0])
LEVEL_POSE = Pose.from_euler(VEHICLE_ENU)
BANKED_POSE = Pose.from_euler(VEHICLE_ENU, 0.2, -0.15, math.radians(20))
FEET_ENU = np.array([15.0, 3.0, 0.0])
BOX = project_person_box(FEET_ENU, create_camera_pose(VEHICLE_ENU))


def create_gimbal_attitude(stamp_s, pitch_down_deg, yaw_right_deg, flags=0, failure_flags=0):
    x, y, z, w = Rotation.from_euler("ZY", [yaw_right_deg, -pitch_down_deg], degrees=True).as_quat()
    return GimbalAttitude(stamp_s, (w, x, y, z), flags, failure_flags)


@given(
    st.floats(35, 90), st.floats(-180, 180), st.floats(100, 1180), st.floats(200, 620), st.floats(1.1, 1.9)
)
@pytest.mark.slow
def test_feet_are_located_at_every_pitch_and_image_position(pitch_deg, yaw_deg, u, v, height_m):
    camera_pose = create_camera_pose(VEHICLE_ENU, pitch_deg, yaw_deg)
    ray = camera_pose.rotation @ CAMERA.unproject_rays((u, v))[0]
    feet = VEHICLE_ENU + ray * 15 / -ray[2]
    vehicle = Pose.from_euler(VEHICLE_ENU, yaw_rad=math.radians(yaw_deg))
    box = project_person_box(feet, camera_pose, height_m=height_m)
    estimate = GeolocatorHarness.start(camera_pitch_deg=pitch_deg).send_frames(vehicle, box, 0.2)
    assert compute_error_m(estimate, feet) < 0.015 * math.dist(feet, VEHICLE_ENU)


def test_box_center_is_corrected_for_half_the_target_height():
    harness = GeolocatorHarness.start()
    assert compute_error_m(harness.send_frames(LEVEL_POSE, BOX), FEET_ENU) < 0.08
    baseline_enu = intersect_flat_ground(CAMERA, create_camera_pose(VEHICLE_ENU), BOX, 0.0)
    assert math.dist(baseline_enu, FEET_ENU) == pytest.approx(0.9, abs=0.1)


def test_oversized_box_causes_small_error():
    oversized_box = Box(BOX.x - 0.2 * BOX.w, BOX.y - 0.06 * BOX.h, 1.4 * BOX.w, 1.12 * BOX.h)
    assert (
        compute_error_m(GeolocatorHarness.start().send_frames(LEVEL_POSE, oversized_box, 5.0), FEET_ENU) < 0.2
    )


def test_head_box_is_projected_to_feet():
    assert (
        compute_error_m(
            GeolocatorHarness.start(box_kind="head").send_frames(
                LEVEL_POSE, project_person_box(FEET_ENU, create_camera_pose(VEHICLE_ENU), is_head=True)
            ),
            FEET_ENU,
        )
        < 0.15
    )


def test_lying_target_is_located_at_its_center():
    assert (
        compute_error_m(
            GeolocatorHarness.start().send_frames(
                LEVEL_POSE, project_person_box(FEET_ENU, create_camera_pose(VEHICLE_ENU), is_lying=True)
            ),
            FEET_ENU,
        )
        < 0.15
    )


@pytest.mark.parametrize(
    ("start", "end"), [((8, 0), (5.95, 0)), ((28, 0), (32.5, 0)), ((15, 12), (15, 14.3))]
)
@pytest.mark.parametrize("border_gap_px", [0, 3])
def test_truncated_box_center_is_corrected(start, end, border_gap_px):
    harness = GeolocatorHarness.start()
    for feet in np.linspace((*start, 0), (*end, 0), 60):
        full_box = project_person_box(feet, create_camera_pose(VEHICLE_ENU))
        truncated_box = full_box.intersection(
            Box(
                border_gap_px,
                border_gap_px,
                CAMERA.width - 2 * border_gap_px,
                CAMERA.height - 2 * border_gap_px,
            )
        )
        harness.send_frame(LEVEL_POSE, truncated_box)
    assert 0 < truncated_box.area < 0.7 * full_box.area
    assert compute_error_m(harness.send_frames(LEVEL_POSE, truncated_box), feet) < 0.2


@pytest.mark.parametrize(
    "camera",
    [
        CameraModel(1280, 720, 640, 640, 645, 352, "plumb_bob", (-0.33, 0.11, 0.001, -0.002, -0.013)),
        CameraModel(1280, 720, 560, 560, 645, 352, "equidistant", (-0.03, 0.004, -0.002, 0.0003)),
    ],
)
def test_distortion_is_corrected_near_image_border(camera):
    feet = np.array([5.0, 18.0, 0.0])
    assert (
        compute_error_m(
            GeolocatorHarness.start(camera).send_frames(
                LEVEL_POSE, project_person_box(feet, create_camera_pose(VEHICLE_ENU), camera)
            ),
            feet,
        )
        < 0.2
    )


def test_scaled_image_is_located_and_cropped_image_is_rejected():
    harness = GeolocatorHarness.start(CAMERA.scale_to(1920, 1080))
    harness.camera = CAMERA
    assert compute_error_m(harness.send_frames(LEVEL_POSE, BOX), FEET_ENU) < 0.1
    harness.camera = CameraModel.from_field_of_view(640, 480, 70)
    problem = harness.send_frame(LEVEL_POSE, BOX).problem
    assert problem.code is ReasonCode.NO_CALIBRATION
    assert "1920 x 1080" in problem.text


@pytest.mark.parametrize(
    ("parameters", "camera_link", "coupling"),
    [
        ({"mount": "fixed"}, BANKED_POSE @ Pose.from_euler((0, 0, 0), 0, math.pi / 4), CameraCoupling.BODY),
        (
            {"mount": "fixed", "camera_roll_deg": 180, "camera_forward_m": 0.4, "camera_up_m": -0.3},
            BANKED_POSE @ Pose.from_euler((0.4, 0, -0.3), math.pi, math.pi / 4),
            CameraCoupling.BODY,
        ),
        (
            {"mount": "stabilised"},
            Pose.from_euler(VEHICLE_ENU, 0, math.pi / 4, math.radians(20)),
            CameraCoupling.HEADING,
        ),
        (
            {"mount": "north_locked", "camera_yaw_deg": -90},
            Pose.from_euler(VEHICLE_ENU, 0, math.pi / 4),
            CameraCoupling.NORTH,
        ),
    ],
)
def test_each_mount_compensates_bank_and_matches_tf(parameters, camera_link, coupling):
    camera_pose = camera_link @ OPTICAL_IN_CAMERA_LINK
    harness = GeolocatorHarness.start(**parameters)
    estimate = harness.send_frames(BANKED_POSE, project_person_box(FEET_ENU, camera_pose))
    assert compute_error_m(estimate, FEET_ENU) < 0.1
    assert estimate.camera_coupling is coupling
    listener = TransformBuffer()
    for transform in (output for output in harness.outputs if isinstance(output, Transform)):
        listener.set_transform(
            transform.parent, transform.child, transform.stamp_s, transform.pose, transform.is_static
        )
    target = listener.lookup_transform("camera_optical_frame", "target", harness.now_s)
    assert target.position == pytest.approx(camera_pose.to_child(estimate.position_enu))


def test_unstated_mount_gives_no_position():
    estimate = GeolocatorHarness.start(mount="unstated").send_frames(LEVEL_POSE, BOX)
    assert not estimate.valid
    assert estimate.problem.code is ReasonCode.MOUNT_UNSTATED


def test_mount_is_read_from_tf():
    harness = GeolocatorHarness.start(mount="tf", frame_prefix="uav1/")
    problem = harness.send_frame(BANKED_POSE, BOX).problem
    assert problem.code is ReasonCode.CAMERA_POSE_UNKNOWN
    assert "uav1/camera_optical_frame" in problem.text
    camera_in_base_link = create_camera_pose((0.2, 0, 0), 50)
    harness.send(
        Transform(0.0, "uav1/base_link", "uav1/camera_optical_frame", camera_in_base_link, is_static=True)
    )
    estimate = harness.send_frames(
        BANKED_POSE, project_person_box(FEET_ENU, BANKED_POSE @ camera_in_base_link)
    )
    assert compute_error_m(estimate, FEET_ENU) < 0.1
    assert estimate.camera_coupling is CameraCoupling.BODY


@pytest.mark.parametrize(
    ("flags", "yaw_right_deg", "coupling"),
    [
        (0, 20, CameraCoupling.HEADING),
        (32, 20, CameraCoupling.HEADING),
        (16 | 32, 20, CameraCoupling.NORTH),
        (16, 90, CameraCoupling.NORTH),
        (64, 90, CameraCoupling.HEADING),
        (16 | 64, 90, CameraCoupling.NORTH),
    ],
)
def test_gimbal_flags_select_north_or_heading_reference(flags, yaw_right_deg, coupling):
    harness = GeolocatorHarness.start(mount="gimbal")
    for _ in range(10):
        harness.send(create_gimbal_attitude(harness.now_s, 45, yaw_right_deg, flags))
        estimate = harness.send_frame(BANKED_POSE, BOX)
    assert compute_error_m(estimate, FEET_ENU) < 0.1
    assert estimate.camera_coupling is coupling


@pytest.mark.parametrize(
    ("autopilot", "flags", "gimbal_frame", "is_body_relative"),
    [
        ({"MNT1_TYPE": 1}, 4 | 8 | 32, "auto", True),
        ({"MNT1_TYPE": 8}, 4 | 8 | 32, "auto", False),
        ({"MNT_MODE_IN": 4, "MNT_MODE_OUT": 0, "MNT_DO_STAB": 1}, 4 | 8 | 16, "auto", True),
        ({"MNT_MODE_IN": 4, "MNT_MODE_OUT": 0, "MNT_DO_STAB": 0}, 4 | 8 | 16, "auto", False),
        ({"MNT1_TYPE": 1}, 0, "level", False),
        ({}, 0, "body", True),
    ],
)
def test_servo_mount_attitude_is_relative_to_body(autopilot, flags, gimbal_frame, is_body_relative):
    harness = GeolocatorHarness.start(mount="gimbal", gimbal_frame=gimbal_frame)
    harness.send(*(AutopilotParameter(*item) for item in autopilot.items()))
    body_camera = BANKED_POSE @ Pose.from_euler((0, 0, 0), 0, math.radians(45), math.radians(-20))
    box = project_person_box(FEET_ENU, body_camera @ OPTICAL_IN_CAMERA_LINK) if is_body_relative else BOX
    for _ in range(10):
        harness.send(create_gimbal_attitude(harness.now_s, 45, 20, flags))
        estimate = harness.send_frame(BANKED_POSE, box)
    assert compute_error_m(estimate, FEET_ENU) < 0.1
    assert estimate.camera_coupling is CameraCoupling.HEADING


def test_boxes_are_queued_for_next_gimbal_report_during_slew():
    harness = GeolocatorHarness.start(mount="gimbal")
    for frame in range(25):
        yaw_deg = 30 * frame * FRAME_PERIOD_S - 10
        harness.send_frame(
            LEVEL_POSE, project_person_box(FEET_ENU, create_camera_pose(VEHICLE_ENU, 45, yaw_deg))
        )
        if frame % 4 == 0:
            harness.send(create_gimbal_attitude(harness.now_s, 45, -yaw_deg))
    estimates = [output for output in harness.outputs if isinstance(output, TargetEstimate)]
    assert len(estimates) == 25
    assert max(compute_error_m(estimate, FEET_ENU) for estimate in estimates[1:]) < 0.1


def test_missing_stale_or_faulty_gimbal_is_reported():
    harness = GeolocatorHarness.start(mount="gimbal")
    problem = harness.send_frame(LEVEL_POSE, None, TrackState.IDLE).problem
    assert problem.code is ReasonCode.GIMBAL_FAILED
    assert "attitude_status" in problem.text
    harness.send(
        create_gimbal_attitude(harness.now_s, 45, 0),
        create_gimbal_attitude(harness.now_s + 0.01, 45, 0, failure_flags=2),
    )
    assert harness.send_frame(LEVEL_POSE, BOX).valid
    for _ in range(12):
        harness.send(GimbalAttitude(harness.now_s, (math.nan, 0, 0, 0), 0, 0))
        estimate = harness.send_frame(LEVEL_POSE, BOX)
    assert estimate.problem.code is ReasonCode.GIMBAL_FAILED
    assert "0.5 s" in estimate.problem.text
    assert not estimate.valid
    harness.send(create_gimbal_attitude(harness.now_s, 45, 0, failure_flags=32))
    problem = harness.send_frame(LEVEL_POSE, BOX).problem
    assert problem.code is ReasonCode.GIMBAL_FAILED
    assert "failure_flags=32" in problem.text


def test_covariance_grows_toward_horizon_until_box_is_rejected():
    def locate_at(x_m):
        return GeolocatorHarness.start(camera_pitch_deg=10).send_frames(
            LEVEL_POSE, project_person_box((x_m, 0, 0), create_camera_pose(VEHICLE_ENU, 10)), 0.2
        )

    sigmas_m = [math.sqrt(locate_at(x_m).covariance[0, 0]) for x_m in (30, 60, 100)]
    assert sigmas_m[2] > 2 * sigmas_m[1] > 4 * sigmas_m[0]
    for rejected in (
        locate_at(200),
        GeolocatorHarness.start(camera_pitch_deg=10).send_frames(LEVEL_POSE, Box(600, 20, 10, 30)),
    ):
        assert rejected.problem.code is ReasonCode.TARGET_UNLOCATABLE
        assert not rejected.valid


@pytest.mark.parametrize(("offset_s", "is_accurate"), [(-0.1, True), (0.0, False)])
def test_camera_time_offset_corrects_late_stamps(offset_s, is_accurate):
    harness = GeolocatorHarness.start(camera_time_offset_s=offset_s)
    for elapsed_s in np.arange(20) * FRAME_PERIOD_S:
        harness.advance_time(FRAME_PERIOD_S)
        harness.send(
            VehiclePose(harness.now_s, Pose.from_euler(VEHICLE_ENU, yaw_rad=math.radians(30 * elapsed_s)))
        )
        harness.send(
            create_target_box(
                harness.now_s,
                project_person_box(FEET_ENU, create_camera_pose(VEHICLE_ENU, 45, 30 * (elapsed_s - 0.1))),
            )
        )
    assert (compute_error_m(harness.get_latest(TargetEstimate), FEET_ENU) < 0.1) == is_accurate
