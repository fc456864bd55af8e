"""The optical flow that a ground plane causes between two camera poses."""

from typing import NamedTuple

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.vision.plane_flow import POINT_COUNT, PlaneFlow

# The fraction of the flow that lens distortion, rolling shutter and relief leave unexplained.
_MODEL_ERROR_FRACTION = 0.005


class FlowMeasurements(NamedTuple):
    """The flow of each link between two keyframes.

    A point is left + up * 1j on the plane at unit distance in front of a camera that has no roll.
    """

    # (N - 1, POINT_COUNT)
    starts: Array
    ends: Array
    # (N - 1,) The standard deviation, which is infinite without flow.
    errors: Array

    @property
    def has_flow(self) -> Array:
        return np.asarray(np.isfinite(self.errors))

    @property
    def magnitudes(self) -> Array:
        return np.asarray(abs(self.ends - self.starts).mean(axis=1))


def normalize_flows(
    flows: list[PlaneFlow | None], camera: CameraModel, zooms: Array, roll_rad: Array
) -> FlowMeasurements:
    """Remove `camera`'s intrinsics, and each keyframe's zoom factor and roll, from the links' flows."""
    points = np.zeros((len(flows), 2, POINT_COUNT), complex)
    errors = np.full(len(flows), np.inf)
    if indices := [index for index, flow in enumerate(flows) if flow]:
        pixels = np.array([flow[:2] for flow in flows if flow]) * camera.width
        right, down, _ = camera.unproject_rays(pixels).T
        points[indices] = -(right + 1j * down).reshape(-1, 2, POINT_COUNT)
        errors[indices] = [flow.error * camera.width / camera.fx for flow in flows if flow]
    is_invalid = ~np.isfinite(points).all(axis=(1, 2))
    points[is_invalid], errors[is_invalid] = 0, np.inf
    factors = (np.exp(1j * roll_rad) / zooms)[:, None]
    flow = FlowMeasurements(points[:, 0] * factors[:-1], points[:, 1] * factors[1:], errors / zooms[1:])
    return flow._replace(errors=np.hypot(flow.errors, _MODEL_ERROR_FRACTION * flow.magnitudes))


def rotate_to_world(points: Array, pitch_rad: Array, yaw_rad: Array) -> tuple[Array, Array]:
    """Return the horizontal (east + north * 1j) and vertical components of the rays through `points`."""
    forward_up = (1 + 1j * points.imag) * np.exp(-1j * pitch_rad)
    return (forward_up.real + 1j * points.real) * np.exp(1j * yaw_rad), forward_up.imag


def transfer_points(
    points: Array,
    first_attitude: tuple[Array, Array],
    second_attitude: tuple[Array, Array],
    step: tuple[Array, Array],
    gradient: Array,
) -> Array:
    """Return where the second camera sees the ground that the first sees at `points`.

    An attitude is pitch and yaw. `step` is the horizontal and the vertical displacement, divided by the first
    camera's height above the plane, whose gradient is east + north * 1j. All arguments broadcast.
    """
    horizontal, vertical = rotate_to_world(points, *first_attitude)
    descent = (horizontal * np.conj(gradient)).real - vertical
    forward_left = (horizontal - descent * step[0]) * np.exp(-1j * second_attitude[1])
    forward_up = (forward_left.real + 1j * (vertical - descent * step[1])) * np.exp(1j * second_attitude[0])
    return np.asarray((forward_left.imag + 1j * forward_up.imag) / np.maximum(forward_up.real, 0.05))
