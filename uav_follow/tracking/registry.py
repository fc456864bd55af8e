"""Creation of a tracker by name, with an adapter for OpenCV's trackers."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import cv2

from uav_follow.errors import EnvironmentSetupError, MessageError, create_unknown_name_error
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image, TrackState
from uav_follow.models.catalog import MODELS
from uav_follow.models.inference import has_onnx_runtime
from uav_follow.tracking.follow import FollowTracker, load_models
from uav_follow.tracking.interface import LOST, Tracker, TrackResult, validate_selection
from uav_follow.tracking.plugins import PluginTracker
from uav_follow.vision.tone_mapping import convert_to_bgr8

# The attribute path of each factory in `cv2`. All but MIL need the contrib modules.
FACTORIES = {
    "csrt": ("TrackerCSRT_create",),
    "kcf": ("TrackerKCF_create",),
    "mosse": ("legacy", "TrackerMOSSE_create"),
    "mil": ("TrackerMIL_create",),
    "boosting": ("legacy", "TrackerBoosting_create"),
}
# MIL and Boosting draw random features until one fits in the box, which never terminates in a smaller box.
_MIN_SIDE_PX = 6


class OpenCvTracker:
    """Adapts an OpenCV tracker. Its confidence is 1 or 0, and may be 1 on a distractor."""

    def __init__(self, name: str, factory: Any = None) -> None:
        """Pass `factory` to wrap an OpenCV tracker that is not in `FACTORIES`."""
        path = () if factory else FACTORIES[name]
        factory = factory or cv2
        for attribute in path:
            factory = getattr(factory, attribute, None)
        if factory is None:
            raise EnvironmentSetupError(
                f"this OpenCV has no {name} tracker; it needs a build with the contrib modules"
            )
        self._name = name
        self._factory = factory
        self._tracker: Any = None
        self._shape: tuple[int, ...] = ()

    def start(self, image: Image, box: Sequence[float], stamp: float = 0.0) -> None:
        selected = validate_selection(image, box)
        height, width = image.shape[:2]
        w, h = (max(round(side), _MIN_SIDE_PX) for side in (selected.w, selected.h))
        x, y = min(round(selected.x), width - w), min(round(selected.y), height - h)
        tracker = self._factory()
        try:
            tracker.init(convert_to_bgr8(image), (x, y, w, h))
        except cv2.error as error:
            raise MessageError(
                f"{self._name} cannot start on the box {x},{y},{w},{h}; try another"
            ) from error
        self._tracker, self._shape = tracker, image.shape[:2]

    def update(self, image: Image, stamp: float = 0.0) -> TrackResult:
        if self._tracker is None:
            raise MessageError("the tracker has no target: call start before update")
        if image.shape[:2] != self._shape:
            return LOST
        try:
            found, numbers = self._tracker.update(convert_to_bgr8(image))
        except cv2.error:
            # Raised when the search window has left the image.
            return LOST
        box = Box(*map(float, numbers)).clip_to_image(image.shape[1], image.shape[0])
        return TrackResult(box, TrackState.TRACKING, 1.0) if found and box.area > 0 else LOST


TRACKER_NAMES = ("auto", "follow", "follow-nano", *FACTORIES)

_log = logging.getLogger(__name__)


def create_tracker(name: str = "auto") -> Tracker:
    """Create one of `TRACKER_NAMES`, or a plugin class given as `module:Class(name=value, ...)`."""
    if ":" in name:
        return PluginTracker(name)
    if name not in TRACKER_NAMES:
        raise create_unknown_name_error("tracker", name, TRACKER_NAMES)
    if name in FACTORIES:
        return OpenCvTracker(name)
    return FollowTracker(load_models(use_nanotrack=resolve_tracker_name(name) == "follow-nano"))


def resolve_tracker_name(name: str) -> str:
    """Return `name`, with `auto` replaced by the best tracker that is installed."""
    if name != "auto":
        return name
    paths = [file.path for file in MODELS["nanotrack"].files]
    missing = [path for path in paths if not path.is_file()]
    if missing:
        return _log_choice("follow", f"there is no {missing[0]}")
    if not has_onnx_runtime():
        return _log_choice("follow", "onnxruntime is not installed")
    return _log_choice("follow-nano", f"its weights are in {paths[0].parent}")


@functools.cache
def _log_choice(name: str, reason: str) -> str:
    _log.info("the tracker is %s, because %s", name, reason)
    return name
