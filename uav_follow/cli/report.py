"""`uav-follow report`: write an HTML flight report, and optionally export the target's track."""

import argparse
import re
from pathlib import Path

from uav_follow.errors import InputFileError, ParameterError

_EXPORT_FORMATS = {"gpx": "GPX", "kml": "KML", "geojson": "GeoJSON", "csv": "CSV"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="BAG_OR_TRACE", help="a bag from record:=DIR, or a CSV file from --trace")
    add("--out", type=Path, metavar="FILE", help="output HTML file (default: ./NAME.html)")
    add(
        "--base-map",
        type=Path,
        metavar="FILE",
        help="a GeoTIFF, such as an orthophoto, to show under the map",
    )
    for file_format, name in _EXPORT_FORMATS.items():
        add(f"--{file_format}", type=Path, metavar="FILE", help=f"also write the target's track as {name}")


def run(arguments: argparse.Namespace) -> int:
    from uav_follow.flight_report import exports, page
    from uav_follow.flight_report.bag_reader import read_bag
    from uav_follow.flight_report.flight import compute_flight_metrics
    from uav_follow.flight_report.trace_reader import read_trace
    from uav_follow.sources.bags.reader import is_bag
    from uav_follow.sources.file_io import write_text
    from uav_follow.sources.frames import IMAGE_SUFFIXES, VIDEO_SUFFIXES
    from uav_follow.sources.outputs import check_origin, check_outputs, compute_origin

    source: Path = arguments.input
    page_path = arguments.out or Path(f"{source.resolve().stem}.html")
    export_paths = {
        file_format: path for file_format in _EXPORT_FORMATS if (path := getattr(arguments, file_format))
    }
    if (suffix := page_path.suffix.lower().lstrip(".")) in _EXPORT_FORMATS:
        raise ParameterError(
            f"--out is the HTML page; for {_EXPORT_FORMATS[suffix]}, use --{suffix} {page_path}"
        )
    if source.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES:
        raise InputFileError(
            f"{source}: footage has no flight data; record a bag with `run replay source:=PATH record:=DIR`"
        )
    if source.is_dir() and not is_bag(source):
        raise InputFileError(f"{source}: the directory contains no bag")
    inputs = [source, arguments.base_map] if arguments.base_map else [source]
    check_outputs({f"--{name}": path for name, path in {"out": page_path, **export_paths}.items()}, inputs)
    origin = compute_origin(source)
    if not arguments.out and page_path.is_file():
        match = re.search(rb"<!-- origin (\w+) -->", page_path.read_bytes())
        check_origin(page_path, match[1].decode() if match else None, origin)
    flight = read_bag(source) if is_bag(source) else read_trace(source)
    if export_paths and not flight.observations:
        raise InputFileError(
            f"{source}: no target position was estimated, so there is no track; omit --{min(export_paths)}"
        )
    if export_paths.keys() - {"csv"} and not exports.filter_georeferenced(flight.observations):
        raise InputFileError(
            f"{source}: the vehicle had no GPS position; only --csv supports a track in local coordinates. "
            "For footage, replay it with latitude_deg and longitude_deg"
        )
    metrics = compute_flight_metrics(flight)
    write_text(
        page_path, f"{page.render_page(flight, metrics, arguments.base_map)}\n<!-- origin {origin} -->\n"
    )
    metadata = exports.TrackMetadata(notice=flight.pose_source.notice)
    for file_format, path in export_paths.items():
        write_text(path, exports.FORMATTERS[file_format](flight.observations, metadata))
    path_lines = [
        f"{f'{file_format}:':17}{path}" for file_format, path in {"page": page_path, **export_paths}.items()
    ]
    print("\n".join(metrics.format_lines() + path_lines))
    return 0
