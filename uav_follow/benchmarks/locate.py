"""`uav-follow bench locate`: the accuracy of `locate` on simulated videos, and its cost on a 4K video."""

import argparse
import copy
import itertools
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pymap3d

from uav_follow.benchmarks import SIZES
from uav_follow.benchmarks.commands import measure_process
from uav_follow.geometry.arrays import Array
from uav_follow.locate.ground_track import locate_track
from uav_follow.locate.project import LocateResult, Project
from uav_follow.sim.dji_telemetry import DJI_MODELS, WORLD_ORIGIN, format_srt
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.sim.video_export import export_video, format_scene_srt, get_video_paths
from uav_follow.sources.calibration import IntrinsicsParameters
from uav_follow.sources.frames import open_frames
from uav_follow.sources.telemetry.dji_srt import parse_srt
from uav_follow.sources.telemetry.log import TelemetryLog
from uav_follow.sources.telemetry.measurements import StatedValues
from uav_follow.sources.telemetry.recording import Recording
from uav_follow.sources.video.container import import_av

# The scenario and the camera trajectory of each flight.
FLIGHTS = (("walk", "flyby"), ("stand", "orbit"), ("slope", "flyby"), ("walk", "follow"), ("loiter", "hover"))
_ROW_FORMAT = "{:14}{:15}{:>9}{:>10}{:>8}{:>10}{:>12}"
# The 4K clip is one group of pictures, which is repeated without encoding it again.
_CLIP_S, _REPEAT_COUNTS = 2.0, (2, 20)
_DECODING_SCRIPTS = {
    "decode to BGR": "import av, sys\nfor frame in av.open(sys.argv[1]).decode(video=0): "
    "frame.to_ndarray(format='bgr24')",
    "decode only": "import av, sys\nfor frame in av.open(sys.argv[1]).decode(video=0): pass",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("part", nargs="?", choices=("accuracy", "cost"), default="accuracy", help="(default: accuracy)")
    add("--seed", type=int, default=600000, help="the first flight's seed; each flight has its own")
    add("--repeats", type=int, default=2, help="the number of flights of each type (default: 2)")
    add("--seconds", type=float, default=12.0, help="the duration of each flight (default: 12)")
    add("--height", type=float, default=30.0, help="the camera's height in meters (default: 30)")


def run(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="uav_follow_bench_") as directory:
        (_report_accuracy if arguments.part == "accuracy" else _report_cost)(arguments, Path(directory))
    return 0


def _report_accuracy(arguments: argparse.Namespace, directory: Path) -> None:
    samples: dict[tuple[str, str], list[Array]] = defaultdict(list)
    for seed, (scenario, camera) in enumerate(FLIGHTS * arguments.repeats, arguments.seed):
        options = SceneOptions(camera=camera, height_m=arguments.height, seconds=arguments.seconds)
        scene = Scene(scenario, seed, options)
        result = track_scene(scene, directory)
        for model in DJI_MODELS:
            samples[model, f"{scenario} {camera}"].append(measure_errors(scene, result, model))
        print(f"flew {scene.name}", file=sys.stderr)
    print(_ROW_FORMAT.format("subtitles", "flight", "located", "median m", "p95 m", "radius m", "in radius"))
    for model in DJI_MODELS:
        rows = {flight: np.vstack(arrays) for (name, flight), arrays in samples.items() if name == model}
        rows["all moving"] = np.vstack([array for flight, array in rows.items() if "hover" not in flight])
        for flight, array in rows.items():
            print(_ROW_FORMAT.format(model, flight, *_summarize_errors(array)))


def track_scene(scene: Scene, directory: Path) -> LocateResult:
    """Export `scene`, and track its target in both directions from the true box in the middle frame."""
    export_video(scene, DJI_MODELS["enterprise"], directory, lambda: None)
    video_path = get_video_paths(scene, directory)[0]
    recording = Recording(open_frames(video_path), _create_log(scene, "enterprise"), IntrinsicsParameters())
    project, index = Project(recording, StatedValues(), "follow"), len(scene) // 2
    project.set_selections(1, {index: scene.compute_label(index).box})
    result = project.compute_result(lambda: None)
    video_path.unlink()
    return result


def measure_errors(scene: Scene, result: LocateResult, model: str) -> Array:
    """Locate the boxes of `result` with the subtitles of `model`.

    Return each frame's error and radius in meters, which are NaN without a position.
    """
    recording = copy.copy(result.recording)
    recording.log = _create_log(scene, model)
    track = locate_track(recording, recording.estimate_path(StatedValues()), result.image_tracks[1], 1)
    rows = np.full((len(scene), 2), np.nan)
    origin_deg = WORLD_ORIGIN.latitude_deg, WORLD_ORIGIN.longitude_deg
    for index, point in track.observations.items():
        position_m = pymap3d.geodetic2enu(point.latitude_deg, point.longitude_deg, 0, *origin_deg, 0)[:2]
        error_m = np.linalg.norm(position_m - scene.world.get_target_position(point.time_s)[:2])
        rows[index] = error_m, point.radius_m
    return rows


def _create_log(scene: Scene, model: str) -> TelemetryLog:
    log = parse_srt(model, format_scene_srt(scene, DJI_MODELS[model]))
    assert log
    return log


def _summarize_errors(rows: Array) -> list[str]:
    errors_m, radii_m = rows[np.isfinite(rows[:, 0])].T
    if len(errors_m) == 0:
        return ["0%", *["-"] * 4]
    lengths_m = *np.percentile(errors_m, (50, 95)), np.median(radii_m)
    coverage = np.mean(errors_m <= radii_m)
    return [f"{len(errors_m) / len(rows):.0%}", *(f"{value:.2f}" for value in lengths_m), f"{coverage:.1%}"]


def _report_cost(arguments: argparse.Namespace, directory: Path) -> None:
    width, height = SIZES["4K"]
    options = SceneOptions(width=width, height=height, camera="hover", height_m=arguments.height)
    scene = Scene("stand", arguments.seed, replace(options, seconds=_CLIP_S))
    export_video(scene, DJI_MODELS["enterprise"], directory, lambda: None)
    clip_path, video_path = get_video_paths(scene, directory)[0], directory / "long.mp4"
    print(f"H.264 at {8e-6 * clip_path.stat().st_size / _CLIP_S:.0f} Mbit/s")
    box_text = ",".join(map(str, scene.compute_label(0).box or ()))
    cpu_times_s: dict[str, list[float]] = defaultdict(list)
    for repeat_count in _REPEAT_COUNTS:
        frame_count = repeat_count * len(scene)
        _repeat_clip(clip_path, video_path, repeat_count, len(scene))
        video_path.with_suffix(".SRT").write_text(
            format_srt(
                DJI_MODELS["enterprise"],
                lambda time_s: scene.get_camera_pose(time_s % _CLIP_S * scene.fps),
                *(scene.camera, frame_count, scene.fps, arguments.seed),
            )
        )
        commands = {name: ["-c", script, str(video_path)] for name, script in _DECODING_SCRIPTS.items()}
        commands["locate"] = ["-m", "uav_follow", "locate", str(video_path), "--box", box_text]
        commands["locate"] += ["--start", f"{repeat_count * _CLIP_S / 2}", "--out", f"{directory}/out.gpx"]
        for name, command in commands.items():
            usage = measure_process(*command)
            cpu_times_s[name].append(usage.cpu_s)
            print(
                f"{frame_count:4} frames  {name:14}{usage.cpu_s:7.2f} CPU s{usage.peak_mb:6.0f} MB",
                flush=True,
            )
    added_frame_count = len(scene) * (_REPEAT_COUNTS[1] - _REPEAT_COUNTS[0])
    for name, (short_s, long_s) in cpu_times_s.items():
        print(f"{name}: {1000 * (long_s - short_s) / added_frame_count:.1f} ms for each added frame")


def _repeat_clip(clip_path: Path, video_path: Path, repeat_count: int, frame_count: int) -> None:
    av, frame_numbers = import_av(), itertools.count()
    with av.open(str(video_path), "w") as output:
        for _ in range(repeat_count):
            with av.open(str(clip_path)) as clip:
                if not output.streams:
                    stream = output.add_stream_from_template(clip.streams.video[0])
                for packet in itertools.islice(clip.demux(video=0), frame_count):
                    packet.pts = packet.dts = next(frame_numbers) * packet.duration
                    packet.stream = stream
                    output.mux(packet)
