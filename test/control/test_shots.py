"""The shots `aim`, `angle` and `orbit`, their parameters in flight, and their predicted paths."""

import cmath
import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest
from support.flights import RecordedFlight

from uav_follow.control.parameters import POLICIES, ControllerParameters
from uav_follow.control.shots import SHOT_CORRIDOR_M, compute_shot_velocity, predict_shot_path
from uav_follow.control.stage import FollowController
from uav_follow.geometry.planar import to_planar
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.reasons import ReasonCode

HALF_FOV_RAD = math.radians(35)


def get_target_to_vehicle(sample):
    return sample.vehicle.position - to_planar(sample.target_enu)


def assert_safe_and_in_view(flight):
    metrics = flight.compute_metrics()
    assert metrics.limit_violations == []
    assert metrics.in_view_fraction == 1.0
    return metrics


@pytest.mark.parametrize(
    ("angle_deg", "expected_side"),
    [(0, -1j), (90, -1), (-90, 1), (180, 1j)],
    ids=["behind", "left", "right", "front"],
)
def test_angle_converges_to_its_side_of_a_target_that_walks_north(angle_deg, expected_side):
    parameters = ControllerParameters(policy="angle", follow_angle_deg=angle_deg)
    offset = cmath.rect(15.0, 0.8)
    for _ in range(300):
        offset += 0.5 * (1.2j - compute_shot_velocity(offset, 1.2j, 1j, 15.0, HALF_FOV_RAD, parameters))
    assert -offset == pytest.approx(15 * expected_side, abs=0.1)


@pytest.mark.parametrize("policy", ["angle", "orbit"])
def test_a_circling_command_is_slow_unless_its_course_is_in_view(policy):
    generator, parameters = random.Random(0), ControllerParameters(policy=policy, orbit_speed_mps=5.0)
    for _ in range(1000):
        offset, velocity = (
            cmath.rect(generator.uniform(0, size), generator.uniform(0, 7)) for size in (60, 8)
        )
        command = compute_shot_velocity(
            offset, velocity, 1j, generator.uniform(6, 40), HALF_FOV_RAD, parameters
        )
        assert abs(command) < 2.0 + 1e-9 or abs(cmath.phase(command / offset)) < HALF_FOV_RAD


@pytest.mark.slow
def test_orbit_circles_along_the_path_that_was_predicted_before_it_started():
    flight = RecordedFlight("stand", duration_s=40, follow_range_m=12, height_m=16, fps=5).run(3)
    estimate = flight.get_messages(TargetEstimate)[-1]
    assert len(predict_shot_path(flight.controller.plan, estimate)) == 0
    path_enu = predict_shot_path(replace(flight.controller.plan, policy="orbit"), estimate)
    assert flight.controller.update_parameters({"policy": "orbit"}).success
    samples = flight.run().simulator.samples
    assert_safe_and_in_view(flight)
    bearings_rad = np.unwrap([cmath.phase(get_target_to_vehicle(sample)) for sample in samples])
    assert bearings_rad[-1] - bearings_rad[0] > math.pi
    path = (path_enu - samples[0].origin_enu) @ (1, 1j, 0)
    assert np.ptp(np.unwrap(np.angle(path - to_planar(samples[0].target_enu)))) > 0.98 * math.tau
    assert max(abs(path - sample.vehicle.position).min() for sample in samples) < SHOT_CORRIDOR_M


@pytest.mark.slow
def test_angle_reaches_the_side_of_a_walker_below_the_blind_speed_limit():
    flight = RecordedFlight("walk", policy="angle", follow_angle_deg=90, autopilot="ardupilot", fps=5).run()
    assert_safe_and_in_view(flight)
    direction = to_planar(flight.simulator.world.get_target_velocity(34.0))
    side = get_target_to_vehicle(flight.simulator.samples[-1]) / direction
    assert math.degrees(cmath.phase(side)) == pytest.approx(90, abs=15)
    assert max(flight.get_commanded_speeds_mps(since_s=10)) < 2.01


