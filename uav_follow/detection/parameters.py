"""The people node's parameters."""

from dataclasses import dataclass
from pathlib import Path

from uav_follow.models.catalog import get_model_directory
from uav_follow.parameters import Parameters, parameter

# Not `off`, which YAML reads as false.
AUTO_DETECTOR, EXTERNAL_DETECTOR, NO_DETECTOR = "auto", "outside", "none"
# Relative to the model directory.
_MODEL_FILES = {"fastestdet": "fastestdet/fastestdet.onnx", "yolox": "yolox/yolox_s.onnx"}


@dataclass(frozen=True)
class PeopleParameters(Parameters):
    mover_rate_hz: float = parameter(
        10.0,
        "The maximum rate of motion detection. A higher rate is smoother and uses more CPU.",
        unit="Hz",
        limits=(5.0, 60.0),
    )
    detector: str = parameter(
        AUTO_DETECTOR,
        "The person detector. `auto` is FastestDet if the model directory has it, otherwise none. `outside` "
        "subscribes to `detections`. Without a detector, movers are published but tracks are not.",
        choices=(AUTO_DETECTOR, *_MODEL_FILES, EXTERNAL_DETECTOR, NO_DETECTOR),
    )
    detector_model: str = parameter("", "The detector's ONNX file. Empty selects the model directory's.")
    detector_rate_hz: float = parameter(
        5.0,
        "The maximum rate of person detection. A lower rate saves CPU and causes more ID switches.",
        unit="Hz",
        limits=(0.5, 60.0),
    )
    detector_tiles: int = parameter(
        3,
        "The tile count along the image's shorter side. More tiles detect smaller people, at quadratic cost.",
        limits=(1, 8),
    )
    new_track_score: float = parameter(
        0.7,
        "The minimum detection score for a new track. Too high misses people; too low tracks clutter.",
        limits=(0.0, 1.0),
    )

    @property
    def network_name(self) -> str:
        return "fastestdet" if self.detector == AUTO_DETECTOR else self.detector

    @property
    def model_path(self) -> Path:
        return Path(
            self.detector_model or get_model_directory() / _MODEL_FILES[self.network_name]
        ).expanduser()

    @property
    def disabled_reason(self) -> str | None:
        """Why no person detector runs, or None if a built-in or external one is configured."""
        if self.detector == NO_DETECTOR:
            return f"detector is {NO_DETECTOR}"
        if self.detector == AUTO_DETECTOR and not self.detector_model and not self.model_path.is_file():
            return "run `uav-follow models get fastestdet` to enable tracks"
        return None
