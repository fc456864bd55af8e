"""Running statistics of the distractors' number and similarity, which set how much evidence identifies."""

import math
from collections.abc import Iterable

from uav_follow.geometry.arrays import clamp, compute_ema_weight
from uav_follow.geometry.box import Box
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.track import DUPLICATE_IOU, Track

# Until distractors are seen, they are assumed to be as similar as people in ordinary clothes are.
_MIN_DISTRACTOR_LLR, _INITIAL_TARGET_LLR = 1.0, 7.0
# The count is that of the tracked look-alikes, which cover the area of this many search windows.
_TRACKED_WINDOW_COUNT = 1.4
_MIN_COUNT, _INITIAL_COUNT, _CROWD_COUNT = 0.15, 0.3, 0.7
_MIN_COUNTED_LLR = 1.0
_MAX_TARGET_AGE_S = 0.5
# The distances between centers within which the Siamese network's box may span two people.
_NEIGHBOR_WIDTHS, _NEIGHBOR_HEIGHTS = 1.5, 0.9
# A target that reappears matches this much worse than a tracked one.
_REACQUISITION_LLR_DROP = 1.5
_LLR_VARIANCE = 3.0
_MIN_SLOPE, _MAX_SLOPE = 0.5, 2.0
# Below this LLR, a candidate is more likely clutter than any person.
_CLUTTER_LLR = 1.0
# Look-alikes imply others that have not been seen yet, so appearance proves less among them.
_MAX_ISOLATED_LOG_ODDS, _MAX_CROWDED_LOG_ODDS = 7.5, 4.5
_RISE_TIME_CONSTANT_S, _FALL_TIME_CONSTANT_S, _TIME_CONSTANT_S = 1.0, 10.0, 3.0
_WALKING_SPEED_SIZES_PER_S, _SPEED_LOG_ODDS = 0.5, 2.0


