"""Identity preservation through crossings, occlusions and re-entry, and the reporting of ambiguity."""

import math

import numpy as np
import pytest
from support.tracking_clips import (
    BLUE,
    FPS,
    RED,
    count_wrong_frames,
    create_person_box,
    draw_people,
    is_on_target,
    render_ground,
    render_walk,
    track_frames,
)

from uav_follow import create_tracker
from uav_follow.messages.picture import TrackState

pytestmark = pytest.mark.slow


def draw_wall(image, left, right):
    image[:, left:right] = (170, 170, 165)
    return image


def test_absent_target_is_lost_with_no_box_and_zero_confidence(tracker):
    frames = render_walk(15)
    results = track_frames(tracker, frames + [(render_ground(), frames[-1][1])] * (7 * FPS))
    assert all(result.state is TrackState.TRACKING and result.confidence > 0.9 for result, _ in results[:14])
    assert all(result.state is not TrackState.TRACKING for result, _ in results[14:])
    assert all(result.box is None and result.confidence == 0 for result, _ in results[14 + FPS :])
    assert results[-1][0].state is TrackState.LOST


@pytest.mark.parametrize("shirt", [BLUE, RED], ids=["different", "identical"])
@pytest.mark.parametrize("lower_px", [0, 12])
def test_crossing_distractor_does_not_capture_the_box(tracker, shirt, lower_px):
    background, frames = render_ground(), []
    for index in range(70):
        box, other = (
            create_person_box(160 + 2 * index, 160),
            create_person_box(310 - 2 * index, 160 + lower_px),
        )
        frames.append((draw_people(background, (box, RED), (other, shirt)), box))
    results = track_frames(tracker, frames)
    assert count_wrong_frames(results) == 0
    assert is_on_target(*results[-1])


def test_target_is_reacquired_within_one_second_after_a_six_second_occlusion(tracker):
    results = track_frames(tracker, [(draw_wall(image, 170, 370), box) for image, box in render_walk(165)])
    assert count_wrong_frames(results) == 0
    assert all(is_on_target(result, box) for result, box in results if box.x > 370 + 2 * FPS)
    assert all(result.state is not TrackState.AMBIGUOUS for result, _ in results)


@pytest.mark.parametrize("offset_px", [(0, 110), (-200, 100)], ids=["near", "far"])
def test_identical_distractor_is_not_tracked_during_an_occlusion(tracker, offset_px):
    background, frames = render_ground(), []
    for index in range(110):
        box = create_person_box(220 + 2 * index, 160)
        lookalike = create_person_box(*np.add(box.center, offset_px))
        image = draw_people(background, (box, RED), (lookalike, RED))
        image[110:210, 290:390] = 170
        frames.append((image, box))
    results = track_frames(tracker, frames)
    assert count_wrong_frames(results) == 0
    assert is_on_target(*results[-1])


def is_ambiguous_after_occlusion(tracker, seed, exit_rows_px):
    """Return whether the last second is ambiguous, after a person passes a wall and one per row emerges."""
    background, frames = render_ground(seed), []
    for index in range(105):
        x = 100 + 2 * index
        people = [create_person_box(x, y) for y in ((160,) if x < 200 else exit_rows_px)]
        frames.append(
            (draw_wall(draw_people(background, *((box, RED) for box in people)), 160, 240), people[0])
        )
    last = [result for result, _ in track_frames(tracker, frames)[-FPS:]]
    return all(result.state is TrackState.AMBIGUOUS and result.box is None for result in last)


def test_two_identical_people_leaving_one_occluder_are_ambiguous(tracker):
    assert sum(is_ambiguous_after_occlusion(tracker, seed, (120, 200)) for seed in range(5)) >= 4
    assert not is_ambiguous_after_occlusion(tracker, 0, (160,))


