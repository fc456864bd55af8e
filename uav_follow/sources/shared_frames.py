"""Passes images between the processes of one host through shared memory, with a single copy.

A buffer is an unlinked file, so the kernel frees it with its last process, even after a crash. A reader holds
a shared `flock` for as long as any view of the image exists, and the writer never overwrites a locked buffer.
"""

import fcntl
import mmap
import os
import secrets
import struct
import weakref
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_follow.messages.picture import Image

_PATH_FORMAT = "/dev/shm/uav_follow_frame_{:016x}"
# A buffer starts with its sequence number. The padding aligns the pixels to a cache line.
_HEADER = struct.Struct("Q56x")
# An image stays readable until this many newer ones have been written.
BUFFER_COUNT = 3


class FrameLocation(NamedTuple):
    """The fields of a SharedFrame message, without its header."""

    process_id: int
    file_descriptor: int
    buffer_id: int
    sequence: int
    height: int
    width: int
    channel_count: int
    bytes_per_channel: int


class _Buffer:
    def __init__(self, byte_count: int) -> None:
        self.id = secrets.randbits(64)
        path = Path(_PATH_FORMAT.format(self.id))
        self.file_descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        weakref.finalize(self, os.close, self.file_descriptor)
        path.unlink()
        # Without the allocation, writing to a full file system would raise SIGBUS.
        os.posix_fallocate(self.file_descriptor, 0, byte_count)
        self.memory = mmap.mmap(self.file_descriptor, byte_count)


class SharedFrameWriter:
    """Writes to a ring of buffers. It replaces one that a reader still holds, so no reader can block it."""

    def __init__(self) -> None:
        self._buffers: dict[int, _Buffer] = {}
        self._sequence = 0

    def write_image(self, image: Image) -> FrameLocation:
        """Copy `image` to the next buffer. Raises OSError if no shared memory is available."""
        self._sequence += 1
        index, byte_count = self._sequence % BUFFER_COUNT, _HEADER.size + image.nbytes
        buffer = self._buffers.get(index)
        if not (
            buffer and len(buffer.memory) == byte_count and _try_lock(buffer.file_descriptor, fcntl.LOCK_EX)
        ):
            buffer = self._buffers[index] = _Buffer(byte_count)
        np.ndarray(image.shape, f"u{image.itemsize}", buffer.memory, _HEADER.size)[:] = image
        _HEADER.pack_into(buffer.memory, 0, self._sequence)
        fcntl.flock(buffer.file_descriptor, fcntl.LOCK_UN)
        height, width, channel_count = np.atleast_3d(image).shape
        return FrameLocation(
            os.getpid(),
            buffer.file_descriptor,
            buffer.id,
            self._sequence,
            height,
            width,
            channel_count,
            image.itemsize,
        )


class SharedFrameReader:
    """Keeps the writer's buffers mapped, because a new mapping costs a page fault for each page read."""

    def __init__(self) -> None:
        self._memory_by_id: dict[int, mmap.mmap] = {}

    def read_image(self, location: FrameLocation) -> Image | None:
        """Return a read-only view of the image, or None if it is overwritten, inaccessible or malformed."""
        path = Path(f"/proc/{location.process_id}/fd/{location.file_descriptor}")
        try:
            # The writer may be on another host, and `path` any file or device on this one.
            if str(path.readlink()) != f"{_PATH_FORMAT.format(location.buffer_id)} (deleted)":
                return None
            memory = self._map_buffer(path, location.buffer_id)
            lock_descriptor = os.open(path, os.O_RDONLY)
        except OSError:
            return None
        # Every view of the image refers to this array. Closing the descriptor releases the lock.
        content = np.frombuffer(memory, np.uint8)
        weakref.finalize(content, os.close, lock_descriptor)
        if not _try_lock(lock_descriptor, fcntl.LOCK_SH):
            return None
        if _HEADER.unpack_from(memory)[0] != location.sequence:
            return None
        byte_count = location.height * location.width * location.channel_count * location.bytes_per_channel
        if location.bytes_per_channel not in (1, 2) or len(memory) != _HEADER.size + byte_count:
            return None
        channels = (location.channel_count,) if location.channel_count > 1 else ()
        pixels = content[_HEADER.size :].view(f"u{location.bytes_per_channel}")
        return pixels.reshape(location.height, location.width, *channels)

    def _map_buffer(self, path: Path, buffer_id: int) -> mmap.mmap:
        if (memory := self._memory_by_id.pop(buffer_id, None)) is None:
            with path.open("rb") as file:
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._memory_by_id[buffer_id] = memory
        if len(self._memory_by_id) > BUFFER_COUNT:
            del self._memory_by_id[next(iter(self._memory_by_id))]
        return memory


def _try_lock(file_descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(file_descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
