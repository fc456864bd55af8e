"""The emulator reproduces step responses that were logged on PX4 1.17.0 and ArduCopter 4.7.3 in SITL.

The logs have a row every 0.05 s, without wind: the setpoint in force (`mask`, `sp_*`) and the true state, in
ENU. PX4 flew its SIH quadrotor with SIH_KDV=0.2 and COM_OBL_RC_ACT=5, and ArduCopter had GUID_TIMEOUT=1.
"""

import functools
from pathlib import Path

import numpy as np
import pytest

from uav_follow.messages.vehicle import Setpoint
from uav_follow.sim.simulator import STEP_S
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS
from uav_follow.sim.vehicle.dynamics import Multirotor, VehicleState

LOG_NAMES = {"px4": "px4-1.17.0-drag0.2.csv", "ardupilot": "arducopter-4.7.3.csv"}
ROW_PERIOD_S = 0.05
HEIGHT_M = 15.0
COLUMNS = ("e", "ve", "yaw", "pitch")
STOP_PHASES = ("stop2", "stop5", "stop8", "hold_1s_ahead5", "loss5_posvel", "loss5_vel", "loss8_posvel")
for_each_autopilot = pytest.mark.parametrize("name", LOG_NAMES)


@functools.cache
def read_log(name):
    path = Path(__file__).with_name("sitl_logs") / LOG_NAMES[name]
    return np.genfromtxt(path, delimiter=",", names=True, dtype=[float, "U16", "U16", *[float] * 19])


def replay_sitl_log(name):
    """Run the emulator on the log's setpoints. Each phase starts from the logged position."""
    log, autopilot_class = read_log(name), AUTOPILOTS[name]
    vehicle = Multirotor(autopilot_class.AIRFRAME, VehicleState(0j, HEIGHT_M))
    autopilot = autopilot_class(vehicle.state, VehicleState(0j, 0.0), autopilot_class.RECOMMENDED_PARAMETERS)
    result, phase, offset_m = log.copy(), "", 0.0
    for index, row in enumerate(log):
        if row["phase"] != phase:
            phase, offset_m = row["phase"], vehicle.state.position.real - row["est_e"]
        state = vehicle.state
        result[list(COLUMNS)][index] = (
            state.position.real,
            state.velocity.real,
            state.yaw_rad,
            state.pitch_rad,
        )
        if np.isfinite(row["sp_ve"]):
            position = np.array([np.nan_to_num(row["sp_e"]) + offset_m, state.position.imag, HEIGHT_M])
            setpoint = Setpoint(
                0.0, position, np.array([row["sp_ve"], 0, 0]), row["sp_yaw"], 0, int(row["mask"])
            )
            autopilot.handle_setpoint(setpoint)
            autopilot.set_mode(autopilot.EXTERNAL_MODE)
            autopilot.handle_setpoint(setpoint)
        for _ in range(round(ROW_PERIOD_S / STEP_S)):
            vehicle.step(autopilot.step(vehicle.state, STEP_S), 0j, 0.0, STEP_S)
    return result


get_replay = functools.cache(replay_sitl_log)


def select_phase(name, phase):
    """Return the logged and the emulated rows of a phase."""
    return [rows[rows["phase"] == phase] for rows in (read_log(name), get_replay(name))]


def measure_stop_m(rows):
    """Return the distance flown until the speed falls below 0.3 m/s, and then back against that direction."""
    sign = np.sign(rows["ve"][0])
    flown_m = sign * (rows["e"] - rows["e"][0])
    return flown_m[np.argmax(sign * rows["ve"] < 0.3)], flown_m.max() - flown_m[-1]


@for_each_autopilot
@pytest.mark.parametrize("phase", STOP_PHASES)
def test_the_stopping_distance_is_within_10_percent_of_the_log(name, phase):
    logged_m, emulated_m = (measure_stop_m(rows)[0] for rows in select_phase(name, phase))
    assert emulated_m == pytest.approx(logged_m, rel=0.1)


@for_each_autopilot
@pytest.mark.parametrize("phase", ["yaw90", "yaw0"])
def test_the_yaw_response_is_within_10_percent_of_the_log(name, phase):
    logged, emulated = (abs(rows["yaw"] - rows["yaw"][0]) for rows in select_phase(name, phase))
    assert abs(emulated - logged).max() < 0.1 * np.pi / 2
    assert emulated.max() == pytest.approx(logged.max(), rel=0.1)
    assert np.argmax(emulated > 0.9 * np.pi / 2) == pytest.approx(
        np.argmax(logged > 0.9 * np.pi / 2), rel=0.1
    )


@for_each_autopilot
def test_the_tilt_in_steady_flight_is_within_10_percent_of_the_log(name):
    """The mean over both directions cancels the logged vehicle's trim."""
    pairs = [select_phase(name, phase) for phase in ("step5", "step8")]
    logged, emulated = (sum(abs(pair[index]["pitch"][-40:].mean()) for pair in pairs) for index in (0, 1))
    assert emulated == pytest.approx(logged, rel=0.1)


@pytest.mark.parametrize("phase", ["loss5_posvel", "loss8_posvel"])
def test_arducopter_flies_back_to_its_last_position_target_as_in_the_log(phase):
    logged_m, emulated_m = (measure_stop_m(rows)[1] for rows in select_phase("ardupilot", phase))
    assert emulated_m == pytest.approx(logged_m, rel=0.1)
