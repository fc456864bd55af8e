"""Camera mount models, which give the camera's pose in `map` at a stamp."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.vehicle_state import ClockOffsetEstimator
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.geometry.transform_buffer import TransformBuffer, TransformError, TransformPendingError
from uav_follow.messages.estimate import CameraCoupling, Transform
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import GimbalAttitude

MAX_GIMBAL_AGE_S = 0.5
# MAVLink's GIMBAL_DEVICE_FLAGS. The ROS message has no constants for the last two.
_YAW_LOCK, _YAW_IN_VEHICLE_FRAME, _YAW_IN_EARTH_FRAME = 16, 32, 64
# Values of ArduPilot's MNT1_TYPE, and of PX4's MNT_MODE_OUT and MNT_DO_STAB.
_MOUNT_TYPE_SERVO, _MOUNT_OUTPUT_AUX, _STABILIZE_ALL_AXES = 1, 0, 1
# GIMBAL_DEVICE_ERROR_FLAGS: encoder, power, motor, software and link errors, and calibration. The joint limit
# flags are excluded, because the attitude is still valid at a limit.
_GIMBAL_FAULT_MASK = 8 | 16 | 32 | 64 | 128 | 256
# The gimbal is stationary if no element of its rotation matrix changes by this much between two reports.
_GIMBAL_STATIONARY_RAD = math.radians(0.3)
_FLIP_Y_AND_Z = np.diag([1.0, -1.0, -1.0])
_FACING_NORTH = Pose.from_euler(np.zeros(3), yaw_rad=math.pi / 2).rotation
# Internal frames, never broadcast: a gimbal's attitude is relative to the horizon, not to base_link.
_GIMBAL_FRAMES = "gimbal level", "gimbal"
_COUPLINGS = {"fixed": CameraCoupling.BODY, "north_locked": CameraCoupling.NORTH}


@dataclass(frozen=True)
class FrameNames:
    """The names of the TF frames, including `frame_prefix`."""

    map: str
    base: str
    camera: str
    optical: str
    target: str

    @classmethod
    def from_prefix(cls, prefix: str) -> "FrameNames":
        return cls(
            *(prefix + name for name in ("map", "base_link", "camera_link", "camera_optical_frame", "target"))
        )


class MountPoses(NamedTuple):
    """The poses of the vehicle and of the camera's optical frame in `map` at one stamp."""

    vehicle: Pose
    optical: Pose
    # camera_link in base_link, if it is dynamic and the geolocator broadcasts it.
    camera_in_base: Pose | None = None


class CameraMount:
    """A camera with a constant orientation relative to the body, the heading or north."""

    def __init__(self, parameters: GeolocatorParameters, buffer: TransformBuffer, frames: FrameNames) -> None:
        self.coupling = _COUPLINGS.get(parameters.mount, CameraCoupling.HEADING)
        self._is_north_referenced = self.coupling is CameraCoupling.NORTH
        self._is_body_referenced = False
        self._buffer = buffer
        self._frames = frames
        self._parameters = parameters
        self._configured_pose = Pose.from_euler(
            (parameters.camera_forward_m, parameters.camera_left_m, parameters.camera_up_m),
            *map(
                math.radians,
                (parameters.camera_roll_deg, parameters.camera_pitch_deg, parameters.camera_yaw_deg),
            ),
        )

    def create_static_transforms(self, stamp_s: float) -> list[Transform]:
        frames = self._frames
        transforms = [
            Transform(stamp_s, frames.camera, frames.optical, OPTICAL_IN_CAMERA_LINK, is_static=True)
        ]
        if self.coupling is CameraCoupling.BODY:
            transforms.append(
                Transform(stamp_s, frames.base, frames.camera, self._configured_pose, is_static=True)
            )
        return transforms

    def lookup_poses(self, stamp_s: float) -> MountPoses:
        """Return the poses at `stamp_s`, or raise TransformError."""
        vehicle = self._buffer.lookup_transform(self._frames.map, self._frames.base, stamp_s)
        if self.coupling is CameraCoupling.BODY:
            return MountPoses(vehicle, vehicle @ self._configured_pose @ OPTICAL_IN_CAMERA_LINK)
        if self._is_body_referenced:
            reference_rotation = vehicle.rotation
        elif self._is_north_referenced:
            reference_rotation = _FACING_NORTH
        else:
            cos, sin = math.cos(vehicle.yaw_rad), math.sin(vehicle.yaw_rad)
            reference_rotation = np.array([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]])
        rotation = reference_rotation @ self._get_relative_rotation(stamp_s)
        optical = Pose(
            vehicle.to_parent(self._configured_pose.position), rotation @ OPTICAL_IN_CAMERA_LINK.rotation
        )
        return MountPoses(
            vehicle, optical, Pose(self._configured_pose.position, vehicle.rotation.T @ rotation)
        )

    def handle_gimbal_attitude(
        self, message: GimbalAttitude, autopilot_parameters: Mapping[str, float], now_s: float
    ) -> None:
        """Store a gimbal attitude. Only `GimbalMount` uses it."""

    def find_fault(self, now_s: float) -> Reason | None:
        """Return why the mount cannot provide a camera pose, or None."""
        if self._parameters.mount == "unstated":
            text = "parameter 'mount' is unstated; expected fixed, stabilised, north_locked, gimbal or tf"
            return Reason(ReasonCode.MOUNT_UNSTATED, text)
        return None

    def _get_relative_rotation(self, stamp_s: float) -> Array:
        return self._configured_pose.rotation


