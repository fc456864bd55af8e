"""A search window: a region of a frame, resampled so that the target always spans the same cells."""

import copy
import math
from dataclasses import dataclass

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array, clamp
from uav_follow.geometry.box import Box
from uav_follow.tracking.cell_features import (
    CELL_PX,
    CODES_PER_CELL,
    Palette,
    compute_color_codes,
    compute_gradient_cells,
)
from uav_follow.vision.patch_sampler import PatchSampler

# Around a standing person, this leaves three widths on each side and 0.7 heights above and below.
COLUMN_COUNT, ROW_COUNT = 36, 28
_TARGET_SIZE_CELLS = 7.5
_MIN_CELL_PX = 2.0
_MAX_ASPECT_RATIO = 2.5


@dataclass(frozen=True)
class CellLayout:
    """The number of cells that the target spans, fixed at the selection."""

    target_columns: float
    target_rows: float

    @classmethod
    def from_box(cls, box: Box) -> "CellLayout":
        size_cells = clamp(math.sqrt(box.area) / _MIN_CELL_PX, 2.0, _TARGET_SIZE_CELLS)
        stretch = math.sqrt(clamp(box.h / box.w, 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO))
        return cls(size_cells / stretch, size_cells * stretch)


class SearchWindow:
    """The region around `box`. A cell position is (column, row), with integers at the cell centers."""

    def __init__(self, sampler: PatchSampler, box: Box, layout: CellLayout) -> None:
        self.box = box
        self.layout = layout
        self._cell_px = cell_w, cell_h = box.w / layout.target_columns, box.h / layout.target_rows
        self.region = Box.from_center(*box.center, cell_w * COLUMN_COUNT, cell_h * ROW_COUNT)
        self.patch = sampler.sample_patch(
            box.center, (cell_w / CELL_PX, cell_h / CELL_PX), (COLUMN_COUNT * CELL_PX, ROW_COUNT * CELL_PX)
        )
        self.codes = compute_color_codes(
            cv2.resize(self.patch, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        )
        left, top = self.to_cell_position(0.0, 0.0)
        right, bottom = self.to_cell_position(sampler.width, sampler.height)
        self._cells_in_frame = (
            slice(max(math.ceil(top), 0), max(math.ceil(bottom), 0)),
            slice(max(math.ceil(left), 0), max(math.ceil(right), 0)),
        )

    def to_cell_position(self, x_px: float, y_px: float) -> tuple[float, float]:
        return (x_px - self.region.x) / self._cell_px[0] - 0.5, (y_px - self.region.y) / self._cell_px[
            1
        ] - 0.5

    def create_box(self, column: float, row: float) -> Box:
        """Return a box of the target's size, centered on a cell position."""
        x_px = self.region.x + (column + 0.5) * self._cell_px[0]
        y_px = self.region.y + (row + 0.5) * self._cell_px[1]
        return Box.from_center(x_px, y_px, self.box.w, self.box.h)

    def is_covering(self, x_px: float, y_px: float) -> bool:
        """Return whether a target centered on this point lies entirely inside the window."""
        center_x, center_y = self.box.center
        return (
            2 * abs(x_px - center_x) < self.region.w - 1.5 * self.box.w
            and 2 * abs(y_px - center_y) < self.region.h - 1.3 * self.box.h
        )

    def get_target_codes(self) -> Array:
        """Return the color codes inside `box`."""
        rows, columns = (
            slice(round((count - span) / 2 * CODES_PER_CELL), round((count + span) / 2 * CODES_PER_CELL))
            for count, span in (
                (ROW_COUNT, self.layout.target_rows),
                (COLUMN_COUNT, self.layout.target_columns),
            )
        )
        return self.codes[rows, columns]

    def create_mirror(self) -> "SearchWindow":
        mirror = copy.copy(self)
        mirror.patch, mirror.codes = cv2.flip(self.patch, 1), self.codes[:, ::-1]
        rows, columns = self._cells_in_frame
        mirror._cells_in_frame = (
            rows,
            slice(max(COLUMN_COUNT - columns.stop, 0), max(COLUMN_COUNT - columns.start, 0)),
        )
        return mirror

    def compute_features(self, palette: Palette) -> Array:
        """Return zero-mean features (channels, rows, columns), which are zero outside the frame."""
        features = np.concatenate([compute_gradient_cells(self.patch), palette.compute_cells(self.codes)])
        rows, columns = self._cells_in_frame
        inside = features[:, rows, columns]
        if inside.size:
            inside -= np.einsum("kij->k", inside)[:, None, None] / np.float32(inside[0].size)
        if inside.size < features.size:
            features = np.zeros_like(features)
            features[:, rows, columns] = inside
        return features
