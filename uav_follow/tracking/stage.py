"""The tracker stage, which turns frames and the operator's selection into target boxes."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, get_args

from uav_follow.errors import InputError
from uav_follow.geometry.box import Box
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel, Reply
from uav_follow.messages.picture import DetectionArray, Frame, Image, TargetBox, TrackState
from uav_follow.parameters import Parameters, parameter
from uav_follow.stage import ClockMonitor
from uav_follow.tracking.interface import (
    LOST,
    NOMINAL_FRAME_PERIOD_S,
    Tracker,
    TrackResult,
    validate_selection,
)
from uav_follow.tracking.person_search import PersonSearch
from uav_follow.tracking.registry import create_tracker
from uav_follow.vision.frame_buffer import FrameBuffer, FreezeDetector
from uav_follow.vision.ground_motion import GroundMotionEstimator

# A stamp interval that exceeds the receipt interval by this much indicates a clock step.
_CLOCK_STEP_S = 1.0
_IDLE = TrackResult(None, TrackState.IDLE, 0.0)


@dataclass(frozen=True)
class TrackerParameters(Parameters):
    tracker: str = parameter(
        "auto", "A tracker name, or `module:Class`. OpenCV's trackers do not detect a wrong target."
    )


TrackerOutput = TargetBox | Diagnostic


class TrackerStage:
    """Runs the tracker on each frame, and serves selections on any buffered frame."""

    INPUTS: ClassVar[tuple[type, ...]] = (Frame,)
    OUTPUTS: ClassVar[tuple[type, ...]] = get_args(TrackerOutput)
    timer_period_s = 1.0

    def __init__(self, parameters: TrackerParameters) -> None:
        self._name = parameters.tracker
        self._tracker = create_tracker(self._name)
        self._frame_buffer = FrameBuffer()
        self._freeze_detector = FreezeDetector()
        self._ground_motion = GroundMotionEstimator()
        # The arguments with which `select_box` repeats the last successful selection.
        self.selected_box: Box | None = None
        self.selected_stamp_s: float | None = None
        self._selection_id = self._command_count = 0
        self._has_target = False
        self._is_frozen = False
        self._state = TrackState.IDLE
        self._receipt_clock = ClockMonitor()
        self._clock_s = 0.0

    def handle_message(self, message: Frame, now_s: float) -> list[TrackerOutput]:
        receipt_interval_s = now_s - self._receipt_clock.now_s
        if self._receipt_clock.detect_backward_jump(now_s):
            self._frame_buffer = FrameBuffer()
            self.clear_target()
        self._advance_clock(message.stamp_s, receipt_interval_s)
        image = message.image
        self._frame_buffer.add_frame(message, self._clock_s)
        result = self._tracker.update(image, self._clock_s) if self._has_target else _IDLE
        self._is_frozen = self._has_target and self._freeze_detector.is_frozen(
            image, result.box, self._clock_s
        )
        if self._is_frozen:
            result = LOST
        self._state = result.state
        ground_motion = None
        if result.box and result.state is TrackState.TRACKING:
            ground_motion = self._ground_motion.estimate_motion(image, result.box, message.stamp_s)
        height, width = image.shape[:2]
        box, state, confidence = result.box, result.state, result.confidence
        return [
            TargetBox(
                message.stamp_s, box, confidence, state, self._selection_id, width, height, ground_motion
            )
        ]

    def handle_timer(self, now_s: float) -> list[TrackerOutput]:
        if self._is_frozen:
            return [
                Diagnostic(
                    DiagnosticLevel.ERROR, "the camera stream is frozen: consecutive images are identical"
                )
            ]
        level = (
            DiagnosticLevel.OK
            if self._state in (TrackState.IDLE, TrackState.TRACKING)
            else DiagnosticLevel.WARN
        )
        return [Diagnostic(level, str(self._state))]

    def run_idle_work(self) -> None:
        """Run deferred work between frames, so that it adds no latency."""
        self._frame_buffer.compact_frames()

    def select_box(self, box: Box, stamp_s: float | None = None) -> Reply:
        """Start on `box` in the frame at `stamp_s` (None: the newest). A rejection keeps the old target."""
        reply = self._start_selection(box, stamp_s)
        self._command_count += reply.success
        return reply

    def create_search(
        self,
        location: tuple[float, float] | Box,
        stamp_s: float | None = None,
        detections: Iterable[DetectionArray] = (),
        tolerance_px: float = 0.0,
    ) -> PersonSearch:
        """Begin a selection of the person at a pixel or in a hand-drawn box, using any `detections` there."""
        frames = self._frame_buffer.create_snapshot()
        return PersonSearch(location, stamp_s, list(detections), tolerance_px, frames, self._command_count)

    def complete_search(self, search: PersonSearch, box: Box | None, reply: Reply) -> Reply:
        """Start on the result of `search.find_person`, and catch up with the frames received since."""
        if box is None:
            return reply
        if search.command_count != self._command_count:
            return Reply(False, "a later selection or clear superseded this one")
        assert search.frames.newest
        stamp_s = search.frames.newest.stamp_s if search.stamp_s is None else search.stamp_s
        if self._frame_buffer.has_frame(stamp_s):
            start_reply = self._start_selection(box, stamp_s)
        else:
            start_reply = self._start_expired_selection(box, search)
        return reply if start_reply.success else start_reply

    def clear_target(self) -> Reply:
        """Clear the target, and discard the tracker with its appearance model."""
        if self._has_target:
            self._tracker = create_tracker(self._name)
        self._begin_selection(has_target=False)
        self._command_count += 1
        return Reply(True, "cleared")

    def _start_selection(self, box: Box, stamp_s: float | None) -> Reply:
        try:
            _run_tracker(self._tracker, box, self._frame_buffer.iterate_from(stamp_s))
        except InputError as error:
            return Reply(False, str(error))
        self._begin_selection(has_target=True)
        self.selected_box, self.selected_stamp_s = box, stamp_s
        return Reply(True, "selected")

    def _start_expired_selection(self, box: Box, search: PersonSearch) -> Reply:
        """Track `box` to the newest frame and select it there, so that a replay can repeat the selection."""
        frames = itertools.chain(
            search.frames.iterate_from(search.stamp_s), self._frame_buffer.iterate_after(search.frames)
        )
        try:
            newest_box = _run_tracker(create_tracker(self._name), box, frames)
        except InputError as error:
            return Reply(False, str(error))
        if newest_box is None:
            return Reply(False, "the person was lost before the newest frame; select again")
        return self._start_selection(newest_box, None)

    def _begin_selection(self, *, has_target: bool) -> None:
        self._selection_id += 1
        self._has_target = has_target
        self._freeze_detector, self._ground_motion = FreezeDetector(), GroundMotionEstimator()

    def _advance_clock(self, stamp_s: float, receipt_interval_s: float) -> None:
        """Advance by the stamp interval, or by the receipt interval if the stamps stall or jump."""
        if self._frame_buffer.newest is None:
            return
        step_s = stamp_s - self._frame_buffer.newest.stamp_s
        if not 0 < step_s < receipt_interval_s + _CLOCK_STEP_S:
            step_s = receipt_interval_s or NOMINAL_FRAME_PERIOD_S
        self._clock_s += step_s


def _run_tracker(tracker: Tracker, box: Box, frames: Iterator[tuple[Image, float]]) -> Box | None:
    """Start on `box` in the first of `frames`, and return the box in the last if it is tracked there."""
    image, clock_s = next(frames)
    tracker.start(image, validate_selection(image, box), clock_s)
    last_box: Box | None = box
    for image, clock_s in frames:
        result = tracker.update(image, clock_s)
        last_box = result.box if result.state is TrackState.TRACKING else None
    return last_box
