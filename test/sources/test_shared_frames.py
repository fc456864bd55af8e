"""Images in shared memory. A lock belongs to an open file, so one process can act as writer and reader."""

import os
from pathlib import Path

import numpy as np
import pytest

from uav_follow.sources.shared_frames import BUFFER_COUNT, SharedFrameReader, SharedFrameWriter


def create_image(value, shape=(4, 6, 3)):
    return np.full(shape, value, np.uint8)


def count_open_buffers():
    return sum("uav_follow_frame_" in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())


def test_images_of_changing_size_and_type_are_read_unchanged():
    writer, reader, random = SharedFrameWriter(), SharedFrameReader(), np.random.default_rng(0)
    for _ in range(40):
        dtype, channels = [(np.uint8, (3,)), (np.uint8, ()), (np.uint16, ())][random.integers(3)]
        image = random.integers(0, np.iinfo(dtype).max, (*random.integers(1, 5, 2), *channels), dtype)[
            :, ::-1
        ]
        received = reader.read_image(writer.write_image(image))
        assert received.dtype == dtype and np.array_equal(received, image)
        assert not received.flags.writeable


def test_view_of_an_image_is_never_overwritten():
    writer, reader = SharedFrameWriter(), SharedFrameReader()
    views = [reader.read_image(writer.write_image(create_image(value)))[1:, 2] for value in range(20)]
    assert [np.unique(view).tolist() for view in views] == [[value] for value in range(20)]


def test_released_buffers_are_reused_and_replaced_ones_are_freed():
    writer, reader, initial_count = SharedFrameWriter(), SharedFrameReader(), count_open_buffers()
    held = [reader.read_image(writer.write_image(create_image(0))) for _ in range(20)]
    held.clear()
    buffer_ids = set()
    for value in range(20):
        location = writer.write_image(create_image(value))
        assert reader.read_image(location).max() == value
        buffer_ids.add(location.buffer_id)
    assert len(buffer_ids) == BUFFER_COUNT
    # The writer's file and mapping, and the reader's mapping.
    assert count_open_buffers() - initial_count == 3 * BUFFER_COUNT


def test_late_reader_never_gets_another_frames_pixels():
    writer, reader = SharedFrameWriter(), SharedFrameReader()
    locations = [writer.write_image(create_image(value)) for value in range(BUFFER_COUNT + 1)]
    assert reader.read_image(locations[0]) is None
    assert reader.read_image(locations[1]).max() == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"buffer_id": 1},
        {"file_descriptor": 0},
        {"process_id": 2**31},
        {"width": 7},
        {"bytes_per_channel": 3, "channel_count": 1},
    ],
)
def test_foreign_or_malformed_location_is_ignored(fields):
    writer = SharedFrameWriter()
    assert SharedFrameReader().read_image(writer.write_image(create_image(0))._replace(**fields)) is None


def test_no_file_remains_in_shared_memory():
    writer = SharedFrameWriter()
    location = writer.write_image(create_image(0))
    assert not list(Path("/dev/shm").glob(f"*{location.buffer_id:016x}*"))
