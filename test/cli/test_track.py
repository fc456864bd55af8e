import tracemalloc

import numpy as np
import pytest
from support.tiny_clips import (
    format_true_boxes,
    get_true_box,
    write_clip,
    write_file,
    write_frames,
    write_video,
)

from uav_follow.cli.main import main
from uav_follow.geometry.box import Box
from uav_follow.sources.annotations import format_box_row
from uav_follow.sources.frames import open_frames
from uav_follow.tracking.stage import TrackerParameters, TrackerStage

RAISING = "support.tiny_clips:RaisingTracker"


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_clip(tmp_path / "clip", 12)


def run_track(arguments, tracker="support.tiny_clips:ExactTracker"):
    return main(["track", "--tracker", tracker, "--out", "out.txt", *arguments.split()])


def test_track_starts_on_the_first_true_box_and_writes_one_row_per_frame(tmp_path, clip):
    write_file(clip / "groundtruth.txt", "0,0,0,0\n" + format_true_boxes(range(1, 12)))
    assert run_track("clip") == 0
    assert (tmp_path / "out.txt").read_text() == "0,0,0,0\n" + format_true_boxes(range(1, 12))


def test_box_option_ignores_invalid_ground_truth_and_is_clipped_to_the_image(tmp_path, clip):
    write_file(clip / "groundtruth.txt", "invalid")
    assert run_track("clip --box -4,20,16.5,16", "support.tiny_clips:NoBoxTracker") == 0
    assert (tmp_path / "out.txt").read_text() == "0,20,12.5,16\n" + "0,0,0,0\n" * 11


def test_tracker_exception_is_logged_with_its_traceback(caplog):
    assert run_track("clip", RAISING) == 2
    assert "tiny_clips.py" in caplog.text


@pytest.mark.parametrize(("image_count", "expected_row_count"), [(2, 5), (6, 6)])
def test_photos_next_to_a_longer_video_are_not_frames(tmp_path, image_count, expected_row_count):
    write_video(write_frames(tmp_path / "card", image_count) / "flight.avi", 5)
    assert run_track("card --box 10,20,16,16") == 0
    assert len((tmp_path / "out.txt").read_text().splitlines()) == expected_row_count


def test_boxes_equal_those_of_the_tracker_stage(tmp_path, clip):
    stage, (first, *remaining) = TrackerStage(TrackerParameters()), open_frames(clip)
    stage.handle_message(first, 0.0)
    assert stage.select_box(Box(*get_true_box(0))).success
    stage_rows = [format_box_row(stage.handle_message(frame, frame.stamp_s)[0].box) for frame in remaining]
    assert run_track("clip", "auto") == 0
    assert (tmp_path / "out.txt").read_text().splitlines(keepends=True)[1:] == stage_rows


def test_the_video_shows_the_box_and_the_state():
    assert (
        run_track("clip --video tracking.avi", "support.tiny_clips:WrongBoxTracker")
        == run_track("clip --video lost.avi", "support.tiny_clips:NoBoxTracker")
        == 0
    )
    tracking, lost = (
        [frame.image.astype(int) for frame in open_frames(name)] for name in ("tracking.avi", "lost.avi")
    )
    assert len(tracking) == len(lost) == 12
    assert tracking[5][45, 72:84, 1].min() > 100 > lost[5][45, 72:84, 1].max()
    assert np.abs(tracking[5][:20] - lost[5][:20]).max() > 100


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("nowhere.mp4", "nowhere.mp4: no such file"),
        ("out.txt --box 1,1,9,9", "not a video"),
        ("bare.mp4", "give --box"),
        ("clip --box 1,2,3", "four numbers"),
        ("clip --box 1,2,nan,4", "four finite numbers"),
        ("clip --box 10,10,0,5", "is empty"),
        ("clip --box 500,10,20,20", "outside the 96 x 64"),
        ("clip --fps 0", "fps=0"),
        ("clip --video drawn.gif", "must end in"),
        ("clip --tracker csr", "nearest is 'csrt'"),
        ("clip --out clip", "is a directory"),
        ("clip --out clip/groundtruth.txt", "overwrite the input"),
        ("bare.mp4 --box 10,20,16,16 --video bare.mp4", "overwrite the input"),
        (
            f"clip --video old.mp4 --tracker {RAISING}",
            "frame 9 with RuntimeError: injected failure",
        ),
    ],
)
def test_error_is_one_line_and_modifies_no_file(tmp_path, capsys, arguments, expected_message):
    def read_all_files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    write_file(tmp_path / "out.txt", "old")
    write_file(tmp_path / "old.mp4", "old")
    write_video(tmp_path / "bare.mp4", 2)
    before = read_all_files()
    assert run_track(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert read_all_files() == before


@pytest.mark.parametrize("command", ["track {} --out out.txt", "evaluate {} --report report"])
@pytest.mark.slow
def test_decoded_frames_are_not_retained_in_memory(tmp_path, command):
    peak_bytes = []
    for count in (5, 20, 420):
        write_video(tmp_path / str(count) / "video.avi", count)
        write_file(tmp_path / str(count) / "groundtruth.txt", format_true_boxes(range(count)))
        arguments = [*command.format(count).split(), "--tracker", "support.tiny_clips:WrongBoxTracker"]
        if count > 5:
            tracemalloc.start()
        assert main(arguments) == 0
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    frame_bytes = 96 * 64 * 3
    assert (peak_bytes[2] - peak_bytes[1]) / 400 < frame_bytes / 10
