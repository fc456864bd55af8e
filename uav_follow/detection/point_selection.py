"""Estimation of a person's bounding box from one selected point.

At each scale, the colors near the point are contrasted with those to its left and right. A linear model
scores every candidate box that contains the point, and the best candidates are fused. A track or a mover at
the point acts as a prior.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from uav_follow.errors import InputError, MessageError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import (
    Box,
    compute_areas,
    compute_centers,
    compute_intersection_matrix,
    compute_iou_matrix,
)
from uav_follow.messages.picture import DetectionArray, Image, MotionDetections, PersonTracks
from uav_follow.tracking.cell_features import compute_color_codes, get_code_colors
from uav_follow.vision.camera_motion import CameraMotionEstimator
from uav_follow.vision.frame_buffer import FrameBuffer
from uav_follow.vision.patch_sampler import PatchSampler
from uav_follow.vision.tone_mapping import SceneToneMapper

_MIN_HEIGHT_PX = 9.0
_MAX_HEIGHT_FRACTION = 0.8
_SCALE_STEP = 1.45
# The prior on a person's height, as a fraction of the image's, and on their width / height.
_NOMINAL_HEIGHT_FRACTION, _NOMINAL_ASPECT = 0.12, 0.38
# In cells of a square patch that is centered on the point.
_PATCH_SIDE, _NOMINAL_BOX_HEIGHT, _STRIP_WIDTH = 56, 24, 3
_BOX_HEIGHTS, _BOX_WIDTHS = (21, 24, 27), (6, 8, 10, 12, 15, 19, 26)
_CENTER_SAMPLES, _FLANK_SAMPLES = np.s_[17:40:2, 25:32:2], np.s_[1::4, [1, 5, 9, 13, 41, 45, 49, 53]]
_COLOR_BANDWIDTH = 10.0
_FLANK_WEIGHT = 2.0
_RARE_DENSITY = 0.02
_EDGE_MAGNITUDE_OFFSET = 20.0
_TOP_CANDIDATE_COUNT = 200
_CLUSTER_IOU = 0.5

# The coefficients of a candidate box's log odds, in the row order of `compute_candidate_features`, from a
# logistic regression on labeled boxes. A strip group is left, right, top and bottom outside the box, then the
# same inside it. tools/fit_point_selection.py fits them on simulated scenes.
FEATURE_WEIGHTS = {
    "edge_strips": (-1.0, -1.0, -2.0, -1.5, 0.0, 0.0, 3.6, 2.4),
    "weaker_side_edge": (4.6,),
    "foreground_min_band": (4.7,),
    "foreground_strips": (-3.0, -3.0, -1.0, -7.5, 0.7, 0.7, -2.3, -2.8),
    "rarity_min_band": (4.6,),
    "rarity_strips": (-7.2, -7.2, -8.3, -9.6, 0.6, 0.6, 0.1, 6.3),
    "squared_center_offset": (-27.5, -21.4),
    "squared_log_aspect_error": (-2.4,),
    "squared_log_height_error": (-0.2,),
    "track_iou": (15.0,),
    "mover_iou": (4.7,),
    "fraction_inside_mover": (4.2,),
}
_WEIGHTS = np.concatenate(list(FEATURE_WEIGHTS.values()))
# Detections from a frame that is further than this from the selected frame are ignored.
_MAX_DETECTION_AGE_S = 0.5
# The maximum offset of the point from the center of a detection, as a fraction of its width and height.
_MAX_POINT_OFFSET = 0.6


def estimate_box_at_point(
    frame_buffer: FrameBuffer,
    x_px: float,
    y_px: float,
    stamp_s: float | None,
    detection_sets: Iterable[DetectionArray],
) -> Box:
    """Return the box of the person at a point in the frame of `stamp_s`, or in the newest frame if None.

    `detection_sets` holds any tracks and movers from about that time.
    """
    boxes, features = compute_candidate_features(frame_buffer, x_px, y_px, stamp_s, detection_sets)
    return fuse_candidates(boxes, _WEIGHTS @ features)


def compute_candidate_features(
    frame_buffer: FrameBuffer,
    x_px: float,
    y_px: float,
    stamp_s: float | None,
    detection_sets: Iterable[DetectionArray],
) -> tuple[Array, Array]:
    """Return the (N, 4) candidate boxes that contain the point, and their (weight count, N) features."""
    image = next(frame_buffer.iterate_from(stamp_s))[0]
    check_point(image, x_px, y_px)
    sampler = PatchSampler(image, SceneToneMapper().update_tone_map(image, 0.0))
    priors = {
        detection_type: _find_nearest_box(detected, x_px, y_px)
        for detection_type, detected in propagate_detections(frame_buffer, stamp_s, detection_sets).items()
    }
    scale_count = 1 + int(
        math.log(max(_MAX_HEIGHT_FRACTION * sampler.height / _MIN_HEIGHT_PX, 1), _SCALE_STEP)
    )
    cell_sizes_px = _MIN_HEIGHT_PX / _NOMINAL_BOX_HEIGHT * _SCALE_STEP ** np.arange(scale_count)
    boxes = np.vstack([_build_candidate_boxes() * size + (x_px, y_px, 0, 0) for size in cell_sizes_px])
    patches = (
        sampler.sample_patch((x_px, y_px), (size, size), (_PATCH_SIDE, _PATCH_SIDE)) for size in cell_sizes_px
    )
    features = [
        np.hstack([_compute_appearance_features(patch) for patch in patches]),
        ((compute_centers(boxes) - (x_px, y_px)) / boxes[:, 2:]).T ** 2,
        np.log(boxes[:, 2] / boxes[:, 3] / _NOMINAL_ASPECT) ** 2,
        np.log(boxes[:, 3] / sampler.height / _NOMINAL_HEIGHT_FRACTION) ** 2,
        _compute_prior_features(boxes, priors.get(PersonTracks), priors.get(MotionDetections)),
    ]
    return boxes, np.vstack(features)


def check_point(image: Image, x_px: float, y_px: float) -> None:
    height, width = image.shape[:2]
    if not (0 <= x_px <= width and 0 <= y_px <= height):
        raise MessageError(f"the point {x_px:.0f},{y_px:.0f} is outside the {width} x {height} image")


def propagate_detections(
    frame_buffer: FrameBuffer, stamp_s: float | None, detection_sets: Iterable[DetectionArray]
) -> dict[type, list[Box]]:
    """Return the boxes of each set in the frame of `stamp_s`, by its type, unless its own frame is gone."""
    image = next(frame_buffer.iterate_from(stamp_s))[0]
    assert frame_buffer.newest
    selected_s = frame_buffer.newest.stamp_s if stamp_s is None else stamp_s
    tone_map = SceneToneMapper().update_tone_map(image, selected_s)
    sampler = PatchSampler(image, tone_map)
    boxes_by_type: dict[type, list[Box]] = {}
    for detections in detection_sets:
        with contextlib.suppress(InputError):
            source = PatchSampler(next(frame_buffer.iterate_from(detections.stamp_s))[0], tone_map)
            elapsed_s = selected_s - detections.stamp_s
            boxes_by_type[type(detections)] = list(_propagate_boxes(detections, source, sampler, elapsed_s))
    return boxes_by_type


def _compute_prior_features(boxes: Array, track: Box | None, mover: Box | None) -> Array:
    """Return (3, N) overlaps. They are only priors: a track may span two people, and a mover has a shadow."""
    features = np.zeros((3, len(boxes)))
    if track:
        features[0] = compute_iou_matrix(np.array([track]), boxes)[0]
    elif mover:
        features[1] = compute_iou_matrix(np.array([mover]), boxes)[0]
        features[2] = compute_intersection_matrix(np.array([mover]), boxes)[0] / compute_areas(boxes)
    return features


def fuse_candidates(boxes: Array, log_odds: Array) -> Box:
    """Return the odds-weighted mean of the top candidates in the cluster that has the most weight."""
    best = np.argsort(-log_odds)[:_TOP_CANDIDATE_COUNT]
    boxes, odds = boxes[best], np.exp(log_odds[best] - log_odds[best[0]])
    ious = compute_iou_matrix(boxes, boxes)
    is_in_cluster = ious[(ious @ odds).argmax()] > _CLUSTER_IOU
    return Box(*np.average(boxes, axis=0, weights=odds * is_in_cluster).tolist())


def _compute_appearance_features(patch: Array) -> Array:
    """Return the (27, N) edge and color features of each candidate box in `patch`."""
    colors = get_code_colors()[compute_color_codes(patch)]
    gradients = [cv2.Sobel(cv2.GaussianBlur(colors, (3, 3), 0), -1, *axis) for axis in ((1, 0), (0, 1))]
    edges = np.log(
        _compute_region_means(np.linalg.norm(np.dstack(gradients), axis=2), _build_box_regions()[4:])
        + _EDGE_MAGNITUDE_OFFSET
    )
    features = [edges, edges[4:6].min(axis=0)]
    center_density, flank_density = (
        _estimate_color_density(colors, colors[_CENTER_SAMPLES]),
        _estimate_color_density(colors, colors[_FLANK_SAMPLES]),
    )
    foreground = center_density / (center_density + _FLANK_WEIGHT * flank_density)
    # Trousers differ from a shirt that fills the center, but their color is also rare in the flanks.
    rarity = _RARE_DENSITY / (_RARE_DENSITY + flank_density)
    for likelihood in (foreground, rarity):
        means = _compute_region_means(likelihood, _build_box_regions())
        features += [means[:4].min(axis=0), means[4:]]
    return np.vstack(features)


def _estimate_color_density(colors: Array, samples: Array) -> Array:
    """Return each cell's kernel density estimate under the colors in `samples`."""
    squared_distances = cdist(colors.reshape(-1, 3), samples.reshape(-1, 3), "sqeuclidean").astype(np.float32)
    return np.asarray(
        np.square(1 / (1 + squared_distances / (2 * _COLOR_BANDWIDTH**2))).mean(axis=1)
    ).reshape(_PATCH_SIDE, _PATCH_SIDE)


