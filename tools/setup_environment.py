"""Make .venv with the product, its test tools, ROS 2 where it can be had, and the messages.

It needs only the standard library, and repeats only the steps whose inputs have changed.
"""

import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import string
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / "tools"
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
OVERLAY = VENV / "overlay"
INTERFACE_DEFINITIONS = ROOT / "uav_follow/sources/bags/interfaces"
SITE_PACKAGES = Path("lib", f"python{sys.version_info.major}.{sys.version_info.minor}", "site-packages")
# In build order, each with the packages that its definitions refer to.
STUB_PACKAGES = {
    "geographic_msgs": [],
    "tf2_msgs": ["geometry_msgs"],
    "mavros_msgs": ["std_msgs", "geometry_msgs", "geographic_msgs"],
    "vision_msgs": ["std_msgs", "geometry_msgs"],
}
LOCK = TOOLS / "development.lock"
LOCKED_PYTHON = (ROOT / ".python-version").read_text().strip()
# Their findings change with each release, and their locked versions install on every supported Python.
LINTERS = ("ruff", "mypy", "import-linter")


def main() -> None:
    if not (3, 10) <= sys.version_info < (3, 15):
        sys.exit(f"uav_follow needs Python 3.10 to {LOCKED_PYTHON}, not {platform.python_version()}")
    ros = choose_ros()
    print(f"ROS 2: {ros or 'none is sourced, and there are no wheels for this machine'}", flush=True)
    identity = f"{ROOT} {sys.version} {ros}"
    step("environment", [], lambda: create_environment(ros), identity)
    step("packages", [ROOT / "pyproject.toml", LOCK], install_packages)
    step("bytecode", [ROOT / "pyproject.toml", LOCK], cache_bytecode)
    if not ros:
        return
    if ros == "wheels":
        step("ROS 2 wheels", [TOOLS / "ros-jazzy.txt", LOCK], install_wheels)
    step("overlay", [TOOLS / "overlay_hook.py"], install_overlay_hook)
    for name in STUB_PACKAGES:
        if ros == "wheels" or importlib.util.find_spec(name) is None:
            definitions = (INTERFACE_DEFINITIONS / name).glob("*/*")
            step(f"stub interfaces for {name}", definitions, lambda name=name: build_stub_package(name))
    definitions = [*ROOT.glob("msg/*"), *ROOT.glob("srv/*"), *ROOT.glob("action/*")]
    step("uav_follow messages", definitions, lambda: build("uav_follow", ROOT, "-DINTERFACES_ONLY=ON"))


def choose_ros() -> str:
    if os.environ.get("ROS_DISTRO") and importlib.util.find_spec("rclpy"):
        return f"sourced {os.environ['ROS_DISTRO']}"
    return "wheels" if (platform.system(), platform.machine()) == ("Linux", "x86_64") else ""


def step(name: str, inputs: Iterable[Path], action: Callable[[], None], identity: str = "") -> None:
    digest = hashlib.sha256(identity.encode() + b"".join(path.read_bytes() for path in sorted(inputs)))
    record = VENV / "done" / name
    if record.is_file() and record.read_text() == digest.hexdigest():
        return
    print(f"Setting up: {name}", flush=True)
    action()
    record.parent.mkdir(exist_ok=True)
    record.write_text(digest.hexdigest())


