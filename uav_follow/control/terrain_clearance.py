"""Home and the terrain height, which the geofence, ground clearance and maximum altitude refer to."""

import math

from uav_follow.control.kinematics import KinematicState
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.safety_limiter import HEIGHT_MARGIN_M
from uav_follow.control.target_monitor import Observation
from uav_follow.geometry.arrays import clamp
from uav_follow.geometry.elevation import ElevationModel, Terrain
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.planar import to_planar
from uav_follow.geometry.pose import Pose
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import GroundRange, Home
from uav_follow.pose_monitor import EstimatorReset

_RANGEFINDER_TIMEOUT_S = 1.0
# A working sensor's reading changes within this much climb or descent.
_STUCK_HEIGHT_CHANGE_M = 1.0
_TERRAIN_STEP_M = 5.0
# The ground must rise this much before the vehicle follows it, because the vehicle never descends.
_CLIMB_DEADBAND_M = 1.5
_CLIMB_TOLERANCE_M = 0.2
_GROUND_TIME_CONSTANT_S = 2.0
# The geolocator bounds the ground at the target. A vehicle that is at least its height behind it is nearer
# to known ground, and counts this fraction of the uncertainty. One that is overhead counts all of it.
_MIN_UNCERTAINTY_FRACTION = 0.5
_OVERHEAD_RAY_SLOPE = 0.5
_OFF_ELEVATION_MODEL = Reason(ReasonCode.OFF_ELEVATION_MODEL, "clearance unknown: off elevation_model")


class RangefinderMonitor:
    """Measures the ground's z with a downward rangefinder, and detects a timeout or a stuck reading.

    A vehicle that has never reported a range has no rangefinder, which is not a fault.
    """

    def __init__(self) -> None:
        # The z of the measured ground, or -inf without a valid reading.
        self.ground_m = -math.inf
        self._received_s: float | None = None
        self._range_m = math.nan
        # The vehicle's z when the reading last changed.
        self._changed_at_z_m = 0.0
        self._is_stuck = False

    def handle_range(self, reading: GroundRange, vehicle: Pose, now_s: float) -> None:
        """Process a reading. By REP 117, -inf is too close, +inf is too far, and NaN is a failure."""
        if math.isnan(reading.range_m):
            return
        self._received_s, z_m = now_s, float(vehicle.position[2])
        # Drivers report 0, or the minimum, when there is no echo.
        has_echo = reading.min_range_m < reading.range_m < reading.max_range_m or reading.range_m == -math.inf
        if reading.range_m != self._range_m or not has_echo:
            self._range_m, self._changed_at_z_m, self._is_stuck = reading.range_m, z_m, False
        # ArduPilot's RANGEFINDER message repeats a failed sensor's last value.
        self._is_stuck |= abs(z_m - self._changed_at_z_m) > _STUCK_HEIGHT_CHANGE_M
        height_m = max(reading.range_m, 0.0) * float(vehicle.rotation[2, 2])
        self.ground_m = z_m - height_m if has_echo and not self._is_stuck else -math.inf

    def apply_reset(self, reset: EstimatorReset) -> None:
        self.ground_m += reset.z_offset_m
        self._changed_at_z_m += reset.z_offset_m

    def find_fault(self, now_s: float) -> Reason | None:
        if self._received_s is not None and not 0 <= now_s - self._received_s <= _RANGEFINDER_TIMEOUT_S:
            return Reason(ReasonCode.RANGEFINDER_FAILED, "clearance unknown: rangefinder timed out")
        if self._is_stuck:
            return Reason(ReasonCode.RANGEFINDER_FAILED, "clearance unknown: rangefinder stuck")
        return None


