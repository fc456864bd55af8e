"""The target's ground-truth boxes and visibility in an image, computed without rendering."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.sim.world.body import HEAD_PARTS
from uav_follow.sim.world.capsules import CapsuleProjection
from uav_follow.sim.world.model import World
from uav_follow.sim.world.scenery import Roof

# Visibility is sampled at these points of each capsule: fractions of its axis, and offsets in radii.
_SAMPLE_FRACTIONS = np.array([0.0, 0.25, 0.5, 0.75, 1.0])[:, None]
_SAMPLE_OFFSETS = 0.65 * np.array([[0.0, -1.0], [1.0, 0.0], [0.0, 0.0], [-1.0, 0.0], [0.0, 1.0]])


@dataclass(frozen=True)
class TargetView:
    """The target in one image. Boxes include occluded parts, are clipped, and are None outside the image."""

    box: Box | None
    head_box: Box | None
    # Whether the whole body is inside the image, regardless of occlusion.
    in_view: bool
    # The fraction of the body that is inside the image and not occluded.
    visible_share: float
    head_in_view: bool = False
    head_visible_share: float = 0.0


def target_view(world: World, camera: CameraModel, camera_pose: Pose, time_s: float) -> TargetView:
    """Return the target's view from `camera_pose`, the pose of camera_optical_frame in the world frame."""
    people = CapsuleProjection(world.pedestrians.get_capsule_models(time_s), camera, camera_pose)
    box, in_view = _clip_box(people.min_corners_px[0], people.max_corners_px[0], camera)
    if box is None or not people.is_in_front[0]:
        return TargetView(None, None, False, 0.0)
    head_min_corners = people.part_min_corners_px[0, HEAD_PARTS]
    head_max_corners = people.part_max_corners_px[0, HEAD_PARTS]
    head_box, head_in_view = _clip_box(head_min_corners.min(axis=0), head_max_corners.max(axis=0), camera)

    projections = [people, CapsuleProjection(world.props, camera, camera_pose)] if world.props else [people]
    occluders = [(projection, _find_occluders(projection, people)) for projection in projections]
    if in_view and not world.roof and not any(len(indices) for _, indices in occluders):
        return TargetView(box, head_box, True, 1.0, True, 1.0)

    starts, radii = people.ends_px[0, :, 0], people.radii_px[0]
    axes = people.ends_px[0, :, 1] - starts
    axis_points = starts[:, None] + _SAMPLE_FRACTIONS * axes[:, None]
    points = (axis_points + _SAMPLE_OFFSETS * radii[:, None, None]).reshape(-1, 2)
    is_visible = ((points >= 0) & (points <= (camera.width, camera.height))).all(axis=1)
    for projection, indices in occluders:
        is_visible &= ~_is_occluded_by_capsules(
            points, projection.ends_px[indices], projection.radii_px[indices]
        )
    if world.roof:
        is_visible &= ~_is_occluded_by_roof(points, world.roof, camera, camera_pose)
    visible_fractions = is_visible.reshape(len(radii), -1).mean(axis=1)
    areas = radii * (2 * np.hypot(axes[:, 0], axes[:, 1]) + np.pi * radii)
    visible_share = float((visible_fractions * areas).sum() / areas.sum())
    return TargetView(
        box, head_box, in_view, visible_share, head_in_view, float(visible_fractions[HEAD_PARTS].mean())
    )


def _clip_box(min_corner_px: Array, max_corner_px: Array, camera: CameraModel) -> tuple[Box | None, bool]:
    """Return the part of a box that is inside the image, and whether that is the whole box."""
    (left, top), (right, bottom) = min_corner_px.tolist(), max_corner_px.tolist()
    box = Box(left, top, right - left, bottom - top).clip_to_image(camera.width, camera.height)
    return box if box.area else None, min(left, top, camera.width - right, camera.height - bottom) >= 0


def _find_occluders(projection: CapsuleProjection, people: CapsuleProjection) -> NDArray[np.intp]:
    """Return the indices of the models that overlap the target's box and are nearer than the target."""
    overlapping = projection.find_overlapping(people.min_corners_px[0], people.max_corners_px[0])
    return np.asarray(
        overlapping[projection.horizontal_distances_m[overlapping] < people.horizontal_distances_m[0]]
    )


def _is_occluded_by_capsules(points: Array, ends_px: Array, radii_px: Array) -> NDArray[np.bool_]:
    starts, ends = ends_px.reshape(-1, 2, 2).transpose(1, 2, 0)
    axis_x, axis_y = ends - starts
    offset_x, offset_y = points[:, :1] - starts[0], points[:, 1:] - starts[1]
    along = ((offset_x * axis_x + offset_y * axis_y) / (axis_x**2 + axis_y**2 + 1e-9)).clip(0, 1)
    squared_distances = (offset_x - along * axis_x) ** 2 + (offset_y - along * axis_y) ** 2
    return np.asarray((squared_distances < radii_px.ravel() ** 2).any(axis=1))


def _is_occluded_by_roof(
    points: Array, roof: Roof, camera: CameraModel, camera_pose: Pose
) -> NDArray[np.bool_]:
    corners = camera.project(camera_pose.to_child(roof.corners_m)).reshape(-1, 4, 2)
    edges = corners[:, [1, 2, 3, 0]] - corners
    normals = np.stack([-edges[..., 1], edges[..., 0]], axis=-1).reshape(-1, 2)
    sides = (points @ normals.T > (corners.reshape(-1, 2) * normals).sum(axis=1)).reshape(len(points), -1, 4)
    # A point is inside a panel when it is on the same side of all four edges.
    inside = (sides.sum(axis=2) % 4 == 0) & np.isfinite(corners).all(axis=(1, 2))
    return np.asarray(inside.any(axis=1))
