"""Estimation of the ground height under the target, and of the target's height.

The reference ground is home's level or an elevation model. The rise above it is estimated by the calibration
filter. Horizontal positions are complex numbers, east + north * 1j.
"""

import math
from statistics import fmean
from typing import NamedTuple

from uav_follow.geolocation.bearing import ADULT_HEIGHT_M, BearingMeasurement
from uav_follow.geolocation.calibrator import Calibrator
from uav_follow.geolocation.ground_flow import GroundPlane
from uav_follow.geolocation.hypotheses import GroundSample
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geometry.elevation import STEEP_SLOPE_GRADIENT, ElevationModel, Terrain
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.messages.vehicle import Home

_MAX_STEPS = 400
_INTERSECTION_TOLERANCE_M = 0.02
# Upper bound of the terrain's gradient, which keeps a ray-marching step from passing through a hill.
_MAX_GRADIENT = 1.0
# Minimum ray-marching step, as a fraction of the range.
_MIN_STEP_FRACTION = 0.02
_GRADIENT_STEP_M = 2.0


class GroundReference(NamedTuple):
    """The reference ground under the target."""

    z_m: float
    # Standard deviation of the camera's height above it.
    error_m: float
    # The nearest position with a known height; None while the target is on the elevation model.
    known_position: complex | None
    # Home's ground height, which `z_m` includes.
    home_z_m: float = 0.0
    gradient: complex = 0j


class GroundReferenceProvider:
    """Provides the prior ground height from home and the optional elevation model."""

    def __init__(self, parameters: GeolocatorParameters) -> None:
        self._parameters = parameters
        self._model = ElevationModel(parameters.elevation_model) if parameters.elevation_model else None
        self._terrain: Terrain | None = None
        self._home_key: tuple[float, ...] = ()
        self._known_position = 0j
        self._known_rise_m = 0.0
        self._is_off_model = False

    def set_home(self, home: Home) -> None:
        anchor = GeoAnchor(home.position_enu, home.latitude_deg, home.longitude_deg, home.ellipsoid_height_m)
        if not self._known_rise_m:
            self._known_position = complex(*home.position_enu[:2])
        # Home is published repeatedly, and georeferencing the model takes milliseconds.
        position = (*home.position_enu.tolist(), home.latitude_deg, home.longitude_deg)
        if self._model and anchor.is_valid() and position != self._home_key:
            self._home_key = position
            self._terrain = Terrain(self._model, anchor)

    def lookup_reference(
        self, measurement: BearingMeasurement, person_height_m: float, home_z_m: float
    ) -> GroundReference:
        """Return the reference under the target. Outside the model, the last height on it is held."""
        error_m = self._parameters.height_error_m
        if self._terrain:
            above_home_m = (
                measurement.origin_enu[2] - home_z_m - measurement.center_height_fraction * person_height_m
            )
            position, rise_m = _intersect_terrain(self._terrain, measurement, above_home_m)
            self._is_off_model = math.isnan(rise_m)
            if not self._is_off_model:
                self._known_position, self._known_rise_m = position, rise_m
                error_m = math.hypot(error_m, self._parameters.elevation_error_m)
                gradient = _compute_gradient(self._terrain, position, rise_m)
                return GroundReference(home_z_m + rise_m, error_m, None, home_z_m, gradient)
        return GroundReference(home_z_m + self._known_rise_m, error_m, self._known_position, home_z_m)

    @property
    def warning(self) -> str | None:
        if self._model and not (self._terrain and self._terrain.has_home_coverage):
            return "elevation model unused: home is unknown or outside it"
        return "target is outside the elevation model" if self._is_off_model else None


def _compute_gradient(terrain: Terrain, position: complex, rise_m: float) -> complex:
    """Return the terrain's gradient at `position`, whose rise is `rise_m`; 0 at the model's edge."""
    east_m = terrain.interpolate_rise_m(position.real + _GRADIENT_STEP_M, position.imag) - rise_m
    north_m = terrain.interpolate_rise_m(position.real, position.imag + _GRADIENT_STEP_M) - rise_m
    return complex(east_m, north_m) / _GRADIENT_STEP_M if math.isfinite(east_m + north_m) else 0j


def _intersect_terrain(
    terrain: Terrain, measurement: BearingMeasurement, above_home_m: float
) -> tuple[complex, float]:
    """Ray-march to the terrain. Return the first intersection and its rise above home; NaN if none."""
    east, north, up = measurement.direction_enu
    origin, heading = complex(*measurement.origin_enu[:2]), complex(east, north)
    max_closing_rate = abs(up) + _MAX_GRADIENT * abs(heading)
    range_m = previous_range_m = previous_clearance_m = previous_rise_m = 0.0
    for _ in range(_MAX_STEPS):
        position = origin + heading * range_m
        rise_m = terrain.interpolate_rise_m(position.real, position.imag)
        clearance_m = above_home_m + up * range_m - rise_m
        if clearance_m < 0 < range_m:
            fraction = previous_clearance_m / (previous_clearance_m - clearance_m)
            position = origin + heading * (previous_range_m + fraction * (range_m - previous_range_m))
            return position, previous_rise_m + fraction * (rise_m - previous_rise_m)
        if not clearance_m > _INTERSECTION_TOLERANCE_M:
            return position, rise_m
        previous_range_m, previous_clearance_m, previous_rise_m = range_m, clearance_m, rise_m
        range_m += max(clearance_m / max_closing_rate, _MIN_STEP_FRACTION * range_m)
    return origin, math.nan


