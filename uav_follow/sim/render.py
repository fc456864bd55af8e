"""Rendering of a world through a pinhole camera: color images, sensor noise and ground-truth depth maps."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from uav_follow.errors import ParameterError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages.picture import Image
from uav_follow.sim.graphics.ground import GroundRenderer, PlanarGroundRenderer
from uav_follow.sim.graphics.height_field_ground import HeightFieldRenderer
from uav_follow.sim.world import body
from uav_follow.sim.world.capsules import CapsuleModels, CapsuleProjection
from uav_follow.sim.world.height_field import HeightField
from uav_follow.sim.world.model import World
from uav_follow.sim.world.scenery import Roof
from uav_follow.vision.drawing import FRACTION_BITS, to_fixed_point

_FIXED_POINT_ONE = 1 << FRACTION_BITS
# Antialiasing: models are supersampled 4 times below this size, and otherwise 2 times.
_SMALL_MODEL_PX = 40
# From this radius on, a capsule is shaded with a narrower, brighter core stroke.
_MIN_SHADED_RADIUS_PX = 3.8
_RIM_BRIGHTNESS, _CORE_BRIGHTNESS = 0.84, 1.06
_SHADOW_LEVEL = 165
_SHADOW_PARTS = [i for i, part in enumerate(body.PARTS) if part.name in ("hair", "flank", "thigh", "shin")]
_MAX_COORDINATE_PX = 1e5
# The noise buffer holds 8-bit samples of this mean and standard deviation, and this many beyond one frame.
_SPARE_SAMPLE_COUNT = 1 << 20
_STORED_MEAN, _STORED_SIGMA = 128, 32


class _Sprite(NamedTuple):
    """The drawing commands for one capsule model."""

    horizontal_distance_m: float
    # Left, top, right and bottom, in pixels.
    bounds: list[int]
    supersampling_exponent: int
    # Fixed-point endpoints, thickness and color of each stroke, from back to front.
    strokes: list[list[int]]


class Renderer:
    """Renders the color images of one world for one camera model, with the painter's algorithm."""

    def __init__(self, world: World, camera: CameraModel, *, soft_ground: bool = False) -> None:
        """With `soft_ground`, the ground is rendered at half resolution; people keep full resolution."""
        if camera.is_fisheye or any(camera.distortion):
            raise ParameterError("the camera has lens distortion; the simulator renders pinhole cameras only")
        self._world = world
        self._camera = camera
        self._size_px = np.array([camera.width, camera.height], float)
        terrain, texture = world.terrain, world.texture
        self._ground: GroundRenderer
        if isinstance(terrain, HeightField):
            self._ground = HeightFieldRenderer(terrain, texture, camera, is_half_resolution=soft_ground)
        else:
            self._ground = PlanarGroundRenderer(terrain, texture, camera, is_half_resolution=soft_ground)

    def render(self, time_s: float, camera_pose: Pose) -> Image:
        """Return a new BGR image. `camera_pose` is that of camera_optical_frame in the world frame."""
        world = self._world
        image = self._ground.render(camera_pose)
        if world.platform:
            self._draw_panels(image, *world.platform.get_visible_panels(camera_pose.position), camera_pose)
        people = world.pedestrians.get_capsule_models(time_s)
        if (shadow_per_height := world.shadow_per_height) is not None:
            for shadow in self._build_sprites(
                self._build_shadows(people, shadow_per_height), camera_pose, is_shadow=True
            ):
                _draw_shadow(image, shadow)
            if world.roof:
                self._draw_roof_shadow(image, world.roof, shadow_per_height, camera_pose)
        sprites = list(self._build_sprites(people, camera_pose))
        if world.props:
            sprites += self._build_sprites(world.props, camera_pose)
        for sprite in sorted(sprites, key=lambda sprite: -sprite.horizontal_distance_m):
            _draw_sprite(image, sprite)
        if world.roof:
            self._draw_panels(image, world.roof.corners_m, world.roof.colors_bgr, camera_pose)
        return image

    def _draw_panels(self, image: Image, corners_m: Array, colors: Array, camera_pose: Pose) -> None:
        for index, polygon in project_panels(corners_m, self._camera, camera_pose):
            cv2.fillConvexPoly(image, polygon, colors[index].tolist(), cv2.LINE_AA, FRACTION_BITS)

    def _build_sprites(
        self, models: CapsuleModels, camera_pose: Pose, *, is_shadow: bool = False
    ) -> Iterator[_Sprite]:
        projection = CapsuleProjection(models, self._camera, camera_pose)
        visible = projection.find_overlapping(np.zeros(2), self._size_px)
        if not len(visible):
            return
        min_corners = np.maximum(np.floor(projection.min_corners_px[visible]) - 2, 0)
        max_corners = np.minimum(np.ceil(projection.max_corners_px[visible]) + 2, self._size_px)
        is_small = (max_corners - min_corners).max(axis=1) < _SMALL_MODEL_PX
        exponents = np.zeros(len(visible), int) if is_shadow else 1 + is_small
        scales = 2.0 ** exponents[:, None]
        parts = (visible[:, None], np.argsort(-projection.ranges_m[visible], axis=1))
        ends = (projection.ends_px[parts] - min_corners[:, None, None]) * scales[..., None, None] - 0.5
        radii_px = projection.radii_px[parts]
        strokes = _build_strokes(
            ends, radii_px * scales, models.colors_bgr[parts], radii_px, is_shadow=is_shadow
        )
        bounds = np.concatenate([min_corners, max_corners], axis=1).astype(int).tolist()
        yield from map(
            _Sprite, projection.horizontal_distances_m[visible].tolist(), bounds, exponents.tolist(), strokes
        )

    def _build_shadows(self, people: CapsuleModels, shadow_per_height: Array) -> CapsuleModels:
        ends_m = self._project_shadow(people.ends_m[:, _SHADOW_PARTS], shadow_per_height)
        return CapsuleModels(
            ends_m, 0.85 * people.radii_m[:, _SHADOW_PARTS], people.colors_bgr[:, _SHADOW_PARTS]
        )

    def _project_shadow(self, points_m: Array, shadow_per_height: Array) -> Array:
        """Return the points on the ground, or on the platform, where the shadows of `points_m` fall."""
        terrain, projected = self._world.terrain, points_m.copy()
        deck_m = self._world.platform.height_m if self._world.platform else 0.0
        heights_m = points_m[..., 2] - terrain.get_height_m(points_m[..., 0], points_m[..., 1]) - deck_m
        projected[..., :2] += heights_m[..., None] * shadow_per_height
        projected[..., 2] = terrain.get_height_m(projected[..., 0], projected[..., 1]) + deck_m
        return projected

    def _draw_roof_shadow(
        self, image: Image, roof: Roof, shadow_per_height: Array, camera_pose: Pose
    ) -> None:
        corners_m = self._project_shadow(roof.corners_m, shadow_per_height)
        panels = [polygon for _, polygon in project_panels(corners_m, self._camera, camera_pose)]
        if not panels:
            return
        outline = cv2.convexHull(np.concatenate(panels))[:, 0]
        left, top = np.maximum(outline.min(axis=0) // _FIXED_POINT_ONE - 2, 0).tolist()
        right, bottom = np.maximum(outline.max(axis=0) // _FIXED_POINT_ONE + 3, 0).tolist()
        patch = image[top:bottom, left:right]
        if patch.size:
            mask = np.full(patch.shape[:2], 255, np.uint8)
            outline -= np.array([left, top], np.int32) * _FIXED_POINT_ONE
            cv2.fillConvexPoly(mask, outline, _SHADOW_LEVEL, cv2.LINE_AA, FRACTION_BITS)
            _multiply_by_mask(patch, mask)


def project_panels(corners_m: Array, camera: CameraModel, camera_pose: Pose) -> Iterator[tuple[int, Image]]:
    """Yield the index and fixed-point polygon of each of K x 4 x 3 panels that is in front of the camera."""
    pixels = camera.project(camera_pose.to_child(corners_m)).reshape(-1, 4, 2) - 0.5
    indices = np.flatnonzero((np.abs(pixels) < _MAX_COORDINATE_PX).all(axis=(1, 2)))
    return zip(indices.tolist(), to_fixed_point(pixels[indices]), strict=True)


def compute_line_thickness(radii_px: Array) -> Array:
    """Return OpenCV's line thickness for each radius. A line is one pixel wider than an even thickness."""
    return np.asarray(np.maximum(2 * np.floor(radii_px), 1))


def _build_strokes(
    ends: Array, radii: Array, colors: Array, radii_px: Array, *, is_shadow: bool
) -> list[list[list[int]]]:
    """Return each capsule's stroke, followed by its core stroke. A stroke of thickness 0 is skipped."""
    strokes = np.zeros((*radii.shape, 1 if is_shadow else 2, 8))
    strokes[..., :4] = ends.reshape(*radii.shape, 1, 4) * _FIXED_POINT_ONE
    strokes[..., 0, 4] = compute_line_thickness(radii)
    if not is_shadow:
        is_shaded = radii_px >= _MIN_SHADED_RADIUS_PX
        strokes[..., 0, 5:] = (
            colors * np.where(is_shaded, _RIM_BRIGHTNESS, (_RIM_BRIGHTNESS + _CORE_BRIGHTNESS) / 2)[..., None]
        )
        strokes[..., 1, :4] -= 0.18 * _FIXED_POINT_ONE * radii[..., None]
        strokes[..., 1, 4] = 2 * np.floor(0.68 * radii) * is_shaded
        strokes[..., 1, 5:] = colors * _CORE_BRIGHTNESS
    return list(np.rint(strokes).astype(int).reshape(len(radii), -1, 8).tolist())


def _draw_sprite(image: Image, sprite: _Sprite) -> None:
    left, top, right, bottom = sprite.bounds
    patch = image[top:bottom, left:right]
    scale = 1 << sprite.supersampling_exponent
    supersampled = cv2.resize(patch, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    for x0, y0, x1, y1, thickness, blue, green, red in sprite.strokes:
        if thickness:
            cv2.line(
                supersampled, (x0, y0), (x1, y1), (blue, green, red), thickness, cv2.LINE_8, FRACTION_BITS
            )
    for _ in range(sprite.supersampling_exponent):
        supersampled = cv2.resize(supersampled, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    patch[:] = supersampled


def _draw_shadow(image: Image, sprite: _Sprite) -> None:
    left, top, right, bottom = sprite.bounds
    mask = np.full((bottom - top, right - left), 255, np.uint8)
    for x0, y0, x1, y1, thickness, *_ in sprite.strokes:
        cv2.line(mask, (x0, y0), (x1, y1), _SHADOW_LEVEL, thickness, cv2.LINE_8, FRACTION_BITS)
    _multiply_by_mask(image[top:bottom, left:right], cv2.blur(mask, (3, 3)))


def _multiply_by_mask(patch: Image, mask: Image) -> None:
    cv2.multiply(patch, cv2.cvtColor(mask, cv2.COLOR_GRAY2BGR), patch, 1 / 255)


class SensorNoise:
    """Additive Gaussian noise. Sampling is slow, so each frame reads one buffer at a random offset."""

    def __init__(self, seed: int, shape: tuple[int, ...], sigma: float) -> None:
        self._seed = seed
        self._gain = sigma / _STORED_SIGMA
        samples = np.random.default_rng(seed).standard_normal(
            math.prod(shape) + _SPARE_SAMPLE_COUNT, np.float32
        )
        self._samples = (samples * _STORED_SIGMA + (_STORED_MEAN + 0.5)).clip(0, 255).astype(np.uint8)

    def apply_noise(self, image: Image, frame_index: int) -> Image:
        start = np.random.default_rng([self._seed, frame_index]).integers(_SPARE_SAMPLE_COUNT)
        noise = self._samples[start : start + image.size].reshape(image.shape).astype(image.dtype, copy=False)
        return np.asarray(cv2.addWeighted(image, 1.0, noise, self._gain, -self._gain * _STORED_MEAN))


DepthMap: TypeAlias = NDArray[np.float32]


def render_depth_m(world: World, camera: CameraModel, camera_pose: Pose, time_s: float) -> DepthMap:
    """Return the depth along the optical axis in meters, +inf for the sky. Each capsule has one depth."""
    if isinstance(world.terrain, HeightField):
        raise ParameterError("depth maps need planar terrain; remove elevation_model")
    inverse_depth = np.zeros((camera.height, camera.width), np.float32)
    for grade, base_m in world.terrain.planes:
        ground = _render_plane(
            camera, camera_pose, np.array([0.0, 0.0, base_m]), np.array([-grade, 0.0, 1.0])
        )
        np.maximum(inverse_depth, ground, out=inverse_depth)
    if world.platform:
        _add_panels(
            inverse_depth, world.platform.get_visible_panels(camera_pose.position)[0], camera, camera_pose
        )
    if world.roof:
        _add_panels(inverse_depth, world.roof.corners_m, camera, camera_pose)
    for models in filter(None, (world.pedestrians.get_capsule_models(time_s), world.props)):
        np.maximum(inverse_depth, _render_models(models, camera, camera_pose), out=inverse_depth)
    with np.errstate(divide="ignore"):
        return np.reciprocal(inverse_depth)


def _render_plane(camera: CameraModel, camera_pose: Pose, point_m: Array, normal: Array) -> DepthMap:
    """Return the inverse depth of a plane, which is linear in the pixel coordinates."""
    distance_m = float((point_m - camera_pose.position) @ normal) or -1e-3
    gradient_x, gradient_y, offset = (normal @ camera_pose.rotation / distance_m).tolist()
    xs = (np.arange(camera.width, dtype=np.float32) - camera.cx) / camera.fx
    ys = (np.arange(camera.height, dtype=np.float32) - camera.cy) / camera.fy
    return np.asarray(gradient_x * xs + (gradient_y * ys + offset)[:, None], np.float32)


def _add_panels(inverse_depth: DepthMap, corners_m: Array, camera: CameraModel, camera_pose: Pose) -> None:
    for index, polygon in project_panels(corners_m, camera, camera_pose):
        corners = corners_m[index]
        mask = np.zeros(inverse_depth.shape, np.uint8)
        cv2.fillConvexPoly(mask, polygon, 1, cv2.LINE_8, FRACTION_BITS)
        normal = np.cross(corners[1] - corners[0], corners[3] - corners[0])
        # At the edge of a panel seen edge-on, its plane is much nearer than the panel itself.
        min_depth_m = float(camera_pose.to_child(corners)[:, 2].min())
        panel = np.minimum(_render_plane(camera, camera_pose, corners[0], normal), 1 / min_depth_m)
        cv2.copyTo(cv2.max(inverse_depth, panel), mask, inverse_depth)


def _render_models(models: CapsuleModels, camera: CameraModel, camera_pose: Pose) -> DepthMap:
    """Return the inverse depth of capsule models, and 0 elsewhere."""
    layer = np.zeros((camera.height, camera.width), np.float32)
    projection = CapsuleProjection(models, camera, camera_pose)
    visible = projection.find_overlapping(np.zeros(2), np.array([camera.width, camera.height], float))
    radii_px, radii_m = projection.radii_px[visible].ravel(), models.radii_m[visible].ravel()
    # A capsule's surface is one radius nearer than its axis.
    depths_m = radii_m * (camera.fx / radii_px - 1)
    order = np.argsort(-depths_m)
    ends = to_fixed_point(projection.ends_px[visible].reshape(-1, 2, 2)[order] - 0.5).tolist()
    widths = compute_line_thickness(radii_px[order]).astype(int).tolist()
    for (start, end), width, depth_m in zip(ends, widths, depths_m[order].tolist(), strict=True):
        cv2.line(layer, start, end, 1 / depth_m, width, cv2.LINE_8, FRACTION_BITS)
    return layer
