"""The camera's footprint: the ground positions at which the target is inside the image margins.

Each margin is a plane through the camera. Its intersections with the heights of the target's feet and head
bound a half-plane on the ground, so testing a position against four half-planes is equivalent to projecting
the target into the image.
"""

import cmath
import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from uav_follow.control.parameters import ControllerParameters
from uav_follow.geometry.arrays import Array, clamp
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.planar import dot, normalize_vector
from uav_follow.geometry.pose import Pose
from uav_follow.messages.estimate import CameraCoupling, TargetEstimate

MIN_NADIR_PITCH_RAD = math.radians(80.0)
# A body-fixed camera tilts by about this much with gusts, drag and moderate acceleration.
_BODY_TILT_MARGIN_RAD = math.radians(4.0)
# In forward flight it also tilts down by up to this much for each m/s, through drag and acceleration.
_TILT_RAD_PER_MPS = math.radians(3.5)
_MIN_HEIGHT_M = 1.0
_MAX_RANGE_M = 300.0
_STANDOFF_MARGIN_M = 1.5
_PROJECTION_ITERATION_COUNT = 4
_SIZE_TIME_CONSTANT_S = 1.5
# Within this ratio of range to camera height, the target's size in the image is within 4% of its maximum.
_MIN_RANGE_TO_HEIGHT_RATIO = 1.3


class HalfPlane(NamedTuple):
    """A position is `dot(inward_normal, position) + offset_m` meters inside this half-plane."""

    inward_normal: complex
    offset_m: float


@dataclass(frozen=True)
class Footprint:
    """The allowed target positions, relative to the vehicle.

    The real axis is the vehicle's heading if `is_heading_coupled`, and east otherwise.
    """

    edges: tuple[HalfPlane, ...]
    # The horizontal unit vector of the optical axis.
    camera_axis: complex
    # The range that centers the target in the image, and the range beyond which it is too small.
    center_range_m: float
    max_range_m: float
    # False for a nadir camera, which points straight down.
    is_oblique: bool
    is_heading_coupled: bool
    # Whether yawing the vehicle points the camera at the target.
    is_yaw_effective: bool
    # The height of an oblique, body-fixed camera above the target's head; 0 for any other camera.
    body_camera_height_m: float = 0.0
    # How much further such a camera can tilt down before the target's head leaves the image.
    tilt_margin_rad: float = math.inf
    # Half of the angle, around `camera_axis`, of the courses that the camera sees.
    half_fov_rad: float = 0.0
    # The camera's height above the target's feet.
    height_m: float = 0.0
    # How far a steered gimbal pans before the vehicle yaws; None for any other camera.
    pan_allowance_rad: float | None = None

    @property
    def is_underpass_visible(self) -> bool:
        """Whether the camera keeps a target in view that passes under the hovering vehicle."""
        return False

    def smooth_max_range(self, previous: "Footprint | None", gap_s: float) -> "Footprint":
        """Return this footprint with `max_range_m` filtered by an EMA, because the box size is noisy."""
        if previous is None:
            return self
        previous_weight = math.exp(-gap_s / _SIZE_TIME_CONSTANT_S)
        return replace(
            self,
            max_range_m=previous_weight * previous.max_range_m + (1 - previous_weight) * self.max_range_m,
        )

    def limit_for_speed(self, speed_mps: float) -> "Footprint":
        """Return this footprint with the range limit that the vehicle's tilt at `speed_mps` leaves."""
        if not self.body_camera_height_m or speed_mps <= 0:
            return self
        far_m = replace(self, max_range_m=_MAX_RANGE_M).range_interval_m[1]
        depression_rad = math.atan2(self.body_camera_height_m, far_m) + _TILT_RAD_PER_MPS * speed_mps
        range_m = self.body_camera_height_m / math.tan(min(depression_rad, math.pi / 4))
        return replace(self, max_range_m=min(self.max_range_m, max(range_m, min(far_m, self.center_range_m))))

    def get_rotation_to_map(self, yaw_rad: float) -> complex:
        """Return the rotation from the footprint's frame to `map`, as a unit complex number."""
        return cmath.rect(1.0, yaw_rad) if self.is_heading_coupled else 1 + 0j

    def get_neutral_axis(self, yaw_rad: float) -> complex:
        """Return the direction, in the footprint's frame, that yawing turns toward the target."""
        return self.camera_axis

    def compute_signed_distance_m(self, position: complex) -> float:
        """Return the distance from `position` to the boundary: positive inside, negative outside."""
        inside_m = min(dot(edge.inward_normal, position) + edge.offset_m for edge in self.edges)
        return min(inside_m, self.max_range_m - abs(position))

    @property
    def range_interval_m(self) -> tuple[float, float]:
        """The minimum and maximum range along `camera_axis`."""
        near_m, far_m = -_MAX_RANGE_M, self.max_range_m
        for edge in self.edges:
            slope = dot(edge.inward_normal, self.camera_axis)
            if slope > 1e-3:
                near_m = max(near_m, -edge.offset_m / slope)
            elif slope < -1e-3:
                far_m = min(far_m, -edge.offset_m / slope)
        return near_m, far_m

    def get_allowed_range_m(self, parameters: ControllerParameters) -> tuple[float, float]:
        """Return `range_interval_m`, raised to a margin beyond `min_distance_m` for an oblique camera."""
        near_m, far_m = self.range_interval_m
        if self.is_oblique:
            near_m = max(near_m, parameters.min_distance_m + _STANDOFF_MARGIN_M)
        return near_m, max(far_m, near_m)

    def project_inside(self, position: complex, padding_m: float) -> complex:
        """Return a nearby position that is `padding_m` inside the boundary, by alternating projections."""
        for _ in range(_PROJECTION_ITERATION_COUNT):
            position -= normalize_vector(position) * max(abs(position) - self.max_range_m + padding_m, 0.0)
            for edge in self.edges:
                position += edge.inward_normal * max(
                    padding_m - dot(edge.inward_normal, position) - edge.offset_m, 0.0
                )
        return position


