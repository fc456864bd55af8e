"""The replay steps and node parameters that bags and sequences produce, without ROS."""

import json
import logging
import random

import pytest
from rosbags.rosbag2 import CompressionFormat, CompressionMode
from rosbags.typesys import get_types_from_msg
from support.foreign_bags import (
    COMPRESSED,
    IMAGE,
    START_NS,
    create_image_entries,
    strip_definitions,
    write_bag,
)
from support.tiny_clips import (
    get_true_box,
    write_anti_uav_labels,
    write_clip,
    write_file,
    write_frames,
    write_got10k_split,
)

from uav_follow.cli.main import main
from uav_follow.errors import InputError, InputFileError, ParameterError
from uav_follow.messages.vehicle import Home, VehiclePose
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.converter import MessageSerializer
from uav_follow.sources.bags.layout import find_roles, parse_topic_map
from uav_follow.sources.bags.reader import Bag
from uav_follow.sources.bags.writer import BagTopics, BagWriter
from uav_follow.sources.playback import OperatorAction, Playback, ReplayParameters, ReplayRequest

POSE = layout.TELEMETRY_TYPES[layout.POSE]


def read_steps(source, **values):
    return list(Playback(ReplayParameters(source=str(source), **values)).read_steps())


def get_event_order(steps):
    """Return each frame's stamp and each request, in order."""
    return [
        entry
        for step in steps
        for entry in ([round(step.frame.stamp_s, 6)] if step.frame else []) + step.requests
    ]


def write_bag_with_parameters(directory, parameters):
    writer = BagWriter(
        directory, BagTopics(MessageSerializer().type_store, "/uav"), layout.BagCustomData(parameters)
    )
    writer.write(layout.IMAGE, 0, create_image_entries("", 1)[0][3])
    writer.close()
    return directory


def get_node_parameters(source, **values):
    """Return each node's parameters in the replay of `source`."""
    arguments = {name: str(value) for name, value in {"source": source, **values}.items()}
    return {process.node: process.parameters for process in describe_graph("replay", arguments)}


@pytest.fixture(params=["sequence", "bag"])
def clip(request, tmp_path):
    """Six frames at 30 Hz. The target is absent from the first and the fourth."""
    clip = write_clip(tmp_path / "clip")
    write_file(clip / "absence.label", "1\n0\n0\n1\n0\n0\n")
    assert request.param == "sequence" or main(["bag", str(clip), "--out", str(tmp_path / "bag")]) == 0
    return clip if request.param == "sequence" else tmp_path / "bag"


def test_first_ground_truth_box_is_selected_after_its_frame(clip):
    assert get_event_order(read_steps(clip))[:4] == [
        0,
        0.033333,
        ReplayRequest(OperatorAction.SELECT, get_true_box(1)),
        0.066667,
    ]


def test_start_offset_keeps_stamps_and_selects_next_ground_truth_box(clip):
    steps = read_steps(clip, start_offset_s=0.1)
    assert get_event_order(steps) == [
        0.1,
        0.133333,
        ReplayRequest(OperatorAction.SELECT, get_true_box(4)),
        0.166667,
    ]
    assert any(isinstance(message, Home) for message in steps[0].messages)
    with pytest.raises(ParameterError, match="no frame after start_offset_s:=9"):
        read_steps(clip, start_offset_s=9.0)


def test_start_offset_counts_from_first_frame_and_not_from_earlier_records(tmp_path):
    bag = write_bag(
        tmp_path / "bag", [("/mavros/local_position/pose", POSE, 0, b""), *create_image_entries("/camera", 5)]
    )
    assert len(get_event_order(read_steps(bag, start_offset_s=0.25))) == 2


def test_box_and_height_parameters_override_the_source(clip):
    steps = read_steps(clip, box="1,2,30,40", height_m=77.0)
    assert get_event_order(steps)[:4] == [
        0,
        ReplayRequest(OperatorAction.SELECT, (1, 2, 30, 40)),
        0.033333,
        0.066667,
    ]
    poses = [message for step in steps for message in step.messages if isinstance(message, VehiclePose)]
    assert {pose.pose.position[2] for pose in poses} == {77}
    assert not any(step.requests for step in read_steps(clip, auto_start=False))


