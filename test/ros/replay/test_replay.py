"""Replay and recording with real node processes."""

import itertools
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from rclpy.serialization import serialize_message
from rosbags.rosbag2 import Reader
from rosbags.typesys import get_types_from_msg
from rosgraph_msgs.msg import Clock
from support.foreign_bags import create_image_entries, get_frame_times_ns, strip_definitions, write_bag
from support.ros_graph import NAMESPACE
from support.tiny_clips import get_true_box, write_anti_uav_labels, write_clip, write_frames

from uav_follow.cli.main import main
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages import topic_names
from uav_follow.messages.estimate import Transform
from uav_follow.messages.picture import TrackState
from uav_follow.messages.topic_names import SET_CONTROLLER_PARAMETERS_SERVICE
from uav_follow.messages.vehicle import AutopilotState, Home, Setpoint, VehiclePose
from uav_follow.ros.base.coroutine import NodeBarrier
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.bag_messages import (
    import_message_class,
    load_installed_types,
    to_installed_message,
)
from uav_follow.ros.conversions.primitives import to_time
from uav_follow.ros.mavros import topics as mavros
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.reader import Bag
from uav_follow.sources.bags.type_store import create_standard_type_store
from uav_follow.srv import SelectTarget

FOLLOWING_NODES = ("tracker", "geolocator", "follow_controller")
V1_OUTPUTS = Path(__file__).parents[2] / "compatibility/data/v1/outputs.tar.xz"


def run_graph(probe, mode, on_poll=lambda: None, **arguments):
    """Run the source, the recorder and `FOLLOWING_NODES` until the source exits."""
    nodes = probe.start_nodes(mode, mode, "recorder", *FOLLOWING_NODES, **arguments)
    probe.wait_until(lambda: nodes[mode].poll() is not None, f"the end of {mode}", on_poll)
    for node in reversed(nodes.values()):
        node.terminate()
    assert {node.wait(30) for node in nodes.values()} == {0}
    probe.spin(0.2)


def get_graph_names(node):
    """Return the published topics, and the services that the replay and the controller are clients of."""
    names = [name for name, _ in node.get_topic_names_and_types() if node.count_publishers(name)]
    for node_name, namespace in node.get_node_names_and_namespaces():
        if node_name in ("replay", "follow_controller"):
            names += [name for name, _ in node.get_client_names_and_types_by_node(node_name, namespace)]
    return names


def remove_repeats(values):
    return [value for value, _ in itertools.groupby(values)]


@pytest.mark.slow
def test_lock_step_boxes_equal_those_of_track_command(probe, shared, tmp_path):
    clip = shared / "footage/otb_Crossing"
    main(["bag", str(clip), "--out", str(tmp_path / "bag")])
    main(["track", str(clip), "--out", str(tmp_path / "tracked.txt")])
    run_graph(probe, "replay", source=tmp_path / "bag", lock_step=True, boxes_file=tmp_path / "replayed.txt")
    assert (tmp_path / "replayed.txt").read_text() == (tmp_path / "tracked.txt").read_text()


