"""The outputs of monocular depth estimation."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uav_follow.geometry.camera import CameraModel


@dataclass(frozen=True, eq=False)
class DepthImage:
    """Depth in meters along the optical axis, height x width. As in REP 118, +inf is out of range."""

    stamp_s: float
    depth_m: NDArray[np.float32]
    # The camera's calibration at this image's size.
    camera: CameraModel


@dataclass(frozen=True)
class DepthFit:
    """The fit of one frame's depth to the ground plane, and the target's support height."""

    stamp_s: float
    # Why the fit was rejected; empty if it was accepted.
    problem: str
    # The fraction of the depth's variation over the ground that a level plane explains, 0 to 1.
    quality: float = 0.0
    selection: int = 0
    # The height of the surface under the target above the surrounding ground, as a fraction of the camera's
    # height above that ground, and its standard deviation. NaN if this frame does not measure it.
    rise_share: float = math.nan
    rise_error_share: float = math.nan
