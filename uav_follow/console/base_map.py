"""A user's GeoTIFF as a base map: one JPEG, reprojected to local east and north."""

import base64
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.geotiff import open_geotiff

# West, south, east and north, in meters.
Bounds = tuple[float, float, float, float]

_MAX_SIDE_PX = 1600
_JPEG_QUALITY = 70
_MAX_LOCAL_EXTENT_M = 100_000.0
_DESCRIPTION = "the base map"
_STRETCH_PERCENTILES = (1, 99)


class BaseMapImage(NamedTuple):
    """A north-up image that covers `bounds_m` in `map`. It is white where the GeoTIFF has no data."""

    jpeg: bytes
    bounds_m: Bounds

    @property
    def data_url(self) -> str:
        return f"data:image/jpeg;base64,{base64.b64encode(self.jpeg).decode()}"


def validate_base_map(path: str | Path) -> None:
    """Raise an `InputError` unless `path` is a readable, georeferenced GeoTIFF."""
    with open_geotiff(path, _DESCRIPTION):
        pass


def render_base_map(path: str | Path, anchor: GeoAnchor, bounds_m: Bounds) -> BaseMapImage | None:
    """Return the part of the GeoTIFF inside `bounds_m`, or None if it has no data there."""
    with open_geotiff(path, _DESCRIPTION) as raster:
        from rasterio.enums import ColorInterp, Resampling
        from rasterio.transform import Affine
        from rasterio.vrt import WarpedVRT
        from rasterio.warp import transform_bounds

        local_crs = (
            f"+proj=aeqd +datum=WGS84 +lat_0={anchor.latitude_deg:.9f} +lon_0={anchor.longitude_deg:.9f} "
            f"+x_0={anchor.position_enu[0]:.3f} +y_0={anchor.position_enu[1]:.3f}"
        )
        extent_m = transform_bounds(raster.crs, local_crs, *raster.bounds)
        # A south-up raster has its bounds in reverse order.
        corners_m = np.sort(np.reshape(extent_m, (2, 2)), axis=0)
        # The corners of a global raster do not bound it in this projection.
        is_local = np.ptp(corners_m, axis=0).max() < _MAX_LOCAL_EXTENT_M
        clipped_m = np.clip(corners_m, bounds_m[:2], bounds_m[2:]) if is_local else np.array(bounds_m)
        west, south, east, north = clipped_m.ravel().tolist()
        if west == east or south == north:
            return None
        step_m = max(east - west, north - south) / _MAX_SIDE_PX
        has_palette = raster.colorinterp[0] == ColorInterp.palette
        width, height = (max(round(side_m / step_m), 1) for side_m in (east - west, north - south))
        with WarpedVRT(
            raster,
            crs=local_crs,
            transform=Affine((east - west) / width, 0, west, 0, (south - north) / height, north),
            width=width,
            height=height,
            resampling=Resampling.nearest if has_palette else Resampling.bilinear,
            add_alpha=ColorInterp.alpha not in raster.colorinterp,
        ) as warped:
            has_data = warped.read(warped.colorinterp.index(ColorInterp.alpha) + 1) > 0
            bands = warped.read([1, 2, 3] if raster.count >= 3 else [1]).transpose(1, 2, 0)
        has_data &= np.isfinite(bands).all(axis=2)
        if not has_data.any():
            return None
        image = np.full((height, width, 3), 255, np.uint8)
        pixels = bands[has_data]
        image[has_data] = _apply_palette(pixels, raster) if has_palette else _stretch_to_uint8(pixels)
    jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    return BaseMapImage(jpeg.tobytes(), (west, south, east, north))


def _apply_palette(pixels: Array, raster: Any) -> Array:
    palette = np.array([color[:3] for _, color in sorted(raster.colormap(1).items())], np.uint8)
    return np.asarray(palette.take(pixels[:, 0], axis=0, mode="clip"))


def _stretch_to_uint8(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    low, high = np.percentile(pixels, _STRETCH_PERCENTILES)
    return np.asarray(np.clip((pixels - low) * (255 / ((high - low) or 1)), 0, 255), np.uint8)
