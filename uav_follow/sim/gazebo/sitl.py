"""A Gazebo scenario whose vehicle is controlled by the user's own PX4 or ArduPilot SITL."""

import math
import os
import random
from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np

from uav_follow.errors import EnvironmentSetupError, ParameterError
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages.picture import STAMP_TOLERANCE_S, Frame
from uav_follow.messages.vehicle import AutopilotState, Setpoint, VehiclePose
from uav_follow.sim.gazebo.processes import GazeboClient, StepResult
from uav_follow.sim.gazebo.quadrotor import to_vehicle_state
from uav_follow.sim.gazebo.simulator import SceneSynchronizer
from uav_follow.sim.gazebo.world_file import VehicleConfig, write_world
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.simulator import GroundTruthSample, Simulator, SimulatorOutput
from uav_follow.sim.truth import TargetView
from uav_follow.sim.vehicle.sensors import CameraMountModel, StateEstimatorModel

SITL_STEP_S = 0.016
# Each autopilot's default quadrotor model, and the physics step of its own worlds in seconds.
_DEFAULT_VEHICLES = {"px4": ("x500", 0.004), "ardupilot": ("iris_with_ardupilot", 0.001)}
_LANDING_GEAR_HEIGHT_M = 0.2
_MIN_START_HEIGHT_M = 5.0
_MAX_HOVER_SPEED_MPS = 0.3
_HISTORY_S = 4.0
_EMPTY_VIEW = TargetView(None, None, False, 0.0)


