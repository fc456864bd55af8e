"""The kernel-enforced deadline of a suspended process."""

import os
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import os, signal, sys
from uav_follow.ros.base.deadline import terminate_after

with terminate_after(float(sys.argv[1])):
    os.kill(os.getpid(), signal.SIGSTOP)
    os.write(1, b"sent")
"""


@pytest.mark.parametrize(
    ("timeout_s", "expected_status", "expected_output"),
    [(0.5, -signal.SIGALRM, b""), (60.0, 0, b"sent"), (0, 0, b"sent")],
)
def test_suspended_process_continues_only_within_its_deadline(timeout_s, expected_status, expected_output):
    with subprocess.Popen([sys.executable, "-c", SCRIPT, str(timeout_s)], stdout=subprocess.PIPE) as child:
        os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        time.sleep(0.6)
        child.send_signal(signal.SIGCONT)
        output, _ = child.communicate()
    assert (child.returncode, output) == (expected_status, expected_output)