@pytest.mark.slow
def test_recorded_flight_replays_to_same_outputs_without_commands(probe, tmp_path):
    flight = {"use_sim_time": True, "width": 640, "height": 360, "fps": 10, "min_person_px": 12}
    names, parameter_futures, statuses = [], [], probe.collect_messages(topics.STATUS)
    parameter_client = probe.node.create_client(SetParametersAtomically, SET_CONTROLLER_PARAMETERS_SERVICE)

    def set_gate_margin_once():
        if (
            not parameter_futures
            and parameter_client.service_is_ready()
            and any(status.engaged for status in statuses)
        ):
            margin = Parameter("gate_margin", value=0.35).to_parameter_msg()
            parameter_futures.append(
                parameter_client.call_async(SetParametersAtomically.Request(parameters=[margin]))
            )

    run_graph(probe, "sim", set_gate_margin_once, duration_s=6.5, record=tmp_path / "flight", **flight)
    assert parameter_futures[0].result().result.successful
    statuses.clear()

    def inspect_graph_once():
        if not names and any(status.engaged for status in statuses):
            names.extend(get_graph_names(probe.node))

    run_graph(
        probe,
        "replay",
        inspect_graph_once,
        source=tmp_path / "flight",
        lock_step=True,
        record=tmp_path / "replay",
    )
    assert f"{NAMESPACE}/follow/dry_run_setpoint" in names
    assert not [name for name in names if "mavros" in name or "setpoint_raw" in name or "interval" in name]

    flight_bag, replay_bag = Bag(tmp_path / "flight"), Bag(tmp_path / "replay")
    assert not [topic for topic in flight_bag.types_by_topic if topic.startswith("/mavros")]
    boxes, replayed_boxes = (
        {box.stamp_s: box.message for box in bag.read_records([layout.BOX])}
        for bag in (flight_bag, replay_bag)
    )
    # The recorder may have stopped between the last frame and its box.
    stamps_s = sorted(boxes)[:-1]
    assert sum(box.has_box for box in boxes.values()) > 50
    assert [repr(replayed_boxes.get(stamp_s)) for stamp_s in stamps_s] == [
        repr(boxes[stamp_s]) for stamp_s in stamps_s
    ]
    states = [
        remove_repeats(status.message.state for status in bag.read_records([layout.STATUS]))
        for bag in (flight_bag, replay_bag)
    ]
    assert "moving" in states[0]
    # The flight's last state change occurs at shutdown, possibly after the recording has ended.
    assert states[0][:3] == states[1][:3]
    assert list(replay_bag.read_records([layout.PLAN]))[-1].message.gate_margin == 0.35
    sent, dry_run = (
        np.array(
            [
                (point.stamp_s, point.message.position.x, point.message.position.y)
                for point in bag.read_records([role])
            ]
        )
        for bag, role in ((flight_bag, layout.SETPOINT), (replay_bag, layout.DRY_RUN_SETPOINT))
    )
    assert np.ptp(sent[:, 1:], axis=0).max() > 1
    dry_run = dry_run[dry_run[:, 0] < sent[-1, 0] - 0.1]
    for axis in (1, 2):
        assert np.interp(dry_run[:, 0], sent[:, 0], sent[:, axis]) == pytest.approx(dry_run[:, axis], abs=0.3)


@pytest.mark.slow
def test_v1_recording_replays_with_its_selection_and_engagement(probe, tmp_path):
    shutil.unpack_archive(V1_OUTPUTS, tmp_path)
    run_graph(probe, "replay", source=tmp_path / "recorded_bag", lock_step=True, record=tmp_path / "replay")
    recorded_bag, replay_bag = Bag(tmp_path / "recorded_bag"), Bag(tmp_path / "replay")
    assert all(to_installed_message(record) for record in recorded_bag.read_records())
    recorded_states, replayed_states = (
        remove_repeats(status.message.state for status in bag.read_records([layout.STATUS]))
        for bag in (recorded_bag, replay_bag)
    )
    assert replayed_states[:3] == recorded_states[:3] == ["disengaged", "hovering", "moving"]


@pytest.mark.slow
def test_loop_with_offset_selects_and_engages_on_every_pass(probe, tmp_path):
    boxes, statuses = probe.collect_messages(topics.BOX), probe.collect_messages(topics.STATUS)
    arguments = {"source": write_clip(tmp_path / "clip", 40), "fps": 20, "start_offset_s": 0.5}
    probe.start_nodes("replay", "replay", *FOLLOWING_NODES, loop=True, rate=2, **arguments)
    probe.wait_until(lambda: remove_repeats(status.engaged for status in statuses).count(True) >= 2)
    assert remove_repeats(box.state for box in boxes)[:4] == [TrackState.IDLE, TrackState.TRACKING] * 2
    assert {box.stamp_s for box in boxes if box.state is TrackState.IDLE} == {0.5}


