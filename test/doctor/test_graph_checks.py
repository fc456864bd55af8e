"""The doctor's checks of a running graph, and its ground check of the camera mount."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.depth import create_estimate

from uav_follow.doctor.graph_checks import GraphSnapshot, check_vehicle, has_all_inputs
from uav_follow.doctor.mount_check import check_mount, draw_marker
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages import vehicle
from uav_follow.messages.diagnostics import DiagnosticLevel
from uav_follow.messages.estimate import Calibration, TargetEstimate, Transform
from uav_follow.messages.picture import Frame
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS

CAMERA = CameraModel.from_field_of_view(640, 360, 70)
HEADING_RAD = 2.0
SAFE_PARAMETERS = {"FENCE_ENABLE": 1, "BATT_FS_LOW_ACT": 2, "COM_RC_OVERRIDE": 3, "COM_LOW_BAT_ACT": 3}
SAFE_PARAMETERS |= {"GF_MAX_HOR_DIST": 320, "GF_MAX_VER_DIST": 110}
VEHICLE_POSE = Pose.from_euler((0, 0, 1.5), yaw_rad=HEADING_RAD)


def create_optical_pose(pitch_deg, yaw_deg=0.0):
    mount = Pose.from_euler((0, 0, 0), pitch_rad=math.radians(pitch_deg), yaw_rad=math.radians(yaw_deg))
    return VEHICLE_POSE @ mount @ OPTICAL_IN_CAMERA_LINK


def render_marker(ahead_m, camera_pose):
    marker = draw_marker(120)
    square = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]])
    ground = VEHICLE_POSE.to_parent([(ahead_m + 0.2 * x, 0.2 * y, -1.5) for x, y in square])
    pixels = CAMERA.project(camera_pose.to_child(ground)) - 0.5
    source = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * len(marker) - 0.5
    warp = cv2.getPerspectiveTransform(source.astype(np.float32), pixels.astype(np.float32))
    return cv2.warpPerspective(marker, warp, (640, 360), borderValue=128)


def create_healthy_snapshot(image=None, configured_pose=None, autopilot="ardupilot", omitted_type=None):
    snapshot, autopilot_class = GraphSnapshot(1.0), AUTOPILOTS[autopilot]
    parameters = autopilot_class.FACTORY_PARAMETERS | autopilot_class.RECOMMENDED_PARAMETERS | SAFE_PARAMETERS
    messages = [
        Frame(99.95, np.zeros((360, 640), np.uint8) if image is None else image),
        CAMERA,
        vehicle.AutopilotState(True, False, autopilot_class.MANUAL_MODE),
        vehicle.VehiclePose(99.99, VEHICLE_POSE),
        vehicle.VehicleVelocity(99.99, np.zeros(3)),
        vehicle.Home(np.zeros(3), 0, 0, 0),
        vehicle.GlobalFix(99.99, True, 0, 0, 0),
        vehicle.Battery(0.9, 16.4),
        vehicle.VehicleAttitude(99.99),
        vehicle.TimesyncStatus(99.99, 0.004),
        vehicle.GroundRange(1.5, 0.2, 40.0),
        *(vehicle.AutopilotParameter(*item) for item in parameters.items()),
        vehicle.RcChannels((1500,) * 4),
        Transform(0, "map", "base_link", VEHICLE_POSE),
        Transform(0, "base_link", "camera_optical_frame", VEHICLE_POSE),
        replace(create_estimate(99.95, configured_pose), vehicle_pose=VEHICLE_POSE),
    ]
    for message in messages * 30:
        if type(message) is not omitted_type:
            snapshot.record_message(message, 100.0)
        snapshot.topics[type(message)] = type(message).__name__
    return snapshot


def find_problems(snapshot):
    return [finding for finding in check_vehicle(snapshot, "") if finding.level is not DiagnosticLevel.OK]


@pytest.mark.parametrize("autopilot", AUTOPILOTS)
def test_healthy_vehicle_passes_all_checks(autopilot):
    assert find_problems(create_healthy_snapshot(autopilot=autopilot)) == []


@pytest.mark.parametrize(
    ("autopilot", "name", "value", "level"),
    [
        ("px4", "MAV_FWDEXTSP", 0, DiagnosticLevel.ERROR),
        ("px4", "RC_MAP_YAW", 6, DiagnosticLevel.ERROR),
        ("px4", "MPC_ACC_HOR", 1, DiagnosticLevel.ERROR),
        ("px4", "COM_RC_OVERRIDE", 1, DiagnosticLevel.WARN),
        ("px4", "MAV_1_FORWARD", 0, DiagnosticLevel.WARN),
        ("px4", "GF_MAX_HOR_DIST", 0, DiagnosticLevel.WARN),
        ("px4", "COM_LOW_BAT_ACT", 0, DiagnosticLevel.WARN),
        ("px4", "COM_OF_LOSS_T", None, DiagnosticLevel.ERROR),
        ("ardupilot", "GUID_OPTIONS", 16, DiagnosticLevel.ERROR),
        ("ardupilot", "GUID_OPTIONS", None, DiagnosticLevel.ERROR),
        ("ardupilot", "WPNAV_ACCEL", 100, DiagnosticLevel.ERROR),
        ("ardupilot", "PSC_NE_JERK", 2, DiagnosticLevel.ERROR),
        ("ardupilot", "FENCE_RADIUS", 100, DiagnosticLevel.WARN),
    ],
)
def test_each_unsafe_or_unread_parameter_is_reported(autopilot, name, value, level):
    snapshot = create_healthy_snapshot(autopilot=autopilot)
    snapshot.autopilot.parameters.pop(name, None)
    assert vehicle.ParameterRequest(name) in snapshot.create_parameter_requests()
    if value is not None:
        snapshot.record_message(vehicle.AutopilotParameter(name, value), 0)
    (finding,) = find_problems(snapshot)
    assert (finding.level, finding.text.split()[0]) == (level, name)


@pytest.mark.parametrize(
    ("parameters", "level"),
    [
        ({}, DiagnosticLevel.WARN),
        ({"SYS_HAS_NUM_DIST": 1}, DiagnosticLevel.ERROR),
        ({"RNGFND1_TYPE": 8, "RNGFND1_ORIENT": 25}, DiagnosticLevel.ERROR),
    ],
)
def test_missing_rangefinder_fails_if_autopilot_expects_one(parameters, level):
    snapshot = create_healthy_snapshot(omitted_type=vehicle.GroundRange)
    snapshot.autopilot.parameters |= parameters
    assert [(finding.subject, finding.level) for finding in find_problems(snapshot)] == [
        ("rangefinder", level)
    ]


@pytest.mark.parametrize(
    "message_type", [Frame, vehicle.RcChannels, vehicle.AutopilotParameter, TargetEstimate]
)
def test_discovery_is_incomplete_while_input_is_missing(message_type):
    assert has_all_inputs(create_healthy_snapshot())
    assert not has_all_inputs(create_healthy_snapshot(omitted_type=message_type))


def test_missing_home_fails_with_a_fix():
    (finding,) = find_problems(create_healthy_snapshot(omitted_type=vehicle.Home))
    assert (finding.level, bool(finding.fix)) == (DiagnosticLevel.ERROR, True)
    assert "Home has no messages" in finding.text


@pytest.mark.parametrize(
    ("inject_fault", "level", "text"),
    [
        (
            lambda s: s.counts.subtract({vehicle.VehiclePose: 29}),
            DiagnosticLevel.ERROR,
            "VehiclePose at 1.0 Hz",
        ),
        (lambda s: s.counts.pop(vehicle.Battery), DiagnosticLevel.ERROR, "Battery has no messages"),
        (
            lambda s: s.counts.pop(vehicle.VehicleAttitude),
            DiagnosticLevel.ERROR,
            "VehicleAttitude has no messages",
        ),
        (
            lambda s: s.latencies_s.pop(vehicle.TimesyncStatus),
            DiagnosticLevel.ERROR,
            "TimesyncStatus has no messages",
        ),
        (lambda s: s.record_message(vehicle.RcChannels(()), 0), DiagnosticLevel.ERROR, "no valid channels"),
        (
            lambda s: s.record_message(vehicle.Battery(-0.01, 16.0), 0),
            DiagnosticLevel.ERROR,
            "charge or voltage is unknown",
        ),
        (
            lambda s: s.record_message(vehicle.Battery(1.0, 13.6), 0),
            DiagnosticLevel.ERROR,
            "4 cells at 3.40 V",
        ),
        (
            lambda s: s.record_message(vehicle.GroundRange(math.nan, 0.2, 40), 0),
            DiagnosticLevel.ERROR,
            "no valid reading",
        ),
        (
            lambda s: s.latencies_s.update({vehicle.TimesyncStatus: [2.0]}),
            DiagnosticLevel.ERROR,
            "takes 2.000 s",
        ),
        (
            lambda s: s.record_message(CameraModel.from_field_of_view(640, 480, 70), 0),
            DiagnosticLevel.ERROR,
            "for 640 x 480, but",
        ),
        (
            lambda s: s.record_message(CAMERA.scale_to(1280, 720), 0),
            DiagnosticLevel.WARN,
            "scaled to 640 x 360",
        ),
        (
            lambda s: s.record_message(Transform(0, "odom", "base_link", VEHICLE_POSE), 0),
            DiagnosticLevel.WARN,
            "parents: map, odom",
        ),
        (lambda s: s.parents.pop("base_link"), DiagnosticLevel.WARN, "base_link is not connected to map"),
        (
            lambda s: s.latencies_s.update({vehicle.VehiclePose: [-3.0]}),
            DiagnosticLevel.ERROR,
            "3.000 s ahead of",
        ),
        (lambda s: s.latencies_s.update({Frame: [1.0]}), DiagnosticLevel.ERROR, "1.000 s behind"),
        (
            lambda s: s.record_message(vehicle.AutopilotParameter("GUID_TIMEOUT", 3.0), 0),
            DiagnosticLevel.WARN,
            "GUID_TIMEOUT is 3",
        ),
    ],
)
def test_each_fault_gives_one_finding_with_fix(inject_fault, level, text):
    snapshot = create_healthy_snapshot()
    inject_fault(snapshot)
    (finding,) = find_problems(snapshot)
    assert (finding.level, bool(finding.fix)) == (level, True)
    assert text in finding.text


@pytest.mark.parametrize(("pitch_deg", "ahead_m"), [(45, 1.5), (45, 1.1), (30, 2.2), (90, 0.0)])
def test_mount_check_passes_correct_pitch_and_measures_error(pitch_deg, ahead_m):
    image = render_marker(ahead_m, create_optical_pose(pitch_deg))
    assert (
        check_mount(create_healthy_snapshot(image, create_optical_pose(pitch_deg)), ahead_m, 1.5).level
        is DiagnosticLevel.OK
    )
    finding = check_mount(create_healthy_snapshot(image, create_optical_pose(pitch_deg - 5)), ahead_m, 1.5)
    advice, _, degrees = finding.fix.partition(",")[0].rpartition(" by ")
    assert (finding.level, advice) == (DiagnosticLevel.ERROR, "raise camera_pitch_deg")
    assert float(degrees) == pytest.approx(5, abs=0.3)


def test_mount_check_detects_yaw_error_and_missing_marker():
    yawed_image = render_marker(1.5, create_optical_pose(45, yaw_deg=6))
    assert (
        "camera_yaw_deg"
        in check_mount(create_healthy_snapshot(yawed_image, create_optical_pose(45)), 1.5, 1.5).fix
    )
    assert (
        "not in the image"
        in check_mount(create_healthy_snapshot(None, create_optical_pose(45)), 1.5, 1.5).text
    )


@pytest.mark.parametrize(("warning", "level"), [("", DiagnosticLevel.OK), ("wrong", DiagnosticLevel.WARN)])
def test_in_flight_calibration_values_are_reported(warning, level):
    snapshot = create_healthy_snapshot()
    calibration = Calibration(warning=warning, parameter_values="max_fov_error: 0.03")
    snapshot.record_message(
        replace(snapshot.cache.get_latest(TargetEstimate), calibration=calibration), 100.0
    )
    findings = [finding for finding in check_vehicle(snapshot, "") if "max_fov_error: 0.03" in str(finding)]
    assert [finding.level for finding in findings] == [level]
