"""The geolocator's estimates of the target's position, and the transforms that it uses."""

import enum
import math
from dataclasses import dataclass, field

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel, scale_focal_length
from uav_follow.geometry.planar import SIGMAS_95, compute_major_sigma
from uav_follow.geometry.pose import Pose
from uav_follow.messages.picture import TrackState
from uav_follow.messages.reasons import Reason

# The calibration changes the focal length by at most this factor.
MAX_FOCAL_SCALE = 4.0


class CameraCoupling(str, enum.Enum):
    """Which rotations of the vehicle the camera follows: all, only yaw, or none."""

    BODY = "body"
    HEADING = "heading"
    NORTH = "north"


class PoseSource(str, enum.Enum):
    """The origin of the vehicle's pose. Only MEASURED gives a real position."""

    MEASURED = "measured"
    ASSUMED = "assumed"
    SIMULATED = "simulated"

    @property
    def notice(self) -> str:
        """The text that marks every display and export of the position; empty for MEASURED."""
        return _POSE_NOTICES[self]


_POSE_NOTICES = {
    PoseSource.MEASURED: "",
    PoseSource.ASSUMED: "Assumed pose: the camera's pose was not measured, so the position error is unknown.",
    PoseSource.SIMULATED: "Simulated flight: these are not real positions.",
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """The in-flight calibration, as applied to one estimate. Horizontal vectors are east + north * 1j."""

    # The true focal length divided by the configured one.
    focal_scale: float = 1.0
    # The exposure time minus the stamp, beyond `camera_time_offset_s`.
    time_offset_s: float = 0.0
    # 2 x 2: the part of the horizontal position covariance that covers errors of the camera's set-up and of
    # the ground height that have been neither observed nor excluded.
    unobserved_covariance: Array = field(default_factory=lambda: np.zeros((2, 2)))
    # By how much the corrections increase the horizontal range to the target; never negative.
    range_increase_m: float = 0.0
    # The sum of the position steps that revised camera corrections have caused.
    revision: complex = 0j
    # The corrected values of the parameters that are wrong; empty if none is known to be.
    warning: str = ""
    # All observed parameters with their remaining errors, as `name: value` pairs.
    parameter_values: str = ""
    # The true minus the configured or reported angles of the camera: positive down, and to the left.
    pitch_error_rad: float = 0.0
    yaw_error_rad: float = 0.0

    def correct_camera(self, camera: CameraModel) -> CameraModel:
        """Return the configured `camera` with the focal length that the estimate's `camera_pose` assumes."""
        return scale_focal_length(camera, self.focal_scale)


@dataclass(frozen=True, eq=False)
class Transform:
    """One entry of /tf or /tf_static."""

    stamp_s: float
    parent: str
    child: str
    pose: Pose
    is_static: bool = False


@dataclass(frozen=True, eq=False)
class TargetEstimate:
    """The target's state in `map` (ENU) at one frame. Position and velocity are undefined unless `valid`."""

    stamp_s: float
    selection: int
    track_state: TrackState
    confidence: float
    valid: bool
    # Why the controller must not use this estimate, or None.
    problem: Reason | None
    # The ground point under the target's feet in meters, and its velocity in m/s.
    position_enu: Array
    velocity_enu: Array
    # 6 x 6, position then velocity, including slowly varying biases.
    covariance: Array
    # Time since a box was last fused.
    unseen_s: float
    person_height_m: float
    # The longer side of the last box.
    box_size_px: float
    # camera_optical_frame in map, at the stamp. Not finite when it is unknown, and `problem` says why.
    camera_pose: Pose
    camera_coupling: CameraCoupling
    # The 99% upper bound on the z of the target's ground; NaN unless `valid`. The distribution is skewed: a
    # child on higher ground resembles an adult on level ground, so ground clearance uses this bound and not
    # the covariance.
    highest_ground_m: float = math.nan
    # base_link in map, at the same time as `camera_pose`.
    vehicle_pose: Pose | None = None
    # The z that depth is fitted to, also when not `valid`: the target's ground as estimated without depth, or
    # else home's. NaN when unknown.
    level_ground_m: float = math.nan
    pose_source: PoseSource = PoseSource.MEASURED
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def has_measurement(self) -> bool:
        """Whether a box from this frame was fused, so that the estimate is not a prediction."""
        return self.valid and self.track_state is TrackState.TRACKING and self.unseen_s <= 0


@dataclass(frozen=True, eq=False)
class TargetFix:
    """The target on WGS 84, with its height above the ellipsoid, as sensor_msgs/NavSatFix defines it."""

    stamp_s: float
    latitude_deg: float
    longitude_deg: float
    ellipsoid_height_m: float
    # 3 x 3, in square meters, including the vehicle's GPS error.
    covariance_enu: Array

    @property
    def radius_m(self) -> float:
        """The radius of the 95% confidence circle."""
        return SIGMAS_95 * compute_major_sigma(self.covariance_enu)
