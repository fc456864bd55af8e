"""Camera paths that are estimated from simulated subtitles and from flow that is computed, not rendered."""

import math

import numpy as np

from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.sim.dji_telemetry import DJI_MODELS, format_srt
from uav_follow.sources.calibration import IntrinsicsParameters
from uav_follow.sources.telemetry.camera_path import estimate_camera_path
from uav_follow.sources.telemetry.dji_srt import parse_srt
from uav_follow.sources.telemetry.measurements import StatedValues
from uav_follow.vision.plane_flow import POINT_COUNT, PlaneFlow

CAMERA = CameraModel.from_field_of_view(1280, 720, 72.0)
_ANGLES_RAD = np.arange(POINT_COUNT) * math.tau / POINT_COUNT
_STARTS_PX = np.column_stack([640 + 480 * np.cos(_ANGLES_RAD), 430 + 200 * np.sin(_ANGLES_RAD)])
_FLOW_ERROR_PX = 0.15


def create_pose(position_enu, pitch_deg, heading_deg, roll_deg=0.0):
    """Return the pose of the optical frame."""
    angles_rad = math.radians(pitch_deg), math.radians(90 - heading_deg)
    return Pose.from_euler(position_enu, math.radians(roll_deg), *angles_rad) @ OPTICAL_IN_CAMERA_LINK


def intersect_plane(pose, pixels, ground=(0.0, 0.0, 0.0), camera=CAMERA):
    """Return the points at `pixels` on the plane z = ground . (east, north, 1)."""
    rays, normal = camera.unproject_rays(pixels) @ pose.rotation.T, np.array([-ground[0], -ground[1], 1.0])
    return pose.position + rays * ((ground[2] - pose.position @ normal) / (rays @ normal))[:, None]


def estimate_path(get_pose, model, duration_s=12.0, seed=0, ground=(0.0, 0.0, 0.0), camera=CAMERA, **stated):
    """Return the path that is estimated for a flight whose optical pose at a time is `get_pose`."""
    text = format_srt(DJI_MODELS.get(model, model), get_pose, CAMERA, round(10 * duration_s), 10.0, seed)
    stamps_s, rng = np.arange(0.0, duration_s, 0.2), np.random.default_rng(seed)
    flows = []
    for start_s in stamps_s[:-1]:
        points = intersect_plane(get_pose(start_s), _STARTS_PX, ground, camera)
        ends_px = camera.project(get_pose(start_s + 0.2).to_child(points))
        ends_px += rng.normal(0, _FLOW_ERROR_PX, ends_px.shape)
        flows.append(PlaneFlow(_STARTS_PX / 1280, ends_px / 1280, _FLOW_ERROR_PX / 1280))
    return estimate_camera_path(
        parse_srt("flight.srt", text),
        stamps_s,
        flows,
        (1280, 720),
        StatedValues(**stated),
        IntrinsicsParameters(),
    )
