"""Make a drone follow a person selected by its operator."""

import pkgutil
from typing import TYPE_CHECKING, Any

# The generated uav_follow.msg and uav_follow.srv are in colcon's install space, not in the source tree.
__path__ = pkgutil.extend_path(__path__, __name__)
__all__ = ["create_tracker"]

if TYPE_CHECKING:
    from uav_follow.tracking.registry import create_tracker


def __getattr__(name: str) -> Any:
    # Imported lazily, so that `uav-follow --help` and the message types do not load OpenCV.
    if name == "create_tracker":
        from uav_follow.tracking.registry import create_tracker

        return create_tracker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
