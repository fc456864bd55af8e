"""Tiny synthetic clips in each dataset's layout, and tracker stubs with known output.

A clip shows a white square on black that moves one pixel per frame, so its position encodes the frame index.
"""

import json
import os
from pathlib import Path

import cv2
import numpy as np

from uav_follow.sources.video.writer import VideoWriter

WIDTH, HEIGHT, SIDE = 96, 64, 16


def get_true_box(index):
    return (10 + index % 60, 20, SIDE, SIDE)


def render_image(index):
    image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    x, y, w, h = get_true_box(index)
    image[y : y + h, x : x + w] = 255
    return image


def detect_square(image):
    gray = image if image.ndim == 2 else image[..., 1]
    return cv2.boundingRect((gray > gray.max() // 2).astype(np.uint8))


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def format_true_boxes(indices):
    return "".join(",".join(map(str, get_true_box(index))) + "\n" for index in indices)


def write_frames(directory, count, pattern="{:08d}.jpg"):
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        file = directory / pattern.format(index + 1)
        cv2.imencode(file.suffix.lower(), render_image(index))[1].tofile(file)
    return directory


def write_video(path, count, fps=10):
    with VideoWriter(path, fps) as video:
        for index in range(count):
            video.write(render_image(index))
    return path


def write_clip(directory, count=6):
    write_file(directory / "groundtruth.txt", format_true_boxes(range(count)))
    return write_frames(directory, count)


def write_got10k_split(split, names, count=6):
    write_file(split / "list.txt", "\n".join(names))
    for name in names:
        write_clip(split / name, count)
        for label, value in (("absence", 0), ("cover", 8), ("cut_by_image", 0)):
            write_file(split / name / f"{label}.label", f"{value}\n" * count)


def write_anti_uav_labels(directory, exist, file="IR_label.json", key="gt_rect", **attributes):
    boxes = [get_true_box(index) if present else [] for index, present in enumerate(exist)]
    write_file(directory / file, json.dumps({"exist": exist, key: boxes, **attributes}))


class ExactTracker:
    """Reports the true box. Logs each start to the file named by the environment variable START_LOG_FILE."""

    def start(self, image, box, stamp):
        if log_file := os.environ.get("START_LOG_FILE"):
            with Path(log_file).open("a") as file:
                file.write("start\n")

    def update(self, image, stamp):
        return detect_square(image)


class NoBoxTracker(ExactTracker):
    """Never reports a box."""

    def update(self, image, stamp):
        return None


class WrongBoxTracker(ExactTracker):
    """Always reports a box that does not overlap the target."""

    def update(self, image, stamp):
        return (70, 45, SIDE, SIDE)


class RaisingTracker(ExactTracker):
    """Raises an exception with a two-line message on the ninth frame."""

    def update(self, image, stamp):
        if detect_square(image)[0] >= get_true_box(8)[0]:
            raise RuntimeError("injected\nfailure")
        return detect_square(image)


class InterruptingTracker(ExactTracker):
    """Raises KeyboardInterrupt on the ninth frame while the environment variable INTERRUPT is set."""

    def update(self, image, stamp):
        if "INTERRUPT" in os.environ and detect_square(image)[0] >= get_true_box(8)[0]:
            raise KeyboardInterrupt
        return detect_square(image)
