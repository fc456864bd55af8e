"""Converts an operator's tap or hand-drawn box to the box of the person meant, or rejects it."""

from collections.abc import Iterable

import numpy as np

from uav_follow.detection.person_detector import DetectorNetwork
from uav_follow.detection.person_locator import MOTION_INTERVAL_S
from uav_follow.detection.point_selection import check_point, estimate_box_at_point, propagate_detections
from uav_follow.detection.selection_candidates import (
    Candidates,
    SearchArea,
    find_candidates,
    load_selection_detector,
)
from uav_follow.detection.tap_ranking import MAX_RANKED_LOG_ODDS, choose_candidate, compute_tap_features
from uav_follow.errors import MessageError
from uav_follow.geometry.arrays import Array, clamp
from uav_follow.geometry.box import (
    Box,
    compute_centers,
    compute_iou,
    compute_point_distances,
    stack_boxes,
)
from uav_follow.messages.picture import Detection, DetectionArray, PersonTracks
from uav_follow.vision.frame_buffer import FrameBuffer

# The outcome codes of SelectTarget.srv.
NO_PERSON, CORRECTED = "no_person", "corrected"

# Fractions of the image's longer side.
_DEFAULT_TOLERANCE_FRACTION, _MAX_TOLERANCE_FRACTION = 0.012, 0.1
# The size of the smallest person searched for, which bounds the run time.
_MIN_SIZE_PER_TOLERANCE = 0.36
_MAX_SIZE_FRACTION = 0.9
# A drawn box is evidence of a person of about its size.
_BOX_SIZE_FACTOR = 1.8
_BOX_IOU_WEIGHT, _OFFSET_WEIGHT, _MIN_BOX_LOG_ODDS = 5.0, 2.0, 3.5
_MIN_UNCORRECTED_IOU = 0.55


class NoPersonError(MessageError):
    """No person was found at a selection."""


def select_at_point(
    frame_buffer: FrameBuffer,
    x_px: float,
    y_px: float,
    stamp_s: float | None,
    detection_sets: Iterable[DetectionArray],
    tolerance_px: float = 0.0,
) -> Box:
    """Return the box of the person within `tolerance_px` of a point, or else of a detection at the point.

    `stamp_s` selects the frame, and None the newest. A `tolerance_px` of 0 selects a small default.
    """
    detection_sets = list(detection_sets)
    detected = propagate_detections(frame_buffer, stamp_s, detection_sets)
    detector = load_selection_detector()
    boxes, features = find_tap_candidates(
        frame_buffer, (x_px, y_px), stamp_s, detected.get(PersonTracks, []), tolerance_px, detector
    )
    if (index := choose_candidate(features, has_detector=detector is not None)) is not None:
        return _refine_box(frame_buffer, stamp_s, Box(*boxes[index].tolist()))
    detected_boxes = stack_boxes(box for boxes in detected.values() for box in boxes)
    if not compute_point_distances(detected_boxes, np.array([[x_px, y_px]])).all():
        return estimate_box_at_point(frame_buffer, x_px, y_px, stamp_s, detection_sets)
    raise NoPersonError(f"no person near {x_px:.0f},{y_px:.0f}; select a box")


def find_tap_candidates(
    frame_buffer: FrameBuffer,
    point_px: tuple[float, float],
    stamp_s: float | None,
    tracks: list[Box],
    tolerance_px: float,
    detector: DetectorNetwork | None,
) -> tuple[Array, Array]:
    """Return the boxes of the possible people within reach of a tap, and their ranking features."""
    image = next(frame_buffer.iterate_from(stamp_s))[0]
    check_point(image, *point_px)
    tolerance_px = _resolve_tolerance(tolerance_px, max(image.shape[:2]))
    size_range_px = _MIN_SIZE_PER_TOLERANCE * tolerance_px, _MAX_SIZE_FRACTION * image.shape[0]
    area = SearchArea(point_px, tolerance_px, size_range_px)
    candidates = _find_candidates_in_buffer(frame_buffer, stamp_s, area, tracks, detector)
    return compute_tap_features(candidates, point_px, tolerance_px, max(image.shape[:2]))


