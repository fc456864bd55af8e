"""The inputs of the rival classifier, which rates other tracks while the target's own has no box."""

from uav_follow.geometry.arrays import clamp
from uav_follow.geometry.box import Box
from uav_follow.tracking.candidate import Candidate
from uav_follow.tracking.classifiers import compress_time
from uav_follow.tracking.track import DUPLICATE_IOU, Track
from uav_follow.tracking.track_manager import TrackManager

_MIN_RATED_LOG_ODDS = -8.0
# These limits keep outliers from dominating a linear model.
_MIN_OTHER_LLR, _MAX_LLR_MARGIN, _MIN_LOG_DENSITY = -5.0, 6.0, -8.0


def describe_rivals(tracks: TrackManager) -> list[tuple[Box, dict[str, float]]]:
    """Return the box and the features of each visible track that may be the target."""
    return [
        (track.candidate.box, _compute_features(tracks, track, track.candidate))
        for track in tracks.distractors
        if track.candidate and track.target_log_odds > _MIN_RATED_LOG_ODDS
    ]


def _compute_features(tracks: TrackManager, track: Track, candidate: Candidate) -> dict[str, float]:
    other_llrs = (
        other.identity_llr
        for other in tracks.distractors
        if other.candidate and other is not track and other.motion.box.iou(candidate.box) < DUPLICATE_IOU
    )
    llr_margin = track.identity_llr - max([_MIN_OTHER_LLR, *other_llrs])
    path_density, image_density = (
        max(motion.compute_log_density(*candidate.box.center), _MIN_LOG_DENSITY)
        for motion in (tracks.confident_motion, tracks.image_motion)
    )
    return candidate.features | {
        "prior_log_odds": track.prior_log_odds,
        "llr_margin": clamp(llr_margin, -_MAX_LLR_MARGIN, _MAX_LLR_MARGIN),
        "distractor_llr": tracks.statistics.distractor_llr,
        "path_log_density": path_density,
        "image_log_density": image_density,
        "time_since_confident": compress_time(tracks.time_since_confident_s),
        "has_siamese_features": candidate.has_siamese_features,
        "siamese_change": candidate.features["siamese_change"] if candidate.has_siamese_features else 0.0,
    }
