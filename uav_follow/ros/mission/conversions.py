"""Conversion of FollowPerson's goal, feedback and result."""

import math

from uav_follow.action import FollowPerson
from uav_follow.control.target_monitor import LastKnownPosition
from uav_follow.errors import MessageError
from uav_follow.geometry.box import Box
from uav_follow.mission import Goal, GoalResult, GoalRunner, Selection
from uav_follow.msg import PersonPosition
from uav_follow.ros.conversions.primitives import check_magnitudes, create_header, to_point, to_seconds


def to_goal(ros: FollowPerson.Goal) -> Goal:
    """Raise MessageError for an invalid goal. The controller validates the shot, and the tracker the box."""
    for name in ("duration_s", "start_timeout_s", "hold_timeout_s"):
        if not getattr(ros, name) >= 0:
            raise MessageError(f"{name}={getattr(ros, name):g}; expected 0 or more")
    if ros.angle_deg and ros.shot != "angle":
        raise MessageError(f"angle_deg={ros.angle_deg:g} needs the shot `angle`, not {ros.shot!r:.40}")
    optional_values = {
        "policy": ros.shot,
        "follow_range_m": ros.range_m,
        "follow_height_m": ros.height_m,
        "orbit_speed_mps": ros.orbit_speed_mps,
    }
    values = {name: value for name, value in optional_values.items() if value}
    if ros.shot == "angle":
        values["follow_angle_deg"] = ros.angle_deg
    return Goal(_to_target(ros), values, ros.duration_s or math.inf, ros.start_timeout_s, ros.hold_timeout_s)


def _to_target(ros: FollowPerson.Goal) -> Selection | int | None:
    box = Box(ros.x, ros.y, ros.width, ros.height)
    check_magnitudes("x, y, width or height", *box)
    if ros.target in (ros.TARGET_BOX, ros.TARGET_POINT):
        return Selection(box, to_seconds(ros.stamp), is_point=ros.target == ros.TARGET_POINT)
    if ros.target == ros.TARGET_TRACK and ros.track_id:
        return int(ros.track_id)
    # A box that is ignored would start following someone else.
    if ros.target == ros.TARGET_SELECTED and not (any(box) or ros.track_id):
        return None
    raise MessageError(
        f"target={ros.target}; expected 1 for a box, 2 for a point, 3 for a track_id, or 0 without any"
    )


def create_feedback(runner: GoalRunner, frame_id: str) -> FollowPerson.Feedback:
    return FollowPerson.Feedback(
        state=runner.state,
        reason_code=runner.reason.code.value,
        reason=runner.reason.text,
        needs_confirmation=runner.status.needs_confirmation,
        followed_s=runner.followed_s,
        last_position=_create_position(runner.last_position, frame_id),
    )


def create_result(result: GoalResult, runner: GoalRunner | None, frame_id: str) -> FollowPerson.Result:
    """`runner` is None for a goal that never started."""
    return FollowPerson.Result(
        error_code=int(result.code),
        error_msg=result.text,
        reason_code=result.reason_code.value if result.reason_code else "",
        followed_s=runner.followed_s if runner else 0.0,
        last_position=_create_position(runner.last_position if runner else None, frame_id),
    )


def _create_position(record: LastKnownPosition | None, frame_id: str) -> PersonPosition:
    message = PersonPosition(latitude_deg=math.nan, longitude_deg=math.nan)
    if record:
        message.header, message.valid = create_header(record.estimate.stamp_s, frame_id), True
        message.position, message.radius_m = to_point(record.estimate.position_enu), float(record.radius_m)
    if record and record.fix:
        message.latitude_deg, message.longitude_deg = record.fix.latitude_deg, record.fix.longitude_deg
    return message
