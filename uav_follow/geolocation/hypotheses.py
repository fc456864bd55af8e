"""The calibration filter's state vector, and its hypotheses of terrain, camera set-up and body size.

Arrays of hypotheses are indexed by terrain, set-up and body size, in that order.
"""

import math
from typing import NamedTuple

import numpy as np

from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geometry.arrays import Array

STATE_SIZE = 14
# The target's states: the ground's rise and gradient; the log of the target's height relative to an adult's;
# and the Gauss-Markov errors of the box size and of the camera's height, in standard deviations.
GROUND_RISE, GRADIENT_EAST, GRADIENT_NORTH, LOG_SIZE, BOX_BIAS, HEIGHT_BIAS = range(6)
# The camera's states, which outlast a selection: the constant errors of its set-up, and the Gauss-Markov
# errors of the reported attitude. Each is the true value minus the configured or reported one.
MOUNT_PITCH, MOUNT_YAW, MOUNT_ROLL, FOCAL_ERROR, TIME_ERROR, PITCH_BIAS, HEADING_BIAS, ROLL_BIAS = range(
    6, 14
)
GROUND_STATES, CAMERA_STATES = slice(0, LOG_SIZE), slice(MOUNT_PITCH, STATE_SIZE)
SETUP_STATES = slice(MOUNT_PITCH, PITCH_BIAS)

# Terrain hypotheses. Three are flat: at the reference, on a terrace near it, or on a plateau at any height,
# as after takeoff from a roof. Each has a sloped counterpart, to which it changes as the target walks.
LEVEL, TERRACE, PLATEAU, DEPARTED, HILLSIDE, UNCONSTRAINED = range(6)
FLAT_TERRAINS, SLOPED_TERRAINS = slice(LEVEL, DEPARTED), slice(DEPARTED, None)
_TERRAIN_PRIORS = np.array([0.835, 0.03, 0.015, 0.08, 0.03, 0.01])
_TERRACE_SIGMA_M = 3.0
_UNCONSTRAINED_SIGMA_M = 40.0
_GRADIENT_SIGMA = 0.12
LEAVE_LEVEL_PER_M = 1 / 500
# Prior probability that a new target is on the same hillside as the previous one.
_SAME_HILLSIDE_PROBABILITY = 0.8
GRADIENT_VARIANCES = np.zeros((len(_TERRAIN_PRIORS), 1, 1, STATE_SIZE, STATE_SIZE))
GRADIENT_VARIANCES[SLOPED_TERRAINS, ..., GROUND_STATES, GROUND_STATES] = (
    np.diag([0, 1, 1]) * _GRADIENT_SIGMA**2
)

# Set-up hypotheses: all correct; a wrong mount, focal length or time offset; or all of them wrong. The rows
# say which of SETUP_STATES each leaves free.
CORRECT_SETUP = 0
_FREE_STATES = np.array([[0, 0, 0, 0, 0], [1, 1, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1], [1, 1, 1, 1, 1]])
_SETUP_PRIORS = np.array([0.85, 0.06, 0.03, 0.03, 0.03])
# Standard deviations of the free states, and the mean lateness, as fractions of the largest expected errors.
_SETUP_SIGMA_FRACTIONS = np.array([0.6, 0.6, 0.3, 1.0, 0.45])
_MEAN_LATENESS_FRACTION = 0.45

# Body size hypotheses: an adult, and a child or a seated or lying person. Both include the box's padding.
_BODY_PRIORS = np.array([0.8, 0.2])
_BODY_LOG_SIZES = np.array([0.03, -0.38])
_BODY_LOG_SIGMAS = np.array([0.11, 0.2])

# The covariance must hold when an error is present, however rare that is. So it uses these priors of the
# set-up, and this factor on those of an offset ground.
_PESSIMISTIC_SETUP_PRIORS = np.array([0.1, 0.25, 0.15, 0.15, 0.35])
_PESSIMISTIC_OFFSET_FACTOR = 15.0


class GroundSample(NamedTuple):
    """The ground's rise and its standard deviation at a position, east + north * 1j."""

    position: complex
    rise_m: float
    error_m: float

    def extrapolate_to(self, position: complex) -> "GroundSample":
        return GroundSample(
            position, self.rise_m, math.hypot(self.error_m, _GRADIENT_SIGMA * abs(position - self.position))
        )


class Mixture(NamedTuple):
    """The weights, means and covariances of a mixture of Gaussians."""

    weights: Array
    means: Array
    covariances: Array


