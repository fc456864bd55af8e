"""Drawing primitives and the BGR colors of all annotated images."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image, TrackState

Color = tuple[int, int, int]

WHITE: Color = (245, 245, 245)
GRAY: Color = (185, 180, 175)
DARK: Color = (30, 24, 20)
GREEN: Color = (130, 235, 110)
BLUE: Color = (255, 200, 90)
ORANGE: Color = (60, 190, 255)
RED: Color = (100, 100, 255)
_TRACK_STATE_COLORS: dict[str, Color] = {
    TrackState.TRACKING: GREEN,
    TrackState.LOST: RED,
    TrackState.IDLE: GRAY,
}

# OpenCV draws at subpixel positions if coordinates are in fixed point.
FRACTION_BITS = 4
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_PANEL_OPACITY = 0.78
# OpenCV takes 32-bit coordinates.
_MAX_COORDINATE_PX = 1e6


def get_track_state_color(state: str) -> Color:
    """Return the color of a `TrackState` or of its value."""
    return _TRACK_STATE_COLORS.get(state, ORANGE)


def to_fixed_point(pixels: ArrayLike) -> Image:
    """Return pixel coordinates as the 32-bit integers that OpenCV draws with a shift of `FRACTION_BITS`."""
    return np.asarray(np.rint(np.multiply(pixels, 1 << FRACTION_BITS)), np.int32)


def draw_box(image: Image, box: Box, color: Color, thickness_px: int = 2) -> None:
    # A plugin tracker can return any coordinates, and OpenCV accepts only 32 bits.
    margin = 2 * thickness_px
    x, y, w, h = box.intersection(
        Box(-margin, -margin, image.shape[1] + 2 * margin, image.shape[0] + 2 * margin)
    )
    if w > 0 and h > 0:
        cv2.rectangle(image, (round(x), round(y)), (round(x + w), round(y + h)), color, thickness_px)


def draw_caption(image: Image, text: str, color: Color = WHITE, scale: float = 0.45) -> None:
    """Draw `text` on a dark background in the top left corner."""
    thickness = max(round(1.5 * scale), 1)
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, thickness)
    margin = height // 2
    cv2.rectangle(image, (0, 0), (width + 2 * margin, height + descent + margin), DARK, cv2.FILLED)
    origin = margin, height + margin // 2 + 1
    cv2.putText(image, text, origin, _FONT, scale, color, thickness, cv2.LINE_AA)


class Canvas:
    """Draws antialiased shapes and text on `image`. Coordinates are in units of `unit_px` pixels."""

    def __init__(self, image: Image, unit_px: float) -> None:
        self.image = image
        self.unit_px = unit_px

    def crop_area(self, area: Box) -> "Canvas":
        """Return a canvas that is clipped to `area` and has its origin at the area's top left corner."""
        x, y, w, h = (max(round(value * self.unit_px), 0) for value in area)
        return Canvas(self.image[y : y + max(h, 1), x : x + max(w, 1)], self.unit_px)

    def draw_panel(self, area: Box) -> "Canvas":
        """Darken `area`, and return a canvas for it."""
        canvas = self.crop_area(area)
        cv2.convertScaleAbs(canvas.image, canvas.image, 1 - _PANEL_OPACITY, _PANEL_OPACITY * DARK[1])
        return canvas

    def draw_polyline(
        self, points: ArrayLike, color: Color, width: float = 1.0, *, closed: bool = False
    ) -> None:
        thickness = max(round(width * self.unit_px), 1)
        cv2.polylines(
            self.image, [self._to_fixed_point(points)], closed, color, thickness, cv2.LINE_AA, FRACTION_BITS
        )

    def fill_polygon(self, points: ArrayLike, color: Color) -> None:
        cv2.fillPoly(self.image, [self._to_fixed_point(points)], color, cv2.LINE_AA, FRACTION_BITS)

    def draw_dot(self, center: ArrayLike, radius: float, color: Color) -> None:
        x, y, size = self._to_fixed_point(np.append(center, radius)).tolist()
        cv2.circle(self.image, (x, y), size, color, cv2.FILLED, cv2.LINE_AA, FRACTION_BITS)

    def draw_text(self, text: str, x: float, baseline: float, size: float, color: Color = WHITE) -> None:
        origin = (round(x * self.unit_px), round(baseline * self.unit_px))
        scale, thickness = self._get_font_parameters(size)
        cv2.putText(self.image, text, origin, _FONT, scale, color, thickness, cv2.LINE_AA)

    def measure_text_width(self, text: str, size: float) -> float:
        return float(cv2.getTextSize(text, _FONT, *self._get_font_parameters(size))[0][0] / self.unit_px)

    def _get_font_parameters(self, size: float) -> tuple[float, int]:
        scale = size * self.unit_px / 30
        return scale, max(round(2.2 * scale), 1)

    def _to_fixed_point(self, points: ArrayLike) -> Image:
        pixels = np.multiply(points, self.unit_px)
        return to_fixed_point(np.clip(pixels, -_MAX_COORDINATE_PX, _MAX_COORDINATE_PX))
