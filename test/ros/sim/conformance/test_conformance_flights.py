"""`uav-follow conformance` end to end, on the emulator and against mock vehicles that it must reject."""

import json

import pytest
from mavros_msgs import msg, srv
from rcl_interfaces.msg import ParameterType, ParameterValue
from rcl_interfaces.srv import GetParameters

from uav_follow.cli.conformance import SCENARIOS
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.mavros.identity import PX4_SITL_UID

pytestmark = pytest.mark.slow

SMALL_FLIGHT = ("width:=640", "height:=360", "fps:=10", "soft_ground:=true", "duration_s:=10")
TIMEOUT_S = 1200
PREFIX = "/test_vehicle"
PX4_SITL = {"autopilot": 12, "uid": PX4_SITL_UID}


def run_emulator(probe, tmp_path, autopilot, *arguments):
    path = tmp_path / "report.json"
    child = probe.start_command("conformance", "--emulator", autopilot, "--json", path, *arguments)
    output, _ = child.communicate(timeout=TIMEOUT_S)
    assert path.exists(), output
    return child.returncode, json.loads(path.read_text()), output


@pytest.mark.timeout(TIMEOUT_S)
def test_every_scenario_passes_on_emulated_px4(probe, tmp_path):
    exit_status, report, output = run_emulator(probe, tmp_path, "px4", *SMALL_FLIGHT, "fence_radius_m:=1000")
    assert exit_status == 0, output
    assert (*report["scenarios"], "gimbal") == SCENARIOS
    assert report["render_pose"] == "truth"
    for name in ("kill", "stall"):
        assert report["scenarios"][name]["checks"]["mode_changes"]["note"] == "AUTO.LOITER"


@pytest.mark.timeout(TIMEOUT_S)
def test_controller_faults_pass_on_emulated_ardupilot(probe, tmp_path):
    arguments = ("kill", "takeover", "render_pose:=estimate", "fence_radius_m:=100", *SMALL_FLIGHT)
    exit_status, report, output = run_emulator(probe, tmp_path, "ardupilot", *arguments)
    assert exit_status == 0, output
    assert report["render_pose"] == "estimate"
    assert report["scenarios"]["kill"]["checks"]["initial_speed_mps"]["value"] > 3.5


@pytest.mark.timeout(TIMEOUT_S)
def test_gimbal_handover_passes_on_emulated_ardupilot(probe, tmp_path):
    arguments = ("gimbal", *SMALL_FLIGHT[:-1], "duration_s:=5")
    exit_status, report, output = run_emulator(probe, tmp_path, "ardupilot", *arguments)
    assert exit_status == 0, output
    assert report["scenarios"]["gimbal"]["checks"]["max_pitch_deg"]["value"] > 48


@pytest.mark.timeout(TIMEOUT_S)
def test_vehicle_slower_than_runner_fails_with_exit_status_1(probe, tmp_path):
    arguments = ("run", "max_speed_mps:=0.5", "fov_deg:=40", *SMALL_FLIGHT)
    exit_status, report, output = run_emulator(probe, tmp_path, "ardupilot", *arguments)
    assert (exit_status, report["passed"]) == (1, False), output
    assert not report["scenarios"]["run"]["checks"]["in_view_percent"]["passed"]
    assert "FAILED: run" in output


@pytest.mark.parametrize(
    ("identity", "is_armed", "state_publisher_count", "expected_error"),
    [
        ({"autopilot": 12, "uid": 0x3137510B}, False, 1, "is not that of PX4's SITL board"),
        ({"autopilot": 3, "board_version": 1063 << 16}, False, 1, "it has the board id 1063"),
        (PX4_SITL, True, 1, "is armed"),
        (PX4_SITL, False, 2, "has 2 publishers"),
    ],
)
def test_rejected_vehicle_receives_no_command(
    probe, identity, is_armed, state_publisher_count, expected_error
):
    node, commands = probe.node, []

    def get_vehicle_info(request, response):
        response.vehicles = [msg.VehicleInfo(available_info=3, sysid=1, **identity)]
        return response

    def get_parameters(request, response):
        """Answer as a vehicle that has every parameter, SIM_ ones included."""
        response.values = [ParameterValue(type=ParameterType.PARAMETER_INTEGER) for _ in request.names]
        return response

    def record_command(request, response):
        commands.append(request)
        return response

    node.create_service(srv.VehicleInfoGet, f"{PREFIX}/vehicle_info_get", get_vehicle_info)
    node.create_service(GetParameters, f"{PREFIX}/param/get_parameters", get_parameters)
    node.create_service(srv.SetMode, f"{PREFIX}/set_mode", record_command)
    node.create_service(srv.CommandBool, f"{PREFIX}/cmd/arming", record_command)
    node.create_service(srv.CommandTOL, f"{PREFIX}/cmd/takeoff", record_command)
    node.create_service(srv.MessageInterval, f"{PREFIX}/set_message_interval", record_command)
    setpoints = probe.collect_messages(mavros.SETPOINT.with_prefix(PREFIX))
    publishers = [
        node.create_publisher(msg.State, f"{PREFIX}/state", 1) for _ in range(state_publisher_count)
    ]
    state = msg.State(connected=True, armed=is_armed, mode="POSCTL")
    child = probe.start_command("conformance", f"mavros_prefix:={PREFIX}")
    probe.wait_until(
        lambda: child.poll() is not None, "the command to exit", lambda: publishers[-1].publish(state)
    )
    (line,) = child.stdout.read().splitlines()
    assert child.returncode == 2
    assert expected_error in line
    assert (commands, setpoints) == ([], [])


def test_absent_mavros_is_reported_after_timeout(probe):
    child = probe.start_command("conformance", f"mavros_prefix:={PREFIX}", "connection_timeout_s:=1")
    output, _ = child.communicate(timeout=TIMEOUT_S)
    assert child.returncode == 2
    assert f"{PREFIX} has reported no HEARTBEAT and AUTOPILOT_VERSION in 1 s" in output
