"""The people stage: movers, person detections and tracks, each computed only while it has subscribers."""

import contextlib
import math
from collections.abc import Collection
from typing import ClassVar, get_args

from uav_follow.detection.motion_detector import MotionDetector
from uav_follow.detection.multi_object_tracker import MultiObjectTracker
from uav_follow.detection.parameters import EXTERNAL_DETECTOR, PeopleParameters
from uav_follow.detection.person_detector import PersonDetector, create_detector
from uav_follow.errors import InputError, MessageError
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.picture import Frame, Image, MotionDetections, PersonDetections, PersonTracks
from uav_follow.stage import ClockMonitor
from uav_follow.vision.frame_buffer import FrameBuffer
from uav_follow.vision.patch_sampler import PatchSampler
from uav_follow.vision.tone_mapping import SceneToneMapper

# Stamps jitter, so a frame that is early by this fraction of the period is still processed.
_JITTER_FRACTION = 0.15
_DETECTIONS_TIMEOUT_S = 5.0

PeopleInput = Frame | PersonDetections
PeopleOutput = MotionDetections | PersonDetections | PersonTracks | Diagnostic


class PeopleStage:
    """Takes frames, and `PersonDetections` if the detector is external."""

    OUTPUTS: ClassVar[tuple[type, ...]] = get_args(PeopleOutput)
    INPUTS: ClassVar[tuple[type, ...]] = get_args(PeopleInput)
    timer_period_s = 1.0

    def __init__(self, parameters: PeopleParameters) -> None:
        self._parameters = parameters
        self._is_external = parameters.detector == EXTERNAL_DETECTOR
        self._disabled_reason = parameters.disabled_reason
        self._detector: PersonDetector | None = None
        self._load_error: str | None = None
        self._requested: set[type] = set()
        self._motion_detector, self._tone_mapper, self._frame_buffer = (
            MotionDetector(),
            SceneToneMapper(),
            FrameBuffer(),
        )
        self._tracker = MultiObjectTracker(parameters.new_track_score)
        self._stamps_s: dict[type, float] = {}
        self._processed_stamps_s: dict[type, float] = {}
        self._detections_received_s = -math.inf
        self._clock = ClockMonitor()

    def set_requested_outputs(self, output_types: Collection[type]) -> None:
        """Set the output types to compute. The network loads on first use."""
        self._requested = set(output_types)
        if PersonTracks not in output_types:
            self._frame_buffer = FrameBuffer()
        is_unavailable = self._is_external or self._disabled_reason or self._load_error
        if self._needs_people and not (self._detector or is_unavailable):
            try:
                self._detector = create_detector(self._parameters)
            except InputError as error:
                self._load_error = str(error)

    @property
    def needs_frames(self) -> bool:
        return MotionDetections in self._requested or (
            self._needs_people and bool(self._detector or self._is_external)
        )

    def handle_message(self, message: PeopleInput, now_s: float) -> list[PeopleOutput]:
        self._update_clock(now_s)
        previous_s = self._stamps_s.get(type(message), -math.inf)
        self._stamps_s[type(message)] = message.stamp_s
        if not message.stamp_s > previous_s:
            raise MessageError("the stamp is zero or not increasing, so motion cannot be estimated")
        if isinstance(message, Frame):
            return self._handle_frame(message, now_s)
        return self._handle_detections(message, now_s)

    def handle_timer(self, now_s: float) -> list[PeopleOutput]:
        self._update_clock(now_s)
        age_s = now_s - self._detections_received_s
        if self._is_external and PersonTracks in self._requested and age_s > _DETECTIONS_TIMEOUT_S:
            return [Diagnostic(DiagnosticLevel.WARN, "no tracks: no messages on topic detections")]
        if reason := self._load_error or self._disabled_reason:
            return [
                Diagnostic(
                    DiagnosticLevel.WARN if self._load_error else DiagnosticLevel.OK, f"movers only; {reason}"
                )
            ]
        return [Diagnostic(DiagnosticLevel.OK, "running" if self.needs_frames else "idle: no subscribers")]

    @property
    def _needs_people(self) -> bool:
        return bool(self._requested & {PersonDetections, PersonTracks})

    def _update_clock(self, now_s: float) -> None:
        is_first_call = self._clock.now_s == -math.inf
        if self._clock.detect_backward_jump(now_s) or is_first_call:
            self._frame_buffer, self._stamps_s, self._detections_received_s = FrameBuffer(), {}, now_s

    def _handle_frame(self, frame: Frame, now_s: float) -> list[PeopleOutput]:
        stamp_s = frame.stamp_s
        outputs: list[PeopleOutput] = []
        if MotionDetections in self._requested and self._try_schedule(
            MotionDetections, stamp_s, self._parameters.mover_rate_hz
        ):
            outputs.append(
                MotionDetections(stamp_s, self._motion_detector.detect_movers(frame.image, stamp_s))
            )
        if self._is_external and PersonTracks in self._requested:
            self._frame_buffer.add_frame(frame, now_s)
        rate_hz = self._parameters.detector_rate_hz
        if self._detector and self._needs_people and self._try_schedule(PersonDetections, stamp_s, rate_hz):
            sampler = self._create_sampler(frame.image, stamp_s)
            detections = self._detector.detect_people(sampler)
            if PersonDetections in self._requested:
                outputs.append(PersonDetections(stamp_s, detections))
            if PersonTracks in self._requested:
                outputs.append(PersonTracks(stamp_s, self._tracker.update(detections, sampler, stamp_s)))
        return outputs

    def _try_schedule(self, output_type: type, stamp_s: float, rate_hz: float) -> bool:
        """Return whether `output_type` is due at `stamp_s`, and if so record it as processed."""
        elapsed_s = stamp_s - self._processed_stamps_s.get(output_type, -math.inf)
        if 0 <= elapsed_s * rate_hz < 1 - _JITTER_FRACTION:
            return False
        self._processed_stamps_s[output_type] = stamp_s
        return True

    def _handle_detections(self, detections: PersonDetections, now_s: float) -> list[PeopleOutput]:
        self._detections_received_s, stamp_s = now_s, detections.stamp_s
        if PersonTracks not in self._requested:
            return []
        sampler = None
        # If the frame is no longer buffered, boxes are tracked by position, size and motion alone.
        with contextlib.suppress(InputError):
            sampler = self._create_sampler(next(self._frame_buffer.iterate_from(stamp_s))[0], stamp_s)
        return [PersonTracks(stamp_s, self._tracker.update(detections.detections, sampler, stamp_s))]

    def _create_sampler(self, image: Image, stamp_s: float) -> PatchSampler:
        return PatchSampler(image, self._tone_mapper.update_tone_map(image, stamp_s))
