"""Projection and unprojection for each lens model."""

import math

import cv2
import numpy as np
import pytest

from uav_follow.errors import MessageError
from uav_follow.geometry.camera import CameraModel


def create_camera(focal_px, model, *distortion):
    return CameraModel(1280, 720, focal_px, focal_px * 1.01, 645.0, 352.0, model, distortion)


PINHOLE = CameraModel.from_field_of_view(1280, 720, 70.0)
BARREL = create_camera(640.0, "plumb_bob", -0.33, 0.11, 0.001, -0.002, -0.013)
PINCUSHION = create_camera(800.0, "plumb_bob", 0.3, 0.2, 0.003, 0.001)
RATIONAL = create_camera(640.0, "rational_polynomial", 0.6, 0.03, 0.0005, -0.0005, 0.0, 0.93, 0.14, 0.002)
FISHEYE = create_camera(560.0, "equidistant", -0.03, 0.004, -0.002, 0.0003)
# The corners are 110 degrees off the axis.
WIDE_FISHEYE = create_camera(400.0, "equidistant", -0.02, 0.002, 0.0, 0.0)
# The polynomial is not monotonic inside the image, as when no calibration target reached the corners.
NON_MONOTONIC = create_camera(640.0, "plumb_bob", -0.3, 0.0, 0.002, 0.001, 0.0)
REGULAR_CAMERAS = [PINHOLE, BARREL, PINCUSHION, RATIONAL, FISHEYE]
PIXELS = np.stack(np.meshgrid(np.linspace(0, 1280, 41), np.linspace(0, 720, 25)), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize("camera", REGULAR_CAMERAS)
def test_rays_match_opencv_projection(camera):
    opencv = cv2.fisheye if camera.is_fisheye else cv2
    zero_vector = np.zeros(3)
    distortion = np.array(camera.distortion or (0.0,) * 4)
    pixels = opencv.projectPoints(
        camera.unproject_rays(PIXELS)[:, None], zero_vector, zero_vector, camera.matrix, distortion
    )[0]
    np.testing.assert_allclose(pixels[:, 0] + 0.5, PIXELS, atol=0.005)


@pytest.mark.parametrize("camera", [*REGULAR_CAMERAS, WIDE_FISHEYE, NON_MONOTONIC])
def test_projection_inverts_unprojection(camera):
    directions = camera.unproject_directions(PIXELS)
    np.testing.assert_allclose(np.linalg.norm(directions, axis=1), 1.0)
    np.testing.assert_allclose(camera.project(7 * directions), PIXELS, atol=0.005)


@pytest.mark.parametrize("camera", [*REGULAR_CAMERAS, WIDE_FISHEYE, NON_MONOTONIC])
@pytest.mark.parametrize("bearing_deg", range(0, 360, 40))
def test_point_outside_field_of_view_never_projects_into_image(camera, bearing_deg):
    off_axis, bearing = np.radians(np.arange(0, 180.1, 0.25)), math.radians(bearing_deg)
    radial = np.sin(off_axis)
    pixels = camera.project(np.c_[radial * math.cos(bearing), radial * math.sin(bearing), np.cos(off_axis)])
    inside = ((pixels >= 0) & (pixels <= (1280, 720))).all(axis=1)
    assert inside[0]
    assert not inside[inside.argmin() :].any()


def test_fisheye_unprojects_beyond_90_degrees():
    assert WIDE_FISHEYE.unproject_directions([0, 0])[0, 2] < -0.2
    assert np.isnan(WIDE_FISHEYE.unproject_rays([0, 0])).all()


@pytest.mark.parametrize("camera", REGULAR_CAMERAS)
def test_point_behind_camera_projects_to_nan(camera):
    assert np.isnan(camera.project([[0.1, 0.0, -1.0], [0.0, 0.0, -1.0]])).all()


@pytest.mark.parametrize("camera", REGULAR_CAMERAS)
def test_empty_input_gives_empty_output(camera):
    assert camera.project(camera.unproject_directions(np.empty((0, 2)))).shape == (0, 2)


def test_field_of_view_spans_image_width():
    left, center = PINHOLE.unproject_rays([(0, 360), (640, 360)])
    assert math.degrees(math.atan(left[0])) == pytest.approx(-35.0)
    assert center == pytest.approx([0, 0, 1])


def test_scaled_image_keeps_rays():
    np.testing.assert_allclose(
        BARREL.scale_to(640, 360).unproject_rays(PIXELS / 2), BARREL.unproject_rays(PIXELS), atol=1e-5
    )


def test_cropped_image_is_rejected():
    with pytest.raises(MessageError, match=r"1280 x 720.*640 x 480"):
        BARREL.scale_to(640, 480)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ((0.0, "plumb_bob"), "not calibrated"),
        ((math.nan, "plumb_bob"), "not finite"),
        ((600.0, "division", 0.1), "'division'"),
        ((600.0, "plumb_bob", 0.1, 0.1), "takes 4 or 5"),
    ],
)
def test_invalid_intrinsics_are_rejected(arguments, pattern):
    with pytest.raises(MessageError, match=pattern):
        create_camera(*arguments)