class SitlSimulator(Simulator):
    """Starts the scenario once the pilot hovers. It uses only the mode names of the autopilot emulator."""

    def __init__(self, parameters: SimParameters, model: str, *, has_builtin_camera: bool, gui: bool) -> None:
        if parameters.fault != "none" or parameters.mount == "gimbal":
            raise ParameterError(
                "sitl:=true supports neither a fault nor mount:=gimbal; both need the emulator"
            )
        super().__init__(parameters, rendered=False)
        default_model, physics_step_s = _DEFAULT_VEHICLES[parameters.autopilot]
        self._vehicle_config = VehicleConfig(
            (0.0, 0.0, _LANDING_GEAR_HEIGHT_M), physics_step_s, model or default_model, has_builtin_camera
        )
        _require_model(self._vehicle_config.model)
        self.gazebo = GazeboClient(
            lambda directory: write_world(directory, self.world, parameters, self._vehicle_config),
            gui=gui,
            shared=True,
        )
        self._synchronizer = SceneSynchronizer(self.gazebo, self.world, self.camera)
        noiseless = replace(parameters, attitude_noise_deg=0.0, heading_bias_deg=0.0)
        self._ideal_mount = CameraMountModel(parameters, StateEstimatorModel(noiseless, random.Random(0)))
        self._result = self._synchronizer.wait_for_renderer() if has_builtin_camera else self.gazebo.step()
        self._history: deque[GroundTruthSample] = deque(maxlen=round(_HISTORY_S / SITL_STEP_S))
        self._start_time_s = math.inf
        self._next_image_time_s = self._result.time_s
        self._mode = ""
        self._reported_enu = self._origin_enu = np.zeros(3)
        self._setpoint: Setpoint | None = None
        # Describes the first start precondition that does not hold; None once the scenario runs.
        self.unmet_precondition: str | None = "MAVROS"

    @property
    def clock_s(self) -> float:
        """Gazebo's simulation time, with which a bridge stamps the images of an external camera."""
        return self._result.time_s

    @property
    def time_s(self) -> float:
        return max(self.clock_s - self._start_time_s, 0.0)

    def handle_message(self, message: object, now_s: float) -> list[SimulatorOutput]:
        match message:
            case AutopilotState():
                self._mode = message.mode
            case VehiclePose():
                self._reported_enu = message.pose.position
            case Setpoint() if self._mode == self.autopilot.EXTERNAL_MODE:
                self._setpoint = message
            case CameraModel():
                self.camera = self._synchronizer.camera = message
        return []

    def handle_timer(self, now_s: float) -> list[SimulatorOutput]:
        """Advance by one step, regardless of `now_s`."""
        if self.is_crowd_paused:
            self._paused_s = self.time_s
        sample = self._create_sample(self._result)
        iterations = round(SITL_STEP_S / self._vehicle_config.physics_step_s)
        is_image_due = self._vehicle_config.has_builtin_camera and sample.stamp_s >= self._next_image_time_s
        if is_image_due:
            self._next_image_time_s += 1 / self.parameters.fps
            self._result = self._synchronizer.capture_image(sample, iterations=iterations)
        elif self._vehicle_config.has_builtin_camera:
            self._result = self.gazebo.step(iterations=iterations)
            return []
        else:
            self._result = self._synchronizer.move_pedestrians(sample, iterations)
        sample = self._synchronizer.apply_reported_poses(sample, self._result)
        if self.unmet_precondition:
            self._start_if_ready(sample)
        elif is_image_due:
            self.samples.append(sample)
        else:
            self._history.append(sample)
        return [Frame(sample.stamp_s, self._synchronizer.decode_image(self._result))] if is_image_due else []

    def find_sample(self, stamp_s: float) -> GroundTruthSample | None:
        """Return the sample for `stamp_s`. For an external camera it is created on the first request."""
        if not self.samples or stamp_s > self.samples[-1].stamp_s + STAMP_TOLERANCE_S:
            nearest = min(self._history, key=lambda sample: abs(sample.stamp_s - stamp_s), default=None)
            if nearest and abs(nearest.stamp_s - stamp_s) <= 2 * SITL_STEP_S:
                self.samples.append(replace(nearest, stamp_s=stamp_s))
        return super().find_sample(stamp_s)

    def _create_sample(self, result: StepResult) -> GroundTruthSample:
        vehicle = to_vehicle_state(result, _LANDING_GEAR_HEIGHT_M)
        return GroundTruthSample(
            stamp_s=result.time_s,
            time_s=self.time_s,
            vehicle=vehicle,
            ground_z_m=self.world.get_ground_height_m(vehicle.position.real, vehicle.position.imag),
            camera_pose=self._ideal_mount.compute_camera_pose(vehicle),
            target_enu=np.zeros(3),
            view=_EMPTY_VIEW,
            origin_enu=self._origin_enu,
            mode=self._mode,
            setpoint_enu=self._setpoint.position_enu - self._origin_enu if self._setpoint else None,
            fault="",
            paused_s=self._paused_s,
        )

    def _start_if_ready(self, sample: GroundTruthSample) -> None:
        """Start the scenario if all preconditions hold.

        They use Gazebo's vehicle state, so a real vehicle behind the same MAVROS names is never engaged.
        """
        vehicle = sample.vehicle
        preconditions = {
            "MAVROS": bool(self._mode),
            f"take-off to about {self.parameters.height_m:g} m": vehicle.z_m > _MIN_START_HEIGHT_M,
            "a hover": math.hypot(abs(vehicle.velocity), vehicle.climb_mps) < _MAX_HOVER_SPEED_MPS,
            "the target, 15 m east of the take-off point, to be in the field of view": sample.view.in_view,
            f"flight mode {self.autopilot.EXTERNAL_MODE}": self._mode == self.autopilot.EXTERNAL_MODE,
        }
        self.unmet_precondition = next((text for text, is_met in preconditions.items() if not is_met), None)
        if not self.unmet_precondition:
            self._start_time_s = self.clock_s
            # Sampled once, so that later estimator drift counts as error.
            true_enu = (vehicle.position.real, vehicle.position.imag, vehicle.z_m)
            self._origin_enu = self._reported_enu - true_enu


def _require_model(name: str) -> None:
    directories = filter(None, os.environ.get("GZ_SIM_RESOURCE_PATH", "").split(os.pathsep))
    if not any(Path(directory, name, "model.config").is_file() for directory in directories):
        raise EnvironmentSetupError(f"no directory on GZ_SIM_RESOURCE_PATH holds the vehicle model '{name}'")
