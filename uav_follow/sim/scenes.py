"""Simulated sequences with ground truth and a scripted camera trajectory, for evaluating trackers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uav_follow.errors import create_unknown_name_error
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages.picture import Frame
from uav_follow.parameters import parameter
from uav_follow.sim.render import Renderer, SensorNoise
from uav_follow.sim.scenarios import CROWD_NAMES, SCENARIO_NAMES, WorldOptions, build_world, create_rng
from uav_follow.sim.truth import target_view
from uav_follow.sim.world import thermal
from uav_follow.sim.world.model import World
from uav_follow.sim.world.paths import (
    generate_smooth_noise,
    get_sample_times_s,
    smooth_samples,
    to_unit_vector,
)

THERMAL = "thermal"
SCENE_NAMES = (*SCENARIO_NAMES, THERMAL)
_HOVER_SCENARIOS = ("s1", "s2", "s3", "s5", "stand", "loiter")
_FPS = 30.0
_CAMERA_HEIGHT_M = 15.0
_THERMAL_HEIGHT_RANGE_M = (70.0, 110.0)
_FIELD_OF_VIEW_DEG = 70.0
_NOISE_SIGMA_GRAY_LEVELS = 2.0
# From this width on, pixels are finer than the ground's texels, so half resolution loses little.
_MIN_SOFT_GROUND_WIDTH_PX = 2560

_YAW_COLUMN = 5
_PAN_AWAY_TIMES_S = (10.0, 20.0)
_SPEED_RANGE_MPS = (3.0, 8.0)
_DRIFT_M = 0.3
# The nadir camera's typical horizontal distance from the target, as a fraction of its height.
_NADIR_OFFSET_RATIO = 0.22
_SWAY_RAD = math.radians(0.4)
_VIBRATION_RAD = math.radians(0.04)


@dataclass(frozen=True)
class SceneOptions(WorldOptions):
    """The options of a `Scene`."""

    boxes: str = parameter(
        "body", "Body part that the boxes enclose; thermal always uses body.", choices=("body", "head")
    )
    width: int = parameter(1280, "Image width; thermal is always 640.", unit="px", limits=(160, 4096))
    height: int = parameter(720, "Image height; thermal is always 512.", unit="px", limits=(120, 2160))
    camera: str = parameter(
        "auto",
        "Camera trajectory: hover and pan, follow, orbit the target, fly past it, or look straight down from "
        "above it. auto hovers in scenarios where the target stays near, and follows in the others.",
        choices=("auto", "hover", "follow", "orbit", "flyby", "nadir"),
    )
    height_m: float = parameter(
        _CAMERA_HEIGHT_M, "Camera height above the target; thermal ignores it.", unit="m", limits=(5.0, 200.0)
    )
    thermal_bits: str = parameter("8", "Bit depth of thermal frames.", choices=("8", "16"))
    seconds: float = parameter(
        0.0, "Maximum duration of each scene; 0 is unlimited.", unit="s", limits=(0.0, 3600.0)
    )


class Label(NamedTuple):
    """The ground truth of one frame."""

    # None if the target is fully occluded or outside the image.
    box: Box | None
    visible_share: float
    cut_by_image: bool


class Scene:
    """A sequence of (frame, label) pairs, rendered on demand and deterministic in name, seed and options."""

    def __init__(self, name: str, seed: int = 0, options: SceneOptions | None = None) -> None:
        if name not in SCENE_NAMES:
            raise create_unknown_name_error("scene", name, SCENE_NAMES)
        self._options = options = options or SceneOptions()
        self._is_thermal = name == THERMAL
        self.scenario, self.seed = name, seed
        self.density = options.density if name in CROWD_NAMES else ""
        self.name = "-".join(filter(None, (name, self.density, f"seed{seed}")))
        self.has_head_boxes = options.boxes == "head" and not self._is_thermal
        rng = create_rng(f"{name} scene", seed)
        self._noise_seed = int(rng.integers(2**32))
        plan_camera = {
            "auto": _plan_hovering_camera if name in _HOVER_SCENARIOS else _plan_following_camera,
            "hover": _plan_hovering_camera,
            "follow": _plan_following_camera,
            "orbit": _plan_orbiting_camera,
            "flyby": _plan_passing_camera,
            "nadir": _plan_nadir_camera,
        }[options.camera]
        if self._is_thermal:
            self.world, self.camera, self.fps = thermal.build_thermal_world(rng), thermal.CAMERA, thermal.FPS
            trajectory = plan_camera(rng, self.world, rng.uniform(*_THERMAL_HEIGHT_RANGE_M))
            self._trajectory = _add_pans_away(rng, self.world, trajectory)
        else:
            self.world, self.fps = build_world(name, seed, options), _FPS
            self.camera = CameraModel.from_field_of_view(options.width, options.height, _FIELD_OF_VIEW_DEG)
            self._trajectory = plan_camera(rng, self.world, options.height_m)

    def __len__(self) -> int:
        duration_s = min(self._options.seconds or math.inf, self.world.duration_s)
        return max(round(duration_s * self.fps), 1)

    def __iter__(self) -> Iterator[tuple[Frame, Label]]:
        return ((self.render_frame(index), self.compute_label(index)) for index in range(len(self)))

    def get_camera_pose(self, index: float) -> Pose:
        """Return the pose of camera_optical_frame in the world frame. `index` may be fractional."""
        return _interpolate_camera_pose(self.world, self._trajectory, index / self.fps)

    def render_frame(self, index: int) -> Frame:
        image = self._renderer.render(index / self.fps, self.get_camera_pose(index))
        return Frame(index / self.fps, self._sensor.apply_noise(image, index))

    def compute_label(self, index: int) -> Label:
        view = target_view(self.world, self.camera, self.get_camera_pose(index), index / self.fps)
        if self.has_head_boxes:
            box, visible_fraction, is_in_view = view.head_box, view.head_visible_share, view.head_in_view
        else:
            box, visible_fraction, is_in_view = view.box, view.visible_share, view.in_view
        if not (box and visible_fraction):
            return Label(None, 0.0, False)
        return Label(box, visible_fraction, not is_in_view)

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self.world, self.camera, soft_ground=self.camera.width >= _MIN_SOFT_GROUND_WIDTH_PX)

    @cached_property
    def _sensor(self) -> SensorNoise | thermal.ThermalSensor:
        if self._is_thermal:
            return thermal.ThermalSensor(self._noise_seed, int(self._options.thermal_bits))
        return SensorNoise(
            self._noise_seed, (self.camera.height, self.camera.width, 3), _NOISE_SIGMA_GRAY_LEVELS
        )


def _plan_following_camera(rng: np.random.Generator, world: World, height_m: float) -> Array:
    """Return a T x 6 trajectory (east, north, up, roll, pitch, yaw) west of the target and 45 degrees up."""
    aim_points_m = smooth_samples(_sample_target_path(world), 1.5)
    return _build_camera_trajectory(
        rng, world, aim_points_m + np.array([-height_m, 0.0, height_m]), aim_points_m
    )


def _plan_hovering_camera(rng: np.random.Generator, world: World, height_m: float) -> Array:
    """Return a T x 6 trajectory that hovers west of the target's path and pans slowly after the target."""
    path_m = _sample_target_path(world)
    min_corner_m, max_corner_m = path_m.min(axis=0), path_m.max(axis=0)
    center_north_m = (min_corner_m[1] + max_corner_m[1]) / 2
    position_m = (min_corner_m[0] - 0.9 * height_m, center_north_m, max_corner_m[2] + height_m)
    return _build_camera_trajectory(
        rng, world, np.tile(position_m, (len(path_m), 1)), smooth_samples(path_m, 3.0)
    )


