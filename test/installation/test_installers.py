import os
import subprocess
import sys

import pytest
from support.mock_commands import BASH, ROOT


def run_ros_installer(commands, codename, *, has_mavros, snapshot_has_mavros=True):
    for name in ("apt-get", "bash", "gpg", "mktemp", "rm", "rosdep"):
        commands.add_command(name)
    commands.add_command("sudo", 'exec "$@"')
    commands.add_command("env", 'shift && exec "$@"')
    commands.add_command("tee", 'echo "$(</dev/stdin)" >>"$HOME/written"')
    is_available = str(has_mavros).lower()
    if snapshot_has_mavros:
        is_available += " || [[ -f $HOME/written ]]"
    commands.add_command(
        "apt-cache", f'if {is_available}; then echo "Candidate: 2.14.0"; else echo "Candidate: (none)"; fi'
    )
    release_path = commands.directory / "os-release"
    release_path.write_text(f"VERSION_CODENAME={codename}\n")
    return commands.run_script(ROOT / "tools/install_ros.sh", OS_RELEASE_FILE=release_path)


@pytest.mark.parametrize(("codename", "distro"), [("jammy", "humble"), ("noble", "jazzy")])
def test_mavros_its_geoid_and_the_gstreamer_plugins_are_installed(commands, codename, distro):
    run_ros_installer(commands, codename, has_mavros=True)
    assert {
        f"ros-{distro}-mavros",
        f"ros-{distro}-mavros-extras",
        f"/opt/ros/{distro}/lib/mavros/install_geographiclib_datasets.sh",
        "gstreamer1.0-plugins-good",
        "gstreamer1.0-plugins-bad",
    } <= set(commands.read_log().split())
    assert not (commands.directory / "written").exists()


def test_humble_without_mavros_uses_the_signed_snapshot(commands):
    run_ros_installer(commands, "jammy", has_mavros=False)
    written = (commands.directory / "written").read_text()
    assert "deb [signed-by=" in written
    assert "/humble/2026-08-07/ubuntu jammy main" in written
    assert "--allow-downgrades ros-humble-ros-base ros-humble-mavros " in commands.read_log()


def test_the_error_for_unavailable_mavros_names_the_package(commands):
    result = run_ros_installer(commands, "jammy", has_mavros=False, snapshot_has_mavros=False)
    assert result.returncode == 1
    assert "apt has no ros-humble-mavros" in result.stderr.splitlines()[-1]


def select_index(commands, release, revision, **variables):
    path = commands.directory / "nv_tegra_release"
    path.write_text(f"# {release} (release), REVISION: {revision}, GCID: 1, BOARD: generic, EABI: aarch64\n")
    return commands.run_script(ROOT / "tools/select_onnxruntime_index.sh", path, **variables)


@pytest.mark.parametrize(
    ("release", "revision", "suffix"), [("R36", "4.3", "/jp6/cu126"), ("R38", "2.0", "/sbsa/cu130")]
)
def test_the_wheel_index_matches_the_cuda_version(commands, release, revision, suffix):
    assert select_index(commands, release, revision).stdout.endswith(f"{suffix}\n")


@pytest.mark.parametrize(
    ("release", "revision", "cause"), [("R36", "3.0", "CUDA 12.2"), ("R35", "4.1", "R35 is not supported")]
)
def test_an_unsupported_jetpack_is_a_one_line_error(commands, release, revision, cause):
    result = select_index(commands, release, revision)
    assert (result.returncode, result.stdout) == (2, "")
    (message,) = result.stderr.splitlines()
    assert cause in message


def test_jetpack_6_0_accepts_an_explicit_index(commands):
    assert select_index(commands, "R36", "3.0", ONNXRUNTIME_INDEX="/wheels").stdout == "/wheels\n"


def test_the_system_python_imports_the_pip_packages_after_sourcing(commands, tmp_path):
    (tmp_path / "setup.bash").write_text("export PYTHONPATH=/ros\n")
    setup_code = commands.run_script(ROOT / "tools/write_native_setup.sh", tmp_path, sys.executable).stdout
    # -S leaves out site-packages, so only PYTHONPATH can supply rosbags.
    check = (
        f"""{os.path.realpath(sys.executable)} -S -c 'import rosbags, sys; assert sys.path[1] == "/ros"'"""
    )
    assert subprocess.run([BASH, "-c", check], env={}, capture_output=True).returncode == 1
    assert subprocess.run([BASH, "-c", setup_code + check], env={}).returncode == 0
