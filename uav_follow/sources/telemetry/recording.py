"""A video with its telemetry, and the optical flow from which the camera's path is estimated."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.messages.picture import Image
from uav_follow.sources.calibration import CameraModelProvider, IntrinsicsParameters
from uav_follow.sources.frames import FrameSource
from uav_follow.sources.telemetry.camera_path import CameraPath, estimate_camera_path
from uav_follow.sources.telemetry.log import TelemetryLog
from uav_follow.sources.telemetry.measurements import StatedValues
from uav_follow.vision.plane_flow import PlaneFlow, create_thumbnail, estimate_plane_flow

_KEYFRAME_RATE_HZ = 5.0
# The tracker's rate is a multiple of the keyframes'. It is lower on large images, whose conversion is costly.
_SAMPLE_RATE_HZ, _LARGE_IMAGE_SAMPLE_RATE_HZ = 30.0, 10.0
_LARGE_IMAGE_PIXELS = 1920 * 1200
# An interval may be shorter than the period by this fraction, for rounded timestamps.
_RATE_TOLERANCE = 0.02


def decimate_stamps(stamps_s: Array, max_rate_hz: float) -> list[int]:
    """Return the indices of the first stamp, and of each one that is a period after the last chosen."""
    indices, due_s = [], -np.inf
    for index, stamp_s in enumerate(stamps_s.tolist()):
        if stamp_s >= due_s:
            indices.append(index)
            due_s = stamp_s + (1 - _RATE_TOLERANCE) / max_rate_hz
    return indices


class Recording:
    """Collects the flow between keyframes from frames that are decoded for any purpose, in any order."""

    def __init__(self, frames: FrameSource, log: TelemetryLog, intrinsics: IntrinsicsParameters) -> None:
        self.frames, self.log, self._intrinsics = frames, log, intrinsics
        self.stamps_s, self.image_size = frames.stamps_s, frames.image_size
        # Reject an invalid calibration before any long work.
        CameraModelProvider(intrinsics).get_camera_model(*self.image_size)
        is_large = self.image_size[0] * self.image_size[1] > _LARGE_IMAGE_PIXELS
        # The frames that are worth tracking. They include the keyframes.
        self.sample_indices = decimate_stamps(
            self.stamps_s, _LARGE_IMAGE_SAMPLE_RATE_HZ if is_large else _SAMPLE_RATE_HZ
        )
        numbers = decimate_stamps(self.stamps_s[self.sample_indices], _KEYFRAME_RATE_HZ)
        self._keyframe_indices = sorted({self.sample_indices[number] for number in (*numbers, -1)})
        self._keyframe_numbers = {index: number for number, index in enumerate(self._keyframe_indices)}
        # By the number of a link's first keyframe, and by the keyframe's number.
        self._flows: dict[int, PlaneFlow | None] = {}
        self._thumbnails: dict[int, Image] = {}

    def add_frame(self, index: int, image: Image) -> None:
        """Measure the flow between frame `index` and its neighbors, if it is a keyframe."""
        number, thumbnails = self._keyframe_numbers.get(index), self._thumbnails
        if number is None or not self._find_missing_links(number):
            return
        thumbnails[number] = create_thumbnail(image)
        for link in self._find_missing_links(number):
            if link in thumbnails and link + 1 in thumbnails:
                self._flows[link] = estimate_plane_flow(thumbnails[link], thumbnails[link + 1])
        self._thumbnails = {key: value for key, value in thumbnails.items() if self._find_missing_links(key)}

    def measure_missing_flow(self, on_frame: Callable[[], object] = lambda: None) -> None:
        """Decode the keyframes that `add_frame` has not received."""
        indices = [
            index for index, number in self._keyframe_numbers.items() if self._find_missing_links(number)
        ]
        for index, frame in zip(indices, self.frames.read(indices, allow_corrupt=True), strict=False):
            self.add_frame(index, frame.image)
            on_frame()

    def estimate_path(self, stated: StatedValues) -> CameraPath:
        """Return the camera's path from the log and the flow that has been measured."""
        flows = [self._flows.get(link) for link in range(len(self._keyframe_indices) - 1)]
        stamps_s = self.stamps_s[self._keyframe_indices]
        return estimate_camera_path(self.log, stamps_s, flows, self.image_size, stated, self._intrinsics)

    def _find_missing_links(self, number: int) -> list[int]:
        links = range(max(number - 1, 0), min(number + 1, len(self._keyframe_indices) - 1))
        return [link for link in links if link not in self._flows]


def describe_unknown_quantities(log: TelemetryLog, names: Sequence[str], options: Mapping[str, str]) -> str:
    """Return the error for quantities that a path lacks. `options` names the way to state each one."""
    if "position" in names:
        return (
            f"{log.name} has no GPS position for that part of the video, or one that contradicts its motion"
        )
    return (
        f"the camera's {' and '.join(names)} {'are' if names[1:] else 'is'} unknown: not in {log.name}, and "
        f"the drone moves too little over textured ground to estimate {'them' if names[1:] else 'it'}; "
        f"give {' and '.join(options[name] for name in names)}"
    )
