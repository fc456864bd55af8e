"""A GeoTIFF around `ANCHOR`: pink ground with a black square at `MARKER_ENU`."""

import numpy as np
import rasterio
from rasterio.warp import transform

from uav_follow.geometry.geodesy import GeoAnchor

ANCHOR = GeoAnchor(np.array([3.0, -2.0, 0.0]), 47.3977, 8.5456, 500.0)
MARKER_ENU = np.array([30.0, 20.0, 0.0])
GROUND_RGB = (230, 120, 200)
_SIDE_PX = 100


def write_base_map(path, crs="EPSG:32632", pixel_format="rgb"):
    latitude_deg, longitude_deg, _ = ANCHOR.to_geodetic(MARKER_ENU)
    (x,), (y,) = transform("EPSG:4326", crs, [longitude_deg], [latitude_deg])
    step = 2e-5 if crs == "EPSG:4326" else 2.0
    is_ground = np.ones((1, _SIDE_PX, _SIDE_PX), np.uint8)
    is_ground[:, 44:56, 44:56] = 0
    rgb = is_ground * np.array(GROUND_RGB, np.uint8)[:, None, None]
    bands = {
        "rgb": rgb,
        "rgba": np.vstack([rgb, np.full_like(is_ground, 255)]),
        "palette": is_ground,
        "float": is_ground.astype(np.float32) * 900 + 400,
    }[pixel_format]
    affine = rasterio.Affine(step, 0, x - step * _SIDE_PX / 2, 0, -step, y + step * _SIDE_PX / 2)
    with rasterio.open(
        path, "w", "GTiff", _SIDE_PX, _SIDE_PX, len(bands), crs, affine, bands.dtype
    ) as raster:
        raster.write(bands)
        if pixel_format == "palette":
            raster.write_colormap(1, {0: (0, 0, 0, 255), 1: (*GROUND_RGB, 255)})
    return path
