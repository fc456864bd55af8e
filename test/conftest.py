"""Shared pytest options and fixtures."""

import importlib.util
import os
import sys
from pathlib import Path

import hypothesis
import pytest

from uav_follow import create_tracker

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=50,
    database=None,
    # Both depend on wall-clock time, and would fail on a loaded machine.
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

# Container images often disable the bytecode cache. Every node process would then compile NumPy and SciPy.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Humble always validates message fields; later releases do so only on request.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--without-ros", action="store_true", help="allow skips for missing rclpy, Chromium or Gazebo"
    )


def is_complete_environment_required(config):
    return os.environ.get("CI", "").lower() in ("true", "1") and not config.getoption("--without-ros")


def pytest_configure(config):
    if is_complete_environment_required(config) and importlib.util.find_spec("rclpy") is None:
        raise pytest.UsageError("rclpy is missing, and CI=true forbids skipping the node tests")


def pytest_collection_modifyitems(items):
    """Start with the longest files, so that no worker is idle at the end while another runs one of them."""
    directories = [Path(__file__).parent / name for name in ("sim/gazebo", "installation", "ros")]
    items.sort(key=lambda item: [not item.path.is_relative_to(directory) for directory in directories])


@pytest.fixture(scope="session", autouse=True)
def isolate_user_directories(tmp_path_factory):
    """Hide the user's models, and keep the positions that consoles store out of the home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAV_FOLLOW_MODELS", str(tmp_path_factory.mktemp("models")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def report_missing_dependency(pytestconfig):
    """Return a function that skips the test with a given reason, or fails it in CI."""
    return pytest.fail if is_complete_environment_required(pytestconfig) else pytest.skip


@pytest.fixture(scope="session")
def shared():
    """Return the directory of third-party footage, format samples and weights next to the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "footage").is_dir():
        pytest.skip("needs the footage, format samples and weights in ../shared")
    return directory


@pytest.fixture(scope="session")
def ros():
    """Initialize ROS on loopback, in a domain that no vehicle or other test run is likely to use."""
    rclpy = pytest.importorskip("rclpy", reason="node tests need ROS 2")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
        if os.environ.get("ROS_DISTRO") == "humble":
            patch.setenv("ROS_LOCALHOST_ONLY", "1")
        patch.setenv("ROS_DOMAIN_ID", str(20 + os.getpid() % 80))
        rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
        yield
        rclpy.shutdown()


@pytest.fixture
def probe(ros, tmp_path):
    from support.ros_graph import Probe

    probe = Probe(tmp_path)
    yield probe
    probe.close()


@pytest.fixture
def weights(shared, monkeypatch):
    """The model directory with the publishers' weights, selected through UAV_FOLLOW_MODELS."""
    pytest.importorskip("onnxruntime")
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(shared / "models"))
    return shared / "models"


@pytest.fixture(params=["follow", "follow-nano"])
def tracker(request):
    if request.param == "follow-nano":
        request.getfixturevalue("weights")
    return create_tracker(request.param)
