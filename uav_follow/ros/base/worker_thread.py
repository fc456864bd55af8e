"""Runs a slow function outside a node's executor, for a coroutine callback that awaits its result."""

import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rclpy.node import Node
from rclpy.task import Future

ResultT = TypeVar("ResultT")


class WorkerThread:
    """Runs functions in the order of their submission, while the node's other callbacks continue."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._pool = ThreadPoolExecutor(1)
        self._completed: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._guard = node.create_guard_condition(self._resume_callers)

    async def run_function(self, function: Callable[[], ResultT]) -> ResultT:
        completion = Future(executor=self._node.executor)

        def notify_executor(_: object) -> None:
            self._completed.put(completion)
            self._guard.trigger()

        job = self._pool.submit(function)
        job.add_done_callback(notify_executor)
        await completion
        return job.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _resume_callers(self) -> None:
        while not self._completed.empty():
            self._completed.get().set_result(None)
        assert self._node.executor
        self._node.executor.wake()
