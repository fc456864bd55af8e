"""Moving-target indication: homography-compensated frame differencing, and tracking of the blobs."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array, compute_ema_weight
from uav_follow.geometry.box import (
    Box,
    compute_areas,
    compute_centers,
    compute_intersection_matrix,
    stack_boxes,
)
from uav_follow.messages.picture import Detection, Image
from uav_follow.vision.assignment import solve_assignment
from uav_follow.vision.image_registration import (
    apply_high_pass,
    estimate_coarse_motion,
    fit_homography,
    invert_homography,
    select_features,
    transform_points,
)
from uav_follow.vision.optical_flow import track_points
from uav_follow.vision.tone_mapping import SceneToneMapper

_KEYFRAME_PERIOD_S = 0.29
_KEYFRAME_COUNT = 4
# With this inlier fraction for constant camera motion, the coarse search is skipped.
_MIN_PREDICTION_INLIER_FRACTION = 0.6
_MIN_CONTRAST = 9
_NOISE_FACTOR = 3.0
_DILATION_SIZE_PX = (5, 9)
_MIN_BLOB_PIXELS = 5
_MAX_BLOB_COUNT = 60
_SAMPLE_FRACTIONS = np.linspace(0.08, 0.8, 5)
_NO_BLOBS = (np.empty((0, 4)), np.empty((0, len(_SAMPLE_FRACTIONS), 2), np.float32))
_KERNEL_3X3 = np.ones((3, 3), np.uint8)


@dataclass
class _Keyframe:
    gray: Array
    homography_to_newest: Array


class FrameChanges(NamedTuple):
    # The 3 x 3 homography from the previous frame to this one.
    homography: Array
    # (N, 4) blob boxes as x, y, w, h.
    boxes: Array
    # (N, 5, 2) sample points among each blob's changed pixels.
    samples: Array


class ChangeDetector:
    """Three-frame differencing: a pixel must differ from two keyframes, which suppresses ghosts."""

    def __init__(self, gray: Array, stamp_s: float) -> None:
        self._keyframes: list[_Keyframe] = []
        self._from_keyframe = self._homography = np.eye(3)
        self._add_keyframe(gray, stamp_s)

    def detect_changes(
        self, gray: Array, stamp_s: float, previous_gray: Array, elapsed_s: float
    ) -> FrameChanges | None:
        """Return the changed blobs, or None if registration fails, which invalidates this detector."""
        fit_to_keyframe = partial(
            fit_homography, self._keyframe_high_pass, self._features, apply_high_pass(gray)
        )
        from_keyframe = fit_to_keyframe(
            self._homography @ self._from_keyframe, _MIN_PREDICTION_INLIER_FRACTION
        )
        if from_keyframe is None:
            from_keyframe = fit_to_keyframe(
                estimate_coarse_motion(previous_gray, gray, elapsed_s) @ self._from_keyframe
            )
        if from_keyframe is None:
            return None
        self._homography, self._from_keyframe = (
            from_keyframe @ invert_homography(self._from_keyframe),
            from_keyframe,
        )
        blobs = self._extract_blobs(self._compute_change_mask(gray)) if self._intensity_bounds else _NO_BLOBS
        if stamp_s - self._keyframe_stamp_s >= _KEYFRAME_PERIOD_S:
            self._add_keyframe(gray, stamp_s)
        return FrameChanges(self._homography, *blobs)

    def _add_keyframe(self, gray: Array, stamp_s: float) -> None:
        earlier = [
            _Keyframe(keyframe.gray, self._from_keyframe @ keyframe.homography_to_newest)
            for keyframe in self._keyframes[1 - _KEYFRAME_COUNT :]
        ]
        self._keyframes = [*earlier, _Keyframe(gray, np.eye(3))]
        self._keyframe_stamp_s, self._from_keyframe = stamp_s, np.eye(3)
        self._keyframe_high_pass, self._features = apply_high_pass(gray), select_features(gray)
        self._intensity_bounds = [
            _compute_intensity_bounds(keyframe, gray) for keyframe in earlier[:1] + earlier[1:][-1:]
        ]

    def _compute_change_mask(self, gray: Array) -> Array:
        """Return a binary mask of changed pixels, in the newest keyframe's coordinates."""
        keyframe = self._keyframes[-1].gray
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpPerspective(gray, self._from_keyframe, keyframe.shape[::-1], flags=flags)
        valid_mask = _compute_valid_mask(invert_homography(self._from_keyframe), keyframe.shape)
        warped, noise = _match_exposure(warped, keyframe, valid_mask)
        excess = valid_mask
        for lower_bound, upper_bound in self._intensity_bounds:
            excess = cv2.min(
                excess, cv2.max(cv2.subtract(warped, upper_bound), cv2.subtract(lower_bound, warped))
            )
        return cv2.threshold(excess, _MIN_CONTRAST + _NOISE_FACTOR * noise, 1, cv2.THRESH_BINARY)[1]

    def _extract_blobs(self, mask: Array) -> tuple[Array, Array]:
        """Return `FrameChanges.boxes` and `FrameChanges.samples` for the largest blobs in `mask`."""
        dilated = cv2.dilate(mask, np.ones(_DILATION_SIZE_PX[::-1], np.uint8))
        contours = cv2.findContours(dilated, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        blobs = []
        for left, top, width, height in sorted(
            map(cv2.boundingRect, contours), key=lambda rect: -rect[2] * rect[3]
        )[:_MAX_BLOB_COUNT]:
            pixels = cv2.findNonZero(mask[top : top + height, left : left + width])
            if pixels is not None and len(pixels) >= _MIN_BLOB_PIXELS:
                x, y, w, h = cv2.boundingRect(pixels)
                samples = pixels.reshape(-1, 2)[(_SAMPLE_FRACTIONS * len(pixels)).astype(int)]
                blobs.append(
                    np.vstack([(x - 1, y - 1), (x + w + 1, y + h + 1), samples]) + np.array([left, top])
                )
        if not blobs:
            return _NO_BLOBS
        points = transform_points(self._from_keyframe, np.array(blobs, np.float32))
        top_left, bottom_right = points[:, 0].astype(float), points[:, 1].astype(float)
        return np.hstack([np.minimum(top_left, bottom_right), abs(bottom_right - top_left)]), points[:, 2:]


def _compute_intensity_bounds(keyframe: _Keyframe, newest: Array) -> tuple[Array, Array]:
    """Return each pixel's lower and upper background intensity, allowing 1 px of registration error."""
    warped = cv2.warpPerspective(keyframe.gray, keyframe.homography_to_newest, newest.shape[::-1])
    valid_mask = _compute_valid_mask(keyframe.homography_to_newest, newest.shape)
    warped = _match_exposure(warped, newest, valid_mask)[0]
    lower_bound, upper_bound = cv2.erode(warped, _KERNEL_3X3), cv2.dilate(warped, _KERNEL_3X3)
    return cv2.bitwise_and(lower_bound, valid_mask), cv2.bitwise_or(upper_bound, ~valid_mask)


def _compute_valid_mask(homography: Array, shape: tuple[int, ...]) -> Array:
    """Return a mask that is 255 where a frame warped by `homography` has pixels, less a 3 px border."""
    low, right, bottom = 3.0, shape[1] - 4.0, shape[0] - 4.0
    corners = transform_points(
        homography, np.array([(low, low), (right, low), (right, bottom), (low, bottom)])
    )
    return np.asarray(
        cv2.fillConvexPoly(np.zeros(shape, np.uint8), corners.clip(-3e4, 3e4).astype(np.int32), 255)
    )


def _match_exposure(gray: Array, reference: Array, valid_mask: Array) -> tuple[Array, float]:
    """Return `gray` with the gain and offset of `reference`, and the residual's semi-interquartile range."""
    sample = (slice(None, None, 12),) * 2
    is_valid = valid_mask[sample] > 0
    values, reference_values = (
        gray[sample][is_valid].astype(np.float32),
        reference[sample][is_valid].astype(np.float32),
    )
    if len(values) < 16:
        return gray, 255.0
    gain = (cv2.meanStdDev(reference_values)[1].item() + 1) / (cv2.meanStdDev(values)[1].item() + 1)
    residuals = np.sort(reference_values - gain * values)
    low, offset, high = residuals[np.array([1, 2, 3]) * len(residuals) // 4].tolist()
    return cv2.addWeighted(gray, gain, gray, 0.0, offset), (high - low) / 2


# Frames are downscaled to at most this many pixels. Lengths below are in downscaled pixels.
_MAX_PIXEL_COUNT = 640 * 512
_MIN_SIDE_PX = 64
_MAX_GAP_S = 1.0
_CONFIRMATION_S = 0.25
_TRACK_TIMEOUT_S = 0.25
_VELOCITY_TIME_CONSTANT_S = 0.35
_SHRINK_TIME_CONSTANT_S = 0.1
_MIN_SPEED_PX_S = 2.0
# A crowd can have no net velocity, so a blob of this area is a mover at any speed.
_CROWD_AREA_PX = 50 * 50
_FLOW_WINDOW_PX = 8
_MIN_GATE_PX = 3.0
_FRAGMENT_MARGIN_FRACTION = 0.6
_FRAGMENT_AREA_FRACTION = 0.2


@dataclass(eq=False)
class _BlobTrack:
    box: Box
    velocity_px_s: Array
    track_id: int
    observed_s: float = 0.0
    unobserved_s: float = 0.0

    @property
    def is_mover(self) -> bool:
        is_moving = math.hypot(*self.velocity_px_s) > _MIN_SPEED_PX_S
        return self.observed_s >= _CONFIRMATION_S and (is_moving or self.box.area > _CROWD_AREA_PX)


class MotionDetector:
    """Detects objects that move relative to the ground, from a moving camera."""

    def __init__(self) -> None:
        self._track_ids = itertools.count(1)
        self._tone_mapper = SceneToneMapper()
        self._shape: tuple[int, ...] = ()
        self._stamp_s = -math.inf
        self._gray = np.empty(0)
        self._tracks: list[_BlobTrack] = []

    def detect_movers(self, image: Image, stamp_s: float) -> tuple[Detection, ...]:
        """Return the movers in `image`, with boxes and velocities in its pixels."""
        downscale_factor = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / _MAX_PIXEL_COUNT))
        if min(image.shape[:2]) < _MIN_SIDE_PX * downscale_factor:
            return ()
        elapsed_s, self._stamp_s = stamp_s - self._stamp_s, stamp_s
        previous_gray, gray = self._gray, self._downscale_to_gray(image, downscale_factor, stamp_s)
        self._gray, change = gray, None
        if image.shape == self._shape and 0 < elapsed_s < _MAX_GAP_S:
            change = self._change_detector.detect_changes(gray, stamp_s, previous_gray, elapsed_s)
        if change is None:
            self._shape, self._tracks = image.shape, []
            self._change_detector: ChangeDetector = ChangeDetector(gray, stamp_s)
            return ()
        self._predict_tracks(change.homography, elapsed_s)
        if len(change.boxes):
            self._update_tracks(
                change.boxes, _measure_displacements_px(previous_gray, gray, change) / elapsed_s, elapsed_s
            )
        self._tracks = [
            track for track in self._tracks if track.unobserved_s <= min(_TRACK_TIMEOUT_S, track.observed_s)
        ]
        movers = [track for track in self._tracks if track.is_mover]
        detections = [
            _create_detection(track, downscale_factor, image) for track in _remove_fragments(movers)
        ]
        return tuple(detection for detection in detections if detection.box.area > 0)

    def _downscale_to_gray(self, image: Image, downscale_factor: int, stamp_s: float) -> Array:
        size = (image.shape[1] // downscale_factor, image.shape[0] // downscale_factor)
        if downscale_factor > 3:
            image = cv2.resize(image, (2 * size[0], 2 * size[1]))
        if image.ndim == 3:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        small = cv2.resize(image, size)
        tone_map = self._tone_mapper.update_tone_map(small, stamp_s)
        return np.asarray(tone_map.convert_to_uint8(small) if tone_map else small)

    def _predict_tracks(self, homography: Array, elapsed_s: float) -> None:
        if not self._tracks:
            return
        centers = np.array([track.box.center + track.velocity_px_s * elapsed_s for track in self._tracks])
        for track, (x, y) in zip(self._tracks, transform_points(homography, centers).tolist(), strict=True):
            track.box = Box.from_center(x, y, track.box.w, track.box.h)
            track.unobserved_s += elapsed_s

    def _update_tracks(self, blobs: Array, velocities_px_s: Array, elapsed_s: float) -> None:
        tracks, predicted = self._tracks, stack_boxes(track.box for track in self._tracks)
        pairs = solve_assignment(_compute_match_log_odds(predicted, blobs))
        matched_tracks = {blob: tracks[index] for index, blob in pairs.items()}
        intersections = compute_intersection_matrix(predicted, blobs)
        is_merged = intersections.sum(axis=1) > 0.5 * compute_areas(predicted)
        self._tracks = [track for index, track in enumerate(tracks) if index in pairs or not is_merged[index]]
        for index, (row, velocity_px_s) in enumerate(zip(blobs.tolist(), velocities_px_s, strict=True)):
            box, track = Box(*row), matched_tracks.get(index)
            if track is None:
                track = _BlobTrack(box, velocity_px_s, next(self._track_ids))
                self._tracks.append(track)
                # A blob that splits from a group inherits the group's age and velocity.
                if intersections[:, index].max(initial=0.0) > 0.5 * box.area:
                    group = tracks[intersections[:, index].argmax()]
                    track.observed_s, track.velocity_px_s = group.observed_s, group.velocity_px_s
                continue
            track.observed_s, track.unobserved_s = track.observed_s + elapsed_s, 0.0
            weight = max(
                compute_ema_weight(elapsed_s, _VELOCITY_TIME_CONSTANT_S),
                elapsed_s / (track.observed_s + elapsed_s),
            )
            track.velocity_px_s = track.velocity_px_s + weight * (velocity_px_s - track.velocity_px_s)
            track.box = _smooth_box(track.box, box, compute_ema_weight(elapsed_s, _SHRINK_TIME_CONSTANT_S))


def _measure_displacements_px(previous_gray: Array, gray: Array, change: FrameChanges) -> Array:
    """Return each blob's (N, 2) optical flow relative to the ground since the previous frame."""
    points = change.samples.reshape(-1, 2)
    static_points = transform_points(invert_homography(change.homography), points)
    starts, is_found = track_points(
        gray, previous_gray, points, static_points, _FLOW_WINDOW_PX, pyramid_levels=1
    )
    displacements = np.sort(
        ((static_points - starts) * is_found[:, None]).reshape(change.samples.shape), axis=1
    )
    return np.asarray(displacements[:, 1:-1].mean(axis=1))


def _compute_match_log_odds(predicted: Array, blobs: Array) -> Array:
    gates_px = (predicted[:, None, 2:] + blobs[:, 2:]) / 4 + _MIN_GATE_PX
    distances = (((compute_centers(predicted)[:, None] - compute_centers(blobs)) / gates_px) ** 2).sum(axis=2)
    return np.asarray(4.0 - distances - abs(np.log(compute_areas(predicted)[:, None] / compute_areas(blobs))))


def _smooth_box(old: Box, new: Box, weight: float) -> Box:
    """Grow immediately and shrink by `weight`, since parts of a person intermittently lack contrast."""
    left, top = (
        min(end, start + weight * (end - start)) for start, end in zip(old[:2], new[:2], strict=True)
    )
    ends = ((old.x + old.w, new.x + new.w), (old.y + old.h, new.y + new.h))
    right, bottom = (max(end, start + weight * (end - start)) for start, end in ends)
    return Box(left, top, right - left, bottom - top)


def _remove_fragments(tracks: list[_BlobTrack]) -> list[_BlobTrack]:
    """Remove small blobs next to a larger mover, which are its shadow or its feet."""
    boxes = stack_boxes(track.box for track in tracks)
    margins_px = _FRAGMENT_MARGIN_FRACTION * boxes[:, 2:].min(axis=1, keepdims=True)
    is_near = (
        compute_intersection_matrix(
            boxes, np.hstack([boxes[:, :2] - margins_px, boxes[:, 2:] + 2 * margins_px])
        )
        > 0
    )
    is_small = compute_areas(boxes)[:, None] < _FRAGMENT_AREA_FRACTION * compute_areas(boxes).clip(
        max=_CROWD_AREA_PX / 2
    )
    return list(itertools.compress(tracks, ~(is_near & is_small).any(axis=1)))


def _create_detection(track: _BlobTrack, downscale_factor: int, image: Image) -> Detection:
    box = Box(*(value * downscale_factor for value in track.box)).clip_to_image(
        image.shape[1], image.shape[0]
    )
    right, down = (track.velocity_px_s * downscale_factor).tolist()
    return Detection(box, compute_ema_weight(track.observed_s, 0.5), track.track_id, (right, down))
