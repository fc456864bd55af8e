"""The controller's parameters."""

from dataclasses import dataclass

from uav_follow.errors import ParameterError
from uav_follow.parameters import Parameters, parameter

# The shots. Those that fly around the target move in directions that the camera does not see.
CIRCLING_POLICIES = ("angle", "orbit")
POLICIES = ("gated", "always", "aim", *CIRCLING_POLICIES)


@dataclass(frozen=True)
class GimbalParameters(Parameters):
    """The steering of a gimbal."""

    steer_gimbal: bool = parameter(
        False, "Point the gimbal at the target while engaged. It requires `mount` to be `gimbal` or `tf`."
    )
    steer_gimbal_disengaged: bool = parameter(
        False, "With `steer_gimbal`, also point it at a selected target while the pilot flies."
    )
    gimbal_latency_s: float = parameter(
        0.25,
        "The time that the gimbal takes to follow a command. A wrong value moves a fast target off center.",
        unit="s",
        limits=(0.0, 1.0),
    )
    max_gimbal_rate_dps: float = parameter(
        60.0,
        "The limit of the camera's pitch rate and azimuth rate. Keep it below the gimbal's own.",
        unit="deg/s",
        limits=(10.0, 180.0),
    )
    max_gimbal_pan_deg: float = parameter(
        180.0,
        "The pan limit to each side of the nose, within the gimbal's own. Lower it to keep the landing gear "
        "out of the image; 0 only tilts.",
        unit="deg",
        limits=(0.0, 180.0),
    )
    max_gimbal_pitch_deg: float = parameter(
        90.0,
        "The pitch limit below the horizon, within the gimbal's own. Below 80, the vehicle evades an "
        "approaching target instead of letting it pass underneath.",
        unit="deg",
        limits=(20.0, 90.0),
    )
    tgt_system: int = parameter(
        1, "The autopilot's MAVLink system id. With a wrong id, the gimbal ignores commands.", limits=(1, 255)
    )
    mavros_system_id: int = parameter(
        0,
        "MAVROS's own `system_id`; 0 means `tgt_system`. With a wrong id, PX4 drops the gimbal's commands.",
        limits=(0, 255),
    )
    mavros_component_id: int = parameter(
        191, "MAVROS's own `component_id`. With a wrong id, PX4 drops the gimbal's commands.", limits=(1, 255)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steer_gimbal_disengaged and not self.steer_gimbal:
            raise ParameterError("parameter 'steer_gimbal_disengaged' requires steer_gimbal:=true")

    def check_mount(self, mount: str) -> None:
        """Raise ParameterError unless the geolocator's `mount` measures a steered camera's attitude."""
        if self.steer_gimbal and mount not in ("gimbal", "tf"):
            raise ParameterError(f"parameter 'steer_gimbal' requires mount gimbal or tf, not '{mount}'")


@dataclass(frozen=True)
class ControllerParameters(GimbalParameters):
    policy: str = parameter(
        "gated",
        "The shot. `gated` hovers until the target is about to leave the field of view; `always` holds a "
        "range; `aim` only points; `angle` holds `follow_angle_deg`; `orbit` circles the target.",
        choices=POLICIES,
    )
    dry_run: bool = parameter(
        False, "Publish setpoints on follow/dry_run_setpoint only, regardless of flight mode and sticks."
    )
    follow_range_m: float = parameter(
        0.0,
        "The horizontal range of `always`, `angle` and `orbit`, within the field of view. 0 centers the "
        "target, or equals the height with a steered gimbal.",
        unit="m",
        limits=(0.0, 200.0),
    )
    follow_angle_deg: float = parameter(
        0.0,
        "The position of `angle` relative to the target's direction of travel: 0 is behind, 90 on their "
        "left, -90 on their right and 180 in front.",
        unit="deg",
        limits=(-180.0, 180.0),
    )
    follow_height_m: float = parameter(
        0.0,
        "The height above the ground to climb to. The vehicle never descends, so a value below the present "
        "height has no effect.",
        unit="m",
        limits=(0.0, 1000.0),
    )
    orbit_speed_mps: float = parameter(
        1.5,
        "The speed of `orbit` around the target, positive counterclockwise from above. `retreat_speed_mps` "
        "limits it.",
        unit="m/s",
        limits=(-5.0, 5.0),
    )
    gate_margin: float = parameter(
        0.16,
        "The fraction of the image at each edge that the target is kept out of. A low value may lose it.",
        limits=(0.02, 0.4),
    )
    horizon_s: float = parameter(
        2.0,
        "The target's prediction horizon. A short one gives later and harder acceleration.",
        unit="s",
        limits=(1.0, 5.0),
    )
    min_person_px: float = parameter(
        24.0,
        "The vehicle also approaches when the box would become smaller. Too low a value loses the target.",
        unit="px",
        limits=(4.0, 400.0),
    )
    max_speed_mps: float = parameter(
        8.0,
        "The horizontal speed limit. A faster target leaves the field of view.",
        unit="m/s",
        limits=(0.5, 15.0),
    )
    unverified_speed_mps: float = parameter(
        2.5,
        "The speed limit until the autopilot's timeout and loss action have been read and verified.",
        unit="m/s",
        limits=(0.5, 5.0),
    )
    max_acceleration_mps2: float = parameter(
        2.0,
        "The acceleration limit, also assumed for stopping distances. Keep it below the autopilot's own.",
        unit="m/s^2",
        limits=(0.5, 5.0),
    )
    max_climb_mps: float = parameter(
        2.0,
        "The climb rate limit. A low one stops the vehicle on steep terrain.",
        unit="m/s",
        limits=(0.2, 5.0),
    )
    max_yaw_rate_dps: float = parameter(
        60.0, "The yaw rate limit. A high one causes motion blur.", unit="deg/s", limits=(5.0, 180.0)
    )
    floor_m: float = parameter(
        8.0,
        "The minimum clearance above the highest known ground. Trees and wires are not detected.",
        unit="m",
        limits=(3.0, 200.0),
    )
    ceiling_m: float = parameter(
        100.0,
        "The maximum altitude above home. Keep it within the legal limit.",
        unit="m",
        limits=(5.0, 1000.0),
    )
    fence_radius_m: float = parameter(
        300.0,
        "The geofence's radius around home. Keep it inside the autopilot's own geofence.",
        unit="m",
        limits=(10.0, 10000.0),
    )
    min_battery: float = parameter(
        0.25,
        "Following ends below this fraction of the battery's charge. Leave enough to return home.",
        limits=(0.0, 0.9),
    )
    min_cell_voltage_v: float = parameter(
        3.5,
        "Following also ends after 5 s below this voltage per cell. It suits lithium polymer; lower it for "
        "lithium-ion cells. 0 leaves only the charge, which ArduPilot resets to 100% at each boot.",
        unit="V",
        limits=(0.0, 4.0),
    )
    battery_cells: int = parameter(
        0,
        "The number of cells in series. 0 infers it from the voltage, and may count too few in a used "
        "battery or too many in one of 7, 9 or 11 cells.",
        limits=(0, 24),
    )
    min_distance_m: float = parameter(
        5.0,
        "The minimum horizontal distance of approach to the target, unless the camera points straight down.",
        unit="m",
        limits=(5.0, 100.0),
    )
    retreat_speed_mps: float = parameter(
        2.0,
        "The speed limit when reversing, and in `angle` and `orbit` on any course outside the field of view.",
        unit="m/s",
        limits=(0.2, 5.0),
    )
    max_retreat_m: float = parameter(
        10.0,
        "The maximum reversing distance. The airspace behind the vehicle must be clear.",
        unit="m",
        limits=(0.0, 100.0),
    )
    max_shot_retreat_m: float = parameter(
        100.0,
        "Replaces `max_retreat_m` in `angle` and `orbit`, which reverse ahead of a walking target.",
        unit="m",
        limits=(0.0, 10000.0),
    )
    max_coast_s: float = parameter(
        5.0,
        "The maximum time for which an occluded target's prediction is followed.",
        unit="s",
        limits=(0.0, 8.0),
    )
    max_coast_m: float = parameter(
        5.0,
        "The maximum distance for which an occluded target's prediction is followed.",
        unit="m",
        limits=(0.0, 20.0),
    )
    look_out_climb_m: float = parameter(
        2.0,
        "The maximum one-time climb, so that an occluded, receding target reappears inside the field of "
        "view. With 0 it may be lost.",
        unit="m",
        limits=(0.0, 10.0),
    )
    min_confidence: float = parameter(
        0.5, "Engaging requires 1 s of tracking at this confidence. 0 accepts any box.", limits=(0.0, 1.0)
    )
    input_timeout_s: float = parameter(
        0.5,
        "The vehicle stops when its pose or the estimate is older. A long timeout flies on stale data.",
        unit="s",
        limits=(0.1, 2.0),
    )
    stick_threshold_us: int = parameter(
        60,
        "A change this large on RC channels 1 to 4 or a mode switch disengages. Too low a value "
        "disengages on noise.",
        unit="us",
        limits=(10, 400),
    )
    elevation_model: str = parameter(
        "", "The path of a GeoTIFF of terrain heights. The vehicle stops where it has no data."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ceiling_m <= self.floor_m:
            raise ParameterError(f"parameter 'ceiling_m' must exceed floor_m={self.floor_m:g}")
        if self.follow_height_m > self.ceiling_m:
            raise ParameterError(f"parameter 'follow_height_m' must not exceed ceiling_m={self.ceiling_m:g}")

    @property
    def is_circling(self) -> bool:
        return self.policy in CIRCLING_POLICIES

    @property
    def is_steering_gimbal(self) -> bool:
        """A dry run commands nothing, so it does not steer the gimbal."""
        return self.steer_gimbal and not self.dry_run


# The parameters that may change in flight.
LIVE_PARAMETERS = (
    *("policy", "follow_range_m", "follow_angle_deg", "follow_height_m", "orbit_speed_mps"),
    *("min_distance_m", "gate_margin"),
)
