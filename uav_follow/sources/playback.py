"""Read a bag or a sequence as timed events (frames, records, requests), grouped into replay clock steps.

A bag's setpoints and other commands are never read.
"""

import enum
import itertools
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from uav_follow.errors import InputFileError, ParameterError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Frame
from uav_follow.parameters import Parameters, ScalarValue, parameter
from uav_follow.sources.assumed_vehicle import AssumedVehicle, AssumedVehicleParameters, subdivide_interval
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.layout import parse_topic_map
from uav_follow.sources.bags.reader import Bag, BagRecord, is_bag
from uav_follow.sources.calibration import IntrinsicsParameters, is_rectified_topic
from uav_follow.sources.datasets import open_dataset, open_sequence
from uav_follow.sources.frames import CorruptFrame, validate_fps
from uav_follow.sources.sequence import Sequence, Toolkit
from uav_follow.sources.telemetry.log import TelemetryLog
from uav_follow.sources.telemetry.parameters import TelemetryParameters
from uav_follow.sources.telemetry.vehicle import RecordedVehicle, get_log_parameters

# The maximum difference in receipt time between a frame, its box and a related selection.
_LOOK_AHEAD_S = 0.3
# A frame without a box is discarded once the buffer exceeds both limits.
_MAX_BUFFERED_FRAMES, _MAX_FRAME_AGE_S = 30, 3.0
# Converting a box's corner to its center and back leaves rounding errors.
_BOX_DECIMALS = 9

_log = logging.getLogger(__name__)


class OperatorAction(str, enum.Enum):
    """An operator's action. The values are those of uav_follow/OperatorRequest."""

    SELECT = "select"
    CLEAR = "clear"
    ENGAGE = "engage"
    DISENGAGE = "disengage"


@dataclass(frozen=True)
class ReplayRequest:
    """An operator's request that a replay sends to the tracker or the controller."""

    action: OperatorAction
    box: Box | None = None
    # The stamp of the frame that `box` refers to; None means the latest frame.
    stamp_s: float | None = None
    is_point: bool = False


class ReplayEvent(NamedTuple):
    """A frame, bag record or request, and the replay clock's time at which it is due."""

    time_s: float
    # A Frame, a bag record or a Request. A selection comes after the frame on which it is made.
    content: object


def read_sequence_events(sequence: Sequence, offset_s: float, start_s: float) -> Iterator[ReplayEvent]:
    """Yield the frames after `offset_s`, and a selection of the first visible ground-truth box."""
    frames, truth = sequence.frames, sequence.ground_truth
    first_index = int(frames.stamps_s.searchsorted(offset_s - 1e-6))
    visible_indices = (
        (index for index in range(first_index, len(truth)) if truth.visible[index]) if truth else iter(())
    )
    selected_index = next(visible_indices, None)
    for index, frame in enumerate(
        frames.read(range(first_index, len(frames)), allow_corrupt=True), first_index
    ):
        if isinstance(frame, CorruptFrame):
            continue
        time_s = start_s + frame.stamp_s
        yield ReplayEvent(time_s, Frame(time_s, frame.image))
        if truth and index == selected_index:
            yield ReplayEvent(time_s, ReplayRequest(OperatorAction.SELECT, Box(*truth.boxes[index].tolist())))


def is_recording(bag: Bag) -> bool:
    """Return whether the bag holds the tracker's output, and so is a recording of uav_follow's nodes."""
    return layout.BOX in bag.topics_by_role


def has_assumed_pose(bag: Bag, is_pose_in_tf: bool) -> bool:
    """Return whether the bag lacks a measured pose, so that a replay assumes one."""
    return bag.custom_data.pose_is_stated or not (layout.POSE in bag.topics_by_role or is_pose_in_tf)


def read_bag_events(bag: Bag, start_offset_s: float, with_telemetry: bool) -> Iterator[ReplayEvent]:
    """Yield the events of a bag, from `start_offset_s` after its first frame."""
    roles = [*layout.SCENE_TYPES, *(layout.TELEMETRY_TYPES if with_telemetry else ())]
    roles += [layout.BOX, layout.STATUS, layout.REQUESTS, layout.AUTOPILOT_PARAMETERS]
    roles += [layout.DEPTH_FIT, layout.PLAN]
    timed_records = _skip_to_offset(bag.read_records(roles), start_offset_s)
    return (
        _create_recording_events(timed_records)
        if is_recording(bag)
        else _create_footage_events(timed_records)
    )


