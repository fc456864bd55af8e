"""Complete graphs, started with `uav-follow run`."""

import csv
import os
import re
import signal

import cv2
import numpy as np
import pytest
from support.ros_graph import SMALL_SIM, format_arguments, get_node_pids, is_running

from uav_follow.benchmarks.graph_nodes import list_shared_memory_files
from uav_follow.messages.follow import FollowState
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros

pytestmark = pytest.mark.slow

SIM_ARGUMENTS = format_arguments(**SMALL_SIM)


def wait_for_output(probe, command):
    probe.wait_until(lambda: command.poll() is not None, "the command to exit")
    output = command.stdout.read()
    assert "Traceback" not in output
    return output


def find_image_segments(pids):
    return [path for path in list_shared_memory_files(pids) if path.exists() and path.stat().st_size > 1e8]


@pytest.mark.parametrize("autopilot", ["px4", "ardupilot"])
def test_graph_follows_a_walking_target_and_writes_a_video(probe, tmp_path, autopilot):
    setpoints = probe.collect_messages(mavros.SETPOINT.with_prefix("/sim/mavros"))
    output_arguments = (f"video:={tmp_path}/flight.mp4", f"trace:={tmp_path}/flight.csv")
    command = probe.start_command(
        "run", "sim", *SIM_ARGUMENTS, f"autopilot:={autopilot}", "duration_s:=13", *output_arguments
    )
    output = wait_for_output(probe, command)
    assert command.returncode == 0
    assert "limits broken:   none" in output
    assert "speed capped" not in output.partition("flight:")[0].splitlines()[-1]
    rows = list(csv.DictReader((tmp_path / "flight.csv").read_text().splitlines()))
    assert {row["in_view"] for row in rows} == {"1"}
    assert {"hovering", "moving"} <= {row["state"] for row in rows}
    assert {(setpoint.coordinate_frame, setpoint.type_mask) for setpoint in setpoints} == {
        (1, 2503),
        (1, 2496 if autopilot == "px4" else 2503),
    }
    assert cv2.VideoCapture(str(tmp_path / "flight.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) > 100


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_shutdown_leaves_no_process_and_no_shared_memory(probe, stop_signal):
    statuses = probe.collect_messages(topics.STATUS)
    command = probe.start_command("run", "sim", *SIM_ARGUMENTS)
    probe.wait_until(lambda: statuses and statuses[-1].engaged)
    pids = get_node_pids(command).values()
    segments = find_image_segments(pids)
    command.send_signal(stop_signal)
    output = wait_for_output(probe, command)
    probe.wait_until(lambda: not any(map(is_running, pids)), "the nodes to exit")
    assert "limits broken" in output
    assert segments
    assert not any(path.exists() for path in segments)


def test_replay_publishes_every_output_and_uses_no_mavros_interface(probe, shared):
    boxes, estimates, fixes = map(probe.collect_messages, (topics.BOX, topics.ESTIMATE, topics.FIX))
    setpoints = probe.collect_messages(mavros.DRY_RUN_SETPOINT)
    camera_arguments = (
        "height_m:=12",
        "camera_pitch_deg:=30",
        "horizontal_fov_deg:=60",
        "latitude_deg:=22.3",
        "longitude_deg:=39.1",
    )
    command = probe.start_command(
        "run", "replay", f"source:={shared}/footage/uav123_person11", *camera_arguments
    )
    probe.wait_until(lambda: setpoints and fixes)
    node = probe.node
    names = [name for name, _ in node.get_topic_names_and_types()]
    for node_name, namespace in node.get_node_names_and_namespaces():
        names += [name for name, _ in node.get_client_names_and_types_by_node(node_name, namespace)]
    assert "/uav_follow/target/select" in names
    assert not [name for name in names if "mavros" in name or "setpoint_raw" in name or "interval" in name]
    wait_for_output(probe, command)
    assert command.returncode == 0
    assert sum(box.box is not None for box in boxes) > 120
    assert [box.stamp_s * 10 for box in boxes] == pytest.approx([round(box.stamp_s * 10) for box in boxes])
    # The camera looks north from the origin.
    assert all(estimate.position_enu[1] > 5 for estimate in estimates if estimate.valid)
    assert (fixes[-1].latitude_deg, fixes[-1].longitude_deg) == pytest.approx((22.3, 39.1), abs=1e-3)


def test_replay_rejects_a_box_outside_the_image(probe, tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.zeros((48, 64), np.uint8))
    command = probe.start_command("run", "replay", f"source:={tmp_path}", "box:=100,5,9,9")
    assert re.search(r"uav-follow: .*100,5,9,9.*64 x 48", wait_for_output(probe, command))
    assert command.returncode == 2


def test_simulation_sends_nothing_to_a_real_mavros(probe):
    state = mavros.STATE.with_prefix("/mavros")
    probe.node.create_publisher(state.ros_type, state.name, state.publisher_qos)
    setpoints = probe.collect_messages(mavros.SETPOINT.with_prefix("/sim/mavros"))
    probe.start_command("run", "sim", *SIM_ARGUMENTS, "mavros_prefix:=/mavros")
    probe.wait_until(lambda: setpoints)
    names = [name for name, _ in probe.node.get_topic_names_and_types()]
    assert [name for name in names if name.startswith("/mavros")] == [state.name]
    assert probe.node.count_subscribers(state.name) == 0


def test_killed_controller_is_respawned_and_stays_disengaged(probe):
    statuses = probe.collect_messages(topics.STATUS)
    # ArduPilot stays in GUIDED through the gap, so only the controller keeps following disengaged.
    flight = ("scenario:=stand", "duration_s:=120", "autopilot:=ardupilot")
    command = probe.start_command("run", "sim", *SIM_ARGUMENTS, *flight)
    probe.wait_until(lambda: statuses and statuses[-1].engaged)
    os.kill(get_node_pids(command)["follow_controller"], signal.SIGKILL)
    probe.wait_until(lambda: not statuses[-1].engaged and statuses[-1].ready)
    statuses.clear()
    probe.wait_until(lambda: statuses and statuses[-1].stamp_s - statuses[0].stamp_s >= 2)
    assert {status.state for status in statuses} == {FollowState.DISENGAGED}
