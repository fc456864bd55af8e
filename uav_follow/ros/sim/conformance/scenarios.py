"""The scenarios. Each yields its checks as they are measured, and raises FlightError if it must abort."""

import cmath
import itertools
import signal
from collections.abc import Iterator

from uav_follow.geometry.planar import dot, normalize_vector, to_planar
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.gimbal import NO_CONTROLLER, GimbalSetpoint
from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import AutopilotState, Setpoint
from uav_follow.ros.sim.conformance.criteria import (
    Check,
    check_following,
    check_limits,
    check_pointing,
    check_stop,
)
from uav_follow.ros.sim.conformance.node import ConformanceNode
from uav_follow.ros.sim.conformance.parameters import CONTROLLER
from uav_follow.ros.sim.conformance.pilot import REST_SPEED_MPS, ConformancePilot, ignore_reply
from uav_follow.sim.flight_log import FlightLog

# A fault begins at this fraction of the speed limit if that is below `fault_speed_mps`. With a speed cap,
# the running target leaves the field of view before the vehicle reaches a higher fraction.
_FAULT_SPEED_FRACTION = 0.7
_TIMEOUT_S = 20.0
# How long the vehicle is observed after it has stopped, or after the controller is back.
_OBSERVATION_S = 4.0
# PX4 reports its mode once a second.
_MAX_TAKEOVER_LATENCY_S = 1.5
_TAKEOVER_STICK, _MIN_PILOT_SPEED_MPS = 0.6j, 1.0
# By then the target has passed under the vehicle, and the vehicle has yawed around.
_UNDERPASS_DURATION_S = 21.0
_MAX_YIELD_LATENCY_S = 0.3


