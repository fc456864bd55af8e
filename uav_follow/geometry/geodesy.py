"""Conversion from `map` to WGS 84. Heights are above the ellipsoid, as in MAVROS."""

import math
from dataclasses import dataclass

import pymap3d

from uav_follow.geometry.arrays import Array


@dataclass(frozen=True, eq=False)
class GeoAnchor:
    """A point known in both `map` and WGS 84: home, or a GPS fix with the pose at its stamp.

    It should be near the points to convert. An autopilot's z is an altitude difference, not a height above a
    tangent plane, so heights need no curvature correction.
    """

    position_enu: Array
    latitude_deg: float
    longitude_deg: float
    ellipsoid_height_m: float

    def is_valid(self) -> bool:
        """Return False for NaN, and for the 0, 0 that autopilots send before their first fix."""
        return (
            abs(self.latitude_deg) <= 90
            and abs(self.longitude_deg) <= 180
            and (self.latitude_deg, self.longitude_deg) != (0, 0)
            and math.isfinite(self.ellipsoid_height_m + self.position_enu.sum())
        )

    def to_geodetic(self, position_enu: Array) -> tuple[float, float, float]:
        """Return latitude and longitude in degrees, and the height above the ellipsoid in meters."""
        east_m, north_m, up_m = (position_enu - self.position_enu).tolist()
        latitude_deg, longitude_deg, _ = pymap3d.enu2geodetic(east_m, north_m, 0.0, *self._origin)
        return float(latitude_deg), float(longitude_deg), self.ellipsoid_height_m + up_m

    def to_east_north(self, latitude_deg: float, longitude_deg: float) -> tuple[float, float]:
        """Return the horizontal position in `map` of a point at the anchor's height."""
        offset_m = pymap3d.geodetic2enu(latitude_deg, longitude_deg, self.ellipsoid_height_m, *self._origin)
        return float(self.position_enu[0] + offset_m[0]), float(self.position_enu[1] + offset_m[1])

    @property
    def _origin(self) -> tuple[float, float, float]:
        return self.latitude_deg, self.longitude_deg, self.ellipsoid_height_m
