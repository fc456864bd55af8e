"""The replay node: publishes a bag or footage, and sends the operator's requests."""

import math
import struct
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from rcl_interfaces.srv import SetParametersAtomically

from uav_follow.control.parameters import LIVE_PARAMETERS
from uav_follow.errors import InputError, InputFileError, MessageError, ParameterError
from uav_follow.geolocation.camera_mount import FrameNames
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.follow import FollowStatus
from uav_follow.messages.picture import STAMP_TOLERANCE_S, Frame, TargetBox
from uav_follow.messages.playback import PlaybackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.ros.base.coroutine import CoroutineRunner, WaitCondition
from uav_follow.ros.base.node import FollowNode, run_node
from uav_follow.ros.base.operator_requests import call_service, create_set_parameters_request
from uav_follow.ros.base.simulated_source import SimulatedSourceNode
from uav_follow.ros.conversions import topics
from uav_follow.ros.conversions.bag_messages import to_installed_message
from uav_follow.ros.conversions.images import decode_compressed_frame, decode_raw_frame
from uav_follow.ros.conversions.playback_topics import PLAYBACK_STATUS
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.replay.control import PlaybackControl
from uav_follow.sources.annotations import format_box_row
from uav_follow.sources.assumed_vehicle import MAX_POSE_GAP_S
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.reader import BagRecord
from uav_follow.sources.calibration import CameraModelProvider, IntrinsicsParameters
from uav_follow.sources.file_io import check_writable, write_text
from uav_follow.sources.outputs import check_absent
from uav_follow.sources.playback import OperatorAction, Playback, ReplayParameters, ReplayRequest, ReplayStep

_MAX_CAMERA_LATENCY_S = 1.0


class BagPublisher:
    """Has publishers only for the nodes' inputs, so a recorded command can never be published."""

    def __init__(
        self,
        node: FollowNode,
        telemetry_publishers: Iterable[Any],
        geolocator: GeolocatorParameters,
        playback: Playback,
    ) -> None:
        recorded_parameters = playback.recorded_parameters
        self._info_topic = topics.RECTIFIED_CAMERA_INFO if playback.is_rectified else topics.CAMERA_INFO
        self.camera: CameraModel | None = None
        self._node = node
        self._depth_fit_publisher: Any = None
        self._live_parameters = {
            name: recorded_parameters[name] for name in LIVE_PARAMETERS if name in recorded_parameters
        }
        self._parameter_client = node.create_client(
            SetParametersAtomically, topic_names.SET_CONTROLLER_PARAMETERS_SERVICE
        )
        self._telemetry_publishers = {publisher.msg_type: publisher for publisher in telemetry_publishers}
        self._autopilot_parameter_publisher = node.advertise_topic(topics.AUTOPILOT_PARAMETERS)
        self._tf_publisher, self._tf_static_publisher = (
            node.create_topic_publisher(topics.TF),
            node.create_topic_publisher(topics.TF_STATIC),
        )
        self._static_transforms: dict[str, Any] = {}
        names = FrameNames.from_prefix(geolocator.frame_prefix)
        # The replayed geolocator broadcasts these frames itself.
        self._excluded_frames = {names.target}
        if geolocator.mount != "tf":
            self._excluded_frames |= {names.base, names.camera, names.optical}

    def advertise_depth_fits(self) -> None:
        """Publish the recorded depth fits from now on."""
        self._depth_fit_publisher = self._node.create_topic_publisher(topics.DEPTH_FIT)

    def decode_frame(self, record: BagRecord, *, use_receipt_time: bool) -> Frame:
        """Decode an image record.

        With `use_receipt_time`, the time of receipt replaces a stamp that is far from it, such as zero.
        """
        decode = decode_compressed_frame if record.type_name == layout.COMPRESSED_TYPE else decode_raw_frame
        try:
            frame, _ = decode(record.data)
        except (InputError, struct.error) as error:
            raise InputFileError(f"the bag's image at {record.time_s:.3f} s: {error}") from error
        is_stamp_invalid = abs(frame.stamp_s - record.time_s) > _MAX_CAMERA_LATENCY_S
        return Frame(record.time_s, frame.image) if use_receipt_time and is_stamp_invalid else frame

    def publish_record(self, record: BagRecord) -> None:
        message = to_installed_message(record)
        if record.role in layout.TELEMETRY_TYPES:
            self._telemetry_publishers[type(message)].publish(message)
        elif record.role == layout.AUTOPILOT_PARAMETERS:
            self._autopilot_parameter_publisher.publish(message)
        elif record.role == layout.DEPTH_FIT:
            # A running depth node takes precedence over the recorded fits.
            if (
                self._depth_fit_publisher
                and self._node.count_publishers(self._depth_fit_publisher.topic_name) == 1
            ):
                self._depth_fit_publisher.publish(message)
        elif record.role == layout.PLAN:
            self._apply_live_parameters(record.message)
        elif record.role == layout.CAMERA_INFO:
            self._update_camera(message)
        elif record.role in (layout.TF, layout.TF_STATIC):
            self._publish_transforms(message, record.role == layout.TF_STATIC)

    def _apply_live_parameters(self, plan: Any) -> None:
        """Repeat the live parameter changes made in flight; other parameters keep this replay's values."""
        values = {name: getattr(plan, name, value) for name, value in self._live_parameters.items()}
        changes = dict(values.items() - self._live_parameters.items())
        self._live_parameters = values
        if changes:
            call_service(self._parameter_client, create_set_parameters_request(changes))

    def _update_camera(self, info: Any) -> None:
        try:
            self.camera = self._info_topic.from_ros(info)
        except InputError as error:
            self._node.route_messages(
                [
                    Diagnostic(
                        DiagnosticLevel.WARN, f"in the bag, {error}; set horizontal_fov_deg:= to replace it"
                    )
                ]
            )

    def _publish_transforms(self, message: Any, is_static: bool) -> None:
        transforms = [
            entry for entry in message.transforms if entry.child_frame_id not in self._excluded_frames
        ]
        if transforms and is_static:
            # A late subscriber receives only the publisher's last message.
            self._static_transforms |= {entry.child_frame_id: entry for entry in transforms}
            self._tf_static_publisher.publish(
                type(message)(transforms=list(self._static_transforms.values()))
            )
        elif transforms:
            self._tf_publisher.publish(type(message)(transforms=transforms))


