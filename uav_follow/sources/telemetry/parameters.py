"""The parameters that select a video's telemetry and complete it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from uav_follow.errors import InputFileError, ParameterError
from uav_follow.parameters import Parameters, parameter
from uav_follow.sources.file_io import normalize_name, read_text
from uav_follow.sources.frames import VIDEO_SUFFIXES, FrameSource
from uav_follow.sources.telemetry.csv_log import read_csv_log
from uav_follow.sources.telemetry.dji_srt import parse_cues, parse_srt
from uav_follow.sources.telemetry.log import TelemetryLog
from uav_follow.sources.telemetry.measurements import StatedValues
from uav_follow.sources.video.subtitles import read_subtitle_cues

NO_TELEMETRY = "none"
_ASSUMED_POSE_NAMES = ("height_m", "heading_deg", "camera_pitch_deg", "latitude_deg", "longitude_deg")
# A log may end this long after its video without a sign of trimming.
_DURATION_TOLERANCE_S = 2.0

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TelemetryParameters(Parameters):
    telemetry: str = parameter(
        "",
        "The footage's telemetry: a DJI SRT file, a CSV file, or a video with a subtitle track. Empty finds "
        "it beside or inside the video, and `none` assumes a hovering camera.",
    )
    telemetry_offset_s: float = parameter(
        0.0,
        "The telemetry's time at the first frame, for a trimmed video. An error displaces every position by "
        "the distance flown in it.",
        unit="s",
        limits=(-1e6, 1e6),
    )
    start_pitch_deg: float = parameter(
        -1.0,
        "The pitch below the horizon at the first frame, in place of the telemetry's; -1 is unknown.",
        unit="deg",
        limits=(-1.0, 120.0),
    )
    start_heading_deg: float = parameter(
        -1.0, "The camera's compass heading, likewise; -1 is unknown.", unit="deg", limits=(-1.0, 360.0)
    )
    start_height_m: float = parameter(
        0.0, "The camera's height above the ground, likewise; 0 is unknown.", unit="m", limits=(0.0, 5000.0)
    )

    @property
    def stated_values(self) -> StatedValues:
        return StatedValues(
            pitch_deg=self.start_pitch_deg if self.start_pitch_deg >= 0 else None,
            heading_deg=self.start_heading_deg if self.start_heading_deg >= 0 else None,
            height_m=self.start_height_m or None,
        )

    def open_log(self, frames: FrameSource, *, is_aligned: bool = False) -> TelemetryLog | None:
        """Return the telemetry of `frames` on their clock, or None. `is_aligned` confirms an offset of 0."""
        if self.telemetry == NO_TELEMETRY:
            return None
        if self.telemetry:
            path = Path(self.telemetry).expanduser()
            if not (log := _read_log(path, frames)):
                raise InputFileError(f"{path}: no subtitle has a GPS position in a known DJI layout")
        elif not (log := _find_log(frames)):
            return None
        # A CSV's times are the video's by definition.
        is_aligned |= bool(self.telemetry_offset_s) or log.name.lower().endswith(".csv")
        log = log.shift_clock(self.telemetry_offset_s)
        return _check_time_span(log, float(frames.stamps_s[-1]), is_aligned=is_aligned)


def check_assumed_pose_names(names: Iterable[str], log: TelemetryLog | None) -> None:
    """Raise ParameterError if `names` has a parameter of the assumed pose, which `log` would override."""
    if log and (ignored := [name for name in names if name in _ASSUMED_POSE_NAMES]):
        raise ParameterError(
            f"{ignored[0]} has no effect with the telemetry in {log.name}; set telemetry:=none, "
            "or start_pitch_deg, start_heading_deg and start_height_m"
        )


def _find_log(frames: FrameSource) -> TelemetryLog | None:
    """Return the log in an SRT file that has the video's name, or else in its subtitle track."""
    video = frames.path
    if not video.is_file():
        return None
    srt_name = normalize_name(f"{video.stem}.srt")
    siblings = sorted(path for path in video.parent.iterdir() if normalize_name(path.name) == srt_name)
    return next(filter(None, (_read_log(path, frames) for path in (*siblings, video))), None)


def _read_log(path: Path, frames: FrameSource) -> TelemetryLog | None:
    """Return the log in a file of any format, or None for subtitles without telemetry."""
    if path.suffix.lower() == ".srt":
        return parse_srt(str(path), read_text(path))
    if path.suffix.lower() in VIDEO_SUFFIXES or path == frames.path:
        cues = read_subtitle_cues(path)
        return parse_cues(
            str(path), ((number, cue.start_s, f"{cue.text}\n") for number, cue in enumerate(cues, 1))
        )
    width, height = frames.image_size
    return read_csv_log(path, width / max(width, height))


def _check_time_span(log: TelemetryLog, duration_s: float, *, is_aligned: bool) -> TelemetryLog:
    """Return `log`, with the uncertainty of its start if it is longer than the video and not aligned."""
    start_s, end_s = log.time_s[0], log.time_s[-1]
    text = f"{log.name} spans {start_s:.1f} to {end_s:.1f} s, and the video 0 to {duration_s:.1f} s"
    if start_s > duration_s + log.period_s or end_s < -log.period_s:
        raise InputFileError(f"{text}; expected them to overlap")
    if is_aligned or end_s - duration_s < _DURATION_TOLERANCE_S:
        return log
    _logger.warning("%s. Until the telemetry's offset is given, radii allow for a trimmed start", text)
    return replace(log, max_trim_s=float(end_s - duration_s))
