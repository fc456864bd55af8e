"""Rendering of the ground and the sky.

The image of a plane is a homography of its texture. The image is split into strips by distance, and each
strip is warped from the mipmap level that matches its pixel footprint, so that distant ground does not alias.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages.picture import Image
from uav_follow.sim.graphics.ground_texture import COARSEST_LEVEL, FINEST_TEXEL_M, GroundTexture, TexturePatch
from uav_follow.sim.world.scenery import Terrain

# Steepness is camera height divided by depth: 1 straight down, 0 at the horizon, negative in the sky.
HAZE_START_STEEPNESS = 0.2
HAZE_OPAQUE_STEEPNESS = 0.015
_HAZE_BGRA = np.array([226, 216, 204, 0], np.float32)
_SKY_BGRA = np.array([222, 170, 116, 0], np.float32)
_HAZE_CELL_PX = 8
_STRIP_ROW_COUNT = 45
_MAX_STRIP_COLUMNS = 5
# The texture is band-limited, so a pixel can span this many texels without aliasing.
_TEXELS_PER_PIXEL = 1.7
# At half resolution, upsampling filters out the aliasing of a wider span.
_TEXELS_PER_HALF_RESOLUTION_PIXEL = 2.4
_PATCH_MARGIN_RATIO = 0.25
_MIN_HEIGHT_M = 0.05

_Point = tuple[float, float]


class _Strip(NamedTuple):
    """An image rectangle that is warped from one mipmap level."""

    level: int
    left: int
    top: int
    right: int
    bottom: int


class GroundRenderer:
    """Renders the ground, haze and sky for one camera model. A subclass draws one type of terrain."""

    def __init__(self, texture: GroundTexture, camera: CameraModel, *, is_half_resolution: bool) -> None:
        """`is_half_resolution` halves the cost; the image is then upsampled."""
        self._size = (camera.width, camera.height)
        self._is_half_resolution = is_half_resolution
        if is_half_resolution:
            # `pyrUp` puts pixel i at pixel 2i, so the principal point is simply halved.
            halved = (camera.fx / 2, camera.fy / 2, camera.cx / 2, camera.cy / 2)
            camera = CameraModel((camera.width + 1) // 2, (camera.height + 1) // 2, *halved)
        self._finest_level_range_m = (
            camera.fx
            * FINEST_TEXEL_M
            * (_TEXELS_PER_HALF_RESOLUTION_PIXEL if is_half_resolution else _TEXELS_PER_PIXEL)
        )
        self._upsampled = np.zeros((self._size[1], self._size[0], 4), np.uint8)
        self._texture = texture
        self._camera = camera
        self._pixel_to_ray = np.linalg.inv(camera.matrix).astype(float)
        self._patch_cache: dict[tuple[float, int], TexturePatch] = {}
        self._canvas = np.zeros((camera.height, camera.width, 4), np.uint8)

    def render(self, camera_pose: Pose) -> Image:
        self._draw_ground(camera_pose)
        canvas = (
            cv2.pyrUp(self._canvas, self._upsampled, self._size) if self._is_half_resolution else self._canvas
        )
        return np.asarray(cv2.cvtColor(canvas, cv2.COLOR_BGRA2BGR))

    def _draw_ground(self, camera_pose: Pose) -> None:
        """Draw the whole of `_canvas`."""
        raise NotImplementedError

    def _get_patch(self, grade: float, level: int, points_m: list[_Point]) -> TexturePatch:
        """Return a cached texture patch that contains `points_m`. Its margin lets many frames reuse it."""
        texel_m = FINEST_TEXEL_M * 2**level
        easts, norths = zip(*points_m, strict=True)
        left, right = min(easts) / texel_m - 2, max(easts) / texel_m + 2
        top, bottom = min(norths) / texel_m - 2, max(norths) / texel_m + 2
        if patch := self._patch_cache.get((grade, level)):
            (x, y), (height, width) = patch.corner, patch.image.shape[:2]
            if x <= left and right <= x + width and y <= top and bottom <= y + height:
                return patch
        margin = _PATCH_MARGIN_RATIO * max(right - left, bottom - top)
        size = (math.ceil(right - left + 2 * margin), math.ceil(bottom - top + 2 * margin))
        patch = self._texture.render_patch(level, (math.floor(left - margin), math.floor(top - margin)), size)
        self._patch_cache[grade, level] = patch
        return patch

    @staticmethod
    def _blend_haze(part: Image, steepness: Array) -> None:
        """Blend distant ground into the sky color. `steepness` is a coarse grid that spans `part`."""
        size, steepness = part.shape[1::-1], steepness.astype(np.float32)[..., None]
        haze_range = HAZE_START_STEEPNESS - HAZE_OPAQUE_STEEPNESS
        haze = ((HAZE_START_STEEPNESS - steepness) / haze_range).clip(0, 1) ** 3
        airlight = haze * (_HAZE_BGRA + (_SKY_BGRA - _HAZE_BGRA) * (-3 * steepness).clip(0, 1))
        transmission = cv2.resize((255.5 - 255 * haze).astype(np.uint8), size)
        cv2.multiply(part, cv2.cvtColor(transmission, cv2.COLOR_GRAY2BGRA), part, 1 / 255)
        cv2.add(part, cv2.resize(airlight.astype(np.uint8), size), part)


class PlanarGroundRenderer(GroundRenderer):
    """Renders a `Terrain` of one or two planes."""

    def __init__(
        self, terrain: Terrain, texture: GroundTexture, camera: CameraModel, *, is_half_resolution: bool
    ) -> None:
        super().__init__(texture, camera, is_half_resolution=is_half_resolution)
        self._terrain = terrain
        self._second_canvas = np.zeros_like(self._canvas)
        width, height = self._camera.width, self._camera.height
        self._corners = [(0.0, 0.0), (width, 0.0), (width, height), (0.0, height)]

    def _draw_ground(self, camera_pose: Pose) -> None:
        views = [_PlaneView(plane, camera_pose, self._pixel_to_ray) for plane in self._terrain.planes]
        # The ground is the highest plane, so a ray meets the nearest one.
        regions = [(views[0], self._corners)]
        if len(views) == 2:
            depth_boundary = views[0].inverse_depth - views[1].inverse_depth
            sides = [_clip_polygon(self._corners, sign * depth_boundary) for sign in (1, -1)]
            regions = [(view, region) for view, region in zip(views, sides, strict=True) if region]
        self._draw_plane(self._canvas, *regions[0])
        for view, region in regions[1:]:
            self._draw_plane(self._second_canvas, view, region)
            left, top, right, bottom = self._get_bounds(region)
            mask = np.zeros((bottom - top, right - left), np.uint8)
            cv2.fillConvexPoly(mask, np.rint(np.subtract(region, (left, top))).astype(np.int32), 255)
            cv2.copyTo(
                self._second_canvas[top:bottom, left:right], mask, self._canvas[top:bottom, left:right]
            )
        self._draw_haze(views[-1])

    def _draw_plane(self, canvas: Image, view: "_PlaneView", region: list[_Point]) -> None:
        strips = sorted(self._split_into_strips(view, *self._get_bounds(region)))
        for level, group in itertools.groupby(strips, key=lambda strip: strip.level):
            level_strips = list(group)
            patch = self._get_patch(
                view.grade, level, [point for strip in level_strips for point in view.get_footprint(strip)]
            )
            to_patch = patch.world_to_pixel @ view.to_ground
            for _, left, top, right, bottom in level_strips:
                left, right = _widen_single_pixel(left, top, right, bottom)
                shifted = to_patch.copy()
                shifted[:, 2] = to_patch @ (left, top, 1.0)
                size, flags = (right - left, bottom - top), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                strip = canvas[top:bottom, left:right]
                cv2.warpPerspective(patch.image, shifted, size, strip, flags, cv2.BORDER_REPLICATE)

    def _split_into_strips(
        self, view: "_PlaneView", left: int, top: int, right: int, bottom: int
    ) -> Iterator[_Strip]:
        """Yield rectangles of one mipmap level each. A more tilted horizon needs more columns."""
        gradient_x, gradient_y, offset = view.steepness.tolist()
        min_steepness = (
            offset + min(gradient_x * left, gradient_x * right) + min(gradient_y * top, gradient_y * bottom)
        )
        tilt = 3 * abs(gradient_x) * (right - left) / max(min_steepness, HAZE_START_STEEPNESS)
        column_count = min(1 + int(tilt), _MAX_STRIP_COLUMNS)
        columns = [left + (right - left) * i // column_count for i in range(column_count + 1)]
        rows = np.append(np.arange(top, bottom, max(self._camera.height // _STRIP_ROW_COUNT, 1)), bottom)
        row_steepness = offset + gradient_y * (rows[:-1] if gradient_y > 0 else rows[1:])
        nadir_footprint_texels = view.height_m / self._finest_level_range_m
        for start, end in itertools.pairwise(columns):
            steepness = np.maximum(
                row_steepness + min(gradient_x * start, gradient_x * end), HAZE_OPAQUE_STEEPNESS
            )
            # A pixel's footprint grows with depth across the view, and with its square along it.
            levels = np.ceil(np.log2(nadir_footprint_texels / np.minimum(steepness, steepness**2)))
            first = 0
            for level, run in itertools.groupby(levels.clip(0, COARSEST_LEVEL).tolist()):
                last = first + len(list(run))
                if end > start:
                    yield _Strip(int(level), start, int(rows[first]), end, int(rows[last]))
                first = last

    def _draw_haze(self, view: "_PlaneView") -> None:
        region = _clip_polygon(self._corners, np.array([0.0, 0.0, HAZE_START_STEEPNESS]) - view.steepness)
        left, top, right, bottom = self._get_bounds(region) if region else (0, 0, 0, 0)
        left, right = _widen_single_pixel(left, top, right, bottom)
        size = (right - left, bottom - top)
        if min(size) < 1:
            return
        xs = np.linspace(left, right, max(size[0] // _HAZE_CELL_PX + 1, 2))
        ys = np.linspace(top, bottom, size[1] // _HAZE_CELL_PX + 1)
        gradient_x, gradient_y, offset = view.steepness
        steepness = gradient_x * xs + gradient_y * ys[:, None] + offset
        self._blend_haze(self._canvas[top:bottom, left:right], steepness)

    def _get_bounds(self, region: list[_Point]) -> tuple[int, int, int, int]:
        xs, ys = zip(*region, strict=True)
        right, bottom = min(int(max(xs)) + 2, self._camera.width), min(int(max(ys)) + 2, self._camera.height)
        return max(int(min(xs)) - 1, 0), max(int(min(ys)) - 1, 0), right, bottom


class _PlaneView:
    """One terrain plane relative to a camera. Its vectors and matrices act on pixels (x, y, 1)."""

    def __init__(self, plane: tuple[float, float], camera_pose: Pose, pixel_to_ray: Array) -> None:
        self.grade, base_m = plane
        east_m, north_m, up_m = camera_pose.position.tolist()
        rays = camera_pose.rotation @ pixel_to_ray
        self.height_m = max(up_m - base_m - self.grade * east_m, _MIN_HEIGHT_M)
        self.steepness = self.grade * rays[0] - rays[2]
        self.inverse_depth = self.steepness / self.height_m
        translation = np.array([[1.0, 0.0, east_m], [0.0, 1.0, north_m], [0.0, 0.0, 1.0]])
        self.to_ground = translation @ np.array([rays[0], rays[1], self.inverse_depth])
        self._nadir_m = (east_m, north_m)
        self._rows = (*rays[:2].tolist(), self.steepness.tolist())

    def get_footprint(self, strip: _Strip) -> Iterator[_Point]:
        """Yield east and north of the strip's corners, limited to the range at which the haze is opaque."""
        for x, y in itertools.product((strip.left, strip.right), (strip.top, strip.bottom)):
            east, north, steepness = (a * x + b * y + c for a, b, c in self._rows)
            depth_m = self.height_m / max(steepness, HAZE_OPAQUE_STEEPNESS)
            yield self._nadir_m[0] + east * depth_m, self._nadir_m[1] + north * depth_m


def _widen_single_pixel(left: int, top: int, right: int, bottom: int) -> tuple[int, int]:
    """Return left and right, widened if the rectangle is 1 x 1: OpenCV 4.5 rejects a single color pixel."""
    if (right - left, bottom - top) != (1, 1):
        return left, right
    return (left - 1, right) if left else (0, 2)


def _clip_polygon(polygon: list[_Point], line: Array) -> list[_Point]:
    """Return the part of a convex polygon where `line` @ (x, y, 1) >= 0 (Sutherland-Hodgman)."""
    a, b, c = line.tolist()
    vertices = []
    for (x0, y0), (x1, y1) in zip(polygon, polygon[1:] + polygon[:1], strict=True):
        start_side, end_side = a * x0 + b * y0 + c, a * x1 + b * y1 + c
        if start_side >= 0:
            vertices.append((x0, y0))
        if start_side * end_side < 0:
            fraction = start_side / (start_side - end_side)
            vertices.append((x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0)))
    return vertices
