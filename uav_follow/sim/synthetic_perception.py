"""Emulators of the tracker and of the depth network, which add modeled errors to the ground truth."""

import random
from collections.abc import Callable
from typing import ClassVar

import cv2
import numpy as np

from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.picture import GroundMotion, TargetBox, TrackState
from uav_follow.sim.render import DepthMap, render_depth_m
from uav_follow.sim.simulator import GroundTruthSample, Simulator
from uav_follow.sim.vehicle.dynamics import GaussMarkovProcess
from uav_follow.sim.world.model import World
from uav_follow.vision import ground_motion

SYNTHETIC_TRACKER_NAME = "synthetic"
# Gauss-Markov drift of the box's position and size, as fractions of its longer side.
_POSITION_SIGMA, _SIZE_SIGMA, _TIME_CONSTANT_S = 0.03, 0.05, 1.5
_JITTER_PX = 0.5
_MIN_VISIBLE_FRACTION = 0.4
_OCCLUSION_TIMEOUT_S = 6.0
# The time that the real tracker stage needs to detect a frozen camera.
_FREEZE_DETECTION_S = 0.35
# The error of a quadrant's flow as a fraction of the patch's side, and the unevenness of the ground.
_FLOW_ERROR_FRACTION, _UNEVENNESS_M = 4e-4, 0.05
# Optical flow fails beyond this fraction of the patch's side.
_MAX_FLOW_FRACTION = 0.25
_MAX_FLOW_DEPTH_M = 10_000.0
_QUADRANT_FRACTIONS = np.array([(0.27, 0.27), (0.73, 0.27), (0.27, 0.73), (0.73, 0.73)])


class SyntheticGroundFlow:
    """Replaces `GroundMotionEstimator` with the noisy projections of true ground points."""

    def __init__(self, simulator: Simulator) -> None:
        self._world, self._camera = simulator.world, simulator.camera
        self._random = np.random.default_rng(simulator.parameters.seed)
        self._earlier: tuple[GroundTruthSample, Box] | None = None

    def compute_motion(self, sample: GroundTruthSample, box: Box) -> GroundMotion | None:
        if self._earlier and 0 <= sample.stamp_s - self._earlier[0].stamp_s < ground_motion.PERIOD_S:
            return None
        square = ground_motion.compute_patch_box(box, self._camera.width, self._camera.height)
        (earlier, square), self._earlier = self._earlier or (sample, square), (sample, square)
        if not 0 < sample.stamp_s - earlier.stamp_s < ground_motion.MAX_PERIOD_S:
            return None
        earlier_px = _QUADRANT_FRACTIONS * square.w + square[:2]
        origin, rays = earlier.camera_pose.position, self._camera.unproject_rays(earlier_px)
        rays = rays @ earlier.camera_pose.rotation.T
        if not (rays[:, 2] < 0).all():
            return None
        unevenness_m = self._random.normal(0, _UNEVENNESS_M, len(rays))
        depths = self._world.terrain.cast_rays(origin, rays, _MAX_FLOW_DEPTH_M) + unevenness_m / rays[:, 2]
        if not np.isfinite(depths).all():
            return None
        points = origin + rays * depths[:, None]
        px = self._camera.project(sample.camera_pose.to_child(points))
        px += self._random.normal(0, _FLOW_ERROR_FRACTION * square.w, px.shape)
        if not abs(px - earlier_px).max() < _MAX_FLOW_FRACTION * square.w:
            return None
        pairs_px = np.hstack([earlier_px, px])
        return ground_motion.create_ground_motion(earlier.stamp_s, pairs_px.mean(axis=0), pairs_px)


class SyntheticTracker:
    """Replaces the renderer and tracker with the noisy true box. It never switches to a distractor."""

    INPUTS: ClassVar[tuple[type, ...]] = (GroundTruthSample,)
    OUTPUTS: ClassVar[tuple[type, ...]] = (TargetBox,)
    timer_period_s = 1.0

    def __init__(self, simulator: Simulator) -> None:
        parameters = simulator.parameters
        self._flow = SyntheticGroundFlow(simulator) if parameters.synthetic_flow else None
        self._size_px = parameters.width, parameters.height
        self._random = random.Random(f"boxes {parameters.seed}")
        sigmas = (_POSITION_SIGMA, _POSITION_SIGMA, _SIZE_SIGMA)
        self._errors = [
            GaussMarkovProcess(self._random, sigma, _TIME_CONSTANT_S, 1 / parameters.fps) for sigma in sigmas
        ]
        self._selection = 0
        self._box: Box | None = None
        self._tracked_s = 0.0

    def select_box(self, box: Box, stamp_s: float | None = None) -> Reply:
        self._selection += 1
        return Reply(True, "selected")

    def handle_timer(self, now_s: float) -> list[TargetBox]:
        return []

    def handle_message(self, message: GroundTruthSample, now_s: float) -> list[TargetBox]:
        state = self._update_box(message) if self._selection else TrackState.IDLE
        box, confidence = (self._box, 0.9) if state is TrackState.TRACKING else (None, 0.0)
        motion = self._flow.compute_motion(message, box) if self._flow and box else None
        return [TargetBox(message.stamp_s, box, confidence, state, self._selection, *self._size_px, motion)]

    def _update_box(self, sample: GroundTruthSample) -> TrackState:
        untracked_s, true_box = sample.time_s - self._tracked_s, sample.view.box
        if sample.fault == "frozen_camera":
            return TrackState.TRACKING if self._box and untracked_s < _FREEZE_DETECTION_S else TrackState.LOST
        if (
            true_box is None
            or sample.fault == "black_camera"
            or sample.view.visible_share < _MIN_VISIBLE_FRACTION
        ):
            return TrackState.OCCLUDED if untracked_s < _OCCLUSION_TIMEOUT_S else TrackState.LOST
        x_error, y_error, size_error = (error.step() for error in self._errors)
        side_px, gauss = max(true_box.w, true_box.h), self._random.gauss
        w, h = (max(side * (1 + size_error) + gauss(0, _JITTER_PX), 1.0) for side in (true_box.w, true_box.h))
        x, y = (
            center_px + fraction * side_px + gauss(0, _JITTER_PX)
            for center_px, fraction in zip(true_box.center, (x_error, y_error), strict=True)
        )
        self._box, self._tracked_s = (
            Box(x - w / 2, y - h / 2, w, h).clip_to_image(*self._size_px),
            sample.time_s,
        )
        return TrackState.TRACKING


