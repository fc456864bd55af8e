"""The names of the files of a rosbag2."""

from pathlib import Path

METADATA_FILE = "metadata.yaml"
STORAGE_SUFFIXES = (".mcap", ".db3")
_COMPRESSION_SUFFIX = ".zstd"


def is_bag_file(path: Path) -> bool:
    name = path.name.lower()
    return name == METADATA_FILE or name.endswith((*STORAGE_SUFFIXES, _COMPRESSION_SUFFIX))
