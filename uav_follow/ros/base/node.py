"""The base classes of all nodes: parameters, message routing, diagnostics, startup and shutdown."""

import copy
import logging
import signal
import sys
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar, cast

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.serialization import deserialize_message
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import SubscriptionEventCallbacks
from std_srvs.srv import Trigger

from uav_follow.control.parameters import LIVE_PARAMETERS
from uav_follow.errors import BAD_INPUT_EXIT_STATUS, InputError, create_unknown_name_error
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel, Reply
from uav_follow.messages.serialization import replace_header_stamp
from uav_follow.parameters import Parameters, ScalarValue
from uav_follow.ros.base.diagnostics import DiagnosticReporter, TopicMonitor
from uav_follow.ros.base.executor import DirectExecutor
from uav_follow.ros.bringup import registry
from uav_follow.ros.conversions.topic import Topic
from uav_follow.stage import Stage
from uav_follow.startup import exempt_from_gc

HOUSEKEEPING_PERIOD_S = 0.5

ParametersT = TypeVar("ParametersT", bound=Parameters)
MessageT = TypeVar("MessageT")
InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")


class FollowNode(Node):
    """A node with validated parameters and diagnostics, which routes stage messages by their type."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.is_done = False
        self._parameter_sets = _declare_parameters(self, name)
        self.diagnostics = DiagnosticReporter(self, self.log_message)
        self._routes: dict[type, list[Callable[[Any], object]]] = {Diagnostic: [self.diagnostics.set_status]}
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_steady_timer(
            HOUSEKEEPING_PERIOD_S, lambda: self.diagnostics.publish_report(self.get_time_s())
        )
        library_logger = logging.getLogger("uav_follow")
        # Of several nodes in one process, only the latest logs the library's records.
        library_logger.handlers = [_RosLogHandler(self)]
        library_logger.setLevel(logging.INFO)

    def create_publisher(self, *arguments: Any, **options: Any) -> Any:
        """Omit rclpy's default QoS event handlers, which the executor would poll for every message."""
        no_callbacks = PublisherEventCallbacks(use_default_callbacks=False)
        return super().create_publisher(*arguments, event_callbacks=no_callbacks, **options)

    def create_subscription(self, *arguments: Any, **options: Any) -> Any:
        no_callbacks = SubscriptionEventCallbacks(use_default_callbacks=False)
        return super().create_subscription(*arguments, event_callbacks=no_callbacks, **options)

    def get_parameter_set(self, parameter_type: type[ParametersT]) -> ParametersT:
        """Return one of the parameter sets that the registry lists for this node."""
        return cast(ParametersT, self._parameter_sets[parameter_type])

    def get_time_s(self) -> float:
        """Return the ROS time, which is simulated if `use_sim_time` is set."""
        return float(self.get_clock().now().nanoseconds * 1e-9)

    def create_steady_timer(self, period_s: float, callback: Callable[[], object]) -> Any:
        """Create a timer on the steady clock, which runs even while simulated time is paused."""
        return self.create_timer(period_s, callback, clock=self._steady_clock)

    def add_route(self, message_type: type[MessageT], handler: Callable[[MessageT], object]) -> None:
        """Call `handler` with each emitted message of exactly `message_type`."""
        self._routes.setdefault(message_type, []).append(handler)

    def route_messages(self, messages: Iterable[object]) -> None:
        """Pass each message to the handlers of its type, in the order of their registration."""
        for message in messages:
            for handler in self._routes.get(type(message), ()):
                handler(message)

    def create_topic_publisher(self, topic: Topic) -> Any:
        """Create a publisher without a route."""
        return self.create_publisher(topic.ros_type, topic.name, **_create_qos_options(topic.publisher_qos))

    def advertise_topic(self, topic: Topic, frame_id: str = "") -> Any:
        """Create and return a publisher, and route the topic's message type to it."""
        publisher = self.create_topic_publisher(topic)
        self.add_route(topic.message_type, lambda message: publisher.publish(topic.to_ros(message, frame_id)))
        return publisher

    def subscribe_topic(self, topic: Topic, on_message: Callable[[Any], object]) -> None:
        """Create a monitored subscription that converts each ROS message to its stage message."""
        convert = _cache_conversion(topic) if topic.is_constant else topic.from_ros
        callback = self.create_topic_monitor(topic).wrap_callback(
            lambda ros: topic.message_filter(ros) and on_message(convert(ros))
        )
        options = _create_qos_options(topic.subscriber_qos)
        self.create_subscription(topic.ros_type, topic.name, callback, raw=topic.is_constant, **options)

    def create_topic_monitor(
        self, topic: Topic, is_required: Callable[[], bool] = lambda: True
    ) -> TopicMonitor:
        """Return a monitor whose timeouts and errors appear in this node's diagnostics."""
        monitor = TopicMonitor(self.resolve_topic_name(topic.name), topic.timeout_s, is_required)
        self.diagnostics.monitors.append(monitor)
        return monitor

    def advertise_service(self, name: str, service_type: type, handler: Callable[[Any], Reply]) -> None:
        """Create a service whose response has the fields `success` and `message`."""

        self.create_service(
            service_type, name, lambda request, response: fill_response(response, handler(request))
        )

    def advertise_trigger(self, name: str, handler: Callable[[], Reply]) -> None:
        self.advertise_service(name, Trigger, lambda _: handler())

    def close(self) -> None:
        """Release resources. It is called once before the process exits, while publishers still work."""

    def log_message(self, level: DiagnosticLevel, text: str) -> None:
        # rclpy binds each call site to one severity.
        if level == DiagnosticLevel.OK:
            self.get_logger().info(text)
        elif level == DiagnosticLevel.WARN:
            self.get_logger().warning(text)
        else:
            self.get_logger().error(text)


