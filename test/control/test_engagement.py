"""The conditions for engaging, the setpoints while disengaged, and the events that disengage."""

import itertools
import math

import numpy as np
import pytest
from support.flights import VELOCITY_YAW_MASK, RecordedFlight, for_each_autopilot

from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.stage import FollowController
from uav_follow.errors import ParameterError
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import (
    AutopilotState,
    Battery,
    GlobalFix,
    Home,
    LandedState,
    MavLandedState,
    MavlinkId,
    RcChannels,
    Setpoint,
    StatusText,
    StreamRequest,
    VehiclePose,
    VehicleVelocity,
)

MOUNT_UNSTATED = Reason(ReasonCode.MOUNT_UNSTATED, "parameter 'mount' is unstated")


def create_selected_flight(scenario="stand", **values):
    """Return a flight whose target is selected and whose controller is disengaged."""
    flight = RecordedFlight(scenario, auto_start=False, **values)
    flight.tracker.select_box(Box(0, 0, 1, 1))
    return flight


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message_type", "fields", "values", "code", "expected_name"),
    [
        (AutopilotState, None, {}, ReasonCode.LINK_LOST, "on state"),
        (VehiclePose, None, {}, ReasonCode.POSE_LOST, "local_position/pose"),
        (VehicleVelocity, None, {}, ReasonCode.VELOCITY_STALE, "local_position/velocity_local"),
        (Home, None, {}, ReasonCode.NO_HOME, "home_position/home"),
        (TargetEstimate, None, {}, ReasonCode.ESTIMATE_STALE, "target/estimate"),
        (CameraModel, None, {}, ReasonCode.NO_CALIBRATION, "camera/camera_info"),
        (AutopilotState, {"armed": False}, {}, ReasonCode.DISARMED, "disarmed"),
        (AutopilotState, {"mode": "POSCTL"}, {}, ReasonCode.WRONG_MODE, "POSCTL"),
        (AutopilotState, {"mode": "CMODE(27)"}, {}, ReasonCode.WRONG_MODE, "GUIDED or OFFBOARD"),
        (LandedState, {"landed": MavLandedState.TAKEOFF}, {}, ReasonCode.NOT_AIRBORNE, "airborne"),
        (Battery, {"charge": 0.2}, {}, ReasonCode.BATTERY_LOW, "min_battery=0.25"),
        (TargetEstimate, {"confidence": 0.3}, {}, ReasonCode.LOW_CONFIDENCE, "1 s"),
        (TargetEstimate, {"position_enu": np.full(3, np.nan)}, {}, ReasonCode.LOW_CONFIDENCE, "1 s"),
        (TargetEstimate, {"problem": MOUNT_UNSTATED}, {}, ReasonCode.MOUNT_UNSTATED, MOUNT_UNSTATED.text),
        ((), None, {"height_m": 7}, ReasonCode.BELOW_FLOOR, "floor_m=8"),
        ((), None, {"ceiling_m": 12}, ReasonCode.ABOVE_CEILING, "ceiling_m=12"),
        ((), None, {"height_m": 40, "fence_radius_m": 20}, ReasonCode.OUTSIDE_GEOFENCE, "fence_radius_m=20"),
    ],
)
def test_a_rejection_reaches_the_status_the_diagnostics_and_the_ground_station(
    message_type, fields, values, code, expected_name
):
    flight = create_selected_flight(**values)
    if fields:
        flight.replace_inputs(message_type, **fields)
    else:
        flight.drop_inputs(message_type)
    reply = flight.run(3).engage()
    assert flight.get_rejection_code(reply) is code
    assert expected_name in reply.message
    assert not flight.status.ready
    diagnostic = [
        message for message in flight.get_messages(Diagnostic) if message.text.startswith("disengaged")
    ][-1]
    assert diagnostic.level is DiagnosticLevel.WARN
    assert reply.message in diagnostic.text
    assert code in flight.ground_station_codes


def test_engaging_requires_a_selection_and_one_second_of_tracking():
    flight = RecordedFlight("stand", auto_start=False).run(2)
    assert flight.get_rejection_code(flight.engage()) is ReasonCode.NO_SELECTION
    flight.tracker.select_box(Box(0, 0, 1, 1))
    assert not flight.run(2.9).engage().success
    assert flight.run(3.3).engage().success


