"""A recording stays valid when its process is killed or its disk fails."""

import errno
import json
import os
import subprocess
import sys
import threading

import pytest
from rosbags.rosbag2 import Reader
from support import endless_recorder
from support.foreign_bags import create_image_entries
from support.waiting import wait_until

from uav_follow.errors import InputError
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.sources.bags import layout, writer
from uav_follow.sources.bags.reader import Bag
from uav_follow.sources.bags.type_store import create_standard_type_store
from uav_follow.sources.bags.writer import BagTopics, Recording, create_bag_directory

FRAME = create_image_entries("", 1)[0][3].tobytes()


def start_recording(directory) -> Recording:
    return Recording(
        create_bag_directory(directory),
        BagTopics(create_standard_type_store(), "/uav"),
        layout.BagCustomData({"a": 1}),
    )


def read_times_ns(directory):
    """Return the receipt times as `rosbags` reads them, and check their count against the metadata."""
    with Reader(directory) as reader:
        times_ns = [time_ns for _, time_ns, _ in reader.messages()]
        assert (
            reader.message_count
            == sum(connection.msgcount for connection in reader.connections)
            == len(times_ns)
        )
    return times_ns


@pytest.mark.slow
def test_killed_recorder_leaves_a_valid_bag(tmp_path):
    child = subprocess.Popen([sys.executable, endless_recorder.__file__, tmp_path])
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.mcap"))) >= 4)
    finally:
        child.kill()
        child.wait()
    recorded = read_times_ns(tmp_path)
    assert len(recorded) >= 3
    assert recorded == list(range(len(recorded)))


def test_backward_clock_jump_keeps_order_and_only_a_damaged_file_is_skipped(tmp_path, caplog):
    bag = start_recording(tmp_path)
    for time_ns in (5, 6, 1, 2, 0):
        bag.add_message(layout.IMAGE, time_ns, FRAME)
    bag.close()
    assert read_times_ns(bag.directory) == [5, 6, 1, 2, 0]
    assert Bag(tmp_path).custom_data.parameters == {"a": 1}
    os.truncate(next(bag.directory.glob("*_1.mcap")), 1000)
    assert [record.time_ns for record in Bag(tmp_path).read_records()] == [5, 6, 0]
    assert "_1.mcap: damaged" in caplog.text


def test_full_disk_ends_recording_and_keeps_written_files(tmp_path, monkeypatch):
    def raise_disk_full(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(writer, "FILE_PERIOD_S", 0.05)
    bag = start_recording(tmp_path)
    bag.add_message(layout.IMAGE, 1, FRAME)
    wait_until((bag.directory / "metadata.yaml").exists)
    monkeypatch.setattr(writer, "sync_to_disk", raise_disk_full)
    wait_until(lambda: bag.add_message(layout.IMAGE, 2, FRAME) or bag.error_message)
    bag.close()
    assert (bag.error_message, read_times_ns(bag.directory)) == ("No space left on device", [1])
    assert not list(bag.directory.glob(".*"))


def test_stalled_disk_drops_only_frames_and_never_blocks(tmp_path, monkeypatch):
    disk_ready, disk_usage = threading.Event(), writer.shutil.disk_usage
    monkeypatch.setattr(writer.shutil, "disk_usage", lambda path: disk_ready.wait() and disk_usage(path))
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 2.5 * len(FRAME))
    bag = start_recording(tmp_path)
    for time_ns in range(10):
        bag.add_message(layout.IMAGE, time_ns, FRAME)
    bag.add_message(layout.POSE, 10, b"pose")
    disk_ready.set()
    bag.close()
    assert (bag.dropped_frame_count, read_times_ns(bag.directory)) == (7, [0, 1, 2, 10])


def test_recordings_in_the_same_second_get_distinct_directories(tmp_path):
    assert len({create_bag_directory(tmp_path) for _ in range(5)}) == 5


def test_stored_topics_cannot_collide_with_mavros_topics():
    for role in (*layout.TELEMETRY_TYPES, *layout.OUTPUT_TYPES):
        assert layout.get_stored_topic(role, "/uav").startswith(("/uav/replay/", "/uav/recorded/"))


def test_recorded_parameters_include_defaults_and_exclude_passwords(tmp_path):
    source = "rtsp://admin:hunter2@127.0.0.1/user=admin_password=hunter2"
    arguments = {
        "source": source,
        "fcu_url": "tcp://hunter2@127.0.0.1",
        "mount": "fixed",
        "record": str(tmp_path),
    }
    (recorder,) = (process for process in describe_graph("follow", arguments) if process.node == "recorder")
    assert "hunter2" not in repr(recorder)
    recorded = json.loads(recorder.parameters["recorded_parameters"])
    assert (recorded["mount"], recorded["tracker"], recorded["dry_run"]) == ("fixed", "auto", False)
    assert not recorder.should_shut_down_graph(1)


def test_unwritable_record_directory_is_rejected_before_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file/bags"):
        describe_graph("follow", {"record": str(tmp_path / "file/bags")})
