"""The measurements of the camera's pose at each keyframe, from a telemetry log and the user's values."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from uav_follow.geometry.arrays import Array
from uav_follow.sources.telemetry.log import TelemetryLog

# The columns of a pose: ENU in meters, and REP 103 angles in radians (pitch down, yaw left from east).
EAST, NORTH, UP, PITCH, YAW = range(5)
POSE_SIZE = 5

# The white noise of one logged sample of each column, and the error of a value that the user states.
_SAMPLE_ERRORS = (0.1, 0.1, 0.1, math.radians(0.3), math.radians(0.3))
_STATED_HEIGHT_ERROR_M = 2.0
_STATED_ERRORS_RAD = {PITCH: math.radians(3.0), YAW: math.radians(5.0)}
# A log is interpolated over this many entry periods, or this time if it is longer.
_MAX_GAP_PERIODS, _MAX_GAP_S = 2.5, 1.5
# A log with an entry for each frame repeats a sample until the next one, which comes at 5 to 10 Hz.
_MAX_REPEAT_S = 0.25
# Coordinates with a larger step are used at the times when they change.
MAX_FINE_STEP_DEG = 2e-5
# The time error of a change, as a fraction of the log's period. It is above 1 / sqrt(12), because at a
# constant speed the errors of successive changes are correlated.
_TRANSITION_ERROR_FRACTION = 0.5
# The drone hovers where its logged position stays within this distance for this long.
_HOVER_EXTENT_M, _HOVER_WINDOW_S = 3.0, 10.0
_HOVER_SAMPLE_PERIOD_S, _HOVER_ERROR_M = 30.0, 0.7
_METERS_PER_DEGREE = 111_200.0


@dataclass(frozen=True)
class StatedValues:
    """What the user knows about a recording. Each value replaces the log's."""

    # The video time at which `pitch_deg`, `heading_deg` and `height_m` hold.
    time_s: float = 0.0
    pitch_deg: float | None = None
    heading_deg: float | None = None
    # The camera's height above the ground that it sees.
    height_m: float | None = None


class PoseMeasurements(NamedTuple):
    """(N, POSE_SIZE) values and standard deviations, which are infinite without a measurement."""

    values: Array
    errors: Array
    # Whether each column comes from the log, and so has a sensor's bias.
    is_logged: Array
    # (N,) The logged roll, or 0.
    roll_rad: Array


def build_measurements(
    log: TelemetryLog, stamps_s: Array, stated: StatedValues, has_flow: Array
) -> PoseMeasurements:
    """Resample `log` at the ascending keyframe stamps. `has_flow` is the mask of the links between them."""
    yaws_rad = _unwrap_angles(np.radians(90 - log.heading_deg))
    columns = [*log.positions_m, log.height_m, np.radians(log.pitch_deg), yaws_rad]
    values = np.zeros((len(stamps_s), POSE_SIZE))
    errors = np.full(values.shape, np.inf)
    is_fresh = _find_fresh_entries(log)
    for index, column in enumerate(columns):
        is_used = np.isfinite(column) & (is_fresh | (index > NORTH))
        values[:, index], errors[:, index] = _resample_column(
            log.time_s[is_used], column[is_used], stamps_s, _SAMPLE_ERRORS[index], log.period_s
        )
    step_m = log.coordinate_step_deg * _METERS_PER_DEGREE
    is_coarse = log.coordinate_step_deg > MAX_FINE_STEP_DEG
    for index, axis_step_m in (
        (EAST, step_m * math.cos(math.radians(log.origin.latitude_deg))),
        (NORTH, step_m),
    ):
        if is_coarse:
            _use_transitions(log, columns[index], axis_step_m, stamps_s, values[:, index], errors[:, index])
        else:
            errors[:, index] = np.hypot(errors[:, index], axis_step_m / 2)

    is_logged = np.isfinite(errors).any(axis=0)
    held_columns = [UP] if is_coarse else [EAST, NORTH, UP]
    _decimate_hovers(stamps_s, values, errors, held_columns, has_flow)

    stated_index = int(np.abs(stamps_s - stated.time_s).argmin())
    stated_yaw_deg = None if stated.heading_deg is None else 90 - stated.heading_deg
    for index, angle_deg in ((PITCH, stated.pitch_deg), (YAW, stated_yaw_deg)):
        if angle_deg is not None:
            values[:, index], errors[:, index], is_logged[index] = math.radians(angle_deg), np.inf, False
            errors[stated_index, index] = _STATED_ERRORS_RAD[index]
    if stated.height_m is not None and not is_logged[UP]:
        values[:, UP], errors[stated_index, UP] = stated.height_m, _STATED_HEIGHT_ERROR_M
    roll_rad = interpolate_known(stamps_s, log.time_s, _unwrap_angles(np.radians(log.roll_deg)), 0.0)
    return PoseMeasurements(values, errors, is_logged, roll_rad)


def interpolate_known(stamps_s: Array, times_s: Array, column: Array, default: float) -> Array:
    """Interpolate the finite values of `column` at `stamps_s`; `default` if it has none."""
    is_known = np.isfinite(column)
    if not is_known.any():
        return np.full(len(stamps_s), default)
    return np.asarray(np.interp(stamps_s, times_s[is_known], column[is_known]))


def _unwrap_angles(angles_rad: Array) -> Array:
    is_known = np.isfinite(angles_rad)
    angles_rad[is_known] = np.unwrap(angles_rad[is_known])
    return angles_rad


