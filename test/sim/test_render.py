from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sim_views import CAMERA, WIDE_CAMERA, create_camera_pose, create_pose_behind_target

from uav_follow.errors import ParameterError
from uav_follow.geometry.camera import CameraModel
from uav_follow.sim.graphics.ground_texture import FINEST_TEXEL_M
from uav_follow.sim.render import Renderer
from uav_follow.sim.scenarios import WorldOptions, build_world
from uav_follow.sim.truth import target_view
from uav_follow.sim.world.capsules import CapsuleModels
from uav_follow.sim.world.pedestrians import Pedestrians


class StaticPedestrians(Pedestrians):
    def __init__(self, models):
        self._models = models

    def get_capsule_models(self, time_s):
        return self._models


def to_gray(image):
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(np.float32)


def measure_target_coverage(world, camera, pose, time_s, *, without_occluders=False):
    """Return the fraction of each pixel that the target covers, from two renders in different colors."""
    models = world.pedestrians.get_capsule_models(time_s)
    selected = slice(1 if without_occluders else None)
    images = []
    for shade in (0, 200):
        colors = models.colors_bgr[selected].copy()
        colors[0] = shade
        recolored = CapsuleModels(models.ends_m[selected], models.radii_m[selected], colors)
        modified_world = replace(world, pedestrians=StaticPedestrians(recolored))
        modified_world = (
            replace(modified_world, roof=None, props=None) if without_occluders else modified_world
        )
        images.append(to_gray(Renderer(modified_world, camera, soft_ground=True).render(time_s, pose)))
    # The darkest shading of a body is 0.84.
    return ((images[1] - images[0]) / (0.84 * 200)).clip(0, 1)


@pytest.mark.parametrize("build", ["adult", "child", "lying"])
@pytest.mark.parametrize(
    ("camera", "offset_m", "pitch_deg", "roll_deg"),
    [
        (CAMERA, (-15, 0, 15), 45, 0),
        (CAMERA, (-8, 3, 8), 45, 10),
        (CAMERA, (-50, -20, 50), 45, 0),
        (CAMERA, (4, 9, 30), 90, 0),
        (WIDE_CAMERA, (-15, 20, 15), 35, -15),
    ],
)
def test_rendered_target_matches_ground_truth_box_within_one_pixel(
    build, camera, offset_m, pitch_deg, roll_deg
):
    world = build_world("toward", 2, WorldOptions(build=build))
    for time_s in (6.0, 6.3):
        pose = create_camera_pose(world.get_target_position(time_s) + offset_m, pitch_deg, 0, roll_deg)
        view = target_view(world, camera, pose, time_s)
        x, y, w, h = cv2.boundingRect(
            (measure_target_coverage(world, camera, pose, time_s) > 0.1).astype(np.uint8)
        )
        box = view.box
        assert view.in_view
        assert (x, y, x + w, y + h) == pytest.approx((box.x, box.y, box.x + box.w, box.y + box.h), abs=1.0)
        assert view.head_box.intersection(box).area == pytest.approx(view.head_box.area)


def test_ground_truth_box_spans_standing_target_height():
    world = build_world("stand", 0)
    pose = create_camera_pose((0, 0, 1), pitch_deg=0)
    feet, head_top = CAMERA.project(pose.to_child([(15, 0, 0), (15, 0, world.target_height_m)]))
    box = target_view(world, CAMERA, pose, 1.0).box
    assert (box.y, box.y + box.h) == pytest.approx((head_top[1], feet[1]), abs=1.0)


