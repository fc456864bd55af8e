"""Runs a generator as a coroutine in a node's executor, to write asynchronous steps sequentially."""

import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from rcl_interfaces.srv import GetParameterTypes
from rclpy.node import Node

from uav_follow.errors import EnvironmentSetupError
from uav_follow.ros.base.node import FollowNode

_POLL_PERIOD_S = 0.005
_WAIT_TIMEOUT_S = 60.0


class NodeBarrier:
    """A barrier: an empty service request, which a node handles after the messages sent to it earlier."""

    def __init__(self, node: Node, remote_node_name: str) -> None:
        self._client = node.create_client(GetParameterTypes, f"{remote_node_name}/get_parameter_types")

    def is_available(self) -> bool:
        return bool(self._client.service_is_ready())

    def send_request(self, on_response: Callable[[object], object]) -> None:
        self._client.call_async(GetParameterTypes.Request()).add_done_callback(on_response)


class WaitCondition(NamedTuple):
    """The condition that a coroutine yields to suspend itself."""

    is_satisfied: Callable[[], object]
    # Names the condition in the timeout error. A wait without a description has no timeout.
    description: str | None = None


class CoroutineRunner:
    """Advances a generator each time the condition that it last yielded is satisfied."""

    def __init__(self, node: FollowNode) -> None:
        self._node = node
        self._steps: Iterator[WaitCondition] = iter(())
        self._wait: WaitCondition | None = None
        self._deadline_s = 0.0
        self._resume_guard = node.create_guard_condition(self.resume)
        self._barriers: dict[str, NodeBarrier] = {}

    def start(self, steps: Iterator[WaitCondition]) -> None:
        """Run `steps`, and mark the node as done when they are exhausted."""
        self._steps, self._wait = steps, WaitCondition(lambda: True)
        self._node.create_steady_timer(_POLL_PERIOD_S, self.resume)

    def resume(self, *_: object) -> None:
        """Run one step if the condition is satisfied; the executor runs other callbacks between steps."""
        if self._wait is None:
            return
        if self._wait.is_satisfied():
            self._wait = next(self._steps, None)
            self._deadline_s = time.monotonic() + _WAIT_TIMEOUT_S
            if self._wait is None:
                self._node.is_done = True
            elif self._wait.is_satisfied():
                self._resume_guard.trigger()
        elif self._wait.description and time.monotonic() > self._deadline_s:
            raise EnvironmentSetupError(
                f"timed out after {_WAIT_TIMEOUT_S:g} s waiting for {self._wait.description}"
            )

    def await_response(
        self, send_request: Callable[[Callable[[Any], None]], object], description: str
    ) -> Generator[WaitCondition, None, Any]:
        """Call `send_request` with a callback, wait for that callback, and return its argument."""
        responses: list[Any] = []

        def store_response(response: Any) -> None:
            responses.append(response)
            self.resume()

        send_request(store_response)
        yield WaitCondition(lambda: responses, description)
        return responses[0]

    def add_barriers(self, *node_names: str) -> None:
        """Create a barrier for each node."""
        self._barriers |= {name: NodeBarrier(self._node, name) for name in node_names}

    def await_barriers(self, *node_names: str) -> Iterator[WaitCondition]:
        """Wait, in order, until each node that has a barrier has processed its pending messages."""
        for name in node_names:
            if barrier := self._barriers.get(name):
                if not barrier.is_available():
                    yield WaitCondition(barrier.is_available, f"the {name} node")
                yield from self.await_response(barrier.send_request, f"the {name} node")
