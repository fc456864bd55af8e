"""Person detection with an ONNX network on overlapping tiles, so that small people are resolved."""

import abc
import math
from pathlib import Path

import numpy as np
from scipy.special import expit

from uav_follow.detection.parameters import PeopleParameters
from uav_follow.errors import InputFileError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box, compute_areas, compute_intersection_matrix, compute_iou_matrix
from uav_follow.messages.picture import Detection
from uav_follow.models.inference import ModelSession
from uav_follow.vision.patch_sampler import PatchSampler


class DetectorNetwork(abc.ABC):
    """An ONNX detector with a fixed input `size` of (width, height)."""

    def __init__(self, path: Path, *, use_gpu: bool = True) -> None:
        self._session = ModelSession(path, use_gpu=use_gpu)
        error = InputFileError(f"{path} is not a {type(self).__name__} model with a fixed input size")
        shape, *other_shapes = self._session.input_shapes
        if (
            other_shapes
            or len(shape) != 4
            or shape[:2] != (1, 3)
            or not all(type(side) is int for side in shape)
        ):
            raise error
        self.size = (shape[3], shape[2])
        if not self._is_valid_output(self._session.run(np.zeros(shape, np.float32))[0].shape):
            raise error

    @abc.abstractmethod
    def detect_people(self, tile: Array, min_score: float) -> Array:
        """Return (N, 5) rows of center x, center y, width, height and score, for a BGR tile of `size`."""

    @abc.abstractmethod
    def _is_valid_output(self, output_shape: tuple[int, ...]) -> bool:
        """Return whether `output_shape` matches this architecture."""

    def _run_inference(self, tile: Array, scale: float) -> Array:
        planes = np.ascontiguousarray(tile.transpose(2, 0, 1)).astype(np.float32)
        planes *= scale
        return np.asarray(self._session.run(planes[None])[0][0])


class FastestDet(DetectorNetwork):
    """Takes BGR in [0, 1]. Each output cell has objectness, offset, size and class scores, person first."""

    def detect_people(self, tile: Array, min_score: float) -> Array:
        cells = self._run_inference(tile, 1 / 255)
        scores = cells[0] * cells[5]
        rows, columns = np.nonzero(scores > min_score)
        _, right, down, width, height = cells[:5, rows, columns]
        x, y = (columns + np.tanh(right)) / cells.shape[2], (rows + np.tanh(down)) / cells.shape[1]
        boxes = np.column_stack([x, y, expit(width), expit(height)]) * (self.size * 2)
        return np.column_stack([boxes, scores[rows, columns]])

    def _is_valid_output(self, output_shape: tuple[int, ...]) -> bool:
        return len(output_shape) == 4 and output_shape[1] > 5


