"""The topics of the camera, tracker, depth node, geolocator and controller, and TF, with conversions."""

import dataclasses
import enum
import functools
import math
from typing import Any, TypeVar

import numpy as np
from geometry_msgs.msg import TransformStamped
from rcl_interfaces.msg import Parameter, ParameterType, ParameterValue
from sensor_msgs.msg import CameraInfo, Image, NavSatFix, NavSatStatus
from std_msgs.msg import Empty, Float64
from tf2_msgs.msg import TFMessage

from uav_follow import msg
from uav_follow.errors import MessageError, create_unknown_name_error
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel, check_principal_point
from uav_follow.geometry.pose import Pose
from uav_follow.messages import topic_names
from uav_follow.messages.depth import DepthFit, DepthImage
from uav_follow.messages.diagnostics import PipelineLatency
from uav_follow.messages.estimate import (
    MAX_FOCAL_SCALE,
    Calibration,
    CameraCoupling,
    PoseSource,
    TargetEstimate,
    TargetFix,
    Transform,
)
from uav_follow.messages.follow import ConsoleHeartbeat, FollowPlan, FollowState, FollowStatus
from uav_follow.messages.picture import Frame, GroundMotion, TargetBox, TrackState
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import AutopilotParameter
from uav_follow.ros.conversions import primitives, qos
from uav_follow.ros.conversions.images import decode_raw_frame, to_image_message
from uav_follow.ros.conversions.primitives import create_header, to_seconds, to_time
from uav_follow.ros.conversions.topic import Topic

EnumT = TypeVar("EnumT", bound=enum.Enum)
_UNKNOWN_POSE = Pose(np.full(3, np.nan), np.eye(3))


def _parse_enum(enum_type: type[EnumT], value: str) -> EnumT:
    try:
        return enum_type(value)
    except ValueError:
        raise create_unknown_name_error(
            enum_type.__name__, value, [member.value for member in enum_type]
        ) from None


def _camera_from_ros(info: CameraInfo, *, is_rectified: bool = False) -> CameraModel:
    fx, _, cx, _, fy, cy = info.k[:6].tolist()
    # The matrix refers to the full sensor, even if the image is a region of interest.
    width, height = info.roi.width or info.width, info.roi.height or info.height
    camera = CameraModel(width, height, fx, fy, cx, cy, info.distortion_model, tuple(info.d))
    check_principal_point(cx, cy, info.width, info.height)
    if is_rectified:
        camera = camera.to_rectified(info.p.tolist())
    return dataclasses.replace(camera, cx=camera.cx - info.roi.x_offset, cy=camera.cy - info.roi.y_offset)


def _camera_to_ros(camera: CameraModel, frame_id: str) -> CameraInfo:
    return CameraInfo(
        header=create_header(0.0, frame_id),
        width=camera.width,
        height=camera.height,
        distortion_model=camera.distortion_model,
        d=[float(coefficient) for coefficient in camera.distortion] or [0.0] * 5,
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([camera.matrix, np.zeros(3)]).ravel(),
    )


def _box_from_ros(ros: msg.TargetBox) -> TargetBox:
    primitives.check_magnitudes("box", ros.x, ros.y, ros.width, ros.height, ros.confidence)
    ground_motion = None
    if ros.has_ground_motion:
        earlier_px, px = tuple(ros.ground_earlier_px.tolist()), tuple(ros.ground_px.tolist())
        values_px = ros.ground_quadrants_px
        primitives.check_magnitudes("ground motion", *earlier_px, *px, *values_px)
        quadrants_px = tuple(zip(*(values_px[index::4] for index in range(4)), strict=False))
        ground_motion = GroundMotion(to_seconds(ros.ground_earlier_stamp), earlier_px, px, quadrants_px)
    return TargetBox(
        stamp_s=to_seconds(ros.header.stamp),
        box=Box(ros.x, ros.y, ros.width, ros.height) if ros.has_box else None,
        confidence=ros.confidence,
        state=_parse_enum(TrackState, ros.state),
        selection=ros.selection,
        image_width=ros.image_width,
        image_height=ros.image_height,
        ground_motion=ground_motion,
    )


