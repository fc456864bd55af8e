"""The controller's state machine: events in, state and reason out, with no I/O and no clock.

An event is a `Reason`, and `GRADES` defines its effect. The most severe active event always wins.
"""

import enum
from collections.abc import Iterable

from uav_follow.messages.reasons import Reason, ReasonCode


class State(enum.Enum):
    """The internal state, from which the published FollowState is derived."""

    # No setpoint is sent, so the autopilot cannot be made to re-enter the external control mode.
    RELEASED = enum.auto()
    # Disengaged. PX4 receives the stream that OFFBOARD requires.
    STANDBY = enum.auto()
    FOLLOWING = enum.auto()
    # Engaged, with the reference decelerating to rest.
    HOLDING = enum.auto()
    # Engaged, with zero velocity commanded until the vehicle is measured at rest.
    BRAKING = enum.auto()


class Grade(enum.IntEnum):
    """The effect of an event. Each grade from REJECT upwards also rejects a request to engage."""

    WARN = enum.auto()
    REJECT = enum.auto()
    # Hold while the event is active.
    HOLD = enum.auto()
    # Hold until the operator engages again.
    CONFIRM = enum.auto()
    BRAKE = enum.auto()
    DISENGAGE = enum.auto()
    RELEASE = enum.auto()


_CODES_BY_GRADE = {
    Grade.RELEASE: (
        ReasonCode.FAILSAFE,
        ReasonCode.MODE_CHANGED,
        ReasonCode.PILOT_TAKEOVER,
        ReasonCode.LINK_LOST,
        ReasonCode.STREAM_INTERRUPTED,
        ReasonCode.CLOCK_JUMP,
        ReasonCode.CONFLICTING_PUBLISHER,
        ReasonCode.SHUTDOWN,
    ),
    Grade.DISENGAGE: (
        ReasonCode.OPERATOR_STOP,
        ReasonCode.SELECTION_CHANGED,
        ReasonCode.CONSOLE_TIMEOUT,
        ReasonCode.GOAL_ENDED,
        ReasonCode.STICK_MOVED,
        ReasonCode.MODE_SWITCH_MOVED,
        ReasonCode.WRONG_MODE,
        ReasonCode.DISARMED,
        ReasonCode.NOT_AIRBORNE,
        ReasonCode.BATTERY_LOW,
        ReasonCode.POSE_LOST,
        ReasonCode.SETPOINTS_IGNORED,
    ),
    Grade.BRAKE: (
        ReasonCode.POSE_STALE,
        ReasonCode.VELOCITY_STALE,
        ReasonCode.ATTITUDE_STALE,
        ReasonCode.LINK_LATENCY,
        ReasonCode.CONTROLLER_LATE,
        ReasonCode.BLIND_AT_SPEED,
    ),
    Grade.CONFIRM: (
        ReasonCode.DISTRACTOR_NEAR,
        ReasonCode.LONG_ABSENCE,
        ReasonCode.PREDICTION_MISMATCH,
        ReasonCode.GIMBAL_TAKEN,
    ),
    Grade.HOLD: (
        ReasonCode.ESTIMATOR_RESET,
        ReasonCode.ESTIMATE_STALE,
        ReasonCode.NO_CALIBRATION,
        ReasonCode.MOUNT_UNSTATED,
        ReasonCode.GIMBAL_FAILED,
        ReasonCode.CAMERA_POSE_UNKNOWN,
        ReasonCode.GROUND_UNKNOWN,
        ReasonCode.TARGET_UNLOCATABLE,
        ReasonCode.NO_SELECTION,
        ReasonCode.TARGET_AMBIGUOUS,
        ReasonCode.TARGET_LOST,
        ReasonCode.OCCLUSION_TIMEOUT,
        ReasonCode.UNKNOWN,
    ),
    Grade.REJECT: (
        ReasonCode.LOW_CONFIDENCE,
        ReasonCode.NO_HOME,
        ReasonCode.OUTSIDE_GEOFENCE,
        ReasonCode.ABOVE_CEILING,
        ReasonCode.BELOW_FLOOR,
        ReasonCode.OFF_ELEVATION_MODEL,
        ReasonCode.RANGEFINDER_FAILED,
        ReasonCode.STREAM_OFF,
    ),
}
GRADES = dict.fromkeys(ReasonCode, Grade.WARN) | {
    code: grade for grade, codes in _CODES_BY_GRADE.items() for code in codes
}
# A dry run commands nothing, so the pilot keeps flying, and it shows the climb or stop that a limit causes.
DRY_RUN_IGNORED_CODES = frozenset(
    (
        ReasonCode.FAILSAFE,
        ReasonCode.MODE_CHANGED,
        ReasonCode.PILOT_TAKEOVER,
        ReasonCode.STREAM_INTERRUPTED,
        ReasonCode.STREAM_OFF,
        ReasonCode.STICK_MOVED,
        ReasonCode.MODE_SWITCH_MOVED,
        ReasonCode.WRONG_MODE,
        ReasonCode.SETPOINTS_IGNORED,
        ReasonCode.VELOCITY_STALE,
        ReasonCode.OUTSIDE_GEOFENCE,
        ReasonCode.ABOVE_CEILING,
        ReasonCode.BELOW_FLOOR,
        ReasonCode.OFF_ELEVATION_MODEL,
        ReasonCode.RANGEFINDER_FAILED,
        ReasonCode.RC_UNAVAILABLE,
        ReasonCode.BATTERY_UNKNOWN,
        ReasonCode.LATENCY_UNKNOWN,
    )
)
_BRAKING = Reason(ReasonCode.BRAKING, "braking after a pose or image timeout")


