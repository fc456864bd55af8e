"""A real vehicle's parameter, calibration and site files are used, or rejected by name."""

import pytest

from uav_follow.cli.main import main
from uav_follow.errors import ParameterError
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.simulator import Simulator

SECTION = "{}:\n follow_controller:\n  ros__parameters: {{floor_m: {}}}\n"


@pytest.fixture
def calibration(tmp_path):
    path = tmp_path / "ost.yaml"
    path.write_text(
        "image_width: 1920\nimage_height: 1080\ncamera_matrix: [960, 0, 950, 0, 962, 545, 0, 0, 1]\n"
        "distortion_coefficients: [-0.1, 0, 0, 0, 0]\n"
    )
    return str(path)


def write_parameters(directory, text):
    (directory / "mine.yaml").write_text(text)
    return str(directory / "mine.yaml")


@pytest.mark.parametrize("other", ["/uav_folow", "/uav-follow", "/UAV_follow", "/uav_folow*"])
def test_misspelled_namespace_is_an_error(tmp_path, other):
    path = write_parameters(tmp_path, SECTION.format("/uav_follow", 9) + SECTION.format(other, 20))
    with pytest.raises(ParameterError, match="misspelling of /uav_follow"):
        describe_graph("follow", {"params_file": path})


@pytest.mark.parametrize(("own", "other"), [("/uav1", "/uav2"), ("/drone_a", "/drone_b"), ("/red", "/blue")])
def test_another_vehicles_section_is_skipped_with_a_warning(tmp_path, caplog, own, other):
    path = write_parameters(tmp_path, SECTION.format(own, 9) + SECTION.format(other, 20))
    assert describe_graph("follow", {"params_file": path, "namespace": own})[-1].parameters["floor_m"] == 9
    assert f"sections for {other} do not apply" in caplog.text


@pytest.mark.parametrize("text", ["", "follow_controller:\n ros__parameters:\n  # floor_m: 20\n"])
def test_file_without_parameters_logs_a_warning(tmp_path, caplog, text):
    describe_graph("follow", {"params_file": write_parameters(tmp_path, text)})
    assert "mine.yaml sets no parameter" in caplog.text


@pytest.mark.parametrize(
    ("name", "floor_m"),
    [
        ("/fleet/**", 20),
        ("/fleet/*/follow_controller", 20),
        ("/fleet/uav1/**/follow_controller", 20),
        ("/**/uav1/follow_controller", 20),
        ("/**/uav2/follow_controller", None),
    ],
)
def test_namespace_wildcards_match_as_in_ros(tmp_path, name, floor_m):
    path = write_parameters(tmp_path, f"{name}:\n ros__parameters: {{floor_m: 20}}")
    controller = describe_graph("follow", {"params_file": path, "namespace": "/fleet/uav1"})[-1]
    assert controller.parameters.get("floor_m") == floor_m


@pytest.mark.parametrize(
    ("arguments", "scale"), [({}, 1.0), ({"width": "960"}, 0.5), ({"height": "540"}, 0.5)]
)
def test_simulator_uses_the_calibrated_camera(tmp_path, calibration, caplog, arguments, scale):
    path = write_parameters(tmp_path, f"camera:\n ros__parameters: {{calibration_file: {calibration}}}")
    values = describe_graph("sim", {"params_file": path, **arguments})[0].parameters
    values = {name: values[name] for name in values.keys() & SimParameters.get_specs().keys()}
    camera = Simulator(SimParameters.from_values(values), rendered=False).camera
    assert (camera.width, camera.height, camera.fy) == (1920 * scale, 1080 * scale, 962 * scale)
    assert values["fov_deg"] == pytest.approx(90)
    assert "without its lens distortion" in caplog.text


@pytest.mark.slow
def test_simulate_reads_a_parameter_file(tmp_path, calibration, capsys):
    text = f"camera:\n ros__parameters: {{calibration_file: {calibration}}}\n"
    path = write_parameters(tmp_path, text + "sim:\n ros__parameters: {duration_s: 2, fps: 10}")
    command = ["simulate", "stand", "tracker:=synthetic", f"params_file:={path}"]
    assert main([*command, "--trace", str(tmp_path / "trace.csv")]) == 0
    assert 15 < len((tmp_path / "trace.csv").read_text().splitlines()) < 25
    assert main([*command, "width:=640", "height:=480"]) == 2
    assert "calibration is for 1920 x 1080" in capsys.readouterr().err


def test_site_files_reach_the_simulator(tmp_path):
    path = write_parameters(tmp_path, "geolocator:\n ros__parameters: {elevation_model: site.tif}")
    values = describe_graph("sim", {"params_file": path, "route_file": "walk.gpx"})[0].parameters
    assert (values["elevation_model"], values["route_file"]) == ("site.tif", "walk.gpx")


def test_gazebo_rejects_a_route_and_keeps_an_elevation_model_only_for_a_sitl(caplog):
    with pytest.raises(ParameterError, match="route_file"):
        describe_graph("gazebo", {"route_file": "walk.gpx"})
    source, *_, controller = describe_graph("gazebo", {"elevation_model": "site.tif", "sitl": "true"})
    assert (source.parameters["elevation_model"], controller.parameters["elevation_model"]) == (
        "",
        "site.tif",
    )
    assert not caplog.text
    assert "elevation_model" not in describe_graph("gazebo", {"elevation_model": "site.tif"})[-1].parameters
    assert "elevation_model is ignored" in caplog.text


@pytest.mark.parametrize("name", ["camera_info_topic", "source"])
def test_argument_without_effect_with_image_topic_is_an_error(calibration, name):
    with pytest.raises(ParameterError, match=name):
        describe_graph("follow", {"image_topic": "/front/image", "calibration_file": calibration, name: "/x"})
