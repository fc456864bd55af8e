"""A parallel map over worker processes, with one progress bar."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from tqdm import tqdm

from uav_follow.errors import EnvironmentSetupError

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
# Called with the completed fraction, 0 to 1, of the current item.
ProgressCallback = Callable[[float], None]

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} {unit} [{elapsed}<{remaining}]"
# In a worker process, the shared array with the completed fraction of each item.
_item_progress: Any = None


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_parallel(
    function: Callable[[ItemT, ProgressCallback], ResultT], items: Sequence[ItemT], job_count: int, unit: str
) -> list[ResultT]:
    """Return `function(item, report_progress)` for each item, in order. One job runs in this process."""
    # If stderr is not a terminal, update rarely to keep logs short.
    interval_s = 0.2 if os.isatty(2) else 10.0
    with tqdm(
        total=len(items),
        unit=unit,
        bar_format=_BAR_FORMAT,
        leave=not os.isatty(2),
        miniters=0,
        mininterval=interval_s,
    ) as bar:
        if min(job_count, len(items)) > 1:
            return _map_in_processes(function, items, min(job_count, len(items)), bar)
        results: list[ResultT] = []
        for item in items:
            results.append(
                function(item, lambda fraction: _update_progress_bar(bar, len(results) + fraction))
            )
            _update_progress_bar(bar, len(results))
        return results


def _update_progress_bar(bar: "tqdm[Any]", completed_count: float) -> None:
    bar.update(min(completed_count, (bar.total or 0) - 1e-6) - bar.n)


def _map_in_processes(
    function: Callable[[ItemT, ProgressCallback], ResultT],
    items: Sequence[ItemT],
    job_count: int,
    bar: "tqdm[Any]",
) -> list[ResultT]:
    # A forked process would inherit the locks of OpenCV's and ONNX Runtime's threads.
    context = multiprocessing.get_context("spawn")
    item_progress = context.RawArray("d", len(items))
    worker_connection, parent_connection = context.Pipe(duplex=False)
    with ProcessPoolExecutor(
        job_count, context, _initialize_worker, (worker_connection, item_progress)
    ) as pool:
        try:
            futures = [pool.submit(_process_item, function, item, index) for index, item in enumerate(items)]
            while wait(futures, timeout=0.2).not_done:
                _update_progress_bar(bar, sum(item_progress))
            return [future.result() for future in futures]
        except BrokenProcessPool as error:
            raise EnvironmentSetupError(
                "a tracker crashed its process or ran out of memory; rerun with --jobs 1"
            ) from error
        except BaseException:
            parent_connection.close()
            raise


def _initialize_worker(worker_connection: Connection, item_progress: Any) -> None:
    global _item_progress
    _item_progress = item_progress
    logging.basicConfig(format="%(message)s")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_closed, args=(worker_connection,), daemon=True).start()


def _exit_when_closed(worker_connection: Connection) -> None:
    """Exit when the parent's end of the pipe closes, which happens on interrupt and on kill."""
    with contextlib.suppress(EOFError):
        worker_connection.recv()
    os._exit(1)


def _process_item(function: Callable[[ItemT, ProgressCallback], ResultT], item: ItemT, index: int) -> ResultT:
    result = function(item, lambda fraction: _item_progress.__setitem__(index, fraction))
    _item_progress[index] = 1.0
    return result
