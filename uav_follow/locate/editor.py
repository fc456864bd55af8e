"""The state behind the `locate` page: it applies edits, and recomputes the tracks on a worker thread."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

from uav_follow.errors import InputError, ParameterError
from uav_follow.flight_report.flight import split_segments
from uav_follow.geometry.box import Box
from uav_follow.locate.ground_track import GroundTrack
from uav_follow.locate.image_track import ImageTrack
from uav_follow.locate.outputs import OutputFiles
from uav_follow.locate.project import LocateResult, Project
from uav_follow.sources.telemetry.measurements import StatedValues
from uav_follow.sources.telemetry.vehicle import get_pose_source

MAX_PEOPLE = 20
_MAX_MAP_POINTS = 500


class Editor:
    """All methods are called from one thread. Tracking and saving run in order on the worker."""

    def __init__(self, project: Project, outputs: OutputFiles) -> None:
        self.project, self.outputs = project, outputs
        self.result: LocateResult | None = None
        self.saved_result: LocateResult | None = None
        self._worker = ThreadPoolExecutor(1, "locate")
        self._job: Future[None] | None = None
        self._is_closing = threading.Event()
        self._error = ""
        self._is_saving, self._written_frame_count = False, 0
        self._image_tracks: tuple[object, dict[int, ImageTrack]] = None, {}

    def close(self) -> None:
        self._is_closing.set()
        self._worker.shutdown(cancel_futures=True)

    def set_selection(self, person_number: int, frame_index: int, box: Box | None) -> None:
        """Set a person's box in one frame, or with None stop their track there."""
        if not 1 <= person_number <= MAX_PEOPLE:
            raise ParameterError(f"person={person_number}; expected 1 to {MAX_PEOPLE}")
        self._check_not_saving()
        selections = self.project.selections.get(person_number, {})
        self.project.set_selections(person_number, {**selections, frame_index: box})
        self._submit_job(self._update_result)

    def remove_selections(self, person_number: int, frame_index: int | None) -> None:
        """Remove a person's selection in one frame, or with None all of them."""
        self._check_not_saving()
        selections = self.project.selections.get(person_number, {}).items()
        kept = {index: box for index, box in selections if frame_index not in (index, None)}
        self.project.set_selections(person_number, kept)
        self._submit_job(self._update_result)

    def set_stated_values(self, stated: StatedValues) -> None:
        self._check_not_saving()
        self.project.stated = stated
        self._submit_job(self._update_result)

    def save_outputs(self) -> None:
        """Write the files, once the pending tracking is complete."""
        self._check_not_saving()
        if not self.project.selections:
            raise ParameterError("nobody is selected")
        self._is_saving, self._written_frame_count = True, 0
        self._submit_job(self._write_outputs)

    def get_boxes(self, frame_index: int) -> dict[int, Box | None]:
        """Return each person's box in a frame."""
        stamps_s = self.project.recording.stamps_s
        return {
            number: track.interpolate_box(frame_index, stamps_s)
            for number, track in self._get_image_tracks().items()
        }

    def describe_state(self) -> dict[str, Any]:
        """Return the page's state as JSON values. An unexpected failure of the worker is raised here."""
        recording, is_busy = self.project.recording, bool(self._job and not self._job.done())
        if self._job and not is_busy:
            self._job.result()
        done_count, total_count = self.project.count_frames()
        if self._is_saving and done_count == total_count:
            done_count, total_count = self._written_frame_count, len(recording.frames)
        latest = self.result
        result = None if is_busy and not self._is_saving else latest
        return {
            "name": recording.frames.path.name,
            "notice": get_pose_source(recording.log).notice,
            "size": recording.image_size,
            "start_s": self.project.stated.time_s,
            "duration_s": float(recording.stamps_s[-1]),
            "files": [str(path) for path in self.outputs.paths],
            "activity": "saving" if self._is_saving else "tracking" if is_busy else "idle",
            "progress": done_count / max(total_count, 1),
            "error": self._error,
            "is_saved": result is not None and result is self.saved_result,
            "people": [self._describe_person(number, result) for number in self.project.selections],
            "vehicle_path": _decimate_points(latest.path.states[:, :2].tolist()) if latest else [],
        }

    def _describe_person(self, number: int, result: LocateResult | None) -> dict[str, Any]:
        stamps_s = self.project.recording.stamps_s
        track = result.ground_tracks.get(number, GroundTrack()) if result else GroundTrack()
        segments, last = split_segments(list(track.observations.values())), track.last_observation
        return {
            "number": number,
            "selections": [
                {"index": index, "time_s": float(stamps_s[index]), "has_box": box is not None}
                for index, box in sorted(self.project.selections[number].items())
            ],
            "spans_s": [
                stamps_s[list(span)].tolist() for span in self._get_image_tracks()[number].find_spans()
            ],
            "segments": [_decimate_points([point[1:3] for point in segment]) for segment in segments],
            "last": last
            and {
                "position": last[1:3],
                **{
                    name: getattr(last, name)
                    for name in ("time_s", "latitude_deg", "longitude_deg", "radius_m")
                },
            },
            "problem": result.describe_failure(number) if result and track.has_many_failures else "",
        }

    def _get_image_tracks(self) -> dict[int, ImageTrack]:
        key = self.project.selections, self.project.count_frames()
        if key != self._image_tracks[0]:
            self._image_tracks = key, self.project.merge_tracks(key[0])
        return self._image_tracks[1]

    def _check_not_saving(self) -> None:
        if self._is_saving:
            raise ParameterError("the files are being written")

    def _submit_job(self, function: Callable[[], None]) -> None:
        def run_job() -> None:
            self._error = ""
            try:
                function()
            except (InputError, OSError) as error:
                self._error = str(error)

        self._job = self._worker.submit(run_job)

    def _check_not_closing(self) -> None:
        if self._is_closing.is_set():
            raise CancelledError

    def _update_result(self) -> None:
        self.result = None
        if self.project.selections:
            self.result = self.project.compute_result(self._check_not_closing)

    def _write_outputs(self) -> None:
        def count_frame() -> None:
            self._check_not_closing()
            self._written_frame_count += 1

        try:
            self.result = result = self.result or self.project.compute_result(self._check_not_closing)
            self.outputs.write_result(result, count_frame)
            self.saved_result = result
        finally:
            self._is_saving = False


def _decimate_points(points: list[Any]) -> list[list[float]]:
    kept = [*points[:: len(points) // _MAX_MAP_POINTS + 1], *points[-1:]]
    return [[round(value, 2) for value in point] for point in kept]
