"""Skips the modules that import ROS where rclpy is not installed."""

import importlib.util

import pytest

HAS_ROS = importlib.util.find_spec("rclpy") is not None


class SkippedRosModule(pytest.Module):
    def collect(self):
        pytest.skip("node tests need ROS 2: none is sourced, and there are no wheels for this machine")


def pytest_pycollect_makemodule(module_path, parent):
    is_ros_free = module_path.parent.name == "bringup" or module_path.name == "test_deadline.py"
    return None if HAS_ROS or is_ros_free else SkippedRosModule.from_parent(parent, path=module_path)