def _find_fresh_entries(log: TelemetryLog) -> Array:
    """Return the mask of the entries whose position is not a stale repeat of an earlier entry's."""
    positions_deg = np.column_stack([log.latitude_deg, log.longitude_deg])
    has_changed = np.diff(positions_deg, axis=0, prepend=np.nan).any(axis=1)
    age_s = log.time_s - np.maximum.accumulate(np.where(has_changed, log.time_s, -np.inf))
    update_intervals_s = np.diff(log.time_s[has_changed])
    update_period_s = min(float(np.median(update_intervals_s)), 1.0) if len(update_intervals_s) else 0.0
    return np.asarray(has_changed | (age_s > max(_MAX_REPEAT_S, 1.2 * update_period_s)))


def _resample_column(
    times_s: Array, samples: Array, stamps_s: Array, sample_error: float, period_s: float
) -> tuple[Array, Array]:
    """Return the linear interpolation at `stamps_s`, and its standard deviation; infinite in gaps."""
    if len(times_s) == 0:
        return np.zeros(len(stamps_s)), np.full(len(stamps_s), np.inf)
    after = np.searchsorted(times_s, stamps_s).clip(0, len(times_s) - 1)
    before = (np.searchsorted(times_s, stamps_s, side="right") - 1).clip(0, len(times_s) - 1)
    gaps_s = times_s[after] - times_s[before]
    distances_s = np.minimum(abs(stamps_s - times_s[before]), abs(times_s[after] - stamps_s))
    rates = np.diff(samples) / np.diff(times_s)
    rate_changes = np.abs(np.diff(rates, prepend=rates[:1], append=rates[-1:])) if len(rates) else np.zeros(1)
    errors = np.hypot(sample_error, distances_s * np.maximum(rate_changes[before], rate_changes[after]) / 2)
    # Several keyframes between two samples share their information.
    keyframe_period_s = (stamps_s[-1] - stamps_s[0]) / max(len(stamps_s) - 1, 1)
    errors *= math.sqrt(max(min(period_s, _MAX_GAP_S) / (keyframe_period_s or math.inf), 1.0))
    is_outside = (gaps_s == 0) & (distances_s > min(period_s, 1.0) / 4 + 0.05)
    errors[is_outside | (gaps_s > max(_MAX_GAP_PERIODS * period_s, _MAX_GAP_S))] = np.inf
    return np.asarray(np.interp(stamps_s, times_s, samples)), errors


def _use_transitions(
    log: TelemetryLog, positions_m: Array, step_m: float, stamps_s: Array, values: Array, errors: Array
) -> None:
    """Update `values` and `errors` of one axis for coordinates that are rounded to `step_m`.

    The rounding error is the same for as long as the value repeats, so such a run counts as one sample.
    Where the value changes, the drone has just crossed the midpoint, which is far more precise.
    """
    times_s, positions_m = log.time_s[np.isfinite(positions_m)], positions_m[np.isfinite(positions_m)]
    indices = np.flatnonzero(abs(np.diff(positions_m)) > step_m / 2)
    transitions_s = (times_s[indices] + times_s[indices + 1]) / 2
    run_indices = np.searchsorted(transitions_s, stamps_s)
    run_error_m = step_m / math.sqrt(12) * np.sqrt(np.bincount(run_indices)[run_indices])
    # Between two transitions, a run adds little: its mean is at the value only at a constant speed.
    errors[:] = np.hypot(errors, run_error_m * (2 if len(indices) else 1))
    intervals_s = times_s[indices + 1] - times_s[indices]
    run_durations_s = np.diff(transitions_s, prepend=times_s[0], append=times_s[-1])
    traversal_s = np.maximum(np.minimum(run_durations_s[:-1], run_durations_s[1:]), intervals_s)
    keyframes = np.interp(transitions_s, stamps_s, np.arange(len(stamps_s))).round().astype(int)
    offsets_s = stamps_s[keyframes] - transitions_s
    transition_errors_m = np.hypot(
        _SAMPLE_ERRORS[EAST],
        step_m * np.hypot(_TRANSITION_ERROR_FRACTION * intervals_s, offsets_s) / traversal_s,
    )
    is_used = np.isfinite(errors[keyframes]) & (abs(offsets_s) < _MAX_REPEAT_S)
    values[keyframes[is_used]] = ((positions_m[indices] + positions_m[indices + 1]) / 2)[is_used]
    errors[keyframes[is_used]] = transition_errors_m[is_used]


def _decimate_hovers(
    stamps_s: Array, values: Array, errors: Array, columns: list[int], has_flow: Array
) -> None:
    """Keep few measurements of `columns` while the drone hovers, where the flow connects the keyframes.

    The autopilot holds the measured position, so the camera drifts by the sensor's error while the log is
    constant. Flow without a logged displacement would imply a ground that is very near.
    """
    window_size = max(int(np.searchsorted(stamps_s, stamps_s[0] + _HOVER_WINDOW_S)), 1) | 1
    positions_m = values[:, :PITCH]
    extents_m = maximum_filter1d(positions_m, window_size, 0) - minimum_filter1d(positions_m, window_size, 0)
    is_hovering = np.linalg.norm(extents_m, axis=1) < _HOVER_EXTENT_M
    is_hovering &= np.append(has_flow, True) & np.append(True, has_flow)
    for column in columns:
        indices = np.flatnonzero(is_hovering & np.isfinite(errors[:, column]))
        errors[indices, column] = np.inf
        first_indices = np.unique(stamps_s[indices] // _HOVER_SAMPLE_PERIOD_S, return_index=True)[1]
        errors[indices[first_indices], column] = _HOVER_ERROR_M
