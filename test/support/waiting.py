"""Polling with a timeout, for tests of threads, servers and child processes."""

import time


def wait_until(condition, timeout_s=30.0, sleep=time.sleep, poll_interval_s=0.01, description=None):
    """Poll `condition` and return its first truthy result. Fail the test after `timeout_s`.

    `sleep` is called with `poll_interval_s` between polls. Replace it to run an event loop while waiting.
    """
    description = description or repr(condition)
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"timed out after {timeout_s} s waiting for {description}"
        sleep(poll_interval_s)
    return result
