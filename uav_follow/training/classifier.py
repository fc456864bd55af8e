"""Fitting of the tracker's classifiers: logistic regression with a constraint on each weight's sign."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from uav_follow.geometry.arrays import Array
from uav_follow.tracking.classifiers import FEATURES_BY_CLASSIFIER, Classifiers, LinearClassifier

# On standardized features. It spreads the weight over redundant cues, which generalizes better.
_L2_PENALTY = 5e-4
# With fewer samples of either label, the previous classifier is kept.
_MIN_SAMPLE_COUNT = 100
_BOUNDS_BY_SIGN = {1: (0.0, None), 0: (None, None), -1: (None, 0.0)}


def create_initial_classifiers() -> Classifiers:
    """Return rough classifiers, with which the first episodes of a new training can be run."""
    candidate = {"relative_response": 7.0, "color_llr": 0.7, "recent_similarity_change": 8.0, "bias": -1.5}
    siamese = candidate | {"relative_response": 3.0, "color_llr": 0.3, "siamese_logit": 0.7, "bias": 1.0}
    confidence = {"mean_identity_llr": 0.4, "time_since_hit": -2.0, "bias": 1.0}
    rival = {"prior_log_odds": 0.3, "llr_margin": 0.3, "bias": -1.0}
    return {
        name: LinearClassifier(np.array([weights.get(each, 0.0) for each in features]), weights["bias"])
        for (name, features), weights in zip(
            FEATURES_BY_CLASSIFIER.items(), (candidate, *[siamese, confidence] * 2, rival), strict=True
        )
    }


def fit_classifier(name: str, samples: Array, previous: LinearClassifier) -> LinearClassifier:
    """Fit to `samples`, whose rows are the features, a label of 0 or 1, and a weight."""
    rows, labels, sample_weights = samples[:, :-2].astype(float), samples[:, -2], samples[:, -1]
    if min(labels.sum(), (1 - labels).sum()) < _MIN_SAMPLE_COUNT:
        return previous
    mean, std = rows.mean(axis=0), rows.std(axis=0) + 1e-3
    inputs, fractions = (rows - mean) / std, sample_weights / sample_weights.sum()

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        weights = parameters[:-1]
        log_odds = inputs @ weights + parameters[-1]
        loss = fractions @ (np.logaddexp(0, log_odds) - labels * log_odds) + _L2_PENALTY * weights @ weights
        residuals = fractions * (expit(log_odds) - labels)
        return loss, np.append(residuals @ inputs + 2 * _L2_PENALTY * weights, residuals.sum())

    bounds = [_BOUNDS_BY_SIGN[sign] for sign in (*FEATURES_BY_CLASSIFIER[name].values(), 0)]
    parameters = minimize(compute_loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    weights = parameters[:-1] / std
    return LinearClassifier(weights, float(parameters[-1] - mean @ weights))
