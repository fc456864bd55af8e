"""`uav-follow bag`: convert a sequence to a rosbag2."""

import argparse
import ctypes
import logging
import signal
import sys
from pathlib import Path

from uav_follow.cli.main import parse_assignments
from uav_follow.errors import InputFileError, create_unknown_name_error

# The geolocator parameters that describe recorded footage.
_FOOTAGE_PARAMETER_NAMES = ("camera_pitch_deg", "box_kind")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SEQUENCE", help="a video, image directory or dataset sequence")
    add("--out", type=Path, required=True, metavar="BAG", help="output directory; must not exist")
    add("--storage", choices=("mcap", "sqlite3"), default="mcap", help="storage format (default: mcap)")
    add("--jpeg", action="store_true", help="store video frames as JPEG: much smaller, but lossy")
    add("--fps", help="frame rate in Hz (default: from the video or dataset, else 30)")
    add("--sequence", metavar="NAME", help="the sequence to convert, if SEQUENCE is a whole dataset")
    add("--split", help="dataset split of --sequence (default: test)")
    add("--modality", choices=("infrared", "visible"), help="Anti-UAV modality of --sequence")
    add(
        "--telemetry",
        metavar="FILE",
        help="a DJI SRT or a CSV file, or none to assume a pose (default: beside or inside the video)",
    )
    add(
        "assignments",
        nargs="*",
        metavar="NAME:=VALUE",
        help="recording conditions: height_m, camera_pitch_deg, heading_deg, horizontal_fov_deg, "
        "calibration_file, latitude_deg, longitude_deg, ground_altitude_m, box_kind; with telemetry, "
        "telemetry_offset_s, start_pitch_deg, start_heading_deg, start_height_m",
    )


def _disable_malloc_trimming() -> None:
    """Stop glibc from returning frame buffers to the kernel; the page faults double the run time."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from uav_follow.geolocation.parameters import GeolocatorParameters
    from uav_follow.sources.assumed_vehicle import AssumedVehicle, AssumedVehicleParameters
    from uav_follow.sources.bags.converter import SequenceConverter
    from uav_follow.sources.bags.layout import BagCustomData
    from uav_follow.sources.bags.reader import is_bag
    from uav_follow.sources.calibration import CameraModelProvider, IntrinsicsParameters
    from uav_follow.sources.outputs import check_absent
    from uav_follow.sources.playback import FootageParameters, get_sequence_parameters
    from uav_follow.sources.telemetry.parameters import TelemetryParameters, check_assumed_pose_names
    from uav_follow.sources.telemetry.vehicle import RecordedVehicle

    specs = AssumedVehicleParameters.get_specs() | IntrinsicsParameters.get_specs()
    specs |= {name: GeolocatorParameters.get_specs()[name] for name in _FOOTAGE_PARAMETER_NAMES}
    assignments = parse_assignments(arguments.assignments)
    for name in assignments.keys() - specs.keys() - TelemetryParameters.get_specs().keys():
        raise create_unknown_name_error("argument", name, specs | TelemetryParameters.get_specs())
    telemetry = TelemetryParameters.from_values(
        {"telemetry": arguments.telemetry or ""}
        | {name: assignments.pop(name) for name in assignments.keys() - specs.keys()}
    )
    if not arguments.sequence and is_bag(arguments.source):
        raise InputFileError(f"{arguments.source} is a bag already")
    options = {name: getattr(arguments, name) for name in FootageParameters.get_specs()}
    footage = FootageParameters.from_values({name: value for name, value in options.items() if value})
    sequence = footage.open_sequence(arguments.source, require_ground_truth=True)
    log = telemetry.open_log(sequence.frames)
    check_assumed_pose_names(assignments, log)
    values = {name: spec.default for name, spec in specs.items()} | get_sequence_parameters(sequence, log)
    values |= {name: specs[name].validate_value(name, text) for name, text in assignments.items()}
    assumed_pose = AssumedVehicleParameters.from_values(
        {name: values[name] for name in AssumedVehicleParameters.get_specs()}
    )
    intrinsics = IntrinsicsParameters.from_values(
        {name: values[name] for name in IntrinsicsParameters.get_specs()}
    )
    if values.pop("calibration_file") or log:
        # A replay then takes the intrinsics from the bag's CameraInfo.
        del values["horizontal_fov_deg"]
    check_absent(arguments.out)
    vehicle = (
        RecordedVehicle(
            sequence.frames, log, telemetry.stated_values, intrinsics, assumed_pose.ground_altitude_m
        )
        if log
        else AssumedVehicle(assumed_pose)
    )
    converter = SequenceConverter(sequence, vehicle, CameraModelProvider(intrinsics), as_jpeg=arguments.jpeg)
    _disable_malloc_trimming()
    # Raise KeyboardInterrupt on SIGTERM, so that the temporary bag is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tqdm(
        converter.read_frames(), total=len(sequence.frames) or None, unit="frame", leave=False, disable=None
    ) as frames:
        converter.write_bag(
            frames, arguments.out, BagCustomData(values, pose_is_stated=not log), arguments.storage
        )
    size_mb = sum(file.stat().st_size for file in arguments.out.iterdir()) / 1e6
    assumption = (
        f"assuming height_m={assumed_pose.height_m:g} and camera_pitch_deg={values['camera_pitch_deg']:g}"
    )
    _logger.info(
        "wrote %s: %d frames at %g Hz, %.0f MB, %s",
        *(arguments.out, converter.frame_count, sequence.frames.fps, size_mb),
        f"with the telemetry in {log.name}" if log else assumption,
    )
    return 0
