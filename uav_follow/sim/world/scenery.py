"""Static scenery: the terrain, an awning that occludes the target, and a raised platform."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from uav_follow.geometry.arrays import Array
from uav_follow.sim.world.capsules import CapsuleModels

SLOPE_START_EAST_M = 20.0

_AWNING_HEIGHT_M = 2.6
_AWNING_HALF_WIDTH_M = 3.0
_STRIPE_COUNT = 12
_POST_RADIUS_M = 0.06
_POST_BGR = (70.0, 74.0, 80.0)
_CANVAS_BGR = (206.0, 216.0, 220.0)
_STRIPE_BGR = ((150.0, 110.0, 70.0), (80.0, 84.0, 160.0), (110.0, 124.0, 70.0))

_PLATFORM_MARGIN_M = 1.5
_PLANK_WIDTH_M = 0.4
_DECK_BGR, _SIDE_BGR = (104.0, 142.0, 176.0), (62.0, 84.0, 108.0)


@dataclass(frozen=True)
class Terrain:
    """Ground that is level around the take-off point, and rises at `grade` east of `SLOPE_START_EAST_M`."""

    grade: float = 0.0

    def get_height_m(self, east_m: ArrayLike, north_m: ArrayLike) -> Array:
        return np.asarray(self.grade * np.maximum(np.subtract(east_m, SLOPE_START_EAST_M), 0.0))

    def cast_rays(self, origin_enu: Array, rays: Array, max_depth: float) -> Array:
        """Return the multiple of each of N x 3 `rays` that meets the ground; inf beyond `max_depth`."""
        # The ground is the maximum of its planes, so the nearest intersection is on it.
        inverse_depths = [
            (grade * rays[:, 0] - rays[:, 2]) / max(origin_enu[2] - grade * origin_enu[0] - height_m, 1e-3)
            for grade, height_m in self.planes
        ]
        nearest = np.max(inverse_depths, axis=0)
        return np.asarray(np.where(nearest * max_depth > 1, 1 / np.maximum(nearest, 1 / max_depth), np.inf))

    @property
    def planes(self) -> list[tuple[float, float]]:
        """The grade of each plane and its height at east = 0. The ground is their maximum."""
        level = (0.0, 0.0)
        return [level, (self.grade, -self.grade * SLOPE_START_EAST_M)] if self.grade else [level]


@dataclass(frozen=True, eq=False)
class Roof:
    """Panels above head height, which occlude what is under them from a camera above."""

    # K x 4 x 3, and K x 3.
    corners_m: Array
    colors_bgr: Array


def build_awning(
    rng: np.random.Generator,
    entrance_m: Array,
    velocity_mps: Array,
    person_height_m: float,
    occlusion_s: float,
) -> tuple[Roof, CapsuleModels]:
    """Return a roof and posts that occlude the target for `occlusion_s`, from behind and 45 degrees up.

    `entrance_m` and `velocity_mps` are the target's, in ENU. The roof is parallel to the velocity.
    """
    speed_mps = float(np.linalg.norm(velocity_mps[:2]))
    along, post = velocity_mps / speed_mps, np.array([0.0, 0.0, _AWNING_HEIGHT_M])
    across = _AWNING_HALF_WIDTH_M * np.array([-along[1], along[0], 0.0])
    # From that angle the head is occluded one body height before the feet.
    length_m = occlusion_s * speed_mps + person_height_m + 0.2
    seams = entrance_m + post + np.linspace(0, length_m, _STRIPE_COUNT + 1)[:, None] * along
    corners = np.stack(
        [seams[:-1] - across, seams[1:] - across, seams[1:] + across, seams[:-1] + across], axis=1
    )
    colors = np.resize([_CANVAS_BGR, rng.choice(_STRIPE_BGR)], (_STRIPE_COUNT, 3))

    posts = seams[[0, _STRIPE_COUNT // 2, -1]]
    tops = np.concatenate([posts - 0.95 * across, posts + 0.95 * across])
    ends = np.stack([tops - post, tops], axis=1)[:, None]
    return (
        Roof(corners, colors * rng.uniform(0.94, 1.04, (_STRIPE_COUNT, 1))),
        CapsuleModels(ends, np.full((len(ends), 1), _POST_RADIUS_M), np.tile(_POST_BGR, (len(ends), 1, 1))),
    )


@dataclass(frozen=True, eq=False)
class Platform:
    """A raised, axis-aligned wooden deck on which the target stands."""

    # East and north of the south-west corner and of the north-east one.
    min_corner_m: Array
    max_corner_m: Array
    height_m: float

    @classmethod
    def from_path(cls, path_m: Array, height_m: float) -> "Platform":
        """Return a platform that contains the T x 2 `path_m`, with a margin."""
        return cls(path_m.min(axis=0) - _PLATFORM_MARGIN_M, path_m.max(axis=0) + _PLATFORM_MARGIN_M, height_m)

    def contains_point(self, east_m: float, north_m: float) -> bool:
        return bool(
            (self.min_corner_m <= (east_m, north_m)).all() and (self.max_corner_m >= (east_m, north_m)).all()
        )

    def get_visible_panels(self, camera_enu: Array) -> tuple[Array, Array]:
        """Return the K x 4 x 3 corners and K x 3 colors of the panels that face the camera."""
        (west, south), (east, north), top = self.min_corner_m, self.max_corner_m, self.height_m
        sides = [
            (camera_enu[0] < west, west, south, west, north),
            (camera_enu[0] > east, east, south, east, north),
            (camera_enu[1] < south, west, south, east, south),
            (camera_enu[1] > north, west, north, east, north),
        ]
        walls = [
            [(a, b, 0), (c, d, 0), (c, d, top), (a, b, top)] for is_visible, a, b, c, d in sides if is_visible
        ]
        seams = np.linspace(
            west, east, round((east - west) / _PLANK_WIDTH_M) + 1 if camera_enu[2] > top else 0
        )
        planks = [
            [(a, south, top), (b, south, top), (b, north, top), (a, north, top)] for a, b in pairwise(seams)
        ]
        colors = np.reshape([_SIDE_BGR] * len(walls) + [_DECK_BGR] * len(planks), (-1, 3))
        weathering = 1 + 0.08 * np.sin(2.4 * np.arange(len(colors)))[:, None]
        return np.reshape(walls + planks, (-1, 4, 3)), colors * weathering
