"""A user's own site for a rehearsal: its home position, its elevation model and a route from a GPX file."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pymap3d

from uav_follow.errors import InputFileError, ParameterError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.elevation import ElevationModel
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.parameters import Parameters, parameter
from uav_follow.sim.vehicle.mavros import HOME_GEODETIC
from uav_follow.sim.world.paths import TARGET_START_M, WALKING_MPS, Route
from uav_follow.sources.gpx import GpxPoint, read_gpx_points

MAX_DURATION_S = 3600.0
_FINAL_HOVER_S = 5.0
_MAX_ROUTE_SPEED_MPS = 15.0
_MAX_DISTANCE_FROM_HOME_M = 100_000.0
# The route's initial direction is that to its first point beyond this distance, which GPS noise is not.
_HEADING_BASELINE_M = 10.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SiteParameters(Parameters):
    """The place of a simulated flight."""

    route_file: str = parameter("", "A GPX track or route for the target, instead of the scenario's path.")
    route_speed_mps: float = parameter(
        0.0,
        f"The target's speed on `route_file`. 0 uses the track's times, or {WALKING_MPS:g} m/s without any.",
        unit="m/s",
        limits=(0.0, _MAX_ROUTE_SPEED_MPS),
    )
    elevation_model: str = parameter("", "A GeoTIFF of terrain heights, which shapes the simulated ground.")
    home_latitude_deg: float = parameter(
        0.0,
        "The takeoff point's latitude. If both coordinates are 0, home is 15 m before the start of "
        "`route_file`, or else inside `elevation_model`.",
        unit="deg",
        limits=(-89.0, 89.0),
    )
    home_longitude_deg: float = parameter(
        0.0, "The takeoff point's longitude.", unit="deg", limits=(-180.0, 180.0)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.route_speed_mps and not self.route_file:
            raise ParameterError("route_speed_mps needs a route_file")
        if bool(self.home_latitude_deg) != bool(self.home_longitude_deg):
            raise ParameterError(
                "set both home_latitude_deg and home_longitude_deg; 0 means unset, so write it as 1e-9"
            )


@dataclass(frozen=True, eq=False)
class Site:
    """Home is the origin of the world's ENU frame."""

    home_geodetic: tuple[float, float, float] = HOME_GEODETIC
    elevation_model: ElevationModel | None = None
    route: Route | None = None
    # The route's initial direction, counterclockwise from east.
    heading_rad: float = 0.0
    # The duration of the flight along the route; 0 without a route.
    duration_s: float = 0.0

    @property
    def home(self) -> GeoAnchor:
        return GeoAnchor(np.zeros(3), *self.home_geodetic)


def load_site(parameters: SiteParameters, duration_s: float) -> Site:
    """Read the site's files. A `duration_s` other than 0 truncates the route."""
    model = ElevationModel(parameters.elevation_model) if parameters.elevation_model else None
    points = read_gpx_points(Path(parameters.route_file).expanduser()) if parameters.route_file else []
    heading_rad = _compute_initial_heading_rad(points) if points else 0.0
    latitude_deg, longitude_deg = _choose_home(parameters, model, points, heading_rad)
    height_m = model.get_height_m(latitude_deg, longitude_deg) if model else HOME_GEODETIC[2]
    if math.isnan(height_m):
        raise ParameterError(
            f"elevation_model {parameters.elevation_model} does not cover home at latitude "
            f"{latitude_deg:.5f}, longitude {longitude_deg:.5f}; use a model of that site, or set "
            "home_latitude_deg and home_longitude_deg"
        )
    home_geodetic = (latitude_deg, longitude_deg, height_m)
    if not points:
        return Site(home_geodetic, model)
    route = _plan_route(points, home_geodetic, parameters)
    if not duration_s and route.duration_s > MAX_DURATION_S:
        raise ParameterError(
            f"route_file {parameters.route_file} takes {route.duration_s:.0f} s, and the limit is "
            f"{MAX_DURATION_S:g} s; set duration_s to fly its first part, or set route_speed_mps"
        )
    return Site(home_geodetic, model, route, heading_rad, duration_s or route.duration_s + _FINAL_HOVER_S)


