"""Color histograms of a box's horizontal bands, weighted against the background."""

import functools

import numpy as np

from uav_follow.geometry.arrays import Array, normalize_rows
from uav_follow.tracking.cell_features import CODES_PER_CELL, get_code_colors
from uav_follow.tracking.search_window import SearchWindow

_BAND_COUNT = 6
# The number of bins along lightness and the two chroma axes.
_BIN_SHAPE = (10, 7, 7)
BIN_COUNT = int(np.prod(_BIN_SHAPE))
_CHROMA_EDGES = (-60.0, -25.0, -8.0, 8.0, 25.0, 60.0)
_SAMPLE_GRID = (24, 9)
# The weight of adjacent bins, so that a color on a bin's edge gives a stable histogram.
_SMOOTHING_WEIGHT = 0.35
_TARGET_PRIOR_RATIO = 0.3


@functools.cache
def _get_bin_table() -> Array:
    lightness, chroma_a, chroma_b = get_code_colors().T
    level = np.minimum((lightness / 255) ** 0.8 * _BIN_SHAPE[0], _BIN_SHAPE[0] - 1).astype(np.intp)
    indices = (level, np.digitize(chroma_a, _CHROMA_EDGES), np.digitize(chroma_b, _CHROMA_EDGES))
    return np.ravel_multi_index(indices, _BIN_SHAPE).astype(np.int16)


def compute_color_bins(codes: Array) -> Array:
    return _get_bin_table().take(codes)


def _create_smoothing_matrix(size: int) -> Array:
    return (np.eye(size) + _SMOOTHING_WEIGHT * (np.eye(size, k=1) + np.eye(size, k=-1))).astype(np.float32)


_LIGHTNESS_SMOOTHING = _create_smoothing_matrix(_BIN_SHAPE[0])
_CHROMA_SMOOTHING = np.kron(*map(_create_smoothing_matrix, _BIN_SHAPE[1:]))


def _smooth_histograms(counts: Array) -> Array:
    by_chroma = counts.astype(np.float32).reshape(-1, len(_CHROMA_SMOOTHING)) @ _CHROMA_SMOOTHING
    return (_LIGHTNESS_SMOOTHING @ by_chroma.reshape(-1, _BIN_SHAPE[0], len(_CHROMA_SMOOTHING))).ravel()


def _compute_background_histogram(codes: Array) -> Array:
    counts = _smooth_histograms(np.bincount(compute_color_bins(codes[::2, ::2]).ravel(), minlength=BIN_COUNT))
    return counts / counts.sum()


class ColorModel:
    """Holds the target's initial and recent histograms, and the background's."""

    def __init__(self, window: SearchWindow, position: tuple[float, float]) -> None:
        row_count, column_count = _SAMPLE_GRID
        ys, xs = ((np.arange(count) + 0.5) / count - 0.5 for count in (row_count, column_count))
        self._row_offsets = ys * window.layout.target_rows * CODES_PER_CELL
        self._column_offsets = xs * window.layout.target_columns * CODES_PER_CELL
        self._kernel = np.outer(1 - 2 * ys**2, np.exp(-0.5 * (xs / 0.25) ** 2)).ravel()
        self._band_starts = (np.arange(row_count) * _BAND_COUNT // row_count * BIN_COUNT)[:, None]
        self._background = _compute_background_histogram(window.codes)
        self._recent = self._initial = self.compute_histograms(window, np.array([position]))[0]
        self._update_weights()

    def compute_histograms(self, window: SearchWindow, positions: Array) -> Array:
        """Return the square roots of the band histograms at each of the (N, 2) cell positions."""
        count, size = len(positions), _BAND_COUNT * BIN_COUNT
        centers = (positions + 0.5) * CODES_PER_CELL
        columns = (centers[:, :1] + self._column_offsets).astype(np.intp)
        rows = (centers[:, 1:] + self._row_offsets).astype(np.intp)
        codes = window.codes.take(rows[:, :, None] * window.codes.shape[1] + columns[:, None, :], mode="clip")
        indices = compute_color_bins(codes) + self._band_starts + (np.arange(count) * size)[:, None, None]
        counts = np.bincount(indices.ravel(), np.tile(self._kernel, count), count * size)
        return np.sqrt(_smooth_histograms(counts)).reshape(count, size)

    def normalize_histograms(self, histograms: Array) -> Array:
        """Return unit vectors in which colors that are specific to the target have the most weight."""
        weighted = histograms.reshape(-1, _BAND_COUNT, BIN_COUNT) * self._bin_weights
        return normalize_rows(weighted.reshape(len(histograms), -1))

    def compute_similarities(self, vectors: Array) -> Array:
        """Return the Bhattacharyya coefficients with the recent and the initial target, shape (2, N)."""
        return self._references @ vectors.T

    def compute_background_similarity(self, window: SearchWindow) -> float:
        return float(np.sqrt(_compute_background_histogram(window.codes) * self._background).sum())

    def back_project(self, codes: Array) -> Array:
        """Return each pixel's probability of belonging to the target rather than to the rest of `codes`."""
        target = (self._recent**2).reshape(_BAND_COUNT, -1).sum(axis=0) * self._bin_weights**2
        target /= target.sum()
        probabilities = target / (target + 4 * _compute_background_histogram(codes) + 1e-4)
        return probabilities.take(compute_color_bins(codes))

    def update_model(self, window: SearchWindow, histogram: Array, weight: float) -> None:
        background_change = _compute_background_histogram(window.codes) - self._background
        self._background += background_change * min(4 * weight, 1.0)
        self._recent = np.sqrt(self._recent**2 * (1 - weight) + histogram**2 * weight)
        self._update_weights()

    def _update_weights(self) -> None:
        target = (self._recent**2).reshape(_BAND_COUNT, -1).sum(axis=0)
        target = target / target.sum() + 0.002
        self._bin_weights = np.sqrt(target / (target + self._background / _TARGET_PRIOR_RATIO))
        self._references = self.normalize_histograms(np.stack([self._recent, self._initial]))
