"""After a failsafe or a takeover, only an operator's request restores the controller's authority."""

import pytest
from support.flights import RecordedFlight, for_each_autopilot

from uav_follow.messages.follow import FollowStatus
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import AutopilotState, HeartbeatRequest, RcChannels, Setpoint

LOSS_MODES = {0: "POSCTL", 3: "AUTO.RTL", 5: "AUTO.LOITER"}


def fly_until_fault(fault, duration_s, scenario="walk", **values):
    flight = RecordedFlight(scenario, fault=fault, fault_at_s=10, fault_for_s=duration_s, **values).run(9.9)
    assert flight.status.engaged and flight.speed_mps > 0.5
    return flight


@pytest.mark.slow
@pytest.mark.parametrize("action", LOSS_MODES)
@pytest.mark.parametrize("duration_s", [1.2, 2, 7])
@pytest.mark.parametrize("fault", ["controller_death", "controller_stall", "link_loss", "mavros_restart"])
def test_an_outage_leaves_px4_in_its_failsafe(fault, duration_s, action):
    flight = fly_until_fault(fault, duration_s, autopilot_setup="factory")
    flight.simulator.autopilot.parameters["COM_OBL_RC_ACT"] = action
    flight.run(13 + duration_s)
    assert flight.get_messages(Setpoint, since_s=11) == []
    assert (flight.simulator.autopilot.mode, flight.simulator.autopilot.recapture_count) == (
        LOSS_MODES[action],
        0,
    )


@pytest.mark.slow
def test_the_pilot_keeps_control_after_a_controller_stall():
    flight = fly_until_fault("controller_stall", 7, autopilot_setup="factory").run(13)
    flight.simulator.autopilot.stick = 0.6j
    assert flight.run(22).speed_mps > 2.5
    assert flight.status.reason_codes[:2] == (ReasonCode.STREAM_INTERRUPTED, ReasonCode.FAILSAFE)


@pytest.mark.slow
def test_the_operator_resumes_only_after_the_pilot_has_ended_the_failsafe():
    flight = RecordedFlight("stand", fault="controller_death", fault_at_s=10, fault_for_s=2).run(15)
    assert flight.get_rejection_code(flight.prepare()) is ReasonCode.FAILSAFE
    assert flight.get_rejection_code(flight.engage()) is ReasonCode.FAILSAFE
    autopilot = flight.simulator.autopilot
    autopilot.set_mode("POSCTL")
    assert flight.run(17.5).status.reason_code is ReasonCode.STREAM_OFF
    assert not autopilot.set_mode("OFFBOARD")
    assert flight.prepare().success
    assert autopilot.set_mode("OFFBOARD")
    assert flight.run(18).engage().success


def test_a_request_to_engage_also_starts_the_stream():
    flight = RecordedFlight("stand").run(3)
    flight.simulator.autopilot.set_mode("POSCTL")
    assert flight.get_rejection_code(flight.run(5).engage()) is ReasonCode.MODE_CHANGED
    assert flight.simulator.autopilot.set_mode("OFFBOARD")


def test_a_takeoff_from_the_ground_needs_no_prepare_request():
    flight = RecordedFlight("stand", height_m=0)
    flight.pilot.handle_timer = list
    autopilot = flight.run(2).simulator.autopilot
    autopilot.arm()
    autopilot.take_off(15)
    assert flight.run(12).simulator.autopilot.set_mode("OFFBOARD")


@pytest.mark.slow
@for_each_autopilot
@pytest.mark.parametrize("duration_s", [0.3, 3])
@pytest.mark.parametrize("fault", ["failsafe", "mode_change"])
@pytest.mark.parametrize("dropped_type", [(), RcChannels])
def test_even_a_short_failsafe_or_mode_change_disengages(autopilot, fault, duration_s, dropped_type):
    flight = fly_until_fault(fault, duration_s, autopilot=autopilot)
    flight.drop_inputs(dropped_type)
    flight.run(15)
    assert not any(status.engaged for status in flight.get_messages(FollowStatus, since_s=10.25))
    assert flight.get_messages(Setpoint, since_s=10.25) == []


@pytest.mark.slow
def test_the_mode_switch_channel_reveals_a_short_mode_change_without_heartbeat_polls():
    flight = RecordedFlight("walk", fault="mode_change", fault_at_s=10.3, fault_for_s=0.3).run(9)
    handle_message = flight.simulator.mavros.handle_message
    flight.simulator.mavros.handle_message = lambda message: (
        [] if isinstance(message, HeartbeatRequest) else handle_message(message)
    )
    assert flight.run(12).status.reason_code is ReasonCode.MODE_SWITCH_MOVED
    assert {state.mode for state in flight.get_messages(AutopilotState, since_s=9)} == {"OFFBOARD"}


@pytest.mark.parametrize(("action", "mode"), [(0, "POSCTL"), (5, "POSCTL"), (3, "OFFBOARD")])
def test_a_stick_takes_over_a_factory_px4_unless_the_loss_action_is_return(action, mode):
    flight = RecordedFlight("stand", autopilot_setup="factory")
    flight.simulator.autopilot.parameters["COM_OBL_RC_ACT"] = action
    flight.run(3).simulator.autopilot.stick = 0.6j
    assert not flight.run(6).status.engaged
    assert flight.simulator.autopilot.mode == mode


@pytest.mark.slow
@for_each_autopilot
@pytest.mark.parametrize("is_killed", [False, True])
def test_after_an_exit_at_speed_the_vehicle_stops_and_does_not_fly_back(autopilot, is_killed):
    flight = RecordedFlight(
        "run", autopilot=autopilot, fault="controller_death", fault_at_s=14, fault_for_s=99
    )
    course = flight.run(13.97).vehicle.velocity / flight.speed_mps
    assert flight.speed_mps > 3.3
    if not is_killed:
        flight.controller.shut_down(flight.now_s)
        flight.publish(flight.controller.handle_timer(flight.now_s))
        assert not flight.get_messages(Setpoint)[-1].velocity_enu.any()
    flown_m = [(sample.vehicle.position / course).real for sample in flight.run(26).simulator.samples[140:]]
    assert max(flown_m) - flown_m[-1] < 1
    assert flight.speed_mps < 0.4
