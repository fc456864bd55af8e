"""Paths for crowds of similar-looking pedestrians.

Each pedestrian has a reference path, and tracks it under a social force model that keeps people apart.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from uav_follow.geometry.arrays import Array
from uav_follow.sim.world.paths import (
    STEP_S,
    TARGET_START_DELAY_S,
    TARGET_START_M,
    generate_smooth_noise,
    get_sample_times_s,
    to_unit_vector,
)

DURATION_S = 30.0
# Center-to-center distance between neighbors, by density.
SPACINGS_M = {"sparse": 1.7, "medium": 1.0, "dense": 0.6}
BODY_WIDTH_M = 0.52
_MARCH_MPS = 0.8
_MAX_SPEED_MPS = 1.6
_JOIN_TIME_S = 16.0
_SETTLING_STEPS = 30
_STEPS_PER_UPDATE = 2
# Keeps the line of sight to the target clear while the operator selects it.
_TARGET_CLEARANCE_M = 1.2

# Positions and velocities as east + north * j, so that a rotation is a product. The target starts at 0.
_Vectors: TypeAlias = NDArray[np.complex128]
_TIMES_S = get_sample_times_s(DURATION_S)[::_STEPS_PER_UPDATE]
_WALKING_TIMES_S = np.maximum(_TIMES_S - TARGET_START_DELAY_S, 0.0)


def generate_crowd_paths(name: str, rng: np.random.Generator, density: str) -> Array:
    """Return the T x N x 2 east and north positions in meters. Pedestrian 0 is the target."""
    spacing_m = SPACINGS_M[density]
    references = CROWD_GENERATORS[name](rng, int(rng.integers(15, 31)), spacing_m)
    # Half of the seeds are mirrored, so that no side is favoured.
    trajectories = _simulate_social_forces(references if rng.random() < 0.5 else references.conj(), spacing_m)
    paths = np.stack(
        [np.interp(get_sample_times_s(DURATION_S), _TIMES_S, path) for path in trajectories.T], axis=1
    )
    return np.asarray(np.stack([paths.real, paths.imag], axis=2) + TARGET_START_M)


def _generate_zigzag(rng: np.random.Generator, count: int, spacing_m: float) -> _Vectors:
    """Return reference paths in which the target starts beside a column and crosses it repeatedly."""
    references, half_width_m = _generate_column(rng, count, spacing_m)
    amplitude_m = half_width_m + _TARGET_CLEARANCE_M
    oscillation = np.cos(_WALKING_TIMES_S * rng.uniform(0.8, 1.0) / amplitude_m)
    references[:, 0] = references[:, 0].real + 1j * amplitude_m * oscillation
    return np.asarray((references - references[0, 0]) * _sample_northward_rotation(rng))


def _generate_late_join(rng: np.random.Generator, count: int, spacing_m: float) -> _Vectors:
    """Return reference paths in which the target walks alone, then joins a marching column."""
    references, half_width_m = _generate_column(rng, count, spacing_m)
    initial_offset = rng.uniform(-2.0, 3.0) + 1j * (half_width_m + rng.uniform(3.0, 5.0))
    references[:, 0] += initial_offset * (1 - _compute_smoothstep(9.0, _JOIN_TIME_S + 2))
    return np.asarray((references - references[0, 0]) * _sample_northward_rotation(rng))


def _generate_loop_to_column(rng: np.random.Generator, count: int, spacing_m: float) -> _Vectors:
    """Return reference paths in which the target loops toward the vehicle, then joins a column."""
    references, half_width_m = _generate_column(rng, count, spacing_m)
    references = references - 1j * (half_width_m + 2.0) - 0.6 * _MARCH_MPS * _JOIN_TIME_S
    references = references * _sample_northward_rotation(rng)
    return _prepend_target_loop(rng, references)


def _generate_drifting_cluster(rng: np.random.Generator, count: int, spacing_m: float) -> _Vectors:
    """Return reference paths in which the target roams through a milling, drifting cluster."""
    references, radius_m = _generate_cluster(rng, count, spacing_m, scale=1.1)
    amplitude_m = radius_m + _TARGET_CLEARANCE_M
    phase_rad = _WALKING_TIMES_S * 0.8 / amplitude_m
    decay = 1 - 0.35 * _compute_smoothstep(4.0, 10.0)
    references[:, 0] = -amplitude_m * np.cos(phase_rad) * np.exp(0.35j * phase_rad) * decay
    drift = 0.4 * _WALKING_TIMES_S * np.exp(1j * rng.uniform(0.0, 1.2))
    return np.asarray(references + amplitude_m + drift[:, None])


def _generate_loop_to_cluster(rng: np.random.Generator, count: int, spacing_m: float) -> _Vectors:
    """Return reference paths in which the target loops toward the vehicle, then joins a small cluster."""
    references, radius_m = _generate_cluster(rng, count, spacing_m, scale=0.9)
    return _prepend_target_loop(rng, references + radius_m + 1.5 * _TARGET_CLEARANCE_M)


CROWD_GENERATORS: dict[str, Callable[[np.random.Generator, int, float], _Vectors]] = {
    "s1": _generate_zigzag,
    "s2": _generate_late_join,
    "s3": _generate_loop_to_column,
    "s4": _generate_drifting_cluster,
    "s5": _generate_loop_to_cluster,
}


def _generate_column(rng: np.random.Generator, count: int, spacing_m: float) -> tuple[_Vectors, float]:
    """Return the paths of a column that marches along the real axis around the target, and its half width."""
    column_count = round(math.sqrt(count / 1.3))
    rows, columns = np.divmod(np.arange(count), column_count)
    positions = spacing_m * (rows + 0.5 * (columns % 2) + 1j * columns)
    positions -= positions.mean()
    positions = positions[np.argsort(np.abs(positions))]
    deviations = 0.25 * spacing_m * _generate_random_drift(rng, count, 12.0)
    return positions + deviations + _MARCH_MPS * _WALKING_TIMES_S[:, None], (column_count - 1) * spacing_m / 2


def _generate_cluster(
    rng: np.random.Generator, count: int, spacing_m: float, scale: float
) -> tuple[_Vectors, float]:
    """Return the paths of pedestrians who mill around the origin, and the radius of the cluster."""
    radius_m = 0.58 * spacing_m * math.sqrt(count)
    return scale * radius_m * _generate_random_drift(rng, count, 8.0 + 5.0 * radius_m), radius_m


def _prepend_target_loop(rng: np.random.Generator, references: _Vectors) -> _Vectors:
    """Replace the start of the target's path with a loop, in place, and return `references`."""
    progress = _compute_smoothstep(TARGET_START_DELAY_S - 1, _JOIN_TIME_S + 2)
    loop = rng.uniform(1.7, 2.2) * (np.exp(-1j * math.tau * progress) - 1)
    join_weight = _compute_smoothstep(_JOIN_TIME_S - 4, _JOIN_TIME_S + 4)
    references[:, 0] = (1 - join_weight) * loop + join_weight * references[:, 0]
    return references


