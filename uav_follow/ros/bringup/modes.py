"""The graph's modes, which differ in their image source and in the defaults that follow from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from uav_follow.parameters import ScalarValue

ParameterSets = Mapping[type, Any]

# Flight continues if one of these nodes fails.
AUXILIARY_NODES = ("console", "recorder", "depth", "people")
# The camera node's `source` when a third-party driver publishes the images.
DRIVER_SOURCE = "image_topic"


@dataclass(frozen=True)
class Mode:
    """The configuration of one launch file."""

    # The name of the node that publishes the frames.
    source: str
    # Derives every node's defaults from the source's parameters. Users can override them.
    get_defaults: Callable[[ParameterSets], Mapping[str, object]]
    # Values that users cannot override.
    fixed_values: Mapping[str, ScalarValue] = field(default_factory=dict)
    use_sim_time: bool = False

    @property
    def nodes(self) -> tuple[str, ...]:
        """The node names in start order. The controller is last, and is stopped first."""
        return self.source, *AUXILIARY_NODES, "tracker", "geolocator", "follow_controller"

    @property
    def is_live(self) -> bool:
        return self.source == "camera"

    @property
    def is_simulated(self) -> bool:
        return self.source in ("sim", "gazebo")

    def is_emulated(self, source_values: Mapping[str, Any]) -> bool:
        """Return whether the built-in emulator is the autopilot, as opposed to hardware or a SITL."""
        if self.source != "gazebo":
            return self.is_simulated
        from uav_follow.ros.sim.parameters import GazeboParameters

        return not GazeboParameters.from_values({"sitl": source_values.get("sitl", False)}).sitl


def _get_replay_defaults(parameter_sets: ParameterSets) -> dict[str, ScalarValue]:
    from uav_follow.ros.replay.parameters import get_replay_defaults

    return get_replay_defaults(parameter_sets)


def _get_sim_defaults(parameter_sets: ParameterSets) -> Mapping[str, object]:
    from uav_follow.ros.sim.parameters import get_sim_defaults

    return get_sim_defaults(parameter_sets)


def _get_gazebo_defaults(parameter_sets: ParameterSets) -> Mapping[str, object]:
    from uav_follow.ros.sim.parameters import get_gazebo_defaults

    return get_gazebo_defaults(parameter_sets)


MODES = {
    "follow": Mode("camera", lambda _: {}),
    "gazebo": Mode("gazebo", _get_gazebo_defaults, use_sim_time=True),
    "sim": Mode("sim", _get_sim_defaults),
    # Telemetry is published in the graph's namespace, and the controller has no MAVROS publisher or client.
    "replay": Mode(
        "replay",
        _get_replay_defaults,
        {"dry_run": True, "listen_only": True, "mavros_prefix": "replay"},
        use_sim_time=True,
    ),
}
