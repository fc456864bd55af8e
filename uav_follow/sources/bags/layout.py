"""Topic roles: their message types, their names in a recorded bag, and their discovery in any bag.

A role is a topic's name without its namespace or MAVROS prefix. No stored name is one that MAVROS or a
uav_follow output uses, so even `ros2 bag play` cannot command a vehicle.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from uav_follow.errors import ParameterError, create_unknown_name_error
from uav_follow.messages import topic_names

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_TYPE = "sensor_msgs/msg/CompressedImage"

IMAGE, COMPRESSED_IMAGE = topic_names.IMAGE, topic_names.COMPRESSED_IMAGE
CAMERA_INFO, GROUND_TRUTH = topic_names.CAMERA_INFO, topic_names.GROUND_TRUTH
TF, TF_STATIC = topic_names.TF, topic_names.TF_STATIC

STATE, LANDED, HOME = topic_names.MAVROS_STATE, topic_names.MAVROS_EXTENDED_STATE, topic_names.MAVROS_HOME
POSE, VELOCITY = topic_names.MAVROS_POSE, topic_names.MAVROS_VELOCITY
GLOBAL_FIX, RANGEFINDER = topic_names.MAVROS_GLOBAL_FIX, "rangefinder/rangefinder"
# The roles whose default MAVROS topic is named differently from the stored topic.
LIVE_NAMES = {RANGEFINDER: topic_names.MAVROS_RANGEFINDER}

BOX, ESTIMATE, TARGET_FIX = topic_names.TARGET_BOX, topic_names.TARGET_ESTIMATE, topic_names.TARGET_FIX
STATUS, PLAN, LATENCY = topic_names.FOLLOW_STATUS, topic_names.FOLLOW_PLAN, topic_names.FOLLOW_LATENCY
SETPOINT, DRY_RUN_SETPOINT = topic_names.MAVROS_SETPOINT, topic_names.DRY_RUN_SETPOINT
REQUESTS, AUTOPILOT_PARAMETERS = topic_names.OPERATOR_REQUESTS, topic_names.AUTOPILOT_PARAMETERS
DEPTH_FIT = topic_names.DEPTH_FIT

# The message type of each role.
SCENE_TYPES = {
    IMAGE: IMAGE_TYPE,
    CAMERA_INFO: "sensor_msgs/msg/CameraInfo",
    GROUND_TRUTH: "vision_msgs/msg/Detection2DArray",
    TF: "tf2_msgs/msg/TFMessage",
    TF_STATIC: "tf2_msgs/msg/TFMessage",
}
TELEMETRY_TYPES = {
    POSE: "geometry_msgs/msg/PoseStamped",
    VELOCITY: "geometry_msgs/msg/TwistStamped",
    STATE: "mavros_msgs/msg/State",
    LANDED: "mavros_msgs/msg/ExtendedState",
    HOME: "mavros_msgs/msg/HomePosition",
    GLOBAL_FIX: "sensor_msgs/msg/NavSatFix",
    topic_names.MAVROS_RELATIVE_ALTITUDE: "std_msgs/msg/Float64",
    topic_names.MAVROS_IMU: "sensor_msgs/msg/Imu",
    topic_names.MAVROS_TIMESYNC: "mavros_msgs/msg/TimesyncStatus",
    topic_names.MAVROS_BATTERY: "sensor_msgs/msg/BatteryState",
    topic_names.MAVROS_RC: "mavros_msgs/msg/RCIn",
    topic_names.MAVROS_GIMBAL: "mavros_msgs/msg/GimbalDeviceAttitudeStatus",
    topic_names.MAVROS_GIMBAL_STATUS: "mavros_msgs/msg/GimbalManagerStatus",
    topic_names.MAVROS_GIMBAL_INFORMATION: "mavros_msgs/msg/GimbalManagerInformation",
    RANGEFINDER: "sensor_msgs/msg/Range",
}
OUTPUT_TYPES = {
    BOX: "uav_follow/msg/TargetBox",
    ESTIMATE: "uav_follow/msg/TargetEstimate",
    TARGET_FIX: "sensor_msgs/msg/NavSatFix",
    STATUS: "uav_follow/msg/FollowStatus",
    SETPOINT: "mavros_msgs/msg/PositionTarget",
    DRY_RUN_SETPOINT: "mavros_msgs/msg/PositionTarget",
    REQUESTS: "uav_follow/msg/OperatorRequest",
    AUTOPILOT_PARAMETERS: "rcl_interfaces/msg/Parameter",
    DEPTH_FIT: "uav_follow/msg/DepthFit",
    PLAN: "uav_follow/msg/FollowPlan",
    LATENCY: "std_msgs/msg/Float64",
}
ROLE_TYPES = {**SCENE_TYPES, **TELEMETRY_TYPES, COMPRESSED_IMAGE: COMPRESSED_TYPE, **OUTPUT_TYPES}
# Published once or rarely, so a late subscriber needs the stored message.
LATCHED_ROLES = frozenset({TF_STATIC, HOME, AUTOPILOT_PARAMETERS, PLAN})
_IMAGE_TYPES = (IMAGE_TYPE, COMPRESSED_TYPE)
_MAPPABLE_ROLES = (*SCENE_TYPES, *TELEMETRY_TYPES)

# The key in the bag's custom_data, and the format version of its value.
CUSTOM_DATA_KEY = "uav_follow"
_CUSTOM_DATA_FORMAT = 1


@dataclass(frozen=True)
class BagCustomData:
    """The JSON that uav_follow stores in a bag's custom_data. The field names are the stored keys."""

    # The parameters of the recorded nodes, or those given to `uav-follow bag`.
    parameters: dict[str, Any] = field(default_factory=dict)
    # True if the pose is that of an assumed vehicle, and was not measured.
    pose_is_stated: bool = False
    format: int = _CUSTOM_DATA_FORMAT


