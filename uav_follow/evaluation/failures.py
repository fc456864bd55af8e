"""Tracking failures (intervals off the target) and their thumbnail strips for the report."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from uav_follow.evaluation.metrics import FrameComparison, find_true_intervals
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image
from uav_follow.sources.frames import FrameSource
from uav_follow.vision.drawing import GREEN, ORANGE, draw_box, draw_caption
from uav_follow.vision.tone_mapping import convert_to_bgr8

# The minimum duration of a failure, and of a recovery that ends one.
MIN_FAILURE_S = 0.5
TILE_SIZE_PX = (240, 180)
TILE_COUNT = 5
_GAP_PX = 4
_MIN_CROP_HEIGHT_PX = 90


@dataclass(frozen=True)
class Failure:
    """The frame indices [start, stop) of a failure. `wrong_s` is the time in it with a wrong box."""

    start: int
    stop: int
    start_s: float
    duration_s: float
    wrong_s: float


def find_failures(comparison: FrameComparison, fps: float) -> list[Failure]:
    """Return the intervals of at least MIN_FAILURE_S with a wrong box or a missed target."""
    failing = comparison.wrong | (comparison.ground_truth.visible & ~comparison.on_target)
    merged: list[tuple[int, int]] = []
    for start, stop in find_true_intervals(failing):
        # Only on-target frames count as a recovery, so an absence does not end a failure.
        if merged and comparison.on_target[merged[-1][1] : start].sum() < MIN_FAILURE_S * fps:
            merged[-1] = merged[-1][0], stop
        else:
            merged.append((start, stop))
    return [
        Failure(start, stop, start / fps, (stop - start) / fps, int(comparison.wrong[start:stop].sum()) / fps)
        for start, stop in merged
        if failing[start:stop].sum() >= MIN_FAILURE_S * fps
    ]


def write_strips(frames: FrameSource, strips: dict[Path, tuple[FrameComparison, Failure]]) -> None:
    """Write a JPEG strip per path in one decoding pass, buffering only incomplete strips."""
    files_by_index: dict[int, list[Path]] = {}
    for file, (_, failure) in strips.items():
        for index in _select_strip_indices(failure, frames.fps):
            files_by_index.setdefault(index, []).append(file)
    tiles: dict[Path, list[Image]] = {}
    indices = sorted(files_by_index)
    for index, frame in zip(indices, frames.read(indices), strict=False):
        image = convert_to_bgr8(frame.image)
        for file in files_by_index[index]:
            tiles.setdefault(file, []).append(_draw_tile(image, strips[file][0], index))
            if len(tiles[file]) == TILE_COUNT:
                file.parent.mkdir(parents=True, exist_ok=True)
                strip = cv2.hconcat(tiles.pop(file))[:, :-_GAP_PX]
                cv2.imencode(".jpg", strip, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tofile(file)


def _select_strip_indices(failure: Failure, fps: float) -> list[int]:
    """Return TILE_COUNT frame indices: two before the failure, its first, a later one, its last."""
    start, last, step = failure.start, failure.stop - 1, max(round(MIN_FAILURE_S * fps), 2)
    middle = (start + last) // 2
    # Fallbacks for a failure at the start of the clip, which has no two preceding frames.
    candidate_indices = [max(start - step, 0), max(start - 1, 0), start, min(start + step, middle), last]
    candidate_indices += [middle, (middle + last) // 2]
    return sorted([*dict.fromkeys(candidate_indices), *[last] * TILE_COUNT][:TILE_COUNT])


def _draw_tile(image: Image, comparison: FrameComparison, index: int) -> Image:
    """Return a TILE_SIZE_PX crop of `image` with the ground-truth and tracker boxes, and a right margin."""
    candidates = (GREEN, comparison.ground_truth.boxes[index]), (ORANGE, comparison.boxes[index])
    boxes = {color: Box(*row.tolist()) for color, row in candidates if not np.isnan(row[0])}
    left, top, scale = _compute_crop(list(boxes.values()), image.shape[1], image.shape[0])
    width, height = (max(round(side / scale), 1) for side in TILE_SIZE_PX)
    crop = image[top : top + height, left : left + width]
    size = [
        min(max(round(side * scale), 1), max_side)
        for side, max_side in zip(crop.shape[1::-1], TILE_SIZE_PX, strict=True)
    ]
    tile = np.full((TILE_SIZE_PX[1], TILE_SIZE_PX[0], 3), 30, np.uint8)
    tile[: size[1], : size[0]] = cv2.resize(
        crop, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    )
    for color, (x, y, w, h) in boxes.items():
        draw_box(tile, Box((x - left) * scale, (y - top) * scale, w * scale, h * scale), color)
    caption_parts = [
        f"frame {index + 1}",
        *["absent"] * int(comparison.ground_truth.absent[index]),
        *["no box"] * (ORANGE not in boxes),
    ]
    draw_caption(tile, ", ".join(caption_parts))
    bordered: Image = cv2.copyMakeBorder(tile, 0, 0, 0, _GAP_PX, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    return bordered


def _compute_crop(boxes: list[Box], width: int, height: int) -> tuple[int, int, float]:
    """Return the left, top and scale of a crop that contains `boxes` with a margin."""
    image_size, tile = np.array([width, height]), np.array(TILE_SIZE_PX)
    rows = np.array(boxes or [Box(0, 0, width, height)])
    min_corner, max_corner = (
        rows[:, :2].min(axis=0).clip(0, image_size),
        (rows[:, :2] + rows[:, 2:]).max(axis=0).clip(0, image_size),
    )
    crop_size = np.minimum(max_corner - min_corner + rows[0, 2:].max(), image_size)
    scale = min(*(tile / crop_size), tile[1] / _MIN_CROP_HEIGHT_PX)
    corner = np.minimum((min_corner + max_corner - tile / scale) / 2, image_size - tile / scale).clip(min=0)
    return int(corner[0]), int(corner[1]), float(scale)
