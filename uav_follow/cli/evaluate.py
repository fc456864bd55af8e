"""`uav-follow evaluate`: score trackers on a dataset."""

import argparse
import itertools
import json
import logging
import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from uav_follow.cli.dataset_options import add_selection_arguments, select_sequences
from uav_follow.errors import BAD_INPUT_EXIT_STATUS, OutputFileError, ParameterError

if TYPE_CHECKING:
    from uav_follow.evaluation.harness import EvaluationConfig
    from uav_follow.evaluation.summary import Summary
    from uav_follow.sources.datasets import Dataset

_logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_many = partial(add, nargs="+", action="extend", default=[])
    add("dataset", type=Path, metavar="DATASET", help="dataset directory, in its original layout")
    add_many(
        "--tracker",
        metavar="[LABEL=]NAME",
        help="trackers to run: names, or module:Class(name=value, ...) (default: auto)",
    )
    add_many(
        "--results",
        type=_parse_named_directory,
        metavar="NAME=DIR",
        help="also score precomputed result files",
    )
    add_selection_arguments(parser)
    add(
        "--attributes",
        type=Path,
        metavar="CSV",
        help="custom attribute table (default: DATASET/attributes.csv)",
    )
    add("--breakdowns", action="store_true", help="print every table, such as the scores per attribute")
    add("--json", type=Path, metavar="FILE", help="write all metrics as JSON")
    add("--tables", type=Path, metavar="DIR", help="write every table as CSV and LaTeX")
    add("--report", type=Path, metavar="DIR", help="write an HTML report")
    add(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="root directory of the result files (default: results)",
    )
    add("--jobs", type=int, metavar="N", help="worker processes (default: one per CPU core)")
    add(
        "--fresh",
        action="store_true",
        help="discard the checkpoints of an interrupted run instead of resuming",
    )


def run(arguments: argparse.Namespace) -> int:
    from uav_follow.evaluation.attributes import read_attribute_table
    from uav_follow.evaluation.harness import evaluate_entry
    from uav_follow.evaluation.parallel import count_usable_cores, map_in_parallel
    from uav_follow.evaluation.report import ReportWriter
    from uav_follow.evaluation.result_files import find_result_file, to_directory_name
    from uav_follow.evaluation.summary import summarize_results
    from uav_follow.evaluation.table_formats import list_table_files, write_table_files
    from uav_follow.sources.datasets import open_dataset
    from uav_follow.sources.file_io import check_writable, write_text
    from uav_follow.sources.outputs import check_outputs, claim_directory

    if arguments.jobs is not None and arguments.jobs < 1:
        raise ParameterError(f"--jobs must be 1 or more, not {arguments.jobs}")
    dataset = open_dataset(arguments.dataset, arguments.split, arguments.modality)
    attribute_table = arguments.attributes or dataset.attribute_table
    labels = (
        read_attribute_table(attribute_table, [entry.name for entry in dataset.entries])
        if attribute_table
        else {}
    )
    dataset = select_sequences(dataset, arguments)
    config = _create_config(arguments, dataset)
    report = ReportWriter(arguments.report) if arguments.report else None
    sequence_names = [entry.name for entry in dataset.entries]
    result_files = (
        file
        for directory in config.result_directories.values()
        for name in sequence_names
        if (file := find_result_file(directory, name))
    )
    table_files = list_table_files(arguments.tables) if arguments.tables else []
    check_outputs(
        {"--json": arguments.json, "--report": report.page_path if report else None}
        | {f"--tables ({file.name})": file for file in table_files},
        itertools.chain([attribute_table] if attribute_table else [], result_files),
    )
    if config.trackers:
        claim_directory(config.output_directory, dataset.root)
    for name in config.trackers:
        check_writable(config.output_directory / to_directory_name(name) / f"{dataset.entries[0].name}.txt")
    if arguments.fresh:
        config.checkpoints.discard(config.trackers, sequence_names)

    items = [(entry, labels.get(entry.name, [])) for entry in dataset.entries]
    # Scoring precomputed results takes less time than starting worker processes.
    job_count = arguments.jobs or (count_usable_cores() if config.trackers or report else 1)
    summary = summarize_results(
        dataset, map_in_parallel(partial(evaluate_entry, config), items, job_count, "sequences")
    )

    if arguments.json and (summary["sequences"] or summary["truth_withheld"]):
        write_text(arguments.json, json.dumps(summary, indent=1, allow_nan=False) + "\n")
    if arguments.tables and summary["sequences"]:
        write_table_files(summary, arguments.tables)
        _logger.info("wrote the tables to %s", arguments.tables)
    if report and summary["sequences"]:
        report.write(summary)
        _logger.info("wrote the report to %s", report.page_path)
    _print_summary(summary, config, with_breakdowns=arguments.breakdowns or bool(labels))
    if summary["problems"]:
        return BAD_INPUT_EXIT_STATUS
    config.checkpoints.discard(config.trackers, sequence_names)
    return 0


