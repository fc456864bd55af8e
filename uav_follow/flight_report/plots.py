"""SVG geometry of the map and the charts, decimated so that its size is bounded for any flight."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uav_follow.flight_report.flight import STATE_TIMEOUT_S, Flight
from uav_follow.geometry.arrays import Array

MAP_WIDTH, MAP_HEIGHT = 800, 520
_MAP_MARGIN = 50
_MIN_SPAN_M = 20.0
CHART_WIDTH, CHART_HEIGHT = 1000, 100
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


def round_up_to_nice(number: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(number))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= number)


def compute_time_ticks(duration_s: float, max_count: int) -> list[float]:
    min_step_s = duration_s / max_count
    step_s = next((step_s for step_s in _TIME_STEPS_S if step_s >= min_step_s), 0) or round_up_to_nice(
        min_step_s
    )
    return [index * step_s for index in range(int(duration_s / step_s) + 1)]


def _format_svg_path(points: Array, starts_subpath: ArrayLike = False) -> str:
    """Return SVG path data through (N, 2) `points`, with a new subpath wherever `starts_subpath` is true."""
    commands = np.where(np.broadcast_to(starts_subpath, len(points)), "M", "L")
    commands[:1] = "M"
    # With a round line cap, `h0` renders a single-point subpath as a dot.
    return "".join(
        f"{command}{x:.1f} {y:.1f}{'h0' * (command == 'M')}"
        for command, (x, y) in zip(commands, points.tolist(), strict=True)
    )


class MapProjection:
    """Projects ENU positions to SVG pixels, north up and with equal scale on both axes."""

    def __init__(self, flight: Flight) -> None:
        paths: list[Sequence[Sequence[float]]] = [flight.vehicle, flight.observations, flight.ground_truth]
        paths += flight.commanded_paths
        positions = np.array([position[1:3] for path in paths for position in path])
        low, high = positions.min(axis=0), positions.max(axis=0)
        available_px = np.array([MAP_WIDTH, MAP_HEIGHT]) - 2 * _MAP_MARGIN
        self._center = (low + high) / 2
        self.px_per_m = float((available_px / np.maximum(high - low, _MIN_SPAN_M)).min())
        self.grid_m = round_up_to_nice(50 / self.px_per_m)

    @property
    def bounds_m(self) -> tuple[float, float, float, float]:
        """The west, south, east and north edges of the map."""
        (east_m, north_m), width_m, height_m = (
            self._center.tolist(),
            MAP_WIDTH / self.px_per_m,
            MAP_HEIGHT / self.px_per_m,
        )
        return east_m - width_m / 2, north_m - height_m / 2, east_m + width_m / 2, north_m + height_m / 2

    def project_position(self, position: Sequence[float]) -> list[float]:
        """Return the [x, y] of a (time, east, north, ...) sequence."""
        return list(self._project_points(np.array(position[1:3])).round(1).tolist())

    def format_path(self, positions: Sequence[Sequence[float]]) -> str:
        points = self._project_points(np.array([position[1:3] for position in positions]))
        has_moved = np.diff(points // 2, axis=0, prepend=np.nan).any(axis=1)
        return _format_svg_path(points[has_moved])

    def _project_points(self, east_north: Array) -> Array:
        offsets = (east_north - self._center) * (self.px_per_m, -self.px_per_m)
        return np.asarray(offsets + np.array([MAP_WIDTH, MAP_HEIGHT]) / 2)


class Chart(NamedTuple):
    title: str
    low: float
    high: float
    path: str


def build_chart(title: str, rows: Array, duration_s: float) -> Chart:
    """Plot (N, 2) rows of time and value. Each pixel column keeps its minimum and maximum."""
    times_s, values = rows.T
    step = round_up_to_nice(max(np.abs(values).max(), 1.0) / 10) * 2
    low, high = step * math.floor(min(values.min() + step / 10, 0) / step), step * (values.max() // step + 1)
    high = max(high, step)
    columns, first_indices = np.unique((times_s / duration_s * CHART_WIDTH).round(), return_index=True)
    extremes = np.column_stack(
        [np.minimum.reduceat(values, first_indices), np.maximum.reduceat(values, first_indices)]
    )
    points = np.column_stack([columns.repeat(2), (high - extremes.ravel()) / (high - low) * CHART_HEIGHT])
    follows_gap = np.diff(times_s, prepend=times_s[0])[first_indices] > STATE_TIMEOUT_S / 3
    return Chart(
        title, low, high, _format_svg_path(points, np.column_stack([follows_gap, 0 * first_indices]).ravel())
    )
