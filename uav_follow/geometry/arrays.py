"""The array type alias and small numerical functions."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_NORMAL_ABSCISSAS = np.linspace(-8.0, 8.0, 4097)
_NORMAL_CDF = np.array([0.5 * math.erfc(-value / math.sqrt(2)) for value in _NORMAL_ABSCISSAS.tolist()])


def compute_ema_weight(elapsed_s: float, time_constant_s: float) -> float:
    """Return the exponential moving average weight, 1 - exp(-elapsed_s / time_constant_s)."""
    return 1.0 - math.exp(-elapsed_s / time_constant_s)


def clamp(value: float, min_value: float, max_value: float) -> float:
    return min(max(value, min_value), max_value)


def compute_normal_cdf(values: Array) -> Array:
    """Return the standard normal CDF within 1e-6. Importing SciPy's would cost a process 25 MB."""
    return np.asarray(np.interp(values, _NORMAL_ABSCISSAS, _NORMAL_CDF))


def normalize_rows(rows: Array) -> Array:
    """Return `rows` scaled to unit length along the last axis. A zero row stays zero."""
    return rows / np.sqrt(np.einsum("...i,...i->...", rows, rows) + 1e-12)[..., None]


def interpolate_peak(before: float, middle: float, after: float) -> float:
    """Return the offset, -1 to 1, of the peak of the parabola through three evenly spaced samples."""
    curvature = 2.0 * middle - before - after
    if curvature <= 1e-9:
        return float(np.sign(after - before))
    return min(max(0.5 * (after - before) / curvature, -1.0), 1.0)