class Yolox(DetectorNetwork):
    """Takes BGR in [0, 255]. Each cell of three grids has offset, log size, objectness and class scores."""

    _STRIDES_PX = (8, 16, 32)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._cells = self._build_grid()

    def detect_people(self, tile: Array, min_score: float) -> Array:
        output = self._run_inference(tile, 1.0)
        scores = output[:, 4] * output[:, 5]
        is_person = scores > min_score
        cell_indices, strides_px = self._cells[is_person, :2], self._cells[is_person, 2:]
        boxes = np.hstack([output[is_person, :2] + cell_indices, np.exp(output[is_person, 2:4])]) * strides_px
        return np.column_stack([boxes, scores[is_person]])

    def _is_valid_output(self, output_shape: tuple[int, ...]) -> bool:
        return len(output_shape) == 3 and output_shape[1] == len(self._build_grid()) and output_shape[2] > 5

    def _build_grid(self) -> Array:
        """Return the (N, 3) column, row and stride of each output cell."""
        width, height = self.size
        return np.array(
            [
                (column, row, stride)
                for stride in self._STRIDES_PX
                for row, column in np.ndindex(height // stride, width // stride)
            ]
        )


NETWORKS: dict[str, type[FastestDet] | type[Yolox]] = {"fastestdet": FastestDet, "yolox": Yolox}


MIN_SCORE = 0.25
_TILE_OVERLAP = 0.35
# A box within this fraction of a tile's interior edge may be truncated, and is discarded.
_EDGE_MARGIN_FRACTION = 0.01
_FUSION_IOU = 0.4
_SUPPRESSION_FRACTION = 0.8


class PersonDetector:
    """Runs a network on `tile_count` tiles along the image's shorter side, and fuses the boxes."""

    def __init__(self, network: DetectorNetwork, tile_count: int) -> None:
        self._network = network
        self._tile_count = tile_count

    def detect_people(self, sampler: PatchSampler) -> tuple[Detection, ...]:
        regions = self._compute_tile_regions(sampler)
        rows = np.vstack([detect_in_region(self._network, sampler, region, MIN_SCORE) for region in regions])
        return _fuse_boxes(rows[np.argsort(-rows[:, 4], kind="stable")], sampler)

    def _compute_tile_regions(self, sampler: PatchSampler) -> list[Box]:
        """Return the tiles at two scales: `tile_count`, and a count of 1 for large people."""
        width, height = self._network.size
        regions = []
        for count in sorted({1, self._tile_count}):
            scale = min(sampler.width / width, sampler.height / height) / (
                count - _TILE_OVERLAP * (count - 1)
            )
            w, h = width * scale, height * scale
            regions += [
                Box(x, y, w, h)
                for y in _compute_tile_offsets(sampler.height, h)
                for x in _compute_tile_offsets(sampler.width, w)
            ]
        return regions


def detect_in_region(network: DetectorNetwork, sampler: PatchSampler, region: Box, min_score: float) -> Array:
    """Return (N, 5) rows of x, y, w, h and score, in image pixels. `region` has the network's aspect."""
    scale = region.w / network.size[0]
    rows = network.detect_people(sampler.sample_patch(region.center, (scale, scale), network.size), min_score)
    sizes = rows[:, 2:4] * scale
    corners = rows[:, :2] * scale - sizes / 2 + region[:2]
    region_min, region_max = np.array(region[:2]), np.add(region[:2], region[2:])
    margin_px = _EDGE_MARGIN_FRACTION * region.w
    is_truncated = (corners < region_min + margin_px) & (region_min > 1)
    is_truncated |= (corners + sizes > region_max - margin_px) & (
        region_max + 1 < (sampler.width, sampler.height)
    )
    return np.column_stack([corners, sizes, rows[:, 4]])[~is_truncated.any(axis=1)]


def create_detector(parameters: PeopleParameters) -> PersonDetector:
    if parameters.network_name == "yolox" and not parameters.model_path.is_file():
        raise InputFileError(
            f"the model {parameters.model_path} is missing; download it from the YOLOX releases"
        )
    return PersonDetector(NETWORKS[parameters.network_name](parameters.model_path), parameters.detector_tiles)


def _compute_tile_offsets(length_px: float, tile_px: float) -> list[float]:
    step_count = math.ceil((length_px - tile_px) / (tile_px * (1 - _TILE_OVERLAP)) - 0.2)
    return list(np.linspace(0, length_px - tile_px, max(step_count, length_px - tile_px > 1) + 1))


def _fuse_boxes(rows: Array, sampler: PatchSampler) -> tuple[Detection, ...]:
    """Apply weighted box fusion to `rows`, which are in descending order of score."""
    boxes, scores = rows[:, :4], rows[:, 4]
    is_remaining = np.ones(len(rows), bool)
    detections = []
    while is_remaining.any():
        best = int(is_remaining.argmax())
        box = boxes[best : best + 1]
        is_in_cluster = is_remaining & (compute_iou_matrix(box, boxes)[0] > _FUSION_IOU)
        is_in_cluster[best] = True
        is_remaining &= ~is_in_cluster & (
            compute_intersection_matrix(box, boxes)[0]
            < _SUPPRESSION_FRACTION * np.minimum(compute_areas(boxes), compute_areas(box))
        )
        mean = np.average(boxes[is_in_cluster], axis=0, weights=scores[is_in_cluster] ** 4)
        detections.append(
            Detection(Box(*mean.tolist()).clip_to_image(sampler.width, sampler.height), float(scores[best]))
        )
    return tuple(detection for detection in detections if detection.box.area > 0)
