import re
from xml.etree import ElementTree

import pytest
import yaml
from support.mock_commands import ROOT


def test_rosdep_installs_mavros_and_the_storage_plugin_for_recordings():
    names = {element.text for element in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")}
    assert {"mavros", "mavros_extras", "rosbag2_storage_mcap"} <= names


def test_containers_share_dds_memory_with_the_host_user():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"].values()
    assert {(service["ipc"], service["user"]) for service in services} == {
        ("host", "${HOST_UID:-1000}:${HOST_GID:-1000}")
    }


def test_the_systemd_unit_enables_lingering_as_root():
    unit_lines = (ROOT / "docker/uav-follow.service").read_text().splitlines()
    assert "ExecStartPre=+/usr/bin/loginctl enable-linger ${USER}" in unit_lines


@pytest.mark.parametrize("name", ["development.lock", "old-stack.lock"])
def test_lock_files_contain_only_exact_versions(name):
    _, *pins = (ROOT / "tools" / name).read_text().splitlines()
    assert pins
    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []
