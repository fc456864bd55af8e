"""The score tables of an evaluation summary, independent of their output format."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from uav_follow.evaluation.summary import Summary


class MetricColumn(NamedTuple):
    heading: str
    format_spec: str
    description: str = ""
    # 1 if higher is better, -1 if lower is better, 0 if the column is not ranked.
    ranking_sign: int = 1

    def format_value(self, value: float | None) -> str:
        return "-" if value is None else format(value, self.format_spec)


COLUMNS = {
    "auc": MetricColumn(
        "AUC",
        ".3f",
        "Fraction of visible frames with IoU above a threshold, averaged over thresholds 0 to 1.",
    ),
    "precision": MetricColumn(
        "Precision", ".3f", "Fraction of visible frames with a center error of at most 20 px."
    ),
    "normalised_precision": MetricColumn(
        "Norm. prec.", ".3f", "Precision in units of the true box size, averaged over thresholds 0 to 0.5."
    ),
    "state_accuracy": MetricColumn(
        "State acc.", ".3f", "Mean IoU, where reporting no box for an absent target counts as 1."
    ),
    "wrong": MetricColumn(
        "Wrong", ".1%", "Fraction of frames with a reported box whose IoU is below 0.1.", -1
    ),
    "false_reacquisitions": MetricColumn(
        "False re-acq.", "d", "Number of wrong boxes that directly follow a frame with no box.", -1
    ),
    "reacquired": MetricColumn(
        "Re-acquired", "d", "Reappearances of the target after which it was re-acquired."
    ),
    "reacquire_s": MetricColumn("Latency s", ".2f", "Mean time from reappearance to re-acquisition.", 0),
    "median_ms": MetricColumn("Median ms", ".2f", "Median update time per frame, excluding decoding.", -1),
    "p99_ms": MetricColumn("p99 ms", ".2f", "99th percentile of the update time per frame.", -1),
    "ao": MetricColumn("AO", ".3f"),
    "sr_50": MetricColumn("SR 0.50", ".3f"),
    "sr_75": MetricColumn("SR 0.75", ".3f"),
    "normalised_precision_at_20": MetricColumn("Norm. prec. at 0.2", ".3f"),
}
OVERALL_KEYS = [key for key, column in COLUMNS.items() if column.description]
BREAKDOWN_KEYS = ["auc", "state_accuracy", "wrong"]


class TableRow(NamedTuple):
    """The metrics of every tracker on one part of the dataset."""

    group: str
    name: str
    # The number of sequences or frames.
    size: int
    # A metric that is undefined is None or missing.
    metrics_by_tracker: dict[str, Summary]

    @property
    def label(self) -> str:
        return f"{self.group}: {self.name} ({self.size})" if self.group else self.name


@dataclass(frozen=True)
class ScoreTable:
    # The stem of its files.
    name: str
    title: str
    # The heading of the row labels. Empty for the overall scores, which have one row.
    heading: str
    # What the rows' `size` counts: "sequence" or "frame".
    unit: str
    keys: list[str]
    rows: list[TableRow]
    notes: tuple[str, ...] = ()


_TOOLKIT_PREFIX = "toolkit_"
TABLE_NAMES = [
    prefix + name
    for prefix in ("", _TOOLKIT_PREFIX)
    for name in ("overall", "sequences", "sequence_attributes", "frame_attributes")
]
_PUBLISHED_SUFFIX = " (published)"


def build_tables(summary: Summary) -> dict[str, ScoreTable]:
    """Return the tables by name. If the dataset has a toolkit, each is followed by one under its rules."""
    count = len(summary["sequences"])
    sequence_rows = [
        TableRow("", name, next(iter(sequence["trackers"].values()))["frames"], sequence["trackers"])
        for name, sequence in summary["sequences"].items()
    ]
    tables = [ScoreTable("sequences", "Sequences", "Sequence", "frame", BREAKDOWN_KEYS, sequence_rows)]
    for unit in ("sequence", "frame"):
        name = f"{unit}_attributes"
        rows = [
            TableRow(row["group"], row["name"], row[f"{unit}s"], row["trackers"]) for row in summary[name]
        ]
        title = unit.capitalize()
        tables.append(ScoreTable(name, f"{title} attributes", f"{title}s with", unit, BREAKDOWN_KEYS, rows))
    layouts = ", ".join(summary["layouts"])
    title = f"{summary['dataset']} ({layouts}), mean of {format_count(count, 'sequence')}"
    overall_row = TableRow("", summary["dataset"], count, summary["trackers"])
    tables.append(ScoreTable("overall", title, "", "sequence", OVERALL_KEYS, [overall_row]))
    if summary["toolkit"]:
        tables = [each for table in tables for each in (table, _apply_toolkit_rules(table, summary))]
    return {table.name: table for table in tables}


def _apply_toolkit_rules(table: ScoreTable, summary: Summary) -> ScoreTable:
    rows = [
        row._replace(
            metrics_by_tracker={
                name: metrics["toolkit"] or {} for name, metrics in row.metrics_by_tracker.items()
            }
        )
        for row in table.rows
    ]
    notes, title = [], table.title if table.heading else "Scores"
    if not table.heading:
        notes.append(summary["toolkit"]["rules"])
        for score in summary["published"]:
            rows[0].metrics_by_tracker[score["tracker"] + _PUBLISHED_SUFFIX] = score["metrics"]
            notes.append(f"Published for the whole test split, and not measured here: {score['source']}.")
    return replace(
        table,
        name=_TOOLKIT_PREFIX + table.name,
        title=f"{title} under the {summary['toolkit']['name']} toolkit's rules",
        keys=list(next(iter(summary["trackers"].values()))["toolkit"]),
        rows=rows,
        notes=tuple(notes),
    )


def format_cell(metrics: Summary, key: str) -> str:
    if key == "reacquired":
        return f"{metrics[key]} of {metrics['returns']}"
    return COLUMNS[key].format_value(metrics.get(key))


def is_best(row: TableRow, tracker: str, key: str) -> bool:
    """Return whether `tracker` has the best value of `key` in `row`. False if all values are equal.

    Published scores are not ranked, because they may cover other sequences.
    """
    values = {
        name: COLUMNS[key].ranking_sign * metrics[key]
        for name, metrics in row.metrics_by_tracker.items()
        if metrics.get(key) is not None and not name.endswith(_PUBLISHED_SUFFIX)
    }
    return len(set(values.values())) > 1 and values.get(tracker) == max(values.values())


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized as needed."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