def get_stored_topic(role: str, namespace: str) -> str:
    """Return the topic under which a recording in `namespace` stores `role`."""
    if role.startswith("/"):
        return role
    prefix = "replay/" if role in TELEMETRY_TYPES else "recorded/" if role in OUTPUT_TYPES else ""
    return f"{namespace.rstrip('/')}/{prefix}{role}"


def parse_topic_map(text: str) -> dict[str, str]:
    """Parse `ROLE=TOPIC,ROLE=TOPIC` into a mapping from role to topic."""
    topic_map = {}
    for pair in filter(str.strip, text.split(",")):
        role, separator, topic = (word.strip() for word in pair.partition("="))
        if not separator:
            raise ParameterError(f"topic_map has '{pair}'; expected pairs such as {IMAGE}=/left/image")
        if role not in _MAPPABLE_ROLES:
            raise create_unknown_name_error("topic in topic_map", role, _MAPPABLE_ROLES)
        topic_map[role] = topic
    return topic_map


def find_roles(topics: Mapping[str, str], topic_map: Mapping[str, str]) -> dict[str, str]:
    """Return the topic of each role, given each topic's type.

    `topic_map` overrides the search; a role that it maps to an empty name is left out.
    """
    roles: dict[str, str] = {}
    for role in (*_MAPPABLE_ROLES, *OUTPUT_TYPES):
        types = _IMAGE_TYPES if role == IMAGE else (ROLE_TYPES[role],)
        if role not in topic_map:
            typed_topics = [topic for topic, type_name in topics.items() if type_name in types]
            candidates = _find_candidates(role, typed_topics, roles)
            if role in LIVE_NAMES:
                candidates = _find_candidates(role, typed_topics, roles, LIVE_NAMES[role]) or candidates
        else:
            candidates = [_get_mapped_topic(topic_map[role], types, topics)] if topic_map[role] else []
        if len(candidates) > 1 and role in _MAPPABLE_ROLES:
            raise ParameterError(
                f"{' and '.join(candidates)} all match the role {role}; "
                f"choose with topic_map:={role}={candidates[0]}"
            )
        if len(candidates) == 1:
            roles[role] = candidates[0]
    return roles


def _get_mapped_topic(name: str, types: tuple[str, ...], topics: Mapping[str, str]) -> str:
    """Return the bag's topic called `name`, whose type must be one of `types`."""
    topic = next((topic for topic in topics if topic.lstrip("/") == name.lstrip("/")), None)
    if topic is None:
        raise create_unknown_name_error("topic", name, topics)
    if topics[topic] not in types:
        raise ParameterError(f"{topic} has type {topics[topic]}; expected {' or '.join(types)}")
    return topic


def _find_candidates(
    role: str, typed_topics: list[str], roles: Mapping[str, str], name: str | None = None
) -> list[str]:
    """Return the topics in `typed_topics` that match `role`. `name` is the suffix, if not the role."""
    name = name or role
    named_topics = [topic for topic in typed_topics if f"/{topic}".endswith("/" + name.lstrip("/"))]
    if role == IMAGE:
        image_topics = [topic for topic in typed_topics if "depth" not in topic.lower()] or typed_topics
        return [
            topic
            for topic in image_topics
            if _get_base_topic(topic) == topic or _get_base_topic(topic) not in typed_topics
        ]
    if role == CAMERA_INFO:
        sibling_topic = _get_base_topic(roles.get(IMAGE, "")).rpartition("/")[0] + "/camera_info"
        return [topic for topic in typed_topics if f"/{topic}".endswith(sibling_topic)]
    if role in TELEMETRY_TYPES and roles.get(POSE, "").endswith(POSE):
        # All telemetry must come from the vehicle whose pose is used.
        return [topic for topic in named_topics if topic == roles[POSE].removesuffix(POSE) + name]
    return [role] if role in typed_topics else named_topics


def _get_base_topic(topic: str) -> str:
    return topic.removesuffix("/compressed")
