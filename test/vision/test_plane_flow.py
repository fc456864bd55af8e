import numpy as np
import pytest
from support.camera_paths import create_pose, intersect_plane
from support.drone_videos import CAMERA, create_texture, render_ground

from uav_follow.vision.plane_flow import create_thumbnail, estimate_plane_flow


def test_flow_of_a_plane_is_subpixel_despite_a_moving_object():
    poses, texture = (create_pose((0, 0, 10), 50, 0), create_pose((0.5, 0.5, 10), 51, 4)), create_texture()
    before, after = (create_thumbnail(render_ground(texture, pose)) for pose in poses)
    after[60:140, 100:220] = before[60:140, 100:220]
    flow = estimate_plane_flow(before, after)
    points = intersect_plane(poses[0], flow.starts * CAMERA.width, camera=CAMERA)
    assert flow.ends * CAMERA.width == pytest.approx(CAMERA.project(poses[1].to_child(points)), abs=0.2)


@pytest.mark.parametrize(("shape", "noise"), [((270, 480), 1), ((270, 480), 6), ((8, 8), 255)])
def test_image_without_texture_has_no_flow(shape, noise):
    assert estimate_plane_flow(*np.random.default_rng(0).integers(0, noise, (2, *shape), np.uint8)) is None
