"""The MAVROS process that `fcu_url` starts, and the camera presets of a Jetson."""

from xml.etree import ElementTree

import pytest

from uav_follow.errors import ParameterError
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.sources.camera import CameraParameters


@pytest.mark.parametrize(
    ("preset", "source", "expected_prefix"),
    [
        (
            "csi",
            "1",
            "nvarguscamerasrc sensor-id=1 ! video/x-raw(memory:NVMM),format=NV12,width=1280,height=720,",
        ),
        (
            "usb",
            "2",
            'v4l2src device="/dev/video2" io-mode=2 ! image/jpeg,width=1280,height=720,framerate=30/1',
        ),
        ("rtsp", 'rtsp://me:a"!b@127.0.0.1/x', 'rtspsrc location="rtsp://me:a\\"!b@127.0.0.1/x" latency=0'),
    ],
)
def test_preset_decodes_in_hardware_and_keeps_only_the_latest_frame(preset, source, expected_prefix):
    pipeline = CameraParameters(preset=preset, source=source).capture_source
    assert pipeline.startswith(expected_prefix)
    assert pipeline.endswith("format=BGR ! appsink drop=true max-buffers=1 sync=false")


def test_mavros_discards_setpoints_queued_during_a_stall(monkeypatch):
    monkeypatch.delenv("FASTRTPS_DEFAULT_PROFILES_FILE", raising=False)
    mavros, *_ = describe_graph("follow", {"fcu_url": "serial:///dev/null"})
    (path,) = (value for name, value in mavros.environment.items() if name.endswith("PROFILES_FILE"))
    reader = ElementTree.parse(path).find("{*}data_reader[@profile_name='/mavros/setpoint_raw/local']")
    seconds, nanoseconds = (int(field.text) for field in reader.find(".//{*}lifespan/{*}duration"))
    assert 0 < seconds + nanoseconds / 1e9 <= 0.2


def test_fcu_url_starts_mavros_first_so_that_it_stops_last():
    mavros, *_, controller = describe_graph(
        "follow", {"fcu_url": "serial:///dev/ttyTHS1:921600", "tgt_system": "7"}
    )
    assert (mavros.package, mavros.node, mavros.namespace) == ("mavros", "mavros_node", "")
    assert mavros.parameters["fcu_url"] == "serial:///dev/ttyTHS1:921600"
    assert mavros.parameters["tgt_system"] == 7
    assert controller.node == "follow_controller"


@pytest.mark.parametrize(
    ("mode", "arguments", "expected_error"),
    [("sim", {}, "fcu_url requires mode follow"), ("follow", {"mavros_prefix": "/uav1"}, "mavros_prefix")],
)
def test_fcu_url_is_rejected_in_simulation_or_with_another_prefix(mode, arguments, expected_error):
    with pytest.raises(ParameterError, match=expected_error):
        describe_graph(mode, {"fcu_url": "serial:///dev/null", **arguments})
