"""Write rosbag2 files that both Humble and Jazzy can read.

A `Recording` is always valid on disk: it has short closed files, and metadata that lists only those.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import queue
import shutil
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Final

import cv2
import yaml

from uav_follow.errors import OutputFileError
from uav_follow.messages.picture import Image
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.file_names import METADATA_FILE
from uav_follow.sources.bags.reader import METADATA_ROOT_KEY

# Version 9 stores QoS in a form that Humble cannot parse.
_FORMAT_VERSION: Final = 8
_LATCHED_DEPTH = 10
_JPEG_QUALITY = 95


class BagTopics:
    """Caches the topic name, message definition and QoS of each role, across storage files."""

    def __init__(self, type_store: Any, namespace: str) -> None:
        self._type_store = type_store
        self._namespace = namespace
        self._arguments: dict[str, dict[str, Any]] = {}

    def get_connection_arguments(self, role: str) -> dict[str, Any]:
        """Return the keyword arguments of rosbags' `Writer.add_connection` for `role`."""
        if role not in self._arguments:
            type_name = layout.ROLE_TYPES[role]
            self._arguments[role] = {
                "topic": layout.get_stored_topic(role, self._namespace),
                "msgtype": type_name,
                "msgdef": self._type_store.generate_msgdef(type_name, ros_version=2)[0],
                "rihs01": self._type_store.hash_rihs01(type_name),
                # Without a profile a player offers reliable and volatile, which all nodes accept.
                "offered_qos_profiles": [_create_latched_qos()] if role in layout.LATCHED_ROLES else [],
            }
        return self._arguments[role]


class BagWriter:
    """Writes a new bag directory with one storage file. The bag is valid only after `close`."""

    def __init__(
        self, directory: Path, topics: BagTopics, custom_data: layout.BagCustomData, storage: str = "mcap"
    ) -> None:
        from rosbags.rosbag2 import StoragePlugin, Writer

        self.directory = directory
        self._topics = topics
        self._connections: dict[str, Any] = {}
        self._writer = Writer(
            directory, version=_FORMAT_VERSION, storage_plugin=StoragePlugin[storage.upper()]
        )
        self._writer.set_custom_data(layout.CUSTOM_DATA_KEY, json.dumps(dataclasses.asdict(custom_data)))
        self._writer.open()

    def write(self, role: str, time_ns: int, data: bytes | memoryview) -> None:
        if role not in self._connections:
            self._connections[role] = self._writer.add_connection(
                **self._topics.get_connection_arguments(role)
            )
        self._writer.write(self._connections[role], time_ns, data)

    def close(self) -> None:
        self._writer.close()

    def abort(self) -> None:
        self._writer.abort()


def encode_jpeg(image: Image) -> tuple[bytes, str]:
    """Return the encoded image and its format. A 16-bit image is encoded as PNG, since JPEG has 8 bits."""
    if image.itemsize > 1:
        return cv2.imencode(".png", image)[1].tobytes(), "png"
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes(), "jpeg"


