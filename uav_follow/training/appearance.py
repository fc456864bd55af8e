"""Training of the appearance network: a contrastive embedding, with box regression as an auxiliary loss."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn import functional

from uav_follow.evaluation.parallel import ProgressCallback
from uav_follow.geometry.arrays import Array
from uav_follow.training.augmentation import (
    create_ellipse_mask,
    distort_colors,
    draw_angles,
    draw_color_gains,
    draw_color_styles,
    draw_nearby_box,
    paste_target,
    recolor_region,
)
from uav_follow.training.graph_builder import GraphBuilder
from uav_follow.training.onnx_module import OnnxModule
from uav_follow.training.optimization import minimize_loss, select_device, to_tensor
from uav_follow.training.sampling import CropDataset, View
from uav_follow.vision.appearance import (
    CROP_BOX_PX,
    CROP_SIZE_PX,
    EMBEDDING_SIZE,
    OUTPUT_SIZE,
    normalize_pixels,
)

# The output channels and the stride of each 3 x 3 convolution.
_LAYERS = ((16, 2), (32, 2), (48, 1), (64, 2), (64, 1), (96, 2))
# Each group of a batch has this many targets from one recording, which are each other's hard negatives.
_GROUP_SIZE = 4
_TEMPERATURE = 0.1
_BOX_LOSS_WEIGHT = 20.0
_PART_LOSS_WEIGHT = 5.0
_NEW_IDENTITY_FRACTION = 0.35
_NEW_BACKGROUND_FRACTION = 0.2
_OCCLUDED_FRACTION = 0.25
_BLUR_PX = 1.0


def create_appearance_model(random: np.random.Generator) -> onnx.ModelProto:
    """Return the network with random weights."""
    builder, (width, height) = GraphBuilder(random), CROP_SIZE_PX
    flat = builder.add_node("Flatten", builder.add_convolutions("crop", 3, _LAYERS), axis=1)
    flat_size = _LAYERS[-1][0] * width * height // math.prod(stride**2 for _, stride in _LAYERS)
    output = builder.add_layer("Gemm", flat, (OUTPUT_SIZE, flat_size), 0.01, transB=1)
    return builder.build_model({"crop": [3, height, width]}, {output: [OUTPUT_SIZE]})


def train_appearance(
    model: onnx.ModelProto,
    batches: Collection[Any],
    learning_rate: float,
    report_progress: ProgressCallback,
) -> onnx.ModelProto:
    """Train `model` on `batches` from `draw_appearance_batch`."""
    network = OnnxModule(model).to(select_device())

    def compute_loss(batch: Any) -> Any:
        crops, box_offsets, is_same_track, part_crops, part_offsets = map(to_tensor, batch)
        count = len(is_same_track)
        outputs, part_outputs = network(normalize_pixels(torch.cat([crops, part_crops])))[0].split(
            [4 * count, count]
        )
        anchors, positives, negatives = functional.normalize(outputs[:, :EMBEDDING_SIZE]).split(
            [count, count, 2 * count]
        )
        # Another view of the same track is no negative.
        similarities = anchors @ positives.T - 1e4 * is_same_track
        logits = torch.cat([similarities, anchors @ negatives.T], dim=1) / _TEMPERATURE
        contrastive_loss = functional.cross_entropy(logits, torch.arange(count, device=select_device()))
        box_errors = functional.smooth_l1_loss(
            outputs[: 2 * count, EMBEDDING_SIZE:], box_offsets[:, :4], reduction="none", beta=0.03
        )
        box_loss = (box_errors * box_offsets[:, 4:]).mean()
        part_loss = functional.smooth_l1_loss(part_outputs[:, EMBEDDING_SIZE:], part_offsets, beta=0.03)
        return contrastive_loss + _BOX_LOSS_WEIGHT * box_loss + _PART_LOSS_WEIGHT * part_loss

    minimize_loss(
        compute_loss,
        batches,
        [{"params": network.parameters(), "lr": learning_rate, "weight_decay": 0.1}],
        report_progress,
    )
    return network.export_model()


def draw_appearance_batch(dataset: CropDataset, batch_size: int, random: np.random.Generator) -> list[Array]:
    """Return 4 N crops, box offsets and weights for the first 2 N, and an (N, N) mask of shared tracks.

    The crops are anchors, positives, negatives beside the target, and the target in other clothing colors.
    The results of `_draw_part_crops` follow.
    """
    group_count = max(batch_size // _GROUP_SIZE, 1)
    recordings = np.repeat(dataset.draw_recordings(random, group_count), _GROUP_SIZE)
    count = len(recordings)
    anchors = dataset.draw_crops(random, recordings)
    positives = dataset.draw_same_track(random, anchors, random.choice([1.0, 4.0, np.inf], count))
    indices = np.concatenate([anchors, positives, positives, anchors])
    jitter = np.repeat([0.7, 1.0, 1.0, 1.0], count)[:, None] * random.uniform(0.3, 1.6, (4 * count, 1))
    shifts = jitter * random.normal(0, (0.11, 0.07), (4 * count, 2))
    angles = random.uniform(0, 2 * np.pi, count)
    directions = np.column_stack([np.cos(angles), 0.7 * np.sin(angles)])
    shifts[2 * count : 3 * count] = random.uniform(0.85, 1.7, (count, 1)) * directions
    scales = np.exp(
        jitter * (random.normal(0, 0.1, (4 * count, 1)) + random.normal(0, (0.14, 0.07), (4 * count, 2)))
    )
    mirrors = np.column_stack([random.choice([-1, 1], 4 * count), np.ones(4 * count)])
    sizes = dataset.sizes[indices]
    angles_rad = draw_angles(random, 4 * count) / 2
    view = View(indices, shifts * sizes, mirrors * scales * sizes / CROP_BOX_PX, angles_rad)
    crops, boxes = dataset.render_view(view, CROP_SIZE_PX), _project_targets(view, sizes)

    rows = count + np.flatnonzero(random.random(count) < _OCCLUDED_FRACTION)
    donors = dataset.draw_crops(random, dataset.draw_recordings(random, len(rows)))
    for row, donor in zip(rows, donors, strict=True):
        paste_target(random, dataset, crops[row], donor, draw_nearby_box(random, boxes[row], 0.5, 1.0, 1.35))
    styles = np.tile(np.repeat(draw_color_styles(random, group_count), _GROUP_SIZE, axis=0), (4, 1, 1))
    crops = distort_colors(random, crops, styles, _BLUR_PX)

    # Recoloring the upper or the lower body makes a new identity. Some anchors get one too, so that
    # the negatives cannot be recognized by the recolored region's edge.
    is_new_identity = random.random(count) < _NEW_IDENTITY_FRACTION
    is_negative_recolored = ~is_new_identity | (random.random(count) < 0.5)
    is_recolored = np.concatenate(
        [is_new_identity, is_new_identity, np.zeros(count, bool), is_negative_recolored]
    )
    gains = np.repeat(draw_color_gains(random, 2 * count).reshape(2, count, 3), 2, axis=0).reshape(-1, 3)
    part_centers = (
        boxes[:, :2] + np.tile(random.choice([-0.18, -0.18, 0.2], (count, 1)) * (0, 1), (4, 1)) * boxes[:, 2:]
    )
    for row in np.flatnonzero(is_recolored):
        mask = create_ellipse_mask(CROP_SIZE_PX, part_centers[row], (0.34, 0.2) * boxes[row, 2:])
        crops[row] = recolor_region(crops[row], gains[row], mask)
    # Recoloring the surroundings keeps the identity.
    rows = np.flatnonzero(random.random(4 * count) < _NEW_BACKGROUND_FRACTION)
    for row, gain in zip(rows, draw_color_gains(random, len(rows)), strict=True):
        mask = 1 - create_ellipse_mask(CROP_SIZE_PX, boxes[row, :2], (0.5, 0.58) * boxes[row, 2:])
        crops[row] = recolor_region(crops[row], gain, mask)
    is_recolored[rows] = True

    # A recolored region would reveal the box.
    box_offsets = np.hstack([_compute_box_offsets(boxes), ~is_recolored[:, None]])
    tracks = dataset.tracks[anchors]
    return [
        crops,
        box_offsets[: 2 * count],
        (tracks[:, None] == tracks) & ~np.eye(count, dtype=bool),
        *_draw_part_crops(dataset, count, random),
    ]


def _draw_part_crops(dataset: CropDataset, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Return crops of boxes that cover only a part of the target, and their box offsets.

    Without these, a part such as the head is a fixed point of the regression. Some crops are upside down,
    as people are in a nadir view.
    """
    indices = dataset.draw_crops(random, dataset.draw_recordings(random, count))
    scales = np.exp(random.uniform(-0.6, 0.15, (count, 1)) + random.uniform(-0.3, 0.3, (count, 2)))
    shifts = random.uniform(-0.5, 0.5, (count, 2)) * np.maximum(1 - scales, 0.15)
    mirrors = np.where(random.random((count, 2)) < (0.5, 0.3), -1, 1)
    sizes = dataset.sizes[indices]
    view = View(indices, shifts * sizes, mirrors * scales * sizes / CROP_BOX_PX, np.zeros(count))
    crops, offsets = (
        dataset.render_view(view, CROP_SIZE_PX),
        _compute_box_offsets(_project_targets(view, sizes)),
    )
    return distort_colors(random, crops, draw_color_styles(random, count), _BLUR_PX), offsets


def _project_targets(view: View, sizes: Array) -> Array:
    """Return the center and size in `view` of each crop's own target, which is at the crop's center."""
    return view.project_boxes(np.hstack([np.zeros_like(sizes), sizes]))


def _compute_box_offsets(boxes: Array) -> Array:
    """Return the regression targets of (N, 4) centers and sizes: offsets in box sizes, and log scales."""
    return np.hstack([boxes[:, :2] / CROP_BOX_PX, np.log(boxes[:, 2:] / CROP_BOX_PX)])
