"""The messages to and from MAVROS: one class for each topic or service, with MAVROS's semantics."""

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.pose import Pose

STICK_CHANNEL_COUNT = 4
_MIN_PULSE_US, _MAX_PULSE_US = 700, 2300


class MavlinkId(enum.IntEnum):
    """The MAVLink messages behind the topics."""

    HEARTBEAT = 0
    SYS_STATUS = 1
    GPS_RAW_INT = 24
    ATTITUDE = 30
    ATTITUDE_QUATERNION = 31
    LOCAL_POSITION_NED = 32
    GLOBAL_POSITION_INT = 33
    RC_CHANNELS = 65
    TIMESYNC = 111
    DISTANCE_SENSOR = 132
    BATTERY_STATUS = 147
    HOME_POSITION = 242
    EXTENDED_SYS_STATE = 245
    GIMBAL_MANAGER_INFORMATION = 280
    GIMBAL_MANAGER_STATUS = 281
    GIMBAL_DEVICE_ATTITUDE_STATUS = 285


@dataclass(frozen=True)
class AutopilotState:
    """`state`. After a lost link `armed` is false even in flight."""

    connected: bool
    armed: bool
    mode: str
    # Whether `system_status` is MAV_STATE_CRITICAL or MAV_STATE_EMERGENCY.
    is_in_failsafe: bool = False


class MavLandedState(enum.IntEnum):
    """The values of MAV_LANDED_STATE."""

    UNDEFINED = 0
    ON_GROUND = 1
    IN_AIR = 2
    TAKEOFF = 3
    LANDING = 4


@dataclass(frozen=True)
class LandedState:
    """`extended_state`."""

    landed: MavLandedState


@dataclass(frozen=True, eq=False)
class VehiclePose:
    """`local_position/pose`: base_link in map, whose z = 0 is not the ground."""

    stamp_s: float
    pose: Pose


@dataclass(frozen=True, eq=False)
class VehicleVelocity:
    """`local_position/velocity_local`."""

    stamp_s: float
    velocity_enu: Array


@dataclass(frozen=True)
class GlobalFix:
    """`global_position/global`."""

    stamp_s: float
    has_fix: bool
    latitude_deg: float
    longitude_deg: float
    ellipsoid_height_m: float
    # The receiver's standard deviations, on each horizontal axis and vertically; 0 if it reports none.
    horizontal_error_m: float = 0.0
    vertical_error_m: float = 0.0


@dataclass(frozen=True)
class RelativeAltitude:
    """`global_position/rel_alt`."""

    above_home_m: float


@dataclass(frozen=True, eq=False)
class Home:
    """`home_position/home`."""

    position_enu: Array
    latitude_deg: float
    longitude_deg: float
    ellipsoid_height_m: float


@dataclass(frozen=True)
class Battery:
    """`battery`. `charge` is a fraction from 0 to 1, or negative or NaN when unknown."""

    charge: float
    voltage_v: float = math.nan


@dataclass(frozen=True)
class RcChannels:
    """`rc/in`."""

    pulses_us: tuple[int, ...]

    @property
    def has_signal(self) -> bool:
        """Whether the stick channels are valid. Without a receiver there are no channels, or zeros."""
        sticks_us = self.pulses_us[:STICK_CHANNEL_COUNT]
        return len(sticks_us) == STICK_CHANNEL_COUNT and all(
            _MIN_PULSE_US <= pulse_us <= _MAX_PULSE_US for pulse_us in sticks_us
        )

    def has_moved(self, baseline_us: Sequence[int], indices: Iterable[int], threshold_us: int) -> bool:
        """Return whether a channel at one of the 0-based `indices` differs from its baseline."""
        count = min(len(self.pulses_us), len(baseline_us))
        return any(abs(self.pulses_us[i] - baseline_us[i]) > threshold_us for i in indices if i < count)


@dataclass(frozen=True)
class VehicleAttitude:
    """`imu/data`, which MAVROS publishes for each attitude that it receives. Only its arrival is used."""

    stamp_s: float


@dataclass(frozen=True)
class TimesyncStatus:
    """`timesync_status`. The stamp is MAVROS's own time; the round trip includes MAVROS's backlog."""

    stamp_s: float
    round_trip_s: float


@dataclass(frozen=True)
class GroundRange:
    """A downward rangefinder's sensor_msgs/Range."""

    range_m: float
    min_range_m: float
    max_range_m: float


@dataclass(frozen=True)
class GimbalAttitude:
    """`gimbal_control/device/attitude_status`. MAVROS leaves the quaternion as forward-right-down in NED."""

    stamp_s: float
    quaternion_wxyz: tuple[float, float, float, float]
    flags: int
    failure_flags: int


@dataclass(frozen=True)
class AutopilotParameter:
    """The response to a `ParameterRequest`. An unreadable parameter gets no response."""

    name: str
    value: float


# A value of MAV_FRAME.
FRAME_LOCAL_NED = 1
# Bits of POSITION_TARGET_TYPEMASK.
IGNORE_POSITION, IGNORE_VELOCITY, IGNORE_ACCELERATION = 0b111, 0b111 << 3, 0b111 << 6
FORCE, IGNORE_YAW, IGNORE_YAW_RATE = 1 << 9, 1 << 10, 1 << 11
MASK_POSITION_VELOCITY_YAW = IGNORE_ACCELERATION | IGNORE_YAW_RATE
MASK_VELOCITY_YAW = MASK_POSITION_VELOCITY_YAW | IGNORE_POSITION


@dataclass(frozen=True, eq=False)
class Setpoint:
    """`setpoint_raw/local`. The values are ENU although the frame is named NED: MAVROS converts them."""

    stamp_s: float
    position_enu: Array
    velocity_enu: Array
    yaw_rad: float
    yaw_rate_radps: float = 0.0
    type_mask: int = MASK_POSITION_VELOCITY_YAW
    coordinate_frame: int = FRAME_LOCAL_NED


@dataclass(frozen=True)
class StatusText:
    """`statustext/send`, with a MAV_SEVERITY."""

    severity: int
    text: str


@dataclass(frozen=True)
class StreamRequest:
    """A call of `set_message_interval`."""

    message_id: int
    rate_hz: float


@dataclass(frozen=True)
class HeartbeatRequest:
    """A MAV_CMD_REQUEST_MESSAGE for one heartbeat, which arrives on `state`."""


@dataclass(frozen=True)
class StreamResponse:
    """The autopilot's response to a `StreamRequest`."""

    message_id: int
    is_accepted: bool


@dataclass(frozen=True)
class ParameterRequest:
    """A read of one of the autopilot's parameters."""

    name: str
