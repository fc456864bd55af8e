"""The possible people around a selection, fused from the person locator, FastestDet and the tracks."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from uav_follow.detection.parameters import PeopleParameters
from uav_follow.detection.person_detector import DetectorNetwork, FastestDet, detect_in_region
from uav_follow.detection.person_locator import locate_people, stack_input_channels
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box, compute_iou, stack_boxes
from uav_follow.messages.picture import Image
from uav_follow.models.inference import has_onnx_runtime
from uav_follow.vision.patch_sampler import PatchSampler
from uav_follow.vision.tone_mapping import convert_to_bgr8

_MIN_SIZE_PX = 12.0
_CLUSTER_IOU = 0.4
# A track has been confirmed by a detector in several frames.
_TRACK_LOG_ODDS, _TRACK_SUPPORT, _TRACK_SCORE = 9.0, 8.0, 0.9
# The detector's regions grow from a multiple of the search radius to a multiple of the largest person.
_REGION_SIDE_PER_RADIUS, _REGION_SIDE_PER_SIZE, _REGION_STEP = 3.0, 3.0, 1.6
_MIN_DETECTOR_SCORE, _MAX_DETECTOR_SCORE = 0.05, 0.99
# The detector's scores are lower than the locator's for the same evidence.
_DETECTOR_LOG_ODDS_OFFSET = 2.0


class SearchArea(NamedTuple):
    """The people searched for are within `radius_px` of the center, with a longer side in the size range."""

    center_px: tuple[float, float]
    radius_px: float
    size_range_px: tuple[float, float]


class Candidates(NamedTuple):
    """One row per possible person. A support is the sum of the scores of a network's predictions."""

    boxes: Array
    log_odds: Array
    locator_supports: Array
    locator_scores: Array
    detector_supports: Array
    detector_scores: Array

    @property
    def total_log_odds(self) -> Array:
        """The log odds of the best prediction, raised by the predictions that agree with it."""
        return self.log_odds + np.log(self.locator_supports + self.detector_supports)


def load_selection_detector() -> DetectorNetwork | None:
    """Return FastestDet, or None if the model directory lacks it or ONNX Runtime is not installed."""
    path = PeopleParameters().model_path
    return _load_fastest_det(path) if path.is_file() and has_onnx_runtime() else None


@functools.cache
def _load_fastest_det(path: Path) -> DetectorNetwork:
    # A GPU's initialization would delay the first selection by seconds.
    return FastestDet(path, use_gpu=False)


def find_candidates(
    image: Image,
    earlier_image: Image | None,
    area: SearchArea,
    tracks: list[Box],
    detector: DetectorNetwork | None,
) -> Candidates:
    """`earlier_image` is the locator's reference for motion."""
    area = area._replace(size_range_px=(max(area.size_range_px[0], _MIN_SIZE_PX), area.size_range_px[1]))
    located = locate_people(stack_input_channels(image, earlier_image), *area)
    detected = _detect_around(detector, image, area) if detector else np.empty((0, 5))
    detected_log_odds = logit(np.minimum(detected[:, 4], _MAX_DETECTOR_SCORE)) + _DETECTOR_LOG_ODDS_OFFSET
    track_columns = np.tile([_TRACK_LOG_ODDS, _TRACK_SUPPORT, _TRACK_SCORE], (len(tracks), 1))
    return _fuse_predictions(
        np.vstack(
            [
                np.column_stack([located, expit(located[:, 4]), np.zeros(len(located))]),
                np.column_stack(
                    [detected[:, :4], detected_log_odds, np.zeros(len(detected)), detected[:, 4]]
                ),
                np.hstack([stack_boxes(tracks), track_columns]),
            ]
        )
    )


def _detect_around(detector: DetectorNetwork, image: Image, area: SearchArea) -> Array:
    """Return (N, 5) rows of x, y, w, h and score, from a pyramid of square regions."""
    sampler = PatchSampler(convert_to_bgr8(image))
    image_size = np.array([sampler.width, sampler.height])
    min_side_px = _REGION_SIDE_PER_RADIUS * max(area.radius_px, area.size_range_px[0])
    max_side_px = max(_REGION_SIDE_PER_SIZE * area.size_range_px[1], min_side_px)
    level_count = 1 + round(math.log(max_side_px / min_side_px, _REGION_STEP))
    rows = []
    for side_px in min_side_px * _REGION_STEP ** np.arange(level_count):
        margins_px = np.minimum(side_px, image_size) / 2
        x_px, y_px = np.clip(area.center_px, margins_px, image_size - margins_px).tolist()
        region = Box.from_center(x_px, y_px, side_px, side_px)
        rows.append(detect_in_region(detector, sampler, region, _MIN_DETECTOR_SCORE))
    return np.vstack(rows)


def _fuse_predictions(rows: Array) -> Candidates:
    """Cluster (N, 7) rows of a box, its log odds, the locator's score and the detector's."""
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    is_remaining, clusters = np.ones(len(rows), bool), []
    while is_remaining.any():
        best = int(is_remaining.argmax())
        is_member = is_remaining & (compute_iou(rows[best, :4], rows[:, :4]) > _CLUSTER_IOU)
        is_member[best] = True
        is_remaining &= ~is_member
        box = np.average(rows[is_member, :4], axis=0, weights=expit(rows[is_member, 4]) ** 2)
        supports, scores = rows[is_member, 5:].sum(axis=0), rows[is_member, 5:].max(axis=0).clip(max=1.0)
        clusters.append([*box, rows[best, 4], supports[0], scores[0], supports[1], scores[1]])
    table = np.reshape(clusters, (-1, 9))
    return Candidates(table[:, :4], *table[:, 4:].T)
