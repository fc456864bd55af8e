"""The parameters of the sim and gazebo nodes, and the defaults that they imply for the other nodes."""

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from uav_follow.errors import ParameterError
from uav_follow.parameters import Parameters, parameter
from uav_follow.sim.parameters import SimParameters
from uav_follow.sources.calibration import load_calibration
from uav_follow.sources.camera import CameraParameters


@dataclass(frozen=True)
class FlightOutputParameters(Parameters):
    """The files that a simulated flight writes."""

    video: str = parameter(
        "", "A video to write, with the box, the state and a map. It slows the simulator down."
    )
    trace: str = parameter("", "A CSV file to write at the end, with a row for each camera frame.")


def get_sim_defaults(parameter_sets: Mapping[type, Any]) -> dict[str, object]:
    """Return the defaults of a simulated graph: a real camera's frame rate, and the simulated mount."""
    return {"fps": 30.0, **parameter_sets[SimParameters].get_geolocator_values()}


_CAMERA_NAMES = ("width", "height", "fps", "calibration_file")

_log = logging.getLogger(__name__)


def resolve_camera_values(camera_section: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the simulator's `values`, completed from the camera node's section and its calibration."""
    inherited = {name: camera_section[name] for name in _CAMERA_NAMES if name in camera_section}
    # For the camera node, 0 means unset.
    if "fps" in inherited and not CameraParameters.from_values({"fps": inherited["fps"]}).fps:
        del inherited["fps"]
    if fov_deg := float(camera_section.get("horizontal_fov_deg", 0)):
        inherited["fov_deg"] = fov_deg
    resolved = inherited | dict(values)
    if not resolved.get("calibration_file"):
        return resolved
    camera = load_calibration(resolved["calibration_file"])
    specs = SimParameters.get_specs()
    size = {
        name: float(specs[name].validate_value(name, resolved[name]))
        for name in ("width", "height")
        if name in resolved
    }
    scale = (
        size["width"] / camera.width if "width" in size else size.get("height", camera.height) / camera.height
    )
    width, height = round(camera.width * scale), round(size.get("height", camera.height * scale))
    camera = camera.scale_to(width, height)
    if camera.is_fisheye or any(camera.distortion):
        _log.warning("the simulated camera has calibration_file's focal length, without its lens distortion")
    fov_deg = math.degrees(2 * math.atan(width / 2 / camera.fx))
    return resolved | {"width": width, "height": height, "fov_deg": fov_deg}


@dataclass(frozen=True)
class GazeboParameters(Parameters):
    headless: bool = parameter(False, "Do not open the Gazebo GUI. It is never opened without DISPLAY.")
    sitl: bool = parameter(
        False, "Use an external PX4 or ArduPilot SITL and MAVROS. The user commands the take-off."
    )
    vehicle_model: str = parameter(
        "",
        "With `sitl`: the vehicle model, a directory on GZ_SIM_RESOURCE_PATH. Empty selects x500 for "
        "PX4 and iris_with_ardupilot for ArduPilot.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vehicle_model and not self.sitl:
            raise ParameterError("vehicle_model needs sitl:=true; the emulator uses the built-in quadrotor")

    @property
    def has_gui(self) -> bool:
        return not self.headless and bool(os.environ.get("DISPLAY"))


def get_gazebo_defaults(parameter_sets: Mapping[type, Any]) -> dict[str, object]:
    """Return the gazebo mode's parameter defaults. The image size is small enough for CPU rendering."""
    return {
        "scenario": "park",
        "width": 960,
        "height": 540,
        **parameter_sets[SimParameters].get_geolocator_values(),
    }
