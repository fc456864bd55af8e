"""The log odds that a distractor track is the real target, and the switch to a track whose odds dominate.

The prior follows from where the track began, or how nearly it took the target's candidate. Appearance then
raises or lowers the odds.
"""

import math

from uav_follow.geometry.arrays import clamp, compute_ema_weight
from uav_follow.tracking.candidate import Candidate
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.distractor_statistics import DistractorStatistics
from uav_follow.tracking.track import Track
from uav_follow.vision.box_filter import BoxKalmanFilter

_MIN_LOG_ODDS = -10.0
_MERGED_PRIOR, _MAX_POSITION_PRIOR = -2.0, 3.0
# The log odds against the target track having drifted onto something else since its last confident state.
_DRIFT_PENALTY = 3.0
# The log density of a target that may be anywhere in the image, and the time until that applies.
_UNIFORM_LOG_DENSITY, _UNIFORM_DELAY_S, _UNIFORM_TIME_CONSTANT_S = -6.5, 1.0, 3.0
# Lighter tails than in the association, because a person cannot move far in a short occlusion.
_POSITION_DEGREES_OF_FREEDOM = 8.0
# A single frame must not cause a switch.
_MAX_INITIAL_APPEARANCE_LOG_ODDS = -3.0
_APPEARANCE_TIME_CONSTANT_S, _ISOLATED_SPEEDUP = 0.5, 1.5
# Successive frames have correlated errors, so appearance changes the prior by at most this much per second.
_MIN_PRIOR_RATE, _MAX_PRIOR_RATE = -3.0, 1.0
_CONVINCING_LOG_ODDS = 4.5
# While a likely track is in plain view, it becomes less likely that the target is still occluded. That favors
# every contender equally.
_LEADING_PRIOR_RATE, _MIN_CONTENDER_LOG_ODDS = 2.0, -2.0
# Outside a crowd, a close match has the same effect.
_MATCH_PRIOR_RATE = 3.0
# A smaller difference between two people may be one of pose or background.
_SIGNIFICANT_LLR_DIFFERENCE = 6.0
# After a long absence, a new track is not chosen until the search has had time to find a look-alike too.
_LONG_ABSENCE_S, _MIN_REACQUISITION_AGE_S = 1.0, 0.25


def compute_position_log_odds(
    prediction: BoxKalmanFilter, candidates: list[Candidate], statistics: DistractorStatistics
) -> list[float]:
    """Return each candidate's log odds of being the target rather than a look-alike, by position alone."""
    centers = [candidate.box.center for candidate in candidates]
    densities = prediction.compute_log_densities(centers, _POSITION_DEGREES_OF_FREEDOM)
    return [density + statistics.log_area_per_lookalike for density in densities]


def create_distractor_track(
    candidate: Candidate, target: Track, confident_motion: BoxKalmanFilter, statistics: DistractorStatistics
) -> Track:
    (position_log_odds,) = compute_position_log_odds(confident_motion, [candidate], statistics)
    if target.candidate:
        prior = max(min(position_log_odds, 0.0) - _DRIFT_PENALTY, _MIN_LOG_ODDS)
    else:
        weight = compute_ema_weight(
            max(target.time_since_hit_s - _UNIFORM_DELAY_S, 0.0), _UNIFORM_TIME_CONSTANT_S
        )
        uniform_log_odds = _UNIFORM_LOG_DENSITY + statistics.log_area_per_lookalike
        prior = max(
            position_log_odds - _DRIFT_PENALTY,
            *compute_position_log_odds(target.motion, [candidate], statistics),
        )
        prior = clamp(prior, _MIN_LOG_ODDS + weight * (uniform_log_odds - _MIN_LOG_ODDS), _MAX_POSITION_PRIOR)
    appearance_log_odds = statistics.compute_appearance_log_odds(candidate.identity_llr)
    track = Track(
        candidate, prior, clamp(appearance_log_odds, _MIN_LOG_ODDS, _MAX_INITIAL_APPEARANCE_LOG_ODDS)
    )
    if prior > 0:
        track.motion.velocity_x, track.motion.velocity_y = (
            confident_motion.velocity_x,
            confident_motion.velocity_y,
        )
    return track