def _choose_home(
    parameters: SiteParameters, model: ElevationModel | None, points: list[GpxPoint], heading_rad: float
) -> tuple[float, float]:
    if parameters.home_latitude_deg:
        return parameters.home_latitude_deg, parameters.home_longitude_deg
    if points:
        offset_enu = -TARGET_START_M[0] * np.array([math.cos(heading_rad), math.sin(heading_rad), 0.0])
        return GeoAnchor(np.zeros(3), *points[0][:2], 0.0).to_geodetic(offset_enu)[:2]
    if model is None or math.isfinite(model.get_height_m(*HOME_GEODETIC[:2])):
        return HOME_GEODETIC[:2]
    latitude_deg, longitude_deg = model.compute_center_geodetic()
    _log.warning(
        "home is at the center of elevation_model %s; to move it, change home_latitude_deg:=%.5f "
        "home_longitude_deg:=%.5f",
        parameters.elevation_model,
        latitude_deg,
        longitude_deg,
    )
    return latitude_deg, longitude_deg


def _project_points(points: list[GpxPoint], origin: tuple[float, float, float]) -> Array:
    """Return N x 3 ENU positions of the points, taken at the origin's height."""
    latitudes_deg, longitudes_deg = np.array([point[:2] for point in points]).T
    return np.column_stack(pymap3d.geodetic2enu(latitudes_deg, longitudes_deg, origin[2], *origin))


def _compute_initial_heading_rad(points: list[GpxPoint]) -> float:
    offsets_m = _project_points(points, (*points[0][:2], 0.0))
    east_m, north_m, _ = offsets_m[np.minimum(np.hypot(*offsets_m.T[:2]), _HEADING_BASELINE_M).argmax()]
    return math.atan2(north_m, east_m) if math.hypot(east_m, north_m) > 0.1 else 0.0


def _plan_route(
    points: list[GpxPoint], home: tuple[float, float, float], parameters: SiteParameters
) -> Route:
    path = parameters.route_file
    positions_enu = _project_points(points, home)
    distances_m = np.linalg.norm(positions_enu, axis=1)
    if distances_m.max() > _MAX_DISTANCE_FROM_HOME_M:
        raise InputFileError(
            f"{path}: point {distances_m.argmax() + 1} is {distances_m.max() / 1000:.0f} km from home; "
            f"the limit is {_MAX_DISTANCE_FROM_HOME_M / 1000:.0f} km"
        )
    positions_m = positions_enu[:, :2]
    lengths_m = np.linalg.norm(np.diff(positions_m, axis=0), axis=1)
    intervals_s = None if parameters.route_speed_mps else _compute_intervals_s(points, path)
    if intervals_s is None:
        intervals_s = lengths_m / (parameters.route_speed_mps or WALKING_MPS)
    elif jump_count := int((lengths_m > _MAX_ROUTE_SPEED_MPS * intervals_s + 0.1).sum()):
        _log.warning("%s: %d legs were slowed to %g m/s", path, jump_count, _MAX_ROUTE_SPEED_MPS)
    intervals_s = np.maximum(intervals_s, lengths_m / _MAX_ROUTE_SPEED_MPS)
    route = Route(positions_m[0])
    for position_m, interval_s in zip(positions_m[1:], intervals_s.tolist(), strict=True):
        route.add_timed_waypoint(position_m, interval_s)
    return route


def _compute_intervals_s(points: list[GpxPoint], path: str) -> Array | None:
    """Return the time between consecutive points, or None unless the first and the last have times."""
    first_s, last_s = points[0].time_s, points[-1].time_s
    if first_s is None or last_s is None or len({point.time_s for point in points}) == 1:
        return None
    indices = np.array([index for index, point in enumerate(points) if point.time_s is not None])
    times_s = np.array([points[index].time_s for index in indices], float) - first_s
    if len(decreases := np.flatnonzero(np.diff(times_s) < 0)):
        raise InputFileError(
            f"{path}: the time decreases at point {indices[decreases[0] + 1] + 1}; "
            "set route_speed_mps to ignore the times"
        )
    # A logger that is faster than its clock's resolution repeats times. Those points are spread evenly.
    is_first = np.diff(times_s, prepend=-1.0) > 0
    return np.asarray(np.diff(np.interp(np.arange(len(points)), indices[is_first], times_s[is_first])))
