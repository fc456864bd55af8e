"""Operator requests: asynchronous service clients, and the topic that mirrors requests for recording."""

from collections.abc import Callable, Mapping
from typing import Any

from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from uav_follow.geometry.box import Box
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import Reply
from uav_follow.msg import OperatorRequest
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.primitives import create_header, to_time
from uav_follow.srv import SelectTarget

OnReply = Callable[[Reply], object]


def call_service(client: Any, request: Any, on_reply: OnReply = lambda _: None) -> None:
    """Send the request of any operator service, and pass its result to `on_reply`."""
    client.call_async(request).add_done_callback(lambda future: on_reply(_to_reply(future.result())))


def create_select_request(
    box: Box, stamp_s: float, *, is_point: bool, tolerance_px: float = 0.0
) -> SelectTarget.Request:
    """Build a selection in pixels. `stamp_s=0` selects in the latest frame."""
    x, y, width, height = map(float, box)
    return SelectTarget.Request(
        stamp=to_time(stamp_s),
        x=x,
        y=y,
        width=width,
        height=height,
        is_point=is_point,
        tolerance_px=tolerance_px,
    )


def create_set_parameters_request(values: Mapping[str, object]) -> SetParametersAtomically.Request:
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    return SetParametersAtomically.Request(parameters=parameters)


def _to_reply(response: Any) -> Reply:
    if isinstance(response, SetParametersAtomically.Response):
        return Reply(response.result.successful, response.result.reason)
    return Reply(response.success, response.message, getattr(response, "code", ""))


class FollowClient:
    """Sends an operator's requests on behalf of a replay or a simulation."""

    def __init__(self, node: FollowNode) -> None:
        self.is_controller_required = True
        self._select_client = node.create_client(SelectTarget, topic_names.SELECT_SERVICE)
        self._clear_client = node.create_client(Trigger, topic_names.CLEAR_SERVICE)
        self._prepare_client = node.create_client(Trigger, topic_names.PREPARE_SERVICE)
        self._engage_client = node.create_client(Trigger, topic_names.ENGAGE_SERVICE)
        self._disengage_client = node.create_client(Trigger, topic_names.DISENGAGE_SERVICE)

    @property
    def is_connected(self) -> bool:
        clients = [self._select_client, self._clear_client]
        if self.is_controller_required:
            clients += [self._prepare_client, self._engage_client, self._disengage_client]
        return all(client.service_is_ready() for client in clients)

    def select_target(self, box: Box, stamp_s: float, on_reply: OnReply, *, is_point: bool = False) -> None:
        call_service(self._select_client, create_select_request(box, stamp_s, is_point=is_point), on_reply)

    def clear_target(self, on_reply: OnReply) -> None:
        call_service(self._clear_client, Trigger.Request(), on_reply)

    def prepare(self, on_reply: OnReply) -> None:
        call_service(self._prepare_client, Trigger.Request(), on_reply)

    def engage(self, on_reply: OnReply) -> None:
        call_service(self._engage_client, Trigger.Request(), on_reply)

    def disengage(self, on_reply: OnReply) -> None:
        call_service(self._disengage_client, Trigger.Request(), on_reply)


class RequestLog:
    """Publishes each operator request with its result."""

    def __init__(self, node: FollowNode) -> None:
        self._publisher = node.create_publisher(OperatorRequest, topic_names.OPERATOR_REQUESTS, qos.DEFAULT)

    def publish_request(self, action: str, stamp_s: float, reply: Reply, **details: object) -> Reply:
        """Publish the request, and return `reply`. `details` holds further fields of OperatorRequest."""
        fields = {"action": action, "success": reply.success, "message": reply.message, **details}
        self._publisher.publish(OperatorRequest(header=create_header(stamp_s), **fields))
        return reply
