"""Export of a world as SDF, with Wavefront OBJ meshes and a ground texture. Nothing is downloaded.

The meshes have few triangles, because they may be rendered on a CPU.
"""

import math
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.errors import ParameterError
from uav_follow.geometry.arrays import Array
from uav_follow.sim.gazebo import quadrotor
from uav_follow.sim.graphics.ground_texture import FINEST_TEXEL_M
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.world.capsules import CapsuleModels
from uav_follow.sim.world.model import World
from uav_follow.sim.world.scenery import SLOPE_START_EAST_M, Terrain

_TEXTURE_LEVEL = 1
_TEXTURE_TEXELS = 2048
_GAMMA = 2.2
_IDENTITY_POSE = np.array([0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0])
_CAPSULE_SEGMENT_COUNT = 10
_CAP_LATITUDES_RAD = np.radians([0.0, 35.0, 65.0, 90.0])
_GROUND_RADIUS_TILES = 10


class VehicleConfig(NamedTuple):
    """The vehicle to spawn, and the physics step that it needs."""

    position_m: tuple[float, float, float]
    physics_step_s: float
    # The name of an autopilot's Gazebo model; empty for the built-in quadrotor.
    model: str = ""
    has_builtin_camera: bool = True


class _Shape(NamedTuple):
    name: str
    mesh: str
    pose: Array
    color_bgr: Array


def get_model_names(models: CapsuleModels, prefix: str = "person") -> list[str]:
    """Return a Gazebo model name for each capsule, so that limbs move separately. The first is the hips."""
    return [
        f"{prefix}{model_index}_{part_index}" for model_index, part_index in np.ndindex(models.radii_m.shape)
    ]


def write_world(directory: Path, world: World, parameters: SimParameters, vehicle: VehicleConfig) -> Path:
    """Write the world's files into `directory`, and return the path of the SDF file."""
    import jinja2

    if world.platform:
        raise ParameterError("platform_m must be 0 with Gazebo; only the built-in simulator has a platform")
    if not isinstance(world.terrain, Terrain):
        raise ParameterError("elevation_model shapes the ground only in the built-in simulator")
    shapes = list(_build_shapes(world))
    for shape in shapes:
        (directory / f"{shape.name}.obj").write_text(shape.mesh)
    tile_m = _TEXTURE_TEXELS * FINEST_TEXEL_M * 2**_TEXTURE_LEVEL
    (directory / "ground.obj").write_text(build_ground_mesh(world.terrain, tile_m))
    patch = world.texture.render_patch(_TEXTURE_LEVEL, (0, 0), (_TEXTURE_TEXELS, _TEXTURE_TEXELS))
    cv2.imwrite(str(directory / "ground.png"), patch.image[..., :3])

    template = (resources.files("uav_follow.sim.gazebo") / "world.sdf.j2").read_text(encoding="utf-8")
    text = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        directory=directory,
        shapes=shapes,
        planes=world.terrain.planes,
        sun=(0.0, 0.0) if world.shadow_per_height is None else world.shadow_per_height,
        parameters=parameters,
        fov_rad=np.radians(parameters.fov_deg),
        vehicle=vehicle,
        quadrotor=quadrotor,
        linear_rgb=lambda bgr: (np.clip(bgr[::-1] / 255, 0, 1) ** _GAMMA).round(4),
    )
    path = directory / "world.sdf"
    path.write_text(text, encoding="utf-8")
    return path


def _build_shapes(world: World) -> Iterator[_Shape]:
    yield from _build_capsule_shapes(world.pedestrians.get_capsule_models(0.0), "person")
    if world.props:
        yield from _build_capsule_shapes(world.props, "prop")
    if world.roof:
        for index, corners_m in enumerate(world.roof.corners_m):
            yield _Shape(
                f"roof{index}", _build_panel_mesh(corners_m), _IDENTITY_POSE, world.roof.colors_bgr[index]
            )


