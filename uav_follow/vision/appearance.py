"""The appearance network: a re-identification embedding of a box's content, and a refined box."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from uav_follow.errors import InputFileError
from uav_follow.geometry.arrays import Array, normalize_rows
from uav_follow.geometry.box import compute_centers
from uav_follow.models.tracker_weights import APPEARANCE_FILE, get_weights_directory
from uav_follow.vision.patch_sampler import PatchSampler

# The network's input (width, height), and the size of the box at its center.
CROP_SIZE_PX = (32, 48)
CROP_BOX_PX = (21.0, 36.0)
# The output is the embedding, the center's offset in box sizes, and the log factors on width and height.
EMBEDDING_SIZE = 64
OUTPUT_SIZE = EMBEDDING_SIZE + 4
_MAX_BOX_OFFSET = 0.5


class AppearanceEncoder:
    """Runs the network with OpenCV, so that it needs no ONNX Runtime."""

    def __init__(self, weights_directory: Path | None = None) -> None:
        path = (weights_directory or get_weights_directory()) / APPEARANCE_FILE
        self._network = load_network(path, ((1, 3, *CROP_SIZE_PX[::-1]), (1, OUTPUT_SIZE)))

    def encode_boxes(self, sampler: PatchSampler, boxes: Array) -> tuple[Array, Array]:
        """Return unit embeddings, whose dot product is the similarity, and refinements of (N, 4) `boxes`."""
        outputs = np.empty((len(boxes), OUTPUT_SIZE), np.float32)
        for index, (x, y, w, h) in enumerate(boxes.tolist()):
            step_px = (w / CROP_BOX_PX[0], h / CROP_BOX_PX[1])
            outputs[index] = self._run_network(
                sampler.sample_patch((x + w / 2, y + h / 2), step_px, CROP_SIZE_PX)
            )
        offsets = outputs[:, EMBEDDING_SIZE:].clip(-_MAX_BOX_OFFSET, _MAX_BOX_OFFSET)
        sizes = boxes[:, 2:] * np.exp(offsets[:, 2:])
        centers = compute_centers(boxes) + offsets[:, :2] * boxes[:, 2:]
        return normalize_rows(outputs[:, :EMBEDDING_SIZE]), np.hstack([centers - sizes / 2, sizes])

    def _run_network(self, crop: Array) -> Array:
        # One crop at a time: OpenCV reallocates the network whenever the batch size changes.
        self._network.setInput(normalize_pixels(convert_to_tensor(crop)))
        return self._network.forward()[0]


def load_network(path: Path, shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None) -> Any:
    """Load an ONNX file. If its input and output `shapes` are given, one inference checks them."""
    try:
        network = cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
        if shapes:
            input_shape, output_shape = shapes
            network.setInput(np.zeros(input_shape, np.float32))
            # OpenCV 5 does not reject an input of another shape.
            found = [output.shape for output in network.forward(network.getUnconnectedOutLayersNames())]
            if output_shape not in found:
                raise InputFileError(f"{path} has outputs of shapes {found}; expected {output_shape}")
        return network
    except (OSError, cv2.error) as error:
        raise InputFileError(f"{path} is missing or was not written by `uav-follow train`") from error


def convert_to_tensor(patch: Array) -> Array:
    """Return an (H, W, 3) image as float32 of shape (1, 3, H, W)."""
    return np.array([cv2.split(patch)], np.float32)


def normalize_pixels(tensor: Any) -> Any:
    """Map a NumPy array or a torch tensor from 0 to 255 to the input range of the networks that we train."""
    return tensor / 64 - 2
