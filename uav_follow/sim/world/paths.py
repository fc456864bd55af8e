"""Pedestrian paths: arrays of east and north in meters, with one row for each time step.

Includes the target's route in each scenario without a crowd, and the paths of the bystanders.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from uav_follow.geometry.arrays import Array
from uav_follow.sim.world.scenery import SLOPE_START_EAST_M

STEP_S = 0.04
TARGET_START_M = (15.0, 0.0)
# The target stands still for this long, while the operator selects it and engages.
TARGET_START_DELAY_S = 3.0

WALKING_MPS = 1.4
RUNNING_MPS = 5.0
CYCLING_MPS = 8.0
_CYCLING_ACCELERATION_MPS2 = 1.5
SLOPE_LENGTH_M = 200.0
_LOITER_RADIUS_M = 4.0
_ERRANDS_RADIUS_M = 20.0
_MIN_BYSTANDER_DISTANCE_M = 2.0


def get_sample_times_s(duration_s: float) -> Array:
    return np.arange(math.ceil(duration_s / STEP_S) + 1, dtype=np.float64) * STEP_S


def to_unit_vector(heading_rad: ArrayLike) -> Array:
    return np.stack([np.cos(heading_rad), np.sin(heading_rad)], axis=-1)


def smooth_samples(samples: Array, sigma_s: float) -> Array:
    """Return `samples` filtered along the time axis with a Gaussian of `sigma_s`."""
    sigma = sigma_s / STEP_S
    kernel = cv2.getGaussianKernel(2 * math.ceil(4 * sigma) + 1, sigma)
    columns = np.ascontiguousarray(samples.reshape(len(samples), -1))
    blurred = cv2.sepFilter2D(columns, -1, np.ones(1), kernel, borderType=cv2.BORDER_REPLICATE)
    return np.asarray(blurred).reshape(samples.shape)


def generate_smooth_noise(rng: np.random.Generator, times: Array, period_s: float, count: int) -> Array:
    """Return T x `count` smooth random signals within -1 to 1, with a period of about `period_s`."""
    rates = rng.uniform((0.6, 1.1), (1.0, 1.7), (count, 2)) * math.tau / period_s
    waves = np.sin(times[:, None, None] * rates + rng.uniform(0, math.tau, (count, 2)))
    return np.asarray(waves @ (0.65, 0.35))


class Route:
    """A builder of a piecewise linear path, from straight legs and pauses."""

    def __init__(
        self, start_m: ArrayLike = TARGET_START_M, start_delay_s: float = TARGET_START_DELAY_S
    ) -> None:
        self._points_m = [np.asarray(start_m, float)] * 2
        self._times_s = [0.0, start_delay_s]

    @property
    def end_m(self) -> Array:
        return self._points_m[-1]

    @property
    def duration_s(self) -> float:
        return self._times_s[-1]

    def add_waypoint(self, point_m: ArrayLike, speed_mps: float) -> None:
        point = np.asarray(point_m, float)
        self.add_timed_waypoint(point, math.dist(point, self.end_m) / speed_mps)

    def add_timed_waypoint(self, point_m: Array, duration_s: float) -> None:
        self._times_s.append(self.duration_s + duration_s)
        self._points_m.append(point_m)

    def add_leg(self, heading_rad: float, speed_mps: float, duration_s: float) -> None:
        self.add_waypoint(self.end_m + to_unit_vector(heading_rad) * speed_mps * duration_s, speed_mps)

    def add_pause(self, duration_s: float) -> None:
        self.add_timed_waypoint(self.end_m, duration_s)

    def sample_path(self, duration_s: float) -> Array:
        """Return the T x 2 positions, without corner smoothing."""
        times = get_sample_times_s(duration_s)
        return np.stack(
            [np.interp(times, self._times_s, axis) for axis in np.transpose(self._points_m)], axis=1
        )


def _plan_stand(rng: np.random.Generator, duration_s: float) -> Route:
    return Route()


def _plan_loiter(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    while route.duration_s < duration_s:
        waypoint_m = _sample_point_in_disk(rng, TARGET_START_M, _LOITER_RADIUS_M)
        if math.dist(waypoint_m, route.end_m) > 1.5:
            route.add_waypoint(waypoint_m, rng.uniform(0.6, 1.1))
            route.add_pause(rng.uniform(0.3, 2.5))
    return route


def _plan_walk(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    heading_rad, speed_mps = rng.uniform(-1.0, 1.0), WALKING_MPS * rng.uniform(0.93, 1.07)
    heading_rate_radps = rng.uniform(-0.015, 0.015)
    while route.duration_s < duration_s:
        route.add_leg(heading_rad + heading_rate_radps * route.duration_s, speed_mps, 1.0)
    return route


def _plan_errands(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    # The area is east of the take-off point, so the target never passes under the vehicle.
    center_m = (TARGET_START_M[0] + 0.75 * _ERRANDS_RADIUS_M, TARGET_START_M[1])
    while route.duration_s < duration_s:
        waypoint_m = _sample_point_in_disk(rng, center_m, _ERRANDS_RADIUS_M)
        if 6.0 < math.dist(waypoint_m, route.end_m) < 16.0:
            route.add_waypoint(waypoint_m, WALKING_MPS * rng.uniform(0.85, 1.1))
            route.add_pause(rng.uniform(3.0, 7.0))
    return route


def _plan_run(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    heading_rad = rng.uniform(-0.6, 0.6)
    while route.duration_s < duration_s:
        route.add_leg(heading_rad, RUNNING_MPS, rng.uniform(3.5, 6.0))
        # Always turning toward east gives a zigzag that leads away from the take-off point.
        heading_rad -= math.copysign(math.radians(rng.uniform(60, 110)), heading_rad)
    return route


def _plan_cycle(rng: np.random.Generator, duration_s: float) -> Route:
    """Accelerate from rest, and ride straights between bends of 20 to 40 m in radius."""
    route, step_s = Route(), 0.25
    heading_rad, speed_mps = rng.uniform(-0.6, 0.6), 0.0
    while route.duration_s < duration_s:
        # Always turning toward east leads away from the take-off point.
        turn_rad, radius_m = (
            -math.copysign(math.radians(rng.uniform(50, 100)), heading_rad),
            rng.uniform(20, 40),
        )
        straight_count = round(rng.uniform(4.0, 7.0) / step_s)
        bend_count = round(abs(turn_rad) * radius_m / CYCLING_MPS / step_s)
        for change_rad in [0.0] * straight_count + [turn_rad / bend_count] * bend_count:
            speed_mps = min(speed_mps + _CYCLING_ACCELERATION_MPS2 * step_s, CYCLING_MPS)
            heading_rad += change_rad
            route.add_leg(heading_rad, speed_mps, step_s)
    return route


def _plan_toward(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    route.add_leg(math.pi + rng.uniform(-0.04, 0.04), WALKING_MPS * rng.uniform(0.95, 1.05), duration_s)
    return route


def _plan_uturn(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    heading_rad, speed_mps = rng.uniform(-0.3, 0.3), rng.uniform(2.0, RUNNING_MPS)
    route.add_leg(heading_rad, speed_mps, rng.uniform(7.0, 12.0))
    route.add_leg(heading_rad + math.pi + rng.uniform(-0.15, 0.15), speed_mps, duration_s)
    return route


def _plan_occlusion(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    route.add_leg(rng.uniform(-0.3, 0.3), WALKING_MPS, duration_s)
    return route


def _plan_park(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    heading_rad = rng.uniform(-0.3, 0.3)
    # The first leg leads under the awning.
    route.add_leg(heading_rad, WALKING_MPS, 17.0)
    while route.duration_s < duration_s:
        heading_rad -= math.copysign(math.radians(rng.uniform(60, 100)), heading_rad)
        route.add_leg(heading_rad, WALKING_MPS, rng.uniform(7.0, 10.0))
    return route


def _plan_slope(rng: np.random.Generator, duration_s: float) -> Route:
    route = Route()
    for east_m in SLOPE_START_EAST_M + np.linspace(0.0, SLOPE_LENGTH_M, 9):
        lateral_offset_m = 0.12 * (east_m - route.end_m[0]) * rng.uniform(-1, 1)
        route.add_waypoint((east_m, route.end_m[1] + lateral_offset_m), WALKING_MPS)
    return route


def _sample_point_in_disk(rng: np.random.Generator, center_m: tuple[float, float], radius_m: float) -> Array:
    return np.asarray(
        center_m + radius_m * math.sqrt(rng.random()) * to_unit_vector(rng.uniform(0, math.tau))
    )


class RouteScenario(NamedTuple):
    """A scenario without a crowd."""

    plan_route: Callable[[np.random.Generator, float], Route]
    duration_s: float
    bystander_count: int


ROUTE_SCENARIOS = {
    "stand": RouteScenario(_plan_stand, 20.0, 1),
    "loiter": RouteScenario(_plan_loiter, 40.0, 1),
    "walk": RouteScenario(_plan_walk, 35.0, 2),
    "errands": RouteScenario(_plan_errands, 60.0, 2),
    "run": RouteScenario(_plan_run, 30.0, 1),
    "cycle": RouteScenario(_plan_cycle, 35.0, 1),
    "toward": RouteScenario(_plan_toward, 35.0, 0),
    "uturn": RouteScenario(_plan_uturn, 30.0, 0),
    "occlusion": RouteScenario(_plan_occlusion, 30.0, 0),
    "park": RouteScenario(_plan_park, 60.0, 3),
    "slope": RouteScenario(_plan_slope, 152.0, 2),
}


def add_bystanders(rng: np.random.Generator, target_path_m: Array, count: int) -> Array:
    """Return T x (1 + `count`) x 2 paths. Each bystander passes the target in a line, 2.5 to 6 m away."""
    paths_m = [target_path_m]
    steps = np.arange(len(target_path_m))
    while len(paths_m) <= count:
        passing_step = int(rng.uniform(0.2, 0.8) * len(steps))
        offset_m = rng.uniform(2.5, 6.0) * to_unit_vector(rng.uniform(0, math.tau))
        passing_m = target_path_m[passing_step] + offset_m
        velocity = rng.uniform(0.9, 1.4) * to_unit_vector(rng.uniform(0, math.tau))
        path_m = passing_m + (steps[:, None] - passing_step) * STEP_S * velocity
        if np.linalg.norm(np.array(paths_m) - path_m, axis=2).min() > _MIN_BYSTANDER_DISTANCE_M:
            paths_m.append(path_m)
    return np.stack(paths_m, axis=1)
