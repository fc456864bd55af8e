"""Small synthetic clips with exact ground truth."""

import cv2
import numpy as np

from uav_follow.geometry.box import Box

FPS = 15
WIDTH, HEIGHT = 480, 320
RED, BLUE = (40, 40, 200), (200, 90, 30)


def render_ground(seed=0, size=(WIDTH, HEIGHT)):
    noise = np.random.default_rng(seed).normal(0, 14, (size[1] // 6, size[0] // 6, 1)) + np.array(
        [70, 125, 90]
    )
    return cv2.resize(noise.clip(0, 255).astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)


def create_person_box(x, y, scale=1.0):
    return Box.from_center(x, y, 20 * scale, 52 * scale)


def draw_people(background, *people):
    """Draw (box, shirt color) pairs on a copy of `background`. Later ones occlude earlier ones."""
    image = background.copy()
    for box, shirt in people:
        for center_fraction, half_width, half_height, color in (
            (0.75, 0.3, 0.25, (60, 40, 30)),
            (0.38, 0.42, 0.22, shirt),
            (0.09, 0.22, 0.09, (120, 150, 200)),
        ):
            centre = (box.center[0] - 0.5, box.y + center_fraction * box.h - 0.5)
            cv2.ellipse(
                image, (centre, (2 * half_width * box.w, 2 * half_height * box.h), 0), color, -1, cv2.LINE_AA
            )
    return image


def track_frames(tracker, frames, fps=FPS):
    """Start on the first (image, true box) pair, and return (result, true box) for each later one."""
    frames = iter(frames)
    tracker.start(*next(frames), 0.0)
    return [(tracker.update(image, index / fps), box) for index, (image, box) in enumerate(frames, 1)]


def render_walk(count, step_px=2.0):
    background = render_ground()
    boxes = [create_person_box(100 + step_px * index, 160) for index in range(count)]
    return [(draw_people(background, (box, RED)), box) for box in boxes]


def is_on_target(result, box, iou=0.5):
    return result.box is not None and result.box.iou(box) > iou


def count_wrong_frames(results):
    return sum(result.box is not None and result.box.iou(box) < 0.1 for result, box in results)