class StageNode(FollowNode, Generic[InputT, OutputT]):
    """A node that runs one `Stage`."""

    def attach_stage(
        self, stage: Stage[InputT, OutputT], topics: Iterable[Topic], discarded: Collection[type] = ()
    ) -> None:
        """Subscribe to those `topics` that are inputs of `stage`, and start its timer on the ROS clock.

        Each output type must already have a route, or be listed in `discarded`.
        """
        unrouted_types = set(stage.OUTPUTS) - self._routes.keys() - set(discarded)
        if unrouted_types:
            names = ", ".join(sorted(output_type.__name__ for output_type in unrouted_types))
            raise TypeError(f"node {self.get_name()} has no route for these stage outputs: {names}")
        self._stage = stage
        for topic in topics:
            if topic.message_type in stage.INPUTS:
                self.subscribe_topic(topic, self.handle_message)
        self.create_timer(stage.timer_period_s, self.handle_timer)

    def handle_message(self, message: InputT) -> None:
        self.route_messages(self._stage.handle_message(message, self.get_time_s()))

    def handle_timer(self) -> None:
        self.route_messages(self._stage.handle_timer(self.get_time_s()))

    def find_conflicting_namespace(self, topic_name: str) -> str | None:
        """Return the namespace of another vehicle whose node of the same name publishes `topic_name`.

        This node's own namespace is excluded, because a killed predecessor stays in the graph for seconds.
        """
        if self.count_publishers(topic_name) < 2:
            return None
        publishers = self.get_publishers_info_by_topic(topic_name)
        namespaces = {entry.node_namespace for entry in publishers if entry.node_name == self.get_name()}
        return min(namespaces - {self.get_namespace()}, default=None)


def fill_response(response: Any, reply: Reply) -> Any:
    response.success, response.message = reply.success, reply.message
    if reply.code:
        response.code = reply.code
    return response


def run_node(create_node: Callable[[], FollowNode], ros_arguments: list[str] | None = None) -> int:
    """Spin a node until it is done or a stop signal arrives, and return the process's exit status."""
    return run_nodes([create_node], ros_arguments)


def run_nodes(factories: Iterable[Callable[[], FollowNode]], ros_arguments: list[str] | None = None) -> int:
    """Spin the first node in this thread and each other one in its own. All stop when one does."""
    stop_requests: list[object] = []
    # rclpy's signal handlers would shut down the context before the controller has sent its stop.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda received, _: stop_requests.append(received))
    rclpy.init(args=ros_arguments, signal_handler_options=SignalHandlerOptions.NO)
    try:
        # A node imports its message types and optional libraries as it starts.
        with exempt_from_gc():
            first_node, *other_nodes = [create_node() for create_node in factories]
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(_spin_node, node, stop_requests) for node in other_nodes]
            _spin_node(first_node, stop_requests)
        for future in futures:
            future.result()
    except InputError as error:
        print(f"uav-follow: {error}", file=sys.stderr)
        return BAD_INPUT_EXIT_STATUS
    finally:
        rclpy.shutdown()
    return 0


def _spin_node(node: FollowNode, stop_requests: list[object]) -> None:
    executor = DirectExecutor(node)
    try:
        # The housekeeping timer bounds every wait, so a stop request is handled within its period.
        while not (stop_requests or node.is_done):
            executor.run_ready_callbacks()
    finally:
        stop_requests.append(node)
        node.close()
        executor.shutdown()
        node.destroy_node()


class _RosLogHandler(logging.Handler):
    """Forwards the records of Python's `logging` to a node's logger."""

    def __init__(self, node: FollowNode) -> None:
        super().__init__()
        self._node = node

    def emit(self, record: logging.LogRecord) -> None:
        self._node.log_message(
            DiagnosticLevel.OK if record.levelno < logging.WARNING else DiagnosticLevel.WARN,
            record.getMessage(),
        )


def _declare_parameters(node: Node, node_name: str) -> dict[type, Parameters]:
    """Validate the node's overrides, declare its ROS parameters, and return its parameter sets by type."""
    # rclpy has no public access to an undeclared override, and a misspelled name must be an error.
    overrides = {name: override.value for name, override in node._parameter_overrides.items()}
    specs = registry.get_parameter_specs(node_name)
    for name in overrides.keys() - specs.keys():
        # A file's /** section may contain other nodes' parameters.
        if not registry.is_ros_parameter(name) and not registry.is_other_nodes_parameter(node_name, name):
            raise create_unknown_name_error("parameter", name, specs)
    parameter_sets = registry.build_parameter_sets(node_name, overrides)
    for name, spec in specs.items():
        value: ScalarValue = spec.validate_value(name, overrides.get(name, spec.default))
        is_live = node_name == "follow_controller" and name in LIVE_PARAMETERS
        descriptor = ParameterDescriptor(
            description=spec.description, additional_constraints=spec.constraint_text, read_only=not is_live
        )
        node.declare_parameter(name, value, descriptor, ignore_override=True)
    return parameter_sets


def _cache_conversion(topic: Topic) -> Callable[[bytes], object]:
    """Return a converter of serialized messages that reuses its result while only the stamp changes."""
    cache: dict[bytes, object] = {}

    def convert_message(data: bytes) -> object:
        if (key := replace_header_stamp(data, 0)) not in cache:
            cache.clear()
            cache[key] = topic.from_ros(deserialize_message(data, topic.ros_type))
        return cache[key]

    return convert_message


def _create_qos_options(profile: QoSProfile) -> dict[str, Any]:
    """Return the keyword arguments that let `qos_overrides` parameters change `profile`."""
    # rclpy writes an override into the profile object, which other topics use too.
    options = QoSOverridingOptions.with_default_policies()
    return {"qos_profile": copy.copy(profile), "qos_overriding_options": options}
