"""The launch files, loaded with ROS 2's `launch` and `launch_ros`. No process is started."""

import importlib
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from uav_follow.errors import ParameterError

LAUNCH_DIRECTORY = Path(__file__).parents[3] / "launch"
NAMESPACE = f"/launch_{os.getpid()}"
COMMON_NODES = ["console", "people", "tracker", "geolocator", "follow_controller"]

launch_ros = pytest.importorskip("launch_ros", reason="launch_ros has no wheel; it needs a sourced ROS 2")
launch = importlib.import_module("launch")
launch_description = importlib.import_module("uav_follow.ros.bringup.launch_description")


@pytest.fixture
def load_nodes(tmp_path):
    """A function that evaluates a launch file, and returns its context and its Node actions by executable."""
    cv2.imwrite(str(tmp_path / "1.png"), np.zeros((48, 64), np.uint8))

    def load(mode, **arguments):
        context = launch.LaunchContext()
        source = {"source": str(tmp_path)} if mode in ("follow", "replay") else {}
        context.launch_configurations.update({"namespace": NAMESPACE, **source, **arguments})
        description = runpy.run_path(LAUNCH_DIRECTORY / f"{mode}.launch.py")["generate_launch_description"]()
        actions = [action for entity in description.entities for action in entity.visit(context) or ()]
        return context, {action.node_executable: action for action in actions}

    yield load
    while launch_description._LOCKS:
        launch_description._LOCKS.pop().close()


def read_parameters(context, node):
    (parameters,) = launch_ros.utilities.evaluate_parameters(context, node._Node__parameters)
    return parameters


@pytest.mark.parametrize(
    ("mode", "source_node", "use_sim_time"),
    [
        ("follow", "camera", False),
        ("sim", "sim", False),
        ("gazebo", "gazebo", True),
        ("replay", "replay", True),
    ],
)
def test_launch_file_starts_the_modes_nodes(load_nodes, mode, source_node, use_sim_time):
    context, nodes = load_nodes(mode, floor_m="12")
    assert list(nodes) == [source_node, *COMMON_NODES]
    for node in nodes.values():
        node._perform_substitutions(context)
        assert (node.node_package, node.expanded_node_namespace) == ("uav_follow", NAMESPACE)
        assert read_parameters(context, node)["use_sim_time"] is use_sim_time
    floor_m = read_parameters(context, nodes["follow_controller"])["floor_m"]
    assert (floor_m, type(floor_m)) == (12.0, float)


def test_numeric_string_parameter_keeps_its_type(load_nodes):
    context, nodes = load_nodes("follow", frame_prefix="1")
    assert read_parameters(context, nodes["geolocator"])["frame_prefix"] == "1"


@pytest.mark.parametrize(
    ("node_name", "exit_status", "expects_shutdown"),
    [("sim", 0, True), ("tracker", 2, True), ("tracker", -9, False), ("people", 1, False)],
)
def test_only_the_source_or_a_failed_flight_node_shuts_down_the_graph(
    load_nodes, node_name, exit_status, expects_shutdown
):
    context, nodes = load_nodes("sim")
    actions = nodes[node_name]._ExecuteLocal__on_exit(SimpleNamespace(returncode=exit_status), context)
    assert [type(action) for action in actions] == [launch.actions.Shutdown] * expects_shutdown


def test_misspelled_argument_is_rejected_only_in_a_direct_launch(load_nodes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "argv", ["ros2", "launch", "uav_follow", "sim.launch.py", "flor_m:=12"])
        with pytest.raises(ParameterError, match="flor_m"):
            load_nodes("sim", flor_m="12")
    load_nodes("sim", flor_m="12")
