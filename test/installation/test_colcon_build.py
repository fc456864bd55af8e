import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.mock_commands import ROOT


@pytest.mark.slow
def test_a_symlink_install_has_the_package_and_its_messages(tmp_path, report_missing_dependency):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    colcon = shutil.which("colcon", path=path)
    if not (colcon and importlib.util.find_spec("rclpy")):
        report_missing_dependency("needs ROS 2 and colcon")
    source_directory = tmp_path / "src"
    for name in ("cmake", "config", "launch", "msg", "uav_follow"):
        shutil.copytree(ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "package.xml", source_directory)
    # `make setup` compiles every interface, which takes minutes. One is enough to test the installation.
    other_interfaces = r"(?m)^  (?!msg/Reason\.msg)(msg|srv|action)/.*\n"
    cmake_lists = re.sub(other_interfaces, "", (ROOT / "CMakeLists.txt").read_text())
    (source_directory / "CMakeLists.txt").write_text(cmake_lists)
    prefixes = f"{os.environ.get('AMENT_PREFIX_PATH', '')}:{sys.prefix}".lstrip(":")
    environment = {**os.environ, "PATH": path, "AMENT_PREFIX_PATH": prefixes, "CMAKE_PREFIX_PATH": prefixes}
    cmake_arguments = ["-DBUILD_TESTING=OFF", f"-DPython3_EXECUTABLE={sys.executable}"]
    command = [colcon, "build", "--symlink-install", "--cmake-args", *cmake_arguments]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    (package_directory,) = tmp_path.glob("install/uav_follow/**/*-packages/uav_follow")
    code = "from uav_follow import create_tracker, msg, __file__; print(__file__, msg.__file__)"
    environment["PYTHONPATH"] = f"{package_directory.parent}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert output.split() == [str(package_directory / name) for name in ("__init__.py", "msg/__init__.py")]
