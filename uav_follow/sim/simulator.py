"""The simulated vehicle and world as a stage: setpoints in, camera frames and MAVROS messages out."""

import cmath
import math
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, get_args

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages.picture import STAMP_TOLERANCE_S, Frame, Image
from uav_follow.sim.fault_injection import FaultInjector
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.render import Renderer
from uav_follow.sim.scenarios import build_world
from uav_follow.sim.site import load_site
from uav_follow.sim.truth import TargetView, target_view
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS
from uav_follow.sim.vehicle.dynamics import GaussMarkovProcess, Multirotor, VehicleState
from uav_follow.sim.vehicle.gimbal import KNOB_PARAMETERS, GimbalModel
from uav_follow.sim.vehicle.mavros import MavrosEmulator, MavrosInput, MavrosOutput
from uav_follow.sim.vehicle.sensors import DRIFT_STEP_S, CameraMountModel, StateEstimatorModel
from uav_follow.sources.calibration import load_calibration

STEP_S = 1 / 60
_GUST_TIME_CONSTANT_S = 2.0
# A longer interval between two timer calls is treated as a clock jump, not as elapsed time.
_MAX_CATCH_UP_S = 1.0
# The world time at which people are paused. The target has not started to move by then.
_PEOPLE_PAUSE_TIME_S = 2.0
_MAX_SEARCHED_SAMPLES = 200
_STEPS_PER_DRIFT = round(DRIFT_STEP_S / STEP_S)


@dataclass(frozen=True, eq=False)
class GroundTruthSample:
    """The ground truth at one frame's exposure, in world ENU coordinates.

    `time_s` is the scenario time, and `stamp_s` the frame's stamp on the caller's clock.
    """

    stamp_s: float
    time_s: float
    vehicle: VehicleState
    ground_z_m: float
    camera_pose: Pose
    target_enu: Array
    view: TargetView
    # The autopilot's local coordinates minus world coordinates.
    origin_enu: Array
    mode: str
    # The position of the last setpoint that the autopilot accepted.
    setpoint_enu: Array | None
    # The name of the active fault.
    fault: str | None
    # The total time for which people were paused; their world time is `time_s` minus this.
    paused_s: float = 0.0


SimulatorInput = MavrosInput
SimulatorOutput = MavrosOutput | CameraModel | Frame | GroundTruthSample


class ImageRenderer(Protocol):
    """A source of camera images: the built-in renderer or Gazebo."""

    def render(self, time_s: float, camera_pose: Pose, /) -> Image: ...


