"""Candidate generation with a Siamese network: its windows, its template and its response."""

import functools
from typing import Any

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array, clamp, compute_ema_weight
from uav_follow.geometry.box import Box, compute_iou_matrix
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.siamese_networks import SiameseNetwork
from uav_follow.vision.patch_sampler import PatchSampler

TEMPLATE_PX = 127
# Smaller than the 255 pixels at which the network is trained, which saves a quarter of its time.
SEARCH_PX = 223
STRIDE_PX = 16
# Beyond this fraction of the search window, the target is cut off and its score is unreliable.
_RELIABLE_FRACTION = 0.8
_MIN_PEAK_LOGIT, _MAX_LOGIT = -2.0, 10.0
# Non-maximum suppression keeps at most this many peaks of a window, which overlap by less than this IoU.
MAX_PEAK_COUNT, NMS_IOU = 6, 0.4
_NESTED_FRACTION = 0.6
# The sum of the changes in log width and log height that has no penalty.
_FREE_SIZE_CHANGE = 0.2
# The contrast of a selection with a lower standard deviation is raised, up to a mean of mid-gray.
_NOMINAL_STD, _MAX_CONTRAST_GAIN, _CONTRAST_EXPONENT, _NOMINAL_MEAN = 50.0, 3.0, 0.7, 115.0


@functools.cache
def get_cell_offsets(search_px: int) -> Array:
    """Return the (x, y) offset of each output cell from the search window's center, shape (cells, 2)."""
    side = search_px // STRIDE_PX
    return STRIDE_PX * (np.indices((side, side))[::-1].reshape(2, -1).T - (side - 1) / 2)


def compute_window_step(w: Any, h: Any) -> tuple[Any, Any]:
    """Return the frame pixels per network pixel along x and y for a box of size `w`, `h` (or arrays of them).

    The scale is anisotropic: it takes the square root of the aspect ratio, so that a standing person covers
    enough cells to be separated from a neighbor.
    """
    stretch = (h / w) ** 0.25
    context = (w * stretch + h / stretch) / 2
    step = ((w * stretch + context) * (h / stretch + context)) ** 0.5 / TEMPLATE_PX
    return step / stretch, step * stretch


def is_nested(first: Box, second: Box) -> bool:
    """Return whether most of the smaller box lies inside the other."""
    return first.compute_intersection_area(second) > _NESTED_FRACTION * min(first.area, second.area)


class SiameseResponse:
    """The network's box and logit for each cell of the search window around `box`."""

    def __init__(self, box: Box, region: Box, boxes: Array, logits: Array) -> None:
        self.box, self._region, self._boxes, self._logits = box, region, boxes, logits

    def is_covering(self, box: Box) -> bool:
        x, y = box.center
        return 0 <= x - self._region.x <= self._region.w and 0 <= y - self._region.y <= self._region.h

    @functools.cached_property
    def peaks(self) -> list[tuple[Box, float]]:
        """The boxes that non-maximum suppression keeps and their logits, best first. Never empty."""
        is_kept = self._logits >= min(_MIN_PEAK_LOGIT, self._logits.max())
        boxes, logits = self._boxes[is_kept].tolist(), self._logits[is_kept]
        indices = np.ravel(cv2.dnn.NMSBoxes(boxes, (logits + 2 * _MAX_LOGIT).tolist(), 0.0, NMS_IOU))
        peaks: list[tuple[Box, float]] = []
        for index in indices[:MAX_PEAK_COUNT]:
            box = Box(*boxes[index])
            if not any(is_nested(box, other) for other, _ in peaks):
                peaks.append((box, float(logits[index])))
        return peaks

    def match_boxes(self, boxes: Array) -> tuple[Array, Array]:
        """Return the best box (N, 4) and logit (N,) of the cells whose box overlaps each of `boxes`."""
        logits = np.where(compute_iou_matrix(boxes, self._boxes) > NMS_IOU, self._logits, -_MAX_LOGIT)
        best_logits = logits.max(axis=1)
        best_boxes = self._boxes[logits.argmax(axis=1)]
        # Box voting: the best box is averaged with those of the cells that agree with it.
        weights = compute_iou_matrix(best_boxes, self._boxes) ** 4 / (1 + np.exp(-self._logits))
        voted_boxes = weights @ self._boxes / weights.sum(axis=1, keepdims=True)
        return np.where(best_logits[:, None] > -_MAX_LOGIT, voted_boxes, boxes), best_logits


class SiameseTemplate:
    """A blend of the selection's template and a moving average of recent templates."""

    def __init__(
        self, network: SiameseNetwork, sampler: PatchSampler, box: Box, config: TrackerConfig
    ) -> None:
        self._network, self._config = network, config
        self._gain, self._offset = 1.0, 0.0
        self._gain, self._offset = _fit_contrast(self._sample_patch(sampler, box, TEMPLATE_PX))
        self._initial = self._recent = self._blend = self._encode_template(sampler, box)

    def compute_response(
        self, sampler: PatchSampler, box: Box, *, is_size_known: bool = False
    ) -> SiameseResponse:
        """Search around `box`. If `is_size_known`, boxes of another size have lower logits."""
        classes, distances = self._network.match_template(
            self._blend, self._sample_patch(sampler, box, SEARCH_PX)
        )
        step_px = np.array(compute_window_step(box.w, box.h))
        before, after = distances.reshape(2, 2, -1).transpose(0, 2, 1).clip(1.0, SEARCH_PX)
        boxes = np.hstack(
            [(get_cell_offsets(SEARCH_PX) - before) * step_px + box.center, (before + after) * step_px]
        )
        region = Box.from_center(*box.center, *(_RELIABLE_FRACTION * SEARCH_PX * step_px).tolist())
        logits = (classes[0, 1] - classes[0, 0]).ravel().clip(max=_MAX_LOGIT)
        if is_size_known and self._config.size_change_penalty:
            size_changes = np.abs(np.log(boxes[:, 2:] / box[2:])).sum(axis=1)
            logits -= self._config.size_change_penalty * np.maximum(size_changes - _FREE_SIZE_CHANGE, 0.0)
        return SiameseResponse(box, region, boxes, logits.clip(min=-_MAX_LOGIT))

    def update_model(self, sampler: PatchSampler, box: Box, elapsed_s: float) -> None:
        weight = compute_ema_weight(elapsed_s, self._config.template_time_constant_s)
        self._recent = self._recent + weight * (self._encode_template(sampler, box) - self._recent)
        self._blend = self._initial + self._config.recent_template_weight * (self._recent - self._initial)

    def _encode_template(self, sampler: PatchSampler, box: Box) -> Array:
        return self._network.encode_template(self._sample_patch(sampler, box, TEMPLATE_PX))

    def _sample_patch(self, sampler: PatchSampler, box: Box, side_px: int) -> Array:
        downscale, (step_x, step_y) = self._network.downscale, compute_window_step(box.w, box.h)
        side_px //= downscale
        patch = sampler.sample_patch(box.center, (downscale * step_x, downscale * step_y), (side_px, side_px))
        return patch if self._gain == 1 else cv2.addWeighted(patch, self._gain, patch, 0.0, self._offset)


def _fit_contrast(patch: Array) -> tuple[float, float]:
    """Return the gain and the offset that make a dark or hazy `patch` more like the training data."""
    mean = float(patch.mean())
    gain = clamp(_NOMINAL_STD / max(float(patch.std()), 1.0), 1.0, _MAX_CONTRAST_GAIN) ** _CONTRAST_EXPONENT
    return gain, min(max(mean, _NOMINAL_MEAN) - gain * mean, 0.0)
