"""The simulator's ground-truth depth, scale alignment and support height measurement."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.depth import CAMERA, create_view_pose

from uav_follow.depth.scale_alignment import AlignmentFailure, fit_to_ground
from uav_follow.depth.support_height import measure_support_height
from uav_follow.errors import InputError
from uav_follow.geometry.camera import CameraModel
from uav_follow.sim.render import Renderer, render_depth_m
from uav_follow.sim.scenarios import WorldOptions, build_world
from uav_follow.sim.synthetic_perception import NOMINAL_MODE, DepthNetworkEmulator
from uav_follow.sim.truth import target_view

SIZE = CAMERA.width, CAMERA.height
LEVEL_WORLD = build_world("stand", 1)
PLATFORM_WORLD = build_world("stand", 1, WorldOptions(platform_m=2))


def render_disparity(world, pose, time_s=0.0):
    return cv2.resize(1 / render_depth_m(world, CAMERA, pose, time_s), (256, 256))


def measure_support(world, pose, time_s=0.0):
    fit = fit_to_ground(render_disparity(world, pose, time_s), CAMERA, pose)
    return measure_support_height(
        fit.inverse_depth, CAMERA, pose, world.get_target_position(time_s), world.target_height_m
    )


@pytest.mark.parametrize(
    ("world", "point"),
    [
        (LEVEL_WORLD, (20, 5, 0)),
        (LEVEL_WORLD, (15, 0, 1.2)),
        (PLATFORM_WORLD, (14, 1, 2)),
        (PLATFORM_WORLD, (13.5, 0, 1)),
        (build_world("slope", 1), (30, -4, 1)),
    ],
    ids=["ground", "chest", "deck", "wall", "slope"],
)
def test_true_depth_matches_visible_surface(world, point):
    pose = create_view_pose(roll_deg=8)
    optical = pose.to_child(point)
    column, row = CAMERA.project(optical)[0].astype(int)
    assert render_depth_m(world, CAMERA, pose, 0.0)[row, column] == pytest.approx(optical[2], rel=0.02)


def test_sky_depth_is_infinite():
    assert np.isposinf(render_depth_m(LEVEL_WORLD, CAMERA, create_view_pose(15), 0.0)[0]).all()


def test_platform_is_rendered_and_supports_target():
    pose = create_view_pose()
    column, row = CAMERA.project(pose.to_child((13.5, 1, 1)))[0].astype(int)
    _, green, red = Renderer(PLATFORM_WORLD, CAMERA).render(0.0, pose)[row, column]
    assert red > green
    assert (
        PLATFORM_WORLD.get_target_position(0.0)[2]
        == pytest.approx(PLATFORM_WORLD.get_ground_height_m(15, 0))
        == 2
    )
    assert PLATFORM_WORLD.get_ground_height_m(0, 0) == 0
    assert target_view(PLATFORM_WORLD, CAMERA, pose, 0.0).visible_share == 1
    with pytest.raises(InputError, match="platform"):
        build_world("walk", 1, WorldOptions(platform_m=2))


@given(st.floats(-2, 5), st.floats(-1, 1), st.floats(15, 70), st.floats(8, 80), st.floats(-20, 20))
@pytest.mark.slow
def test_any_scale_and_shift_give_metric_depth(log_scale, shift, pitch_deg, height_m, roll_deg):
    pose = create_view_pose(pitch_deg, height_m, roll_deg)
    true_m = render_depth_m(PLATFORM_WORLD, CAMERA, pose, 0.0)
    fit = fit_to_ground(10**log_scale * (1 / true_m + shift), CAMERA, pose)
    near = true_m < 10 * height_m
    assert fit.quality > 0.99
    assert np.abs(fit.compute_depth_m(height_m, SIZE)[near] / true_m[near] - 1).max() < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_blur_distortion_and_outliers_cause_under_8_percent_error(seed):
    pose = create_view_pose()
    disparity = DepthNetworkEmulator(NOMINAL_MODE, LEVEL_WORLD, CAMERA, seed)(pose, 0.0)
    disparity[:, :85] += 0.5 * np.ptp(disparity)
    estimated_m = fit_to_ground(disparity, CAMERA, pose).compute_depth_m(15.0, SIZE)
    assert np.median(abs(estimated_m / render_depth_m(LEVEL_WORLD, CAMERA, pose, 0.0) - 1)[:, 220:]) < 0.08


@pytest.mark.slow
def test_alignment_accounts_for_lens_distortion():
    lens = CameraModel(640, 360, 420, 420, 319.5, 179.5, "plumb_bob", (-0.25, 0.05, 0, 0, 0))
    pixels = np.stack(np.meshgrid(np.arange(2, 640, 4), np.arange(2, 360, 4)), axis=-1)
    true_m = (15 / (lens.unproject_rays(pixels) @ -create_view_pose().rotation[2])).reshape(90, 160)
    fit = fit_to_ground(np.float32(700 / true_m + 9), lens, create_view_pose())
    assert fit.compute_depth_m(15.0, (160, 90)) == pytest.approx(true_m, rel=0.005)


@pytest.mark.parametrize(
    ("pitch_deg", "expected"),
    [
        (90, AlignmentFailure.UNIFORM_RANGE),
        (84, AlignmentFailure.UNIFORM_RANGE),
        (-15, AlignmentFailure.INSUFFICIENT_GROUND),
    ],
)
def test_view_with_unobservable_scale_is_rejected(pitch_deg, expected):
    assert (
        fit_to_ground(
            render_disparity(LEVEL_WORLD, create_view_pose()), CAMERA, create_view_pose(pitch_deg)
        ).failure
        is expected
    )


@pytest.mark.parametrize("output_type", ["noise", "blank", "inverted"])
def test_output_unlike_ground_is_rejected(output_type):
    network = DepthNetworkEmulator(output_type, LEVEL_WORLD, CAMERA, 0)
    for _ in range(6):
        failure = fit_to_ground(network(create_view_pose(), 0.0), CAMERA, create_view_pose()).failure
        assert failure in (AlignmentFailure.BLANK_OUTPUT, AlignmentFailure.POOR_FIT)


def test_support_height_is_fraction_of_camera_height():
    assert measure_support(PLATFORM_WORLD, create_view_pose()).rise_fraction == pytest.approx(
        2 / 15, abs=0.005
    )
    assert measure_support(LEVEL_WORLD, create_view_pose()).rise_fraction == pytest.approx(0, abs=0.003)


def test_uniform_slope_fits_and_has_zero_support_height():
    world = build_world("slope", 1, WorldOptions(slope=0.2))
    pose = create_view_pose(at=world.get_target_position(60.0))
    assert fit_to_ground(render_disparity(world, pose, 60.0), CAMERA, pose).quality > 0.999
    assert measure_support(world, pose, 60.0).rise_fraction == pytest.approx(0, abs=0.003)


@pytest.mark.slow
def test_roof_occluding_feet_is_not_support_surface():
    world = build_world("occlusion", 1)
    for time_s in np.arange(12.0, 21.0, 0.5):
        assert (
            not measure_support(
                world, create_view_pose(at=world.get_target_position(time_s)), time_s
            ).rise_fraction
            > 0.02
        )