class Simulator:
    """Steps the vehicle, autopilot, sensors and camera. The scenario starts at the first timer call.

    If `rendered` is false, it outputs a `GroundTruthSample` instead of each `Frame`.
    """

    INPUTS: ClassVar[tuple[type, ...]] = get_args(SimulatorInput)
    OUTPUTS: ClassVar[tuple[type, ...]] = get_args(SimulatorOutput)
    timer_period_s = STEP_S

    def __init__(self, parameters: SimParameters, *, rendered: bool = True) -> None:
        self.parameters = parameters
        self.site = load_site(parameters, parameters.duration_s)
        self.world = build_world(parameters.scenario, parameters.seed, parameters, self.site)
        self.duration_s = parameters.duration_s or self.world.duration_s
        self.camera = CameraModel.from_field_of_view(parameters.width, parameters.height, parameters.fov_deg)
        if parameters.calibration_file:
            camera = load_calibration(parameters.calibration_file).scale_to(
                parameters.width, parameters.height
            )
            self.camera = replace(camera, distortion_model="plumb_bob", distortion=())
        self._reported_camera = self.camera
        if parameters.reported_fov_deg:
            self._reported_camera = CameraModel.from_field_of_view(
                parameters.width, parameters.height, parameters.reported_fov_deg
            )
        self.samples: list[GroundTruthSample] = []
        self.renderer: ImageRenderer | None = None
        if rendered:
            self.renderer = Renderer(self.world, self.camera, soft_ground=parameters.soft_ground)
        generator = random.Random(f"{parameters.scenario} {parameters.seed}")
        self._steady_wind = cmath.rect(parameters.wind_mps, generator.uniform(0, math.tau))
        self._gusts = [
            GaussMarkovProcess(generator, parameters.gust_mps, _GUST_TIME_CONSTANT_S, DRIFT_STEP_S)
            for _ in range(2)
        ]
        self._wind = self._steady_wind
        self._estimator = StateEstimatorModel(parameters, generator)
        self._mount = CameraMountModel(parameters, self._estimator)
        autopilot_class = AUTOPILOTS[parameters.autopilot]
        self.vehicle = Multirotor(autopilot_class.AIRFRAME, self._create_initial_state(), self._steady_wind)
        autopilot_parameters = (
            autopilot_class.RECOMMENDED_PARAMETERS if parameters.autopilot_setup == "advised" else {}
        )
        self.autopilot = autopilot_class(
            self._estimator.estimate_state(self.vehicle.state), self._estimator.home, autopilot_parameters
        )
        self.autopilot.armed = parameters.height_m > 0
        self.mavros = MavrosEmulator(self.autopilot)
        self.mavros.home_geodetic = self.site.home_geodetic
        self.mavros.has_readable_parameters = parameters.autopilot_setup != "unreadable"
        if parameters.mount == "gimbal":
            self.mavros.gimbal = GimbalModel(parameters, self.vehicle.state.yaw_rad)
            self.autopilot.parameters |= KNOB_PARAMETERS if parameters.autopilot == "ardupilot" else {}
        self.fault_injector = FaultInjector(parameters, self.mavros, self._estimator)
        # While true, people are paused near their start positions, so that an operator can select one.
        self.is_crowd_paused = False
        self._paused_s = 0.0
        self._step_count = 0
        self._ground_z_m = 0.0
        self._start_stamp_s = math.nan
        self._pending_samples: deque[GroundTruthSample] = deque()
        self._image: Image | None = None
        self._setpoint_enu: Array | None = None

    @property
    def time_s(self) -> float:
        return self._step_count * STEP_S

    @property
    def is_finished(self) -> bool:
        return self.time_s >= self.duration_s

    def find_sample(self, stamp_s: float) -> GroundTruthSample | None:
        """Return the recent ground-truth sample with `stamp_s`, allowing for rounding in transport."""
        recent = reversed(self.samples[-_MAX_SEARCHED_SAMPLES:])
        return next((sample for sample in recent if abs(sample.stamp_s - stamp_s) < STAMP_TOLERANCE_S), None)

    def handle_message(self, message: SimulatorInput, now_s: float) -> Sequence[SimulatorOutput]:
        previous_setpoint = self.autopilot.active_setpoint
        responses = self.mavros.handle_message(message)
        if self.autopilot.active_setpoint and self.autopilot.active_setpoint is not previous_setpoint:
            self._setpoint_enu = self.autopilot.active_setpoint.position_enu - self._estimator.origin_enu
        return responses

    def handle_timer(self, now_s: float) -> list[SimulatorOutput]:
        if not -STEP_S <= now_s - self._start_stamp_s - self.time_s <= _MAX_CATCH_UP_S:
            self._start_stamp_s = now_s - self.time_s - STEP_S
        outputs: list[SimulatorOutput] = []
        while self._start_stamp_s + self.time_s + STEP_S <= now_s + 1e-6:
            self._step_simulation()
            stamp_s = self._start_stamp_s + self.time_s
            outputs += self.mavros.collect_messages(stamp_s)
            if self.time_s - STEP_S >= len(self.samples) / self.parameters.fps - 1e-6:
                self._capture_sample(stamp_s + self.parameters.stamp_delay_s)
        due_sample = None
        # A caller that falls behind receives only the newest frame, as from a real camera.
        latency_s = self.parameters.stamp_delay_s + self.parameters.camera_delay_s
        while self._pending_samples and self._pending_samples[0].time_s + latency_s <= self.time_s:
            due_sample = self._pending_samples.popleft()
        if due_sample and due_sample.fault != "silent_camera":
            outputs += [
                self._reported_camera,
                self._render_frame(due_sample, self.renderer) if self.renderer else due_sample,
            ]
        return outputs

    def _create_initial_state(self) -> VehicleState:
        """Return a state that centers the target in the image, `height_m` above home and the nearby ground.

        Unless it is north-locked, the camera faces along the site's route, or east.
        """
        parameters, world = self.parameters, self.world
        camera_yaw_rad = math.radians(parameters.camera_yaw_deg)
        bearing_rad, yaw_rad = self.site.heading_rad, self.site.heading_rad - camera_yaw_rad
        if parameters.mount == "north_locked":
            bearing_rad, yaw_rad = camera_yaw_rad + math.pi / 2, 0.0
        if not parameters.height_m:
            return VehicleState(0j, 0.0, yaw_rad)
        east_m, north_m, _ = world.get_target_position(0.0).tolist()
        target = complex(east_m, north_m if self.site.route else 0.0)
        pitch_deg = max(parameters.camera_pitch_deg + parameters.mount_pitch_error_deg, 10.0)
        offset_per_height = cmath.rect(1 / math.tan(math.radians(pitch_deg)), bearing_rad)
        target_z_m, vehicle_ground_z_m = (
            float(world.terrain.get_height_m(point.real, point.imag))
            for point in (target, target - parameters.height_m * offset_per_height)
        )
        z_m = parameters.height_m + max(target_z_m, vehicle_ground_z_m, 0.0)
        return VehicleState(target - (z_m - target_z_m) * offset_per_height, z_m, yaw_rad)

    def _step_simulation(self) -> None:
        state = self.vehicle.state
        if self._step_count % _STEPS_PER_DRIFT == 0:
            self._estimator.step_errors()
            self._wind = self._steady_wind + complex(*(gust.step() for gust in self._gusts))
            self._ground_z_m = self.world.get_ground_height_m(state.position.real, state.position.imag)
            if self.parameters.rangefinder and self.fault_injector.active_fault != "stuck_rangefinder":
                tilt_cosine = math.cos(state.roll_rad) * math.cos(state.pitch_rad)
                self.mavros.ground_range_m = (state.z_m - self._ground_z_m) / tilt_cosine
        self.fault_injector.step(self.time_s)
        command = self.autopilot.step(self._estimator.estimate_state(state), STEP_S)
        self.vehicle.step(command, self._wind, self._ground_z_m, STEP_S)
        self.autopilot.estimate = self._estimator.estimate_state(self.vehicle.state)
        if self.mavros.gimbal:
            self.mavros.gimbal.step(self.vehicle.state.yaw_rad, STEP_S)
        self._step_count += 1

    def _capture_sample(self, stamp_s: float) -> None:
        if self.is_crowd_paused:
            self._paused_s = max(self.time_s - _PEOPLE_PAUSE_TIME_S, 0.0)
        camera_pose = self._mount.compute_camera_pose(self.vehicle.state, self.mavros.gimbal)
        sample = GroundTruthSample(
            stamp_s,
            self.time_s,
            self.vehicle.state,
            self._ground_z_m,
            camera_pose,
            self.world.get_target_position(self.time_s - self._paused_s),
            target_view(self.world, self.camera, camera_pose, self.time_s - self._paused_s),
            self._estimator.origin_enu,
            self.autopilot.mode,
            self._setpoint_enu,
            self.fault_injector.active_fault,
            self._paused_s,
        )
        self.samples.append(sample)
        self._pending_samples.append(sample)

    def _render_frame(self, sample: GroundTruthSample, renderer: ImageRenderer) -> Frame:
        """Render the frame of a sample, applying the black and frozen camera faults."""
        if sample.fault == "black_camera":
            self._image = np.zeros((self.camera.height, self.camera.width, 3), np.uint8)
        elif sample.fault != "frozen_camera" or self._image is None:
            self._image = renderer.render(sample.time_s - sample.paused_s, sample.camera_pose)
        return Frame(sample.stamp_s, self._image)
