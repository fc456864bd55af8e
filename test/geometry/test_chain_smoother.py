import numpy as np
import pytest

from uav_follow.geometry.chain_smoother import smooth_chain


def test_linear_chain_equals_the_dense_solution():
    rng, link_count, size = np.random.default_rng(0), 6, 3
    matrices, targets = rng.normal(size=(link_count, 7, 2 * size)), rng.normal(size=(link_count, 7))
    states, covariances = smooth_chain(
        np.zeros((link_count + 1, size)),
        lambda first, second: np.einsum("nij,nj->ni", matrices, np.hstack([first, second])) - targets,
        np.ones_like,
    )
    dense = np.vstack(
        [
            np.pad(matrix, ((0, 0), (size * link, size * (link_count - link - 1))))
            for link, matrix in enumerate(matrices)
        ]
    )
    inverse = np.linalg.inv(dense.T @ dense)
    assert states.ravel() == pytest.approx(inverse @ dense.T @ targets.ravel(), abs=1e-6)
    blocks = [inverse[start : start + size, start : start + size] for start in range(0, len(inverse), size)]
    assert covariances == pytest.approx(np.array(blocks), abs=1e-6)
