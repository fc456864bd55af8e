"""The fitted models that turn features into log odds: logistic regressions with constrained signs."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_follow.errors import InputFileError
from uav_follow.geometry.arrays import Array
from uav_follow.models.tracker_weights import (
    CLASSIFIER_FILE,
    COMPACT_FILES,
    find_weights_file,
    get_packaged_weights_directory,
)

# Each feature's name, and whether the log odds must rise (1) or fall (-1) with it, or are unconstrained (0).
# A mean is the target's own moving average, and a change is relative to that.
_CANDIDATE_FEATURES = {
    "response": 1,
    "relative_response": 1,
    "color_similarity": 1,
    "color_llr": 1,
    "background_similarity": 0,
    "recent_similarity": 1,
    "recent_similarity_change": 1,
    "initial_similarity": 1,
    "regression_iou": 1,
    "is_truncated": -1,
}
_SIAMESE_FEATURES = _CANDIDATE_FEATURES | {"siamese_logit": 1, "siamese_change": 1, "size_change": -1}
_CONFIDENCE_FEATURES = {
    "is_measured": 1,
    "is_merged": 0,
    "match_logit": 1,
    "identity_logit": 1,
    "identity_llr": 1,
    "mean_identity_llr": 1,
    "initial_similarity": 1,
    "initial_similarity_change": 1,
    "color_llr": 1,
    "time_since_hit": -1,
    "time_since_confident": -1,
    "stationary_uncertain_time": -1,
    "recent_miss_time": -1,
    "position_std": -1,
    "is_truncated": -1,
    "isolation": 1,
}
_RIVAL_FEATURES = {
    "prior_log_odds": 1,
    "llr_margin": 1,
    "distractor_llr": -1,
    "path_log_density": 1,
    "image_log_density": 1,
    "time_since_confident": 0,
    "recent_similarity": 1,
    "relative_response": 1,
    "has_siamese_features": 0,
    "siamese_change": 1,
}
# A box is truncated if less than this fraction of it is inside the image.
MIN_UNTRUNCATED_FRACTION = 0.7
# The candidate classifiers give the log-likelihood ratio of the target to anything else. The confidence
# classifiers give the log odds that the target track's box is on the target, and the rival classifier those
# of another track's box. A prefix is a network's `name`.
FEATURES_BY_CLASSIFIER = {
    "candidate": _CANDIDATE_FEATURES,
    "siamese_candidate": _SIAMESE_FEATURES,
    "siamese_confidence": _CONFIDENCE_FEATURES,
    "compact_candidate": _SIAMESE_FEATURES,
    "compact_confidence": _CONFIDENCE_FEATURES,
    "rival": _RIVAL_FEATURES,
}


class LinearClassifier(NamedTuple):
    """A logistic model on unnormalized features."""

    weights: Array
    bias: float

    def compute_log_odds(self, rows: Array) -> Array:
        return rows @ self.weights + self.bias


Classifiers = dict[str, LinearClassifier]


def stack_features(classifier_name: str, features: Mapping[str, Array | float], row_count: int) -> Array:
    """Return the classifier's input, shape (row_count, features). A scalar feature applies to every row."""
    names = FEATURES_BY_CLASSIFIER[classifier_name]
    rows = np.empty((row_count, len(names)))
    for column, name in enumerate(names):
        rows[:, column] = features[name]
    return rows


def compress_time(time_s: float) -> float:
    """Return a feature that grows logarithmically with `time_s`, up to 5 s."""
    return math.log1p(min(time_s, 5.0) / 0.2)


def load_classifiers(weights_directory: Path) -> Classifiers:
    path = weights_directory / CLASSIFIER_FILE
    try:
        # The compact network's classifiers belong with its weights.
        compact_path = find_weights_file(weights_directory, COMPACT_FILES[0]).with_name(CLASSIFIER_FILE)
        packaged_path = get_packaged_weights_directory() / CLASSIFIER_FILE
        files = {each: json.loads(each.read_bytes()) for each in {path, compact_path, packaged_path}}
        # An earlier release's `train` wrote no rival classifier.
        files[path].setdefault("rival", files[packaged_path]["rival"])
        classifiers = {}
        for name, features in FEATURES_BY_CLASSIFIER.items():
            model = files[compact_path if name.startswith("compact") else path][name]
            weights = np.array([float(model[feature]) for feature in features])
            classifiers[name] = LinearClassifier(weights, float(model["bias"]))
        return classifiers
    except (OSError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputFileError(f"{path} is missing or was not written by `uav-follow train`") from error


def format_classifiers(classifiers: Classifiers) -> str:
    """Return the JSON text that `load_classifiers` reads: each classifier's weights by feature name."""
    models = {
        name: dict(
            zip([*FEATURES_BY_CLASSIFIER[name], "bias"], np.append(*model).round(4).tolist(), strict=True)
        )
        for name, model in classifiers.items()
    }
    return json.dumps(models, indent=1)