def _skip_to_offset(records: Iterator[BagRecord], offset_s: float) -> Iterator[tuple[float, BagRecord]]:
    """Yield (time_s, record) from `offset_s` after the first frame, preceded by skipped latched records."""
    latched_records: dict[object, BagRecord] = {}
    start_s = math.inf if offset_s else -math.inf
    for record in records:
        if record.role == layout.IMAGE:
            start_s = min(start_s, record.time_s + offset_s - 1e-6)
        if record.time_s >= start_s:
            yield from ((record.time_s, latched) for latched in (*latched_records.values(), record))
            break
        if record.role in (*layout.LATCHED_ROLES, layout.CAMERA_INFO, layout.STATE, layout.LANDED):
            is_cumulative = record.role in (layout.TF_STATIC, layout.AUTOPILOT_PARAMETERS)
            latched_records[record.data if is_cumulative else record.role] = record
    yield from ((record.time_s, record) for record in records)


def _create_footage_events(timed_records: Iterable[tuple[float, BagRecord]]) -> Iterator[ReplayEvent]:
    """Yield the input records, and a selection of the first ground-truth box."""
    truth: BagRecord | None = None
    frame_stamp_s, is_selected = -math.inf, False
    for time_s, record in timed_records:
        if record.role == layout.GROUND_TRUTH:
            truth = truth or (record if not is_selected and record.message.detections else None)
        elif record.role not in layout.OUTPUT_TYPES:
            yield ReplayEvent(time_s, record)
            frame_stamp_s = record.stamp_s if record.role == layout.IMAGE else frame_stamp_s
        if truth and frame_stamp_s >= truth.stamp_s:
            bounds = truth.message.detections[0].bbox
            box = Box.from_center(
                bounds.center.position.x, bounds.center.position.y, bounds.size_x, bounds.size_y
            )
            box = Box(*(round(number, _BOX_DECIMALS) for number in box))
            stamp_s = None if frame_stamp_s == truth.stamp_s else truth.stamp_s
            yield ReplayEvent(time_s, ReplayRequest(OperatorAction.SELECT, box, stamp_s))
            truth, is_selected = None, True


def _create_recording_events(timed_records: Iterable[tuple[float, BagRecord]]) -> Iterator[ReplayEvent]:
    """Yield the frames that the tracker processed, at their boxes' times, and the requests between them."""
    sequencer = _RecordingSequencer()
    pending: deque[tuple[float, BagRecord]] = deque()
    for time_s, record in timed_records:
        while pending and not 0 <= time_s - pending[0][0] <= _LOOK_AHEAD_S:
            yield from sequencer.create_events(*pending.popleft())
        sequencer.buffer_record(record)
        if record.role != layout.IMAGE:
            pending.append((time_s, record))
    yield from itertools.chain.from_iterable(itertools.starmap(sequencer.create_events, pending))
    if sequencer.missing_frame_count > 1:
        _log.warning(
            "the bag lacks %d of the tracker's frames, so boxes may differ", sequencer.missing_frame_count
        )