def _box_to_ros(target: TargetBox, frame_id: str) -> msg.TargetBox:
    x, y, width, height = map(float, target.box or (0, 0, 0, 0))
    ros = msg.TargetBox(
        header=create_header(target.stamp_s, frame_id),
        state=target.state.value,
        confidence=float(target.confidence),
        has_box=target.box is not None,
        x=x,
        y=y,
        width=width,
        height=height,
        selection=target.selection,
        image_width=target.image_width,
        image_height=target.image_height,
    )
    if motion := target.ground_motion:
        ros.has_ground_motion, ros.ground_earlier_stamp = True, to_time(motion.earlier_stamp_s)
        ros.ground_earlier_px, ros.ground_px = np.array(motion.earlier_px, float), np.array(motion.px, float)
        ros.ground_quadrants_px = [float(value) for quadrant in motion.quadrants_px for value in quadrant]
    return ros


_REASON_CODES = {code.value: code for code in ReasonCode}
# These fields have the same name in the dataclass and in the ROS message.
_ESTIMATE_FLOAT_FIELDS = (
    "confidence",
    "unseen_s",
    "person_height_m",
    "box_size_px",
    "highest_ground_m",
    "level_ground_m",
)


def _reason_from_ros(code: str, text: str) -> Reason:
    """Map an empty code, or one from a later release, to `UNKNOWN`."""
    return Reason(_REASON_CODES.get(code, ReasonCode.UNKNOWN), text)


def _calibration_from_ros(ros: msg.Calibration) -> Calibration:
    covariance, revision_m = ros.unobserved_covariance, ros.revision_m.tolist()
    lengths_m = math.sqrt(abs(covariance).max()), ros.range_increase_m, *revision_m
    angles_rad = ros.pitch_error_rad, ros.yaw_error_rad
    primitives.check_magnitudes("calibration", ros.time_offset_s, *angles_rad, *lengths_m)
    if not 1 / MAX_FOCAL_SCALE <= ros.focal_scale <= MAX_FOCAL_SCALE:
        raise MessageError(
            f"calibration.focal_scale={ros.focal_scale:g}; expected 1 within a factor of {MAX_FOCAL_SCALE:g}"
        )
    return Calibration(
        ros.focal_scale,
        ros.time_offset_s,
        covariance.reshape(2, 2),
        ros.range_increase_m,
        complex(*revision_m),
        ros.warning,
        ros.parameter_values,
        *angles_rad,
    )


def _calibration_to_ros(calibration: Calibration) -> msg.Calibration:
    return msg.Calibration(
        focal_scale=float(calibration.focal_scale),
        time_offset_s=float(calibration.time_offset_s),
        unobserved_covariance=calibration.unobserved_covariance.ravel(),
        range_increase_m=float(calibration.range_increase_m),
        revision_m=np.array([calibration.revision.real, calibration.revision.imag]),
        pitch_error_rad=float(calibration.pitch_error_rad),
        yaw_error_rad=float(calibration.yaw_error_rad),
        warning=calibration.warning,
        parameter_values=calibration.parameter_values,
    )


def _estimate_from_ros(ros: msg.TargetEstimate) -> TargetEstimate:
    vehicle_pose = primitives.to_pose(ros.vehicle_pose.position, ros.vehicle_pose.orientation)
    float_fields = {name: getattr(ros, name) for name in _ESTIMATE_FLOAT_FIELDS}
    max_std = math.sqrt(abs(ros.covariance).max())
    primitives.check_magnitudes("estimate", max_std, *float_fields.values(), allow_non_finite=True)
    return TargetEstimate(
        stamp_s=to_seconds(ros.header.stamp),
        selection=ros.selection,
        track_state=_parse_enum(TrackState, ros.track_state),
        valid=ros.valid,
        problem=_reason_from_ros(ros.reason_code, ros.problem) if ros.problem else None,
        position_enu=primitives.to_array(ros.position),
        velocity_enu=primitives.to_array(ros.velocity),
        covariance=ros.covariance.reshape(6, 6),
        camera_pose=primitives.to_pose(ros.camera_pose.position, ros.camera_pose.orientation),
        camera_coupling=_parse_enum(CameraCoupling, ros.camera_coupling),
        vehicle_pose=vehicle_pose if vehicle_pose.is_finite() else None,
        pose_source=_parse_enum(PoseSource, ros.pose_source or PoseSource.MEASURED.value),
        calibration=_calibration_from_ros(ros.calibration),
        **float_fields,
    )


