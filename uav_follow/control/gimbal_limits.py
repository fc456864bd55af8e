"""The angles that a steered gimbal can reach, and the footprint that they give."""

import cmath
import math
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from uav_follow.control.footprint import MIN_NADIR_PITCH_RAD, Footprint
from uav_follow.control.parameters import ControllerParameters
from uav_follow.geometry.arrays import clamp
from uav_follow.messages.gimbal import HAS_YAW_AXIS, GimbalManagerInformation

# Both autopilots convert the quaternion to Euler angles, whose yaw is undefined at 90 degrees of pitch.
_MAX_PITCH_RAD = math.radians(88.0)
# At a shallower line of sight, 1 degree of attitude error displaces the estimate by over 6% of the range.
_MIN_DEPRESSION_RAD = math.radians(18.0)
# The vehicle yaws once the pan angle exceeds this fraction of its travel, or the upper bound.
_PAN_TRAVEL_FRACTION, _MAX_PAN_ALLOWANCE_RAD = 0.6, math.radians(90.0)
# The mean acceleration with which the safety limiter lets the vehicle reach a receding target's speed.
_PURSUIT_ACCELERATION_MPS2 = 0.7


class GimbalLimits(NamedTuple):
    """Intervals of pitch, positive down from the horizon, and of pan, positive left from the nose."""

    pitch_rad: tuple[float, float]
    pan_rad: tuple[float, float]


def compute_gimbal_limits(
    information: GimbalManagerInformation | None, parameters: ControllerParameters
) -> GimbalLimits:
    """Return the reported limits, within the configured ones. Without a report, the gimbal is not panned."""
    max_pitch_rad = min(math.radians(parameters.max_gimbal_pitch_deg), _MAX_PITCH_RAD)
    max_pan_rad = math.radians(parameters.max_gimbal_pan_deg)
    if information is None:
        return GimbalLimits((0.0, max_pitch_rad), (0.0, 0.0))
    # For an AUX mount, PX4 1.17 reports each axis's whole travel in degrees, as both of its limits.
    is_travel_deg = any(math.tau < abs(limit) < math.inf for limit in information.pitch_limits_rad)
    scale = -math.radians(0.5) if is_travel_deg else -1.0

    def intersect_limits(reported: tuple[float, float], low: float, high: float) -> tuple[float, float]:
        # NaN means unknown, or no limit.
        upper, lower = (scale * limit for limit in reported)
        lower, upper = low if math.isnan(lower) else lower, high if math.isnan(upper) else upper
        return clamp(min(lower, upper), low, high), clamp(max(lower, upper), low, high)

    max_pan_rad *= bool(information.capability_flags & HAS_YAW_AXIS)
    # Some gimbals leave their limits at zero.
    pitch_limits_rad = (
        information.pitch_limits_rad if any(information.pitch_limits_rad) else (math.nan, math.nan)
    )
    return GimbalLimits(
        intersect_limits(pitch_limits_rad, 0.0, max_pitch_rad),
        intersect_limits(information.yaw_limits_rad, -max_pan_rad, max_pan_rad),
    )


@dataclass(frozen=True)
class SteeredFootprint(Footprint):
    """The ring of positions that a steered gimbal can center. The vehicle's yaw supplies any missing pan."""

    # 0 if the gimbal can look straight down.
    min_range_m: float = 0.0
    # The middle of the pan travel, from which `pan_allowance_rad` is measured.
    pan_center_rad: float = 0.0

    @property
    def range_interval_m(self) -> tuple[float, float]:
        return self.min_range_m, self.max_range_m

    @property
    def is_underpass_visible(self) -> bool:
        return not self.min_range_m

    def get_neutral_axis(self, yaw_rad: float) -> complex:
        return cmath.rect(1.0, yaw_rad + self.pan_center_rad) / self.get_rotation_to_map(yaw_rad)

    def compute_signed_distance_m(self, position: complex) -> float:
        inner_m = abs(position) - self.min_range_m if self.min_range_m else math.inf
        return min(inner_m, self.max_range_m - abs(position))

    def limit_for_speed(self, speed_mps: float) -> Footprint:
        """Return this footprint less the lead that a target gains while the vehicle accelerates."""
        lead_m = max(speed_mps, 0.0) ** 2 / (2 * _PURSUIT_ACCELERATION_MPS2)
        return replace(self, max_range_m=max(self.max_range_m - lead_m, self.center_range_m))


def create_steered_footprint(footprint: Footprint, limits: GimbalLimits) -> SteeredFootprint:
    """Return the footprint of a gimbal that is steered within `limits`, from that of its present view."""
    (min_pitch_rad, max_pitch_rad), (min_pan_rad, max_pan_rad) = limits
    height_m = footprint.height_m
    far_m = min(footprint.max_range_m, height_m / math.tan(max(min_pitch_rad, _MIN_DEPRESSION_RAD)))
    near_m = 0.0
    if max_pitch_rad < MIN_NADIR_PITCH_RAD:
        near_m = min(height_m / math.tan(max(max_pitch_rad, _MIN_DEPRESSION_RAD)), far_m)
    view = {field.name: getattr(footprint, field.name) for field in fields(footprint)}
    view |= {
        "center_range_m": clamp(height_m, near_m, far_m),
        "max_range_m": far_m,
        "is_oblique": True,
        "is_yaw_effective": True,
        "pan_allowance_rad": min(
            _PAN_TRAVEL_FRACTION * (max_pan_rad - min_pan_rad) / 2, _MAX_PAN_ALLOWANCE_RAD
        ),
    }
    return SteeredFootprint(**view, min_range_m=near_m, pan_center_rad=(min_pan_rad + max_pan_rad) / 2)
