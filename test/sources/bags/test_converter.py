"""`uav-follow bag`, verified by reading its output with `rosbags` directly."""

import signal
import subprocess
import sys
import time
import tracemalloc

import cv2
import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader
from support.tiny_clips import (
    format_true_boxes,
    get_true_box,
    render_image,
    write_anti_uav_labels,
    write_clip,
    write_file,
    write_frames,
    write_got10k_split,
)

from uav_follow.cli.main import main
from uav_follow.sources.bags.reader import Bag
from uav_follow.sources.bags.type_store import create_standard_type_store
from uav_follow.sources.frames import open_frames
from uav_follow.sources.video.writer import VideoWriter


def convert_to_bag(source, output_path, *arguments):
    return main(["bag", str(source), "--out", str(output_path), *arguments])


def read_topics(directory):
    """Return the (time_ns, message) pairs of each topic, keyed without the namespace."""
    topics = {}
    with AnyReader([directory]) as reader:
        for connection, time_ns, data in reader.messages():
            entry = time_ns, reader.deserialize(data, connection.msgtype)
            topics.setdefault(connection.topic.removeprefix("/uav_follow/"), []).append(entry)
    return topics


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_bag_contains_jpeg_files_ground_truth_camera_info_and_assumed_pose(tmp_path, storage):
    clip = write_clip(tmp_path / "clip")
    write_file(clip / "absence.label", "0\n0\n1\n0\n0\n0\n")
    assignments = (
        "height_m:=22",
        "horizontal_fov_deg:=90",
        "heading_deg:=90",
        "latitude_deg:=-33",
        "longitude_deg:=151",
    )
    assert convert_to_bag(clip, tmp_path / "bag", "--storage", storage, "--fps", "25", *assignments) == 0
    topics = read_topics(tmp_path / "bag")
    images = topics["camera/image_raw/compressed"]
    assert [image.data.tobytes() for _, image in images] == [
        file.read_bytes() for file in sorted(clip.glob("*.jpg"))
    ]
    assert [(time_ns, image.header.stamp.nanosec) for time_ns, image in images] == [
        (n * 40_000_000,) * 2 for n in range(6)
    ]
    assert [len(truth.detections) for _, truth in topics["ground_truth"]] == [1, 1, 0, 1, 1, 1]
    bounds = topics["ground_truth"][3][1].detections[0].bbox
    assert (
        bounds.center.position.x - 8,
        bounds.center.position.y - 8,
        bounds.size_x,
        bounds.size_y,
    ) == get_true_box(3)
    time_ns, info = topics["camera/camera_info"][-1]
    assert (info.width, info.height, info.k[0], info.header.stamp.nanosec) == (
        96,
        64,
        pytest.approx(48),
        time_ns,
    )
    pose = topics["replay/local_position/pose"][-1][1].pose
    assert (pose.position.z, pose.orientation.w) == (22, 1)
    assert topics["replay/home_position/home"][0][1].geo.latitude == -33


@pytest.mark.slow
def test_video_pixels_and_variable_frame_rate_are_preserved_without_jpeg_option(tmp_path):
    video, stamps_ms = tmp_path / "clip.mp4", [0, 40, 80, 280, 480]
    with VideoWriter(video, 25) as writer:
        for index, stamp_ms in enumerate(stamps_ms):
            writer.write(render_image(index), stamp_ms / 1000)
    convert_to_bag(video, tmp_path / "raw")
    topics = read_topics(tmp_path / "raw")
    assert [time_ns / 1e6 for time_ns, _ in topics["camera/image_raw"]] == stamps_ms
    for frame, (time_ns, image) in zip(open_frames(video), topics["camera/image_raw"], strict=True):
        assert np.array_equal(image.data.reshape(frame.image.shape), frame.image)
        assert time_ns == round(frame.stamp_s * 1e9)
    assert np.diff([time_ns for time_ns, _ in topics["replay/local_position/pose"]]).max() <= 50_000_000
    convert_to_bag(video, tmp_path / "small", "--jpeg")
    assert {image.format for _, image in read_topics(tmp_path / "small")["camera/image_raw/compressed"]} == {
        "jpeg"
    }


@pytest.mark.parametrize("arguments", [(), ("--jpeg",)])
def test_thermal_frames_keep_16_bit_depth(tmp_path, arguments):
    image = np.arange(96 * 64, dtype=np.uint16).reshape(64, 96)
    (tmp_path / "clip").mkdir()
    cv2.imwrite(str(tmp_path / "clip/1.tiff"), image)
    convert_to_bag(tmp_path / "clip", tmp_path / "bag", *arguments)
    (record,) = Bag(tmp_path / "bag").read_records(["camera/image_raw"])
    data = record.message.data
    assert np.array_equal(cv2.imdecode(data, -1) if arguments else data.view("<u2").reshape(64, 96), image)


def test_bag_stores_box_kind_and_tracker_only(tmp_path):
    write_got10k_split(tmp_path / "heads/test", ["a", "b"])
    convert_to_bag(tmp_path / "heads", tmp_path / "1", "--sequence", "b")
    assert Bag(tmp_path / "1").custom_data.parameters["box_kind"] == "head"
    write_anti_uav_labels(write_frames(tmp_path / "drone", 3), [1, 1, 1])
    convert_to_bag(tmp_path / "drone", tmp_path / "2")
    assert Bag(tmp_path / "2").custom_data.parameters["tracker_only"] is True


