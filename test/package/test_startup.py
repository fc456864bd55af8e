import gc
import subprocess
import sys

from uav_follow.cli.main import main


def test_command_in_a_callers_process_freezes_no_objects():
    frozen_count = gc.get_freeze_count()
    assert main(["models", "list"]) == 0
    assert gc.get_freeze_count() <= frozen_count


def test_failed_import_restores_the_collector():
    script = """
import gc
from uav_follow.startup import import_entry_point
try:
    import_entry_point("uav_follow.absent")
except ModuleNotFoundError:
    print(gc.isenabled())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"
