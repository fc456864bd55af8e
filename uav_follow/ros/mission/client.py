"""A blocking FollowPerson client for mission scripts. It has no thread, so a script that hangs stops too."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import rclpy
from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from unique_identifier_msgs.msg import UUID

from uav_follow.action import FollowPerson
from uav_follow.messages import topic_names
from uav_follow.messages.picture import Detection
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.detection_topics import TRACKS
from uav_follow.ros.conversions.primitives import to_time

_HEARTBEAT_PERIOD_S = 0.25
# The server sends feedback at 10 Hz.
_SERVER_TIMEOUT_S = 10.0


class MissionError(RuntimeError):
    """A goal has failed. `result` is its FollowPerson.Result."""

    def __init__(self, result: FollowPerson.Result) -> None:
        super().__init__(result.error_msg)
        self.result = result


class FollowGoal:
    """A goal that was sent. Iterate over it for its feedback, until it ends."""

    def __init__(self, client: "MissionClient") -> None:
        self.handle: Any = None
        self._client = client
        self._result_future: Any = None
        self._feedback: FollowPerson.Feedback | None = None
        self.is_result_reported = False

    @property
    def is_done(self) -> bool:
        return bool(self._result_future.done())

    def __iter__(self) -> Iterator[FollowPerson.Feedback]:
        """Yield the latest feedback. Raise MissionError if the goal fails."""
        while True:
            self._client.spin_until(lambda: self._feedback or self.is_done, "feedback from the controller")
            feedback, self._feedback = self._feedback, None
            if self.is_done:
                break
            yield feedback
        result = self._report_result()
        if self._result_future.result().status not in (
            GoalStatus.STATUS_SUCCEEDED,
            GoalStatus.STATUS_CANCELED,
        ):
            raise MissionError(result)

    def wait(self) -> FollowPerson.Result:
        """Block until the goal ends, and return its result. Raise MissionError if it fails."""
        for _ in self:
            pass
        return self._report_result()

    def cancel(self) -> FollowPerson.Result:
        """Stop following, and return the result, even if the goal had already failed."""
        if not self.is_done:
            self.handle.cancel_goal_async()
            self._client.spin_until(lambda: self.is_done, "the canceled goal's result")
        return self._report_result()

    def send(self, action_client: ActionClient, goal: FollowPerson.Goal) -> None:
        response = action_client.send_goal_async(goal, self._store_feedback)
        self._client.spin_until(response.done, "the controller's response")
        self.handle = response.result()
        self._result_future = self.handle.get_result_async()

    def _report_result(self) -> FollowPerson.Result:
        self.is_result_reported = True
        return self._result_future.result().result

    def _store_feedback(self, message: Any) -> None:
        self._feedback = message.feedback


class MissionClient:
    """Sends goals to one vehicle. It has its own ROS context; use it in a `with` block.

    Heartbeats are sent only while one of its methods runs, or while a goal is iterated over.
    """

    def __init__(self, namespace: str = "uav_follow", timeout_s: float = 30.0) -> None:
        """Wait up to `timeout_s` for the controller in `namespace`, or raise TimeoutError."""
        self._context = rclpy.Context()
        # Ctrl-C raises KeyboardInterrupt, and leaves the context usable for canceling the goal.
        rclpy.init(args=[], context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self._node = rclpy.create_node(f"mission_{os.getpid()}", namespace=namespace, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self._node)
        self._goal: FollowGoal | None = None
        self._action_client = ActionClient(self._node, FollowPerson, topic_names.FOLLOW_ACTION)
        self._heartbeats = self._node.create_publisher(UUID, topic_names.CLIENT_HEARTBEAT, qos.SENSOR_DATA)
        self._node.create_timer(_HEARTBEAT_PERIOD_S, self._send_heartbeat)
        self._tracks: Any = None
        self._tracks_subscription: Any = None
        try:
            self.spin_until(
                lambda: self._action_client.server_is_ready() and self._heartbeats.get_subscription_count(),
                f"the action {self._node.resolve_topic_name(topic_names.FOLLOW_ACTION)}",
                timeout_s,
            )
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "MissionClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel the running goal, and leave the graph."""
        try:
            if self._goal:
                self._goal.cancel()
        finally:
            self._goal = None
            self._executor.shutdown()
            self._action_client.destroy()
            self._node.destroy_node()
            rclpy.shutdown(context=self._context)

    def follow(
        self,
        shot: str = "",
        *,
        box: Sequence[float] | None = None,
        point: Sequence[float] | None = None,
        track_id: int | None = None,
        stamp_s: float = 0.0,
        **numbers: float,
    ) -> FollowGoal:
        """Send a goal, which replaces the running one, and return without waiting for it.

        Without a `box`, `point` or `track_id`, the selection is kept. `numbers` are further fields of
        FollowPerson.Goal. If the previous goal has failed unnoticed, this one fails with the same error.
        """
        if sum(target is not None for target in (box, point, track_id)) > 1:
            raise ValueError("pass only one of box, point and track_id")
        if unknown_names := numbers.keys() - FollowPerson.Goal.get_fields_and_field_types().keys():
            raise TypeError(f"FollowPerson's goal has no field {min(unknown_names)!r}")
        fields = {name: float(number) for name, number in numbers.items()}
        goal = FollowPerson.Goal(shot=shot, stamp=to_time(stamp_s), sends_heartbeat=True, **fields)
        if box is not None:
            goal.target, (goal.x, goal.y, goal.width, goal.height) = goal.TARGET_BOX, map(float, box)
        elif point is not None:
            goal.target, (goal.x, goal.y) = goal.TARGET_POINT, map(float, point)
        elif track_id is not None:
            goal.target, goal.track_id = goal.TARGET_TRACK, int(track_id)
        if self._goal and not self._goal.is_result_reported:
            goal.previous_goal_id = bytes(self._goal.handle.goal_id.uuid).hex()
        sent_goal = FollowGoal(self)
        sent_goal.send(self._action_client, goal)
        self._goal = sent_goal
        return sent_goal

    def get_tracks(self, timeout_s: float = 10.0) -> tuple[Detection, ...]:
        """Return the people in the next message on `tracks`. Detection keeps running, so their ids last."""
        self._tracks = None
        if self._tracks_subscription is None:
            self._tracks_subscription = self._node.create_subscription(
                TRACKS.ros_type, TRACKS.name, self._store_tracks, qos.LATEST_BEST_EFFORT
            )
        self.spin_until(lambda: self._tracks, "`tracks`, which need a person detector", timeout_s)
        return tuple(TRACKS.from_ros(self._tracks).detections)

    def sleep(self, duration_s: float) -> None:
        """Wait, and keep the running goal alive. Raise MissionError if it fails meanwhile."""
        end_s = time.monotonic() + duration_s
        for _ in self._goal or ():
            if time.monotonic() >= end_s:
                break
        self.spin_until(lambda: time.monotonic() >= end_s, "", math.inf)

    def spin_until(
        self, condition: Callable[[], object], description: str, timeout_s: float = _SERVER_TIMEOUT_S
    ) -> None:
        deadline_s = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"timed out after {timeout_s:g} s waiting for {description}")
            self._executor.spin_once(timeout_sec=0.05)

    def _store_tracks(self, tracks: Any) -> None:
        self._tracks = tracks

    def _send_heartbeat(self) -> None:
        if self._goal and not self._goal.is_done:
            self._heartbeats.publish(self._goal.handle.goal_id)