def test_data_set_determines_box_kind_and_tracker_only(tmp_path):
    write_got10k_split(tmp_path / "test", ["a"])
    assert get_node_parameters(tmp_path / "test/a")["geolocator"]["box_kind"] == "head"
    write_anti_uav_labels(write_frames(tmp_path / "drone", 3), [1, 1, 1])
    main(["bag", str(tmp_path / "drone"), "--out", str(tmp_path / "drone/bag")])
    for source in ("drone", "drone/bag"):
        assert get_node_parameters(tmp_path / source).keys() & {
            "tracker",
            "geolocator",
            "follow_controller",
        } == {"tracker"}


def test_recorded_parameters_cannot_load_code_or_enable_commands(tmp_path, caplog):
    recorded = {"tracker": "this:Zen", "dry_run": False, "listen_only": False, "mavros_prefix": "/mavros"}
    recorded |= {
        "record": str(tmp_path),
        "boxes_file": "x",
        "gone": 1,
        "mount": "gone",
        "camera_pitch_deg": 33,
    }
    write_bag_with_parameters(tmp_path / "bag", recorded)
    nodes = get_node_parameters(tmp_path / "bag")
    controller = nodes["follow_controller"]
    assert (controller["dry_run"], controller["listen_only"], controller["mavros_prefix"]) == (
        True,
        True,
        "replay",
    )
    assert (nodes["geolocator"]["camera_pitch_deg"], controller["as_flown"]) == (33, True)
    assert not any(word in json.dumps(nodes) for word in ("Zen", "boxes_file", "recorder", "gone"))
    assert "'this:Zen'" in caplog.text
    assert get_node_parameters(tmp_path / "bag", camera_pitch_deg=50)["geolocator"]["camera_pitch_deg"] == 50


@pytest.mark.parametrize(
    ("name", "value"),
    [("removed_parameter", 7), ("boxes_file", "boxes.txt"), ("max_speed_mps", -1.0), ("mount", "gyro")],
    ids=["unknown", "not_replayed", "out_of_range", "unknown_choice"],
)
def test_unusable_recorded_parameter_is_reported(tmp_path, caplog, name, value):
    nodes = get_node_parameters(
        write_bag_with_parameters(tmp_path / "bag", {name: value, "camera_pitch_deg": 33})
    )
    (warning,) = (message for _, level, message in caplog.record_tuples if level == logging.WARNING)
    assert name in warning
    assert f"{value}".removesuffix(".0") in warning
    assert all(parameters.get(name) != value for parameters in nodes.values())
    assert nodes["geolocator"]["camera_pitch_deg"] == 33


def test_roles_are_found_by_type_and_name_and_ambiguity_is_rejected():
    topics = {
        "/cam/image": IMAGE,
        "/cam/image/compressed": COMPRESSED,
        "/cam/depth/image": IMAGE,
        "/cam/camera_info": layout.SCENE_TYPES[layout.CAMERA_INFO],
        "/cam/depth/camera_info": layout.SCENE_TYPES[layout.CAMERA_INFO],
        **{
            f"/uav{n}/mavros/{role}": layout.TELEMETRY_TYPES[role]
            for n in (1, 2)
            for role in (layout.POSE, "state")
        },
    }
    with pytest.raises(
        ParameterError, match="choose with topic_map:=local_position/pose=/uav1/mavros/local_"
    ):
        find_roles(topics, {})
    assert find_roles(topics, parse_topic_map("local_position/pose = uav2/mavros/local_position/pose")) == {
        layout.IMAGE: "/cam/image",
        layout.CAMERA_INFO: "/cam/camera_info",
        layout.POSE: "/uav2/mavros/local_position/pose",
        layout.STATE: "/uav2/mavros/state",
    }
    for text, expected_error in {
        "camera/image_raw=/cam/imag": "the nearest is '/cam/image'",
        "camera/image_raw=/cam/camera_info": "has type sensor_msgs/msg/CameraInfo",
        "setpoint_raw/local=/x": "unknown topic in topic_map",
        "/cam/image": "expected pairs",
    }.items():
        with pytest.raises(ParameterError, match=expected_error):
            find_roles(topics, parse_topic_map(text))


@pytest.mark.parametrize(
    "variant", ["directory", "file", "no metadata", "humble", "zstd file", "zstd message", "zstd chunk"]
)
def test_third_party_bag_plays_in_every_storage_variant(tmp_path, variant):
    modes = {"zstd file": "FILE", "zstd message": "MESSAGE", "zstd chunk": "STORAGE"}
    compression = (CompressionMode[modes[variant]], CompressionFormat.ZSTD) if variant in modes else None
    storage = "sqlite3" if variant == "humble" else "mcap"
    path = write_bag(tmp_path / "my bag é", create_image_entries("/camera", 3), None, storage, compression)
    if variant == "humble":
        strip_definitions(path)
    elif variant == "no metadata":
        (path / "metadata.yaml").unlink()
    steps = read_steps(next(path.glob("*.mcap")) if variant == "file" else path)
    assert get_event_order(steps) == pytest.approx(
        [START_NS / 1e9 + index / 10 for index in range(3)], abs=1e-5
    )
    # The bag has no pose, so the assumed one is published, also between frames.
    assert sum(isinstance(message, VehiclePose) for step in steps for message in step.messages) == 5