@for_each_autopilot
def test_nothing_moves_before_the_operator_engages(autopilot):
    flight = create_selected_flight("run", autopilot=autopilot).run(10)
    assert abs(flight.vehicle.position) < 0.6
    assert not any(flight.get_commanded_speeds_mps())


@pytest.mark.slow
def test_ardupilot_gets_no_setpoint_while_disengaged_or_hovering():
    flight = create_selected_flight(autopilot="ardupilot").run(3)
    assert flight.get_messages(Setpoint) == []
    assert flight.engage().success
    assert flight.run(15).get_messages(Setpoint, since_s=3.6) == []


@pytest.mark.slow
def test_px4_gets_zero_velocity_outside_offboard_and_one_hold_point_inside():
    flight = create_selected_flight().run(5)
    setpoints = flight.get_messages(Setpoint, since_s=1.1)
    assert len(setpoints) > 70
    assert len({(*setpoint.position_enu, setpoint.yaw_rad) for setpoint in setpoints}) == 1
    flight.simulator.autopilot.set_mode("POSCTL")
    assert flight.run(5.5).prepare().success
    flight.simulator.autopilot.stick = 0.6j
    assert {
        (setpoint.type_mask, *setpoint.velocity_enu)
        for setpoint in flight.run(10).get_messages(Setpoint, since_s=5.5)
    } == {(VELOCITY_YAW_MASK, 0, 0, 0)}
    assert flight.vehicle.position.imag > 8


@pytest.mark.slow
def test_switching_to_offboard_at_speed_brakes_without_reversing():
    flight = create_selected_flight().run(2)
    flight.simulator.autopilot.set_mode("POSCTL")
    flight.run(2.5).prepare()
    flight.simulator.autopilot.stick = 1 + 0j
    assert flight.run(7.1).simulator.autopilot.set_mode("OFFBOARD")
    flight.run(16)
    assert (
        flight.vehicle.position.real
        > max(sample.vehicle.position.real for sample in flight.simulator.samples) - 0.6
    )
    assert flight.speed_mps < 0.4


@pytest.mark.slow
@for_each_autopilot
def test_disengaging_sends_one_immediate_zero_velocity_that_stops_the_vehicle(autopilot):
    flight = RecordedFlight("run", autopilot=autopilot).run(8)
    start, speed_mps = flight.vehicle.position, flight.get_commanded_speeds_mps()[-1]
    assert speed_mps > 3
    (stop,) = (message for message in flight.disengage() if isinstance(message, Setpoint))
    assert not stop.velocity_enu.any()
    flight.controller.handle_timer = lambda now_s: []
    flight.drop_inputs(object)
    flight.run(16)
    assert flight.speed_mps < 0.4
    assert max(abs(sample.vehicle.velocity) for sample in flight.simulator.samples[80:]) < speed_mps + 0.3
    assert abs(flight.vehicle.position - start) < 0.6 * speed_mps + speed_mps**2 / 4


@pytest.mark.slow
@for_each_autopilot
@pytest.mark.parametrize(
    ("fault", "duration_s", "codes"),
    [
        ("mode_change", 2, {ReasonCode.MODE_CHANGED}),
        ("stick", 0.3, {ReasonCode.STICK_MOVED, ReasonCode.PILOT_TAKEOVER}),
        ("low_battery", 1, {ReasonCode.BATTERY_LOW}),
        ("link_loss", 4, {ReasonCode.LINK_LOST}),
        ("link_loss", 12, {ReasonCode.LINK_LOST}),
        ("missing_pose", 4, {ReasonCode.POSE_LOST}),
    ],
)
def test_a_disengagement_persists_after_its_cause_clears(autopilot, fault, duration_s, codes):
    flight = RecordedFlight(
        "walk", autopilot=autopilot, fault=fault, fault_at_s=12, fault_for_s=duration_s
    ).run(12)
    assert flight.status.state is FollowState.MOVING
    flight.run(30)
    assert not any(status.engaged for status in flight.get_messages(FollowStatus, since_s=15.2))
    assert flight.status.reason_code in codes
    assert not any(flight.get_commanded_speeds_mps(since_s=15.2))
    assert flight.speed_mps < 0.4


