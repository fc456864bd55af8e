"""Reading and interpolation of GeoTIFF elevation models."""

import math

import cv2
import numpy as np
import pytest
from support.geolocation import HOME_GEODETIC, write_elevation_model

from uav_follow.errors import InputFileError
from uav_follow.geometry import elevation
from uav_follow.geometry.elevation import ElevationModel, Terrain
from uav_follow.geometry.geodesy import GeoAnchor

HOME = GeoAnchor(np.array([10.0, -5.0, 3.0]), *HOME_GEODETIC)


def compute_hillside_height_m(east_m, north_m):
    return 488.0 + 0.1 * east_m - 0.05 * north_m


def create_terrain(tmp_path, height_m=compute_hillside_height_m, **options):
    return Terrain(ElevationModel(write_elevation_model(tmp_path / "site.tif", height_m, **options)), HOME)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crs": "EPSG:4326", "cell": 1 / 3600},
        {"crs": "EPSG:2056", "compress": "deflate", "tiled": True},
        {"crs": "EPSG:3857", "cell": 5.0, "dtype": "float64"},
        {"crs": "EPSG:32632+5773"},
    ],
)
@pytest.mark.slow
def test_rise_above_home_is_independent_of_projection(tmp_path, options):
    terrain = create_terrain(tmp_path, **options)
    assert terrain.interpolate_rise_m(10.0, -5.0) == pytest.approx(0.0, abs=0.01)
    assert terrain.interpolate_rise_m(160.0, 55.0) == pytest.approx(12.0, abs=0.01)


@pytest.mark.parametrize("options", [{"units": "ft"}, {"crs": "EPSG:32632+6360"}])
def test_heights_in_feet_are_converted(tmp_path, options):
    terrain = create_terrain(
        tmp_path, lambda east, north: compute_hillside_height_m(east, north) / 0.3048, **options
    )
    assert terrain.interpolate_rise_m(110.0, -5.0) == pytest.approx(10.0, abs=0.01)


@pytest.mark.parametrize(("fill_value", "nodata"), [(0, 0), (-32768, -32768), (-9999, None)])
def test_no_data_cell_is_nan(tmp_path, fill_value, nodata):
    terrain = create_terrain(
        tmp_path, lambda east, _: np.where(east > 50, fill_value, 488), dtype="int16", nodata=nodata
    )
    assert terrain.interpolate_rise_m(30.0, 0.0) == 0
    assert math.isnan(terrain.interpolate_rise_m(90.0, 0.0))


@pytest.mark.parametrize("x_m", [300.0, -300.0, 1e7, math.nan])
def test_height_outside_model_is_nan(tmp_path, x_m):
    assert math.isnan(create_terrain(tmp_path).interpolate_rise_m(x_m, 0.0))


def test_model_of_another_site_does_not_cover_home(tmp_path):
    model = ElevationModel(write_elevation_model(tmp_path / "site.tif", compute_hillside_height_m))
    terrain = Terrain(model, GeoAnchor(np.zeros(3), -1.0, 99.0, 0.0))
    assert not terrain.has_home_coverage
    assert math.isnan(terrain.interpolate_rise_m(0.0, 0.0))


@pytest.mark.slow
def test_invalid_files_are_rejected(tmp_path, monkeypatch):
    (tmp_path / "notes.tif").write_text("not an image")
    cv2.imwrite(str(tmp_path / "plain.tif"), np.zeros((8, 8), np.uint16))
    write_elevation_model(tmp_path / "photo.tif", compute_hillside_height_m, count=3)
    write_elevation_model(tmp_path / "cut.tif", compute_hillside_height_m)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "cut.tif").read_bytes()[:20000])
    patterns = {
        "absent.tif": "does not exist",
        "notes.tif": "not a readable GeoTIFF",
        "cut.tif": "not a readable GeoTIFF",
        "plain.tif": "not georeferenced",
        "photo.tif": "3 bands",
    }
    for name, pattern in patterns.items():
        with pytest.raises(InputFileError, match=pattern):
            ElevationModel(tmp_path / name)
    monkeypatch.setattr(elevation, "MAX_CELLS", 1000)
    with pytest.raises(InputFileError, match="crop it"):
        ElevationModel(write_elevation_model(tmp_path / "large.tif", compute_hillside_height_m))
