"""An executor that needs a fraction of rclpy's CPU time per message.

For every wake-up, rclpy lists the node's entities, allocates a wait set and runs each callback as a coroutine
in a task. That costs more than most callbacks. This module uses private parts of rclpy:
its wait set, its entities' handles, and the executor's guard condition.
"""

import contextlib
from typing import Any

from rclpy.exceptions import InvalidHandle
from rclpy.executors import TimeoutException
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.waitable import NumberOfEntities

from uav_follow.ros.base.rclpy_workarounds import NoWakeupExecutor, ThrottledCallbackGroup

_NO_TIMEOUT = -1


class _WaitSet:
    """A node's entities at one time, and a wait set for them that is allocated once."""

    def __init__(self, node: Node, wake_guard: Any) -> None:
        self.timers, self.subscriptions = list(node.timers), list(node.subscriptions)
        self.guards = [wake_guard, *node.guards]
        self._clients, self._services = list(node.clients), list(node.services)
        self._waitables = list(node.waitables)
        groups: tuple[list[Any], ...]
        groups = (self.subscriptions, self.guards, self.timers, self._clients, self._services)
        counts = sum(
            (entry.get_num_entities() for entry in self._waitables), NumberOfEntities(*map(len, groups))
        )
        self._handle = rclpy_implementation.WaitSet(
            counts.num_subscriptions,
            counts.num_guard_conditions,
            counts.num_timers,
            counts.num_clients,
            counts.num_services,
            counts.num_events,
            node.context.handle,
        )
        self._throttled = [
            entry for entry in self.subscriptions if isinstance(entry.callback_group, ThrottledCallbackGroup)
        ]
        self._additions = [
            *((self._handle.add_guard_condition, guard.handle) for guard in self.guards),
            *(
                (self._handle.add_subscription, entry.handle)
                for entry in self.subscriptions
                if entry not in self._throttled
            ),
            *((self._handle.add_timer, timer.handle) for timer in self.timers),
            *((self._handle.add_client, client.handle) for client in self._clients),
            *((self._handle.add_service, service.handle) for service in self._services),
        ]
        self._by_pointer = {
            entity.handle.pointer: entity for entity in (*self.timers, *self.subscriptions, *self.guards)
        }

    def wait(self) -> None:
        """Block until an entity is ready."""
        handle = self._handle
        handle.clear_entities()
        for add_entity, entity_handle in self._additions:
            add_entity(entity_handle)
        for subscription in self._throttled:
            if subscription.callback_group.can_execute(subscription):
                handle.add_subscription(subscription.handle)
        for waitable in self._waitables:
            waitable.add_to_wait_set(handle)
        handle.wait(_NO_TIMEOUT)

    def get_ready(self, entity_type: str) -> list[Any]:
        """Return the node's own ready entities of one type."""
        pointers = self._handle.get_ready_entities(entity_type)
        return [self._by_pointer[pointer] for pointer in pointers if pointer in self._by_pointer]

    def has_request_or_response(self) -> bool:
        handle = self._handle
        return bool(
            handle.get_ready_entities("service")
            or handle.get_ready_entities("client")
            or any(waitable.is_ready(handle) for waitable in self._waitables)
        )


class DirectExecutor(NoWakeupExecutor):
    """Spins one node, and calls its timers, subscriptions and guard conditions directly.

    Services, clients, actions and tasks are rare, and are left to rclpy. The direct callbacks must be plain
    functions, and only the spinning thread may create or destroy entities.
    """

    def __init__(self, node: Node) -> None:
        self._wait_set: _WaitSet | None = None
        self._has_tasks = True
        super().__init__()
        self._node = node
        self.add_node(node)

    def wake(self) -> None:
        """rclpy calls this when the node's entities change. A suspended task is also resumed."""
        self._wait_set, self._has_tasks = None, True
        super().wake()

    def create_task(self, *arguments: Any, **options: Any) -> Any:
        self._has_tasks = True
        return super().create_task(*arguments, **options)

    def run_ready_callbacks(self) -> None:
        """Wait for work, and run each ready callback once, in rclpy's order."""
        if self._has_tasks:
            self._run_with_rclpy()
            return
        self._wait_set = wait_set = self._wait_set or _WaitSet(self._node, self._guard)
        wait_set.wait()
        guards = [guard for guard in wait_set.get_ready("guard_condition") if guard.callback]
        if wait_set.has_request_or_response():
            # rclpy's own wait finds the same timers and messages, which must precede a request.
            self._run_with_rclpy()
        else:
            subscriptions = wait_set.get_ready("subscription")
            for timer in wait_set.get_ready("timer"):
                _run_timer(timer)
            for subscription in subscriptions:
                _run_subscription(subscription)
        for guard in guards:
            guard.callback()

    def _run_with_rclpy(self) -> None:
        """Run one non-blocking iteration of rclpy's executor."""
        self._has_tasks = False
        with contextlib.suppress(TimeoutException):
            while True:
                task, _, _ = self.wait_for_ready_callbacks(timeout_sec=0)
                task()
                if error := task.exception():
                    raise error


def _run_timer(timer: Any) -> None:
    try:
        with timer.handle:
            # An earlier callback may have canceled the timer, or destroyed it.
            if not timer.handle.is_timer_ready():
                return
            timer.handle.call_timer()
    except InvalidHandle:
        return
    timer.callback()


def _run_subscription(subscription: Any) -> None:
    try:
        with subscription.handle:
            message_and_info = subscription.handle.take_message(subscription.msg_type, subscription.raw)
    except InvalidHandle:
        return
    if message_and_info:
        if isinstance(group := subscription.callback_group, ThrottledCallbackGroup):
            group.beginning_execution(subscription)
        subscription.callback(message_and_info[0])
