"""ONNX Runtime sessions, with execution providers tried in the order TensorRT, CUDA, CPU."""

import ctypes
import ctypes.util
import hashlib
import importlib.util
import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uav_follow.errors import EnvironmentSetupError, InputFileError
from uav_follow.models.catalog import MODEL_DIRECTORY_VARIABLE

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
JETSON_RELEASE = Path("/etc/nv_tegra_release")

_log = logging.getLogger(__name__)


class EngineCache(NamedTuple):
    """One model's TensorRT engine directory. It is keyed by version, as ONNX Runtime reuses stale engines."""

    directory: Path

    @classmethod
    def from_model(cls, model: bytes, runtime_version: str) -> "EngineCache":
        board = JETSON_RELEASE.read_text() if JETSON_RELEASE.is_file() else ""
        versions = f"{runtime_version} {get_tensorrt_version()} {board}"
        key = hashlib.sha256(model + versions.encode()).hexdigest()[:24]
        return cls(
            Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "uav_follow/engines" / key
        )

    @property
    def is_built(self) -> bool:
        return (self.directory / "built").is_file() and any(self.directory.glob("*.engine"))

    def mark_built(self) -> None:
        (self.directory / "built").touch()


def get_tensorrt_version() -> int:
    library = ctypes.util.find_library("nvinfer")
    return int(ctypes.CDLL(library).getInferLibVersion()) if library else 0


def create_provider_lists(available: Collection[str], engine_cache: EngineCache | None) -> list[list[Any]]:
    """Return the GPU provider lists to try, in order. TensorRT is included only with an engine cache."""
    # The default search times every convolution algorithm, which takes seconds.
    cuda = [(CUDA, {"cudnn_conv_algo_search": "HEURISTIC"})] if CUDA in available else []
    lists: list[list[Any]] = [[*cuda, CPU]] if cuda else []
    if engine_cache:
        options = {
            "trt_fp16_enable": True,
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(engine_cache.directory),
            "trt_timing_cache_enable": True,
        }
        lists.insert(0, [(TENSORRT, options), *cuda, CPU])
    return lists


def has_onnx_runtime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


class ModelSession:
    """A single-threaded session, warmed up so that the first inference has the normal latency.

    A TensorRT engine takes minutes to build, so only a cached one is used unless `build_engine` is set. A
    model with a dynamic input shape cannot be tested in advance, and stays on the CPU.
    """

    _session: Any

    def __init__(
        self, path: Path, build_engine: bool = False, content: bytes | None = None, *, use_gpu: bool = True
    ) -> None:
        """Load the file `path`, or the serialized model `content`, which `path` then names in messages."""
        self._content = content
        if content is None and not path.is_file():
            raise EnvironmentSetupError(
                f"the model {path} is missing; run `uav-follow models get`, or set {MODEL_DIRECTORY_VARIABLE}"
            )
        if not has_onnx_runtime():
            raise EnvironmentSetupError(f"the model {path.name} needs the Python package onnxruntime")
        import onnxruntime

        try:
            self._open_session(path, [CPU])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise InputFileError(f"the model {path} is damaged or is not an ONNX file") from error
        available = onnxruntime.get_available_providers() if use_gpu else [CPU]
        engine_cache = None
        if self._has_fixed_size and TENSORRT in available:
            engine_cache = EngineCache.from_model(content or path.read_bytes(), onnxruntime.__version__)
            if build_engine:
                engine_cache.directory.mkdir(parents=True, exist_ok=True)
            elif not engine_cache.is_built:
                _log.info("%s has no TensorRT engine yet; `uav-follow models build` makes one", path.name)
                engine_cache = None
        if self._has_fixed_size:
            self._move_to_gpu(path, create_provider_lists(available, engine_cache))
        if engine_cache and build_engine and self.provider == TENSORRT:
            engine_cache.mark_built()
        _log.info("%s runs on %s", path.name, self.provider)

    @property
    def provider(self) -> str:
        """The execution provider in use. ONNX Runtime falls back without an error if one fails to load."""
        return str(self._session.get_providers()[0])

    def run(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Run inference. Inputs and outputs are in the order of the model file."""
        return list(self._session.run(None, dict(zip(self._input_names, inputs, strict=True))))

    @property
    def _has_fixed_size(self) -> bool:
        return all(isinstance(side, int) for shape in self.input_shapes for side in shape)

    def _move_to_gpu(self, path: Path, provider_lists: list[list[Any]]) -> None:
        cpu_session = self._session
        for providers in provider_lists:
            try:
                # A wheel built for another GPU lists CUDA and loads, and fails only when it runs.
                self._open_session(path, providers)
                return
            except Exception as error:
                _log.warning("%s cannot run on %s: %s", path.name, providers[0][0], error)
        self._session = cpu_session

    def _open_session(self, path: Path, providers: list[Any]) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(self._content or str(path), options, providers)
        inputs = self._session.get_inputs()
        self._input_names = [entry.name for entry in inputs]
        self.input_shapes = [tuple(entry.shape) for entry in inputs]
        if self._has_fixed_size:
            self.run(*(np.zeros(shape, np.float32) for shape in self.input_shapes))
