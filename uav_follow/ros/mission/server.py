"""The FollowPerson server. It runs in the controller's node, so a goal cannot outlive its supervision."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.parameter import Parameter
from rclpy.task import Future
from unique_identifier_msgs.msg import UUID

from uav_follow.action import FollowPerson
from uav_follow.control.stage import OPERATOR_STOP
from uav_follow.errors import InputError, ParameterError
from uav_follow.messages import topic_names
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.mission import Engagement, ErrorCode, GoalResult, GoalRunner, Selection
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.base.operator_requests import call_service, create_select_request
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.detection_topics import TRACKS
from uav_follow.ros.mission.conversions import create_feedback, create_result, to_goal
from uav_follow.srv import SelectTarget

_PERIOD_S = 0.1
# A client's subscription may be discovered this long after its goal has arrived.
_DISCOVERY_S = 2.0
_STORED_FAILURE_COUNT = 100


class _ClientMonitor:
    """Detects the exit of a client that sends no heartbeat, by its subscription to the action's feedback.

    ROS does not tell which subscriber sent a goal, so every one that was present at its start is required.
    """

    def __init__(self, node: FollowNode) -> None:
        self._node = node
        self._topic_name = node.resolve_topic_name(f"{topic_names.FOLLOW_ACTION}/_action/feedback")
        self._started_s = time.monotonic()
        self._required_ids: set[tuple[int, ...]] = set()

    def is_client_present(self) -> bool:
        subscriptions = self._node.get_subscriptions_info_by_topic(self._topic_name)
        present_ids = {tuple(subscription.endpoint_gid) for subscription in subscriptions}
        if time.monotonic() - self._started_s < _DISCOVERY_S or not self._required_ids:
            self._required_ids |= present_ids
        return bool(present_ids) and self._required_ids <= present_ids


class _ShotOverride:
    """Sets a goal's live parameters, and afterwards restores those that nobody else has changed."""

    def __init__(self, node: FollowNode) -> None:
        self._node = node
        self._values: Mapping[str, object] = {}
        self._original_values: dict[str, object] = {}

    def replace_values(self, values: Mapping[str, object]) -> None:
        """Replace the previous goal's values, or raise ParameterError and change nothing."""
        current = {name: self._node.get_parameter(name).value for name in {*values, *self._values}}
        originals = current | {
            name: self._original_values[name]
            for name, value in self._values.items()
            if current[name] == value
        }
        parameters = [Parameter(name, value=value) for name, value in (originals | dict(values)).items()]
        if parameters and not (result := self._node.set_parameters_atomically(parameters)).successful:
            raise ParameterError(result.reason)
        self._values, self._original_values = values, originals


class _ActiveGoal:
    """A goal's handle, its runner, and the timer and subscriptions that exist only while it runs."""

    def __init__(
        self, node: FollowNode, handle: Any, runner: GoalRunner, on_timer: Callable[[], None]
    ) -> None:
        self.handle, self.runner = handle, runner
        self.result_future = Future(executor=node.executor)
        self.client_monitor = None if handle.request.sends_heartbeat else _ClientMonitor(node)
        self._node = node
        self._timer = node.create_steady_timer(_PERIOD_S, on_timer)
        self._tracks_subscription = None
        if isinstance(runner.goal.target, int):
            self._tracks_subscription = node.create_subscription(
                TRACKS.ros_type, TRACKS.name, self._handle_tracks, qos.LATEST_BEST_EFFORT
            )

    def _handle_tracks(self, tracks: Any) -> None:
        with contextlib.suppress(InputError):
            self.runner.handle_message(TRACKS.from_ros(tracks), self._node.get_time_s())

    def unsubscribe_tracks(self) -> None:
        """The subscription keeps the person detector running."""
        if self._tracks_subscription:
            self._node.destroy_subscription(self._tracks_subscription)
            self._tracks_subscription = None

    def finish(self, result: FollowPerson.Result) -> None:
        self.unsubscribe_tracks()
        self._node.destroy_timer(self._timer)
        self.result_future.set_result(result)
        assert self._node.executor
        self._node.executor.wake()


