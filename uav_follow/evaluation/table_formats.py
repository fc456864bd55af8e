"""Score tables as terminal text, CSV and LaTeX."""

import csv
import io
from pathlib import Path

from uav_follow.evaluation.summary import Summary, format_table
from uav_follow.evaluation.tables import (
    COLUMNS,
    TABLE_NAMES,
    ScoreTable,
    TableRow,
    build_tables,
    format_cell,
    is_best,
)
from uav_follow.sources.file_io import escape_spreadsheet_text, write_text

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Braces keep the preceding \\ from reading a row's first character as its argument.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)


def format_summary(summary: Summary, *, with_breakdowns: bool) -> str:
    """Return the tables as text, with the overall metrics last so that they stay on screen."""
    return "\n\n".join(
        _format_text(table)
        for table in build_tables(summary).values()
        if with_breakdowns or not table.heading or table.name == "sequences"
    )


def _format_text(table: ScoreTable) -> str:
    lines = [[table.heading, "Tracker", *(COLUMNS[key].heading for key in table.keys)]] + [
        ["" if index else row.label, name, *(format_cell(metrics, key) for key in table.keys)]
        for row in table.rows
        for index, (name, metrics) in enumerate(row.metrics_by_tracker.items())
    ]
    text = format_table(lines, 2) if table.heading else format_table([line[1:] for line in lines])
    return "\n".join([table.title, text, *table.notes])


def list_table_files(directory: Path) -> list[Path]:
    """Return every file that `write_table_files` may replace."""
    return [directory / f"{name}{suffix}" for name in TABLE_NAMES for suffix in _FORMATTERS]


def write_table_files(summary: Summary, directory: Path) -> None:
    tables = build_tables(summary)
    for file in list_table_files(directory):
        if file.stem in tables:
            write_text(file, _FORMATTERS[file.suffix](tables[file.stem]))
        else:
            # An earlier run's table would be taken for one of this run.
            file.unlink(missing_ok=True)


def _format_csv(table: ScoreTable) -> str:
    """Return one line per row and tracker, with unrounded values under their JSON keys."""
    keys = [each for key in table.keys for each in ((key, "returns") if key == "reacquired" else (key,))]
    # Without a byte order mark, Excel reads UTF-8 in the system's code page.
    text = io.StringIO("\ufeff")
    text.seek(1)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["group", "name", f"{table.unit}s", "tracker", *keys])
    for row in table.rows:
        for tracker, metrics in row.metrics_by_tracker.items():
            group, name, tracker_text = map(escape_spreadsheet_text, (row.group, row.name, tracker))
            writer.writerow([group, name, row.size, tracker_text, *map(metrics.get, keys)])
    return text.getvalue()


def _format_latex(table: ScoreTable) -> str:
    """Return a booktabs tabular. A breakdown has one group of columns per tracker."""
    headings = [_escape_latex(COLUMNS[key].heading) for key in table.keys]
    trackers = list(table.rows[0].metrics_by_tracker)
    if table.heading:
        count = len(headings)
        groups = [rf"\multicolumn{{{count}}}{{c}}{{{_escape_latex(name)}}}" for name in trackers]
        rules = (rf"\cmidrule(lr){{{2 + count * i}-{1 + count * (i + 1)}}}" for i in range(len(trackers)))
        headings *= len(trackers)
        header = [
            _join_latex_cells(["", *groups]),
            " ".join(rules),
            _join_latex_cells([table.heading, *headings]),
        ]
        body = [_format_latex_row(row.label, row, trackers, table.keys) for row in table.rows]
    else:
        header = [_join_latex_cells(["Tracker", *headings])]
        body = [_format_latex_row(name, table.rows[0], [name], table.keys) for name in trackers]
    lines = [
        *(f"% {' '.join(text.split())}" for text in (table.title, *table.notes)),
        rf"\begin{{tabular}}{{l{'r' * len(headings)}}}",
        *(r"\toprule", *header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_row(label: str, row: TableRow, trackers: list[str], keys: list[str]) -> str:
    cells = [_escape_latex(label)]
    for tracker in trackers:
        for key in keys:
            text = _escape_latex(format_cell(row.metrics_by_tracker[tracker], key))
            cells.append(rf"\textbf{{{text}}}" if is_best(row, tracker, key) else text)
    return _join_latex_cells(cells)


def _join_latex_cells(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


_FORMATTERS = {".csv": _format_csv, ".tex": _format_latex}
