"""Execution provider selection and the TensorRT engine cache."""

import logging
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from uav_follow.models.inference import CPU, CUDA, TENSORRT, ModelSession


def write_model(path, operator="Neg"):
    tensors = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2])] for name in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node(operator, ["x"], ["y"])], "tiny", *tensors)
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8), path
    )
    return path


@pytest.fixture
def failing_providers(monkeypatch, tmp_path):
    """Emulate the GPU build on the CPU. Return a set; providers added to it fail at inference."""
    providers_to_fail = set()

    class StubGpuSession(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers):
            self.provider, settings = (providers[0], {}) if providers[0] == CPU else providers[0]
            super().__init__(path, options, [CPU])
            if self.provider == TENSORRT:
                assert settings["trt_fp16_enable"]
                Path(settings["trt_engine_cache_path"], "model.engine").touch()

        def get_providers(self):
            return [self.provider]

        def run(self, *arguments):
            if self.provider in providers_to_fail:
                raise RuntimeError("no kernel image is available")
            return super().run(*arguments)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", StubGpuSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    return providers_to_fail


def test_engine_is_used_if_cached_and_built_only_on_request(failing_providers, tmp_path):
    path = write_model(tmp_path / "a.onnx")
    assert ModelSession(path).provider == CUDA
    assert ModelSession(path, build_engine=True).provider == TENSORRT
    assert ModelSession(path).provider == TENSORRT


def test_engine_is_not_reused_for_another_model_or_runtime(failing_providers, tmp_path, monkeypatch):
    path = write_model(tmp_path / "a.onnx")
    ModelSession(path, build_engine=True)
    assert ModelSession(write_model(path, "Abs")).provider == CUDA
    monkeypatch.setattr(onnxruntime, "__version__", "0.0.1")
    assert ModelSession(write_model(path)).provider == CUDA


def test_provider_that_fails_at_inference_is_skipped(failing_providers, tmp_path, caplog):
    failing_providers.update({TENSORRT, CUDA})
    with caplog.at_level(logging.INFO, "uav_follow"):
        session = ModelSession(write_model(tmp_path / "a.onnx"), build_engine=True)
    assert session.run(np.ones(2, np.float32))[0].tolist() == [-1, -1]
    assert caplog.messages[-1] == f"a.onnx runs on {CPU}"
    failing_providers.clear()
    assert ModelSession(tmp_path / "a.onnx").provider == CUDA