@pytest.mark.parametrize("tail", [b"", bytes(4096)], ids=["cut", "zero-filled"])
def test_truncated_mcap_plays_its_complete_chunks(tmp_path, tail, caplog):
    directory = write_bag(tmp_path / "bag", create_image_entries("/camera", 9), storage="mcap")
    expected_times_ns = [record.time_ns for record in Bag(directory).read_records()]
    (directory / "metadata.yaml").unlink()
    file = next(directory.glob("*.mcap"))
    content = file.read_bytes()
    # Drop the summary and the 13-byte DataEnd record, and append an incomplete chunk or zeros.
    data_size = int.from_bytes(content[-28:-20], "little") - 13
    file.write_bytes(content[:data_size] + (tail or b"\x06" + (1000).to_bytes(8, "little") + b"partial"))
    assert [record.time_ns for record in Bag(directory).read_records()] == expected_times_ns
    assert len(caplog.records) == 1


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.parametrize("kept_fraction", [0.0, 0.0002, 0.3, 0.9])
def test_truncated_file_is_reported_in_one_line(tmp_path, storage, kept_fraction):
    directory = write_bag(tmp_path / "bag", create_image_entries("/camera", 9), storage=storage)
    file = next(directory.glob("bag.*"))
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept_fraction)])
    with pytest.raises(InputFileError, match=rf"^{file}: damaged, truncated or not a rosbag2 file [^\n]*$"):
        read_steps(directory)


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.slow
def test_random_corruption_raises_only_one_line_input_errors(tmp_path, storage):
    main(["bag", str(write_clip(tmp_path / "clip", 3)), "--out", str(tmp_path / "bag"), "--storage", storage])
    generator, errors = random.Random(0), []
    for file in sorted((tmp_path / "bag").iterdir()) * 10:
        original = file.read_bytes()
        damaged = bytearray(original)
        for _ in range(10):
            damaged[generator.randrange(len(original))] = generator.randrange(128)
        file.write_bytes(damaged)
        try:
            read_steps(tmp_path / "bag")
        except InputError as error:
            errors.append(str(error))
        file.write_bytes(original)
    assert len(errors) >= 5
    assert not [text for text in errors if "\n" in text]


def test_unplayable_source_is_rejected_before_any_node_starts(tmp_path):
    pose = ("/pose", POSE, 0, b"\0\1\0\0")
    write_bag(
        write_bag(tmp_path / "two/a", create_image_entries("/camera", 1)).with_name("b"),
        create_image_entries("/camera", 1),
    )
    write_file(
        write_bag(tmp_path / "corrupt", create_image_entries("/camera", 1)) / "metadata.yaml",
        "rosbag2_bagfile_information: [",
    )
    for source, expected_error in {
        write_bag(tmp_path / "empty", []): "holds no messages",
        write_bag(tmp_path / "no_images", [pose]): "holds no images",
        write_file(tmp_path / "old.bag", "#ROSBAG V2.0"): "is a ROS 1 bag",
        write_file(tmp_path / "text.mcap", "hello"): "not a rosbag2",
        tmp_path / "missing.mcap": "no such file",
        tmp_path / "corrupt": "invalid bag metadata",
        tmp_path / "two": "holds 2 bags; name one, such as .*two/b",
    }.items():
        with pytest.raises(InputFileError, match=expected_error):
            get_node_parameters(source)


