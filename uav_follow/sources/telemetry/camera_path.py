"""The camera's pose and intrinsics throughout a video, with their uncertainty."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel, scale_focal_length
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.planar import compute_major_sigma
from uav_follow.sources.calibration import CameraModelProvider, IntrinsicsParameters
from uav_follow.sources.telemetry.dji_srt import EQUIVALENT_WIDTH_MM
from uav_follow.sources.telemetry.flow_model import normalize_flows, rotate_to_world
from uav_follow.sources.telemetry.log import TelemetryLog, has_values
from uav_follow.sources.telemetry.measurements import (
    EAST,
    NORTH,
    PITCH,
    UP,
    YAW,
    StatedValues,
    build_measurements,
    interpolate_known,
)
from uav_follow.sources.telemetry.path_smoother import (
    FOCAL,
    GRADIENT_EAST,
    GRADIENT_NORTH,
    GROUND,
    ROLL,
    STATE_SIZE,
    PathSmoother,
)
from uav_follow.vision.plane_flow import PlaneFlow

# The wide cameras of DJI's drones have 24 to 28 mm.
_DEFAULT_FOCAL_RATIO = 25.0 / EQUIVALENT_WIDTH_MM
# The relative standard deviation of the focal length, by its source. Video modes crop the sensor.
_CALIBRATED_ERROR, _STATED_ERROR, _LOGGED_ERROR, _DEFAULT_ERROR = 0.005, 0.03, 0.08, 0.15
# The standard deviation of the ground's height relative to the take-off point, and to a stated level.
_GROUND_ERROR_M, _STATED_GROUND_ERROR_M = 15.0, 2.0
# A quantity with a larger standard deviation counts as unknown.
_MAX_PITCH_ERROR_RAD, _MAX_YAW_ERROR_RAD = math.radians(8.0), math.radians(15.0)
_MAX_POSITION_ERROR_M, _MAX_HEIGHT_ERROR_M, _MAX_HEIGHT_ERROR_FRACTION = 20.0, 1.5 * _GROUND_ERROR_M, 0.3
# The standard deviation of an entry's time, as a fraction of the log's period and at least.
_TIMING_ERROR_PERIODS, _MIN_TIMING_ERROR_S = 0.25, 0.1
_MIN_HEIGHT_M = 1.0
_TRIM_SAMPLE_COUNT = 8
_MIN_DESCENT = math.sin(math.radians(1.0))
_DIFFERENCE_STEP = 1e-6


class CameraPose(NamedTuple):
    """The position and the REP 103 Euler angles of camera_link."""

    position_enu: Array
    roll_rad: float
    pitch_rad: float
    yaw_rad: float


class GroundPoint(NamedTuple):
    """The intersection of a pixel's ray with the estimated ground plane."""

    position_enu: Array
    # The standard deviation of the camera's height above it.
    height_error_m: float
    # The 2 x 2 horizontal covariance from the camera's position, attitude and focal length, at that height.
    covariance: Array


