"""An example tracker plugin: template matching by normalized cross-correlation near the previous box.

Run it from the repository root:

    uav-follow evaluate DATASET --tracker examples.template_tracker:TemplateTracker csrt
"""

from collections.abc import Sequence

import cv2
import numpy as np

from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image, TrackState
from uav_follow.tracking.interface import TrackResult


class TemplateTracker:
    """A tracker is constructed once per sequence, with the arguments in `TemplateTracker(name=value)`.

    Images are BGR, or grayscale at 8 or 16 bits. Boxes are x, y, w, h in pixels. `stamp` is in seconds.
    """

    def __init__(self, min_correlation: float = 0.5) -> None:
        self._min_correlation = min_correlation

    def start(self, image: Image, box: Sequence[float], stamp: float) -> None:
        self._x, self._y, w, h = map(int, box)
        self._template = image[self._y : self._y + h, self._x : self._x + w].astype(np.float32)

    def update(self, image: Image, stamp: float) -> TrackResult:
        h, w = self._template.shape[:2]
        margin_px = max(w, h) // 2
        left, top = max(self._x - margin_px, 0), max(self._y - margin_px, 0)
        window = image[top : self._y + h + margin_px, left : self._x + w + margin_px].astype(np.float32)
        response = cv2.matchTemplate(window, self._template, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, (x, y) = cv2.minMaxLoc(response)
        if correlation < self._min_correlation:
            # Report no box rather than a wrong one, which the vehicle would follow.
            return TrackResult(None, TrackState.LOST, 0.0)
        self._x, self._y = left + x, top + y
        return TrackResult(Box(self._x, self._y, w, h), TrackState.TRACKING, correlation)
