"""Geometry that the console and the RViz markers draw. Ground points are (N, 3) arrays in `map` (ENU)."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.planar import compute_ellipse_outline
from uav_follow.geometry.pose import Pose
from uav_follow.messages.estimate import PoseSource, TargetEstimate
from uav_follow.messages.follow import FollowPlan
from uav_follow.messages.picture import DetectionArray, Frame
from uav_follow.messages.vehicle import Home

# A footprint that includes the horizon is unbounded, so its range is clipped at this multiple of the height.
_MAX_RANGE_TO_HEIGHT_RATIO = 8.0
_POINTS_PER_EDGE = 4
_PATH_POINT_COUNT = 5
_GEOFENCE_POINT_COUNT = 72
_MAX_DETECTION_COUNT = 40
_MAX_DETECTION_AGE_S = 1.0


class MapGeometry(NamedTuple):
    """The shapes of the map, each (N, 3) and empty if unknown. Polygons do not repeat their first vertex."""

    # The ground that the camera sees, and the part of it inside `gate_margin`.
    footprint: Array
    margin: Array
    # The target's predicted path, an open polyline, and its 95% confidence ellipse.
    prediction: Array
    uncertainty: Array
    geofence: Array


def compute_map_geometry(
    estimate: TargetEstimate | None, camera: CameraModel | None, plan: FollowPlan | None, home: Home | None
) -> MapGeometry:
    """Return the map's shapes. The ground is level, at the height of the target or else of `home`."""
    footprint = margin = prediction = uncertainty = geofence = np.empty((0, 3))
    ground_z_m = float(home.position_enu[2]) if home else np.nan
    if estimate and is_drawable(estimate):
        ground_z_m = float(estimate.position_enu[2])
        if estimate.pose_source is not PoseSource.ASSUMED:
            uncertainty = compute_ellipse_outline(estimate.position_enu, estimate.covariance)
        prediction = predict_path(estimate, plan)
    if estimate and camera:
        camera = estimate.calibration.correct_camera(camera)
        footprint = compute_footprint(camera, estimate.camera_pose, ground_z_m)
        if plan:
            margin = compute_footprint(camera, estimate.camera_pose, ground_z_m, plan.gate_margin)
    if home and plan:
        geofence = _sample_circle(home.position_enu, plan.fence_radius_m)
    return MapGeometry(footprint, margin, prediction, uncertainty, geofence)


def compute_footprint(
    camera: CameraModel, camera_pose: Pose, ground_z_m: float, margin: float = 0.0
) -> Array:
    """Return the ground polygon of the image, inset by the fraction `margin`; empty if it is unknown."""
    outline = _intersect_ground(_compute_border_directions(camera, margin), camera_pose, ground_z_m)
    return np.asarray(outline[np.isfinite(outline).all(axis=1)])


def _intersect_ground(directions: Array, camera_pose: Pose, ground_z_m: float) -> Array:
    """Intersect (N, 3) optical-frame rays with the plane z = `ground_z_m`; NaN if the pose is invalid."""
    height_m = camera_pose.position[2] - ground_z_m
    if not (camera_pose.is_finite() and height_m > 0):
        return np.full_like(directions, np.nan)
    rays = directions @ camera_pose.rotation.T
    horizontal_norms = np.maximum(np.hypot(rays[:, 0], rays[:, 1]), 1e-9)
    scales = np.minimum(1 / np.maximum(-rays[:, 2], 1e-9), _MAX_RANGE_TO_HEIGHT_RATIO / horizontal_norms)
    points = camera_pose.position + rays * (scales * height_m)[:, None]
    points[:, 2] = ground_z_m
    return np.asarray(points)


@functools.lru_cache(maxsize=4)
def _compute_border_directions(camera: CameraModel, margin: float) -> Array:
    low, high = margin, 1 - margin
    corners = np.array([(low, low), (high, low), (high, high), (low, high)])
    edges = np.linspace(corners, np.roll(corners, -1, axis=0), _POINTS_PER_EDGE, endpoint=False, axis=1)
    return camera.unproject_directions(edges.reshape(-1, 2) * (camera.width, camera.height))


def predict_path(estimate: TargetEstimate, plan: FollowPlan | None) -> Array:
    """Return the target's constant-velocity path over the plan's horizon."""
    times_s = np.linspace(0.0, plan.horizon_s if plan else 0.0, _PATH_POINT_COUNT)
    return np.asarray(estimate.position_enu + np.outer(times_s, estimate.velocity_enu))


def _sample_circle(center: Array, radius_m: float) -> Array:
    angles = np.linspace(0.0, 2 * np.pi, _GEOFENCE_POINT_COUNT, endpoint=False)
    return np.asarray(center + radius_m * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]))


def is_drawable(estimate: TargetEstimate) -> bool:
    """Return whether the estimate is valid and finite."""
    total = estimate.position_enu.sum() + estimate.velocity_enu.sum() + estimate.covariance.sum()
    return bool(estimate.valid and np.isfinite(total))


def extrapolate_detections(
    detections: DetectionArray | None,
    frame: Frame,
    camera: CameraModel | None,
    estimates: Sequence[TargetEstimate],
) -> Array:
    """Move delayed detections to `frame` by their own velocity and by the camera poses in `estimates`.

    Return (N, 6) rows of x, y, width, height and the two velocity components, in the frame's pixels.
    """
    if not (
        detections
        and detections.detections
        and abs(frame.stamp_s - detections.stamp_s) < _MAX_DETECTION_AGE_S
    ):
        return np.empty((0, 6))
    strongest = sorted(detections.detections, key=lambda detection: -detection.score)[:_MAX_DETECTION_COUNT]
    rows = np.array([(*detection.box, *detection.velocity_px_s) for detection in strongest], float)
    if camera and estimates:
        source = _find_nearest_estimate(estimates, detections.stamp_s)
        current = _find_nearest_estimate(estimates, frame.stamp_s)
        camera = current.calibration.correct_camera(camera)
        scale = camera.width / frame.image.shape[1]
        feet_px = rows[:, :2] + rows[:, 2:4] * (0.5, 1.0)
        feet = _intersect_ground(
            camera.unproject_directions(feet_px * scale), source.camera_pose, current.level_ground_m
        )
        # Near the horizon the range is clipped, so `feet` does not project back to `feet_px`.
        source_px = camera.project(source.camera_pose.to_child(feet))
        current_px = camera.project(current.camera_pose.to_child(feet))
        rows[:, :2] += np.nan_to_num((current_px - source_px) / scale)
    rows[:, :2] += rows[:, 4:] * (frame.stamp_s - detections.stamp_s)
    return rows


def _find_nearest_estimate(estimates: Sequence[TargetEstimate], stamp_s: float) -> TargetEstimate:
    return min(estimates, key=lambda estimate: abs(estimate.stamp_s - stamp_s))
