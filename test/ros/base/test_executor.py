"""The direct executor keeps the behavior of rclpy's that the nodes rely on."""

import pytest
import rclpy
from std_msgs.msg import Int32
from std_srvs.srv import Trigger
from support.waiting import wait_until

from uav_follow.ros.base.executor import DirectExecutor
from uav_follow.ros.base.rclpy_workarounds import ThrottledCallbackGroup


@pytest.fixture
def node(ros):
    node = rclpy.create_node("executor_test")
    executor = DirectExecutor(node)
    # This bounds every wait.
    node.create_timer(0.005, lambda: None)
    yield node
    executor.shutdown()
    node.destroy_node()


def spin_until(node, condition):
    wait_until(condition, 20, lambda _: node.executor.run_ready_callbacks(), 0, "the callbacks")


def spin_briefly(node):
    for _ in range(10):
        node.executor.run_ready_callbacks()


def connect(node, name, callback, depth=10, **options):
    subscription = node.create_subscription(
        Int32, name, lambda message: callback(message.data), depth, **options
    )
    publisher = node.create_publisher(Int32, name, 10)
    spin_until(node, publisher.get_subscription_count)
    return subscription, lambda value: publisher.publish(Int32(data=value))


def test_request_is_served_after_an_earlier_message_and_its_future_calls_back(node):
    events = []
    _, publish = connect(node, "numbers", events.append)
    node.create_service(Trigger, "barrier", lambda _, response: events.append("request") or response)
    client = node.create_client(Trigger, "barrier")
    spin_until(node, client.service_is_ready)
    spin_briefly(node)
    publish(1)
    client.call_async(Trigger.Request()).add_done_callback(lambda _: events.append("response"))
    spin_until(node, lambda: len(events) == 3)
    assert events == [1, "request", "response"]


def test_entity_destroyed_by_an_earlier_callback_of_the_same_wake_up_is_skipped(node):
    received, subscriptions = [], []

    def destroy_all(value):
        received.append(value)
        while subscriptions:
            node.destroy_subscription(subscriptions.pop())

    subscriptions[:], publishers = zip(*(connect(node, name, destroy_all) for name in "ab"), strict=True)
    spin_briefly(node)
    for publish in publishers:
        publish(1)
    spin_until(node, lambda: received)
    spin_briefly(node)
    assert received == [1]


def test_guard_condition_runs_once_and_a_canceled_timer_never(node):
    events = []
    guard = node.create_guard_condition(lambda: events.append("guard"))
    node.create_timer(0.001, lambda: events.append("timer")).cancel()
    spin_briefly(node)
    guard.trigger()
    spin_briefly(node)
    assert events == ["guard"]


def test_throttled_subscription_gets_the_latest_message_once_per_period(node):
    received, group = [], ThrottledCallbackGroup()
    _, publish = connect(node, "numbers", received.append, depth=1, callback_group=group)
    spin_briefly(node)
    publish(1)
    spin_until(node, lambda: received)
    for value in (2, 3):
        publish(value)
        spin_briefly(node)
    assert received == [1]
    group.start_period()
    spin_until(node, lambda: len(received) == 2)
    assert received == [1, 3]


def test_exception_in_a_service_callback_propagates(node):
    node.create_service(Trigger, "failing", lambda request, response: 1 / 0)
    client = node.create_client(Trigger, "failing")
    spin_until(node, client.service_is_ready)
    client.call_async(Trigger.Request())
    with pytest.raises(ZeroDivisionError):
        spin_until(node, lambda: False)
