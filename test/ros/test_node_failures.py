"""Nodes are killed or suspended in flight; the result is checked on the simulator's ground truth."""

import csv
import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from support.ros_graph import SMALL_SIM

from uav_follow.ros.bringup.modes import AUXILIARY_NODES
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros

pytestmark = pytest.mark.slow

GEOFENCE_RADIUS_M = 30.0
STOPPING_TIME_S = 9


# A running controller brakes with either autopilot. The autopilots differ once it has been killed.
@pytest.mark.parametrize(
    ("killed_node", "autopilot"),
    [
        ("tracker", "px4"),
        ("geolocator", "ardupilot"),
        ("follow_controller", "px4"),
        ("follow_controller", "ardupilot"),
    ],
)
def test_vehicle_stops_within_its_limits_after_a_node_is_killed(probe, tmp_path, killed_node, autopilot):
    trace = tmp_path / "trace.csv"
    flight = {
        "autopilot": autopilot,
        "autopilot_setup": "factory",
        "policy": "always",
        "fence_radius_m": GEOFENCE_RADIUS_M,
    }
    nodes = probe.start_nodes("sim", trace=trace, duration_s=120, **flight, **SMALL_SIM)
    velocities = probe.collect_messages(mavros.VELOCITY.with_prefix("/sim/mavros"))
    statuses = probe.collect_messages(topics.STATUS)
    probe.wait_until(
        lambda: (
            velocities
            and statuses
            and statuses[-1].state == "moving"
            and np.hypot(*velocities[-1].velocity_enu[:2]) > 1
        ),
        "the vehicle to move",
    )
    for auxiliary_node in nodes.keys() & AUXILIARY_NODES:
        nodes[auxiliary_node].kill()
    killed_s = velocities[-1].stamp_s
    probe.wait_until(lambda: velocities[-1].stamp_s > killed_s + 1)
    assert (statuses[-1].engaged, statuses[-1].state) == (True, "moving")

    nodes[killed_node].kill()
    killed_s = velocities[-1].stamp_s
    probe.wait_until(lambda: velocities[-1].stamp_s > killed_s + STOPPING_TIME_S)
    nodes["sim"].terminate()
    nodes["sim"].wait(30)

    rows = list(csv.DictReader(trace.read_text().splitlines()))
    positions = np.array([[float(row[f"vehicle_{axis}"]) for axis in "xyz"] for row in rows])
    assert np.linalg.norm(positions[-1] - positions[-2 * SMALL_SIM["fps"]]) < 0.6
    assert np.hypot(positions[:, 0], positions[:, 1]).max() < GEOFENCE_RADIUS_M
    assert positions[:, 2].min() > 14


def test_simulated_clock_waits_for_a_suspended_node(probe):
    flight_nodes = ("tracker", "geolocator", "follow_controller")
    nodes = probe.start_nodes("sim", "sim", *flight_nodes, **SMALL_SIM)
    statuses = probe.collect_messages(topics.STATUS)
    probe.wait_until(lambda: statuses and statuses[-1].engaged)
    for name in flight_nodes:
        statuses.clear()
        nodes[name].send_signal(signal.SIGSTOP)
        time.sleep(0.8)
        nodes[name].send_signal(signal.SIGCONT)
        probe.wait_until(lambda: statuses and statuses[-1].stamp_s - statuses[0].stamp_s >= 0.9)
        assert {status.state for status in statuses} <= {"hovering", "moving"}, name


def test_shared_processes_follow_and_stop_cleanly(probe):
    nodes = probe.start_nodes("sim", share_processes=True, **SMALL_SIM)
    statuses = probe.collect_messages(topics.STATUS)
    probe.wait_until(lambda: statuses and statuses[-1].engaged)
    for name in ("console_and_people", "tracker_and_geolocator"):
        nodes[name].terminate()
        assert nodes[name].wait(10) == 0


def find_segments(node):
    locks = (os.path.realpath(descriptor) for descriptor in Path(f"/proc/{node.pid}/fd").iterdir())
    return [Path(lock[:-3]) for lock in locks if re.fullmatch(r"/dev/shm/fastrtps_[0-9a-f]+_el", lock)]


def test_restart_frees_only_the_killed_nodes_shared_memory(probe):
    nodes = probe.start_nodes("follow", "tracker", "geolocator")
    probe.wait_until(lambda: {"tracker", "geolocator"} <= set(probe.node.get_node_names()))
    probe.spin(1.1)
    dead_segments, live_segments = map(find_segments, nodes.values())
    assert dead_segments and live_segments and all(map(Path.exists, dead_segments + live_segments))

    nodes["tracker"].kill()
    nodes["tracker"].wait()
    probe.start_nodes("follow", "tracker")
    probe.wait_until(lambda: not any(map(Path.exists, dead_segments)), "the memory to be freed")
    assert all(map(Path.exists, live_segments))
