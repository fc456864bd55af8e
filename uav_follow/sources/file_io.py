"""Reading text, JSON, YAML and CSV files with one-line errors, and writing files atomically."""

import contextlib
import csv
import itertools
import json
import os
import re
import shutil
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from uav_follow.errors import InputFileError, OutputFileError

MAX_TEXT_BYTES = 100_000_000
MAX_YAML_BYTES = 1 << 20
_MAX_TITLE_LINES = 50
# The value of a failed spreadsheet formula, such as #N/A, #DIV/0! or the German #NV.
SPREADSHEET_ERROR_PATTERN = re.compile(r"#(N/[ADB]|NV|[A-Z¡¿][A-Z/0]+[!?])(?![^,;\s])")

# The line number and the cells of a CSV row.
CsvRow = tuple[int, list[str]]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputFileError(
                f"{path}: larger than the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file"
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputFileError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputFileError(f"{path}: {error.strerror}") from error


def normalize_name(name: str) -> str:
    """Return `name` case-folded and NFKC-normalized, because macOS stores é as two code points."""
    return unicodedata.normalize("NFKC", name).casefold()


def escape_spreadsheet_text(text: str) -> str:
    """Return `text` as a CSV cell that a spreadsheet does not evaluate as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def read_json_object(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputFileError(
            f"{path}:{error.lineno}: not JSON at column {error.colno}: {error.msg}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputFileError(f"{path}: a JSON number is too long or the nesting is too deep") from error
    if not isinstance(content, dict):
        raise InputFileError(f"{path}: expected a JSON object")
    return content


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block raises no exception."""
    if path.is_dir():
        raise OutputFileError(f"{path} is a directory; expected a file path")
    if path.exists() and not path.is_file():
        # A pipe or a device such as /dev/stdout must be written to, not replaced.
        yield path
        return
    target = path.resolve()
    # The suffix is kept, because video writers select the container by it.
    temporary_path = target.with_name(f".{target.stem}.{os.getpid()}.part{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()
    except OSError as error:
        raise OutputFileError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def check_writable(path: Path) -> None:
    """Raise OutputFileError if `path` cannot be written. An existing file is not modified."""
    with contextlib.suppress(InterruptedError), write_atomically(path):
        raise InterruptedError


class _StringLoader(yaml.BaseLoader):
    """Loads every scalar as a string, so that 010 is not octal, and rejects duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, _ in node.value:
            if str(key.value) in names:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            names.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, file_type: str) -> dict[str, Any]:
    """Return the top-level mapping, with scalars as strings. `file_type` describes the file in errors."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_YAML_BYTES + 1)
        if len(content) > MAX_YAML_BYTES:
            raise InputFileError(f"{file_type} {path} is larger than 1 MiB")
        # Text pasted from a web page can contain U+00A0, which is indistinguishable from a space.
        if match := re.search(rb"(^ *|:)\xc2\xa0", content, re.MULTILINE):
            line = content.count(b"\n", 0, match.start()) + 1
            raise InputFileError(f"{file_type} {path}, line {line}: a non-breaking space; use an ASCII space")
        # OpenCV starts its files with a directive that is not valid YAML.
        document = yaml.load(content.replace(b"%YAML:1.0", b"", 1), _StringLoader)
    except OSError as error:
        raise InputFileError(f"cannot read {file_type} {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputFileError(f"{file_type} {path}, line {line}: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputFileError(f"{file_type} {path} is not YAML text in UTF-8") from error
    if not isinstance(document, dict | None):
        raise InputFileError(f"{file_type} {path} is not a mapping of 'name: value' lines")
    return document or {}


def read_csv_table(
    path: Path, is_header: Callable[[list[str]], bool], example_header: str
) -> tuple[list[str], Iterator[CsvRow]]:
    """Return the normalized column names of a CSV file, and an iterator over the rows below them.

    Spreadsheet exports are accepted: commas, semicolons or tabs, title lines above the header, and empty
    rows. `example_header` is shown in the error if no line satisfies `is_header`.
    """
    lines = read_text(path).splitlines(keepends=True)
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        separator = max(",;\t", key=line.count)
        remaining_lines = itertools.islice(lines, index, None)
        rows = _iterate_rows(
            path, csv.reader(remaining_lines, delimiter=separator, skipinitialspace=True, strict=True), index
        )
        line_number, cells = next(rows, (0, []))
        header = [normalize_name(cell) for cell in cells]
        if line_number == index + 1 and is_header(header):
            column_names = [column for column in header if column]
            if len(set(column_names)) < len(column_names):
                raise InputFileError(f"{path}:{line_number}: two columns have the same name")
            return header, _check_row_widths(path, len(header), rows)
    raise InputFileError(f"{path}:1: expected a header such as {example_header}")


def _iterate_rows(path: Path, reader: Any, line_offset: int) -> Iterator[CsvRow]:
    """Yield the non-empty rows, with whitespace collapsed."""
    try:
        for row in reader:
            if any(cells := [" ".join(cell.split()) for cell in row]):
                yield line_offset + reader.line_num, cells
    except csv.Error as error:
        raise InputFileError(f"{path}:{line_offset + reader.line_num}: {error}") from error


def _check_row_widths(path: Path, column_count: int, rows: Iterator[CsvRow]) -> Iterator[CsvRow]:
    """Yield `rows`, rejecting any with a value beyond the first `column_count` cells."""
    for line_number, cells in rows:
        if any(cells[column_count:]):
            raise InputFileError(f"{path}:{line_number}: {len(cells)} cells for {column_count} columns")
        yield line_number, cells
