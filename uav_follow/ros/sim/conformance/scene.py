"""One of the simulator's scenarios, placed in front of a vehicle that another autopilot flies."""

import cmath
import random
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.planar import compute_bearing_rad, to_planar
from uav_follow.geometry.pose import Pose, wrap_angle
from uav_follow.messages.picture import Frame
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.simulator import GroundTruthSample, Simulator
from uav_follow.sim.truth import target_view
from uav_follow.sim.vehicle.dynamics import VehicleState
from uav_follow.sim.vehicle.sensors import CameraMountModel, StateEstimatorModel

# The target has not started to move by then.
_WAIT_TIME_S = 2.0


class AutopilotEstimateError(NamedTuple):
    """The error of the autopilot's own state estimate at one ground-truth sample."""

    heading_rad: float
    height_above_home_m: float
    # How far it alone displaces the target, for a perfect box on level ground.
    target_displacement_m: float


class CameraPoseSource(Protocol):
    """A camera mount."""

    def compute_camera_pose(self, vehicle: VehicleState) -> Pose: ...


class ConformanceScene(Simulator):
    """Ground truth is in ENU from the takeoff point. Of the emulator only the mode names are used."""

    def __init__(
        self, parameters: SimParameters, vehicle: VehicleState, gimbal: CameraPoseSource | None = None
    ) -> None:
        super().__init__(parameters)
        noise_free = replace(parameters, attitude_noise_deg=0.0, heading_bias_deg=0.0)
        self._ideal_mount = gimbal or CameraMountModel(
            parameters, StateEstimatorModel(noise_free, random.Random(0))
        )
        self._world_pose = self._place_world(vehicle._replace(roll_rad=0.0, pitch_rad=0.0))
        self.is_crowd_paused = True
        self.camera_fault = ""
        self.autopilot_errors: list[AutopilotEstimateError] = []
        self._start_s: float | None = None
        self._time_s = 0.0

    @property
    def time_s(self) -> float:
        return self._time_s

    @property
    def world_time_s(self) -> float:
        return self._time_s - self._paused_s

    def capture_frame(
        self, stamp_s: float, vehicle: VehicleState, mode: str, origin_enu: Array, setpoint_enu: Array | None
    ) -> Frame | None:
        """Record the ground truth and return the frame. `origin_enu` is the takeoff point in `map`."""
        self._start_s = stamp_s if self._start_s is None else self._start_s
        self._time_s = stamp_s - self._start_s
        if self.is_crowd_paused:
            self._paused_s = max(self._time_s - _WAIT_TIME_S, 0.0)
        camera_pose = self._ideal_mount.compute_camera_pose(vehicle)
        camera_in_world = self._world_pose.inverse() @ camera_pose
        sample = GroundTruthSample(
            stamp_s=stamp_s,
            time_s=self._time_s,
            vehicle=vehicle,
            ground_z_m=0.0,
            camera_pose=camera_pose,
            target_enu=self._world_pose.to_parent(self.world.get_target_position(self.world_time_s)),
            view=target_view(self.world, self.camera, camera_in_world, self.world_time_s),
            origin_enu=origin_enu,
            mode=mode,
            setpoint_enu=None if setpoint_enu is None else setpoint_enu - origin_enu,
            fault=self.camera_fault,
            paused_s=self._paused_s,
        )
        self.samples.append(sample)
        if self.camera_fault == "silent_camera":
            return None
        assert self.renderer
        return self._render_frame(replace(sample, camera_pose=camera_in_world), self.renderer)

    def record_autopilot_error(self, estimate: VehicleState) -> None:
        """Compare the last sample with `estimate`, whose `z_m` is the height above the autopilot's home."""
        sample, camera = self.samples[-1], self._ideal_mount.compute_camera_pose(estimate)
        target = _intersect_ground(
            camera.position, camera.rotation @ sample.camera_pose.to_child(sample.target_enu)
        )
        heading_rad = wrap_angle(estimate.yaw_rad - sample.vehicle.yaw_rad)
        self.autopilot_errors.append(
            AutopilotEstimateError(
                heading_rad, estimate.z_m - sample.vehicle.z_m, abs(target - to_planar(sample.target_enu))
            )
        )

    def _place_world(self, vehicle: VehicleState) -> Pose:
        """Return the world's pose that centers the target in the image, with the world's east ahead."""
        camera = self._ideal_mount.compute_camera_pose(vehicle)
        axis = camera.rotation[:, 2]
        center = _intersect_ground(camera.position, axis)
        # Straight down, the optical axis has no bearing, and the image's top is ahead.
        yaw_rad = compute_bearing_rad(
            to_planar(axis if abs(to_planar(axis)) > 0.01 else -camera.rotation[:, 1])
        )
        origin = center - to_planar(self.world.get_target_position(0.0)) * cmath.rect(1.0, yaw_rad)
        return Pose.from_euler(np.array([origin.real, origin.imag, 0.0]), yaw_rad=yaw_rad)


def _intersect_ground(origin_enu: Array, direction_enu: Array) -> complex:
    return to_planar(origin_enu - direction_enu * origin_enu[2] / direction_enu[2])