def create_camera_prior(parameters: GeolocatorParameters) -> Mixture:
    """Return the prior of CAMERA_STATES for each set-up hypothesis."""
    mount_rad = math.radians(parameters.max_mount_error_deg)
    max_errors = (*[mount_rad] * 3, parameters.max_fov_error, parameters.max_time_offset_error_s)
    biases_deg = parameters.attitude_error_deg, parameters.heading_error_deg, parameters.attitude_error_deg
    means, sigmas = np.zeros((2, len(_SETUP_PRIORS), STATE_SIZE))
    sigmas[:, SETUP_STATES] = _FREE_STATES * _SETUP_SIGMA_FRACTIONS * max_errors
    sigmas[:, PITCH_BIAS:] = np.radians(biases_deg)
    means[:, TIME_ERROR] = -_FREE_STATES[:, -1] * _MEAN_LATENESS_FRACTION * parameters.max_time_offset_error_s
    covariances = np.array([np.diag(row**2) for row in sigmas[:, CAMERA_STATES]])
    return Mixture(_SETUP_PRIORS, means[:, CAMERA_STATES], covariances)


def create_target_prior(camera: Mixture, reference_distance_m: float, prior: GroundSample | None) -> Mixture:
    """Return all hypotheses for a target that is `reference_distance_m` from ground of known height."""
    shape = len(_TERRAIN_PRIORS), len(_SETUP_PRIORS), len(_BODY_PRIORS)
    means = np.zeros((*shape, STATE_SIZE))
    means[..., LOG_SIZE], means[..., CAMERA_STATES] = _BODY_LOG_SIZES, camera.means[:, None]
    covariances = np.zeros((*shape, STATE_SIZE, STATE_SIZE)) + GRADIENT_VARIANCES
    covariances[..., CAMERA_STATES, CAMERA_STATES] = camera.covariances[:, None]
    covariances[..., LOG_SIZE, LOG_SIZE] = _BODY_LOG_SIGMAS**2
    covariances[..., BOX_BIAS, BOX_BIAS] = covariances[..., HEIGHT_BIAS, HEIGHT_BIAS] = 1.0
    rise_variances_m2 = covariances[..., GROUND_RISE, GROUND_RISE]
    hillside_m = _GRADIENT_SIGMA * reference_distance_m
    rise_variances_m2[HILLSIDE] = hillside_m**2
    rise_variances_m2[TERRACE] = _TERRACE_SIGMA_M**2 + hillside_m**2 / 4
    rise_variances_m2[PLATEAU] = rise_variances_m2[UNCONSTRAINED] = _UNCONSTRAINED_SIGMA_M**2
    hillside_probability = -math.expm1(-reference_distance_m * LEAVE_LEVEL_PER_M)
    if prior and abs(prior.rise_m) > prior.error_m:
        hillside_probability = max(hillside_probability, _SAME_HILLSIDE_PROBABILITY)
        means[HILLSIDE, ..., GROUND_RISE], rise_variances_m2[HILLSIDE] = prior.rise_m, prior.error_m**2
    terrain_weights = _TERRAIN_PRIORS * (1 - hillside_probability)
    terrain_weights[HILLSIDE] += hillside_probability
    return Mixture(
        terrain_weights[:, None, None] * np.outer(camera.weights, _BODY_PRIORS), means, covariances
    )


def marginalize_camera(mixture: Mixture) -> Mixture:
    """Return the moment-matched distribution of CAMERA_STATES for each set-up hypothesis."""
    weights = mixture.weights.sum(axis=(0, 2))
    fractions = mixture.weights / weights[:, None]
    means = np.einsum("tsb,tsbi->si", fractions, mixture.means[..., CAMERA_STATES])
    offsets = mixture.means[..., CAMERA_STATES] - means[:, None]
    moments = (
        mixture.covariances[..., CAMERA_STATES, CAMERA_STATES] + offsets[..., None] * offsets[..., None, :]
    )
    return Mixture(weights, means, np.einsum("tsb,tsbij->sij", fractions, moments))


def compute_pessimistic_factors(max_ground_offset_m: float) -> Array:
    """Return the factors that convert each hypothesis's weight to that under the pessimistic priors."""
    offset_fraction = min(max_ground_offset_m / (2 * _TERRACE_SIGMA_M), 1.0)
    terrain_factors = np.ones(len(_TERRAIN_PRIORS))
    terrain_factors[[TERRACE, PLATEAU, UNCONSTRAINED]] += (
        _PESSIMISTIC_OFFSET_FACTOR - 1
    ) * offset_fraction**2
    return np.outer(terrain_factors, _PESSIMISTIC_SETUP_PRIORS / _SETUP_PRIORS)[..., None]