def find_most_severe(events: Iterable[Reason], min_grade: Grade) -> Reason | None:
    """Return the first event of the highest grade, if that grade is at least `min_grade`."""
    event = max(events, key=lambda event: GRADES[event.code], default=None)
    return event if event and GRADES[event.code] >= min_grade else None


def find_rejection(events: Iterable[Reason]) -> Reason | None:
    """Return the first event that rejects a request to engage. Causes precede their consequences."""
    # That request is what takes the gimbal back.
    rejections = (event for event in events if event.code is not ReasonCode.GIMBAL_TAKEN)
    return next((event for event in rejections if GRADES[event.code] >= Grade.REJECT), None)


class StateMachine:
    """Starts in RELEASED, because a restarted controller cannot know whether a failsafe is active."""

    def __init__(self) -> None:
        self.state = State.RELEASED
        # Why the last engagement ended; None before the first and while engaged.
        self.end_reason: Reason | None = None
        # Why the state is HOLDING or BRAKING.
        self.hold_reason: Reason | None = None
        # The latched CONFIRM event.
        self.confirmation_reason: Reason | None = None

    @property
    def is_engaged(self) -> bool:
        return self.state not in (State.RELEASED, State.STANDBY)

    def update_state(self, events: list[Reason], *, is_at_rest: bool, is_disarmed: bool) -> None:
        """Apply the active events. No transition here leads into an engaged state."""
        event = find_most_severe(events, Grade.HOLD)
        grade = GRADES[event.code] if event else Grade.WARN
        is_reselected = any(active.code is ReasonCode.SELECTION_CHANGED for active in events)
        if is_reselected and self.end_reason and self.end_reason.code is ReasonCode.OPERATOR_STOP:
            self.end_reason = None
        if self.is_engaged and grade >= Grade.DISENGAGE:
            self.state, self.end_reason = State.STANDBY, event
            self.hold_reason = self.confirmation_reason = None
        if grade is Grade.RELEASE:
            self.state = State.RELEASED
        elif self.is_engaged:
            self._update_hold(events, event, is_at_rest)
        elif is_disarmed:
            self.state = State.STANDBY

    def prepare(self, events: list[Reason]) -> Reason | None:
        """Leave RELEASED at the operator's request, or return the event that rejects it."""
        rejection = find_most_severe(events, Grade.RELEASE)
        if rejection is None and self.state is State.RELEASED:
            self.state = State.STANDBY
        return rejection

    def engage(self, events: list[Reason]) -> Reason | None:
        """Engage or confirm at the operator's request, or return the event that rejects it."""
        rejection = find_rejection(events)
        if rejection is None:
            self.state = State.BRAKING if self.state is State.BRAKING else State.FOLLOWING
            self.end_reason = self.confirmation_reason = None
        return rejection

    def _update_hold(self, events: list[Reason], most_severe: Reason | None, is_at_rest: bool) -> None:
        # One request confirms all of them, so a gimbal takeover must not hide an uncertain identity.
        self.confirmation_reason = min(
            (
                event
                for event in (self.confirmation_reason, *events)
                if event and GRADES[event.code] is Grade.CONFIRM
            ),
            key=lambda event: event.code is ReasonCode.GIMBAL_TAKEN,
            default=None,
        )
        if most_severe and GRADES[most_severe.code] is Grade.BRAKE:
            self.state, self.hold_reason = State.BRAKING, most_severe
            return
        self.hold_reason = self.confirmation_reason or most_severe
        if self.state is State.BRAKING and not is_at_rest:
            self.hold_reason = self.hold_reason or _BRAKING
        else:
            self.state = State.HOLDING if self.hold_reason else State.FOLLOWING
