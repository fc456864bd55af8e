"""The depth stage, which converts frames and camera poses to metric depth and the target's support height."""

import math
from collections import deque
from collections.abc import Callable
from typing import ClassVar, TypeAlias, get_args

from uav_follow.depth.model import Disparity
from uav_follow.depth.scale_alignment import check_ground_visibility, fit_to_ground
from uav_follow.depth.support_height import SupportHeight, measure_support_height
from uav_follow.errors import InputError, MessageError
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages.depth import DepthFit, DepthImage
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.picture import STAMP_TOLERANCE_S, Frame, Image
from uav_follow.stage import ClockMonitor

DepthInput: TypeAlias = CameraModel | Frame | TargetEstimate
DepthOutput: TypeAlias = DepthFit | DepthImage | Diagnostic

# Length of the two queues in which frames and estimates are matched by stamp.
_QUEUE_SIZE = 12
# Frames are accepted for this long after the target was last observed.
_IDLE_TIMEOUT_S = 2.0
_MIN_HEIGHT_M = 1.0
# Matches the networks' resolution, and fits the default DDS buffers.
_IMAGE_SIDE_PX = 320
_WAITING = Diagnostic(DiagnosticLevel.OK, "waiting for a frame and the target/estimate of the same stamp")
_IDLE = Diagnostic(DiagnosticLevel.OK, "idle: no target is observed and depth/image has no subscriber")


class DepthStage:
    """Runs `model` only while the target is observed or the node sets `is_image_requested`."""

    OUTPUTS: ClassVar[tuple[type, ...]] = get_args(DepthOutput)
    INPUTS: ClassVar[tuple[type, ...]] = get_args(DepthInput)
    timer_period_s = 0.5

    def __init__(self, model: Callable[[Image], Disparity], rate_hz: float) -> None:
        self.is_image_requested = False
        self._model = model
        self._period_s = 1 / rate_hz
        self._calibration: CameraModel | None = None
        self._frames: deque[Frame] = deque(maxlen=_QUEUE_SIZE)
        self._estimates: deque[TargetEstimate] = deque(maxlen=_QUEUE_SIZE)
        self._clock_monitor = ClockMonitor()
        self._processed_s = self._target_observed_s = -math.inf

    @property
    def is_active(self) -> bool:
        return (
            self.is_image_requested or self._clock_monitor.now_s - self._target_observed_s < _IDLE_TIMEOUT_S
        )

    def handle_message(self, message: DepthInput, now_s: float) -> list[DepthOutput]:
        self._advance_clock(now_s)
        is_due = now_s - self._processed_s >= self._period_s - STAMP_TOLERANCE_S
        match message:
            case CameraModel():
                self._calibration = message
            case Frame() if is_due and self.is_active:
                self._frames.append(message)
            case TargetEstimate():
                if message.has_measurement:
                    self._target_observed_s = now_s
                if is_due and (self.is_image_requested or message.has_measurement):
                    self._estimates.append(message)
        for estimate in reversed(self._estimates):
            for frame in self._frames:
                if abs(frame.stamp_s - estimate.stamp_s) < STAMP_TOLERANCE_S:
                    self._processed_s = now_s
                    self._clear_queues()
                    return self._process_frame(frame, estimate)
        return []

    def handle_timer(self, now_s: float) -> list[DepthOutput]:
        self._advance_clock(now_s)
        if self.is_active:
            return [_WAITING] if now_s - self._processed_s > _IDLE_TIMEOUT_S + self._period_s else []
        self._clear_queues()
        return [_IDLE]

    def _advance_clock(self, now_s: float) -> None:
        if self._clock_monitor.detect_backward_jump(now_s):
            self._clear_queues()
            self._processed_s = self._target_observed_s = -math.inf

    def _clear_queues(self) -> None:
        self._frames.clear()
        self._estimates.clear()

    def _process_frame(self, frame: Frame, estimate: TargetEstimate) -> list[DepthOutput]:
        try:
            fit, images = self._estimate_depth(frame, estimate)
        except InputError as error:
            return [
                DepthFit(frame.stamp_s, str(error), 0.0, estimate.selection),
                Diagnostic(DiagnosticLevel.WARN, str(error)),
            ]
        # A rejected fit is not a fault, because following does not need depth.
        return [
            fit,
            *images,
            Diagnostic(DiagnosticLevel.OK, f"no depth: {fit.problem}" if fit.problem else "publishing depth"),
        ]

    def _estimate_depth(self, frame: Frame, estimate: TargetEstimate) -> tuple[DepthFit, list[DepthImage]]:
        if self._calibration is None:
            raise MessageError("no calibration received on camera/camera_info")
        height_px, width_px = frame.image.shape[:2]
        camera = estimate.calibration.correct_camera(self._calibration.scale_to(width_px, height_px))
        pose = estimate.camera_pose
        height_m = float(pose.position[2] - estimate.level_ground_m)
        if problem := _find_pose_problem(camera, estimate, height_m):
            return DepthFit(frame.stamp_s, problem, 0.0, estimate.selection), []

        fit = fit_to_ground(self._model(frame.image), camera, pose)
        support, images = SupportHeight(), []
        if not fit.failure and estimate.has_measurement:
            support = measure_support_height(
                fit.inverse_depth, camera, pose, estimate.position_enu, estimate.person_height_m
            )
        if not fit.failure and self.is_image_requested:
            scale = min(_IMAGE_SIDE_PX / max(width_px, height_px), 1.0)
            size = round(width_px * scale), round(height_px * scale)
            images = [DepthImage(frame.stamp_s, fit.compute_depth_m(height_m, size), camera.scale_to(*size))]
        text = fit.failure.value if fit.failure else ""
        return DepthFit(frame.stamp_s, text, fit.quality, estimate.selection, *support), images


def _find_pose_problem(camera: CameraModel, estimate: TargetEstimate, height_m: float) -> str | None:
    """Return why inference would be useless from the camera pose in `estimate`, or None."""
    if not (estimate.camera_pose.is_finite() and math.isfinite(height_m)):
        return estimate.problem.text if estimate.problem else "camera height above the ground is unknown"
    if height_m <= _MIN_HEIGHT_M:
        return "camera is on the ground"
    failure = check_ground_visibility(camera, estimate.camera_pose)
    return failure.value if failure else None
