"""Build the pip wheel, and check its content and its use without ROS."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    """Return a directory with a copy of the source in `clone`, and its unpacked wheel in `site`."""
    directory = tmp_path_factory.mktemp("wheel")
    clone = directory / "clone"
    shutil.copytree(ROOT / "uav_follow", clone / "uav_follow", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    # An isolated build would download the latest setuptools instead of the locked one.
    options = ("--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", directory)
    subprocess.run([sys.executable, "-m", "pip", "wheel", *options, clone], check=True)
    (wheel_path,) = directory.glob("*.whl")
    with zipfile.ZipFile(wheel_path) as archive:
        archive.extractall(directory / "site")
    return directory


def list_files(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory) for path in files if path.suffix != ".pyc"}


def test_wheel_contains_every_package_file(build_directory):
    assert list_files(build_directory / "site/uav_follow") == list_files(build_directory / "clone/uav_follow")


def test_base_install_requires_neither_opencv_nor_onnxruntime(build_directory):
    """pip's builds would shadow those of a Jetson."""
    (metadata_path,) = (build_directory / "site").glob("*.dist-info/METADATA")
    lines = [line for line in metadata_path.read_text().splitlines() if line.startswith("Requires-Dist")]
    base_requirements = " ".join(line for line in lines if "extra ==" not in line)
    assert "numpy" in base_requirements
    assert "opencv" not in base_requirements
    assert "onnxruntime" not in base_requirements


def test_wheel_simulates_and_tracks_without_ros(build_directory, tmp_path):
    (tmp_path / "rclpy.py").write_text("raise ImportError('rclpy is unavailable')")
    python_path = f"{build_directory / 'site'}:{tmp_path}"
    environment = {**os.environ, "PYTHONPATH": python_path}

    def run_command(*arguments):
        command = [sys.executable, "-m", "uav_follow", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    summary = run_command("simulate", "stand", "duration_s:=3", "fps:=10", "--video", "flight.mp4")
    assert "in view 100.0%" in summary
    run_command("track", "flight.mp4", "--box", "625,300,30,60", "--out", "boxes.txt")
    assert len((tmp_path / "boxes.txt").read_text().splitlines()) > 25
