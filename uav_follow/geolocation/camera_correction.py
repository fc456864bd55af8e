"""The geometry vector that the calibration estimates, its application to a pose, and its effect on a ray."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose

# The geometry vector: a rotation vector in the optical frame; a rotation about the vertical; the log of the
# focal length's factor; the time offset; and the ground's rise and gradient relative to the reference.
GEOMETRY_SIZE = 9
ROTATION, GRADIENT = slice(0, 3), slice(7, 9)
HEADING, LOG_FOCAL, TIME_OFFSET, RISE = 3, 4, 5, 6
# The exposure can follow the stamp only by the autopilot's latency.
TIME_OFFSET_LIMITS_S = (-1.2, 0.1)
# Rounding keeps the corrected camera model constant, and so cached, between most updates.
_FOCAL_DECIMALS, _TIME_DECIMALS = 3, 2


class MountAxes(NamedTuple):
    """The axes of the mount's errors, as unit vectors in the optical frame."""

    pitch: Array
    yaw: Array
    roll: Array
    # Whether the yaw axis tilts with the vehicle. Otherwise it is the vertical.
    is_body_fixed: bool

    @classmethod
    def from_poses(cls, vehicle: Pose, optical: Pose, roll_rad: float, is_body_fixed: bool) -> "MountAxes":
        """Return the axes of a camera that is mounted with a roll of `roll_rad` about its optical axis."""
        left = np.array([0.0, math.cos(roll_rad), -math.sin(roll_rad)]) @ OPTICAL_IN_CAMERA_LINK.rotation
        up = vehicle.rotation[:, 2] @ optical.rotation if is_body_fixed else optical.rotation[2]
        return cls(left, up, to_cross_matrix(left) @ up, is_body_fixed)


class CameraCorrection:
    """The camera's part of a geometry vector, as applied to every frame."""

    def __init__(self, geometry: Array) -> None:
        self.focal_scale = round(math.exp(geometry[LOG_FOCAL]), _FOCAL_DECIMALS)
        self.time_offset_s = round(float(geometry[TIME_OFFSET]), _TIME_DECIMALS)
        self.geometry = geometry.copy()
        self.geometry[LOG_FOCAL], self.geometry[TIME_OFFSET] = math.log(self.focal_scale), self.time_offset_s
        self._optical_rotation = cv2.Rodrigues(geometry[ROTATION])[0]
        self._heading_rotation = cv2.Rodrigues(np.array([0.0, 0.0, geometry[HEADING]]))[0]

    def correct_pose(self, optical: Pose) -> Pose:
        return Pose(optical.position, self._heading_rotation @ optical.rotation @ self._optical_rotation)

    def compute_configured_ray(self, corrected_rotation: Array, direction_enu: Array) -> Array:
        """Return the ray that the configured camera assigns to the pixel of `direction_enu`."""
        ray = direction_enu @ corrected_rotation * (self.focal_scale, self.focal_scale, 1.0)
        return np.asarray(corrected_rotation @ (ray @ self._optical_rotation))


def compute_ray_jacobian(rotation: Array, direction_enu: Array) -> Array:
    """Return the 3 x 5 derivative of a pixel's unit ray in `map` by the first five geometry elements."""
    east, north, _ = direction_enu.tolist()
    axis = rotation[:, 2]
    cosine = axis @ direction_enu
    jacobian = np.empty((3, TIME_OFFSET))
    jacobian[:, ROTATION] = to_cross_matrix(direction_enu).T @ rotation
    jacobian[:, HEADING] = -north, east, 0.0
    jacobian[:, LOG_FOCAL] = cosine * (axis - cosine * direction_enu)
    return jacobian


def to_cross_matrix(vector: Array) -> Array:
    """Return the matrix whose product with another vector is the cross product `vector` x other."""
    x, y, z = vector.tolist()
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


_CROSS_BASIS = np.array([to_cross_matrix(axis).ravel() for axis in np.eye(3)])


def to_rotation_matrices(rotation_vectors: Array) -> Array:
    """Convert (N, 3) rotation vectors to (N, 3, 3) matrices by Rodrigues' formula."""
    angles_rad = np.sqrt(np.einsum("ij,ij->i", rotation_vectors, rotation_vectors) + 1e-18)[:, None, None]
    cross = (rotation_vectors @ _CROSS_BASIS).reshape(-1, 3, 3) / angles_rad
    return np.asarray(np.eye(3) + np.sin(angles_rad) * cross + (1 - np.cos(angles_rad)) * (cross @ cross))
