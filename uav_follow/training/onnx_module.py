"""An ONNX graph as a trainable PyTorch module, for the operators that our networks use."""

import copy
from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch.nn import functional


def _convolve(image: Any, weight: Any, bias: Any = None, **attributes: Any) -> Any:
    strides, padding = attributes.get("strides", 1), attributes.get("pads", [0, 0])[:2]
    return functional.conv2d(image, weight, bias, strides, padding, groups=attributes.get("group", 1))


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Clip": torch.clamp,
    "Concat": lambda *inputs, axis: torch.cat(inputs, axis),
    "Conv": _convolve,
    "Exp": torch.exp,
    "Flatten": lambda x, axis: x.flatten(axis),
    "Gemm": lambda x, weight, bias, **_: functional.linear(x, weight, bias),
    "GlobalAveragePool": lambda x: x.mean(dim=(2, 3), keepdim=True),
    "HardSigmoid": lambda x, **_: functional.hardsigmoid(x),
    "HardSwish": functional.hardswish,
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Reshape": lambda x, shape, **_: x.reshape(shape),
    "Sigmoid": torch.sigmoid,
    "Slice": lambda x, starts, ends, axes, _: x.narrow(axes[0], starts[0], ends[0] - starts[0]),
    "Transpose": lambda x, perm: x.permute(perm),
}


class OnnxModule(torch.nn.Module):
    """Runs a graph that was exported for a batch of one on a whole batch. Its float weights are trainable."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        self._model = model
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self._weight_names = [name for name, array in arrays.items() if array.dtype.kind == "f"]
        self.weights = torch.nn.ParameterList(torch.tensor(arrays.pop(name)) for name in self._weight_names)
        self._constants = {name: array.tolist() for name, array in arrays.items()}
        self._nodes = []
        for node in model.graph.node:
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            if node.op_type == "Constant":
                self._constants[node.output[0]] = numpy_helper.to_array(attributes["value"]).tolist()
            else:
                self._nodes.append((_OPERATORS[node.op_type], list(node.input), attributes, node.output[0]))

    def forward(self, *batches: Any) -> list[Any]:
        return [
            output[:, 0] for output in torch.vmap(self._run_graph)(*(batch[:, None] for batch in batches))
        ]

    def freeze_layers(self, convolution_count: int) -> None:
        """Exclude from training all weights up to and including that many convolutions."""
        weights = dict(zip(self._weight_names, self.weights, strict=True))
        for operator, input_names, _, _ in self._nodes:
            if convolution_count == 0:
                return
            convolution_count -= operator is _convolve
            for name in weights.keys() & input_names:
                weights[name].requires_grad_(False)

    def export_model(self) -> onnx.ModelProto:
        """Return the graph with the current weights."""
        model = copy.deepcopy(self._model)
        weights = dict(zip(self._weight_names, self.weights, strict=True))
        for tensor in model.graph.initializer:
            if tensor.name in weights:
                tensor.raw_data = weights[tensor.name].detach().cpu().numpy().tobytes()
        return model

    def _run_graph(self, *inputs: Any) -> list[Any]:
        values = self._constants | dict(zip(self._weight_names, self.weights, strict=True))
        values |= {each.name: value for each, value in zip(self._model.graph.input, inputs, strict=True)}
        for operator, input_names, attributes, output_name in self._nodes:
            values[output_name] = operator(*(values[name] for name in input_names), **attributes)
        return [values[each.name] for each in self._model.graph.output]
