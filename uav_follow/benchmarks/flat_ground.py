"""The flat-ground geolocation baseline: box center, latest vehicle pose, and level ground at home height."""

from dataclasses import replace

from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.stage import Geolocator
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages.estimate import TargetEstimate, Transform
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.vehicle import VehiclePose
from uav_follow.sim.closed_loop import ClosedLoopFlight


def intersect_flat_ground(
    camera: CameraModel, camera_pose: Pose, box: Box, ground_z_m: float
) -> Array | None:
    """Return the ENU intersection of the ray through the center of `box` with z = `ground_z_m`, if any."""
    direction = camera_pose.rotation @ camera.unproject_directions(box.center)[0]
    height_m = camera_pose.position[2] - ground_z_m
    if not (direction[2] < 0 < height_m):
        return None
    return camera_pose.position + direction * (height_m / -direction[2])


class FlatGroundBaseline:
    """Locates boxes from the messages of a closed loop, without latency compensation or filtering.

    A geolocator that never has a target supplies the camera pose and home height, so that the baseline
    uses the same mount model as the product.
    """

    def __init__(self, parameters: GeolocatorParameters) -> None:
        self._geolocator = Geolocator(replace(parameters, max_wait_s=0.0, camera_time_offset_s=0.0))
        self._camera: CameraModel | None = None
        self._pose_stamp_s: float | None = None

    def handle_message(self, message: object, now_s: float) -> None:
        if isinstance(message, CameraModel):
            self._camera = message
        elif isinstance(message, VehiclePose):
            self._pose_stamp_s = message.stamp_s
        if isinstance(message, Geolocator.INPUTS) and not isinstance(message, TargetBox | Transform):
            self._geolocator.handle_message(message, now_s)  # type: ignore[arg-type, unused-ignore]

    def locate_box(self, message: TargetBox, now_s: float) -> Array | None:
        """Return the ENU position of `message.box` as seen from the latest pose, or None."""
        if message.box is None or self._camera is None or self._pose_stamp_s is None:
            return None
        query = replace(message, stamp_s=self._pose_stamp_s, box=None, state=TrackState.IDLE)
        for output in self._geolocator.handle_message(query, now_s):
            if isinstance(output, TargetEstimate):
                camera_pose, ground_z_m = output.camera_pose, output.level_ground_m
                return intersect_flat_ground(self._camera, camera_pose, message.box, ground_z_m)
        return None


def record_flat_ground_positions(flight: ClosedLoopFlight) -> dict[float, Array]:
    """Return a dictionary that fills, as `flight` runs, with the baseline's ENU position by frame stamp."""
    baseline, positions = FlatGroundBaseline(flight.parameters.geolocator), {}

    def handle_message(message: object) -> None:
        baseline.handle_message(message, flight.now_s)
        if isinstance(message, TargetBox):
            position_enu = baseline.locate_box(message, flight.now_s)
            if position_enu is not None:
                positions[message.stamp_s] = position_enu

    flight.observers.append(handle_message)
    return positions
