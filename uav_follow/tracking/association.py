"""The log odds of each track and candidate pair, and the occlusions among the tracks."""

from typing import NamedTuple

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.tracking.candidate import Candidate
from uav_follow.tracking.track import Track

# The log odds of detection: of the target after a hit and after a miss, and of a distractor.
_AFTER_HIT_LOG_ODDS, _AFTER_MISS_LOG_ODDS, _DISTRACTOR_LOG_ODDS = 1.0, -1.0, 4.0
# Appearance never outweighs a displacement of several body widths.
_MAX_IDENTITY_LLR = 12.0
_NEUTRAL_SIMILARITY, _SIMILARITY_WEIGHT = 0.92, 15.0
_DETECTION_LLR_STD = 3.0
# A new track may be clutter, and one that was never seen apart from the target may be a duplicate.
_NEW_TRACK_PENALTY = _DUPLICATE_PENALTY = 2.0
_MERGE_IOU = 0.25
# A box that is lower in the image by this fraction of its height is certainly nearer.
_DEPTH_ORDER_OFFSET = 0.1
# The LLR that a fully occluded target loses.
_OCCLUSION_LLR_DROP = 10.0
_OCCLUDED_PENALTY = 3.0


class Occlusion(NamedTuple):
    """The indices of two overlapping tracks, and the certainty of their depth order, from 0 to 1."""

    front_index: int
    back_index: int
    certainty: float


def find_occlusions(tracks: list[Track]) -> list[Occlusion]:
    """Return the overlaps among the target, which is `tracks[0]`, and its look-alikes."""
    boxes = [
        (index, track.motion.box)
        for index, track in enumerate(tracks)
        if (index == 0 or track.is_lookalike) and track.motion.innovation_std_px < track.motion.size_px
    ]
    boxes.sort(key=lambda entry: -entry[1].center[1])
    return [
        Occlusion(
            front_index,
            back_index,
            min((near.center[1] - far.center[1]) / (_DEPTH_ORDER_OFFSET * near.h), 1.0),
        )
        for rank, (front_index, near) in enumerate(boxes)
        for back_index, far in boxes[rank + 1 :]
        if abs(near.x - far.x) < near.w and near.iou(far) > _MERGE_IOU
    ]


def compute_association_log_odds(
    tracks: list[Track], candidates: list[Candidate], occlusions: list[Occlusion], had_target_hit: bool
) -> Array:
    """Return the log odds (tracks, candidates) from position and appearance. `tracks[0]` is the target."""
    centers = [candidate.box.center for candidate in candidates]
    log_odds = np.array([track.motion.compute_log_densities(centers) for track in tracks])
    log_odds[0] += [min(candidate.identity_llr, _MAX_IDENTITY_LLR) for candidate in candidates]
    log_odds[0] += _AFTER_HIT_LOG_ODDS if had_target_hit else _AFTER_MISS_LOG_ODDS
    if len(tracks) > 1:
        log_odds[0] += _compensate_occlusion(tracks[0], tracks[1:], candidates)
        log_odds[1:] += _compute_distractor_log_odds(tracks[1:], candidates)
    for front_index, back_index, certainty in occlusions:
        front_box = tracks[front_index].motion.box
        is_on_front = np.array([candidate.box.iou(front_box) > 0.5 for candidate in candidates])
        log_odds[back_index] -= _OCCLUDED_PENALTY * certainty * is_on_front
    return log_odds


def _compensate_occlusion(
    target: Track, distractors: list[Track], candidates: list[Candidate]
) -> list[float]:
    """Return the LLR that each candidate is expected to lose if it is the target behind a look-alike."""
    box = target.motion.box
    occluders = [
        track.motion.box
        for track in distractors
        if track.is_lookalike and track.motion.y > target.motion.y + _DEPTH_ORDER_OFFSET * box.h
    ]
    fraction = min(sum(box.compute_intersection_area(occluder) for occluder in occluders) / box.area, 0.5)
    return [
        _OCCLUSION_LLR_DROP
        * fraction
        * (fraction > 0 and all(each.box.iou(other) < 0.5 for other in occluders))
        for each in candidates
    ]


def _compute_distractor_log_odds(distractors: list[Track], candidates: list[Candidate]) -> Array:
    """Return the appearance terms: a distractor keeps its embedding, its colors and its detection LLR."""
    similarities = sum(
        np.array([getattr(track, name) for track in distractors])
        @ np.array([getattr(candidate.descriptors, name) for candidate in candidates]).T
        for name in ("embedding", "color_vector")
    )
    track_llrs = np.array([[track.detection_llr] for track in distractors])
    residuals = (
        np.array([candidate.detection_llr for candidate in candidates]) - track_llrs
    ) / _DETECTION_LLR_STD
    penalties = [
        [_NEW_TRACK_PENALTY / track.hit_count + _DUPLICATE_PENALTY * (not track.is_lookalike)]
        for track in distractors
    ]
    # A distractor that matches as well as the target must not lose its candidate to the target's track.
    identity_llrs = np.array([[min(track.identity_llr, _MAX_IDENTITY_LLR)] for track in distractors])
    detection_log_odds = np.maximum(
        _DISTRACTOR_LOG_ODDS + np.maximum(track_llrs, 0.0) / 2, identity_llrs + _DISTRACTOR_LOG_ODDS - 1
    )
    similarity_log_odds = _SIMILARITY_WEIGHT * (similarities / 2 - _NEUTRAL_SIMILARITY)
    return detection_log_odds + similarity_log_odds - residuals**2 / 2 - penalties
