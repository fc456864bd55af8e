"""The simulator's parameters."""

from dataclasses import dataclass

from uav_follow.geolocation.parameters import MountParameters
from uav_follow.parameters import parameter
from uav_follow.sim.scenarios import SCENARIO_NAMES, WorldOptions
from uav_follow.sim.site import MAX_DURATION_S, SiteParameters
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS

# These have an effect only on a steered gimbal.
GIMBAL_FAULT_NAMES = (
    "gimbal_takeover",
    "gimbal_knob",
    "stuck_gimbal",
    "slow_gimbal",
    "gimbal_error",
    "silent_gimbal_manager",
)
FAULT_NAMES = (
    "frozen_camera",
    "black_camera",
    "silent_camera",
    "late_pose",
    "missing_pose",
    "nan_pose",
    "tracker_jump",
    "blinking_tracker",
    "estimator_reset",
    "stamp_step",
    "clock_step",
    "link_loss",
    "mavros_restart",
    "mode_change",
    "stick",
    "low_battery",
    "silent_gimbal",
    "controller_death",
    "controller_stall",
    "failsafe",
    "mavros_backlog",
    "missing_attitude",
    "missing_heartbeat",
    "missing_rc",
    "silent_rangefinder",
    "stuck_rangefinder",
    *GIMBAL_FAULT_NAMES,
)


@dataclass(frozen=True)
class SimParameters(WorldOptions, SiteParameters, MountParameters):
    """The scenario, vehicle, camera, disturbances and injected fault."""

    scenario: str = parameter(
        "walk", "The scenario, which sets the motion of the people.", choices=SCENARIO_NAMES
    )
    seed: int = parameter(
        0, "The random seed of paths, clothing, wind and sensor errors.", limits=(0, 2**32 - 1)
    )
    duration_s: float = parameter(
        0.0,
        "The flight duration. 0 uses the scenario's or the route's.",
        unit="s",
        limits=(0.0, MAX_DURATION_S),
    )
    auto_start: bool = parameter(True, "The scripted pilot also selects the target, engages and confirms.")
    autopilot: str = parameter("px4", "The emulated autopilot.", choices=tuple(AUTOPILOTS))
    autopilot_setup: str = parameter(
        "advised",
        "The autopilot's parameters: recommended values, factory defaults, or unreadable factory defaults.",
        choices=("advised", "factory", "unreadable"),
    )
    height_m: float = parameter(
        15.0,
        "The initial height. At 0 the vehicle is disarmed on the ground.",
        unit="m",
        limits=(0.0, 200.0),
    )
    mount: str = parameter(
        "stabilised", "The camera mount type.", choices=("stabilised", "fixed", "north_locked", "gimbal")
    )
    camera_pitch_deg: float = parameter(
        45.0, "The camera's pitch below the horizon; 90 is nadir.", unit="deg", limits=(15.0, 90.0)
    )
    gimbal_pan_travel_deg: float = parameter(
        135.0,
        "How far the gimbal pans to each side of the nose. 0 only tilts.",
        unit="deg",
        limits=(0.0, 180.0),
    )
    gimbal_pitch_travel_deg: float = parameter(
        90.0, "How far the gimbal tilts below the horizon.", unit="deg", limits=(20.0, 90.0)
    )
    fov_deg: float = parameter(70.0, "The horizontal field of view.", unit="deg", limits=(10.0, 130.0))
    calibration_file: str = parameter(
        "", "A real camera's calibration. It sets the image size and intrinsics; distortion is not rendered."
    )
    width: int = parameter(1280, "The image width.", unit="px", limits=(160, 3840))
    height: int = parameter(720, "The image height.", unit="px", limits=(120, 2160))
    fps: float = parameter(
        15.0, "The camera's frame rate. A low rate makes tracking harder.", unit="Hz", limits=(3.0, 60.0)
    )
    soft_ground: bool = parameter(
        False, "Render the ground at half resolution, which is faster and resembles compressed video."
    )
    camera_delay_s: float = parameter(
        0.08, "The latency from exposure to delivery.", unit="s", limits=(0.0, 1.0)
    )
    wind_mps: float = parameter(
        2.0, "The mean wind speed, from a seeded direction.", unit="m/s", limits=(0.0, 12.0)
    )
    gust_mps: float = parameter(
        1.0, "Standard deviation of the gusts on each axis.", unit="m/s", limits=(0.0, 5.0)
    )
    attitude_noise_deg: float = parameter(
        0.5, "Standard deviation of the slow drift in roll, pitch and heading.", unit="deg", limits=(0.0, 5.0)
    )
    heading_bias_deg: float = parameter(0.0, "A constant compass bias.", unit="deg", limits=(-30.0, 30.0))
    height_noise_m: float = parameter(
        0.3, "Standard deviation of the slow drift in height.", unit="m", limits=(0.0, 5.0)
    )
    mount_pitch_error_deg: float = parameter(
        0.0, "The camera's true pitch minus the configured or reported one.", unit="deg", limits=(-30.0, 30.0)
    )
    mount_yaw_error_deg: float = parameter(
        0.0, "The camera's true yaw minus the configured or reported one.", unit="deg", limits=(-30.0, 30.0)
    )
    reported_fov_deg: float = parameter(
        0.0,
        "The horizontal field of view in the published calibration. 0 is the true one.",
        unit="deg",
        limits=(0.0, 170.0),
    )
    stamp_delay_s: float = parameter(
        0.0,
        "The time from exposure to the frame's stamp, as with a network camera. It adds to camera_delay_s.",
        unit="s",
        limits=(0.0, 1.0),
    )
    home_height_m: float = parameter(
        0.0,
        "Home's height above the ground, as after a take-off from a roof, or below it if negative.",
        unit="m",
        limits=(-100.0, 100.0),
    )
    synthetic_flow: bool = parameter(False, "The synthetic tracker also reports the ground's optical flow.")
    rangefinder: bool = parameter(False, "Simulate a downward rangefinder.")
    fault: str = parameter(
        "none",
        "The injected fault. Tracker faults, controller faults and `clock_step` have no effect under ROS.",
        choices=("none", *FAULT_NAMES),
    )
    fault_at_s: float = parameter(10.0, "The fault's start time.", unit="s", limits=(0.0, 3600.0))
    fault_for_s: float = parameter(4.0, "The fault's duration.", unit="s", limits=(0.0, 3600.0))

    def get_geolocator_values(self) -> dict[str, object]:
        """Return the geolocator parameters that describe the simulated camera mount."""
        names = ("mount", "camera_pitch_deg", *MountParameters.get_specs())
        return {name: getattr(self, name) for name in names} | {"pose_source": "simulated"}
