"""The geolocator's parameters."""

from dataclasses import dataclass

from uav_follow.parameters import Parameters, parameter


@dataclass(frozen=True)
class MountParameters(Parameters):
    """The camera's pose on the vehicle, shared with the simulator's camera."""

    camera_yaw_deg: float = parameter(
        0.0,
        "Camera yaw, positive to the left of the nose, or to the west of north when `north_locked`. Unused "
        "by `gimbal` and `tf`.",
        unit="deg",
        limits=(-180.0, 180.0),
    )
    camera_roll_deg: float = parameter(
        0.0,
        "Camera roll about its optical axis, clockwise from behind; 180 is upside down. Unused by `tf`.",
        unit="deg",
        limits=(-180.0, 180.0),
    )
    camera_forward_m: float = parameter(
        0.0, "Camera offset forward of base_link. Unused by `tf`.", unit="m", limits=(-2.0, 2.0)
    )
    camera_left_m: float = parameter(
        0.0, "Camera offset to the left of base_link. Unused by `tf`.", unit="m", limits=(-2.0, 2.0)
    )
    camera_up_m: float = parameter(
        0.0, "Camera offset above base_link. Unused by `tf`.", unit="m", limits=(-2.0, 2.0)
    )


@dataclass(frozen=True)
class GeolocatorParameters(MountParameters):
    mount: str = parameter(
        "unstated",
        "Camera mount type. No position is estimated while it is `unstated`; a wrong type causes position "
        "errors whenever the vehicle tilts or yaws.",
        choices=("unstated", "fixed", "stabilised", "north_locked", "gimbal", "tf"),
    )
    camera_pitch_deg: float = parameter(
        45.0,
        "Camera pitch, positive down; 90 is nadir. Unused by `gimbal` and `tf`. From 15 m at 45, each "
        "degree of error displaces the target by 0.5 m.",
        unit="deg",
        limits=(-30.0, 120.0),
    )
    gimbal_frame: str = parameter(
        "auto",
        "Reference frame of a `gimbal`'s reported attitude: the horizon, or the vehicle's body as for a "
        "servo mount. `auto` reads the autopilot's mount parameters. A wrong frame causes position errors "
        "whenever the vehicle tilts.",
        choices=("auto", "level", "body"),
    )
    camera_time_offset_s: float = parameter(
        0.0,
        "Offset added to an image stamp to get the exposure time; negative for a camera that stamps late. A "
        "wrong offset makes a stationary target appear to move when the vehicle yaws.",
        unit="s",
        limits=(-1.0, 1.0),
    )
    box_kind: str = parameter(
        "body",
        "What the target box encloses. A wrong value displaces the target by 1 m and corrupts the range "
        "from box size.",
        choices=("body", "head"),
    )
    elevation_model: str = parameter(
        "",
        "Path of a GeoTIFF elevation model that covers home. If empty, slopes are estimated from box size "
        "and parallax.",
    )
    elevation_error_m: float = parameter(
        1.0,
        "Standard deviation of the elevation model's heights relative to home. Too low makes the covariance "
        "too small.",
        unit="m",
        limits=(0.0, 20.0),
    )
    attitude_error_deg: float = parameter(
        0.5,
        "Standard deviation of the camera's roll and pitch. Too low makes the covariance too small.",
        unit="deg",
        limits=(0.01, 10.0),
    )
    heading_error_deg: float = parameter(
        1.5,
        "Standard deviation of the camera's heading, the compass's bias included. Too low makes the "
        "covariance too small.",
        unit="deg",
        limits=(0.01, 30.0),
    )
    height_error_m: float = parameter(
        0.3,
        "Standard deviation of the vehicle's height above home. Too low makes the covariance too small.",
        unit="m",
        limits=(0.01, 10.0),
    )
    gps_error_m: float = parameter(
        1.5,
        "Standard deviation of the vehicle's GPS position on each horizontal axis, if the receiver reports "
        "none. Too low makes the radius of `target/fix` too small.",
        unit="m",
        limits=(0.0, 100.0),
    )
    max_mount_error_deg: float = parameter(
        15.0,
        "Largest expected error of the camera's pitch and yaw, which are calibrated in flight. It widens the "
        "covariance until they are observed. Too low leaves a wrong mount uncorrected.",
        unit="deg",
        limits=(0.0, 30.0),
    )
    max_fov_error: float = parameter(
        0.3,
        "Largest expected relative error of the field of view, likewise.",
        limits=(0.0, 0.5),
    )
    max_time_offset_error_s: float = parameter(
        0.5,
        "Largest expected lateness of the image stamps beyond camera_time_offset_s, likewise.",
        unit="s",
        limits=(0.0, 1.0),
    )
    max_ground_offset_m: float = parameter(
        30.0,
        "Largest expected height of a newly selected target's ground above or below home or the elevation "
        "model. It widens the covariance until that height is observed; set 0 on a level site. It does not "
        "affect the estimate or the ground clearance.",
        unit="m",
        limits=(0.0, 1000.0),
    )
    pose_source: str = parameter(
        "measured",
        "Origin of the vehicle's pose. The simulator and the replay set it, so that the console, the report "
        "and the exports mark positions that are not real.",
        choices=("measured", "assumed", "simulated"),
    )
    max_error_m: float = parameter(
        10.0,
        "A box is rejected when attitude error alone gives a larger position standard deviation, as near "
        "the horizon. Too high admits gross position errors.",
        unit="m",
        limits=(0.5, 1000.0),
    )
    max_wait_s: float = parameter(
        0.3,
        "Maximum time that a box is queued for the pose at its stamp. Below the pose period, boxes are "
        "rejected.",
        unit="s",
        limits=(0.0, 2.0),
    )
    frame_prefix: str = parameter("", "Prefix of every TF frame name, such as `uav1/`.")
    broadcast_tf: bool = parameter(
        True, "Broadcast map -> base_link. Disable it if another node does, or the transforms conflict."
    )
