"""The MAVROS topics, with their conversions and QoS for both the nodes and the autopilot emulator."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from geographic_msgs.msg import GeoPoint
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from mavros_msgs import msg
from sensor_msgs.msg import BatteryState, Imu, NavSatFix, NavSatStatus, Range
from std_msgs.msg import Float64

from uav_follow.errors import MessageError
from uav_follow.messages import topic_names, vehicle
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.bringup.node_parameters import MavrosParameters
from uav_follow.ros.conversions import primitives, qos
from uav_follow.ros.conversions.primitives import create_header, to_seconds
from uav_follow.ros.conversions.topic import Topic
from uav_follow.ros.mavros import gimbal_topics

_MAV_STATE_STANDBY, _MAV_STATE_ACTIVE, _MAV_STATE_CRITICAL, _MAV_STATE_EMERGENCY = 3, 4, 5, 6
_MAX_GPS_VARIANCE_M2 = 1e8


def _create_telemetry_topic(
    name: str,
    ros_type: type,
    message_type: type,
    from_ros: Callable[[Any], Any],
    to_ros: Callable[[Any], Any],
    mavros_qos: Any = qos.SENSOR_DATA,
    timeout_s: float | None = None,
) -> Topic:
    """Describe a topic that MAVROS publishes. Its subscribers use sensor QoS, which matches any publisher."""
    return Topic(
        name,
        ros_type,
        message_type,
        from_ros,
        lambda message, _: to_ros(message),
        mavros_qos,
        qos.SENSOR_DATA,
        timeout_s,
    )


def _get_stamp_s(ros: Any) -> float:
    return to_seconds(ros.header.stamp)


def _pose_from_ros(ros: PoseStamped) -> vehicle.VehiclePose:
    pose = primitives.to_pose(ros.pose.position, ros.pose.orientation)
    if not pose.is_finite():
        raise MessageError("the pose is not finite, or its orientation is not a unit quaternion")
    return vehicle.VehiclePose(_get_stamp_s(ros), pose)


def _relative_altitude_from_ros(ros: Float64) -> vehicle.RelativeAltitude:
    primitives.check_magnitudes("relative altitude", ros.data)
    return vehicle.RelativeAltitude(ros.data)


def _to_geodetic(geo: NavSatFix | GeoPoint) -> tuple[float, float, float]:
    """Return the latitude and longitude in degrees, and the ellipsoid height in meters."""
    primitives.check_magnitudes(
        "GPS position", geo.latitude, geo.longitude, geo.altitude, allow_non_finite=True
    )
    return geo.latitude, geo.longitude, geo.altitude


def _fix_from_ros(ros: NavSatFix) -> vehicle.GlobalFix:
    # MAVROS copies GPS_RAW_INT's accuracies, and marks unknown ones with a negative or zero variance.
    errors_m = (
        math.sqrt(variance_m2) if 0 < variance_m2 < _MAX_GPS_VARIANCE_M2 else 0.0
        for variance_m2 in ros.position_covariance[::8].tolist()
    )
    has_fix = ros.status.status >= NavSatStatus.STATUS_FIX
    return vehicle.GlobalFix(_get_stamp_s(ros), has_fix, *_to_geodetic(ros), *errors_m)


def _fix_to_ros(fix: vehicle.GlobalFix) -> NavSatFix:
    errors_m = fix.horizontal_error_m, fix.horizontal_error_m, fix.vertical_error_m
    return NavSatFix(
        header=create_header(fix.stamp_s, "base_link"),
        status=NavSatStatus(status=NavSatStatus.STATUS_FIX if fix.has_fix else NavSatStatus.STATUS_NO_FIX),
        latitude=float(fix.latitude_deg),
        longitude=float(fix.longitude_deg),
        altitude=float(fix.ellipsoid_height_m),
        position_covariance=np.diag(np.square(errors_m, dtype=float)).ravel(),
        position_covariance_type=(
            NavSatFix.COVARIANCE_TYPE_DIAGONAL_KNOWN if all(errors_m) else NavSatFix.COVARIANCE_TYPE_UNKNOWN
        ),
    )


def _home_to_ros(home: vehicle.Home) -> msg.HomePosition:
    geo = GeoPoint(
        latitude=float(home.latitude_deg),
        longitude=float(home.longitude_deg),
        altitude=float(home.ellipsoid_height_m),
    )
    return msg.HomePosition(geo=geo, position=primitives.to_point(home.position_enu))


def _landed_from_ros(ros: msg.ExtendedState) -> vehicle.LandedState:
    is_known = ros.landed_state <= max(vehicle.MavLandedState)
    return vehicle.LandedState(
        vehicle.MavLandedState(ros.landed_state) if is_known else vehicle.MavLandedState.UNDEFINED
    )


def _state_from_ros(ros: msg.State) -> vehicle.AutopilotState:
    is_in_failsafe = ros.system_status in (_MAV_STATE_CRITICAL, _MAV_STATE_EMERGENCY)
    return vehicle.AutopilotState(ros.connected, ros.armed, ros.mode, is_in_failsafe)


def _state_to_ros(state: vehicle.AutopilotState) -> msg.State:
    status = _MAV_STATE_ACTIVE if state.armed else _MAV_STATE_STANDBY
    return msg.State(
        connected=state.connected,
        armed=state.armed,
        mode=state.mode,
        system_status=_MAV_STATE_CRITICAL if state.is_in_failsafe else status,
    )


def _setpoint_from_ros(ros: msg.PositionTarget) -> vehicle.Setpoint:
    return vehicle.Setpoint(
        stamp_s=_get_stamp_s(ros),
        position_enu=primitives.to_array(ros.position),
        velocity_enu=primitives.to_array(ros.velocity),
        yaw_rad=ros.yaw,
        yaw_rate_radps=ros.yaw_rate,
        type_mask=ros.type_mask,
        coordinate_frame=ros.coordinate_frame,
    )


def _setpoint_to_ros(setpoint: vehicle.Setpoint, frame_id: str) -> msg.PositionTarget:
    return msg.PositionTarget(
        header=create_header(setpoint.stamp_s, frame_id),
        coordinate_frame=setpoint.coordinate_frame,
        type_mask=setpoint.type_mask,
        position=primitives.to_point(setpoint.position_enu),
        velocity=primitives.to_vector(setpoint.velocity_enu),
        yaw=float(setpoint.yaw_rad),
        yaw_rate=float(setpoint.yaw_rate_radps),
    )


# The subscription is volatile: a latched state may be stale, and the next one arrives within 1 s.
STATE = _create_telemetry_topic(
    topic_names.MAVROS_STATE,
    msg.State,
    vehicle.AutopilotState,
    _state_from_ros,
    _state_to_ros,
    qos.LATCHED_HISTORY,
    timeout_s=5.0,
)
POSE = _create_telemetry_topic(
    topic_names.MAVROS_POSE,
    PoseStamped,
    vehicle.VehiclePose,
    _pose_from_ros,
    lambda pose: PoseStamped(
        header=create_header(pose.stamp_s, "map"), pose=primitives.to_pose_message(pose.pose)
    ),
    timeout_s=2.0,
)
# The values are ENU, although MAVROS's header says base_link.
VELOCITY = _create_telemetry_topic(
    topic_names.MAVROS_VELOCITY,
    TwistStamped,
    vehicle.VehicleVelocity,
    lambda ros: vehicle.VehicleVelocity(
        _get_stamp_s(ros), primitives.to_array(ros.twist.linear, "velocity", allow_non_finite=False)
    ),
    lambda velocity: TwistStamped(
        header=create_header(velocity.stamp_s, "base_link"),
        twist=Twist(linear=primitives.to_vector(velocity.velocity_enu)),
    ),
    timeout_s=2.0,
)
FIX = _create_telemetry_topic(
    topic_names.MAVROS_GLOBAL_FIX,
    NavSatFix,
    vehicle.GlobalFix,
    _fix_from_ros,
    _fix_to_ros,
    timeout_s=5.0,
)
RELATIVE_ALTITUDE = _create_telemetry_topic(
    topic_names.MAVROS_RELATIVE_ALTITUDE,
    Float64,
    vehicle.RelativeAltitude,
    _relative_altitude_from_ros,
    lambda altitude: Float64(data=float(altitude.above_home_m)),
)
# Home is published only when it changes, so a late subscriber needs the latched message.
HOME = replace(
    _create_telemetry_topic(
        topic_names.MAVROS_HOME,
        msg.HomePosition,
        vehicle.Home,
        lambda ros: vehicle.Home(
            primitives.to_array(ros.position, "home position", allow_non_finite=False), *_to_geodetic(ros.geo)
        ),
        _home_to_ros,
        qos.LATCHED_HISTORY,
        timeout_s=math.inf,
    ),
    subscriber_qos=qos.LATCHED,
)
LANDED = _create_telemetry_topic(
    topic_names.MAVROS_EXTENDED_STATE,
    msg.ExtendedState,
    vehicle.LandedState,
    _landed_from_ros,
    lambda state: msg.ExtendedState(landed_state=int(state.landed)),
    qos.LATCHED_HISTORY,
)
BATTERY = _create_telemetry_topic(
    topic_names.MAVROS_BATTERY,
    BatteryState,
    vehicle.Battery,
    lambda ros: vehicle.Battery(ros.percentage, ros.voltage),
    lambda battery: BatteryState(
        percentage=float(battery.charge), voltage=float(battery.voltage_v), present=True
    ),
)
RC = _create_telemetry_topic(
    topic_names.MAVROS_RC,
    msg.RCIn,
    vehicle.RcChannels,
    lambda ros: vehicle.RcChannels(tuple(ros.channels)),
    lambda channels: msg.RCIn(channels=[int(pulse_us) for pulse_us in channels.pulses_us]),
    qos.DEFAULT,
)
GROUND_RANGE = _create_telemetry_topic(
    topic_names.MAVROS_RANGEFINDER,
    Range,
    vehicle.GroundRange,
    lambda ros: vehicle.GroundRange(ros.range, ros.min_range, ros.max_range),
    lambda ground: Range(
        range=float(ground.range_m), min_range=float(ground.min_range_m), max_range=float(ground.max_range_m)
    ),
    qos.DEFAULT,
)
GIMBAL = _create_telemetry_topic(
    topic_names.MAVROS_GIMBAL,
    msg.GimbalDeviceAttitudeStatus,
    vehicle.GimbalAttitude,
    lambda ros: vehicle.GimbalAttitude(
        _get_stamp_s(ros), (ros.q.w, ros.q.x, ros.q.y, ros.q.z), ros.flags, ros.failure_flags
    ),
    lambda gimbal: msg.GimbalDeviceAttitudeStatus(
        header=create_header(gimbal.stamp_s),
        q=primitives.to_quaternion(gimbal.quaternion_wxyz),
        flags=gimbal.flags,
        failure_flags=gimbal.failure_flags,
    ),
    qos.DEFAULT,
)
ATTITUDE = _create_telemetry_topic(
    topic_names.MAVROS_IMU,
    Imu,
    vehicle.VehicleAttitude,
    lambda ros: vehicle.VehicleAttitude(_get_stamp_s(ros)),
    lambda attitude: Imu(header=create_header(attitude.stamp_s, "base_link")),
)
TIMESYNC = _create_telemetry_topic(
    topic_names.MAVROS_TIMESYNC,
    msg.TimesyncStatus,
    vehicle.TimesyncStatus,
    lambda ros: vehicle.TimesyncStatus(_get_stamp_s(ros), ros.round_trip_time_ms / 1e3),
    lambda status: msg.TimesyncStatus(
        header=create_header(status.stamp_s), round_trip_time_ms=status.round_trip_s * 1e3
    ),
)
_UNPARAMETERIZED_TELEMETRY = (
    STATE,
    POSE,
    VELOCITY,
    ATTITUDE,
    TIMESYNC,
    FIX,
    RELATIVE_ALTITUDE,
    HOME,
    LANDED,
    RC,
    GIMBAL,
    gimbal_topics.MANAGER_STATUS,
    gimbal_topics.MANAGER_INFORMATION,
)

# Depth 1: after a stall, a stale setpoint must not be sent before the current one.
SETPOINT = Topic(
    topic_names.MAVROS_SETPOINT,
    msg.PositionTarget,
    vehicle.Setpoint,
    _setpoint_from_ros,
    _setpoint_to_ros,
    qos.LATEST,
    qos.SENSOR_DATA,
)
DRY_RUN_SETPOINT = replace(SETPOINT, name=topic_names.DRY_RUN_SETPOINT, publisher_qos=qos.DEFAULT)
STATUS_TEXT = Topic(
    topic_names.MAVROS_STATUS_TEXT,
    msg.StatusText,
    vehicle.StatusText,
    lambda ros: vehicle.StatusText(ros.severity, ros.text),
    lambda text, _: msg.StatusText(severity=int(text.severity), text=text.text),
    subscriber_qos=qos.SENSOR_DATA,
)


def get_telemetry_topics(node: FollowNode) -> list[Topic]:
    """Return the MAVROS telemetry topics, named and filtered according to the node's parameters."""
    parameters = node.get_parameter_set(MavrosParameters)
    rangefinder = replace(GROUND_RANGE, name=parameters.rangefinder_topic)
    # All batteries use one topic. A message without a location comes from SYS_STATUS, which is battery 0.
    battery = replace(
        BATTERY, message_filter=lambda ros: (ros.location or "id0") == f"id{parameters.battery_id}"
    )
    return [
        topic.with_prefix(parameters.mavros_prefix)
        for topic in (*_UNPARAMETERIZED_TELEMETRY, battery, rangefinder)
    ]
