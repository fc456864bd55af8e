"""Opens a user's GeoTIFF, with one-line errors."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uav_follow.errors import EnvironmentSetupError, InputFileError


@contextlib.contextmanager
def open_geotiff(path: str | Path, description: str) -> Iterator[Any]:
    """Yield a georeferenced rasterio dataset. Errors, also while reading it, begin with `description`."""
    try:
        import rasterio
    except ImportError:
        raise EnvironmentSetupError(f"{description} needs rasterio: pip install rasterio") from None
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputFileError(f"{description} {path} does not exist")
    try:
        with warnings.catch_warnings(), rasterio.Env(GTIFF_REPORT_COMPD_CS=True):
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            with rasterio.open(file, driver="GTiff") as raster:
                crs = raster.crs
                if not crs or not (crs.is_geographic or crs.is_projected) or raster.transform.is_identity:
                    raise InputFileError(f"{description} {path} is not georeferenced")
                yield raster
    except (OSError, rasterio.errors.RasterioError):
        raise InputFileError(f"{description} {path} is not a readable GeoTIFF") from None
