"""The tracker's output: a calibrated confidence, a state, and a box only while it is probably correct."""

import math
from typing import NamedTuple

from uav_follow.geometry.arrays import Array, compute_ema_weight
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import TrackState
from uav_follow.tracking.classifiers import (
    MIN_UNTRUNCATED_FRACTION,
    Classifiers,
    compress_time,
    stack_features,
)
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.interface import LOST, TrackResult
from uav_follow.tracking.rival_features import describe_rivals
from uav_follow.tracking.track_manager import TrackManager
from uav_follow.vision.patch_sampler import PatchSampler

# A prediction with a larger standard deviation, in sizes, is never reported.
_MAX_PREDICTION_STD = 0.45
_MIN_RIVAL_LOG_ODDS = -1.0
# A track exceeds this prior after a merge with the target, for as long as it matches about equally well.
_MIN_SWAP_PRIOR = -3.0
# The classifier was fitted to few crowds in one outfit, and tolerates a lasting mismatch of the part colors.
_MISMATCH_TIMEOUT_S, _MAX_MISMATCH_LLR = 1.0, 2.0
_HISTORY_TIME_CONSTANT_S = 10.0
_APPEARANCE_FEATURES = ("initial_similarity", "initial_similarity_change", "color_llr")
_APPEARANCE_TIME_CONSTANT_S = 0.3


class Sample(NamedTuple):
    """A rated box, and the classifier's input for it."""

    box: Box
    classifier_name: str
    features: Array


