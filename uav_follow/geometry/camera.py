"""The camera model, which projects points to pixels and unprojects pixels to rays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from uav_follow.errors import MessageError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.distortion import FisheyeLens, PinholeLens, PolynomialLens

# The names are those of sensor_msgs/distortion_models.hpp.
COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
# The first pixel's center is at 0 in a calibration and at 0.5 in a `Box`.
_PIXEL_CENTER = 0.5
_MAX_MAGNITUDE = 1e7
# As a fraction of the image size. A matrix for half or for 1.5 times the size is off by 0.25.
_MAX_PRINCIPAL_POINT_OFFSET = 0.2


def check_principal_point(cx: float, cy: float, width: int, height: int) -> None:
    """Raise MessageError if `cx`, `cy` implies a camera matrix for another image size."""
    if any(
        abs(center - side / 2) > _MAX_PRINCIPAL_POINT_OFFSET * side
        for center, side in ((cx, width), (cy, height))
    ):
        raise MessageError(
            f"the principal point {cx:g}, {cy:g} is far from the center of the {width} x {height} image; "
            f"the camera matrix is for about {2 * cx:.0f} x {2 * cy:.0f}"
        )


@dataclass(frozen=True)
class CameraModel:
    """Intrinsics as in sensor_msgs/CameraInfo. The methods use the pixel coordinates of `Box`."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion_model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not all(
            abs(value) < _MAX_MAGNITUDE for value in (self.fx, self.fy, self.cx, self.cy, *self.distortion)
        ):
            raise MessageError("camera intrinsics are not finite, or their magnitude reaches 1e7")
        if min(self.width, self.height) <= 0:
            raise MessageError(f"camera image size is {self.width} x {self.height}; expected positive values")
        if min(self.fx, self.fy) <= 1:
            raise MessageError("camera is not calibrated: fx or fy is 1 pixel or less")
        if not (self.is_fisheye or any(self.distortion)):
            return
        counts = COEFFICIENT_COUNTS.get(self.distortion_model)
        if counts is None:
            known = ", ".join(COEFFICIENT_COUNTS)
            raise MessageError(f"unknown distortion_model '{self.distortion_model}'; expected one of {known}")
        if len(self.distortion) not in counts:
            raise MessageError(
                f"{self.distortion_model} takes {' or '.join(map(str, counts))} distortion coefficients, "
                f"not {len(self.distortion)}"
            )

    @classmethod
    def from_field_of_view(cls, width: int, height: int, horizontal_fov_deg: float) -> "CameraModel":
        focal_px = width / 2 / math.tan(math.radians(horizontal_fov_deg) / 2)
        return cls(width, height, focal_px, focal_px, width / 2 - _PIXEL_CENTER, height / 2 - _PIXEL_CENTER)

    @property
    def is_fisheye(self) -> bool:
        return self.distortion_model == "equidistant"

    @cached_property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def scale_to(self, width: int, height: int) -> "CameraModel":
        """Return the model for a scaled image. Raise MessageError if the aspect ratio implies a crop."""
        scale_x, scale_y = width / self.width, height / self.height
        if not math.isclose(scale_x, scale_y, rel_tol=0.01):
            raise MessageError(
                f"the calibration is for {self.width} x {self.height}, but the image is {width} x {height}"
            )
        return replace(
            self,
            width=width,
            height=height,
            fx=self.fx * scale_x,
            fy=self.fy * scale_y,
            cx=(self.cx + _PIXEL_CENTER) * scale_x - _PIXEL_CENTER,
            cy=(self.cy + _PIXEL_CENTER) * scale_y - _PIXEL_CENTER,
        )

    def to_rectified(self, projection: Sequence[float]) -> "CameraModel":
        """Return the model of the undistorted image. `projection` is ROS's 3 x 4 P, flattened, if known."""
        if not any(projection):
            return replace(self, distortion_model="plumb_bob", distortion=())
        fx, _, cx, _, _, fy, cy = projection[:7]
        return CameraModel(self.width, self.height, fx, fy, cx, cy)

    def unproject_directions(self, pixels: ArrayLike) -> Array:
        """Unproject (N, 2) pixels to (N, 3) unit vectors in the optical frame."""
        rays = self._unproject(pixels)
        return rays / np.sqrt((rays * rays).sum(axis=1, keepdims=True))

    def unproject_rays(self, pixels: ArrayLike) -> Array:
        """Unproject (N, 2) pixels to (N, 3) rays with z = 1; NaN at 90 degrees or more off the axis."""
        rays = self._unproject(pixels)
        return rays / np.where(rays[:, 2:] > 0, rays[:, 2:], np.nan) if self.is_fisheye else rays

    def project(self, points_optical: ArrayLike) -> Array:
        """Project (N, 3) points in the optical frame to (N, 2) pixels.

        A point outside the field of view gives a pixel outside the image, or NaN if it is behind the camera.
        """
        points = np.asarray(points_optical, float).reshape(-1, 3)
        return self._lens.project(points) * self._focal_px + self._principal_point_px

    def _unproject(self, pixels: ArrayLike) -> Array:
        return self._lens.unproject(
            (np.asarray(pixels, float).reshape(-1, 2) - self._principal_point_px) / self._focal_px
        )

    @cached_property
    def _focal_px(self) -> Array:
        return np.array([self.fx, self.fy])

    @cached_property
    def _principal_point_px(self) -> Array:
        return np.array([self.cx, self.cy]) + _PIXEL_CENTER

    @cached_property
    def _lens(self) -> PinholeLens | FisheyeLens:
        farthest_px = np.maximum(
            self._principal_point_px, (self.width, self.height) - self._principal_point_px
        )
        corner_radius = math.hypot(*farthest_px / self._focal_px)
        if self.is_fisheye:
            return FisheyeLens(self.distortion, corner_radius)
        return PolynomialLens(self.distortion, corner_radius) if any(self.distortion) else PinholeLens()


@lru_cache(maxsize=8)
def scale_focal_length(camera: CameraModel, scale: float) -> CameraModel:
    """Return `camera` with its focal length multiplied by `scale`. The cache keeps the lens's tables."""
    return replace(camera, fx=camera.fx * scale, fy=camera.fy * scale)
