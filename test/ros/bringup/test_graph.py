"""From launch arguments and parameter files to process descriptions."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from uav_follow.cli.main import main
from uav_follow.errors import InputError, ParameterError
from uav_follow.ros.bringup.environment import get_node_environment
from uav_follow.ros.bringup.graph import describe_graph

CONFIG = Path(__file__).parents[3] / "config"


@pytest.fixture
def image_directory(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.zeros((48, 64), np.uint8))
    return str(tmp_path)


def describe_nodes(mode, **arguments):
    return {process.node: process for process in describe_graph(mode, arguments)}


def describe_nodes_from_file(tmp_path, text, mode="follow", **arguments):
    (tmp_path / "mine.yaml").write_text(text)
    return describe_nodes(mode, params_file=str(tmp_path / "mine.yaml"), **arguments)


@pytest.mark.parametrize("path", sorted(CONFIG.glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_config_files_are_valid(path, image_directory):
    mode = path.stem
    source = {"source": image_directory} if mode == "replay" else {}
    assert describe_nodes(mode, params_file=str(path), **source) != describe_nodes(mode, **source)


def test_argument_reaches_only_the_nodes_that_declare_it():
    nodes = describe_nodes("follow", mavros_prefix="/uav2/mavros", namespace="uav2")
    assert {name for name, node in nodes.items() if "mavros_prefix" in node.parameters} == {
        "geolocator",
        "console",
        "follow_controller",
    }
    assert {node.namespace for node in nodes.values()} == {"/uav2"}


def test_argument_overrides_section_and_section_overrides_wildcard(tmp_path):
    text = "follow_controller:\n ros__parameters: {floor_m: 12, ceiling_m: 50}\n"
    text += "/**:\n ros__parameters: {floor_m: 10, max_speed_mps: 3}\n"
    values = describe_nodes_from_file(tmp_path, text, ceiling_m="60")["follow_controller"].parameters
    assert (values["floor_m"], values["ceiling_m"], values["max_speed_mps"]) == (12.0, 60.0, 3.0)


@pytest.mark.parametrize(
    "section_header",
    [
        "follow_controller:",
        "/**:",
        "/**/follow_controller:",
        "/uav_follow/follow_controller:",
        "uav_follow:\n follow_controller:",
        "/uav_follow/*:",
    ],
)
def test_section_applies_under_every_form_of_node_name(tmp_path, section_header):
    nodes = describe_nodes_from_file(tmp_path, f"{section_header}\n   ros__parameters:\n    floor_m: 020\n")
    assert nodes["follow_controller"].parameters["floor_m"] == 20.0


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("/**:\n ros__parameters: {flor_m: 9}", "unknown parameter 'flor_m'; the nearest is 'floor_m'"),
        ("tracker:\n ros__parameters: {floor_m: 9}", "unknown parameter 'floor_m'"),
        ("controller:\n ros__parameters: {floor_m: 9}", "the nearest is 'follow_controller'"),
        ("follow_controller:\n floor_m: 9", "must be nested under a node's name and 'ros__parameters:'"),
        ("/**:\n ros__parameters:\n  floor_m: 9\n  floor_m: 20", "line 4: 'floor_m' is given twice"),
        ("/**:\n ros__parameters:\n  floor_m: 9,5", "must be a number, not '9,5'"),
        (
            "/uav2/follow_controller:\n ros__parameters: {floor_m: 9}",
            "namespace /uav2, but this is /uav_follow",
        ),
        ("/**:\n\tros__parameters:", "line 2"),
        ("/**:\n ros__parameters: {use_sim_time: true}", "one clock"),
    ],
)
def test_invalid_parameter_file_is_rejected(tmp_path, text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        describe_nodes_from_file(tmp_path, text)


def test_image_topic_replaces_the_camera_node():
    nodes = describe_nodes("follow", image_topic="/front/image_raw")
    assert "camera" not in nodes
    assert nodes["tracker"].remaps == {
        "camera/image_raw": "/front/image_raw",
        "camera/camera_info": "/front/camera_info",
    }


def test_rectified_image_topic_gets_its_calibration_from_the_camera_node():
    nodes = describe_nodes("follow", image_topic="/front/image_rect")
    assert nodes["camera"].remaps["camera/camera_info"] == "/front/camera_info"
    assert nodes["geolocator"].remaps["camera/camera_info"] == "camera/calibration"


def test_replay_cannot_be_configured_to_command_a_vehicle(tmp_path, image_directory):
    text = "/**:\n ros__parameters: {dry_run: false, mavros_prefix: /mavros}"
    values = describe_nodes_from_file(tmp_path, text, "replay", source=image_directory)[
        "follow_controller"
    ].parameters
    assert (values["dry_run"], values["mavros_prefix"]) == (True, "replay")
    with pytest.raises(ParameterError, match="dry_run cannot be changed"):
        describe_nodes("replay", source=image_directory, dry_run="false")


@pytest.mark.parametrize(
    ("inherited", "profile"),
    [
        ({}, "network.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "loopback.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DISTRO": "humble"}, "network.xml"),
        ({"ROS_LOCALHOST_ONLY": "1", "ROS_DISTRO": "humble"}, "loopback.xml"),
    ],
)
def test_dds_profile_respects_the_discovery_range(inherited, profile):
    path = Path(
        get_node_environment(inherited, publishes_images=True, is_loopback_only=False)[
            "FASTRTPS_DEFAULT_PROFILES_FILE"
        ]
    )
    assert (path.name, path.is_file()) == (profile, True)


def test_profile_of_a_node_without_images_sets_no_transport():
    path = Path(
        get_node_environment({}, publishes_images=False, is_loopback_only=False)[
            "FASTRTPS_DEFAULT_PROFILES_FILE"
        ]
    )
    assert "transport" not in path.read_text().lower()


def test_inherited_dds_profile_is_not_overridden():
    assert "FASTRTPS_DEFAULT_PROFILES_FILE" not in get_node_environment(
        {"FASTRTPS_DEFAULT_PROFILES_FILE": "x"}, True, False
    )


@pytest.mark.parametrize(
    ("command_line", "expected_error"),
    [
        ("follow floor_m:=-1", "'floor_m' must be from"),
        ("follow polcy:=always", "unknown argument 'polcy'; the nearest is 'policy'"),
        ("follow floor_m=9", "not of the form NAME:=VALUE"),
        ("follow namespace:=1st", "must be a ROS name"),
        ("follow params_file:=gone.yaml", "cannot read parameter file gone.yaml"),
        ("replay", "needs source:=PATH"),
    ],
)
def test_invalid_argument_prints_one_line_and_exits_with_status_2(command_line, expected_error, capsys):
    assert main(["run", *command_line.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_error in line


def test_depth_node_starts_only_with_a_model_or_to_report_a_missing_custom_one(tmp_path, monkeypatch):
    def has_depth_node(**arguments):
        return "depth" in [process.node for process in describe_graph("follow", arguments)]

    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    assert not has_depth_node()
    assert has_depth_node(depth_model="missing.onnx")
    (tmp_path / "midas").mkdir()
    (tmp_path / "midas/model-small.onnx").touch()
    assert has_depth_node()
    assert not has_depth_node(depth_model="none")


def test_shared_processes_hold_the_same_nodes_and_parameters():
    arguments = {"tracker": "follow", "mavros_prefix": "/uav2/mavros"}
    separate = describe_nodes("follow", **arguments)
    shared = describe_graph("follow", arguments | {"share_processes": "true"})
    assert len(shared) == len(separate) - 2 and shared[-1] == separate["follow_controller"]
    assert sorted(node for process in shared for node in process.nodes) == sorted(separate)
    for process in shared:
        for node in process.nodes:
            assert separate[node].parameters.items() <= process.parameters.items()
            assert process.should_shut_down_graph(1) == separate[node].should_shut_down_graph(1)


def test_shared_process_rejects_different_values_of_one_parameter(tmp_path):
    name = "start_type_description_service"
    text = "".join(
        f"/**/{node}:\n  ros__parameters:\n    {name}: {value}\n"
        for node, value in (("tracker", "true"), ("geolocator", "false"))
    )
    with pytest.raises(ParameterError, match=f"{name} differs between tracker and geolocator"):
        describe_nodes_from_file(tmp_path, text, share_processes="true")
