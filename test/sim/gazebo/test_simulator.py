"""The real Gazebo, stepped directly without ROS."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.waiting import wait_until

from uav_follow.errors import EnvironmentSetupError
from uav_follow.messages.picture import Frame
from uav_follow.sim.gazebo.processes import get_isolation_prefix
from uav_follow.sim.gazebo.simulator import GazeboSimulator
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.render import Renderer
from uav_follow.sim.simulator import STEP_S, Simulator

pytestmark = [pytest.mark.usefixtures("gazebo"), pytest.mark.slow]
SMALL_PARAMETERS = {"scenario": "stand", "width": 160, "height": 120, "fps": 3}


def run_for(simulator, duration_s):
    steps = range(round(duration_s / STEP_S))
    return [
        output
        for _ in steps
        for output in simulator.handle_timer(simulator.time_s + STEP_S)
        if isinstance(output, Frame)
    ]


def find_server_pids(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(child) for child in children if "server.py" in Path(f"/proc/{child}/cmdline").read_text()]


def find_shirt_centroid(image, box):
    """Return the centroid of the red pixels near `box`. With this seed only the shirt is red."""
    x, y, width, height = map(round, box)
    blue, green, red = image[y - 9 : y + height + 9, x - 9 : x + width + 9].astype(int).transpose(2, 0, 1)
    return np.argwhere((red > 2.5 * green) & (red > 2.5 * blue)).mean(axis=0)


def test_gazebo_renders_target_at_same_pixels_as_builtin_renderer():
    simulator = GazeboSimulator(SimParameters(scenario="park", width=960, height=540, fps=3, mount="fixed"))
    simulator.autopilot.stick = 0.2 + 0.2j
    frames = run_for(simulator, 6)
    simulator.gazebo.close()
    renderer = Renderer(simulator.world, simulator.camera)
    assert len(frames) == 18
    for frame in frames:
        sample = simulator.find_sample(frame.stamp_s)
        expected = find_shirt_centroid(renderer.render(sample.time_s, sample.camera_pose), sample.view.box)
        assert find_shirt_centroid(frame.image, sample.view.box) == pytest.approx(expected, abs=1.0)
        assert sample.target_enu == pytest.approx(
            simulator.world.get_target_position(sample.time_s), abs=0.02
        )


def test_quadrotor_matches_builtin_dynamics_in_take_off_and_wind():
    parameters = SimParameters(**SMALL_PARAMETERS, height_m=0, wind_mps=6)
    simulators = GazeboSimulator(parameters), Simulator(parameters, rendered=False)
    for simulator in simulators:
        run_for(simulator, 1)
        simulator.autopilot.arm()
        assert simulator.autopilot.take_off(5)
        run_for(simulator, 5)
        simulator.autopilot.stick = 1j
        run_for(simulator, 4)
    simulators[0].gazebo.close()
    in_gazebo, built_in = (simulator.vehicle.state for simulator in simulators)
    assert in_gazebo.position.imag > 10
    assert in_gazebo == pytest.approx(built_in, abs=0.15)


def test_killed_server_raises_one_line_error():
    simulator = GazeboSimulator(SimParameters(**SMALL_PARAMETERS))
    os.kill(*find_server_pids(os.getpid()), signal.SIGKILL)
    with pytest.raises(EnvironmentSetupError, match=r"^Gazebo server exited$"):
        run_for(simulator, 1)
    simulator.gazebo.close()


def test_server_is_network_isolated_and_exits_with_killed_parent(tmp_path):
    code = (
        "from uav_follow.sim.gazebo.simulator import *; "
        f"simulator = GazeboSimulator(SimParameters(**{SMALL_PARAMETERS})); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as parent:
        try:
            parent.stdout.readline()
            (server,) = (Path(f"/proc/{pid}") for pid in find_server_pids(parent.pid))
            assert "GZ_IP=127.0.0.1" in (server / "environ").read_text().split("\0")
            routes = (server / "net/route").read_text().splitlines()[1:]
            assert not (get_isolation_prefix() and routes)
            assert list(tmp_path.iterdir())
        finally:
            parent.kill()
    wait_until(lambda: not (server / "exe").exists() and not list(tmp_path.iterdir()))
