import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_follow.vision.assignment import compute_jpda_marginals, solve_assignment


@given(st.integers(1, 3), st.integers(1, 4), st.integers(0, 1000))
def test_association_agrees_with_exhaustive_enumeration(track_count, detection_count, seed):
    log_odds = np.random.default_rng(seed).normal(0, 2, (track_count, detection_count))
    hypotheses, marginals = [], np.zeros_like(log_odds)
    for choice in itertools.product(range(-1, detection_count), repeat=track_count):
        pairs = {track: detection for track, detection in enumerate(choice) if detection >= 0}
        if len(set(pairs.values())) == len(pairs):
            weight = np.exp(sum(log_odds[pair] for pair in pairs.items()))
            hypotheses.append((weight, pairs))
            for pair in pairs.items():
                marginals[pair] += weight
    assert solve_assignment(log_odds) == max(hypotheses, key=lambda hypothesis: hypothesis[0])[1]
    expected = marginals / sum(weight for weight, _ in hypotheses)
    assert compute_jpda_marginals(log_odds) == pytest.approx(expected, abs=0.25)
