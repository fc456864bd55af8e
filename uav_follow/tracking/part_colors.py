"""The exact colors of the target's head, chest and legs, which separate people in one outfit."""

import numpy as np

from uav_follow.geometry.arrays import Array, clamp, compute_ema_weight
from uav_follow.tracking.cell_features import CELL_PX
from uav_follow.tracking.search_window import SearchWindow

# The top and the bottom of the head, the chest and the legs, in box heights from the center.
_PART_SPANS = np.array([(-0.52, -0.33), (-0.3, -0.05), (0.02, 0.3)])
_HEAD, _CHEST, _LEGS = range(3)
_PART_YS = (_PART_SPANS[:, :1] + np.diff(_PART_SPANS) * (np.arange(7) + 0.5) / 7)[:, :, None]
_PART_XS = np.linspace(-0.42, 0.42, 11)
_SPATIAL_WEIGHTS = np.tile(np.exp(-0.5 * (_PART_XS / 0.25) ** 2), _PART_YS.shape[1]).astype(np.float32)
# From log BGR to two chroma axes, which shadows leave unchanged, and half the log luminance.
_COLOR_AXES = np.array([[1.0, -1.0, 0.0], [-0.5, -0.5, 1.0], [1 / 6, 1 / 6, 1 / 6]], np.float32)
# The offset limits the noise in dark pixels.
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 8)
_KERNEL_RADIUS = 0.15
_INITIAL_SCALE, _MIN_SCALE = 0.03, 0.003
_DEGREES_OF_FREEDOM = 3.0
_MIN_DISTRACTOR_COUNT = 4
_TIME_CONSTANT_S = 8.0
_MIN_LLR, _MAX_LLR, _MARGIN_WEIGHT = -10.0, 5.0, 0.7
# The LLRs' weight rises from 0 to 1 as the target's own mean LLR rises through this range.
_RELIABILITY_LLR_RANGE = (1.5, 5.0)
_TARGET_LLR_WEIGHT, _MAX_LLR_DROP_PER_S = 0.1, 1.0
# The prior for a match of the chest and the legs alone, and its maximum LLR: it may continue a track, but is
# no evidence for a re-acquisition.
_TURNED_HEAD_LOG_ODDS, _MAX_TURNED_HEAD_LLR = -5.0, -1.0


