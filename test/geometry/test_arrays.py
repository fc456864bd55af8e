"""The small numerical functions."""

import numpy as np
import pytest
from scipy.special import ndtr

from uav_follow.geometry.arrays import compute_normal_cdf


def test_normal_cdf_matches_scipy():
    values = np.append(np.random.default_rng(0).normal(0, 3, 998), [-np.inf, np.inf]).reshape(10, 100)
    assert compute_normal_cdf(values) == pytest.approx(ndtr(values), abs=1e-6)
