"""The raw MAVLink messages that a simulator's pilot needs, on the topics of MAVROS's router."""

import math
import struct
from typing import NamedTuple

import numpy as np
from mavros_msgs.msg import Mavlink
from rclpy.qos import QoSProfile, ReliabilityPolicy
from transforms3d import euler

from uav_follow.messages.vehicle import MavlinkId
from uav_follow.ros.conversions.primitives import create_header, to_seconds

# Below /uasN, where N is the vehicle's system id: from the vehicle, and to it.
SOURCE_TOPIC, SINK_TOPIC = "mavlink_source", "mavlink_sink"
# The queue holds every message type, for as long as a frame takes to render.
QOS = QoSProfile(depth=500, reliability=ReliabilityPolicy.BEST_EFFORT)

HOVER_THROTTLE = 0.5
MANUAL_CONTROL, COMMAND_LONG, SIM_STATE, HIL_STATE_QUATERNION = 69, 76, 108, 115
# Each message's fields in wire order, with those that are not used as padding.
_LAYOUTS: dict[int, struct.Struct] = {
    # lat, lon, alt
    MavlinkId.GLOBAL_POSITION_INT: struct.Struct("<4x3i"),
    # x, y, z, r, target
    MANUAL_CONTROL: struct.Struct("<4h2xB"),
    # param1 to param7, command, target_system, target_component, confirmation
    COMMAND_LONG: struct.Struct("<7fH3B"),
    # q1 to q4, alt, vn, ve, vd, lat_int, lon_int
    SIM_STATE: struct.Struct("<4f44xf8x3f2i"),
    # attitude_quaternion, lat, lon, alt, vx, vy, vz
    HIL_STATE_QUATERNION: struct.Struct("<8x4f12x3i3h"),
}
_CRC_EXTRAS = {MANUAL_CONTROL: 243, COMMAND_LONG: 152}
_FULL_DEFLECTION = 1000
GROUND_STATION_COMPONENT_ID = 190


class GlobalPosition(NamedTuple):
    """A WGS 84 position, with the altitude above mean sea level."""

    latitude_deg: float
    longitude_deg: float
    amsl_m: float


class TrueState(NamedTuple):
    """A simulator's ground truth, in REP 103's axes. The stamp is its arrival at MAVROS."""

    stamp_s: float
    position: GlobalPosition
    roll_pitch_yaw_rad: tuple[float, float, float]
    velocity_enu: tuple[float, float, float]


class Stick(NamedTuple):
    """The right stick as forward + 1j * left, each from -1 to 1, and the throttle from 0 to 1."""

    deflection: complex
    throttle: float = HOVER_THROTTLE


class Command(NamedTuple):
    """A MAV_CMD with its seven parameters."""

    command_id: int
    parameters: tuple[float, ...]


def decode_message(ros_message: Mavlink) -> GlobalPosition | TrueState | Stick | Command | None:
    """Return None for any other message, and for one that is corrupt or has no position."""
    layout = _LAYOUTS.get(ros_message.msgid)
    if layout is None or ros_message.framing_status != Mavlink.FRAMING_OK:
        return None
    # MAVLink 2 omits a payload's trailing zeros.
    fields = layout.unpack_from(ros_message.payload64.tobytes()[: ros_message.len].ljust(layout.size, b"\0"))
    if ros_message.msgid == MANUAL_CONTROL:
        return Stick(complex(fields[0], -fields[1]) / _FULL_DEFLECTION, fields[2] / _FULL_DEFLECTION)
    if ros_message.msgid == COMMAND_LONG:
        return Command(fields[7], fields[:7])
    if ros_message.msgid == MavlinkId.GLOBAL_POSITION_INT:
        return _decode_position(*fields)
    if ros_message.msgid == SIM_STATE:
        position, velocity_ned = _decode_position(fields[8], fields[9], fields[4] * 1e3), fields[5:8]
    else:
        position, velocity_ned = _decode_position(*fields[4:7]), tuple(cmps / 100 for cmps in fields[7:])
    if position is None or not math.isfinite(sum(fields)):
        return None
    angles_rad, velocity_enu = _swap_ned_and_enu(euler.quat2euler(fields[:4]), velocity_ned)
    return TrueState(to_seconds(ros_message.header.stamp), position, angles_rad, velocity_enu)


