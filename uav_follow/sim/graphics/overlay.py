"""The flight video overlay: the target box, a close-up, the controller state with its reason, and a map.

It shows only published messages, never ground truth. Layout constants are in pixels of a 720p image.
"""

import math
import textwrap
from collections import deque

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.geometry.planar import compute_ellipse_outline
from uav_follow.geometry.pose import Pose
from uav_follow.messages.cache import LatestMessageCache
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import Frame, Image, TargetBox, TrackState
from uav_follow.messages.vehicle import VehiclePose
from uav_follow.sim.world.paths import to_unit_vector
from uav_follow.sources.video.writer import VideoWriter
from uav_follow.vision.drawing import (
    BLUE,
    DARK,
    GRAY,
    GREEN,
    ORANGE,
    WHITE,
    Canvas,
    Color,
    get_track_state_color,
)
from uav_follow.vision.tone_mapping import convert_to_bgr8

_FOLLOW_COLORS = {FollowState.DISENGAGED: GRAY, FollowState.HOVERING: GREEN, FollowState.MOVING: BLUE}
_MARGIN = 18.0
_STATUS_WIDTH = 372.0
_REASON_CHARACTERS = 42
_CLOSE_UP_SIZE = 170.0
_CAPTION_HEIGHT = 28.0
# The close-up spans this many box sizes. An EMA keeps the span from oscillating with the gait.
_CLOSE_UP_SPAN_RATIO = 1.9
_CLOSE_UP_EMA_WEIGHT = 0.1
_MAP_SIZE = 250.0
_LEGEND_HEIGHT = 28.0
_MIN_MAP_SPAN_M = 36.0
_TRAIL_STEP_M = 0.3
_MAX_TRAIL_POINTS = 300
_GRID_BGR = (66, 66, 60)
_LINE_OF_SIGHT_BGR = (130, 112, 80)
_GRID_STEPS_M = (5, 10, 20, 50, 100, 200, 500, 1000)
_ARROW = np.array([(10, 0), (-7, 7), (-3, 0), (-7, -7)])
# Across processes, a box can arrive after later frames.
_FRAME_BUFFER_LENGTH = 16


