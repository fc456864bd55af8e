"""One selected target, frame by frame: predict, search, associate, update and report."""

import dataclasses
import math

import numpy as np

from uav_follow.geometry.arrays import clamp
from uav_follow.geometry.box import Box, stack_boxes
from uav_follow.messages.picture import Image, TrackState
from uav_follow.tracking.appearance_model import AppearanceModel, SearchContext, TrackerModels
from uav_follow.tracking.candidate import Candidate
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.interface import (
    LOST,
    MIN_SELECTION_PX,
    NOMINAL_FRAME_PERIOD_S,
    TrackResult,
)
from uav_follow.tracking.model_update import ModelUpdatePolicy
from uav_follow.tracking.patch_matcher import PatchMatcher
from uav_follow.tracking.result_policy import ResultPolicy, Sample
from uav_follow.tracking.search_scheduler import SearchScheduler
from uav_follow.tracking.siamese import NMS_IOU, SiameseResponse
from uav_follow.tracking.size_filter import SizeFilter
from uav_follow.tracking.track_manager import TrackManager
from uav_follow.vision.camera_motion import NO_CAMERA_MOTION, CameraMotionEstimator
from uav_follow.vision.patch_sampler import PatchSampler
from uav_follow.vision.tone_mapping import ToneMap

# A longer gap between frames adds nothing to the prediction's uncertainty.
_MAX_FRAME_PERIOD_S = 10.0
# For this long after the last hit, the window at the prediction shows the background that the target had.
_LOCAL_TIMEOUT_S = 1.0
# While the filter leads a confident track beside a look-alike, the Siamese network runs at this period.
_CROWD_SIAMESE_PERIOD_S = 0.05
# Without a search, the network's box must overlap the prediction and have no rival. Its logit must be above
# a minimum, and near that of the last search.
_MIN_CONTINUATION_IOU, _MAX_RIVAL_LOGIT = 0.4, 0.0
_MIN_CONTINUATION_LOGIT, _MAX_LOGIT_DROP = 2.0, 3.0


