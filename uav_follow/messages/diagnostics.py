"""The diagnostics and service replies that stages produce."""

import enum
from dataclasses import dataclass


class DiagnosticLevel(enum.IntEnum):
    """The values are those of diagnostic_msgs/DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2


@dataclass(frozen=True)
class Diagnostic:
    """A stage's one-line diagnostic. It applies until the next one; nodes log each change."""

    level: DiagnosticLevel
    text: str


@dataclass(frozen=True)
class Reply:
    """The response to an operator's request."""

    success: bool
    message: str
    # An outcome that programs may compare, for the services that define any.
    code: str = ""


@dataclass(frozen=True)
class PipelineLatency:
    """The latency from a frame's capture to the controller's step on it."""

    latency_s: float
