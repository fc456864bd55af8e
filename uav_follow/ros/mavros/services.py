"""Clients of the MAVROS services, and the runtime configuration of its plugins."""

import json
import time
from collections.abc import Callable
from typing import Any

from mavros_msgs import srv
from rcl_interfaces.msg import ParameterType
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter

from uav_follow.messages import topic_names, vehicle
from uav_follow.messages.gimbal import GimbalControlRequest
from uav_follow.ros.base.node import HOUSEKEEPING_PERIOD_S, FollowNode
from uav_follow.ros.bringup.node_parameters import MavrosParameters
from uav_follow.ros.mavros.gimbal_topics import create_control_command

MAV_CMD_REQUEST_MESSAGE = 512
# MAVROS itself times out a stream request after 1 s.
_RESPONSE_TIMEOUT_S = 2.0
# MAVROS waits 5 s for a command's acknowledgment, and queues further commands meanwhile.
_COMMAND_TIMEOUT_S = 6.0
# MAVROS may restart, or start after this node.
_CONFIGURATION_PERIOD_S = 2.0
_TIMESYNC_RATE_HZ = 10.0


class QueuedServiceClient:
    """An asynchronous service client that has at most one request in progress.

    MAVROS throws if a command arrives while another of its type is in progress, and queues only 10 requests.
    """

    def __init__(
        self, node: FollowNode, service_type: type, name: str, timeout_s: float = _RESPONSE_TIMEOUT_S
    ) -> None:
        self._timeout_s = timeout_s
        self._client = node.create_client(service_type, name)
        self._queue: dict[object, tuple[Any, Callable[[Any], object]]] = {}
        self._future: Any = None
        self._deadline_s = 0.0
        node.create_steady_timer(HOUSEKEEPING_PERIOD_S, self._send_next_request)

    def enqueue_request(self, key: object, request: Any, on_response: Callable[[Any], object]) -> None:
        """Queue `request`, replacing a queued request that has the same `key`."""
        self._queue[key] = request, on_response
        self._send_next_request()

    def _send_next_request(self) -> None:
        if self._future is not None and not self._future.done():
            if time.monotonic() < self._deadline_s:
                return
            self._client.remove_pending_request(self._future)
        self._future = None
        if not (self._queue and self._client.service_is_ready()):
            return
        request, on_response = self._queue.pop(next(iter(self._queue)))

        def handle_done(future: Any) -> None:
            on_response(future.result())
            self._send_next_request()

        self._future = self._client.call_async(request)
        self._deadline_s = time.monotonic() + self._timeout_s
        self._future.add_done_callback(handle_done)


class MavrosRequestClient:
    """Routes the controller's requests to MAVROS services. The controller retries those without effect."""

    def __init__(
        self,
        node: FollowNode,
        prefix: str,
        on_response: Callable[[vehicle.StreamResponse | vehicle.AutopilotParameter], object],
    ) -> None:
        self._on_response = on_response
        self._interval_client = QueuedServiceClient(
            node, srv.MessageInterval, f"{prefix}/{topic_names.MAVROS_MESSAGE_INTERVAL_SERVICE}"
        )
        self._parameter_client = QueuedServiceClient(
            node, GetParameters, f"{prefix}/{topic_names.MAVROS_GET_PARAMETERS_SERVICE}"
        )
        self._command_client = QueuedServiceClient(
            node, srv.CommandLong, f"{prefix}/{topic_names.MAVROS_COMMAND_SERVICE}", _COMMAND_TIMEOUT_S
        )
        node.add_route(vehicle.HeartbeatRequest, self._request_heartbeat)
        node.add_route(GimbalControlRequest, self._request_gimbal_control)
        node.add_route(vehicle.StreamRequest, self._request_stream)
        node.add_route(vehicle.ParameterRequest, self._request_parameter)

    def _request_heartbeat(self, heartbeat: vehicle.HeartbeatRequest) -> None:
        request = srv.CommandLong.Request(
            command=MAV_CMD_REQUEST_MESSAGE, param1=float(vehicle.MavlinkId.HEARTBEAT)
        )
        self._command_client.enqueue_request(heartbeat, request, lambda _: None)

    def _request_gimbal_control(self, control: GimbalControlRequest) -> None:
        # One key, so that a release replaces a queued acquisition.
        self._command_client.enqueue_request(
            GimbalControlRequest, create_control_command(control), lambda _: None
        )

    def _request_stream(self, stream: vehicle.StreamRequest) -> None:
        request = srv.MessageInterval.Request(
            message_id=int(stream.message_id), message_rate=float(stream.rate_hz)
        )
        self._interval_client.enqueue_request(
            stream.message_id,
            request,
            lambda response: self._on_response(vehicle.StreamResponse(stream.message_id, response.success)),
        )

    def _request_parameter(self, parameter: vehicle.ParameterRequest) -> None:
        def handle_response(response: GetParameters.Response) -> None:
            # MAVROS returns PARAMETER_NOT_SET until it has pulled the autopilot's parameter list.
            for value in response.values:
                if value.type == ParameterType.PARAMETER_INTEGER:
                    self._on_response(vehicle.AutopilotParameter(parameter.name, float(value.integer_value)))
                elif value.type == ParameterType.PARAMETER_DOUBLE:
                    self._on_response(vehicle.AutopilotParameter(parameter.name, value.double_value))

        self._parameter_client.enqueue_request(
            parameter.name, GetParameters.Request(names=[parameter.name]), handle_response
        )


def configure_mavros(node: FollowNode, parameters: MavrosParameters) -> None:
    """Keep time synchronization and the rangefinder's topic configured, unless the user has set them.

    Both are off by default, and MAVROS 2.15 ignores plugin parameters in a parameter file.
    """
    rangefinder = {
        "id": parameters.rangefinder_id,
        "frame_id": "rangefinder",
        "orientation": "PITCH_270",
        "field_of_view": 0.0,
    }
    defaults = {
        "time": Parameter("timesync_rate", value=_TIMESYNC_RATE_HZ),
        "distance_sensor": Parameter("config", value=json.dumps({parameters.rangefinder_topic: rangefinder})),
    }
    for plugin_name, parameter in defaults.items():
        _keep_parameter_set(node, f"{parameters.mavros_prefix}/{plugin_name}", parameter)


def _keep_parameter_set(node: FollowNode, plugin_node_name: str, parameter: Parameter) -> None:
    getter = QueuedServiceClient(node, GetParameters, f"{plugin_node_name}/get_parameters")
    setter = QueuedServiceClient(node, SetParameters, f"{plugin_node_name}/set_parameters")

    def set_if_unset(response: Any) -> None:
        if not any(value.double_value or value.string_value for value in response.values):
            set_request = SetParameters.Request(parameters=[parameter.to_parameter_msg()])
            setter.enqueue_request(parameter.name, set_request, lambda _: None)

    request = GetParameters.Request(names=[parameter.name])
    node.create_steady_timer(
        _CONFIGURATION_PERIOD_S, lambda: getter.enqueue_request(parameter.name, request, set_if_unset)
    )
