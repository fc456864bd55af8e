"""Validates a ROS parameter file before any node starts, and merges it with the launch arguments."""

import difflib
import logging
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from uav_follow.control.parameters import GimbalParameters
from uav_follow.errors import InputError, ParameterError, create_unknown_name_error
from uav_follow.ros.bringup import registry
from uav_follow.ros.bringup.modes import Mode
from uav_follow.ros.bringup.node_parameters import GraphArguments
from uav_follow.sources.file_io import read_yaml

_PARAMETERS_KEY = "ros__parameters"
_MAX_DEPTH = 12
# The suffix that distinguishes the vehicles of a fleet, as in /uav2 or /drone_b.
_VEHICLE_SUFFIX = re.compile(r"(_?\d+|_[A-Za-z]|[A-Z])$")
_MIN_MISSPELLING_SIMILARITY = 0.75

_log = logging.getLogger(__name__)


def read_params_file(path: Path, namespace: str) -> dict[str, dict[str, Any]]:
    """Return the values by node name. A node's own section overrides a wildcard section.

    A section with no namespace, such as `tracker:`, applies in `namespace`; ROS would ignore it.
    """
    document = read_yaml(path, "parameter file")
    values: dict[str, dict[str, Any]] = {node: {} for node in registry.NODES}
    try:
        applicable_sections, other_namespaces, has_own_section = [], set(), False
        for name, body in _iterate_sections(document, ()):
            pattern, _, node = f"/{name}".rpartition("/")
            # A final ** matches nested namespaces as well as the node name.
            if not pattern or _is_namespace_match(f"/{name}" if node == "**" else pattern, namespace):
                applicable_sections.append((node, body))
                has_own_section |= bool(pattern.strip("/*"))
            else:
                other_namespaces.add(pattern)
        literal_names = sorted(other for other in other_namespaces if "*" not in other)
        if literal_names and not has_own_section:
            raise ParameterError(
                f"it has sections for the namespace {literal_names[0]}, but this is {namespace}"
            )
        for other in sorted(other_namespaces):
            if _is_misspelling(other, namespace):
                raise ParameterError(f"the namespace {other} looks like a misspelling of {namespace}")
            _log.warning("parameter file %s: the sections for %s do not apply in %s", path, other, namespace)
        for pattern, body in sorted(applicable_sections, key=lambda section: "*" not in section[0]):
            _apply_section(pattern, dict(_flatten_mapping(body, ())), values)
    except InputError as error:
        raise ParameterError(f"parameter file {path}: {error}") from error
    if not any(values.values()):
        _log.warning("parameter file %s sets no parameter, so the defaults apply", path)
    return values


def _is_namespace_match(pattern: str, namespace: str) -> bool:
    """Match as ROS does, where a /** in `pattern` also matches zero levels."""
    return fnmatchcase(namespace, pattern) or fnmatchcase(namespace, pattern.replace("/**", ""))


def _is_misspelling(other: str, namespace: str) -> bool:
    """Return whether `other` resembles `namespace` without being another vehicle of the same fleet."""
    other_parts, own_parts = (
        [_VEHICLE_SUFFIX.sub("", part) for part in name.split("/")] for name in (other, namespace)
    )
    # A nested namespace, such as that of the vehicle's MAVROS, is deliberate too.
    if other_parts[: len(own_parts)] == own_parts:
        return False
    return (
        difflib.SequenceMatcher(None, other.lower(), namespace.lower()).ratio() >= _MIN_MISSPELLING_SIMILARITY
    )


def _apply_section(pattern: str, section: dict[str, Any], values: dict[str, dict[str, Any]]) -> None:
    nodes = [node for node in registry.NODES if fnmatchcase(node, pattern)]
    if not nodes:
        raise create_unknown_name_error("node", pattern, registry.NODES)
    specs = registry.get_parameter_specs(*nodes)
    for name, value in section.items():
        if name in specs:
            specs[name].validate_value(name, value)
        elif not registry.is_ros_parameter(name):
            raise create_unknown_name_error("parameter", name, specs)
    for node in nodes:
        values[node] |= section


def _iterate_sections(tree: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the node name pattern and the contents of each `ros__parameters` section."""
    for key, subtree in tree.items():
        # A section whose lines are all commented out is parsed as an empty string.
        if not (isinstance(subtree, dict) or subtree == "") or len(path) > _MAX_DEPTH:
            raise ParameterError(f"'{key}' must be nested under a node's name and '{_PARAMETERS_KEY}:'")
        if key == _PARAMETERS_KEY:
            yield "/".join(path) or "**", subtree or {}
        else:
            yield from _iterate_sections(subtree or {}, (*path, key.strip("/")))


def _flatten_mapping(tree: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested mapping with its dotted name."""
    for key, subtree in tree.items():
        if isinstance(subtree, dict) and len(path) < _MAX_DEPTH:
            yield from _flatten_mapping(subtree, (*path, key))
        else:
            yield ".".join((*path, key)), subtree


def resolve_node_values(
    mode: Mode, graph: GraphArguments, arguments: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return the configured values by node. A node ignores the names that it does not declare."""
    file_values = (
        read_params_file(Path(graph.params_file).expanduser(), graph.namespace) if graph.params_file else {}
    )
    values = {node: {**file_values.get(node, {}), **arguments, **mode.fixed_values} for node in mode.nodes}
    if mode.is_simulated:
        # The simulator has a mount even if the file, like config/follow.yaml, leaves it unstated.
        for section in values.values():
            if section.get("mount") == "unstated" and "mount" not in arguments:
                del section["mount"]
        if registry.build_parameter_set(GimbalParameters, values["follow_controller"]).steer_gimbal:
            values["geolocator"].setdefault("mount", values[mode.source].get("mount", "gimbal"))
    if not mode.is_live:
        # The vehicle's description and limits must be the same for the source as for the other nodes.
        for node in mode.nodes[1:]:
            values[mode.source] = {**values[node], **values[mode.source]}
    if mode.is_simulated:
        from uav_follow.ros.sim.parameters import resolve_camera_values

        source = resolve_camera_values(file_values.get("camera", {}), values[mode.source])
        if source.get("calibration_file") and (names := {"fov_deg", "image_topic"} & arguments.keys()):
            raise ParameterError(f"{min(names)} conflicts with calibration_file={source['calibration_file']}")
        values[mode.source] = source
    if mode.source == "gazebo":
        _adapt_to_gazebo(values, is_emulated=mode.is_emulated(values[mode.source]))
    return values


def _adapt_to_gazebo(values: dict[str, dict[str, Any]], *, is_emulated: bool) -> None:
    """Gazebo's camera has only a size and a field of view, and its world is that of the scenario."""
    source = values["gazebo"]
    if source.get("route_file"):
        raise ParameterError("route_file needs the built-in simulator; use `run sim` or `simulate`")
    if is_emulated and source.get("elevation_model"):
        _log.warning("elevation_model is ignored: Gazebo's ground is that of the scenario")
        for section in values.values():
            section.pop("elevation_model", None)
    source |= {"calibration_file": "", "elevation_model": ""}