NOMINAL_MODE = "plausible"
FAILURE_MODES = ("noise", "blank", "inverted", "clouds", "bumps", "halo", "frozen")

_SIDE_PX = 256
_TRUTH_WIDTH_PX = 480
_BLUR_PX = 1.5
# Relative standard deviations of the smooth depth error: constant for a flight, and per frame.
_CONSTANT_WARP_SIGMA, _PER_FRAME_WARP_SIGMA = 0.03, 0.02
_WARP_CELLS = 4


class DepthNetworkEmulator:
    """Emulates a depth network with errors like those of MiDaS, or with one of several failure modes.

    Each output is a (256, 256) inverse depth map with a random scale and shift.
    """

    def __init__(self, mode: str, world: World, camera: CameraModel, seed: int) -> None:
        self._world = world
        self._camera = camera.scale_to(_TRUTH_WIDTH_PX, round(_TRUTH_WIDTH_PX * camera.height / camera.width))
        self._random = np.random.default_rng(seed)
        self._constant_warp = 1 + _CONSTANT_WARP_SIGMA * self._draw_noise_field(_WARP_CELLS)
        self._constant_bumps = self._draw_noise_field(16)
        self._previous_output: DepthMap | None = None
        self._mode = mode

    def __call__(self, camera_pose: Pose, time_s: float) -> DepthMap:
        generators: dict[str, Callable[[], DepthMap]] = {
            NOMINAL_MODE: lambda: self._compute_nominal_map(camera_pose, time_s),
            "noise": lambda: self._draw_noise_field(_SIDE_PX),
            "blank": lambda: np.full((_SIDE_PX, _SIDE_PX), self._random.choice([0, np.nan]), np.float32),
            "inverted": lambda: -self._compute_nominal_map(camera_pose, time_s),
            "clouds": lambda: self._draw_noise_field(3),
            # The last three modes pass the ground fit: false terrain bumps, a bulge around the target, and a
            # constant map.
            "bumps": lambda: (
                self._compute_nominal_map(camera_pose, time_s) * (1 + 0.06 * self._constant_bumps)
            ),
            "halo": lambda: (
                self._compute_nominal_map(camera_pose, time_s)
                * (1 + 0.25 * self._compute_halo(camera_pose, time_s))
            ),
            "frozen": lambda: (
                self._compute_nominal_map(camera_pose, time_s)
                if self._previous_output is None
                else self._previous_output
            ),
        }
        self._previous_output = output = generators[self._mode]()
        return np.asarray(self._random.uniform(300, 30000) * (output + self._random.uniform(-0.03, 0.1)))

    def _compute_nominal_map(self, camera_pose: Pose, time_s: float) -> DepthMap:
        inverse = 1 / render_depth_m(self._world, self._camera, camera_pose, time_s)
        blurred = cv2.GaussianBlur(cv2.resize(inverse, (_SIDE_PX, _SIDE_PX)), None, _BLUR_PX)
        return np.asarray(
            blurred * self._constant_warp * (1 + _PER_FRAME_WARP_SIGMA * self._draw_noise_field(_WARP_CELLS))
        )

    def _compute_halo(self, camera_pose: Pose, time_s: float) -> DepthMap:
        waist = camera_pose.to_child(self._world.get_target_position(time_s) + np.array([0.0, 0.0, 1.0]))
        x, y = self._camera.project(waist)[0] / (self._camera.width, self._camera.height)
        fractions = np.linspace(0, 1, _SIDE_PX)
        return np.asarray(
            np.exp(-((fractions - x) ** 2 + (fractions[:, None] - y) ** 2) / 0.05**2 / 2), np.float32
        )

    def _draw_noise_field(self, cell_count: int) -> DepthMap:
        """Return smooth standard normal noise, upsampled from a square grid of random values."""
        coarse = self._random.standard_normal((cell_count, cell_count), np.float32)
        return np.asarray(cv2.resize(coarse, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_CUBIC))
