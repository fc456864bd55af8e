"""Complete node graphs in the real Gazebo."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="node tests need ROS 2")

from support.gazebo_flights import check_flight, run_pilot

from uav_follow.ros.bringup.graph import describe_graph

pytestmark = [pytest.mark.usefixtures("gazebo"), pytest.mark.timeout(900), pytest.mark.slow]
BOX_MODEL_SDF = """<sdf version="1.10"><model name="box">
<link name="link"><gravity>0</gravity></link><plugin filename="Absent" name="Absent"/></model></sdf>"""


def test_park_flight_keeps_target_in_view_with_error_under_one_meter(probe, tmp_path):
    camera = ("width:=640", "height:=360", "fps:=10", "min_person_px:=12")
    command = probe.start_command("run", "gazebo", "headless:=true", *camera, f"trace:={tmp_path}/flight.csv")
    output = command.communicate()[0]
    assert command.returncode == 0, output
    assert "limits broken:   none" in output
    legs = np.diff(check_flight(tmp_path / "flight.csv", 60)[50::50] @ (1, 1j))
    assert sum(np.abs(np.angle(legs[1:] / legs[:-1], deg=True)) > 30) >= 3


def test_image_topic_without_sitl_is_rejected(probe):
    command = probe.start_command("run", "gazebo", "image_topic:=/external/image")
    assert "uav-follow: image_topic needs sitl:=true" in command.communicate()[0]
    assert command.returncode == 2


@pytest.mark.parametrize(("autopilot", "image_topic"), [("px4", ""), ("ardupilot", "/external/image")])
def test_sitl_mode_follows_with_emulated_sitl(probe, tmp_path, capfd, autopilot, image_topic):
    (tmp_path / "box").mkdir()
    (tmp_path / "box/model.config").write_text('<model><sdf version="1.10">model.sdf</sdf></model>')
    (tmp_path / "box/model.sdf").write_text(BOX_MODEL_SDF)
    arguments = {"sitl": "true", "vehicle_model": "box", "autopilot": autopilot, "image_topic": image_topic}
    arguments |= {"scenario": "walk", "duration_s": "10", "fps": "10", "headless": "true"}
    arguments |= {"width": "640", "height": "360", "min_person_px": "12", "trace": f"{tmp_path}/flight.csv"}
    source = describe_graph("gazebo", arguments)[0]
    probe.start_nodes("gazebo", "tracker", "geolocator", "follow_controller", **arguments)
    command_line = [sys.executable, Path(__file__).with_name("emulated_sitl_node.py"), "--ros-args"]
    for flag, pairs in {"-p": source.parameters, "-r": {"__ns": source.namespace, **source.remaps}}.items():
        command_line += [
            argument
            for name, value in pairs.items()
            if value != ""
            for argument in (flag, f"{name}:={value}")
        ]
    environment = {**os.environ, **source.environment, "GZ_SIM_RESOURCE_PATH": str(tmp_path)}
    with subprocess.Popen(command_line, env=environment) as sitl_process:
        try:
            run_pilot(probe, autopilot, lambda: sitl_process.poll() is not None)
        finally:
            sitl_process.kill()
    assert sitl_process.returncode == 0
    assert "Gazebo: Failed to load system plugin [Absent]" in capfd.readouterr().err
    check_flight(tmp_path / "flight.csv", 10)
