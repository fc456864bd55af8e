"""The scripted pilot and operator, who identify the simulator, take off and hand over the vehicle."""

import cmath
import math
from dataclasses import replace

import numpy as np

from uav_follow.errors import EnvironmentSetupError
from uav_follow.geometry.planar import normalize_vector, to_planar
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import AutopilotState, MavlinkId, VehiclePose, VehicleVelocity
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros.identity import (
    ARDUPILOT_OUTPUT_MASK,
    create_not_simulator_error,
    identify_simulator,
)
from uav_follow.ros.mavros.mavlink import GlobalPosition, TrueState
from uav_follow.ros.sim.conformance.gimbal import MOUNT_PARAMETERS, SimulatedMount
from uav_follow.ros.sim.conformance.node import ConformanceNode, FlightError
from uav_follow.ros.sim.conformance.parameters import FIRMWARES, Firmware
from uav_follow.ros.sim.conformance.scene import ConformanceScene
from uav_follow.sim.flight_log import FlightLog
from uav_follow.sim.scripted_pilot import EngageRequest, ScriptedPilot, SelectRequest
from uav_follow.sim.vehicle.autopilot import Autopilot
from uav_follow.sim.vehicle.dynamics import VehicleState

REST_SPEED_MPS = 0.5
# ArduPilot accepts sticks only from this system id. The parameter was renamed in 4.7.
_GROUND_STATION_PARAMETERS, _DEFAULT_GROUND_STATION_ID = ("MAV_GCS_SYSID", "SYSID_MYGCS"), 255
_TRUTH_TIMEOUT_S = 5.0
_COMMAND_TIMEOUT_S = 15.0
_GIMBAL_STATUS_RATE_HZ = 10.0
# An estimator needs up to a minute after boot before the vehicle can be armed.
_PREFLIGHT_TIMEOUT_S = 120.0
_TRANSIT_TIMEOUT_S = 300.0
# A scenario that would start farther from home than this fraction of `fence_radius_m` starts near home.
_MAX_START_FRACTION, _NEAR_HOME_FRACTION = 0.4, 0.15


def ignore_reply(reply: object) -> None:
    """Ignore a reply: each request is repeated until it takes effect."""


