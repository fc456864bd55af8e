import os
import subprocess
import sys
from pathlib import Path

import pytest

from uav_follow.errors import EnvironmentSetupError
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.sim.gazebo.processes import Installation, find_gazebo
from uav_follow.sim.gazebo.simulator import GazeboSimulator
from uav_follow.sim.gazebo.sitl import SitlSimulator
from uav_follow.sim.parameters import SimParameters

SETUP_SCRIPT = Path(__file__).parents[3] / "tools" / "setup_gazebo.py"


@pytest.fixture
def no_gazebo(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    if find_gazebo():
        pytest.skip("the system has a Gazebo")


def test_missing_gazebo_error_names_install_command(no_gazebo):
    with pytest.raises(EnvironmentSetupError, match="make gazebo"):
        GazeboSimulator(SimParameters())


@pytest.mark.slow
def test_setup_without_installer_names_packages_in_one_line(no_gazebo, tmp_path):
    environment = {**os.environ, "PATH": str(tmp_path)}
    result = subprocess.run([sys.executable, SETUP_SCRIPT], env=environment, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "micromamba" in line
    assert "python3-gz-sim8" in line


def test_environment_excludes_ros_library_path(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/ros/jazzy/opt/gz_sim_vendor/lib")
    assert "LD_LIBRARY_PATH" not in Installation(Path("/usr")).environment


@pytest.mark.parametrize(("autopilot", "model"), [("px4", "x500"), ("ardupilot", "iris_with_ardupilot")])
def test_missing_vehicle_model_error_names_model(monkeypatch, tmp_path, autopilot, model):
    monkeypatch.setenv("GZ_SIM_RESOURCE_PATH", str(tmp_path))
    with pytest.raises(EnvironmentSetupError, match=f"GZ_SIM_RESOURCE_PATH.*'{model}'"):
        SitlSimulator(SimParameters(autopilot=autopilot), "", has_builtin_camera=True, gui=False)


@pytest.mark.slow
def test_graph_uses_sim_time_and_passes_mount_to_geolocator():
    graph = describe_graph("gazebo", {"mount": "fixed", "sitl": "true", "image_topic": "/external/image"})
    by_node = {process.node: process for process in graph}
    assert all(process.parameters["use_sim_time"] for process in graph)
    assert by_node["gazebo"].parameters["scenario"] == "park"
    assert by_node["geolocator"].parameters["mount"] == "fixed"
    assert by_node["tracker"].remaps["camera/image_raw"] == "/external/image"
