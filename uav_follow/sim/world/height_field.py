"""Terrain of any shape: a grid of heights, resampled from an elevation model."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.elevation import ElevationModel
from uav_follow.geometry.geodesy import GeoAnchor

# The ground is resampled this far beyond the given points, and continues level from there.
_MARGIN_M = 300.0
_MIN_CELL_M = 1.0
_MAX_CELLS_PER_SIDE = 2048
# A map projection is interpolated between this many points per side, with an error of centimeters.
_PROJECTED_POINTS_PER_SIDE = 9
# A ray is sampled at geometrically increasing depths, and the intersection is refined by regula falsi.
_FIRST_STEP_PER_CLEARANCE = 0.4
_DEPTH_GROWTH_FACTOR = 1.2
_REFINEMENT_COUNT = 3
_MIN_CLEARANCE_M = 0.05


@dataclass(frozen=True, eq=False)
class HeightField:
    """Bilinearly interpolated heights above home. Rows run north and columns east."""

    heights_m: Array
    # East and north of the first sample.
    corner_m: tuple[float, float]
    cell_m: float

    @classmethod
    def from_elevation_model(cls, model: ElevationModel, home: GeoAnchor, points_m: Array) -> "HeightField":
        """Resample `model` around home and N x 2 `points_m`. A gap in its data has the nearest height.

        The model must cover home.
        """
        min_corner_m = np.minimum(points_m.min(axis=0), 0.0) - _MARGIN_M
        size_m = np.maximum(points_m.max(axis=0), 0.0) + _MARGIN_M - min_corner_m
        cell_m = max(_MIN_CELL_M, float(size_m.max()) / _MAX_CELLS_PER_SIDE)
        # Home is a sample, so its height is exact.
        min_corner_m = np.floor(min_corner_m / cell_m) * cell_m
        column_count, row_count = (np.ceil(size_m / cell_m).astype(int) + 1).tolist()
        easts_m, norths_m = (
            start_m + cell_m * np.linspace(0, count - 1, _PROJECTED_POINTS_PER_SIDE)
            for start_m, count in zip(min_corner_m, (column_count, row_count), strict=True)
        )
        coarse_cells = np.array(
            [
                [model.project_to_cell(*home.to_geodetic(np.array([x, y, 0.0]))[:2]) for x in easts_m]
                for y in norths_m
            ]
        )
        row_weights, column_weights = map(_compute_upsampling_weights, (row_count, column_count))
        indices = [row_weights @ coarse_cells[..., axis] @ column_weights.T - 0.5 for axis in (1, 0)]
        heights_m = ndimage.map_coordinates(model.heights_m, indices, order=1, mode="nearest")
        if (is_missing := np.isnan(heights_m)).any():
            nearest = ndimage.distance_transform_edt(is_missing, return_distances=False, return_indices=True)
            heights_m = heights_m[tuple(nearest)]
        home_height_m = model.get_height_m(home.latitude_deg, home.longitude_deg)
        return cls(heights_m - home_height_m, tuple(min_corner_m.tolist()), cell_m)

    def get_height_m(self, east_m: ArrayLike, north_m: ArrayLike) -> Array:
        rows = np.subtract(north_m, self.corner_m[1]) / self.cell_m
        columns = np.subtract(east_m, self.corner_m[0]) / self.cell_m
        heights_m = ndimage.map_coordinates(
            self.heights_m, [rows.ravel(), columns.ravel()], float, order=1, mode="nearest"
        )
        return np.asarray(heights_m.reshape(rows.shape))

    def cast_rays(self, origin_enu: Array, rays: Array, max_depth: float) -> Array:
        """Return the multiple of each of N x 3 `rays` that meets the ground; inf beyond `max_depth`."""

        def compute_clearances_m(directions: Array, depths: ArrayLike) -> Array:
            east_m, north_m, up_m = origin_enu[:, None] + directions.T * depths
            return np.asarray(up_m - self.get_height_m(east_m, north_m))

        clearance_m = max(float(origin_enu[2] - self.get_height_m(*origin_enu[:2])), _MIN_CLEARANCE_M)
        # Each ray's bracket: a depth above the ground and one below it, with their clearances.
        near, near_m = np.zeros(len(rays)), np.full(len(rays), clearance_m)
        far, far_m = np.full(len(rays), math.inf), np.zeros(len(rays))
        active = np.arange(len(rays))
        depth = _FIRST_STEP_PER_CLEARANCE * clearance_m
        while len(active) and depth < max_depth * _DEPTH_GROWTH_FACTOR:
            clearances_m = compute_clearances_m(rays[active], depth)
            is_below = clearances_m <= 0
            far[active[is_below]], far_m[active[is_below]] = depth, clearances_m[is_below]
            active = active[~is_below]
            near[active], near_m[active] = depth, clearances_m[~is_below]
            depth *= _DEPTH_GROWTH_FACTOR
        depths, is_hit = far.copy(), np.isfinite(far)
        rays, near, near_m, far, far_m = (values[is_hit] for values in (rays, near, near_m, far, far_m))
        for _ in range(_REFINEMENT_COUNT):
            middle = near + (far - near) * near_m / (near_m - far_m)
            middle_m = compute_clearances_m(rays, middle)
            is_below = middle_m <= 0
            far, far_m = np.where(is_below, (middle, middle_m), (far, far_m))
            near, near_m = np.where(is_below, (near, near_m), (middle, middle_m))
        depths[is_hit] = near + (far - near) * near_m / (near_m - far_m)
        return depths


def _compute_upsampling_weights(count: int) -> Array:
    """Return the matrix that linearly interpolates `count` samples from the projected points."""
    positions = np.linspace(0, _PROJECTED_POINTS_PER_SIDE - 1, count)
    return np.asarray(np.maximum(1 - np.abs(positions[:, None] - np.arange(_PROJECTED_POINTS_PER_SIDE)), 0))
