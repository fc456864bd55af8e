"""The generated SDF and  These tests need no Gazebo."""

from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_follow.errors import ParameterError
from uav_follow.geometry.pose import Pose
from uav_follow.sim.gazebo.world_file import (
    VehicleConfig,
    build_capsule_mesh,
    build_ground_mesh,
    compute_capsule_poses,
    write_world,
)
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.scenarios import build_world
from uav_follow.sim.world.scenery import Terrain

POINTS = st.tuples(*[st.floats(-50, 50)] * 3)


def parse_vertices(mesh):
    return np.array([line.split()[1:] for line in mesh.splitlines() if line.startswith("v ")], float)


@pytest.mark.slow
@given(POINTS, POINTS)
def test_capsule_pose_reproduces_endpoints(start, end):
    (row,) = compute_capsule_poses(np.array([start, end]))
    half_m = np.linalg.norm(np.subtract(end, start)) / 2
    ends = Pose.from_quaternion(row[:3], row[3:]).to_parent([(0, 0, -half_m), (0, 0, half_m)])
    assert min(np.abs(ends - (start, end)).max(), np.abs(ends - (end, start)).max()) < 1e-5


def test_capsule_vertices_are_one_radius_from_axis():
    points = parse_vertices(build_capsule_mesh(0.4, 0.1))
    on_axis = np.outer(points[:, 2].clip(-0.2, 0.2), (0, 0, 1))
    assert np.linalg.norm(points - on_axis, axis=1) == pytest.approx(0.1, abs=1e-3)
    assert np.ptp(points[:, 2]) == pytest.approx(0.6)


def test_ground_mesh_matches_terrain_between_vertices():
    terrain = Terrain(0.2)
    east_m, _, up_m = parse_vertices(build_ground_mesh(terrain, 100.0))[:21].T
    between_m = np.linspace(-300, 300, 61)
    assert np.interp(between_m, east_m, up_m) == pytest.approx(terrain.get_height_m(between_m, 0.0))


@pytest.mark.slow
def test_world_is_self_contained_in_directory_with_xml_characters(tmp_path):
    directory = tmp_path / "a <b> & c"
    directory.mkdir()
    world = ElementTree.parse(
        write_world(directory, build_world("park"), SimParameters(), VehicleConfig((0, 0, 15), 0.01))
    )
    files = {element.text for tag in ("uri", "albedo_map") for element in world.iter(tag)}
    assert files == {str(path) for path in directory.iterdir() if path.suffix != ".sdf"}
    names = {model.get("name") for model in world.iter("model")}
    assert {"ground", "vehicle", "camera", "person0_0", "person3_17", "roof0", "prop0_0"} <= names


def test_platform_is_rejected(tmp_path):
    parameters = SimParameters(scenario="stand", platform_m=2)
    with pytest.raises(ParameterError, match="platform_m"):
        write_world(
            tmp_path, build_world("stand", 0, parameters), parameters, VehicleConfig((0, 0, 15), 0.01)
        )