@pytest.mark.slow
def test_a_shot_in_front_reverses_up_to_max_shot_retreat_m():
    flight = RecordedFlight("toward", policy="angle", follow_angle_deg=180, max_shot_retreat_m=16, fps=5)
    metrics = flight.run(20).compute_metrics()
    assert metrics.limit_violations == []
    assert 12 < -flight.vehicle.position.real < 16
    assert ReasonCode.RETREAT_DISTANCE_LIMIT in flight.reported_codes


@pytest.mark.slow
def test_orbit_keeps_its_clearance_on_the_uphill_side():
    flight = RecordedFlight("slope", slope=0.3, height_m=11, fps=5).run(20)
    flight.controller.update_parameters({"policy": "angle", "follow_angle_deg": 180})
    assert flight.run(45).compute_metrics().limit_violations == []


@pytest.mark.slow
def test_aim_only_yaws():
    flight = RecordedFlight("walk", policy="aim", camera_pitch_deg=35, fps=5).run(12)
    metrics = assert_safe_and_in_view(flight)
    assert (metrics.commanded_path_m, metrics.climb_m) == (0, 0)
    bearing_rad = cmath.phase(-get_target_to_vehicle(flight.simulator.samples[-1]))
    assert abs(bearing_rad) > 0.15
    assert flight.vehicle.yaw_rad == pytest.approx(bearing_rad, abs=0.05)


@pytest.mark.slow
def test_range_and_height_change_smoothly_in_flight_and_the_vehicle_never_descends():
    flight = RecordedFlight("stand", policy="always", duration_s=25, fps=5).run(3)
    assert flight.controller.update_parameters({"follow_range_m": 21.0, "follow_height_m": 18.0}).success
    flight.run(18)
    assert (flight.target_range_m, flight.vehicle.z_m) == pytest.approx((21, 18), abs=1.0)
    assert max(flight.get_commanded_speeds_mps()) < 1.6
    assert flight.controller.update_parameters({"follow_height_m": 10.0}).success
    assert flight.run(22).vehicle.z_m > 17
    assert_safe_and_in_view(flight)


@pytest.mark.parametrize("values", [{"follow_height_m": 101.0}, {"follow_range_m": 3.0}, {"policy": "dive"}])
def test_a_shot_outside_the_limits_is_rejected(values):
    controller = FollowController(ControllerParameters())
    reply = controller.update_parameters(values)
    assert not reply.success
    assert next(iter(values)) in reply.message
    assert controller.parameters == ControllerParameters()


@pytest.mark.slow
def test_a_camera_that_cannot_face_the_target_does_not_circle():
    flight = RecordedFlight("stand", policy="orbit", camera_pitch_deg=90, height_m=30, fps=5).run(5)
    assert ReasonCode.SHOT_UNAVAILABLE in flight.status.reason_codes
    assert flight.compute_metrics().commanded_path_m == 0
    assert len(predict_shot_path(flight.controller.plan, flight.get_messages(TargetEstimate)[-1])) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "yaw_deg"), list(zip(POLICIES, itertools.cycle((90, -90)), strict=False)))
def test_a_sideways_camera_works_with_every_policy(policy, yaw_deg):
    flight = RecordedFlight("walk", policy=policy, camera_yaw_deg=yaw_deg, follow_angle_deg=60, fps=5)
    metrics = assert_safe_and_in_view(flight.run(9 if policy == "aim" else 14))
    assert np.median(metrics.errors_m) < 1


@pytest.mark.slow
def test_engaging_again_does_not_renew_the_retreat_allowance():
    flight = RecordedFlight("stand", policy="always", follow_range_m=24, max_retreat_m=4, fps=5).run(9)
    flight.disengage()
    assert flight.run(10).engage().success
    assert 1 < -flight.run(16).vehicle.position.real < 4


@pytest.mark.slow
def test_orbit_around_a_runner_brakes_before_its_course_leaves_the_view():
    shot = {"policy": "orbit", "follow_range_m": 8, "orbit_speed_mps": -5, "max_shot_retreat_m": 10}
    gimbal = {"mount": "gimbal", "steer_gimbal": True, "height_m": 11, "slope": 0.1}
    flight = RecordedFlight("run", seed=630077, fps=10, **shot, **gimbal).run(13)
    assert flight.compute_metrics().limit_violations == []
    assert max(flight.get_commanded_speeds_mps(since_s=0)) > 3
