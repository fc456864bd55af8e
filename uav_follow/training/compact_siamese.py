"""The architecture and the training of the compact Siamese network, which `follow` uses."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
import torch

from uav_follow.evaluation.parallel import ProgressCallback
from uav_follow.tracking.siamese import STRIDE_PX, TEMPLATE_PX
from uav_follow.tracking.siamese_networks import COMPACT_FEATURE_COUNT, correlate_features
from uav_follow.training.graph_builder import GraphBuilder
from uav_follow.training.onnx_module import OnnxModule
from uav_follow.training.optimization import minimize_loss, select_device, to_tensor
from uav_follow.training.siamese_pairs import compute_siamese_loss
from uav_follow.vision.appearance import normalize_pixels

# The output channels and the stride of each 3 x 3 convolution.
_BACKBONE_LAYERS = ((16, 2), (32, 2), (32, 1), (48, 2), (48, 1))
_HEAD_LAYERS = ((48, 1), (48, 1))
_INITIAL_DISTANCE_PX = 32.0


def create_compact_models(random: np.random.Generator) -> list[onnx.ModelProto]:
    """Return the backbone and the head, with random weights."""
    feature_count, head_count = COMPACT_FEATURE_COUNT, _HEAD_LAYERS[-1][0]
    backbone, side = GraphBuilder(random), ["rows", "columns"]
    source = backbone.add_convolutions("image", 3, _BACKBONE_LAYERS)
    features = backbone.add_layer("Conv", source, (feature_count, _BACKBONE_LAYERS[-1][0], 1, 1), 1.0)

    # The head's input is the similarities to each template cell, and then the search window's features.
    head, input_count = GraphBuilder(random), (TEMPLATE_PX // STRIDE_PX + 1) ** 2 + feature_count
    source = head.add_layer("Conv", "cells", (head_count, input_count, 1, 1), 2.0)
    source = head.add_convolutions(head.add_node("Relu", source), head_count, _HEAD_LAYERS)
    # Like NanoTrack's, the output cells lie between the feature cells.
    classes = head.add_layer("Conv", source, (2, head_count, 2, 2), 0.01)
    log_distances = head.add_layer("Conv", source, (4, head_count, 2, 2), 0.01, np.log(_INITIAL_DISTANCE_PX))
    distances, output_side = head.add_node("Exp", log_distances), ["output_rows", "output_columns"]
    return [
        backbone.build_model({"image": [3, "height", "width"]}, {features: [feature_count, *side]}),
        head.build_model(
            {"cells": [input_count, *side]},
            {classes: [2, *output_side], distances: [4, *output_side]},
        ),
    ]


def train_compact_siamese(
    models: list[onnx.ModelProto],
    batches: Collection[Any],
    learning_rate: float,
    report_progress: ProgressCallback,
) -> list[onnx.ModelProto]:
    """Train the backbone and head `models` on `batches` from `draw_siamese_batch`."""
    backbone, head = (OnnxModule(model).to(select_device()) for model in models)

    def compute_loss(batch: Any) -> Any:
        templates, recent_weights, windows, labels = map(to_tensor, batch)
        initial, recent = backbone(normalize_pixels(templates))[0].chunk(2)
        (features,) = backbone(normalize_pixels(windows))
        similarities = correlate_features(torch.lerp(initial, recent, recent_weights), features)
        classes, distances = head(torch.cat([similarities, features], dim=1))
        return compute_siamese_loss(classes, distances, labels)

    parameters = [*backbone.parameters(), *head.parameters()]
    group = {"params": parameters, "lr": learning_rate, "weight_decay": 0.05}
    minimize_loss(compute_loss, batches, [group], report_progress)
    return [backbone.export_model(), head.export_model()]
