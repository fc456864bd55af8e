"""One run of the tracker from a selection, forward or backward in time."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from uav_follow.geometry.box import Box
from uav_follow.messages.picture import GroundMotion, TrackState
from uav_follow.sources.frames import CorruptFrame
from uav_follow.sources.telemetry.recording import Recording
from uav_follow.tracking.registry import create_tracker
from uav_follow.vision.ground_motion import GroundMotionEstimator


class PassStart(NamedTuple):
    """A box in one frame, and the direction in which it is tracked."""

    frame_index: int
    box: Box
    is_forward: bool


class TrackingPass:
    """Tracks over the recording's sample frames between the start and `stop_index`, which it excludes."""

    def __init__(self, recording: Recording, start: PassStart, stop_index: int) -> None:
        self._recording, self._start, self._stop_index = recording, start, stop_index
        samples, (low, high) = recording.sample_indices, sorted((start.frame_index, stop_index))
        between = samples[bisect.bisect_right(samples, low) : bisect.bisect_left(samples, high)]
        # In the order of tracking.
        self.indices = [start.frame_index, *(between if start.is_forward else reversed(between))]
        # By frame index. The box is None unless the tracker is confident of it.
        self.boxes: dict[int, Box | None] = {} if between else {start.frame_index: start.box}
        # By the index of the later frame, also in a backward pass.
        self.ground_motions: dict[int, GroundMotion] = {}

    @property
    def is_complete(self) -> bool:
        return len(self.boxes) == len(self.indices)

    def has_range(self, stop_index: int) -> bool:
        """Return whether this pass extends at least to `stop_index`."""
        return stop_index <= self._stop_index if self._start.is_forward else stop_index >= self._stop_index

    def track_frames(self, tracker_name: str) -> Iterator[int]:
        """Run the tracker, and yield each frame's index once its result is stored."""
        recording, start = self._recording, self._start
        tracker, motion_estimator = create_tracker(tracker_name), GroundMotionEstimator()
        if start.is_forward:
            frames = recording.frames.read(self.indices, allow_corrupt=True)
        else:
            frames = recording.frames.read_reversed(self.indices[::-1], allow_corrupt=True)
        for index, frame in zip(self.indices, frames, strict=False):
            recording.add_frame(index, frame.image)
            # A backward pass gives the tracker a clock that runs forward.
            clock_s = abs(frame.stamp_s - float(recording.stamps_s[start.frame_index]))
            box = None
            if index == start.frame_index:
                tracker.start(frame.image, start.box, clock_s)
                box = start.box
            elif not isinstance(frame, CorruptFrame):
                result = tracker.update(frame.image, clock_s)
                box = result.box if result.state is TrackState.TRACKING else None
            if box and (motion := motion_estimator.estimate_motion(frame.image, box, clock_s)):
                self._store_ground_motion(motion, frame.stamp_s, index)
            self.boxes[index] = box
            yield index
        # A video can decode to fewer frames than it has packets.
        self.boxes |= {index: None for index in self.indices if index not in self.boxes}

    def _store_ground_motion(self, motion: GroundMotion, stamp_s: float, index: int) -> None:
        start_s = float(self._recording.stamps_s[self._start.frame_index])
        if self._start.is_forward:
            self.ground_motions[index] = motion._replace(earlier_stamp_s=start_s + motion.earlier_stamp_s)
            return
        later_index = int(self._recording.stamps_s.searchsorted(start_s - motion.earlier_stamp_s - 1e-6))
        quadrants_px = tuple((*quadrant[2:], *quadrant[:2]) for quadrant in motion.quadrants_px)
        self.ground_motions[later_index] = GroundMotion(stamp_s, motion.px, motion.earlier_px, quadrants_px)
