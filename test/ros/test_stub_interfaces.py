"""The stub interface packages are wire-compatible with the upstream ones."""

import importlib
import json
import os
from pathlib import Path

import pytest
from ament_index_python import get_package_share_directory

UPSTREAM_HASHES = {
    "geographic_msgs/msg/GeoPoint": "602c647cf87bbe95a0231b459b5ac30051875d07c0c740b31ad7a8c4662b971e",
    "tf2_msgs/msg/TFMessage": "e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087",
    "mavros_msgs/msg/State": "11ba7686163d22281871f1cb42557e8957407469b0be813bdb1a8922c66e3131",
    "mavros_msgs/msg/ExtendedState": "19ff8d10f52aacba28d9879707d3195c9a9eff3af1ba2f7e40b55eea734e7b20",
    "mavros_msgs/msg/PositionTarget": "594c39cea4484f1cb007adf04b29a78bae77f29358c974ea5e849542ed168303",
    "mavros_msgs/msg/HomePosition": "d53f380680238e023e7fb96440b9094c55caa32c010629893eb51c1ee73e81d8",
    "mavros_msgs/msg/StatusText": "d3420a07bd2d933d9c53b51d04ec59dc61a0ed04c7110a51996795a3cfde68b2",
    "mavros_msgs/msg/GimbalDeviceAttitudeStatus": "9d9469b2a70c1003f972b22948b613abe66d0dbbc83d24d9fadd5b47a28b7cef",  # noqa: E501
}


@pytest.mark.skipif(os.environ.get("ROS_DISTRO") == "humble", reason="Humble has no type hashes")
@pytest.mark.parametrize("name", UPSTREAM_HASHES)
def test_interfaces_have_the_upstream_type_hash(name):
    package, _, message = name.split("/")
    description = json.loads(Path(get_package_share_directory(package), "msg", f"{message}.json").read_text())
    hashes = {entry["type_name"]: entry["hash_string"] for entry in description["type_hashes"]}
    assert hashes[name] == f"RIHS01_{UPSTREAM_HASHES[name]}"
    assert hasattr(importlib.import_module(f"{package}.msg"), message)
