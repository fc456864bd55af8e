"""The probability that a tap means each candidate person, or nobody: a fitted conditional logit model."""

import numpy as np
from scipy.special import expit

from uav_follow.detection.selection_candidates import Candidates
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import (
    compute_areas,
    compute_centers,
    compute_intersection_matrix,
    compute_point_distances,
)

# Written by tools/fit_tap_ranking.py. Each pair is for the locator alone, and with the detector. The
# hypothesis that the tap means nobody has log odds of 0.
WEIGHTS = {
    "bias": (-0.41, -2.28),
    "log_odds": (0.55, 0.28),
    "log_locator_support": (1.5, 0.88),
    "locator_score": (-2.47, 0.18),
    "log_detector_support": (0.0, 0.73),
    "detector_score": (0.0, 1.33),
    "distance": (1.74, 2.09),
    "excess_distance": (-1.87, -2.21),
    "center_offset": (-1.8, -1.64),
    "log_size": (0.61, 0.06),
    "squared_log_size": (-0.86, -0.57),
    "contained_person": (-0.24, -0.49),
    "nearer_people": (-1.94, -1.83),
}
# The probability that a tap means a person, at which 5% of taps on empty ground select something.
_MIN_PROBABILITIES = (0.68, 0.64)
MAX_RANKED_LOG_ODDS = 6.0
# Distances are in tolerances. Estimated boxes are inexact, so a tap may be slightly more than one away.
_EXCESS_DISTANCE, _MAX_DISTANCE = 0.9, 1.3
# The tolerance to which the weights were fitted, as a fraction of the image's longer side.
_FITTED_TOLERANCE_FRACTION = 0.058
# The position error of a tap that hits its person.
_TAP_ERROR = 0.15
# A candidate with these log odds and support is a person half of the time.
_NEUTRAL_LOG_ODDS = 3.0


def compute_tap_features(
    candidates: Candidates, point_px: tuple[float, float], tolerance_px: float, image_side_px: int
) -> tuple[Array, Array]:
    """Return the boxes of the `candidates` within reach of a tap, and their features for `WEIGHTS`."""
    boxes = candidates.boxes
    distances = compute_point_distances(boxes, np.array([point_px]))[0] / tolerance_px
    offsets = (compute_centers(boxes) - point_px) / (boxes[:, 2:] / 2 + _TAP_ERROR * tolerance_px)
    probabilities, areas = expit(candidates.total_log_odds - _NEUTRAL_LOG_ODDS), compute_areas(boxes)
    overlaps = compute_intersection_matrix(boxes, boxes) / np.minimum(areas, areas[:, None])
    # Sizes between `tolerance_px` and the fitted tolerance have no penalty.
    sizes_px = boxes[:, 2:].max(axis=1)
    log_sizes = np.log(
        sizes_px / sizes_px.clip(tolerance_px, max(tolerance_px, _FITTED_TOLERANCE_FRACTION * image_side_px))
    )
    features = {
        "bias": np.ones(len(boxes)),
        "log_odds": np.minimum(candidates.log_odds, MAX_RANKED_LOG_ODDS),
        "log_locator_support": np.log1p(candidates.locator_supports),
        "locator_score": candidates.locator_scores,
        "log_detector_support": np.log1p(candidates.detector_supports),
        "detector_score": candidates.detector_scores,
        "distance": distances,
        "excess_distance": np.maximum(distances - _EXCESS_DISTANCE, 0),
        "center_offset": np.log1p((offsets**2).sum(axis=1)),
        "log_size": log_sizes,
        "squared_log_size": log_sizes**2,
        # A box around a smaller, likely person usually spans a group.
        "contained_person": (overlaps * (areas < areas[:, None]) * probabilities).max(axis=1, initial=0.0),
        "nearer_people": np.log1p(((distances < distances[:, None]) & (overlaps < 0.5)) @ probabilities),
    }
    is_in_reach = distances <= _MAX_DISTANCE
    return boxes[is_in_reach], np.column_stack([features[name] for name in WEIGHTS])[is_in_reach]


def choose_candidate(features: Array, *, has_detector: bool) -> int | None:
    """Return the row of the most probable candidate, or None if the tap probably means nobody."""
    log_odds = features @ [pair[has_detector] for pair in WEIGHTS.values()]
    is_person = compute_person_probability(log_odds) > _MIN_PROBABILITIES[has_detector]
    return int(log_odds.argmax()) if is_person else None


def compute_person_probability(log_odds: Array) -> float:
    """Return the probability that a tap means any of the candidates."""
    return float(1 - 1 / (1 + np.exp(log_odds).sum()))