def _estimate_to_ros(estimate: TargetEstimate, frame_id: str) -> msg.TargetEstimate:
    return msg.TargetEstimate(
        header=create_header(estimate.stamp_s, frame_id),
        valid=bool(estimate.valid),
        problem=estimate.problem.text if estimate.problem else "",
        reason_code=estimate.problem.code.value if estimate.problem else "",
        position=primitives.to_point(estimate.position_enu),
        velocity=primitives.to_vector(estimate.velocity_enu),
        covariance=estimate.covariance.ravel(),
        track_state=estimate.track_state.value,
        selection=estimate.selection,
        camera_pose=primitives.to_pose_message(estimate.camera_pose),
        vehicle_pose=primitives.to_pose_message(estimate.vehicle_pose or _UNKNOWN_POSE),
        camera_coupling=estimate.camera_coupling.value,
        pose_source=estimate.pose_source.value,
        calibration=_calibration_to_ros(estimate.calibration),
        **{name: float(getattr(estimate, name)) for name in _ESTIMATE_FLOAT_FIELDS},
    )


def _fix_from_ros(ros: NavSatFix) -> TargetFix:
    covariance = ros.position_covariance.reshape(3, 3)
    return TargetFix(to_seconds(ros.header.stamp), ros.latitude, ros.longitude, ros.altitude, covariance)


def _fix_to_ros(fix: TargetFix, frame_id: str) -> NavSatFix:
    return NavSatFix(
        header=create_header(fix.stamp_s, frame_id),
        status=NavSatStatus(status=NavSatStatus.STATUS_FIX, service=NavSatStatus.SERVICE_GPS),
        latitude=float(fix.latitude_deg),
        longitude=float(fix.longitude_deg),
        altitude=float(fix.ellipsoid_height_m),
        position_covariance=fix.covariance_enu.ravel(),
        position_covariance_type=NavSatFix.COVARIANCE_TYPE_APPROXIMATED,
    )


def _status_from_ros(ros: msg.FollowStatus) -> FollowStatus:
    state = _parse_enum(FollowState, ros.state)
    pairs = [(reason.code, reason.text) for reason in ros.reasons] or [(ros.reason_code, ros.reason)]
    reasons = tuple(_reason_from_ros(code, text) for code, text in pairs)
    return FollowStatus(
        to_seconds(ros.header.stamp), state, reasons, ros.engaged, ros.ready, ros.needs_confirmation
    )


def _status_to_ros(status: FollowStatus, frame_id: str) -> msg.FollowStatus:
    return msg.FollowStatus(
        header=create_header(status.stamp_s, frame_id),
        state=status.state.value,
        reason=status.reason,
        reason_code=status.reason_code.value,
        reasons=[msg.Reason(code=code.value, text=text) for code, text in status.reasons],
        engaged=bool(status.engaged),
        ready=bool(status.ready),
        needs_confirmation=bool(status.needs_confirmation),
    )


def _transforms_from_ros(ros: TFMessage, is_static: bool) -> list[Transform]:
    return [
        Transform(
            to_seconds(entry.header.stamp),
            entry.header.frame_id,
            entry.child_frame_id,
            primitives.to_pose(entry.transform.translation, entry.transform.rotation),
            is_static,
        )
        for entry in ros.transforms
    ]


def _transforms_to_ros(transforms: list[Transform], _: str) -> TFMessage:
    entries = []
    for transform in transforms:
        entry = TransformStamped(
            header=create_header(transform.stamp_s, transform.parent), child_frame_id=transform.child
        )
        entry.transform.translation = primitives.to_vector(transform.pose.position)
        entry.transform.rotation = primitives.to_orientation(transform.pose)
        entries.append(entry)
    return TFMessage(transforms=entries)


