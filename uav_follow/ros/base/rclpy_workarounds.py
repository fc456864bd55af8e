"""An executor and a callback group that reduce rclpy's CPU time per message."""

from types import SimpleNamespace
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.executors import SingleThreadedExecutor

_NULL_GUARD_CONDITION = SimpleNamespace(trigger=lambda: None)


class NoWakeupExecutor(SingleThreadedExecutor):
    """Omits the wake-up that rclpy triggers after each callback, which only other threads would need.

    That wake-up rebuilds the wait set, which costs about 0.15 ms per callback. With telemetry, the graph
    runs about 15 callbacks per frame at 30 Hz. This class overrides a private method of rclpy.
    """

    _guard: Any

    def _make_handler(self, *arguments: Any) -> Any:
        guard, self._guard = self._guard, _NULL_GUARD_CONDITION
        try:
            return super()._make_handler(*arguments)
        finally:
            self._guard = guard


class ThrottledCallbackGroup(CallbackGroup):
    """Runs each callback at most once per period; a subscription of depth 1 then gets the latest message.

    The executor does not wake for the other messages, and waking is most of a message's cost in Python.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_throttled = True
        self._executed_ids: set[int] = set()

    def start_period(self) -> None:
        self._executed_ids.clear()

    def can_execute(self, entity: Any) -> bool:
        return not self.is_throttled or id(entity) not in self._executed_ids

    def beginning_execution(self, entity: Any) -> bool:
        self._executed_ids.add(id(entity))
        return True

    def ending_execution(self, entity: Any) -> None:
        pass
