"""Reads the complete records of an MCAP file that lacks its end, as after a power loss."""

import io
import struct
from pathlib import Path
from typing import Any

_MAGIC = b"\x89MCAP0\r\n"
# The opcode and the content length in bytes.
_RECORD_HEADER = struct.Struct("<BQ")
_FOOTER_OPCODE, _DATA_END_OPCODE = 0x02, 0x0F
# A footer of zeros declares that there is no index, so that a reader scans the records.
_FILE_END = _RECORD_HEADER.pack(_FOOTER_OPCODE, 20) + bytes(20) + _MAGIC


def open_truncated_mcap(path: Path) -> Any:
    """Return an open rosbags reader of the complete records in `path`, which is not modified."""
    from rosbags.rosbag2 import Reader

    reader: Any = Reader(path)
    reader.storage.path = _TerminatedFile(path)
    reader.open()
    # Without an index, `messages` rejects messages that were written out of time order.
    reader.storage.messages = reader.storage.messages_scan
    return reader


class _TerminatedFile(io.RawIOBase):
    """A read-only view of an MCAP file's complete records, followed by a footer."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._position, self._data_size, file_size = 0, len(_MAGIC), path.stat().st_size
        while (content_start := self._data_size + _RECORD_HEADER.size) <= file_size:
            self._file.seek(self._data_size)
            opcode, length = _RECORD_HEADER.unpack(self._file.read(_RECORD_HEADER.size))
            # Blocks that never reached the disk read as zeros.
            if opcode in (0, _FOOTER_OPCODE, _DATA_END_OPCODE) or content_start + length > file_size:
                break
            self._data_size = content_start + length

    def open(self, mode: str) -> io.BufferedReader:
        """Return the stream, as `Path.open` does."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._data_size + len(_FILE_END))[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position < self._data_size:
            self._file.seek(self._position)
            data = self._file.read(min(len(buffer), self._data_size - self._position))
        else:
            data = _FILE_END[self._position - self._data_size :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()
