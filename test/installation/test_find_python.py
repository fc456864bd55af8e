import os
import shutil
import sys

import pytest
from support.mock_commands import ROOT

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
INTERPRETER = os.path.realpath(sys.executable)
# Like a pyenv shim, it fails in a directory whose .python-version is not installed.
SHIM_GUARD = '[[ -f .python-version ]] && echo "pyenv: version is not installed" >&2 && exit 127'


@pytest.fixture
def script(commands, tmp_path):
    """find_python.sh in a clone that has no .venv, on a machine whose pyenv lacks VERSION."""
    (tmp_path / "clone/tools").mkdir(parents=True)
    (tmp_path / "clone/.python-version").write_text(f"{VERSION}\n")
    for name in ("dirname", "ln", "mkdir", "rm"):
        commands.allow_command(name)
    for name in ("python3", f"python{VERSION}"):
        commands.add_command(name, "exit 127")
    return shutil.copy(ROOT / "tools/find_python.sh", tmp_path / "clone/tools")


@pytest.mark.parametrize("name", [VERSION, f"{VERSION}.1"])
def test_an_unselected_pyenv_version_is_found(commands, script, tmp_path, name):
    directory = tmp_path / ".pyenv/versions" / name / "bin"
    directory.mkdir(parents=True)
    (directory / "python").symlink_to(INTERPRETER)
    assert commands.run_script(script).stdout == f"{INTERPRETER}\n"


def test_micromamba_installs_a_missing_version_once(commands, script):
    commands.add_command("micromamba", f'mkdir -p "$5/bin" && ln -s "{INTERPRETER}" "$5/bin/python"')
    assert [commands.run_script(script).stdout for _ in range(2)] == [f"{INTERPRETER}\n"] * 2
    assert commands.read_log().count(f"conda-forge python={VERSION}") == 1


def test_uv_installs_a_missing_version_when_uv_is_a_pyenv_shim(commands, script):
    commands.add_command("uv", f'{SHIM_GUARD}\nif [[ $2 == find ]]; then echo "{INTERPRETER}"; fi')
    assert commands.run_script(script).stdout == f"{INTERPRETER}\n"


def test_a_missing_version_without_an_installer_is_a_one_line_error(commands, script):
    result = commands.run_script(script)
    assert (result.returncode, result.stdout) == (2, "")
    (message,) = result.stderr.splitlines()
    assert f"Python {VERSION} " in message


def test_a_sourced_ros_selects_the_python_that_imports_rclpy(commands, script):
    commands.add_command("python3.12", '[[ $2 == *"import rclpy"* ]] && echo /ros/python')
    assert commands.run_script(script, ROS_DISTRO="jazzy").stdout == "/ros/python\n"
