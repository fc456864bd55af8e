"""The doctor's checks of the host."""

import os
import pwd
import shutil
from types import SimpleNamespace

import pytest

from uav_follow.cli.main import main
from uav_follow.doctor.host_checks import check_cv_bridge, check_host, check_middleware
from uav_follow.sources.camera import CameraParameters

NOBODY_UID = pwd.getpwnam("nobody").pw_uid


def create_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def format_findings(root, uid=NOBODY_UID):
    return "\n".join(map(str, check_host(root, uid)))


@pytest.mark.parametrize(
    "fix_file",
    ["var/lib/systemd/linger/nobody", "etc/systemd/logind.conf.d/keep.conf"],
    ids=["linger", "setting"],
)
def test_remove_ipc_is_reported_until_it_is_remedied(tmp_path, fix_file):
    create_file(tmp_path / "run/systemd/seats/seat0")
    assert "RemoveIPC" in format_findings(tmp_path)
    create_file(tmp_path / fix_file, "[Login]\nRemoveIPC=no\n")
    assert "RemoveIPC" not in format_findings(tmp_path)


def test_segments_of_another_user_are_reported(tmp_path):
    create_file(tmp_path / "dev/shm/fastrtps_port7411")
    assert "HOST_UID" in format_findings(tmp_path, os.getuid() + 1)
    assert "HOST_UID" not in format_findings(tmp_path, os.getuid())


def test_missing_geoid_is_reported_where_mavros_is_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    monkeypatch.setenv("GEOGRAPHICLIB_GEOID_PATH", str(tmp_path))
    create_file(tmp_path / "lib/mavros/mavros_node")
    assert "geographiclib-get-geoids" in format_findings(tmp_path)
    create_file(tmp_path / "egm96-5.pgm")
    assert "geoid" not in format_findings(tmp_path)


def test_middleware_that_ignores_the_profiles_is_reported(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_zenoh_cpp")
    assert "rmw_zenoh_cpp" in str(next(check_middleware()))


@pytest.mark.parametrize(("preset", "expected"), [("csi", True), ("usb", True), ("none", False)])
def test_every_preset_is_stamped_on_arrival(preset, expected):
    assert CameraParameters(preset=preset, source="0").is_stamped_on_arrival == expected


@pytest.mark.slow
def test_small_shared_memory_fails_command(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 << 20))
    assert main(["doctor", "--machine-only"]) == 1
    output = capsys.readouterr().out
    assert "FAIL  shared memory  64 MiB free" in output
    assert "fix: uav-follow models get nanotrack" in output


def test_cv_bridge_numpy_mismatch_is_reported(monkeypatch, tmp_path):
    (tmp_path / "cv_bridge").mkdir()
    (tmp_path / "cv_bridge/__init__.py").write_text("raise AttributeError('_ARRAY_API not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    finding = check_cv_bridge()
    assert "_ARRAY_API not found" in finding.text
    assert "numpy<2" in finding.fix
