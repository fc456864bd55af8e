"""Reads any rosbag2, and deserializes its messages with the definitions that it carries."""

import contextlib
import json
import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from uav_follow.errors import InputError, InputFileError, ParameterError
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.file_names import METADATA_FILE, STORAGE_SUFFIXES
from uav_follow.sources.bags.layout import find_roles
from uav_follow.sources.bags.recovery import open_truncated_mcap
from uav_follow.sources.bags.type_store import create_standard_type_store, create_type_store, require_rosbags
from uav_follow.sources.file_io import read_text
from uav_follow.sources.frames import IMAGE_SUFFIXES, VIDEO_SUFFIXES, get_natural_sort_key, list_file_names

METADATA_ROOT_KEY = "rosbag2_bagfile_information"
_IDL_SEPARATOR = "=" * 80 + "\nIDL: "

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class BagRecord:
    """One serialized message of a bag."""

    role: str
    type_name: str
    # The time of receipt at the recorder, on the nodes' clock.
    time_ns: int
    data: bytes
    # The rosbags type store; None if the type is neither defined in the bag nor standard.
    type_store: Any

    @property
    def time_s(self) -> float:
        return self.time_ns / 1e9

    @cached_property
    def message(self) -> Any:
        """The deserialized message, with the fields that its type had when it was recorded."""
        if self.type_store is None:
            raise InputFileError(f"the bag holds no definition of {self.type_name}")
        try:
            return self.type_store.deserialize_cdr(self.data, self.type_name)
        except Exception as error:
            raise InputFileError(f"the message on {self.role} at {self.time_s:.3f} s is corrupt") from error

    @property
    def stamp_s(self) -> float:
        stamp = self.message.header.stamp
        return float(stamp.sec + stamp.nanosec * 1e-9)


def is_bag(path: Path) -> bool:
    """Return whether `path` is a bag, one file of a bag, or a directory of recorded bags."""
    if not path.is_dir():
        return path.name == METADATA_FILE or path.suffix in (*STORAGE_SUFFIXES, ".bag")
    return bool(_has_metadata(path) or _find_storage_files(path) or _find_bags(path))


