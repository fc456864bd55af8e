"""Reprojection of a GeoTIFF to the local map."""

import cv2
import numpy as np
import pytest
from support.base_map import ANCHOR, MARKER_ENU, write_base_map

from uav_follow.console.base_map import render_base_map, validate_base_map
from uav_follow.errors import InputFileError

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("crs", "pixel_format"),
    [("EPSG:32632", "rgb"), ("EPSG:4326", "rgba"), ("EPSG:3857", "palette"), ("EPSG:2056", "float")],
)
def test_marker_is_at_its_map_position_in_any_projection(tmp_path, crs, pixel_format):
    path = write_base_map(tmp_path / "site.tif", crs, pixel_format)
    base_map = render_base_map(path, ANCHOR, (-100.0, -10.0, 300.0, 40.0))
    image = cv2.imdecode(np.frombuffer(base_map.jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    west, south, east, north = base_map.bounds_m
    down, right = (np.argwhere(image < 50).mean(axis=0) + 0.5) / image.shape
    assert (west + right * (east - west), north - down * (north - south)) == pytest.approx(
        MARKER_ENU[:2], abs=0.5
    )
    assert east < 140


def test_geotiff_of_another_site_gives_no_image(tmp_path):
    assert render_base_map(write_base_map(tmp_path / "site.tif"), ANCHOR, (5e3, 0.0, 6e3, 50.0)) is None


def test_image_without_georeference_is_rejected(tmp_path):
    cv2.imwrite(str(tmp_path / "plain.tif"), np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(InputFileError, match="not georeferenced"):
        validate_base_map(tmp_path / "plain.tif")
