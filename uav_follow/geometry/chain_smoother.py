"""Robust nonlinear least squares over a chain of states, in time and memory linear in its length.

Each residual depends on two consecutive states, so the normal matrix is block tridiagonal.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from uav_follow.geometry.arrays import Array

# Maps the (N - 1, S) first and second states of each link to (N - 1, R) residuals of unit variance.
ResidualFunction = Callable[[Array, Array], Array]

_DIFFERENCE_STEP = 1e-6
_MAX_ITERATIONS = 60
_MAX_STEP_HALVINGS = 8
# The iteration ends once the squared residuals decrease by less than this, plus this much for each link.
_COST_TOLERANCE, _LINK_COST_TOLERANCE = 0.01, 1e-4
# Keeps the normal matrix positive definite where a state is unobservable.
_RELATIVE_DAMPING, _DAMPING = 1e-13, 1e-9


def smooth_chain(
    initial_states: Array, compute_residuals: ResidualFunction, compute_weights: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Return the (N, S) states that Gauss-Newton with IRLS finds, and their (N, S, S) marginal covariances.

    `compute_weights` gives the factor of each residual, below 1 for an outlier.
    """
    states = initial_states
    residuals = compute_residuals(states[:-1], states[1:])
    for _ in range(_MAX_ITERATIONS):
        weights = compute_weights(residuals)
        jacobians = _differentiate(compute_residuals, states, residuals)
        jacobians *= weights[:, None]
        factor = _factorize(jacobians @ jacobians.transpose(0, 2, 1))
        link_gradients = (jacobians @ (weights * residuals)[..., None]).reshape(len(residuals), 2, -1)
        # The largest array is freed before the next one is allocated.
        del jacobians
        gradient = np.zeros(states.shape)
        gradient[:-1] += link_gradients[:, 0]
        gradient[1:] += link_gradients[:, 1]
        step = -cho_solve_banded((factor, True), gradient.ravel()).reshape(states.shape)
        cost = np.square(weights * residuals).sum()
        for halving_count in range(_MAX_STEP_HALVINGS):
            trial = states + step / 2**halving_count
            trial_residuals = compute_residuals(trial[:-1], trial[1:])
            if (decrease := cost - np.square(weights * trial_residuals).sum()) > 0:
                states, residuals = trial, trial_residuals
                break
        if not decrease > _COST_TOLERANCE + _LINK_COST_TOLERANCE * len(residuals):
            break
    return states, _invert_diagonal_blocks(factor, states.shape[1])


def _differentiate(compute_residuals: ResidualFunction, states: Array, residuals: Array) -> Array:
    """Return the (N - 1, 2 S, R) transposed Jacobian of each link, by forward differences."""
    first, second = states[:-1], states[1:]
    offsets = _DIFFERENCE_STEP * np.eye(states.shape[1])
    jacobians = np.empty((len(residuals), 2 * len(offsets), residuals.shape[1]))
    for row, offset in enumerate(offsets):
        jacobians[:, row] = compute_residuals(first + offset, second) - residuals
        jacobians[:, len(offsets) + row] = compute_residuals(first, second + offset) - residuals
    jacobians /= _DIFFERENCE_STEP
    return jacobians


def _factorize(link_matrices: Array) -> Array:
    """Return the lower banded Cholesky factor of the sum of the (N - 1, 2 S, 2 S) links' normal matrices."""
    link_count, bandwidth = link_matrices.shape[:2]
    size = bandwidth // 2
    band = np.zeros((bandwidth, link_count + 1, size))
    for column in range(size):
        band[: bandwidth - column, :-1, column] += link_matrices[:, column:, column].T
        band[: size - column, 1:, column] += link_matrices[:, size + column :, size + column].T
    band[0] += _RELATIVE_DAMPING * band[0] + _DAMPING
    return np.asarray(cholesky_banded(band.reshape(bandwidth, -1), lower=True))


def _invert_diagonal_blocks(factor: Array, size: int) -> Array:
    """Return the diagonal blocks of a matrix's inverse from its banded factor (Takahashi's recursion)."""
    band = factor.reshape(2 * size, -1, size)
    blocks = np.zeros((band.shape[1], 2 * size, size))
    for column in range(size):
        blocks[:, column:, column] = band[: 2 * size - column, :, column].T
    inverses = np.linalg.inv(blocks[:, :size])
    gains = blocks[:, size:] @ inverses
    covariances = inverses.transpose(0, 2, 1) @ inverses
    for index in reversed(range(len(covariances) - 1)):
        covariances[index] += gains[index].T @ covariances[index + 1] @ gains[index]
    return np.asarray(covariances)
