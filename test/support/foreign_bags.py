"""Bags as third-party recorders write them."""

import sqlite3

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from support.tiny_clips import render_image
from uav_follow.sources.bags.converter import MessageSerializer

START_NS = 1_700_000_000 * 10**9
PERIOD_NS = 10**8
IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"


def get_frame_times_ns(count):
    return [START_NS + index * PERIOD_NS for index in range(count)]


def create_image_entries(topic, count):
    """Return `count` bag entries with raw images at 10 Hz."""
    serializer = MessageSerializer()
    return [
        (topic, IMAGE, time_ns, serializer.serialize_raw_image(render_image(index), time_ns))
        for index, time_ns in enumerate(get_frame_times_ns(count))
    ]


def write_bag(directory, entries, type_store=None, storage="mcap", compression=None):
    """Write a bag from entries of (topic, type name, time_ns, serialized message)."""
    type_store = type_store or MessageSerializer().type_store
    writer = Writer(directory, version=9, storage_plugin=StoragePlugin[storage.upper()])
    if compression:
        writer.set_compression(*compression)
    with writer:
        type_names = {topic: type_name for topic, type_name, _, _ in entries}
        connections = {
            topic: writer.add_connection(topic, type_name, typestore=type_store)
            for topic, type_name in type_names.items()
        }
        for topic, _, time_ns, data in sorted(entries, key=lambda entry: entry[2]):
            writer.write(connections[topic], time_ns, np.frombuffer(data, np.uint8).tobytes())
    return directory


def strip_definitions(directory):
    """Remove a sqlite3 bag's message definitions, as in a bag recorded by Humble."""
    with sqlite3.connect(next(directory.glob("*.db3"))) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;")
    database.close()
    return directory
