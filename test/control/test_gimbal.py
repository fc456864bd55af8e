"""Gimbal steering: its limits, its pointing, and the handover of control."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.flights import RecordedFlight, for_each_autopilot

from uav_follow.control.gimbal_limits import compute_gimbal_limits
from uav_follow.control.gimbal_ownership import GimbalOwnership
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.state_machine import StateMachine
from uav_follow.errors import ParameterError
from uav_follow.messages.follow import FollowState, GimbalState
from uav_follow.messages.gimbal import (
    NO_CONTROLLER,
    RELEASE_CONTROL,
    GimbalControlRequest,
    GimbalManagerInformation,
    GimbalSetpoint,
    MavlinkAddress,
)
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.ros.bringup.graph import describe_graph

MAVROS, AUTOPILOT = MavlinkAddress(1, 191), MavlinkAddress(1, 1)
PAN_AND_TILT, TILT_ONLY = 32 | 256, 32


def create_flight(scenario, **values):
    return RecordedFlight(scenario, steer_gimbal=True, **values)


def compute_pointing_errors_deg(flight):
    rays = np.array(
        [s.camera_pose.to_child(s.target_enu + np.array([0, 0, 0.9])) for s in flight.simulator.samples]
    )
    return np.degrees(np.arctan2(np.hypot(rays[:, 0], rays[:, 1]), rays[:, 2]))


@pytest.mark.parametrize(
    ("information", "values", "expected_deg"),
    [
        (None, {}, (0, 88, 0, 0)),
        (GimbalManagerInformation(PAN_AND_TILT, (-1.0, 0.3), (-0.5, 2.0)), {}, (0, 57.3, -114.6, 28.6)),
        (GimbalManagerInformation(TILT_ONLY, (-1.0, -0.5), (-3.0, 3.0)), {}, (28.6, 57.3, 0, 0)),
        # PX4's AUX mount, with MNT_RANGE_PITCH=120 and MNT_RANGE_YAW=200.
        (GimbalManagerInformation(PAN_AND_TILT, (-120, 120), (-200, 200)), {}, (0, 60, -100, 100)),
        (
            GimbalManagerInformation(PAN_AND_TILT, (0.0, 0.0), (math.nan, math.nan)),
            {"max_gimbal_pan_deg": 40, "max_gimbal_pitch_deg": 70},
            (0, 70, -40, 40),
        ),
    ],
)
def test_limits_are_the_reported_ones_within_the_configured_ones(information, values, expected_deg):
    limits = compute_gimbal_limits(information, ControllerParameters(**values))
    assert np.degrees(limits).ravel() == pytest.approx(expected_deg, abs=0.1)


def test_a_gimbal_that_is_taken_back_before_the_status_shows_it_is_requested_three_times():
    ownership, requests = GimbalOwnership(MAVROS), []
    ownership.acquire()
    for step in range(100):
        ownership.handle_status(AUTOPILOT, step / 10)
        requests += ownership.create_requests(step / 10)
    assert requests == 3 * [GimbalControlRequest(MAVROS)]
    assert ownership.state is GimbalState.UNRESPONSIVE


def test_the_status_of_an_earlier_release_is_no_takeover():
    ownership = GimbalOwnership(MAVROS)
    ownership.handle_status(MAVROS, 0.0)
    assert ownership.create_requests(0.0) == [GimbalControlRequest(RELEASE_CONTROL)]
    ownership.acquire()
    assert ownership.create_requests(0.05) == [GimbalControlRequest(MAVROS)]
    for time_s, controller in ((0.1, MAVROS), (0.2, NO_CONTROLLER), (0.3, MAVROS)):
        ownership.handle_status(controller, time_s)
    assert ownership.state is GimbalState.STEERING
    ownership.handle_status(NO_CONTROLLER, 2.0)
    assert ownership.state is GimbalState.TAKEN


def test_a_takeover_does_not_hide_an_uncertain_identity():
    machine, taken = StateMachine(), Reason(ReasonCode.GIMBAL_TAKEN, "")
    machine.engage([])
    for events in ([taken], [taken, Reason(ReasonCode.LONG_ABSENCE, "")], [taken]):
        machine.update_state(events, is_at_rest=True, is_disarmed=False)
    assert machine.confirmation_reason.code is ReasonCode.LONG_ABSENCE


def test_steering_requires_a_mount_that_measures_the_attitude():
    with pytest.raises(ParameterError, match="mount"):
        describe_graph("follow", {"steer_gimbal": "true", "mount": "stabilised"})
    with pytest.raises(ParameterError, match="mount"):
        create_flight("stand", mount="fixed")
    mounts = {process.parameters.get("mount") for process in describe_graph("sim", {"steer_gimbal": "true"})}
    assert mounts == {"gimbal", None}


@pytest.mark.slow
@pytest.mark.parametrize(("autopilot", "pan_travel_deg"), [("px4", 135), ("ardupilot", 0)])
def test_a_target_that_passes_underneath_stays_in_view_without_translation(autopilot, pan_travel_deg):
    flight = create_flight("toward", autopilot=autopilot, gimbal_pan_travel_deg=pan_travel_deg, fps=5).run(20)
    metrics = flight.compute_metrics()
    assert (metrics.in_view_fraction, metrics.commanded_path_m, metrics.limit_violations) == (1, 0, [])
    assert abs(flight.vehicle.yaw_rad) > 2.5


@pytest.mark.slow
def test_the_vehicle_evades_a_target_that_the_gimbal_cannot_tilt_to():
    metrics = create_flight("toward", gimbal_pitch_travel_deg=60, fps=5).run(18).compute_metrics()
    assert (metrics.in_view_fraction, metrics.limit_violations) == (1, [])
    assert metrics.min_target_distance_m > 7


@pytest.mark.slow
def test_the_gimbal_points_before_the_vehicle_yaws():
    flight = create_flight("walk", fps=5).run(15)
    assert abs(flight.get_messages(GimbalSetpoint)[-1].pan_rad) > 0.2
    assert abs(flight.vehicle.yaw_rad) < 0.03
    assert flight.compute_metrics().commanded_path_m == 0


@pytest.mark.slow
def test_feedforward_keeps_a_runner_centered():
    mean_error_deg, lagging_error_deg = (
        compute_pointing_errors_deg(create_flight("run", policy="aim", **values).run(7))[40:].mean()
        for values in ({}, {"gimbal_latency_s": 0})
    )
    assert mean_error_deg < min(1.5, 0.7 * lagging_error_deg)


@pytest.mark.slow
def test_the_integrator_removes_a_steady_offset():
    flight = create_flight("stand", fps=5)
    handle_setpoint = flight.simulator.mavros.gimbal.handle_setpoint
    flight.simulator.mavros.gimbal.handle_setpoint = lambda setpoint, sender: handle_setpoint(
        replace(setpoint, pitch_rad=setpoint.pitch_rad + 0.1, pan_rad=setpoint.pan_rad - 0.15), sender
    )
    errors_deg = compute_pointing_errors_deg(flight.run(9))
    assert errors_deg.max() > 5
    assert errors_deg[-1] < 1


@pytest.mark.slow
def test_a_cyclist_stays_in_view_without_overspeed_after_a_headwind():
    flight = create_flight("cycle", autopilot="ardupilot", seed=600017).run(22)
    metrics = flight.compute_metrics()
    assert (metrics.in_view_fraction, metrics.limit_violations) == (1, [])
    assert flight.speed_mps > 6
    assert flight.target_range_m < 60


@pytest.mark.slow
@for_each_autopilot
@pytest.mark.parametrize("fault", ["gimbal_takeover", "gimbal_knob"])
def test_a_takeover_holds_until_the_operator_engages_again(autopilot, fault):
    flight = create_flight("stand", autopilot=autopilot, fault=fault, fault_at_s=3, fov_deg=120, fps=5).run(
        2.9
    )
    assert flight.controller.plan.gimbal_state == "steering"
    flight.pilot.handle_timer = list
    flight.run(6)
    assert not flight.get_messages(GimbalSetpoint, since_s=3.15)
    assert GimbalControlRequest(MAVROS) not in flight.get_messages(GimbalControlRequest, since_s=3)
    assert (flight.status.state, flight.status.reason_code) == (FollowState.HOLDING, ReasonCode.GIMBAL_TAKEN)
    assert flight.engage().success
    assert flight.run(8).simulator.mavros.gimbal.controller == MAVROS
    assert compute_pointing_errors_deg(flight)[-1] < 2
    assert flight.status.state is FollowState.HOVERING


@pytest.mark.slow
def test_the_knob_is_detected_while_the_channel_options_are_unread():
    aircraft = {"autopilot": "ardupilot", "autopilot_setup": "unreadable"}
    flight = create_flight("stand", fault="gimbal_knob", fault_at_s=3, fps=5, **aircraft).run(3.5)
    assert flight.controller.plan.gimbal_state == "taken"


@pytest.mark.slow
@pytest.mark.parametrize("request_name", ["disengage", "shut_down"])
def test_the_gimbal_is_released_when_following_ends(request_name):
    flight = create_flight("stand", fps=5).run(2.5)
    getattr(flight.controller, request_name)(flight.now_s)
    assert flight.run(3).simulator.mavros.gimbal.controller == NO_CONTROLLER
    assert flight.get_messages(GimbalSetpoint, until_s=2.5)
    assert not flight.get_messages(GimbalSetpoint, since_s=2.5)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["stuck_gimbal", "silent_gimbal_manager"])
def test_following_continues_without_a_gimbal_that_cannot_be_steered(fault):
    flight = create_flight("walk", fault=fault, fault_at_s=3, fault_for_s=99, fps=5).run(20)
    assert ReasonCode.GIMBAL_UNAVAILABLE in flight.status.reason_codes
    assert not flight.get_messages(GimbalSetpoint, since_s=16)
    assert flight.status.state is FollowState.MOVING
    assert flight.compute_metrics().in_view_fraction == 1


@pytest.mark.slow
def test_locating_points_the_gimbal_without_engaging():
    flight = create_flight("toward", steer_gimbal_disengaged=True, fps=5)
    flight.controller.engage = lambda now_s: None
    flight.run(10)
    assert not flight.status.engaged
    assert math.degrees(flight.simulator.mavros.gimbal.pitch_rad) > 65
    assert compute_pointing_errors_deg(flight).max() < 4


@pytest.mark.slow
def test_a_dry_run_does_not_command_the_gimbal():
    flight = create_flight("stand", dry_run=True, fps=5).run(3)
    assert flight.status.engaged
    assert not flight.get_messages(GimbalSetpoint | GimbalControlRequest)
