"""The HTML evaluation report: one self-contained page, and a directory of failure strips."""

from importlib import resources
from pathlib import Path

from uav_follow.evaluation.failures import MIN_FAILURE_S
from uav_follow.evaluation.summary import Summary
from uav_follow.evaluation.tables import COLUMNS, build_tables, format_cell, format_count, is_best
from uav_follow.evaluation.templates import load_template
from uav_follow.sources.file_io import write_text

# The color-blind-safe Okabe-Ito palette. Further trackers reuse it with dashed lines.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASHES = ("none", "7 4", "2 3")


class ReportWriter:
    """Writes the page. Construct it before the trackers run, so that a missing Jinja2 fails early."""

    def __init__(self, directory: Path) -> None:
        self._template = load_template("evaluation/report.html.j2")
        self.page_path = directory / "index.html"

    def write(self, summary: Summary) -> None:
        names = sorted(summary["trackers"], key=lambda name: -summary["trackers"][name]["auc"])
        # Assigned in command-line order, so that a tracker keeps its color across datasets.
        styles = {
            name: (_COLORS[index % len(_COLORS)], _DASHES[index // len(_COLORS) % len(_DASHES)])
            for index, name in enumerate(summary["trackers"])
        }
        page = self._template.render(
            summary,
            names=names,
            styles=styles,
            style_sheet=resources.files("uav_follow.evaluation").joinpath("report.css").read_text("utf-8"),
            columns=COLUMNS,
            tables=build_tables(summary),
            min_failure_s=MIN_FAILURE_S,
            format_cell=format_cell,
            format_count=format_count,
            is_best=is_best,
        )
        write_text(self.page_path, page)
