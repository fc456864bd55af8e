"""Access to the fields of a CDR-serialized ROS 2 message, without deserializing it."""

import struct
from typing import NamedTuple

_ENCAPSULATION_BYTES = 4
_STAMP_BYTES = 8


class HeaderStamp(NamedTuple):
    """The fields of a builtin_interfaces/Time."""

    sec: int
    nanosec: int

    @property
    def time_ns(self) -> int:
        return self.sec * 10**9 + self.nanosec


class CdrReader:
    """Reads fields in their declared order. Raises `struct.error` past the end of the data."""

    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        self._byte_order = _get_byte_order(data)
        self._offset = _ENCAPSULATION_BYTES

    def read_integer(self, struct_code: str) -> int:
        """Read an integer of at most 4 bytes, which CDR aligns to its size."""
        size = struct.calcsize(struct_code)
        self._offset += -self._offset % size + size
        return int(struct.unpack_from(self._byte_order + struct_code, self._data, self._offset - size)[0])

    def read_stamp(self) -> HeaderStamp:
        return HeaderStamp(self.read_integer("i"), self.read_integer("I"))

    def read_bytes(self) -> memoryview:
        """Return a view of a uint8 sequence, without copying it."""
        length = self.read_integer("I")
        self._offset += length
        return self._data[self._offset - length : self._offset]

    def read_string(self) -> str:
        return str(self.read_bytes()[:-1], errors="replace")


def read_header_stamp(data: bytes) -> HeaderStamp:
    """Return the stamp of a serialized message whose first field is a std_msgs/Header."""
    return CdrReader(data).read_stamp()


def replace_header_stamp(data: bytes, time_ns: int) -> bytes:
    """Return a copy of a serialized message, with `time_ns` as its header's stamp."""
    stamp = struct.pack(f"{_get_byte_order(data)}iI", *divmod(time_ns, 10**9))
    return data[:_ENCAPSULATION_BYTES] + stamp + data[_ENCAPSULATION_BYTES + _STAMP_BYTES :]


def _get_byte_order(data: bytes) -> str:
    return "<" if data[1] & 1 else ">"
