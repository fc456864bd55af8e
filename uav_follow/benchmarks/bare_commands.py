"""Minimal programs that track or store a clip, as baselines: `bare_commands.py JOB CLIP OUTPUT`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np


def read_images(clip: Path) -> Iterator[tuple[np.ndarray, Path | None]]:
    for file in sorted(clip.glob("*.jpg")):
        yield cv2.imread(str(file)), file
    for file in clip.glob("*.mp4"):
        video = cv2.VideoCapture(str(file))
        while (image := video.read()[1]) is not None:
            yield image, None


def read_payloads(clip: Path) -> Iterator[np.ndarray]:
    return (np.fromfile(file, np.uint8) if file else image.ravel() for image, file in read_images(clip))


def track(clip: Path, output_directory: Path) -> None:
    from uav_follow import create_tracker

    tracker, frames = create_tracker("auto"), read_images(clip)
    tracker.start(next(frames)[0], np.loadtxt(clip / "groundtruth.txt", delimiter=",")[0], 0.0)
    for index, (image, _) in enumerate(frames, 1):
        tracker.update(image, index / 30)


def write_bag(clip: Path, output_directory: Path) -> None:
    from rosbags.rosbag2 import StoragePlugin, Writer
    from rosbags.typesys import Stores, get_typestore

    store, name = get_typestore(Stores.ROS2_HUMBLE), "sensor_msgs/msg/CompressedImage"
    header = store.types["std_msgs/msg/Header"](store.types["builtin_interfaces/msg/Time"](0, 0), "")
    with Writer(output_directory / "bag", version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        connection = bag.add_connection("/image", name, typestore=store)
        for index, data in enumerate(read_payloads(clip)):
            bag.write(connection, index, store.serialize_cdr(store.types[name](header, "", data), name))


def write_file(clip: Path, output_directory: Path) -> None:
    with (output_directory / "images").open("wb") as file:
        file.writelines(data.data for data in read_payloads(clip))


if __name__ == "__main__":
    job, clip, output = sys.argv[1:]
    {function.__name__: function for function in (track, write_bag, write_file)}[job](
        Path(clip), Path(output)
    )
    for written in Path(output).rglob("*"):
        os.fsync(os.open(written, os.O_RDONLY))
