"""A scripted pilot for SITL flights, and the assertions that every Gazebo flight must pass."""

import csv
import time

import numpy as np
from mavros_msgs import srv
from rcl_interfaces.srv import GetParameters

from uav_follow.ros.mavros import topics as mavros
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS

# Parameters that exist only in a simulated autopilot.
SITL_PARAMETERS = {"px4": "SIM_GZ_EN", "ardupilot": "SIM_SPEEDUP"}


def check_flight(trace_file, duration_s):
    """Assert on a trace, whose ground truth Gazebo reported, and return the target's path."""
    rows = list(csv.DictReader(trace_file.read_text().splitlines()))
    estimated = [row for row in rows if row["estimate_x"]]
    errors_m = np.linalg.norm(
        get_positions(estimated, "estimate") - get_positions(estimated, "target"), axis=1
    )
    assert float(rows[-1]["t"]) > duration_s - 0.2
    assert np.mean([row["in_view"] == "1" for row in rows]) >= 0.99
    assert len(estimated) > 0.9 * len(rows)
    assert np.median(errors_m) < 1.0
    assert "moving" in {row["state"] for row in rows}
    return get_positions(rows, "target")


def get_positions(rows, name):
    return np.array([(row[f"{name}_x"], row[f"{name}_y"]) for row in rows], float)


def run_pilot(probe, autopilot, has_ended):
    """Take off and set the setpoint flight mode through MAVROS, then wait for the end of the flight."""
    states, heights = (
        probe.collect_messages(topic.with_prefix("/mavros"))
        for topic in (mavros.STATE, mavros.RELATIVE_ALTITUDE)
    )
    setpoint_mode = AUTOPILOTS[autopilot].EXTERNAL_MODE

    def retry_until(condition):
        while not condition():
            assert not has_ended()
            probe.spin(0.5)

    def request_setpoint_mode():
        probe.call_service("/mavros/set_mode", srv.SetMode, custom_mode=setpoint_mode)
        return states[-1].mode == setpoint_mode

    retry_until(lambda: states and states[-1].connected)
    deadline_s = time.monotonic() + 120
    names = [SITL_PARAMETERS[autopilot]]
    while not probe.call_service("/mavros/param/get_parameters", GetParameters, names=names).values[0].type:
        assert time.monotonic() < deadline_s, f"without {names[0]} this may be a real vehicle: not arming"
        probe.spin(1)
    if autopilot == "ardupilot":
        retry_until(request_setpoint_mode)
    retry_until(lambda: probe.call_service("/mavros/cmd/arming", srv.CommandBool, value=True).success)
    # PX4 interprets the altitude as above mean sea level, and NaN as MIS_TAKEOFF_ALT.
    current_position = {"latitude": np.nan, "longitude": np.nan, "yaw": np.nan, "altitude": np.nan}
    takeoff_request = current_position if autopilot == "px4" else {"altitude": 15.0}
    assert probe.call_service("/mavros/cmd/takeoff", srv.CommandTOL, **takeoff_request).success
    retry_until(lambda: heights and heights[-1].above_home_m > 14)
    retry_until(request_setpoint_mode)
    while not has_ended():
        probe.spin(0.5)