class TerrainClearance:
    """Plans the height from the highest of home, the target's ground, elevation model and rangefinder."""

    def __init__(self, elevation_model: str) -> None:
        self._model = ElevationModel(elevation_model) if elevation_model else None
        self._terrain: Terrain | None = None
        self._home: KinematicState | None = None
        # A reset may have corrected the vehicle's position or shifted the whole map. Until home is published
        # again, every limit applies to both the original and the shifted home.
        self._shifted_home: KinematicState | None = None
        # PX4 revises home's altitude in flight, by meters either way. Clearance uses the maximum.
        self._max_home_z_m = -math.inf
        self.rangefinder = RangefinderMonitor()
        self._target_ground_m, self._ground_uncertainty_m = -math.inf, 0.0
        self._nominal_height_m = 0.0
        self._is_climbing = False
        # The `follow_height_m` in force, and the z that it gave when it was set.
        self._requested_height_m, self._requested_z_m = 0.0, -math.inf

    def handle_home(self, home: Home, *, is_armed: bool) -> None:
        position = KinematicState(to_planar(home.position_enu), float(home.position_enu[2]), 0.0)
        self._max_home_z_m = max(self._max_home_z_m if is_armed else -math.inf, position.z_m)
        if position == self._home:
            return
        self._home = self._shifted_home = position
        anchor = GeoAnchor(home.position_enu, home.latitude_deg, home.longitude_deg, home.ellipsoid_height_m)
        self._terrain = Terrain(self._model, anchor) if self._model and anchor.is_valid() else None

    def handle_observation(self, observation: Observation, gap_s: float) -> None:
        """Filter the target's ground. `gap_s` is the time since the last observation, or infinite."""
        fraction = clamp(1 + _OVERHEAD_RAY_SLOPE - abs(observation.ray_slope), _MIN_UNCERTAINTY_FRACTION, 1.0)
        uncertainty_m = fraction * max(observation.highest_ground_m - observation.ground_m, 0.0)
        if math.isinf(gap_s) or math.isinf(self._target_ground_m):
            self._target_ground_m, self._ground_uncertainty_m = observation.ground_m, uncertainty_m
            return
        gain = gap_s / (_GROUND_TIME_CONSTANT_S + gap_s)
        self._target_ground_m += gain * (observation.ground_m - self._target_ground_m)
        # Overhead there is no distance between the vehicle and the target to absorb a lag.
        is_filter_bypassed = (
            uncertainty_m > self._ground_uncertainty_m and abs(observation.ray_slope) < _OVERHEAD_RAY_SLOPE
        )
        self._ground_uncertainty_m += (1.0 if is_filter_bypassed else gain) * (
            uncertainty_m - self._ground_uncertainty_m
        )

    def apply_reset(self, reset: EstimatorReset) -> None:
        self._shifted_home = self._shifted_home and self._shifted_home.apply_reset(reset)
        self.rangefinder.apply_reset(reset)
        self._max_home_z_m += reset.z_offset_m
        self._target_ground_m += reset.z_offset_m
        self._requested_z_m += reset.z_offset_m

    @property
    def home_positions(self) -> tuple[complex, ...]:
        return tuple({home.position for home in (self._home, self._shifted_home) if home})

    def get_max_z_m(self, parameters: ControllerParameters) -> float:
        return min(self._home_heights_m) + parameters.ceiling_m

    def record_nominal_height(self, vehicle: KinematicState) -> None:
        """Record the present height above the terrain as the one to maintain when the terrain rises."""
        self._nominal_height_m = vehicle.z_m - self._get_highest_ground_m(
            self._sample_elevation_model(vehicle.position, 0j)
        )
        self._is_climbing = False
        self._requested_height_m, self._requested_z_m = 0.0, -math.inf

    def find_event(
        self, vehicle: KinematicState, now_s: float, parameters: ControllerParameters
    ) -> Reason | None:
        """Return why following may not start from this position."""
        if self._home is None:
            return Reason(ReasonCode.NO_HOME, "no home position on home_position/home")
        if any(abs(vehicle.position - home) > parameters.fence_radius_m for home in self.home_positions):
            return Reason(
                ReasonCode.OUTSIDE_GEOFENCE, f"outside fence_radius_m={parameters.fence_radius_m:g}"
            )
        if vehicle.z_m > self.get_max_z_m(parameters):
            return Reason(ReasonCode.ABOVE_CEILING, f"altitude above ceiling_m={parameters.ceiling_m:g}")
        model_ground_m = self._sample_elevation_model(vehicle.position, 0j)
        if (
            vehicle.z_m - max(self._get_highest_ground_m(model_ground_m), self.rangefinder.ground_m)
            < parameters.floor_m
        ):
            return Reason(ReasonCode.BELOW_FLOOR, f"below floor_m={parameters.floor_m:g}: climb first")
        return _OFF_ELEVATION_MODEL if math.isnan(model_ground_m) else self.rangefinder.find_fault(now_s)

    def plan_height(
        self,
        reference: KinematicState,
        path: complex,
        rise_m: float,
        now_s: float,
        parameters: ControllerParameters,
    ) -> tuple[float, Reason | None]:
        """Return the goal z, and why the ground clearance is not assured along `path`, or None.

        `path` is the displacement to be flown, and `rise_m` the expected rise of the target's ground
        meanwhile.
        """
        model_ground_m = self._sample_elevation_model(reference.position, path)
        terrain_m = self._get_highest_ground_m(model_ground_m)
        # The uncertainty of the target's ground does not apply to a hovering vehicle.
        ground_upper_bound_m = (
            self._target_ground_m + self._ground_uncertainty_m + rise_m if path else -math.inf
        )
        # A rangefinder also measures trees and roofs, which count for the clearance but are not terrain.
        min_z_m = max(terrain_m, ground_upper_bound_m, self.rangefinder.ground_m) + parameters.floor_m
        nominal_z_m = terrain_m + max(self._nominal_height_m, parameters.follow_height_m)
        goal_z_m = max(nominal_z_m, min_z_m + 2 * HEIGHT_MARGIN_M)
        is_climb_due = reference.z_m < max(nominal_z_m - _CLIMB_DEADBAND_M, min_z_m + HEIGHT_MARGIN_M)
        self._is_climbing = is_climb_due or (
            self._is_climbing and goal_z_m - reference.z_m > _CLIMB_TOLERANCE_M
        )
        problem = _OFF_ELEVATION_MODEL if math.isnan(model_ground_m) else self.rangefinder.find_fault(now_s)
        if problem is None and reference.z_m < min_z_m + HEIGHT_MARGIN_M / 2:
            problem = Reason(ReasonCode.CLEARANCE_LIMIT, "ground clearance near floor_m")
        if parameters.follow_height_m != self._requested_height_m:
            self._requested_height_m = parameters.follow_height_m
            self._requested_z_m = terrain_m + parameters.follow_height_m
        # `aim` stays above the same ground, wherever the target goes.
        goal_z_m = goal_z_m if self._is_climbing and (path or parameters.policy != "aim") else reference.z_m
        is_below_request = self._requested_z_m - reference.z_m > _CLIMB_TOLERANCE_M
        return max(goal_z_m, self._requested_z_m) if is_below_request else goal_z_m, problem

    def compute_nominal_z_m(self, position: complex) -> float:
        """Return the z at `position` with the height above the terrain on engaging, or the requested one."""
        ground_m = self._get_highest_ground_m(self._sample_elevation_model(position, 0j))
        return ground_m + max(self._nominal_height_m, self._requested_height_m)

    @property
    def has_elevation_model(self) -> bool:
        return self._model is not None

    @property
    def _home_heights_m(self) -> list[float]:
        return [home.z_m for home in (self._home, self._shifted_home) if home]

    def _get_highest_ground_m(self, model_ground_m: float) -> float:
        return max(
            *self._home_heights_m,
            self._max_home_z_m,
            self._target_ground_m,
            -math.inf if math.isnan(model_ground_m) else model_ground_m,
        )

    def _sample_elevation_model(self, start: complex, path: complex) -> float:
        """Return the model's highest z along `path` from `start`: NaN off the model, -inf without one."""
        if self._model is None:
            return -math.inf
        if self._terrain is None or self._home is None or self._shifted_home is None:
            return math.nan
        step_count = max(math.ceil(abs(path) / _TERRAIN_STEP_M), 1)
        starts = {start, start - self._shifted_home.position + self._home.position}
        positions = [origin + path * step / step_count for origin in starts for step in range(step_count + 1)]
        rises_m = [self._terrain.interpolate_rise_m(position.real, position.imag) for position in positions]
        return math.nan if math.isnan(sum(rises_m)) else max(self._home_heights_m) + max(rises_m)
