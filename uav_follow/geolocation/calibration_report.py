"""The calibration's result as values for the parameter file."""

import math
from typing import NamedTuple

import numpy as np

from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel

# In the order of the filter's set-up states: pitch, yaw and roll in radians, log focal length, and seconds.
_PITCH, _YAW, _ROLL, _FOCAL, _TIME = range(5)
# A quantity is observed once its error bound is below the first row, and an error below the second is
# tolerated. No error bound is reported below the third.
_MAX_OBSERVED_BOUNDS = np.array([*np.radians([3.0, 5.0, 5.0]), 0.1, 0.12])
_TOLERANCES = np.array([*np.radians([1.5, 3.0, 3.0]), 0.04, 0.05])
_MIN_BOUNDS = np.array([*np.radians([1.0, 1.0, 1.0]), 0.02, 0.03])
_BOUND_SIGMAS = 2.0
# Nearer to nadir, a sideways tilt is not a small change of the roll and yaw parameters.
_MIN_PITCH_COSINE = 0.25


class CalibrationReport(NamedTuple):
    """The texts of `Calibration`."""

    warning: str = ""
    parameter_values: str = ""


class CalibrationReporter:
    """Keeps `report` constant while the values only fluctuate, because each change is logged."""

    def __init__(self, parameters: GeolocatorParameters) -> None:
        self._parameters = parameters
        self._errors, self._bounds = np.zeros(len(_TOLERANCES)), np.full(len(_TOLERANCES), math.inf)
        self.report = CalibrationReport()

    def update_report(self, errors: Array, sigmas: Array, camera: CameraModel) -> None:
        """Update from the true minus the configured values. `camera` is the configured model."""
        bounds = np.hypot(_BOUND_SIGMAS * sigmas, _MIN_BOUNDS)
        bound_ratios = bounds / self._bounds
        if (abs(errors - self._errors) < bounds / 2).all() and (abs(bound_ratios - 1) < 0.3).all():
            return
        self._errors, self._bounds = errors, bounds
        is_observed = bounds < _MAX_OBSERVED_BOUNDS
        is_wrong = abs(errors) > np.maximum(np.where(is_observed, bounds, 2 * bounds), _TOLERANCES)
        # An error that no parameter corrects, or that is too small to report, remains in the bound.
        remaining = bounds + abs(errors) * ~is_wrong
        values: dict[str, float] = {}
        faults = []
        if is_wrong[:_FOCAL].any() and self._parameters.mount in ("gimbal", "tf"):
            pitch_deg, yaw_deg, roll_deg = np.degrees(errors[:_FOCAL])
            faults.append(
                f"camera is off by pitch {pitch_deg:+.1f}, yaw {yaw_deg:+.1f}, roll {roll_deg:+.1f} deg"
            )
            remaining[:_FOCAL] = (bounds + abs(errors))[:_FOCAL]
        elif is_wrong[:_FOCAL].any():
            values |= self._compute_mount_values(errors * is_wrong)
        if is_wrong[_FOCAL] and (camera.is_fisheye or any(camera.distortion)):
            faults.append(f"focal length is {math.exp(errors[_FOCAL]):.2f} times the calibration's")
            remaining[_FOCAL] += abs(errors[_FOCAL])
        elif is_wrong[_FOCAL]:
            half_fov_rad = math.atan(camera.width / 2 / camera.fx / math.exp(errors[_FOCAL]))
            values["horizontal_fov_deg"] = round(math.degrees(2 * half_fov_rad), 1)
        if is_wrong[_TIME]:
            values["camera_time_offset_s"] = round(self._parameters.camera_time_offset_s + errors[_TIME], 2)
        warning = "; ".join([*([f"set {_format_values(values)}"] if values else []), *faults])
        limits = {
            "max_mount_error_deg": (is_observed[:_ROLL].all(), math.degrees(remaining[:_ROLL].max()), 1),
            "max_fov_error": (is_observed[_FOCAL], remaining[_FOCAL], 2),
            "max_time_offset_error_s": (is_observed[_TIME], remaining[_TIME], 2),
        }
        for name, (is_known, limit, decimals) in limits.items():
            if is_known and round(limit, decimals) < getattr(self._parameters, name):
                values[name] = round(limit, decimals)
        self.report = CalibrationReport(warning, _format_values(values))

    def _compute_mount_values(self, errors: Array) -> dict[str, float]:
        """Return the changed Euler angles. The roll error is about the horizontal, not the optical axis."""
        parameters = self._parameters
        pitch_deg, yaw_deg, tilt_deg = np.degrees(errors[:_FOCAL]).tolist()
        pitch_rad = math.radians(parameters.camera_pitch_deg + pitch_deg)
        roll_deg = tilt_deg / math.cos(pitch_rad) if math.cos(pitch_rad) > _MIN_PITCH_COSINE else 0.0
        changes_deg = {
            "camera_pitch_deg": pitch_deg,
            "camera_yaw_deg": yaw_deg + roll_deg * math.sin(pitch_rad),
            "camera_roll_deg": roll_deg,
        }
        return {
            name: round(math.remainder(getattr(parameters, name) + change_deg, 360), 1)
            for name, change_deg in changes_deg.items()
            if abs(change_deg) > math.degrees(_MIN_BOUNDS[_PITCH])
        }


def _format_values(values: dict[str, float]) -> str:
    return ", ".join(f"{name}: {float(value)}" for name, value in values.items())
