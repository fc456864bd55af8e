"""The MAVROS services that the emulated autopilot provides."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from mavros_msgs import msg, srv
from rcl_interfaces.msg import ParameterType, ParameterValue
from rcl_interfaces.srv import GetParameters

from uav_follow.messages import topic_names, vehicle
from uav_follow.messages.gimbal import GimbalControlRequest, MavlinkAddress
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.conversions import qos
from uav_follow.ros.mavros import gimbal_topics, mavlink, pilot
from uav_follow.ros.mavros.identity import VehicleIdentity
from uav_follow.ros.mavros.services import (
    MAV_CMD_REQUEST_MESSAGE,
)

_MAV_RESULT_ACCEPTED, _MAV_RESULT_FAILED = 0, 4
_INTEGER_PARAMETERS = ("COM_OBL_RC_ACT", "MAV_FWDEXTSP", "FENCE_ENABLE")


class EmulatedAutopilot(Protocol):
    """The pilot's commands to an emulated autopilot."""

    def set_mode(self, mode: str) -> bool: ...

    def arm(self) -> None: ...

    def take_off(self, above_home_m: float) -> bool: ...


def create_mavros_services(
    node: FollowNode,
    prefix: str,
    autopilot: EmulatedAutopilot,
    query_emulator: Callable[[Any], Sequence[Any]],
) -> None:
    """Create MAVROS's services and its gimbal input. `query_emulator` returns a request's responses."""

    def set_interval(request: Any, response: Any) -> Any:
        query_emulator(vehicle.StreamRequest(request.message_id, request.message_rate))
        response.success = True
        return response

    def run_command(request: Any, response: Any) -> Any:
        if request.command == gimbal_topics.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE:
            query_emulator(GimbalControlRequest(MavlinkAddress(round(request.param1), round(request.param2))))
            return _set_result(response, True)
        is_supported = (request.command, request.param1) == (
            MAV_CMD_REQUEST_MESSAGE,
            vehicle.MavlinkId.HEARTBEAT,
        )
        if is_supported:
            query_emulator(vehicle.HeartbeatRequest())
        return _set_result(response, is_supported)

    def get_parameters(request: Any, response: Any) -> Any:
        response.values = [
            _to_parameter_value(query_emulator(vehicle.ParameterRequest(name))) for name in request.names
        ]
        return response

    def set_mode(request: Any, response: Any) -> Any:
        autopilot.set_mode(request.custom_mode)
        # As in MAVROS, this means that the request was sent, not that it was accepted.
        response.mode_sent = True
        return response

    def arm(request: Any, response: Any) -> Any:
        if request.value:
            autopilot.arm()
        return _set_result(response, request.value)

    def take_off(request: Any, response: Any) -> Any:
        return _set_result(response, autopilot.take_off(request.altitude))

    node.create_service(
        srv.MessageInterval, f"{prefix}/{topic_names.MAVROS_MESSAGE_INTERVAL_SERVICE}", set_interval
    )
    node.create_service(srv.CommandLong, f"{prefix}/{topic_names.MAVROS_COMMAND_SERVICE}", run_command)
    node.create_service(
        GetParameters, f"{prefix}/{topic_names.MAVROS_GET_PARAMETERS_SERVICE}", get_parameters
    )
    node.subscribe_topic(gimbal_topics.SETPOINT.with_prefix(prefix), query_emulator)
    node.create_service(srv.SetMode, f"{prefix}/{pilot.SET_MODE}", set_mode)
    node.create_service(srv.CommandBool, f"{prefix}/{pilot.ARM}", arm)
    node.create_service(srv.CommandTOL, f"{prefix}/{pilot.TAKE_OFF}", take_off)


def create_identity_service(node: FollowNode, prefix: str, identity: VehicleIdentity) -> None:
    """Create MAVROS's vehicle_info_get service, which reports `identity`."""

    def get_vehicle_info(request: Any, response: Any) -> Any:
        available = msg.VehicleInfo.HAVE_INFO_HEARTBEAT | msg.VehicleInfo.HAVE_INFO_AUTOPILOT_VERSION
        response.vehicles = [msg.VehicleInfo(available_info=available, **identity._asdict())]
        response.success = True
        return response

    node.create_service(srv.VehicleInfoGet, f"{prefix}/{pilot.GET_VEHICLE_INFO}", get_vehicle_info)


def create_router_topics(node: FollowNode, router_prefix: str, deliver: Callable[[object], object]) -> Any:
    """Pass the MAVLink sent to the vehicle to `deliver`, and return the publisher for the vehicle's own."""
    node.create_subscription(
        msg.Mavlink,
        f"{router_prefix}/{mavlink.SINK_TOPIC}",
        lambda ros_message: deliver(mavlink.decode_message(ros_message)),
        qos.LATEST_BEST_EFFORT,
    )
    return node.create_publisher(msg.Mavlink, f"{router_prefix}/{mavlink.SOURCE_TOPIC}", mavlink.QOS)


def _to_parameter_value(responses: Sequence[vehicle.AutopilotParameter]) -> ParameterValue:
    if not responses:
        return ParameterValue()
    if responses[0].name in _INTEGER_PARAMETERS:
        return ParameterValue(type=ParameterType.PARAMETER_INTEGER, integer_value=int(responses[0].value))
    return ParameterValue(type=ParameterType.PARAMETER_DOUBLE, double_value=float(responses[0].value))


def _set_result(response: Any, is_accepted: bool) -> Any:
    response.success, response.result = (
        is_accepted,
        _MAV_RESULT_ACCEPTED if is_accepted else _MAV_RESULT_FAILED,
    )
    return response
