"""A flight at a user's own site, from an elevation model and a GPX route."""

import csv
import math
from dataclasses import replace
from datetime import datetime, timedelta

import cv2
import numpy as np
import pymap3d
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.geolocation import HOME_GEODETIC, write_elevation_model

from uav_follow.cli.main import main
from uav_follow.errors import InputError
from uav_follow.flight_report.trace_reader import read_trace
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.render import Renderer
from uav_follow.sim.scenarios import WorldOptions, build_world
from uav_follow.sim.simulator import Simulator
from uav_follow.sim.world.height_field import HeightField

HOME_VALUES = {"home_latitude_deg": HOME_GEODETIC[0], "home_longitude_deg": HOME_GEODETIC[1]}


def compute_rise_m(east_m, north_m):
    return 0.2 * north_m + 3 * np.sin(east_m / 20)


@pytest.fixture(scope="module")
def hillside(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "site.tif"
    return write_elevation_model(path, lambda east_m, north_m: 900 + compute_rise_m(east_m, north_m))


def write_route(directory, *points):
    """Write a track. Each point is east and north of `HOME_GEODETIC` in meters, and optionally seconds."""
    elements = []
    for east_m, north_m, *times_s in points:
        latitude_deg, longitude_deg, _ = pymap3d.enu2geodetic(east_m, north_m, 0, *HOME_GEODETIC)
        times = [(datetime(2026, 5, 1) + timedelta(seconds=time_s)).isoformat() for time_s in times_s]
        children = "".join(f"<time>{time}Z</time>" for time in times)
        elements.append(f'<trkpt lat="{latitude_deg:.9f}" lon="{longitude_deg:.9f}">{children}</trkpt>')
    path = directory / "walk.gpx"
    path.write_text(f"<gpx><trk><trkseg>{''.join(elements)}</trkseg></trk></gpx>")
    return str(path)


def create_simulator(**values):
    return Simulator(SimParameters.from_values(values), rendered=False)


@pytest.mark.parametrize(
    ("points", "speed_mps", "expected_north_m"),
    [
        ([(0, 0), (0, 70)], 0, 14),
        ([(0, 0, 0), (0, 60, 20)], 0, 30),
        ([(0, 0, 0), (0, 60, 20)], 2, 20),
        # Repeated, missing and constant times.
        ([(0, 0, 0), (0, 20, 0), (0, 40), (0, 60, 30)], 0, 20),
        ([(0, 0, 5), (0, 70, 5)], 0, 14),
        # A GPS jump.
        ([(0, 0, 0), (0, 300, 1)], 0, 150),
    ],
)
def test_target_walks_the_route_at_its_speed(tmp_path, points, speed_mps, expected_north_m):
    route = write_route(tmp_path, *points)
    world = create_simulator(route_file=route, route_speed_mps=speed_mps, **HOME_VALUES).world
    assert world.get_target_position(13.0) == pytest.approx([0, expected_north_m, 0], abs=0.02)
    assert world.get_target_position(world.duration_s) == pytest.approx([0, points[-1][1], 0], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("values", [{}, HOME_VALUES, {"mount": "north_locked"}, {"mount": "gimbal"}])
@pytest.mark.parametrize("end_m", [(10, -60), (-70, 50)])
def test_flight_starts_with_the_target_centered_and_clear_of_the_ground(tmp_path, hillside, end_m, values):
    route = write_route(tmp_path, (30, -20), end_m)
    simulator = create_simulator(route_file=route, elevation_model=hillside, attitude_noise_deg=0, **values)
    for step in range(3):
        simulator.handle_timer(step / 60)
    sample = simulator.samples[0]
    feet_px = simulator.camera.project(sample.camera_pose.to_child(sample.target_enu))
    assert feet_px.ravel() == pytest.approx([640, 360], abs=10)
    assert sample.vehicle.z_m - max(sample.ground_z_m, 0) > 14


@pytest.mark.slow
def test_elevation_model_shapes_the_ground(hillside):
    world = create_simulator(elevation_model=hillside, **HOME_VALUES).world
    east_m, north_m = np.random.default_rng(0).uniform(-180, 180, (2, 200))
    assert world.terrain.get_height_m(east_m, north_m) == pytest.approx(
        compute_rise_m(east_m, north_m), abs=0.03
    )
    east_m, north_m, up_m = world.get_target_position(30.0)
    assert up_m == pytest.approx(compute_rise_m(east_m, north_m), abs=0.03)


@pytest.mark.slow
def test_cells_without_data_have_the_nearest_height(tmp_path):
    path = write_elevation_model(
        tmp_path / "site.tif",
        lambda east_m, _: np.where(east_m > 50, -9999, 500 + 0.1 * east_m),
        nodata=-9999,
    )
    world = create_simulator(elevation_model=path, **HOME_VALUES).world
    assert world.get_ground_height_m(120, 0) == pytest.approx(5, abs=0.4)


@pytest.mark.slow
def test_model_of_another_site_moves_home_with_a_warning(tmp_path, caplog):
    path = write_elevation_model(tmp_path / "site.tif", lambda east_m, _: 488 + 0 * east_m)
    home_geodetic = create_simulator(elevation_model=path).site.home_geodetic
    assert home_geodetic == pytest.approx((*HOME_GEODETIC[:2], 488), abs=1e-6)
    assert "center of elevation_model" in caplog.text


@pytest.mark.parametrize(
    ("points", "values", "expected_text"),
    [
        ([(0, 0, 9), (0, 5, 10), (0, 9, 8)], {}, "time decreases at point 3"),
        ([(0, 0), (0, 6000)], {}, "set duration_s"),
        ([(0, 0), (0, 200_000)], {"duration_s": 10}, "point 2 is 200 km from home"),
        ([(0, 0), (0, 9)], {"scenario": "run"}, "needs scenario walk"),
        ([(0, 0), (0, 9)], {"home_latitude_deg": 47}, "set both"),
        ([(900, 0), (900, 9)], {"elevation_model": None}, "site.tif does not cover home"),
    ],
)
def test_invalid_site_is_rejected_with_its_cause(tmp_path, hillside, points, values, expected_text):
    values = {name: value or hillside for name, value in values.items()}
    with pytest.raises(InputError, match=expected_text):
        create_simulator(route_file=write_route(tmp_path, *points), **values)


GRID_M = np.arange(-300.0, 301.0)
FIELD = HeightField(compute_rise_m(*np.meshgrid(GRID_M, GRID_M)), (-300.0, -300.0), 1.0)


@given(height_m=st.floats(4, 80), bearing_rad=st.floats(0, math.tau), slope=st.floats(0.5, 10))
def test_cast_ray_ends_on_the_ground(height_m, bearing_rad, slope):
    origin, ray = np.array([0, 0, height_m]), np.array([math.cos(bearing_rad), math.sin(bearing_rad), -slope])
    depth, sky_depth = FIELD.cast_rays(origin, np.array([ray, ray * (1, 1, -1)]), 1000.0)
    east_m, north_m, up_m = origin + depth * ray
    assert up_m == pytest.approx(compute_rise_m(east_m, north_m), abs=0.02)
    assert sky_depth == math.inf


@pytest.mark.slow
@pytest.mark.parametrize(("pitch_deg", "soft_ground"), [(45, False), (90, True), (10, False)])
def test_height_field_of_a_slope_renders_like_its_planes(pitch_deg, soft_ground):
    planar = build_world("slope", 0, WorldOptions(slope=0.2))
    field = HeightField(planar.terrain.get_height_m(*np.meshgrid(GRID_M, GRID_M)), (-300.0, -300.0), 1.0)
    camera = CameraModel.from_field_of_view(650, 365, 70)
    pose = Pose.from_euler((8, 1, 15), 0.05, math.radians(pitch_deg), 0.2) @ OPTICAL_IN_CAMERA_LINK
    expected, image = (
        cv2.blur(Renderer(world, camera, soft_ground=soft_ground).render(0.0, pose), (3, 3))[150:]
        for world in (planar, replace(planar, terrain=field))
    )
    error = cv2.absdiff(image, expected).mean()
    assert error < 1.5
    assert error < 0.7 * cv2.absdiff(image[:, 1:], expected[:, :-1]).mean()


@pytest.mark.slow
def test_simulate_rehearses_a_route_uphill_with_the_users_limits(tmp_path, hillside, capsys):
    parameters, trace = tmp_path / "mine.yaml", tmp_path / "trace.csv"
    parameters.write_text(f"/**:\n ros__parameters: {{elevation_model: {hillside}, fence_radius_m: 30}}")
    route = write_route(tmp_path, (0, 0), (0, 45))
    command = ["simulate", route, f"params_file:={parameters}", "tracker:=synthetic", "fps:=10"]
    assert main([*command, "--trace", route]) == 2
    assert main([*command, "route_speed_mps:=2", "--trace", str(trace)]) == 0
    summary = capsys.readouterr().out
    assert "restrained by:   geofence_limit" in summary
    assert "limits broken:   none" in summary
    last_row = list(csv.DictReader(trace.read_text().splitlines()))[-1]
    assert [float(last_row[f"target_{axis}"]) for axis in "xyz"] == pytest.approx([0, 60, 12], abs=0.05)
    assert float(last_row["vehicle_z"]) > 22
    last = read_trace(trace).observations[-1]
    position_m = pymap3d.geodetic2enu(last.latitude_deg, last.longitude_deg, HOME_GEODETIC[2], *HOME_GEODETIC)
    assert position_m[:2] == pytest.approx((0, 45), abs=4)
