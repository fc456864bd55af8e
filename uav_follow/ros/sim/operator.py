"""Connects the scripted pilot to the nodes' services, and yields control to a human operator."""

from collections import Counter

from uav_follow.control.parameters import ControllerParameters
from uav_follow.messages import topic_names
from uav_follow.messages.picture import Frame
from uav_follow.messages.vehicle import VehiclePose
from uav_follow.msg import OperatorRequest
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.base.operator_requests import FollowClient
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.topics import CONSOLE_HEARTBEAT
from uav_follow.ros.sim.flight_output import FlightOutputWriter
from uav_follow.ros.sim.parameters import FlightOutputParameters
from uav_follow.sim.scripted_pilot import PrepareRequest, ScriptedPilot, SelectRequest
from uav_follow.sim.simulator import Simulator

# The simulator stores the ground truth of every frame, so the duration must be bounded.
_MAX_FLIGHT_DURATION_S = 3600.0
_HEARTBEAT_EXTENSION_S = 10.0


class ManualTakeoverMonitor:
    """Detects requests from a human operator, after which the scripted pilot neither selects nor engages.

    Unless `duration_s` is set, the flight is extended after a takeover and while a console is connected.
    """

    def __init__(self, node: FollowNode, simulator: Simulator) -> None:
        self._simulator = simulator
        self._scripted_request_counts: Counter[str] = Counter()
        self.is_manual = False
        if not simulator.parameters.auto_start:
            simulator.is_crowd_paused = not simulator.parameters.duration_s
            self._enter_manual_mode()
        node.create_subscription(
            OperatorRequest, topic_names.OPERATOR_REQUESTS, self._handle_request, qos.DEFAULT
        )
        node.subscribe_topic(
            CONSOLE_HEARTBEAT, lambda _: self._extend_flight(simulator.time_s + _HEARTBEAT_EXTENSION_S)
        )

    def expect_scripted_request(self, action: str) -> None:
        """Announce a scripted request, so that it is not mistaken for a human's."""
        self._scripted_request_counts[action] += 1

    def _handle_request(self, request: OperatorRequest) -> None:
        if request.action == OperatorRequest.PREPARE:
            return
        if request.action == OperatorRequest.ENGAGE and request.success:
            self._simulator.is_crowd_paused = False
        if self._scripted_request_counts[request.action]:
            self._scripted_request_counts[request.action] -= 1
        else:
            self._enter_manual_mode()

    def _enter_manual_mode(self) -> None:
        self.is_manual = True
        self._extend_flight(_MAX_FLIGHT_DURATION_S)

    def _extend_flight(self, time_s: float) -> None:
        if not self._simulator.parameters.duration_s:
            self._simulator.duration_s = max(self._simulator.duration_s, min(time_s, _MAX_FLIGHT_DURATION_S))


class ScriptedOperatorClient:
    """Sends the scripted pilot's requests, and feeds the nodes' outputs to it and to the output writer."""

    def __init__(self, node: FollowNode, simulator: Simulator, client: FollowClient) -> None:
        self._client = client
        self._pilot = ScriptedPilot(simulator)
        self._takeover_monitor = ManualTakeoverMonitor(node, simulator)
        self.output_writer = FlightOutputWriter(
            simulator,
            node.get_parameter_set(FlightOutputParameters),
            node.get_parameter_set(ControllerParameters),
        )
        for topic in (topics.BOX, topics.ESTIMATE, topics.STATUS):
            node.subscribe_topic(topic, self._handle_message)
        node.add_route(Frame, self.output_writer.handle_message)
        node.add_route(VehiclePose, self.output_writer.handle_message)

    def handle_timer(self) -> None:
        for request in self._pilot.handle_timer():
            # The pilot repeats a request until it takes effect, so the replies are ignored.
            if isinstance(request, PrepareRequest):
                self._client.prepare(lambda reply: None)
            elif self._takeover_monitor.is_manual:
                continue
            elif isinstance(request, SelectRequest):
                self._takeover_monitor.expect_scripted_request(OperatorRequest.SELECT)
                self._client.select_target(request.box, request.stamp_s, lambda reply: None)
            else:
                self._takeover_monitor.expect_scripted_request(OperatorRequest.ENGAGE)
                self._client.engage(lambda reply: None)
        self.output_writer.print_progress()

    def _handle_message(self, message: object) -> None:
        self._pilot.handle_message(message)
        self.output_writer.handle_message(message)
