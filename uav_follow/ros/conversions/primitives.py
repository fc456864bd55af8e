"""Conversion of ROS times and geometry_msgs to and from seconds, arrays and poses."""

import math
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs import msg
from std_msgs.msg import Header

from uav_follow.errors import MessageError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.pose import Pose

# No position, speed or pixel size approaches this, and arithmetic on far larger values overflows.
_MAX_MAGNITUDE = 1e7


class Stamp(float):
    """A time in seconds that retains its exact ROS time.

    A float resolves Unix time to about 200 ns, but a box's stamp must equal its frame's to the nanosecond.
    """

    time: Time


def to_seconds(time: Time) -> float:
    stamp = Stamp(time.sec + time.nanosec * 1e-9)
    stamp.time = time
    return stamp


def to_time(stamp_s: float) -> Time:
    if isinstance(stamp_s, Stamp):
        return stamp_s.time
    whole_s = int(stamp_s // 1)
    return Time(sec=whole_s, nanosec=min(round((stamp_s - whole_s) * 1e9), 999_999_999))


def create_header(stamp_s: float, frame_id: str = "") -> Header:
    return Header(stamp=to_time(stamp_s), frame_id=frame_id)


def check_magnitudes(field_name: str, *values: float, allow_non_finite: bool = False) -> None:
    """Reject an implausibly large value, and a non-finite one unless it is allowed to mean 'unknown'."""
    for value in values:
        if not (abs(value) < _MAX_MAGNITUDE or (allow_non_finite and not math.isfinite(value))):
            raise MessageError(f"{field_name}={value:g}; expected a finite magnitude below 1e7")


def to_array(xyz: Any, field_name: str = "vector", *, allow_non_finite: bool = True) -> Array:
    """Return a Point or a Vector3 as an array of shape (3,). `field_name` is used in the error."""
    check_magnitudes(field_name, xyz.x, xyz.y, xyz.z, allow_non_finite=allow_non_finite)
    return np.array([xyz.x, xyz.y, xyz.z])


def to_point(xyz: Array) -> msg.Point:
    return msg.Point(x=float(xyz[0]), y=float(xyz[1]), z=float(xyz[2]))


def to_vector(xyz: Array) -> msg.Vector3:
    return msg.Vector3(x=float(xyz[0]), y=float(xyz[1]), z=float(xyz[2]))


def to_quaternion(wxyz: Any) -> msg.Quaternion:
    return msg.Quaternion(w=float(wxyz[0]), x=float(wxyz[1]), y=float(wxyz[2]), z=float(wxyz[3]))


def to_pose(position: Any, orientation: msg.Quaternion) -> Pose:
    """Return the pose. An invalid quaternion gives a NaN rotation, which stages reject, not the identity."""
    wxyz = (orientation.w, orientation.x, orientation.y, orientation.z)
    if not 0.5 < math.hypot(*wxyz) < 2:
        return Pose(to_array(position), np.full((3, 3), np.nan))
    return Pose.from_quaternion(to_array(position), wxyz)


def to_orientation(pose: Pose) -> msg.Quaternion:
    return to_quaternion(pose.quaternion_wxyz if pose.is_finite() else [math.nan] * 4)


def to_pose_message(pose: Pose) -> msg.Pose:
    return msg.Pose(position=to_point(pose.position), orientation=to_orientation(pose))
