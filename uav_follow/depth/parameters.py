"""The depth node's parameters."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from uav_follow.errors import ParameterError, create_unknown_name_error
from uav_follow.models.catalog import get_model_directory
from uav_follow.parameters import Parameters, parameter

# Not `off`, which YAML reads as false.
OFF = "none"


class ModelProfile(NamedTuple):
    """The file and the input normalization of a supported depth model."""

    # Relative to the model directory.
    file: str
    normalization: str
    # The command that provides the file.
    install_command: str


PROFILES = {
    "midas": ModelProfile("midas/model-small.onnx", "unit", "uav-follow models get midas"),
    "dpt-swin2-tiny": ModelProfile("dpt/swin2-tiny-256.onnx", "centred", "uav-follow models export"),
}


@dataclass(frozen=True)
class ModelParameters(Parameters):
    """The choice of depth model. Its `repr`, with the class name, is hashed into derived datasets."""

    depth_model: str = parameter(
        "midas",
        "`midas`, `dpt-swin2-tiny`, the path of a custom .onnx file, or `none`. If it cannot be loaded, "
        "depth is disabled and following continues.",
    )
    depth_pixels: str = parameter(
        "imagenet",
        "RGB input normalization of a custom model: 0 to 1, -1 to 1, or ImageNet mean and standard "
        "deviation. A wrong value degrades the depth.",
        choices=("unit", "centred", "imagenet"),
    )
    depth_output: str = parameter(
        "inverse",
        "Whether a custom model outputs inverse depth, or distance in any unit. With a wrong value every "
        "fit is rejected.",
        choices=("inverse", "distance"),
    )
    depth_side_px: int = parameter(
        256,
        "Input width and height of a custom model whose input shape is dynamic.",
        unit="px",
        limits=(32, 2048),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.depth_model not in (*PROFILES, OFF) and not self.depth_model.lower().endswith(".onnx"):
            error = create_unknown_name_error("depth model", self.depth_model, PROFILES)
            raise ParameterError(f"{error}, or give a .onnx file")

    @property
    def path(self) -> Path:
        profile = PROFILES.get(self.depth_model)
        return get_model_directory() / profile.file if profile else Path(self.depth_model).expanduser()

    @property
    def is_off(self) -> bool:
        """Whether depth is disabled, or the default model is not installed. Neither is a fault."""
        return self.depth_model in (OFF, ModelParameters.depth_model) and bool(self.unavailable_reason)

    @property
    def unavailable_reason(self) -> str | None:
        """Why there is no model to load; None if there is one."""
        if self.depth_model == OFF:
            return f"depth_model is {OFF}"
        if self.path.is_file():
            return None
        profile = PROFILES.get(self.depth_model)
        return f"{self.path} does not exist" + (f"; run `{profile.install_command}`" if profile else "")


@dataclass(frozen=True)
class DepthParameters(ModelParameters):
    depth_rate_hz: float = parameter(
        2.0,
        "Maximum inference rate. Detecting a raised surface takes five frames; a high rate costs CPU or GPU "
        "time.",
        unit="Hz",
        limits=(1.0, 30.0),
    )
