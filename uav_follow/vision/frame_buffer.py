"""Recent frames: a bounded buffer for delayed selections, and detection of a frozen video stream."""

import copy
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2

from uav_follow.errors import MessageError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Frame, Image

MAX_SELECTION_AGE_S = 2.0
MAX_BYTES = 400_000_000
_MAX_FRAMES = 300
_MAX_BGR_PIXELS, _MAX_STORED_PIXELS = 640 * 480, 1920 * 1200
# A selection's stamp may have been rounded to milliseconds.
_SELECTION_STAMP_RESOLUTION_S = 1e-3
# The tracker catches up from a delayed selection at this period, which bounds the latency that it adds.
_REPLAY_PERIOD_S = 0.095


@dataclass(frozen=True, eq=False)
class _Entry:
    stamp_s: float
    clock_s: float
    image: Image
    size: tuple[int, int]
    is_yuv: bool = False

    def compact_image(self) -> "_Entry":
        """Return the entry with a smaller image, or at least one that locks no shared memory."""
        image, (width, height) = self.image, self.size
        if (reduction := math.ceil(math.sqrt(width * height / _MAX_STORED_PIXELS))) > 1:
            image = cv2.resize(image, (width // reduction, height // reduction))
        # YUV 4:2:0 halves a color image, and needs an even size.
        is_even = not (image.shape[0] % 2 or image.shape[1] % 2)
        if width * height > _MAX_BGR_PIXELS and image.ndim == 3 and is_even:
            return replace(self, image=cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), is_yuv=True)
        return replace(self, image=image if image.flags.owndata else image.copy())

    def restore_image(self) -> Image:
        image = cv2.cvtColor(self.image, cv2.COLOR_YUV2BGR_I420) if self.is_yuv else self.image
        return image if image.shape[1] == self.size[0] else cv2.resize(image, self.size)


class FrameBuffer:
    """Stores the last 2 s of frames.

    All but the newest have their chroma subsampled if larger than VGA, and are downscaled to at most full HD.
    """

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque()
        self._byte_count = 0
        self._is_compacted = True
        self.newest: Frame | None = None

    def add_frame(self, frame: Frame, clock_s: float) -> None:
        """Store `frame`. `clock_s` is its time on a monotonic clock, which its stamp need not be."""
        self.compact_frames()
        if self.newest and frame.stamp_s < self.newest.stamp_s:
            self._entries.clear()
            self._byte_count = 0
        self.newest, self._is_compacted = frame, False
        height, width = frame.image.shape[:2]
        self._entries.append(_Entry(frame.stamp_s, clock_s, frame.image, (width, height)))
        self._byte_count += frame.image.nbytes
        while clock_s - self._entries[0].clock_s > MAX_SELECTION_AGE_S + _SELECTION_STAMP_RESOLUTION_S:
            self._byte_count -= self._entries.popleft().image.nbytes

    def compact_frames(self) -> None:
        """Shrink the entries and enforce the memory limit. Calling this when idle saves latency."""
        if self._is_compacted:
            return
        self._is_compacted, entry = True, self._entries[-1].compact_image()
        self._byte_count += entry.image.nbytes - self._entries[-1].image.nbytes
        self._entries[-1] = entry
        while len(self._entries) > 2 and (self._byte_count > MAX_BYTES or len(self._entries) > _MAX_FRAMES):
            self._drop_one_frame()

    def has_frame(self, stamp_s: float) -> bool:
        """Return whether `stamp_s` lies within the stamps of this buffer, which must not be empty."""
        oldest_s, newest_s = self._entries[0].stamp_s, self._entries[-1].stamp_s
        return oldest_s - _SELECTION_STAMP_RESOLUTION_S <= stamp_s <= newest_s + _SELECTION_STAMP_RESOLUTION_S

    def iterate_from(self, stamp_s: float | None) -> Iterator[tuple[Image, float]]:
        """Yield (image, clock_s) from the frame at `stamp_s` (None: the newest) up to the newest frame."""
        if self.newest is None:
            raise MessageError("no frame has been received yet")
        due_s = math.inf
        if stamp_s is not None:
            if not self.has_frame(stamp_s):
                raise MessageError(
                    f"the selected frame was not received in the last {MAX_SELECTION_AGE_S:g} s"
                )
            due_s = min(reversed(self._entries), key=lambda entry: abs(entry.stamp_s - stamp_s)).clock_s
        yield from self._iterate_from_clock(due_s)

    def create_snapshot(self) -> "FrameBuffer":
        """Return a buffer of the same frames, which another thread can read while this one changes."""
        snapshot = copy.copy(self)
        snapshot._entries = self._entries.copy()
        return snapshot

    def iterate_after(self, snapshot: "FrameBuffer") -> Iterator[tuple[Image, float]]:
        """Continue `snapshot.iterate_from` with the frames that were added since the snapshot."""
        return self._iterate_from_clock(snapshot._entries[-1].clock_s + _REPLAY_PERIOD_S)

    def _iterate_from_clock(self, due_s: float) -> Iterator[tuple[Image, float]]:
        assert self.newest
        *earlier, newest = self._entries
        for entry in earlier:
            if entry.clock_s >= due_s:
                yield entry.restore_image(), entry.clock_s
                due_s = entry.clock_s + _REPLAY_PERIOD_S
        yield self.newest.image, newest.clock_s

    def _drop_one_frame(self) -> None:
        """Remove the entry whose removal leaves the shortest gap."""
        times_s = [entry.clock_s for entry in self._entries]
        index = min(range(1, len(times_s) - 1), key=lambda i: times_s[i + 1] - times_s[i - 1])
        self._byte_count -= self._entries[index].image.nbytes
        del self._entries[index]


_FREEZE_TIMEOUT_S = 0.3
_SAMPLES_PER_SIDE = 32


class FreezeDetector:
    """Detects a repeated image, in which the target would appear to move with the vehicle."""

    def __init__(self) -> None:
        self._sample = b""
        self._box: Box | None = None
        self._changed_s = 0.0

    def is_frozen(self, image: Image, box: Box | None, clock_s: float) -> bool:
        """Return whether the image is unchanged. `box`, perhaps all that moves, is sampled too."""
        if self._sample_pixels(image) != self._sample:
            self._box, self._changed_s = box, clock_s
            self._sample = self._sample_pixels(image)
        return clock_s - self._changed_s > _FREEZE_TIMEOUT_S

    def _sample_pixels(self, image: Image) -> bytes:
        parts = [image]
        if box := self._box:
            parts.append(image[int(box.y) : math.ceil(box.y + box.h), int(box.x) : math.ceil(box.x + box.w)])
        steps = [1 + max(part.shape) // _SAMPLES_PER_SIDE for part in parts]
        return b"".join(part[::step, ::step].tobytes() for part, step in zip(parts, steps, strict=True))