class PartColorModel:
    """Measures each part by a mean shift from the target's own color, which excludes the background.

    The target and the distractors are Student's t distributions around the target's mean colors.
    """

    def __init__(self, window: SearchWindow, position: tuple[float, float]) -> None:
        samples = _sample_parts(window, np.array([position]))
        # Each part starts at its mode: the sample with the most support near the box's center.
        densities = _compute_kernel(samples[0, :, None] - samples[0, :, :, None]) @ _SPATIAL_WEIGHTS**4
        self._mean = samples[0, np.arange(len(_PART_SPANS)), densities.argmax(axis=1)]
        self._target_scale = np.full(self._mean.size, _INITIAL_SCALE)
        self._distractor_scale = np.zeros(self._mean.size)
        self._mean_target_llrs = np.zeros(len(_PART_SPANS))
        self._update_count = self._distractor_count = self._scored_count = 0

    def measure_colors(self, window: SearchWindow, positions: Array) -> Array:
        """Return the colors (N, parts, 3) at the (N, 2) cell positions."""
        samples = _sample_parts(window, positions)
        weights = _SPATIAL_WEIGHTS * _compute_kernel(samples - self._mean[:, None])
        return (weights[:, :, None] @ samples)[:, :, 0] / weights.sum(axis=2, keepdims=True)

    def compute_llrs(self, colors: Array) -> Array:
        """Return the log-likelihood ratios of the target to a distractor; 0 until distractors were seen."""
        # The target's mean LLR is out of sample, and is low where its colors drift with the illumination.
        low, high = _RELIABILITY_LLR_RANGE
        reliability = clamp((self._mean_target_llrs.sum() - low) / (high - low), 0.0, 1.0)
        if reliability == 0:
            return np.zeros(len(colors))
        part_llrs = self._compute_part_llrs(colors)
        # A turned head shows hair instead of skin, so the body alone may match too.
        turned_llrs = self._sum_llrs(part_llrs, [_CHEST, _LEGS]) + _TURNED_HEAD_LOG_ODDS
        llrs = np.maximum(
            self._sum_llrs(part_llrs, [_HEAD, _CHEST, _LEGS]),
            np.minimum(turned_llrs, _MAX_TURNED_HEAD_LLR),
        )
        return reliability * llrs.clip(_MIN_LLR, _MAX_LLR)

    def update_model(self, target: Array, distractors: list[Array], elapsed_s: float) -> None:
        if self._distractor_count >= _MIN_DISTRACTOR_COUNT:
            self._update_reliability(target, elapsed_s)
        ema_weight = compute_ema_weight(elapsed_s, _TIME_CONSTANT_S)
        self._update_count += 1
        # An occluded body part is an outlier.
        limit = 3 * (self._target_scale + _MIN_SCALE)
        (residual,) = np.minimum(abs(self._compute_residuals(target[None])), limit)
        self._target_scale = _update_average(self._target_scale, residual, ema_weight, self._update_count / 2)
        limit = limit.reshape(self._mean.shape)
        inlier = target.clip(self._mean - limit, self._mean + limit).astype(np.float32)
        self._mean = _update_average(self._mean, inlier, ema_weight, self._update_count)
        for colors in distractors:
            (residual,) = abs(self._compute_residuals(colors[None]))
            self._distractor_scale = _update_average(
                self._distractor_scale, residual, ema_weight, self._distractor_count
            )
            self._distractor_count += 1

    def _update_reliability(self, target: Array, elapsed_s: float) -> None:
        """Update the target's mean LLRs. They fall slowly, or a drift onto a distractor would hide itself."""
        (llrs,) = self._compute_part_llrs(target[None])
        self._scored_count += 1
        means = _update_average(self._mean_target_llrs, llrs, _TARGET_LLR_WEIGHT, self._scored_count)
        max_drop = _MAX_LLR_DROP_PER_S * elapsed_s
        self._mean_target_llrs = np.maximum(means, self._mean_target_llrs - max_drop)

    def _sum_llrs(self, part_llrs: Array, parts: list[int]) -> Array:
        # The most similar of many distractors beats the average one, so the target's margin is subtracted.
        margin = max(self._mean_target_llrs[parts].sum() - _MAX_LLR, 0.0)
        return part_llrs[:, parts].sum(axis=1) - _MARGIN_WEIGHT * margin

    def _compute_part_llrs(self, colors: Array) -> Array:
        """Return each body part's log-likelihood ratio, shape (N, parts)."""
        narrow = self._target_scale + _MIN_SCALE
        wide = np.maximum(self._distractor_scale + _MIN_SCALE, narrow)
        squares = self._compute_residuals(colors) ** 2 / _DEGREES_OF_FREEDOM
        tail_ratios = np.log((1 + squares / wide**2) / (1 + squares / narrow**2))
        llrs = np.log(wide / narrow) + (_DEGREES_OF_FREEDOM + 1) / 2 * tail_ratios
        return llrs.reshape(colors.shape).sum(axis=2)

    def _compute_residuals(self, colors: Array) -> Array:
        """Return (N, 9) differences from the mean. Only the chest's luminance changes in the shade."""
        residuals = colors - self._mean
        residuals[:, [_HEAD, _LEGS], 2] -= residuals[:, [_CHEST], 2]
        return residuals.reshape(len(colors), -1)


def _update_average(average: Array, value: Array, ema_weight: float, previous_count: float) -> Array:
    """Return a moving average that is a plain mean while it has few values."""
    return average + max(ema_weight, 1 / (previous_count + 1)) * (value - average)


def _sample_parts(window: SearchWindow, positions: Array) -> Array:
    """Return the colors (N, parts, samples, 3) of a grid on each body part."""
    centers = positions[:, :, None, None, None] + 0.5
    columns = (CELL_PX * (centers[:, 0] + _PART_XS * window.layout.target_columns)).astype(np.intp)
    rows = (CELL_PX * (centers[:, 1] + _PART_YS * window.layout.target_rows)).astype(np.intp)
    indices = (rows * window.patch.shape[1] + columns).reshape(len(positions), len(_PART_SPANS), -1)
    return _LOG_LEVELS.take(window.patch.reshape(-1, 3).take(indices, axis=0, mode="clip")) @ _COLOR_AXES.T


def _compute_kernel(differences: Array) -> Array:
    """Return a heavy-tailed kernel of color differences, whose last axis is the color."""
    reciprocals = 1 / (1 + np.einsum("...i,...i->...", differences, differences) / _KERNEL_RADIUS**2)
    return reciprocals * reciprocals * reciprocals