# Box sizes are averaged over about one stride before each filter update.
_UPDATE_PERIOD_S = 0.5
_MAX_STEP_S = 60.0
# Upper bound of a walking target's displacement between two updates.
_NOMINAL_STEP_M = 1.0
# Relative standard deviation of the box size, correlated over seconds. From the side the size measures the
# target's height; from overhead it measures the stride, which doubles when running.
_UPRIGHT_BOX_ERROR, _OVERHEAD_BOX_ERROR = 0.05, 0.5
# Random walk of the tracker's relative scale, per square root of a second. Scale drift and a slope are
# indistinguishable by size alone, so drift is assumed small unless parallax is available.
_SIZE_ONLY_DRIFT, _PARALLAX_DRIFT = 0.002, 0.1
# A larger height is more often a loose box than a tall person.
_HEIGHT_LIMITS_M = (0.3, 1.85)
# The initial box gives the best height estimate. Later boxes have almost no gain when drift is allowed for.
_SIZE_ONLY_HEIGHT_GAIN, _PARALLAX_HEIGHT_GAIN = 0.3, 0.01
# An adult on level ground has the same box as a child of 1.2 m on ground at a third of the camera's height.
# The height margin covers that, up to the rise of a steep slope from the last known ground.
_UNOBSERVABLE_RISE_FRACTION = 1 / 3
# From overhead the filter gives the box size little weight, so the margin uses the size directly: the range
# is at least this fraction of that of an adult with the same box. That covers a child and the box's error. A
# stride only enlarges the box, which raises the bound.
_MIN_OVERHEAD_RANGE_FRACTION = 0.55
_OVERHEAD_UPRIGHT_FRACTION = 0.7
_SIZE_RANGE_WEIGHT = 0.4
# The target may walk this far up a slope before parallax makes the slope the likeliest hypothesis.
_PARALLAX_CONVERGENCE_M = 10.0
# An initial box of the wrong size mimics a ground offset until the tracker corrects it. During the settling
# time, the filter resets if the implied rise recovers by this fraction of the camera's height.
_SETTLING_S, _SETTLING_FRACTION = 10.0, 0.1
_MIN_RESET_RISE_M = 0.5


