"""The messages of MAVLink's gimbal manager protocol."""

from dataclasses import dataclass
from typing import NamedTuple

# GIMBAL_MANAGER_CAP_FLAGS.
HAS_PITCH_AXIS, HAS_YAW_AXIS = 32, 256


class MavlinkAddress(NamedTuple):
    """A MAVLink component."""

    system_id: int
    component_id: int


NO_CONTROLLER = MavlinkAddress(0, 0)
# In a `GimbalControlRequest`: give up control, if the sender has it.
RELEASE_CONTROL = MavlinkAddress(-3, -3)


@dataclass(frozen=True)
class GimbalManagerStatus:
    """`gimbal_control/manager/status`: the component that has primary control."""

    controller: MavlinkAddress


@dataclass(frozen=True)
class GimbalManagerInformation:
    """`gimbal_control/manager/info`. As in MAVLink, pitch is positive up and yaw positive to the right."""

    capability_flags: int
    pitch_limits_rad: tuple[float, float]
    yaw_limits_rad: tuple[float, float]


@dataclass(frozen=True)
class GimbalControlRequest:
    """A MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE that names the component with primary control."""

    controller: MavlinkAddress


@dataclass(frozen=True)
class GimbalSetpoint:
    """`gimbal_control/manager/set_attitude`: pitch is down from the horizon, pan is left from the nose."""

    target_system: int
    pitch_rad: float
    pan_rad: float
