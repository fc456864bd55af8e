"""One description for each thing that the operator did, from a bag's requests and plans."""

import math
from typing import Any

from uav_follow.control.parameters import LIVE_PARAMETERS
from uav_follow.flight_report.flight import Flight

_REQUEST_LABELS = {"engage": "Follow", "disengage": "Stop"}
# The console sends Stop on two connections, and repeats it until it is acknowledged.
_REPEATED_ACTIONS = ("disengage", "prepare")
# Repeated requests, and successive steps of one parameter, are one action if they are at most this far apart.
_MAX_REPEAT_GAP_S = 1.5


class OperatorLog:
    """Appends to a flight's `requests` and `parameter_changes`."""

    def __init__(self, flight: Flight) -> None:
        self._flight = flight
        self._request_s = self._change_s = -math.inf
        self._values: dict[str, Any] = {}
        # The values before the last change, of the parameters that it changed.
        self._earlier_values: dict[str, Any] = {}

    def add_request(self, time_s: float, request: Any) -> None:
        # The controller's own state gives the reason for an automatic disengagement.
        if getattr(request, "is_automatic", False):
            return
        outcome = request.message if request.success else f"rejected, {request.message}"
        text = f"{_REQUEST_LABELS.get(request.action, request.action.capitalize())}: {outcome}"
        is_recent, self._request_s = time_s - self._request_s <= _MAX_REPEAT_GAP_S, time_s
        if not (request.action in _REPEATED_ACTIONS and is_recent and self._flight.requests[-1][1] == text):
            self._flight.requests.append((time_s, text))

    def add_plan(self, time_s: float, plan: Any) -> None:
        previous, changes = self._values, self._flight.parameter_changes
        self._values = {name: getattr(plan, name) for name in LIVE_PARAMETERS if hasattr(plan, name)}
        earlier = {name: value for name, value in previous.items() if value != self._values[name]}
        if not earlier:
            return
        start_s = time_s
        if earlier.keys() == self._earlier_values.keys() and time_s - self._change_s <= _MAX_REPEAT_GAP_S:
            earlier, start_s = self._earlier_values, changes.pop()[0]
        self._earlier_values, self._change_s = earlier, time_s
        texts = (
            f"{name} from {format_value(value)} to {format_value(self._values[name])}"
            for name, value in earlier.items()
        )
        changes.append((start_s, ", ".join(texts)))


def format_value(value: object) -> str:
    """Return a parameter's value as it is written on the command line."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else str(value)
