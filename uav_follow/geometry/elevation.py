"""A GeoTIFF elevation model, and its terrain heights in `map`."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from uav_follow.errors import InputFileError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.geotiff import open_geotiff

# Rise over run of the steepest ground that a person is assumed to walk on (about 19 degrees).
STEEP_SLOPE_GRADIENT = 0.35
# The model is held in memory to avoid disk latency in flight. This many cells take 400 MB.
MAX_CELLS = 100_000_000
# A height outside this range is treated as an undeclared no-data value.
_LAND_HEIGHTS_M = (-500.0, 9000.0)
_FOOT_NAMES = ("ft", "foot", "feet")
_FOOT_M = 0.3048
# Map projections are affine to within a few centimeters over this distance.
_TILE_SIZE_M = 250.0


class ElevationModel:
    """The first band of a GeoTIFF, in any projection and on any vertical datum."""

    def __init__(self, path: str | Path) -> None:
        with open_geotiff(path, "the elevation model") as raster:
            self._read_raster(raster, path)

    def _read_raster(self, raster: Any, path: str | Path) -> None:
        if raster.count >= 3:
            raise InputFileError(
                f"the elevation model {path} has {raster.count} bands; expected heights, not a color image"
            )
        if raster.width * raster.height > MAX_CELLS:
            raise InputFileError(
                f"the elevation model {path} has over {MAX_CELLS:,} cells: crop it to the site"
            )
        unit = (raster.units[0] or "").lower()
        unit_m = _FOOT_M if any(name in unit for name in _FOOT_NAMES) else 1.0
        heights_m = raster.read(1, out_dtype="float32")
        heights_m[raster.read_masks(1) == 0] = np.nan
        heights_m *= raster.scales[0] * unit_m
        heights_m += raster.offsets[0] * unit_m
        heights_m[(heights_m < _LAND_HEIGHTS_M[0]) | (heights_m > _LAND_HEIGHTS_M[1])] = np.nan
        self.heights_m = heights_m
        self._crs = raster.crs
        self._to_cell = np.reshape((~raster.transform)[:6], (2, 3))

    def project_to_cell(self, latitude_deg: float, longitude_deg: float) -> Array:
        """Return the fractional column and row, with the first cell's center at 0.5."""
        from rasterio.warp import transform

        try:
            (x,), (y,) = transform("EPSG:4326", self._crs, [longitude_deg], [latitude_deg])
        except Exception:  # GDAL's error for a point outside the projection's domain has no public class.
            return np.full(2, np.nan)
        return np.asarray(self._to_cell @ (x, y, 1.0))

    def compute_center_geodetic(self) -> tuple[float, float]:
        """Return the latitude and the longitude of the raster's center, in degrees."""
        from rasterio.warp import transform

        center = np.array(self.heights_m.shape[::-1]) / 2
        x, y = np.linalg.solve(self._to_cell[:, :2], center - self._to_cell[:, 2])
        (longitude_deg,), (latitude_deg,) = transform(self._crs, "EPSG:4326", [x], [y])
        return latitude_deg, longitude_deg

    def get_height_m(self, latitude_deg: float, longitude_deg: float) -> float:
        """Return the height on the model's own datum; NaN where it has no data."""
        return self.interpolate_height_m(*self.project_to_cell(latitude_deg, longitude_deg))

    def interpolate_height_m(self, column: float, row: float) -> float:
        """Return the bilinearly interpolated height; NaN outside the model or next to a no-data cell."""
        rows, columns = self.heights_m.shape
        if not (0 <= column <= columns and 0 <= row <= rows):
            return math.nan
        left, column_fraction = divmod(max(column - 0.5, 0.0), 1)
        top, row_fraction = divmod(max(row - 0.5, 0.0), 1)
        cells = self.heights_m[int(top) : int(top) + 2, int(left) : int(left) + 2].tolist()
        upper, lower = (line[0] + column_fraction * (line[-1] - line[0]) for line in (cells[0], cells[-1]))
        return float(upper + row_fraction * (lower - upper))


class Terrain:
    """An elevation model's heights relative to home, which are independent of its vertical datum."""

    def __init__(self, model: ElevationModel, home: GeoAnchor) -> None:
        self._model = model
        self._home = home
        self._home_height_m = model.get_height_m(home.latitude_deg, home.longitude_deg)
        self._affine_by_tile: dict[tuple[int, int], list[list[float]]] = {}

    @property
    def has_home_coverage(self) -> bool:
        return math.isfinite(self._home_height_m)

    def interpolate_rise_m(self, x_m: float, y_m: float) -> float:
        """Return the ground's height above home at a position in `map`; NaN where there is no data."""
        if not math.isfinite(x_m + y_m):
            return math.nan
        key = round(x_m / _TILE_SIZE_M), round(y_m / _TILE_SIZE_M)
        if key not in self._affine_by_tile:
            self._affine_by_tile[key] = self._fit_affine(key[0] * _TILE_SIZE_M, key[1] * _TILE_SIZE_M)
        column, row = (
            per_x * x_m + per_y * y_m + offset for per_x, per_y, offset in self._affine_by_tile[key]
        )
        return self._model.interpolate_height_m(column, row) - self._home_height_m

    def _fit_affine(self, x_m: float, y_m: float) -> list[list[float]]:
        """Return the local 2 x 3 affine map from `map` to cells. A projection per frame is too slow."""
        points = np.array([[x_m, y_m, 1.0], [x_m + 1.0, y_m, 1.0], [x_m, y_m + 1.0, 1.0]])
        cells = [self._model.project_to_cell(*self._home.to_geodetic(point)[:2]) for point in points]
        return np.linalg.solve(points, cells).T.tolist()
