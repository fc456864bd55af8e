"""Smoothing of a whole recording's camera path, from its telemetry and the ground's optical flow.

Each keyframe's state has the pose, the bias of the sensor behind each of its columns, the errors of the focal
length and the roll, and the ground plane. An angle that the log lacks is found from the flow alone.
"""

import math

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.chain_smoother import smooth_chain
from uav_follow.sources.telemetry.flow_model import FlowMeasurements, transfer_points
from uav_follow.sources.telemetry.initial_path import estimate_initial_path
from uav_follow.sources.telemetry.measurements import (
    EAST,
    NORTH,
    PITCH,
    POSE_SIZE,
    UP,
    YAW,
    PoseMeasurements,
)
from uav_follow.vision.plane_flow import POINT_COUNT

POSE, _BIASES = slice(POSE_SIZE), slice(POSE_SIZE, 2 * POSE_SIZE)
# The logarithm of the true focal length divided by the nominal one; the roll beyond the logged one; the
# plane's z below the camera, and its gradient.
FOCAL, ROLL, GROUND, GRADIENT_EAST, GRADIENT_NORTH = range(2 * POSE_SIZE, 2 * POSE_SIZE + 5)
_GRADIENT = slice(GRADIENT_EAST, GRADIENT_NORTH + 1)
STATE_SIZE = GRADIENT_NORTH + 1

# Each bias is a Gauss-Markov process: a consumer GPS receiver, a barometer, a gimbal and a compass.
_BIAS_ERRORS = np.array([1.5, 1.5, 1.0, math.radians(1.0), math.radians(3.0)])
_BIAS_TIMES_S = np.array([300.0, 300.0, 600.0, 600.0, 300.0])
# The standard deviation of each column's rate, which bridges links without flow.
_POSE_RATES = np.array([15.0, 15.0, 4.0, math.radians(20.0), math.radians(50.0)])
# With flow those priors are unnecessary, and would bias the scale.
_RATE_FACTOR_WITH_FLOW = 30.0
_FOCAL_DRIFT = 2e-4
# A gimbal sways in roll. Without this state, the other ones would be bent to explain that flow.
_ROLL_ERROR_RAD, _ROLL_TIME_S = math.radians(0.7), 3.0
# The terrain's gradient is a Gauss-Markov process over distance, and its height has a random walk too.
_GRADIENT_ERROR, _GRADIENT_DISTANCE_M, _ROUGHNESS_M_PER_SQRT_M = 0.07, 150.0, 0.1
_LEVEL_ERROR_M, _LEVEL_GATE_SIGMAS = 0.5, 2.0
_MIN_HEIGHT_M = 0.5
_UNKNOWN_ERROR = 1000.0
# Cauchy's loss halves the weight of a residual of this many standard deviations.
_OUTLIER_SIGMAS = 3.0
_FLOW_SIZE = 2 * POINT_COUNT


