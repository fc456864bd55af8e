import cv2
import numpy as np
import pytest
from support.tracking_clips import (
    BLUE,
    FPS,
    RED,
    create_person_box,
    draw_people,
    is_on_target,
    render_ground,
    render_walk,
)

from uav_follow.messages.diagnostics import DiagnosticLevel
from uav_follow.messages.picture import Frame, TrackState
from uav_follow.tracking.stage import TrackerParameters, TrackerStage
from uav_follow.vision import frame_buffer


@pytest.fixture
def stage():
    return TrackerStage(TrackerParameters("follow"))


def send_frames(stage, frames, first_index=0):
    return [
        stage.handle_message(Frame(index / FPS, image), index / FPS)[0]
        for index, (image, _) in enumerate(frames, first_index)
    ]


def test_delayed_selection_tracks_the_person_in_the_selected_frame(stage):
    background = render_ground()
    boxes = [create_person_box(150 + 2 * index, 160) for index in range(2 * FPS + 2)]
    frames = [
        (draw_people(background, (box, RED), (create_person_box(box.center[0] - 60, 160), RED)), box)
        for box in boxes
    ]
    assert send_frames(stage, frames[:-1])[-1].state is TrackState.IDLE
    assert stage.select_box(boxes[0], 0.0).success
    assert is_on_target(send_frames(stage, frames[-1:], 2 * FPS + 1)[0], boxes[-1])


def test_rejected_selection_keeps_the_target(stage):
    frames = render_walk(3 * FPS)
    assert "no frame" in stage.select_box(frames[0][1]).message
    send_frames(stage, frames[:1])
    stage.select_box(frames[0][1])
    before = send_frames(stage, frames[1:-1], 1)[-1]
    assert "last 2 s" in stage.select_box(frames[0][1], 0.0).message
    assert "outside" in stage.select_box(create_person_box(900, 160)).message
    (after,) = send_frames(stage, frames[-1:], len(frames) - 1)
    assert is_on_target(after, frames[-1][1])
    assert after.selection == before.selection


def test_new_selection_replaces_the_target_and_clearing_ends_tracking(stage):
    first, second = create_person_box(100, 160), create_person_box(300, 160)
    frames = [(draw_people(render_ground(), (first, RED), (second, BLUE)), first)]
    send_frames(stage, frames)
    stage.select_box(first)
    stage.select_box(second)
    (moved,) = send_frames(stage, frames, 1)
    stage.clear_target()
    (cleared,) = send_frames(stage, frames, 2)
    assert is_on_target(moved, second)
    assert (cleared.state, cleared.box, cleared.selection) == (TrackState.IDLE, None, moved.selection + 1)


def test_frozen_camera_is_an_error_and_gives_no_box(stage):
    frames = render_walk(1) * FPS
    send_frames(stage, frames[:1])
    stage.select_box(frames[0][1])
    assert send_frames(stage, frames, 1)[-1].box is None
    assert stage.handle_timer(1.0)[0].level is DiagnosticLevel.ERROR


def test_backward_clock_jump_clears_the_target(stage):
    frames = render_walk(5)
    send_frames(stage, frames, 100)
    stage.select_box(frames[-1][1])
    assert send_frames(stage, frames[-1:])[0].state is TrackState.IDLE


def test_frame_buffer_drops_frames_to_fit_but_spans_two_seconds(monkeypatch):
    image, buffer = np.zeros((100, 100), np.uint8), frame_buffer.FrameBuffer()
    monkeypatch.setattr(frame_buffer, "MAX_BYTES", 8 * image.nbytes)
    for index in range(61):
        buffer.add_frame(Frame(index / 30, image), index / 30)
    times_s = [time_s for _, time_s in buffer.iterate_from(0.0)]
    assert (times_s[0], times_s[-1]) == (0.0, 2.0)
    assert len(times_s) <= 8
    assert np.diff(times_s).max() < 0.6


@pytest.mark.parametrize(
    ("size", "is_halved"), [((720, 480), True), ((721, 480), False), ((640, 480), False)]
)
def test_frame_buffer_halves_large_frames_and_restores_each_closely(monkeypatch, size, is_halved):
    images = [cv2.resize(image, size) for image, _ in render_walk(20)]
    monkeypatch.setattr(frame_buffer, "MAX_BYTES", (10 if is_halved else 20) * images[0].nbytes)
    buffer = frame_buffer.FrameBuffer()
    for index, image in enumerate(images):
        buffer.add_frame(Frame(index / 30, image), index / 30)
    for index, image in enumerate(images):
        restored, clock_s = next(buffer.iterate_from(index / 30))
        assert clock_s == index / 30
        assert cv2.absdiff(restored, image).mean() <= (2 if is_halved and index < 19 else 0)
