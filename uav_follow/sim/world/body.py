"""A human body model of capsules, with standing, walking and running gaits. Axes: forward, left, up."""

import enum
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from uav_follow.geometry.arrays import Array

HEIGHT_M = 1.75


class Surface(enum.IntEnum):
    """The material of a body part, used as a row index into a pedestrian's colors."""

    SHIRT = 0
    FOREARM = 1
    TROUSERS = 2
    SHOE = 3
    SKIN = 4
    HAIR = 5


class BodyPart(NamedTuple):
    name: str
    surface: Surface
    radius_m: float
    # Ambient occlusion factor: lower and more enclosed parts receive less skylight.
    brightness: float


_SIDE_PARTS = (
    BodyPart("flank", Surface.SHIRT, 0.112, 0.95),
    BodyPart("upper arm", Surface.SHIRT, 0.05, 0.85),
    BodyPart("forearm", Surface.FOREARM, 0.04, 0.85),
    BodyPart("hand", Surface.SKIN, 0.04, 0.9),
    BodyPart("thigh", Surface.TROUSERS, 0.08, 0.95),
    BodyPart("shin", Surface.TROUSERS, 0.057, 0.82),
    BodyPart("foot", Surface.SHOE, 0.045, 0.9),
)
PARTS = (
    BodyPart("hips", Surface.TROUSERS, 0.11, 0.9),
    BodyPart("shoulders", Surface.SHIRT, 0.07, 1.08),
    BodyPart("hair", Surface.HAIR, 0.1, 1.0),
    BodyPart("face", Surface.SKIN, 0.074, 1.0),
    *_SIDE_PARTS,
    *_SIDE_PARTS,
)
HEAD_PARTS = slice(2, 4)


class _Gait(NamedTuple):
    """The amplitudes and offsets of one gait."""

    hip_swing_rad: float
    knee_flexion_rad: float
    arm_swing_rad: float
    elbow_flexion_rad: float
    lean_rad: float
    flight_height_m: float


# Standing, walking and running.
_GAITS = (
    _Gait(0.0, 0.0, 0.0, 0.15, 0.0, 0.0),
    _Gait(0.38, 0.95, 0.35, 0.35, 0.04, 0.0),
    _Gait(0.68, 1.7, 0.7, 1.5, 0.16, 0.08),
)
_WALKING_MPS = 1.3
_RUNNING_MPS = 3.5
_HARMONICS = np.array([0.0, 1.0, 1.0, 2.0, 2.0])
_HARMONIC_SHIFTS_RAD = np.array([0.0, 0.0, 1.0, 0.0, 1.0]) * math.pi / 2


def compute_gait_weights(speeds_mps: Array) -> Array:
    """Return the blend weights of standing, walking and running for each speed, along a new last axis."""
    standing = np.interp(speeds_mps, (0.03, _WALKING_MPS), (1.0, 0.0))
    running = np.interp(speeds_mps, (1.9, _RUNNING_MPS), (0.0, 1.0))
    return np.stack([standing, 1 - standing - running, running], axis=-1)


def compute_stride_length_m(speeds_mps: Array) -> Array:
    """Return the distance covered by one gait cycle (two steps) at each speed."""
    return np.asarray(np.interp(speeds_mps, (0.0, _WALKING_MPS, 5.0), (0.5, 1.4, 3.3)))


def compute_postures(gait_weights: Array, phases_rad: Array) -> Array:
    """Return the N x 2P x 3 capsule endpoints, in meters, for N x 3 gait weights and N gait phases."""
    weights = gait_weights[:, :, None] * _compute_fourier_basis(phases_rad)[:, None]
    count = len(gait_weights)
    return (weights.reshape(count, -1) @ _fit_gait_coefficients()).reshape(count, -1, 3)


def _compute_fourier_basis(phases_rad: Array) -> Array:
    return np.cos(phases_rad[:, None] * _HARMONICS - _HARMONIC_SHIFTS_RAD)


@cache
def _fit_gait_coefficients() -> Array:
    """Fit a short Fourier series to each gait, so that one matrix product poses a whole crowd."""
    phases_rad = np.linspace(0, math.tau, 16, endpoint=False)
    basis_inverse = np.linalg.pinv(_compute_fourier_basis(phases_rad))
    return np.vstack(
        [basis_inverse @ [_compute_posture(gait, phase).ravel() for phase in phases_rad] for gait in _GAITS]
    )


def _compute_posture(gait: _Gait, phase_rad: float) -> Array:
    """Return the P x 2 x 3 capsule endpoints, in meters, of one gait at `phase_rad`."""

    def get_trunk_point(forward_m: float, left_m: float, up_m: float) -> Array:
        return np.array([forward_m + gait.lean_rad * (up_m - 1.1), left_m, up_m])

    def get_limb_vector(length_m: float, angle_rad: float) -> Array:
        return length_m * np.array([math.sin(angle_rad), 0.0, -math.cos(angle_rad)])

    capsules = [
        (get_trunk_point(0, 0, 0.95), get_trunk_point(0, 0, 0.9)),
        (get_trunk_point(0, -0.15, 1.42), get_trunk_point(0, 0.15, 1.42)),
        (get_trunk_point(-0.01, 0, 1.65), get_trunk_point(-0.01, 0, 1.635)),
        (get_trunk_point(0.045, 0, 1.625), get_trunk_point(0.04, 0, 1.585)),
    ]
    for side, phase in ((1, phase_rad), (-1, phase_rad + math.pi)):
        thigh_rad = gait.hip_swing_rad * math.sin(phase) + 0.15 * gait.knee_flexion_rad
        shin_rad = thigh_rad - gait.knee_flexion_rad * (0.1 + 0.9 * ((1 + math.cos(phase + 0.4)) / 2) ** 2)
        arm_rad = -gait.arm_swing_rad * (math.sin(phase) + 0.3)
        shoulder = get_trunk_point(0.06 * arm_rad, 0.185 * side, 1.41)
        elbow = shoulder + get_limb_vector(0.28, arm_rad) + (0.0, 0.025 * side, 0.0)
        wrist = elbow + get_limb_vector(0.23, arm_rad + gait.elbow_flexion_rad)
        fingers = wrist + get_limb_vector(0.08, arm_rad + gait.elbow_flexion_rad)
        hip = get_trunk_point(0, 0.085 * side, 0.9)
        knee = hip + get_limb_vector(0.42, thigh_rad)
        ankle = knee + get_limb_vector(0.39, shin_rad)
        heel = ankle + get_limb_vector(0.045, shin_rad) - (0.03, 0.0, 0.0)
        toe = heel + get_limb_vector(0.15, math.pi / 2 + 0.6 * shin_rad)
        flank = (get_trunk_point(0, 0.055 * side, 1.06), get_trunk_point(0, 0.07 * side, 1.35))
        capsules += [flank, (shoulder, elbow), (elbow, wrist), (wrist, fingers)]
        capsules += [(hip, knee), (knee, ankle), (heel, toe)]
    ends_m = np.array(capsules)
    sole_height_m = (ends_m[..., 2].min(axis=1) - [part.radius_m for part in PARTS]).min()
    ends_m[..., 2] += gait.flight_height_m * math.sin(phase_rad) ** 2 - sole_height_m
    return ends_m