class ReplayStatistics:
    """Counts the nodes' outputs, and writes the first pass's boxes to `boxes_file` if that is set."""

    def __init__(self, boxes_file: str) -> None:
        self._counts: Counter[str] = Counter()
        self._path = Path(boxes_file).expanduser() if boxes_file else None
        self._rows: list[tuple[float, str]] = []
        self._image_size = 0, 0
        if self._path:
            check_absent(self._path)
            check_writable(self._path)

    def add_count(self, name: str, amount: int = 1) -> None:
        self._counts[name] += amount

    def record_frame(self, frame: Frame) -> None:
        self.add_count("frames")
        self._image_size = frame.image.shape[1], frame.image.shape[0]
        if self._path:
            self._rows.append((frame.stamp_s, format_box_row(None)))

    def record_box(self, target: TargetBox) -> None:
        self.add_count("processed frames")
        self.add_count("boxes", target.box is not None)
        for index in reversed(range(len(self._rows))):
            if abs(self._rows[index][0] - target.stamp_s) < STAMP_TOLERANCE_S:
                self._rows[index] = target.stamp_s, format_box_row(target.box)
                break

    def record_selection(self, request: ReplayRequest) -> None:
        """Use the selected box as the latest frame's row: the tracker was still idle on that frame."""
        if self._rows and request.box and request.stamp_s is None and not request.is_point:
            self._rows[-1] = self._rows[-1][0], format_box_row(request.box.clip_to_image(*self._image_size))

    def end_pass(self) -> None:
        if self._path:
            write_text(self._path, "".join(row for _, row in self._rows))
        self._path, self._rows = None, []

    def print_summary(self) -> None:
        counts = self._counts
        names = [name for name in ("boxes", "estimates", "fixes", "dry-run setpoints") if name in counts]
        if counts["frames"]:
            output_counts = "".join(f", {counts[name]} {name}" for name in names)
            dropped_count = counts["frames"] - counts["processed frames"]
            print(f"Replayed {counts['frames']} frames ({dropped_count} dropped){output_counts}")


_DOWNSTREAM_NODES = ("geolocator", "follow_controller")
_DRAIN_TIME_S = 0.3
# After a longer stall the simulated clock pauses: catching up would overload the tracker.
_MAX_CATCH_UP_S = 0.01
# A seek plays from this much earlier, so that a selection on its frame can use the motion before it.
_SEEK_LEAD_S = 0.25


