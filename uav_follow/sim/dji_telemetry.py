"""A simulated camera's path as DJI subtitles, with sensor errors and each model's rounding and rates."""

import math
import random
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from transforms3d import euler

from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.sim.vehicle.dynamics import GaussMarkovProcess
from uav_follow.sim.vehicle.mavros import HOME_GEODETIC
from uav_follow.sources.telemetry.dji_srt import SIMULATED_MARK

WORLD_ORIGIN = GeoAnchor(np.zeros(3), *HOME_GEODETIC)


class DjiModel(NamedTuple):
    """A subtitle layout. Its entries come once a second, unless `has_entry_per_frame`."""

    has_entry_per_frame: bool
    template: str


_BRACKETED_START = '<font size="28">FrameCnt: {number}, DiffTime: {period_ms}ms\n{date}\n'
_EXPOSURE = "F/2.8, SS 400, ISO 100, EV 0, "
DJI_MODELS = {
    "enterprise": DjiModel(
        True,
        _BRACKETED_START + "[focal_len: {focal_mm}.00] [dzoom_ratio: 1.00], [latitude: {latitude:.6f}] "
        "[longitude: {longitude:.6f}] [rel_alt: {height:.3f} abs_alt: {altitude:.3f}] "
        "[gb_yaw: {yaw:.1f} gb_pitch: {pitch:.1f} gb_roll: 0.0] </font>",
    ),
    "phantom4_rtk": DjiModel(
        False,
        _EXPOSURE + "GPS ({longitude:.6f}, {latitude:.6f}, 15), H {height:.2f}m, "
        "G.PRY ({pitch:.1f}°, 0.0°, {yaw:.1f}°)",
    ),
    "mavic3": DjiModel(
        True,
        _BRACKETED_START + "[focal_len: {focal_mm}.00] [latitude: {latitude:.5f}] "
        "[longitude: {longitude:.5f}] [rel_alt: {height:.1f}00 abs_alt: {altitude:.1f}00] </font>",
    ),
    "air2s": DjiModel(
        True,
        _BRACKETED_START + "[focal_len : {focal_mm}0] [latitude: {latitude:.6f}] "
        "[longitude: {longitude:.6f}] [altitude: {height:.1f}00000] </font>",
    ),
    "mini": DjiModel(False, _EXPOSURE + "GPS ({longitude:.4f}, {latitude:.4f}, 17), H {height:.1f}0m"),
}

_SAMPLE_PERIOD_S = 0.1
# The standard deviation and time constant of the errors in east, north, height, pitch and heading.
_SENSOR_ERRORS = ((0.7, 60.0), (0.7, 60.0), (0.3, 30.0), (0.5, 60.0), (1.5, 60.0))
_START_DATE = datetime(2025, 6, 1, 12, 0)
_FULL_FRAME_DIAGONAL_MM = math.hypot(36.0, 24.0)


def format_srt(
    model: DjiModel,
    get_optical_pose: Callable[[float], Pose],
    camera: CameraModel,
    frame_count: int,
    fps: float,
    seed: int,
) -> str:
    """Return the subtitles of a video. `get_optical_pose` gives the true pose in the world at a time."""
    generator = random.Random(f"{seed} {model.template}")
    errors = [GaussMarkovProcess(generator, *error, _SAMPLE_PERIOD_S) for error in _SENSOR_ERRORS]
    period_s = 1 / fps if model.has_entry_per_frame else 1.0
    # The video has the full width of a 4:3 sensor, whose equivalent focal length is in whole millimeters.
    focal_mm = int(camera.fx / camera.width * _FULL_FRAME_DIAGONAL_MM * 4 / 5)
    # The sensors' clock has a random phase, so a sample is up to one period old.
    sample_s = -generator.uniform(0, _SAMPLE_PERIOD_S)
    cues = []
    for index in range(math.ceil(frame_count / fps / period_s - 1e-6)):
        time_s = index * period_s
        while sample_s + _SAMPLE_PERIOD_S <= time_s:
            sample_s += _SAMPLE_PERIOD_S
            for error in errors:
                error.step()
        text = model.template.format(
            number=index + 1,
            period_ms=round(1000 * period_s),
            date=(_START_DATE + timedelta(seconds=time_s)).isoformat(" ", "milliseconds"),
            focal_mm=focal_mm,
            **_measure_pose(get_optical_pose(max(sample_s, 0.0)), [error.value for error in errors]),
        )
        times = f"{_format_cue_time(time_s)} --> {_format_cue_time(time_s + period_s)}"
        cues.append(f"{index + 1}\n{times}\n{text} {SIMULATED_MARK}\n\n")
    return "".join(cues)


def _measure_pose(optical: Pose, errors: list[float]) -> dict[str, float]:
    """Return the fields of an entry: DJI's pitch is positive up, and its yaw is clockwise from north."""
    _, pitch_rad, yaw_rad = euler.mat2euler(optical.rotation @ OPTICAL_IN_CAMERA_LINK.rotation.T)
    position_enu = optical.position + errors[:3]
    latitude_deg, longitude_deg, altitude_m = WORLD_ORIGIN.to_geodetic(position_enu)
    return {
        "latitude": latitude_deg,
        "longitude": longitude_deg,
        "altitude": altitude_m,
        "height": position_enu[2],
        "pitch": errors[3] - math.degrees(pitch_rad),
        "yaw": math.remainder(90 - math.degrees(yaw_rad) + errors[4], 360),
    }


def _format_cue_time(time_s: float) -> str:
    return (datetime.min + timedelta(seconds=time_s)).time().isoformat("milliseconds").replace(".", ",")
