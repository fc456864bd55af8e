"""The named scenarios. The seed determines the paths, clothing, ground texture and sun direction."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np

from uav_follow.errors import ParameterError, create_unknown_name_error
from uav_follow.parameters import Parameters, parameter
from uav_follow.sim.graphics.ground_texture import GroundTexture
from uav_follow.sim.site import Site
from uav_follow.sim.world import crowds
from uav_follow.sim.world.height_field import HeightField
from uav_follow.sim.world.model import World
from uav_follow.sim.world.paths import ROUTE_SCENARIOS, add_bystanders, to_unit_vector
from uav_follow.sim.world.pedestrians import (
    CHILD_HEIGHT_M,
    Pedestrians,
    sample_distinct_appearances,
    sample_similar_appearances,
)
from uav_follow.sim.world.scenery import Platform, Terrain, build_awning

CROWD_NAMES = tuple(crowds.CROWD_GENERATORS)
SCENARIO_NAMES = (*ROUTE_SCENARIOS, *CROWD_NAMES)
DENSITIES = tuple(crowds.SPACINGS_M)
_AWNING_ENTRY_TIME_S = 11.0
_OCCLUSION_DURATIONS_S = {"occlusion": 5.0, "park": 1.5}


@dataclass(frozen=True)
class WorldOptions(Parameters):
    """The options of `build_world`."""

    density: str = parameter(
        "medium",
        "Crowd density in s1 to s5: neighbors are about 1.7 m, 1 m or 0.6 m apart.",
        choices=DENSITIES,
    )
    slope: float = parameter(
        0.1,
        "Terrain gradient (rise over run) in the slope scenario. The others are level.",
        limits=(0.0, 0.5),
    )
    build: str = parameter(
        "adult",
        "Body type of the target: an adult, a child, or an adult lying at the start position.",
        choices=("adult", "child", "lying"),
    )
    platform_m: float = parameter(
        0.0,
        "Height of a platform under the target, in stand and loiter; it removes the bystanders. 0 is none.",
        unit="m",
        limits=(0.0, 5.0),
    )


def create_rng(name: str, seed: int) -> np.random.Generator:
    """Return a generator for `name` and `seed`, so that scenarios with the same seed are independent."""
    if seed < 0:
        raise ParameterError(f"the seed must be 0 or more, not {seed}")
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def build_world(
    name: str, seed: int = 0, options: WorldOptions | None = None, site: Site | None = None
) -> World:
    """Build the world of scenario `name`. The result is deterministic in the arguments.

    A `site` may replace the target's path and the terrain.
    """
    if name not in SCENARIO_NAMES:
        raise create_unknown_name_error("scenario", name, SCENARIO_NAMES)
    options, site = options or WorldOptions(), site or Site()
    is_lying = options.build == "lying"
    if options.platform_m and name not in ("stand", "loiter"):
        raise ParameterError(
            f"platform_m needs scenario stand or loiter; in '{name}' the target would walk off"
        )
    if options.platform_m and site.elevation_model:
        raise ParameterError("platform_m needs level ground; remove elevation_model")
    if site.route and (name != "walk" or is_lying):
        raise ParameterError(
            f"route_file needs scenario walk and an upright target, not {name}, {options.build}"
        )
    rng = create_rng(name, seed)
    texture = GroundTexture(int(rng.integers(2**32)))
    shadow_per_height = rng.uniform(0.4, 0.8) * to_unit_vector(rng.uniform(0, math.tau))

    if name in CROWD_NAMES:
        if is_lying:
            raise ParameterError(f"build='lying' is invalid for the crowd scenario '{name}'")
        duration_s, smoothing_s = crowds.DURATION_S, 0.15
        paths_m = crowds.generate_crowd_paths(name, rng, options.density)
        appearances = sample_similar_appearances(rng, paths_m.shape[1])
    else:
        scenario = ROUTE_SCENARIOS["stand" if is_lying else name]
        duration_s, smoothing_s = scenario.duration_s, 0.45
        bystander_count = 0 if options.platform_m else scenario.bystander_count
        duration_s = site.duration_s or duration_s
        target_path_m = (site.route or scenario.plan_route(rng, duration_s)).sample_path(duration_s)
        paths_m = add_bystanders(rng, target_path_m, bystander_count)
        sample_appearances = sample_similar_appearances if name == "park" else sample_distinct_appearances
        appearances = sample_appearances(rng, paths_m.shape[1])
    if options.build == "child":
        appearances[0] = replace(appearances[0], height_m=CHILD_HEIGHT_M)

    terrain: Terrain | HeightField = Terrain(options.slope if name == "slope" else 0.0)
    if site.elevation_model:
        terrain = HeightField.from_elevation_model(site.elevation_model, site.home, paths_m[:, 0])
    people = Pedestrians(
        rng,
        terrain,
        paths_m,
        appearances,
        smoothing_s=smoothing_s,
        is_target_lying=is_lying,
        platform_height_m=options.platform_m,
    )
    platform = Platform.from_path(paths_m[:, 0], options.platform_m) if options.platform_m else None
    world = World(duration_s, terrain, texture, people, shadow_per_height, platform=platform)
    if name in _OCCLUSION_DURATIONS_S and not is_lying:
        entrance_m = world.get_target_position(_AWNING_ENTRY_TIME_S)
        velocity_mps = world.get_target_velocity(_AWNING_ENTRY_TIME_S)
        roof, posts = build_awning(
            rng, entrance_m, velocity_mps, world.target_height_m, _OCCLUSION_DURATIONS_S[name]
        )
        return replace(world, roof=roof, props=posts)
    return world