class GroundHeightEstimator:
    """Estimates the target's `height_m`, and its ground's `rise_m` above the reference.

    `height_margin_m` bounds how far the true ground may be above the estimate.
    """

    def __init__(
        self,
        calibrator: Calibrator,
        position: complex,
        reference: GroundReference,
        previous_ground: GroundSample | None,
    ) -> None:
        """Start at the target's approximate `position`, with the previous target's ground as a prior."""
        self._offset_from_known = (
            0j if reference.known_position is None else position - reference.known_position
        )
        self._prior = previous_ground and previous_ground.extrapolate_to(position)
        self._calibrator, self._filter = calibrator, calibrator.filter
        self._filter.start_target(abs(self._offset_from_known), reference.error_m, self._prior)
        # The rise implied by the initial box, and the stamp until which the filter may be reset.
        self._initial_rise_m: float | None = None
        self._settling_end_s = math.inf
        self.height_m = ADULT_HEIGHT_M
        self.rise_m = self.height_margin_m = 0.0
        # The upper bound of `rise_m` by the size of a box seen from overhead; None in any other view.
        self._overhead_max_rise_m: float | None = None
        self._adult_drops_m: list[float] = []
        self._camera_rises_m: list[float] = []
        self._displacement = 0j
        self._updated_s: float | None = None

    def add_displacement(self, displacement: complex) -> None:
        self._displacement += displacement
        self._offset_from_known += displacement
        self.rise_m += self._filter.compute_rise(displacement)

    def add_measurement(
        self, measurement: BearingMeasurement, stamp_s: float, reference: GroundReference
    ) -> None:
        """Accumulate one measurement, update the filter when it is due, and recompute the margin."""
        camera_rise_m = measurement.origin_enu[2] - reference.z_m
        if measurement.size_rad is not None:
            center_drop = -measurement.direction_enu[2] / measurement.size_rad
            self._adult_drops_m.append(ADULT_HEIGHT_M * (center_drop + measurement.center_height_fraction))
            self._camera_rises_m.append(camera_rise_m)
        is_due = self._updated_s is None or abs(stamp_s - self._updated_s) >= _UPDATE_PERIOD_S
        if is_due and (self._updated_s is None or self._adult_drops_m or self._calibrator.has_flow):
            self._update_filter(measurement, stamp_s, reference)
        if reference.known_position is None:
            self._offset_from_known = 0j
        reachable_m = STEEP_SLOPE_GRADIENT * max(abs(self._offset_from_known), _PARALLAX_CONVERGENCE_M)
        unobservable_m = _UNOBSERVABLE_RISE_FRACTION * (camera_rise_m - self.rise_m)
        if self._overhead_max_rise_m is not None:
            unobservable_m = max(unobservable_m, self._overhead_max_rise_m - self.rise_m)
        unobservable_m = min(unobservable_m, reachable_m)
        # A truncated box gives no range, so the ground may have risen over the whole distance since the last
        # update.
        unmeasured_m = (
            0.0
            if reference.known_position is None
            else STEEP_SLOPE_GRADIENT * (abs(self._displacement) - _NOMINAL_STEP_M)
        )
        unmeasured_m = max(min(unmeasured_m, camera_rise_m - self.rise_m - unobservable_m), 0.0)
        self.height_margin_m = max(self._filter.height_margin_m, unobservable_m) + unmeasured_m

    def _update_filter(
        self, measurement: BearingMeasurement, stamp_s: float, reference: GroundReference
    ) -> None:
        calibrator, upright_fraction = self._calibrator, measurement.upright_fraction
        elapsed_s = 0.0 if self._updated_s is None else min(abs(stamp_s - self._updated_s), _MAX_STEP_S)
        drift = _PARALLAX_DRIFT if calibrator.has_flow else _SIZE_ONLY_DRIFT
        self._filter.set_reference_error(reference.error_m)
        calibrator.predict(self._displacement, elapsed_s, drift * math.sqrt(elapsed_s))
        camera_rise_m = adult_drop_m = math.nan
        is_first = False
        if self._adult_drops_m:
            adult_drop_m, camera_rise_m = fmean(self._adult_drops_m), fmean(self._camera_rises_m)
            is_first = self._reset_if_unsettled(
                stamp_s, camera_rise_m, camera_rise_m - adult_drop_m, reference.error_m
            )
            # The bound holds for both the configured and the corrected focal length.
            min_drop_m = adult_drop_m / max(self._filter.correction.focal_scale, 1.0)
            self._update_overhead_bound(
                camera_rise_m - _MIN_OVERHEAD_RANGE_FRACTION * min_drop_m, upright_fraction
            )
            box_error = min(_UPRIGHT_BOX_ERROR / max(upright_fraction, 0.01) ** 3, _OVERHEAD_BOX_ERROR)
            calibrator.fuse_size(measurement, camera_rise_m, adult_drop_m, box_error)
        east, north, up = measurement.direction_enu
        drop_m = measurement.origin_enu[2] - reference.z_m - self.rise_m
        position = complex(*measurement.origin_enu[:2]) + complex(east, north) * drop_m / -up
        if calibrator.fuse_flow(GroundPlane(reference.z_m, reference.gradient, position)):
            self._settling_end_s, self._offset_from_known = -math.inf, 0j
        calibrator.update_outputs()
        self.rise_m = self._filter.rise_m
        if self._adult_drops_m:
            measured_height_m = ADULT_HEIGHT_M * (camera_rise_m - self.rise_m) / adult_drop_m
            measured_height_m = min(max(measured_height_m, _HEIGHT_LIMITS_M[0]), _HEIGHT_LIMITS_M[1])
            gain = _PARALLAX_HEIGHT_GAIN if calibrator.has_flow else _SIZE_ONLY_HEIGHT_GAIN
            gain = 1.0 if is_first else gain
            self.height_m += gain * upright_fraction * (measured_height_m - self.height_m)
        self._adult_drops_m, self._camera_rises_m = [], []
        self._displacement, self._updated_s = 0j, stamp_s

    def _update_overhead_bound(self, max_rise_m: float, upright_fraction: float) -> None:
        previous_m = max_rise_m if self._overhead_max_rise_m is None else self._overhead_max_rise_m
        is_overhead = upright_fraction < _OVERHEAD_UPRIGHT_FRACTION
        self._overhead_max_rise_m = (
            previous_m + _SIZE_RANGE_WEIGHT * (max_rise_m - previous_m) if is_overhead else None
        )

    def _reset_if_unsettled(
        self, stamp_s: float, camera_rise_m: float, implied_rise_m: float, reference_error_m: float
    ) -> bool:
        """Reset the filter if the initial box had the wrong size. Return whether the filter is new."""
        if self._initial_rise_m is None:
            self._initial_rise_m = implied_rise_m
            self._settling_end_s = min(self._settling_end_s, stamp_s + _SETTLING_S)
            return self._updated_s is None
        recovery_m = (self._initial_rise_m - implied_rise_m) * math.copysign(1.0, self.rise_m)
        if (
            stamp_s > self._settling_end_s
            or abs(self.rise_m) < _MIN_RESET_RISE_M
            or self.rise_m * self._initial_rise_m < 0
            or recovery_m < _SETTLING_FRACTION * abs(camera_rise_m)
        ):
            return False
        self._filter.start_target(abs(self._offset_from_known), reference_error_m, self._prior)
        self._initial_rise_m = implied_rise_m
        return True
