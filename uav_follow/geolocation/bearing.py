"""Conversion of a pixel box to a bearing and an angular size."""

import math
from typing import NamedTuple

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose

ADULT_HEIGHT_M = 1.72
# A body is modeled as an upright capsule and a head as a sphere. Widths are fractions of the body height.
_BODY_WIDTH_RATIO = 0.29
_HEAD_WIDTH_RATIO = 0.145
BODY_AXIS_FRACTION = 1 - _BODY_WIDTH_RATIO
# Box width over capsule width: a runner's stride reaches the first; above the second the target is lying.
_MAX_UPRIGHT_WIDTH_RATIO, _MIN_LYING_WIDTH_RATIO = 2.9, 3.8
_LYING_CENTER_FRACTION = 0.1
# A box within this margin of the image border may be truncated. Trackers stop short of the border by a
# fraction of the box's length.
_BORDER_MARGIN_PX, _BORDER_MARGIN_FRACTION = 1.5, 0.2

Vector = tuple[float, float, float]


class BearingMeasurement(NamedTuple):
    """The line of sight to the target in `map`, and the target's angular size."""

    origin_enu: Vector
    # Unit vector toward the box center.
    direction_enu: Vector
    # Height of the box center above the feet, as a fraction of the target's height.
    center_height_fraction: float
    # Target height divided by range. None if truncation makes it unobservable.
    size_rad: float | None
    # Fraction of `size_rad` that is due to height, 0 to 1. The rest is body width and stride, which vary.
    upright_fraction: float
    pixel_rad: float
    is_truncated: bool
    # The rotation of the optical frame in `map`.
    rotation: Array


def measure_bearing(
    camera: CameraModel, pose: Pose, box: Box, is_head: bool, expected_size_rad: float | None
) -> BearingMeasurement:
    """Convert `box` to a bearing measurement. `pose` is the optical frame in `map`.

    The center of a box that the image border truncates is corrected with `expected_size_rad`.
    """
    u, v = box.center
    center, right, below = (
        camera.unproject_directions([(u, v), (u + 1, v), (u, v + 1)]) @ pose.rotation.T
    ).tolist()
    ray_du = [end - start for end, start in zip(right, center, strict=True)]
    ray_dv = [end - start for end, start in zip(below, center, strict=True)]

    # Invert the Jacobian to get pixels per radian, in any direction and along the vertical.
    uu, uv, vv = _dot(ray_du, ray_du), _dot(ray_du, ray_dv), _dot(ray_dv, ray_dv)
    determinant = uu * vv - uv * uv
    if not determinant > 0:
        return BearingMeasurement((0.0, 0.0, 0.0), (math.nan,) * 3, 0.0, None, 0.0, 0.0, False, pose.rotation)
    isotropic_u, isotropic_v = math.sqrt(vv / determinant), math.sqrt(uu / determinant)
    vertical_u = abs(vv * ray_du[2] - uv * ray_dv[2]) / determinant
    vertical_v = abs(uu * ray_dv[2] - uv * ray_du[2]) / determinant

    diameter, length = (_HEAD_WIDTH_RATIO, 0.0) if is_head else (_BODY_WIDTH_RATIO, BODY_AXIS_FRACTION)
    unit_w, unit_h = (
        length * vertical_u + diameter * isotropic_u,
        length * vertical_v + diameter * isotropic_v,
    )
    shift_u = _compute_truncation_offset(box.x, box.w, camera.width, unit_w * (expected_size_rad or 0.0))
    shift_v = _compute_truncation_offset(box.y, box.h, camera.height, unit_h * (expected_size_rad or 0.0))
    is_truncated = shift_u is not None or shift_v is not None
    if is_truncated:
        center = [
            c + (shift_u or 0.0) * a + (shift_v or 0.0) * b
            for c, a, b in zip(center, ray_du, ray_dv, strict=True)
        ]

    # The longer side has most of the weight, because arms and stride change the shorter one.
    weight_w, weight_h = (unit_w / isotropic_u) ** 4, (unit_h / isotropic_v) ** 4
    size_rad = (weight_w * box.w / unit_w + weight_h * box.h / unit_h) / (weight_w + weight_h)
    upright_fraction = max(length * vertical_u / unit_w, length * vertical_v / unit_h) / BODY_AXIS_FRACTION
    center_height_fraction = 1 - _HEAD_WIDTH_RATIO / 2 if is_head else 0.5
    side_sizes_rad = box.w / unit_w, box.h / unit_h
    short_side_rad, long_side_rad = side_sizes_rad if weight_w < weight_h else side_sizes_rad[::-1]
    if not (is_head or is_truncated):
        lying_weight = min(
            max(
                (short_side_rad / long_side_rad - _MAX_UPRIGHT_WIDTH_RATIO)
                / (_MIN_LYING_WIDTH_RATIO - _MAX_UPRIGHT_WIDTH_RATIO),
                0.0,
            ),
            1.0,
        )
        center_height_fraction += lying_weight * (_LYING_CENTER_FRACTION - center_height_fraction)
        upright_fraction *= 1 - lying_weight
    x, y, z = pose.position.tolist()
    return BearingMeasurement(
        origin_enu=(x, y, z),
        direction_enu=(center[0], center[1], center[2]),
        center_height_fraction=center_height_fraction,
        size_rad=size_rad if (shift_v if weight_w < weight_h else shift_u) is None else None,
        upright_fraction=upright_fraction,
        pixel_rad=2 / (isotropic_u + isotropic_v),
        is_truncated=is_truncated,
        rotation=pose.rotation,
    )


def _compute_truncation_offset(
    start_px: float, length_px: float, image_size_px: float, expected_px: float
) -> float | None:
    """Return the untruncated center's offset in pixels along one axis; None if the box is not truncated."""
    margin_px = _BORDER_MARGIN_PX + _BORDER_MARGIN_FRACTION * length_px
    is_at_start, is_at_end = start_px < margin_px, start_px + length_px > image_size_px - margin_px
    if not (is_at_start or is_at_end):
        return None
    return (is_at_end - is_at_start) * max(expected_px - length_px, 0.0) / 2


def _dot(a: list[float], b: list[float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
