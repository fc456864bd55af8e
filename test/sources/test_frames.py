import cv2
import numpy as np
import pytest
from support.tiny_clips import (
    detect_square,
    get_true_box,
    write_file,
    write_frames,
    write_video,
)

from uav_follow.errors import InputFileError
from uav_follow.sources.frames import open_frames


def detect_squares(frames):
    return [detect_square(frame.image) for frame in frames]


@pytest.mark.parametrize("pattern", ["{:08d}.jpg", "{}.JPG", "img{}.Png", "人{}.jpeg"])
def test_images_are_read_in_natural_order(tmp_path, pattern):
    directory = write_frames(tmp_path / "Überflug 人", 12, pattern)
    write_file(directory / "._1.jpg", "macOS")
    assert detect_squares(open_frames(directory)) == [get_true_box(index) for index in range(12)]


def test_video_stamps_use_the_header_frame_rate_unless_fps_is_given(tmp_path):
    video = write_video(tmp_path / "Überflug: 人.MP4", 5, fps=7)
    assert [frame.stamp_s for frame in open_frames(video)] == [index / 7 for index in range(5)]
    assert [frame.stamp_s for frame in open_frames(video, fps=2)] == [0, 0.5, 1, 1.5, 2]


@pytest.mark.parametrize(
    "source", [lambda path: write_video(path / "a.avi", 9), lambda path: write_frames(path, 9)]
)
def test_slices_and_indices_select_the_expected_frames(tmp_path, source):
    frame_slice = open_frames(source(tmp_path)).slice_frames(4, 3)
    assert detect_squares(frame_slice) == [get_true_box(3), get_true_box(4), get_true_box(5)]
    assert detect_squares(frame_slice.read([0, 2])) == [get_true_box(3), get_true_box(5)]
    assert next(iter(frame_slice)).stamp_s == 0
    assert detect_squares(frame_slice.read_reversed(range(2))) == [get_true_box(4), get_true_box(3)]
    assert frame_slice.resize_frames((48, 32)).image_size == (48, 32)


def test_thermal_images_keep_16_bits(tmp_path):
    image = np.arange(64 * 96, dtype=np.uint16).reshape(64, 96) + 30000
    cv2.imwrite(str(tmp_path / "1.png"), image)
    assert np.array_equal(next(iter(open_frames(tmp_path))).image, image)


@pytest.mark.parametrize("kept_fraction", [0, 0.1, 0.9])
def test_truncated_image_is_named_in_the_error(tmp_path, kept_fraction):
    file = write_frames(tmp_path, 3) / "00000002.jpg"
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept_fraction)])
    with pytest.raises(InputFileError, match=r"00000002\.jpg: frame 2 is corrupt"):
        list(open_frames(tmp_path))
