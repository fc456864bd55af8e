"""Report the controller's status on follow/status, on /diagnostics and to the ground station."""

import math
import textwrap
from dataclasses import replace

from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.vehicle import StatusText

StatusReport = StatusText | FollowStatus | Diagnostic

# MAVROS truncates a status text to this many characters.
STATUS_TEXT_LENGTH = 49
_MAV_SEVERITY_ERROR, _MAV_SEVERITY_WARNING, _MAV_SEVERITY_INFO = 3, 4, 6
_SEVERITIES = {
    DiagnosticLevel.OK: _MAV_SEVERITY_INFO,
    DiagnosticLevel.WARN: _MAV_SEVERITY_WARNING,
    DiagnosticLevel.ERROR: _MAV_SEVERITY_ERROR,
}
_STATUS_PERIOD_S = 1.0
# The published status is replaced once its state, or else its reasons, have not applied for this long.
_HOLD_DEBOUNCE_S = 0.25
_DEBOUNCE_S = 1.0
# Ground stations read texts aloud over a slow link, so a warning must persist, and is not soon repeated.
_WARNING_PERSISTENCE_S = 0.5
_WARNING_REPEAT_PERIOD_S = 10.0


class StatusReporter:
    """Debounces the status, and rate-limits the texts for the ground station."""

    def __init__(self) -> None:
        self._pending_texts: list[StatusText] = []
        self.reset_times()

    def reset_times(self) -> None:
        self._published: tuple[FollowStatus, DiagnosticLevel] | None = None
        self._published_s = self._state_valid_s = self._reasons_valid_s = -math.inf
        self._warning: str | None = None
        self._warning_since_s = math.inf
        self._text_times_s: dict[str, float] = {}

    def queue_text(self, level: DiagnosticLevel, text: str) -> None:
        """Queue a text for the ground station."""
        lines = textwrap.wrap(f"Follow: {text}".encode("ascii", "replace").decode(), STATUS_TEXT_LENGTH)
        self._pending_texts += [StatusText(_SEVERITIES[level], line) for line in lines]

    def report_rejection(self, text: str, now_s: float) -> None:
        self._queue_unless_recent(f"rejected: {text}", now_s, _STATUS_PERIOD_S)
        self.skip_debounce()

    def skip_debounce(self) -> None:
        """Publish the next status at once."""
        self._state_valid_s = self._reasons_valid_s = -math.inf

    def update_warning(self, warning: str | None, now_s: float) -> None:
        """Store this step's warning, or None. Each episode of a warning is reported once."""
        if warning != self._warning:
            self._warning, self._warning_since_s = warning, now_s
        is_persistent = now_s - self._warning_since_s >= _WARNING_PERSISTENCE_S
        if warning and is_persistent and self._queue_unless_recent(warning, now_s, _WARNING_REPEAT_PERIOD_S):
            self._warning_since_s = math.inf

    def create_reports(self, status: FollowStatus, level: DiagnosticLevel) -> list[StatusReport]:
        """Return the queued texts, and the debounced status if it has changed or its period has elapsed."""
        reports: list[StatusReport] = [*self._pending_texts]
        self._pending_texts, now_s = [], status.stamp_s
        if self._published is None or self._has_changed(self._published[0], status):
            self._published = status, level
            self._state_valid_s = self._reasons_valid_s = now_s
        elif now_s - self._published_s < _STATUS_PERIOD_S:
            return reports
        self._published_s = now_s
        status, level = self._published
        return [
            *reports,
            replace(status, stamp_s=now_s),
            Diagnostic(level, f"{status.state}: {status.reason}"),
        ]

    def _has_changed(self, published: FollowStatus, status: FollowStatus) -> bool:
        now_s = status.stamp_s
        flags = [
            (compared.engaged, compared.ready, compared.needs_confirmation)
            for compared in (published, status)
        ]
        states = published.state, status.state
        if flags[0] != flags[1] or states == (FollowState.HOVERING, FollowState.MOVING):
            return True
        if status.state is not published.state:
            debounce_s = _HOLD_DEBOUNCE_S if FollowState.HOLDING in states else _DEBOUNCE_S
            return now_s - self._state_valid_s >= debounce_s
        self._state_valid_s = now_s
        if status.reasons != published.reasons:
            return now_s - self._reasons_valid_s >= _DEBOUNCE_S
        self._reasons_valid_s = now_s
        return False

    def _queue_unless_recent(self, text: str, now_s: float, period_s: float) -> bool:
        if now_s - self._text_times_s.get(text, -math.inf) < period_s:
            return False
        self._text_times_s = {
            old_text: sent_s
            for old_text, sent_s in self._text_times_s.items()
            if now_s - sent_s < _WARNING_REPEAT_PERIOD_S
        }
        self._text_times_s[text] = now_s
        self.queue_text(DiagnosticLevel.WARN, text)
        return True
