"""A non-blocking buffer of the transforms on /tf and /tf_static."""

import bisect
import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from uav_follow.geometry.pose import Pose

HISTORY_S = 5.0
# Longer gaps are not interpolated, because the vehicle can tilt and level again within one.
MAX_GAP_S = 0.5
# Rounding error of a stamp in a message. It is below the same-frame tolerance, so that close poses are still
# interpolated.
_STAMP_ROUNDING_S = 1e-5


class TransformError(LookupError):
    """A transform is unavailable at the requested stamp."""


class TransformPendingError(TransformError):
    """The stamp is newer than the latest transform, so a later lookup may succeed."""


def interpolate_pose(before: Pose, after: Pose, fraction: float) -> Pose:
    """Interpolate linearly in position and spherically in rotation; `fraction` is 0 to 1."""
    rotation_vector = cv2.Rodrigues(before.rotation.T @ after.rotation)[0]
    return Pose(
        before.position + fraction * (after.position - before.position),
        before.rotation @ cv2.Rodrigues(fraction * rotation_vector)[0],
    )


@dataclass
class _TransformHistory:
    """The history of one frame's pose in its parent."""

    parent: str
    is_static: bool
    stamps_s: list[float] = field(default_factory=list)
    poses: list[Pose] = field(default_factory=list)

    def add_pose(self, stamp_s: float, pose: Pose) -> None:
        # After a backward step of the stamps, the newer entries belong to the previous clock.
        index = 0 if self.is_static else bisect.bisect_left(self.stamps_s, stamp_s)
        self.stamps_s[index:], self.poses[index:] = [stamp_s], [pose]
        if stamp_s - self.stamps_s[0] > HISTORY_S:
            expired = bisect.bisect_left(self.stamps_s, stamp_s - HISTORY_S)
            del self.stamps_s[:expired], self.poses[:expired]

    def lookup_pose(self, stamp_s: float, child: str) -> Pose:
        if self.is_static:
            return self.poses[0]
        index = bisect.bisect_left(self.stamps_s, stamp_s - _STAMP_ROUNDING_S)
        if index == len(self.stamps_s):
            raise TransformPendingError(f"{self.parent} -> {child} is late or has stopped")
        after_s = self.stamps_s[index]
        if after_s - stamp_s <= _STAMP_ROUNDING_S:
            return self.poses[index]
        if index == 0:
            raise TransformError(f"stamp precedes the history of {self.parent} -> {child}")
        before_s = self.stamps_s[index - 1]
        if after_s - before_s > MAX_GAP_S + _STAMP_ROUNDING_S:
            raise TransformError(f"{self.parent} -> {child} has gaps of over {MAX_GAP_S:g} s")
        return interpolate_pose(
            self.poses[index - 1], self.poses[index], (stamp_s - before_s) / (after_s - before_s)
        )


class TransformBuffer:
    """A tree of frames, each with `HISTORY_S` seconds of poses."""

    def __init__(self) -> None:
        self._histories: dict[str, _TransformHistory] = {}

    def set_transform(
        self, parent: str, child: str, stamp_s: float, pose: Pose, static: bool = False
    ) -> None:
        """Record `child` in `parent`. A transform that is not finite is dropped."""
        if not (math.isfinite(stamp_s) and pose.is_finite()):
            return
        history = self._histories.get(child)
        if history is None or history.parent != parent or history.is_static != static:
            history = self._histories[child] = _TransformHistory(parent, static)
        history.add_pose(stamp_s, pose)

    def remove_frame(self, child: str) -> None:
        self._histories.pop(child, None)

    def clear_dynamic(self) -> None:
        """Remove dynamic transforms, as after a clock jump. Static ones are latched, so they are kept."""
        self._histories = {child: history for child, history in self._histories.items() if history.is_static}

    def lookup_transform(self, parent: str, child: str, stamp_s: float) -> Pose:
        """Return the pose of `child` in `parent` at `stamp_s`, without extrapolation."""
        from_parent, from_child = self._find_paths(parent, child)
        pose = self._compose_chain(from_child, stamp_s)
        return self._compose_chain(from_parent, stamp_s).inverse() @ pose if from_parent else pose

    def is_rigid(self, parent: str, child: str) -> bool:
        """Return whether all transforms between the two frames are static."""
        return all(
            self._histories[frame].is_static for path in self._find_paths(parent, child) for frame in path
        )

    def _find_paths(self, first: str, second: str) -> tuple[list[str], list[str]]:
        """Return the frames from each argument up to, but excluding, their common ancestor."""
        first_ancestors, second_ancestors = self._find_ancestors(first), self._find_ancestors(second)
        for steps, frame in enumerate(second_ancestors):
            if frame in first_ancestors:
                return first_ancestors[: first_ancestors.index(frame)], second_ancestors[:steps]
        raise TransformError(f"no transform from {first} to {second} received")

    def _find_ancestors(self, frame: str) -> list[str]:
        frames = [frame]
        while (history := self._histories.get(frames[-1])) and history.parent not in frames:
            frames.append(history.parent)
        return frames

    def _compose_chain(self, frames: list[str], stamp_s: float) -> Pose:
        if not frames:
            return Pose(np.zeros(3), np.eye(3))
        pose = self._histories[frames[0]].lookup_pose(stamp_s, frames[0])
        for frame in frames[1:]:
            pose = self._histories[frame].lookup_pose(stamp_s, frame) @ pose
        return pose