def test_global_search_reacquires_the_target_and_rejects_a_distractor(tracker):
    background, far = render_ground(), create_person_box(420, 60)
    distractor_image = draw_people(background, (create_person_box(150, 160), BLUE))
    frames = (
        render_walk(15)
        + [(background, far)] * FPS
        + [(distractor_image, far)] * 3 * FPS
        + [(draw_people(distractor_image, (far, RED)), far)] * 4 * FPS
    )
    results = track_frames(tracker, frames)
    reappearance_index = 14 + 4 * FPS
    assert all(result.box is None for result, _ in results[14 + FPS : reappearance_index])
    assert all(result.state is not TrackState.TRACKING for result, _ in results[14 : reappearance_index + 2])
    assert is_on_target(*results[-1])


@pytest.mark.parametrize("scale", [0.6, 1.6])
def test_target_is_reacquired_at_another_distance_after_a_covered_lens(tracker, scale):
    frames = render_walk(FPS)
    background, covered = render_ground(), (np.zeros_like(frames[0][0]), frames[-1][1])
    boxes = [create_person_box(190 + 2 * index, 190, scale) for index in range(3 * FPS)]
    frames += [covered] * 2 * FPS + [(draw_people(background, (box, RED)), box) for box in boxes]
    results = track_frames(tracker, frames)
    assert all(is_on_target(*each) for each in results[-FPS:])


def test_reappearing_target_has_a_box_before_it_is_tracked(tracker):
    frames = render_walk(4 * FPS)
    frames[FPS : 3 * FPS] = [(np.zeros_like(image), box) for image, box in frames[FPS : 3 * FPS]]
    results = track_frames(tracker, frames)[3 * FPS - 1 :]
    unconfirmed = [each for each in results if each[0].box and each[0].state is TrackState.OCCLUDED]
    assert unconfirmed
    assert all(is_on_target(result, box, 0.3) and result.confidence > 0.5 for result, box in unconfirmed)
    assert results[-1][0].state is TrackState.TRACKING


def test_sudden_pan_does_not_switch_to_an_identical_distractor(tracker):
    world = draw_people(
        render_ground(size=(720, 320)), (create_person_box(300, 160), RED), (create_person_box(336, 160), RED)
    )
    pan_offsets_px = [60] * 10 + [96] * 10
    results = track_frames(
        tracker,
        [(world[:, left : left + 480], create_person_box(300 - left, 160)) for left in pan_offsets_px],
    )
    assert all(is_on_target(*each) for each in results)


def test_prediction_uses_elapsed_time_across_dropped_frames(tracker):
    background = render_ground()
    tracker.start(
        draw_people(background, (create_person_box(100, 160), RED)), create_person_box(100, 160), 0.0
    )
    for index in [*range(1, 20), 30, 31, 32]:
        box = create_person_box(100 + 4 * index, 160)
        result = tracker.update(
            draw_people(background, (create_person_box(box.center[0] - 40, 160), RED), (box, RED)),
            index / FPS,
        )
    assert is_on_target(result, box)


@pytest.mark.parametrize("last_scale", [0.6, 1.0, 1.8])
def test_box_size_follows_the_target_scale(tracker, last_scale):
    background = render_ground()
    boxes = [create_person_box(100 + 2 * index, 160, last_scale ** (index / 120)) for index in range(120)]
    result, box = track_frames(tracker, [(draw_people(background, (box, RED)), box) for box in boxes])[-1]
    assert abs(math.log(result.box.h / box.h)) < 0.15
    assert is_on_target(result, box, 0.65)


def test_confidence_stays_lower_for_a_while_after_a_stationary_occlusion():
    tracker = create_tracker("follow")
    box = create_person_box(200, 160)
    visible = [(draw_people(render_ground(), (box, RED)), box)]
    occluded = [(draw_wall(visible[0][0].copy(), 170, 230), box)]
    results = track_frames(tracker, visible * FPS + occluded * 3 * FPS + visible * 20 * FPS)
    before, reacquired, later = (results[index][0] for index in (FPS - 2, 6 * FPS, -1))
    assert {before.state, reacquired.state, later.state} == {TrackState.TRACKING}
    assert 0.6 < reacquired.confidence < later.confidence - 0.03
    assert 0.9 < later.confidence < before.confidence < 1
