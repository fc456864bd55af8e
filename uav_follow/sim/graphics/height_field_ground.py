"""Rendering of a height field. Rays are cast on a coarse pixel grid, and interpolated in between."""

import math

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.sim.graphics.ground import HAZE_OPAQUE_STEEPNESS, HAZE_START_STEEPNESS, GroundRenderer
from uav_follow.sim.graphics.ground_texture import COARSEST_LEVEL, FINEST_TEXEL_M, GroundTexture
from uav_follow.sim.world.height_field import HeightField

_CELLS_PER_ROW = 64
# The haze depends on the camera's height above the ground, but on no less than this.
_MIN_HAZE_HEIGHT_M = 10.0
# This bounds a texture patch's memory when one mipmap level covers ground that lies far apart.
_MAX_PATCH_TEXELS = 4096


class HeightFieldRenderer(GroundRenderer):
    """Renders a `HeightField`. The terrain occludes itself, but not the people."""

    def __init__(
        self, terrain: HeightField, texture: GroundTexture, camera: CameraModel, *, is_half_resolution: bool
    ) -> None:
        super().__init__(texture, camera, is_half_resolution=is_half_resolution)
        self._terrain = terrain
        self._cell_px = math.ceil(self._camera.width / _CELLS_PER_ROW)
        # As `cv2.resize` assumes, a ray passes through the center of each cell. One more ring of cells
        # surrounds the image, so that its border is interpolated too.
        xs, ys = (
            (np.arange(-1, math.ceil(size / self._cell_px) + 1) + 0.5) * self._cell_px - 0.5
            for size in (self._camera.width, self._camera.height)
        )
        self._rays = np.dstack([*np.meshgrid(xs, ys), np.ones((len(ys), len(xs)))]) @ self._pixel_to_ray.T

    def _draw_ground(self, camera_pose: Pose) -> None:
        origin_enu, rays = camera_pose.position, self._rays @ camera_pose.rotation.T
        height_m = max(float(origin_enu[2] - self._terrain.get_height_m(*origin_enu[:2])), _MIN_HAZE_HEIGHT_M)
        max_depth_m = height_m / HAZE_OPAQUE_STEEPNESS
        depths_m = self._terrain.cast_rays(origin_enu, rays.reshape(-1, 3), max_depth_m)
        depths_m = depths_m.reshape(rays.shape[:2])
        points_m = origin_enu[:2] + rays[..., :2] * np.minimum(depths_m, max_depth_m)[..., None]
        levels = self._compute_levels(points_m)
        for level in np.unique(levels[1:-1, 1:-1]).tolist():
            self._draw_level(level, levels == level, points_m)
        sky_steepness = np.minimum(-rays[..., 2], HAZE_OPAQUE_STEEPNESS)
        steepness = np.where(np.isfinite(depths_m), height_m / depths_m, sky_steepness)[1:-1, 1:-1]
        if steepness.min() < HAZE_START_STEEPNESS:
            self._blend_haze(self._canvas, steepness)

    def _compute_levels(self, points_m: Array) -> Array:
        """Return each cell's mipmap level, from the ground distance to its neighbors."""
        spans_m = np.maximum(*(np.linalg.norm(np.gradient(points_m, axis=axis), axis=2) for axis in (0, 1)))
        footprints = spans_m / self._cell_px * self._camera.fx / self._finest_level_range_m
        return np.asarray(np.ceil(np.log2(np.maximum(footprints, 1.0))).clip(0, COARSEST_LEVEL), int)

    def _draw_level(self, level: int, is_selected: Array, points_m: Array) -> None:
        """Draw the selected cells from the texture of one mipmap level."""
        cell_px = self._cell_px
        mask = is_selected[1:-1, 1:-1].astype(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        mask = mask[top : top + height, left : left + width]
        points_m = points_m[top : top + height + 2, left : left + width + 2]
        # A cell's pixels lie between its own ray and those of its neighbors.
        needed_m = points_m[cv2.dilate(np.pad(mask, 1), np.ones((3, 3), np.uint8)) > 0]
        min_corner_m, max_corner_m = needed_m.min(axis=0), needed_m.max(axis=0)
        excess = float((max_corner_m - min_corner_m).max()) / (_MAX_PATCH_TEXELS * FINEST_TEXEL_M)
        level = min(max(level, math.ceil(math.log2(max(excess, 1.0)))), COARSEST_LEVEL)
        patch = self._get_patch(0.0, level, [tuple(min_corner_m), tuple(max_corner_m)])
        coarse_map = points_m @ patch.world_to_pixel[:2, :2].T + patch.world_to_pixel[:2, 2]
        part = self._canvas[top * cell_px :, left * cell_px :][: height * cell_px, : width * cell_px]
        rows, columns = slice(len(part)), slice(part.shape[1])
        pixel_map = cv2.resize(coarse_map.astype(np.float32), None, fx=cell_px, fy=cell_px)
        pixel_map = pixel_map[cell_px:, cell_px:][rows, columns]
        warped = cv2.remap(patch.image, pixel_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        pixel_mask = mask.repeat(cell_px, axis=1).repeat(cell_px, axis=0)[rows, columns]
        cv2.copyTo(warped, pixel_mask, part)
