"""Camera intrinsics, from a ROS calibration file or from a horizontal field of view."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uav_follow.errors import InputError, InputFileError
from uav_follow.geometry.camera import CameraModel, check_principal_point
from uav_follow.parameters import Parameters, parameter
from uav_follow.sources.file_io import read_yaml


@dataclass(frozen=True)
class IntrinsicsParameters(Parameters):
    calibration_file: str = parameter(
        "", "Path of a ROS camera_calibration YAML file. It takes precedence over horizontal_fov_deg."
    )
    horizontal_fov_deg: float = parameter(
        0.0,
        "Horizontal field of view, used without a calibration_file; 0 means unknown. "
        "A wrong value biases the position of every target away from the image center.",
        unit="deg",
        limits=(0.0, 170.0),
    )


def is_rectified_topic(image_topic: str) -> bool:
    """Return whether the name marks undistorted images, as in image_proc's image_rect_color."""
    return bool(re.search(r"(^|[/_])rect(ified)?([/_]|$)", image_topic))


class CameraModelProvider:
    """Provides the camera model for any image size."""

    def __init__(self, parameters: IntrinsicsParameters, *, is_rectified: bool = False) -> None:
        self._fov_deg = parameters.horizontal_fov_deg
        path = parameters.calibration_file
        self._calibration = load_calibration(path, is_rectified=is_rectified) if path else None

    def get_camera_model(self, width: int, height: int) -> CameraModel | None:
        """Return the model for `width` x `height` pixels, or None if no intrinsics are configured."""
        if self._calibration:
            return self._calibration.scale_to(width, height)
        return CameraModel.from_field_of_view(width, height, self._fov_deg) if self._fov_deg else None


def load_calibration(calibration_file: str, *, is_rectified: bool = False) -> CameraModel:
    """Read `calibration_file`, which is a path or a file:// URL."""
    return read_calibration(
        Path(calibration_file.removeprefix("file://")).expanduser(), is_rectified=is_rectified
    )


def read_calibration(path: Path, *, is_rectified: bool = False) -> CameraModel:
    """Read a YAML file in the format of ROS camera_calibration or OpenCV, for raw or rectified images."""
    document = read_yaml(path, "calibration file")
    try:
        (width,), (height,) = (_parse_numbers(document, name, 1) for name in ("image_width", "image_height"))
        fx, _, cx, below_fx, fy, cy, *last_row = _parse_numbers(document, "camera_matrix", 9)
        if [below_fx, *last_row] != [0, 0, 0, 1]:
            raise InputFileError("camera_matrix is not [fx, 0, cx, 0, fy, cy, 0, 0, 1]")
        if not (width.is_integer() and height.is_integer()):
            raise InputFileError(f"the image size {width:g} x {height:g} is not integral")
        distortion = tuple(_parse_numbers(document, "distortion_coefficients"))
        model = _get_distortion_model(document, distortion)
        camera = CameraModel(int(width), int(height), fx, fy, cx, cy, model, distortion)
        check_principal_point(cx, cy, camera.width, camera.height)
        if is_rectified:
            projection = (
                _parse_numbers(document, "projection_matrix", 12) if "projection_matrix" in document else []
            )
            camera = camera.to_rectified(projection)
    except InputError as error:
        raise InputFileError(f"calibration file {path}: {error}") from error
    return camera


def _get_distortion_model(document: dict[str, Any], distortion: tuple[float, ...]) -> str:
    if "distortion_model" in document:
        return str(document["distortion_model"])
    if str(document.get("camera_model")).lower() in ("fisheye", "equidistant"):
        return "equidistant"
    if len(distortion) == 4 and any(distortion):
        raise InputFileError(
            "4 distortion_coefficients are ambiguous; set distortion_model to plumb_bob or equidistant"
        )
    return "plumb_bob"


def _parse_numbers(document: dict[str, Any], name: str, count: int | None = None) -> list[float]:
    """Return the scalar, list or matrix under the key `name` as a flat list of `count` floats."""
    entry = document.get(name)
    if isinstance(entry, dict):
        entry = entry.get("data")
    if entry is None:
        raise InputFileError(f"{name} is missing")
    try:
        numbers = [float(text) for text in (entry if isinstance(entry, list) else [entry])]
    except (TypeError, ValueError) as error:
        raise InputFileError(f"{name} contains a value that is not a number") from error
    if count not in (None, len(numbers)):
        raise InputFileError(f"{name} has {len(numbers)} numbers, not {count}")
    return numbers
