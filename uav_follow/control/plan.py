"""Assemble the follow/plan message."""

from uav_follow.control.footprint import Footprint
from uav_follow.control.kinematics import Rates
from uav_follow.control.parameters import LIVE_PARAMETERS, ControllerParameters
from uav_follow.messages.follow import FollowPlan, GimbalState

_PARAMETER_FIELDS = (
    *LIVE_PARAMETERS,
    *("horizon_s", "fence_radius_m", "dry_run", "retreat_speed_mps", "max_speed_mps"),
)


def create_plan(
    parameters: ControllerParameters,
    rates: Rates,
    footprint: Footprint | None,
    travel_direction: complex,
    gimbal_state: GimbalState,
    *,
    initial_min_distance_m: float,
    is_leased: bool,
) -> FollowPlan:
    """Return the plan. Measured values are rounded, because each change is published."""
    near_m, far_m = footprint.get_allowed_range_m(parameters) if footprint else (0.0, 0.0)
    return FollowPlan(
        **{name: getattr(parameters, name) for name in _PARAMETER_FIELDS},
        least_distance_m=initial_min_distance_m,
        leased=is_leased,
        east_mps=rates.velocity.real,
        north_mps=rates.velocity.imag,
        climb_mps=rates.climb_mps,
        yaw_rate_radps=rates.yaw_rate_radps,
        near_range_m=round(near_m, 1),
        center_range_m=round(footprint.center_range_m, 1) if footprint else 0.0,
        far_range_m=round(far_m, 0),
        half_fov_rad=footprint.half_fov_rad if footprint else 0.0,
        can_circle=bool(footprint and footprint.is_yaw_effective),
        travel_east=round(travel_direction.real, 2),
        travel_north=round(travel_direction.imag, 2),
        gimbal_state=gimbal_state.value,
    )
