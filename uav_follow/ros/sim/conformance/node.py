"""The suite's node: the camera, the flight's observer, and the supervisor of the processes under test."""

import math
import signal
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from transforms3d import euler

from uav_follow.errors import EnvironmentSetupError
from uav_follow.geometry.planar import to_planar
from uav_follow.messages.diagnostics import DiagnosticLevel
from uav_follow.messages.follow import FollowStatus
from uav_follow.messages.picture import Frame, TargetBox
from uav_follow.messages.vehicle import AutopilotState, Home, Setpoint, VehiclePose, VehicleVelocity
from uav_follow.ros.base.coroutine import NodeBarrier
from uav_follow.ros.base.image_transport import CameraPublisher
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.base.operator_requests import FollowClient
from uav_follow.ros.base.rclpy_workarounds import NoWakeupExecutor
from uav_follow.ros.bringup import supervisor
from uav_follow.ros.bringup.node_parameters import MavrosParameters
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import gimbal_topics
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.mavros.mavlink import TrueState
from uav_follow.ros.mavros.pilot import PilotClient
from uav_follow.ros.sim.conformance.emulator import Emulator
from uav_follow.ros.sim.conformance.parameters import CONTROLLER, SuiteConfiguration
from uav_follow.ros.sim.conformance.scene import ConformanceScene
from uav_follow.sim.vehicle.dynamics import VehicleState

_STEP_PERIOD_S = 0.005
_RETRY_PERIOD_S = 0.5
# In wall time. MAVROS waits 5 s for a command's acknowledgment.
_SERVICE_TIMEOUT_S, _NODE_START_TIMEOUT_S = 7.0, 120.0
# A simulated clock that does not advance must not block the suite forever.
_MAX_CLOCK_STANDSTILL_S = 150.0
# Poses arrive with jitter, so one that is slightly early still gives a frame.
_MIN_FRAME_INTERVAL_FRACTION = 0.8


class FlightError(Exception):
    """A step of the flight did not have its expected effect."""


