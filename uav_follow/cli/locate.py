"""`uav-follow locate`: find a person's GPS track in a drone video with telemetry."""

import argparse
import contextlib
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uav_follow.errors import InputFileError, ParameterError
from uav_follow.geometry.box import Box

if TYPE_CHECKING:
    from uav_follow.locate.outputs import OutputFiles
    from uav_follow.locate.project import LocateResult, Project
    from uav_follow.sources.telemetry.recording import Recording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Without this, argparse parses the box -5,10,20,40 as an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument
    add("source", type=Path, metavar="VIDEO", help="a drone's video, or an image directory at 30 Hz")
    add("--telemetry", metavar="FILE", help="a DJI SRT or a CSV file (default: beside or inside the video)")

    add = parser.add_argument_group(
        "selection", "Without --box or --point, a page opens in the browser."
    ).add_argument
    options: dict[str, Any] = {"action": "append", "dest": "selections", "default": []}
    add("--box", type=_parse_box, metavar="X,Y,W,H", help="a person's box in pixels; repeatable", **options)
    add("--point", type=_parse_point, metavar="X,Y", help="a pixel on a person; repeatable", **options)
    add("--start", type=float, default=0.0, metavar="SECONDS", help="the time of that frame (default: 0)")
    add("--tracker", default="auto", metavar="NAME", help="a tracker's name, or module:Class (default: auto)")
    add("--port", type=int, default=0, help="the page's port on 127.0.0.1 (default: any free one)")
    add("--no-browser", action="store_true", help="only print the page's address")

    add = parser.add_argument_group("output").add_argument
    track_help = "the track as .gpx, .kml, .geojson or .csv; repeatable"
    add("--out", type=Path, action="append", required=True, metavar="FILE", help=track_help)
    add("--video", type=Path, metavar="FILE", help="also write an annotated video")
    add("--page", type=Path, metavar="FILE", help="also write an HTML page for the ground team")
    add("--base-map", type=Path, metavar="FILE", help="a GeoTIFF to show under the maps")

    add = parser.add_argument_group(
        "camera", "Each value replaces the telemetry's, or an estimate."
    ).add_argument
    add("--pitch", type=float, metavar="DEG", help="angle below the horizon at --start; 90 or -90 is nadir")
    add("--heading", type=float, metavar="DEG", help="compass heading at --start")
    add("--height", type=float, metavar="M", help="height above the person's ground at --start")
    add("--fov", default=0.0, metavar="DEG", help="horizontal field of view, at the widest zoom")
    add("--calibration", default="", metavar="FILE", help="a ROS or OpenCV calibration, in place of --fov")
    add("--telemetry-offset", metavar="SECONDS", help="the telemetry's time at the first frame")
    add("--utc-offset", type=float, metavar="HOURS", help="the zone of the drone's clock, for times in UTC")


def _parse_box(text: str) -> Box:
    try:
        return Box.from_text(text)
    except ParameterError as error:
        raise argparse.ArgumentTypeError(error) from error


def _parse_point(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, re.split(r"\s*,\s*|\s+", text.strip("()[] ")))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"invalid point {text!r}; expected two numbers X,Y") from error
    return x, y


def run(arguments: argparse.Namespace) -> int:
    from uav_follow.console.base_map import validate_base_map
    from uav_follow.locate.outputs import OutputFiles, format_summary
    from uav_follow.locate.project import Project, validate_stated_values
    from uav_follow.tracking.registry import create_tracker

    stated = validate_stated_values(arguments.start, arguments.pitch, arguments.heading, arguments.height)
    recording = _open_recording(arguments)
    end_s = float(recording.stamps_s[-1]) + 1 / recording.frames.fps
    if not 0 <= arguments.start <= end_s:
        raise ParameterError(f"--start {arguments.start:g} is outside the video, which lasts {end_s:.2f} s")
    outputs = OutputFiles(tuple(arguments.out), arguments.video, arguments.page, arguments.base_map)
    inputs = recording.log.name, arguments.calibration, arguments.base_map
    outputs.validate_paths([*recording.frames.files, *(Path(name) for name in inputs if name)])
    if arguments.base_map:
        validate_base_map(arguments.base_map)
    create_tracker(arguments.tracker)
    project = Project(recording, stated, arguments.tracker)
    locate_people = _locate_selections if arguments.selections else _locate_interactively
    if result := locate_people(arguments, project, outputs):
        print("\n".join([*format_summary(result), *(f"wrote {path}" for path in outputs.paths)]))
    else:
        print("nothing was saved")
    return 0 if result else 1


def _open_recording(arguments: argparse.Namespace) -> "Recording":
    from uav_follow.sources.calibration import IntrinsicsParameters
    from uav_follow.sources.frames import open_frames
    from uav_follow.sources.telemetry.parameters import TelemetryParameters
    from uav_follow.sources.telemetry.recording import Recording

    intrinsics = IntrinsicsParameters(arguments.calibration, arguments.fov)
    frames = open_frames(arguments.source)
    telemetry = TelemetryParameters(arguments.telemetry or "", arguments.telemetry_offset or 0.0)
    log = telemetry.open_log(frames, is_aligned=arguments.telemetry_offset is not None)
    if log is None:
        raise InputFileError(
            f"{arguments.source}: found no telemetry in {arguments.source.stem}.SRT or in a subtitle track; "
            "give --telemetry FILE, and on a DJI drone turn on Video Subtitles before recording"
        )
    if arguments.utc_offset is not None:
        log = log.apply_utc_offset(arguments.utc_offset)
    return Recording(frames, log, intrinsics)


def _locate_selections(
    arguments: argparse.Namespace, project: "Project", outputs: "OutputFiles"
) -> "LocateResult":
    from tqdm import tqdm

    from uav_follow.locate.project import resolve_selection

    project.check_hover()
    frames = project.recording.frames
    index = frames.find_frame_index(arguments.start)
    for frame in frames.read([index], allow_corrupt=True):
        for number, selection in enumerate(arguments.selections, 1):
            project.set_selections(number, {index: resolve_selection(frame, selection)})
    frame_count = project.count_frames()[1] + len(frames) * bool(outputs.video)
    with tqdm(total=frame_count, unit="frame", leave=False, disable=None) as progress:
        result = project.compute_result(progress.update)
        outputs.write_result(result, progress.update)
    return result


def _locate_interactively(
    arguments: argparse.Namespace, project: "Project", outputs: "OutputFiles"
) -> "LocateResult | None":
    import webbrowser

    from uav_follow.locate.editor import Editor
    from uav_follow.locate.server import LocateServer

    if not 0 <= arguments.port <= 65535:
        raise ParameterError(f"--port {arguments.port}; expected 0 to 65535")

    def open_page() -> None:
        print(f"select people at {server.url}, then press Save and Close there", flush=True)
        if not arguments.no_browser:
            # A text browser would block until it exits.
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()

    with contextlib.closing(Editor(project, outputs)) as editor:
        server = LocateServer(editor, arguments.port)
        server.serve_until_closed(open_page)
    return editor.saved_result