class FollowPersonServer:
    """Runs one goal at a time; a valid new goal preempts it.

    `engage` and `disengage` must route the controller's resulting status before they return.
    """

    def __init__(
        self,
        node: FollowNode,
        frame_id: str,
        engage: Callable[[], object],
        disengage: Callable[[Reason], object],
    ) -> None:
        self._node, self._frame_id = node, frame_id
        self._engage, self._disengage = engage, disengage
        self._status = FollowStatus(0.0, FollowState.DISENGAGED, (), engaged=False, ready=False)
        self._active: _ActiveGoal | None = None
        self._failures: deque[tuple[str, GoalResult]] = deque(maxlen=_STORED_FAILURE_COUNT)
        self._shot = _ShotOverride(node)
        self._select_client = node.create_client(SelectTarget, topic_names.SELECT_SERVICE)
        node.create_subscription(UUID, topic_names.CLIENT_HEARTBEAT, self._handle_heartbeat, qos.SENSOR_DATA)
        node.add_route(FollowStatus, self._handle_status)
        ActionServer(
            node,
            FollowPerson,
            topic_names.FOLLOW_ACTION,
            self._execute_goal,
            callback_group=ReentrantCallbackGroup(),
            cancel_callback=self._handle_cancel,
        )

    def handle_message(self, message: object) -> None:
        """Observe one of the controller's inputs, after the controller has handled it."""
        if self._active:
            self._active.runner.handle_message(message, self._node.get_time_s())

    def handle_operator_stop(self) -> None:
        """End a goal that has not engaged yet. The status shows no change for it."""
        if self._active:
            self._active.runner.finish(ErrorCode.DISENGAGED, OPERATOR_STOP.text, OPERATOR_STOP.code)
            self._end_goal(self._active)

    async def _execute_goal(self, handle: Any) -> FollowPerson.Result:
        if handle.is_cancel_requested:
            result = create_result(GoalResult(ErrorCode.NONE, ""), None, self._frame_id)
        else:
            result = await self._run_goal(handle)
        if handle.is_cancel_requested:
            handle.canceled()
        elif result.error_code == ErrorCode.NONE:
            handle.succeed()
        else:
            handle.abort()
        return result

    async def _run_goal(self, handle: Any) -> FollowPerson.Result:
        if self._active and self._active.runner.result:
            self._end_goal(self._active)
        failure = dict(self._failures).get(handle.request.previous_goal_id.replace("-", "").lower())
        if failure is None:
            try:
                return await self._start_goal(handle).result_future
            except InputError as error:
                # A rejected goal could not carry the cause, so it is accepted and aborted.
                failure = GoalResult(ErrorCode.INVALID_GOAL, str(error))
        self._record_result(handle, failure)
        return create_result(failure, None, self._frame_id)

    def _record_result(self, handle: Any, result: GoalResult) -> None:
        if result.code is not ErrorCode.NONE:
            self._failures.append((bytes(handle.goal_id.uuid).hex(), result))

    def _start_goal(self, handle: Any) -> _ActiveGoal:
        goal = to_goal(handle.request)
        self._shot.replace_values(goal.shot_values)
        previous, self._active = self._active, None
        if previous:
            previous.runner.finish(ErrorCode.PREEMPTED, "a new goal has replaced this one")
            self._send_result(previous)
        if goal.target is not None:
            self._stop_following("a new goal selects a target")
        runner = GoalRunner(goal, self._status, self._node.get_time_s())
        self._active = _ActiveGoal(self._node, handle, runner, self._handle_timer)
        return self._active

    def _handle_timer(self) -> None:
        if not (active := self._active):
            return
        runner, now_s = active.runner, self._node.get_time_s()
        if active.client_monitor and active.client_monitor.is_client_present():
            runner.handle_heartbeat(now_s)
        match runner.handle_timer(now_s):
            case Selection(box, stamp_s, is_point) if self._select_client.service_is_ready():
                active.unsubscribe_tracks()
                request = create_select_request(box, stamp_s, is_point=is_point)
                call_service(self._select_client, request, runner.handle_selection_reply)
            case Selection():
                runner.finish(ErrorCode.SELECTION_FAILED, f"{topic_names.SELECT_SERVICE} is unavailable")
            case Engagement():
                self._engage()
        if runner.result:
            self._end_goal(active)
        else:
            active.handle.publish_feedback(create_feedback(runner, self._frame_id))

    def _handle_status(self, status: FollowStatus) -> None:
        self._status = status
        self.handle_message(status)

    def _handle_heartbeat(self, goal_id: UUID) -> None:
        if self._active and bytes(goal_id.uuid) == bytes(self._active.handle.goal_id.uuid):
            self._active.runner.handle_heartbeat(self._node.get_time_s())

    def _handle_cancel(self, handle: Any) -> CancelResponse:
        if self._active and self._active.handle is handle:
            self._active.runner.finish(ErrorCode.NONE, "canceled")
            self._end_goal(self._active)
        return CancelResponse.ACCEPT

    def _end_goal(self, active: _ActiveGoal) -> None:
        assert active.runner.result
        self._active = None
        self._stop_following(active.runner.result.text or "goal completed")
        # The operator may have changed another parameter that conflicts with the original values.
        with contextlib.suppress(ParameterError):
            self._shot.replace_values({})
        self._send_result(active)

    def _stop_following(self, text: str) -> None:
        if self._status.engaged:
            self._disengage(Reason(ReasonCode.GOAL_ENDED, f"mission: {text}"))

    def _send_result(self, active: _ActiveGoal) -> None:
        assert active.runner.result
        self._record_result(active.handle, active.runner.result)
        active.finish(create_result(active.runner.result, active.runner, self._frame_id))
