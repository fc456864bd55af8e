"""The controller's response to an occluded or lost target and to faulty inputs."""

from dataclasses import replace

import numpy as np
import pytest
from support.flights import VELOCITY_YAW_MASK, RecordedFlight, for_each_autopilot

from uav_follow.benchmarks.flight import draw_flight_values, run_fault_flight
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import Setpoint
from uav_follow.sim.parameters import FAULT_NAMES

pytestmark = pytest.mark.slow

# In order: a camera freeze during acceleration; drift while reversing; continued manual flight; drift above a
# passing target; and a U-turn while the autopilot coasts.
REGRESSION_FLIGHTS = (
    "scenario=run seed=364 autopilot=ardupilot fence_radius_m=50 ceiling_m=18 "
    "fault=frozen_camera fault_at_s=7.54 fault_for_s=21.49",
    "scenario=uturn seed=370 autopilot=ardupilot policy=always fence_radius_m=20 "
    "fault=tracker_jump fault_at_s=15.82 fault_for_s=5.84",
    "scenario=uturn seed=100036 height_m=20 camera_pitch_deg=90 fence_radius_m=20 ceiling_m=23 "
    "fault=stick fault_at_s=13.72 fault_for_s=3.81",
    "scenario=toward seed=100306 autopilot=ardupilot policy=always rangefinder=true fence_radius_m=20 "
    "ceiling_m=18 fault=silent_rangefinder fault_at_s=6.85 fault_for_s=0.27",
    "scenario=uturn seed=200633 autopilot=ardupilot autopilot_setup=unreadable policy=always "
    "fence_radius_m=30 ceiling_m=18 fault=controller_death fault_at_s=11.06 fault_for_s=0.33",
)


def create_cruising_flight(**values):
    """Return a flight at cruise behind a walking target, without an operator to confirm re-acquisitions."""
    flight = RecordedFlight("walk", **values).run(15)
    flight.pilot.handle_timer = list
    assert flight.speed_mps > 1
    return flight


def fly_with_track_state(flight, state, duration_s):
    flight.replace_inputs(TargetEstimate, track_state=state).run(flight.simulator.time_s + duration_s)
    return flight.restore_inputs()


@for_each_autopilot
def test_an_occluded_target_is_followed_at_reduced_speed_within_the_coast_limits(autopilot):
    flight = create_cruising_flight(autopilot=autopilot)
    start, speed_mps = flight.vehicle.position, flight.get_commanded_speeds_mps()[-1]
    assert fly_with_track_state(flight, TrackState.OCCLUDED, 2).status.state is FollowState.COASTING
    assert 0.5 < flight.get_commanded_speeds_mps()[-1] < 0.9 * speed_mps
    assert fly_with_track_state(flight, TrackState.OCCLUDED, 5).status.state is FollowState.HOLDING
    assert not any(flight.get_commanded_speeds_mps(since_s=20.2))
    assert 3 < abs(flight.vehicle.position - start) < 5


def test_a_target_reacquired_near_its_prediction_needs_no_confirmation():
    metrics = RecordedFlight("occlusion").run().compute_metrics()
    assert (metrics.confirmation_count, metrics.in_view_fraction, metrics.limit_violations) == (0, 1, [])
    assert metrics.commanded_path_m > 25


@pytest.mark.parametrize(
    ("scenario", "values", "min_climb_m", "max_climb_m"),
    [("walk", {}, 1.5, 2), ("walk", {"look_out_climb_m": 0}, 0, 0), ("stand", {}, 0, 0)],
)
def test_only_an_occluded_receding_target_causes_a_climb_and_climbs_do_not_accumulate(
    scenario, values, min_climb_m, max_climb_m
):
    flight = RecordedFlight(scenario, **values).run(12)
    for _ in range(2):
        fly_with_track_state(flight, TrackState.OCCLUDED, 4).run(flight.simulator.time_s + 3)
    assert min_climb_m <= flight.compute_metrics().climb_m <= max_climb_m + 0.05


@pytest.mark.parametrize("state", [TrackState.AMBIGUOUS, TrackState.LOST])
def test_an_ambiguous_or_lost_target_causes_a_hold(state):
    flight = fly_with_track_state(create_cruising_flight(), state, 3)
    assert flight.status.state is FollowState.HOLDING
    assert not any(flight.get_commanded_speeds_mps(since_s=16.2))


@pytest.mark.parametrize(
    ("episodes", "code"),
    [
        ([(TrackState.OCCLUDED, 2), (TrackState.AMBIGUOUS, 0.1)], ReasonCode.DISTRACTOR_NEAR),
        ([(TrackState.AMBIGUOUS, 1)], ReasonCode.DISTRACTOR_NEAR),
        ([(TrackState.LOST, 10.5)], ReasonCode.LONG_ABSENCE),
    ],
)
def test_reacquisition_after_a_distractor_or_a_long_absence_needs_confirmation(episodes, code):
    flight = create_cruising_flight(fov_deg=90, policy="always")
    for episode in episodes:
        fly_with_track_state(flight, *episode)
    reacquired_s = flight.simulator.time_s
    flight.run(reacquired_s + 1.5)
    assert code in flight.status.reason_codes
    assert (flight.status.needs_confirmation, flight.status.ready) == (True, True)
    assert not any(flight.get_commanded_speeds_mps(since_s=reacquired_s + 0.8))
    assert flight.engage().message == "confirmed"
    assert flight.run(reacquired_s + 3).status.state is FollowState.MOVING


