"""A kernel-enforced deadline, for an operation that is harmful if it completes late."""

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def terminate_after(timeout_s: float) -> Iterator[None]:
    """Terminate the process with SIGALRM if the block exceeds `timeout_s`; 0 disables the deadline.

    A suspended process receives the signal when it resumes, before it can continue the block.
    """
    previous_handler = signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, timeout_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