class ResultPolicy:
    """Rates the measured box, or else the predicted one, and then the rivals', with fitted classifiers."""

    def __init__(self, classifiers: Classifiers, classifier_name: str, config: TrackerConfig) -> None:
        self._classifiers, self._classifier_name, self._config = classifiers, classifier_name, config
        # Most identity switches start in a gap, or while the target stands still and matches poorly.
        self._stationary_uncertain_time_s = self._recent_miss_time_s = 0.0
        self._appearance_means = dict(zip(_APPEARANCE_FEATURES, (0.9, 0.0, 1.0), strict=True))
        # The rated boxes of the latest search, which training pairs with the truth.
        self.samples: list[Sample] = []

    def create_result(
        self, tracks: TrackManager, sampler: PatchSampler, measured_box: Box | None, elapsed_s: float
    ) -> TrackResult:
        """`measured_box` is None unless the target has a candidate that it shares with no other track."""
        config, target = self._config, tracks.target
        self._update_history(tracks, elapsed_s)
        self.samples = []
        box = measured_box or target.motion.box
        fraction_inside = sampler.compute_fraction_inside(box)
        is_identified = tracks.identity_probability > config.min_identity_probability
        if (
            (measured_box and not is_identified)
            or _has_wrong_part_colors(tracks)
            or _is_swap_undetectable(tracks, config)
        ):
            return TrackResult(None, TrackState.AMBIGUOUS, 0.0)
        is_predictable = target.motion.innovation_std_px < _MAX_PREDICTION_STD * target.motion.size_px
        if measured_box or (is_predictable and fraction_inside > 0.5 and (target.is_merged or is_identified)):
            features = self._compute_features(tracks, measured_box is not None, fraction_inside)
            confidence = self._rate_box(box, self._classifier_name, features)
            if confidence > config.min_reported_confidence and fraction_inside > 0:
                state = TrackState.TRACKING if measured_box else TrackState.OCCLUDED
                return TrackResult(box.clip_to_image(sampler.width, sampler.height), state, confidence)
        rival_boxes = [
            track.motion.box
            for track in tracks.distractors
            if track.is_confirmed and track.target_log_odds > _MIN_RIVAL_LOG_ODDS
        ]
        if any(rival_boxes[0].iou(other) == 0 for other in rival_boxes[1:]):
            return TrackResult(None, TrackState.AMBIGUOUS, 0.0)
        timeout_s = config.lost_timeout_s if fraction_inside > 0 else config.out_of_view_timeout_s
        if target.time_since_hit_s > timeout_s:
            return LOST
        # A switch of tracks takes more evidence, because the vehicle follows it and the models learn from it.
        confidence, box = max(
            ((self._rate_box(each, "rival", features), each) for each, features in describe_rivals(tracks)),
            default=(0.0, box),
        )
        if confidence > config.min_reported_confidence:
            return TrackResult(
                box.clip_to_image(sampler.width, sampler.height), TrackState.OCCLUDED, confidence
            )
        return TrackResult(None, TrackState.OCCLUDED, 0.0)

    def _rate_box(self, box: Box, classifier_name: str, features: dict[str, float]) -> float:
        """Return the probability that `box` is on the target, and record the sample."""
        rows = stack_features(classifier_name, features, 1)
        self.samples.append(Sample(box, classifier_name, rows[0]))
        return 0.5 + 0.5 * math.tanh(self._classifiers[classifier_name].compute_log_odds(rows)[0] / 2)

    def _update_history(self, tracks: TrackManager, elapsed_s: float) -> None:
        target, decay = tracks.target, math.exp(-elapsed_s / _HISTORY_TIME_CONSTANT_S)
        is_stationary_uncertain = tracks.time_since_confident_s > 0 and not target.motion.is_moving
        self._stationary_uncertain_time_s = (
            decay * self._stationary_uncertain_time_s + elapsed_s * is_stationary_uncertain
        )
        self._recent_miss_time_s = decay * self._recent_miss_time_s + elapsed_s * (target.candidate is None)
        if target.candidate:
            weight = compute_ema_weight(elapsed_s, _APPEARANCE_TIME_CONSTANT_S)
            for name, mean in self._appearance_means.items():
                self._appearance_means[name] += weight * (target.candidate.features[name] - mean)

    def _compute_features(
        self, tracks: TrackManager, is_measured: bool, fraction_inside: float
    ) -> dict[str, float]:
        target = tracks.target
        return self._appearance_means | {
            "is_measured": is_measured,
            "is_merged": target.is_merged,
            "match_logit": _compute_logit(tracks.match_probability) if target.candidate else 0.0,
            "identity_logit": _compute_logit(tracks.identity_probability),
            "identity_llr": target.candidate.identity_llr if target.candidate else 0.0,
            "mean_identity_llr": target.identity_llr,
            "time_since_hit": compress_time(target.time_since_hit_s),
            "time_since_confident": compress_time(tracks.time_since_confident_s),
            "stationary_uncertain_time": compress_time(self._stationary_uncertain_time_s),
            "recent_miss_time": compress_time(self._recent_miss_time_s),
            "position_std": math.log(target.motion.innovation_std_px / target.motion.size_px),
            "is_truncated": fraction_inside < MIN_UNTRUNCATED_FRACTION,
            "isolation": tracks.statistics.isolation,
        }


def _has_wrong_part_colors(tracks: TrackManager) -> bool:
    """Return whether an uncertain track in a crowd has the target's outfit, but not its exact colors."""
    target = tracks.target
    return (
        tracks.statistics.is_crowded
        and target.candidate is not None
        and tracks.time_since_confident_s > _MISMATCH_TIMEOUT_S
        and target.detection_llr - target.identity_llr > _MAX_MISMATCH_LLR
    )


def _is_swap_undetectable(tracks: TrackManager, config: TrackerConfig) -> bool:
    """Return whether a person who may have swapped tracks with the target would be identified as it.

    A moving target is still identified by its path.
    """
    return (
        tracks.statistics.is_crowded
        and not tracks.target.motion.is_moving
        and tracks.target.candidate is not None
        and any(
            track.is_separate
            and track.prior_log_odds > _MIN_SWAP_PRIOR
            and track.identity_llr > config.min_confident_llr
            for track in tracks.distractors
        )
    )


def _compute_logit(probability: float) -> float:
    """Return log(p / (1 - p)), saturating at about +-7."""
    return math.log((probability + 1e-3) / (1 - probability + 1e-3))
