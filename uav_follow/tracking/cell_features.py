"""Gradient and color features on a grid of cells."""

import functools

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array

CELL_PX = 4
# Color codes have half the patch's resolution.
CODES_PER_CELL = 2
_COLOR_CHANNELS = 8
# Below 1, so that a weak edge still contributes beside a strong one.
_GRADIENT_POWER = 0.7
# Contrast below this is noise, and is not amplified.
_GRADIENT_FLOOR = 4.0
# The gains of the signed gradient and color channels, relative to the unsigned orientation channels.
_SIGNED_GAIN, _COLOR_GAIN = 0.7, 0.6
_COLOR_SOFTNESS = 0.5
# Illumination changes lightness more than chroma, so chroma has the larger weight.
_CHROMA_GAIN = 2.5


@functools.cache
def _get_gradient_table() -> Array:
    """Return the magnitude in 4 orientations and 4 signed directions for each pair of 8-bit derivatives."""
    along_y, along_x = np.mgrid[-128:128, -128:128].reshape(2, -1, 1)
    magnitude = (np.hypot(along_x, along_y) / 181.0) ** _GRADIENT_POWER
    angle = np.arctan2(along_y, along_x)
    orientations = np.maximum(np.cos(2 * (angle - np.arange(4) * np.pi / 4)), 0.0) ** 2
    directions = _SIGNED_GAIN * np.maximum(np.cos(angle - np.arange(4) * np.pi / 2), 0.0) ** 2
    return _pack_table(np.rint(np.minimum(255 * magnitude * np.hstack([orientations, directions]), 255)).T)


@functools.cache
def get_code_colors() -> Array:
    """Return the Lab color of each BGR565 code, shape (65536, 3), with the chroma amplified."""
    codes = np.arange(1 << 16, dtype=np.uint16).view(np.uint8).reshape(256, 256, 2)
    bgr = cv2.add(cv2.cvtColor(codes, cv2.COLOR_BGR5652BGR), (4, 2, 4, 0))
    lab = cv2.cvtColor(bgr, cv2.COLOR_BGR2Lab).reshape(-1, 3).astype(np.float32)
    return ((lab - (0, 128, 128)) * (1, _CHROMA_GAIN, _CHROMA_GAIN)).astype(np.float32)


def compute_color_codes(patch: Array) -> Array:
    """Return each pixel's BGR565 code, the index into the color lookup tables."""
    return cv2.cvtColor(patch, cv2.COLOR_BGR2BGR565).view(np.uint16)[..., 0]


def compute_gradient_cells(patch: Array) -> Array:
    """Return gradient histograms (channels, rows, columns), normalized by the local contrast."""
    gray = cv2.copyMakeBorder(cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY), 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
    # The same as cv2.Sobel of size 1, in half its time.
    along_x = cv2.addWeighted(gray[1:-1, 2:], 1, gray[1:-1, :-2], -1, 128)
    along_y = cv2.addWeighted(gray[2:, 1:-1], 1, gray[:-2, 1:-1], -1, 128)
    cells = _pool_cells(
        _get_gradient_table(), cv2.merge([along_x, along_y]).view(np.uint16)[..., 0], halving_count=2
    )
    energy = cv2.blur(np.einsum("kij,kij->ij", cells, cells), (3, 3))
    cells *= 1.0 / np.sqrt(energy + _GRADIENT_FLOOR**2 * len(cells))
    return cells


class Palette:
    """Soft assignment of pixels to the k-means colors of one target and of its background."""

    def __init__(self, target_codes: Array, background_codes: Array) -> None:
        colors = get_code_colors()
        target_centers = _fit_kmeans(
            colors[target_codes.ravel()], _COLOR_CHANNELS - 3, np.empty((0, 3), np.float32)
        )
        centers = _fit_kmeans(colors[background_codes.ravel()[::3]], 3, target_centers)
        center_distances = _compute_squared_distances(centers, centers)
        spacing = max(float(np.median(np.sort(center_distances, axis=1)[:, 1])), 12.0**2)
        distances = _compute_squared_distances(centers, colors)
        memberships = np.exp(
            np.maximum((distances.min(axis=0) - distances) / (_COLOR_SOFTNESS * spacing), -20)
        )
        self._table = _pack_table(255 * memberships / memberships.sum(axis=0))

    def compute_cells(self, codes: Array) -> Array:
        return _pool_cells(self._table, codes, halving_count=1) * np.float32(_COLOR_GAIN / 255)


def _pack_table(table: Array) -> Array:
    """Pack a (channels, entries) table with four channels per 32-bit word, which makes lookups faster."""
    groups = table.astype(np.uint8).reshape(-1, 4, table.shape[1]).transpose(0, 2, 1)
    return np.ascontiguousarray(groups).view(np.uint32)[..., 0]


def _pool_cells(table: Array, entries: Array, halving_count: int) -> Array:
    """Look up each pixel's entry in a packed table, and average the channels over cells."""
    pixels = table.take(entries, axis=1, mode="wrap").view(np.uint8).reshape(-1, entries.shape[1], 4)
    for _ in range(halving_count):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    planes = np.ascontiguousarray(pixels.reshape(len(table), -1, 4).transpose(0, 2, 1), np.float32)
    return planes.reshape(4 * len(table), -1, pixels.shape[1])


def _compute_squared_distances(first: Array, second: Array) -> Array:
    squared_norms = np.einsum("ij,ij->i", second, second)
    return (first**2).sum(axis=1)[:, None] - 2 * first @ second.T + squared_norms


def _fit_kmeans(points: Array, count: int, fixed: Array) -> Array:
    """Return the centers `fixed` and `count` more, with a deterministic farthest-point initialization."""
    centers = fixed if len(fixed) else points.mean(axis=0, keepdims=True)
    while len(centers) < len(fixed) + count:
        order = np.argsort(_compute_squared_distances(centers, points).min(axis=0), kind="stable")
        centers = np.vstack([centers, points[order[int(0.95 * len(order))]]])
    for _ in range(5):
        members = (
            _compute_squared_distances(centers, points).argmin(axis=0) == np.arange(len(centers))[:, None]
        )
        means = (members @ points + centers) / (members.sum(axis=1, keepdims=True) + 1)
        centers[len(fixed) :] = means[len(fixed) :]
    return centers
