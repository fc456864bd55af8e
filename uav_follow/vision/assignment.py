"""Data association between tracks and detections: optimal assignment and JPDA marginals."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from uav_follow.geometry.arrays import Array

_ITERATIONS = 6


def solve_assignment(log_odds: Array) -> dict[int, int]:
    """Return the most likely joint assignment as {track index: detection index} (Hungarian method).

    `log_odds[track, detection]` is the log odds of that pair against leaving both unassigned.
    """
    tracks, detections = linear_sum_assignment(np.maximum(log_odds, 0.0), maximize=True)
    return {
        track: detection
        for track, detection in zip(tracks.tolist(), detections.tolist(), strict=True)
        if log_odds[track, detection] > 0
    }


def compute_jpda_marginals(log_odds: Array) -> Array:
    """Return the JPDA marginal of each pair, shape (tracks, detections). A row sums to 1 - P(miss).

    The method is loopy belief propagation, after Williams and Lau, "Approximate evaluation of marginal
    association probabilities with belief propagation" (2014).
    """
    odds = np.exp(np.minimum(log_odds, 30.0))
    detection_messages = odds
    for _ in range(_ITERATIONS if len(odds) > 1 else 0):
        track_messages = odds / (1.0 + detection_messages.sum(axis=1, keepdims=True) - detection_messages)
        detection_messages = odds / (1.0 + track_messages.sum(axis=0) - track_messages)
    return detection_messages / (1.0 + detection_messages.sum(axis=1, keepdims=True))
