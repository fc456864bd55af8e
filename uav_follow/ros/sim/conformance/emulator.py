"""The emulated autopilot as a SITL behind MAVROS, on a simulated clock that waits for the nodes."""

import math
from dataclasses import replace

from rosgraph_msgs.msg import Clock

from uav_follow.messages.gimbal import GimbalSetpoint
from uav_follow.messages.vehicle import MavlinkId, Setpoint
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.primitives import to_time
from uav_follow.ros.mavros import gimbal_topics, identity, mavlink
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.mavros.emulator_services import (
    create_identity_service,
    create_mavros_services,
    create_router_topics,
)
from uav_follow.ros.sim.conformance.parameters import FIRMWARES
from uav_follow.ros.sim.node import ClockGate
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.simulator import STEP_S, Simulator
from uav_follow.sim.vehicle.gimbal import GROUND_STATION_ADDRESS
from uav_follow.sim.vehicle.mavros import HOME_GEODETIC

_IDENTITIES = {
    "px4": identity.VehicleIdentity(1, identity.MAV_AUTOPILOT_PX4, uid=identity.PX4_SITL_UID),
    "ardupilot": identity.VehicleIdentity(1, identity.MAV_AUTOPILOT_ARDUPILOTMEGA),
}
_HOME = mavlink.GlobalPosition(*HOME_GEODETIC)
# A zero stamp means "none" in ROS.
_CLOCK_START_S = 1000.0
_CLOCK_STEP_S = 2 * STEP_S
_NODE_TIMEOUT_S = 15.0
_MAX_SETPOINT_AGE_S = 0.5


class Emulator:
    """Provides the MAVROS topics, services and raw MAVLink that the suite uses."""

    def __init__(self, node: FollowNode, prefix: str, parameters: SimParameters) -> None:
        self._node, self._firmware = node, FIRMWARES[parameters.autopilot]
        self._identity = _IDENTITIES[parameters.autopilot]
        # The suite renders its own scenes, so this simulator's camera runs at its lowest rate.
        on_ground = replace(parameters, scenario="stand", height_m=0.0, fps=3.0, fault="none")
        self._simulator = Simulator(on_ground, rendered=False)
        self.set_mode, self.arm = self._simulator.autopilot.set_mode, self._simulator.autopilot.arm
        if parameters.autopilot == "ardupilot":
            self._simulator.autopilot.parameters[identity.ARDUPILOT_OUTPUT_MASK] = 0.0
        for topic in mavros.get_telemetry_topics(node):
            node.advertise_topic(topic)
        node.subscribe_topic(mavros.SETPOINT.with_prefix(prefix), self._handle_setpoint)
        create_mavros_services(
            node, prefix, self, lambda request: self._simulator.handle_message(request, self.now_s)
        )
        create_identity_service(node, prefix, self._identity)
        self._mavlink_publisher = create_router_topics(node, prefix, self._handle_mavlink)
        self._clock_publisher = node.create_publisher(Clock, "/clock", qos.LATEST)
        self._due_s: dict[int, float] = {}
        self.clock_gate = ClockGate(node, _NODE_TIMEOUT_S)
        self.now_s = _CLOCK_START_S

    def take_off(self, altitude_m: float) -> bool:
        return self._simulator.autopilot.take_off(
            altitude_m - _HOME.amsl_m * self._firmware.is_takeoff_altitude_amsl
        )

    def advance_clock(self) -> None:
        """Simulate one step, unless a node is behind."""
        if not self.clock_gate.is_step_allowed(self.now_s):
            return
        now_s = self.now_s = self.now_s + _CLOCK_STEP_S
        self._clock_publisher.publish(Clock(clock=to_time(now_s)))
        self._node.route_messages(self._simulator.handle_timer(now_s))
        state, system_id = self._simulator.vehicle.state, self._identity.sysid
        position = self._firmware.unproject_position(state.position, state.z_m, _HOME)
        if self._is_due(MavlinkId.GLOBAL_POSITION_INT):
            self._mavlink_publisher.publish(mavlink.encode_position(position, system_id))
        if self._is_due(message_id := self._firmware.truth_message_id):
            angles_rad = state.roll_rad, state.pitch_rad, state.yaw_rad
            velocity_enu = state.velocity.real, state.velocity.imag, state.climb_mps
            truth = mavlink.TrueState(now_s, position, angles_rad, velocity_enu)
            self._mavlink_publisher.publish(mavlink.encode_true_state(truth, message_id, system_id))

    def _is_due(self, message_id: int) -> bool:
        rate_hz = self._simulator.mavros.rates_hz.get(message_id, 0.0)
        if rate_hz <= 0 or self.now_s < self._due_s.get(message_id, 0.0):
            return False
        self._due_s[message_id] = self.now_s + 1 / rate_hz - _CLOCK_STEP_S / 2
        return True

    def _handle_setpoint(self, setpoint: Setpoint) -> None:
        # A resumed process reads old values from its /clock queue, which cannot happen with a real clock.
        if self.now_s - setpoint.stamp_s < _MAX_SETPOINT_AGE_S:
            self._simulator.handle_message(setpoint, self.now_s)

    def _handle_mavlink(self, message: object) -> None:
        if isinstance(message, mavlink.Stick):
            self._simulator.autopilot.stick = message.deflection
        elif isinstance(message, mavlink.Command) and (gimbal := self._simulator.mavros.gimbal):
            if message.command_id == gimbal_topics.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE:
                gimbal.configure_controller(GROUND_STATION_ADDRESS, GROUND_STATION_ADDRESS)
            elif message.command_id == gimbal_topics.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW:
                angles_rad = (-math.radians(angle_deg) for angle_deg in message.parameters[:2])
                gimbal.handle_setpoint(
                    GimbalSetpoint(self._identity.sysid, *angles_rad), GROUND_STATION_ADDRESS
                )
