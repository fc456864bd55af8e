"""A person's positions on the ground, from their boxes and the camera's path, through the geolocator."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from uav_follow.flight_report.flight import TargetObservation
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.stage import Geolocator
from uav_follow.geometry.planar import SIGMAS_95, compute_major_sigma
from uav_follow.locate.image_track import ImageTrack
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.vehicle import Home
from uav_follow.sources.telemetry.camera_path import CameraPath, GroundPoint
from uav_follow.sources.telemetry.recording import Recording
from uav_follow.sources.telemetry.vehicle import create_pose_messages

# The camera path is calibrated already. Its remaining error is added to the geolocator's covariance, whose
# own attitude errors cover what the path's model omits, such as lens distortion.
_PARAMETERS = GeolocatorParameters(
    mount="gimbal",
    max_mount_error_deg=0.0,
    max_time_offset_error_s=0.0,
    attitude_error_deg=0.5,
    heading_error_deg=0.7,
    max_error_m=40.0,
    broadcast_tf=False,
)
_GROUND_OFFSET_LIMITS_M, _MAX_FOV_ERROR = (1.0, 1000.0), 0.5
# After a longer gap the person may be on other ground, so the geolocator restarts from the path's plane.
_MAX_GAP_S = 3.0
_POSE_PERIOD_S = 0.1
# More boxes without a position, relative to those with one, are reported.
_MAX_FAILURE_RATIO = 0.1


@dataclass
class GroundTrack:
    # By frame index, in ascending order.
    observations: dict[int, TargetObservation] = field(default_factory=dict)
    # The number of boxes without a position, by the camera's unknown quantities. None are unknown for a box
    # that is too near the horizon.
    failure_counts: Counter[tuple[str, ...]] = field(default_factory=Counter)

    @property
    def has_many_failures(self) -> bool:
        return self.failure_counts.total() > _MAX_FAILURE_RATIO * len(self.observations)

    @property
    def last_observation(self) -> TargetObservation | None:
        return next(reversed(self.observations.values()), None)


class _SegmentLocator:
    """Feeds one geolocator with consecutive boxes."""

    def __init__(self, path: CameraPath, ground: GroundPoint, stamp_s: float) -> None:
        low_m, high_m = _GROUND_OFFSET_LIMITS_M
        offset_m = min(max(2 * ground.height_error_m, low_m), high_m)
        fov_error = min(2 * path.focal_error, _MAX_FOV_ERROR)
        self._geolocator = Geolocator(
            replace(_PARAMETERS, max_ground_offset_m=offset_m, max_fov_error=fov_error)
        )
        self._path, self._camera = path, path.get_camera(stamp_s)
        self._camera_changed_s = -math.inf
        self.stamp_s = stamp_s
        self._send_messages(
            [Home(ground.position_enu, *path.origin.to_geodetic(ground.position_enu))], stamp_s
        )

    def estimate_target(self, message: TargetBox) -> TargetEstimate | None:
        """Return the estimate that has fused `message`, or None if the geolocator rejects it."""
        stamp_s = message.stamp_s
        # The geolocator resets at a gap between poses.
        while (time_s := self.stamp_s + _POSE_PERIOD_S) < stamp_s - _POSE_PERIOD_S / 2:
            self._send_messages(create_pose_messages(self._path, time_s, time_s), time_s)
        if (camera := self._path.get_camera(stamp_s)) != self._camera:
            self._camera, self._camera_changed_s = camera, stamp_s
        if message.ground_motion and message.ground_motion.earlier_stamp_s < self._camera_changed_s:
            message = replace(message, ground_motion=None)
        outputs = self._send_messages(
            [camera, *create_pose_messages(self._path, stamp_s, stamp_s), message], stamp_s
        )
        estimates = (output for output in outputs if isinstance(output, TargetEstimate))
        return next((each for each in estimates if each.has_measurement and each.stamp_s == stamp_s), None)

    def _send_messages(self, messages: list[Any], now_s: float) -> list[object]:
        self.stamp_s = now_s
        return [output for message in messages for output in self._geolocator.handle_message(message, now_s)]


def locate_track(
    recording: Recording, path: CameraPath, track: ImageTrack, person_number: int
) -> GroundTrack:
    result, locator = GroundTrack(), None
    for index, message in _create_box_messages(recording, track):
        assert message.box
        stamp_s = message.stamp_s
        unknown_names = path.find_unknown_quantities(stamp_s)
        ground = None if unknown_names else path.intersect_ground(stamp_s, message.box.center)
        if ground and (locator is None or stamp_s - locator.stamp_s > _MAX_GAP_S):
            locator = _SegmentLocator(path, ground, stamp_s)
        if not (ground and locator and (estimate := locator.estimate_target(message))):
            result.failure_counts[tuple(unknown_names)] += 1
            continue
        east_m, north_m, _ = estimate.position_enu.tolist()
        latitude_deg, longitude_deg, _ = path.origin.to_geodetic(estimate.position_enu)
        radius_m = SIGMAS_95 * compute_major_sigma(estimate.covariance[:2, :2] + ground.covariance)
        result.observations[index] = TargetObservation(
            *(stamp_s, east_m, north_m, person_number, latitude_deg, longitude_deg),
            radius_m=radius_m,
            unix_s=recording.log.start_unix_s + stamp_s,
        )
    return result


def _create_box_messages(recording: Recording, track: ImageTrack) -> Iterator[tuple[int, TargetBox]]:
    for index, box in track.boxes.items():
        if box:
            stamp_s, motion = float(recording.stamps_s[index]), track.ground_motions.get(index)
            yield index, TargetBox(stamp_s, box, 1.0, TrackState.TRACKING, 1, *recording.image_size, motion)