class ReplayNode(SimulatedSourceNode):
    """Plays the source's steps in a script that waits for the downstream nodes where needed."""

    def __init__(self) -> None:
        super().__init__("replay")
        # By this topic the other nodes know not to report timeouts while the source is being opened.
        self.advertise_topic(PLAYBACK_STATUS)
        self._replay_parameters = parameters = self.get_parameter_set(ReplayParameters)
        geolocator = self.get_parameter_set(GeolocatorParameters)
        intrinsics = self.get_parameter_set(IntrinsicsParameters)
        self._playback = Playback(parameters, intrinsics, is_pose_in_tf=geolocator.mount == "tf")
        self._statistics = ReplayStatistics(parameters.boxes_file)
        self._runner = CoroutineRunner(self)
        self._status: FollowStatus | None = None
        self._pending_frame_stamp_s: float | None = None
        self._is_engage_pending = False
        self._frame: Frame | None = None
        self._position_s = 0.0
        model_provider = CameraModelProvider(intrinsics, is_rectified=self._playback.is_rectified)
        vehicle = self._playback.recorded_vehicle
        self.create_source_interfaces(
            lambda width, height: (
                (vehicle and vehicle.camera)
                or model_provider.get_camera_model(width, height)
                or self._bag_publisher.camera
            )
        )
        self._bag_publisher = BagPublisher(
            self, self._telemetry_publishers.values(), geolocator, self._playback
        )
        if self._playback.has_depth:
            self._bag_publisher.advertise_depth_fits()
        needs_clock = parameters.lock_step or parameters.wait_for_operator or self._playback.is_bag
        if (needs_clock or parameters.rate != 1) and not self.is_clock_source:
            raise ParameterError(
                "a bag, lock_step, wait_for_operator and a rate other than 1 need use_sim_time:=true"
            )
        self._control = PlaybackControl(self, parameters, self._playback.duration_s)
        self.subscribe_topic(topics.BOX, self._handle_box)
        self._runner.add_barriers("tracker")
        if parameters.tracker_only:
            self.required_outputs, self.follow_client.is_controller_required = (topics.BOX,), False
            return
        self._runner.add_barriers(*_DOWNSTREAM_NODES)
        self.subscribe_topic(
            topics.ESTIMATE, lambda estimate: self._statistics.add_count("estimates", estimate.valid)
        )
        self.subscribe_topic(topics.FIX, lambda _: self._statistics.add_count("fixes"))
        self.subscribe_topic(
            mavros.DRY_RUN_SETPOINT, lambda _: self._statistics.add_count("dry-run setpoints")
        )
        self.subscribe_topic(topics.STATUS, self._handle_status)

    def start_source(self) -> None:
        parameters, text = self._replay_parameters, "playing"
        if parameters.tracker_only:
            text += " to the tracker alone"
        elif self._playback.recorded_vehicle:
            text += " with the video's telemetry"
        elif self._playback.is_pose_assumed:
            coordinates = f"{parameters.latitude_deg:.6f}, {parameters.longitude_deg:.6f}"
            ground = coordinates if parameters.latitude_deg else "the ground; latitude_deg is not set"
            text += f" with an assumed pose {parameters.height_m:g} m above {ground}"
        self.route_messages([Diagnostic(DiagnosticLevel.OK, text)])
        self._runner.start(self._play_passes())

    def _play_passes(self) -> Iterator[WaitCondition]:
        if not self._replay_parameters.tracker_only:
            # Require a dry-run controller, so that no request reaches one that commands a vehicle.
            name = self.resolve_topic_name(mavros.DRY_RUN_SETPOINT.name)
            yield WaitCondition(lambda: self.count_publishers(name), f"a controller that publishes {name}")
        control = self._control
        while True:
            yield from self._play_pass()
            yield from self._wait_for_nodes()
            if control.seek_position_s is None:
                self._statistics.end_pass()
                if self._replay_parameters.loop:
                    continue
                control.publish_status(PlaybackState.ENDED, self._position_s, self._frame)
                if not control.is_interactive:
                    break
                yield WaitCondition(lambda: control.seek_position_s is not None)
            yield from self._runner.await_response(self.follow_client.clear_target, "the tracker's response")
        yield _create_deadline_wait(time.monotonic() + _DRAIN_TIME_S)

    def _play_pass(self) -> Iterator[WaitCondition]:
        """Play the source, from the position of a pending seek if there is one, until its end or a seek."""
        parameters, control = self._replay_parameters, self._control
        seek_s, control.seek_position_s = control.seek_position_s, None
        offset_s = parameters.start_offset_s if seek_s is None else max(seek_s - _SEEK_LEAD_S, 0.0)
        first_frame_s, self._position_s = math.inf, offset_s
        # Dropping a recorded frame would change the nodes' decisions.
        is_lossless = parameters.lock_step or self._playback.is_recording
        start_s = 0.0 if self.is_clock_source else self.get_time_s()
        steps = self._playback.read_steps(start_s, None if seek_s is None else offset_s)
        previous_s, due_s = float("inf"), 0.0
        # The next frame is decoded here while the tracker works on the last.
        for step, frame in ((step, self._get_frame(step)) for step in steps):
            is_backward_jump = step.time_s < previous_s
            if is_lossless or is_backward_jump or control.is_paused:
                yield from self._wait_for_nodes()
            yield from self._engage_if_due()
            if is_backward_jump:
                self.publish_clock(step.time_s)
                # Each node must have reset before the first message of the new time reaches it.
                yield from self._runner.await_barriers("tracker", *_DOWNSTREAM_NODES)
                self._status, self._is_engage_pending, due_s = None, False, time.monotonic()
            elif not parameters.lock_step:
                # A longer step is a gap in the recording, which is shortened.
                due_s += min(step.time_s - previous_s, 2 * MAX_POSE_GAP_S) / parameters.rate
                due_s = max(due_s, time.monotonic() - _MAX_CATCH_UP_S) if self.is_clock_source else due_s
                yield _create_deadline_wait(due_s)
            previous_s = step.time_s
            self._publish_step(step, frame)
            if step.requests:
                yield from self._wait_for_nodes()
            for request in step.requests:
                yield from self._send_request(request)
            if frame:
                first_frame_s = min(first_frame_s, step.time_s)
                self._frame, self._position_s = frame, offset_s + step.time_s - first_frame_s
                if self._position_s >= (seek_s or 0.0) - STAMP_TOLERANCE_S:
                    yield from self._wait_while_paused()
            if control.seek_position_s is not None:
                return

    def _wait_while_paused(self) -> Iterator[WaitCondition]:
        control = self._control
        if not control.is_paused:
            control.publish_status(PlaybackState.PLAYING, self._position_s)
            return
        yield from self._wait_for_nodes()
        control.is_step_requested = False
        control.publish_status(PlaybackState.PAUSED, self._position_s, self._frame)
        yield WaitCondition(
            lambda: not control.is_paused or control.is_step_requested or control.seek_position_s is not None
        )

    def _get_frame(self, step: ReplayStep) -> Frame | None:
        if isinstance(step.frame, BagRecord):
            return self._bag_publisher.decode_frame(
                step.frame, use_receipt_time=self._playback.is_pose_assumed
            )
        return step.frame

    def _publish_step(self, step: ReplayStep, frame: Frame | None) -> None:
        self.publish_clock(step.time_s)
        for message in step.messages:
            if isinstance(message, BagRecord):
                self._bag_publisher.publish_record(message)
            else:
                self.route_messages([message])
        if frame:
            self._pending_frame_stamp_s = frame.stamp_s
            self._statistics.record_frame(frame)
            self.route_messages([frame])

    def _wait_for_nodes(self) -> Iterator[WaitCondition]:
        """Wait until every node has processed all messages published so far."""
        if self._pending_frame_stamp_s is not None:
            yield WaitCondition(
                lambda: self._pending_frame_stamp_s is None, "the tracker's response to a frame"
            )
        yield from self._runner.await_barriers(*_DOWNSTREAM_NODES)

    def _send_request(self, request: ReplayRequest) -> Iterator[WaitCondition]:
        client = self.follow_client
        if request.action is OperatorAction.SELECT and request.box:
            select = partial(
                client.select_target, request.box, request.stamp_s or 0.0, is_point=request.is_point
            )
            reply = yield from self._runner.await_response(select, "the tracker's response to a selection")
            if not reply.success:
                raise MessageError(reply.message)
            self._statistics.record_selection(request)
        elif request.action is OperatorAction.CLEAR:
            yield from self._runner.await_response(client.clear_target, "the tracker's response")
        elif client.is_controller_required and request.action is OperatorAction.ENGAGE:
            yield from self._engage()
        elif client.is_controller_required:
            self._is_engage_pending = False
            self._control.expect_scripted_stop()
            yield from self._runner.await_response(client.disengage, "the controller's response")

    def _engage_if_due(self) -> Iterator[WaitCondition]:
        """Engage once the controller is ready, for `auto_start` or to retry a rejected recorded request."""
        status = self._status
        is_automatic = self._replay_parameters.auto_start and not self._playback.has_recorded_requests
        # The status may arrive before the request that caused it.
        if is_automatic and status and ReasonCode.OPERATOR_STOP in status.reason_codes:
            return
        is_ready = status and status.ready and (status.needs_confirmation or not status.engaged)
        if is_ready and (is_automatic or self._is_engage_pending):
            self._status = None
            yield from self._engage()

    def _engage(self) -> Iterator[WaitCondition]:
        if self._control.is_stopped_by_operator:
            return
        reply = yield from self._runner.await_response(self.follow_client.engage, "the controller's response")
        # A request that succeeded in flight may be slightly too early in the replay, so it is retried.
        self._is_engage_pending = not reply.success

    def _handle_box(self, target: TargetBox) -> None:
        self._statistics.record_box(target)
        if (
            self._pending_frame_stamp_s is not None
            and abs(target.stamp_s - self._pending_frame_stamp_s) < STAMP_TOLERANCE_S
        ):
            self._pending_frame_stamp_s = None
            self._runner.resume()

    def _handle_status(self, status: FollowStatus) -> None:
        self._status = status

    def close(self) -> None:
        self._statistics.print_summary()


def _create_deadline_wait(due_s: float) -> WaitCondition:
    return WaitCondition(lambda: time.monotonic() >= due_s)


def main() -> int:
    return run_node(ReplayNode)
