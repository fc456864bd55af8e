"""`uav-follow doctor` against a running simulation."""

import pytest
from support.ros_graph import SMALL_SIM, format_arguments

from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros

pytestmark = pytest.mark.slow


def test_ardupilot_dry_run_requests_streams_sends_no_setpoint_and_passes_the_doctor(probe):
    flight = {"autopilot": "ardupilot", "autopilot_setup": "factory", "dry_run": True, "duration_s": 120}
    probe.start_command("run", "sim", *format_arguments(**flight, **SMALL_SIM))
    statuses, setpoints = (
        probe.collect_messages(topics.STATUS),
        probe.collect_messages(mavros.DRY_RUN_SETPOINT),
    )
    probe.wait_until(lambda: setpoints and statuses and statuses[-1].engaged)
    assert probe.node.count_publishers("/sim/mavros/setpoint_raw/local") == 0

    output = probe.start_command("doctor", "use_sim_time:=true").communicate()[0]
    assert "the vehicle at /sim/mavros is simulated" in output
    assert "ok    calibration    640 x 360" in output
    assert "map -> base_link -> camera_link -> camera_optical_frame" in output
    assert "GUID_TIMEOUT is 3 s" in output
    assert "has no messages" not in output
