"""Running trackers over one sequence and scoring them."""

import logging
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from uav_follow.errors import InputError, InputFileError
from uav_follow.evaluation.metrics import FloatArray, FrameComparison, Score
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Frame, TrackState
from uav_follow.sources.annotations import NO_BOX, Boxes, to_box_array
from uav_follow.sources.frames import CorruptFrame
from uav_follow.sources.sequence import GroundTruth, Sequence
from uav_follow.tracking.interface import Tracker, validate_selection

TrackerFactory = Callable[[], Tracker]

_logger = logging.getLogger(__name__)


class TrackerError(InputError):
    """A tracker, which may be a user's plugin, raised an unexpected exception."""


@dataclass(frozen=True, eq=False)
class TrackerStep:
    """The tracker output for one frame. Timings and confidence are None until after initialization."""

    frame: Frame
    box: Box | None
    state: str
    wall_s: float | None = None
    cpu_s: float | None = None
    confidence: float | None = None


@dataclass(frozen=True, eq=False)
class TrackerRun:
    """A tracker's (N, 4) boxes, and the wall-clock and CPU time of each update."""

    boxes: Boxes
    wall_s: FloatArray
    cpu_s: FloatArray

    @classmethod
    def from_steps(cls, steps: Iterable[TrackerStep]) -> "TrackerRun":
        boxes, wall_s, cpu_s = array("d"), array("d"), array("d")
        for step in steps:
            boxes.extend(step.box or NO_BOX)
            if step.wall_s is not None and step.cpu_s is not None:
                wall_s.append(step.wall_s)
                cpu_s.append(step.cpu_s)
        # Rounded like the result files, so that scoring those files gives identical metrics.
        return cls(to_box_array(np.round(boxes, 3)), np.array(wall_s), np.array(cpu_s))

    def compute_score(self, ground_truth: GroundTruth, fps: float) -> Score:
        ground_truth.check_length(len(self.boxes))
        return FrameComparison(self.boxes, ground_truth).compute_score(fps, self.wall_s, self.cpu_s)


def run_tracker(
    tracker: Tracker, frames: Iterable[Frame], box: Box, start_index: int = 0
) -> Iterator[TrackerStep]:
    """Initialize `tracker` with `box` on the frame at `start_index`, and yield a step for every frame."""
    for index, frame in enumerate(frames):
        try:
            if index < start_index:
                step = TrackerStep(frame, None, str(TrackState.IDLE))
            elif isinstance(frame, CorruptFrame):
                if index == start_index:
                    raise InputFileError(f"frame {index + 1}, which has the initial box, is corrupt")
                step = TrackerStep(frame, None, str(TrackState.LOST))
            elif index == start_index:
                initial_box = validate_selection(frame.image, box)
                tracker.start(frame.image, initial_box, frame.stamp_s)
                step = TrackerStep(frame, initial_box, str(TrackState.TRACKING))
            else:
                step = _run_timed_update(tracker, frame)
        except InputError:
            raise
        except Exception as error:
            # A bug in a plugin must not abort the other sequences.
            _logger.exception("the tracker raised an exception on frame %d:", index + 1)
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise TrackerError(f"the tracker failed on frame {index + 1} with {cause}") from error
        yield step


def get_initialization(sequence: Sequence) -> tuple[GroundTruth, int, Box]:
    """Return the ground truth, start index and initial box. Raise InputFileError if unscorable."""
    ground_truth = sequence.ground_truth
    if ground_truth is None:
        raise InputFileError(f"{sequence.frames.path}: has no ground truth")
    ground_truth.check_length(len(sequence.frames))
    initialization = ground_truth.get_initial_box()
    if initialization is None:
        raise InputFileError(f"{ground_truth.file}: the target is not visible in any frame")
    return ground_truth, *initialization


def score_trackers(
    factories: Mapping[str, TrackerFactory],
    sequence: Sequence,
    transform: Callable[[Frame], Frame] | None = None,
) -> dict[str, Score]:
    """Score each tracker on `sequence`. `transform` is applied per frame and must not move the target."""
    ground_truth, start_index, box = get_initialization(sequence)
    scores = {}
    for name, factory in factories.items():
        frames = map(transform, sequence.frames) if transform else sequence.frames
        scores[name] = TrackerRun.from_steps(run_tracker(factory(), frames, box, start_index)).compute_score(
            ground_truth, sequence.frames.fps
        )
    return scores


def _run_timed_update(tracker: Tracker, frame: Frame) -> TrackerStep:
    cpu_start_s, wall_start_s = time.thread_time(), time.perf_counter()
    result = tracker.update(frame.image, frame.stamp_s)
    wall_s, cpu_s = time.perf_counter() - wall_start_s, time.thread_time() - cpu_start_s
    return TrackerStep(frame, result.box, str(result.state), wall_s, cpu_s, result.confidence)