class Bag:
    """An opened bag. The keys of `topics_by_role` are the roles that `layout` defines."""

    def __init__(self, path: Path, topic_map: Mapping[str, str] | None = None) -> None:
        require_rosbags()
        self.path = _resolve_bag_path(path)
        self.custom_data = layout.BagCustomData()
        self.types_by_topic: dict[str, str] = {}
        self.duration_s = 0.0
        self._type_stores: dict[tuple[str, str], Any] = {}
        self._truncated_files: set[Path] = set()
        self._files = _find_storage_files(self.path) if self.path.is_dir() else [self.path]
        if (self.path / METADATA_FILE).exists():
            self._read_metadata()
        else:
            for reader in self._open_readers():
                self.duration_s += max(reader.duration, 0) / 1e9
                self.types_by_topic |= {
                    connection.topic: connection.msgtype
                    for connection in reader.connections
                    if connection.msgcount
                }
        if not self.types_by_topic:
            raise InputFileError(f"{self.path}: the bag holds no messages")
        try:
            self.topics_by_role = find_roles(self.types_by_topic, topic_map or {})
        except ParameterError as error:
            raise ParameterError(f"{self.path}: {error}") from error

    def read_records(self, roles: Collection[str] | None = None) -> Iterator[BagRecord]:
        """Yield the messages of `roles` (default: all) in order of receipt. One file is open at a time."""
        roles_by_topic = {
            topic: role for role, topic in self.topics_by_role.items() if roles is None or role in roles
        }
        for reader in self._open_readers():
            connections = [
                connection
                for connection in reader.connections
                if self._is_requested(connection, roles_by_topic)
            ]
            with self._translate_errors(reader.path):
                types = {connection.id: self._get_type_store(connection) for connection in connections}
                for connection, time_ns, data in reader.messages(connections) if connections else ():
                    yield BagRecord(
                        roles_by_topic[connection.topic],
                        connection.msgtype,
                        time_ns,
                        data,
                        types[connection.id],
                    )

    def _is_requested(self, connection: Any, roles_by_topic: Collection[str]) -> bool:
        return (
            connection.topic in roles_by_topic and connection.msgtype == self.types_by_topic[connection.topic]
        )

    def _read_metadata(self) -> None:
        file = self.path / METADATA_FILE
        try:
            metadata = yaml.load(read_text(file), yaml.CSafeLoader)[METADATA_ROOT_KEY]
            for entry in metadata["topics_with_message_count"]:
                if entry["message_count"]:
                    self.types_by_topic[entry["topic_metadata"]["name"]] = entry["topic_metadata"]["type"]
            self.duration_s = metadata.get("duration", {}).get("nanoseconds", 0) / 1e9
            self._files = [self.path / Path(name).name for name in metadata["relative_file_paths"]]
            if str(metadata.get("compression_mode")).lower() in ("file", "message"):
                # Only the metadata names the compression, so rosbags must open the whole directory.
                self._files = [self.path]
            custom_data = json.loads((metadata.get("custom_data") or {}).get(layout.CUSTOM_DATA_KEY, "{}"))
            known_keys = {field.name for field in fields(layout.BagCustomData)} & custom_data.keys()
            self.custom_data = layout.BagCustomData(**{name: custom_data[name] for name in known_keys})
            if not isinstance(self.custom_data.parameters, dict):
                raise TypeError
        except (yaml.YAMLError, KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise InputFileError(
                f"{file}: invalid bag metadata; remove it to read the storage files directly"
            ) from error

    def _open_readers(self) -> Iterator[Any]:
        """Yield an open reader for each storage file. Skip a damaged one with a warning, unless all are."""
        errors = []
        for file in list(self._files):
            try:
                with self._translate_errors(file):
                    reader = self._open_reader(file)
            except InputError as error:
                if len(self._files) == 1:
                    raise
                errors.append(error)
                self._files.remove(file)
                continue
            with contextlib.closing(reader):
                yield reader
        for skipped_error in errors:
            _log.warning("%s; the file was skipped", skipped_error)

    def _open_reader(self, file: Path) -> Any:
        from rosbags.rosbag2 import Reader

        reader = Reader(file)
        try:
            reader.open()
        except Exception:  # Each parser raises its own exception types.
            if file.suffix != ".mcap":
                raise
            reader = open_truncated_mcap(file)
            if not reader.message_count:
                reader.close()
                raise
            if file not in self._truncated_files:
                self._truncated_files.add(file)
                _log.warning("%s: truncated; its first %d messages are read", file, reader.message_count)
        return reader

    @contextlib.contextmanager
    def _translate_errors(self, file: Path) -> Iterator[None]:
        """Convert any exception raised while reading `file` to InputFileError."""
        try:
            yield
        except FileNotFoundError as error:
            raise InputFileError(f"{file}: no such file") from error
        except Exception as error:  # Each parser and decompressor raises its own exception types.
            cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise InputFileError(
                f"{file}: damaged, truncated or not a rosbag2 file ({cause:.200})"
            ) from error

    def _get_type_store(self, connection: Any) -> Any:
        """Return the type store for a connection, or None if its type is neither embedded nor standard."""
        from rosbags.typesys import get_types_from_idl, get_types_from_msg

        name, definition = connection.msgtype, connection.msgdef.data
        if (name, definition) not in self._type_stores:
            if not definition:
                store = self._standard_type_store if name in self._standard_type_store.fielddefs else None
            elif definition.startswith(_IDL_SEPARATOR):
                parts = [
                    get_types_from_idl(part.partition("\n")[2])
                    for part in definition.split(_IDL_SEPARATOR)[1:]
                ]
                store = create_type_store({key: value for part in parts for key, value in part.items()})
            else:
                store = create_type_store(get_types_from_msg(definition, name))
            self._type_stores[name, definition] = store
        return self._type_stores[name, definition]

    @cached_property
    def _standard_type_store(self) -> Any:
        return create_standard_type_store()


def _resolve_bag_path(path: Path) -> Path:
    """Return the bag that `path` refers to: itself, its directory, or its only subdirectory that is a bag."""
    if not path.exists():
        raise InputFileError(f"{path}: no such file or directory")
    if path.suffix == ".bag" and path.is_file():
        raise InputFileError(f"{path} is a ROS 1 bag; convert it to rosbag2 with rosbags-convert")
    if path.name == METADATA_FILE:
        return path.parent
    if not path.is_dir() or (path / METADATA_FILE).exists() or _find_storage_files(path):
        return path
    bags = _find_bags(path)
    if len(bags) > 1:
        raise InputFileError(f"{path} holds {len(bags)} bags; name one, such as {bags[-1]}")
    return bags[0] if bags else path


def _has_metadata(directory: Path) -> bool:
    """Return whether `directory` has rosbag2 metadata. A data set may have a file of the same name."""
    return (directory / METADATA_FILE).is_file() and METADATA_ROOT_KEY.encode() in (
        directory / METADATA_FILE
    ).read_bytes()


def _find_bags(directory: Path) -> list[Path]:
    """Return the bags in `directory`, or none if it holds footage, next to which a bag was only stored."""
    if list_file_names(directory, IMAGE_SUFFIXES | VIDEO_SUFFIXES) or any(directory.glob("groundtruth*")):
        return []
    return sorted(
        file.parent for file in directory.glob(f"[!.]*/{METADATA_FILE}") if _has_metadata(file.parent)
    )


def _find_storage_files(directory: Path) -> list[Path]:
    files = (file for suffix in STORAGE_SUFFIXES for file in directory.glob(f"[!.]*{suffix}"))
    return sorted(files, key=lambda file: get_natural_sort_key(file.name))