def compute_footprint(
    estimate: TargetEstimate, camera: CameraModel, parameters: ControllerParameters
) -> Footprint:
    """Return the footprint of a level vehicle, from an estimate in which the target is visible."""
    coupling, vehicle = estimate.camera_coupling, estimate.vehicle_pose
    assert vehicle
    rotation = estimate.camera_pose.rotation
    size_px, offset_enu = estimate.box_size_px, estimate.position_enu - estimate.camera_pose.position
    if coupling is CameraCoupling.BODY:
        rotation = vehicle.rotation.T @ rotation
        # A wide-angle lens magnifies objects near the image edge. Uncompensated, each tilt changes the
        # maximum range, which commands the opposite tilt, and the vehicle oscillates.
        level_rotation = Pose.from_euler((0, 0, 0), yaw_rad=vehicle.yaw_rad).rotation @ rotation
        size_px *= _compute_magnification(
            camera, offset_enu @ level_rotation, offset_enu @ estimate.camera_pose.rotation
        )
    inverse_yaw = cmath.rect(1.0, -vehicle.yaw_rad) if coupling is CameraCoupling.HEADING else 1 + 0j
    east_m, north_m, up_m = offset_enu.tolist()
    height_m = max(-up_m, _MIN_HEIGHT_M)
    height_above_head_m = max(height_m - estimate.person_height_m, _MIN_HEIGHT_M)
    inset_rad = _BODY_TILT_MARGIN_RAD if coupling is CameraCoupling.BODY else 0.0
    planes = _compute_margin_planes(camera, parameters.gate_margin, inset_rad) @ rotation.T
    *normals, (axis_x, axis_y, axis_z) = planes.tolist()
    edges = []
    for x, y, z in normals:
        length = max(math.hypot(x, y), 1e-6)
        edges.append(
            HalfPlane(
                complex(x, y) * inverse_yaw / length, min(-z * height_m, -z * height_above_head_m) / length
            )
        )
    pitch_rad = math.atan2(-axis_z, math.hypot(axis_x, axis_y))
    is_oblique, is_heading_coupled = pitch_rad < MIN_NADIR_PITCH_RAD, coupling is not CameraCoupling.NORTH
    is_tilt_coupled = is_oblique and coupling is CameraCoupling.BODY
    return Footprint(
        tuple(edges),
        normalize_vector(complex(axis_x, axis_y) * inverse_yaw),
        min((height_m + height_above_head_m) / 2 / math.tan(max(pitch_rad, 1e-3)), _MAX_RANGE_M),
        _compute_max_range_m(math.hypot(east_m, north_m), height_m, size_px / parameters.min_person_px),
        is_oblique,
        is_heading_coupled,
        is_yaw_effective=is_oblique and is_heading_coupled,
        body_camera_height_m=height_above_head_m if is_tilt_coupled else 0.0,
        tilt_margin_rad=_compute_tilt_margin_rad(estimate, camera) if is_tilt_coupled else math.inf,
        half_fov_rad=_compute_half_fov_rad(camera, estimate),
        height_m=height_m,
    )


