"""Correction of the target's position for a raised support surface, such as a stage or a roof.

The correction comes from monocular depth. It is applied last and can only shorten the range, so wrong depth
never moves the target farther away or lower, and never lowers the ground height bound.
"""

import math
from collections import deque
from dataclasses import replace
from statistics import median

import numpy as np

from uav_follow.geolocation.target_estimator import TargetState
from uav_follow.geometry.arrays import Array
from uav_follow.messages.depth import DepthFit

_WINDOW_SIZE = 5
_MAX_AGE_S = 8.0
# Prior log odds of a raised support surface, and the prior standard deviation of its height.
_PRIOR_LOG_ODDS = math.log(0.03)
_PRIOR_SIGMA_M = 3.0
_MAX_RISE_FRACTION = 0.4
# Slew rate of the correction. The controller would interpret a step as a switch to a distractor.
_MAX_SLEW_MPS = 1.5
_BOUND_SIGMAS = 2.33


class SupportHeightCorrector:
    """Estimates the height of one target's support surface from recent `DepthFit` messages."""

    def __init__(self) -> None:
        self._fits: deque[DepthFit] = deque(maxlen=_WINDOW_SIZE)
        self._correction_m = self._error_m = 0.0
        self._stamp_s = -math.inf

    def add_fit(self, fit: DepthFit) -> None:
        self._fits.append(fit)

    def correct_state(
        self, state: TargetState, stamp_s: float, camera_enu: Array, target_height_m: float
    ) -> TargetState:
        """Return `state` moved along the line of sight onto the support surface."""
        if not self._fits:
            return state
        ground_m = float(state.position_enu[2])
        # Ground estimated above the reference may be this same surface, which must not count twice.
        surrounding_ground_m = min(ground_m, state.reference_z_m)
        rise_m = self._estimate_support_height_m(stamp_s, float(camera_enu[2]) - surrounding_ground_m)
        max_step_m = _MAX_SLEW_MPS * min(abs(stamp_s - self._stamp_s), 0.5)
        desired_m = max(surrounding_ground_m + rise_m - ground_m, 0.0)
        self._correction_m = min(
            max(desired_m, self._correction_m - max_step_m), self._correction_m + max_step_m
        )
        self._stamp_s = stamp_s
        to_camera = camera_enu - state.position_enu - (0.0, 0.0, target_height_m / 2)
        if not 0 < self._correction_m < to_camera[2]:
            return state
        offset_per_meter = to_camera / to_camera[2]
        covariance = state.covariance.copy()
        covariance[:3, :3] += max(self._error_m**2 - covariance[2, 2], 0.0) * np.outer(
            offset_per_meter, offset_per_meter
        )
        bound_m = ground_m + self._correction_m + _BOUND_SIGMAS * self._error_m
        return replace(
            state,
            position_enu=state.position_enu + self._correction_m * offset_per_meter,
            covariance=covariance,
            highest_ground_m=max(state.highest_ground_m, bound_m),
        )

    def _estimate_support_height_m(self, stamp_s: float, drop_m: float) -> float:
        """Return the support height, weighted by the posterior probability that it is not zero."""
        valid_fits = [
            fit
            for fit in self._fits
            if abs(stamp_s - fit.stamp_s) < _MAX_AGE_S
            and not fit.problem
            and abs(fit.rise_share) < _MAX_RISE_FRACTION
            and 0 < fit.rise_error_share < 1
        ]
        # Detecting a support surface needs a full window of valid fits; keeping it needs a majority.
        is_detected = self._correction_m > 0
        if len(valid_fits) < (_WINDOW_SIZE // 2 + 1 if is_detected else _WINDOW_SIZE) or not drop_m > 0:
            return 0.0
        rise_fraction = median(fit.rise_share for fit in valid_fits)
        residuals = [abs(fit.rise_share - rise_fraction) for fit in valid_fits]
        # The network's errors are correlated between frames, so averaging does not reduce them.
        reported_error = median(fit.rise_error_share for fit in valid_fits)
        error_m = drop_m * max(reported_error, median(residuals) if is_detected else max(residuals))
        shrinkage = _PRIOR_SIGMA_M**2 / (_PRIOR_SIGMA_M**2 + error_m**2)
        log_likelihood_ratio = 0.5 * shrinkage * (rise_fraction * drop_m / error_m) ** 2 + math.log(
            error_m / math.hypot(error_m, _PRIOR_SIGMA_M)
        )
        # The logistic function, in a form that cannot overflow.
        probability = 0.5 + 0.5 * math.tanh((_PRIOR_LOG_ODDS + log_likelihood_ratio) / 2)
        if rise_fraction <= 0 or probability < 0.5:
            return 0.0
        self._error_m = error_m
        return probability * shrinkage * rise_fraction * drop_m