def test_metadata_has_every_key_that_humble_and_jazzy_read(tmp_path):
    convert_to_bag(write_clip(tmp_path / "clip"), tmp_path / "bag")
    information = yaml.safe_load((tmp_path / "bag/metadata.yaml").read_text())["rosbag2_bagfile_information"]
    keys = "storage_identifier duration starting_time message_count relative_file_paths compression_format"
    assert {*keys.split(), "compression_mode", "files", "custom_data", "ros_distro"} <= information.keys()
    assert information["version"] == 8
    topics = {
        entry["topic_metadata"]["name"]: entry["topic_metadata"]
        for entry in information["topics_with_message_count"]
    }
    assert all(topic["type_description_hash"].startswith("RIHS01_") for topic in topics.values())
    # Humble parses QoS only as YAML text with numeric policies; 1 is transient local.
    (profile,) = yaml.safe_load(topics["/uav_follow/replay/home_position/home"]["offered_qos_profiles"])
    assert (profile["durability"], profile["reliability"], len(profile)) == (1, 1, 9)


@pytest.mark.parametrize(
    ("type_name", "expected_hash"),
    [
        ("State", "11ba7686163d22281871f1cb42557e8957407469b0be813bdb1a8922c66e3131"),
        ("ExtendedState", "19ff8d10f52aacba28d9879707d3195c9a9eff3af1ba2f7e40b55eea734e7b20"),
        ("HomePosition", "d53f380680238e023e7fb96440b9094c55caa32c010629893eb51c1ee73e81d8"),
    ],
)
def test_bundled_mavros_types_have_upstream_hashes(type_name, expected_hash):
    assert (
        create_standard_type_store().hash_rihs01(f"mavros_msgs/msg/{type_name}") == f"RIHS01_{expected_hash}"
    )


def test_existing_output_is_not_overwritten(tmp_path, capsys):
    clip = write_clip(tmp_path / "clip")
    (tmp_path / "link").symlink_to("nowhere")
    original_paths = sorted(tmp_path.rglob("*"))
    for output_path in (clip, clip / "groundtruth.txt", tmp_path / "link"):
        assert convert_to_bag(clip, output_path) == 2
        assert "never overwritten" in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == original_paths


@pytest.mark.parametrize(
    ("corrupt", "arguments", "expected_error"),
    [
        (lambda clip: (clip / "00000004.jpg").write_bytes(b"\xff\xd8cut"), (), "frame 4 is corrupt"),
        (
            lambda clip: write_file(clip / "groundtruth.txt", format_true_boxes(range(4))),
            (),
            "groundtruth.txt",
        ),
        (lambda clip: cv2.imwrite(str(clip / "00000001.jpg"), np.zeros((8, 8200), np.uint8)), (), "8192"),
        (lambda clip: None, ("heigth_m:=3",), "the nearest is 'height_m'"),
        (lambda clip: None, ("height_m:=-3",), "height_m"),
    ],
)
def test_invalid_input_is_reported_and_leaves_no_output(tmp_path, capsys, corrupt, arguments, expected_error):
    clip = write_clip(tmp_path / "clip")
    corrupt(clip)
    assert convert_to_bag(clip, tmp_path / "bag", *arguments) == 2
    assert expected_error in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["clip"]


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.slow
def test_write_failure_is_reported_in_one_line_and_leaves_no_output(tmp_path, storage):
    clip, output_path = write_clip(tmp_path / "clip"), tmp_path / "bag"
    command = [sys.executable, "-m", "uav_follow", "bag", clip, "--out", output_path, "--storage", storage]
    result = subprocess.run(["prlimit", "--fsize=9000", *command], capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"uav-follow: {output_path} was not written: ")
    assert [path.name for path in tmp_path.iterdir()] == ["clip"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=["terminated", "killed"])
@pytest.mark.slow
def test_interrupted_conversion_leaves_no_valid_bag(tmp_path, signal_number):
    clip = write_frames(tmp_path / "clip", 1)
    for index in range(2, 5000):
        (clip / f"{index:08d}.jpg").hardlink_to(clip / "00000001.jpg")
    output_path = tmp_path / "out"
    child = subprocess.Popen([sys.executable, "-m", "uav_follow", "bag", clip, "--out", output_path / "bag"])
    try:
        while child.poll() is None and not any(output_path.rglob("*.mcap")):
            time.sleep(0.01)
        child.send_signal(signal_number)
        assert child.wait(30) != 0
    finally:
        child.kill()
    assert not (output_path / "bag").exists()
    assert not any(output_path.rglob("metadata.yaml" if signal_number == signal.SIGKILL else "*"))


@pytest.mark.slow
def test_peak_memory_is_independent_of_sequence_length(tmp_path):
    (tmp_path / "clip").mkdir()
    for index in range(100):
        cv2.imwrite(str(tmp_path / f"clip/{index}.bmp"), np.full((360, 640, 3), index, np.uint8))
    create_standard_type_store()
    tracemalloc.start()
    convert_to_bag(tmp_path / "clip", tmp_path / "bag")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < (tmp_path / "bag/bag.mcap").stat().st_size / 4