class TargetState:
    """Everything that is known of one selected target."""

    def __init__(self, models: TrackerModels, config: TrackerConfig, image: Image, box: Box) -> None:
        self._config = config
        self._tone_map = None if image.dtype == np.uint8 else ToneMap(image, box)
        sampler = PatchSampler(image, self._tone_map)
        self._stamp_s, self._frame_period_s = 0.0, NOMINAL_FRAME_PERIOD_S
        self._camera = CameraMotionEstimator(sampler)
        self._appearance = AppearanceModel(models, sampler, box, config)
        self._tracks = TrackManager(self._appearance.selection, config)
        self._scheduler = SearchScheduler(self._tracks, self._appearance, config)
        self._size_filter = SizeFilter(self._tracks, config)
        self._update_policy = ModelUpdatePolicy(self._tracks, self._appearance, config)
        self._result_policy = ResultPolicy(models.classifiers, f"{models.siamese.name}_confidence", config)
        self._last_box = box
        self._template = self._appearance.generator.template
        self._time_since_search_s = self._time_since_siamese_s = 0.0
        # The last search's result, and the logit from which the network may continue it.
        self._result, self._min_continuation_logit = LOST, math.inf
        # Exists while the track is unambiguous.
        self._patch_matcher: PatchMatcher | None = None
        # The last search's candidates, which training pairs with the ground truth.
        self.candidates: list[Candidate] = []

    @property
    def confidence_samples(self) -> list[Sample]:
        return self._result_policy.samples

    def process_frame(self, image: Image, stamp_s: float) -> TrackResult:
        if stamp_s > self._stamp_s:
            self._frame_period_s = min(stamp_s - self._stamp_s, _MAX_FRAME_PERIOD_S)
        self._stamp_s, elapsed_s = stamp_s, self._frame_period_s
        sampler = self._create_sampler(image, elapsed_s)
        self._predict_tracks(sampler, elapsed_s)
        self._time_since_search_s += elapsed_s
        self._time_since_siamese_s += elapsed_s
        if box := self._match_patch(sampler, elapsed_s):
            return self._continue_track(sampler, box, elapsed_s, is_regressed=False)
        siamese = self._run_local_siamese(sampler, elapsed_s)
        if siamese and (box := self._find_unambiguous_box(siamese, elapsed_s)):
            result = self._continue_track(sampler, box, elapsed_s, is_regressed=True)
        else:
            result = self._result = self._search_frame(sampler, siamese, elapsed_s)
        is_unambiguous = self._min_continuation_logit < math.inf
        self._patch_matcher = PatchMatcher(sampler, self._last_box) if is_unambiguous else None
        return result

    def _match_patch(self, sampler: PatchSampler, elapsed_s: float) -> Box | None:
        """Return the target's box by correlation, unless the network or a search is due."""
        config = self._config
        if (
            self._patch_matcher is None
            or self._time_since_siamese_s + elapsed_s > config.max_network_interval_s
            or self._time_since_search_s + elapsed_s > config.max_search_interval_s
        ):
            return None
        return self._patch_matcher.match_box(
            sampler, self._tracks.target.motion.box, config.min_patch_correlation
        )

    def _continue_track(
        self, sampler: PatchSampler, box: Box, elapsed_s: float, *, is_regressed: bool
    ) -> TrackResult:
        """Report `box` with the last search's state and confidence."""
        self._tracks.continue_target(box)
        self._last_box = self._size_filter.update_size(box, elapsed_s, is_regressed=is_regressed)
        return dataclasses.replace(
            self._result, box=self._last_box.clip_to_image(sampler.width, sampler.height)
        )

    def _run_local_siamese(self, sampler: PatchSampler, elapsed_s: float) -> SiameseResponse | None:
        """Return the network's response at the prediction, unless that window needs only the filter."""
        tracks = self._tracks
        was_confident = tracks.time_since_confident_s <= elapsed_s
        if tracks.statistics.is_occlusion_likely and (
            tracks.target.time_since_hit_s >= _LOCAL_TIMEOUT_S
            or (was_confident and self._time_since_siamese_s < _CROWD_SIAMESE_PERIOD_S)
        ):
            return None
        self._time_since_siamese_s = 0.0
        return self._template.compute_response(
            sampler, self._scheduler.get_predicted_box(sampler), is_size_known=not tracks.is_target_missing
        )

    def _find_unambiguous_box(self, siamese: SiameseResponse, elapsed_s: float) -> Box | None:
        """Return the network's box if it may continue the track without a search."""
        (box, logit), *rivals = siamese.peaks
        if (
            self._time_since_search_s + elapsed_s > self._config.max_search_interval_s
            or logit < self._min_continuation_logit
            or box.iou(siamese.box) < _MIN_CONTINUATION_IOU
            or any(rival_logit > _MAX_RIVAL_LOGIT for _, rival_logit in rivals)
        ):
            return None
        boxes, _ = self._appearance.generator.regress_boxes(siamese, stack_boxes([box]))
        return Box(*boxes[0].tolist())

    def _search_frame(
        self, sampler: PatchSampler, siamese: SiameseResponse | None, elapsed_s: float
    ) -> TrackResult:
        """Rate and associate all candidates, and update the models."""
        tracks, interval_s, self._time_since_search_s = self._tracks, self._time_since_search_s, 0.0
        self.candidates = self._find_candidates(sampler, siamese, elapsed_s)
        tracks.update_tracks(self.candidates, interval_s)
        candidate, box = tracks.target.candidate, None
        if candidate and not tracks.target.is_merged:
            self._last_box = box = self._size_filter.update_size(
                candidate.box, elapsed_s, is_regressed=candidate.has_siamese_features
            )
            self._update_policy.update_appearance(sampler, candidate, box, interval_s)
        result = self._result_policy.create_result(tracks, sampler, box, interval_s)
        self._min_continuation_logit = math.inf
        if (
            candidate
            and result.state is TrackState.TRACKING
            and tracks.time_since_confident_s == 0
            and not tracks.statistics.is_crowded
        ):
            self._min_continuation_logit = max(
                _MIN_CONTINUATION_LOGIT, candidate.features["siamese_logit"] - _MAX_LOGIT_DROP
            )
        return result

    def _create_sampler(self, image: Image, elapsed_s: float) -> PatchSampler:
        if image.dtype == np.uint8:
            return PatchSampler(image)
        self._tone_map = self._tone_map or ToneMap(image, Box(0, 0, image.shape[1], image.shape[0]))
        self._tone_map.update_median(image, elapsed_s)
        return PatchSampler(image, self._tone_map)

    def _predict_tracks(self, sampler: PatchSampler, elapsed_s: float) -> None:
        camera = NO_CAMERA_MOTION
        if self._config.use_camera_motion:
            camera = self._camera.estimate_motion(sampler, elapsed_s)
        self._tracks.predict_tracks(camera, elapsed_s)
        self._size_filter.predict_size(elapsed_s)
        for track in (self._tracks.target, *self._tracks.distractors):
            track.motion.w = clamp(track.motion.w, MIN_SELECTION_PX, sampler.width)
            track.motion.h = clamp(track.motion.h, MIN_SELECTION_PX, sampler.height)

    def _find_candidates(
        self, sampler: PatchSampler, siamese: SiameseResponse | None, elapsed_s: float
    ) -> list[Candidate]:
        """Search this frame's windows, and return their candidates after non-maximum suppression."""
        tracks = self._tracks
        is_local = tracks.target.time_since_hit_s < _LOCAL_TIMEOUT_S
        is_crowded, is_missing = tracks.statistics.is_crowded, tracks.is_target_missing
        first_window, *other_windows = self._scheduler.select_windows(sampler, self._last_box, elapsed_s)
        context = SearchContext(
            siamese, is_local, is_crowded, tracks.statistics.is_occlusion_likely, is_missing
        )
        candidates = self._appearance.find_candidates(sampler, first_window, context)
        use_siamese = tracks.coast_s > 0 or (tracks.is_poorly_matched and not is_crowded)
        for window in other_windows:
            siamese = self._template.compute_response(sampler, window.box) if use_siamese else None
            context = context._replace(siamese=siamese, is_local=False)
            candidates += self._appearance.find_candidates(sampler, window, context)
        kept: list[Candidate] = []
        for candidate in sorted(candidates, key=lambda candidate: -candidate.detection_llr):
            if all(candidate.box.iou(other.box) < NMS_IOU for other in kept):
                kept.append(candidate)
        return kept
