"""`uav-follow bench render`: the CPU time of the simulator's renderer."""

import argparse
import math
import time
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.sim.render import Renderer
from uav_follow.sim.scenarios import build_world

_START_S = 5.0
FRAME_COUNT = 150
_FPS = 30.0


class _View(NamedTuple):
    label: str
    scenario: str
    height_m: float = 15.0
    pitch_deg: float = 45.0
    roll_deg: float = 0.0
    field_of_view_deg: float = 70.0
    width_px: int = 1280


VIEWS = (
    _View("walk", "walk"),
    _View("run", "run"),
    _View("occlusion", "occlusion"),
    _View("slope", "slope"),
    _View("walk from 50 m", "walk", height_m=50.0),
    _View("walk straight down from 30 m", "walk", height_m=30.0, pitch_deg=90.0),
    _View(
        "run, 110 degrees, rolled, with sky", "run", pitch_deg=35.0, roll_deg=15.0, field_of_view_deg=110.0
    ),
    _View("crowd", "s1"),
    _View("crowd at 4K", "s1", width_px=3840),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=1, help="the random seed of every world (default: 1)")


def run(arguments: argparse.Namespace) -> int:
    cv2.setNumThreads(1)
    print("| View | People | Start-up, ms | Frame, ms | With soft ground, ms |\n|---|---|---|---|---|")
    for view in VIEWS:
        person_count, start_ms, frame_ms = _measure_render_times(view, arguments.seed, soft_ground=False)
        soft_ms = _measure_render_times(view, arguments.seed, soft_ground=True)[2]
        print(
            f"| {view.label} | {person_count} | {start_ms:.0f} | {frame_ms:.1f} | {soft_ms:.1f} |", flush=True
        )
    return 0


def _measure_render_times(view: _View, seed: int, *, soft_ground: bool) -> tuple[int, float, float]:
    """Return the person count, the time to the first frame, and the mean time of later frames, in ms."""
    camera = CameraModel.from_field_of_view(view.width_px, view.width_px * 9 // 16, view.field_of_view_deg)
    roll_rad, pitch_rad = math.radians(view.roll_deg), math.radians(view.pitch_deg)
    offset_m = view.height_m * np.array([-1 / math.tan(pitch_rad), 0.0, 1.0])
    attitude = (Pose.from_euler(np.zeros(3), roll_rad, pitch_rad) @ OPTICAL_IN_CAMERA_LINK).rotation
    checkpoints_s = [time.process_time()]
    world = build_world(view.scenario, seed)
    renderer = Renderer(world, camera, soft_ground=soft_ground)
    for index in range(FRAME_COUNT + 1):
        time_s = _START_S + index / _FPS
        renderer.render(time_s, Pose(world.get_target_position(time_s) + offset_m, attitude))
        checkpoints_s.append(time.process_time())
    cpu_times_ms = 1e3 * np.diff(checkpoints_s)
    return len(world.pedestrians.appearances), cpu_times_ms[0], cpu_times_ms[1:].mean()
