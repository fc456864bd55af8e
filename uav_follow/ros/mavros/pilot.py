"""A scripted pilot's connection to MAVROS. Only the conformance suite uses it, and only on a simulator."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import rclpy
from mavros_msgs import msg, srv
from rcl_interfaces.msg import ParameterType
from rcl_interfaces.srv import GetParameters

from uav_follow.errors import EnvironmentSetupError
from uav_follow.messages import topic_names
from uav_follow.messages.gimbal import MavlinkAddress
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.mavros import mavlink
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.mavros.identity import VehicleIdentity

GET_VEHICLE_INFO, SET_MODE, ARM, TAKE_OFF = "vehicle_info_get", "set_mode", "cmd/arming", "cmd/takeoff"
_SERVICE_TYPES = {
    GET_VEHICLE_INFO: srv.VehicleInfoGet,
    topic_names.MAVROS_GET_PARAMETERS_SERVICE: GetParameters,
    topic_names.MAVROS_MESSAGE_INTERVAL_SERVICE: srv.MessageInterval,
    SET_MODE: srv.SetMode,
    ARM: srv.CommandBool,
    TAKE_OFF: srv.CommandTOL,
}
_READ_ONLY_SERVICES = (GET_VEHICLE_INFO, topic_names.MAVROS_GET_PARAMETERS_SERVICE)
_STICK_PERIOD_S = 0.05


class PilotClient:
    """Calls block in `wait_for_future`, which spins the node. Commands raise until `take_control`."""

    def __init__(self, node: FollowNode, prefix: str, wait_for_future: Callable[[Any], None]) -> None:
        self._node, self._wait_for_future = node, wait_for_future
        self._clients = {
            name: node.create_client(ros_type, f"{prefix}/{name}")
            for name, ros_type in _SERVICE_TYPES.items()
        }
        self._exclusive_topics = [node.resolve_topic_name(mavros.STATE.with_prefix(prefix).name)]
        self._has_control = False
        # Hundreds of raw messages arrive each second, so they are polled on a node that no executor spins.
        self._raw_node = rclpy.create_node(
            f"{node.get_name()}_mavlink", start_parameter_services=False, enable_rosout=False
        )
        self._mavlink_subscription: Any = None
        self._system_id = 0
        self._is_closed = threading.Event()
        self._stick_thread: threading.Thread | None = None
        self.stick = mavlink.Stick(0j)

    def get_identity(self) -> VehicleIdentity | None:
        """Return None until MAVROS has the vehicle's HEARTBEAT and AUTOPILOT_VERSION."""
        response = self._call_service(GET_VEHICLE_INFO)
        required = msg.VehicleInfo.HAVE_INFO_HEARTBEAT | msg.VehicleInfo.HAVE_INFO_AUTOPILOT_VERSION
        if not (
            response and response.vehicles and response.vehicles[0].available_info & required == required
        ):
            return None
        return VehicleIdentity(*(getattr(response.vehicles[0], name) for name in VehicleIdentity._fields))

    def get_parameters(self, names: Sequence[str]) -> dict[str, float]:
        """Return the values of those autopilot parameters in `names` that MAVROS has downloaded."""
        response = self._call_service(topic_names.MAVROS_GET_PARAMETERS_SERVICE, names=list(names))
        return {
            name: value.integer_value if value.type == ParameterType.PARAMETER_INTEGER else value.double_value
            for name, value in zip(names, response.values if response else (), strict=False)
            if value.type != ParameterType.PARAMETER_NOT_SET
        }

    def take_control(self, router_prefix: str, system_id: int, ground_station_id: int) -> None:
        """Allow commands and start the stick's stream. The caller has identified a simulator."""
        self._mavlink_subscription = self._raw_node.create_subscription(
            msg.Mavlink, f"{router_prefix}/{mavlink.SOURCE_TOPIC}", lambda _: None, mavlink.QOS
        )
        # Two routers on one topic would both forward our commands.
        self._exclusive_topics.append(self._mavlink_subscription.topic_name)
        self._require_single_vehicle()
        self._has_control, self._system_id = True, system_id
        sink = self._raw_node.create_publisher(
            msg.Mavlink, f"{router_prefix}/{mavlink.SINK_TOPIC}", mavlink.QOS
        )
        sequence = itertools.count()
        self.send_stick = lambda: sink.publish(
            mavlink.encode_stick(self.stick, ground_station_id, system_id, next(sequence))
        )
        self.ground_station = MavlinkAddress(ground_station_id, mavlink.GROUND_STATION_COMPONENT_ID)
        self.send_command: Callable[[mavlink.Command], object] = lambda command: sink.publish(
            mavlink.encode_command(command, ground_station_id, system_id, next(sequence))
        )
        self._stick_thread = threading.Thread(target=self._repeat_stick, daemon=True)
        self._stick_thread.start()

    def receive_mavlink(self) -> Iterator[object]:
        """Yield the vehicle's decoded messages since the last call."""
        while self._mavlink_subscription and (
            received := self._mavlink_subscription.handle.take_message(msg.Mavlink, False)
        ):
            if received[0].sysid == self._system_id and (message := mavlink.decode_message(received[0])):
                yield message

    def move_stick(self, deflection: complex, throttle: float = mavlink.HOVER_THROTTLE) -> None:
        self.stick = mavlink.Stick(deflection, throttle)
        self.send_stick()

    def request_stream(self, message_id: int, rate_hz: float) -> None:
        self._call_service(
            topic_names.MAVROS_MESSAGE_INTERVAL_SERVICE, message_id=int(message_id), message_rate=rate_hz
        )

    def set_mode(self, mode: str) -> None:
        self._call_service(SET_MODE, custom_mode=mode)

    def arm(self) -> None:
        self._call_service(ARM, value=True)

    def take_off(self, altitude_m: float) -> bool:
        """Command a takeoff. `altitude_m` is above sea level for PX4, and above home for ArduCopter."""
        current_position = dict.fromkeys(("latitude", "longitude", "yaw"), math.nan)
        response = self._call_service(TAKE_OFF, altitude=altitude_m, **current_position)
        return bool(response and response.success)

    def close(self) -> None:
        self._is_closed.set()
        if self._stick_thread:
            self._stick_thread.join()
        self._raw_node.destroy_node()

    def _repeat_stick(self) -> None:
        """Run in a thread: building a scene can outlast the 0.5 s after which PX4 reports a lost stick."""
        while not self._is_closed.wait(_STICK_PERIOD_S):
            self.send_stick()

    def _require_single_vehicle(self) -> None:
        for name in self._exclusive_topics:
            if (count := self._node.count_publishers(name)) > 1:
                raise EnvironmentSetupError(
                    f"{name} has {count} publishers, so a command could reach another vehicle"
                )

    def _call_service(self, name: str, **fields: object) -> Any:
        """Return the response, or None if the service is unavailable or times out."""
        self._require_single_vehicle()
        if not (self._has_control or name in _READ_ONLY_SERVICES):
            raise RuntimeError(f"{name} was called before the vehicle was identified as a simulator")
        client = self._clients[name]
        if not client.service_is_ready():
            return None
        future = client.call_async(_SERVICE_TYPES[name].Request(**fields))
        self._wait_for_future(future)
        client.remove_pending_request(future)
        return future.result()
