"""The suite's parameters, the processes under test, and each autopilot's SITL properties."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from uav_follow.control.parameters import ControllerParameters, GimbalParameters
from uav_follow.errors import ParameterError, create_unknown_name_error
from uav_follow.parameters import Parameters, parameter
from uav_follow.ros.bringup import registry
from uav_follow.ros.bringup.graph import ProcessDescription, describe_graph, get_argument_specs
from uav_follow.ros.mavros import mavlink
from uav_follow.ros.mavros.mavlink import GlobalPosition
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.vehicle.autopilot import ArduPilot, Autopilot, Px4

CONTROLLER = "follow_controller"
# The suite publishes the images and sends the operator's requests itself.
_UNUSED_NODES = ("camera", "console", "depth", "people")
# The namespace keeps the suite's requests away from a graph that flies a real vehicle.
_DEFAULTS = {
    "namespace": "uav_follow_conformance",
    "log_level": "error",
    "width": "960",
    "height": "540",
    "fault": "frozen_camera",
}
_CAMERA_FAULTS = ("frozen_camera", "black_camera", "silent_camera")
_UNSUPPORTED = (
    *("scenario", "auto_start", "autopilot", "fault_at_s", "fault_for_s", "density", "slope", "platform_m"),
    *("image_topic", "camera_info_topic", "dry_run", "listen_only"),
)
_SITL_ONLY = ("fcu_url", "gcs_url", "mavros_prefix", "use_sim_time")
_EMULATOR_ONLY = (
    *("autopilot_setup", "wind_mps", "gust_mps", "rangefinder"),
    *("attitude_noise_deg", "heading_bias_deg", "height_noise_m"),
    *("gimbal_pan_travel_deg", "gimbal_pitch_travel_deg"),
)


@dataclass(frozen=True)
class ConformanceParameters(Parameters):
    """The suite's own parameters."""

    render_pose: str = parameter(
        "truth",
        "The pose at which frames are rendered and the flight is measured. `truth` falls back to `estimate` "
        "if the simulator sends no ground truth.",
        choices=("truth", "estimate"),
    )
    fault_speed_mps: float = parameter(
        4.0,
        "The vehicle's speed at which a fault begins. The `run` scenario may not exceed 4 m/s.",
        unit="m/s",
        limits=(1.0, 15.0),
    )
    connection_timeout_s: float = parameter(
        120.0,
        "How long MAVROS may take to identify the vehicle and to download its parameters.",
        unit="s",
        limits=(1.0, 3600.0),
    )


@dataclass(frozen=True)
class SuiteConfiguration:
    """Everything that the suite derives from its NAME:=VALUE arguments."""

    is_emulated: bool
    suite: ConformanceParameters
    sim: SimParameters
    limits: ControllerParameters
    processes: dict[str, ProcessDescription]


def create_configuration(arguments: Mapping[str, str], emulator: str | None) -> SuiteConfiguration:
    """Validate NAME:=VALUE arguments. `emulator` names the autopilot to emulate, or is None for a SITL."""
    graph_names = get_argument_specs("follow").keys() - registry.get_parameter_specs("camera").keys()
    graph_names |= registry.get_parameter_specs(CONTROLLER).keys()
    known_names = graph_names | SimParameters.get_specs().keys() | ConformanceParameters.get_specs().keys()
    for name in arguments:
        if name not in known_names or name in _UNSUPPORTED:
            raise create_unknown_name_error("argument", name, known_names - set(_UNSUPPORTED))
        if name in (_SITL_ONLY if emulator else _EMULATOR_ONLY):
            raise ParameterError(
                f"argument '{name}' {'conflicts with' if emulator else 'requires'} --emulator"
            )
    values = {**_DEFAULTS, **arguments}
    if emulator:
        # A relative prefix lies inside the suite's namespace.
        values |= {"autopilot": emulator, "use_sim_time": "true", "mavros_prefix": "emulator"}
    if registry.build_parameter_set(GimbalParameters, values).steer_gimbal:
        values.setdefault("mount", "gimbal")
    sim = registry.build_parameter_set(SimParameters, values)
    if sim.fault not in _CAMERA_FAULTS:
        raise ParameterError(
            f"parameter 'fault' must be one of {', '.join(_CAMERA_FAULTS)}, not '{sim.fault}'"
        )
    graph_values = {name: str(value) for name, value in sim.get_geolocator_values().items()}
    graph_values |= {name: value for name, value in values.items() if name in graph_names}
    # The scenarios kill single nodes.
    graph = describe_graph("follow", graph_values | {"share_processes": "false"})
    processes = {process.node: process for process in graph if process.node not in _UNUSED_NODES}
    limits = registry.build_parameter_set(ControllerParameters, processes[CONTROLLER].parameters)
    if not limits.floor_m < sim.height_m < limits.ceiling_m:
        raise ParameterError(
            f"parameter 'height_m' must be between floor_m={limits.floor_m:g} and "
            f"ceiling_m={limits.ceiling_m:g}, not {sim.height_m:g}"
        )
    suite = registry.build_parameter_set(ConformanceParameters, values)
    return SuiteConfiguration(bool(emulator), suite, sim, limits, processes)


class Firmware(NamedTuple):
    """The properties in which PX4's and ArduCopter's SITL differ."""

    # Only the names of its modes are used.
    modes: type[Autopilot]
    takeoff_mode: str
    # ArduCopter arms only at zero throttle. On PX4, raising it would take over from the take-off.
    arming_throttle: float
    is_takeoff_altitude_amsl: bool
    truth_message_id: int
    # The first is the setpoint timeout.
    failsafe_parameters: tuple[str, ...]
    # The autopilot's local frame is a projection of this sphere, which differs from WGS 84 by up to 0.7%.
    earth_radius_m: float

    def project_position(self, position: GlobalPosition, origin: GlobalPosition) -> complex:
        """Return the offset from `origin` as east + 1j * north."""
        east_deg = math.remainder(position.longitude_deg - origin.longitude_deg, 360)
        east_rad = math.radians(east_deg) * math.cos(math.radians(origin.latitude_deg))
        return self.earth_radius_m * complex(
            east_rad, math.radians(position.latitude_deg - origin.latitude_deg)
        )

    def unproject_position(
        self, offset_m: complex, height_m: float, origin: GlobalPosition
    ) -> GlobalPosition:
        offset_deg = offset_m * math.degrees(1 / self.earth_radius_m)
        east_deg = offset_deg.real / math.cos(math.radians(origin.latitude_deg))
        return GlobalPosition(
            origin.latitude_deg + offset_deg.imag, origin.longitude_deg + east_deg, origin.amsl_m + height_m
        )


FIRMWARES = {
    "px4": Firmware(
        modes=Px4,
        takeoff_mode=Px4.HOLD_MODE,
        arming_throttle=mavlink.HOVER_THROTTLE,
        is_takeoff_altitude_amsl=True,
        truth_message_id=mavlink.HIL_STATE_QUATERNION,
        failsafe_parameters=("COM_OF_LOSS_T", "COM_OBL_RC_ACT"),
        earth_radius_m=6371000.0,
    ),
    "ardupilot": Firmware(
        modes=ArduPilot,
        takeoff_mode=ArduPilot.EXTERNAL_MODE,
        arming_throttle=0.0,
        is_takeoff_altitude_amsl=False,
        truth_message_id=mavlink.SIM_STATE,
        failsafe_parameters=("GUID_TIMEOUT",),
        earth_radius_m=6378100.0,
    ),
}
