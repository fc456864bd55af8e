"""The emulator reproduces the documented behavior and pitfalls of the real autopilots and MAVROS."""

import math

import numpy as np
import pytest

from uav_follow.messages.vehicle import (
    AutopilotState,
    GlobalFix,
    Home,
    LandedState,
    MavLandedState,
    ParameterRequest,
    RelativeAltitude,
    Setpoint,
    StatusText,
    StreamRequest,
    VehiclePose,
)
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.simulator import STEP_S, GroundTruthSample, Simulator
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS


class EmulatedVehicle:
    """A simulated vehicle in still air, without the product's stages."""

    def __init__(self, autopilot, **values):
        no_disturbances = {
            "wind_mps": 0,
            "gust_mps": 0,
            "height_noise_m": 0,
            "attitude_noise_deg": 0,
            "fps": 3,
        }
        values = (
            {"scenario": "stand", "autopilot": autopilot, "autopilot_setup": "factory"}
            | no_disturbances
            | values
        )
        self.simulator = Simulator(SimParameters.from_values(values), rendered=False)
        self.autopilot = self.simulator.autopilot
        self.now_s = 1.8e9
        self.origin_enu = np.array(
            [self.autopilot.home.position.real, self.autopilot.home.position.imag, self.autopilot.home.z_m]
        )

    def run_for(self, duration_s, streamed_setpoint=None, message_type=object):
        messages = []
        for _ in range(round(duration_s / STEP_S)):
            self.now_s += STEP_S
            if streamed_setpoint:
                self.send_message(streamed_setpoint)
            messages += self.simulator.handle_timer(self.now_s)
        return [message for message in messages if isinstance(message, message_type)]

    def send_message(self, message):
        return self.simulator.handle_message(message, self.now_s)

    def create_setpoint(self, east_m=0.0, east_mps=0.0, yaw_rad=0.0, north_m=0.0, **fields):
        position_enu = self.origin_enu + np.array([east_m, north_m, 15.0])
        return Setpoint(self.now_s, position_enu, np.array([east_mps, 0.0, 0.0]), yaw_rad, **fields)

    def enter_external_mode(self):
        self.send_message(self.create_setpoint())
        assert self.autopilot.set_mode(self.autopilot.EXTERNAL_MODE)
        return self

    @property
    def east_m(self):
        return self.simulator.vehicle.state.position.real


def test_px4_rejects_offboard_without_a_setpoint_stream():
    px4 = EmulatedVehicle("px4")
    assert not px4.autopilot.set_mode("OFFBOARD")
    px4.send_message(px4.create_setpoint())
    px4.run_for(0.7)
    assert not px4.autopilot.set_mode("OFFBOARD")
    px4.send_message(px4.create_setpoint())
    assert px4.autopilot.set_mode("OFFBOARD")


@pytest.mark.parametrize(
    ("action", "mode"), [(0, "POSCTL"), (3, "AUTO.RTL"), (4, "AUTO.LAND"), (5, "AUTO.LOITER")]
)
def test_px4_applies_its_loss_action_after_one_second_without_setpoints(action, mode):
    px4 = EmulatedVehicle("px4").enter_external_mode()
    px4.autopilot.parameters["COM_OBL_RC_ACT"] = action
    px4.run_for(0.9)
    assert px4.autopilot.mode == "OFFBOARD"
    px4.run_for(0.3)
    assert px4.autopilot.mode == mode


@pytest.mark.parametrize("action", [0, 3, 5])
def test_px4_returns_to_offboard_on_any_setpoint_until_the_pilot_selects_a_mode(action):
    px4 = EmulatedVehicle("px4").enter_external_mode()
    px4.autopilot.parameters["COM_OBL_RC_ACT"] = action
    assert px4.run_for(3, message_type=AutopilotState)[-1].is_in_failsafe
    px4.run_for(0.1, px4.create_setpoint())
    assert (px4.autopilot.mode, px4.autopilot.recapture_count) == ("OFFBOARD", 1)
    px4.run_for(3)
    px4.autopilot.set_mode("POSCTL")
    assert px4.run_for(1.1, px4.create_setpoint(), message_type=AutopilotState)[-1] == AutopilotState(
        True, True, "POSCTL"
    )


@pytest.mark.parametrize(("override", "mode"), [(1, "OFFBOARD"), (3, "POSCTL")])
def test_px4_ignores_the_sticks_in_offboard_unless_com_rc_override_is_set(override, mode):
    px4 = EmulatedVehicle("px4").enter_external_mode()
    px4.autopilot.parameters["COM_RC_OVERRIDE"], px4.autopilot.stick = override, 1j
    px4.run_for(1, px4.create_setpoint())
    assert px4.autopilot.mode == mode