class _RecordingSequencer:
    """Matches a recording's frames and selections to its boxes, to restore the tracker's input order."""

    def __init__(self) -> None:
        self.missing_frame_count = 0
        self._frames: deque[tuple[float, BagRecord]] = deque()
        self._selections: deque[BagRecord] = deque()
        self._has_selected = self._has_engaged = False

    def buffer_record(self, record: BagRecord) -> None:
        """Buffer a frame or a selection, up to `_LOOK_AHEAD_S` before the box that refers to it is played."""
        if record.role == layout.IMAGE:
            self._frames.append((record.stamp_s, record))
            oldest_age_s = record.time_s - self._frames[0][1].time_s
            if len(self._frames) > _MAX_BUFFERED_FRAMES and oldest_age_s > _MAX_FRAME_AGE_S:
                self._frames.popleft()
        elif record.role == layout.REQUESTS and record.message.success:
            if record.message.action in (OperatorAction.SELECT, OperatorAction.CLEAR):
                self._selections.append(record)
            elif record.message.action in (OperatorAction.ENGAGE, OperatorAction.DISENGAGE):
                self._has_engaged = True

    def create_events(self, time_s: float, record: BagRecord) -> Iterator[ReplayEvent]:
        """Yield the events that a record causes."""
        if record.role == layout.BOX:
            yield from (ReplayEvent(time_s, content) for content in self._pop_tracker_inputs(record))
        elif record.role == layout.REQUESTS:
            if record.message.success and record.message.action in (
                OperatorAction.ENGAGE,
                OperatorAction.DISENGAGE,
            ):
                yield ReplayEvent(time_s, ReplayRequest(OperatorAction(record.message.action)))
        elif record.role == layout.STATUS:
            # The replay, or the recording, began after the request.
            if record.message.engaged and not self._has_engaged:
                self._has_engaged = True
                yield ReplayEvent(time_s, ReplayRequest(OperatorAction.ENGAGE))
        elif record.role != layout.GROUND_TRUTH:
            yield ReplayEvent(time_s, record)

    def _pop_tracker_inputs(self, box: BagRecord) -> Iterator[object]:
        """Yield the frame from which `box` was computed, and the selections made before and after it."""
        stamps_s = [stamp_s for stamp_s, _ in self._frames]
        if box.stamp_s not in stamps_s:
            self.missing_frame_count += 1
            return
        # A slow selection is recorded long after the previous box, but before the next one.
        yield from self._pop_selections_until(math.nextafter(box.stamp_s, -math.inf))
        yield [self._frames.popleft() for _ in range(stamps_s.index(box.stamp_s) + 1)][-1][1]
        if box.message.has_box and not self._has_selected:
            self._has_selected = True
            yield ReplayRequest(OperatorAction.SELECT, _get_box(box.message))
        yield from self._pop_selections_until(box.stamp_s)

    def _pop_selections_until(self, frame_stamp_s: float) -> Iterator[ReplayRequest]:
        while self._selections and self._selections[0].stamp_s <= frame_stamp_s:
            request = self._selections.popleft().message
            self._has_selected = True
            stamp_s = request.stamp.sec + request.stamp.nanosec * 1e-9
            yield ReplayRequest(
                OperatorAction(request.action), _get_box(request), stamp_s or None, request.is_point
            )


def _get_box(message: Any) -> Box:
    return Box(message.x, message.y, message.width, message.height)


DEFAULT_FOV_DEG = 70.0


@dataclass(frozen=True)
class FootageParameters(Parameters):
    """Selects one sequence of a data set, and its frame rate."""

    sequence: str = parameter("", "The sequence's name, if the source is a whole data set.")
    split: str = parameter("", "The sequence's split; empty means `test`.")
    modality: str = parameter(
        "", "The Anti-UAV camera; empty means infrared.", choices=("", "infrared", "visible")
    )
    fps: float = parameter(0.0, "The frame rate; 0 uses the footage's own.", unit="Hz", limits=(0.0, 240.0))

    def open_sequence(self, path: Path, *, require_ground_truth: bool) -> Sequence:
        """Open the sequence at `path`, or the one named `sequence` in the data set at `path`."""
        if not self.sequence:
            return open_sequence(path, self.fps or None, require_ground_truth=require_ground_truth)
        entries = (
            open_dataset(path, self.split or None, self.modality or None)
            .select_sequences([self.sequence])
            .entries
        )
        if len(entries) > 1:
            raise ParameterError(f"sequence '{self.sequence}' matches {len(entries)} sequences; expected one")
        sequence = entries[0].load()
        if self.fps:
            sequence.frames.fps = validate_fps(self.fps)
        return sequence


