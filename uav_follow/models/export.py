"""Loading of PyTorch models, and the ONNX export of DPT-Swin2-Tiny-256, which is not published as ONNX.

Only commands use this module, never nodes.
"""

import importlib.util
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from uav_follow.errors import EnvironmentSetupError
from uav_follow.models.inference import ModelSession

_SIDE_PX = 256
_OPSET = 17
# A fraction of the output's range. It allows for a GPU's reduced precision.
_TOLERANCE = 0.01


def load_pretrained(class_name: str, source: str) -> Any:
    """Load `source`, a Hugging Face hub name or a directory, as the transformers class `class_name`."""
    for package in ("torch", "transformers", "PIL"):
        if importlib.util.find_spec(package) is None:
            raise EnvironmentSetupError(
                f"{source} needs the package {package}; run `pip install '.[sam]'` in the clone"
            )
    import transformers

    try:
        return getattr(transformers, class_name).from_pretrained(source)
    except (OSError, ValueError) as error:
        raise EnvironmentSetupError(f"cannot load {source}: {str(error).strip().splitlines()[0]}") from error


def export_dpt(source: str, path: Path) -> None:
    """Export the model to `path`, and verify that ONNX Runtime's output matches PyTorch's."""
    model = load_pretrained("DPTForDepthEstimation", source).eval()
    import torch

    model.config.return_dict = False
    trace_input, test_input = (
        2 * torch.rand(2, 1, 3, _SIDE_PX, _SIDE_PX, generator=torch.Generator().manual_seed(0)) - 1
    )
    with torch.no_grad(), warnings.catch_warnings():
        # Tracing warns about every branch on the image size, which is constant here.
        warnings.simplefilter("ignore")
        names = {"input_names": ["image"], "output_names": ["inverse_depth"]}
        torch.onnx.export(model, (trace_input,), str(path), opset_version=_OPSET, dynamo=False, **names)
        expected = model(test_input)[0].numpy()
    max_error = np.abs(ModelSession(path).run(test_input.numpy())[0] - expected).max()
    if not max_error <= _TOLERANCE * np.ptp(expected):
        raise EnvironmentSetupError(
            f"the export of {source} differs from PyTorch by {max_error:.3g} and was discarded"
        )
