"""The geolocator stage, which converts target boxes and vehicle telemetry to target estimates in `map`."""

import math
from collections import deque
from typing import ClassVar, TypeAlias, get_args

import numpy as np

from uav_follow.errors import InputError
from uav_follow.geolocation.bearing import BearingMeasurement, measure_bearing
from uav_follow.geolocation.calibrator import Calibrator
from uav_follow.geolocation.camera_mount import FrameNames, MountPoses, create_mount
from uav_follow.geolocation.ground_height import GroundReferenceProvider
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.support_height import SupportHeightCorrector
from uav_follow.geolocation.target_estimator import TargetEstimator, TargetState
from uav_follow.geolocation.vehicle_state import VehicleStateBuffer
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel, scale_focal_length
from uav_follow.geometry.pose import Pose
from uav_follow.geometry.transform_buffer import TransformBuffer, TransformError, TransformPendingError
from uav_follow.messages.depth import DepthFit
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.estimate import (
    Calibration,
    CameraCoupling,
    PoseSource,
    TargetEstimate,
    TargetFix,
    Transform,
)
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import (
    AutopilotParameter,
    GimbalAttitude,
    GlobalFix,
    Home,
    RelativeAltitude,
    TimesyncStatus,
    VehicleAttitude,
    VehiclePose,
)
from uav_follow.pose_monitor import PoseMonitor
from uav_follow.stage import ClockMonitor

GeolocatorInput: TypeAlias = (
    CameraModel
    | TargetBox
    | Transform
    | VehiclePose
    | VehicleAttitude
    | TimesyncStatus
    | GlobalFix
    | Home
    | RelativeAltitude
    | GimbalAttitude
    | AutopilotParameter
    | DepthFit
)
GeolocatorOutput: TypeAlias = TargetEstimate | TargetFix | Transform | Diagnostic

_MAX_PENDING_BOXES = 64
_MIN_BOX_PX2 = 0.01
_MIN_INSIDE_FRACTION = 0.001
_DIAGNOSTIC_PERIOD_S = 1.0
_BOX_TIMEOUT_S = 1.0
_POSE_TIMEOUT_S = 0.5
# An image stamp that differs from the node's clock by more than this comes from another clock.
_MAX_CAMERA_LATENCY_S = 2.0
_VERTICAL_GPS_ERROR_RATIO = 2.0
_UNKNOWN_POSE = Pose(np.full(3, np.nan), np.eye(3))
_UNKNOWN_STATE = TargetState(np.zeros(3), np.zeros(3), np.zeros((6, 6)), math.nan)
_IDENTITY_ROTATION = np.eye(3)