def encode_position(position: GlobalPosition, system_id: int) -> Mavlink:
    return _create_message(MavlinkId.GLOBAL_POSITION_INT, system_id, 1, *_scale_position(position))


def encode_true_state(state: TrueState, message_id: int, system_id: int) -> Mavlink:
    angles_rad, velocity_ned = _swap_ned_and_enu(state.roll_pitch_yaw_rad, state.velocity_enu)
    position = _scale_position(state.position)
    fields = (*position, *(round(mps * 100) for mps in velocity_ned))
    if message_id == SIM_STATE:
        fields = (state.position.amsl_m, *velocity_ned, *position[:2])
    message = _create_message(message_id, system_id, 1, *euler.euler2quat(*angles_rad), *fields)
    message.header = create_header(state.stamp_s)
    return message


def encode_stick(stick: Stick, sender_id: int, target_id: int, sequence: int) -> Mavlink:
    """Return a ground station's MANUAL_CONTROL. MAVROS's own has a system id that ArduPilot ignores."""
    axes = stick.deflection.conjugate() * _FULL_DEFLECTION
    fields = round(axes.real), round(axes.imag), round(stick.throttle * _FULL_DEFLECTION), 0, target_id
    return _create_ground_station_message(MANUAL_CONTROL, sender_id, sequence, *fields)


def encode_command(command: Command, sender_id: int, target_id: int, sequence: int) -> Mavlink:
    """Return a ground station's COMMAND_LONG to the autopilot."""
    fields = *command.parameters, command.command_id, target_id, 1, 0
    return _create_ground_station_message(COMMAND_LONG, sender_id, sequence, *fields)


def _create_ground_station_message(message_id: int, sender_id: int, sequence: int, *fields: float) -> Mavlink:
    message = _create_message(message_id, sender_id, GROUND_STATION_COMPONENT_ID, *fields)
    message.seq = sequence % 256
    # The router forwards the checksum as it is, but removes the payload's trailing zeros.
    payload = message.payload64.tobytes().rstrip(b"\0")
    message.len = len(payload)
    frame = bytes([message.len, 0, 0, message.seq, sender_id, message.compid, message_id, 0, 0])
    message.checksum = compute_checksum(frame + payload + bytes([_CRC_EXTRAS[message_id]]))
    return message


def compute_checksum(data: bytes) -> int:
    """Return MAVLink's checksum, CRC-16/MCRF4XX."""
    checksum = 0xFFFF
    for byte in data:
        checksum ^= byte
        for _ in range(8):
            checksum = checksum >> 1 ^ 0x8408 * (checksum & 1)
    return checksum


def _create_message(message_id: int, system_id: int, component_id: int, *fields: float) -> Mavlink:
    payload = _LAYOUTS[message_id].pack(*fields)
    return Mavlink(
        framing_status=Mavlink.FRAMING_OK,
        magic=Mavlink.MAVLINK_V20,
        len=len(payload),
        sysid=system_id,
        compid=component_id,
        msgid=int(message_id),
        payload64=np.frombuffer(payload + bytes(-len(payload) % 8), "<u8").tolist(),
    )


def _decode_position(latitude_e7: int, longitude_e7: int, amsl_mm: float) -> GlobalPosition | None:
    if not (latitude_e7 or longitude_e7):
        return None
    return GlobalPosition(latitude_e7 / 1e7, longitude_e7 / 1e7, amsl_mm / 1e3)


def _scale_position(position: GlobalPosition) -> tuple[float, ...]:
    return (
        round(position.latitude_deg * 1e7),
        round(position.longitude_deg * 1e7),
        round(position.amsl_m * 1e3),
    )


def _swap_ned_and_enu(
    angles_rad: tuple[float, ...], velocity: tuple[float, ...]
) -> tuple[tuple[float, float, float], tuple[float, float, float]]:
    """Convert Euler angles and a velocity between NED and ENU. The conversion is its own inverse."""
    roll_rad, pitch_rad, yaw_rad = angles_rad
    return (roll_rad, -pitch_rad, math.pi / 2 - yaw_rad), (velocity[1], velocity[0], -velocity[2])
