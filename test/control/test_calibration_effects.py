"""What the controller takes from the in-flight calibration, and what that must not relax."""

from dataclasses import replace

import numpy as np
import pytest
from support.flights import RecordedFlight

from uav_follow.benchmarks.calibration import CASES
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.target_monitor import TargetMonitor
from uav_follow.messages.estimate import Calibration, TargetEstimate
from uav_follow.messages.reasons import ReasonCode

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("case", ["pitch+15", "fov+30", "late0.5"])
def test_runner_is_followed_with_wrong_setup_and_status_has_correction(case):
    flight = RecordedFlight("run", synthetic_flow=True, **CASES[case]).run(14)
    metrics = flight.compute_metrics()
    assert (metrics.limit_violations, metrics.confirmation_count) == ([], 0)
    assert metrics.in_view_fraction > 0.95
    assert metrics.climb_m < 1
    assert np.median(metrics.errors_m[-30:]) < 1
    assert ReasonCode.CALIBRATION_CORRECTED in flight.status.reason_codes


def test_steered_gimbal_with_pitch_error_centers_target():
    flight = RecordedFlight(
        "run", mount="gimbal", steer_gimbal=True, synthetic_flow=True, mount_pitch_error_deg=-14
    ).run(16)
    assert ReasonCode.GIMBAL_UNAVAILABLE not in flight.status.reason_codes
    assert flight.simulator.samples[-1].view.box.center[1] == pytest.approx(360, abs=60)


def test_ground_below_home_does_not_lower_floor():
    flight = RecordedFlight("stand", home_height_m=35, height_m=40, synthetic_flow=True).run(4)
    assert flight.get_messages(TargetEstimate)[-1].valid
    assert flight.get_rejection_code(flight.engage()) is ReasonCode.BELOW_FLOOR


def test_correction_that_increases_range_does_not_shorten_min_distance():
    """The vehicle is 9 m above home, so the configured geometry gives a third of the true range."""
    flight = RecordedFlight(
        "walk", home_height_m=18, height_m=27, synthetic_flow=True, policy="always", follow_range_m=8
    ).run(25)
    estimate = flight.get_messages(TargetEstimate)[-1]
    assert estimate.calibration.range_increase_m == pytest.approx(2 / 3 * flight.target_range_m, rel=0.15)
    assert ReasonCode.DISTANCE_LIMIT in flight.reported_codes
    assert flight.target_range_m / 3 > flight.parameters.controller.min_distance_m


@pytest.mark.parametrize(("revision", "expected_code"), [(0j, ReasonCode.PREDICTION_MISMATCH), (6j, None)])
def test_position_step_is_mismatch_despite_wide_ellipse_unless_calibration_caused_it(revision, expected_code):
    estimate = RecordedFlight("stand").run(1).get_messages(TargetEstimate)[-1]
    assert estimate.covariance[0, 0] > 3**2
    stepped = replace(
        estimate,
        position_enu=estimate.position_enu + np.array([0, 6, 0]),
        calibration=Calibration(revision=revision),
    )
    monitor, parameters = TargetMonitor(), ControllerParameters()
    monitor.handle_estimate(estimate, estimate.stamp_s, parameters)
    event = monitor.handle_estimate(stepped, estimate.stamp_s, parameters)
    assert (event and event.code) == expected_code
