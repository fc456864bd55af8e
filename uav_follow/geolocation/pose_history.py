"""The camera's recent poses as configured, which the calibration reads at other time offsets."""

import bisect
import math

import numpy as np

from uav_follow.geolocation.camera_mount import MountPoses
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.transform_buffer import interpolate_pose
from uav_follow.messages.picture import STAMP_TOLERANCE_S

_HISTORY_S = 4.0
# Poses are not interpolated across a longer interval between frames.
_MAX_GAP_S = 0.6
# Extrapolation is limited to this many frame periods.
_MAX_EXTRAPOLATION = 3.0


class PoseHistory:
    """The poses of the vehicle and of the optical frame at the nominal exposure times of recent frames."""

    def __init__(self) -> None:
        self.times_s: list[float] = []
        self._poses: list[MountPoses] = []

    def add_poses(self, time_s: float, poses: MountPoses) -> None:
        if self.times_s and not STAMP_TOLERANCE_S < time_s - self.times_s[-1] < _MAX_GAP_S:
            self.clear()
        self.times_s.append(time_s)
        self._poses.append(poses)
        expired_count = bisect.bisect_left(self.times_s, time_s - _HISTORY_S)
        del self.times_s[:expired_count], self._poses[:expired_count]

    def clear(self) -> None:
        self.times_s, self._poses = [], []

    def lookup_poses(self, offset_s: float) -> MountPoses:
        """Return the poses `offset_s` after the latest frame, or the oldest ones if that precedes them."""
        if not offset_s or len(self._poses) < 2:
            return self._poses[-1]
        time_s = max(self.times_s[-1] + offset_s, self.times_s[0])
        index = min(bisect.bisect_right(self.times_s, time_s), len(self.times_s) - 1)
        (before_s, after_s), (before, after) = (
            self.times_s[index - 1 : index + 1],
            self._poses[index - 1 : index + 1],
        )
        fraction = min((time_s - before_s) / (after_s - before_s), 1 + _MAX_EXTRAPOLATION)
        return MountPoses(
            interpolate_pose(before.vehicle, after.vehicle, fraction),
            interpolate_pose(before.optical, after.optical, fraction),
        )

    def find_frame(self, offset_s: float) -> tuple[float, MountPoses]:
        """Return the offset and the poses of the first frame at or after `offset_s` from the latest."""
        index = bisect.bisect_left(self.times_s, self.times_s[-1] + min(offset_s, 0.0) - STAMP_TOLERANCE_S)
        return self.times_s[index] - self.times_s[-1], self._poses[index]

    def compute_angular_speed_radps(self, offset_s: float) -> float:
        """Return the camera's angular speed between the two frames around `offset_s` from the latest."""
        if len(self._poses) < 2:
            return 0.0
        index = max(bisect.bisect_left(self.times_s, self.times_s[-1] + min(offset_s, 0.0)), 1)
        before, after = self._poses[index - 1 : index + 1]
        cosine = (float(before.optical.rotation.ravel().dot(after.optical.rotation.ravel())) - 1) / 2
        return math.acos(max(min(cosine, 1.0), -1.0)) / (self.times_s[index] - self.times_s[index - 1])

    def create_table(self) -> "PoseTable":
        positions = np.array([poses.optical.position for poses in self._poses])
        rotations = np.array([poses.optical.rotation for poses in self._poses]).reshape(-1, 9)
        return PoseTable(np.array(self.times_s), np.hstack([positions, rotations]))


class PoseTable:
    """At least two poses of the optical frame, for linear interpolation at many times at once."""

    def __init__(self, times_s: Array, rows: Array) -> None:
        self._times_s, self._rows = times_s[:-1], rows[:-1]
        self._rates = np.diff(rows, axis=0) / np.diff(times_s)[:, None]

    def interpolate_poses(self, times_s: Array) -> tuple[Array, Array]:
        """Return the positions (..., 3) and the rotations (..., 3, 3). Both ends are extrapolated."""
        indices = self._times_s[1:].searchsorted(times_s)
        rows = self._rates.take(indices, axis=0)
        rows *= (times_s - self._times_s.take(indices))[..., None]
        rows += self._rows.take(indices, axis=0)
        return rows[..., :3], rows[..., 3:].reshape(*times_s.shape, 3, 3)
