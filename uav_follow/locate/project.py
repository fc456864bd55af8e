"""The selections in one recording, and the work that turns them into tracks."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from uav_follow.detection.point_selection import estimate_box_at_point
from uav_follow.detection.selection import NoPersonError, select_at_point
from uav_follow.errors import InputFileError, MessageError, ParameterError
from uav_follow.flight_report.flight import TargetObservation
from uav_follow.geometry.box import Box
from uav_follow.locate.ground_track import GroundTrack, locate_track
from uav_follow.locate.image_track import ImageTrack, Selections, merge_passes, plan_passes
from uav_follow.locate.tracking_pass import PassStart, TrackingPass
from uav_follow.messages.picture import Frame
from uav_follow.sources.frames import CorruptFrame
from uav_follow.sources.telemetry.camera_path import CameraPath
from uav_follow.sources.telemetry.log import has_values
from uav_follow.sources.telemetry.measurements import StatedValues
from uav_follow.sources.telemetry.recording import Recording, describe_unknown_quantities
from uav_follow.tracking.interface import validate_selection
from uav_follow.vision.frame_buffer import FrameBuffer

_STATED_LIMITS = {"pitch": (-120.0, 120.0), "heading": (-360.0, 360.0), "height": (1.0, 5000.0)}
_MIN_EXTENT_M = 2.0
_OPTION_NAMES = {name: f"--{name}" for name in _STATED_LIMITS}


@dataclass(frozen=True)
class LocateResult:
    """The tracks of all people, by their numbers."""

    recording: Recording
    path: CameraPath
    selections: dict[int, Selections]
    image_tracks: dict[int, ImageTrack]
    ground_tracks: dict[int, GroundTrack]

    @property
    def observations(self) -> list[TargetObservation]:
        return [each for track in self.ground_tracks.values() for each in track.observations.values()]

    def describe_failure(self, person_number: int) -> str:
        """Return the most frequent reason why a box of that person has no position."""
        counts: Counter[tuple[str, ...]] = self.ground_tracks[person_number].failure_counts
        if counts and (names := counts.most_common(1)[0][0]):
            return describe_unknown_quantities(self.recording.log, names, _OPTION_NAMES)
        return "the person is too near the horizon, or not below the camera"


def validate_stated_values(
    time_s: float, pitch_deg: float | None, heading_deg: float | None, height_m: float | None
) -> StatedValues:
    """Return the user's values. The pitch may have either sign, because DJI displays down as negative."""
    for (name, (low, high)), value in zip(
        _STATED_LIMITS.items(), (pitch_deg, heading_deg, height_m), strict=True
    ):
        if value is not None and not low <= value <= high:
            raise ParameterError(f"{name}={value:g}; expected {low:g} to {high:g}")
    return StatedValues(time_s, pitch_deg and abs(pitch_deg), heading_deg, height_m)


def resolve_selection(frame: Frame, selection: Box | tuple[float, float], tolerance_px: float = 0.0) -> Box:
    """Return the valid box for a box or a point in `frame`, or raise MessageError."""
    if isinstance(frame, CorruptFrame):
        raise MessageError(f"the frame at {frame.stamp_s:.2f} s is corrupt; select in another")
    if not isinstance(selection, Box):
        frame_buffer = FrameBuffer()
        frame_buffer.add_frame(frame, 0.0)
        x_px, y_px = selection
        try:
            selection = select_at_point(frame_buffer, x_px, y_px, None, (), tolerance_px)
        except NoPersonError:
            # The user may see a person whom the detector misses, such as one who is lying down.
            selection = estimate_box_at_point(frame_buffer, x_px, y_px, None, ())
    return validate_selection(frame.image, selection)


class Project:
    """One thread may edit the selections and read the tracks while another runs `compute_result`."""

    def __init__(self, recording: Recording, stated: StatedValues, tracker_name: str) -> None:
        self.recording, self.stated, self._tracker_name = recording, stated, tracker_name
        # Both are replaced on every edit, and never modified.
        self.selections: dict[int, Selections] = {}
        self._passes: dict[PassStart, TrackingPass] = {}
        self._path: tuple[StatedValues, CameraPath] | None = None

    def set_selections(self, person_number: int, selections: Selections) -> None:
        """Replace a person's selections. Without any box, the person is removed."""
        people = {**self.selections, person_number: selections}
        people = {number: each for number, each in sorted(people.items()) if any(each.values())}
        passes: dict[PassStart, TrackingPass] = {}
        for each in people.values():
            for start, stop_index in plan_passes(each, len(self.recording.frames)):
                existing = passes.get(start) or self._passes.get(start)
                is_reusable = existing and existing.has_range(stop_index)
                passes[start] = (
                    existing if existing and is_reusable else TrackingPass(self.recording, start, stop_index)
                )
        self._passes, self.selections = passes, people

    def check_hover(self) -> None:
        """Raise InputFileError, without decoding, if the heading is missing and the drone never moves."""
        log, stated = self.recording.log, self.stated
        is_known = {
            "pitch": has_values(log.pitch_deg) or stated.pitch_deg is not None,
            "heading": has_values(log.heading_deg) or stated.heading_deg is not None,
            "height": log.is_height_relative or stated.height_m is not None,
        }
        extent_m = max(np.nanmax(axis) - np.nanmin(axis) for axis in log.positions_m)
        if extent_m < _MIN_EXTENT_M and not is_known["heading"]:
            names = [name for name, value in is_known.items() if not value]
            raise InputFileError(describe_unknown_quantities(log, names, _OPTION_NAMES))

    def count_frames(self) -> tuple[int, int]:
        """Return the number of frames that the passes have tracked, and their total."""
        passes = self._passes.values()
        return sum(len(each.boxes) for each in passes), sum(len(each.indices) for each in passes)

    def merge_tracks(self, selections: dict[int, Selections]) -> dict[int, ImageTrack]:
        samples = self.recording.sample_indices
        return {number: merge_passes(each, self._passes, samples) for number, each in selections.items()}

    def compute_result(self, on_frame: Callable[[], object]) -> LocateResult:
        """Run the pending passes, and locate everyone. `on_frame` may raise an exception to cancel."""
        selections = self._run_passes(on_frame)
        image_tracks, stated = self.merge_tracks(selections), self.stated
        if self._path is None or self._path[0] != stated:
            self.recording.measure_missing_flow(on_frame)
            self._path = stated, self.recording.estimate_path(stated)
        path = self._path[1]
        ground_tracks = {
            number: locate_track(self.recording, path, track, number)
            for number, track in image_tracks.items()
        }
        return LocateResult(self.recording, path, selections, image_tracks, ground_tracks)

    def _run_passes(self, on_frame: Callable[[], object]) -> dict[int, Selections]:
        """Track until no pass is pending, and return the selections for which that holds."""
        while True:
            selections = self.selections
            pending = next((each for each in self._passes.values() if not each.is_complete), None)
            if pending is None:
                return selections
            for _ in pending.track_frames(self._tracker_name):
                on_frame()
                if pending not in self._passes.values():
                    break