@pytest.mark.parametrize(("name", "mode"), [("px4", "AUTO.LOITER"), ("ardupilot", "RTL")])
def test_a_breach_of_the_autopilots_geofence_exits_the_external_mode(name, mode):
    aircraft = EmulatedVehicle(name).enter_external_mode()
    aircraft.autopilot.parameters |= {"FENCE_ENABLE": 1, "FENCE_RADIUS": 5, "GF_MAX_HOR_DIST": 5}
    aircraft.run_for(5, aircraft.create_setpoint(east_mps=3, type_mask=2503))
    assert aircraft.autopilot.mode == mode


def test_px4_ignores_every_setpoint_without_mav_fwdextsp():
    px4 = EmulatedVehicle("px4")
    px4.autopilot.parameters["MAV_FWDEXTSP"] = 0
    px4.send_message(px4.create_setpoint())
    assert not px4.autopilot.set_mode("OFFBOARD")


def test_px4_does_not_smooth_a_step():
    tilts_deg = {}
    for name in AUTOPILOTS:
        aircraft = EmulatedVehicle(name).enter_external_mode()
        aircraft.run_for(0.7, aircraft.create_setpoint(east_m=10))
        tilts_deg[name] = math.degrees(aircraft.simulator.vehicle.state.pitch_rad)
    assert tilts_deg["px4"] > 30 > 20 > tilts_deg["ardupilot"]


@pytest.mark.parametrize("name", AUTOPILOTS)
def test_setpoints_outside_the_external_mode_are_ignored(name):
    aircraft = EmulatedVehicle(name)
    aircraft.run_for(3, aircraft.create_setpoint(east_m=10))
    assert abs(aircraft.east_m) < 0.01


@pytest.mark.parametrize("name", AUTOPILOTS)
@pytest.mark.parametrize("fields", [{"coordinate_frame": 0}, {"type_mask": 2559}, {"type_mask": 2496 | 512}])
def test_an_invalid_frame_a_yaw_only_mask_or_a_force_setpoint_is_ignored(name, fields):
    aircraft = EmulatedVehicle(name).enter_external_mode()
    aircraft.run_for(3, aircraft.create_setpoint(east_m=10, yaw_rad=1, **fields))
    assert abs(aircraft.east_m) + abs(aircraft.simulator.vehicle.state.yaw_rad) < 0.01


@pytest.mark.parametrize("name", AUTOPILOTS)
@pytest.mark.parametrize("mask", [2552, 2496, 448])
def test_the_portable_masks_are_accepted(name, mask):
    aircraft = EmulatedVehicle(name).enter_external_mode()
    aircraft.run_for(10, aircraft.create_setpoint(east_m=5, yaw_rad=1, type_mask=mask))
    assert (aircraft.east_m, aircraft.simulator.vehicle.state.yaw_rad) == pytest.approx((5, 1), abs=0.1)


def test_ardupilot_coasts_for_its_timeout_and_stays_in_guided():
    copter = EmulatedVehicle("ardupilot").enter_external_mode()
    copter.send_message(copter.create_setpoint(east_mps=2))
    copter.run_for(12)
    assert copter.east_m == pytest.approx(6, abs=0.2)
    assert copter.autopilot.mode == "GUIDED"


def test_ardupilot_reaches_a_position_target_without_further_setpoints():
    copter = EmulatedVehicle("ardupilot").enter_external_mode()
    copter.send_message(copter.create_setpoint(east_m=40, type_mask=2552))
    copter.run_for(20)
    assert copter.east_m == pytest.approx(40, abs=0.2)


def test_ardupilot_rejects_a_nan_velocity_but_accepts_a_nan_position():
    copter = EmulatedVehicle("ardupilot").enter_external_mode()
    copter.send_message(copter.create_setpoint(east_m=10, east_mps=math.nan))
    assert copter.autopilot.active_setpoint is None
    copter.send_message(copter.create_setpoint(east_m=math.nan))
    assert copter.autopilot.active_setpoint is not None


def test_ardupilot_yaws_along_the_path_when_no_yaw_is_sent():
    copter = EmulatedVehicle("ardupilot").enter_external_mode()
    copter.run_for(3, copter.create_setpoint(north_m=20, type_mask=2552 | 1024))
    assert copter.simulator.vehicle.state.yaw_rad == pytest.approx(math.pi / 2, abs=0.1)


def test_ardupilot_drops_a_target_outside_its_geofence():
    copter = EmulatedVehicle("ardupilot").enter_external_mode()
    copter.autopilot.parameters |= {"FENCE_ENABLE": 1, "FENCE_RADIUS": 20}
    copter.run_for(3, copter.create_setpoint(east_m=21))
    assert abs(copter.east_m) < 0.01


