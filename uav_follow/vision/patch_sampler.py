"""Resampling of small 8-bit patches from a frame, at a cost independent of the frame's size."""

import math

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image
from uav_follow.vision.tone_mapping import ToneMap

_THUMBNAIL_PIXELS = 256 * 144
# Above this many frame pixels per patch pixel, bilinear sampling aliases, so the patch is oversampled.
_ALIASING_STEP = 2.2


class PatchSampler:
    """Samples 8-bit BGR patches and a thumbnail from one frame. A 16-bit frame needs `tone_map`."""

    def __init__(self, image: Image, tone_map: ToneMap | None = None) -> None:
        self.height, self.width = image.shape[:2]
        self._image = image
        self._tone_map = tone_map
        reduction = max(1.0, math.sqrt(self.width * self.height / _THUMBNAIL_PIXELS))
        size = (max(1, round(self.width / reduction)), max(1, round(self.height / reduction)))
        self.thumbnail = self._convert_to_bgr8(cv2.resize(image, size, interpolation=cv2.INTER_LINEAR))

    def sample_patch(
        self, center: tuple[float, float], step_px: tuple[float, float], size: tuple[int, int]
    ) -> Array:
        """Return a patch of `size` (width, height) around `center`, at `step_px` frame pixels per pixel."""
        oversampling = 2 if min(step_px) > _ALIASING_STEP else 1
        width, height = size[0] * oversampling, size[1] * oversampling
        step_x, step_y = step_px[0] / oversampling, step_px[1] / oversampling
        left, top = center[0] - 0.5 - step_x * (width - 1) / 2, center[1] - 0.5 - step_y * (height - 1) / 2
        patch = cv2.warpAffine(
            self._image,
            np.array([[step_x, 0.0, left], [0.0, step_y, top]]),
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        if oversampling > 1:
            patch = cv2.resize(patch, size, interpolation=cv2.INTER_AREA)
        return self._convert_to_bgr8(patch)

    def compute_fraction_inside(self, box: Box) -> float:
        """Return the fraction of the area of `box` that lies inside the frame."""
        x, y, w, h = box
        if x >= 0 and y >= 0 and x + w <= self.width and y + h <= self.height:
            return 1.0
        return box.clip_to_image(self.width, self.height).area / box.area

    def _convert_to_bgr8(self, patch: Array) -> Array:
        if self._tone_map is not None:
            patch = self._tone_map.convert_to_uint8(patch)
        return cv2.cvtColor(patch, cv2.COLOR_GRAY2BGR) if patch.ndim == 2 else patch
