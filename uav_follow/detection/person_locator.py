"""Finds the people near a point with a small convolutional network, whose weights are part of the package.

The network sees color and a motion-compensated frame difference, on an image pyramid around the point. For
each cell of 8 pixels it predicts the log odds of a person about 36 pixels tall, and that person's box.
tools/train_person_locator.py trains it.
"""

import functools
import math
from importlib import resources

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from uav_follow.geometry.arrays import Array
from uav_follow.messages.picture import Image
from uav_follow.vision.camera_motion import CameraMotionEstimator
from uav_follow.vision.patch_sampler import PatchSampler
from uav_follow.vision.tone_mapping import convert_to_bgr8

WEIGHTS_FILE = "person_locator.npz"
# The stride of each 3 x 3 convolution with a ReLU. A linear layer follows them.
LAYER_STRIDES = (2, 2, 1, 2, 1, 1, 1)
CELL_PX = math.prod(LAYER_STRIDES)
NOMINAL_SIZE_PX = 36.0
# The network's input is the four channels, less the offsets and divided by the scale.
INPUT_OFFSETS, INPUT_SCALE = np.array((128, 128, 128, 0), np.float32), 64
# The time between the two frames of the difference.
MOTION_INTERVAL_S = 0.2
_PYRAMID_STEP = 1.45
# The network's context around the search area, in patch pixels.
_MARGIN_PX = 32
_MIN_LOG_ODDS = -1.5


def stack_input_channels(image: Image, earlier_image: Image | None) -> Image:
    """Return 8-bit blue, green, red and frame difference. Without an earlier image, the last is zero."""
    bgr = convert_to_bgr8(image)
    channels = cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
    channels[..., 3] = 0
    if earlier_image is not None and earlier_image.shape == image.shape:
        earlier = convert_to_bgr8(earlier_image)
        motion = CameraMotionEstimator(PatchSampler(earlier)).estimate_motion(
            PatchSampler(bgr), MOTION_INTERVAL_S
        )
        gray, earlier_gray = (cv2.cvtColor(each, cv2.COLOR_BGR2GRAY) for each in (bgr, earlier))
        aligned = cv2.warpAffine(
            earlier_gray, motion.matrix, gray.shape[::-1], gray.copy(), borderMode=cv2.BORDER_TRANSPARENT
        )
        channels[..., 3] = cv2.absdiff(gray, aligned)
    return channels


def locate_people(
    channels: Image, center_px: tuple[float, float], radius_px: float, size_range_px: tuple[float, float]
) -> Array:
    """Return (N, 5) rows of x, y, w, h and log odds, with several rows for each person.

    They cover the people within `radius_px` of `center_px` whose longer side is in `size_range_px`.
    """
    sampler, (min_size_px, max_size_px) = PatchSampler(channels), size_range_px
    level_count = 1 + round(math.log(max(max_size_px / min_size_px, 1), _PYRAMID_STEP))
    rows = []
    for step_px in min_size_px / NOMINAL_SIZE_PX * _PYRAMID_STEP ** np.arange(level_count):
        side_px = 2 * CELL_PX * math.ceil((radius_px / step_px + _MARGIN_PX) / CELL_PX)
        patch = sampler.sample_patch(center_px, (step_px, step_px), (side_px, side_px))
        cells = _run_network((patch - INPUT_OFFSETS) / INPUT_SCALE)
        row_indices, column_indices = np.nonzero(cells[..., 0] > _MIN_LOG_ODDS)
        outputs = cells[row_indices, column_indices].astype(float)
        centers = (np.column_stack([column_indices, row_indices]) + 0.5 + outputs[:, 1:3]) * CELL_PX
        sizes = NOMINAL_SIZE_PX * np.exp(outputs[:, 3:5])
        corners = (centers - sizes / 2 - side_px / 2) * step_px + center_px
        rows.append(np.column_stack([corners, sizes * step_px, outputs[:, 0]]))
    return np.vstack(rows)


def _run_network(activations: Array) -> Array:
    """Map (H, W, 4) inputs to (H / 8, W / 8, 5): log odds, center offset in cells, and log size."""
    *layers, (output_weights, output_biases) = _load_layers()
    for stride, (weights, biases) in zip(LAYER_STRIDES, layers, strict=True):
        padded = np.pad(activations, ((1, 1), (1, 1), (0, 0)))
        windows = sliding_window_view(padded, (3, 3, padded.shape[2]))[::stride, ::stride]
        outputs = windows.reshape(-1, len(weights)) @ weights + biases
        activations = np.maximum(outputs, 0).reshape(*windows.shape[:2], -1)
    return np.asarray(activations @ output_weights + output_biases)


@functools.cache
def _load_layers() -> list[tuple[Array, Array]]:
    """Return each layer's (inputs, outputs) weights and its biases."""
    with (resources.files("uav_follow.detection") / WEIGHTS_FILE).open("rb") as file, np.load(file) as arrays:
        matrices = [arrays[f"arr_{index}"].astype(np.float32) for index in range(len(arrays.files))]
    return [(matrix[:-1], matrix[-1]) for matrix in matrices]
