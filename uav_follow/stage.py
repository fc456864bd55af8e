"""The interface between a processing stage and the ROS node or simulator that runs it."""

import math
from collections.abc import Sequence
from typing import ClassVar, Protocol, TypeVar

InputT_contra = TypeVar("InputT_contra", contravariant=True)
OutputT_co = TypeVar("OutputT_co", covariant=True)


class Stage(Protocol[InputT_contra, OutputT_co]):
    """A processing step that imports no ROS, reads no clock, and resets when `now_s` jumps backward.

    The type arguments are unions of the dataclasses in `uav_follow.messages`. `INPUTS` and `OUTPUTS` hold
    the members of those unions (`typing.get_args`), so that routes can be checked at startup.
    """

    INPUTS: ClassVar[tuple[type, ...]]
    OUTPUTS: ClassVar[tuple[type, ...]]

    @property
    def timer_period_s(self) -> float:
        """The interval between calls to `handle_timer`."""

    def handle_message(self, message: InputT_contra, now_s: float) -> Sequence[OutputT_co]:
        """Process one input message, and return the messages to publish."""

    def handle_timer(self, now_s: float) -> Sequence[OutputT_co]:
        """Advance to `now_s`, and return the messages to publish."""


class ClockMonitor:
    """Detects a backward jump of a stage's clock, such as the restart of a bag."""

    def __init__(self) -> None:
        self.now_s = -math.inf

    def detect_backward_jump(self, now_s: float) -> bool:
        """Store `now_s`, and return whether it is earlier than the previous value."""
        previous_s, self.now_s = self.now_s, now_s
        return now_s < previous_s
