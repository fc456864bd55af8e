"""The simulator with the built-in autopilot emulator and sensors, and Gazebo for dynamics and rendering."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages.picture import Image
from uav_follow.sim.gazebo.processes import RESPONSE_TIMEOUT_S, GazeboClient, StepResult
from uav_follow.sim.gazebo.quadrotor import HOVER_WRENCH, LANDING_GEAR_HEIGHT_M, Quadrotor
from uav_follow.sim.gazebo.world_file import (
    VehicleConfig,
    compute_capsule_poses,
    get_model_names,
    write_world,
)
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.simulator import STEP_S, GroundTruthSample, Simulator
from uav_follow.sim.truth import target_view
from uav_follow.sim.world.model import World

_WARM_UP_POLL_S = 0.5


class SceneSynchronizer:
    """Sets the pedestrian and camera poses in Gazebo, and reads back images and ground truth."""

    def __init__(self, gazebo: GazeboClient, world: World, camera: CameraModel) -> None:
        self._gazebo, self._world, self.camera = gazebo, world, camera
        self._model_names = get_model_names(world.pedestrians.get_capsule_models(0.0))
        self._target_model_name = self._model_names[0]

    def _get_pedestrian_poses(self, sample: GroundTruthSample) -> dict[str, list[float]]:
        poses = compute_capsule_poses(
            self._world.pedestrians.get_capsule_models(sample.time_s - sample.paused_s).ends_m
        )
        return dict(zip(self._model_names, poses.tolist(), strict=True))

    def wait_for_renderer(self, wrench: Iterable[float] = ()) -> StepResult:
        """Step until the renderer, which loads in its own thread, returns an image."""
        result = self._gazebo.step(wrench=wrench)
        deadline_s = time.monotonic() + RESPONSE_TIMEOUT_S
        while result.rgb is None:
            if time.monotonic() > deadline_s:
                raise self._gazebo.create_error("rendered no image before the timeout")
            result = self._gazebo.step(wrench=wrench, image_timeout_s=_WARM_UP_POLL_S)
        return result

    def move_pedestrians(self, sample: GroundTruthSample, iterations: int) -> StepResult:
        return self._gazebo.step(
            iterations=iterations,
            model_poses=self._get_pedestrian_poses(sample),
            reported_models=[self._target_model_name],
        )

    def capture_image(
        self, sample: GroundTruthSample, wrench: Iterable[float] = (), iterations: int = 1
    ) -> StepResult:
        """Run one step that renders the pedestrian and camera poses of `sample`."""
        link_pose = sample.camera_pose @ OPTICAL_IN_CAMERA_LINK.inverse()
        camera = [*link_pose.position.tolist(), *link_pose.quaternion_wxyz.tolist()]
        result = self._gazebo.step(
            iterations=iterations,
            model_poses={**self._get_pedestrian_poses(sample), "camera": camera},
            wrench=wrench,
            reported_models=(self._target_model_name, "camera"),
            image_timeout_s=RESPONSE_TIMEOUT_S,
        )
        if result.rgb is None:
            raise self._gazebo.create_error("rendered no image before the timeout")
        return result

    def decode_image(self, result: StepResult) -> Image:
        assert result.rgb
        rgb = np.frombuffer(result.rgb, np.uint8).reshape(self.camera.height, self.camera.width, 3)
        return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))

    def apply_reported_poses(self, sample: GroundTruthSample, result: StepResult) -> GroundTruthSample:
        """Return `sample` with the target and camera poses that Gazebo reported."""
        link_pose = result.poses.get("camera")
        camera_pose = link_pose @ OPTICAL_IN_CAMERA_LINK if link_pose else sample.camera_pose
        east_m, north_m, _ = result.poses[self._target_model_name].position
        return replace(
            sample,
            camera_pose=camera_pose,
            target_enu=np.array([east_m, north_m, self._world.get_ground_height_m(east_m, north_m)]),
            view=target_view(self._world, self.camera, camera_pose, sample.time_s - sample.paused_s),
        )


class GazeboSimulator(Simulator):
    """Steps Gazebo in lockstep with the simulator, so a flight is independent of the real-time factor."""

    def __init__(self, parameters: SimParameters, *, gui: bool = False) -> None:
        # A sample's image is rendered in the following step.
        latency_s = max(parameters.camera_delay_s, STEP_S / 2)
        super().__init__(replace(parameters, camera_delay_s=latency_s), rendered=False)
        state = self.vehicle.state
        position_m = (state.position.real, state.position.imag, state.z_m + LANDING_GEAR_HEIGHT_M)
        vehicle = VehicleConfig(position_m, STEP_S)
        self.gazebo = GazeboClient(
            lambda directory: write_world(directory, self.world, parameters, vehicle), gui=gui, shared=False
        )
        self._synchronizer = SceneSynchronizer(self.gazebo, self.world, self.camera)
        self._captures: deque[tuple[Pose, StepResult]] = deque(maxlen=int(latency_s * parameters.fps) + 3)
        self._capture_count = 0
        self.vehicle = Quadrotor(
            self.vehicle, self._synchronizer.wait_for_renderer(HOVER_WRENCH), self._apply_wrench
        )
        self.renderer = self

    def render(self, time_s: float, camera_pose: Pose) -> Image:
        return next(
            self._synchronizer.decode_image(result) for pose, result in self._captures if pose is camera_pose
        )

    def _apply_wrench(self, wrench: Array) -> StepResult:
        if self._capture_count == len(self.samples):
            return self.gazebo.step(wrench=wrench)
        sample = self.samples[-1]
        result = self._synchronizer.capture_image(sample, wrench)
        self._captures.append((sample.camera_pose, result))
        self.samples[-1] = self._synchronizer.apply_reported_poses(sample, result)
        self._capture_count = len(self.samples)
        return result
