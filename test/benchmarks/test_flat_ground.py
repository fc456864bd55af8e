"""The flat-ground geolocation baseline."""

import math

import numpy as np
import pytest

from uav_follow.benchmarks.flat_ground import FlatGroundBaseline
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.vehicle import Home, VehiclePose

CAMERA = CameraModel.from_field_of_view(1280, 720, 70.0)
CENTERED_BOX = TargetBox(10.0, Box(630, 340, 20, 40), 1.0, TrackState.TRACKING, 1, 1280, 720)


def test_the_box_center_is_projected_from_the_latest_pose_onto_home_height():
    baseline = FlatGroundBaseline(GeolocatorParameters(mount="stabilised", camera_pitch_deg=45.0))
    baseline.handle_message(CAMERA, 10.0)
    assert baseline.locate_box(CENTERED_BOX, 10.0) is None
    baseline.handle_message(VehiclePose(10.0, Pose.from_euler((0, 0, 12), yaw_rad=math.pi / 2)), 10.0)
    assert baseline.locate_box(CENTERED_BOX, 10.0) is None
    baseline.handle_message(Home(np.array([0.0, 0.0, -3.0]), 47.0, 8.0, 400.0), 10.0)
    baseline.handle_message(VehiclePose(10.1, Pose.from_euler((0.2, 0, 12), yaw_rad=math.pi / 2)), 10.1)
    assert baseline.locate_box(CENTERED_BOX, 10.1) == pytest.approx((0.2, 15, -3), abs=0.03)
