import pytest
from support.mock_commands import MockCommands


@pytest.fixture
def commands(tmp_path):
    return MockCommands(tmp_path)
