"""The model directory and the catalog of downloadable models. Only commands download, never nodes."""

import enum
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from uav_follow.errors import EnvironmentSetupError, OutputFileError

MODEL_DIRECTORY_VARIABLE = "UAV_FOLLOW_MODELS"


def get_model_directory() -> Path:
    """Return `UAV_FOLLOW_MODELS`, or else `uav_follow/models` in the XDG data directory. It may not exist."""
    if configured := os.environ.get(MODEL_DIRECTORY_VARIABLE):
        return Path(configured).expanduser()
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / "uav_follow" / "models"


_SIAM_TRACKERS_URL = (
    "https://raw.githubusercontent.com/HonglinChu/SiamTrackers/248663fde6bf7c40190cf10ee396d5662919ecd3"
)
_FASTEST_DET_URL = (
    "https://raw.githubusercontent.com/dog-qiuqiu/FastestDet/50473cd155cb088aa4a99e64ff6a4b3c24fa07e1"
)


class ModelState(str, enum.Enum):
    """Whether a local file matches the published checksum, from worst to best."""

    DIFFERENT = "different"
    MISSING = "missing"
    PRESENT = "present"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class ModelFile:
    """One downloadable file."""

    # Relative to the model directory.
    name: str
    url: str
    sha256: str

    @property
    def path(self) -> Path:
        return get_model_directory() / self.name

    @property
    def state(self) -> ModelState:
        if not self.path.is_file():
            return ModelState.MISSING
        is_published = hashlib.sha256(self.path.read_bytes()).hexdigest() == self.sha256
        return ModelState.PRESENT if is_published else ModelState.DIFFERENT

    def download(self) -> None:
        """Download the file atomically, after verifying its checksum."""
        if self.state is ModelState.DIFFERENT:
            raise OutputFileError(
                f"{self.path} differs from the published file; move it to download that one"
            )
        try:
            import pooch
        except ImportError as error:
            raise EnvironmentSetupError(
                f"downloads need the Python package pooch; or save {self.url} as {self.path}"
            ) from error
        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(
                self.url, f"sha256:{self.sha256}", self.path.name, self.path.parent, progressbar=True
            )
        except ValueError as error:
            raise EnvironmentSetupError(
                f"download from {self.url} has the wrong checksum and was discarded"
            ) from error
        except OSError as error:
            cause = error.strerror or str(error).partition(" for url")[0].partition("(")[0]
            raise EnvironmentSetupError(
                f"cannot download {self.url} ({cause}); save it manually as {self.path}"
            ) from error
        # The temporary file had mode 0600, but a service's user may need to read the model.
        self.path.chmod(0o644)


@dataclass(frozen=True)
class PublishedModel:
    """A model's files, with their origin and license."""

    purpose: str
    publisher: str
    license: str
    files: tuple[ModelFile, ...]

    @property
    def state(self) -> ModelState:
        states = {file.state for file in self.files}
        return next(state for state in ModelState if state in states)


MODELS = {
    "nanotrack": PublishedModel(
        "the follow-nano tracker",
        "github.com/HonglinChu/SiamTrackers",
        "Apache-2.0",
        (
            ModelFile(
                "nanotrack/v3_backbone.onnx",
                f"{_SIAM_TRACKERS_URL}/NanoTrack/models/nanotrackv3/nanotrack_backbone.onnx",
                "50be1320abf9384fd3479ea829f95e244cf3f3838190c5ab60c750fb8c1ce828",
            ),
            ModelFile(
                "nanotrack/v3_head.onnx",
                f"{_SIAM_TRACKERS_URL}/NanoTrack/models/nanotrackv3/nanotrack_head.onnx",
                "75357903be3f4817c965af16cb5a11fd32b1467f597a408405a98635ac63f61d",
            ),
        ),
    ),
    "fastestdet": PublishedModel(
        "person tracks and tap selection",
        "github.com/dog-qiuqiu/FastestDet",
        "BSD-3-Clause",
        (
            ModelFile(
                "fastestdet/fastestdet.onnx",
                f"{_FASTEST_DET_URL}/example/onnx-runtime/FastestDet.onnx",
                "31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880",
            ),
        ),
    ),
    "midas": PublishedModel(
        "depth (MiDaS v2.1 small, 67 MB)",
        "github.com/isl-org/MiDaS",
        "MIT",
        (
            ModelFile(
                "midas/model-small.onnx",
                "https://github.com/isl-org/MiDaS/releases/download/v2_1/model-small.onnx",
                "2d8c6cb8f415229daf1eb041024208e2608c9f98e17c81cc7c6ecb449c56fd58",
            ),
        ),
    ),
}