IMAGE = Topic(
    topic_names.IMAGE,
    Image,
    Frame,
    decode_raw_frame,
    to_image_message,
    qos.LATEST,
    qos.LATEST,
    timeout_s=2.0,
)
# A driver may publish its calibration only once, so only the first message has a timeout.
CAMERA_INFO = Topic(
    topic_names.CAMERA_INFO,
    CameraInfo,
    CameraModel,
    _camera_from_ros,
    _camera_to_ros,
    qos.DEFAULT,
    qos.SENSOR_DATA,
    timeout_s=math.inf,
    is_constant=True,
)
# The same message, as it applies to a rectified image topic.
RECTIFIED_CAMERA_INFO = dataclasses.replace(
    CAMERA_INFO, from_ros=functools.partial(_camera_from_ros, is_rectified=True)
)
BOX = Topic(topic_names.TARGET_BOX, msg.TargetBox, TargetBox, _box_from_ros, _box_to_ros, timeout_s=2.0)
ESTIMATE = Topic(
    topic_names.TARGET_ESTIMATE,
    msg.TargetEstimate,
    TargetEstimate,
    _estimate_from_ros,
    _estimate_to_ros,
    timeout_s=2.0,
)
FIX = Topic(topic_names.TARGET_FIX, NavSatFix, TargetFix, _fix_from_ros, _fix_to_ros)
STATUS = Topic(
    topic_names.FOLLOW_STATUS,
    msg.FollowStatus,
    FollowStatus,
    _status_from_ros,
    _status_to_ros,
    qos.LATCHED,
    qos.LATCHED,
)
LATENCY = Topic(
    topic_names.FOLLOW_LATENCY,
    Float64,
    PipelineLatency,
    lambda ros: PipelineLatency(ros.data),
    lambda latency, _: Float64(data=latency.latency_s),
)
# The conversions of these two topics use lists of `Transform`.
TF = Topic(
    topic_names.TF,
    TFMessage,
    Transform,
    lambda ros: _transforms_from_ros(ros, is_static=False),
    _transforms_to_ros,
    qos.TF,
    qos.TF,
    timeout_s=2.0,
)
TF_STATIC = Topic(
    topic_names.TF_STATIC,
    TFMessage,
    Transform,
    lambda ros: _transforms_from_ros(ros, is_static=True),
    _transforms_to_ros,
    qos.TF_STATIC,
    qos.TF_STATIC,
)

_PLAN_FIELDS = [field.name for field in dataclasses.fields(FollowPlan)]
PLAN = Topic(
    topic_names.FOLLOW_PLAN,
    msg.FollowPlan,
    FollowPlan,
    lambda ros: FollowPlan(**{name: getattr(ros, name) for name in _PLAN_FIELDS}),
    lambda plan, _: msg.FollowPlan(
        **{
            name: value if isinstance(value, str | bool) else float(value)
            for name, value in vars(plan).items()
        }
    ),
    qos.LATCHED,
    qos.LATCHED,
)
# Best effort, because a retransmitted heartbeat would misreport the link as alive.
CONSOLE_HEARTBEAT = Topic(
    topic_names.CONSOLE_HEARTBEAT,
    Empty,
    ConsoleHeartbeat,
    lambda _: ConsoleHeartbeat(),
    lambda *_: Empty(),
    qos.LATEST,
    qos.LATEST_BEST_EFFORT,
)
AUTOPILOT_PARAMETERS = Topic(
    topic_names.AUTOPILOT_PARAMETERS,
    Parameter,
    AutopilotParameter,
    lambda ros: AutopilotParameter(ros.name, ros.value.double_value),
    lambda parameter, _: Parameter(
        name=parameter.name,
        value=ParameterValue(type=ParameterType.PARAMETER_DOUBLE, double_value=float(parameter.value)),
    ),
    qos.LATCHED_HISTORY,
    qos.LATCHED_HISTORY,
)


_DEPTH_FIT_FLOAT_FIELDS = ("quality", "rise_share", "rise_error_share")


def _depth_fit_from_ros(ros: msg.DepthFit) -> DepthFit:
    float_fields = {name: getattr(ros, name) for name in _DEPTH_FIT_FLOAT_FIELDS}
    return DepthFit(to_seconds(ros.header.stamp), ros.problem, selection=ros.selection, **float_fields)


def _depth_fit_to_ros(fit: DepthFit, frame_id: str) -> msg.DepthFit:
    float_fields = {name: float(getattr(fit, name)) for name in _DEPTH_FIT_FLOAT_FIELDS}
    return msg.DepthFit(
        header=create_header(fit.stamp_s, frame_id),
        problem=fit.problem,
        selection=fit.selection,
        **float_fields,
    )


def _depth_image_from_ros(ros: Image) -> Any:
    """Return the depth in meters, shape (height, width)."""
    return np.frombuffer(ros.data, np.float32).reshape(ros.height, ros.width)


def _depth_image_to_ros(depth: DepthImage, frame_id: str) -> Image:
    image = to_image_message(Frame(depth.stamp_s, depth.depth_m), frame_id)
    image.encoding = "32FC1"
    return image


DEPTH_FIT = Topic(topic_names.DEPTH_FIT, msg.DepthFit, DepthFit, _depth_fit_from_ros, _depth_fit_to_ros)
DEPTH_IMAGE = Topic(
    topic_names.DEPTH_IMAGE,
    Image,
    DepthImage,
    _depth_image_from_ros,
    _depth_image_to_ros,
    qos.LATEST,
    qos.LATEST,
)
