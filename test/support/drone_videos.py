"""A small drone video of two people on a textured plane. It shares no geometry code with `locate`."""

import math

import cv2
import numpy as np
import pymap3d

from support.camera_paths import create_pose
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.sim.dji_telemetry import DJI_MODELS, WORLD_ORIGIN, format_srt
from uav_follow.sources.video.writer import VideoWriter

CAMERA = CameraModel.from_field_of_view(480, 270, 70.0)
FPS, FRAME_COUNT = 10.0, 40
_TEXELS_PER_M, _TEXTURE_SIDE = 10, 1000
# The start, the velocity, and the BGR colors of the shirt and the trousers.
_PEOPLE = {
    1: ((-3.0, 10.0, 0.0), (1.0, 0.0, 0.0), (30, 30, 230), (120, 40, 20)),
    2: ((4.0, 12.0, 0.0), (0.0, -0.5, 0.0), (20, 230, 240), (250, 250, 250)),
}


def get_flying_pose(time_s):
    return create_pose((3.0 * time_s - 6.0, 0.0, 10.0), 42.0, 20.0 - 9.0 * time_s)


def get_hovering_pose(_):
    return create_pose((0.0, 0.0, 10.0), 42.0, 5.0)


def get_position(person, time_s):
    start, velocity = _PEOPLE[person][:2]
    return np.add(start, np.multiply(velocity, time_s))


def project_person(person, time_s, get_pose):
    """Return the pixels of a person's feet, hips and shoulders, and their width."""
    points = get_pose(time_s).to_child(get_position(person, time_s) + np.outer([0.25, 0.9, 1.47], (0, 0, 1)))
    return CAMERA.project(points), 0.5 * CAMERA.fx / points[1, 2]


def get_box(person, time_s, get_pose=get_flying_pose):
    pixels, width_px = project_person(person, time_s, get_pose)
    return Box(*(pixels.min(axis=0) - width_px / 2), *(np.ptp(pixels, axis=0) + width_px))


def measure_error_m(person, time_s, latitude_deg, longitude_deg):
    origin = WORLD_ORIGIN.latitude_deg, WORLD_ORIGIN.longitude_deg, 0
    return math.dist(
        pymap3d.geodetic2enu(latitude_deg, longitude_deg, 0, *origin)[:2], get_position(person, time_s)[:2]
    )


def format_subtitles(model="enterprise", get_pose=get_flying_pose, frame_count=FRAME_COUNT):
    return format_srt(DJI_MODELS[model], get_pose, CAMERA, frame_count, FPS, seed=1)


def create_texture():
    noise = np.random.default_rng(0).integers(40, 200, (_TEXTURE_SIDE // 4, _TEXTURE_SIDE // 4), np.uint8)
    return cv2.cvtColor(cv2.resize(noise, (_TEXTURE_SIDE, _TEXTURE_SIDE)), cv2.COLOR_GRAY2BGR)


def render_ground(texture, pose):
    corners = np.array([(-10, 10, 0), (10, 10, 0), (10, 30, 0), (-10, 30, 0)])
    texels = corners[:, :2] * _TEXELS_PER_M + _TEXTURE_SIDE / 2
    pixels = CAMERA.project(pose.to_child(corners)) - 0.5
    homography = cv2.getPerspectiveTransform(texels.astype(np.float32), pixels.astype(np.float32))
    return cv2.warpPerspective(texture, homography, (CAMERA.width, CAMERA.height))


def write_drone_video(directory, model="enterprise", get_pose=get_flying_pose):
    """Write DJI_0001.MP4 and its subtitles, and return the video's path."""
    path, texture = directory / "DJI_0001.MP4", create_texture()
    with VideoWriter(path, FPS, "ultrafast") as writer:
        for time_s in np.arange(FRAME_COUNT) / FPS:
            image = render_ground(texture, get_pose(time_s))
            for person, (_, _, shirt, trousers) in _PEOPLE.items():
                pixels, width_px = project_person(person, time_s, get_pose)
                feet, hips, shoulders = map(tuple, (16 * (pixels - 0.5)).round().astype(int).tolist())
                cv2.line(image, feet, hips, trousers, round(width_px), cv2.LINE_AA, 4)
                cv2.line(image, hips, shoulders, shirt, round(width_px), cv2.LINE_AA, 4)
            writer.write(image)
    path.with_suffix(".SRT").write_text(format_subtitles(model, get_pose), encoding="utf-8")
    return path
