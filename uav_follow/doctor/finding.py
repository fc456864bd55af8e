"""The outcome of one check."""

from dataclasses import dataclass

from uav_follow.messages.diagnostics import DiagnosticLevel

_LABELS = {DiagnosticLevel.OK: "ok", DiagnosticLevel.WARN: "warn", DiagnosticLevel.ERROR: "FAIL"}


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report, with an optional fix."""

    level: DiagnosticLevel
    subject: str
    text: str
    fix: str = ""

    def __str__(self) -> str:
        line = f"{_LABELS[self.level]:6}{self.subject:15}{self.text}"
        return f"{line}\n{'fix: ':>26}{self.fix}" if self.fix else line


def create_pass(subject: str, text: str) -> Finding:
    return Finding(DiagnosticLevel.OK, subject, text)


def create_warning(subject: str, text: str, fix: str) -> Finding:
    return Finding(DiagnosticLevel.WARN, subject, text, fix)


def create_failure(subject: str, text: str, fix: str) -> Finding:
    return Finding(DiagnosticLevel.ERROR, subject, text, fix)
