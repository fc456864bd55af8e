import pytest

from uav_follow.sim.gazebo.processes import NOT_INSTALLED_MESSAGE, find_gazebo


@pytest.fixture(scope="session")
def gazebo(report_missing_dependency):
    return find_gazebo() or report_missing_dependency(NOT_INSTALLED_MESSAGE)