def _plan_orbiting_camera(rng: np.random.Generator, world: World, height_m: float) -> Array:
    """Return a T x 6 trajectory that circles the target from a random azimuth."""
    aim_points_m = smooth_samples(_sample_target_path(world), 3.0)
    radius_m, speed_mps = (
        height_m * rng.uniform(0.7, 1.4),
        rng.choice((-1, 1)) * rng.uniform(*_SPEED_RANGE_MPS),
    )
    azimuths_rad = rng.uniform(0, math.tau) + speed_mps / radius_m * get_sample_times_s(world.duration_s)
    offsets_m = np.column_stack(
        [radius_m * to_unit_vector(azimuths_rad), np.full(len(azimuths_rad), height_m)]
    )
    return _build_camera_trajectory(rng, world, aim_points_m + offsets_m, aim_points_m)


def _plan_passing_camera(rng: np.random.Generator, world: World, height_m: float) -> Array:
    """Return a T x 6 trajectory back and forth along a random line beside the target, facing the target."""
    aim_points_m = smooth_samples(_sample_target_path(world), 3.0)
    course_rad, half_length_m = rng.uniform(0, math.tau), 1.5 * height_m
    phases_rad = rng.uniform(*_SPEED_RANGE_MPS) / half_length_m * get_sample_times_s(world.duration_s)
    offsets_m = half_length_m * np.sin(phases_rad - 1.0)[:, None] * to_unit_vector(course_rad)
    offsets_m += height_m * rng.uniform(0.4, 1.0) * to_unit_vector(course_rad + math.pi / 2)
    positions_m = aim_points_m + np.column_stack([offsets_m, np.full(len(offsets_m), height_m)])
    return _build_camera_trajectory(rng, world, positions_m, aim_points_m)


