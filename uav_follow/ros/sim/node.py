"""The sim node: publishes the simulated vehicle on MAVROS's and a camera's topics, with a scripted pilot."""

import math
import time
from collections import deque
from collections.abc import Sequence
from functools import partial

from uav_follow.messages.picture import STAMP_TOLERANCE_S, Frame
from uav_follow.messages.vehicle import Setpoint
from uav_follow.ros.base.coroutine import NodeBarrier
from uav_follow.ros.base.node import FollowNode, run_node
from uav_follow.ros.base.simulated_source import SimulatedSourceNode
from uav_follow.ros.bringup.node_parameters import MavrosParameters
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.mavros.emulator_services import create_mavros_services
from uav_follow.ros.sim.operator import ScriptedOperatorClient
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.simulator import STEP_S, Simulator, SimulatorInput

_SYNCHRONIZED_NODES = ("tracker", "geolocator", "follow_controller", "recorder")
_BARRIER_PERIOD_S = 0.1
# The maximum lead of the clock over an unacknowledged frame or barrier request.
_MAX_LEAD_S = 0.04
# In wall time. A dead node must not pause the flight forever.
_TIMEOUT_S = 2.0


class _Backlog:
    """The messages that one node has not acknowledged. An acknowledgment also covers earlier stamps."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        # Each message's stamp, and the simulated time at which it was sent.
        self._sent: deque[tuple[float, float]] = deque()
        self._waiting_since_wall_s = 0.0

    def record_sent(self, stamp_s: float, now_s: float) -> None:
        if not self._sent:
            self._waiting_since_wall_s = time.monotonic()
        self._sent.append((stamp_s, now_s))

    def acknowledge_stamp(self, stamp_s: float, *_: object) -> None:
        self._waiting_since_wall_s = time.monotonic()
        while self._sent and self._sent[0][0] < stamp_s + STAMP_TOLERANCE_S:
            self._sent.popleft()

    def is_blocking(self, now_s: float) -> bool:
        is_behind = bool(self._sent) and now_s - self._sent[0][1] > _MAX_LEAD_S
        return is_behind and time.monotonic() - self._waiting_since_wall_s < self._timeout_s


class ClockGate:
    """Pauses the simulated clock while a node lags, so that a loaded machine only slows a flight down."""

    def __init__(self, node: FollowNode, timeout_s: float = _TIMEOUT_S) -> None:
        self._now_s, self._barrier_sent_s = 0.0, -math.inf
        self._barriers = {
            name: (NodeBarrier(node, name), _Backlog(timeout_s)) for name in _SYNCHRONIZED_NODES
        }
        self._frame_backlog = _Backlog(timeout_s)
        # The nodes that the simulator itself has killed or suspended.
        self.ignored_nodes: set[str] = set()
        node.add_route(Frame, lambda frame: self._frame_backlog.record_sent(frame.stamp_s, self._now_s))
        node.subscribe_topic(topics.BOX, lambda box: self._frame_backlog.acknowledge_stamp(box.stamp_s))

    def is_step_allowed(self, now_s: float) -> bool:
        """Return whether the clock may advance from the simulated time `now_s`. Call it before every step."""
        self._now_s = now_s
        barriers = [entry for name, entry in self._barriers.items() if name not in self.ignored_nodes]
        if now_s - self._barrier_sent_s >= _BARRIER_PERIOD_S:
            self._barrier_sent_s = now_s
            for barrier, backlog in barriers:
                if barrier.is_available():
                    backlog.record_sent(now_s, now_s)
                    barrier.send_request(partial(backlog.acknowledge_stamp, now_s))
        return not (
            self._frame_backlog.is_blocking(now_s)
            or any(backlog.is_blocking(now_s) for _, backlog in barriers)
        )


# The simulated clock's initial time. A zero stamp means "unset" in ROS.
_CLOCK_START_S = 1000.0


class SimNode(SimulatedSourceNode):
    """Steps the simulator on a timer, and passes it the controller's setpoints and MAVROS requests."""

    def __init__(self, name: str = "sim") -> None:
        super().__init__(name)
        self._simulator = self.create_simulator(self.get_parameter_set(SimParameters))
        self.create_source_interfaces(lambda width, height: self._simulator.camera)
        prefix = self.get_parameter_set(MavrosParameters).mavros_prefix
        create_mavros_services(self, prefix, self._simulator.autopilot, self._forward_to_simulator)
        self.subscribe_topic(mavros.SETPOINT.with_prefix(prefix), self._handle_setpoint)
        self.subscribe_topic(mavros.STATUS_TEXT.with_prefix(prefix), self._forward_to_simulator)
        self._scripted_operator = ScriptedOperatorClient(self, self._simulator, self.follow_client)
        self._clock_gate = ClockGate(self) if self.is_clock_source else None

    def create_simulator(self, parameters: SimParameters) -> Simulator:
        return Simulator(parameters)

    def start_source(self) -> None:
        self.create_steady_timer(STEP_S, self.step)

    def step(self) -> None:
        if self._clock_gate and not self._clock_gate.is_step_allowed(self._simulator.time_s):
            return
        now_s = (
            _CLOCK_START_S + self._simulator.time_s + STEP_S if self.is_clock_source else self.get_time_s()
        )
        self.publish_clock(now_s)
        self.route_messages(self._simulator.handle_timer(now_s))
        self._scripted_operator.handle_timer()
        self.is_done = self._simulator.is_finished

    def _forward_to_simulator(self, message: SimulatorInput) -> Sequence[object]:
        return self._simulator.handle_message(message, self.get_time_s())

    def _handle_setpoint(self, setpoint: Setpoint) -> None:
        self._forward_to_simulator(setpoint)
        self._scripted_operator.output_writer.handle_message(setpoint)

    def close(self) -> None:
        self._scripted_operator.output_writer.close()


def main() -> int:
    return run_node(SimNode)
