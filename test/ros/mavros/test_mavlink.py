"""The raw MAVLink conversions, against bytes that pymavlink encoded."""

import math
import struct

import pytest
from mavros_msgs.msg import Mavlink

from uav_follow.ros.mavros import mavlink

# Roll 0.1, pitch -0.2 and yaw 0.3 rad in NED, at 1 m/s north, 2 m/s east and 0.5 m/s up.
QUATERNION, LOCATION = "ed5a7b3fd737833dcfb0babd311f1d3e", "4c52401c44f41705"
PAYLOADS = {
    mavlink.HIL_STATE_QUATERNION: f"{'00' * 8}{QUATERNION}{'00' * 12}{LOCATION}d2ad07006400c800ceff",
    mavlink.SIM_STATE: f"{QUATERNION}{'00' * 44}00a0fb43{'00' * 8}0000803f00000040000000bf{LOCATION}",
}


def create_message(message_id, payload, framing_status=Mavlink.FRAMING_OK):
    """Pad the last word with ones, as MAVROS leaves other data there."""
    words = [word for (word,) in struct.iter_unpack("<Q", payload + b"\xff" * (-len(payload) % 8))]
    return Mavlink(framing_status=framing_status, msgid=message_id, len=len(payload), payload64=words)


@pytest.mark.parametrize("message_id", PAYLOADS)
def test_true_state_is_decoded_to_enu(message_id):
    state = mavlink.decode_message(create_message(message_id, bytes.fromhex(PAYLOADS[message_id])))
    assert state.position == pytest.approx((47.397742, 8.545594, 503.25), abs=1e-8)
    assert state.roll_pitch_yaw_rad == pytest.approx((0.1, 0.2, math.pi / 2 - 0.3))
    assert state.velocity_enu == pytest.approx((2.0, 1.0, 0.5))


def test_corrupt_or_truncated_truth_is_ignored():
    payload = bytes.fromhex(PAYLOADS[mavlink.SIM_STATE])
    assert mavlink.decode_message(create_message(mavlink.SIM_STATE, payload, Mavlink.FRAMING_BAD_CRC)) is None
    # Without the extension fields lat_int and lon_int.
    assert mavlink.decode_message(create_message(mavlink.SIM_STATE, payload[:-8])) is None


def test_stick_has_the_reference_payload_and_checksum():
    message = mavlink.encode_stick(mavlink.Stick(0.25 + 0.6j), sender_id=255, target_id=2, sequence=263)
    assert message.payload64.tobytes()[: message.len].hex() == "fa00a8fdf4010000000002"
    assert (message.seq, message.checksum) == (7, 0xEC64)


def test_command_has_the_checksum_of_its_truncated_payload():
    message = mavlink.encode_command(mavlink.Command(1001, (255, 190, -1, -1, 0, 0, 0)), 255, 2, sequence=5)
    assert (message.len, message.checksum) == (32, 0x182B)