class Geolocator:
    """Emits one `TargetEstimate` for each `TargetBox`, in order.

    A box is queued for up to `max_wait_s` until the camera's pose at its stamp is available.
    """

    INPUTS: ClassVar[tuple[type, ...]] = get_args(GeolocatorInput)
    OUTPUTS: ClassVar[tuple[type, ...]] = get_args(GeolocatorOutput)
    timer_period_s = 0.1

    def __init__(self, parameters: GeolocatorParameters) -> None:
        self._parameters = parameters
        self._frames = FrameNames.from_prefix(parameters.frame_prefix)
        self._buffer = TransformBuffer()
        self._ground_reference = GroundReferenceProvider(parameters)
        self._calibration: CameraModel | None = None
        self._camera: CameraModel | None = None
        self._pending_boxes: deque[tuple[TargetBox, float]] = deque()
        self._vehicle = VehicleStateBuffer(self._buffer, self._frames.map, self._frames.base)
        self._clock_monitor = ClockMonitor()
        self._autopilot_parameters: dict[str, float] = {}
        self._has_sent_static_transforms = False
        self._reset_state()

    def _reset_state(self) -> None:
        """Reset all state except that from latched messages."""
        home = self._vehicle.home
        self._buffer.clear_dynamic()
        self._vehicle = VehicleStateBuffer(self._buffer, self._frames.map, self._frames.base)
        self._vehicle.home = home
        self._mount = create_mount(self._parameters, self._buffer, self._frames)
        self._calibrator = Calibrator(self._parameters)
        self._estimator = TargetEstimator(self._parameters, self._calibrator)
        self._support_corrector = SupportHeightCorrector()
        self._selection: int | None = None
        self._reset_count = 0
        self._box_size_px = 0.0
        self._problem: Reason | None = None
        self._pose_monitor = PoseMonitor()
        self._box_received_s = self._diagnostic_sent_s = -math.inf

    def handle_message(self, message: GeolocatorInput, now_s: float) -> list[GeolocatorOutput]:
        outputs = self._advance_clock(now_s)
        self._pose_monitor.handle_message(message, now_s)
        match message:
            case VehiclePose():
                recorded = self._vehicle.handle_pose(message, now_s)
                if recorded and self._parameters.broadcast_tf:
                    outputs.append(
                        Transform(recorded.stamp_s, self._frames.map, self._frames.base, recorded.pose)
                    )
            case TargetBox():
                self._pending_boxes.append((message, now_s))
                self._box_received_s = now_s
            case Transform():
                self._handle_transform(message)
            case GimbalAttitude():
                self._mount.handle_gimbal_attitude(message, self._autopilot_parameters, now_s)
            case AutopilotParameter():
                self._autopilot_parameters[message.name] = message.value
            case GlobalFix():
                self._vehicle.handle_fix(message)
            case RelativeAltitude():
                self._vehicle.handle_relative_altitude(message.above_home_m, now_s)
            case Home() if np.isfinite(message.position_enu).all():
                self._vehicle.home = message
                self._ground_reference.set_home(message)
            case DepthFit() if message.selection == self._selection:
                self._support_corrector.add_fit(message)
            case CameraModel() if message != self._calibration:
                self._calibration = self._camera = message
        return outputs + self._process_pending_boxes(now_s) if self._pending_boxes else outputs

    def handle_timer(self, now_s: float) -> list[GeolocatorOutput]:
        outputs = self._advance_clock(now_s) + self._process_pending_boxes(now_s)
        if now_s - self._diagnostic_sent_s >= _DIAGNOSTIC_PERIOD_S:
            self._diagnostic_sent_s = now_s
            outputs.append(self._create_diagnostic(now_s))
        return outputs

    def _advance_clock(self, now_s: float) -> list[GeolocatorOutput]:
        outputs: list[GeolocatorOutput] = []
        if self._clock_monitor.detect_backward_jump(now_s):
            problem = Reason(ReasonCode.CAMERA_POSE_UNKNOWN, "clock jumped backward")
            outputs += [self._create_estimate(box, problem) for box, _ in self._pending_boxes]
            self._pending_boxes.clear()
            self._reset_state()
        if not self._has_sent_static_transforms and self._parameters.mount != "unstated":
            self._has_sent_static_transforms = True
            outputs += self._mount.create_static_transforms(now_s)
        return outputs

    def _handle_transform(self, message: Transform) -> None:
        # Once MAVROS's pose is received, a base_link transform is either this node's own or from a
        # conflicting publisher with another origin.
        if message.child != self._frames.base or self._vehicle.latest_pose is None:
            self._buffer.set_transform(
                message.parent, message.child, message.stamp_s, message.pose, message.is_static
            )

    def _process_pending_boxes(self, now_s: float) -> list[GeolocatorOutput]:
        outputs: list[GeolocatorOutput] = []
        while self._pending_boxes:
            message, received_s = self._pending_boxes[0]
            try:
                outputs += self._process_box(message, self._compute_exposure_s(message, received_s), now_s)
            except TransformError as error:
                is_within_timeout = now_s - received_s < self._parameters.max_wait_s
                if (
                    isinstance(error, TransformPendingError)
                    and is_within_timeout
                    and len(self._pending_boxes) < _MAX_PENDING_BOXES
                ):
                    break
                problem = Reason(
                    ReasonCode.CAMERA_POSE_UNKNOWN, self._describe_transform_error(error, message, received_s)
                )
                outputs.append(self._create_estimate(message, problem))
            self._pending_boxes.popleft()
        return outputs

    def _compute_exposure_s(self, message: TargetBox, received_s: float) -> float:
        stamp_s = message.stamp_s + self._parameters.camera_time_offset_s
        # In a bag played without /clock, image and pose stamps have the same offset.
        is_on_node_clock = abs(received_s - message.stamp_s) < _MAX_CAMERA_LATENCY_S
        return stamp_s if is_on_node_clock else stamp_s + self._vehicle.clock.offset_s

    def _describe_transform_error(self, error: TransformError, message: TargetBox, received_s: float) -> str:
        if self._vehicle.latest_pose is None and self._parameters.mount != "tf":
            return "no pose received on local_position/pose"
        if not abs(received_s - self._compute_exposure_s(message, received_s)) < _MAX_CAMERA_LATENCY_S:
            return "image stamps are not on this node's clock; check the camera driver and use_sim_time"
        return f"camera pose is unknown: {error}"

    def _process_box(self, message: TargetBox, exposure_s: float, now_s: float) -> list[GeolocatorOutput]:
        pose_fault = self._pose_monitor.find_fault(now_s, _POSE_TIMEOUT_S, is_live=False)
        if problem := self._mount.find_fault(now_s) or pose_fault:
            return [self._create_estimate(message, problem)]
        poses = self._mount.lookup_poses(exposure_s)
        outputs: list[GeolocatorOutput] = []
        if poses.camera_in_base is not None:
            outputs.append(
                Transform(exposure_s, self._frames.base, self._frames.camera, poses.camera_in_base)
            )
        self._apply_resets(message, exposure_s)
        self._calibrator.add_frame(exposure_s, poses, self._mount.coupling is CameraCoupling.BODY)
        problem = self._find_missing_input(message) or self._update_estimator(message, exposure_s)
        poses = self._calibrator.get_corrected_poses()
        is_idle = message.state is TrackState.IDLE
        state = None if problem or is_idle else self._estimator.predict_state(exposure_s)
        level_m = self._vehicle.home_ground_m
        if state:
            level_m = float(state.position_enu[2])
            state = self._support_corrector.correct_state(
                state, message.stamp_s, poses.optical.position, self._estimator.height_m
            )
        estimate = self._create_estimate(
            message, problem, poses, state, exposure_s - self._estimator.measurement_stamp_s, level_m
        )
        outputs.insert(0, estimate)
        if state is None:
            return outputs
        feet = Pose(state.position_enu, _IDENTITY_ROTATION)
        outputs.append(Transform(exposure_s, self._frames.map, self._frames.target, feet))
        if anchor := self._vehicle.get_anchor():
            geodetic = anchor.to_geodetic(state.position_enu)
            covariance = estimate.covariance[:3, :3] + self._compute_gps_covariance()
            outputs.append(TargetFix(message.stamp_s, *geodetic, covariance))
        return outputs

    def _compute_gps_covariance(self) -> Array:
        horizontal_m, vertical_m = self._vehicle.gps_errors_m
        horizontal_m = horizontal_m or self._parameters.gps_error_m
        vertical_m = vertical_m or _VERTICAL_GPS_ERROR_RATIO * horizontal_m
        return np.diag([horizontal_m**2, horizontal_m**2, vertical_m**2])

    def _apply_resets(self, message: TargetBox, exposure_s: float) -> None:
        if message.selection != self._selection:
            self._selection = message.selection
            self._estimator = TargetEstimator(
                self._parameters, self._calibrator, self._estimator.ground_sample
            )
            self._support_corrector = SupportHeightCorrector()
            self._box_size_px = 0.0
        if self._vehicle.reset_count != self._reset_count or exposure_s < self._estimator.measurement_stamp_s:
            self._reset_count = self._vehicle.reset_count
            self._estimator.reset_position()
            self._calibrator.reset_poses()

    def _find_missing_input(self, message: TargetBox) -> Reason | None:
        if self._calibration is None or self._camera is None:
            return Reason(ReasonCode.NO_CALIBRATION, "no calibration received on camera/camera_info")
        if (self._camera.width, self._camera.height) != (message.image_width, message.image_height):
            try:
                self._camera = self._calibration.scale_to(message.image_width, message.image_height)
            except InputError as error:
                return Reason(ReasonCode.NO_CALIBRATION, str(error))
        if self._vehicle.home_ground_m is None:
            text = "ground height is unknown: neither home nor rel_alt received"
            return Reason(ReasonCode.GROUND_UNKNOWN, text)
        return None

    def _update_estimator(self, message: TargetBox, exposure_s: float) -> Reason | None:
        box, camera, home_z_m = message.box, self._camera, self._vehicle.home_ground_m
        assert camera is not None and home_z_m is not None
        # In any other state the box is a prediction or may be a distractor.
        if box is None or message.state is not TrackState.TRACKING:
            return None
        inside = box.clip_to_image(message.image_width, message.image_height)
        if not (math.isfinite(sum(box)) and inside.area > max(_MIN_BOX_PX2, _MIN_INSIDE_FRACTION * box.area)):
            text = "target box is empty, outside the image or not finite"
            return Reason(ReasonCode.TARGET_UNLOCATABLE, text)
        self._box_size_px = max(box.w, box.h)
        if message.ground_motion:
            self._calibrator.add_motion(message.ground_motion, message.stamp_s, camera)

        def measure_box() -> BearingMeasurement:
            pose = self._calibrator.get_corrected_poses().optical
            return measure_bearing(
                scale_focal_length(camera, self._calibrator.filter.correction.focal_scale),
                pose,
                box,
                self._parameters.box_kind == "head",
                self._estimator.predict_size_rad(pose.position),
            )

        measurement = measure_box()
        reference = self._ground_reference.lookup_reference(measurement, self._estimator.height_m, home_z_m)
        return self._estimator.update_estimate(measurement, measure_box, exposure_s, reference)

    def _create_estimate(
        self,
        message: TargetBox,
        problem: Reason | None,
        poses: MountPoses | None = None,
        state: TargetState | None = None,
        unseen_s: float = math.inf,
        level_ground_m: float | None = None,
    ) -> TargetEstimate:
        self._problem = problem
        published_state = state or _UNKNOWN_STATE
        covariance = published_state.covariance.copy()
        covariance[:3, :3] += published_state.unobserved_covariance
        correction = self._calibrator.filter.correction
        return TargetEstimate(
            stamp_s=message.stamp_s,
            selection=message.selection,
            track_state=message.state,
            confidence=message.confidence,
            valid=state is not None,
            problem=problem,
            position_enu=published_state.position_enu,
            velocity_enu=published_state.velocity_enu,
            covariance=covariance,
            unseen_s=unseen_s,
            person_height_m=self._estimator.height_m,
            box_size_px=self._box_size_px,
            camera_pose=poses.optical if poses else _UNKNOWN_POSE,
            camera_coupling=self._mount.coupling,
            highest_ground_m=published_state.highest_ground_m,
            vehicle_pose=poses.vehicle if poses else None,
            level_ground_m=math.nan if level_ground_m is None else level_ground_m,
            pose_source=PoseSource(self._parameters.pose_source),
            calibration=Calibration(
                correction.focal_scale,
                correction.time_offset_s,
                published_state.unobserved_covariance[:2, :2],
                self._estimator.range_increase_m,
                self._estimator.revision,
                *self._calibrator.reporter.report,
                *self._calibrator.filter.setup_errors[:2].tolist(),
            ),
        )

    def _create_diagnostic(self, now_s: float) -> Diagnostic:
        if problem := self._mount.find_fault(now_s):
            return Diagnostic(DiagnosticLevel.ERROR, problem.text)
        if now_s - self._box_received_s > _BOX_TIMEOUT_S:
            return Diagnostic(DiagnosticLevel.WARN, "no message received on target/box")
        if self._problem:
            return Diagnostic(DiagnosticLevel.ERROR, self._problem.text)
        if correction_s := self._vehicle.clock.offset_s:
            side = "behind" if correction_s > 0 else "ahead of"
            return Diagnostic(
                DiagnosticLevel.WARN,
                f"MAVROS's clock is {abs(correction_s):.1f} s {side} this node's; using times of receipt",
            )
        if warning := self._ground_reference.warning or self._calibrator.reporter.report.warning:
            return Diagnostic(DiagnosticLevel.WARN, warning)
        if self._vehicle.get_anchor() is None:
            return Diagnostic(
                DiagnosticLevel.WARN,
                "no GPS fix received on global_position/global; target/fix is not published",
            )
        return Diagnostic(DiagnosticLevel.OK, "ready")
