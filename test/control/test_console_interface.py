"""The console heartbeat, live parameters and last known position, in the closed loop without ROS."""

import re

import numpy as np
import pytest
from support.flights import RecordedFlight, for_each_autopilot

from uav_follow.control.status_reporter import STATUS_TEXT_LENGTH
from uav_follow.control.target_monitor import LastKnownPositionCache
from uav_follow.messages.estimate import TargetEstimate, TargetFix
from uav_follow.messages.follow import ConsoleHeartbeat
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import StatusText


def fly_until(until_s, scenario="walk", **values) -> RecordedFlight:
    return RecordedFlight(scenario, **values).run(until_s)


def send_heartbeats_until(flight, until_s):
    while flight.simulator.time_s < until_s:
        flight.run(flight.simulator.time_s + 0.2).publish([ConsoleHeartbeat()])


@pytest.mark.slow
@for_each_autopilot
def test_a_console_heartbeat_timeout_disengages_and_stops_the_vehicle(autopilot):
    flight = fly_until(3, autopilot=autopilot, policy="always")
    assert flight.controller.engage_with_heartbeat(flight.now_s).success
    send_heartbeats_until(flight, 9)
    last_heartbeat_s = flight.simulator.time_s
    assert flight.run(last_heartbeat_s + 2.9).status.engaged
    assert flight.controller.plan.leased
    assert abs(complex(flight.controller.plan.east_mps, flight.controller.plan.north_mps)) > 0.5
    assert not flight.run(last_heartbeat_s + 3.1).status.engaged
    assert flight.status.reason_code is ReasonCode.CONSOLE_TIMEOUT
    send_heartbeats_until(flight, last_heartbeat_s + 7)
    assert not flight.status.engaged
    assert abs(flight.vehicle.velocity) < 0.4


def test_an_engagement_without_a_console_needs_no_heartbeat():
    flight = fly_until(3, scenario="stand")
    flight.controller.engage_with_heartbeat(flight.now_s)
    flight.controller.disengage(flight.now_s)
    assert flight.controller.engage(flight.now_s).success
    assert flight.run(8).status.engaged


def test_a_rejected_request_does_not_start_the_heartbeat_watchdog():
    flight = fly_until(0.5, scenario="stand")
    assert not flight.controller.engage_with_heartbeat(flight.now_s).success
    assert flight.run(7).status.engaged


@pytest.mark.slow
def test_a_new_policy_and_range_apply_without_disengaging():
    flight = fly_until(4, scenario="stand")
    assert flight.controller.update_parameters({"policy": "always", "follow_range_m": 20}).success
    assert flight.target_range_m < 17
    assert flight.run(14).target_range_m == pytest.approx(20, abs=1.5)
    assert flight.status.engaged
    assert flight.compute_metrics().limit_violations == []


@pytest.mark.parametrize(
    ("values", "expected_text"),
    [
        ({"min_distance_m": 7}, "8 m"),
        ({"follow_range_m": float("nan")}, "must be a number"),
        ({"follow_range_m": 500}, "from 0 to 200 m"),
        ({"gate_margin": 0.9}, "from 0.02 to 0.4"),
        ({"fence_radius_m": 9000}, "cannot change in flight"),
    ],
)
def test_an_invalid_parameter_change_is_rejected_atomically(values, expected_text):
    controller = fly_until(0, min_distance_m=8).controller
    before = controller.plan
    reply = controller.update_parameters({"policy": "always", **values})
    assert (reply.success, controller.plan) == (False, before)
    assert expected_text in reply.message


@pytest.mark.slow
def test_the_last_known_position_reaches_the_ground_station_while_disengaged():
    flight = fly_until(
        2, scenario="stand", duration_s=60, fault="silent_camera", fault_at_s=4, fault_for_s=99
    )
    flight.controller.disengage(flight.run(3).now_s)
    flight.run(42)
    texts, fixes = flight.get_messages(StatusText), flight.get_messages(TargetFix)
    matches = [re.fullmatch(r"Follow: seen (\S+),(\S+) \+-(\d+)m (\d+)s ago", text.text) for text in texts]
    numbers = np.array([match.groups() for match in matches if match], float)
    assert numbers[:, 3].tolist() == [5, 15, 25]
    assert numbers[0, :2] == pytest.approx((fixes[-1].latitude_deg, fixes[-1].longitude_deg), abs=1e-5)
    assert numbers[0, 2] == pytest.approx(
        2.448 * np.linalg.eigvalsh(fixes[-1].covariance_enu[:2, :2]).max() ** 0.5, abs=0.6
    )


@pytest.mark.parametrize("fix_first", [False, True])
def test_the_longest_coordinates_fit_one_status_text(fix_first):
    estimates = fly_until(2.2).get_messages(TargetEstimate)
    messages = [estimates[-1], TargetFix(estimates[-1].stamp_s, -54.812345, -168.312345, 0.0, np.eye(3))]
    cache = LastKnownPositionCache()
    for message in messages[::-1] if fix_first else messages:
        cache.handle_message(message, 0.0)
    text = cache.poll_loss_text(25.0)
    assert "-54.8123" in text
    assert len(f"Follow: {text}") <= STATUS_TEXT_LENGTH


def test_paused_pedestrians_resume_from_their_paused_position():
    flight = fly_until(0, auto_start=False)
    flight.simulator.is_crowd_paused = True
    start_enu = flight.run(12).simulator.samples[-1].target_enu
    assert start_enu == pytest.approx(flight.simulator.world.get_target_position(2.0))
    flight.simulator.is_crowd_paused = False
    assert flight.run(17).simulator.samples[-1].target_enu == pytest.approx(
        flight.simulator.world.get_target_position(7.0), abs=0.3
    )
