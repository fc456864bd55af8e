import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.detection import RED, create_person_box, render_scene

from uav_follow.benchmarks.people import FrameTruth, MotionMetrics, iterate_scene_truth, score_motion_detector
from uav_follow.detection.motion_detector import MotionDetector
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Detection
from uav_follow.sim.scenes import Scene, SceneOptions


def detect_final_movers(draw, fps=10, seconds=1.5):
    detector = MotionDetector()
    return [
        detector.detect_movers(draw(index / fps), index / fps) for index in range(round(seconds * fps) + 1)
    ][-1]


def render_walk(time_s, pan_px_s=0):
    pan_px = round(pan_px_s * time_s)
    return render_scene(
        [(create_person_box(400 + 40 * time_s - pan_px), RED), (create_person_box(330 - pan_px, 40), RED)],
        pan_px,
    )


@pytest.mark.parametrize("fps", [7, 30])
@pytest.mark.parametrize("pan_px_s", [0, 40, 160])
@pytest.mark.slow
def test_moving_person_is_detected_with_ground_velocity_and_static_one_is_not(fps, pan_px_s):
    (mover,) = detect_final_movers(lambda time_s: render_walk(time_s, pan_px_s), fps, seconds=2)
    assert mover.box.iou(create_person_box(480 - 2 * pan_px_s)) > 0.5
    right, down = mover.velocity_px_s
    assert abs(math.degrees(math.atan2(down, right))) < 20


@pytest.mark.slow
def test_camera_shake_roll_and_exposure_change_give_no_movers():
    random, detector = np.random.default_rng(0), MotionDetector()
    for index in range(30):
        roll = cv2.getRotationMatrix2D((320, 180), 0.2 * index, 1.25)
        image = cv2.warpAffine(render_scene(pan_px=int(random.integers(20))), roll, (640, 360))
        assert detector.detect_movers(cv2.convertScaleAbs(image, alpha=1 + 0.02 * index), index / 10) == ()


@pytest.mark.parametrize(
    ("convert", "scale"),
    [
        (lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) * np.uint16(4) + 7000, 1),
        (lambda image: cv2.resize(image, None, fx=3, fy=3), 3),
    ],
)
def test_thermal_and_large_frames_give_boxes_in_input_pixels(convert, scale):
    (mover,) = detect_final_movers(lambda time_s: convert(render_walk(time_s)))
    assert mover.box.iou(Box(*np.multiply(create_person_box(460), scale))) > 0.5


def test_mover_keeps_its_id_and_expires_after_stopping():
    detector = MotionDetector()
    outputs = [detector.detect_movers(render_walk(min(index / 10, 2)), index / 10) for index in range(40)]
    assert {len(movers) for movers in outputs[13:20]} == {1}
    assert len({movers[0].track_id for movers in outputs[13:20]}) == 1
    assert outputs[-1] == ()


@pytest.mark.parametrize("name", ["walk", "s3", "thermal"])
@pytest.mark.slow
def test_simulated_recall_exceeds_90_percent_with_under_one_false_positive(name):
    scene = Scene(name, 11, SceneOptions(thermal_bits="16"))
    score_motion_detector(iterate_scene_truth(scene, range(120, 210, 3)), metrics := MotionMetrics())
    assert (
        metrics.detected_count >= 0.9 * metrics.walker_count > 0
        and np.mean(metrics.false_positive_counts) < 1
    )


def test_benchmark_scores_a_full_image_box_as_false_positive():
    truth = FrameTruth(
        np.ones(1), np.array([create_person_box(300)]), np.ones(1, bool), np.ones(1), np.ones((1, 2))
    )
    (metrics := MotionMetrics()).add_frame((Detection(Box(0, 0, 640, 360), 1.0),), truth)
    assert (metrics.walker_count, metrics.detected_count, metrics.false_positive_counts) == (1, 0, [1])


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from([1, 64, 65, 200]), st.floats(-0.2, 1.2), st.booleans()), max_size=8)
)
@pytest.mark.slow
def test_blank_frames_and_size_or_time_jumps_give_no_movers(steps):
    detector, stamp_s = MotionDetector(), 0.0
    for side_px, step_s, is_blank in steps:
        stamp_s += step_s
        assert detector.detect_movers(render_scene()[:side_px, :side_px] * (not is_blank), stamp_s) == ()