class PathSmoother:
    """The maximum a posteriori estimate of the keyframes' states."""

    def __init__(
        self,
        stamps_s: Array,
        measurements: PoseMeasurements,
        flow: FlowMeasurements,
        focal_error: float,
        ground_prior: tuple[float, float] | None,
    ) -> None:
        """`ground_prior` is the ground's z and its standard deviation, or None if it is unknown."""
        self._flow, self._has_ground_prior = flow, ground_prior is not None
        poses, heights_m = estimate_initial_path(measurements, flow, ground_prior and ground_prior[0])
        self._initial_states = states = np.zeros((len(stamps_s), STATE_SIZE))
        if not measurements.is_logged[UP]:
            poses[:, UP] = heights_m
        states[:, POSE], states[:, GROUND] = poses, poses[:, UP] - heights_m
        self._measurements = measurements
        self._prior = states[0].copy()
        self._prior[GROUND], ground_error_m = ground_prior or (states[0, GROUND], _UNKNOWN_ERROR)
        self._prior_weights = np.zeros((len(stamps_s) - 1, STATE_SIZE))
        pose_errors = [_UNKNOWN_ERROR] * 3 + [math.pi] * 2
        self._prior_weights[0] = 1 / np.array(
            [
                *pose_errors,
                *_BIAS_ERRORS,
                focal_error,
                _ROLL_ERROR_RAD,
                ground_error_m,
                *[_GRADIENT_ERROR] * 2,
            ]
        )

        elapsed_s = np.diff(stamps_s)[:, None]
        # The distance that the visible ground moves, also by a rotation.
        distances_m = np.maximum(
            abs(np.diff(poses[:, EAST] + 1j * poses[:, NORTH])) * ~flow.has_flow,
            2 * heights_m[:-1] * flow.magnitudes,
        )[:, None].clip(0.01)
        self._decays = np.ones(self._prior_weights.shape)
        self._decays[:, _BIASES] = np.exp(-elapsed_s / _BIAS_TIMES_S)
        self._decays[:, ROLL] = np.exp(-elapsed_s[:, 0] / _ROLL_TIME_S)
        self._decays[:, _GRADIENT] = np.exp(-distances_m / _GRADIENT_DISTANCE_M)
        self._step_errors = np.hstack(
            [
                _POSE_RATES * elapsed_s * np.where(flow.has_flow, _RATE_FACTOR_WITH_FLOW, 1.0)[:, None],
                _BIAS_ERRORS * np.sqrt(1 - self._decays[:, _BIASES] ** 2),
                _FOCAL_DRIFT * np.sqrt(elapsed_s),
                _ROLL_ERROR_RAD * np.sqrt(1 - self._decays[:, [ROLL]] ** 2),
                _ROUGHNESS_M_PER_SQRT_M * np.sqrt(distances_m),
                _GRADIENT_ERROR * np.sqrt(1 - self._decays[:, _GRADIENT] ** 2),
            ]
        )
        if not flow.has_flow.any():
            # Nothing can show a change of a stated value, so it is taken as constant.
            is_stated = np.isfinite(measurements.errors).any(axis=0) & ~measurements.is_logged
            self._step_errors[:, np.flatnonzero(is_stated)] *= 0.01

    def estimate_states(self) -> tuple[Array, Array]:
        """Return the (N, STATE_SIZE) states and their marginal covariances.

        Ground is most often at its prior level. Unless the data reject that, the states are those for that
        level, and the covariances also cover the others.
        """
        states, covariances = smooth_chain(
            self._initial_states, self._compute_residuals, _compute_cauchy_weights
        )
        ground_error_m = math.sqrt(covariances[0, GROUND, GROUND])
        is_level = abs(states[0, GROUND] - self._prior[GROUND]) < _LEVEL_GATE_SIGMAS * ground_error_m
        if self._has_ground_prior and is_level:
            self._prior_weights[0, GROUND] = 1 / _LEVEL_ERROR_M
            level_states, _ = smooth_chain(states, self._compute_residuals, _compute_cauchy_weights)
            offsets, states = level_states - states, level_states
            covariances += offsets[:, :, None] * offsets[:, None]
        covariances[:, :UP, :UP] += self._compute_conflicts_m2(states)[:, None, None] * np.eye(UP)
        return states, covariances

    def _compute_conflicts_m2(self, states: Array) -> Array:
        """Return the squared distance from the GPS position that its error does not explain.

        It is large if the log belongs to another video, or to another part of it.
        """
        values, errors = self._measurements.values[:, :UP], self._measurements.errors[:, :UP]
        explained_m2 = _OUTLIER_SIGMAS**2 * (errors**2 + _BIAS_ERRORS[:UP] ** 2)
        return np.asarray(np.maximum((states[:, :UP] - values) ** 2 - explained_m2, 0.0).sum(axis=1))

    def _compute_residuals(self, first: Array, second: Array) -> Array:
        """Return each link's residuals: flow, measurements at both ends, process model, and the prior."""
        steps = second - self._decays * first
        steps[:, GROUND] -= (first[:, _GRADIENT] * steps[:, :UP]).sum(axis=1)
        flow_errors = (predict_flow(self._flow.starts, first, second) - self._flow.ends) / self._flow.errors[
            :, None
        ]
        values, errors, is_logged = self._measurements[:3]
        readings = [states[:, POSE] + is_logged * states[:, _BIASES] for states in (first, second)]
        # Only the first link has the measurement of its first keyframe.
        first_residuals = np.zeros(readings[0].shape)
        first_residuals[0] = (readings[0][0] - values[0]) / errors[0]
        return np.hstack(
            [
                flow_errors.real,
                flow_errors.imag,
                first_residuals,
                (readings[1] - values[1:]) / errors[1:],
                steps / self._step_errors,
                (first - self._prior) * self._prior_weights,
            ]
        )


def predict_flow(points: Array, first: Array, second: Array) -> Array:
    """Return where each second state sees the ground that the first state sees at (N, M) `points`."""
    first, second = first.T[..., None], second.T[..., None]
    step = (second[:PITCH] - first[:PITCH]) / np.maximum(first[UP] - first[GROUND], _MIN_HEIGHT_M)
    ends = transfer_points(
        points * np.exp(1j * first[ROLL] - first[FOCAL]),
        (first[PITCH], first[YAW]),
        (second[PITCH], second[YAW]),
        (step[EAST] + 1j * step[NORTH], step[UP]),
        first[GRADIENT_EAST] + 1j * first[GRADIENT_NORTH],
    )
    return np.asarray(ends * np.exp(second[FOCAL] - 1j * second[ROLL]))


def _compute_cauchy_weights(residuals: Array) -> Array:
    """Return the IRLS weights: one for a link's whole flow, and one for each measurement."""
    squares = np.zeros(residuals.shape)
    squares[:, :_FLOW_SIZE] = np.square(residuals[:, :_FLOW_SIZE]).mean(axis=1, keepdims=True)
    measured = slice(_FLOW_SIZE, _FLOW_SIZE + 2 * POSE_SIZE)
    squares[:, measured] = np.square(residuals[:, measured])
    return np.asarray(1 / np.sqrt(1 + squares / _OUTLIER_SIGMAS**2))
