"""The interface of every single-target tracker, and validation of its inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from uav_follow.errors import MessageError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image, TrackState

MIN_SELECTION_PX = 2.0
NOMINAL_FRAME_PERIOD_S = 1 / 30


@dataclass(frozen=True)
class TrackResult:
    """One frame's result. `box` is None if the position is unknown. `confidence` is from 0 to 1."""

    box: Box | None
    state: TrackState
    confidence: float


LOST = TrackResult(None, TrackState.LOST, 0.0)


class Tracker(Protocol):
    def start(self, image: Image, box: Sequence[float], stamp: float) -> None:
        """Reset, and start tracking `box`, given as x, y, w, h. The stamp is in seconds."""

    def update(self, image: Image, stamp: float) -> TrackResult:
        """Locate the target in a later frame."""


def check_frame(image: Image, stamp: float) -> None:
    """Raise a `MessageError` unless the image format and the stamp are valid."""
    if not math.isfinite(stamp):
        raise MessageError(f"stamp={stamp}; expected a finite number of seconds")
    is_array = isinstance(image, np.ndarray)
    if not (
        is_array
        and image.size
        and image.ndim > 1
        and image.shape[2:] in ((), (3,))
        and image.dtype in (np.uint8, np.uint16)
    ):
        description = f"{image.dtype} of shape {image.shape}" if is_array else type(image).__name__
        raise MessageError(f"image is {description}; expected a grayscale or BGR array of uint8 or uint16")


def validate_selection(image: Image, box: Sequence[float]) -> Box:
    """Return `box` clipped to the image; raise `MessageError` if it is invalid, empty or outside."""
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise MessageError(f"box={','.join(map(str, box))}; expected four finite numbers x, y, w, h")
    selected = Box(*map(float, box))
    box_text = ",".join(f"{number:g}" for number in selected)
    if min(selected.w, selected.h) < MIN_SELECTION_PX:
        raise MessageError(f"box {box_text} is empty; expected sides of at least {MIN_SELECTION_PX:g} pixels")
    height, width = image.shape[:2]
    inside = selected.clip_to_image(width, height)
    if min(inside.w, inside.h) < MIN_SELECTION_PX:
        raise MessageError(f"box {box_text} is outside the {width} x {height} image")
    return inside