@pytest.mark.slow
def test_a_mode_that_was_left_for_one_message_still_disengages():
    flight = RecordedFlight("walk").run(12)
    flight.publish([AutopilotState(True, True, "POSCTL"), AutopilotState(True, True, "OFFBOARD")])
    assert not flight.run(13).status.engaged


@pytest.mark.slow
def test_a_new_selection_disengages():
    flight = RecordedFlight("walk").run(12)
    flight.tracker.select_box(Box(0, 0, 1, 1))
    assert flight.run(15).status.reason_codes == (ReasonCode.SELECTION_CHANGED, ReasonCode.READY)
    assert flight.engage().success


def test_an_off_center_throttle_and_an_auxiliary_switch_do_not_disengage():
    flight = RecordedFlight("stand")
    jitter = itertools.cycle((0, 15))
    flight.map_inputs(
        RcChannels,
        lambda message: RcChannels(
            (1500, 1500 + next(jitter), 1200, 1500, 1900, 1000 + round(flight.simulator.time_s * 100))
        ),
    )
    assert flight.run(8).status.engaged


def test_missing_rc_and_battery_data_warn_without_disengaging():
    flight = RecordedFlight("stand")
    flight.drop_inputs(RcChannels)
    flight.simulator.mavros.charge = -0.01
    assert flight.run(3).status.engaged
    assert ReasonCode.RC_UNAVAILABLE in flight.status.reason_codes
    assert ReasonCode.BATTERY_UNKNOWN in flight.status.reason_codes


@pytest.mark.slow
@for_each_autopilot
def test_the_controller_does_not_override_a_return_to_launch(autopilot):
    flight = RecordedFlight("walk", autopilot=autopilot).run(20)
    flight.simulator.autopilot.set_mode(flight.simulator.autopilot.RETURN_MODE)
    flight.run(40)
    assert flight.simulator.autopilot.mode == flight.simulator.autopilot.RETURN_MODE
    assert abs(flight.vehicle.position) < 1


def test_stale_latched_states_do_not_permit_engaging():
    controller = FollowController(ControllerParameters())
    for mode in ["GUIDED"] * 9 + ["LOITER"]:
        controller.handle_message(AutopilotState(True, True, mode), 5.0)
    assert not controller.engage(5.0).success
    assert not any(isinstance(output, Setpoint) for output in controller.handle_timer(5.0))


def test_a_guided_takeoff_is_not_interrupted_even_without_a_landed_state():
    flight = create_selected_flight(autopilot="ardupilot", height_m=0, camera_pitch_deg=35)
    flight.drop_inputs(LandedState)
    autopilot = flight.simulator.autopilot
    autopilot.set_mode("GUIDED")
    autopilot.arm()
    autopilot.take_off(15)
    for tenths in range(10, 60):
        assert flight.get_rejection_code(flight.run(tenths / 10).engage()) is ReasonCode.NOT_AIRBORNE
    assert flight.get_messages(Setpoint) == []
    assert flight.run(12).engage().success
    assert flight.vehicle.z_m == pytest.approx(15, abs=1)


@pytest.mark.slow
@for_each_autopilot
def test_streams_are_requested_on_connection_and_again_only_when_their_rate_drops(autopilot):
    flight = RecordedFlight("stand", autopilot=autopilot).run(10)
    assert {
        MavlinkId.LOCAL_POSITION_NED,
        MavlinkId.ATTITUDE_QUATERNION,
        MavlinkId.GLOBAL_POSITION_INT,
        MavlinkId.GPS_RAW_INT,
        MavlinkId.EXTENDED_SYS_STATE,
        MavlinkId.GIMBAL_DEVICE_ATTITUDE_STATUS,
    } <= {request.message_id for request in flight.get_messages(StreamRequest, until_s=0.1)}
    assert flight.get_messages(StreamRequest, since_s=0.1) == []
    flight.simulator.mavros.rates_hz[MavlinkId.LOCAL_POSITION_NED] = 4.0
    assert flight.run(17).simulator.mavros.rates_hz[MavlinkId.LOCAL_POSITION_NED] == 30
    assert flight.status.engaged


