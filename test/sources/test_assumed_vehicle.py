import pytest

from uav_follow.errors import ParameterError
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.messages.vehicle import Home
from uav_follow.sources.assumed_vehicle import AssumedVehicle, AssumedVehicleParameters


@pytest.mark.parametrize("values", [{}, {"latitude_deg": 22.3, "longitude_deg": 39.1}])
def test_footage_is_georeferenced_only_with_configured_coordinates(values):
    messages = AssumedVehicle(AssumedVehicleParameters(**values)).create_messages(0.0)
    (home,) = (message for message in messages if isinstance(message, Home))
    anchor = GeoAnchor(home.position_enu, home.latitude_deg, home.longitude_deg, home.ellipsoid_height_m)
    assert anchor.is_valid() == bool(values)


def test_latitude_without_longitude_is_rejected():
    with pytest.raises(ParameterError, match="longitude_deg"):
        AssumedVehicleParameters(latitude_deg=22.3)