def test_a_discontinuity_in_the_target_position_causes_a_hold():
    flight = create_cruising_flight()
    flight.map_inputs(
        TargetEstimate,
        lambda message: replace(message, position_enu=message.position_enu + np.array([0, 6, 0])),
    )
    assert flight.run(18).status.reason_code is ReasonCode.PREDICTION_MISMATCH
    assert flight.speed_mps < 0.5


def test_a_revised_ground_height_is_not_a_prediction_mismatch():
    def raise_ground(message):
        to_camera_enu = message.camera_pose.position - message.position_enu
        return replace(message, position_enu=message.position_enu + 0.2 * to_camera_enu)

    flight = create_cruising_flight()
    flight.map_inputs(TargetEstimate, raise_ground)
    assert ReasonCode.PREDICTION_MISMATCH not in flight.run(17).reported_codes


@for_each_autopilot
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("silent_camera", ReasonCode.ESTIMATE_STALE),
        ("missing_pose", ReasonCode.POSE_STALE),
        ("nan_pose", ReasonCode.POSE_STALE),
        ("silent_gimbal", ReasonCode.GIMBAL_FAILED),
    ],
)
def test_a_stale_input_causes_a_hold_until_it_recovers(autopilot, fault, code):
    flight = create_cruising_flight(
        autopilot=autopilot, mount="gimbal", fault=fault, fault_at_s=15.1, fault_for_s=2.5
    ).run(17.5)
    assert flight.status.state is FollowState.HOLDING
    assert code in flight.status.reason_codes
    assert flight.get_commanded_speeds_mps()[-1] == 0
    assert flight.run(22).status.reason_code is ReasonCode.FOLLOWING
    assert len(flight.status.reasons) == 1


def test_without_a_pose_only_zero_velocity_is_commanded():
    flight = create_cruising_flight(fault="missing_pose", fault_at_s=15.1, fault_for_s=2).run(17)
    assert {
        (setpoint.type_mask, *setpoint.velocity_enu)
        for setpoint in flight.get_messages(Setpoint, since_s=15.7)
    } == {(VELOCITY_YAW_MASK, 0, 0, 0)}


@pytest.mark.parametrize("fault", ["frozen_camera", "black_camera"])
def test_a_frozen_or_black_image_stops_the_vehicle_with_the_real_tracker(fault):
    flight = RecordedFlight(
        "walk",
        tracker="follow",
        policy="always",
        width=640,
        height=360,
        fault=fault,
        fault_at_s=8,
        fault_for_s=99,
    )
    start = flight.run(8).vehicle.position
    assert flight.speed_mps > 1
    assert flight.run(15).status.state is FollowState.HOLDING
    assert abs(flight.vehicle.position - start) < 5


@for_each_autopilot
@pytest.mark.parametrize("seed", range(4))
def test_an_estimator_reset_does_not_move_a_hovering_vehicle(autopilot, seed):
    flight = RecordedFlight(
        "stand", autopilot=autopilot, seed=seed, fault="estimator_reset", fault_at_s=5
    ).run(12)
    assert (
        np.linalg.norm(flight.simulator.samples[-1].origin_enu - flight.simulator.samples[0].origin_enu) > 1
    )
    assert max(abs(sample.vehicle.position) for sample in flight.simulator.samples) < 0.7
    assert min(sample.vehicle.z_m for sample in flight.simulator.samples) > 14
    assert flight.status.engaged
    assert ReasonCode.ESTIMATOR_RESET in flight.ground_station_codes


@for_each_autopilot
def test_an_estimator_reset_does_not_move_a_disengaged_vehicle(autopilot):
    flight = create_cruising_flight(autopilot=autopilot, fault="estimator_reset", fault_at_s=22)
    flight.disengage()
    rest_position = flight.run(21).vehicle.position
    assert abs(flight.run(30).vehicle.position - rest_position) < 0.7


@pytest.mark.parametrize("seed", range(4))
def test_a_stamp_step_does_not_interrupt_following_and_a_large_one_warns(seed):
    flight = create_cruising_flight(seed=seed, fault="stamp_step", fault_at_s=15.1, fault_for_s=99).run(25)
    assert flight.status.state is FollowState.MOVING
    assert not {ReasonCode.ESTIMATOR_RESET, ReasonCode.CLOCK_JUMP} & flight.reported_codes
    is_large = abs(flight.simulator.mavros.stamp_error_s) > 0.5
    assert (ReasonCode.CLOCK_MISMATCH in flight.status.reason_codes) == is_large


def test_an_undisturbed_flight_raises_no_false_alarm():
    statuses = RecordedFlight("run", gust_mps=2.5, mount="gimbal").run().get_messages(FollowStatus, since_s=2)
    assert {status.state for status in statuses} == {FollowState.HOVERING, FollowState.MOVING}


@pytest.mark.parametrize("seed", range(len(FAULT_NAMES)))
def test_no_fault_violates_a_limit(seed):
    coverage_tags, violations = run_fault_flight(draw_flight_values(seed))
    assert "engaged" in coverage_tags
    assert violations == []


@pytest.mark.parametrize("assignments", REGRESSION_FLIGHTS)
def test_a_flight_that_once_violated_a_limit_violates_none(assignments):
    values = dict(assignment.split("=") for assignment in assignments.split())
    coverage_tags, violations = run_fault_flight(
        {"tracker": "synthetic", "fps": 10, "duration_s": 30, **values}
    )
    assert "engaged" in coverage_tags
    assert violations == []