class Overlay:
    """Draws the overlay of one flight. It accumulates trails, so frames must be passed in order."""

    def __init__(self) -> None:
        self._map = MapInset()
        self._close_up_px = 0.0

    def draw_frame(
        self,
        image: Image,
        target_box: TargetBox | None,
        estimate: TargetEstimate | None,
        status: FollowStatus | None,
        vehicle_pose: VehiclePose | None,
    ) -> Image:
        """Return a new BGR image. Pass None for a message that has not been received."""
        frame = convert_to_bgr8(image)
        canvas = Canvas(frame.copy(), min(frame.shape[0] / 720, frame.shape[1] / 960))
        height, width = frame.shape[0] / canvas.unit_px, frame.shape[1] / canvas.unit_px
        vehicle = vehicle_pose.pose if vehicle_pose and vehicle_pose.pose.is_finite() else None
        estimate = estimate if estimate and estimate.valid else None

        if target_box:
            _draw_brackets(canvas, target_box)
            size = _CLOSE_UP_SIZE + _CAPTION_HEIGHT
            panel = canvas.draw_panel(Box(_MARGIN, height - _MARGIN - size, _CLOSE_UP_SIZE, size))
            self._draw_close_up(panel, frame, target_box)
        _draw_status(canvas, status, _format_readings(estimate, vehicle))
        if vehicle:
            size = _MAP_SIZE
            panel = canvas.draw_panel(Box(width - _MARGIN - size, height - _MARGIN - size, size, size))
            self._map.draw_map(panel, estimate, vehicle)
        return canvas.image

    def _draw_close_up(self, canvas: Canvas, frame: Image, target: TargetBox) -> None:
        caption = "no target selected" if target.state is TrackState.IDLE else str(target.state)
        if target.box:
            desired_span_px = _CLOSE_UP_SPAN_RATIO * max(target.box.w, target.box.h, 8.0)
            weight = _CLOSE_UP_EMA_WEIGHT if self._close_up_px else 1
            self._close_up_px += (desired_span_px - self._close_up_px) * weight
            view = canvas.crop_area(Box(0, 0, _CLOSE_UP_SIZE, _CLOSE_UP_SIZE)).image
            step = self._close_up_px / len(view)
            left, top = np.subtract(target.box.center, self._close_up_px / 2)
            to_frame = np.array([[step, 0, left], [0, step, top]])
            cv2.warpAffine(frame, to_frame, view.shape[1::-1], view, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            confidence = f"{target.confidence:.0%}"
            text_x = _CLOSE_UP_SIZE - 10 - canvas.measure_text_width(confidence, 14)
            canvas.draw_text(confidence, text_x, _CLOSE_UP_SIZE + 19, 14, GRAY)
        right, bottom = _CLOSE_UP_SIZE - 1, _CLOSE_UP_SIZE + _CAPTION_HEIGHT - 1
        canvas.draw_polyline([(0, 0), (right, 0), (right, bottom), (0, bottom)], DARK, 3, closed=True)
        canvas.draw_text(caption, 10, _CLOSE_UP_SIZE + 19, 14, get_track_state_color(target.state))


def _draw_brackets(canvas: Canvas, target: TargetBox) -> None:
    if not target.box:
        return
    x, y, w, h = np.divide(target.box, canvas.unit_px) + np.array([-3, -3, 6, 6])
    arm = min(0.35 * min(w, h), 18)
    corners = [
        [(left + arm * right, top), (left, top), (left, top + arm * down)]
        for left, right in ((x, 1), (x + w, -1))
        for top, down in ((y, 1), (y + h, -1))
    ]
    for color, width in ((DARK, 4), (get_track_state_color(target.state), 2)):
        for corner in corners:
            canvas.draw_polyline(corner, color, width)


def _format_readings(estimate: TargetEstimate | None, vehicle: Pose | None) -> dict[str, str]:
    distance = height = speed = "-"
    if estimate:
        speed = f"{math.hypot(*estimate.velocity_enu[:2]):.1f} m/s"
    if estimate and vehicle:
        east_m, north_m, up_m = vehicle.position - estimate.position_enu
        distance, height = f"{math.hypot(east_m, north_m):.1f} m", f"{up_m:.1f} m"
    return {"distance": distance, "height": height, "person's speed": speed}


def _draw_status(canvas: Canvas, status: FollowStatus | None, readings: dict[str, str]) -> None:
    lines = textwrap.wrap(
        status.reason if status else "", _REASON_CHARACTERS, max_lines=3, placeholder=" ..."
    )
    separator_y = 54 + 20 * max(len(lines), 1)
    panel = canvas.draw_panel(Box(_MARGIN, _MARGIN, _STATUS_WIDTH, separator_y + 58))
    color = _FOLLOW_COLORS.get(status.state, ORANGE) if status else GRAY
    panel.draw_dot((23, 26), 7, color)
    panel.draw_text(str(status.state).upper() if status else "STARTING", 40, 35, 24, color)
    for row, line in enumerate(lines):
        panel.draw_text(line, 16, 62 + 20 * row, 15)
    panel.draw_polyline([(16, separator_y), (_STATUS_WIDTH - 16, separator_y)], (90, 90, 86))
    for column, (name, value) in enumerate(readings.items()):
        panel.draw_text(name, 16 + 112 * column, separator_y + 20, 12, GRAY)
        panel.draw_text(value, 16 + 112 * column, separator_y + 45, 19, WHITE)


class MapInset:
    """A north-up map of the vehicle, the target estimate and their trails."""

    def __init__(self) -> None:
        self._vehicle_trail: deque[Array] = deque(maxlen=_MAX_TRAIL_POINTS)
        self._target_trail: deque[Array] = deque(maxlen=_MAX_TRAIL_POINTS)
        self._selection = 0
        self._center_m = np.zeros(2)
        self._units_per_m = 1.0

    def draw_map(self, canvas: Canvas, estimate: TargetEstimate | None, vehicle: Pose) -> None:
        """Extend the trails and draw the map. `estimate` must be valid or None."""
        _extend_trail(self._vehicle_trail, vehicle.position)
        if estimate:
            if estimate.selection != self._selection:
                self._target_trail.clear()
            self._selection = estimate.selection
            _extend_trail(self._target_trail, estimate.position_enu)
        points_m = np.array([*self._vehicle_trail, *self._target_trail])
        min_corner_m, max_corner_m = points_m.min(axis=0), points_m.max(axis=0)
        span_m = max(1.45 * (max_corner_m - min_corner_m).max(), _MIN_MAP_SPAN_M)
        self._center_m, self._units_per_m = (min_corner_m + max_corner_m) / 2, _MAP_SIZE / span_m

        step_m = next((step for step in _GRID_STEPS_M if step * 7 > span_m), 0)
        if step_m:
            self._draw_grid(canvas, step_m, span_m)
        trails = np.split(self._to_canvas(points_m), [len(self._vehicle_trail)])
        for trail, color in zip(trails, (BLUE, ORANGE), strict=True):
            if len(trail) > 1:
                canvas.draw_polyline(trail, color, 1.4)
        vehicle_point = self._to_canvas(vehicle.position[:2])
        if estimate:
            self._draw_target(canvas, estimate, vehicle_point)
        forward = to_unit_vector(-vehicle.yaw_rad)
        arrow = vehicle_point + _ARROW @ [forward, (-forward[1], forward[0])]
        canvas.draw_polyline(arrow, DARK, 3, closed=True)
        canvas.fill_polygon(arrow, BLUE)
        self._draw_legend(canvas, step_m)

    def _to_canvas(self, points_m: Array) -> Array:
        map_center = (_MAP_SIZE / 2, (_MAP_SIZE - _LEGEND_HEIGHT) / 2)
        return np.asarray((points_m - self._center_m) * (self._units_per_m, -self._units_per_m) + map_center)

    def _draw_grid(self, canvas: Canvas, step_m: float, span_m: float) -> None:
        grid_origin_m = np.floor((self._center_m - 0.6 * span_m) / step_m) * step_m
        for x, y in self._to_canvas(
            grid_origin_m + np.arange(0, 1.2 * span_m + step_m, step_m)[:, None]
        ).tolist():
            canvas.draw_polyline([(x, 0), (x, _MAP_SIZE - _LEGEND_HEIGHT)], _GRID_BGR)
            if y < _MAP_SIZE - _LEGEND_HEIGHT:
                canvas.draw_polyline([(0, y), (_MAP_SIZE, y)], _GRID_BGR)

    def _draw_target(self, canvas: Canvas, estimate: TargetEstimate, vehicle_point: Array) -> None:
        target_point = self._to_canvas(estimate.position_enu[:2])
        canvas.draw_polyline([vehicle_point, target_point], _LINE_OF_SIGHT_BGR)
        outline_m = compute_ellipse_outline(estimate.position_enu, estimate.covariance)[:, :2]
        canvas.draw_polyline(self._to_canvas(outline_m), WHITE, closed=True)
        canvas.draw_dot(target_point, 4, ORANGE)

    def _draw_legend(self, canvas: Canvas, step_m: float) -> None:
        baseline = _MAP_SIZE - 9
        entries: tuple[tuple[str, Color, float], ...] = (("drone", BLUE, 14), ("person", ORANGE, 80))
        for name, color, x in entries:
            canvas.draw_dot((x, baseline - 4), 3.5, color)
            canvas.draw_text(name, x + 9, baseline, 12, GRAY)
        if step_m:
            scale = f"grid {step_m} m"
            canvas.draw_text(scale, _MAP_SIZE - 10 - canvas.measure_text_width(scale, 12), baseline, 12, GRAY)
        canvas.fill_polygon([(_MAP_SIZE - 16, 8), (_MAP_SIZE - 20, 18), (_MAP_SIZE - 12, 18)], GRAY)
        canvas.draw_text("N", _MAP_SIZE - 16 - canvas.measure_text_width("N", 12) / 2, 33, 12, GRAY)


def _extend_trail(trail: deque[Array], position_m: Array) -> None:
    if not trail or math.dist(trail[-1], position_m[:2]) > _TRAIL_STEP_M:
        trail.append(position_m[:2].copy())


class OverlayVideoWriter:
    """Writes each frame with its overlay when the frame's box is received."""

    def __init__(self, writer: VideoWriter) -> None:
        self._writer = writer
        self._overlay = Overlay()
        self._frames: deque[Frame] = deque(maxlen=_FRAME_BUFFER_LENGTH)
        self._messages = LatestMessageCache()

    def handle_message(self, message: object) -> None:
        match message:
            case Frame():
                self._frames.append(message)
            case TargetEstimate() | FollowStatus() | VehiclePose():
                self._messages.store_message(message, message.stamp_s)
            case TargetBox() if self._frames:
                frame = min(self._frames, key=lambda frame: abs(frame.stamp_s - message.stamp_s))
                latest = self._messages.get_latest
                state = latest(TargetEstimate), latest(FollowStatus), latest(VehiclePose)
                self._writer.write(self._overlay.draw_frame(frame.image, message, *state))
