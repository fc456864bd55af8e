"""The state and overlay that the console sends to the page."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.console import CAMERA_POSE, create_estimate, create_plan

from uav_follow.console.overlay_geometry import compute_footprint
from uav_follow.console.position_log import MAX_TRAIL_POINTS, Trail
from uav_follow.console.state_cache import ConsoleStateCache
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages.estimate import TargetFix
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import Detection, Frame, MotionDetections, TrackState
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import Battery, Home, VehiclePose

CAMERA = CameraModel.from_field_of_view(1280, 720, 70.0)
FRAME = Frame(1.0, np.zeros((720, 1280), np.uint8))
MOVING = FollowStatus(
    0.0, FollowState.MOVING, (Reason(ReasonCode.FOLLOWING, "following"),), engaged=True, ready=True
)


def create_cache(*messages):
    cache = ConsoleStateCache("alpha")
    for message in messages:
        cache.handle_message(message, 0.0)
    return cache


def test_last_seen_position_persists_with_age_and_radius():
    cache = create_cache(create_estimate(1.0), TargetFix(1.0, 47.5, 8.25, 500.0, np.eye(3)), MOVING)
    cache.handle_message(create_estimate(2.0, 40.0, track_state=TrackState.OCCLUDED, unseen_s=1.0), 1.0)
    state = cache.build_state(90.0)
    (last_seen,) = state["people"]
    assert (
        last_seen["position"],
        last_seen["coordinates_deg"],
        last_seen["age_s"],
        last_seen["radius_m"],
    ) == ([15, 0], [47.5, 8.25], 90, 2.4)
    assert state["status"] is None and "ellipse" not in state["map"]


def test_overlay_motion_and_path_are_camera_relative():
    overlay = create_cache(
        CAMERA, create_estimate(1.0), create_plan(east_mps=2.0, north_mps=1.0), MOVING
    ).build_overlay(FRAME, 0.0)
    assert (overlay["motion"]["forward_mps"], overlay["motion"]["right_mps"]) == (2.0, -1.0)
    (start_x, start_y), *_, (end_x, end_y) = overlay["path"]
    assert (start_x, start_y, end_x) == pytest.approx((0.5, 0.5, 0.5), abs=0.002)
    assert end_y < 0.45


def test_delayed_detections_are_extrapolated_by_camera_motion_and_velocity():
    yawed_pose = Pose.from_euler((1.0, 0.0, 0.0), yaw_rad=0.1) @ CAMERA_POSE
    position = np.array([[18.0, 4.0, 0.0]])
    (before_px,), (after_px,) = (
        CAMERA.project(pose.to_child(position)) for pose in (CAMERA_POSE, yawed_pose)
    )
    movers = MotionDetections(0.5, (Detection(Box(*(before_px - (10, 50)), 20, 50), 1.0, 1, (30.0, 0.0)),))
    estimates = (
        create_estimate(0.5, level_ground_m=0.0),
        create_estimate(1.0, level_ground_m=0.0, camera_pose=yawed_pose),
    )
    (drawn,) = create_cache(CAMERA, *estimates, movers).build_overlay(FRAME, 0.0)["movers"]
    assert drawn[:2] == pytest.approx(after_px - (10, 50) + (15, 0), abs=0.6)
    assert create_cache(movers).build_overlay(FRAME, 0.0)["movers"][0][0] == round(before_px[0] + 5)


def test_footprint_projects_to_the_image_border():
    outline = compute_footprint(CAMERA, CAMERA_POSE, 0.0)
    pixels = CAMERA.project(CAMERA_POSE.to_child(outline))
    assert pixels[::4] == pytest.approx(np.array([(0, 0), (1280, 0), (1280, 720), (0, 720)]), abs=0.01)


def test_trail_is_bounded_and_keeps_its_endpoints():
    trail = Trail()
    for east_m in range(10_000):
        trail.add_point(float(east_m), 0.0)
    assert len(trail.points) <= MAX_TRAIL_POINTS
    assert (trail.points[0], trail.points[-1]) == ((0, 0), (9999, 0))


numbers = st.sampled_from([0.0, 1.5, -20.0, math.nan, math.inf, 1e300])
vectors = st.tuples(numbers, numbers, numbers).map(np.array)
poses = vectors.map(lambda position: Pose(position, CAMERA_POSE.rotation))
messages = st.one_of(
    st.builds(
        create_estimate, st.just(1.0), numbers, velocity_enu=vectors, camera_pose=poses, vehicle_pose=poses
    ),
    numbers.map(lambda variance: create_estimate(1.0, covariance=np.full((6, 6), variance))),
    st.builds(TargetFix, st.just(1.0), numbers, numbers, numbers, st.just(np.eye(3))),
    st.builds(VehiclePose, st.just(1.0), poses),
    st.builds(Home, vectors, numbers, numbers, numbers),
    st.builds(Battery, numbers),
    st.builds(create_plan, east_mps=numbers, north_mps=numbers),
    numbers.map(lambda speed: MotionDetections(1.0, (Detection(Box(1, 1, 5, 5), 1.0, 1, (speed, 0.0)),))),
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.lists(messages, max_size=12))
@pytest.mark.slow
def test_non_finite_input_never_reaches_the_json(sent):
    cache = create_cache(CAMERA, MOVING, create_plan(), create_estimate(1.0), *sent)
    json.dumps(
        [cache.build_state(0.0), cache.build_overlay(FRAME, 0.0), cache.build_trails()], allow_nan=False
    )
