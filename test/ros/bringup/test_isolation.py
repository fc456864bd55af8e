"""A simulation or a replay cannot reach a real vehicle."""

import contextlib
import os
import time
from pathlib import Path

import pytest

from uav_follow.errors import EnvironmentSetupError
from uav_follow.ros.bringup.environment import get_node_environment, remove_stale_shared_memory
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.ros.bringup.supervisor import is_emulator_running, lock_namespace

VEHICLE_FILE = str(Path(__file__).parents[3] / "config/follow.yaml")


def get_prefixes(mode, **arguments):
    return {process.parameters.get("mavros_prefix") for process in describe_graph(mode, arguments)} - {None}


@pytest.mark.parametrize("mode", ["sim", "gazebo"])
@pytest.mark.parametrize("arguments", [{}, {"params_file": VEHICLE_FILE}, {"mavros_prefix": "/mavros"}])
def test_emulator_never_uses_the_real_mavros_prefix(mode, arguments):
    assert get_prefixes(mode, **arguments) == {"/sim/mavros"}


def test_sitl_uses_the_users_mavros():
    assert get_prefixes("gazebo", sitl="true", mount="fixed", mavros_prefix="/mavros") == {"/mavros"}


@pytest.mark.parametrize("distro", ["humble", "jazzy"])
def test_simulation_overrides_the_environment_of_ros_setup(monkeypatch, distro):
    inherited = {
        "ROS_DISTRO": distro,
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
        "ROS_LOCALHOST_ONLY": "0",
        "ROS_STATIC_PEERS": "127.0.0.2",
        "CYCLONEDDS_URI": "file://peers.xml",
        "FASTRTPS_DEFAULT_PROFILES_FILE": "network.xml",
    }
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    for process in describe_graph("sim", {}):
        environment = inherited | process.environment
        assert environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
        assert environment["ROS_LOCALHOST_ONLY"] == ("1" if distro == "humble" else "0")
        assert environment["ROS_STATIC_PEERS"] == environment["CYCLONEDDS_URI"] == ""
        assert Path(environment["FASTRTPS_DEFAULT_PROFILES_FILE"]).name in ("loopback.xml", "discovery.xml")
    for process in (*describe_graph("follow", {}), *describe_graph("sim", {"allow_network": "true"})):
        assert not inherited.keys() & process.environment.keys()


def test_namespace_admits_one_graph_at_a_time():
    arguments = {"namespace": f"/lock_{os.getpid()}"}
    vehicle, simulation = describe_graph("follow", arguments), describe_graph("sim", arguments)
    for first, second in ((vehicle, simulation), (simulation, vehicle)):
        with contextlib.ExitStack() as stack:
            for lock in lock_namespace(first):
                stack.enter_context(lock)
            assert is_emulator_running(arguments["namespace"]) == (first is simulation)
            with pytest.raises(EnvironmentSetupError, match="already runs in /lock_"):
                lock_namespace(second)
    assert not is_emulator_running(arguments["namespace"])


@pytest.mark.parametrize(
    ("inherited", "expected"),
    [
        ({"ROS_DISTRO": "jazzy"}, ["FASTRTPS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "kilted"}, ["FASTDDS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "lyrical", "FASTDDS_DEFAULT_PROFILES_FILE": "mine.xml"}, []),
        ({"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}, []),
    ],
)
def test_profile_variable_matches_the_middleware(inherited, expected):
    assert [
        name
        for name in get_node_environment(inherited, publishes_images=True, is_loopback_only=False)
        if "PROFILES" in name
    ] == expected


@pytest.mark.parametrize("prefix", ["fastrtps", "fastdds"])
def test_dead_segments_of_both_fast_dds_versions_are_removed(tmp_path, prefix):
    for suffix in ("", "_el"):
        path = tmp_path / f"{prefix}_0123456789abcdef{suffix}"
        path.touch()
        os.utime(path, (time.time() - 5,) * 2)
    remove_stale_shared_memory(tmp_path)
    assert not list(tmp_path.iterdir())