def test_a_target_replaces_a_guided_takeoff():
    copter = EmulatedVehicle("ardupilot", height_m=0)
    copter.autopilot.set_mode("GUIDED")
    assert not copter.autopilot.take_off(15)
    copter.autopilot.arm()
    assert copter.autopilot.take_off(15)
    copter.run_for(2)
    assert copter.autopilot.landed is MavLandedState.TAKEOFF
    current_position_enu = copter.origin_enu + np.array([0, 0, copter.simulator.vehicle.state.z_m])
    copter.send_message(Setpoint(0.0, current_position_enu, np.zeros(3), 0.0))
    copter.run_for(10)
    assert copter.simulator.vehicle.state.z_m < 6


@pytest.mark.parametrize("seed", range(4))
def test_an_armed_vehicle_stays_on_the_ground_until_its_takeoff(seed):
    copter = EmulatedVehicle("ardupilot", height_m=0, height_noise_m=0.3, wind_mps=2, seed=seed)
    copter.autopilot.arm()
    copter.run_for(2)
    assert copter.simulator.vehicle.state.z_m == 0
    assert copter.autopilot.take_off(15)


def test_ardupilot_streams_only_what_is_requested():
    copter = EmulatedVehicle("ardupilot")
    assert copter.run_for(3, message_type=VehiclePose | LandedState | GlobalFix) == []
    copter.send_message(StreamRequest(32, 30))
    assert len(copter.run_for(3, message_type=VehiclePose)) == pytest.approx(90, abs=1)
    assert len(copter.run_for(3, message_type=AutopilotState)) == 3


def test_px4_sends_poses_at_1_hz_on_a_normal_mode_link():
    assert len(EmulatedVehicle("px4").run_for(5, message_type=VehiclePose)) == 5


def test_a_pose_has_the_last_attitude_and_the_position_stamp():
    copter = EmulatedVehicle("ardupilot").enter_external_mode()
    copter.send_message(StreamRequest(32, 30))
    copter.send_message(StreamRequest(31, 2))
    poses = copter.run_for(1, copter.create_setpoint(yaw_rad=2), message_type=VehiclePose)
    assert len({pose.stamp_s for pose in poses}) == 30
    assert len({pose.pose.yaw_rad for pose in poses}) == 2


def test_a_lost_link_is_reported_after_ten_seconds_as_disarmed():
    px4 = EmulatedVehicle("px4", fault="link_loss", fault_at_s=1.5, fault_for_s=60)
    px4.run_for(1.5)
    assert px4.run_for(9.9, message_type=AutopilotState) == []
    assert px4.run_for(5, message_type=AutopilotState) == [
        AutopilotState(connected=False, armed=False, mode="")
    ]
    assert px4.autopilot.armed


def test_local_zero_is_not_the_ground_and_fixes_are_above_the_ellipsoid():
    messages = EmulatedVehicle("px4").run_for(1)
    home, pose, fix, relative = (
        next(message for message in messages if isinstance(message, message_type))
        for message_type in (Home, VehiclePose, GlobalFix, RelativeAltitude)
    )
    assert abs(home.position_enu[2]) > 0.3
    assert pose.pose.position[2] - home.position_enu[2] == pytest.approx(15) == relative.above_home_m
    assert fix.ellipsoid_height_m == pytest.approx(440 + 47 + 15)


def test_an_estimator_reset_moves_a_vehicle_with_a_constant_setpoint():
    px4 = EmulatedVehicle("px4", fault="estimator_reset", fault_at_s=1).enter_external_mode()
    px4.run_for(12, px4.create_setpoint())
    shift_enu = px4.simulator.samples[-1].origin_enu - px4.origin_enu
    assert math.hypot(*shift_enu[:2]) > 1
    assert px4.east_m == pytest.approx(-shift_enu[0], abs=0.1)


def test_status_texts_are_truncated_and_unknown_parameters_get_no_response():
    px4 = EmulatedVehicle("px4")
    px4.send_message(StatusText(6, "x" * 60))
    assert px4.simulator.mavros.status_texts[0].text == "x" * 49
    assert px4.send_message(ParameterRequest("GUID_TIMEOUT")) == []
    assert px4.send_message(ParameterRequest("COM_OF_LOSS_T"))[0].value == 1


def test_a_frame_arrives_after_the_camera_latency_with_its_exposure_stamp():
    px4 = EmulatedVehicle("px4")
    ages_s = [
        px4.now_s - sample.stamp_s
        for _ in range(60)
        for sample in px4.run_for(STEP_S, message_type=GroundTruthSample)
    ]
    assert ages_s == pytest.approx([0.08] * 3, abs=STEP_S)
