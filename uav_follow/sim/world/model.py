"""The world model: terrain, pedestrians and scenery, in ENU with the origin at the take-off point."""

from dataclasses import dataclass

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.sim.graphics.ground_texture import GroundTexture
from uav_follow.sim.world.capsules import CapsuleModels
from uav_follow.sim.world.height_field import HeightField
from uav_follow.sim.world.pedestrians import Pedestrians
from uav_follow.sim.world.scenery import Platform, Roof, Terrain


@dataclass(frozen=True, eq=False)
class World:
    """One scenario's world. After `duration_s` all pedestrians stop and remain stationary."""

    duration_s: float
    terrain: Terrain | HeightField
    texture: GroundTexture
    pedestrians: Pedestrians
    # The east and north offset of a shadow per meter of height; None if there are no shadows.
    shadow_per_height: Array | None
    props: CapsuleModels | None = None
    roof: Roof | None = None
    platform: Platform | None = None

    @property
    def target_height_m(self) -> float:
        """The target's body length, whether standing or lying."""
        return self.pedestrians.appearances[0].height_m

    def get_ground_height_m(self, east_m: float, north_m: float) -> float:
        if self.platform and self.platform.contains_point(east_m, north_m):
            return self.platform.height_m
        return float(self.terrain.get_height_m(east_m, north_m))

    def get_target_position(self, time_s: float) -> Array:
        """Return the ENU ground point between the target's feet, or under its center if it is lying."""
        return np.asarray(self.pedestrians.get_positions(time_s)[0])

    def get_target_velocity(self, time_s: float) -> Array:
        return np.asarray(self.pedestrians.get_velocities(time_s)[0])
