"""A discriminative correlation filter (DCF), trained online to output 1 on the target and 0 elsewhere."""

from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array, interpolate_peak
from uav_follow.tracking.search_window import COLUMN_COUNT, ROW_COUNT, CellLayout

_LABEL_STD_RATIO, _MIN_LABEL_STD_CELLS = 0.13, 0.7
_RIDGE_PENALTY = 0.3
# Without a floor, whitening would amplify the noise at frequencies where the window has no energy.
_WHITENING_FLOOR = 0.3
_INITIAL_STEP_COUNT, _UPDATE_STEP_COUNT = 12, 2
# An update takes less than the optimal step for its mini-batch, so that other samples are not forgotten.
_UPDATE_STEP_SCALE = 0.7
_MEMORY_SIZE, _PROTECTED_RECENT_COUNT, _REPLAY_COUNT = 24, 4, 2
_MEMORY_PERIOD_S = 0.3
_INITIAL_SAMPLE_WEIGHT, _MIRROR_SAMPLE_WEIGHT, _PEAK_WEIGHT = 0.5, 0.7, 2.0
# A box's sides are mostly background, and the legs move and are occluded first, so both are downweighted.
_SIDE_TAPER, _LEG_TAPER = 0.5, 0.4
_CHEST_OFFSET = -0.3