def _compute_region_means(values: Array, regions: Array) -> Array:
    integral = cv2.integral(values)
    left, top, right, bottom = regions.transpose(1, 0, 2)
    total = integral[bottom, right] - integral[bottom, left] - integral[top, right] + integral[top, left]
    return np.asarray(total / ((right - left) * (bottom - top)))


@functools.cache
def _build_candidate_boxes() -> Array:
    """Return the (N, 4) boxes that contain the point, in cells relative to it."""
    return np.array(
        [
            (x, y, w, h)
            for w, h in itertools.product(_BOX_WIDTHS, _BOX_HEIGHTS)
            for x in range(1 - w, 0, 1 + w // 10)
            for y in range(2 - h, -1, 2)
        ]
    )


@functools.cache
def _build_box_regions() -> Array:
    """Return (12, 4, N) region edges: four central bands, four strips outside each box, and four inside."""
    left, top, w, h = (_build_candidate_boxes() + np.array([_PATCH_SIDE // 2, _PATCH_SIDE // 2, 0, 0])).T
    right, bottom = left + w, top + h
    bands = [
        (left + w // 4, top + h * band // 4, right - w // 4, top + h * (band + 1) // 4) for band in range(4)
    ]

    def build_strips(start: int, end: int) -> list[tuple[Array, ...]]:
        return [
            (left + start, top, left + end, bottom),
            (right - end, top, right - start, bottom),
            (left, top + start, right, top + end),
            (left, bottom - end, right, bottom - start),
        ]

    return np.array(bands + build_strips(-_STRIP_WIDTH, 0) + build_strips(0, _STRIP_WIDTH))


def _propagate_boxes(
    detections: DetectionArray, source: PatchSampler, selected: PatchSampler, elapsed_s: float
) -> Iterator[Box]:
    """Yield the detections' boxes in the selected frame, moved by their velocity and by camera motion."""
    if abs(elapsed_s) > _MAX_DETECTION_AGE_S:
        return
    camera_motion = CameraMotionEstimator(source).estimate_motion(selected, abs(elapsed_s))
    for detection in detections.detections:
        box, (right_px_s, down_px_s) = detection.box, detection.velocity_px_s
        x, y = camera_motion.matrix @ (
            box.center[0] + right_px_s * elapsed_s,
            box.center[1] + down_px_s * elapsed_s,
            1,
        )
        if box.area > 0:
            yield Box.from_center(
                float(x),
                float(y),
                box.w * camera_motion.size_factors[0],
                box.h * camera_motion.size_factors[1],
            )


def _find_nearest_box(boxes: Iterable[Box], x_px: float, y_px: float) -> Box | None:
    """Return the box around the point whose center is nearest to it, or None."""

    def compute_offsets(box: Box) -> tuple[float, float]:
        return abs(box.center[0] - x_px) / box.w, abs(box.center[1] - y_px) / box.h

    nearby = [box for box in boxes if all(offset <= _MAX_POINT_OFFSET for offset in compute_offsets(box))]
    return min(nearby, key=lambda box: math.hypot(*compute_offsets(box)), default=None)