def _compute_half_fov_rad(camera: CameraModel, estimate: TargetEstimate) -> float:
    """Return half of the field of view along the image axis that is nearer to horizontal."""
    planes, (right_z, down_z, _) = _compute_margin_planes(camera, 0.0, 0.0), estimate.camera_pose.rotation[2]
    return math.asin(min(planes[:2, 2] if abs(right_z) <= abs(down_z) else planes[2:4, 2]))


def _compute_tilt_margin_rad(estimate: TargetEstimate, camera: CameraModel) -> float:
    """Return the angle from the target's head to the image edge that is nearest to the horizon."""
    normals_enu = _compute_margin_planes(camera, 0.0, 0.0)[:4] @ estimate.camera_pose.rotation.T
    ray_enu = estimate.position_enu - estimate.camera_pose.position + (0.0, 0.0, estimate.person_height_m)
    sine = normals_enu[normals_enu[:, 2].argmin()] @ ray_enu / max(math.hypot(*ray_enu), _MIN_HEIGHT_M)
    return math.asin(clamp(float(sine), -1.0, 1.0))


@functools.lru_cache(maxsize=4)
def _compute_margin_planes(camera: CameraModel, margin: float, inset_rad: float) -> Array:
    """Return a 5 x 3 array in the optical frame: the four margins' inward normals, then the optical axis."""
    image_fractions = np.array([(margin, 0.5), (1 - margin, 0.5), (0.5, margin), (0.5, 1 - margin)])
    rays = camera.unproject_rays(image_fractions * (camera.width, camera.height))
    planes = np.zeros((5, 3))
    for row, (column, outward) in enumerate([(0, -1), (0, 1), (1, -1), (1, 1)]):
        half_angle_rad = math.atan(outward * rays[row, column])
        half_angle_rad -= min(inset_rad, half_angle_rad / 2)
        planes[row, column], planes[row, 2] = -outward * math.cos(half_angle_rad), math.sin(half_angle_rad)
    planes[4, 2] = 1.0
    return planes


def _compute_magnification(camera: CameraModel, point: Array, reference_point: Array) -> float:
    """Return an object's image height at `point` over that at `reference_point`, in the optical frame."""
    points = np.array([point, point, reference_point, reference_point])
    points[1::2, 1:] += 0.01 * points[::2, :0:-1] * (1, -1)
    top, bottom, reference_top, reference_bottom = camera.project(points)[:, 1].tolist()
    ratio = abs(bottom - top) / max(abs(reference_bottom - reference_top), 1e-9)
    return clamp(ratio, 0.5, 2.0) if math.isfinite(ratio) else 1.0


def _compute_max_range_m(range_m: float, height_m: float, size_ratio: float) -> float:
    """Return the range at which the box, now `size_ratio` times its minimum size, has that minimum size.

    An upright target's image height is proportional to range / (range^2 + height^2). That peaks at 45
    degrees, so a range much below the camera's height does not enlarge it.
    """
    range_m = max(range_m, height_m)
    half_sum_m = size_ratio * (range_m**2 + height_m**2) / range_m / 2
    limit_m = half_sum_m + math.sqrt(half_sum_m**2 - height_m**2) if half_sum_m > height_m else height_m
    return min(max(limit_m, _MIN_RANGE_TO_HEIGHT_RATIO * height_m), _MAX_RANGE_M)
