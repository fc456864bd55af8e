import pytest

from uav_follow.errors import InputError, InputFileError
from uav_follow.geometry.camera import CameraModel
from uav_follow.sources.calibration import (
    CameraModelProvider,
    IntrinsicsParameters,
    is_rectified_topic,
    read_calibration,
)

VALID_YAML = """image_width: 640
image_height: 480
camera_matrix:
  rows: 3
  cols: 3
  data: [500, 0, 320.5, 0, 5.1e2, 240, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  data: [-0.1, 1e-05, 0, 0, 0]
"""
EXPECTED_MODEL = CameraModel(640, 480, 500, 510, 320.5, 240, "plumb_bob", (-0.1, 1e-5, 0, 0, 0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kamera-ü.yaml"


@pytest.mark.parametrize(
    "content",
    [
        VALID_YAML.encode(),
        VALID_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_YAML.encode("utf-16"),
        ("%YAML:1.0\n---\n" + VALID_YAML.replace("matrix:", "matrix: !!opencv-matrix")).encode(),
    ],
    ids=["clean", "windows", "utf-16", "opencv"],
)
def test_calibration_accepts_other_encodings_and_the_opencv_format(path, content):
    path.write_bytes(content)
    assert read_calibration(path) == EXPECTED_MODEL


def test_camera_model_fisheye_is_read_as_equidistant(path):
    path.write_text(
        VALID_YAML.replace("distortion_model: plumb_bob", "camera_model: fisheye").replace("1e-05, ", "")
    )
    camera = read_calibration(path)
    assert (camera.distortion_model, camera.distortion) == ("equidistant", (-0.1, 0, 0, 0))


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        ("image_width: 640\n", "", "image_width is missing"),
        ("[500,", "[0,", "not calibrated"),
        ("[500,", "[.nan,", "not a number"),
        ("320.5", "320,5", "has 10 numbers, not 9"),
        ("320.5", "960", "principal point 960, 240"),
        ("640\nimage_height: 480", "1280\nimage_height: 960", "for about 641 x 480"),
        ("plumb_bob", "barrel", "'barrel'"),
        (
            "distortion_model: plumb_bob\ndistortion_coefficients:\n  data: [-0.1, 1e-05,",
            "distortion_coefficients:\n  data: [-0.1,",
            "ambiguous; set distortion_model",
        ),
        ("0, 0, 1]", "0, 0, 1", "line 7"),
        ("  rows: 3", "  rows:\N{NO-BREAK SPACE}3", "line 4: a non-breaking space"),
        ("image_height", "image_width", "'image_width' is given twice"),
    ],
)
def test_invalid_calibration_is_rejected_with_file_and_cause(path, original, replacement, expected_message):
    path.write_text(VALID_YAML.replace(original, replacement))
    with pytest.raises(InputFileError, match=f"calibration file .*kamera-ü.yaml.*{expected_message}"):
        read_calibration(path)


def test_calibration_scales_with_the_image_but_rejects_another_aspect_ratio(path):
    path.write_text(VALID_YAML)
    provider = CameraModelProvider(IntrinsicsParameters(calibration_file=f"file://{path}"))
    assert provider.get_camera_model(1280, 960).fx == 1000
    with pytest.raises(InputError, match=r"640 ?x ?480.*1280 ?x ?720"):
        provider.get_camera_model(1280, 720)


def test_rectified_image_uses_the_projection_matrix_without_distortion(path):
    path.write_text(VALID_YAML)
    assert read_calibration(path, is_rectified=True) == CameraModel(640, 480, 500, 510, 320.5, 240)
    path.write_text(VALID_YAML + "projection_matrix: [450, 0, 322, 0, 0, 460, 241, 0, 0, 0, 1, 0]")
    assert read_calibration(path, is_rectified=True) == CameraModel(640, 480, 450, 460, 322, 241)


def test_rectified_topics_are_recognized_by_name():
    assert all(map(is_rectified_topic, ["image_rect", "/a/image_rect_color/compressed", "/zed/rect/image"]))
    assert not any(map(is_rectified_topic, ["/camera/image_raw", "/direct/image", "/unrectified/image"]))


def test_camera_model_requires_a_calibration_or_a_field_of_view():
    assert CameraModelProvider(IntrinsicsParameters()).get_camera_model(640, 480) is None
    assert CameraModelProvider(IntrinsicsParameters(horizontal_fov_deg=90)).get_camera_model(
        640, 480
    ).fx == pytest.approx(320)


def test_published_calibrations_load(shared):
    models = {path.stem: read_calibration(path) for path in (shared / "formats/calibration").iterdir()}
    assert (models["tello_ost"].fx, models["bebop1"].height) == (919.424717, 368)
