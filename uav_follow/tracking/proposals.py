"""Box proposals in a search window, from the correlation filter and the Siamese network."""

from typing import NamedTuple

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box, compute_centers, stack_boxes
from uav_follow.tracking.cell_features import Palette
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.dcf import CorrelationFilter, compute_spectrum
from uav_follow.tracking.search_window import SearchWindow
from uav_follow.tracking.siamese import MAX_PEAK_COUNT, NMS_IOU, SiameseResponse, SiameseTemplate, is_nested
from uav_follow.tracking.siamese_networks import SiameseNetwork
from uav_follow.vision.patch_sampler import PatchSampler

_MIN_FRACTION_INSIDE = 0.3
_MIN_SELECTION_RESPONSE = 0.2
# A peak below this fraction of the target's mean response is no proposal.
_MIN_RELATIVE_RESPONSE = 0.22
_SIZE_CORRECTION_LIMITS = (0.6, 1.6)
_LOGIT_SCALE = 2.0

# A box and the filter's response on it.
_Match = tuple[Box, float]


class Proposals(NamedTuple):
    """One window's proposals, one row each, and the window's feature spectrum."""

    boxes: Array
    responses: Array
    # NaN where the Siamese network did not cover the box.
    siamese_logits: Array
    spectrum: Array


class ProposalGenerator:
    """Holds the target's correlation filter and its Siamese template."""

    def __init__(
        self,
        network: SiameseNetwork,
        sampler: PatchSampler,
        window: SearchWindow,
        config: TrackerConfig,
    ) -> None:
        """`window` is centered on the selection."""
        self._config, box = config, window.box
        self._palette = Palette(window.get_target_codes(), window.codes)
        spectrum, mirror_spectrum = map(self._compute_spectrum, (window, window.create_mirror()))
        self._filter = CorrelationFilter(
            window.layout, spectrum, mirror_spectrum, window.to_cell_position(*box.center)
        )
        response = max(float(self._filter.compute_response(spectrum).max()), _MIN_SELECTION_RESPONSE)
        self.template, boxes = SiameseTemplate(network, sampler, box, config), stack_boxes([box])
        regressed_boxes, logits = self.template.compute_response(sampler, box).match_boxes(boxes)
        self._size_correction = compute_size_correction(box, regressed_boxes[0], config)
        self.selection = Proposals(boxes, np.array([response]), logits, spectrum)

    def propose_boxes(
        self,
        sampler: PatchSampler,
        window: SearchWindow,
        mean_response: float,
        siamese: SiameseResponse | None,
        *,
        is_occlusion_likely: bool,
    ) -> Proposals:
        """Return the filter's peaks and those of `siamese`, the network's response in the same window."""
        spectrum = self._compute_spectrum(window)
        response = self._filter.compute_response(spectrum)
        peaks = self._filter.find_peaks(response, _MIN_RELATIVE_RESPONSE * mean_response, MAX_PEAK_COUNT)
        matches = [(window.create_box(peak.column, peak.row), peak.response) for peak in peaks]
        # The network's box may span two adjacent look-alikes, which the filter's peaks separate.
        if siamese and not (is_occlusion_likely and matches):
            matches = self._add_siamese_peaks(matches, siamese, window, response)
        # The part of a box outside the frame adds nothing to the response.
        matches = [
            (box, value / max(fraction, 2 * _MIN_FRACTION_INSIDE))
            for box, value in matches
            if (fraction := sampler.compute_fraction_inside(box)) > _MIN_FRACTION_INSIDE
        ]
        boxes, logits = stack_boxes(box for box, _ in matches), np.full(len(matches), np.nan)
        if siamese and matches:
            boxes, logits = self.regress_boxes(siamese, boxes, move_centers=not is_occlusion_likely)
        return Proposals(boxes, np.array([value for _, value in matches]), logits, spectrum)

    def regress_boxes(
        self, siamese: SiameseResponse, boxes: Array, *, move_centers: bool = True
    ) -> tuple[Array, Array]:
        """Return boxes at the centers of `boxes`, and their logits.

        Each moves from the window's box size toward the network's box, as far as the network is confident.
        """
        config = self._config
        regressed_boxes, logits = siamese.match_boxes(boxes)
        is_covered = np.array([siamese.is_covering(Box(*row)) for row in boxes.tolist()])
        odds = np.exp((logits - config.min_leading_logit) / _LOGIT_SCALE)
        gains = is_covered * config.use_box_regression * odds / (1 + odds)
        boxes = blend_boxes(
            scale_boxes(boxes, siamese.box[2:] / boxes[:, 2:]),
            scale_boxes(regressed_boxes, self._size_correction),
            move_centers * gains[:, None],
            gains[:, None],
        )
        return boxes, np.where(is_covered, logits, np.nan)

    def update_filter(self, spectrum: Array, position: tuple[float, float], elapsed_s: float) -> None:
        self._filter.update_model(spectrum, position, elapsed_s)

    def _compute_spectrum(self, window: SearchWindow) -> Array:
        return compute_spectrum(window.compute_features(self._palette))

    def _add_siamese_peaks(
        self, matches: list[_Match], siamese: SiameseResponse, window: SearchWindow, response: Array
    ) -> list[_Match]:
        """A confident box of the network replaces the filter's peaks on it, such as those on body parts."""
        siamese_matches = []
        for box, logit in siamese.peaks:
            if logit > self._config.min_leading_logit:
                matches = [match for match in matches if not is_nested(match[0], box)]
            elif any(box.iou(other) > NMS_IOU for other, _ in matches):
                continue
            column, row = (max(int(value) - 1, 0) for value in window.to_cell_position(*box.center))
            siamese_matches.append(
                (box, float(response[row : row + 4, column : column + 4].max(initial=0.0)))
            )
        return siamese_matches + matches


def compute_size_correction(selection: Box, regressed_box: Array, config: TrackerConfig) -> Array:
    """Return width and height factors that carry the selection's tightness over to a network's boxes."""
    ratios = np.clip(np.divide(selection[2:], regressed_box[2:]), *_SIZE_CORRECTION_LIMITS)
    return ratios**config.selection_size_exponent


def scale_boxes(boxes: Array, factors: Array) -> Array:
    sizes = boxes[:, 2:] * factors
    return np.hstack([compute_centers(boxes) - sizes / 2, sizes])


def blend_boxes(boxes: Array, others: Array, center_gain: Array | float, size_gain: Array | float) -> Array:
    """Return `boxes` with their centers and log sizes moved toward those of `others`."""
    centers = compute_centers(boxes)
    centers = centers + center_gain * (compute_centers(others) - centers)
    sizes = boxes[:, 2:] * (others[:, 2:] / boxes[:, 2:]) ** size_gain
    return np.hstack([centers - sizes / 2, sizes])
