"""The messages about the controller: its status, and its inputs from the node and the console."""

import enum
from dataclasses import dataclass

from uav_follow.messages.reasons import Reason, ReasonCode


class FollowState(str, enum.Enum):
    """The controller's state as published on follow/status."""

    DISENGAGED = "disengaged"
    HOVERING = "hovering"
    MOVING = "moving"
    COASTING = "coasting"
    HOLDING = "holding"

    def __str__(self) -> str:
        return self.value


class GimbalState(str, enum.Enum):
    """Whether the controller steers the gimbal, as published on follow/plan."""

    OFF = "off"
    RELEASED = "released"
    ACQUIRING = "acquiring"
    STEERING = "steering"
    TAKEN = "taken"
    UNRESPONSIVE = "unresponsive"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class FollowStatus:
    """The controller's state with the reasons for it, as in FollowStatus.msg."""

    stamp_s: float
    state: FollowState
    # The main reason first.
    reasons: tuple[Reason, ...]
    engaged: bool
    # Whether a request to engage would succeed now.
    ready: bool
    # Engaged, but holding until the operator engages again to confirm the target's identity.
    needs_confirmation: bool = False

    @property
    def reason(self) -> str:
        """The reasons' texts. That depth is off is a lasting configuration, and is omitted."""
        return "; ".join(text for code, text in self.reasons if code is not ReasonCode.DEPTH_OFF)

    @property
    def reason_code(self) -> ReasonCode:
        return self.reasons[0].code if self.reasons else ReasonCode.UNKNOWN

    @property
    def reason_codes(self) -> tuple[ReasonCode, ...]:
        return tuple(reason.code for reason in self.reasons)


@dataclass(frozen=True)
class GraphState:
    """What the controller's node observes of the other nodes."""

    # A description of another controller that commands the same vehicle, if there is one.
    conflict: str | None = None
    has_depth: bool = True


@dataclass(frozen=True)
class ConsoleHeartbeat:
    """The heartbeat of a console that an operator has open."""


@dataclass(frozen=True)
class SelectionNotice:
    """The tracker has accepted a selection, which applies to the frames after `frame_stamp_s`."""

    frame_stamp_s: float


@dataclass(frozen=True)
class FollowPlan:
    """The controller's parameters in force and its commanded rates in `map`, as in FollowPlan.msg."""

    policy: str
    follow_range_m: float
    min_distance_m: float
    # The initial `min_distance_m`, which is its lower bound in flight.
    least_distance_m: float
    gate_margin: float
    horizon_s: float
    fence_radius_m: float
    dry_run: bool
    # Whether the controller disengages when the console's heartbeat times out.
    leased: bool
    east_mps: float
    north_mps: float
    climb_mps: float
    yaw_rate_radps: float
    follow_angle_deg: float = 0.0
    follow_height_m: float = 0.0
    orbit_speed_mps: float = 0.0
    retreat_speed_mps: float = 0.0
    max_speed_mps: float = 0.0
    # The ranges that the view allows, and the one for follow_range_m=0. Zero until a target was visible.
    near_range_m: float = 0.0
    center_range_m: float = 0.0
    far_range_m: float = 0.0
    half_fov_rad: float = 0.0
    # Whether the camera can face the target from any side, which `angle` and `orbit` require.
    can_circle: bool = False
    # The unit vector of the target's direction of travel; zero until it has moved.
    travel_east: float = 0.0
    travel_north: float = 0.0
    # The value of a `GimbalState`.
    gimbal_state: str = GimbalState.OFF.value
