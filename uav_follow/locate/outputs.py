"""The files that `locate` writes, and its summary."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from uav_follow.errors import InputError, ParameterError
from uav_follow.flight_report import exports
from uav_follow.locate.annotated_video import write_annotated_video
from uav_follow.locate.project import LocateResult
from uav_follow.locate.team_page import render_team_page
from uav_follow.sources.file_io import write_text
from uav_follow.sources.outputs import check_outputs
from uav_follow.sources.telemetry.vehicle import get_pose_source
from uav_follow.sources.video.writer import VideoWriter

_CSV_COLUMNS = (
    *("time_s", "latitude_deg", "longitude_deg", "radius_m"),
    *("person", "segment", "time_local", "time_utc"),
)


class NoPositionError(InputError):
    """None of the selected people has a position."""


@dataclass(frozen=True)
class OutputFiles:
    tracks: tuple[Path, ...]
    video: Path | None = None
    page: Path | None = None
    # The GeoTIFF under the maps.
    base_map: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (*self.tracks, self.page, self.video) if path]

    def validate_paths(self, inputs: Iterable[Path]) -> None:
        """Raise an InputError unless each file has a known format, can be written, and is not an input."""
        for path in self.tracks:
            if _get_format(path) not in exports.FORMATTERS:
                suffixes = ", ".join(f".{name}" for name in exports.FORMATTERS)
                raise ParameterError(
                    f"--out {path} must end in one of {suffixes}; see also --page and --video"
                )
        if self.video:
            # The constructor checks the file name, and writes nothing.
            VideoWriter(self.video, 1.0)
        tracks = {"--out" + f" #{number}" * (number > 1): path for number, path in enumerate(self.tracks, 1)}
        check_outputs({**tracks, "--video": self.video, "--page": self.page}, inputs)

    def write_result(self, result: LocateResult, on_frame: Callable[[], object]) -> None:
        """Write every file, or raise NoPositionError. `on_frame` is called for each frame of the video."""
        if not (observations := result.observations):
            raise NoPositionError(f"no position: {result.describe_failure(min(result.ground_tracks))}")
        log = result.recording.log
        metadata = exports.TrackMetadata(
            get_pose_source(log).notice,
            log.local_start,
            has_person_numbers=True,
        )
        for path in self.tracks:
            options = {"columns": _CSV_COLUMNS} if _get_format(path) == "csv" else {}
            write_text(path, exports.FORMATTERS[_get_format(path)](observations, metadata, **options))
        if self.page:
            write_text(self.page, render_team_page(result, metadata, self.base_map))
        if self.video:
            write_annotated_video(result, self.video, on_frame)


def _get_format(path: Path) -> str:
    return path.suffix.lower().lstrip(".")


def format_summary(result: LocateResult) -> list[str]:
    """Return the last position of each person, or why there is none."""
    lines = [notice] if (notice := get_pose_source(result.recording.log).notice) else []
    for number, track in result.ground_tracks.items():
        if not (last := track.last_observation):
            lines.append(f"person {number}: no position: {result.describe_failure(number)}")
            continue
        lines.append(
            f"person {number}: last seen at {last.time_s:.1f} s, "
            f"at {last.latitude_deg:.6f}, {last.longitude_deg:.6f}, within {last.radius_m:.1f} m (95%)"
        )
        if track.has_many_failures:
            failure_count = track.failure_counts.total()
            box_count = failure_count + len(track.observations)
            lines.append(
                f"  {failure_count} of {box_count} boxes have no position: {result.describe_failure(number)}"
            )
    return lines
