"""When the target's appearance is updated: never while it is uncertain or overlapped."""

from uav_follow.geometry.arrays import compute_ema_weight
from uav_follow.geometry.box import Box
from uav_follow.tracking.appearance_model import AppearanceModel
from uav_follow.tracking.candidate import Candidate
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.track import DISJOINT_IOU
from uav_follow.tracking.track_manager import TrackManager
from uav_follow.vision.patch_sampler import PatchSampler

# Below this detection LLR the appearance is changing.
_MAX_CHANGING_LLR = 5.5
_MAX_UPDATE_INTERVAL_S = 0.3
# While updates are blocked, as in a crowd, the cues' moving averages still adapt slowly.
_MIN_ADAPTATION_PROBABILITY, _ADAPTATION_DELAY_S, _ADAPTATION_TIME_CONSTANT_S = 0.8, 0.4, 5.0
# Appearance tolerates some overlap, particularly from a look-alike behind the target.
_MAX_FRONT_IOU, _MAX_BACK_IOU = 0.25, 0.5
# A better match with higher odds than this blocks the update, which could make a swap permanent.
_MAX_RIVAL_LOG_ODDS = -9.0
_MAX_NEGATIVE_LOG_ODDS, _NEGATIVE_COUNT = -5.0, 2


class ModelUpdatePolicy:
    def __init__(self, tracks: TrackManager, appearance: AppearanceModel, config: TrackerConfig) -> None:
        self._tracks, self._appearance, self._config = tracks, appearance, config
        self._time_since_update_s = _MAX_UPDATE_INTERVAL_S
        self._time_since_template_s = 0.0

    def update_appearance(
        self, sampler: PatchSampler, candidate: Candidate, box: Box, elapsed_s: float
    ) -> None:
        config, tracks = self._config, self._tracks
        self._time_since_update_s += elapsed_s
        self._time_since_template_s += elapsed_s
        period_s = (
            config.changing_update_period_s
            if candidate.detection_llr < _MAX_CHANGING_LLR and tracks.is_target_fast
            else config.update_period_s
        )
        if self._time_since_update_s < period_s or not config.use_model_update:
            return
        probability = tracks.match_probability * tracks.identity_probability
        is_moving = tracks.target.motion.is_moving
        if (
            probability > config.min_update_probability
            and self._is_reliable(candidate)
            and not tracks.is_overlapped(box, _MAX_FRONT_IOU, _MAX_BACK_IOU)
        ):
            interval_s = min(self._time_since_update_s, _MAX_UPDATE_INTERVAL_S)
            self._time_since_update_s = 0.0
            self._appearance.update_models(candidate, box, self._select_negatives(box), interval_s)
            weight = compute_ema_weight(interval_s, config.statistics_time_constant_s)
            self._appearance.update_means(candidate, weight, is_moving)
            if self._time_since_template_s >= 1.5 * period_s:
                self._appearance.generator.template.update_model(
                    sampler, box, min(self._time_since_template_s, 2 * config.update_period_s)
                )
                self._time_since_template_s = 0.0
        elif probability > _MIN_ADAPTATION_PROBABILITY and self._time_since_update_s > _ADAPTATION_DELAY_S:
            weight = compute_ema_weight(elapsed_s, _ADAPTATION_TIME_CONSTANT_S)
            self._appearance.update_means(candidate, weight, is_moving)

    def _is_reliable(self, candidate: Candidate) -> bool:
        if any(
            track.candidate
            and track.is_confirmed
            and track.candidate.identity_llr > candidate.identity_llr
            and track.target_log_odds > _MAX_RIVAL_LOG_ODDS
            for track in self._tracks.distractors
        ):
            return False
        if self._tracks.is_target_fast and not self._tracks.statistics.is_occlusion_likely:
            return candidate.identity_llr > self._config.min_fast_update_llr
        return candidate.identity_llr > self._config.min_match_llr and candidate.has_matching_colors

    def _select_negatives(self, box: Box) -> list[Candidate]:
        """Return the hardest negatives: the most similar candidates that are certainly not the target."""
        negatives = [
            track.candidate
            for track in self._tracks.distractors
            if track.candidate
            and track.is_lookalike
            and track.target_log_odds < _MAX_NEGATIVE_LOG_ODDS
            and track.candidate.box.iou(box) < DISJOINT_IOU
        ]
        return sorted(negatives, key=lambda candidate: -candidate.identity_llr)[:_NEGATIVE_COUNT]
