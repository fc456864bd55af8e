"""Pedestrians: their appearance, and their position and posture at any time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.sim.world import body
from uav_follow.sim.world.capsules import CapsuleModels
from uav_follow.sim.world.height_field import HeightField
from uav_follow.sim.world.paths import STEP_S, smooth_samples
from uav_follow.sim.world.scenery import Terrain

# Colors are BGR.
_SHIRTS = (
    (48, 44, 196),
    (176, 96, 40),
    (226, 228, 230),
    (44, 132, 232),
    (60, 196, 226),
    (132, 60, 112),
    (150, 146, 40),
    (52, 48, 46),
    (150, 146, 142),
    (150, 116, 220),
)
_TROUSERS = ((96, 62, 42), (40, 38, 38), (138, 102, 74), (122, 156, 176), (88, 86, 84))
_SHOES = ((30, 30, 30), (215, 215, 215), (40, 58, 86))
_HAIR = ((22, 22, 26), (26, 32, 44), (34, 48, 70), (44, 70, 104))
_DARKEST_SKIN, _LIGHTEST_SKIN = np.array([56, 78, 116]), np.array([158, 184, 228])
CHILD_HEIGHT_M = 1.15
_HEADING_SMOOTHING_S = 0.25
# Below this speed a pedestrian keeps their heading.
_MIN_HEADING_SPEED_MPS = 0.25
# Every pedestrian stops within this time after the end of their path.
_STOPPING_S = 3.0
_POSITION, _VELOCITY, _GAIT_WEIGHTS, _HEADING, _PHASE = slice(0, 3), slice(3, 6), slice(6, 9), 9, 10
# The transform that lays a standing body on its back, centered on its position.
_LYING_ROTATION = np.array([[0.0, 0.0, 1.0], [0.0, 1.0, 0.0], [-1.0, 0.0, 0.0]])
_LYING_TRANSLATION_M = np.array([body.HEIGHT_M / 2, 0.0, 0.11])


@dataclass(frozen=True, eq=False)
class PedestrianAppearance:
    """The size and colors of one pedestrian."""

    height_m: float
    # Factors on the width and stride length of the standard body at this height.
    width_scale: float
    stride_scale: float
    # A row for each `body.Surface`.
    colors_bgr: Array


def sample_distinct_appearances(rng: np.random.Generator, count: int) -> list[PedestrianAppearance]:
    """Return `count` appearances, each with a different shirt color."""
    shirts = rng.choice(_SHIRTS, count, replace=False)
    return [_sample_appearance(rng, shirt, rng.choice(_TROUSERS), rng.random() < 0.5) for shirt in shirts]


def sample_similar_appearances(rng: np.random.Generator, count: int) -> list[PedestrianAppearance]:
    """Return `count` appearances with the same outfit, in slightly different shades."""
    shirt, trousers, has_long_sleeves = rng.choice(_SHIRTS), rng.choice(_TROUSERS), rng.random() < 0.5

    def vary_shade(color_bgr: Array) -> Array:
        return np.asarray(color_bgr * rng.normal(1.0, 0.04) + rng.normal(0.0, 2.5, 3))

    return [
        _sample_appearance(rng, vary_shade(shirt), vary_shade(trousers), has_long_sleeves)
        for _ in range(count)
    ]


def _sample_appearance(
    rng: np.random.Generator, shirt: Array, trousers: Array, has_long_sleeves: bool
) -> PedestrianAppearance:
    skin = _DARKEST_SKIN + (_LIGHTEST_SKIN - _DARKEST_SKIN) * rng.beta(2.5, 2.0)
    hair = rng.choice(_HAIR) * rng.uniform(0.85, 1.15)
    colors = np.array([shirt, shirt if has_long_sleeves else skin, trousers, rng.choice(_SHOES), skin, hair])
    height_m = float(np.clip(rng.normal(1.72, 0.07), 1.55, 1.9))
    return PedestrianAppearance(height_m, rng.uniform(0.93, 1.07), rng.uniform(0.92, 1.08), colors)


class Pedestrians:
    """The trajectories and bodies of all pedestrians in a world. Pedestrian 0 is the target."""

    def __init__(
        self,
        rng: np.random.Generator,
        terrain: Terrain | HeightField,
        paths_m: Array,
        appearances: Sequence[PedestrianAppearance],
        *,
        smoothing_s: float,
        is_target_lying: bool = False,
        platform_height_m: float = 0.0,
    ) -> None:
        """Precompute the states from T x N x 2 `paths_m`, smoothed with a Gaussian of `smoothing_s`."""
        self.appearances = tuple(appearances)
        self._is_target_lying = is_target_lying
        sizes = np.array([person.height_m for person in appearances]) / body.HEIGHT_M
        # Width varies less than height: a child is relatively wider than an adult.
        widths = np.array([person.width_scale for person in appearances]) * sizes**0.7
        self._scales = np.stack([sizes, widths, sizes], axis=1)[:, None]
        self._radii_m = sizes[:, None] * [part.radius_m for part in body.PARTS]
        surfaces = [part.surface for part in body.PARTS]
        colors = np.array([person.colors_bgr for person in appearances])[:, surfaces]
        self._colors_bgr = (colors * [[part.brightness] for part in body.PARTS]).clip(0, 255)

        padding = ((0, round(_STOPPING_S / STEP_S)), (0, 0), (0, 0))
        positions_2d = smooth_samples(np.pad(paths_m, padding, mode="edge"), smoothing_s)
        heights_m = terrain.get_height_m(positions_2d[..., 0], positions_2d[..., 1]) + platform_height_m
        positions = np.dstack([positions_2d, heights_m])
        velocities = np.gradient(positions, STEP_S, axis=0)
        speeds = np.linalg.norm(velocities, axis=2)
        strides_m = (
            body.compute_stride_length_m(speeds) * sizes * [person.stride_scale for person in appearances]
        )
        phases = math.tau * (np.cumsum(speeds / strides_m, axis=0) * STEP_S + rng.random(len(appearances)))
        headings = _compute_headings(rng, velocities, speeds > _MIN_HEADING_SPEED_MPS)
        self._states = np.dstack([positions, velocities, body.compute_gait_weights(speeds), headings, phases])
        self._cached_models: tuple[float, CapsuleModels] | None = None

    def get_positions(self, time_s: float) -> Array:
        """Return the N x 3 ENU positions of the ground point under each pedestrian, in meters."""
        return self._interpolate_state(time_s)[:, _POSITION]

    def get_velocities(self, time_s: float) -> Array:
        """Return the N x 3 ENU velocities in m/s."""
        return self._interpolate_state(time_s)[:, _VELOCITY]

    def get_capsule_models(self, time_s: float) -> CapsuleModels:
        """Return the posed bodies in the world frame."""
        # Rendering and ground truth request the same time.
        if self._cached_models is None or self._cached_models[0] != time_s:
            self._cached_models = (time_s, self._build_models(self._interpolate_state(time_s)))
        return self._cached_models[1]

    def _build_models(self, state: Array) -> CapsuleModels:
        ends = body.compute_postures(state[:, _GAIT_WEIGHTS], state[:, _PHASE])
        if self._is_target_lying:
            ends[0] = ends[0] @ _LYING_ROTATION + _LYING_TRANSLATION_M
        rotations = np.zeros((len(state), 3, 3))
        rotations[:, 0, 0] = rotations[:, 1, 1] = np.cos(state[:, _HEADING])
        rotations[:, 0, 1] = np.sin(state[:, _HEADING])
        rotations[:, 1, 0] = -rotations[:, 0, 1]
        rotations[:, 2, 2] = 1.0
        ends = (ends * self._scales) @ rotations + state[:, None, _POSITION]
        return CapsuleModels(ends.reshape(len(state), -1, 2, 3), self._radii_m, self._colors_bgr)

    def _interpolate_state(self, time_s: float) -> Array:
        step = min(max(time_s / STEP_S, 0.0), len(self._states) - 1.0)
        index = min(int(step), len(self._states) - 2)
        previous = self._states[index]
        return np.asarray(previous + (step - index) * (self._states[index + 1] - previous))


def _compute_headings(rng: np.random.Generator, velocities: Array, is_moving: Array) -> Array:
    """Return T x N headings in radians: the direction of travel, held while a pedestrian is stationary."""
    headings = np.arctan2(velocities[..., 1], velocities[..., 0])
    headings[0] = rng.uniform(-math.pi, math.pi, headings.shape[1])
    last_moving_indices = np.maximum.accumulate(np.arange(len(headings))[:, None] * is_moving, axis=0)
    return smooth_samples(
        np.unwrap(np.take_along_axis(headings, last_moving_indices, axis=0), axis=0), _HEADING_SMOOTHING_S
    )