def _parse_named_directory(text: str) -> tuple[str, Path]:
    name, _, directory = text.partition("=")
    if not (name and directory):
        raise argparse.ArgumentTypeError(f"expected NAME=DIR, not {text!r}")
    if not Path(directory).expanduser().is_dir():
        raise argparse.ArgumentTypeError(f"{directory}: no such directory")
    return name, Path(directory).expanduser()


def _parse_labeled_tracker(text: str) -> tuple[str, str]:
    """Return the display name and the tracker's name in `[LABEL=]NAME`."""
    from uav_follow.tracking.registry import resolve_tracker_name

    # An equals sign after a colon belongs to a plugin's arguments.
    label, name = match.groups() if (match := re.fullmatch(r"([^:=]+)=(.+)", text)) else ("", text)
    name = resolve_tracker_name(name)
    return label or name, name


def _create_config(arguments: argparse.Namespace, dataset: "Dataset") -> "EvaluationConfig":
    from uav_follow.evaluation.checkpoints import CheckpointStore, compute_code_digest
    from uav_follow.evaluation.harness import EvaluationConfig
    from uav_follow.evaluation.result_files import to_directory_name

    requested = arguments.tracker or ([] if arguments.results else ["auto"])
    trackers = list(dict.fromkeys(map(_parse_labeled_tracker, requested)))
    directory_names = [to_directory_name(name).lower() for name, _ in [*trackers, *arguments.results]]
    if duplicates := [name for name in directory_names if directory_names.count(name) > 1]:
        raise ParameterError(f"two trackers are named '{duplicates[0]}'; names must be unique")
    output_directory = arguments.out / dataset.name
    tracker_directories = {(output_directory / to_directory_name(name)).resolve() for name, _ in trackers}
    for _, directory in arguments.results:
        if directory.resolve() in tracker_directories:
            raise OutputFileError(f"this run would overwrite the results in {directory}; give another --out")
    checkpoints = CheckpointStore(output_directory, compute_code_digest([name for _, name in trackers]))
    return EvaluationConfig(
        dict(trackers), dict(arguments.results), output_directory, checkpoints, arguments.report
    )


def _print_summary(summary: "Summary", config: "EvaluationConfig", *, with_breakdowns: bool) -> None:
    from uav_follow.evaluation.table_formats import format_summary
    from uav_follow.evaluation.tables import format_count

    if summary["resumed_runs"]:
        _logger.info(
            "resumed %s; --fresh discards them", format_count(summary["resumed_runs"], "finished run")
        )
    if withheld := summary["truth_withheld"]:
        _logger.info(
            "%s cannot be scored: the ground truth has only the initial box",
            format_count(len(withheld), "sequence"),
        )
    if config.trackers and (summary["sequences"] or withheld):
        _logger.info("wrote result files to %s", config.output_directory)
    if summary["sequences"]:
        text = format_summary(summary, with_breakdowns=with_breakdowns)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    for problem in summary["problems"]:
        print(f"uav-follow: skipped {problem['sequence']}: {problem['message']}", file=sys.stderr)
