import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.detection import BLUE, HEIGHT, RED, WIDTH, create_person_box, render_scene, select_person

from uav_follow.benchmarks.people_clicks import draw_click_points
from uav_follow.detection.point_selection import estimate_box_at_point
from uav_follow.detection.selection import NO_PERSON, NoPersonError, correct_box, select_at_point
from uav_follow.errors import MessageError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Detection, Frame, MotionDetections, PersonTracks, TrackState
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.tracking.stage import TrackerParameters, TrackerStage
from uav_follow.vision.frame_buffer import FrameBuffer


def create_frame_buffer(*images):
    """Return a buffer of `images`, stamped at 0.1 s intervals from 1 s."""
    frame_buffer = FrameBuffer()
    for index, image in enumerate(images):
        frame_buffer.add_frame(Frame(1 + index / 10, image), 1 + index / 10)
    return frame_buffer


@pytest.mark.parametrize("height_px", [16, 32, 64, 160])
@pytest.mark.parametrize("down_fraction", [0.25, 0.75])
def test_point_on_shirt_or_legs_selects_the_whole_person_at_any_size(height_px, down_fraction):
    expected = create_person_box(300, 100, height_px)
    box = estimate_box_at_point(
        create_frame_buffer(render_scene([(expected, RED)])),
        expected.center[0],
        expected.y + down_fraction * expected.h,
        None,
        [],
    )
    assert box.iou(expected) > 0.55


@pytest.mark.parametrize("name", ["walk", "s2", "thermal"])
@pytest.mark.slow
def test_point_selects_a_simulated_person_alone_in_a_crowd_or_in_thermal(name):
    scene = Scene(name, 7, SceneOptions(thermal_bits="16"))
    expected, frame_buffer = scene.compute_label(0).box, create_frame_buffer(scene.render_frame(0).image)
    points = draw_click_points(expected, np.random.default_rng(0))
    assert (
        np.mean([estimate_box_at_point(frame_buffer, x, y, None, []).iou(expected) for x, y in points]) > 0.55
    )


def test_nearest_track_gives_the_box_on_empty_ground():
    nearer = create_person_box(300, 110, 120)
    tracks = PersonTracks(1.0, (Detection(create_person_box(310), 0.9, 1), Detection(nearer, 0.9, 2)))
    assert (
        estimate_box_at_point(create_frame_buffer(render_scene()), 324, 165, None, [tracks]).iou(nearer) > 0.7
    )


def test_earlier_track_is_propagated_by_velocity_and_camera_motion():
    frame_buffer = create_frame_buffer(render_scene(), render_scene(pan_px=15), render_scene(pan_px=30))
    tracks = PersonTracks(1.0, (Detection(create_person_box(300, h=120), 0.9, 1, (-150.0, 0.0)),))
    expected = create_person_box(300 - 30 - 30, h=120)
    assert estimate_box_at_point(frame_buffer, *expected.center, None, [tracks]).iou(expected) > 0.7


def test_point_in_an_earlier_frame_uses_that_frame():
    frame_buffer = create_frame_buffer(
        render_scene([(create_person_box(300), RED)]), render_scene([(create_person_box(400), RED)])
    )
    assert estimate_box_at_point(frame_buffer, 309, 170, 1.0, []).iou(create_person_box(300)) > 0.7


@pytest.mark.parametrize(("stamp_s", "x_px"), [(0.2, 280), (1.0, 280), (1.9, 100)])
def test_stale_or_distant_track_is_ignored(stamp_s, x_px):
    tracks = PersonTracks(stamp_s, (Detection(create_person_box(x_px, 100, 150), 0.9, 1),))
    frame_buffer = create_frame_buffer(*[render_scene([(create_person_box(300), BLUE)])] * 10)
    assert estimate_box_at_point(frame_buffer, 309, 170, None, [tracks]).iou(create_person_box(300)) > 0.7


def test_mover_gives_the_size_in_a_uniform_image():
    frame_buffer, expected = (
        create_frame_buffer(np.full((HEIGHT, WIDTH), 90, np.uint8)),
        create_person_box(300, 100, 130),
    )
    assert estimate_box_at_point(frame_buffer, *expected.center, None, []).iou(expected) < 0.3
    assert (
        estimate_box_at_point(
            frame_buffer, *expected.center, None, [MotionDetections(1.0, (Detection(expected, 1.0, 1),))]
        ).iou(expected)
        > 0.7
    )


