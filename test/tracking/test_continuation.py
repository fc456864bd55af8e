"""Frames in which the Siamese network alone continues the track, and the frames that need a search."""

import math

import pytest
from support.tracking_clips import (
    RED,
    create_person_box,
    draw_people,
    is_on_target,
    render_ground,
    render_walk,
    track_frames,
)

from uav_follow.messages.picture import TrackState
from uav_follow.tracking.search_scheduler import SearchScheduler

FPS = 30


def test_unambiguous_track_is_searched_in_a_fraction_of_the_frames(tracker, monkeypatch):
    select_windows, searches = SearchScheduler.select_windows, []

    def record_search(*arguments):
        searches.append(arguments)
        return select_windows(*arguments)

    monkeypatch.setattr(SearchScheduler, "select_windows", record_search)
    results = track_frames(tracker, render_walk(31, step_px=1.0), FPS)
    assert all(is_on_target(result, box, 0.6) for result, box in results)
    assert 5 <= len(searches) <= 10


@pytest.mark.parametrize("visible_count", range(3, 9))
def test_disappearance_between_searches_ends_tracking_in_that_frame(tracker, visible_count):
    frames = render_walk(visible_count, step_px=1.0)
    results = track_frames(tracker, [*frames, (render_ground(), frames[-1][1])], FPS)
    assert results[-2][0].state is TrackState.TRACKING
    assert results[-1][0].state is not TrackState.TRACKING


@pytest.mark.slow
def test_target_that_starts_to_jump_is_kept(tracker):
    background = render_ground()
    heights_px = [0.0] * 30 + [100 * abs(math.sin(index * math.pi / 12)) for index in range(48)]
    boxes = [create_person_box(240, 220 - height_px) for height_px in heights_px]
    results = track_frames(tracker, [(draw_people(background, (box, RED)), box) for box in boxes], FPS)
    assert sum(is_on_target(result, box) for result, box in results[30:]) >= 45