class GimbalMount(CameraMount):
    """A gimbal that sends GIMBAL_DEVICE_ATTITUDE_STATUS."""

    def __init__(self, parameters: GeolocatorParameters, buffer: TransformBuffer, frames: FrameNames) -> None:
        super().__init__(parameters, buffer, frames)
        self._roll = Pose.from_euler(np.zeros(3), math.radians(parameters.camera_roll_deg)).rotation
        self._clock = ClockOffsetEstimator()
        self._received_s = -math.inf
        self._failure_flags = 0
        self._latest_rotation: Array | None = None
        self._is_stationary = False

    def handle_gimbal_attitude(
        self, message: GimbalAttitude, autopilot_parameters: Mapping[str, float], now_s: float
    ) -> None:
        if not (math.isfinite(message.stamp_s) and 0.9 < math.hypot(*message.quaternion_wxyz) < 1.1):
            return
        # The yaw lock flag sets the coupling to the vehicle's yaw. It implies the frame only if no frame flag
        # is set.
        is_locked = bool(message.flags & _YAW_LOCK)
        # PX4 reports an AUX mount's servo angles regardless of the flags, and 1.15 always sets yaw lock.
        is_aux = (
            autopilot_parameters.get("MNT_MODE_IN", -1) >= 0
            and autopilot_parameters.get("MNT_MODE_OUT") == _MOUNT_OUTPUT_AUX
        )
        is_servo = autopilot_parameters.get("MNT1_TYPE") == _MOUNT_TYPE_SERVO or (
            is_aux and autopilot_parameters.get("MNT_DO_STAB") == _STABILIZE_ALL_AXES
        )
        frame = self._parameters.gimbal_frame
        self._is_body_referenced = frame == "body" or (frame == "auto" and is_servo)
        is_locked &= not is_aux
        is_north_referenced = bool(message.flags & _YAW_IN_EARTH_FRAME) or (
            is_locked and not message.flags & _YAW_IN_VEHICLE_FRAME
        )
        self.coupling = CameraCoupling.NORTH if is_locked else CameraCoupling.HEADING
        if is_north_referenced != self._is_north_referenced:
            self._buffer.remove_frame(_GIMBAL_FRAMES[1])
            self._is_north_referenced = is_north_referenced
        forward_right_down = Pose.from_quaternion(np.zeros(3), message.quaternion_wxyz).rotation
        rotation = _FLIP_Y_AND_Z @ forward_right_down @ _FLIP_Y_AND_Z @ self._roll
        self._is_stationary = (
            self._latest_rotation is not None
            and abs(rotation - self._latest_rotation).max() < _GIMBAL_STATIONARY_RAD
        )
        self._buffer.set_transform(
            *_GIMBAL_FRAMES, self._clock.correct_stamp(message.stamp_s, now_s), Pose(np.zeros(3), rotation)
        )
        self._latest_rotation, self._received_s, self._failure_flags = rotation, now_s, message.failure_flags

    def find_fault(self, now_s: float) -> Reason | None:
        if self._latest_rotation is None:
            text = "no gimbal attitude received on gimbal_control/device/attitude_status"
        elif now_s - self._received_s > MAX_GIMBAL_AGE_S:
            text = f"gimbal attitude is stale: age exceeds {MAX_GIMBAL_AGE_S:g} s"
        elif self._failure_flags & _GIMBAL_FAULT_MASK:
            text = f"gimbal fault: failure_flags={self._failure_flags}"
        else:
            return None
        return Reason(ReasonCode.GIMBAL_FAILED, text)

    def _get_relative_rotation(self, stamp_s: float) -> Array:
        try:
            return self._buffer.lookup_transform(*_GIMBAL_FRAMES, stamp_s).rotation
        except TransformPendingError:
            # Reports arrive at about 5 Hz. Wait for the next one only while the gimbal slews.
            if self._is_stationary and self._latest_rotation is not None:
                return self._latest_rotation
            raise TransformPendingError("gimbal attitude is late") from None
        except TransformError:
            raise TransformError("no gimbal attitude at the image stamp") from None


class TfMount(CameraMount):
    """A mount whose base_link -> camera_optical_frame transform is published by other nodes."""

    def create_static_transforms(self, stamp_s: float) -> list[Transform]:
        return []

    def lookup_poses(self, stamp_s: float) -> MountPoses:
        frames = self._frames
        is_rigid = self._buffer.is_rigid(frames.base, frames.optical)
        self.coupling = CameraCoupling.BODY if is_rigid else CameraCoupling.HEADING
        vehicle = self._buffer.lookup_transform(frames.map, frames.base, stamp_s)
        return MountPoses(
            vehicle, vehicle @ self._buffer.lookup_transform(frames.base, frames.optical, stamp_s)
        )


def create_mount(
    parameters: GeolocatorParameters, buffer: TransformBuffer, frames: FrameNames
) -> CameraMount:
    mount_class = {"gimbal": GimbalMount, "tf": TfMount}.get(parameters.mount, CameraMount)
    return mount_class(parameters, buffer, frames)
