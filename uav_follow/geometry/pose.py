"""Rigid transforms, and the axes of a camera's optical frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from transforms3d import euler, quaternions

from uav_follow.geometry.arrays import Array


def wrap_angle(angle_rad: float) -> float:
    """Return `angle_rad` wrapped to [-pi, pi]."""
    return math.remainder(angle_rad, math.tau)


@dataclass(frozen=True, eq=False)
class Pose:
    """A child frame's pose in its parent: parent point = rotation (3 x 3) @ child point + position (3)."""

    position: Array
    rotation: Array

    @classmethod
    def from_quaternion(cls, position: ArrayLike, quaternion_wxyz: Sequence[float]) -> "Pose":
        """Return a pose. A zero quaternion gives a NaN rotation, where transforms3d gives the identity."""
        is_valid = 0 < math.hypot(*quaternion_wxyz) < math.inf
        rotation = quaternions.quat2mat(quaternion_wxyz) if is_valid else np.full((3, 3), np.nan)
        return cls(np.asarray(position, float), rotation)

    @classmethod
    def from_euler(
        cls, position: ArrayLike, roll_rad: float = 0.0, pitch_rad: float = 0.0, yaw_rad: float = 0.0
    ) -> "Pose":
        """Return a pose from REP 103 Euler angles: positive pitch is nose down, positive yaw is left."""
        return cls(np.asarray(position, float), euler.euler2mat(roll_rad, pitch_rad, yaw_rad))

    @property
    def quaternion_wxyz(self) -> Array:
        return np.asarray(quaternions.mat2quat(self.rotation))

    @property
    def yaw_rad(self) -> float:
        """The heading of the x axis; in ENU 0 is east."""
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    def is_finite(self) -> bool:
        return math.isfinite(self.position.sum() + self.rotation.sum())

    def inverse(self) -> "Pose":
        return Pose(-self.position @ self.rotation, self.rotation.T)

    def to_parent(self, points: ArrayLike) -> Array:
        """Transform `points`, of shape (3,) or (N, 3), from the child frame to the parent frame."""
        return np.asarray(points) @ self.rotation.T + self.position

    def to_child(self, points: ArrayLike) -> Array:
        """Transform `points`, of shape (3,) or (N, 3), from the parent frame to the child frame."""
        return (np.asarray(points) - self.position) @ self.rotation

    def __matmul__(self, child: "Pose") -> "Pose":
        return Pose(self.rotation @ child.position + self.position, self.rotation @ child.rotation)


# camera_optical_frame (x right, y down, z forward) in camera_link (x forward, y left, z up).
OPTICAL_IN_CAMERA_LINK = Pose(np.zeros(3), np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]]))