@pytest.mark.slow
def test_anti_uav_sequence_replays_with_tracker_only(probe, tmp_path):
    write_anti_uav_labels(write_frames(tmp_path / "drone", 5), [0, 1, 1, 1, 1])
    run_graph(probe, "replay", source=tmp_path / "drone", lock_step=True, boxes_file=tmp_path / "boxes.txt")
    boxes = np.loadtxt(tmp_path / "boxes.txt", delimiter=",")
    assert boxes == pytest.approx(np.array([(0, 0, 0, 0), *map(get_true_box, range(1, 5))]), abs=2)


@pytest.mark.slow
def test_third_party_humble_bag_replays_pose_camera_info_and_tf_but_no_setpoints(probe, tmp_path):
    entries = [*create_image_entries("/left/image", 10), *create_image_entries("/right/image", 1)]

    def add_entry(topic, name, time_ns, message):
        type_name = "/".join([*topic.ros_type.__module__.split(".")[:2], topic.ros_type.__name__])
        entries.append((name, type_name, time_ns, serialize_message(topic.to_ros(message, ""))))

    # Straight down, with the top of the image to the east.
    nadir_pose = Pose(np.zeros(3), np.array([[0.0, -1, 0], [-1, 0, 0], [0, 0, -1]]))
    start_ns = get_frame_times_ns(1)[0] - 1
    # Years before the other records, as when the clock is set after boot. The gap must be skipped.
    add_entry(
        topics.TF_STATIC, "/tf_static", 10**9, [Transform(0, "base_link", "camera_optical_frame", nadir_pose)]
    )
    add_entry(topics.CAMERA_INFO, "/left/camera_info", start_ns, CameraModel.from_field_of_view(96, 64, 10))
    add_entry(mavros.HOME, "/uav/mavros/home_position/home", start_ns, Home(np.zeros(3), 10, 20, 30))
    for time_ns in get_frame_times_ns(10):
        pose = VehiclePose(time_ns / 1e9, Pose.from_euler((100.0, 200.0, 20.0)))
        add_entry(mavros.POSE, "/uav/mavros/local_position/pose", time_ns - 1, pose)
        add_entry(
            mavros.SETPOINT, "/mavros/setpoint_raw/local", time_ns, Setpoint(0, np.ones(3), np.ones(3), 0)
        )
    types = load_installed_types({type_name for _, type_name, _, _ in entries})
    bag = strip_definitions(write_bag(tmp_path / "bag", entries, types, "sqlite3"))
    estimates, commands = (
        probe.collect_messages(topics.ESTIMATE),
        probe.collect_messages(mavros.SETPOINT.with_prefix("/mavros")),
    )
    run_graph(
        probe, "replay", source=bag, topic_map="camera/image_raw=/left/image", mount="tf", box="10,20,16,16"
    )
    located = [estimate.position_enu for estimate in estimates if estimate.valid]
    # About 28 pixels left of the center and 4 above it, at 27 pixels per meter.
    assert located[0][:2] == pytest.approx((100.15, 201.0), abs=0.25)
    assert commands == []