def run(*command: object) -> None:
    """Run quietly, and show the output only on failure."""
    path = f"{VENV / 'bin'}:{os.environ['PATH']}"
    prefixes = ":".join(filter(None, (str(OVERLAY), os.environ.get("AMENT_PREFIX_PATH"), str(VENV))))
    environment = {**os.environ, "PATH": path, "AMENT_PREFIX_PATH": prefixes, "CMAKE_PREFIX_PATH": prefixes}
    words = [str(word) for word in command]
    result = subprocess.run(
        words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if result.returncode:
        sys.exit(f"{result.stdout}\nSet-up failed in: {' '.join(words)}")


def pip_install(*arguments: object) -> None:
    constraints = VENV / "constraints.txt"
    constraints.write_text("\n".join(list_pins(choose_ros())))
    run(PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", "--constraint", constraints, *arguments)


def list_pins(ros: str) -> list[str]:
    """Return the whole lock where it applies: on LOCKED_PYTHON, without a system's own packages."""
    pins = LOCK.read_text().splitlines()
    if ros.startswith("sourced"):
        # A sourced ROS was compiled against one major version of NumPy.
        numpy_pins = [f"numpy=={importlib.metadata.version('numpy')[0]}.*"]
    elif platform.python_version().startswith(f"{LOCKED_PYTHON}."):
        return pins
    else:
        numpy_pins = []
    return numpy_pins + [pin for pin in pins if pin.partition("==")[0] in LINTERS]


def create_environment(ros: str) -> None:
    sharing = ["--system-site-packages"] if ros.startswith("sourced") else []
    run(sys.executable, "-m", "venv", "--clear", *sharing, VENV)


def install_packages() -> None:
    # An isolated build would download the latest setuptools instead of the locked one.
    pip_install("pip>=23", "setuptools>=70.1,<80")
    # The compat mode puts the source tree on the path, ahead of the generated uav_follow package.
    editable = ("--config-settings", "editable_mode=compat", "--editable", f"{ROOT}[headless,dev]")
    pip_install("--no-build-isolation", *editable)
    # An outside scorer for tests. Its own requirements would replace OpenCV's contrib build.
    pip_install("--no-build-isolation", "--no-deps", "got10k==0.1.3")


def cache_bytecode() -> None:
    """Compile what the commands import; PYTHONDONTWRITEBYTECODE would make each start repeat that."""
    modules = (
        "aiohttp.web, av, cv2, jinja2, pymap3d, rosbags.rosbag2, scipy.ndimage, scipy.optimize, tqdm, yaml"
    )
    run(PYTHON, "-c", f"import {modules}")
    run(PYTHON, "-m", "compileall", "-q", ROOT / "uav_follow")


def install_wheels() -> None:
    pip_install("--no-build-isolation", "--requirement", TOOLS / "build-tools.txt")
    pip_install("--no-deps", "--requirement", TOOLS / "ros-jazzy.txt")
    # These files name include directories of the machine that built the wheels, which stops CMake.
    for path in VENV.glob("share/*/cmake/export_*__rosidl_generator_pyExport.cmake"):
        path.write_text(re.sub(r'(INTERFACE_INCLUDE_DIRECTORIES) "[^"]*"', r'\1 ""', path.read_text()))


def install_overlay_hook() -> None:
    if not (shutil.which("c++") and Path(sysconfig.get_path("include"), "Python.h").is_file()):
        sys.exit("Building the messages needs a compiler: apt install build-essential python3-dev")
    if not shutil.which("cmake"):
        pip_install("cmake<4")
    shutil.copy(TOOLS / "overlay_hook.py", VENV / SITE_PACKAGES / "uav_follow_overlay.py")
    (OVERLAY / SITE_PACKAGES).mkdir(parents=True, exist_ok=True)
    lines = f"{OVERLAY / SITE_PACKAGES}\nimport uav_follow_overlay\n"
    (VENV / SITE_PACKAGES / "uav_follow_overlay.pth").write_text(lines)


def build_stub_package(name: str) -> None:
    templates, source = TOOLS / "stub_interfaces", VENV / "stub_interfaces" / name
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(INTERFACE_DEFINITIONS / name, source)
    shutil.copy(templates / "CMakeLists.txt", source)
    manifest = string.Template((templates / "package.xml.in").read_text()).substitute(name=name)
    (source / "package.xml").write_text(manifest)
    build(name, source, f"-DNAME={name}", f"-DNEEDS={';'.join(STUB_PACKAGES[name])}")


def build(name: str, source: Path, *options: str) -> None:
    build_directory = VENV / "build" / name
    shutil.rmtree(build_directory, ignore_errors=True)
    settings = {
        "CMAKE_INSTALL_PREFIX": OVERLAY,
        "PYTHON_INSTALL_DIR": SITE_PACKAGES,
        "Python3_EXECUTABLE": PYTHON,
        "PYTHON_EXECUTABLE": PYTHON,
        "BUILD_TESTING": "OFF",
    }
    run(
        "cmake",
        "-S",
        source,
        "-B",
        build_directory,
        *(f"-D{key}={value}" for key, value in settings.items()),
        *options,
    )
    run("cmake", "--build", build_directory, "--parallel", os.cpu_count(), "--target", "install")
    shutil.rmtree(build_directory)


if __name__ == "__main__":
    main()
