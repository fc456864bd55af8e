"""Every safety limit holds on ground truth, even if the controller exits at the worst time."""

import functools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.flights import RecordedFlight, for_each_autopilot

from uav_follow.control.kinematics import KinematicState, Rates
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.safety_limiter import LimiterContext, SafetyLimiter, create_setpoint
from uav_follow.geometry.planar import compute_bearing_rad, normalize_vector
from uav_follow.messages.follow import FollowState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import GroundRange, Setpoint
from uav_follow.sim.limit_checks import find_limit_violations


def get_max_distance_m(flight):
    return max(abs(sample.vehicle.position) for sample in flight.simulator.samples)


@pytest.mark.slow
@for_each_autopilot
def test_the_vehicle_holds_at_the_geofence_and_reports_it(autopilot):
    flight = RecordedFlight("walk", autopilot=autopilot, fence_radius_m=15).run()
    assert 11 < get_max_distance_m(flight) < 15
    assert ReasonCode.GEOFENCE_LIMIT in flight.ground_station_codes


@pytest.mark.slow
@for_each_autopilot
@pytest.mark.parametrize("setup", ["advised", "factory", "unreadable"])
def test_a_controller_exit_at_any_time_leaves_the_vehicle_inside_the_geofence(autopilot, setup):
    for exit_s in (7, 9, 11, 13):
        flight = RecordedFlight(
            "run",
            autopilot=autopilot,
            autopilot_setup=setup,
            fence_radius_m=25,
            fault="controller_death",
            fault_at_s=exit_s,
            fault_for_s=99,
        ).run(exit_s + 11)
        assert 3 < get_max_distance_m(flight) < 25
        assert flight.speed_mps < 0.4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("autopilot", "setup", "changes", "expected_text"),
    [
        ("ardupilot", "factory", {}, "GUID_TIMEOUT is 3 s"),
        ("ardupilot", "unreadable", {}, "GUID_TIMEOUT has not been read"),
        ("px4", "unreadable", {}, "COM_OF_LOSS_T has not been read"),
        ("px4", "advised", {"COM_OF_LOSS_T": 5.0}, "COM_OF_LOSS_T is 5 s"),
        ("px4", "advised", {"COM_OBL_RC_ACT": 1.0}, "COM_OBL_RC_ACT is 1"),
    ],
)
def test_the_speed_is_capped_until_the_failsafe_parameters_are_verified(
    autopilot, setup, changes, expected_text
):
    flight = RecordedFlight(
        "run", autopilot=autopilot, autopilot_setup=setup, camera_pitch_deg=90, height_m=40
    )
    flight.simulator.autopilot.parameters |= changes
    assert max(flight.run(9).get_commanded_speeds_mps()) == pytest.approx(2.5)
    assert expected_text in dict(flight.status.reasons)[ReasonCode.SPEED_CAPPED]
    assert expected_text in flight.ground_station_text


@pytest.mark.slow
def test_the_speed_cap_is_removed_when_the_timeout_is_corrected_in_flight():
    flight = RecordedFlight("stand", autopilot="ardupilot", autopilot_setup="factory").run(3)
    flight.simulator.autopilot.parameters["GUID_TIMEOUT"] = 1.0
    assert ReasonCode.SPEED_CAPPED not in flight.run(14).status.reason_codes


@pytest.mark.slow
@for_each_autopilot
def test_reversing_ends_within_max_retreat_m_then_the_vehicle_holds_yaws_and_warns(autopilot):
    flight = RecordedFlight("toward", autopilot=autopilot, policy="always").run()
    assert 8 < max(abs(sample.vehicle.position) for sample in flight.simulator.samples[:220]) < 10
    assert max(flight.get_commanded_speeds_mps(until_s=20)) <= 2 + 1e-9
    assert ReasonCode.RETREAT_DISTANCE_LIMIT in flight.ground_station_codes
    assert abs(flight.vehicle.yaw_rad) > 2.8
    assert flight.compute_metrics().reacquisition_time_s < 0.5


@pytest.mark.slow
def test_min_distance_m_takes_priority_over_the_field_of_view():
    flight = RecordedFlight("walk", min_distance_m=22).run()
    assert (
        min(
            abs(complex(*sample.target_enu[:2]) - sample.vehicle.position)
            for sample in flight.simulator.samples[150:]
        )
        > 22
    )
    assert flight.compute_metrics().limit_violations == []