class _MatrixDft:
    """The real DFT of a window that is zero outside `rows` and `columns`. At this size it beats an FFT."""

    def __init__(self, rows: Array, columns: Array) -> None:
        frequencies = np.arange(COLUMN_COUNT // 2 + 1)
        along_y = np.exp(-2j * np.pi * np.outer(np.arange(ROW_COUNT), rows) / ROW_COUNT)
        along_x = np.exp(-2j * np.pi * np.outer(columns, frequencies) / COLUMN_COUNT)
        # Most columns of a half spectrum also represent their complex conjugates.
        weights = np.where(2 * frequencies % COLUMN_COUNT, 2, 1) / (ROW_COUNT * COLUMN_COUNT)
        self._forward_y = along_y.astype(np.complex64)
        self._forward_x = along_x.astype(np.complex64).view(np.float32)
        self._inverse_y = np.ascontiguousarray(along_y.conj().T, np.complex64)
        self._inverse_x = np.ascontiguousarray((along_x * weights).astype(np.complex64).view(np.float32).T)

    def compute_spectrum(self, values: Array) -> Array:
        return self._forward_y @ (values @ self._forward_x).view(np.complex64)

    def invert_spectrum(self, spectrum: Array) -> Array:
        return (self._inverse_y @ spectrum).view(np.float32) @ self._inverse_x


_WINDOW_DFT = _MatrixDft(np.arange(ROW_COUNT), np.arange(COLUMN_COUNT))
compute_spectrum = _WINDOW_DFT.compute_spectrum


class Peak(NamedTuple):
    column: float
    row: float
    response: float


class CorrelationFilter:
    """The filter's support is the target's box, so every other position in a window is a true negative.

    An update takes a few steps of preconditioned gradient descent on the new window, the initial one and some
    from a replay memory. The loss is a hinge on the background, which leaves the capacity to distractors.
    """

    def __init__(
        self, layout: CellLayout, spectrum: Array, mirror_spectrum: Array, position: tuple[float, float]
    ) -> None:
        size_cells = (layout.target_columns * layout.target_rows) ** 0.5
        self._label_std_cells = max(_LABEL_STD_RATIO * size_cells, _MIN_LABEL_STD_CELLS)
        radius_x, radius_y = max(round(layout.target_columns / 2), 1), max(round(layout.target_rows / 2), 1)
        self._radii = (radius_x, radius_y)
        # The offsets are reversed, so that a product of spectra is a correlation.
        offsets_x, offsets_y = -np.arange(-radius_x, radius_x + 1), -np.arange(-radius_y, radius_y + 1)
        self._filter_dft = _MatrixDft(offsets_y, offsets_x)
        below_chest = np.maximum(-offsets_y[:, None] / radius_y - _CHEST_OFFSET, 0) / (1 - _CHEST_OFFSET)
        taper = (1 - _SIDE_TAPER * (offsets_x / radius_x) ** 2) * (1 - _LEG_TAPER * below_chest)
        self._taper = taper.astype(np.float32)
        self._weights = np.zeros((len(spectrum), len(offsets_y), len(offsets_x)), np.float32)
        self._spectrum = np.zeros_like(spectrum)
        power = cv2.blur((np.abs(spectrum) ** 2).mean(axis=0), (3, 3))
        self._whitening = (1.0 / (power + _WHITENING_FLOOR * power.mean() + 1e-6)).astype(np.float32)
        self._initial_sample = (spectrum, self._create_label(position))
        self._memory = [(mirror_spectrum, self._create_label(position))]
        self._update_count = self._stored_count = 0
        self._time_since_stored_s = 0.0
        samples = [self._initial_sample, *self._memory]
        self._minimize_loss(samples, [1.0, _MIRROR_SAMPLE_WEIGHT], _INITIAL_STEP_COUNT, 1.0)

    def compute_response(self, spectrum: Array) -> Array:
        return _WINDOW_DFT.invert_spectrum((spectrum * self._spectrum).sum(axis=0))

    def find_peaks(self, response: Array, min_response: float, max_count: int) -> list[Peak]:
        """Return the highest local maxima, apart from the border where the circular correlation wraps."""
        radius_x, radius_y = self._radii
        neighborhood = np.ones((2 * max(radius_y // 2, 1) + 1, 2 * max(radius_x - 1, 1) + 1), np.uint8)
        is_peak = (response >= cv2.dilate(response, neighborhood)) & (response > min_response)
        first_row = max(radius_y - 1, 1)
        rows, columns = np.nonzero(is_peak[first_row:-first_row, radius_x:-radius_x])
        rows, columns = rows + first_row, columns + radius_x
        peaks = []
        for index in np.argsort(-response[rows, columns], kind="stable")[:max_count]:
            row, column = int(rows[index]), int(columns[index])
            patch = response[row - 1 : row + 2, column - 1 : column + 2]
            (_, up, _), (left, middle, right), (_, down, _) = patch.tolist()
            offset_x, offset_y = interpolate_peak(left, middle, right), interpolate_peak(up, middle, down)
            value = middle + 0.25 * ((right - left) * offset_x + (down - up) * offset_y)
            peaks.append(Peak(column + offset_x, row + offset_y, value))
        return peaks

    def update_model(self, spectrum: Array, position: tuple[float, float], elapsed_s: float) -> None:
        """Train on a window's `spectrum` in which the target is at the cell `position`."""
        sample, memory = (spectrum, self._create_label(position)), self._memory
        self._update_count += 1
        replayed = [
            memory[(7 * self._update_count + index * len(memory) // _REPLAY_COUNT) % len(memory)]
            for index in range(_REPLAY_COUNT)
        ]
        self._minimize_loss(
            [sample, self._initial_sample, *replayed],
            [1.0, _INITIAL_SAMPLE_WEIGHT] + [1.0] * _REPLAY_COUNT,
            _UPDATE_STEP_COUNT,
            _UPDATE_STEP_SCALE,
        )
        self._time_since_stored_s += elapsed_s
        if self._time_since_stored_s >= _MEMORY_PERIOD_S:
            self._time_since_stored_s = 0.0
            self._stored_count += 1
            if len(memory) >= _MEMORY_SIZE:
                # Evicting from varying indices subsamples the old views without losing all of them.
                del memory[(5 * self._stored_count) % (_MEMORY_SIZE - _PROTECTED_RECENT_COUNT)]
            memory.append(sample)

    def _create_label(self, position: tuple[float, float]) -> Array:
        along_x, along_y = (
            np.exp(-0.5 * np.minimum(((np.arange(count) - center) / self._label_std_cells) ** 2, 40))
            for count, center in zip((COLUMN_COUNT, ROW_COUNT), position, strict=True)
        )
        return np.outer(along_y, along_x).astype(np.float32)

    def _minimize_loss(
        self, samples: list[tuple[Array, Array]], weights: list[float], step_count: int, step_scale: float
    ) -> None:
        spectra = np.stack([spectrum for spectrum, _ in samples])
        labels = np.stack([label for _, label in samples])
        sample_weights = np.divide(weights, sum(weights), dtype=np.float32)[:, None, None]
        cell_weights = (1 + _PEAK_WEIGHT * labels) * sample_weights
        is_on_target, dft = labels > 0.05, self._filter_dft
        responses = _WINDOW_DFT.invert_spectrum((spectra * self._spectrum).sum(axis=1))
        for _ in range(step_count):
            active_weights = cell_weights * (is_on_target | (responses > 0))
            errors = compute_spectrum(active_weights * (responses - labels)).conj()
            gradient = dft.invert_spectrum((spectra * errors[:, None]).sum(axis=0).conj())
            gradient += _RIDGE_PENALTY * self._weights
            whitened = dft.invert_spectrum(dft.compute_spectrum(gradient * self._taper) * self._whitening)
            direction = self._taper * whitened
            direction_spectrum = dft.compute_spectrum(direction)
            change = _WINDOW_DFT.invert_spectrum((spectra * direction_spectrum).sum(axis=1))
            curvature = np.vdot(active_weights * change, change) + _RIDGE_PENALTY * np.vdot(
                direction, direction
            )
            step = np.float32(step_scale * np.vdot(gradient, direction) / (curvature + 1e-20))
            self._weights -= step * direction
            self._spectrum -= step * direction_spectrum
            responses -= step * change