class ConformancePilot:
    """Construction waits for the vehicle, and raises EnvironmentSetupError unless it is a disarmed SITL."""

    def __init__(self, node: ConformanceNode) -> None:
        self._node, self._client = node, node.client
        self._timeout_s = node.configuration.suite.connection_timeout_s
        self._identified_autopilot: str | None = None
        self._missing_evidence = f"{node.prefix} has reported no HEARTBEAT and AUTOPILOT_VERSION"
        try:
            node.wait_until(
                lambda: self._identified_autopilot, "a simulator", self._timeout_s, self._identify_vehicle
            )
        except FlightError as error:
            raise create_not_simulator_error(f"{self._missing_evidence} in {self._timeout_s:g} s") from error
        if node.latest[AutopilotState].armed:
            raise EnvironmentSetupError("the simulated vehicle is armed; land it or restart the SITL")
        if node.count_publishers(name := node.resolve_topic_name(topics.STATUS.name)):
            raise EnvironmentSetupError(
                f"another uav_follow already publishes {name}; use another namespace:="
            )
        assert self._identified_autopilot
        self.autopilot: str = self._identified_autopilot
        self.firmware: Firmware = FIRMWARES[self.autopilot]
        self.modes: type[Autopilot] = self.firmware.modes
        self.parameters: dict[str, float] = {}
        self.gimbal: SimulatedMount | None = None
        self._scripted_pilot: ScriptedPilot | None = None

    def take_off(self) -> None:
        """Start the nodes on the ground, as a user does, and climb to `height_m`."""
        node, client, height_m = self._node, self._client, self._node.configuration.sim.height_m
        self._take_control()
        self._request_positions()
        if node.configuration.sim.mount == "gimbal":
            self.gimbal = SimulatedMount(node, client.get_parameters(MOUNT_PARAMETERS))
            client.request_stream(MavlinkId.GIMBAL_MANAGER_STATUS, _GIMBAL_STATUS_RATE_HZ)
        node.start_nodes(*node.configuration.processes)
        node.wait_until(
            lambda: {VehiclePose, VehicleVelocity} <= node.latest.keys(), "a pose", _PREFLIGHT_TIMEOUT_S
        )
        client.move_stick(0j, self.firmware.arming_throttle)
        self.set_mode(self.firmware.takeoff_mode, _PREFLIGHT_TIMEOUT_S)
        node.wait_until(lambda: node.latest[AutopilotState].armed, "arming", _PREFLIGHT_TIMEOUT_S, client.arm)
        client.move_stick(0j)
        ground = node.latest[GlobalPosition]
        self._define_frame(ground)
        altitude_m = height_m + ground.amsl_m * self.firmware.is_takeoff_altitude_amsl
        if not client.take_off(altitude_m):
            raise FlightError("the autopilot rejected the take-off")
        node.wait_until(
            lambda: node.vehicle.z_m > height_m - 2 and abs(node.vehicle.climb_mps) < 0.2,
            f"the climb to {height_m:g} m",
            _TRANSIT_TIMEOUT_S,
        )

    def set_mode(self, mode: str, timeout_s: float = _COMMAND_TIMEOUT_S) -> None:
        node = self._node
        node.wait_until(
            lambda: node.mode == mode, f"mode {mode}", timeout_s, lambda: self._client.set_mode(mode)
        )

    def start_following(self, scenario: str) -> tuple[ConformanceScene, FlightLog]:
        """Place the scenario's target in front of the hovering vehicle, select it and engage."""
        node = self._node
        self._end_following()
        if abs(node.vehicle.position) > _MAX_START_FRACTION * node.configuration.limits.fence_radius_m:
            self._fly_toward_home()
        self._enter_external_mode()
        if self.gimbal:
            self.gimbal.take_control()
            self.gimbal.point_camera(
                node.configuration.sim.camera_pitch_deg, node.configuration.sim.camera_yaw_deg
            )
        scene = ConformanceScene(
            replace(node.configuration.sim, scenario=scenario, autopilot=self.autopilot, fault="none"),
            node.vehicle,
            self.gimbal,
        )
        flight_log, self._scripted_pilot = FlightLog(scene), ScriptedPilot(scene)
        node.set_scene(scene, flight_log.handle_message, self._scripted_pilot.handle_message)
        node.wait_until(
            lambda: node.status and node.status.engaged,
            "engagement",
            _COMMAND_TIMEOUT_S,
            self.send_operator_requests,
        )
        scene.is_crowd_paused = False
        return scene, flight_log

    def send_operator_requests(self) -> None:
        """Select, engage and confirm as the simulator's operator does."""
        for request in self._scripted_pilot.handle_timer() if self._scripted_pilot else ():
            if isinstance(request, SelectRequest):
                self._node.follow_client.select_target(request.box, request.stamp_s, ignore_reply)
            elif isinstance(request, EngageRequest):
                self._node.follow_client.engage(ignore_reply)

    def _identify_vehicle(self) -> None:
        identity = self._client.get_identity()
        if identity is None or not self._node.mode:
            return
        self.identity, self._missing_evidence = identity, f"{ARDUPILOT_OUTPUT_MASK} was not read"
        self._identified_autopilot = identify_simulator(
            identity, self._client.get_parameters([ARDUPILOT_OUTPUT_MASK])
        )

    def _take_control(self) -> None:
        node, client, names = self._node, self._client, self.firmware.failsafe_parameters
        node.wait_until(
            lambda: len(self.parameters) == len(names),
            " and ".join(names),
            self._timeout_s,
            lambda: self.parameters.update(client.get_parameters(names)),
        )
        sender_ids = [*client.get_parameters(_GROUND_STATION_PARAMETERS).values(), _DEFAULT_GROUND_STATION_ID]
        router_prefix = node.prefix if node.emulator else f"/uas{self.identity.sysid}"
        client.take_control(router_prefix, self.identity.sysid, int(sender_ids[0]))

    def _request_positions(self) -> None:
        """Call it before the controller starts: MAVROS takes one stream request at a time."""
        node, client = self._node, self._client
        node.wait_until(
            lambda: GlobalPosition in node.latest,
            "GLOBAL_POSITION_INT from MAVROS's router",
            _PREFLIGHT_TIMEOUT_S,
            lambda: client.request_stream(MavlinkId.GLOBAL_POSITION_INT, 5.0),
        )
        if node.configuration.suite.render_pose == "truth":
            end_s = node.get_time_s() + _TRUTH_TIMEOUT_S
            client.request_stream(self.firmware.truth_message_id, node.configuration.sim.fps)
            node.wait_until(
                lambda: TrueState in node.latest or node.get_time_s() > end_s, "ground truth", math.inf
            )

    def _define_frame(self, estimated_position: GlobalPosition) -> None:
        """Put the flight's origin at the vehicle, so that the estimator's errors stay in the measurements."""
        node = self._node
        node.origin_enu = node.latest[VehiclePose].pose.position
        if node.configuration.suite.render_pose != "truth" or TrueState not in node.latest:
            return
        origin = estimated_position._replace(amsl_m=node.latest[TrueState].position.amsl_m)

        def convert_truth(truth: TrueState) -> VehicleState:
            roll_rad, pitch_rad, yaw_rad = truth.roll_pitch_yaw_rad
            position = self.firmware.project_position(truth.position, origin)
            velocity, climb_mps = to_planar(np.array(truth.velocity_enu)), truth.velocity_enu[2]
            height_m = truth.position.amsl_m - origin.amsl_m
            return VehicleState(position, height_m, yaw_rad, velocity, climb_mps, roll_rad, pitch_rad)

        node.convert_truth = convert_truth

    def _end_following(self) -> None:
        node = self._node
        node.observers.clear()
        self._client.move_stick(0j)
        if node.scene:
            node.scene.camera_fault = ""
            node.latest.pop(TargetBox, None)

        def is_idle() -> bool:
            box = node.latest.get(TargetBox)
            is_cleared = node.scene is None or (box is not None and box.state is TrackState.IDLE)
            return is_cleared and node.status is not None and not node.status.engaged

        node.wait_until(
            is_idle,
            "a cleared selection",
            _COMMAND_TIMEOUT_S,
            lambda: node.follow_client.clear_target(ignore_reply),
        )
        node.set_scene(None)

    def _fly_toward_home(self) -> None:
        node = self._node
        self.set_mode(self.modes.MANUAL_MODE)
        node.wait_until(
            lambda: (
                abs(node.vehicle.position) < _NEAR_HOME_FRACTION * node.configuration.limits.fence_radius_m
            ),
            "the flight toward home",
            _TRANSIT_TIMEOUT_S,
            lambda: self._client.move_stick(
                normalize_vector(-node.vehicle.position) * cmath.rect(1.0, -node.vehicle.yaw_rad)
            ),
        )
        self._client.move_stick(0j)

    def _enter_external_mode(self) -> None:
        """Resume as in docs/guides/safety.md: manual mode, follow/prepare, external control mode."""
        node, modes = self._node, self.modes
        if node.mode != modes.EXTERNAL_MODE:
            # During PX4's failsafe the mode may be MANUAL_MODE already, without the pilot's selection.
            self._client.set_mode(modes.MANUAL_MODE)
            self.set_mode(modes.MANUAL_MODE)
        node.wait_until(lambda: abs(node.vehicle.velocity) < REST_SPEED_MPS, "a hover", _COMMAND_TIMEOUT_S)

        def request_external_mode() -> None:
            if node.status and ReasonCode.STREAM_OFF in node.status.reason_codes:
                node.follow_client.prepare(ignore_reply)
            else:
                self._client.set_mode(modes.EXTERNAL_MODE)

        node.wait_until(
            lambda: node.mode == modes.EXTERNAL_MODE,
            f"mode {modes.EXTERNAL_MODE}",
            _COMMAND_TIMEOUT_S,
            request_external_mode,
        )