@dataclass(frozen=True, eq=False)
class CameraPath:
    """The smoothed keyframe states of a video. Methods interpolate them at a time on the video's clock."""

    log: TelemetryLog
    stamps_s: Array
    states: Array
    covariances: Array
    roll_rad: Array
    # The intrinsics at the smallest zoom, and each keyframe's logged zoom factor.
    nominal_camera: CameraModel
    zooms: Array
    # (N, 2, 2) The horizontal covariance from the unknown start of a trimmed video.
    trim_covariances: Array

    @property
    def origin(self) -> GeoAnchor:
        return self.log.origin

    def get_pose(self, stamp_s: float) -> CameraPose:
        state, roll_rad = (self._interpolate(values, stamp_s) for values in (self.states, self.roll_rad))
        return CameraPose(
            state[:PITCH], float(roll_rad + state[ROLL]), float(state[PITCH]), float(state[YAW])
        )

    def get_velocity(self, stamp_s: float) -> Array:
        index = self._find_link(stamp_s)[0]
        step_m = self.states[index + 1, :PITCH] - self.states[index, :PITCH]
        return np.asarray(step_m / (self.stamps_s[index + 1] - self.stamps_s[index]))

    def get_ground_z_m(self, stamp_s: float) -> float:
        """Return the ground plane's z below the camera."""
        return float(self._interpolate(self.states, stamp_s)[GROUND])

    def get_camera(self, stamp_s: float) -> CameraModel:
        """Return the intrinsics, which change only with the logged zoom."""
        zoom = self._interpolate(self.zooms, stamp_s) * math.exp(self.states[len(self.states) // 2, FOCAL])
        return scale_focal_length(self.nominal_camera, float(zoom))

    def find_unknown_quantities(self, stamp_s: float) -> list[str]:
        """Return which of `position`, `height`, `pitch` and `heading` the data do not determine."""
        state, covariance = (self._interpolate(values, stamp_s) for values in (self.states, self.covariances))
        errors = np.sqrt(covariance.diagonal())
        height_m2 = covariance[UP, UP] + covariance[GROUND, GROUND] - 2 * covariance[UP, GROUND]
        max_height_error_m = _MAX_HEIGHT_ERROR_FRACTION * (state[UP] - state[GROUND])
        # Below the take-off point, its level says nothing of the ground's.
        if self.log.is_height_relative and state[UP] > _MIN_HEIGHT_M:
            max_height_error_m = max(max_height_error_m, _MAX_HEIGHT_ERROR_M)
        is_known = {
            "position": errors[:UP].max() < _MAX_POSITION_ERROR_M,
            "height": height_m2 < max_height_error_m**2,
            "pitch": errors[PITCH] < _MAX_PITCH_ERROR_RAD,
            "heading": errors[YAW] < _MAX_YAW_ERROR_RAD,
        }
        # Without the height, the flow has no scale with which to bridge the GPS samples.
        is_known["position"] |= not is_known["height"]
        return [name for name, value in is_known.items() if not value]

    @property
    def focal_error(self) -> float:
        """The relative standard deviation of the focal length."""
        return math.sqrt(self.covariances[len(self.states) // 2, FOCAL, FOCAL])

    def get_position_error_m(self, stamp_s: float) -> float:
        """Return the standard deviation of the camera's horizontal position, along its major axis."""
        covariance = self._interpolate(self.covariances, stamp_s)[:2, :2]
        return compute_major_sigma(covariance + self._interpolate(self.trim_covariances, stamp_s))

    def intersect_ground(self, stamp_s: float, pixel: tuple[float, float]) -> GroundPoint | None:
        """Return the ground at `pixel`, or None if the ray does not descend to it."""
        right, down, _ = self.nominal_camera.unproject_rays([pixel])[0]
        roll_rad, zoom = (self._interpolate(values, stamp_s) for values in (self.roll_rad, self.zooms))
        # The first column is the state, and each other one has one element perturbed.
        offsets = _DIFFERENCE_STEP * np.eye(STATE_SIZE, STATE_SIZE + 1, 1)
        states = self._interpolate(self.states, stamp_s)[:, None] + offsets
        points = -complex(right, down) * np.exp(1j * (roll_rad + states[ROLL]) - states[FOCAL]) / zoom
        horizontal, vertical = rotate_to_world(points, states[PITCH], states[YAW])
        descent = (
            horizontal.real * states[GRADIENT_EAST] + horizontal.imag * states[GRADIENT_NORTH] - vertical
        )
        if not min(descent[0], -vertical[0], states[UP, 0] - states[GROUND, 0]) > _MIN_DESCENT:
            return None
        heights_m = (states[UP] - states[GROUND]) * -vertical / descent
        positions = states[EAST] + 1j * states[NORTH] + horizontal / -vertical * heights_m[0]
        values = np.array([positions.real, positions.imag, heights_m])
        jacobian = (values[:, 1:] - values[:, :1]) / _DIFFERENCE_STEP
        covariance = jacobian @ self._interpolate(self.covariances, stamp_s) @ jacobian.T
        timing_error_s = max(_TIMING_ERROR_PERIODS * self.log.period_s, _MIN_TIMING_ERROR_S)
        timing_error_m = timing_error_s * self.get_velocity(stamp_s)[:2]
        return GroundPoint(
            np.array([*values[:2, 0], states[UP, 0] - heights_m[0]]),
            math.sqrt(max(covariance[2, 2], 0.0)),
            covariance[:2, :2]
            + np.outer(timing_error_m, timing_error_m)
            + self._interpolate(self.trim_covariances, stamp_s),
        )

    def _find_link(self, stamp_s: float) -> tuple[int, float]:
        """Return the index of the keyframe before `stamp_s`, and the fraction of the way to the next."""
        index = min(max(int(self.stamps_s.searchsorted(stamp_s)) - 1, 0), len(self.stamps_s) - 2)
        before_s, after_s = self.stamps_s[index : index + 2]
        return index, min(max((stamp_s - before_s) / (after_s - before_s), 0.0), 1.0)

    def _interpolate(self, values: Array, stamp_s: float) -> Array:
        index, fraction = self._find_link(stamp_s)
        return np.asarray(values[index] + fraction * (values[index + 1] - values[index]))


def estimate_camera_path(
    log: TelemetryLog,
    stamps_s: Array,
    flows: list[PlaneFlow | None],
    image_size: tuple[int, int],
    stated: StatedValues,
    intrinsics: IntrinsicsParameters,
) -> CameraPath:
    """Estimate the path from `log` and the flow between consecutive keyframes at `stamps_s`."""
    if len(stamps_s) == 1:
        stamps_s, flows = np.append(stamps_s, stamps_s[0] + 0.01), [None]
    focal_ratios = interpolate_known(stamps_s, log.time_s, log.focal_ratio, _DEFAULT_FOCAL_RATIO)
    zooms = focal_ratios / focal_ratios.min()
    camera = CameraModelProvider(intrinsics).get_camera_model(*image_size)
    focal_error = _CALIBRATED_ERROR if intrinsics.calibration_file else _STATED_ERROR
    if camera is None:
        fov_rad = 2 * math.atan(image_size[0] / 2 / (focal_ratios.min() * max(image_size)))
        camera = CameraModel.from_field_of_view(*image_size, math.degrees(fov_rad))
        focal_error = _LOGGED_ERROR if has_values(log.focal_ratio) else _DEFAULT_ERROR
    measurements = build_measurements(log, stamps_s, stated, np.array([flow is not None for flow in flows]))
    flow = normalize_flows(flows, camera, zooms, measurements.roll_rad)
    smoother = PathSmoother(stamps_s, measurements, flow, focal_error, _get_ground_prior(log, stated))
    return CameraPath(
        log,
        stamps_s,
        *smoother.estimate_states(),
        measurements.roll_rad,
        camera,
        zooms,
        _compute_trim_covariances(log, stamps_s),
    )


def _compute_trim_covariances(log: TelemetryLog, stamps_s: Array) -> Array:
    """Return the second moment of the drone's displacement over a uniformly distributed trim."""
    times_s = stamps_s[:, None] + np.linspace(0.0, log.max_trim_s, _TRIM_SAMPLE_COUNT)
    positions_m = np.stack(
        [interpolate_known(times_s, log.time_s, axis, 0.0) for axis in log.positions_m], axis=1
    )
    offsets_m = positions_m - positions_m[..., :1]
    return np.asarray(offsets_m @ offsets_m.transpose(0, 2, 1) / _TRIM_SAMPLE_COUNT)


def _get_ground_prior(log: TelemetryLog, stated: StatedValues) -> tuple[float, float] | None:
    """Return the ground's z and its standard deviation, or None if the log's heights have no known datum."""
    if not has_values(log.height_m):
        return 0.0, _STATED_GROUND_ERROR_M
    if stated.height_m is not None:
        logged_m = interpolate_known(np.array([stated.time_s]), log.time_s, log.height_m, 0.0)[0]
        return logged_m - stated.height_m, _STATED_GROUND_ERROR_M
    return (0.0, _GROUND_ERROR_M) if log.is_height_relative else None