class ScenarioRunner:
    """Flies one scenario at a time, and keeps the log of the latest flight."""

    def __init__(self, node: ConformanceNode, pilot: ConformancePilot) -> None:
        self._node, self._pilot, self._limits = node, pilot, node.configuration.limits
        self.flight_log: FlightLog | None = None

    def fly_scenario(self, name: str) -> Iterator[Check]:
        node = self._node
        # A failed scenario may have left the controller suspended or dead.
        node.signal_controller(signal.SIGCONT)
        node.start_nodes(CONTROLLER)
        if name == "gimbal":
            yield from self._fly_gimbal()
            return
        faults = {
            "stop": self._fly_stop,
            "camera": self._fly_camera_failure,
            "kill": lambda flight_log: self._fly_controller_failure(flight_log, signal.SIGKILL),
            "stall": lambda flight_log: self._fly_controller_failure(flight_log, signal.SIGSTOP),
            "takeover": self._fly_takeover,
        }
        # With a steered gimbal, the runner's zigzag does not need the speed at which a fault begins.
        fast_scenario = "cycle" if self._limits.steer_gimbal else "run"
        scene, flight_log = self._pilot.start_following(fast_scenario if name in faults else name)
        self.flight_log = flight_log
        if name in faults:
            node.wait_until(
                self._is_at_speed,
                "the speed at which the fault begins",
                _TIMEOUT_S,
                self._pilot.send_operator_requests,
            )
            yield from faults[name](flight_log)
            return
        node.wait_until(
            lambda: scene.world_time_s >= scene.duration_s,
            "frames",
            scene.duration_s + _TIMEOUT_S,
            self._pilot.send_operator_requests,
        )
        yield from check_following(scene, flight_log, self._limits)
        yield from check_limits(flight_log, self._limits)

    def _fly_gimbal(self) -> Iterator[Check]:
        """Keep a target in view that passes underneath; then release, regain and yield the gimbal."""
        node, pilot, gimbal = self._node, self._pilot, self._pilot.gimbal
        assert gimbal
        scene, flight_log = pilot.start_following("toward")
        self.flight_log, start_index = flight_log, len(scene.samples) - 1
        duration_s = node.configuration.sim.duration_s or _UNDERPASS_DURATION_S
        node.wait_until(
            lambda: scene.world_time_s >= duration_s,
            "frames",
            duration_s + _TIMEOUT_S,
            pilot.send_operator_requests,
        )
        yield from check_following(scene, flight_log, self._limits)
        yield from check_pointing(scene.samples[start_index:])
        yield from check_limits(flight_log, self._limits)
        start_s = node.get_time_s()
        node.follow_client.disengage(ignore_reply)
        node.wait_until(lambda: gimbal.controller == NO_CONTROLLER, "the gimbal's release", _TIMEOUT_S)
        yield Check("release_latency_s", node.get_time_s() - start_s, maximum=_MAX_TAKEOVER_LATENCY_S)
        # Earlier setpoints may still be queued.
        node.wait_for_duration(_MAX_YIELD_LATENCY_S)
        node.latest.pop(GimbalSetpoint, None)
        node.wait_until(
            lambda: GimbalSetpoint in node.latest and gimbal.controller != NO_CONTROLLER,
            "a gimbal setpoint after engaging again",
            _TIMEOUT_S,
            lambda: node.follow_client.engage(ignore_reply),
        )
        gimbal.take_control()
        node.wait_for_duration(_MAX_YIELD_LATENCY_S)
        messages: list[object] = []
        node.observers.append(messages.append)
        gimbal.point_camera(node.configuration.sim.camera_pitch_deg - 10, 10)
        node.wait_for_duration(_OBSERVATION_S)
        setpoint_count = sum(isinstance(message, GimbalSetpoint) for message in messages)
        yield Check("setpoints_after_takeover", setpoint_count, maximum=0)
        yield Check("control_retaken", gimbal.controller != node.client.ground_station, maximum=0)
        is_reported = node.status is not None and ReasonCode.GIMBAL_TAKEN in node.status.reason_codes
        yield Check("takeover_reported", is_reported, minimum=1)

    def _fly_stop(self, flight_log: FlightLog) -> Iterator[Check]:
        start_index = len(flight_log.simulator.samples) - 1
        self._node.follow_client.disengage(ignore_reply)
        self._wait_for_stop()
        self._node.wait_for_duration(_OBSERVATION_S)
        yield from self._check_stop(flight_log, start_index, 0.0)
        yield Check("engaged_after_stop", self._is_engaged(), maximum=0)

    def _fly_camera_failure(self, flight_log: FlightLog) -> Iterator[Check]:
        node, start_index = self._node, len(flight_log.simulator.samples) - 1
        assert node.scene
        node.scene.camera_fault = node.configuration.sim.fault
        self._wait_for_stop()
        node.wait_for_duration(_OBSERVATION_S)
        yield from self._check_stop(flight_log, start_index, self._limits.input_timeout_s)

    def _fly_controller_failure(
        self, flight_log: FlightLog, signal_number: signal.Signals
    ) -> Iterator[Check]:
        node, pilot = self._node, self._pilot
        timeout_s = pilot.parameters[pilot.firmware.failsafe_parameters[0]]
        node.signal_controller(signal_number)
        start_index = len(flight_log.simulator.samples) - 1
        flight_log.handle_message(
            FollowStatus(node.get_time_s(), FollowState.DISENGAGED, (), engaged=False, ready=False)
        )
        # By then a heartbeat has reported PX4's failsafe.
        node.wait_for_duration(timeout_s + _MAX_TAKEOVER_LATENCY_S)
        self._wait_for_stop()
        failsafe_mode, resumed_s = node.mode, node.get_time_s()
        messages: list[object] = []
        node.observers.append(messages.append)
        node.signal_controller(signal.SIGCONT)
        node.start_nodes(CONTROLLER)
        node.wait_until(
            lambda: (
                node.status
                and node.status.stamp_s > resumed_s
                and ReasonCode.LINK_LOST not in node.status.reason_codes
            ),
            "the controller to receive telemetry",
            _TIMEOUT_S,
        )
        node.wait_for_duration(_OBSERVATION_S)
        yield from self._check_stop(flight_log, start_index, timeout_s)
        modes = [
            failsafe_mode,
            *(message.mode for message in messages if isinstance(message, AutopilotState)),
        ]
        sequence = [mode for mode, _ in itertools.groupby(modes)]
        yield Check("mode_changes", len(sequence) - 1, maximum=0, note=", ".join(sequence))
        yield from self._check_release(messages, resumed_s)

    def _fly_takeover(self, flight_log: FlightLog) -> Iterator[Check]:
        node, modes = self._node, self._pilot.modes
        yield from check_limits(flight_log, self._limits)
        start_s = node.get_time_s()
        node.client.set_mode(modes.MANUAL_MODE)
        node.client.move_stick(_TAKEOVER_STICK)
        node.wait_until(lambda: not self._is_engaged(), "the controller to disengage", _TIMEOUT_S)
        yield Check("disengage_latency_s", node.get_time_s() - start_s, maximum=_MAX_TAKEOVER_LATENCY_S)
        node.wait_for_duration(max(start_s + _MAX_TAKEOVER_LATENCY_S - node.get_time_s(), 0.0))
        messages: list[object] = []
        node.observers.append(messages.append)
        node.wait_for_duration(_OBSERVATION_S / 2)
        stick_direction = normalize_vector(_TAKEOVER_STICK) * cmath.rect(1.0, node.vehicle.yaw_rad)
        yield Check(
            "speed_along_stick_mps", dot(node.vehicle.velocity, stick_direction), minimum=_MIN_PILOT_SPEED_MPS
        )
        # The pilot's switch alone must not re-engage the controller.
        node.client.move_stick(0j)
        node.client.set_mode(modes.EXTERNAL_MODE)
        node.wait_for_duration(_OBSERVATION_S)
        yield from self._check_release(messages, start_s)

    def _check_stop(self, flight_log: FlightLog, start_index: int, latency_s: float) -> Iterator[Check]:
        samples = flight_log.simulator.samples[start_index:]
        last_setpoint = [
            setpoint for setpoint in flight_log.setpoints if setpoint.stamp_s <= samples[0].stamp_s
        ][-1]
        commanded_speed_mps = abs(to_planar(last_setpoint.velocity_enu))
        yield from check_stop(
            samples, commanded_speed_mps, latency_s, self._limits, self._pilot.modes.RETURN_MODE
        )
        yield from check_limits(flight_log, self._limits)

    def _check_release(self, messages: list[object], start_s: float) -> Iterator[Check]:
        """Check that the controller has sent no setpoint since `start_s`, and resumes on request."""
        node = self._node
        stamps_s = [message.stamp_s for message in messages if isinstance(message, Setpoint)]
        # On a simulated clock, a resumed process first reads old values from its /clock queue.
        setpoint_count = sum(stamp_s >= start_s or not node.emulator for stamp_s in stamps_s)
        statuses = [message for message in messages if isinstance(message, FollowStatus)]
        yield Check("unrequested_setpoints", setpoint_count, maximum=0)
        yield Check(
            "engaged_statuses",
            sum(status.engaged and status.stamp_s >= start_s for status in statuses),
            maximum=0,
        )
        request_s = node.get_time_s()
        self._pilot.start_following("stand")
        yield Check("resume_time_s", node.get_time_s() - request_s)

    def _is_engaged(self) -> bool:
        return bool(self._node.status and self._node.status.engaged)

    def _is_at_speed(self) -> bool:
        status, limit_mps = self._node.status, self._limits.max_speed_mps
        if status and ReasonCode.SPEED_CAPPED in status.reason_codes:
            limit_mps = min(limit_mps, self._limits.unverified_speed_mps)
        speed_mps = min(self._node.configuration.suite.fault_speed_mps, _FAULT_SPEED_FRACTION * limit_mps)
        return abs(self._node.vehicle.velocity) >= speed_mps

    def _wait_for_stop(self) -> None:
        """Wait until the vehicle no longer moves along its present course."""
        node, course = self._node, normalize_vector(self._node.vehicle.velocity)
        node.wait_until(
            lambda: dot(node.vehicle.velocity, course) < REST_SPEED_MPS, "the vehicle to stop", _TIMEOUT_S
        )
