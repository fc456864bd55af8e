"""The conformance suite's identification, arguments and criteria."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from uav_follow.cli.main import main
from uav_follow.control.parameters import ControllerParameters
from uav_follow.errors import EnvironmentSetupError
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import Setpoint
from uav_follow.ros.mavros.identity import VehicleIdentity, identify_simulator
from uav_follow.ros.sim.conformance.criteria import Check, check_limits, check_stop
from uav_follow.ros.sim.conformance.scene import ConformanceScene
from uav_follow.sim.flight_log import FlightLog
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.vehicle.dynamics import VehicleState

LIMITS = ControllerParameters()
# As MAVROS logs it for PX4's SITL.
LOGGED_PX4_UID = 0x4954414C44494E4F


@pytest.mark.parametrize(
    ("identity", "parameters", "expected"),
    [
        (VehicleIdentity(1, 12, board_version=1, uid=LOGGED_PX4_UID), {}, "px4"),
        (VehicleIdentity(3, 12, board_version=1, uid=LOGGED_PX4_UID + 2), {}, "px4"),
        (VehicleIdentity(1, 3), {"SIM_OH_MASK": 0}, "ardupilot"),
        # A Linux flight controller has no board id either.
        (VehicleIdentity(1, 3), {}, None),
        (VehicleIdentity(1, 3), {"SIM_SPEEDUP": 1}, None),
    ],
)
def test_only_positive_evidence_identifies_a_simulator(identity, parameters, expected):
    assert identify_simulator(identity, parameters) == expected


@pytest.mark.parametrize(
    ("identity", "parameters", "expected_error"),
    [
        (VehicleIdentity(1, 12, vendor_id=0x3185, product_id=0x35), {}, "USB id 3185:0035"),
        (VehicleIdentity(1, 12, board_version=1, uid=int.from_bytes(b"0000D000", "little")), {}, "uid"),
        (VehicleIdentity(1, 12), {"SIM_OH_MASK": 0}, "uid"),
        (VehicleIdentity(1, 3, board_version=140 << 16), {"SIM_OH_MASK": 0}, "board id 140"),
        (VehicleIdentity(1, 3), {"SIM_OH_MASK": 15}, "SIM_OH_MASK=15"),
        (VehicleIdentity(1, 0, uid=LOGGED_PX4_UID), {"SIM_OH_MASK": 0}, "MAV_AUTOPILOT is 0"),
    ],
)
def test_hardware_is_rejected_even_with_simulation_parameters(identity, parameters, expected_error):
    with pytest.raises(EnvironmentSetupError, match=expected_error):
        identify_simulator(identity, parameters)


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("wakl", "unknown scenario 'wakl'; the nearest is 'walk'"),
        ("fov_dg:=90", "the nearest is 'fov_deg'"),
        ("fov_deg=90", "not of the form NAME:=VALUE"),
        ("--emulator px4 mavros_prefix:=/mavros", "'mavros_prefix' conflicts with --emulator"),
        ("wind_mps:=3", "'wind_mps' requires --emulator"),
        ("gimbal steer_gimbal:=false", "conflicts with steer_gimbal:=false"),
        ("gimbal mount:=fixed", "requires mount gimbal or tf"),
        ("fault:=link_loss", "'fault' must be one of frozen_camera"),
        ("height_m:=5", "between floor_m=8 and ceiling_m=100"),
    ],
)
def test_bad_argument_gives_one_line_and_status_2(arguments, expected_error, capsys):
    # No vehicle is at this prefix or behind the emulator, should an argument be accepted.
    address = [] if "--emulator" in arguments else ["mavros_prefix:=/test_vehicle"]
    assert main(["conformance", *arguments.split(), *address]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_error in line


def find_failures(checks):
    return [check.name for check in checks if not check.is_passed]


@pytest.mark.parametrize(
    ("distances_m", "final_speed_mps", "mode", "expected_failures"),
    [
        ((0, 9, 13, 12), 0.1, "GUIDED", []),
        ((0, 9, 14, 14), 0.1, "GUIDED", ["stopping_distance_m"]),
        ((0, 13, 3, 13), 0.1, "GUIDED", ["flight_back_m"]),
        ((0, 9, 12, 12), 1.0, "GUIDED", ["final_speed_mps"]),
        ((0, 13, 3, -20), 5.0, "RTL", []),
    ],
)
def test_stop_criteria_fail_separately(distances_m, final_speed_mps, mode, expected_failures):
    speeds_mps = (5.0, 0.0, 0.0, final_speed_mps)
    samples = [
        SimpleNamespace(vehicle=VehicleState(distance_m * 1j, 15.0, velocity=speed_mps * 1j), mode=mode)
        for distance_m, speed_mps in zip(distances_m, speeds_mps, strict=True)
    ]
    assert find_failures(check_stop(samples, 5.0, 1.0, LIMITS, "RTL")) == expected_failures


@pytest.mark.parametrize(
    ("height_m", "speed_mps", "reason_count", "expected_failures"),
    [
        (15.0, 2.5, 1, []),
        (7.0, 2.5, 1, ["limit_violations"]),
        (15.0, 3.0, 1, ["speed_above_commanded_mps"]),
        (15.0, 2.5, 2, ["reason_changes_per_s"]),
    ],
)
def test_limit_criteria_fail_separately(height_m, speed_mps, reason_count, expected_failures):
    vehicle = VehicleState(0j, height_m, velocity=complex(speed_mps))
    scene = ConformanceScene(SimParameters(scenario="stand", width=160, height=120), vehicle)
    flight_log = FlightLog(scene)
    for index in range(8):
        stamp_s, reason = 100 + index / 10, Reason(ReasonCode.FOLLOWING, f"text {index % reason_count}")
        flight_log.handle_message(Setpoint(stamp_s, np.zeros(3), np.array([2.0, 0.0, 0.0]), 0.0))
        flight_log.handle_message(
            FollowStatus(stamp_s, FollowState.MOVING, (reason,), engaged=True, ready=True)
        )
        scene.capture_frame(stamp_s, vehicle, "OFFBOARD", np.zeros(3), None)
    assert find_failures(check_limits(flight_log, LIMITS)) == expected_failures


def test_missing_measurement_fails():
    assert not Check("position_error_m", math.nan, maximum=1.0).is_passed


@pytest.mark.parametrize(("mount", "pitch_deg"), [("fixed", 30), ("stabilised", 90), ("north_locked", 45)])
def test_scene_centers_target_for_any_vehicle_pose(mount, pitch_deg):
    vehicle = VehicleState(120 - 80j, 22.0, yaw_rad=2.5)
    scene = ConformanceScene(
        SimParameters(mount=mount, camera_pitch_deg=pitch_deg, width=320, height=240), vehicle
    )
    scene.capture_frame(100.0, vehicle, "OFFBOARD", np.zeros(3), None)
    (sample,) = scene.samples
    assert sample.view.box.center == pytest.approx((160, 120), abs=8)
    (pixel,) = scene.camera.project(sample.camera_pose.to_child([sample.target_enu]))
    assert pixel == pytest.approx((160, 120), abs=1)