@pytest.mark.parametrize("duration_s", [1, 12])
def test_a_mavros_restart_restores_the_streams_and_stays_disengaged(duration_s):
    flight = RecordedFlight(
        "stand", autopilot="ardupilot", fault="mavros_restart", fault_at_s=4, fault_for_s=duration_s
    )
    flight.run(duration_s + 10)
    assert not flight.status.engaged
    assert flight.status.ready
    assert ReasonCode.SPEED_CAPPED not in flight.status.reason_codes


@pytest.mark.slow
@for_each_autopilot
@pytest.mark.parametrize("outage_s", [0.3, 2.0])
def test_a_restarted_controller_stays_disengaged_and_lets_the_vehicle_come_to_rest(autopilot, outage_s):
    flight = RecordedFlight(
        "run", autopilot=autopilot, fault="controller_death", fault_at_s=8, fault_for_s=outage_s
    ).run(8)
    start, speed_mps = flight.vehicle.position, flight.get_commanded_speeds_mps()[-1]
    flight.run(20)
    assert not any(status.engaged for status in flight.get_messages(FollowStatus, since_s=8.1))
    assert not any(flight.get_commanded_speeds_mps(since_s=8.1))
    assert flight.speed_mps < 0.4
    assert abs(flight.vehicle.position - start) < 1.4 * speed_mps + speed_mps**2 / 4
    assert flight.compute_metrics().limit_violations == []


@pytest.mark.slow
def test_ignored_setpoints_disengage_and_leave_the_vehicle_at_rest():
    flight = RecordedFlight("walk", autopilot="ardupilot").run(2)
    flight.simulator.autopilot.handle_setpoint = lambda setpoint: None
    assert flight.run(22).status.reason_code is ReasonCode.SETPOINTS_IGNORED
    assert flight.speed_mps < 0.4


def test_a_backward_clock_jump_disengages_with_zero_velocity():
    flight = RecordedFlight("walk").run(12)
    setpoint, *_, status, _ = flight.controller.handle_timer(flight.now_s - 30)
    assert status.reason_code is ReasonCode.CLOCK_JUMP
    assert not setpoint.velocity_enu.any()


@pytest.mark.slow
def test_status_texts_fit_the_length_limit_and_are_rate_limited():
    flight = RecordedFlight("toward", policy="always", autopilot_setup="unreadable").run()
    texts = flight.get_messages(StatusText)
    assert max(len(text.text) for text in texts) <= 49
    assert 3 < len(texts) < 25


@pytest.mark.slow
@for_each_autopilot
def test_a_dry_run_publishes_setpoints_during_manual_flight(autopilot):
    flight = RecordedFlight("walk", autopilot=autopilot, dry_run=True).run(2)
    flight.simulator.autopilot.set_mode(flight.simulator.autopilot.MANUAL_MODE)
    flight.simulator.autopilot.stick = 0.1 + 0j
    flight.run(14)
    assert flight.status.state is FollowState.MOVING
    setpoint = flight.get_messages(Setpoint)[-1]
    assert math.hypot(*setpoint.velocity_enu[:2]) > 1
    assert setpoint.position_enu[:2] == pytest.approx(
        flight.get_messages(VehiclePose)[-1].pose.position[:2], abs=0.5
    )
    assert flight.simulator.autopilot.active_setpoint is None


def test_a_dry_run_requires_only_pose_home_and_state_even_below_floor_m():
    flight = RecordedFlight("walk", dry_run=True, height_m=6, camera_pitch_deg=22)
    flight.drop_inputs(VehicleVelocity, LandedState, Battery, RcChannels, GlobalFix)
    flight.run(6)
    assert flight.status.engaged
    assert (
        flight.get_messages(Setpoint)[-1].position_enu[2] > flight.get_messages(Home)[-1].position_enu[2] + 8
    )


@pytest.mark.parametrize("values", [{"ceiling_m": 8}, {"min_distance_m": 2}, {"max_speed_mps": "nan"}])
def test_unsafe_parameters_are_rejected(values):
    with pytest.raises(ParameterError, match=next(iter(values))):
        ControllerParameters.from_values(values)
