"""Axis-aligned boxes in pixels: a single `Box`, and arrays with rows of x, y, w, h."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from uav_follow.errors import ParameterError
from uav_follow.geometry.arrays import Array


class Box(NamedTuple):
    """The top-left corner and the size in pixels. The center of the first pixel is at (0.5, 0.5)."""

    x: float
    y: float
    w: float
    h: float

    @classmethod
    def from_center(cls, center_x: float, center_y: float, w: float, h: float) -> "Box":
        return cls(center_x - w / 2, center_y - h / 2, w, h)

    @classmethod
    def from_text(cls, text: str) -> "Box":
        try:
            return cls(*map(float, re.split(r"\s*,\s*|\s+", text.strip("()[] "))))
        except (TypeError, ValueError) as error:
            raise ParameterError(f"invalid box {text!r}; expected four numbers X,Y,W,H") from error

    @property
    def center(self) -> tuple[float, float]:
        return self.x + self.w / 2, self.y + self.h / 2

    @property
    def area(self) -> float:
        return self.w * self.h

    def intersection(self, other: "Box") -> "Box":
        """Return the intersection, which has zero area if the boxes are disjoint."""
        left, top = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.w, other.x + other.w)
        bottom = min(self.y + self.h, other.y + other.h)
        return Box(left, top, max(right - left, 0.0), max(bottom - top, 0.0))

    def clip_to_image(self, width: float, height: float) -> "Box":
        """Return the part inside an image of size `width` x `height`."""
        return self.intersection(Box(0.0, 0.0, width, height))

    def compute_intersection_area(self, other: "Box") -> float:
        """Return the intersection's area, with an early exit for horizontally disjoint boxes."""
        is_disjoint = self.x >= other.x + other.w or other.x >= self.x + self.w
        return 0.0 if is_disjoint else self.intersection(other).area

    def iou(self, other: "Box") -> float:
        """Return the intersection over union, as `compute_iou` does, without the overhead of arrays."""
        intersection = self.compute_intersection_area(other)
        return min(intersection / (self.area + other.area - intersection), 1.0) if intersection > 0 else 0.0


def stack_boxes(boxes: Iterable[Box]) -> Array:
    """Return `boxes` as an (N, 4) array."""
    return np.array(list(boxes), float).reshape(-1, 4)


def compute_centers(boxes: Array) -> Array:
    """Return the (N, 2) centers of (N, 4) boxes."""
    return boxes[:, :2] + boxes[:, 2:] / 2


def compute_point_distances(boxes: Array, points: Array) -> Array:
    """Return the (M, N) distances from (M, 2) points to (N, 4) boxes; 0 for a point inside a box."""
    gaps = np.abs(points[:, None] - compute_centers(boxes)) - boxes[:, 2:] / 2
    return np.asarray(np.linalg.norm(np.maximum(gaps, 0.0), axis=2))


def compute_areas(boxes: Array) -> Array:
    return boxes[..., 2] * boxes[..., 3]


def compute_intersection_area(boxes_a: Array, boxes_b: Array) -> Array:
    """Return the intersection areas of two broadcastable (..., 4) arrays of x, y, w, h."""
    max_corners = np.minimum(boxes_a[..., :2] + boxes_a[..., 2:], boxes_b[..., :2] + boxes_b[..., 2:])
    sizes = np.maximum(max_corners - np.maximum(boxes_a[..., :2], boxes_b[..., :2]), 0.0)
    return sizes[..., 0] * sizes[..., 1]


def compute_iou(boxes_a: Array, boxes_b: Array, *, epsilon: float = 0.0) -> Array:
    """Return the intersection over union, 0 to 1, of two broadcastable (..., 4) arrays of x, y, w, h.

    The result is 0 where either box is empty or contains NaN. `epsilon` is added to the union.
    """
    intersection = compute_intersection_area(boxes_a, boxes_b)
    union = compute_areas(boxes_a) + compute_areas(boxes_b) - intersection + epsilon
    iou = intersection / np.maximum(union, np.finfo(float).tiny)
    return np.minimum(np.fmax(iou, 0.0), 1.0)  # fmax maps NaN to 0.


def compute_intersection_matrix(boxes_a: Array, boxes_b: Array) -> Array:
    """Return the (N, M) pairwise intersection areas of (N, 4) and (M, 4) boxes."""
    return compute_intersection_area(boxes_a[:, None], boxes_b)


def compute_iou_matrix(boxes_a: Array, boxes_b: Array) -> Array:
    """Return the (N, M) pairwise intersection over union of (N, 4) and (M, 4) boxes."""
    return compute_iou(boxes_a[:, None], boxes_b, epsilon=1e-9)
