"""Derives the nodes' default parameters from a replay's source. It imports without ROS."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uav_follow.depth.parameters import OFF
from uav_follow.errors import InputError, ParameterError
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.parameters import ScalarValue
from uav_follow.ros.bringup import registry
from uav_follow.ros.bringup.node_parameters import RECORDED_NODES
from uav_follow.sources.assumed_vehicle import AssumedVehicleParameters
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.reader import Bag
from uav_follow.sources.playback import (
    DEFAULT_FOV_DEG,
    ReplayParameters,
    get_sequence_parameters,
    has_assumed_pose,
    is_recording,
)
from uav_follow.sources.telemetry.parameters import check_assumed_pose_names

# A bag is untrusted input: it must not load code, name output files or route topics to a vehicle.
# The replay graph sets these parameters itself.
_OVERRIDDEN_NAMES = {"dry_run", "listen_only", "mavros_prefix", "rangefinder_topic"}
_REPLAY_NODE_NAMES = (*AssumedVehicleParameters.get_specs(), "horizontal_fov_deg", "tracker_only")

_log = logging.getLogger(__name__)


def get_replay_defaults(parameter_sets: Mapping[type, Any]) -> dict[str, ScalarValue]:
    """Return the parameter values that the source implies or recorded. The user's values override them."""
    source = parameter_sets[ReplayParameters].open_source()
    if not isinstance(source, Bag):
        log = parameter_sets[ReplayParameters].open_log(source.frames)
        changed_names = [
            name
            for parameters in (parameter_sets[ReplayParameters], parameter_sets[GeolocatorParameters])
            for name, spec in parameters.get_specs().items()
            if getattr(parameters, name) != spec.default
        ]
        check_assumed_pose_names(changed_names, log)
        return {"pose_source": "assumed", **get_sequence_parameters(source, log)}
    values: dict[str, ScalarValue] = {}
    if layout.POSE not in source.topics_by_role:
        values["mount"] = "stabilised"
    if layout.CAMERA_INFO not in source.topics_by_role and layout.BOX not in source.topics_by_role:
        values["horizontal_fov_deg"] = DEFAULT_FOV_DEG
    recorded = source.custom_data.parameters
    values |= _validate_recorded_parameters(recorded)
    if has_assumed_pose(source, "tf" in (parameter_sets[GeolocatorParameters].mount, recorded.get("mount"))):
        values["pose_source"] = "assumed"
    if is_recording(source) and not parameter_sets[ReplayParameters].box:
        # The frames that the depth model processes depend on the machine, so the recorded fits are used.
        values["depth_model"] = OFF
    if recorded.get("dry_run") is False:
        values["as_flown"] = True
    return values


def _validate_recorded_parameters(recorded: Mapping[str, object]) -> dict[str, ScalarValue]:
    """Return the recorded parameters that a replay applies, and log a warning for each that it rejects."""
    node_specs = registry.get_parameter_specs("replay")
    specs = registry.get_parameter_specs(*RECORDED_NODES) | {
        name: node_specs[name] for name in _REPLAY_NODE_NAMES
    }
    values = {}
    for name in sorted(recorded.keys() - _OVERRIDDEN_NAMES):
        try:
            if name not in specs:
                raise ParameterError(
                    f"a replay has no parameter {name!r} (recorded value: {recorded[name]!r})"
                )
            value = specs[name].validate_value(name, recorded[name])
            if name == "tracker" and ":" in str(value):
                raise ParameterError(f"tracker {value!r} is a Python plugin; pass tracker:= to load it")
            if name == "elevation_model" and value and not Path(str(value)).expanduser().is_file():
                raise ParameterError(f"elevation_model {value!r} does not exist")
            values[name] = value
        except InputError as error:
            _log.warning("a recorded parameter is not used: %s", error)
    return values
