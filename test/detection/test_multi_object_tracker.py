import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.detection import BLUE, RED, create_person_box, render_scene

from uav_follow.detection.multi_object_tracker import MAX_DETECTION_COUNT, MultiObjectTracker
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Detection
from uav_follow.vision.patch_sampler import PatchSampler

PERIOD_S = 0.2


def run_tracker(steps, pans_px=None):
    """Return the tracks after each step, which is a list of (box, shirt color) pairs."""
    tracker = MultiObjectTracker(0.7)
    return [
        tracker.update(
            [Detection(box, 0.9) for box, _ in people],
            PatchSampler(render_scene(people, pan_px)),
            index * PERIOD_S,
        )
        for index, (people, pan_px) in enumerate(zip(steps, pans_px or [0] * len(steps), strict=True))
    ]


def list_ids_from_left(tracks):
    return [track.track_id for track in sorted(tracks, key=lambda track: track.box.x)]


def test_identical_people_who_cross_are_separated_by_motion():
    steps = [
        [(create_person_box(200 + 8 * index), RED), (create_person_box(360 - 8 * index, 154), RED)]
        for index in range(21)
    ]
    tracks = run_tracker([people[1:] if 9 <= index <= 11 else people for index, people in enumerate(steps)])
    assert (list_ids_from_left(tracks[2]), list_ids_from_left(tracks[-1])) == ([1, 2], [2, 1])


def test_people_who_meet_and_reverse_are_separated_by_color():
    gaps_px = [6 * abs(index - 10) + 4 for index in range(21)]
    tracks = run_tracker(
        [[(create_person_box(300 - gap), RED), (create_person_box(300 + gap), BLUE)] for gap in gaps_px]
    )
    assert list_ids_from_left(tracks[2]) == list_ids_from_left(tracks[-1]) == [1, 2]


def test_camera_pan_causes_no_id_switch_or_velocity():
    pans_px = [0, 0, 0, 0, 30, 60, 60]
    tracks = run_tracker(
        [[(create_person_box(x - pan_px), RED) for x in (300, 330, 360)] for pan_px in pans_px], pans_px
    )
    assert list_ids_from_left(tracks[-1]) == [1, 2, 3]
    assert max(abs(track.velocity_px_s[0]) for track in tracks[-1]) < 5


def test_missed_track_is_not_published_and_keeps_its_id_only_within_the_timeout():
    def run_with_gap(missed_steps):
        detections = [[(create_person_box(300), RED)]]
        tracks = run_tracker(detections * 15 + [[]] * missed_steps + detections * 2)
        assert tracks[-3] == ()
        return list_ids_from_left(tracks[-1])

    assert (run_with_gap(10), run_with_gap(25)) == ([1], [2])


def test_low_score_detection_continues_but_does_not_start_a_track():
    tracker, scores = MultiObjectTracker(0.7), [0.4, 0.4, 0.4, 0.9, 0.9, 0.4, 0.4, 0.4, 0.4]
    track_counts = [
        len(tracker.update([Detection(create_person_box(300), score)], None, index * PERIOD_S))
        for index, score in enumerate(scores)
    ]
    assert track_counts == [0, 0, 0, 0, 1, 1, 1, 1, 1]


def test_backward_time_jump_resets_tracks_without_reusing_ids():
    tracker = MultiObjectTracker(0.7)
    tracks = [
        tracker.update([Detection(create_person_box(300), 0.9)], None, stamp_s)
        for stamp_s in (9.0, 9.2, 1.0, 1.2)
    ]
    assert list(map(list_ids_from_left, tracks)) == [[], [1], [], [2]]


def test_highest_scores_are_tracked_beyond_the_limit():
    tracker = MultiObjectTracker(0.7)
    detections = [
        Detection(create_person_box(40 * index), 0.99 - index / 1000)
        for index in range(MAX_DETECTION_COUNT + 50)
    ]
    tracker.update(detections, None, 0.0)
    assert sorted(round(track.box.x / 40) for track in tracker.update(detections, None, 0.2)) == list(
        range(MAX_DETECTION_COUNT)
    )


boxes = st.builds(Box, *[st.floats(-700, 700)] * 2, *[st.floats(0, 900)] * 2)


@given(st.lists(st.tuples(st.lists(boxes, max_size=4), st.floats(-1, 5), st.booleans()), max_size=5))
@pytest.mark.slow
def test_arbitrary_boxes_give_tracks_with_area_and_unique_ids(steps):
    tracker, sampler, stamp_s = MultiObjectTracker(0.7), PatchSampler(render_scene()), 0.0
    for detections, step_s, has_image in steps:
        for elapsed_s in (step_s, PERIOD_S):
            stamp_s += elapsed_s
            tracks = tracker.update(
                [Detection(box, 0.9) for box in detections], sampler if has_image else None, stamp_s
            )
            assert len({track.track_id for track in tracks}) == len(tracks)
            assert all(track.box.area > 0 and track.track_id > 0 for track in tracks)
