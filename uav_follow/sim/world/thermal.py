"""The thermal scene: warm pedestrians a few pixels tall among sun-warmed rocks, seen from high altitude.

The world's gray levels represent temperature. `ThermalSensor` converts them to a camera's output.
"""

import math
from dataclasses import replace

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages.picture import Image
from uav_follow.sim.graphics.ground_texture import GroundTexture, Palette
from uav_follow.sim.render import SensorNoise
from uav_follow.sim.world.capsules import CapsuleModels
from uav_follow.sim.world.model import World
from uav_follow.sim.world.paths import (
    Route,
    add_bystanders,
    to_unit_vector,
)
from uav_follow.sim.world.pedestrians import Pedestrians, sample_similar_appearances
from uav_follow.sim.world.scenery import Terrain

FPS = 25.0
CAMERA = CameraModel.from_field_of_view(640, 512, 40.0)
_DURATION_S = 30.0
_BYSTANDER_COUNT = 6
_ROCK_COUNT = 160
_ROCK_FIELD_M = 60.0
# Plants are cool, and bare soil is nearly as warm as clothes.
_GROUND_PALETTE: Palette = ((0, 45, 45, 45), (150, 85, 85, 85), (200, 125, 125, 125), (255, 150, 150, 150))
# One for each `body.Surface`.
_BODY_GRAY_LEVELS = np.array([215.0, 230.0, 205.0, 170.0, 245.0, 220.0])
_LENS_BLUR_PX = 0.7
# In gray levels.
_NOISE_SIGMA = 2.0
_COLUMN_NOISE_SIGMA = 1.0
# A radiometric camera's counts fill only a narrow band of the 16 bits.
_MIN_COUNT, _COUNTS_PER_GRAY_LEVEL = 7200, 6


def build_thermal_world(rng: np.random.Generator) -> World:
    route, heading_rad = Route(), rng.uniform(0, math.tau)
    while route.duration_s < _DURATION_S:
        route.add_leg(heading_rad, rng.uniform(1.1, 2.0), rng.uniform(4.0, 8.0))
        heading_rad += rng.uniform(-1.0, 1.0)
    paths_m = add_bystanders(rng, route.sample_path(_DURATION_S), _BYSTANDER_COUNT)
    appearances = [
        replace(person, colors_bgr=np.outer(_BODY_GRAY_LEVELS * rng.uniform(0.85, 1.0), np.ones(3)))
        for person in sample_similar_appearances(rng, paths_m.shape[1])
    ]
    people = Pedestrians(rng, Terrain(), paths_m, appearances, smoothing_s=0.45)
    texture = GroundTexture(int(rng.integers(2**32)), _GROUND_PALETTE)
    return World(_DURATION_S, Terrain(), texture, people, None, props=_scatter_rocks(rng, paths_m))


def _scatter_rocks(rng: np.random.Generator, paths_m: Array) -> CapsuleModels:
    positions_m = paths_m[:, 0].mean(axis=0) + rng.uniform(-_ROCK_FIELD_M, _ROCK_FIELD_M, (_ROCK_COUNT, 2))
    path_points_m = paths_m[::10].reshape(-1, 1, 2)
    positions_m = positions_m[np.linalg.norm(positions_m - path_points_m, axis=2).min(axis=0) > 1.2]
    count = len(positions_m)
    radii_m = rng.uniform(0.15, 0.4, (count, 1))
    half_axes_m = rng.uniform(0.0, 0.45, (count, 1)) * to_unit_vector(rng.uniform(0, math.tau, count))
    ends_m = np.stack(
        [np.hstack([positions_m + side * half_axes_m, radii_m / 2]) for side in (-1, 1)], axis=1
    )
    return CapsuleModels(ends_m[:, None], radii_m, rng.uniform(115, 205, (count, 1, 1)) * np.ones(3))


class ThermalSensor:
    """A model of an uncooled detector: lens blur, fixed-pattern column noise and temporal noise."""

    def __init__(self, seed: int, bits: int) -> None:
        self._bits = bits
        self._noise = SensorNoise(seed, (CAMERA.height, CAMERA.width), _NOISE_SIGMA)
        self._column_offsets = (
            np.random.default_rng(seed).normal(0, _COLUMN_NOISE_SIGMA, CAMERA.width).astype(np.float32)
        )

    def apply_noise(self, image: Image, frame_index: int) -> Image:
        """Return the sensor's 8-bit or 16-bit single-channel output for a rendered BGR image."""
        levels = cv2.GaussianBlur(cv2.extractChannel(image, 0).astype(np.float32), (5, 5), _LENS_BLUR_PX)
        levels = self._noise.apply_noise(levels + self._column_offsets, frame_index)
        if self._bits == 16:
            return np.asarray(levels * _COUNTS_PER_GRAY_LEVEL + _MIN_COUNT, np.uint16)
        return np.asarray(levels.clip(0, 255), np.uint8)
