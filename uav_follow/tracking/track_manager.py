"""The tracks of the target and its distractors, associated jointly with each frame's candidates (JPDA)."""

import copy
import math

from uav_follow.geometry.arrays import clamp
from uav_follow.geometry.box import Box
from uav_follow.tracking import target_odds
from uav_follow.tracking.association import compute_association_log_odds, find_occlusions
from uav_follow.tracking.candidate import Candidate
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.distractor_statistics import DistractorStatistics
from uav_follow.tracking.track import DISJOINT_IOU, DUPLICATE_IOU, MIN_CONFIRMED_HIT_COUNT, Track
from uav_follow.vision.assignment import compute_jpda_marginals, solve_assignment
from uav_follow.vision.box_filter import BoxKalmanFilter
from uav_follow.vision.camera_motion import NO_CAMERA_MOTION, CameraMotion

_MAX_DISTRACTOR_COUNT = 16
_MAX_AGE_S, _MAX_MERGED_AGE_S, _MAX_MISSES_PER_HIT = 1.5, 3.0, 2.5
_MIN_BIRTH_LLR = -3.0
# Beyond this age and position error, in sizes, the target is only re-acquired by a switch to another track.
_MAX_COAST_S, _MAX_COAST_STD = 0.7, 0.5
# Beside a look-alike, the target is gated from candidates with lower log odds by position.
_POSITION_GATE, _GATED_LOG_ODDS = -3.0, -10.0
# The normalized innovation squared (NIS) of 95% of true measurements is below this.
_MAX_RESUMPTION_NIS = 6.0
_MIN_CONFIDENT_PROBABILITY = 0.9
# Factors on the measurement noise of a merged candidate. That of the occluded track applies to one second.
_VISIBLE_NOISE_SCALE, _OCCLUDED_NOISE_SCALE = 2.5, 4.0
_MAX_MERGE_S = 2.0
# The target is identified in front of another track within these margins of its own LLR and of the other's.
_OWN_LLR_MARGIN, _OTHER_LLR_MARGIN = 1.5, 2.0
# The process noise adapts until the NIS of good matches has this mean.
_NOMINAL_NIS, _MAX_NIS = 1.5, 12.0
_PROCESS_NOISE_SCALE_LIMITS = (0.5, 50.0)
# It rises faster at a maneuver, except beside a look-alike, to which the track may have jumped.
_MIN_MANEUVER_NIS, _MANEUVER_RATE_FACTOR = 4.0, 4.0
_INITIAL_SPEED_STD_SIZES_PER_S = 4.0