def sync_to_disk(path: Path) -> None:
    """Flush a file, or a directory's entries, to the disk with fsync."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create_latched_qos() -> Any:
    from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime

    unset = QosTime(0, 0)
    return Qos(
        history=QosHistory.KEEP_LAST,
        depth=_LATCHED_DEPTH,
        reliability=QosReliability.RELIABLE,
        durability=QosDurability.TRANSIENT_LOCAL,
        deadline=unset,
        lifespan=unset,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unset,
        avoid_ros_namespace_conventions=False,
    )


FILE_PERIOD_S = 2.0
# Free space left for the rest of the system, such as its logs.
RESERVE_BYTES = 200_000_000
_MAX_RESERVE_FRACTION = 0.02
MAX_QUEUED_BYTES = 256_000_000
_FRAME_ROLES = (layout.IMAGE, layout.COMPRESSED_IMAGE)
# A role, a time of receipt in nanoseconds, and a serialized message. None in the queue ends the recording.
_Entry = tuple[str, int, bytes]


def create_bag_directory(parent: Path) -> Path:
    """Create a directory named by the current time, with a suffix if the name exists (no real-time clock)."""
    name = time.strftime("%Y-%m-%d_%H-%M-%S")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for index in itertools.count(1):
            directory = parent / (name if index == 1 else f"{name}_{index}")
            with contextlib.suppress(FileExistsError):
                directory.mkdir()
                break
    except OSError as error:
        raise OutputFileError(f"cannot record in {parent}: {error.strerror}") from error
    return directory


class Recording:
    """Writes messages in a background thread. An I/O error ends it and sets `error_message`."""

    def __init__(self, directory: Path, topics: BagTopics, custom_data: layout.BagCustomData) -> None:
        self.directory = directory
        self.error_message: str | None = None
        self.dropped_frame_count = 0
        self._topics, self._custom_data = topics, custom_data
        self._temporary_directory = directory / ".unfinished"
        self._metadata: dict[str, Any] = {}
        self._queue: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        # Each counter is written by one thread only, so no lock is needed.
        self._added_bytes = self._written_bytes = 0
        self._thread = threading.Thread(target=self._run_writer, name="recording", daemon=True)
        self._thread.start()

    def add_message(self, role: str, time_ns: int, data: bytes) -> None:
        """Queue a message without blocking or raising. If the disk is too slow, frames are dropped first."""
        queued_bytes = self._added_bytes - self._written_bytes
        if self.error_message or queued_bytes > 2 * MAX_QUEUED_BYTES:
            return
        if role in _FRAME_ROLES and queued_bytes > MAX_QUEUED_BYTES:
            self.dropped_frame_count += 1
            return
        self._added_bytes += len(data)
        self._queue.put((role, time_ns, data))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _run_writer(self) -> None:
        try:
            with ThreadPoolExecutor(1) as committer:
                self._write_files(committer)
        except OSError as error:
            self.error_message = error.strerror or str(error)
        finally:
            shutil.rmtree(self._temporary_directory, ignore_errors=True)
            with contextlib.suppress(OSError):
                # Only succeeds if nothing was recorded.
                self.directory.rmdir()

    def _write_files(self, committer: ThreadPoolExecutor) -> None:
        """Write storage files until closed. `committer` syncs each one while the next is written."""
        previous_commit: Future[None] | None = None
        entry = self._queue.get()
        for index in itertools.count():
            if entry is None:
                break
            disk = shutil.disk_usage(self.directory)
            if disk.free < min(RESERVE_BYTES, _MAX_RESERVE_FRACTION * disk.total):
                raise OSError("the disk is full")
            writer = BagWriter(
                self._temporary_directory / f"{self.directory.name}_{index}", self._topics, self._custom_data
            )
            try:
                next_entries = self._write_entries(writer, entry)
                writer.close()
            finally:
                writer.abort()
            if previous_commit:
                previous_commit.result()
            previous_commit = committer.submit(self._commit_file, writer.directory)
            entry = next_entries[0] if next_entries else self._queue.get()
        if previous_commit:
            previous_commit.result()

    def _write_entries(self, writer: BagWriter, first_entry: _Entry) -> list[_Entry | None]:
        """Write for up to `FILE_PERIOD_S`, and return any dequeued entry that belongs to the next file."""
        deadline_s = time.monotonic() + FILE_PERIOD_S
        role, time_ns, data = first_entry
        while True:
            writer.write(role, time_ns, data)
            self._written_bytes += len(data)
            try:
                entry = self._queue.get(timeout=max(deadline_s - time.monotonic(), 0.0))
            except queue.Empty:
                return []
            # Readers sort each file by time, so a backward clock jump starts a new file.
            if entry is None or entry[1] < time_ns or time.monotonic() > deadline_s:
                return [entry]
            role, time_ns, data = entry

    def _commit_file(self, part_directory: Path) -> None:
        """Move a closed storage file into the bag, then replace the bag's metadata atomically."""
        part_metadata = yaml.load(
            (part_directory / METADATA_FILE).read_text(encoding="utf-8"), yaml.CSafeLoader
        )[METADATA_ROOT_KEY]
        (name,) = part_metadata["relative_file_paths"]
        sync_to_disk(part_directory / name)
        (part_directory / name).rename(self.directory / name)
        self._metadata = _merge_metadata(self._metadata, part_metadata) if self._metadata else part_metadata
        text = yaml.dump({METADATA_ROOT_KEY: self._metadata}, Dumper=yaml.CSafeDumper, sort_keys=False)
        (part_directory / METADATA_FILE).write_text(text, encoding="utf-8")
        sync_to_disk(part_directory / METADATA_FILE)
        (part_directory / METADATA_FILE).replace(self.directory / METADATA_FILE)
        sync_to_disk(self.directory)
        part_directory.rmdir()


def _merge_metadata(metadata: dict[str, Any], part_metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the rosbag2 metadata of a bag, extended by that of one more storage file."""
    files = metadata["files"] + part_metadata["files"]
    starts_ns = [file["starting_time"]["nanoseconds_since_epoch"] for file in files]
    ends_ns = [start + file["duration"]["nanoseconds"] for start, file in zip(starts_ns, files, strict=True)]
    topics: dict[str, Any] = {}
    for entry in metadata["topics_with_message_count"] + part_metadata["topics_with_message_count"]:
        merged = topics.setdefault(entry["topic_metadata"]["name"], {**entry, "message_count": 0})
        merged["message_count"] += entry["message_count"]
    return metadata | {
        "files": files,
        "relative_file_paths": [file["path"] for file in files],
        "starting_time": {"nanoseconds_since_epoch": min(starts_ns)},
        "duration": {"nanoseconds": max(ends_ns) - min(starts_ns)},
        "message_count": metadata["message_count"] + part_metadata["message_count"],
        "topics_with_message_count": list(topics.values()),
    }
