"""Camera frames, and the bounding boxes of the target and of other objects in them."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from uav_follow.geometry.box import Box

# Height x width x 3 in BGR at 8 bits, or height x width at 8 or 16 bits. It may be a read-only view.
Image: TypeAlias = NDArray[Any]
# Two stamps that differ by less than this identify the same frame.
STAMP_TOLERANCE_S = 1e-4


class TrackState(str, enum.Enum):
    """The single-target tracker's state. IDLE means that no target is selected."""

    IDLE = "idle"
    TRACKING = "tracking"
    OCCLUDED = "occluded"
    AMBIGUOUS = "ambiguous"
    LOST = "lost"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, eq=False)
class Frame:
    """One camera image with its capture stamp."""

    stamp_s: float
    image: Image


class GroundMotion(NamedTuple):
    """The pixel coordinates of one ground point near the target, in an earlier frame and in this one."""

    earlier_stamp_s: float
    earlier_px: tuple[float, float]
    px: tuple[float, float]
    # The same for the four quadrants of the ground around the target, each as earlier x, earlier y, x and y.
    # Empty if a quadrant was not tracked.
    quadrants_px: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class TargetBox:
    """The tracker's output for one frame. `selection` changes whenever the operator selects or clears."""

    stamp_s: float
    box: Box | None
    confidence: float
    state: TrackState
    selection: int
    image_width: int
    image_height: int
    ground_motion: GroundMotion | None = None


class Detection(NamedTuple):
    """One object's bounding box in pixels, from a detector or a multi-object tracker."""

    box: Box
    # The confidence, from 0 to 1.
    score: float
    # The track ID, which starts at 1 and is never reused; 0 for an untracked detection.
    track_id: int = 0
    # Right and down, in pixels per second, compensated for camera motion.
    velocity_px_s: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class DetectionArray:
    """The detections in the frame whose stamp is `stamp_s`."""

    stamp_s: float
    detections: tuple[Detection, ...]


class MotionDetections(DetectionArray):
    """The objects that move relative to the ground."""


class PersonDetections(DetectionArray):
    """The person detector's output for one frame."""


class PersonTracks(DetectionArray):
    """The multi-object tracker's output: people with persistent track IDs."""
