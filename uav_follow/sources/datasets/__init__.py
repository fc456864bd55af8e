"""Readers for public tracking datasets in their original directory layouts."""

from uav_follow.sources.datasets.directory import SequenceEntry
from uav_follow.sources.datasets.discovery import Dataset, is_dataset_directory, open_dataset, open_sequence

__all__ = ["Dataset", "SequenceEntry", "is_dataset_directory", "open_dataset", "open_sequence"]
