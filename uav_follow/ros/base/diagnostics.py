"""A node's report on /diagnostics and in the log: its status, and its timed-out or malformed inputs."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from rclpy.qos import QoSCompatibility, qos_check_compatible

from uav_follow.errors import InputError
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.primitives import create_header

# No input times out during this period: nodes start in any order, and discovery takes seconds.
STARTUP_GRACE_S = 5.0
# The diagnostic value of an input that has no messages and no publisher. Other inputs report their count.
NO_PUBLISHER = "no publisher"
_ERROR_HOLD_S = 2.0
_REPEAT_WINDOW_S = 10.0
_DEBOUNCE_S = 2.0
# A replay whose clock lags by this much between two reports is not playing.
_CLOCK_STALL_S = 0.4


@dataclass
class TopicMonitor:
    """Counts the messages of one input topic, and detects timeouts and malformed messages.

    It uses the steady clock, because a simulated clock that never starts is one cause of a timeout.
    """

    topic_name: str
    timeout_s: float | None
    is_required: Callable[[], bool]
    message_count: int = 0
    _received_s: float = field(default_factory=lambda: time.monotonic() + STARTUP_GRACE_S)
    _error: str | None = None
    _error_s: float = 0.0

    def wrap_callback(self, callback: Callable[[Any], object]) -> Callable[[Any], None]:
        """Return a callback that also counts the message, and records an `InputError` instead of raising."""

        def handle_message(message: Any) -> None:
            self.message_count += 1
            self._received_s = time.monotonic()
            try:
                callback(message)
            except InputError as error:
                self._error, self._error_s = f"bad message on {self.topic_name}: {error}", time.monotonic()

        return handle_message

    def defer_timeout_unless_required(self) -> None:
        if not self.is_required():
            self._received_s = time.monotonic() + STARTUP_GRACE_S

    def extend_timeout(self, duration_s: float) -> None:
        """Postpone the timeout. Before the first message, restart the startup grace period."""
        limit_s = time.monotonic() + STARTUP_GRACE_S
        is_starting = duration_s > _CLOCK_STALL_S and not self.message_count
        self._received_s = limit_s if is_starting else min(self._received_s + duration_s, limit_s)

    @property
    def recent_error(self) -> str | None:
        return self._error if time.monotonic() - self._error_s < _ERROR_HOLD_S else None

    @property
    def is_timed_out(self) -> bool:
        if self.timeout_s is None:
            return False
        return time.monotonic() - self._received_s > (self.timeout_s if self.message_count else 0.0)


class LogDebouncer:
    """Passes a new status immediately, and a recently seen one only after it has lasted `_DEBOUNCE_S`."""

    def __init__(self, status: Diagnostic) -> None:
        self._current = self._last_logged = status
        self._changed_s = time.monotonic()
        self._last_seen_s: dict[Diagnostic, float] = {}

    def accept_status(self, status: Diagnostic) -> bool:
        """Record `status`, and return whether to log it."""
        now_s = time.monotonic()
        if status != self._current:
            self._current, self._changed_s = status, now_s
        self._last_seen_s = {
            seen: seen_s for seen, seen_s in self._last_seen_s.items() if now_s - seen_s < _REPEAT_WINDOW_S
        }
        is_recent = status in self._last_seen_s
        self._last_seen_s[status] = now_s
        if status == self._last_logged or (is_recent and now_s - self._changed_s < _DEBOUNCE_S):
            return False
        self._last_logged = status
        return True


class DiagnosticReporter:
    """Combines a node's status, warnings and topic monitors into one DiagnosticStatus."""

    def __init__(self, node: Node, log: Callable[[DiagnosticLevel, str], None]) -> None:
        self.monitors: list[TopicMonitor] = []
        self._node, self._log = node, log
        self._status = Diagnostic(DiagnosticLevel.OK, "running")
        self._debouncer = LogDebouncer(self._status)
        self._pending_warnings: set[str] = set()
        self._logged_warnings: list[str] = []
        self._is_replay = False
        self._report_times_s = time.monotonic(), 0.0
        self._publisher = node.create_publisher(DiagnosticArray, topic_names.DIAGNOSTICS, qos.DEFAULT)

    def set_status(self, status: Diagnostic) -> None:
        self._status = status
        if self._debouncer.accept_status(status):
            self._log(status.level, status.text)

    def report_warning(self, text: str) -> None:
        """Add a warning to the next report. One that repeats in consecutive reports is logged once."""
        self._pending_warnings.add(text)

    def publish_report(self, now_s: float) -> None:
        self.set_status(self._status)
        warnings = self._collect_warnings(now_s)
        for warning in warnings:
            if warning not in self._logged_warnings:
                self._log(DiagnosticLevel.WARN, warning)
        self._logged_warnings = warnings
        status = DiagnosticStatus(
            level=bytes([max(self._status.level, DiagnosticLevel.WARN if warnings else DiagnosticLevel.OK)]),
            name=self._node.get_fully_qualified_name(),
            message="; ".join([*warnings, self._status.text]),
            hardware_id=self._node.get_namespace(),
            values=[self._to_key_value(monitor) for monitor in self.monitors],
        )
        self._publisher.publish(DiagnosticArray(header=create_header(now_s), status=[status]))

    def _measure_replay_lag_s(self, now_s: float) -> float:
        """Return by how much a paused or slow replay's clock has fallen behind since the last report."""
        (steady_s, clock_s), self._report_times_s = self._report_times_s, (time.monotonic(), now_s)
        status_name = self._node.resolve_topic_name(topic_names.PLAYBACK_STATUS)
        self._is_replay = self._is_replay or self._node.count_publishers(status_name) > 0
        return max(time.monotonic() - steady_s - max(now_s - clock_s, 0.0), 0.0) if self._is_replay else 0.0

    def _collect_warnings(self, now_s: float) -> list[str]:
        lag_s = self._measure_replay_lag_s(now_s)
        for monitor in self.monitors:
            monitor.extend_timeout(lag_s)
            monitor.defer_timeout_unless_required()
        warnings = sorted(self._pending_warnings)
        self._pending_warnings.clear()
        warnings += [error for monitor in self.monitors if (error := monitor.recent_error)]
        timed_out_names = [monitor.topic_name for monitor in self.monitors if monitor.is_timed_out]
        if timed_out_names and now_s == 0:
            # Simulated time has not started, which explains every other timeout. A replay starts it itself.
            timed_out_names = [] if self._is_replay else [topic_names.CLOCK]
        return warnings + [f"{name} timed out: {self._diagnose_timeout(name)}" for name in timed_out_names]

    def _to_key_value(self, monitor: TopicMonitor) -> KeyValue:
        has_publisher = monitor.message_count or self._node.count_publishers(monitor.topic_name)
        return KeyValue(
            key=monitor.topic_name, value=str(monitor.message_count) if has_publisher else NO_PUBLISHER
        )

    def _diagnose_timeout(self, topic_name: str) -> str:
        publishers = self._node.get_publishers_info_by_topic(topic_name)
        subscriptions = [entry for entry in self._node.subscriptions if entry.topic_name == topic_name]
        for publisher, subscription in itertools.product(publishers, subscriptions):
            compatibility, reason = qos_check_compatible(publisher.qos_profile, subscription.qos_profile)
            if compatibility == QoSCompatibility.ERROR:
                return f"its publisher's QoS is incompatible ({reason.strip(' ;')})"
        return "its publisher sends no messages" if publishers else "it has no publisher"
