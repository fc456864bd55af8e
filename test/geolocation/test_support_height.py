"""The effect of depth measurements on the geolocator and on closed-loop flight."""

import math
from functools import cache, partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.geolocation import GeolocatorHarness, create_camera_pose, project_person_box

from uav_follow.benchmarks.depth import FLIGHTS, DepthStageRunner, measure_position_errors
from uav_follow.geometry.pose import Pose
from uav_follow.messages.depth import DepthFit
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.picture import TrackState
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters
from uav_follow.sim.synthetic_perception import FAILURE_MODES, NOMINAL_MODE, DepthNetworkEmulator

VEHICLE_POSE = Pose.from_euler((0, 0, 15))
BOX = project_person_box(np.array([15.0, 0.0, 0.0]), create_camera_pose((0, 0, 15)))


def run_flights(name, output_types):
    return measure_position_errors(
        FLIGHTS[name],
        [(output_type, partial(DepthNetworkEmulator, output_type)) for output_type in output_types],
        range(1),
    )


def run_with_fits(fits, selection=1):
    """Send a (rise, error) fit, or none, every 0.5 s. Return the estimates and the harness."""
    harness, estimates = GeolocatorHarness.start(), []
    for fit in fits:
        estimates.append(harness.send_frames(VEHICLE_POSE, BOX, 0.5))
        if fit:
            harness.send(DepthFit(harness.now_s, "", 1.0, selection, *fit))
    return estimates, harness


@cache
def run_without_fits():
    return run_with_fits([None] * 8)[0]


@pytest.mark.parametrize("name", ["standing on 2 m", "loitering on 2 m"])
@pytest.mark.slow
def test_depth_halves_error_on_platform(name):
    errors = run_flights(name, [NOMINAL_MODE])[NOMINAL_MODE]
    assert np.mean(errors.with_depth) < 0.5 * min(np.mean(errors.flat_ground), np.mean(errors.without_depth))
    assert min(errors.bound_changes) >= 0


@pytest.mark.parametrize(
    ("name", "output_types"),
    [("walk", (NOMINAL_MODE, *FAILURE_MODES)), ("dense crowd", [NOMINAL_MODE]), ("slope", [NOMINAL_MODE])],
)
@pytest.mark.slow
def test_depth_adds_under_5_percent_error_without_platform(name, output_types):
    for errors in run_flights(name, output_types).values():
        assert np.mean(errors.with_depth) < 1.05 * np.mean(errors.without_depth)


@pytest.mark.slow
def test_platform_detection_violates_no_limit_and_needs_no_confirmation():
    values = {"scenario": "stand", "platform_m": 3, "tracker": "synthetic", "fps": 10, "duration_s": 12}
    flight = ClosedLoopFlight(FlightParameters.from_values(values))
    depth = DepthStageRunner(
        flight, DepthNetworkEmulator(NOMINAL_MODE, flight.simulator.world, flight.simulator.camera, 0)
    )
    flight.observers.append(
        lambda m: isinstance(m, TargetEstimate) and flight.publish(depth.handle_estimate(m))
    )
    last = [row for row in flight.run().flight_log.build_rows() if row.estimate][-1]
    assert last.estimate.position_enu[2] - last.sample.origin_enu[2] == pytest.approx(3, abs=1)
    assert last.status.engaged
    assert not any(status.needs_confirmation for _, status in flight.flight_log.statuses)
    assert flight.compute_metrics().limit_violations == []


@settings(max_examples=25)
@given(st.floats(-0.5, 0.5) | st.floats(), st.floats(0, 0.05) | st.floats(), st.integers(0, 99))
@pytest.mark.slow
def test_depth_never_increases_range_or_lowers_ground(rise_fraction, error, seed):
    rise_fractions = rise_fraction + 0.01 * np.random.default_rng(seed).standard_normal(8)
    estimates = run_with_fits([(float(rise_fraction), error) for rise_fraction in rise_fractions])[0]
    for corrected, uncorrected in zip(estimates, run_without_fits(), strict=True):
        assert corrected.highest_ground_m >= uncorrected.highest_ground_m
        assert (
            corrected.position_enu[2]
            >= uncorrected.position_enu[2]
            == pytest.approx(corrected.level_ground_m, abs=1e-6)
        )
        assert corrected.position_enu[0] <= uncorrected.position_enu[0]
        assert np.isfinite(corrected.covariance).all()


@pytest.mark.slow
def test_inconsistent_fits_are_ignored():
    rise_fractions = np.random.default_rng(0).uniform(-0.5, 0.5, 100)
    assert (
        max(
            estimate.position_enu[2]
            for estimate in run_with_fits([(rise_fraction, 0.005) for rise_fraction in rise_fractions])[0]
        )
        < 0.1
    )


def test_fit_is_weighted_by_variance():
    precise, imprecise = (
        run_with_fits([(2 / 15, error)] * 10)[0][-1].position_enu[2] for error in (0.015, 0.08)
    )
    assert (precise, imprecise) == pytest.approx((2, 0), abs=0.1)


@pytest.mark.slow
def test_correction_resets_on_depth_timeout_or_new_selection():
    steady = [(2 / 15, 0.015)] * 10
    assert run_with_fits(steady + [None] * 20)[0][-1].position_enu[2] == pytest.approx(0, abs=0.1)
    assert run_with_fits(steady)[1].send_frame(VEHICLE_POSE, BOX, selection=2).position_enu[
        2
    ] == pytest.approx(0, abs=0.1)
    assert run_with_fits(steady, selection=7)[0][-1].position_enu[2] == pytest.approx(0, abs=0.1)


def test_idle_estimate_has_camera_pose_and_ground_height():
    estimate = GeolocatorHarness.start(home_z_m=-3.0).send_frame(VEHICLE_POSE, None, TrackState.IDLE)
    assert estimate.camera_pose.rotation == pytest.approx(create_camera_pose((0, 0, 15)).rotation)
    assert estimate.level_ground_m == -3.0
    assert math.isnan(
        GeolocatorHarness.start(home_z_m=None).send_frame(VEHICLE_POSE, None, TrackState.IDLE).level_ground_m
    )
