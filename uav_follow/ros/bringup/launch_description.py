"""Converts a graph to a description for `ros2 launch`."""

import socket
import sys
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from uav_follow.ros.bringup.environment import remove_stale_shared_memory
from uav_follow.ros.bringup.graph import ProcessDescription, describe_graph, get_argument_specs
from uav_follow.ros.bringup.modes import MODES
from uav_follow.ros.bringup.node_parameters import GraphArguments
from uav_follow.ros.bringup.supervisor import prepare_graph

# The namespace locks stay open until `ros2 launch` exits.
_LOCKS: list[socket.socket] = []


def create_launch_description(mode_name: str) -> LaunchDescription:
    """Declare the mode's arguments, and defer creating the nodes until their values are known."""
    graph_defaults = {name: spec.default for name, spec in GraphArguments.get_specs().items()}
    graph_defaults["use_sim_time"] = str(MODES[mode_name].use_sim_time).lower()
    # A node's parameter defaults to empty, which leaves it to the parameter file.
    argument_actions = [
        DeclareLaunchArgument(
            name, default_value=str(graph_defaults.get(name, "")), description=spec.description
        )
        for name, spec in get_argument_specs(mode_name).items()
    ]
    return LaunchDescription(
        [*argument_actions, OpaqueFunction(function=_create_node_actions, args=[mode_name])]
    )


def _create_node_actions(context: LaunchContext, mode_name: str) -> list[Node]:
    names = set(get_argument_specs(mode_name))
    # An including launch file has its own arguments, so only a direct launch can reject a misspelled one.
    if any(token.split("/")[-1] == f"{mode_name}.launch.py" for token in sys.argv):
        names |= {token.partition(":=")[0] for token in sys.argv if ":=" in token}
    arguments = {
        name: value for name, value in context.launch_configurations.items() if name in names and value
    }
    processes = describe_graph(mode_name, arguments)
    _LOCKS.extend(prepare_graph(processes))
    remove_stale_shared_memory()
    return [_create_node_action(process) for process in processes]


def _create_node_action(process: ProcessDescription) -> Node:
    def handle_exit(event: Any, context: LaunchContext) -> list[Shutdown]:
        remove_stale_shared_memory()
        should_shut_down = process.should_shut_down_graph(event.returncode) and not context.is_shutdown
        return [Shutdown(reason=f"{process.node} exited")] if should_shut_down else []

    return Node(
        package=process.package,
        executable=process.node,
        namespace=process.namespace or None,
        parameters=[
            {
                name: ParameterValue(value, value_type=type(value))
                for name, value in process.parameters.items()
            }
        ],
        remappings=list(process.remaps.items()),
        ros_arguments=["--log-level", process.log_level],
        additional_env=process.environment,
        output="screen",
        on_exit=handle_exit,
        respawn=not process.is_required,
        respawn_delay=process.restart_delay_s,
    )
