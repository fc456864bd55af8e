import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.detection import create_person_box, render_scene, write_constant_graph, write_fastestdet

from uav_follow.detection.parameters import PeopleParameters
from uav_follow.detection.person_detector import PersonDetector, create_detector
from uav_follow.errors import InputError
from uav_follow.geometry.box import Box
from uav_follow.sources.datasets import open_sequence
from uav_follow.vision.patch_sampler import PatchSampler


class BrightBlobNetwork:
    """A stub network that detects white blobs of at least 12 tile pixels in height."""

    size = (96, 96)

    def detect_people(self, tile, min_score):
        blobs = cv2.connectedComponentsWithStats(np.uint8(tile[..., 0] > 127))[2][1:]
        return np.reshape([(x + w / 2, y + h / 2, w, h, 0.9) for x, y, w, h, _ in blobs if h >= 12], (-1, 5))


def run_detector(image, **values):
    return create_detector(PeopleParameters(**values)).detect_people(PatchSampler(image))


@settings(max_examples=25)
@given(st.integers(0, 560), st.integers(0, 200), st.sampled_from([32, 48, 120]))
@pytest.mark.slow
def test_person_anywhere_in_the_image_is_detected_once(x, y, h):
    expected, image = create_person_box(x, y, h), np.zeros((360, 640), np.uint8)
    image[y : y + h, x : x + int(expected.w)] = 255
    (detection,) = PersonDetector(BrightBlobNetwork(), 3).detect_people(PatchSampler(image))
    assert detection.box.iou(expected) > 0.7


def test_fastestdet_output_decodes_to_pixels(tmp_path):
    (detection,) = run_detector(
        render_scene()[:, :360], detector_model=str(write_fastestdet(tmp_path)), detector_tiles=1
    )
    assert (*detection.box, detection.score) == pytest.approx((144, 90, 72, 180, 0.9), abs=0.01)


def test_yolox_output_decodes_to_pixels_without_other_classes(tmp_path):
    cells = np.zeros((1, 8 * 8 + 4 * 4 + 2 * 2, 85))
    cells[0, 64 + 4 + 2, :6] = 0.5, 0.25, math.log(0.5), math.log(1.5), 0.9, 0.8
    cells[0, 9, [4, 7]] = 1.0
    path = write_constant_graph(tmp_path / "yolox.onnx", (1, 3, 64, 64), cells)
    (detection,) = run_detector(
        render_scene()[:128, :128], detector="yolox", detector_model=str(path), detector_tiles=1
    )
    assert (*detection.box, detection.score) == pytest.approx(
        (*Box.from_center(80, 40, 16, 48), 0.72), abs=0.01
    )


@pytest.mark.parametrize(
    ("detector", "write_model", "cause"),
    [
        ("fastestdet", lambda path: None, "uav-follow models get"),
        ("yolox", lambda path: None, "YOLOX releases"),
        ("auto", lambda path: path.write_text("<html>"), "model.onnx"),
        (
            "yolox",
            lambda path: write_constant_graph(path, (1, 3, 64, 64), np.ones((1, 85, 4, 4))),
            "not a Yolox",
        ),
        ("auto", lambda path: write_constant_graph(path, (1, 3, "h", "w"), [0]), "fixed input size"),
    ],
)
def test_unusable_model_is_rejected(tmp_path, detector, write_model, cause):
    write_model(tmp_path / "model.onnx")
    with pytest.raises(InputError, match=cause):
        run_detector(render_scene(), detector=detector, detector_model=str(tmp_path / "model.onnx"))


@pytest.mark.parametrize("clip", ["pets09_person01", "uav123_person11"])
@pytest.mark.slow
def test_real_fastestdet_detects_the_labeled_person(shared, monkeypatch, clip):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(shared / "models"))
    sequence = open_sequence(shared / "footage" / clip)
    detections = run_detector(next(iter(sequence.frames)).image)
    assert max(detection.box.iou(Box(*sequence.ground_truth.boxes[0])) for detection in detections) > 0.5