def _generate_random_drift(rng: np.random.Generator, count: int, period_s: float) -> _Vectors:
    """Return T x `count` smooth random offsets, with both components within -1 to 1."""
    east, north = (generate_smooth_noise(rng, _TIMES_S, period_s, count) for _ in range(2))
    return east + 1j * north


def _sample_northward_rotation(rng: np.random.Generator) -> complex:
    """Return a rotation that makes a column cross the field of view, left side toward the vehicle."""
    return complex(*to_unit_vector(rng.uniform(1.1, 1.6)))


def _compute_smoothstep(start_s: float, end_s: float) -> Array:
    fraction = ((_TIMES_S - start_s) / (end_s - start_s)).clip(0, 1)
    return np.asarray(fraction * fraction * (3 - 2 * fraction))


def _simulate_social_forces(references: _Vectors, spacing_m: float) -> _Vectors:
    """Return paths that track `references` at walking speed, about `spacing_m` apart, without overlap."""
    period_s = _STEPS_PER_UPDATE * STEP_S
    count = references.shape[1]
    comfort_distances_m = np.full((count, count), 1.1 * spacing_m)
    # The target accepts narrower gaps than the others.
    comfort_distances_m[0] = comfort_distances_m[:, 0] = max(0.75 * spacing_m, 1.1 * BODY_WIDTH_M)
    repulsion_gains = np.ones(count)
    repulsion_gains[0] = 0.0
    positions = references[0].copy()
    for _ in range(_SETTLING_STEPS):
        positions += 0.4 * repulsion_gains * _compute_repulsion(positions, 0.95 * comfort_distances_m)
    velocities = np.zeros(count, complex)
    trajectories = np.empty_like(references)
    for step, reference_velocities in enumerate(np.gradient(references, period_s, axis=0)):
        trajectories[step] = positions
        repulsion_gains[0] = 0.3 * (_TIMES_S[step] > TARGET_START_DELAY_S)
        commanded = reference_velocities + _limit_speed(0.8 * (references[step] - positions), 0.5)
        commanded += 4.0 * repulsion_gains * _compute_repulsion(positions, comfort_distances_m)
        velocities += 0.3 * (_limit_speed(commanded, _MAX_SPEED_MPS) - velocities)
        positions += velocities * period_s
        for _ in range(3):
            positions += 0.5 * repulsion_gains * _compute_repulsion(positions, BODY_WIDTH_M)
    return trajectories


def _compute_repulsion(positions: _Vectors, distance_m: Array | float) -> _Vectors:
    """Return for each pedestrian the sum of the displacements that restore `distance_m` to each neighbor."""
    offsets = positions[:, None] - positions
    return np.asarray((offsets * np.maximum(distance_m / (np.abs(offsets) + 1e-9) - 1, 0)).sum(axis=1))


def _limit_speed(velocities: _Vectors, limit_mps: float) -> _Vectors:
    return np.asarray(velocities * (limit_mps / np.maximum(np.abs(velocities), limit_mps)))
