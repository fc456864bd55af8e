"""Checkpoints of finished runs, from which an interrupted evaluation resumes."""

import contextlib
import hashlib
import os
import sys
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import uav_follow
from uav_follow.evaluation.result_files import to_directory_name
from uav_follow.evaluation.run import TrackerRun
from uav_follow.models.catalog import get_model_directory
from uav_follow.models.tracker_weights import get_weights_directory
from uav_follow.sources.file_io import write_atomically
from uav_follow.sources.sequence import Sequence
from uav_follow.tracking.plugins import parse_plugin_name
from uav_follow.tracking.registry import create_tracker

# Files that a tracker plugin may load from its module's directory: code, configuration and weights.
_PLUGIN_SOURCE_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".ini", ".cfg")
_PLUGIN_WEIGHT_SUFFIXES = (".onnx", ".pt", ".pth", ".safetensors")


@dataclass(frozen=True)
class CheckpointStore:
    """Stores each run with a digest of its inputs, and restores it only while the digest matches."""

    output_directory: Path
    code_digest: str

    def compute_digest(self, tracker: str, sequence: Sequence) -> str:
        frames = sequence.frames
        return _hash_file_metadata(
            frames.files, (self.code_digest, tracker, sequence.get_initial_box(), frames.fps, len(frames))
        )

    def load(self, tracker: str, sequence_name: str, digest: str) -> TrackerRun | None:
        file = self._get_checkpoint_path(tracker, sequence_name)
        with (
            contextlib.suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile),
            np.load(file) as checkpoint,
        ):
            if checkpoint["digest"] == digest:
                return TrackerRun(checkpoint["boxes"], checkpoint["wall_s"], checkpoint["cpu_s"])
        return None

    def save(self, tracker: str, sequence_name: str, digest: str, run: TrackerRun) -> None:
        with write_atomically(self._get_checkpoint_path(tracker, sequence_name)) as temporary_path:
            np.savez(temporary_path, digest=digest, **vars(run))

    def discard(self, trackers: Iterable[str], sequence_names: list[str]) -> None:
        for tracker in trackers:
            for name in sequence_names:
                self._get_checkpoint_path(tracker, name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self._get_checkpoint_path(tracker, "").parent.rmdir()

    def _get_checkpoint_path(self, tracker: str, sequence_name: str) -> Path:
        return self.output_directory / to_directory_name(tracker) / ".resume" / f"{sequence_name}.npz"


def compute_code_digest(trackers: list[str]) -> str:
    """Return a digest of this package, the models, all loaded modules and each plugin's directory."""
    for name in trackers:
        # This imports the tracker's modules, and rejects an unknown name before any work is done.
        create_tracker(name)
    files = {*_get_module_files(list(sys.modules)), *Path(uav_follow.__file__).parent.rglob("*.py")}
    files.update(get_model_directory().rglob("*"), get_weights_directory().iterdir())
    suffixes = _PLUGIN_SOURCE_SUFFIXES + _PLUGIN_WEIGHT_SUFFIXES
    plugins = [parse_plugin_name(name) for name in trackers if ":" in name]
    # An argument may name a file of weights or settings.
    texts = (value for plugin in plugins for value in plugin.arguments.values() if isinstance(value, str))
    files.update(map(Path, filter(os.path.isfile, texts)))
    for module in _get_module_files(plugin.module_name for plugin in plugins):
        files.update(file for file in module.parent.iterdir() if file.suffix in suffixes)
    return _hash_file_metadata(sorted(filter(Path.is_file, files), key=str))


def _get_module_files(names: Iterable[str]) -> list[Path]:
    files = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names)
    return [Path(file) for file in files if isinstance(file, str)]


def _hash_file_metadata(files: Iterable[Path], metadata: object = None) -> str:
    """Return a SHA-256 of `metadata` and of the path, size and timestamps of each file."""
    digest = hashlib.sha256(repr(metadata).encode())
    for file in files:
        status = file.stat()
        digest.update(os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"))
    return digest.hexdigest()