@pytest.mark.slow
@pytest.mark.parametrize(("slope", "height_m"), [(0.1, 15), (0.3, 15), (0.3, 10)])
def test_the_vehicle_climbs_with_the_ground_and_never_descends(slope, height_m):
    flight = RecordedFlight("slope", slope=slope, height_m=height_m).run(70)
    metrics = flight.compute_metrics()
    assert metrics.min_ground_clearance_m > max(8, height_m - 4)
    assert metrics.in_view_fraction > 0.99
    assert (
        np.diff([setpoint.position_enu[2] for setpoint in flight.get_messages(Setpoint, since_s=1.5)]) >= 0
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize(("slope", "build"), [(0.1, "adult"), (0.3, "adult"), (0.3, "child")])
def test_a_downward_camera_without_parallax_keeps_the_clearance_over_rising_ground(slope, build):
    flight = RecordedFlight("slope", seed=1, slope=slope, build=build, camera_pitch_deg=90).run(50)
    assert flight.compute_metrics().min_ground_clearance_m > 8
    assert flight.vehicle.position.real > 60


@pytest.mark.slow
@for_each_autopilot
@pytest.mark.parametrize("policy", ["gated", "always"])
@pytest.mark.parametrize("seed", [1, 5])
def test_a_runner_who_reverses_causes_no_limit_violation(autopilot, policy, seed):
    flight = RecordedFlight("uturn", seed=seed, autopilot=autopilot, policy=policy).run(22)
    assert max(flight.get_commanded_speeds_mps()) > 4
    assert flight.compute_metrics().min_target_distance_m < 5
    assert flight.compute_metrics().limit_violations == []


@pytest.mark.slow
@pytest.mark.parametrize("mount", ["stabilised", "fixed", "gimbal", "north_locked"])
def test_the_simulated_camera_is_mounted_as_configured(mount):
    placement = {"camera_yaw_deg": 90, "camera_roll_deg": 180, "camera_forward_m": 1.5}
    metrics = RecordedFlight("walk", mount=mount, policy="always", **placement).run(15).compute_metrics()
    assert np.median(metrics.errors_m) < 1
    assert (metrics.in_view_fraction, metrics.limit_violations) == (1, [])


@pytest.mark.slow
@for_each_autopilot
def test_the_true_speed_stays_near_the_commanded_speed(autopilot):
    flight = RecordedFlight("run", autopilot=autopilot).run()
    assert (
        max(abs(sample.vehicle.velocity) for sample in flight.simulator.samples)
        < max(flight.get_commanded_speeds_mps()) + 0.7
    )


@pytest.mark.slow
def test_terrain_that_rises_toward_the_maximum_altitude_stops_the_vehicle():
    flight = RecordedFlight("slope", slope=0.3, ceiling_m=19).run(60)
    assert flight.compute_metrics().limit_violations == []
    assert ReasonCode.CLEARANCE_LIMIT in flight.ground_station_codes
    assert flight.speed_mps < 0.4


def test_ground_clearance_is_measured_from_home_and_not_from_z_zero():
    seeds = (
        seed for seed in range(20) if RecordedFlight("stand", seed=seed).simulator.autopilot.home.z_m > 2.5
    )
    flight = RecordedFlight("stand", seed=next(seeds), height_m=7, camera_pitch_deg=25).run(3)
    assert flight.simulator.autopilot.estimate.z_m > 9
    assert flight.status.reason_code is ReasonCode.BELOW_FLOOR


def test_ground_clearance_ignores_a_home_altitude_that_px4_lowers_in_flight():
    flight = RecordedFlight("stand", height_m=7, camera_pitch_deg=25).run(1)
    autopilot = flight.simulator.autopilot
    autopilot.home = autopilot.home._replace(z_m=autopilot.home.z_m - 2)
    assert flight.get_rejection_code(flight.run(6).engage()) is ReasonCode.BELOW_FLOOR


@pytest.mark.slow
def test_a_roof_under_the_rangefinder_causes_a_climb():
    flight = RecordedFlight("stand", rangefinder=True).run(3)
    flight.map_inputs(GroundRange, lambda message: replace(message, range_m=message.range_m - 10))
    assert flight.run(15).vehicle.z_m - 10 == pytest.approx(10, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("range_m", [0.0, 40.0, math.inf])
def test_a_rangefinder_without_an_echo_changes_nothing(range_m):
    flight = RecordedFlight("walk", rangefinder=True)
    flight.replace_inputs(GroundRange, range_m=range_m)
    assert flight.run(14).status.reason_codes == (ReasonCode.FOLLOWING,)
    assert flight.compute_metrics().climb_m == 0


@pytest.mark.slow
def test_a_rangefinder_timeout_stops_the_vehicle():
    flight = RecordedFlight("walk", rangefinder=True).run(12)
    flight.drop_inputs(GroundRange)
    assert flight.run(16).status.reason_codes == (ReasonCode.RANGEFINDER_FAILED,)
    assert flight.status.state is FollowState.HOLDING


def write_elevation_model(path, rises_m):
    """Write a GeoTIFF with one of `rises_m` every 2 m eastward, from 20 m west of the emulator's home."""
    rasterio = pytest.importorskip("rasterio")
    projection = "+proj=tmerc +lat_0=47.3977 +lon_0=8.5456 +datum=WGS84 +units=m"
    heights_m = np.tile(440 + np.asarray(rises_m, "float32"), (100, 1))
    transform = rasterio.Affine(2, 0, -20, 0, -2, 100)
    with rasterio.open(path, "w", "GTiff", len(rises_m), 100, 1, projection, transform, "float32") as raster:
        raster.write(heights_m, 1)
    return str(path)


@pytest.mark.slow
def test_the_vehicle_clears_a_ridge_that_is_only_in_the_elevation_model(tmp_path):
    model = write_elevation_model(tmp_path / "ridge.tif", [0] * 13 + [8] * 2 + [0] * 60)
    flight = RecordedFlight("walk", elevation_model=model)
    heights_m = [
        sample.vehicle.z_m
        for sample in flight.run(30).simulator.samples
        if 7 < sample.vehicle.position.real < 9
    ]
    assert min(heights_m) > 8 + 8


@pytest.mark.slow
def test_the_vehicle_stops_before_the_edge_of_the_elevation_model(tmp_path):
    flight = RecordedFlight(
        "walk", elevation_model=write_elevation_model(tmp_path / "small.tif", [0] * 20)
    ).run()
    assert 5 < flight.vehicle.position.real < 20
    assert ReasonCode.OFF_ELEVATION_MODEL in flight.reported_codes


@pytest.mark.slow
@given(
    commands=st.lists(
        st.complex_numbers(allow_nan=True, allow_infinity=False, max_magnitude=None), min_size=1, max_size=5
    ),
    climb_mps=st.floats(-9, 9),
    coast_s=st.floats(0.1, 5),
    person=st.complex_numbers(min_magnitude=7, max_magnitude=40),
)
@example(commands=[complex(1.7e308, 1.7e308)], climb_mps=0, coast_s=1, person=7 + 0j)
def test_the_vehicle_can_stop_inside_the_limits_for_any_command(commands, climb_mps, coast_s, person):
    parameters, limiter, reference = (
        ControllerParameters(fence_radius_m=30),
        SafetyLimiter(),
        KinematicState(0j, 15.0, 0.0),
    )
    for command in commands:
        for _ in range(80):
            axis = normalize_vector(person - reference.position)
            context = LimiterContext(
                reference, (0j,), 20.0, None, coast_s, True, person, 0j, 0.0, 0.0, True, 0.1, axis, True
            )
            reference = limiter.advance_reference(
                reference, Rates(command, climb_mps, 9.0), context, 0.05, parameters
            )
            velocity = reference.rates.velocity
            path = [
                reference.position + velocity * (coast_s + abs(velocity) / 4) * step / 8 for step in range(9)
            ]
            assert max(map(abs, path)) < 30
            assert min(abs(position - person) for position in path) > 5
            assert 15 <= reference.z_m + reference.rates.climb_mps * coast_s < 20


def test_a_subnormal_bearing_is_zero():
    assert (compute_bearing_rad(complex(7, 5e-324)), compute_bearing_rad(-2j)) == (0, -math.pi / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("autopilot", "seed", "policy"),
    [("px4", 20, "always"), ("ardupilot", 35, "gated"), ("ardupilot", 85, "always")],
)
def test_intermittent_tracking_violates_no_limit(autopilot, seed, policy):
    blinking = {"fault": "blinking_tracker", "fault_at_s": 5, "fault_for_s": 30}
    flight = RecordedFlight("run", autopilot=autopilot, seed=seed, policy=policy, **blinking).run(18)
    assert max(flight.get_commanded_speeds_mps()) > 2
    assert flight.compute_metrics().limit_violations == []


@pytest.mark.slow
def test_position_feedback_at_full_speed_does_not_exceed_the_speed_limit():
    reset = {"fault": "estimator_reset", "fault_at_s": 13.47, "fault_for_s": 1.12}
    flight = RecordedFlight("run", seed=980, policy="always", height_m=30, camera_pitch_deg=90, **reset).run(
        27
    )
    assert 7 < max(abs(sample.vehicle.velocity) for sample in flight.simulator.samples) < 8.3


@pytest.mark.parametrize("fault", ["frozen_camera", "silent_camera"])
def test_a_camera_failure_at_full_acceleration_stops_px4_immediately(fault):
    flight = RecordedFlight("run", seed=4, policy="always", fault=fault, fault_at_s=5.4, fault_for_s=30).run(
        12
    )
    assert max(flight.get_commanded_speeds_mps(until_s=5.4)) > 2.5
    assert not any(flight.get_commanded_speeds_mps(since_s=6.1))
    assert flight.compute_metrics().limit_violations == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["frozen_camera", "silent_camera"])
@pytest.mark.parametrize("fault_at_s", [4, 4.5, 5, 5.5])
def test_a_camera_failure_while_ardupilot_accelerates_violates_no_limit(fault, fault_at_s):
    failure = {"fault": fault, "fault_at_s": fault_at_s, "fault_for_s": 30}
    flight = RecordedFlight("run", seed=37, autopilot="ardupilot", policy="always", **failure).run(12)
    assert max(flight.get_commanded_speeds_mps()) > 1.5
    assert flight.compute_metrics().limit_violations == []


def test_acceleration_ends_before_the_estimate_times_out():
    timeout = {"fault": "silent_camera", "fault_at_s": 5, "fault_for_s": 30}
    flight = RecordedFlight("run", seed=37, autopilot="ardupilot", policy="always", **timeout).run(8)
    before_mps = flight.get_commanded_speeds_mps(until_s=5.3)
    assert before_mps[-1] > before_mps[-12] + 0.2
    assert max(flight.get_commanded_speeds_mps(since_s=5.3)) <= before_mps[-1] + 1e-6


@pytest.mark.slow
def test_clearance_is_kept_over_rising_ground_while_the_pose_is_late():
    late = {"fault": "late_pose", "fault_at_s": 6.46, "fault_for_s": 3.5}
    aircraft = {"autopilot": "ardupilot", "policy": "always", "height_m": 11}
    flight = RecordedFlight("slope", seed=2307, slope=0.3, **aircraft, **late).run(25)
    assert flight.vehicle.position.real > 25
    assert flight.compute_metrics().min_ground_clearance_m > 10


def test_the_reference_speed_leads_a_slow_vehicle_by_a_bounded_amount():
    limiter, reference, vehicle = (
        SafetyLimiter(),
        KinematicState(0j, 15.0, 0.0),
        KinematicState(0j, 15.0, 0.0, Rates(1 + 0j)),
    )
    context = LimiterContext(
        vehicle, (0j,), 50.0, None, 1.0, True, 90 + 0j, 0j, 0.0, 0.0, True, 0.1, 1 + 0j, True
    )
    for _ in range(60):
        reference = limiter.advance_reference(reference, Rates(6 + 0j), context, 0.05, ControllerParameters())
    assert reference.rates.velocity == pytest.approx(2.0)


def test_a_non_finite_reference_produces_no_setpoint():
    for reference in (KinematicState(complex(math.nan, 0), 15.0, 0.0), KinematicState(0j, 15.0, math.inf)):
        assert create_setpoint(reference, 0.0, ControllerParameters(), has_position=True) is None


@functools.cache
def record_flight(scenario):
    return RecordedFlight(scenario).run(20).flight_log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "tighter_limits", "violation"),
    [
        ("run", {"fence_radius_m": 30}, "geofence"),
        ("run", {"floor_m": 16}, "floor"),
        ("run", {"ceiling_m": 14}, "ceiling"),
        ("run", {"max_speed_mps": 3}, "speed"),
        ("run", {"max_yaw_rate_dps": 5}, "yaw rate"),
        ("run", {"max_acceleration_mps2": 0.5}, "acceleration"),
        ("run", {"min_distance_m": 30}, "distance"),
        ("toward", {"max_retreat_m": 2}, "retreat distance"),
        ("toward", {"retreat_speed_mps": 0.2}, "retreat speed"),
        ("occlusion", {"max_coast_m": 1}, "prediction-only distance"),
    ],
)
def test_the_limit_check_detects_each_violation(scenario, tighter_limits, violation):
    record = record_flight(scenario)
    assert find_limit_violations(record, ControllerParameters()) == []
    assert any(
        line.startswith(violation)
        for line in find_limit_violations(record, ControllerParameters(**tighter_limits))
    )
