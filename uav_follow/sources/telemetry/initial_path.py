"""The initial guess of a camera path, from visual odometry that is aligned with the GPS track."""

import math

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.sources.telemetry.flow_model import FlowMeasurements, transfer_points
from uav_follow.sources.telemetry.measurements import EAST, NORTH, PITCH, UP, YAW, PoseMeasurements

_CANDIDATE_PITCHES_RAD = np.radians(np.arange(0.0, 101.0, 10.0))
_NOMINAL_PITCH_RAD = math.radians(45.0)
_NOMINAL_HEIGHT_M, _MIN_HEIGHT_M = 40.0, 2.0
# The Viterbi costs of a pitch change that the flow does not show, and the limit on one link's cost.
_PITCH_CHANGE_COST_PER_RAD2, _MAX_LINK_COST = 1000.0, 50.0
_MOTION_SIZE = 6
_ROLL_STEP_RAD = math.radians(0.2)
_ITERATION_COUNT = 4
_DIFFERENCE_STEP = 1e-6
# The alignment averages over this distance in camera heights, or this angle.
_ALIGNMENT_DISTANCE, _ALIGNMENT_ANGLE_RAD = 0.7, math.pi
# The squared distance in camera heights at which odometry and the prior height have equal weight.
_PRIOR_WEIGHT = 1e-3


def estimate_initial_path(
    measurements: PoseMeasurements, flow: FlowMeasurements, ground_m: float | None
) -> tuple[Array, Array]:
    """Return (N, POSE_SIZE) poses and the (N,) heights above the ground, whose level may be unknown."""
    poses = measurements.values.copy()
    if measurements.is_logged[PITCH]:
        motions = _fit_motions(flow, poses[:-1, PITCH])[0]
    else:
        is_stated = np.isfinite(measurements.errors[:, PITCH]).any()
        pitches_rad, motions = _search_pitches(flow, poses[0, PITCH] if is_stated else _NOMINAL_PITCH_RAD)
        poses[:, PITCH] = np.append(pitches_rad, pitches_rad[-1])
    forward, left, _, _, yaw_steps_rad, _ = motions.T
    yaws_rad = np.append(0.0, np.cumsum(yaw_steps_rad))
    odometry_steps = (forward + 1j * left) * np.exp(1j * yaws_rad[:-1])
    gps_steps_m = np.diff(poses[:, EAST] + 1j * poses[:, NORTH])
    decays = np.exp(-abs(odometry_steps) / _ALIGNMENT_DISTANCE - abs(yaw_steps_rad) / _ALIGNMENT_ANGLE_RAD)
    decays[~flow.has_flow] = 0.5
    correlations = _sum_neighbors(gps_steps_m * np.conj(odometry_steps), decays)
    weights = _sum_neighbors(abs(odometry_steps) ** 2, decays).real
    if not measurements.is_logged[YAW]:
        poses[:, YAW] = yaws_rad + np.unwrap(np.angle(correlations))
        for index in np.flatnonzero(np.isfinite(measurements.errors[:, YAW])):
            offset_rad = measurements.values[index, YAW] - poses[index, YAW]
            if weights[index] < _PRIOR_WEIGHT:
                poses[:, YAW] = yaws_rad - yaws_rad[index] + measurements.values[index, YAW]
            else:
                poses[:, YAW] += math.tau * round(offset_rad / math.tau)
    prior_m = _NOMINAL_HEIGHT_M if ground_m is None else np.maximum(poses[:, UP] - ground_m, _MIN_HEIGHT_M)
    heights_m = (abs(correlations) + _PRIOR_WEIGHT * prior_m) / (weights + _PRIOR_WEIGHT)
    return poses, np.maximum(heights_m, _MIN_HEIGHT_M)


def _fit_motions(flow: FlowMeasurements, pitches_rad: Array) -> tuple[Array, Array]:
    """Fit each link's motion over level ground at a given pitch, and return it with its squared residuals.

    A motion is the forward, left and up step in camera heights, and the change of pitch, yaw and roll.
    """
    pitches_rad, zero = pitches_rad[:, None], np.zeros(1)

    def compute_residuals(motions: Array) -> Array:
        forward, left, up, pitch_steps_rad, yaw_steps_rad, roll_steps_rad = motions.T[..., None]
        attitudes = (pitches_rad, zero), (pitches_rad + pitch_steps_rad, yaw_steps_rad)
        ends = transfer_points(flow.starts, *attitudes, (forward + 1j * left, up), zero)
        errors = (ends - flow.ends * np.exp(1j * roll_steps_rad)) / flow.errors[:, None]
        return np.hstack([errors.real, errors.imag, roll_steps_rad / _ROLL_STEP_RAD])

    motions = np.zeros((len(pitches_rad), _MOTION_SIZE))
    for _ in range(_ITERATION_COUNT):
        residuals = compute_residuals(motions)
        rows = [
            compute_residuals(motions + offset) - residuals
            for offset in _DIFFERENCE_STEP * np.eye(_MOTION_SIZE)
        ]
        jacobians = np.stack(rows, axis=1) / _DIFFERENCE_STEP
        normal_matrices = jacobians @ jacobians.transpose(0, 2, 1) + np.eye(_MOTION_SIZE)
        motions -= np.linalg.solve(normal_matrices, jacobians @ residuals[..., None])[..., 0]
        motions = motions.clip(-1.0, 1.0)
    return motions, np.square(compute_residuals(motions)).sum(axis=1)


def _search_pitches(flow: FlowMeasurements, nominal_rad: float) -> tuple[Array, Array]:
    """Return each link's candidate pitch and motion on the Viterbi path."""
    link_count, candidates_rad = len(flow.errors), _CANDIDATE_PITCHES_RAD
    fits = [_fit_motions(flow, np.full(link_count, pitch_rad)) for pitch_rad in candidates_rad]
    motions, costs = (np.stack(arrays, axis=1) for arrays in zip(*fits, strict=True))
    costs = np.minimum(costs - costs.min(axis=1, keepdims=True), _MAX_LINK_COST)
    # A pitch change smaller than the candidates' spacing accumulates over several links.
    spacing_rad = candidates_rad[1] - candidates_rad[0]
    total_change_rad = np.cumsum(motions[np.arange(link_count), costs.argmin(axis=1), 3])
    changes_rad = np.diff(np.round(total_change_rad / spacing_rad), prepend=0.0) * spacing_rad
    totals, predecessors = np.square(candidates_rad - nominal_rad), []
    for link_costs, change_rad in zip(costs, changes_rad, strict=True):
        jumps_rad = candidates_rad[:, None] - candidates_rad - change_rad
        options = totals + link_costs + _PITCH_CHANGE_COST_PER_RAD2 * jumps_rad**2
        predecessors.append(options.argmin(axis=1))
        totals = options.min(axis=1)
    path = [int(totals.argmin())]
    for indices in reversed(predecessors):
        path.append(int(indices[path[-1]]))
    chosen = path[:0:-1]
    return candidates_rad[chosen], motions[np.arange(link_count), chosen]


def _sum_neighbors(link_values: Array, decays: Array) -> Array:
    """Return at each keyframe the sum of all links' values, multiplied by the decays of the links between."""
    sums = np.zeros((2, len(link_values) + 1), complex)
    for index, (value, decay) in enumerate(zip(link_values, decays, strict=True)):
        sums[0, index + 1] = decay * sums[0, index] + value
    for index in reversed(range(len(link_values))):
        sums[1, index] = decays[index] * sums[1, index + 1] + link_values[index]
    return np.asarray(sums.sum(axis=0))