class TrackManager:
    """Call `predict_tracks` and then `update_tracks` or `continue_target` for each frame."""

    def __init__(self, selection: Candidate, config: TrackerConfig) -> None:
        self._config = config
        self.target = Track(selection)
        self.target.hit_count = MIN_CONFIRMED_HIT_COUNT
        self.distractors: list[Track] = []
        self.statistics = DistractorStatistics(selection.window.region.area / selection.box.area, config)
        # Coasts from the last confident state. An occluder drags the target's filter before it is noticed.
        self.confident_motion = copy.copy(self.target.motion)
        # Stays at the last confident box in the image, where a camera that follows the target keeps it.
        self.image_motion = BoxKalmanFilter(selection.box)
        self.time_since_confident_s = 0.0
        # The probability that the target track has a true candidate in this frame.
        self.match_probability = 1.0
        self._process_noise_scale = 1.0
        self._frame_period_s = 0.0

    @property
    def identity_probability(self) -> float:
        """The probability that no distractor track is the real target."""
        return 1.0 / (1.0 + sum(math.exp(track.target_log_odds) for track in self.distractors))

    @property
    def is_poorly_matched(self) -> bool:
        """Whether the target's track has matched so poorly for a while that it may be on clutter."""
        config = self._config
        return (
            self.time_since_confident_s > config.global_search_delay_s
            and self.target.identity_llr < config.max_clutter_llr
        )

    @property
    def coast_s(self) -> float:
        """The time from the target's last hit to the previous frame. Read it before `update_tracks`."""
        return self.target.time_since_hit_s - self._frame_period_s

    @property
    def is_target_missing(self) -> bool:
        """Whether the target has to be re-acquired."""
        return self.coast_s > self._config.global_search_delay_s

    @property
    def is_target_fast(self) -> bool:
        return self.target.motion.min_speed > self._config.min_changing_speed

    def is_overlapped(self, box: Box, max_front_iou: float, max_back_iou: float) -> bool:
        """Return whether a look-alike in front of `box`, or behind it, overlaps it by more than its limit."""
        front_y_px = box.center[1] - 0.05 * box.h
        return any(
            track.motion.box.iou(box) > (max_front_iou if track.motion.y > front_y_px else max_back_iou)
            for track in self.distractors
            if track.is_lookalike
        )

    def predict_tracks(self, camera: CameraMotion, elapsed_s: float) -> None:
        if not self._frame_period_s:
            self._initialize_velocity(camera, elapsed_s)
        self._frame_period_s = elapsed_s
        for track in (self.target, *self.distractors):
            track.motion.predict(camera, elapsed_s, self._process_noise_scale)
            track.age_s += elapsed_s
            track.time_since_hit_s += elapsed_s
            track.candidate, track.is_merged = None, False
        self.confident_motion.predict(camera, elapsed_s, self._process_noise_scale)
        self.image_motion.predict(NO_CAMERA_MOTION, elapsed_s, self._process_noise_scale)
        self.time_since_confident_s += elapsed_s

    def update_tracks(self, candidates: list[Candidate], elapsed_s: float) -> None:
        """Assign the candidates, update each distractor's odds of being the target, and prune the tracks."""
        self.match_probability = 0.0
        if candidates:
            self._assign_candidates(candidates, elapsed_s)
        candidate = self.target.candidate
        has_likely_track = any(track.target_log_odds > 0 for track in self.distractors)
        for track in self.distractors:
            if track.is_merged and self.target.is_merged:
                continue
            if candidate and track.candidate and track.candidate.box.iou(candidate.box) < DISJOINT_IOU:
                track.separate_hit_count += 1
            target_odds.update_odds(
                track, candidate, self.statistics, elapsed_s, self._config, has_likely_track=has_likely_track
            )
        if dominant := target_odds.find_dominant_track(
            self.target, self.distractors, self._config, is_crowded=self.statistics.is_crowded
        ):
            self._switch_target(dominant)
        is_confident = self._is_confident()
        if is_confident:
            self._record_confident_state()
        self.statistics.update_statistics(self.target, self.distractors, elapsed_s, is_confident=is_confident)
        alive = [
            track for track in self.distractors if track.time_since_hit_s <= _get_max_age_s(track, elapsed_s)
        ]
        self.distractors = sorted(alive, key=_get_priority, reverse=True)[:_MAX_DISTRACTOR_COUNT]

    def continue_target(self, box: Box) -> None:
        """Correct a confident target with `box`, in a frame without candidates."""
        self._adapt_process_noise(box)
        self.target.motion.correct(*box.center)
        self.target.time_since_hit_s = 0.0
        self._record_confident_state()

    def _record_confident_state(self) -> None:
        self.confident_motion, self.time_since_confident_s = copy.copy(self.target.motion), 0.0
        self.image_motion = BoxKalmanFilter(self.target.motion.box)

    def _initialize_velocity(self, camera: CameraMotion, elapsed_s: float) -> None:
        """Set a prior that covers a target at rest on the ground, and one that the camera pans to follow."""
        box = self.target.motion.box
        velocity_x, velocity_y = (
            (box.center - camera.matrix @ (*box.center, 1.0)) / (2 * elapsed_s)
        ).tolist()
        pan_speed = math.hypot(velocity_x, velocity_y) / self.target.motion.size_px
        motion = BoxKalmanFilter(box, math.hypot(_INITIAL_SPEED_STD_SIZES_PER_S, pan_speed))
        motion.velocity_x, motion.velocity_y = velocity_x, velocity_y
        self.target.motion, self.confident_motion = motion, copy.copy(motion)

    def _assign_candidates(self, candidates: list[Candidate], elapsed_s: float) -> None:
        target, tracks = self.target, [self.target, *self.distractors]
        coast_s = target.time_since_hit_s - elapsed_s
        occlusions = find_occlusions(tracks)
        position_log_odds = target_odds.compute_position_log_odds(target.motion, candidates, self.statistics)
        had_hit = coast_s < 1e-6
        log_odds = compute_association_log_odds(tracks, candidates, occlusions, had_hit)
        if self.statistics.is_occlusion_likely:
            pairs = zip(candidates, position_log_odds, strict=True)
            log_odds[0, [self._is_gated(*pair, had_hit=had_hit) for pair in pairs]] = _GATED_LOG_ODDS
        elif target.motion.is_moving and target.time_since_hit_s < 3 * elapsed_s:
            # An occluder stands still, so a poor match that keeps moving is the target changing.
            log_odds[0] += self._config.continuation_log_odds
        marginals = compute_jpda_marginals(log_odds)[0].tolist()
        if (
            coast_s > _MAX_COAST_S
            and target.motion.innovation_std_px > _MAX_COAST_STD * target.motion.size_px
        ):
            log_odds[0] = _GATED_LOG_ODDS
        assignment = solve_assignment(log_odds)
        assigned_marginal = marginals[assignment[0]] if 0 in assignment else 1.0 - sum(marginals)
        self.match_probability = min(sum(marginals), 1.0) if 0 in assignment else 0.0
        track_by_index = {index: tracks[track_index] for track_index, index in assignment.items()}
        for index, assigned_track in track_by_index.items():
            assigned_track.candidate = candidates[index]
        for front_index, back_index, _ in occlusions:
            self._merge_tracks(tracks[front_index], tracks[back_index], elapsed_s)
        for index, (candidate, marginal) in enumerate(zip(candidates, marginals, strict=True)):
            track = track_by_index.get(index)
            if track:
                self._correct_track(track, candidate, elapsed_s)
            else:
                track = self._start_distractor_track(candidate)
            # A track whose candidate was nearly assigned to the target may be the target.
            if track and track is not target and not track.is_merged and marginal > 0:
                swap_log_odds = min(
                    math.log(marginal / max(assigned_marginal, marginal)), position_log_odds[index]
                )
                track.prior_log_odds = max(track.prior_log_odds, swap_log_odds)

    def _is_gated(self, candidate: Candidate, position_log_odds: float, *, had_hit: bool) -> bool:
        """Return whether a target beside a look-alike can reach `candidate` only by a switch of tracks."""
        # After a miss the target may still be occluded, so a match beside the prediction may be a neighbor.
        motion = self.target.motion
        return position_log_odds < _POSITION_GATE or (
            not had_hit
            and (
                candidate.box.iou(motion.box) < DISJOINT_IOU
                or motion.compute_nis(*candidate.box.center) > _MAX_RESUMPTION_NIS
            )
        )

    def _start_distractor_track(self, candidate: Candidate) -> Track | None:
        target_candidate = self.target.candidate
        if candidate.detection_llr < _MIN_BIRTH_LLR or (
            target_candidate
            and (
                candidate.box.iou(target_candidate.box) > DUPLICATE_IOU
                or not self._config.use_distractor_tracks
            )
        ):
            return None
        track = target_odds.create_distractor_track(
            candidate, self.target, self.confident_motion, self.statistics
        )
        self.distractors.append(track)
        return track

    def _merge_tracks(self, first: Track, second: Track, elapsed_s: float) -> None:
        """Handle two overlapping look-alikes with one candidate, which identifies neither."""
        visible, occluded = (first, second) if first.candidate else (second, first)
        if visible.candidate is None or occluded.candidate or occluded.time_since_hit_s > _MAX_MERGE_S:
            return
        if not occluded.is_merged:
            noise_scale = _OCCLUDED_NOISE_SCALE / math.sqrt(elapsed_s)
            occluded.motion.correct(*visible.candidate.box.center, noise_scale=noise_scale)
        occluded.is_merged = True
        min_llr = max(
            self._config.min_confident_llr,
            visible.identity_llr - _OWN_LLR_MARGIN,
            occluded.identity_llr + _OTHER_LLR_MARGIN,
        )
        if visible is self.target and visible.candidate.identity_llr > min_llr:
            return
        visible.is_merged = True
        if self.target in (visible, occluded):
            target_odds.record_merge(visible if occluded is self.target else occluded)

    def _correct_track(self, track: Track, candidate: Candidate, elapsed_s: float) -> None:
        track.time_since_hit_s = 0.0
        track.hit_count += 1
        motion = track.motion
        if track.is_merged:
            motion.correct(*candidate.box.center, noise_scale=_VISIBLE_NOISE_SCALE)
            return
        if track is self.target and candidate.identity_llr > self._config.max_clutter_llr:
            self._adapt_process_noise(candidate.box)
        # A distractor takes on the network's size, or else the size at which it matches best.
        is_regressed = candidate.has_siamese_features and not self.statistics.is_occlusion_likely
        if track is not self.target and (is_regressed or candidate.detection_llr > track.detection_llr):
            motion.w, motion.h = (motion.w + candidate.box.w) / 2, (motion.h + candidate.box.h) / 2
        track.apply_candidate(candidate, elapsed_s)

    def _adapt_process_noise(self, box: Box) -> None:
        nis = min(self.target.motion.compute_nis(*box.center), _MAX_NIS)
        is_maneuver = nis > _MIN_MANEUVER_NIS and not self.statistics.is_occlusion_likely
        rate = (nis - _NOMINAL_NIS) * (_MANEUVER_RATE_FACTOR if is_maneuver else 1.0)
        scale = self._process_noise_scale * math.exp(self._frame_period_s * rate)
        self._process_noise_scale = clamp(scale, *_PROCESS_NOISE_SCALE_LIMITS)

    def _switch_target(self, track: Track) -> None:
        self.distractors.remove(track)
        if self.target.candidate:
            self.distractors.append(self.target)
        target_odds.rebase_odds(self.distractors, track)
        self.target, self.match_probability = track, 1.0

    def _is_confident(self) -> bool:
        candidate = self.target.candidate
        return (
            candidate is not None
            and not self.target.is_merged
            and candidate.identity_llr > self._config.min_confident_llr
            and candidate.has_matching_colors
            and self.identity_probability > _MIN_CONFIDENT_PROBABILITY
        )


def _get_max_age_s(track: Track, frame_period_s: float) -> float:
    limit_s = _MAX_MERGED_AGE_S if track.is_merged else _MAX_AGE_S
    return min(limit_s, _MAX_MISSES_PER_HIT * frame_period_s * track.hit_count)


def _get_priority(track: Track) -> float:
    """Return the rank for pruning, which favors similar, likely and recently seen tracks."""
    return track.detection_llr + max(track.target_log_odds + 5, 0) - 5 * track.time_since_hit_s
