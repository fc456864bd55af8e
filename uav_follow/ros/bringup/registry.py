"""The parameter sets of each node. It does not import ROS, and imports a set's module only on demand."""

import pkgutil
from collections.abc import Mapping
from typing import TypeVar

from uav_follow.parameters import Parameters, ParameterSpec

ParametersT = TypeVar("ParametersT", bound=Parameters)

_CONTROL = "control.parameters:ControllerParameters"
_FRAMES = "ros.bringup.node_parameters:FrameParameters"
_LENS = "sources.calibration:IntrinsicsParameters"
_GEOLOCATION = "geolocation.parameters:GeolocatorParameters"
_RECORD = "ros.bringup.node_parameters:RecordParameters"
_MAVROS = "ros.bringup.node_parameters:MavrosParameters"
# The simulator checks a flight against the controller's configured limits.
_SIM = (
    "sim.parameters:SimParameters",
    "ros.sim.parameters:FlightOutputParameters",
    _CONTROL,
    _RECORD,
    _MAVROS,
    _FRAMES,
)
_PARAMETER_SETS = {
    "camera": ("sources.camera:CameraParameters", _LENS, _FRAMES),
    "tracker": ("tracking.stage:TrackerParameters",),
    "geolocator": (_GEOLOCATION, _MAVROS),
    "depth": ("depth.parameters:DepthParameters",),
    "people": ("detection.parameters:PeopleParameters",),
    "follow_controller": (
        _CONTROL,
        "ros.bringup.node_parameters:ControllerReplayParameters",
        _MAVROS,
        _FRAMES,
    ),
    "console": ("console.parameters:ConsoleParameters", _MAVROS, _FRAMES),
    "recorder": (_RECORD, _MAVROS),
    "replay": ("sources.playback:ReplayParameters", _LENS, _GEOLOCATION, _RECORD, _MAVROS, _FRAMES),
    "sim": _SIM,
    "gazebo": ("ros.sim.parameters:GazeboParameters", *_SIM),
}
NODES = tuple(_PARAMETER_SETS)
# With `share_processes`, each of these executables replaces two nodes. The controller always runs alone.
NODES_BY_SHARED_EXECUTABLE = {
    "console_and_people": ("console", "people"),
    "tracker_and_geolocator": ("tracker", "geolocator"),
}
# These run inside a command, and belong to no graph.
_PARAMETER_SETS |= {
    "doctor": (_MAVROS,),
    "bench": (_RECORD, _MAVROS, _FRAMES),
    "conformance": (_MAVROS, _FRAMES),
}


def get_parameter_set_types(node: str) -> list[type[Parameters]]:
    return [pkgutil.resolve_name(f"uav_follow.{name}") for name in _PARAMETER_SETS[node]]


def get_parameter_specs(*nodes: str) -> dict[str, ParameterSpec]:
    """Return the specs of all parameters of `nodes`, by name."""
    set_types = [set_type for node in nodes for set_type in get_parameter_set_types(node)]
    return {name: spec for set_type in set_types for name, spec in set_type.get_specs().items()}


def build_parameter_sets(node: str, values: Mapping[str, object]) -> dict[type, Parameters]:
    """Return the node's validated parameter sets by type. Undeclared names in `values` are ignored."""
    return {set_type: build_parameter_set(set_type, values) for set_type in get_parameter_set_types(node)}


def build_parameter_set(parameter_type: type[ParametersT], values: Mapping[str, object]) -> ParametersT:
    """Build one set from those of `values` that it declares."""
    specs = parameter_type.get_specs()
    return parameter_type.from_values({name: values[name] for name in specs if name in values})


def is_other_nodes_parameter(node: str, name: str) -> bool:
    """Return whether any node declares `name`. A shared process's nodes need no further imports to check."""
    partners = next((nodes for nodes in NODES_BY_SHARED_EXECUTABLE.values() if node in nodes), ())
    return any(name in get_parameter_specs(other) for other in (*partners, *NODES))


def is_ros_parameter(name: str) -> bool:
    """Return whether rclpy itself declares the parameter `name`."""
    return name in ("use_sim_time", "start_type_description_service") or name.startswith("qos_overrides.")
