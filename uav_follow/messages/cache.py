"""A cache of the latest message of each type, with its time of receipt."""

import math
from typing import Any, TypeVar

MessageT = TypeVar("MessageT")


class LatestMessageCache:
    """Stores one message for each type. Times are in seconds on the caller's clock."""

    def __init__(self) -> None:
        self._entries: dict[type, tuple[Any, float]] = {}

    def store_message(self, message: object, now_s: float) -> None:
        self._entries[type(message)] = message, now_s

    def get_latest(self, message_type: type[MessageT]) -> MessageT | None:
        """Return the latest message of `message_type`, whatever its age."""
        return self._entries[message_type][0] if message_type in self._entries else None

    def get_age_s(self, message_type: type, now_s: float) -> float:
        """Return the time since the latest message of `message_type`; infinite if none was received."""
        return now_s - self._entries[message_type][1] if message_type in self._entries else math.inf

    def get_fresh(self, message_type: type[MessageT], now_s: float, max_age_s: float) -> MessageT | None:
        """Return the latest message of `message_type` if it is at most `max_age_s` old."""
        return self.get_latest(message_type) if self.get_age_s(message_type, now_s) <= max_age_s else None