def test_mover_spanning_two_people_gives_only_the_selected_one():
    frame_buffer = create_frame_buffer(
        render_scene([(create_person_box(300), RED), (create_person_box(325), BLUE)])
    )
    movers = MotionDetections(1.0, (Detection(Box(296, 146, 52, 56), 1.0, 1),))
    assert estimate_box_at_point(frame_buffer, 334, 170, None, [movers]).iou(create_person_box(325)) > 0.7


@pytest.mark.parametrize("point", [(-1, 5), (5, HEIGHT + 1), (math.nan, 5), (5, math.inf)])
def test_point_outside_the_image_is_rejected(point):
    with pytest.raises(MessageError, match="640 x 360"):
        estimate_box_at_point(create_frame_buffer(render_scene()), *point, None, [])


@settings(max_examples=20)
@given(st.integers(2, 90), st.integers(2, 90), st.floats(0, 1), st.floats(0, 1), st.sampled_from([1, 255]))
@pytest.mark.slow
def test_box_contains_the_point_in_any_image(width, height, right_fraction, down_fraction, levels):
    image = np.random.default_rng(0).integers(0, levels, (height, width, 3), np.uint8)
    x_px, y_px = right_fraction * width, down_fraction * height
    box = estimate_box_at_point(create_frame_buffer(image), x_px, y_px, None, [])
    assert box.x < x_px < box.x + box.w and box.y < y_px < box.y + box.h


@pytest.mark.slow
def test_point_initializes_the_tracker_and_a_rejected_point_keeps_the_target():
    scene, stage = Scene("walk", 3), TrackerStage(TrackerParameters(tracker="follow"))
    assert not select_person(stage, (10, 10)).success
    stage.handle_message(scene.render_frame(0), 1.0)
    assert select_person(stage, scene.compute_label(0).box.center).success
    assert not select_person(stage, (math.nan, 200)).success
    assert not select_person(stage, (200, 600), tolerance_px=math.nan).success
    assert select_person(stage, (200, 600)).code == NO_PERSON
    (target,) = stage.handle_message(scene.render_frame(1), 1.1)
    assert target.state is TrackState.TRACKING and target.box.iou(scene.compute_label(1).box) > 0.5


@pytest.mark.parametrize("height_px", [32, 64, 160])
def test_point_with_the_default_tolerance_selects_a_person_much_larger_than_it(height_px):
    expected = create_person_box(300, 100, height_px)
    frame_buffer = create_frame_buffer(render_scene([(expected, RED)]))
    assert select_at_point(frame_buffer, *expected.center, None, []).iou(expected) > 0.55


def test_displayed_track_or_mover_is_selectable_although_the_network_finds_nobody():
    frame_buffer = create_frame_buffer(np.full((HEIGHT, WIDTH), 90, np.uint8))
    expected = create_person_box(300, 100, 130)
    detections = (Detection(expected, 1.0, 1),)
    with pytest.raises(NoPersonError):
        select_at_point(frame_buffer, *expected.center, None, [], 60)
    for x_px, detected in ((290, PersonTracks(1.0, detections)), (320, MotionDetections(1.0, detections))):
        assert select_at_point(frame_buffer, x_px, 160, None, [detected], 60).iou(expected) > 0.6


@settings(max_examples=10)
@given(st.integers(2, 90), st.integers(2, 90), st.sampled_from([0.0, 1e-3, 30.0, math.inf]), st.booleans())
@pytest.mark.slow
def test_blank_image_of_any_size_and_format_has_no_person(width, height, tolerance_px, is_thermal):
    image = (
        np.full((height, width), 7000, np.uint16) if is_thermal else np.zeros((height, width, 3), np.uint8)
    )
    frame_buffer = create_frame_buffer(image, image, image)
    with pytest.raises(NoPersonError):
        select_at_point(frame_buffer, width, 0, None, [], tolerance_px)
    with pytest.raises(NoPersonError):
        correct_box(frame_buffer, Box(0, 0, width, height), None, [], tolerance_px)