def get_sequence_parameters(sequence: Sequence, log: TelemetryLog | None = None) -> dict[str, ScalarValue]:
    """Return the node parameters that follow from the sequence's data set and its telemetry."""
    return {
        **(
            get_log_parameters(log) if log else {"mount": "stabilised", "horizontal_fov_deg": DEFAULT_FOV_DEG}
        ),
        "box_kind": "head" if sequence.has_head_boxes else "body",
        # Anti-UAV targets are airborne: they have no ground position and must not be followed.
        "tracker_only": sequence.layout.toolkit in (Toolkit.ANTI_UAV, Toolkit.CST),
    }


# Events within this interval share one clock step.
_MAX_STEP_DURATION_S = 0.005
# Over a longer gap the clock jumps.
_MAX_GAP_S = 10.0


@dataclass(frozen=True)
class ReplayParameters(AssumedVehicleParameters, FootageParameters, TelemetryParameters):
    """The replay node's parameters."""

    source: str = parameter("", "A rosbag2, a video, an image directory, or a sequence of a data set.")
    rate: float = parameter(
        1.0,
        "The playback speed factor. Frames are dropped if the tracker cannot keep up.",
        limits=(0.01, 100.0),
    )
    lock_step: bool = parameter(
        False, "Publish each frame once the nodes have processed the last; drop none."
    )
    loop: bool = parameter(False, "Restart the playback at its end.")
    start_offset_s: float = parameter(
        0.0, "The time skipped after the first frame.", unit="s", limits=(0.0, 1e6)
    )
    topic_map: str = parameter(
        "",
        "The bag's topic for each ambiguous role, such as "
        "`camera/image_raw=/left/image,local_position/pose=/uav2/mavros/local_position/pose`.",
    )
    box: str = parameter(
        "",
        "The box to select on the first frame, as X,Y,W,H in pixels. Empty uses the recorded selections or "
        "the first ground-truth box.",
    )
    auto_start: bool = parameter(True, "Select the target and engage automatically.")
    wait_for_operator: bool = parameter(
        False,
        "Pause on the first frame until the operator selects a target or presses Play, and stay open at the "
        "end. Nothing is selected or engaged automatically.",
    )
    tracker_only: bool = parameter(False, "Run only the tracker; the default for anti-UAV sequences.")
    boxes_file: str = parameter("", "A new file for the boxes, in the format of `uav-follow track`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.wait_for_operator:
            object.__setattr__(self, "auto_start", False)

    def open_source(self) -> Sequence | Bag:
        if not self.source:
            raise ParameterError(
                "replay needs source:=PATH, a bag, a video, an image directory or a sequence"
            )
        path = Path(self.source).expanduser()
        if self.sequence or not is_bag(path):
            if self.topic_map:
                raise ParameterError(f"topic_map requires a bag, and {path} is not one")
            return self.open_sequence(path, require_ground_truth=False)
        if self.fps:
            raise ParameterError("fps cannot be set for a bag, which has its own stamps; use rate")
        if self.telemetry:
            raise ParameterError("telemetry cannot be set for a bag; give it to `uav-follow bag`")
        bag = Bag(path, parse_topic_map(self.topic_map))
        if layout.IMAGE not in bag.topics_by_role:
            raise InputFileError(f"{bag.path}: the bag holds no images")
        return bag


@dataclass
class ReplayStep:
    """Everything that is published at one clock time: the messages, then the frame, then the requests."""

    time_s: float
    # Stage messages and bag records.
    messages: list[object] = field(default_factory=list)
    frame: Frame | BagRecord | None = None
    requests: list[ReplayRequest] = field(default_factory=list)


class Playback:
    """A replay's opened source, with an assumed vehicle's telemetry where the source has none."""

    def __init__(
        self,
        parameters: ReplayParameters,
        intrinsics: IntrinsicsParameters | None = None,
        *,
        is_pose_in_tf: bool = False,
    ) -> None:
        self._parameters = parameters
        self._source = source = parameters.open_source()
        self._box = Box.from_text(parameters.box) if parameters.box else None
        self.is_bag = isinstance(source, Bag)
        self.recorded_parameters = source.custom_data.parameters if isinstance(source, Bag) else {}
        self.is_recording = isinstance(source, Bag) and is_recording(source)
        # The vehicle that flies the telemetry beside or inside a video.
        self.recorded_vehicle = None
        if not isinstance(source, Bag) and (log := parameters.open_log(source.frames)):
            self.recorded_vehicle = RecordedVehicle(
                source.frames,
                log,
                parameters.stated_values,
                intrinsics or IntrinsicsParameters(),
                parameters.ground_altitude_m,
            )
        # The pose in a converted bag is replaced, so that `height_m` can be overridden.
        self.is_pose_assumed = (
            has_assumed_pose(source, is_pose_in_tf) if isinstance(source, Bag) else not self.recorded_vehicle
        )
        self.is_rectified = isinstance(source, Bag) and is_rectified_topic(
            source.topics_by_role[layout.IMAGE]
        )
        # A recording repeats its operator's requests, unless `box` selects another target.
        self.has_recorded_requests = self.is_recording and self._box is None
        self.has_depth = (
            self.has_recorded_requests
            and isinstance(source, Bag)
            and layout.DEPTH_FIT in source.topics_by_role
        )

    @property
    def duration_s(self) -> float:
        """The time from the first frame to the last, according to the source's header; 0 if unknown."""
        source = self._source
        if isinstance(source, Bag):
            return source.duration_s
        return max(len(source.frames) - 1, 0) / source.frames.fps

    def read_steps(self, start_s: float = 0.0, seek_s: float | None = None) -> Iterator[ReplayStep]:
        """Yield the steps of one pass, from `seek_s` if given. `start_s` is added to a sequence's stamps."""
        offset_s = self._parameters.start_offset_s if seek_s is None else seek_s
        if isinstance(self._source, Bag):
            events = read_bag_events(self._source, offset_s, with_telemetry=not self.is_pose_assumed)
        else:
            events = read_sequence_events(self._source, offset_s, start_s)
        vehicle = AssumedVehicle(self._parameters)
        # The box applies only to the frame at `start_offset_s`.
        box, has_frames = self._box if offset_s == self._parameters.start_offset_s else None, False
        for step in _fill_gaps(_group_into_steps(events)):
            if self.is_pose_assumed:
                step.messages += vehicle.create_messages(step.time_s)
            elif self.recorded_vehicle:
                step.messages += self.recorded_vehicle.create_messages(step.time_s, start_s)
            if self._box or not self._parameters.auto_start:
                step.requests = []
            if step.frame and box and self._parameters.auto_start:
                step.requests, box = [ReplayRequest(OperatorAction.SELECT, box)], None
            has_frames = has_frames or step.frame is not None
            yield step
        if not has_frames and seek_s is None:
            raise ParameterError(f"{self._parameters.source} has no frame after start_offset_s:={offset_s:g}")


def _group_into_steps(events: Iterable[ReplayEvent]) -> Iterator[ReplayStep]:
    """Group events into steps. No step has a topic twice, so no queue can overflow with `lock_step`."""
    step: ReplayStep | None = None
    roles: set[str | None] = set()
    step_start_s = 0.0
    for time_s, content in events:
        role = layout.IMAGE if isinstance(content, Frame) else getattr(content, "role", None)
        is_new_step = role in roles or not 0 <= time_s - step_start_s <= _MAX_STEP_DURATION_S
        if step is None or is_new_step or (role and step.requests):
            if step:
                yield step
            step, roles, step_start_s = ReplayStep(time_s), set(), time_s
        step.time_s = time_s
        if isinstance(content, ReplayRequest):
            step.requests.append(content)
            continue
        roles.add(role)
        if role == layout.IMAGE and isinstance(content, Frame | BagRecord):
            step.frame = content
        else:
            step.messages.append(content)
    if step:
        yield step


def _fill_gaps(steps: Iterable[ReplayStep]) -> Iterator[ReplayStep]:
    """Insert empty steps into gaps, because the nodes' timers and timeouts need small clock increments."""
    previous_s = None
    for step in steps:
        if previous_s is not None and step.time_s - previous_s <= _MAX_GAP_S:
            yield from map(ReplayStep, subdivide_interval(previous_s, step.time_s))
        previous_s = step.time_s
        yield step
