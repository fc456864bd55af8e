"""Builds the process descriptions of a graph from a mode and its arguments. It does not import ROS."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import yaml

from uav_follow.control.parameters import GimbalParameters
from uav_follow.depth.parameters import ModelParameters
from uav_follow.errors import ParameterError, create_unknown_name_error
from uav_follow.messages import topic_names
from uav_follow.parameters import ParameterSpec, ScalarValue
from uav_follow.ros.bringup import registry
from uav_follow.ros.bringup.environment import get_mavros_environment, get_node_environment
from uav_follow.ros.bringup.modes import AUXILIARY_NODES, DRIVER_SOURCE, MODES, Mode
from uav_follow.ros.bringup.node_parameters import GraphArguments, build_recorder_values
from uav_follow.ros.bringup.params_file import resolve_node_values
from uav_follow.sources.calibration import is_rectified_topic


@dataclass(frozen=True)
class ProcessDescription:
    """How to start one node, for both the supervisor and `ros2 launch`."""

    # The name of the executable, which is that of its node unless it is shared.
    node: str
    namespace: str
    parameters: dict[str, ScalarValue]
    remaps: dict[str, str]
    log_level: str
    environment: dict[str, str]
    # Whether the graph shuts down when this process exits, as for the simulator and the replay.
    is_required: bool
    package: str = "uav_follow"
    # Whether the process emulates the vehicle and its MAVROS.
    is_emulated: bool = False

    @property
    def nodes(self) -> tuple[str, ...]:
        return registry.NODES_BY_SHARED_EXECUTABLE.get(self.node, (self.node,))

    @property
    def is_auxiliary(self) -> bool:
        return set(self.nodes) <= set(AUXILIARY_NODES)

    @property
    def restart_delay_s(self) -> float:
        """The respawn delay, which keeps a repeatedly failing node from starving the flight nodes of CPU."""
        if self.package == "mavros":
            # It aborts immediately without its geoid or its serial port.
            return 2.0
        return 5.0 if self.is_auxiliary else 0.0

    def should_shut_down_graph(self, exit_status: int) -> bool:
        """Return whether this exit shuts down the graph; otherwise the node is respawned.

        A flight node that exits with an error status would fail again, unlike one that a signal killed.
        """
        return self.is_required or (exit_status > 0 and not self.is_auxiliary)


def get_argument_specs(mode_name: str) -> dict[str, ParameterSpec]:
    """Return the specs of the mode's NAME:=VALUE arguments: the graph's, and its nodes' parameters."""
    return GraphArguments.get_specs() | registry.get_parameter_specs(*MODES[mode_name].nodes)


def describe_graph(mode_name: str, arguments: Mapping[str, str]) -> list[ProcessDescription]:
    """Validate every parameter, and return the mode's processes, upstream first."""
    mode = MODES[mode_name]
    specs = get_argument_specs(mode_name)
    for name in arguments.keys() - specs.keys():
        raise create_unknown_name_error("argument", name, specs)
    graph_values = {name: arguments[name] for name in GraphArguments.get_specs() if name in arguments}
    graph = GraphArguments.from_values({"use_sim_time": mode.use_sim_time, **graph_values})
    if graph.image_topic and mode.source not in ("camera", "gazebo"):
        raise ParameterError(f"image_topic requires a real camera; mode {mode_name} publishes its own frames")
    if graph.fcu_url and not mode.is_live:
        raise ParameterError(
            f"fcu_url requires mode follow; mode {mode_name} must not connect to a real vehicle"
        )
    for name in mode.fixed_values.keys() & arguments.keys():
        if specs[name].validate_value(name, arguments[name]) != mode.fixed_values[name]:
            raise ParameterError(f"{name} cannot be changed in {mode_name}")

    configured_values = resolve_node_values(mode, graph, arguments)
    source_parameter_sets = registry.build_parameter_sets(mode.source, configured_values[mode.source])
    defaults = mode.get_defaults(source_parameter_sets)
    is_emulated = mode.is_emulated(configured_values[mode.source])
    if is_emulated:
        prefix = get_emulator_prefix(str(configured_values[mode.source].get("mavros_prefix", "/mavros")))
        configured_values = {
            node: values | {"mavros_prefix": prefix} for node, values in configured_values.items()
        }
    processes_by_node = {
        node: _describe_process(node, {**defaults, **configured_values[node]}, mode, graph)
        for node in mode.nodes
    }
    processes_by_node[mode.source] = replace(processes_by_node[mode.source], is_emulated=is_emulated)
    mount = str(processes_by_node["geolocator"].parameters.get("mount", "unstated"))
    if mode.source != "replay":
        registry.build_parameter_set(GimbalParameters, configured_values["follow_controller"]).check_mount(
            mount
        )
    if graph.image_topic and mode.is_live:
        processes_by_node = _adapt_to_driver(processes_by_node, graph, arguments)
    processes = _select_active_processes(processes_by_node)
    if graph.share_processes:
        processes = _share_processes(processes)
    return [_describe_mavros_process(graph, processes), *processes] if graph.fcu_url else processes


