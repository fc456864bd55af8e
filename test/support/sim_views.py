"""Camera models and poses for tests of the simulator's rendering."""

import numpy as np

from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose

CAMERA = CameraModel.from_field_of_view(1280, 720, 70.0)
WIDE_CAMERA = CameraModel.from_field_of_view(1280, 720, 110.0)


def create_camera_pose(position, pitch_deg=45.0, yaw_deg=0.0, roll_deg=0.0):
    return Pose.from_euler(position, *np.radians([roll_deg, pitch_deg, yaw_deg])) @ OPTICAL_IN_CAMERA_LINK


def create_pose_behind_target(world, time_s, height_m=15.0):
    return create_camera_pose(world.get_target_position(time_s) + np.array([-height_m, 0.0, height_m]))
