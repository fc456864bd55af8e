"""The parameters of the graph and of each node's ROS interface. This module does not import ROS."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from uav_follow.errors import OutputFileError, ParameterError
from uav_follow.messages import topic_names
from uav_follow.parameters import Parameters, parameter
from uav_follow.ros.bringup import registry
from uav_follow.sources.bags.type_store import require_rosbags

_ROS_NAME = re.compile(r"(/?[A-Za-z_]\w*)(/[A-Za-z_]\w*)*", re.ASCII)


def check_ros_name(parameter_name: str, value: str) -> None:
    if not _ROS_NAME.fullmatch(value):
        raise ParameterError(
            f"parameter '{parameter_name}' must be a ROS name such as /uav1/mavros, not '{value}'"
        )


@dataclass(frozen=True)
class MavrosParameters(Parameters):
    """The connection to MAVROS."""

    mavros_prefix: str = parameter(
        "/mavros",
        "The namespace of MAVROS's topics and services. If it is wrong, they are all reported as timed out.",
    )
    rangefinder_topic: str = parameter(
        topic_names.MAVROS_RANGEFINDER,
        "The Range topic of a downward rangefinder in MAVROS's distance_sensor plugin, relative to the "
        "prefix. If it is wrong, the minimum ground clearance is enforced without the rangefinder.",
    )
    rangefinder_id: int = parameter(
        0,
        "The downward rangefinder's MAVLink id, for a distance_sensor plugin that has no configuration.",
        limits=(0, 255),
    )
    battery_id: int = parameter(
        0, "The flight battery's MAVLink id; 0 is the first. Other batteries are ignored.", limits=(0, 255)
    )
    listen_only: bool = parameter(
        False, "Create no MAVROS publisher or client, as in a replay. No telemetry streams are requested."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "mavros_prefix", self.mavros_prefix.rstrip("/"))
        check_ros_name("mavros_prefix", self.mavros_prefix)
        check_ros_name("rangefinder_topic", f"{self.mavros_prefix}/{self.rangefinder_topic}")


@dataclass(frozen=True)
class FrameParameters(Parameters):
    """The names of the TF frames."""

    frame_prefix: str = parameter("", "The prefix of every TF frame name, such as `uav1/`.")


# The nodes whose parameters a bag stores. The camera's source and MAVROS's URLs may contain passwords.
RECORDED_NODES = ("tracker", "geolocator", "follow_controller")


@dataclass(frozen=True)
class RecordParameters(Parameters):
    """The recording of a run."""

    record: str = parameter(
        "", "A directory in which to record this run as a new bag, named by its start time."
    )
    record_images: str = parameter(
        "raw",
        "The recorded image format. Only `raw` replays to identical boxes; 720p at 30 Hz needs 83 MB/s. "
        "A bag with `none` cannot be replayed.",
        choices=("raw", "jpeg", "none"),
    )
    recorded_parameters: str = parameter("{}", "The other nodes' parameters as JSON. The graph sets it.")

    @property
    def directory(self) -> Path:
        return Path(self.record).expanduser()


@dataclass(frozen=True)
class ControllerReplayParameters(Parameters):
    """The controller's behavior in a replay."""

    as_flown: bool = parameter(
        False,
        "In a replay, assume that the recorded vehicle tracks the setpoints; true for a recorded flight. "
        "Disable it to try other parameters; otherwise following ends where the trajectories diverge.",
    )


def build_recorder_values(node_values: Mapping[str, Mapping[str, object]], directory: str) -> dict[str, str]:
    """Check that recording in `directory` is possible, and return the recorder's derived parameters."""
    require_rosbags()
    path = Path(directory).expanduser().absolute()
    existing_path = next(ancestor for ancestor in (path, *path.parents) if os.path.lexists(ancestor))
    if not (existing_path.is_dir() and os.access(existing_path, os.W_OK | os.X_OK)):
        raise OutputFileError(f"cannot record in {directory}: {existing_path} is not a writable directory")
    # Defaults are stored too, because a later release may change them.
    values: dict[str, object] = {"tracker_only": "geolocator" not in node_values}
    for node in RECORDED_NODES:
        if node in node_values:
            for parameters in registry.build_parameter_sets(node, node_values[node]).values():
                values |= dataclasses.asdict(parameters)
    return {"recorded_parameters": json.dumps(values)}


@dataclass(frozen=True)
class GraphArguments(Parameters):
    """The arguments that every mode accepts."""

    namespace: str = parameter("uav_follow", "The namespace of every node. Each vehicle needs its own.")
    params_file: str = parameter("", "A ROS parameter file, as in config/. Arguments override it.")
    use_sim_time: bool = parameter(False, "Whether the nodes read their time from /clock.")
    log_level: str = parameter(
        "info", "The minimum severity that is logged.", choices=("debug", "info", "warn", "error", "fatal")
    )
    image_topic: str = parameter(
        "", "A third-party driver's image topic. The camera node then opens no device."
    )
    camera_info_topic: str = parameter(
        "", "That driver's CameraInfo topic, if it is not `camera_info` in the image's namespace."
    )
    fcu_url: str = parameter(
        "", "Start MAVROS on this link to the autopilot, such as serial:///dev/ttyTHS1:921600."
    )
    tgt_system: int = parameter(
        1,
        "With fcu_url, the autopilot's MAVLink system id. MAVROS drops the messages of any other.",
        limits=(1, 255),
    )
    gcs_url: str = parameter(
        "", "With fcu_url, the URL of a ground station to which MAVROS forwards MAVLink."
    )
    share_processes: bool = parameter(
        False,
        "Save memory: run the tracker with the geolocator, and the console with the people node. "
        "The nodes of a pair then restart together.",
    )
    allow_network: bool = parameter(
        False,
        "Let other machines discover a simulation or a replay, which may then connect to a real vehicle.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "namespace", "/" + self.namespace.strip("/"))
        # The nodes fall back to TOPIC/compressed if only that is published.
        object.__setattr__(self, "image_topic", self.image_topic.removesuffix("/compressed"))
        for name in ("namespace", "image_topic", "camera_info_topic"):
            if getattr(self, name) not in ("", "/"):
                check_ros_name(name, getattr(self, name))

    @property
    def remaps(self) -> dict[str, str]:
        """The ROS remapping rules, from the default topic names to the driver's."""
        sibling_info_topic = self.image_topic and "/".join([*self.image_topic.split("/")[:-1], "camera_info"])
        targets = {
            topic_names.IMAGE: self.image_topic,
            topic_names.CAMERA_INFO: self.camera_info_topic or sibling_info_topic,
        }
        return {name: target for name, target in targets.items() if target}
