"""Type stores of the `rosbags` library, with the bundled message definitions that it lacks."""

import importlib.resources
import importlib.util
from collections.abc import Mapping
from typing import Any

from uav_follow.errors import EnvironmentSetupError

# The types in `interfaces/` that a bag converted without ROS needs. The development environment builds its
# stub interface packages from the same files.
_BUNDLED_TYPES = {
    "geographic_msgs": ("GeoPoint",),
    "mavros_msgs": ("State", "ExtendedState", "HomePosition", "GimbalDeviceAttitudeStatus"),
    "vision_msgs": (
        *("Point2D", "Pose2D", "BoundingBox2D", "ObjectHypothesis", "ObjectHypothesisWithPose"),
        *("Detection2D", "Detection2DArray"),
    ),
}


def require_rosbags() -> None:
    if importlib.util.find_spec("rosbags") is None:
        raise EnvironmentSetupError("bags need the rosbags library: pip install rosbags")


def create_type_store(definitions: Mapping[str, Any]) -> Any:
    """Return a type store that holds only the given parsed definitions."""
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.EMPTY)
    store.register(dict(definitions))
    return store


def create_standard_type_store() -> Any:
    """Return a type store of Humble's types and the bundled ones.

    Humble's bags may carry no definitions. The types that uav_follow writes are identical in Jazzy.
    """
    require_rosbags()
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS2_HUMBLE)
    definitions: dict[str, Any] = {}
    directory = importlib.resources.files("uav_follow.sources.bags") / "interfaces"
    for package, names in _BUNDLED_TYPES.items():
        for name in names:
            text = (directory / package / "msg" / f"{name}.msg").read_text(encoding="utf-8")
            definitions |= get_types_from_msg(text, f"{package}/msg/{name}")
    store.register(definitions)
    return store
