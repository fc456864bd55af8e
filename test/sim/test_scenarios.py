import numpy as np
import pytest
from support.sim_views import CAMERA, create_camera_pose, create_pose_behind_target

from uav_follow.errors import ParameterError
from uav_follow.sim.scenarios import CROWD_NAMES, DENSITIES, SCENARIO_NAMES, WorldOptions, build_world
from uav_follow.sim.truth import target_view

SEEDS = range(3)


def sample_over_time(function, world, step_s=0.1):
    return np.array([function(time_s) for time_s in np.arange(0, world.duration_s, step_s)])


def compute_neighbor_distances_m(world):
    """Return the T x N distances from each pedestrian to the nearest other one."""
    positions = sample_over_time(world.pedestrians.get_positions, world, 0.2)
    distances = np.linalg.norm(positions[:, :, None] - positions[:, None], axis=3)
    return (distances + 1e3 * np.eye(positions.shape[1])).min(axis=2)


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_target_starts_unoccluded_and_stationary(name):
    for seed in SEEDS:
        world = build_world(name, seed, WorldOptions(density="dense"))
        view = target_view(world, CAMERA, create_camera_pose((0, 0, 15)), 0.0)
        assert view.in_view and view.visible_share == 1
        assert world.get_target_position(0.0) == pytest.approx((15, 0, 0), abs=0.01)
        assert np.linalg.norm(world.get_target_position(3.0) - (15, 0, 0)) < 1.5


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_target_path_is_smooth_on_ground_and_matches_velocity(name):
    world = build_world(name, 1)
    positions, velocities = (
        sample_over_time(world.get_target_position, world),
        sample_over_time(world.get_target_velocity, world),
    )
    assert np.gradient(positions, 0.1, axis=0)[1:-1] == pytest.approx(velocities[1:-1], abs=0.06)
    assert positions[:, 2] == pytest.approx(
        [world.get_ground_height_m(*position[:2]) for position in positions], abs=0.002
    )
    assert np.linalg.norm(np.diff(velocities, axis=0), axis=1).max() / 0.1 < {
        "run": 8,
        "cycle": 9,
        "uturn": 9,
    }.get(name, 4)
    assert world.get_target_velocity(world.duration_s + 5) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_route_has_documented_speed_and_extent(seed):
    def sample_target_motion(name):
        world = build_world(name, seed)
        speeds = np.linalg.norm(sample_over_time(world.get_target_velocity, world), axis=1)
        return sample_over_time(world.get_target_position, world), speeds

    assert sample_target_motion("stand")[1].max() < 1e-9
    assert 2 < np.linalg.norm(sample_target_motion("loiter")[0] - (15, 0, 0), axis=1).max() <= 4
    assert sample_target_motion("walk")[1][50:-20] == pytest.approx(1.4, abs=0.11)
    positions, speeds = sample_target_motion("errands")
    assert 8 < np.linalg.norm(positions - (15, 0, 0), axis=1).max() < 40
    assert 0.2 < (speeds < 0.1).mean() < 0.6
    assert np.percentile(sample_target_motion("run")[1], 75) == pytest.approx(5, abs=0.05)
    positions, _ = sample_target_motion("toward")
    assert np.linalg.norm(positions, axis=1).min() < 1 and positions[-1, 0] < -20
    assert sample_target_motion("slope")[0][-1, [0, 2]] == pytest.approx((220, 20), abs=0.1)


def test_slope_option_sets_gradient_and_keeps_take_off_point_level():
    world = build_world("slope", 0, WorldOptions(slope=0.3))
    assert [world.get_ground_height_m(east, 5) for east in (-50, 0, 20, 120)] == pytest.approx([0, 0, 0, 30])


@pytest.mark.slow
@pytest.mark.parametrize("build", ["adult", "child"])
def test_awning_occludes_target_for_five_seconds(build):
    for seed in SEEDS:
        world = build_world("occlusion", seed, WorldOptions(build=build))
        visible_fractions = sample_over_time(
            lambda t, world=world: (
                target_view(world, CAMERA, create_pose_behind_target(world, t), t).visible_share
            ),
            world,
        )
        assert (visible_fractions == 0).sum() * 0.1 == pytest.approx(5, abs=0.4)
        assert visible_fractions[0] == visible_fractions[-1] == 1


@pytest.mark.parametrize(
    ("build", "min_m", "max_m"), [("adult", 1.5, 1.95), ("child", 1.1, 1.2), ("lying", 0.2, 0.35)]
)
def test_target_touches_ground_and_has_height_of_build(build, min_m, max_m):
    world = build_world("stand", 0, WorldOptions(build=build))
    models = world.pedestrians.get_capsule_models(5.0)
    heights_m, radii_m = models.ends_m[0, :, :, 2], models.radii_m[0, :, None]
    assert (heights_m - radii_m).min() == pytest.approx(0, abs=0.02)
    assert min_m < (heights_m + radii_m).max() < max_m


@pytest.mark.slow
@pytest.mark.parametrize("name", CROWD_NAMES)
@pytest.mark.parametrize("density", DENSITIES)
def test_crowd_keeps_density_and_target_ends_inside_it(name, density):
    min_m, max_m = {"sparse": (1.4, 2.0), "medium": (0.85, 1.15), "dense": (0.48, 0.7)}[density]
    for seed in SEEDS:
        distances_m = compute_neighbor_distances_m(build_world(name, seed, WorldOptions(density=density)))
        assert 15 <= distances_m.shape[1] <= 30
        assert min_m < np.median(distances_m) < max_m
        assert distances_m.min() > 0.4
        assert np.median(distances_m[-40:, 0]) < max_m + 0.3


def test_crowd_appearances_are_similar_but_distinct():
    appearances = build_world("s1", 0).pedestrians.appearances
    shirts = np.array([person.colors_bgr[0] for person in appearances])
    assert 1 < shirts.std(axis=0).max() < 12
    assert len({person.height_m for person in appearances}) > 10


def test_bystanders_pass_within_distance_limits():
    for seed in SEEDS:
        assert 1.5 < compute_neighbor_distances_m(build_world("walk", seed))[:, 0].min() < 6.5


def test_invalid_arguments_are_rejected_by_name():
    with pytest.raises(ParameterError, match=r"'wlak'.*'walk'"):
        build_world("wlak")
    with pytest.raises(ParameterError, match=r"seed.*-1"):
        build_world("walk", -1)
    with pytest.raises(ParameterError, match="lying"):
        build_world("s1", 0, WorldOptions(build="lying"))