def _plan_nadir_camera(rng: np.random.Generator, world: World, height_m: float) -> Array:
    """Return a T x 6 trajectory that looks straight down, while the target drifts across the image."""
    offsets_m = generate_smooth_noise(rng, get_sample_times_s(world.duration_s), 12.0, 3) * (1, 1, 0)
    aim_points_m = (
        smooth_samples(_sample_target_path(world), 1.5) + _NADIR_OFFSET_RATIO * height_m * offsets_m
    )
    # The small horizontal offset defines the yaw.
    return _build_camera_trajectory(rng, world, aim_points_m + np.array([-0.01, 0.0, height_m]), aim_points_m)


def _interpolate_camera_pose(world: World, trajectory: Array, time_s: float) -> Pose:
    times = get_sample_times_s(world.duration_s)
    *position_m, roll, pitch, yaw = (float(np.interp(time_s, times, column)) for column in trajectory.T)
    return Pose.from_euler(position_m, roll, pitch, yaw) @ OPTICAL_IN_CAMERA_LINK


def _sample_target_path(world: World) -> Array:
    return np.array([world.get_target_position(time_s) for time_s in get_sample_times_s(world.duration_s)])


def _build_camera_trajectory(
    rng: np.random.Generator, world: World, positions_m: Array, aim_points_m: Array
) -> Array:
    """Return a T x 6 trajectory at `positions_m` that faces `aim_points_m`, with drift and vibration."""
    times = get_sample_times_s(world.duration_s)
    east, north, up = (aim_points_m - positions_m).T
    yaws_rad = np.unwrap(np.arctan2(north, east))
    angles = np.stack([0 * up, np.arctan2(-up, np.hypot(east, north)), yaws_rad], axis=1)
    sway_rad = _SWAY_RAD * generate_smooth_noise(rng, times, 4.0, 3)
    angles += sway_rad + _VIBRATION_RAD * generate_smooth_noise(rng, times, 0.5, 3)
    drift_m = _DRIFT_M * generate_smooth_noise(rng, times, 7.0, 3)
    return np.asfortranarray(np.hstack([positions_m + drift_m, angles]))


def _add_pans_away(rng: np.random.Generator, world: World, trajectory: Array) -> Array:
    """Return `trajectory` with two yaw excursions that move the target out of the field of view."""
    times = get_sample_times_s(world.duration_s)
    yaw_offsets_rad = np.zeros(len(times))
    for start_s in _PAN_AWAY_TIMES_S + rng.uniform(-2.0, 2.0, len(_PAN_AWAY_TIMES_S)):
        is_panned = (times > start_s) & (times < start_s + rng.uniform(2.8, 4.0))
        yaw_offsets_rad[is_panned] = rng.choice((-1, 1)) * math.radians(38.0)
    panned = trajectory.copy(order="F")
    panned[:, _YAW_COLUMN] += smooth_samples(yaw_offsets_rad, 0.6)
    return panned
