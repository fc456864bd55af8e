"""Conversion from `map` to WGS 84."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import transform

from uav_follow.geometry.geodesy import GeoAnchor

OFFSETS_M = st.floats(-1000, 1000)


@given(st.floats(-85, 85), st.floats(-180, 180), OFFSETS_M, OFFSETS_M)
@pytest.mark.slow
def test_positions_match_proj_within_1_cm(latitude_deg, longitude_deg, east_m, north_m):
    anchor = GeoAnchor(np.array([30.0, -20.0, 7.0]), latitude_deg, longitude_deg, 20.0)
    point = anchor.position_enu + np.array([east_m, north_m, -12.0])
    found_latitude_deg, found_longitude_deg, height_m = anchor.to_geodetic(point)
    around_anchor = f"+proj=aeqd +lat_0={latitude_deg:.12f} +lon_0={longitude_deg:.12f} +datum=WGS84"
    (x,), (y,) = transform("EPSG:4326", around_anchor, [found_longitude_deg], [found_latitude_deg])
    assert math.dist((x, y), (east_m, north_m)) < 0.01
    assert height_m == pytest.approx(8.0)


@pytest.mark.parametrize(
    "geodetic", [(0.0, 0.0, 17.0), (math.nan, 8.0, 0.0), (47.0, 8.0, math.nan), (91, 8, 0)]
)
def test_invalid_fix_gives_invalid_anchor(geodetic):
    assert not GeoAnchor(np.zeros(3), *geodetic).is_valid()
