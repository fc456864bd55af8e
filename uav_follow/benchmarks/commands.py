"""`uav-follow bench commands`: each command's run time, relative to a minimal program for the same task."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2

from uav_follow.benchmarks import SIZES
from uav_follow.errors import EnvironmentSetupError
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.sources.annotations import format_box_row
from uav_follow.sources.video.writer import VideoWriter

# Two seconds of a walk, played forward and backward.
_CLIP_FRAMES = range(150, 210)
# The image size, the storage format, and the divisor of --frames.
CLIP_FORMATS = (("720p", "video", 1), ("4K", "JPEG", 5))
_ROW_FORMAT = "{:12}{:>7}  {:10}{:>8}{:>11}  {}"
# A child inherits its parent's peak memory, so a small intermediate process takes the measurement.
_MEASUREMENT_SCRIPT = (
    "import resource, subprocess, sys, time; start_s = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(time.perf_counter() - start_s, usage.ru_maxrss, usage.ru_utime + usage.ru_stime)"
)
BASELINE_JOBS = {"track": ["track"], "evaluate": ["track"], "bag": ["write_bag", "write_file"]}


class ProcessUsage(NamedTuple):
    elapsed_s: float
    peak_mb: float
    cpu_s: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--frames",
        type=int,
        default=150,
        help="the length of the short 720p clip; the long clip has 10 times as many",
    )
    add("--seed", type=int, default=4242, help="the random seed of the simulated clip")


def run(arguments: argparse.Namespace) -> int:
    print(f"--help takes {min(measure_process('-m', 'uav_follow', '--help')[0] for _ in range(3)):.2f} s")
    print(
        _ROW_FORMAT.format("clip", "frames", "command", "time s", "memory MB", "ratio to the minimal program")
    )
    for size, storage_format, divisor in CLIP_FORMATS:
        short_count = arguments.frames // divisor
        for frame_count in (short_count, 10 * short_count):
            with tempfile.TemporaryDirectory(prefix="uav_follow_bench_") as directory:
                _write_clip(Path(directory), size, storage_format, frame_count, arguments.seed)
                for command, cells in _measure_commands(Path(directory)).items():
                    print(
                        _ROW_FORMAT.format(f"{size} {storage_format}", frame_count, command, *cells),
                        flush=True,
                    )
    return 0


def _measure_commands(clip: Path) -> dict[str, list[str]]:
    baseline_s, rows = {}, {}
    for job in dict.fromkeys(itertools.chain(*BASELINE_JOBS.values())):
        with tempfile.TemporaryDirectory() as output_directory:
            baseline_s[job] = measure_process(
                Path(__file__).with_name("bare_commands.py"), job, clip, output_directory
            )[0]
    for command, jobs in BASELINE_JOBS.items():
        with tempfile.TemporaryDirectory() as output_directory:
            elapsed_s, peak_mb, _ = measure_process(
                "-m", "uav_follow", command, clip, "--out", Path(output_directory, "out")
            )
        ratios = ", ".join(f"{elapsed_s / baseline_s[job]:.2f} {job}" for job in jobs)
        rows[command] = [f"{elapsed_s:.2f}", f"{peak_mb:.0f}", ratios]
    return rows


def _write_clip(directory: Path, size: str, storage_format: str, frame_count: int, seed: int) -> None:
    width, height = SIZES[size]
    scene = Scene("walk", seed, SceneOptions(width=width, height=height, camera="follow"))
    ping_pong_indices = itertools.cycle([*_CLIP_FRAMES, *_CLIP_FRAMES[-2:0:-1]])
    indices = list(itertools.islice(ping_pong_indices, frame_count))
    boxes = {index: scene.compute_label(index).box for index in set(indices)}
    (directory / "groundtruth.txt").write_text("".join(format_box_row(boxes[index]) for index in indices))
    if storage_format == "JPEG":
        files = {index: cv2.imencode(".jpg", scene.render_frame(index).image)[1] for index in boxes}
        for number, index in enumerate(indices, 1):
            files[index].tofile(directory / f"{number:08}.jpg")
        return
    images = {index: scene.render_frame(index).image for index in boxes}
    with VideoWriter(directory / "video.mp4", scene.fps) as video:
        for index in indices:
            video.write(images[index])


def measure_process(*arguments: str | Path) -> ProcessUsage:
    """Run Python with `arguments`, and return the resources that it used."""
    command = [sys.executable, "-c", _MEASUREMENT_SCRIPT, sys.executable, *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        stderr = " ".join(process.stderr.partition("Traceback")[0].split())
        raise EnvironmentSetupError(f"a benchmarked command failed: {stderr}")
    elapsed_s, peak_kib, cpu_s = map(float, process.stdout.split())
    return ProcessUsage(elapsed_s, peak_kib * 1024 / 1e6, cpu_s)
