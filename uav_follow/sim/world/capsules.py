"""Objects modeled as capsules (people, posts, rocks), and their projection into an image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose

_NEAR_PLANE_M = 0.3


@dataclass(frozen=True, eq=False)
class CapsuleModels:
    """N objects of P capsules each."""

    # N x P x 2 x 3: the endpoints of each capsule's axis, in the world frame.
    ends_m: Array
    # N x P
    radii_m: Array
    # N x P x 3
    colors_bgr: Array


class CapsuleProjection:
    """Capsule models projected into one camera. Rendering and ground truth both use it, so they agree."""

    def __init__(self, models: CapsuleModels, camera: CameraModel, camera_pose: Pose) -> None:
        shape = models.ends_m.shape
        points_optical = camera_pose.to_child(models.ends_m.reshape(-1, 3))
        # N: whether the whole model is beyond the near plane. Where not, the other fields are invalid.
        self.is_in_front = points_optical[:, 2].reshape(shape[0], -1).min(axis=1) > _NEAR_PLANE_M
        points_optical[:, 2] = np.maximum(points_optical[:, 2], _NEAR_PLANE_M)
        self.ends_px = camera.project(points_optical).reshape(*shape[:3], 2)
        points_optical = points_optical.reshape(shape)
        centers = (points_optical[:, :, 0] + points_optical[:, :, 1]) / 2
        self.radii_px = models.radii_m * camera.fx / centers[..., 2]
        self.ranges_m = np.sqrt(np.einsum("npi,npi->np", centers, centers))
        # N: the depth order. Of two upright models, the horizontally nearer one occludes the other.
        offsets_m = models.ends_m[:, 0, 0, :2] - camera_pose.position[:2]
        self.horizontal_distances_m = np.hypot(offsets_m[:, 0], offsets_m[:, 1])
        starts, ends = self.ends_px[:, :, 0], self.ends_px[:, :, 1]
        # N x P x 2: the bounding box corners of each capsule; N x 2: those of each model.
        self.part_min_corners_px = np.minimum(starts, ends) - self.radii_px[..., None]
        self.part_max_corners_px = np.maximum(starts, ends) + self.radii_px[..., None]
        self.min_corners_px = self.part_min_corners_px.min(axis=1)
        self.max_corners_px = self.part_max_corners_px.max(axis=1)

    def find_overlapping(self, min_corner_px: Array, max_corner_px: Array) -> NDArray[np.intp]:
        """Return the indices of the models whose bounding boxes overlap a rectangle."""
        overlaps = ((self.max_corners_px > min_corner_px) & (self.min_corners_px < max_corner_px)).all(axis=1)
        return np.flatnonzero(overlaps & self.is_in_front)