class ConformanceNode(FollowNode):
    """The `wait` methods spin the node, so a scenario reads as a sequence."""

    def __init__(self, configuration: SuiteConfiguration, params_directory: Path) -> None:
        super().__init__("conformance")
        self.configuration, self._params_directory = configuration, params_directory
        self.prefix = self.get_parameter_set(MavrosParameters).mavros_prefix
        self.emulator = Emulator(self, self.prefix, configuration.sim) if configuration.is_emulated else None
        self.client = PilotClient(self, self.prefix, self._wait_for_future)
        self.follow_client = FollowClient(self)
        self._children: dict[str, supervisor.ChildProcess] = {}
        self._barriers = {name: NodeBarrier(self, name) for name in ("tracker", "geolocator", CONTROLLER)}
        self._executor = NoWakeupExecutor()
        self._executor.add_node(self)
        self._is_clock_paused = False
        self._clock_change = (0.0, time.monotonic())
        # The latest message of each type.
        self.latest: dict[type, Any] = {}
        # Maps the ground truth to the flight's frame. While it is None the estimate is used.
        self.convert_truth: Callable[[TrueState], VehicleState] | None = None
        # The take-off point in the autopilot's frame.
        self.origin_enu = np.zeros(3)
        self.scene: ConformanceScene | None = None
        self.observers: list[Callable[[object], object]] = []
        self._pending_frames: deque[Frame] = deque()
        self._captured_s = -math.inf
        for topic in (mavros.STATE, mavros.POSE, mavros.VELOCITY, mavros.HOME, mavros.SETPOINT):
            self.subscribe_topic(topic.with_prefix(self.prefix), self._handle_message)
        if configuration.sim.mount == "gimbal":
            for topic in (mavros.GIMBAL, gimbal_topics.MANAGER_STATUS, gimbal_topics.SETPOINT):
                self.subscribe_topic(topic.with_prefix(self.prefix), self._handle_message)
        for topic in (topics.BOX, topics.ESTIMATE, topics.STATUS):
            self.subscribe_topic(topic, self._handle_message)
        CameraPublisher(self, lambda width, height: self.scene.camera if self.scene else None)
        self.create_steady_timer(_STEP_PERIOD_S, self._run_step)

    @property
    def mode(self) -> str:
        state = self.latest.get(AutopilotState)
        return state.mode if state else ""

    @property
    def status(self) -> FollowStatus | None:
        return self.latest.get(FollowStatus)

    @property
    def vehicle(self) -> VehicleState:
        """The vehicle's state in ENU from the take-off point."""
        return self.convert_truth(self.latest[TrueState]) if self.convert_truth else self._estimated_vehicle

    @property
    def _estimated_vehicle(self) -> VehicleState:
        pose, velocity_enu = self.latest[VehiclePose].pose, self.latest[VehicleVelocity].velocity_enu
        position_enu = pose.position - self.origin_enu
        roll_rad, pitch_rad, yaw_rad = euler.mat2euler(pose.rotation)
        return VehicleState(
            to_planar(position_enu),
            position_enu[2],
            yaw_rad,
            to_planar(velocity_enu),
            velocity_enu[2],
            roll_rad,
            pitch_rad,
        )

    def get_time_s(self) -> float:
        emulator = getattr(self, "emulator", None)
        return emulator.now_s if emulator else super().get_time_s()

    def log_message(self, level: DiagnosticLevel, text: str) -> None:
        """Discard diagnostics: topics time out during faults, and each wait reports its own timeout."""

    def wait_until(
        self,
        condition: Callable[[], object],
        description: str,
        timeout_s: float,
        retry: Callable[[], object] = lambda: None,
    ) -> None:
        """Spin until `condition` holds, and call `retry` periodically until then."""
        deadline_s, retry_s = self.get_time_s() + timeout_s, -math.inf
        while not condition():
            if self.get_time_s() > deadline_s:
                reason = f"; the controller reports: {self.status.reason}" if self.status else ""
                raise FlightError(f"timed out after {timeout_s:g} s waiting for {description}{reason}")
            if self.get_time_s() >= retry_s:
                retry()
                retry_s = self.get_time_s() + _RETRY_PERIOD_S
            self._executor.spin_once()

    def wait_for_duration(self, duration_s: float) -> None:
        end_s = self.get_time_s() + duration_s
        self.wait_until(lambda: self.get_time_s() >= end_s, "the clock", math.inf)

    def start_process(self, name: str) -> None:
        self._children[name] = supervisor.start_node(
            self.configuration.processes[name], self._params_directory
        )

    def start_nodes(self, *names: str) -> None:
        """Start the processes that are not running, and return when the flight's nodes respond."""
        for name in names:
            if name not in self._children:
                self.start_process(name)
        self._wait_for_nodes()

    def signal_controller(self, signal_number: signal.Signals) -> None:
        """Send SIGKILL, SIGSTOP or SIGCONT. `start_nodes` restarts a killed controller."""
        if self.emulator and signal_number != signal.SIGCONT:
            self._wait_for_nodes()
            self.emulator.clock_gate.ignored_nodes.add(CONTROLLER)
        if child := self._children.get(CONTROLLER):
            child.send_signal(signal_number)
        if signal_number == signal.SIGKILL:
            self._children.pop(CONTROLLER).wait()
        if signal_number != signal.SIGCONT:
            self.latest.pop(FollowStatus, None)

    def set_scene(self, scene: ConformanceScene | None, *observers: Callable[[object], object]) -> None:
        self.scene, self.observers = scene, list(observers)
        self._pending_frames.clear()
        self.latest.pop(TargetBox, None)

    def close(self) -> None:
        self.client.close()
        children = list(reversed(self._children.values()))
        for child in children:
            child.send_signal(signal.SIGCONT)
        supervisor.stop_nodes(children)
        self._executor.shutdown()
        self.destroy_node()

    def _wait_for_nodes(self) -> None:
        """Pause a simulated clock until each node has handled what was sent to it."""
        self._is_clock_paused = True
        for name, barrier in self._barriers.items():
            responses: list[object] = []
            deadline_s = time.monotonic() + _NODE_START_TIMEOUT_S
            while not responses:
                if time.monotonic() > deadline_s:
                    raise FlightError(f"{name} did not respond within {_NODE_START_TIMEOUT_S:g} s")
                barrier.send_request(responses.append)
                self._spin_until(responses.__len__, _RETRY_PERIOD_S)
        self._is_clock_paused = False
        if self.emulator:
            self.emulator.clock_gate.ignored_nodes.clear()

    def _wait_for_future(self, future: Any) -> None:
        self._spin_until(future.done, _SERVICE_TIMEOUT_S)

    def _spin_until(self, condition: Callable[[], object], wall_timeout_s: float) -> None:
        deadline_s = time.monotonic() + wall_timeout_s
        while not condition() and time.monotonic() < deadline_s:
            self._executor.spin_once()

    def _handle_message(self, message: object) -> None:
        self.latest[type(message)] = message
        for observe in self.observers:
            observe(message)

    def _run_step(self) -> None:
        self._check_liveness()
        if self.emulator and not self._is_clock_paused:
            self.emulator.advance_clock()
        for message in self.client.receive_mavlink():
            self.latest[type(message)] = message
        if self.scene is None:
            return
        stamp_s = float(self.latest[TrueState if self.convert_truth else VehiclePose].stamp_s)
        if (stamp_s - self._captured_s) * self.configuration.sim.fps >= _MIN_FRAME_INTERVAL_FRACTION:
            self._captured_s, setpoint = stamp_s, self.latest.get(Setpoint)
            setpoint_enu = setpoint and setpoint.position_enu
            if frame := self.scene.capture_frame(
                stamp_s, self.vehicle, self.mode, self.origin_enu, setpoint_enu
            ):
                self._pending_frames.append(frame)
            estimate, home = self._estimated_vehicle, self.latest.get(Home)
            home_rise_m = home.position_enu[2] - self.origin_enu[2] if home else 0.0
            self.scene.record_autopilot_error(estimate._replace(z_m=estimate.z_m - home_rise_m))
        delivery_s = self.get_time_s() - self.configuration.sim.camera_delay_s
        while self._pending_frames and self._pending_frames[0].stamp_s <= delivery_s:
            self.route_messages([self._pending_frames.popleft()])

    def _check_liveness(self) -> None:
        if self.get_time_s() != self._clock_change[0]:
            self._clock_change = self.get_time_s(), time.monotonic()
        elif time.monotonic() - self._clock_change[1] > _MAX_CLOCK_STANDSTILL_S:
            raise EnvironmentSetupError(f"/clock has not advanced for {_MAX_CLOCK_STANDSTILL_S:g} s")
        for name, child in self._children.items():
            exit_status = child.poll()
            if name == CONTROLLER and exit_status == -signal.SIGALRM:
                # Its own deadline ended it after a stall. `uav-follow run` restarts it too.
                self.start_process(name)
            elif exit_status is not None:
                # Before the first scene, the cause is the installation or an argument.
                error_type = FlightError if math.isfinite(self._captured_s) else EnvironmentSetupError
                raise error_type(f"{name} exited with status {exit_status}")
