"""Tracking by detection: a Kalman filter per person, with assignment by motion, size and appearance."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uav_follow.geometry.arrays import Array, compute_ema_weight, normalize_rows
from uav_follow.geometry.box import (
    compute_areas,
    compute_intersection_matrix,
    compute_iou_matrix,
    stack_boxes,
)
from uav_follow.messages.picture import Detection
from uav_follow.vision.appearance import AppearanceEncoder
from uav_follow.vision.assignment import solve_assignment
from uav_follow.vision.box_filter import BoxKalmanFilter
from uav_follow.vision.camera_motion import CameraMotion, CameraMotionEstimator
from uav_follow.vision.patch_sampler import PatchSampler

MAX_DETECTION_COUNT = 100
_MIN_SIDE_PX = 2.0
_NO_CAMERA_MOTION = CameraMotion(np.eye(2, 3), 0.0)
MIN_HIT_COUNT = 2
MAX_TRACK_AGE_S = 4.0
# How long a track without detections is still published.
_MAX_COAST_S = 0.35
_MAX_OCCLUDED_COAST_S = 0.6
# Terms of the log odds that a detection belongs to a track.
_MATCH_PRIOR_LOG_ODDS = 6.0
_IOU_WEIGHT = 1.0
_LOG_HEIGHT_STD = 0.15
_APPEARANCE_WEIGHT = 9.0
_NOMINAL_SIMILARITY = 0.75
_OCCLUSION_PENALTY = 2.0
_NEW_TRACK_PENALTY = 3.0
_MISSED_DETECTION_PENALTY = 1.0
# Track filtering.
_APPEARANCE_TIME_CONSTANT_S = 1.5
_SIZE_TIME_CONSTANT_S = 0.3
_PROCESS_NOISE_SCALE = 0.2
_MEASUREMENT_NOISE_SCALE = 1.3


@dataclass(eq=False)
class _PersonTrack:
    box_filter: BoxKalmanFilter
    score: float
    embedding: Array | None
    # 0 until the track is confirmed.
    track_id: int = 0
    hit_count: int = 1
    unobserved_s: float = 0.0
    occluded_fraction: float = 0.0


class MultiObjectTracker:
    """Assigns a persistent track ID to each detected person."""

    def __init__(self, new_track_score: float) -> None:
        self._new_track_score = new_track_score
        self._track_ids = itertools.count(1)
        self._tracks: list[_PersonTrack] = []
        self._camera_estimator: CameraMotionEstimator | None = None
        self._stamp_s = -math.inf

    @functools.cached_property
    def _encoder(self) -> AppearanceEncoder:
        return AppearanceEncoder()

    def update(
        self, detections: Sequence[Detection], sampler: PatchSampler | None, stamp_s: float
    ) -> tuple[Detection, ...]:
        """Return the confirmed tracks. If `sampler` is None, appearance and camera motion are not used."""
        elapsed_s, self._stamp_s = stamp_s - self._stamp_s, stamp_s
        if not 0 <= elapsed_s < MAX_TRACK_AGE_S:
            self._tracks, self._camera_estimator, elapsed_s = [], None, 0.0
        self._predict_tracks(sampler, elapsed_s)
        valid = [detection for detection in detections if min(detection.box[2:]) >= _MIN_SIDE_PX]
        detections = sorted(valid, key=lambda detection: -detection.score)[:MAX_DETECTION_COUNT]
        boxes = stack_boxes(detection.box for detection in detections)
        embeddings = list(self._encoder.encode_boxes(sampler, boxes)[0]) if sampler else [None] * len(boxes)
        pairs = solve_assignment(self._compute_match_log_odds(detections, boxes, embeddings, elapsed_s))
        predicted = stack_boxes(track.box_filter.box for track in self._tracks)
        covered_fractions = compute_intersection_matrix(predicted, boxes) / compute_areas(boxes)
        for index, detection_index in pairs.items():
            covered_fractions[index, detection_index] = 0.0
        is_confirmed = np.array(
            [track.track_id > 0 and track.unobserved_s < 2.0 for track in self._tracks], bool
        )
        max_overlaps = covered_fractions[is_confirmed].max(axis=0, initial=0.0).tolist()
        for track_index, index in pairs.items():
            track = self._tracks[track_index]
            self._correct_track(track, detections[index], embeddings[index], max_overlaps[index], elapsed_s)
        self._tracks = [track for track in self._tracks if self._is_alive(track, sampler, elapsed_s)]
        for index in sorted(set(range(len(detections))) - set(pairs.values())):
            if detections[index].score >= self._new_track_score and max_overlaps[index] < 0.6:
                self._tracks.append(
                    _PersonTrack(
                        BoxKalmanFilter(detections[index].box), detections[index].score, embeddings[index]
                    )
                )
        self._tracks = sorted(self._tracks, key=lambda track: track.unobserved_s)[: 2 * MAX_DETECTION_COUNT]
        return tuple(_create_detection(track) for track in self._tracks if _is_published(track))

    def _predict_tracks(self, sampler: PatchSampler | None, elapsed_s: float) -> None:
        estimator = self._camera_estimator
        camera_motion = (
            estimator.estimate_motion(sampler, elapsed_s) if estimator and sampler else _NO_CAMERA_MOTION
        )
        if sampler and not self._camera_estimator:
            self._camera_estimator = CameraMotionEstimator(sampler)
        for track in self._tracks:
            track.box_filter.predict(camera_motion, elapsed_s, _PROCESS_NOISE_SCALE)
        # Of two people on the ground, the one whose feet are lower in the image occludes the other.
        boxes = stack_boxes(track.box_filter.box for track in self._tracks)
        foot_rows = boxes[:, 1] + boxes[:, 3]
        was_observed = np.array([track.unobserved_s == 0 for track in self._tracks], bool)
        occludes = (foot_rows > foot_rows[:, None]) | ~was_observed[:, None]
        covered_areas = compute_intersection_matrix(boxes, boxes) * (
            occludes & was_observed & ~np.eye(len(boxes), dtype=bool)
        )
        for track, fraction in zip(
            self._tracks, covered_areas.max(axis=1, initial=0.0) / compute_areas(boxes), strict=True
        ):
            track.occluded_fraction = float(fraction)
            track.unobserved_s += elapsed_s

    def _compute_match_log_odds(
        self, detections: list[Detection], boxes: Array, embeddings: list[Array | None], elapsed_s: float
    ) -> Array:
        """Return the (tracks, detections) matrix of log odds that a detection belongs to a track."""
        predicted = stack_boxes(track.box_filter.box for track in self._tracks)
        log_odds = _MATCH_PRIOR_LOG_ODDS + _IOU_WEIGHT * (compute_iou_matrix(predicted, boxes) - 0.5)
        log_odds -= 2 * np.log1p((np.log(predicted[:, 3:] / boxes[:, 3]) / _LOG_HEIGHT_STD) ** 2 / 3)
        centers = [detection.box.center for detection in detections]
        for row, track in zip(log_odds, self._tracks, strict=True):
            row += [track.box_filter.compute_log_density(*center) for center in centers]
            row -= _OCCLUSION_PENALTY * track.occluded_fraction + _NEW_TRACK_PENALTY / track.hit_count
            row -= _MISSED_DETECTION_PENALTY * (track.unobserved_s > elapsed_s)
            if track.embedding is not None and embeddings and embeddings[0] is not None:
                row += _APPEARANCE_WEIGHT * (np.array(embeddings) @ track.embedding - _NOMINAL_SIMILARITY)
        return np.asarray(log_odds)

    def _correct_track(
        self,
        track: _PersonTrack,
        detection: Detection,
        embedding: Array | None,
        overlap: float,
        elapsed_s: float,
    ) -> None:
        """Fuse a detection, weighted down by `overlap`, the fraction that other tracks cover."""
        box_filter, visibility = track.box_filter, max(1.0 - 2 * overlap, 0.0)
        box_filter.correct(*detection.box.center, noise_scale=_MEASUREMENT_NOISE_SCALE * (1 + 2 * overlap))
        track.hit_count += 1
        weight = max(
            compute_ema_weight(track.unobserved_s, _SIZE_TIME_CONSTANT_S) * (0.3 + 0.7 * visibility),
            1 / track.hit_count,
        )
        box_filter.w += weight * (detection.box.w - box_filter.w)
        box_filter.h += weight * (detection.box.h - box_filter.h)
        track.score += weight * (detection.score - track.score)
        if track.embedding is None:
            track.embedding = embedding
        elif embedding is not None:
            weight = visibility * max(
                compute_ema_weight(elapsed_s, _APPEARANCE_TIME_CONSTANT_S), 1 / track.hit_count
            )
            track.embedding = normalize_rows(track.embedding + weight * (embedding - track.embedding))
        track.unobserved_s = 0.0
        is_confirmed = track.hit_count >= MIN_HIT_COUNT and track.score >= self._new_track_score
        if is_confirmed and not track.track_id:
            track.track_id = next(self._track_ids)

    @staticmethod
    def _is_alive(track: _PersonTrack, sampler: PatchSampler | None, elapsed_s: float) -> bool:
        if track.unobserved_s == 0:
            return True
        if sampler and sampler.compute_fraction_inside(track.box_filter.box) < 0.5:
            return False
        return track.track_id > 0 and track.unobserved_s <= min(
            MAX_TRACK_AGE_S, 2 * elapsed_s * track.hit_count
        )


def _is_published(track: _PersonTrack) -> bool:
    return track.track_id > 0 and track.unobserved_s <= (
        _MAX_OCCLUDED_COAST_S if track.occluded_fraction > 0.3 else _MAX_COAST_S
    )


def _create_detection(track: _PersonTrack) -> Detection:
    box_filter = track.box_filter
    return Detection(
        box_filter.box, track.score, track.track_id, (box_filter.velocity_x, box_filter.velocity_y)
    )