@pytest.mark.slow
def test_nodes_work_with_external_player_and_reset_on_backward_clock_jump(probe, tmp_path):
    main(["bag", str(write_clip(tmp_path / "clip", 45)), "--out", str(tmp_path / "bag")])
    boxes, estimates, statuses = map(probe.collect_messages, (topics.BOX, topics.ESTIMATE, topics.STATUS))
    wiring = {"use_sim_time": True, "listen_only": True, "mavros_prefix": "replay", "mount": "stabilised"}
    probe.start_nodes("follow", *FOLLOWING_NODES, image_topic="camera/image_raw", **wiring)
    with Reader(tmp_path / "bag") as reader:
        entries = list(reader.messages())
        publishers = {
            connection.topic: probe.node.create_publisher(
                import_message_class(connection.msgtype), connection.topic, qos.LATCHED_HISTORY
            )
            for connection in reader.connections
        }
    clock = probe.node.create_publisher(Clock, "/clock", qos.LATEST)
    input_publishers = [publisher for topic, publisher in publishers.items() if "ground_truth" not in topic]
    probe.wait_until(lambda: all(publisher.get_subscription_count() for publisher in input_publishers))
    probe.wait_until(lambda: clock.get_subscription_count() == 3)

    barriers = [NodeBarrier(probe.node, name) for name in FOLLOWING_NODES]
    probe.wait_until(lambda: all(barrier.is_available() for barrier in barriers))

    def wait_for_nodes():
        responses = []
        for barrier in barriers:
            barrier.send_request(responses.append)
        probe.wait_until(lambda: len(responses) == len(barriers))

    def play_interval(from_s, to_s):
        for connection, time_ns, data in entries:
            if from_s <= time_ns / 1e9 < to_s:
                clock.publish(Clock(clock=to_time(time_ns / 1e9)))
                publishers[connection.topic].publish(data)
                if "Image" in connection.msgtype:
                    wait_for_nodes()
        probe.wait_until(lambda: estimates and to_s - 0.04 < estimates[-1].stamp_s < to_s)

    play_interval(0, 0.2)
    assert probe.call_service(
        topic_names.SELECT_SERVICE, SelectTarget, x=15.0, y=20.0, width=16.0, height=16.0
    ).success
    play_interval(0.2, 1.5)
    assert estimates[-1].valid
    assert probe.call_service(topic_names.ENGAGE_SERVICE).message == "engaged"
    probe.wait_until(lambda: statuses[-1].engaged)
    play_interval(0, 0.3)
    probe.wait_until(lambda: not statuses[-1].engaged)
    assert (boxes[-1].state, estimates[-1].valid) == (TrackState.IDLE, False)


@pytest.mark.slow
def test_tracker_continues_after_recorder_write_failure(probe, tmp_path, capfd):
    boxes, directory = probe.collect_messages(topics.BOX), tmp_path / "bags"
    source = write_frames(tmp_path / "hunter2", 10)
    arguments = {"source": source, "loop": True, "record": directory, "record_images": "jpeg"}
    nodes = probe.start_nodes("follow", "camera", "tracker", "recorder", **arguments)
    probe.wait_until(lambda: len(list(directory.glob("*/*.mcap"))) > 1 and boxes)
    resource.prlimit(nodes["recorder"].pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    probe.wait_until(lambda: "File too large" in capfd.readouterr().err)
    boxes.clear()
    probe.wait_until(lambda: len(boxes) > 5)
    nodes["recorder"].send_signal(signal.SIGINT)
    assert nodes["recorder"].wait(30) == 0
    assert {record.message.format for record in Bag(directory).read_records([layout.IMAGE])} == {"jpeg"}
    assert not any(b"hunter2" in file.read_bytes() for file in directory.glob("*/*"))


def test_message_from_another_release_is_converted_by_field_name(tmp_path):
    types, name = create_standard_type_store(), layout.OUTPUT_TYPES[layout.STATUS]
    types.register(get_types_from_msg("int64 removed_field\nstring reason\nbool engaged", name))
    data = types.serialize_cdr(types.types[name](7, "why", True), name)
    (record,) = Bag(write_bag(tmp_path / "bag", [("/follow/status", name, 0, data)], types)).read_records()
    assert to_installed_message(record) == import_message_class(name)(reason="why", engaged=True)


def test_messages_written_without_ros_match_installed_types(tmp_path):
    main(["bag", str(write_clip(tmp_path / "clip", 1)), "--out", str(tmp_path / "bag")])
    records = list(Bag(tmp_path / "bag").read_records())
    installed = load_installed_types(record.type_name for record in records)
    for record in records:
        assert record.type_store.hash_rihs01(record.type_name) == installed.hash_rihs01(record.type_name)
    (state,) = (to_installed_message(record) for record in records if record.role == layout.STATE)
    assert mavros.STATE.from_ros(state) == AutopilotState(True, True, "OFFBOARD")


def test_every_subscribed_mavros_topic_has_a_role():
    subscribed_types = {
        topic.name: topic.ros_type
        for topic in (*mavros._UNPARAMETERIZED_TELEMETRY, mavros.BATTERY, mavros.GROUND_RANGE)
    }
    assert subscribed_types == {
        layout.LIVE_NAMES.get(role, role): import_message_class(name)
        for role, name in layout.TELEMETRY_TYPES.items()
    }
