"""A selection by tap, whose search runs while the stage receives other frames and commands."""

import pytest
from support.detection import BLUE, RED, create_person_box, render_scene

from uav_follow.messages.picture import Frame, TrackState
from uav_follow.tracking.follow import FollowTracker
from uav_follow.tracking.interface import TrackResult
from uav_follow.tracking.stage import TrackerParameters, TrackerStage

pytestmark = pytest.mark.slow

OTHER = create_person_box(500, 200, 64)


def get_walker_box(index):
    return create_person_box(100 + 6 * index, 100, 64)


def feed_frames(stage, indices):
    for index in indices:
        image = render_scene([(get_walker_box(index), RED), (OTHER, BLUE)])
        (target,) = stage.handle_message(Frame(index / 10, image), index / 10)
    return target


@pytest.fixture
def stage():
    stage = TrackerStage(TrackerParameters(tracker="follow"))
    feed_frames(stage, range(16))
    return stage


def test_tracker_catches_up_although_the_tapped_frame_expired_during_the_search(stage):
    search = stage.create_search(get_walker_box(3).center, 0.3)
    feed_frames(stage, range(16, 30))
    assert stage.complete_search(search, *search.find_person()).success
    assert feed_frames(stage, [30]).box.iou(get_walker_box(30)) > 0.5


def test_expired_tap_is_rejected_if_the_newest_box_is_only_predicted(stage, monkeypatch):
    search = stage.create_search(get_walker_box(3).center, 0.3)
    feed_frames(stage, range(16, 30))
    prediction = TrackResult(get_walker_box(29), TrackState.OCCLUDED, 0.8)
    monkeypatch.setattr(FollowTracker, "update", lambda *_: prediction)
    assert "select again" in stage.complete_search(search, *search.find_person()).message


@pytest.mark.parametrize("frame_count", [20, 30], ids=["buffered", "expired"])
def test_recorded_box_and_stamp_repeat_the_selection(stage, frame_count):
    search = stage.create_search(get_walker_box(3).center, 0.3)
    feed_frames(stage, range(16, frame_count))
    assert stage.complete_search(search, *search.find_person()).success
    replayed = TrackerStage(TrackerParameters(tracker="follow"))
    feed_frames(replayed, range(frame_count))
    assert replayed.select_box(stage.selected_box, stage.selected_stamp_s).success
    assert feed_frames(replayed, [frame_count]).box == feed_frames(stage, [frame_count]).box


def test_clear_supersedes_a_running_search(stage):
    search = stage.create_search(get_walker_box(15).center)
    stage.clear_target()
    assert "superseded" in stage.complete_search(search, *search.find_person()).message
    assert feed_frames(stage, [16]).box is None


def test_exact_box_supersedes_a_running_search(stage):
    search = stage.create_search(get_walker_box(15).center)
    assert stage.select_box(OTHER).success
    assert not stage.complete_search(search, *search.find_person()).success
    assert feed_frames(stage, [16]).box.iou(OTHER) > 0.5


def test_last_of_two_overlapping_taps_is_selected(stage):
    searches = [stage.create_search(box.center) for box in (get_walker_box(15), OTHER)]
    assert all(stage.complete_search(search, *search.find_person()).success for search in searches)
    assert feed_frames(stage, [16]).box.iou(OTHER) > 0.5
