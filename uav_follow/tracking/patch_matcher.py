"""Normalized cross-correlation of the target's pixels, which tracks it between two network runs."""

import cv2

from uav_follow.geometry.arrays import Array, interpolate_peak
from uav_follow.geometry.box import Box
from uav_follow.vision.patch_sampler import PatchSampler

# The box is resampled to this side, and the template leaves out its margin, which is mostly background.
_BOX_PX, _TEMPLATE_PX, _SEARCH_PX = 32, 24, 40


class PatchMatcher:
    def __init__(self, sampler: PatchSampler, box: Box) -> None:
        self._template = _sample_patch(sampler, box, _TEMPLATE_PX)

    def match_box(self, sampler: PatchSampler, prediction: Box, min_correlation: float) -> Box | None:
        """Return `prediction` moved onto the best match, or None if that is poor or at the window's edge."""
        patch = _sample_patch(sampler, prediction, _SEARCH_PX)
        correlations = cv2.matchTemplate(patch, self._template, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, (column, row) = cv2.minMaxLoc(correlations)
        last_index = _SEARCH_PX - _TEMPLATE_PX
        if correlation < min_correlation or not (0 < column < last_index and 0 < row < last_index):
            return None
        x = column + interpolate_peak(*correlations[row, column - 1 : column + 2].tolist()) - last_index / 2
        y = row + interpolate_peak(*correlations[row - 1 : row + 2, column].tolist()) - last_index / 2
        return prediction._replace(
            x=prediction.x + x * prediction.w / _BOX_PX, y=prediction.y + y * prediction.h / _BOX_PX
        )


def _sample_patch(sampler: PatchSampler, box: Box, side_px: int) -> Array:
    patch = sampler.sample_patch(box.center, (box.w / _BOX_PX, box.h / _BOX_PX), (side_px, side_px))
    return cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY)
