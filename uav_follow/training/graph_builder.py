"""Construction of small ONNX networks with random weights, in operators that OpenCV 4.5 reads."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class GraphBuilder:
    """Each method appends nodes and returns the name of their output."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_layer(
        self,
        operator: str,
        source: str,
        shape: tuple[int, ...],
        gain: float,
        bias: float = 0.0,
        **attributes: Any,
    ) -> str:
        """Append a `Conv` or a `Gemm` whose initial weights multiply the variance by `gain`."""
        weights = self._random.normal(0, np.sqrt(gain / np.prod(shape[1:])), shape)
        names = [f"weight{len(self._nodes)}", f"bias{len(self._nodes)}"]
        for name, array in zip(names, (weights, np.full(shape[0], bias)), strict=True):
            self._weights.append(numpy_helper.from_array(array.astype(np.float32), name))
        if operator == "Conv":
            attributes["kernel_shape"] = shape[2:]
        return self.add_node(operator, source, *names, **attributes)

    def add_convolutions(self, source: str, channel_count: int, layers: Iterable[tuple[int, int]]) -> str:
        """Append a 3 x 3 convolution and a ReLU for each output channel count and stride in `layers`."""
        for count, stride in layers:
            shape = (count, channel_count, 3, 3)
            convolved = self.add_layer("Conv", source, shape, 2.0, strides=[stride] * 2, pads=[1] * 4)
            source, channel_count = self.add_node("Relu", convolved), count
        return source

    def build_model(
        self, inputs: Mapping[str, Sequence[int | str]], outputs: Mapping[str, Sequence[int | str]]
    ) -> onnx.ModelProto:
        """`inputs` and `outputs` map names to shapes, without the batch dimension."""
        input_values, output_values = (
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, *shapes[name]])
                for name in shapes
            ]
            for shapes in (inputs, outputs)
        )
        graph = helper.make_graph(self._nodes, "uav_follow", input_values, output_values, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7)