class RecordingBuilder:
    """Builds a recording whose message types have other fields than the current ones."""

    def __init__(self):
        self.types, self.entries = MessageSerializer().type_store, []
        box = "std_msgs/Header header\nfloat64 x\nfloat64 y\nfloat64 width\nfloat64 height\n"
        request = "string action\nbool success\nbuiltin_interfaces/Time stamp\nbool is_point"
        for role, text in {layout.BOX: "bool has_box\nint8 removed_field", layout.REQUESTS: request}.items():
            self.types.register(get_types_from_msg(box + text, layout.OUTPUT_TYPES[role]))

    def create_time(self, time_s):
        return self.types.types["builtin_interfaces/msg/Time"](*divmod(round(time_s * 1e9), 10**9))

    def add_message(self, role, received_s, stamp_s, *fields):
        type_name = layout.OUTPUT_TYPES[role]
        header = self.types.types["std_msgs/msg/Header"](self.create_time(stamp_s), "")
        data = self.types.serialize_cdr(
            self.types.types[type_name](header, 1.0, 2.0, 8.0, 9.0, *fields), type_name
        )
        self.entries.append((layout.get_stored_topic(role, "/uav"), type_name, round(received_s * 1e9), data))

    def add_frame(self, stamp_s, received_s, box_received_s=None, has_box=False):
        data = create_image_entries("", 1)[0][3].tobytes()
        stamp = self.create_time(stamp_s)
        data = data[:4] + stamp.sec.to_bytes(4, "little") + stamp.nanosec.to_bytes(4, "little") + data[12:]
        self.entries.append(("/uav/camera/image_raw", IMAGE, round(received_s * 1e9), data))
        if box_received_s:
            self.add_message(layout.BOX, box_received_s, stamp_s, has_box, 0)

    def add_request(self, received_s, action, last_frame_stamp_s=0.0, stamp_s=0.0, success=True):
        self.add_message(
            layout.REQUESTS, received_s, last_frame_stamp_s, action, success, self.create_time(stamp_s), False
        )


@pytest.fixture
def recording(tmp_path):
    builder = RecordingBuilder()
    builder.add_frame(1.0, received_s=1.01, box_received_s=1.02)
    builder.add_frame(1.1, received_s=1.11)
    builder.add_frame(1.2, received_s=1.25, box_received_s=1.22)
    builder.add_request(1.23, "select", last_frame_stamp_s=1.2, success=False)
    builder.add_frame(1.3, received_s=1.31, box_received_s=1.32, has_box=True)
    builder.add_request(1.33, "select", last_frame_stamp_s=1.2, stamp_s=1.0)
    builder.add_request(1.36, "engage")
    builder.add_frame(1.4, received_s=1.41, box_received_s=1.42, has_box=True)
    builder.add_request(1.45, "disengage")
    return write_bag(tmp_path / "flights/one", builder.entries, builder.types)


def test_recording_yields_processed_frames_and_requests_in_original_order(recording):
    steps = read_steps(recording.parent)
    select = ReplayRequest(OperatorAction.SELECT, (1, 2, 8, 9), 1.0)
    assert get_event_order(steps) == [
        1.0,
        1.2,
        select,
        1.3,
        ReplayRequest(OperatorAction.ENGAGE),
        1.4,
        ReplayRequest(OperatorAction.DISENGAGE),
    ]
    assert [step.time_s for step in steps if step.frame] == [1.02, 1.22, 1.32, 1.42]


def test_slow_selection_precedes_the_next_frame(tmp_path):
    builder = RecordingBuilder()
    builder.add_frame(1.0, received_s=1.01, box_received_s=1.02)
    builder.add_frame(2.0, received_s=2.01, box_received_s=2.1, has_box=True)
    builder.add_request(2.05, "select", last_frame_stamp_s=1.0)
    steps = read_steps(write_bag(tmp_path / "bag", builder.entries, builder.types))
    assert get_event_order(steps) == [1.0, ReplayRequest(OperatorAction.SELECT, (1, 2, 8, 9)), 2.0]


def test_offset_past_the_selection_selects_the_recorded_box(recording):
    assert get_event_order(read_steps(recording, start_offset_s=0.38))[:2] == [
        1.4,
        ReplayRequest(OperatorAction.SELECT, (1, 2, 8, 9)),
    ]


def test_recorded_outputs_are_read_by_field_name_with_stamp_and_receipt_time(recording):
    boxes = [
        (box.stamp_s, box.time_s, box.message.has_box) for box in Bag(recording).read_records([layout.BOX])
    ]
    assert boxes[1:3] == [(1.2, 1.22, False), (1.3, 1.32, True)]


@pytest.mark.parametrize(
    "names", [["rangefinder/rangefinder"], ["rangefinder/rangefinder", "rangefinder_pub"]]
)
def test_distance_sensor_plugin_topic_is_the_preferred_rangefinder(names):
    topics = {f"/mavros/{name}": "sensor_msgs/msg/Range" for name in names}
    assert find_roles(topics, {}) == {"rangefinder/rangefinder": f"/mavros/{names[-1]}"}
