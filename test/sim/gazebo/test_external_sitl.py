"""For users with a SITL and MAVROS; docs/guides/gazebo.md says how to start them. Run this file alone."""

import os

import pytest

AUTOPILOT = os.environ.get("UAV_FOLLOW_SITL")
if not AUTOPILOT:
    pytest.skip("needs your own SITL, and UAV_FOLLOW_SITL=px4 or ardupilot", allow_module_level=True)

import rclpy  # noqa: E402
from support.gazebo_flights import check_flight, run_pilot  # noqa: E402


@pytest.fixture
def ros():
    """Initialize ROS in the user's own domain, where their MAVROS runs."""
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_external_sitl_follows_for_one_minute(gazebo, probe, tmp_path):
    arguments = ("sitl:=true", f"autopilot:={AUTOPILOT}", "headless:=true", f"trace:={tmp_path}/flight.csv")
    command = probe.start_command("run", "gazebo", *arguments)
    try:
        run_pilot(probe, AUTOPILOT, lambda: command.poll() is not None)
    finally:
        command.terminate()
        print(command.communicate()[0])
    check_flight(tmp_path / "flight.csv", 60)
