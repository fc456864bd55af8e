"""The messages about a replay's playback."""

import enum
from dataclasses import dataclass

from uav_follow.messages.picture import Frame


class PlaybackState(str, enum.Enum):
    PLAYING = "playing"
    PAUSED = "paused"
    ENDED = "ended"


@dataclass(frozen=True)
class PlaybackStatus:
    """As in PlaybackStatus.msg."""

    state: PlaybackState
    position_s: float
    duration_s: float


class PausedFrame(Frame):
    """The frame at which a replay has stopped. The nodes have already processed it."""
