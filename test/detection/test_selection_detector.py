"""Selections with FastestDet in the model directory."""

import math

import numpy as np
import pytest
from support.detection import RED, create_person_box, render_scene, select_person

from uav_follow.detection.selection import NO_PERSON
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Frame
from uav_follow.sources.datasets.discovery import open_sequence
from uav_follow.tracking.stage import TrackerParameters, TrackerStage

pytestmark = pytest.mark.slow


def create_stage(image):
    stage = TrackerStage(TrackerParameters(tracker="follow"))
    stage.handle_message(Frame(0.0, image), 0.0)
    return stage


def is_selected_by_nearby_tap(image, person):
    stage, tolerance_px = create_stage(image), 0.06 * image.shape[1]
    reply = select_person(stage, (person.x - tolerance_px / 2, person.center[1]), tolerance_px=tolerance_px)
    return reply.success and stage.selected_box.iou(person) > 0.4


def test_detector_finds_a_gymnast_whom_the_locator_alone_misses(shared, weights, monkeypatch, tmp_path):
    sequence = open_sequence(shared / "corpus" / "vot16_gymnastics4")
    indices = range(0, 160, 20)
    trials = [
        (frame.image, Box(*sequence.ground_truth.boxes[index]))
        for index, frame in zip(indices, sequence.frames.read(indices), strict=True)
    ]
    selected_count = sum(is_selected_by_nearby_tap(*trial) for trial in trials)
    assert selected_count >= 6
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    assert sum(is_selected_by_nearby_tap(*trial) for trial in trials) < selected_count


@pytest.mark.parametrize("tolerance_px", [0.0, 30.0, math.inf])
@pytest.mark.parametrize(
    "image", [np.zeros((3, 2, 3), np.uint8), np.full((512, 640), 7000, np.uint16)], ids=["tiny", "thermal"]
)
def test_blank_image_has_no_person(weights, image, tolerance_px):
    stage, (height, width) = create_stage(image), image.shape[:2]
    assert select_person(stage, (width, 0), tolerance_px=tolerance_px).code == NO_PERSON
    assert select_person(stage, Box(0, 0, width, height), None, tolerance_px).code == NO_PERSON


def test_damaged_detector_is_named_and_an_exact_box_still_selects(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    path = tmp_path / "fastestdet" / "fastestdet.onnx"
    path.parent.mkdir()
    path.write_text("<html>")
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    person = create_person_box(300, 100, 64)
    stage = create_stage(render_scene([(person, RED)]))
    reply = select_person(stage, person.center)
    assert not reply.success and f"{path} is damaged" in reply.message
    assert stage.select_box(person).success
