"""The follow controller node."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rcl_interfaces.msg import SetParametersResult
from rclpy.parameter import Parameter

from uav_follow.control.parameters import LIVE_PARAMETERS, ControllerParameters
from uav_follow.control.stage import OPERATOR_STOP, ControllerInput, ControllerOutput, FollowController
from uav_follow.messages import topic_names, vehicle
from uav_follow.messages.diagnostics import PipelineLatency, Reply
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowPlan, FollowStatus, GraphState, SelectionNotice
from uav_follow.messages.gimbal import GimbalControlRequest, GimbalSetpoint
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.msg import OperatorRequest
from uav_follow.ros.base.deadline import terminate_after
from uav_follow.ros.base.node import StageNode, run_node
from uav_follow.ros.base.operator_requests import RequestLog
from uav_follow.ros.bringup.node_parameters import (
    ControllerReplayParameters,
    FrameParameters,
    MavrosParameters,
)
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.primitives import to_seconds
from uav_follow.ros.mavros import gimbal_topics
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.mavros.services import MavrosRequestClient, configure_mavros
from uav_follow.ros.mission.server import FollowPersonServer

_PLAN_PERIOD_S = 0.1
_SHUTDOWN_FLUSH_S = 0.1
_MAX_SETPOINT_AGE_S = 0.15
# The sum of this, `_MAX_SETPOINT_AGE_S` and one control period is below PX4's default COM_OF_LOSS_T of 1 s.
_PUBLISH_TIMEOUT_S = 0.7


class FollowControllerNode(StageNode[ControllerInput, ControllerOutput]):
    """Runs the controller, and connects it to MAVROS, the operator's services and the console."""

    def __init__(self) -> None:
        super().__init__("follow_controller")
        parameters = self.get_parameter_set(ControllerParameters)
        mavros_parameters = self.get_parameter_set(MavrosParameters)
        if mavros_parameters.listen_only:
            # Even with dry_run=False, the setpoints then reach only the dry-run topic.
            parameters = replace(
                parameters, dry_run=not self.get_parameter_set(ControllerReplayParameters).as_flown
            )
        self._controller = FollowController(parameters)
        self._is_commanding = not (parameters.dry_run or mavros_parameters.listen_only)
        self._map_frame = self.get_parameter_set(FrameParameters).frame_prefix + "map"
        self._graph_state = GraphState()
        self._published_plan: FollowPlan | None = None
        self._was_engaged = False
        self._request_log = RequestLog(self)
        self.advertise_topic(topics.STATUS, self._map_frame)
        self._latency_publisher = self.advertise_topic(topics.LATENCY)
        discarded_types = self._connect_mavros(mavros_parameters)
        input_topics = [*mavros.get_telemetry_topics(self), topics.CAMERA_INFO, topics.ESTIMATE, topics.FIX]
        self.attach_stage(self._controller, [*input_topics, topics.CONSOLE_HEARTBEAT], discarded_types)
        self._connect_operator()

    def _connect_mavros(self, parameters: MavrosParameters) -> list[type]:
        """Route the outputs for the autopilot, and return the output types that this mode discards."""
        prefix = parameters.mavros_prefix
        discarded_types: list[type] = []
        if self._is_commanding:
            self._setpoint_publisher = self.create_topic_publisher(mavros.SETPOINT.with_prefix(prefix))
            self.add_route(vehicle.Setpoint, self._publish_setpoint)
            self.advertise_topic(mavros.STATUS_TEXT.with_prefix(prefix))
        else:
            self.advertise_topic(mavros.DRY_RUN_SETPOINT, self._map_frame)
            discarded_types.append(vehicle.StatusText)
        if self._is_commanding and self._controller.parameters.steer_gimbal:
            self.advertise_topic(gimbal_topics.SETPOINT.with_prefix(prefix))
        else:
            discarded_types += [GimbalSetpoint, GimbalControlRequest]
        if parameters.listen_only:
            self.subscribe_topic(topics.AUTOPILOT_PARAMETERS, self.handle_message)
            discarded_types += [vehicle.HeartbeatRequest, vehicle.StreamRequest, vehicle.ParameterRequest]
        else:
            self.advertise_topic(topics.AUTOPILOT_PARAMETERS)
            MavrosRequestClient(self, prefix, self._handle_mavros_response)
            configure_mavros(self, parameters)
        return discarded_types

    def _connect_operator(self) -> None:
        controller = self._controller
        self.advertise_topic(topics.PLAN)
        self.create_steady_timer(_PLAN_PERIOD_S, self._publish_plan_if_changed)
        self.add_route(FollowStatus, self._record_console_timeout)
        self.add_on_set_parameters_callback(self._set_live_parameters)
        self.create_subscription(
            OperatorRequest, topic_names.OPERATOR_REQUESTS, self._handle_operator_request, qos.DEFAULT
        )
        self.advertise_trigger(
            topic_names.PREPARE_SERVICE,
            partial(self._execute_command, OperatorRequest.PREPARE, controller.prepare),
        )
        self._mission_server = FollowPersonServer(
            self,
            self._map_frame,
            partial(self._execute_command, OperatorRequest.ENGAGE, controller.engage),
            self._disengage,
        )
        self.advertise_trigger(topic_names.DISENGAGE_SERVICE, self._stop_for_operator)
        for service_name, command in (
            (topic_names.ENGAGE_LEASED_SERVICE, controller.engage_with_heartbeat),
            (topic_names.ENGAGE_SERVICE, controller.engage),
        ):
            self.advertise_trigger(
                service_name, partial(self._execute_command, OperatorRequest.ENGAGE, command)
            )

    def handle_message(self, message: ControllerInput) -> None:
        super().handle_message(message)
        if isinstance(message, TargetEstimate) and self._latency_publisher.get_subscription_count():
            self.route_messages([PipelineLatency(self.get_time_s() - message.stamp_s)])
        self._mission_server.handle_message(message)

    def handle_timer(self) -> None:
        # The topic has no publisher if the depth node has no model or has exited.
        has_depth = self.count_publishers(self.resolve_topic_name(topic_names.DEPTH_FIT)) > 0
        graph_state = GraphState(self._describe_conflict(), has_depth)
        if graph_state != self._graph_state:
            self._graph_state = graph_state
            self.handle_message(graph_state)
        if graph_state.conflict is not None:
            self.diagnostics.report_warning(graph_state.conflict)
        super().handle_timer()

    def close(self) -> None:
        self._execute_command(OperatorRequest.DISENGAGE, self._controller.shut_down, is_automatic=True)
        # MAVROS subscribes with best effort, so there is no acknowledgment to wait for.
        time.sleep(_SHUTDOWN_FLUSH_S)

    def _publish_setpoint(self, setpoint: vehicle.Setpoint) -> None:
        """Publish unless the process stalled after the control step, which the stage cannot observe.

        A failsafe may have begun during the stall, and a late setpoint would cancel it.
        """
        message = mavros.SETPOINT.to_ros(setpoint, self._map_frame)
        # The process may also stall between the check and the delivery. A simulated clock waits for it.
        with terminate_after(0 if self.get_parameter("use_sim_time").value else _PUBLISH_TIMEOUT_S):
            if self.get_time_s() - setpoint.stamp_s < _MAX_SETPOINT_AGE_S:
                self._setpoint_publisher.publish(message)

    def _describe_conflict(self) -> str | None:
        """Describe another controller that publishes the same setpoint topic, if there is one."""
        if not self._is_commanding:
            return None
        topic_name = self._setpoint_publisher.topic_name
        if namespace := self.find_conflicting_namespace(topic_name):
            return f"{namespace} also commands {topic_name}; give each vehicle its own mavros_prefix"
        return None

    def _handle_mavros_response(self, response: vehicle.StreamResponse | vehicle.AutopilotParameter) -> None:
        self.handle_message(response)
        if isinstance(response, vehicle.AutopilotParameter):
            self.route_messages([response])

    def _handle_operator_request(self, request: OperatorRequest) -> None:
        if request.action == OperatorRequest.SELECT and request.success:
            self.handle_message(SelectionNotice(to_seconds(request.header.stamp)))

    def _disengage(self, reason: Reason) -> Reply:
        command = partial(self._controller.disengage, reason=reason)
        return self._execute_command(OperatorRequest.DISENGAGE, command, is_automatic=reason != OPERATOR_STOP)

    def _stop_for_operator(self) -> Reply:
        reply = self._disengage(OPERATOR_STOP)
        self._mission_server.handle_operator_stop()
        return reply

    def _execute_command(
        self, action: str, command: Callable[[float], Reply], *, is_automatic: bool = False
    ) -> Reply:
        """Run `command`, publish its effect in an immediate control step, and log the request."""
        now_s = self.get_time_s()
        reply = command(now_s)
        super().handle_timer()
        return self._request_log.publish_request(action, now_s, reply, is_automatic=is_automatic)

    def _set_live_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        # rclpy has already rejected the read-only parameters, and it handles its own.
        reply = self._controller.update_parameters(
            {parameter.name: parameter.value for parameter in parameters if parameter.name in LIVE_PARAMETERS}
        )
        self._publish_plan_if_changed()
        return SetParametersResult(successful=reply.success, reason=reply.message)

    def _publish_plan_if_changed(self) -> None:
        if (plan := self._controller.plan) != self._published_plan:
            self._published_plan = plan
            self.route_messages([plan])

    def _record_console_timeout(self, status: FollowStatus) -> None:
        """Log a watchdog timeout as a disengage request, because a recording contains no heartbeats."""
        if self._was_engaged and status.reason_code is ReasonCode.CONSOLE_TIMEOUT:
            reply = Reply(True, status.reasons[0].text)
            self._request_log.publish_request(
                OperatorRequest.DISENGAGE, status.stamp_s, reply, is_automatic=True
            )
        self._was_engaged = status.engaged


def main() -> int:
    return run_node(FollowControllerNode)
