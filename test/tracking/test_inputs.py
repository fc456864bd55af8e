"""The image formats, stamps and selections that the tracker accepts or rejects."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.flights import RecordedFlight
from support.tracking_clips import (
    FPS,
    HEIGHT,
    RED,
    WIDTH,
    count_wrong_frames,
    create_person_box,
    draw_people,
    is_on_target,
    render_ground,
    render_walk,
    track_frames,
)

from uav_follow import create_tracker
from uav_follow.errors import MessageError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import TrackState
from uav_follow.sim.scenes import Scene, SceneOptions

pytestmark = pytest.mark.slow


def is_inside(box, width=WIDTH, height=HEIGHT):
    return box.x >= 0 and box.y >= 0 and box.x + box.w <= width + 1e-6 and box.y + box.h <= height + 1e-6


@pytest.mark.parametrize(("direction_x", "direction_y"), [(-1, 0), (1, 0), (0, -1), (0, 1)])
def test_target_that_leaves_the_image_is_lost_and_reacquired(tracker, direction_x, direction_y):
    background = render_ground()
    outward_px = [*range(-70, 50, 3), *[50] * FPS, *range(50, -100, -3)]
    boxes = [
        create_person_box(
            WIDTH / 2 + direction_x * (WIDTH / 2 + px), HEIGHT / 2 + direction_y * (HEIGHT / 2 + px)
        )
        for px in outward_px
    ]
    results = track_frames(tracker, [(draw_people(background, (box, RED)), box) for box in boxes])
    assert all(is_inside(result.box) for result, _ in results if result.box)
    assert results[40 + FPS - 2][0].state is TrackState.LOST
    assert is_on_target(*results[-1])


@pytest.mark.parametrize("level", [0, 255])
def test_covered_lens_gives_no_box_and_preserves_the_size(tracker, level):
    frames = render_walk(100, step_px=0.5)
    frames[15:60] = [(np.full_like(image, level), box) for image, box in frames[15:60]]
    results = track_frames(tracker, frames)
    assert all(result.box is None for result, _ in results[25:59])
    assert is_on_target(*results[-1], 0.65)


@pytest.mark.parametrize("factors", [(2.0, 2.0), (0.5, 0.5), (1.0, 1.5)])
def test_resolution_change_keeps_the_target(tracker, factors):
    frames = render_walk(30)
    frames[15:] = [
        (cv2.resize(image, None, fx=factors[0], fy=factors[1]), Box(*np.multiply(box, factors * 2)))
        for image, box in frames[15:]
    ]
    assert all(is_on_target(*each) for each in track_frames(tracker, frames))


def test_16_bit_target_is_tracked_through_a_flat_field_correction(tracker):
    frames = [
        (image[:, :, 2].astype(np.uint16) * 3 + (7000 if index < 15 else 7600), box)
        for index, (image, box) in enumerate(render_walk(30))
    ]
    assert all(is_on_target(*each) for each in track_frames(tracker, frames))


@pytest.mark.parametrize("bits", ["8", "16"])
def test_thermal_target_under_ten_pixels_is_tracked(tracker, bits):
    scene = Scene("thermal", 3, SceneOptions(thermal_bits=bits))
    frames = [(scene.render_frame(index).image, scene.compute_label(index).box) for index in range(0, 120, 3)]
    assert math.sqrt(frames[0][1].area) < 10
    results = track_frames(tracker, frames, scene.fps / 3)
    assert all(is_on_target(result, box, 0.3) for result, box in results)


def test_box_does_not_shrink_to_the_head_in_a_nadir_view():
    flight = RecordedFlight(
        "errands", seed=660000, tracker="follow", camera_pitch_deg=90, height_m=30, fps=10, soft_ground=True
    )
    assert flight.run(40).compute_metrics().wrong_person_fraction < 0.05


def test_target_is_kept_in_a_crowd_after_turning_away():
    flight = RecordedFlight("s1", seed=670011, tracker="follow", fps=10, soft_ground=True)
    # The target turns at 2.8 s. After 4 s a neighbor overlaps it, and the outcome depends on rounding.
    assert flight.run(4).compute_metrics().tracked_fraction > 0.95


@pytest.fixture(scope="module")
def head_frames():
    scene = Scene("s1", 3, SceneOptions(boxes="head", width=3840, height=2160))
    return [(scene.render_frame(index).image, scene.compute_label(index).box) for index in range(100, 145, 3)]


def test_head_is_tracked_in_4k(tracker, head_frames):
    assert max(head_frames[0][1][2:]) < 64
    assert all(is_on_target(*each) for each in track_frames(tracker, head_frames, 10))


def test_results_are_independent_of_earlier_targets_and_of_the_clock_origin(tracker):
    frames = render_walk(25)
    for image, _ in frames:
        image.flags.writeable = False
    first = [result for result, _ in track_frames(tracker, frames)]
    tracker.start(*frames[0], 5000.0)
    assert [tracker.update(frames[index][0], 5000.0 + index / FPS) for index in range(1, 25)] == first


@pytest.mark.parametrize("stamps", [[0.0] * 12, [-index for index in range(12)]], ids=["still", "backwards"])
def test_non_increasing_stamps_keep_the_target(tracker, stamps):
    first, *later = render_walk(13)
    tracker.start(*first, 0.0)
    results = [(tracker.update(image, stamp), box) for (image, box), stamp in zip(later, stamps, strict=True)]
    assert count_wrong_frames(results) == 0
    assert is_on_target(*results[-1])


@pytest.mark.parametrize("name", ["follow", "mil"])
@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((50, 50, 0, 0), "is empty"),
        ((50, 50, 1, 80), "is empty"),
        ((50, 50, -20, 40), "is empty"),
        ((500, 50, 20, 40), "outside the 480 x 320 image"),
        ((math.nan, 50, 20, 40), "four finite numbers"),
        ((50, 50, 20), "four finite numbers"),
    ],
)
def test_invalid_selection_is_rejected(name, box, message):
    with pytest.raises(MessageError, match=message):
        create_tracker(name).start(render_ground(), box, 0.0)


@pytest.mark.parametrize(
    "image",
    [None, np.zeros((0, 0, 3), np.uint8), np.zeros((90, 90, 4), np.uint8), np.zeros((90, 90), np.float32)],
    ids=["none", "empty", "alpha", "float"],
)
def test_invalid_image_is_rejected(image):
    tracker = create_tracker("follow")
    with pytest.raises(MessageError, match="image is"):
        tracker.start(image, (10, 10, 20, 40), 0.0)
    tracker.start(*render_walk(1)[0], 0.0)
    with pytest.raises(MessageError, match="image is"):
        tracker.update(image, 0.1)


def test_nan_stamp_is_rejected_without_corrupting_the_state():
    tracker, frames = create_tracker("follow"), render_walk(2)
    tracker.start(*frames[0], 0.0)
    with pytest.raises(MessageError, match="stamp=nan"):
        tracker.update(frames[1][0], math.nan)
    assert is_on_target(tracker.update(frames[1][0], 0.1), frames[1][1])


def test_update_before_start_is_rejected():
    with pytest.raises(MessageError, match="call start before update"):
        create_tracker("follow").update(render_ground(), 0.0)


@pytest.mark.filterwarnings("error")
def test_any_box_in_any_image_gives_valid_results(tracker):
    sides = st.integers(4, 400)

    @settings(max_examples=25)
    @given(sides, sides, st.data(), st.sampled_from([1, 2, 256]), st.sampled_from([1e-3, 0.1, 60.0]))
    def check(width, height, data, levels, period_s):
        x, y = data.draw(st.integers(0, width - 2)), data.draw(st.integers(0, height - 2))
        box = (x, y, data.draw(st.integers(2, 500)), data.draw(st.integers(2, 500)))
        images = np.random.default_rng(0).integers(0, levels, (2, height, width, 3), np.uint8)
        tracker.start(images[0], box, 0.0)
        for index in range(1, 9):
            result = tracker.update(images[index // 4 % 2], index * period_s)
            assert 0 <= result.confidence <= 1
            assert result.box is None or (result.box.area > 0 and is_inside(result.box, width, height))

    check()