def correct_box(
    frame_buffer: FrameBuffer,
    box: Box,
    stamp_s: float | None,
    detection_sets: Iterable[DetectionArray],
    tolerance_px: float,
) -> Box:
    """Return `box` if it fits a person, or else the box of one whom it misses by about `tolerance_px`."""
    image = next(frame_buffer.iterate_from(stamp_s))[0]
    tolerance_px, size_px = _resolve_tolerance(tolerance_px, max(image.shape[:2])), max(box.w, box.h)
    # A finger draws a box much larger than a small person.
    min_size_px = max(min(size_px / _BOX_SIZE_FACTOR, size_px - tolerance_px), size_px / 4)
    radius_px = max(min(tolerance_px, size_px), size_px / 2)
    tracks = propagate_detections(frame_buffer, stamp_s, detection_sets).get(PersonTracks, [])
    area = SearchArea(box.center, radius_px, (min_size_px, size_px * _BOX_SIZE_FACTOR))
    candidates = _find_candidates_in_buffer(frame_buffer, stamp_s, area, tracks, load_selection_detector())
    boxes, log_odds = candidates.boxes, candidates.total_log_odds
    ious = compute_iou(boxes, np.array(box))
    offsets = np.linalg.norm(compute_centers(boxes) - box.center, axis=1) / radius_px
    scores = np.where(
        offsets <= 1,
        np.minimum(log_odds, MAX_RANKED_LOG_ODDS) + _BOX_IOU_WEIGHT * ious - _OFFSET_WEIGHT * offsets**2,
        -np.inf,
    )
    if not (scores > _MIN_BOX_LOG_ODDS).any():
        raise NoPersonError("no person in or near the box; set tolerance_px to 0 to select it anyway")
    if ious[scores.argmax()] >= _MIN_UNCORRECTED_IOU:
        return box
    return _refine_box(frame_buffer, stamp_s, Box(*boxes[scores.argmax()].tolist()))


def _resolve_tolerance(tolerance_px: float, image_side_px: int) -> float:
    if not tolerance_px >= 0:
        raise MessageError(f"tolerance_px={tolerance_px:g}; expected 0 or more")
    requested_px = tolerance_px or _DEFAULT_TOLERANCE_FRACTION * image_side_px
    return max(min(requested_px, _MAX_TOLERANCE_FRACTION * image_side_px), 1.0)


def _find_candidates_in_buffer(
    frame_buffer: FrameBuffer,
    stamp_s: float | None,
    area: SearchArea,
    tracks: list[Box],
    detector: DetectorNetwork | None,
) -> Candidates:
    assert frame_buffer.newest
    image = next(frame_buffer.iterate_from(stamp_s))[0]
    earlier_s = (frame_buffer.newest.stamp_s if stamp_s is None else stamp_s) - MOTION_INTERVAL_S
    try:
        earlier_image = next(frame_buffer.iterate_from(earlier_s))[0]
    except MessageError:
        earlier_image = None
    return find_candidates(image, earlier_image, area, tracks, detector)


def _refine_box(frame_buffer: FrameBuffer, stamp_s: float | None, box: Box) -> Box:
    """Fit the box to the color edges around it, which the network's coarse cells do not resolve."""
    assert frame_buffer.newest
    height, width = frame_buffer.newest.image.shape[:2]
    prior = PersonTracks(frame_buffer.newest.stamp_s if stamp_s is None else stamp_s, (Detection(box, 1.0),))
    x_px, y_px = clamp(box.center[0], 0.0, width), clamp(box.center[1], 0.0, height)
    return estimate_box_at_point(frame_buffer, x_px, y_px, stamp_s, [prior])
