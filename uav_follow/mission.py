"""The progress of one FollowPerson goal: select, wait, engage and follow. It has no I/O and no clock."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from uav_follow.control.state_machine import GRADES, Grade
from uav_follow.control.target_monitor import LastKnownPosition, LastKnownPositionCache
from uav_follow.geometry.box import Box
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.estimate import TargetEstimate, TargetFix
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import PersonTracks
from uav_follow.messages.reasons import Reason, ReasonCode

CLIENT_TIMEOUT_S = 3.0


class ErrorCode(enum.IntEnum):
    """As in FollowPerson.action."""

    NONE = 0
    INVALID_GOAL = 1
    SELECTION_FAILED = 2
    START_TIMEOUT = 3
    HOLD_TIMEOUT = 4
    DISENGAGED = 5
    PREEMPTED = 6
    CLIENT_LOST = 7


class GoalResult(NamedTuple):
    code: ErrorCode
    text: str
    # The controller's reason, if that is the cause.
    reason_code: ReasonCode | None = None


class Selection(NamedTuple):
    """A request to select a box, or the point at its corner. A stamp of 0 means the newest frame."""

    box: Box
    stamp_s: float
    is_point: bool = False


class Engagement:
    """A request to engage."""


@dataclass(frozen=True)
class Goal:
    # A selection, a track id, or None for the operator's selection.
    target: Selection | int | None = None
    # The controller's live parameters.
    shot_values: Mapping[str, object] = field(default_factory=dict)
    duration_s: float = math.inf
    start_timeout_s: float = 10.0
    hold_timeout_s: float = 30.0


class GoalRunner:
    """Decides the requests and the result of one goal. It engages at most once, and never confirms.

    The owner passes it the controller's status and inputs, and disengages when `result` is set.
    """

    def __init__(self, goal: Goal, status: FollowStatus, now_s: float) -> None:
        self.goal = goal
        self.status = status
        self.result: GoalResult | None = None
        self._started_s = self._heartbeat_s = self._now_s = now_s
        self._engaged_s: float | None = None
        self._holding_since_s = math.inf
        self._positions = LastKnownPositionCache()
        self._selection = goal.target if isinstance(goal.target, Selection) else None
        self._is_requested = self._is_accepted = goal.target is None
        # The estimates' selection id before the goal's request, and after it.
        self._old_selection_id: int | None = None
        self._own_selection_id: int | None = None
        self._handle_status(status)

    @property
    def is_selected(self) -> bool:
        """Whether the controller has the goal's target. The reply and the first estimate have no order."""
        return self.goal.target is None or (self._is_accepted and self._own_selection_id is not None)

    @property
    def followed_s(self) -> float:
        return 0.0 if self._engaged_s is None else max(self._now_s - self._engaged_s, 0.0)

    @property
    def state(self) -> str:
        if self._engaged_s is not None:
            return self.status.state.value
        return "waiting" if self.is_selected else "selecting"

    @property
    def reason(self) -> Reason:
        """The controller's main reason; before engaging, the one that rejects it."""
        reasons = self.status.reasons
        if self._engaged_s is None:
            # The status may start with the reason that ended an earlier engagement.
            reasons = tuple(reason for reason in reasons[::-1] if _is_readiness_reason(reason))
        return reasons[0] if reasons else Reason(ReasonCode.UNKNOWN, "no status yet")

    @property
    def last_position(self) -> LastKnownPosition | None:
        return self._positions.best_record

    def handle_message(self, message: object, now_s: float) -> None:
        self._now_s = now_s
        match message:
            case FollowStatus():
                self._handle_status(message)
            case TargetEstimate():
                self._handle_estimate(message)
            case TargetFix():
                self._positions.handle_message(message, now_s)
            case PersonTracks():
                for track in message.detections:
                    if track.track_id == self.goal.target:
                        self._selection = Selection(track.box, message.stamp_s)

    def handle_heartbeat(self, now_s: float) -> None:
        self._heartbeat_s = now_s

    def handle_selection_reply(self, reply: Reply) -> None:
        self._is_accepted = reply.success
        if not reply.success:
            self.finish(ErrorCode.SELECTION_FAILED, reply.message)

    def handle_timer(self, now_s: float) -> Selection | Engagement | None:
        """Check the timeouts, and return the request to send."""
        self._now_s, goal = now_s, self.goal
        # The clock may also have jumped backward.
        if abs(now_s - self._heartbeat_s) > CLIENT_TIMEOUT_S:
            self.finish(ErrorCode.CLIENT_LOST, f"no sign of the client for {CLIENT_TIMEOUT_S:g} s")
        elif now_s - self._holding_since_s > goal.hold_timeout_s:
            self._fail(ErrorCode.HOLD_TIMEOUT, f"holding for hold_timeout_s={goal.hold_timeout_s:g}")
        elif self.followed_s >= goal.duration_s:
            self.finish(ErrorCode.NONE, "")
        elif self._engaged_s is None and abs(now_s - self._started_s) > goal.start_timeout_s:
            self._fail_to_start()
        if self.result or self._engaged_s is not None:
            return None
        if self._selection and not self._is_requested and self._old_selection_id is not None:
            self._is_requested = True
            return self._selection
        return Engagement() if self.is_selected and self.status.ready and not self.status.engaged else None

    def finish(self, code: ErrorCode, text: str, reason_code: ReasonCode | None = None) -> None:
        """Set the result, unless there is one."""
        self.result = self.result or GoalResult(code, text, reason_code)

    def _fail(self, code: ErrorCode, context: str) -> None:
        self.finish(code, f"{context}: {self.reason.text}", self.reason.code)

    def _fail_to_start(self) -> None:
        context = f"start_timeout_s={self.goal.start_timeout_s:g} elapsed"
        if self.is_selected or self._old_selection_id is None:
            self._fail(ErrorCode.START_TIMEOUT, context)
        elif self._selection:
            self.finish(ErrorCode.SELECTION_FAILED, f"{context}: the tracker did not respond")
        else:
            self.finish(ErrorCode.SELECTION_FAILED, f"{context}: track {self.goal.target} is not on `tracks`")

    def _handle_status(self, status: FollowStatus) -> None:
        self.status = status
        if status.engaged and self.is_selected and self._engaged_s is None:
            self._engaged_s = self._now_s
        if self._engaged_s is not None and not status.engaged:
            self._fail(ErrorCode.DISENGAGED, "disengaged")
        is_holding = status.state is FollowState.HOLDING
        self._holding_since_s = min(self._holding_since_s, self._now_s) if is_holding else math.inf

    def _handle_estimate(self, estimate: TargetEstimate) -> None:
        if not self._is_requested:
            self._old_selection_id = estimate.selection
            return
        if self.goal.target is not None:
            if estimate.selection == self._old_selection_id:
                return
            if self._own_selection_id not in (None, estimate.selection):
                self.finish(ErrorCode.DISENGAGED, "the selection changed", ReasonCode.SELECTION_CHANGED)
                return
            self._own_selection_id = estimate.selection
        elif self._engaged_s is None:
            # The operator may still select someone else.
            return
        if not self.result:
            self._positions.handle_message(estimate, self._now_s)


def _is_readiness_reason(reason: Reason) -> bool:
    return reason.code is ReasonCode.READY or GRADES[reason.code] >= Grade.REJECT