def _build_capsule_shapes(models: CapsuleModels, prefix: str) -> Iterator[_Shape]:
    lengths_m = np.linalg.norm(models.ends_m[:, :, 1] - models.ends_m[:, :, 0], axis=2)
    return map(
        _Shape,
        get_model_names(models, prefix),
        map(build_capsule_mesh, lengths_m.ravel(), models.radii_m.ravel()),
        compute_capsule_poses(models.ends_m),
        models.colors_bgr.reshape(-1, 3),
    )


def build_capsule_mesh(length_m: float, radius_m: float) -> str:
    """Return the OBJ text of a capsule along z, centered on the origin."""
    latitudes = np.concatenate([-_CAP_LATITUDES_RAD[::-1], _CAP_LATITUDES_RAD])[:, None]
    longitudes = np.linspace(0, math.tau, _CAPSULE_SEGMENT_COUNT + 1)
    across = np.cos(latitudes) * np.exp(1j * longitudes)
    normals = np.dstack(np.broadcast_arrays(across.real, across.imag, np.sin(latitudes)))
    points = radius_m * normals
    points[..., 2] += np.copysign(length_m / 2, latitudes)
    return _build_grid_mesh(points, normals)


def compute_capsule_poses(ends_m: Array) -> Array:
    """Return x, y, z, qw, qx, qy, qz for each capsule, from the endpoints of its axis."""
    starts, ends = ends_m.reshape(-1, 2, 3).transpose(1, 0, 2)
    # A capsule is symmetric, so its axis is flipped upward to keep the rotation from z within 90 degrees.
    x, y, z = ((ends - starts) * np.where(ends[:, 2:] < starts[:, 2:], -1, 1)).T
    quaternions = np.stack([np.sqrt(x * x + y * y + z * z) + z + 1e-9, -y, x, np.zeros_like(x)], axis=1)
    return np.hstack([(starts + ends) / 2, quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)])


def _build_panel_mesh(corners_m: Array) -> str:
    """Return the OBJ text of a quadrilateral whose corners are counterclockwise from above."""
    return _build_grid_mesh(corners_m[np.array([[0, 1], [3, 2]])], np.array([0.0, 0.0, 1.0]))


def build_ground_mesh(terrain: Terrain, tile_m: float) -> str:
    """Return the terrain as OBJ text. Alternate tiles are mirrored; the slope starts at a tile edge."""
    columns, rows = np.meshgrid(*[np.arange(-_GROUND_RADIUS_TILES, _GROUND_RADIUS_TILES + 1)] * 2)
    east_m = SLOPE_START_EAST_M + columns * tile_m
    north_m = (rows + 0.5) * tile_m
    points = np.dstack([east_m, north_m, terrain.get_height_m(east_m, north_m)])
    return _build_grid_mesh(points, np.array([0.0, 0.0, 1.0]), np.dstack([columns % 2, rows % 2]))


def _build_grid_mesh(points: Array, normals: Array, texture_coordinates: Array | None = None) -> str:
    """Return the OBJ text of a rows x columns x 3 grid of vertices."""
    rows, columns, _ = points.shape
    vertex_indices = np.arange(1, rows * columns + 1).reshape(rows, columns)
    quads = np.dstack(
        [vertex_indices[:-1, :-1], vertex_indices[:-1, 1:], vertex_indices[1:, 1:], vertex_indices[1:, :-1]]
    )
    tables = {
        "v": points,
        "vn": np.broadcast_to(normals, points.shape),
        "vt": np.zeros((rows, columns, 2)) if texture_coordinates is None else texture_coordinates,
    }
    lines = [
        " ".join([prefix, *(f"{value:.4f}" for value in row)])
        for prefix, table in tables.items()
        for row in table.reshape(rows * columns, -1).tolist()
    ]
    lines += [" ".join(["f", *(f"{n}/{n}/{n}" for n in quad)]) for quad in quads.reshape(-1, 4).tolist()]
    return "\n".join(lines) + "\n"