class DistractorStatistics:
    def __init__(self, window_area_boxes: float, config: TrackerConfig) -> None:
        self._config = config
        self._tracked_area_boxes = _TRACKED_WINDOW_COUNT * window_area_boxes
        self._target_llr, self.distractor_llr = _INITIAL_TARGET_LLR, _MIN_DISTRACTOR_LLR
        self._lookalike_count = _INITIAL_COUNT
        self._target_speed = 0.0
        self._time_since_lookalike_s = math.inf
        self._time_since_neighbor_s = 0.0

    @property
    def is_crowded(self) -> bool:
        return self._time_since_lookalike_s < self._config.crowd_timeout_s

    @property
    def is_occlusion_likely(self) -> bool:
        """Whether the target is in a crowd, and is missing or has a look-alike beside it."""
        return self.is_crowded and self._time_since_neighbor_s < self._config.neighbor_timeout_s

    @property
    def isolation(self) -> float:
        """1 if no look-alike has been near the target, and 0 if there usually is one."""
        return max(1.0 - self._lookalike_count / _CROWD_COUNT, 0.0)

    @property
    def log_area_per_lookalike(self) -> float:
        """The negative log density of look-alikes, per box area."""
        return math.log(self._tracked_area_boxes / (_MIN_COUNT + self._lookalike_count))

    @property
    def max_appearance_log_odds(self) -> float:
        return _MAX_CROWDED_LOG_ODDS + (_MAX_ISOLATED_LOG_ODDS - _MAX_CROWDED_LOG_ODDS) * self.isolation

    def compute_appearance_log_odds(self, identity_llr: float, reference_llr: float | None = None) -> float:
        """Return the log odds of the target against a distractor, or a candidate with `reference_llr`.

        The slope is that of two Gaussians with the target's and the distractors' recent mean LLRs.
        """
        expected_llr = self._target_llr - _REACQUISITION_LLR_DROP
        slope = clamp((expected_llr - self.distractor_llr) / _LLR_VARIANCE, _MIN_SLOPE, _MAX_SLOPE)
        threshold = (expected_llr + self.distractor_llr) / 2
        if reference_llr is not None:
            # Without look-alikes, the better of two candidates is the target even if both match poorly.
            threshold = max(threshold + self.isolation * (reference_llr - threshold), reference_llr)
        return min(slope * (identity_llr - threshold), _MAX_SLOPE * (identity_llr - _CLUTTER_LLR))

    def compute_speed_log_odds(self, track: Track) -> float:
        """Return log odds in favor of a moving track, as far as the target was moving."""
        movement = 2 * min(track.motion.min_speed / _WALKING_SPEED_SIZES_PER_S, 1.0) - 1
        return _SPEED_LOG_ODDS * min(self._target_speed, 1.0) * movement

    def update_statistics(
        self, target: Track, distractors: list[Track], elapsed_s: float, *, is_confident: bool
    ) -> None:
        if self._has_crowd(target, distractors):
            self._time_since_lookalike_s = 0.0
        elif target.candidate:
            self._time_since_lookalike_s += elapsed_s
        is_apart = target.candidate is not None and not any(
            _is_neighbor(track, target) for track in distractors
        )
        self._time_since_neighbor_s = (self._time_since_neighbor_s + elapsed_s) * is_apart
        confirmed = [track for track in distractors if track.is_confirmed]
        if is_confident:
            self._update_with_target(target, [track for track in confirmed if track.is_lookalike], elapsed_s)
        elif target.candidate is None:
            self._update_without_target(confirmed, elapsed_s)

    def _has_crowd(self, target: Track, distractors: list[Track]) -> bool:
        """Return whether several people match at once. One match beside a drifted track is the target."""
        config = self._config
        has_target = (
            target.detection_llr > config.min_match_llr and target.time_since_hit_s < _MAX_TARGET_AGE_S
        )
        close_count = _count_people(
            track
            for track in distractors
            if track.is_lookalike and min(track.detection_llr, track.identity_llr) > config.min_match_llr
        )
        same_outfit_count = _count_people(
            track
            for track in distractors
            if track.candidate
            and (
                (track.is_lookalike and track.candidate.features["color_llr"] > config.min_crowd_color_llr)
                or (
                    track.is_separate
                    and track.candidate.features["recent_similarity"] > config.min_crowd_similarity
                )
            )
        )
        # While the target is missing, no track can be seen apart from it, but two may each be it.
        rival_count = _count_people(
            track
            for track in distractors
            if track.candidate and track.is_confirmed and track.target_log_odds > config.min_switch_log_odds
        )
        return (
            has_target + same_outfit_count >= config.min_crowd_count
            or max(has_target + close_count, rival_count) >= 2
        )

    def _update_with_target(self, target: Track, lookalikes: list[Track], elapsed_s: float) -> None:
        residual = (
            max([_MIN_DISTRACTOR_LLR, *(track.identity_llr for track in lookalikes)]) - self.distractor_llr
        )
        time_constant_s = _RISE_TIME_CONSTANT_S if residual > 0 else _FALL_TIME_CONSTANT_S
        self.distractor_llr += residual * compute_ema_weight(elapsed_s, time_constant_s)
        weight = compute_ema_weight(elapsed_s, _TIME_CONSTANT_S)
        count = sum(track.detection_llr > _MIN_COUNTED_LLR for track in lookalikes)
        self._lookalike_count += weight * (count - self._lookalike_count)
        self._target_llr += weight * (target.identity_llr - self._target_llr)
        self._target_speed += weight * (target.motion.min_speed - self._target_speed)

    def _update_without_target(self, tracks: list[Track], elapsed_s: float) -> None:
        """Learn from an excluded track, or from the worse of two disjoint ones, as one is a distractor."""
        ranked = sorted(tracks, key=lambda track: -track.identity_llr)
        for track in ranked:
            if track.is_excluded or track.motion.box.iou(ranked[0].motion.box) == 0:
                residual = max(track.identity_llr - self.distractor_llr, 0.0)
                self.distractor_llr += residual * compute_ema_weight(elapsed_s, _RISE_TIME_CONSTANT_S / 3)
                return


def _is_neighbor(track: Track, target: Track) -> bool:
    motion = target.motion
    return (
        track.is_lookalike
        and abs(track.motion.x - motion.x) < _NEIGHBOR_WIDTHS * motion.w
        and abs(track.motion.y - motion.y) < _NEIGHBOR_HEIGHTS * motion.h
    )


def _count_people(tracks: Iterable[Track]) -> int:
    """Return the number of `tracks`, without duplicates of one person."""
    boxes: list[Box] = []
    for track in tracks:
        if all(track.motion.box.iou(box) < DUPLICATE_IOU for box in boxes):
            boxes.append(track.motion.box)
    return len(boxes)