@pytest.mark.slow
def test_rendered_target_has_no_position_bias():
    world, errors_px = build_world("toward", 0), []
    fine_camera = CAMERA.scale_to(2560, 1440)
    for time_s in np.linspace(5, 8, 6):
        pose = create_pose_behind_target(world, time_s)
        moments = [
            cv2.moments(measure_target_coverage(world, intrinsics, pose, time_s))
            for intrinsics in (CAMERA, fine_camera)
        ]
        coarse_px, fine_px = (np.array([m["m10"], m["m01"]]) / m["m00"] + 0.5 for m in moments)
        errors_px.append(coarse_px - fine_px / 2)
    # An offset of b pixels would show here as b / 2.
    assert np.abs(np.mean(errors_px, axis=0)).max() < 0.12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "times_s"), [("s1", range(4, 16, 2)), ("occlusion", (9, 10, 10.5, 14, 16.2, 18))]
)
def test_visible_fraction_matches_rendered_image(name, times_s):
    world = build_world(name, 1, WorldOptions(density="dense"))
    fractions, rendered_fractions = [], []
    for time_s in times_s:
        pose = create_pose_behind_target(world, time_s)
        fractions.append(target_view(world, CAMERA, pose, time_s).visible_share)
        visible_px = measure_target_coverage(world, CAMERA, pose, time_s).sum()
        unoccluded_px = measure_target_coverage(world, CAMERA, pose, time_s, without_occluders=True).sum()
        rendered_fractions.append(visible_px / unoccluded_px)
    assert min(fractions) < 0.7
    assert fractions == pytest.approx(rendered_fractions, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("soft_ground", [False, True])
@pytest.mark.parametrize(
    ("camera", "position_m", "angles_deg", "points_m"),
    [
        (CAMERA, (0, 0, 15), (45, 0, 0), [(11, 4), (16, -6), (24, 0)]),
        (WIDE_CAMERA, (190, 30, 60), (50, 100, 12), [(189, 35), (194, 37), (186, 38)]),
        (CAMERA, (20, -3, 25), (90, 30, 0), [(15, -5), (24, 0)]),
    ],
)
def test_rendered_ground_matches_projected_terrain(soft_ground, camera, position_m, angles_deg, points_m):
    world, pose = (
        build_world("slope", 0, WorldOptions(slope=0.3)),
        create_camera_pose(position_m, *angles_deg),
    )
    image = to_gray(Renderer(world, camera, soft_ground=soft_ground).render(150.0, pose))
    for point_m in points_m:
        corner = np.rint(np.divide(point_m, FINEST_TEXEL_M)).astype(int) - 64
        texture = to_gray(world.texture.render_patch(0, tuple(corner.tolist()), (128, 128)).image[..., :3])
        north_m, east_m = (np.mgrid[:128, :128] + corner[::-1, None, None] + 0.5) * FINEST_TEXEL_M
        heights_m = np.vectorize(world.get_ground_height_m)(east_m, north_m)
        pixels = camera.project(pose.to_child(np.dstack([east_m, north_m, heights_m]))).reshape(128, 128, 2)
        rectified = cv2.remap(image, (pixels - 0.5).astype(np.float32), None, cv2.INTER_CUBIC)
        correlation, motion = cv2.findTransformECC(
            texture, rectified, np.eye(2, 3, dtype=np.float32), cv2.MOTION_TRANSLATION, (3, 50, 1e-5), None, 9
        )
        pixels_per_texel = np.stack(
            [pixels[64, 65] - pixels[64, 64], pixels[65, 64] - pixels[64, 64]], axis=1
        )
        assert correlation > 0.85
        assert np.linalg.norm(pixels_per_texel @ motion[:, 2]) < 0.25


@pytest.mark.parametrize("soft_ground", [False, True])
def test_distant_ground_does_not_alias_under_small_rotation(soft_ground):
    renderer = Renderer(build_world("stand", 0), CAMERA, soft_ground=soft_ground)
    poses = [create_camera_pose((40, 0, 15), 15 + rotation_deg, rotation_deg) for rotation_deg in (0, 0.035)]
    before, after = (to_gray(renderer.render(0.0, pose)) for pose in poses)
    homography = CAMERA.matrix @ poses[1].rotation.T @ poses[0].rotation @ np.linalg.inv(CAMERA.matrix)
    expected = cv2.warpPerspective(before, homography, (1280, 720), flags=cv2.INTER_CUBIC)
    far = np.s_[130:400, 10:-10]
    assert (after - expected)[far].std() < 0.15 * before[far].std()


def test_ground_texture_does_not_repeat_within_wide_view():
    image = to_gray(
        Renderer(build_world("stand", 0), CAMERA).render(0.0, create_camera_pose((300, 0, 50), 90))
    )
    for y, x in ((100, 200), (400, 900), (600, 500)):
        differences = cv2.matchTemplate(image, image[y : y + 64, x : x + 64], cv2.TM_SQDIFF)
        differences[y - 4 : y + 5, x - 4 : x + 5] = np.inf
        assert np.sqrt(differences.min()) / 64 > 3


def test_sky_is_above_horizon_and_grass_below():
    image = Renderer(build_world("stand", 0), CAMERA).render(0.0, create_camera_pose((0, 0, 15), pitch_deg=0))
    assert (image[:355].argmax(axis=2) == 0).all()
    assert (image[520:].argmax(axis=2) == 1).mean() > 0.8


def test_frame_is_independent_of_previous_renders():
    world = build_world("run", 0)
    used_renderer = Renderer(world, CAMERA)
    frames = [
        used_renderer.render(time_s, create_pose_behind_target(world, time_s)) for time_s in (4.0, 9.0, 9.5)
    ]
    fresh = Renderer(world, CAMERA).render(9.5, create_pose_behind_target(world, 9.5))
    assert cv2.absdiff(frames[-1], fresh).max() <= 2
    assert not np.shares_memory(frames[-1], frames[-2])


WORLDS = [build_world("occlusion", 0), build_world("slope", 0, WorldOptions(slope=0.3))]


@pytest.mark.slow
@settings(max_examples=120)
@given(
    st.sampled_from(WORLDS),
    st.tuples(st.floats(0, 40), st.floats(-6, 6), st.floats(-1, 60)),
    st.tuples(st.floats(-90, 120), st.floats(-180, 180), st.floats(-180, 180)),
    st.tuples(st.integers(41, 240), st.integers(50, 120), st.sampled_from((70, 110))),
    st.booleans(),
)
def test_any_pose_and_image_size_renders(world, position_m, angles_deg, intrinsics, soft_ground):
    camera, pose = CameraModel.from_field_of_view(*intrinsics), create_camera_pose(position_m, *angles_deg)
    image = Renderer(world, camera, soft_ground=soft_ground).render(8.0, pose)
    assert image.shape == (camera.height, camera.width, 3) and image.max(axis=2).min() > 0
    assert 0 <= target_view(world, camera, pose, 8.0).visible_share <= 1


def test_box_is_clipped_at_image_edge_and_none_behind_camera():
    world = build_world("stand", 0)
    clipped_view = target_view(world, CAMERA, create_camera_pose((0, 0, 15), pitch_deg=21.9), 0.0)
    assert not clipped_view.in_view and 0.2 < clipped_view.visible_share < 0.8
    assert clipped_view.box.y + clipped_view.box.h == pytest.approx(720)
    assert target_view(world, CAMERA, create_camera_pose((0, 0, 15), 10, 180), 0.0).box is None


def test_camera_with_distortion_is_rejected():
    with pytest.raises(ParameterError, match="pinhole"):
        Renderer(WORLDS[0], replace(CAMERA, distortion=(0.1, 0.0, 0.0, 0.0)))
