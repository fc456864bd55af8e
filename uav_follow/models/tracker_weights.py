"""The trained parameters of the tracker: where they are stored, and how NanoTrack's are reconstructed."""

import zipfile
from importlib import resources
from pathlib import Path

import numpy as np

from uav_follow.errors import InputFileError
from uav_follow.models.catalog import MODELS, get_model_directory

SUBDIRECTORY = "tracker"
APPEARANCE_FILE = "appearance.onnx"
NANOTRACK_DELTA_FILE = "nanotrack_delta.npz"
COMPACT_FILES = ("compact_backbone.onnx", "compact_head.onnx")
CLASSIFIER_FILE = "classifiers.json"
NANOTRACK_GRAPHS = ("template", "search", "head")


def get_weights_directory() -> Path:
    """Return `tracker/` in the model directory if `train` wrote one, or else the packaged weights."""
    trained_directory = get_model_directory() / SUBDIRECTORY
    return trained_directory if trained_directory.is_dir() else get_packaged_weights_directory()


def get_packaged_weights_directory() -> Path:
    return Path(str(resources.files("uav_follow.models") / "weights"))


def find_weights_file(weights_directory: Path, name: str) -> Path:
    """Return the path of `name`. A missing compact network falls back to the packaged files."""
    if name in COMPACT_FILES and not any((weights_directory / each).exists() for each in COMPACT_FILES):
        return get_packaged_weights_directory() / name
    return weights_directory / name


def read_published_nanotrack() -> list[bytes]:
    """Return the publisher's backbone and head, checked against their SHA-256."""
    files = MODELS["nanotrack"].files
    for file in files:
        if file.state != "present":
            problem = "is missing" if file.state == "missing" else "differs from the publisher's file"
            raise InputFileError(f"the model {file.path} {problem}; run `uav-follow models get nanotrack`")
    return [file.path.read_bytes() for file in files]


def load_nanotrack(weights_directory: Path) -> dict[str, bytes]:
    """Return the fine-tuned ONNX graphs by name: the publisher's weights plus the trained difference.

    The delta file holds each graph with zeroed weights, the float16 difference of all weights, and for each
    tensor a row of (offset in the graph, offset in the publisher's files, offset in the difference, size).
    """
    published = b"".join(read_published_nanotrack())
    path = weights_directory / NANOTRACK_DELTA_FILE
    graphs = {}
    try:
        with np.load(path) as arrays:
            delta = arrays["delta"]
            for name in NANOTRACK_GRAPHS:
                graph = bytearray(arrays[f"{name}_graph"])
                for graph_offset, published_offset, index, size in arrays[f"{name}_tensors"].tolist():
                    weights = np.frombuffer(published, "<f4", size, published_offset)
                    np.frombuffer(graph, "<f4", size, graph_offset)[:] = weights + delta[index : index + size]
                graphs[name] = bytes(graph)
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputFileError(f"{path} is missing or was not written by `uav-follow train`") from error
    return graphs
