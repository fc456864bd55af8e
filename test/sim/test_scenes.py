import numpy as np
import pytest

from uav_follow.sim.render import Renderer
from uav_follow.sim.scenarios import CROWD_NAMES
from uav_follow.sim.scenes import Scene, SceneOptions

SMALL_SIZE = {"width": 320, "height": 180}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["s4", "errands", "thermal"])
def test_scene_is_deterministic_in_seed(name):
    first, repeated, other = (Scene(name, seed, SceneOptions(**SMALL_SIZE)) for seed in (5, 5, 6))
    assert np.array_equal(first.render_frame(200).image, repeated.render_frame(200).image)
    assert first.compute_label(200) == repeated.compute_label(200) != other.compute_label(200)
    assert np.abs(first.render_frame(0).image - other.render_frame(0).image.astype(int)).mean() > 4


@pytest.mark.slow
@pytest.mark.parametrize("name", CROWD_NAMES)
def test_scripted_camera_keeps_crowd_target_in_view(name):
    for density in ("sparse", "dense"):
        scene = Scene(name, 1, SceneOptions(density=density))
        labels = [scene.compute_label(index) for index in range(0, len(scene), 20)]
        assert labels[0].visible_share == 1
        assert all(label.box and not label.cut_by_image for label in labels)


def test_camera_follows_in_s4_and_hovers_in_s1_by_default():
    def measure_travel_m(name, **options):
        scene = Scene(name, 0, SceneOptions(**options))
        return np.linalg.norm(
            scene.get_camera_pose(len(scene) - 1).position - scene.get_camera_pose(0).position
        )

    assert (
        measure_travel_m("s1") < 1 < 5 < min(measure_travel_m("s4"), measure_travel_m("s1", camera="follow"))
    )


def test_head_box_size_at_4k_matches_d_ptuac():
    box = Scene("s1", 0, SceneOptions(boxes="head", width=3840, height=2160)).compute_label(0).box
    assert 16 < box.w < 64 and 16 < box.h < 64


@pytest.mark.parametrize("seed", range(3))
def test_thermal_target_is_small_and_warm_and_leaves_view_twice(seed):
    scene = Scene("thermal", seed)
    labels = [scene.compute_label(index) for index in range(0, len(scene), 5)]
    absent = np.array([label.box is None for label in labels], int)
    assert np.count_nonzero(np.diff(absent)) == 4 and not absent[0]
    box, image = labels[0].box, scene.render_frame(0).image
    assert (image.shape, image.dtype, scene.fps) == ((512, 640), np.uint8, 25)
    assert np.hypot(box.w, box.h) < 15
    x, y = map(int, box.center)
    assert image[y - 1 : y + 2, x - 1 : x + 2].max() > np.median(image) + 50


@pytest.mark.slow
def test_16_bit_thermal_frame_matches_8_bit_with_more_levels():
    image_8bit, image_16bit = (
        Scene("thermal", 0, SceneOptions(thermal_bits=bits)).render_frame(3).image for bits in ("8", "16")
    )
    assert image_16bit.dtype == np.uint16 and len(np.unique(image_16bit)) > 256
    assert np.corrcoef(image_8bit.ravel(), image_16bit.ravel())[0, 1] > 0.999


def test_sensor_noise_has_expected_sigma_and_is_uncorrelated_between_frames():
    scene = Scene("stand", 0, SceneOptions(**SMALL_SIZE))
    renderer = Renderer(scene.world, scene.camera)
    noises = [
        scene.render_frame(i).image - renderer.render(i / 30, scene.get_camera_pose(i)).astype(float)
        for i in (0, 1)
    ]
    assert noises[0].std() == pytest.approx(2, abs=0.2) and abs(noises[0].mean()) < 0.1
    assert abs(np.corrcoef(noises[0].ravel(), noises[1].ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("index", [0, 300, 600])
def test_nadir_camera_looks_straight_down_at_the_target(index):
    scene = Scene("errands", 1, SceneOptions(camera="nadir", **SMALL_SIZE))
    assert scene.get_camera_pose(index).rotation[2, 2] < -0.999
    assert scene.compute_label(index).visible_share == 1
