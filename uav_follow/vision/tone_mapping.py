"""Conversion of 16-bit images to 8 bits."""

import math

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array, compute_ema_weight
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image

_MEDIAN_TIME_CONSTANT_S = 5.0
# A fixed range would clip a thermal scene that has warmed or cooled.
_RANGE_LIFETIME_S = 60.0


def stretch_to_uint8(image: Image) -> Image:
    """Scale a 16-bit image's minimum and maximum to 0 and 255. An 8-bit image is returned as it is."""
    if image.dtype == np.uint8:
        return image
    return cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def convert_to_bgr8(image: Image) -> Image:
    """Return an 8-bit BGR version of `image`, which is `image` itself if it has that format."""
    image = stretch_to_uint8(image)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


class ToneMap:
    """A linear map from 16 to 8 bits that covers the scene and `target`, and follows the scene's median.

    Unlike a stretch of each frame, it keeps the target's brightness stable over time.
    """

    def __init__(self, image: Image, target: Box) -> None:
        rows = slice(int(target.y), math.ceil(target.y + target.h))
        columns = slice(int(target.x), math.ceil(target.x + target.w))
        low, self._median, high = _sample_percentiles(image)
        target_low, target_high = np.percentile(image[rows, columns], (2, 98))
        low, high = min(low, target_low), max(high, target_high)
        margin = 0.15 * max(high - low, 16.0)
        self._range_below_median = self._median - low + margin
        self._range = high - low + 2 * margin

    def update_median(self, image: Image, elapsed_s: float) -> None:
        """Move the map toward the median of `image`."""
        change = _sample_percentiles(image)[1] - self._median
        # A thermal camera's flat-field correction shifts all values in one frame.
        is_step = abs(change) > 0.25 * self._range
        self._median += change * (1.0 if is_step else compute_ema_weight(elapsed_s, _MEDIAN_TIME_CONSTANT_S))

    def convert_to_uint8(self, patch: Array) -> Array:
        gain = 255.0 / self._range
        offset = (self._range_below_median - self._median) * gain
        return cv2.addWeighted(patch, gain, patch, 0.0, offset, dtype=cv2.CV_8U)


class SceneToneMapper:
    """Maintains a `ToneMap` for a video's whole field of view."""

    def __init__(self) -> None:
        self._tone_map: ToneMap | None = None
        self._created_s = self._stamp_s = 0.0

    def update_tone_map(self, image: Image, stamp_s: float) -> ToneMap | None:
        """Return the map for this frame, or None if it has 8 bits."""
        if image.dtype.itemsize == 1:
            return None
        if self._tone_map is None or not self._stamp_s <= stamp_s < self._created_s + _RANGE_LIFETIME_S:
            self._tone_map = ToneMap(image, Box(0, 0, image.shape[1], image.shape[0]))
            self._created_s = stamp_s
        else:
            self._tone_map.update_median(image, stamp_s - self._stamp_s)
        self._stamp_s = stamp_s
        return self._tone_map


def _sample_percentiles(image: Image) -> list[float]:
    """Return the 1st, 50th and 99th percentiles of a coarse grid of pixels."""
    step = max(1, max(image.shape) // 48)
    values = np.sort(image[::step, ::step], axis=None)
    return [float(values[int(fraction * len(values))]) for fraction in (0.01, 0.5, 0.99)]
