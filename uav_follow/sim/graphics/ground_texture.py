"""An unbounded, mipmapped procedural ground texture.

It mixes two seamless tiles of unrelated periods: coarse land cover (grass, dry grass, soil, trails) and
fine grain (blades, tufts, stones). Level n has texels of `FINEST_TEXEL_M` * 2**n.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.messages.picture import Image

FINEST_TEXEL_M = 0.025
COARSEST_LEVEL = 10
_GRAIN_TEXELS = 1280
_GRAIN_LEVELS = 7
_COVER_TEXELS = 1152
_COVER_LEVEL = 3
_MID_GRAY = 128
# Grain is added as an unsigned value, so this offset is subtracted from the palette.
_GRAIN_OFFSET = 36

# Cover value, then blue, green and red.
Palette = tuple[tuple[int, int, int, int], ...]
MEADOW: Palette = (
    (0, 38, 72, 44),
    (70, 50, 98, 66),
    (120, 62, 118, 90),
    (160, 78, 134, 120),
    (182, 92, 142, 146),
    (198, 104, 134, 158),
    (255, 136, 162, 182),
)


@dataclass(frozen=True, eq=False)
class TexturePatch:
    """A rectangle of the texture. Columns run east and rows north; `corner` is in texels."""

    level: int
    corner: tuple[int, int]
    # BGRA, which OpenCV warps faster than BGR.
    image: Image

    @cached_property
    def world_to_pixel(self) -> Array:
        """The matrix from (east, north, 1) to OpenCV's pixel coordinates."""
        scale = 1 / (FINEST_TEXEL_M * 2**self.level)
        return np.array([[scale, 0, -self.corner[0] - 0.5], [0, scale, -self.corner[1] - 0.5], [0, 0, 1]])


class GroundTexture:
    """The ground texture of one seed and palette."""

    def __init__(self, seed: int, palette: Palette = MEADOW) -> None:
        self._seed = seed
        stops = np.array(palette)
        channels = [np.interp(np.arange(256), stops[:, 0], stops[:, i]) for i in (1, 2, 3)]
        self._color_table = _pack_lookup_table(np.stack(channels, axis=1) - _GRAIN_OFFSET)
        self._shade_table = _pack_lookup_table(
            np.tile((np.arange(256)[:, None] - _MID_GRAY) / 2 + _GRAIN_OFFSET, 3)
        )

    def render_patch(self, level: int, corner: tuple[int, int], size: tuple[int, int]) -> TexturePatch:
        """Render a rectangle of `size` texels. A texel's color is independent of `corner` and `size`."""
        grains, covers = self._pyramids
        cover = _crop_upsampled(
            covers[max(level - _COVER_LEVEL, 0)], 2 ** max(_COVER_LEVEL - level, 0), corner, size
        )
        grain = (
            _crop_wrapped(grains[level], corner, size)
            if level < len(grains)
            else np.full_like(cover, _MID_GRAY)
        )
        # Grain roughens the borders between types of land cover.
        cover = cv2.addWeighted(cover, 1.0, grain, 0.5, -0.5 * _MID_GRAY)
        image = _apply_lookup_table(cover, self._color_table)
        return TexturePatch(
            level, corner, cv2.add(image, _apply_lookup_table(grain, self._shade_table), image)
        )

    @cached_property
    def _pyramids(self) -> tuple[list[Image], list[Image]]:
        rng = np.random.default_rng(self._seed)
        covers = _build_pyramid(_generate_cover(rng), COARSEST_LEVEL - _COVER_LEVEL + 1)
        return _build_pyramid(_generate_grain(rng), _GRAIN_LEVELS), covers


def _pack_lookup_table(colors_bgr: Array) -> Image:
    """Return a lookup table with BGRA in one 32-bit word, which is ten times as fast as four channels."""
    return np.pad(colors_bgr.clip(0, 255).astype(np.uint8), ((0, 0), (0, 1))).view(np.int32)


def _apply_lookup_table(values: Image, table: Image) -> Image:
    return np.asarray(cv2.LUT(values, table)).view(np.uint8).reshape(*values.shape, 4)


def _generate_grain(rng: np.random.Generator) -> Image:
    grain = _generate_value_noise(rng, _GRAIN_TEXELS, (5, 7, 10, 13, 15, 20))
    # Dark tufts, then light stones.
    for count, shades, max_radius in ((900, (45, 95), 7), (350, (175, 255), 5)):
        centers = rng.integers(max_radius, _GRAIN_TEXELS - max_radius, (count, 2)).tolist()
        shapes = rng.integers((1, 2, 0, shades[0]), (max_radius, max_radius, 180, shades[1]), (count, 4))
        for center, (width, length, angle_deg, shade) in zip(centers, shapes.tolist(), strict=True):
            cv2.ellipse(grain, center, (width, length), angle_deg, 0, 360, shade, cv2.FILLED)
    return _blur_tile(grain)


def _generate_cover(rng: np.random.Generator) -> Image:
    cover = _generate_value_noise(rng, _COVER_TEXELS, (18, 20, 20, 18, 15, 12, 9, 6))
    # The contour lines of a smooth field resemble footpaths, and are continuous across tile edges.
    field = _generate_value_noise(rng, _COVER_TEXELS, (60, 22, 7, 0, 0, 0, 0, 0))
    trails = cv2.inRange(field, _MID_GRAY - 1, _MID_GRAY + 1)
    return np.asarray(cv2.addWeighted(cover, 1.0, _blur_tile(trails), 0.4, -6))


def _generate_value_noise(rng: np.random.Generator, texels: int, amplitudes: tuple[float, ...]) -> Image:
    """Return seamless noise around mid gray, with one octave for each amplitude, the coarsest first."""
    size = texels >> (len(amplitudes) - 1)
    field = np.zeros((size, size), np.float32)
    for octave, amplitude in enumerate(amplitudes):
        if octave:
            field = cv2.pyrUp(np.pad(field, 2, mode="wrap"))[4:-4, 4:-4]
        if amplitude:
            field += (rng.random(field.shape, np.float32) - 0.5) * (amplitude * 12**0.5)
    return np.asarray(np.clip(field + _MID_GRAY, 0, 255), np.uint8)


def _blur_tile(tile: Image) -> Image:
    return np.asarray(cv2.GaussianBlur(np.pad(tile, 1, mode="wrap"), (3, 3), 0)[1:-1, 1:-1])


def _build_pyramid(tile: Image, count: int) -> list[Image]:
    levels = [tile]
    while len(levels) < count:
        # Detail near the texel size would alias when warped, so it is filtered out before downsampling.
        levels.append(cv2.resize(_blur_tile(levels[-1]), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return levels


def _crop_wrapped(tile: Image, corner: tuple[int, int], size: tuple[int, int]) -> Image:
    start_x, start_y = corner[0] % len(tile), corner[1] % len(tile)
    rows = tile.take(np.arange(start_y, start_y + size[1]), axis=0, mode="wrap")
    return np.tile(rows, (start_x + size[0]) // len(tile) + 1)[:, start_x : start_x + size[0]]


def _crop_upsampled(tile: Image, factor: int, corner: tuple[int, int], size: tuple[int, int]) -> Image:
    coarse_corner = (corner[0] // factor - 1, corner[1] // factor - 1)
    coarse = _crop_wrapped(tile, coarse_corner, (size[0] // factor + 4, size[1] // factor + 4))
    left, top = corner[0] - coarse_corner[0] * factor, corner[1] - coarse_corner[1] * factor
    return np.asarray(
        cv2.resize(coarse, None, fx=factor, fy=factor)[top : top + size[1], left : left + size[0]]
    )
