from dataclasses import replace

import cv2
import numpy as np
import pytest

from uav_follow.geometry.box import Box
from uav_follow.geometry.pose import Pose
from uav_follow.messages.estimate import CameraCoupling, TargetEstimate
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import VehiclePose
from uav_follow.sim.graphics.overlay import Overlay
from uav_follow.vision.drawing import BLUE, GREEN, ORANGE

FRAME = np.full((720, 1280, 3), 90, np.uint8)
FRAME.flags.writeable = False
TARGET = TargetBox(0.0, Box(600, 300, 30, 60), 0.9, TrackState.TRACKING, 1, 1280, 720)
STATUS = FollowStatus(
    0.0,
    FollowState.HOVERING,
    (Reason(ReasonCode.TARGET_IN_VIEW, "the target is in the field of view"),),
    True,
    True,
)
MAP_REGION = np.s_[452:670, 1012:1262]


def create_vehicle_pose(east_m, north_m):
    return VehiclePose(0.0, Pose.from_euler((east_m, north_m, 15)))


def create_estimate(east_m, north_m):
    return TargetEstimate(
        stamp_s=0.0,
        selection=1,
        track_state=TrackState.TRACKING,
        confidence=0.9,
        valid=True,
        problem=None,
        position_enu=np.array([east_m, north_m, 0.0]),
        velocity_enu=np.zeros(3),
        covariance=np.eye(6),
        unseen_s=0.0,
        person_height_m=1.7,
        box_size_px=60.0,
        camera_pose=create_vehicle_pose(0, 0).pose,
        camera_coupling=CameraCoupling.HEADING,
    )


def find_color_bounds(image, color):
    """Return the bounding box of the pixels that are close to `color`."""
    return Box(*cv2.boundingRect((np.abs(image - np.array(color)).max(axis=2) < 40).astype(np.uint8)))


@pytest.mark.parametrize(("state", "color"), [(TrackState.TRACKING, GREEN), (TrackState.OCCLUDED, ORANGE)])
def test_box_is_drawn_in_track_state_color(state, color):
    image = Overlay().draw_frame(FRAME, replace(TARGET, state=state), None, None, None)
    assert find_color_bounds(image[:480], color) == pytest.approx((596, 296, 38, 68), abs=2)


def test_reason_is_drawn_within_status_panel():
    images = [
        Overlay().draw_frame(
            FRAME, None, None, replace(STATUS, reasons=(Reason(ReasonCode.UNKNOWN, text),)), None
        )
        for text in ("a", "b " * 200)
    ]
    changed = np.argwhere((images[0] != images[1]).any(axis=2))
    assert len(changed) and (changed.max(axis=0) < (200, 392)).all()


def test_map_has_north_up_and_east_right():
    inset = Overlay().draw_frame(FRAME, TARGET, create_estimate(20, 10), STATUS, create_vehicle_pose(0, 0))[
        MAP_REGION
    ]
    right, down = np.subtract(find_color_bounds(inset, ORANGE).center, find_color_bounds(inset, BLUE).center)
    assert right > 100 and -down / right == pytest.approx(0.5, abs=0.03)


def test_target_trail_grows_and_resets_on_new_selection():
    overlay = Overlay()
    for north_m in range(20):
        image = overlay.draw_frame(
            FRAME, TARGET, create_estimate(15, north_m), STATUS, create_vehicle_pose(0, 0)
        )
    assert find_color_bounds(image[MAP_REGION], ORANGE).h > 100
    image = overlay.draw_frame(
        FRAME, TARGET, replace(create_estimate(15, 0), selection=2), STATUS, create_vehicle_pose(0, 0)
    )
    assert find_color_bounds(image[MAP_REGION], ORANGE).h < 12


def test_invalid_estimate_or_pose_is_not_drawn():
    invalid = replace(create_estimate(np.nan, 0), valid=False)
    expected = Overlay().draw_frame(FRAME, TARGET, None, STATUS, None)
    assert np.array_equal(
        Overlay().draw_frame(FRAME, TARGET, invalid, STATUS, create_vehicle_pose(np.nan, 0)), expected
    )


@pytest.mark.parametrize("shape", [(120, 160, 3), (512, 640), (1280, 720, 3), (2160, 3840, 3)])
def test_output_is_bgr_image_of_input_size(shape):
    frame = np.zeros(shape, np.uint16 if len(shape) == 2 else np.uint8)
    image = Overlay().draw_frame(frame, TARGET, create_estimate(3e4, 0), STATUS, create_vehicle_pose(0, 0))
    assert (image.shape, image.dtype) == ((*shape[:2], 3), np.uint8)
    assert image.any() and not frame.any()
