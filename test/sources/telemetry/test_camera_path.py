"""The camera path that is smoothed from subtitles and exact flow."""

import math

import numpy as np
import pymap3d
import pytest
from support.camera_paths import create_pose, estimate_path, intersect_plane

from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.planar import SIGMAS_95, compute_major_sigma
from uav_follow.sim.dji_telemetry import WORLD_ORIGIN, DjiModel

NO_HEIGHT = DjiModel(True, "[focal_len : 240] [latitude: {latitude:.6f}] [longitude: {longitude:.6f}]")
CONSTANT_HOVER = DjiModel(
    True,
    "[latitude: 47.397700] [longitude: 8.545600] [rel_alt: 30.0 abs_alt: 9.0] [gb_yaw: 0.0 gb_pitch: -45.0]",
)


def orbit(time_s):
    azimuth_rad = 2.8 + time_s / 5
    position = -30 * math.sin(azimuth_rad), -30 * math.cos(azimuth_rad), 30
    return create_pose(position, 45, math.degrees(azimuth_rad))


def fly_then_look_around(time_s):
    turn_s = max(time_s - 7, 0)
    return create_pose((5 * min(time_s, 6), 0, 30), 40 + 9 * turn_s, 100 + 30 * turn_s)


def fly_with_nadir_view(time_s):
    return create_pose((0, -6 * time_s, 30), 90, 200)


def hover(time_s):
    return create_pose(
        (0.4 * math.sin(time_s), 0.4 * math.cos(time_s), 30), 45, 0, 0.4 * math.sin(1.5 * time_s)
    )


def measure_errors_m(path, get_pose, *plane_and_camera):
    """Return the error of the ground at one pixel, and its 95% radius, at several times."""
    origin = path.origin.latitude_deg, path.origin.longitude_deg, 0
    offset_m = pymap3d.geodetic2enu(*origin, WORLD_ORIGIN.latitude_deg, WORLD_ORIGIN.longitude_deg, 0)
    rows = []
    for time_s in (0.1, 3.3, 8.5, 11.5):
        assert path.find_unknown_quantities(time_s) == []
        ground = path.intersect_ground(time_s, (900, 400))
        expected = intersect_plane(get_pose(time_s), [(900, 400)], *plane_and_camera)[0]
        ray = ground.position_enu - path.get_pose(time_s).position_enu
        height_error_m = ray[:2] / ray[2] * ground.height_error_m
        radius_m = SIGMAS_95 * compute_major_sigma(
            ground.covariance + np.outer(height_error_m, height_error_m)
        )
        rows.append((math.dist((ground.position_enu + offset_m)[:2], expected[:2]), radius_m))
    return np.transpose(rows)


@pytest.mark.parametrize(
    ("get_pose", "model", "max_error_m"),
    [
        (orbit, "phantom4_rtk", 2.5),
        (orbit, "mini", 4),
        (orbit, NO_HEIGHT, 2.5),
        (fly_then_look_around, "mavic3", 2.5),
        (fly_with_nadir_view, "air2s", 2.5),
    ],
)
def test_motion_reveals_what_the_log_lacks(get_pose, model, max_error_m):
    errors_m, radii_m = measure_errors_m(estimate_path(get_pose, model), get_pose)
    assert errors_m.max() < max_error_m
    assert (errors_m < radii_m).all() and radii_m.max() < 4 * max_error_m


def test_sloping_ground_below_take_off_and_a_cropped_sensor_are_estimated():
    ground, camera = (0.08, -0.05, -20.0), CameraModel.from_field_of_view(1280, 720, 60.0)
    path = estimate_path(orbit, "enterprise", ground=ground, camera=camera)
    assert measure_errors_m(path, orbit, ground, camera)[0].max() < 2.5
    assert path.get_camera(0.0).fx == pytest.approx(camera.fx, rel=0.02)


def test_hover_without_attitude_needs_stated_values():
    assert "heading" in estimate_path(hover, "mavic3").find_unknown_quantities(5.0)
    assert "height" in estimate_path(hover, "air2s", heading_deg=0.0).find_unknown_quantities(5.0)
    path = estimate_path(hover, "air2s", pitch_deg=45.0, heading_deg=0.0, height_m=30.0)
    assert measure_errors_m(path, hover)[0].max() < 2.5


def test_stated_heading_follows_a_later_turn():
    def turn(time_s):
        return create_pose((0, 0, 30), 50, 350 + 20 * time_s)

    errors_m, _ = measure_errors_m(estimate_path(turn, "mavic3", time_s=1.0, heading_deg=10.0), turn)
    assert errors_m.max() < 2.5


def test_drift_that_the_log_does_not_show_leaves_the_height_unchanged():
    errors_m, radii_m = measure_errors_m(estimate_path(hover, CONSTANT_HOVER), hover)
    assert errors_m.max() < 2
    # Nothing shows that the ground is level with the take-off point.
    assert radii_m.min() > 15
