"""The rule that keeps a command's output from replacing an input or the result of another source.

An output may replace an earlier output at a path that the user chose. A path that is derived from the
source's name also records its origin, because two sources can have the same name.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from uav_follow.errors import OutputFileError
from uav_follow.sources.bags.file_names import is_bag_file
from uav_follow.sources.datasets.file_names import is_annotation_file
from uav_follow.sources.file_io import check_writable, read_text, write_text
from uav_follow.sources.frames import IMAGE_SUFFIXES, VIDEO_SUFFIXES

ORIGIN_FILE = ".origin"


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path] = ()) -> None:
    """Raise OutputFileError unless each of `outputs`, keyed by option name, can safely be written."""
    paths = {option: path for option, path in outputs.items() if path}
    # Pipes and devices, such as /dev/stdout, are not replaced.
    existing_paths = {option: path for option, path in paths.items() if path.is_file()}
    options_by_path: dict[Path, str] = {}
    for option, path in paths.items():
        if (other := options_by_path.setdefault(path.resolve(), option)) != option:
            raise OutputFileError(f"{option} and {other} name the same file")
    input_files = list(filter(Path.exists, inputs)) if existing_paths else []
    for option, path in existing_paths.items():
        if any(map(path.samefile, input_files)) or _is_source_file(path, option):
            raise OutputFileError(f"{option} would overwrite the input file {path}; choose another path")
        if _is_result_file(path):
            raise OutputFileError(f"{option} would overwrite {path}, a result of `evaluate`")
    for path in paths.values():
        check_writable(path)


def check_absent(path: Path) -> None:
    """Raise OutputFileError if `path` exists, for an output that is never replaced."""
    if os.path.lexists(path):
        raise OutputFileError(f"{path} already exists, and is never overwritten; choose another path")


def compute_origin(source: Path) -> str:
    """Return an identifier of `source` that does not disclose its path in a shared output."""
    return hashlib.sha256(os.fsencode(source.resolve())).hexdigest()


def check_origin(output: Path, recorded_origin: str | None, origin: str) -> None:
    """Raise OutputFileError if `output` exists with another origin. None, for no record, matches any."""
    if recorded_origin not in (None, origin) and os.path.lexists(output):
        raise OutputFileError(
            f"{output} comes from another source or other settings; remove it, or choose another --out"
        )


def claim_directory(directory: Path, source: Path) -> None:
    """Record that `directory` holds the results of `source`, unless it holds those of another source."""
    file, origin = directory / ORIGIN_FILE, compute_origin(source)
    if file.is_file() and any(directory.glob("*/*.txt")):
        check_origin(directory, read_text(file), origin)
    write_text(file, origin)


def _is_source_file(path: Path, option: str) -> bool:
    """Return whether `path` has the name of footage, an annotation or a part of a bag.

    Names decide, because a command may read only some of a source's files, such as one target's annotations.
    """
    footage_suffixes = IMAGE_SUFFIXES if "video" in option else IMAGE_SUFFIXES | VIDEO_SUFFIXES
    return any(
        name.suffix.lower() in footage_suffixes or is_annotation_file(name) or is_bag_file(name)
        for name in (path.absolute(), path.resolve())
    )


def _is_result_file(path: Path) -> bool:
    """Return whether `path` is a tracker's result below a directory that `claim_directory` marked."""
    directories = list(path.resolve().parents)[1:4]
    return path.suffix in (".txt", ".mat") and any((parent / ORIGIN_FILE).is_file() for parent in directories)