def record_merge(track: Track) -> None:
    """Raise the odds of a track that shares a candidate with the target, because the two may swap."""
    track.prior_log_odds = max(track.prior_log_odds, _MERGED_PRIOR)
    track.appearance_log_odds = min(track.appearance_log_odds, 0.0)


def update_odds(
    track: Track,
    target_candidate: Candidate | None,
    statistics: DistractorStatistics,
    elapsed_s: float,
    config: TrackerConfig,
    *,
    has_likely_track: bool,
) -> None:
    """Update a distractor's odds. `has_likely_track` is whether any distractor has positive log odds."""
    if track.candidate is None:
        log_odds = min(track.appearance_log_odds, 0.0) - 1.0
    elif target_candidate:
        log_odds = statistics.compute_appearance_log_odds(
            track.candidate.identity_llr, target_candidate.identity_llr
        )
    else:
        log_odds = statistics.compute_appearance_log_odds(track.candidate.identity_llr)
        log_odds += track.is_confirmed * statistics.compute_speed_log_odds(track)
    log_odds = clamp(log_odds, _MIN_LOG_ODDS, statistics.max_appearance_log_odds)
    weight = compute_ema_weight(
        elapsed_s * (1 + _ISOLATED_SPEEDUP * statistics.isolation), _APPEARANCE_TIME_CONSTANT_S
    )
    track.appearance_log_odds += weight * (log_odds - track.appearance_log_odds)
    if target_candidate:
        rate = clamp(log_odds / 2, _MIN_PRIOR_RATE, _MAX_PRIOR_RATE)
    elif has_likely_track and track.target_log_odds > _MIN_CONTENDER_LOG_ODDS:
        rate = _LEADING_PRIOR_RATE * statistics.isolation
    else:
        excess = track.appearance_log_odds - _CONVINCING_LOG_ODDS
        rate = 0.0 if track.is_excluded else clamp(excess, 0.0, _MAX_PRIOR_RATE)
    if track.identity_llr > config.min_match_llr and not (
        target_candidate or statistics.is_crowded or track.is_excluded
    ):
        rate += _MATCH_PRIOR_RATE
    track.prior_log_odds = clamp(track.prior_log_odds + rate * elapsed_s, _MIN_LOG_ODDS, -_MIN_LOG_ODDS)


def find_dominant_track(
    target: Track, distractors: list[Track], config: TrackerConfig, *, is_crowded: bool
) -> Track | None:
    """Return the visible track whose odds exceed those of the target track and all others together."""
    best = max(distractors, key=lambda track: track.target_log_odds, default=None)
    if best is None or best.candidate is None or not best.is_confirmed:
        return None
    min_log_odds = config.min_switch_log_odds
    if is_crowded:
        # Position alone never identifies a person among look-alikes.
        if best.appearance_log_odds < min_log_odds:
            return None
        min_log_odds *= 2
    elif target.time_since_hit_s > _LONG_ABSENCE_S and best.age_s < _MIN_REACQUISITION_AGE_S:
        return None
    other_odds = sum(
        math.exp(_get_rival_log_odds(track, best, config)) for track in distractors if track is not best
    )
    return best if best.target_log_odds - math.log1p(other_odds) >= min_log_odds else None


def _get_rival_log_odds(track: Track, best: Track, config: TrackerConfig) -> float:
    min_llr = max(best.identity_llr - _SIGNIFICANT_LLR_DIFFERENCE, config.max_clutter_llr)
    if track.identity_llr > min_llr and track.motion.box.iou(best.motion.box) == 0:
        return track.prior_log_odds + max(track.appearance_log_odds, best.appearance_log_odds)
    return track.target_log_odds


def rebase_odds(distractors: list[Track], new_target: Track) -> None:
    """Express all odds relative to `new_target`."""
    for track in distractors:
        log_odds = track.target_log_odds - new_target.target_log_odds
        track.prior_log_odds = clamp(track.prior_log_odds - new_target.prior_log_odds, _MIN_LOG_ODDS, 0.0)
        track.appearance_log_odds = log_odds - track.prior_log_odds
    new_target.prior_log_odds = new_target.appearance_log_odds = 0.0
