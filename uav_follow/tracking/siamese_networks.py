"""The two Siamese networks: the fine-tuned NanoTrack v3 of `follow-nano`, and the compact one of `follow`."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.models.inference import ModelSession
from uav_follow.models.tracker_weights import COMPACT_FILES, find_weights_file, load_nanotrack
from uav_follow.vision.appearance import convert_to_tensor, load_network, normalize_pixels

# It scales the cosine similarities to about the variance of the features beside them.
_SIMILARITY_GAIN = 4.0
COMPACT_FEATURE_COUNT = 48
# An input and an output shape, with which the compact network's files are checked.
_BACKBONE_SHAPES = ((1, 3, 64, 64), (1, COMPACT_FEATURE_COUNT, 8, 8))
_HEAD_SHAPES = ((1, 8 * 8 + COMPACT_FEATURE_COUNT, 8, 8), (1, 4, 7, 7))


class SiameseNetwork(Protocol):
    """A network that holds no state of a target. Its patches are 8-bit BGR images."""

    # The prefix of the classifiers that were fitted to its scores.
    name: str
    # The factor by which its patches are smaller than `TEMPLATE_PX` and `SEARCH_PX`.
    downscale: int

    def encode_template(self, patch: Array) -> Array: ...

    def match_template(self, template: Array, patch: Array) -> list[Array]:
        """Return each cell's two class scores, and its distances to the box's left, top, right and bottom."""


class NanoTrackNetwork:
    name, downscale = "siamese", 1

    def __init__(self, weights_directory: Path, build_engine: bool = False) -> None:
        graphs = load_nanotrack(weights_directory)
        self._sessions = {
            name: ModelSession(Path(f"nanotrack_{name}"), build_engine, graphs[name]) for name in graphs
        }

    def encode_template(self, patch: Array) -> Array:
        return self._sessions["template"].run(convert_to_tensor(patch))[0]

    def match_template(self, template: Array, patch: Array) -> list[Array]:
        return self._sessions["head"].run(template, *self._sessions["search"].run(convert_to_tensor(patch)))


class CompactNetwork:
    """Runs with OpenCV, so that it needs no ONNX Runtime."""

    name, downscale = "compact", 2

    def __init__(self, weights_directory: Path) -> None:
        backbone_path, head_path = (find_weights_file(weights_directory, name) for name in COMPACT_FILES)
        # Two instances, because OpenCV reallocates a network whenever its input's size changes.
        self._template_backbone = load_network(backbone_path, _BACKBONE_SHAPES)
        self._search_backbone = load_network(backbone_path)
        self._head = load_network(head_path, _HEAD_SHAPES)
        self._output_names = self._head.getUnconnectedOutLayersNames()

    def encode_template(self, patch: Array) -> Array:
        return _run_backbone(self._template_backbone, patch)

    def match_template(self, template: Array, patch: Array) -> list[Array]:
        features = _run_backbone(self._search_backbone, patch)
        self._head.setInput(np.concatenate([correlate_features(template, features), features], axis=1))
        return sorted(self._head.forward(self._output_names), key=lambda output: output.shape[1])


def correlate_features(template: Any, features: Any) -> Any:
    """Return the similarity of each search cell to each template cell, for NumPy arrays or torch tensors.

    The inputs have shape (N, channels, rows, columns), and the result has one channel per template cell.
    """
    template_units, search_units = (
        (each / ((each * each).sum(1, keepdims=True) + 1e-6) ** 0.5).reshape(*each.shape[:2], -1)
        for each in (template, features)
    )
    similarities = _SIMILARITY_GAIN * template_units.swapaxes(1, 2) @ search_units
    return similarities.reshape(len(features), -1, *features.shape[2:])


def _run_backbone(backbone: Any, patch: Array) -> Array:
    backbone.setInput(normalize_pixels(convert_to_tensor(patch)))
    return backbone.forward().copy()
