"""The guidance law and the camera footprint, in flights without faults."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.flights import POSITION_VELOCITY_YAW_MASK, VELOCITY_YAW_MASK, RecordedFlight, for_each_autopilot

from uav_follow.control.footprint import compute_footprint
from uav_follow.control.parameters import ControllerParameters
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.planar import to_planar
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose, wrap_angle
from uav_follow.messages.estimate import CameraCoupling, TargetEstimate
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import FRAME_LOCAL_NED, Setpoint

pytestmark = pytest.mark.slow


@for_each_autopilot
@pytest.mark.parametrize(
    "view", [{}, {"mount": "fixed"}, {"height_m": 50}, {"height_m": 30, "camera_pitch_deg": 90}]
)
def test_a_stationary_target_never_changes_the_setpoint(autopilot, view):
    flight = RecordedFlight("stand", autopilot=autopilot, **view).run()
    assert flight.status.state is FollowState.HOVERING
    setpoints = {
        (*setpoint.position_enu, *setpoint.velocity_enu, setpoint.yaw_rad)
        for setpoint in flight.get_messages(Setpoint, since_s=1.1)
    }
    assert len(setpoints) == 1


@for_each_autopilot
def test_a_walking_target_is_followed_smoothly_without_stops_and_stays_in_view(autopilot):
    gated, always = (
        RecordedFlight("walk", autopilot=autopilot, policy=policy).run().compute_metrics()
        for policy in ("gated", "always")
    )
    assert (gated.in_view_fraction, gated.stop_count, gated.limit_violations) == (1, 0, [])
    assert 20 < gated.commanded_path_m < always.commanded_path_m
    assert gated.squared_acceleration < 1.25 * always.squared_acceleration


def test_the_gated_policy_flies_little_for_a_loitering_target():
    gated, always = (
        RecordedFlight("loiter", policy=policy).run().compute_metrics() for policy in ("gated", "always")
    )
    assert gated.commanded_path_m <= 0.1 * always.commanded_path_m
    assert gated.in_view_fraction == 1


@pytest.mark.parametrize(
    "view",
    [{}, {"mount": "gimbal"}, {"camera_delay_s": 0.3}, {"mount": "fixed", "fov_deg": 110}],
    ids=str,
)
def test_a_runner_stays_in_view(view):
    metrics = RecordedFlight("run", autopilot="ardupilot", **view).run().compute_metrics()
    assert metrics.in_view_fraction > 0.95
    assert metrics.limit_violations == []


def test_a_body_fixed_wide_angle_camera_causes_no_pitch_oscillation():
    samples = (
        RecordedFlight("run", seed=103, autopilot="ardupilot", mount="fixed", fov_deg=110)
        .run(18)
        .simulator.samples
    )
    assert np.std([math.degrees(sample.vehicle.pitch_rad) for sample in samples[100:]]) < 6
    assert all(sample.view.in_view for sample in samples)


@for_each_autopilot
def test_setpoints_start_at_the_vehicle_and_form_a_continuous_path_with_velocity_and_yaw(autopilot):
    flight = RecordedFlight("run", autopilot=autopilot, policy="always", max_yaw_rate_dps=20).run(20)
    setpoints = flight.get_messages(Setpoint, since_s=1.1)
    assert {(setpoint.coordinate_frame, setpoint.type_mask) for setpoint in setpoints} == {
        (FRAME_LOCAL_NED, {"px4": POSITION_VELOCITY_YAW_MASK, "ardupilot": VELOCITY_YAW_MASK}[autopilot])
    }
    assert setpoints[0].position_enu - flight.simulator.samples[0].origin_enu == pytest.approx(
        (0, 0, 15), abs=1
    )
    for before, after in itertools.pairwise(setpoints):
        step_s = after.stamp_s - before.stamp_s
        mean_velocity = to_planar(before.velocity_enu + after.velocity_enu) / 2
        # The reference is also limited to a maximum lead over the vehicle.
        assert to_planar(after.position_enu - before.position_enu) == pytest.approx(
            mean_velocity * step_s, abs=0.15
        )
        assert abs(to_planar(after.velocity_enu - before.velocity_enu)) <= 2 * step_s + 1e-6
        assert abs(wrap_angle(after.yaw_rad - before.yaw_rad)) <= math.radians(20) * step_s + 1e-6


def test_the_always_policy_holds_follow_range_m_and_faces_the_target():
    flight = RecordedFlight("walk", policy="always", follow_range_m=19).run()
    assert flight.target_range_m == pytest.approx(19, abs=1.5)
    assert flight.simulator.samples[-1].view.box.center[0] == pytest.approx(640, abs=40)


def test_the_vehicle_only_yaws_when_that_keeps_the_target_in_view():
    flight = RecordedFlight("loiter", fov_deg=25, width=360, height=640).run()
    assert ReasonCode.TURNING in flight.reported_codes
    assert flight.compute_metrics().commanded_path_m == 0
    assert flight.compute_metrics().in_view_fraction == 1


def test_a_larger_min_person_px_shortens_the_range():
    ranges_m = [
        RecordedFlight("walk", fov_deg=110, min_person_px=size_px).run(25).target_range_m
        for size_px in (8, 24)
    ]
    assert ranges_m[0] > ranges_m[1] + 5


def test_an_uncertain_prediction_opens_the_gate_earlier():
    def measure_start_time_s(factor):
        flight = RecordedFlight("walk")

        def scale_covariance(message):
            unobserved = message.calibration.unobserved_covariance * factor
            calibration = replace(message.calibration, unobserved_covariance=unobserved)
            return replace(message, covariance=message.covariance * factor, calibration=calibration)

        flight.map_inputs(TargetEstimate, scale_covariance)
        flight.run(12)
        return next(
            time_s
            for time_s, message in flight.log
            if isinstance(message, Setpoint) and message.velocity_enu.any()
        )

    assert measure_start_time_s(9) < measure_start_time_s(0.01) - 0.8


def test_the_gate_does_not_chatter():
    statuses = RecordedFlight("errands").run().get_messages(FollowStatus)
    changes = sum(before.state != after.state for before, after in itertools.pairwise(statuses))
    assert 4 < changes < 25


def test_a_north_locked_camera_is_flown_without_yawing():
    flight = RecordedFlight("errands", mount="north_locked", camera_yaw_deg=-90).run()
    assert len({setpoint.yaw_rad for setpoint in flight.get_messages(Setpoint, since_s=1.1)}) == 1
    assert flight.compute_metrics().in_view_fraction == 1


def test_a_gimbal_with_an_unreported_yaw_lock_causes_no_continuous_yaw():
    flight = RecordedFlight("walk", mount="north_locked", seed=1)
    flight.replace_inputs(TargetEstimate, camera_coupling=CameraCoupling.HEADING)
    flight.run()
    assert 0.5 < max(abs(sample.vehicle.yaw_rad) for sample in flight.simulator.samples) < 2
    assert flight.compute_metrics().in_view_fraction == 1


def test_an_approaching_target_is_evaded_and_stays_in_view():
    metrics = RecordedFlight("toward").run().compute_metrics()
    assert (metrics.in_view_fraction, metrics.limit_violations) == (1, [])
    assert metrics.min_target_distance_m > 7


@given(
    pitch_deg=st.floats(30, 90),
    roll_deg=st.sampled_from([0, 10, 90, 180]),
    yaw_rad=st.floats(-3, 3),
    fov_deg=st.floats(40, 110),
    position=st.complex_numbers(max_magnitude=30),
)
def test_the_footprint_agrees_with_the_projection_of_the_target(
    pitch_deg, roll_deg, yaw_rad, fov_deg, position
):
    camera = CameraModel.from_field_of_view(1280, 720, fov_deg)
    vehicle = Pose.from_euler((0, 0, 15), yaw_rad=yaw_rad)
    optical = (
        vehicle
        @ Pose.from_euler((0, 0, 0), math.radians(roll_deg), math.radians(pitch_deg))
        @ OPTICAL_IN_CAMERA_LINK
    )
    estimate = TargetEstimate(
        *(0.0, 1, TrackState.TRACKING, 1.0, True, None, np.zeros(3), np.zeros(3), np.eye(6), 0.0, 1.8, 500.0),
        *(optical, CameraCoupling.HEADING),
        vehicle_pose=vehicle,
    )
    footprint = compute_footprint(estimate, camera, ControllerParameters(gate_margin=0.1))
    distance_m = footprint.compute_signed_distance_m(position / footprint.get_rotation_to_map(yaw_rad))
    image_fractions = camera.project(
        optical.to_child([(position.real, position.imag, z_m) for z_m in (0, 1.8)])
    ) / (
        1280,
        720,
    )
    assert abs(distance_m) < 1e-6 or (distance_m > 0) == bool((abs(image_fractions - 0.5) < 0.4).all())
