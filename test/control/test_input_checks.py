"""The content of safety-relevant inputs is validated, and the published status is debounced."""

import itertools
from dataclasses import replace

import pytest
from support.flights import RecordedFlight, for_each_autopilot

from uav_follow.control.vehicle_monitor import infer_cell_count
from uav_follow.geometry.box import Box
from uav_follow.messages import vehicle
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowState, FollowStatus, SelectionNotice
from uav_follow.messages.picture import TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import MavlinkId


@pytest.mark.slow
@for_each_autopilot
@pytest.mark.parametrize(
    ("fault", "code"),
    [("missing_attitude", ReasonCode.ATTITUDE_STALE), ("mavros_backlog", ReasonCode.LINK_LATENCY)],
)
def test_a_pose_with_stale_content_stops_the_vehicle_and_the_estimates(autopilot, fault, code):
    flight = RecordedFlight("walk", autopilot=autopilot, fault=fault, fault_at_s=10, fault_for_s=3).run(12.9)
    assert (flight.status.state, flight.status.reason_code) == (FollowState.HOLDING, code)
    assert not any(flight.get_commanded_speeds_mps(since_s=12))
    assert {estimate.problem.code for estimate in flight.get_messages(TargetEstimate, since_s=12)} == {code}
    assert flight.run(20).status.state is FollowState.MOVING


def test_an_attitude_that_never_arrives_prevents_engaging_and_is_requested_again():
    flight = RecordedFlight(
        "stand", autopilot="ardupilot", fault="missing_attitude", fault_at_s=0, fault_for_s=99
    )
    assert flight.run(4).status.reason_code is ReasonCode.ATTITUDE_STALE
    assert [request.message_id for request in flight.get_messages(vehicle.StreamRequest, since_s=1)] == [
        MavlinkId.ATTITUDE_QUATERNION
    ]
    flight.publish([vehicle.StreamResponse(MavlinkId.ATTITUDE_QUATERNION, False)])
    assert ReasonCode.STREAM_REJECTED in flight.run(7).status.reason_codes
    assert MavlinkId.ATTITUDE in [
        request.message_id for request in flight.get_messages(vehicle.StreamRequest)
    ]
    assert not any(status.engaged for status in flight.get_messages(FollowStatus))


@pytest.mark.slow
def test_requests_for_a_missing_autopilot_parameter_stop():
    requests = (
        RecordedFlight("stand", autopilot="ardupilot", fps=3)
        .run(85)
        .get_messages(vehicle.ParameterRequest, since_s=65)
    )
    assert {request.name for request in requests} == {"GUID_TIMEOUT"}


def test_without_timesync_old_stamps_count_as_latency():
    flight = RecordedFlight("stand")
    flight.drop_inputs(vehicle.TimesyncStatus)
    assert flight.run(3).status.reason_codes == (ReasonCode.TARGET_IN_VIEW, ReasonCode.LATENCY_UNKNOWN)
    flight.simulator.mavros.stamp_error_s = -2.0
    assert flight.run(4).status.reason_code is ReasonCode.LINK_LATENCY


@pytest.mark.parametrize("pulses_us", [(), (0,) * 8, (1500, 1500), (65535,) * 18])
def test_rc_without_a_receiver_is_reported_before_and_after_engaging(pulses_us):
    flight = RecordedFlight("stand").replace_inputs(vehicle.RcChannels, pulses_us=pulses_us).run(3)
    statuses = [status for status in flight.get_messages(FollowStatus) if status.ready]
    assert {status.engaged for status in statuses} == {False, True}
    assert all(ReasonCode.RC_UNAVAILABLE in status.reason_codes for status in statuses)


@pytest.mark.slow
def test_a_stuck_rangefinder_stops_the_vehicle_after_a_short_climb():
    flight = RecordedFlight("walk", rangefinder=True).run(3).replace_inputs(vehicle.GroundRange, range_m=6.0)
    assert flight.run(25).status.reason_code is ReasonCode.RANGEFINDER_FAILED
    assert flight.compute_metrics().climb_m < 4


@pytest.mark.slow
@pytest.mark.parametrize(("voltage_v", "is_low"), [(13.8, True), (14.4, False), (0.0, False)])
def test_a_low_voltage_disengages_regardless_of_the_charge(voltage_v, is_low):
    flight = RecordedFlight("stand").run(3).replace_inputs(vehicle.Battery, voltage_v=voltage_v)
    assert flight.run(7).status.engaged
    assert (flight.run(10).status.reason_code is ReasonCode.BATTERY_LOW) == is_low


@pytest.mark.parametrize("cell_count", [3, 4, 6, 12])
@pytest.mark.parametrize("cell_voltage_v", [3.75, 4.2, 4.35])
def test_the_cell_count_is_inferred_from_a_full_or_half_used_battery(cell_count, cell_voltage_v):
    assert infer_cell_count(cell_count * cell_voltage_v) == cell_count


@pytest.mark.parametrize("has_guid_timeout", [True, False])
def test_a_helicopter_whose_modes_mavros_cannot_name_engages_if_it_is_a_copter(has_guid_timeout):
    flight = RecordedFlight(
        "stand", autopilot="ardupilot", autopilot_setup="advised" if has_guid_timeout else "unreadable"
    )
    numbers = {"GUIDED": 4, "LOITER": 5}
    flight.map_inputs(
        vehicle.AutopilotState, lambda message: replace(message, mode=f"CMODE({numbers[message.mode]})")
    )
    assert flight.run(3).status.engaged == has_guid_timeout


@pytest.mark.parametrize("had_selection", [False, True])
def test_engaging_immediately_after_a_selection_is_rejected_for_one_second(had_selection):
    flight = RecordedFlight("stand", auto_start=False)
    if had_selection:
        flight.tracker.select_box(Box(0, 0, 1, 1))
    flight.run(3).tracker.select_box(Box(0, 0, 1, 1))
    flight.publish([SelectionNotice(flight.get_messages(TargetEstimate)[-1].stamp_s)])
    assert flight.get_rejection_code(flight.engage()) is ReasonCode.LOW_CONFIDENCE
    assert flight.run(4.3).engage().success


@pytest.mark.slow
def test_the_status_is_debounced_when_the_tracker_misses_frames():
    flight = RecordedFlight("stand").run(3)
    states = itertools.cycle([TrackState.TRACKING] * 5 + [TrackState.OCCLUDED] * 4)
    flight.map_inputs(TargetEstimate, lambda message: replace(message, track_state=next(states)))
    assert {status.state for status in flight.run(10).get_messages(FollowStatus, since_s=3)} == {
        FollowState.HOVERING
    }


@pytest.mark.slow
@for_each_autopilot
def test_the_reason_changes_at_most_once_per_second_behind_a_runner(autopilot):
    statuses = (
        RecordedFlight("run", autopilot=autopilot, policy="always")
        .run()
        .get_messages(FollowStatus, since_s=4)
    )
    changes_s = [new.stamp_s for old, new in itertools.pairwise(statuses) if old.reasons != new.reasons]
    assert len(changes_s) >= 2
    assert min(later - earlier for earlier, later in itertools.pairwise(changes_s)) > 0.99
