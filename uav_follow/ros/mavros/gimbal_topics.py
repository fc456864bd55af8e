"""The topics and the command of the gimbal manager. MAVROS converts no frame, so this module does."""

import math

from mavros_msgs import msg, srv
from transforms3d import euler

from uav_follow.messages import gimbal, topic_names
from uav_follow.ros.conversions import primitives, qos
from uav_follow.ros.conversions.topic import Topic

MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW, MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE = 1000, 1001
# GIMBAL_MANAGER_FLAGS: roll and pitch are from the horizon. Without the yaw lock, yaw is from the nose.
ROLL_AND_PITCH_LOCK = 4 | 8
_AUTOPILOT_COMPONENT_ID = 1
_LEAVE_UNCHANGED = -1.0


def create_control_command(request: gimbal.GimbalControlRequest) -> srv.CommandLong.Request:
    """Return the request to `cmd/command`, which MAVROS's own `manager/configure` would block on."""
    return srv.CommandLong.Request(
        command=MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE,
        param1=float(request.controller.system_id),
        param2=float(request.controller.component_id),
        param3=_LEAVE_UNCHANGED,
        param4=_LEAVE_UNCHANGED,
    )


def _setpoint_to_ros(setpoint: gimbal.GimbalSetpoint, _frame_id: str) -> msg.GimbalManagerSetAttitude:
    # ArduPilot drops a message that has both an attitude and rates, even rates of zero.
    return msg.GimbalManagerSetAttitude(
        target_system=setpoint.target_system,
        target_component=_AUTOPILOT_COMPONENT_ID,
        flags=ROLL_AND_PITCH_LOCK,
        q=primitives.to_quaternion(euler.euler2quat(0.0, -setpoint.pitch_rad, -setpoint.pan_rad)),
        angular_velocity_x=math.nan,
        angular_velocity_y=math.nan,
        angular_velocity_z=math.nan,
    )


def _setpoint_from_ros(ros: msg.GimbalManagerSetAttitude) -> gimbal.GimbalSetpoint:
    _, pitch_up_rad, yaw_right_rad = euler.quat2euler((ros.q.w, ros.q.x, ros.q.y, ros.q.z))
    return gimbal.GimbalSetpoint(ros.target_system, -pitch_up_rad, -yaw_right_rad)


def _information_to_ros(
    information: gimbal.GimbalManagerInformation, _frame_id: str
) -> msg.GimbalManagerInformation:
    (pitch_min, pitch_max), (yaw_min, yaw_max) = information.pitch_limits_rad, information.yaw_limits_rad
    return msg.GimbalManagerInformation(
        cap_flags=information.capability_flags,
        pitch_min=pitch_min,
        pitch_max=pitch_max,
        yaw_min=yaw_min,
        yaw_max=yaw_max,
    )


MANAGER_STATUS = Topic(
    topic_names.MAVROS_GIMBAL_STATUS,
    msg.GimbalManagerStatus,
    gimbal.GimbalManagerStatus,
    lambda ros: gimbal.GimbalManagerStatus(gimbal.MavlinkAddress(ros.sysid_primary, ros.compid_primary)),
    lambda status, _: msg.GimbalManagerStatus(
        sysid_primary=status.controller.system_id, compid_primary=status.controller.component_id
    ),
    qos.DEFAULT,
    qos.SENSOR_DATA,
)
MANAGER_INFORMATION = Topic(
    topic_names.MAVROS_GIMBAL_INFORMATION,
    msg.GimbalManagerInformation,
    gimbal.GimbalManagerInformation,
    lambda ros: gimbal.GimbalManagerInformation(
        ros.cap_flags, (ros.pitch_min, ros.pitch_max), (ros.yaw_min, ros.yaw_max)
    ),
    _information_to_ros,
    qos.DEFAULT,
    qos.SENSOR_DATA,
)
# MAVROS's subscription is reliable. Depth 1: after a stall, stale angles must not be sent.
SETPOINT = Topic(
    topic_names.MAVROS_GIMBAL_SETPOINT,
    msg.GimbalManagerSetAttitude,
    gimbal.GimbalSetpoint,
    _setpoint_from_ros,
    _setpoint_to_ros,
    qos.LATEST,
    qos.DEFAULT,
)