def get_emulator_prefix(mavros_prefix: str) -> str:
    """Return the MAVROS prefix of an emulated vehicle, which always differs from `mavros_prefix`."""
    return f"/sim{mavros_prefix}" if mavros_prefix.startswith("/") else f"sim/{mavros_prefix}"


def _adapt_to_driver(
    processes_by_node: dict[str, ProcessDescription], graph: GraphArguments, arguments: Mapping[str, str]
) -> dict[str, ProcessDescription]:
    """With `image_topic`, the camera node only publishes a configured or a rectified calibration, if any."""
    for name in sorted(arguments.keys() & {"source", "preset", "width", "height", "fps", "loop"}):
        raise ParameterError(f"{name} has no effect with image_topic; configure it in the camera's driver")
    camera = processes_by_node["camera"]
    is_configured = camera.parameters.get("calibration_file") or camera.parameters.get("horizontal_fov_deg")
    if not (is_configured or is_rectified_topic(graph.image_topic)):
        return {node: process for node, process in processes_by_node.items() if node != "camera"}
    if is_configured and graph.camera_info_topic:
        raise ParameterError(
            "camera_info_topic conflicts with calibration_file and horizontal_fov_deg; set one"
        )
    # The driver's own CameraInfo may be on camera/camera_info. Only the camera node reads it.
    remaps = graph.remaps | {topic_names.CAMERA_INFO: topic_names.CALIBRATION}
    return {node: replace(process, remaps=remaps) for node, process in processes_by_node.items()} | {
        "camera": replace(camera, parameters=camera.parameters | {"source": DRIVER_SOURCE})
    }


def _select_active_processes(processes_by_node: dict[str, ProcessDescription]) -> list[ProcessDescription]:
    """Omit the nodes that have no work, and pass the other nodes' parameters to the recorder."""
    values = {node: process.parameters for node, process in processes_by_node.items()}
    unused_nodes: set[str] = set()
    if values.get("replay", {}).get("tracker_only"):
        unused_nodes |= {"geolocator", "depth", "people", "follow_controller"}
    if registry.build_parameter_set(ModelParameters, values["depth"]).is_off:
        unused_nodes.add("depth")
    if record_directory := values["recorder"].get("record"):
        values["recorder"] |= build_recorder_values(
            {node: values[node] for node in values.keys() - unused_nodes}, str(record_directory)
        )
    else:
        unused_nodes.add("recorder")
    return [process for node, process in processes_by_node.items() if node not in unused_nodes]


def _share_processes(processes: list[ProcessDescription]) -> list[ProcessDescription]:
    """Merge each pair of nodes that are both active. A node ignores the parameters of the other."""
    by_node = {process.node: process for process in processes}
    for executable, (first_node, second_node) in registry.NODES_BY_SHARED_EXECUTABLE.items():
        if {first_node, second_node} <= by_node.keys():
            first, second = by_node[first_node], by_node.pop(second_node)
            for name in sorted(first.parameters.keys() & second.parameters.keys()):
                if first.parameters[name] != second.parameters[name]:
                    raise ParameterError(
                        f"{name} differs between {first_node} and {second_node}; "
                        "with share_processes:=true it must be equal"
                    )
            by_node[first_node] = replace(
                first, node=executable, parameters=first.parameters | second.parameters
            )
    return list(by_node.values())


def _describe_mavros_process(
    graph: GraphArguments, processes: list[ProcessDescription]
) -> ProcessDescription:
    # With no namespace every MAVROS version uses /mavros. With one, 2.12 and 2.15 differ.
    if any(
        str(process.parameters.get("mavros_prefix", "/mavros")).rstrip("/") != "/mavros"
        for process in processes
    ):
        raise ParameterError("fcu_url starts MAVROS at /mavros; for another mavros_prefix, start it yourself")
    parameters: dict[str, ScalarValue] = {
        "fcu_url": graph.fcu_url,
        "gcs_url": graph.gcs_url,
        "tgt_system": graph.tgt_system,
        "use_sim_time": graph.use_sim_time,
    }
    environment = get_mavros_environment(os.environ)
    return ProcessDescription(
        "mavros_node", "", parameters, {}, graph.log_level, environment, is_required=False, package="mavros"
    )


def _describe_process(
    node: str, values: dict[str, Any], mode: Mode, graph: GraphArguments
) -> ProcessDescription:
    registry.build_parameter_sets(node, values)
    specs = registry.get_parameter_specs(node)
    parameters = {name: specs[name].validate_value(name, values[name]) for name in specs if name in values}
    parameters |= {
        name: yaml.safe_load(str(values[name])) for name in values if registry.is_ros_parameter(name)
    }
    if parameters.setdefault("use_sim_time", graph.use_sim_time) != graph.use_sim_time:
        raise ParameterError(
            "all nodes must use one clock: pass use_sim_time:= as an argument, not in the file"
        )
    is_source = node == mode.source
    is_loopback_only = not (mode.is_live or graph.allow_network)
    environment = get_node_environment(
        os.environ, publishes_images=is_source, is_loopback_only=is_loopback_only
    )
    is_required = is_source and not mode.is_live
    return ProcessDescription(
        node, graph.namespace, parameters, graph.remaps, graph.log_level, environment, is_required
    )
