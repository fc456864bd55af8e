"""Fine-tuning of NanoTrack v3 with distractors as negatives, and its export as a weight difference."""

import copy
import io
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from uav_follow.evaluation.parallel import ProgressCallback
from uav_follow.geometry.arrays import Array
from uav_follow.models.tracker_weights import NANOTRACK_GRAPHS, read_published_nanotrack
from uav_follow.tracking.siamese import SEARCH_PX, STRIDE_PX, TEMPLATE_PX
from uav_follow.training.onnx_module import OnnxModule
from uav_follow.training.optimization import minimize_loss, select_device, to_tensor
from uav_follow.training.siamese_pairs import TRAINING_SEARCH_PX, compute_siamese_loss

# The early layers hold generic features and take most of the time of a backward pass.
_FROZEN_CONVOLUTION_COUNT = 9


def train_nanotrack(
    models: list[onnx.ModelProto],
    batches: Collection[Any],
    learning_rate: float,
    report_progress: ProgressCallback,
) -> list[onnx.ModelProto]:
    """Fine-tune the backbone and head `models` on `batches` from `draw_siamese_batch`."""
    backbone, head = (
        OnnxModule(_resize_model(model, TRAINING_SEARCH_PX)).to(select_device()) for model in models
    )
    backbone.freeze_layers(_FROZEN_CONVOLUTION_COUNT)

    def compute_loss(batch: Any) -> Any:
        templates, recent_weights, windows, labels = map(to_tensor, batch)
        initial, recent = backbone(templates)[0].chunk(2)
        classes, distances = head(torch.lerp(initial, recent, recent_weights), backbone(windows)[0])
        return compute_siamese_loss(classes, distances, labels)

    # Batch normalization is folded into the weights, so their scales differ by orders of magnitude. Each
    # tensor's learning rate is proportional to its scale, rounded to a power of two to form few groups.
    groups: dict[float, list[Any]] = {}
    for weight in (*backbone.parameters(), *head.parameters()):
        scale = max(weight.detach().square().mean().sqrt().item(), 0.01)
        groups.setdefault(2.0 ** round(np.log2(scale)), []).append(weight)
    parameter_groups = [{"params": weights, "lr": learning_rate * scale} for scale, weights in groups.items()]
    minimize_loss(compute_loss, batches, parameter_groups, report_progress)
    return [backbone.export_model(), head.export_model()]


def export_delta(models: list[onnx.ModelProto]) -> bytes:
    """Return the file that `load_nanotrack` reads: the difference to the publisher's weights."""
    files = read_published_nanotrack()
    published, locations = b"".join(files), {}
    deltas: list[Array] = []
    for model_index, (model, file) in enumerate(zip(models, files, strict=True)):
        originals = {tensor.name: tensor for tensor in onnx.load_from_string(file).graph.initializer}
        for tensor in _get_float_tensors(model):
            original = originals[tensor.name]
            locations[model_index, tensor.name] = (published.index(original.raw_data), sum(map(len, deltas)))
            deltas.append((numpy_helper.to_array(tensor) - numpy_helper.to_array(original)).ravel())
    arrays = {"delta": np.concatenate(deltas).astype(np.float16)}
    for name, model_index in zip(NANOTRACK_GRAPHS, (0, 0, 1), strict=True):
        model = _resize_model(models[model_index], TEMPLATE_PX if name == "template" else SEARCH_PX)
        graph, rows, end = bytearray(model.SerializeToString()), [], 0
        for tensor in _get_float_tensors(model):
            start = graph.index(tensor.SerializeToString(), end) + tensor.SerializeToString().rindex(
                tensor.raw_data
            )
            end = start + len(tensor.raw_data)
            graph[start:end] = bytes(end - start)
            rows.append((start, *locations[model_index, tensor.name], (end - start) // 4))
        arrays |= {f"{name}_graph": np.frombuffer(graph, np.uint8), f"{name}_tensors": np.array(rows)}
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def _resize_model(model: onnx.ModelProto, side_px: int) -> onnx.ModelProto:
    """Return a copy of the backbone or the head for an input image of `side_px`."""
    model = copy.deepcopy(model)
    graph, cells = model.graph, side_px // STRIDE_PX + 1
    previous = graph.input[-1].type.tensor_type.shape.dim[2].dim_value
    is_head = len(graph.input) == 2
    sides = (cells, cells - 1, cells - 1) if is_head else (side_px, cells)
    for value, side in zip((graph.input[-1], *graph.output), sides, strict=True):
        for dimension in value.type.tensor_type.shape.dim[2:]:
            dimension.dim_value = side
    # The head's Reshape operators have the feature map's size as constants.
    replacements = {previous: cells, previous - 1: cells - 1, previous**2: cells**2}
    for tensor in graph.initializer:
        if is_head and tensor.data_type == onnx.TensorProto.INT64:
            shape = [replacements.get(size, size) for size in numpy_helper.to_array(tensor).tolist()]
            tensor.raw_data = np.array(shape, "<i8").tobytes()
    return model


def _get_float_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT]
