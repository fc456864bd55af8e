"""The closed loop in one process, without ROS: it routes messages between the simulator and the stages."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.stage import FollowController
from uav_follow.errors import create_unknown_name_error
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.stage import Geolocator
from uav_follow.messages.diagnostics import Diagnostic
from uav_follow.messages.estimate import Transform
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import Frame, TargetBox
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import Setpoint
from uav_follow.sim.flight_log import FlightLog
from uav_follow.sim.flight_metrics import FlightMetrics, compute_flight_metrics
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.scripted_pilot import PrepareRequest, ScriptedPilot, SelectRequest
from uav_follow.sim.simulator import STEP_S, GroundTruthSample, Simulator
from uav_follow.sim.synthetic_perception import SYNTHETIC_TRACKER_NAME, SyntheticTracker
from uav_follow.stage import Stage
from uav_follow.tracking.stage import TrackerParameters, TrackerStage

# Far from zero, so that confusing the scenario time with the nodes' clock causes a visible error.
_CLOCK_START_S = 1000.0
# The subscription queue depth. A stalled process handles the queued messages when it resumes.
_QUEUE_DEPTH = 5
# Outputs that may have no receiving stage. Observers read the status and diagnostics, and the simulator
# emits only Frame or GroundTruthSample, depending on the tracker in use.
_TERMINAL_OUTPUTS: set[type] = {FollowStatus, Diagnostic, Frame, GroundTruthSample}


@dataclass(frozen=True)
class FlightParameters:
    """The parameters of the simulator and of each stage."""

    sim: SimParameters
    tracker: TrackerParameters
    geolocator: GeolocatorParameters
    controller: ControllerParameters

    def __post_init__(self) -> None:
        self.controller.check_mount(self.geolocator.mount)

    @classmethod
    def from_values(cls, values: Mapping[str, object]) -> "FlightParameters":
        """Assign each value to every parameter set that declares its name."""
        parameter_classes = (SimParameters, TrackerParameters, GeolocatorParameters, ControllerParameters)
        names = [parameter_class.get_specs().keys() for parameter_class in parameter_classes]
        for name in values:
            if not any(name in declared_names for declared_names in names):
                raise create_unknown_name_error("parameter", name, set().union(*names))
        sim, tracker, geolocator, controller = (
            {name: values[name] for name in values if name in declared_names} for declared_names in names
        )
        controller_parameters = ControllerParameters.from_values(controller)
        if controller_parameters.steer_gimbal:
            sim.setdefault("mount", "gimbal")
        sim_parameters = SimParameters.from_values(sim)
        return cls(
            sim_parameters,
            TrackerParameters.from_values(tracker),
            GeolocatorParameters.from_values(sim_parameters.get_geolocator_values() | geolocator),
            controller_parameters,
        )


def check_routes(stages: Sequence[Stage[Any, object]]) -> None:
    """Raise TypeError if a stage declares an output that neither a stage nor the loop accounts for."""
    routed = {message_type for stage in stages for message_type in stage.INPUTS} | _TERMINAL_OUTPUTS
    for stage in stages:
        if unrouted := [output.__name__ for output in stage.OUTPUTS if output not in routed]:
            raise TypeError(f"{type(stage).__name__} outputs {', '.join(unrouted)}, which no stage receives")


class ClosedLoopFlight:
    """One simulated flight with the tracker, geolocator, controller and scripted pilot."""

    def __init__(self, parameters: FlightParameters) -> None:
        self.parameters = parameters
        rendered = parameters.tracker.tracker != SYNTHETIC_TRACKER_NAME
        self.simulator = Simulator(parameters.sim, rendered=rendered)
        self.tracker = TrackerStage(parameters.tracker) if rendered else SyntheticTracker(self.simulator)
        self.geolocator = Geolocator(parameters.geolocator)
        self.controller = FollowController(parameters.controller)
        self.pilot = ScriptedPilot(self.simulator)
        self.flight_log = FlightLog(self.simulator)
        # Each observer is called with every message, after the stages have handled it.
        self.observers: list[Callable[[object], None]] = [
            self.pilot.handle_message,
            self.flight_log.handle_message,
        ]
        self.now_s = _CLOCK_START_S
        self._step_count = 0
        # The fault that suspends the controller; None while it runs.
        self._controller_fault: str | None = None
        self._stalled_queues: dict[type, deque[Any]] = {}
        check_routes([self.simulator, self.tracker, self.geolocator, self.controller])
        self._build_routes()

    def run(self, until_s: float | None = None) -> "ClosedLoopFlight":
        """Run until scenario time `until_s`, or by default to the end of the scenario."""
        while not self.simulator.is_finished if until_s is None else self.simulator.time_s < until_s:
            self.step()
        return self

    def step(self) -> None:
        """Advance by STEP_S: call the timers that are due, then the scripted pilot."""
        self._step_count += 1
        self.now_s = _CLOCK_START_S + self._step_count * STEP_S + self.simulator.fault_injector.clock_step_s
        fault = self.simulator.fault_injector.active_fault
        self._set_controller_fault(fault if fault in ("controller_death", "controller_stall") else None)
        for stage, steps_per_period in self._schedule:
            if self._step_count % steps_per_period == 0:
                self.publish(stage.handle_timer(self.now_s))
        for request in self.pilot.handle_timer():
            if isinstance(request, SelectRequest):
                self.tracker.select_box(*request)
            elif not self._controller_fault:
                service = (
                    self.controller.prepare if isinstance(request, PrepareRequest) else self.controller.engage
                )
                service(self.now_s)
                self.publish(self.controller.handle_timer(self.now_s))

    def publish(self, messages: Iterable[object]) -> None:
        """Deliver `messages`, and the outputs that they cause, in breadth-first order."""
        queue = deque(messages)
        while queue:
            message = queue.popleft()
            if isinstance(message, TargetBox):
                message = self.simulator.fault_injector.corrupt_box(message)
            for stage in self._subscribers.get(type(message), ()):
                queue += stage.handle_message(message, self.now_s)
            if self._controller_fault == "controller_stall" and isinstance(message, FollowController.INPUTS):
                self._stalled_queues.setdefault(type(message), deque(maxlen=_QUEUE_DEPTH)).append(message)
            for observer in self.observers:
                observer(message)

    def compute_metrics(self) -> FlightMetrics:
        return compute_flight_metrics(self.flight_log, self.parameters.controller)

    def _set_controller_fault(self, fault: str | None) -> None:
        """Suspend or resume the controller. It restarts after a death; a stall fills its queues."""
        old_fault, self._controller_fault = self._controller_fault, fault
        if fault == old_fault:
            return
        if fault:
            reasons = (Reason(ReasonCode.SHUTDOWN, "the controller is not running"),)
            self.flight_log.handle_message(
                FollowStatus(self.now_s, FollowState.DISENGAGED, reasons, False, False)
            )
        elif old_fault == "controller_death":
            self.controller = FollowController(self.parameters.controller)
        self._build_routes()
        queues, self._stalled_queues = self._stalled_queues, {}
        for message in itertools.chain.from_iterable(queues.values()):
            self.publish(self.controller.handle_message(message, self.now_s))

    def _build_routes(self) -> None:
        stages: list[Stage[Any, object]] = [self.simulator, self.tracker, self.geolocator]
        stages += [] if self._controller_fault else [self.controller]
        self._schedule = [(stage, max(round(stage.timer_period_s / STEP_S), 1)) for stage in stages]
        self._subscribers: dict[type, list[Stage[Any, object]]] = {}
        for stage in stages:
            for message_type in stage.INPUTS:
                self._subscribers.setdefault(message_type, []).append(stage)
        # The geolocator is the only publisher of transforms, and does not need to receive its own.
        del self._subscribers[Transform]
        if self.parameters.controller.dry_run:
            del self._subscribers[Setpoint]
