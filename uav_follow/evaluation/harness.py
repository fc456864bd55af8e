"""Evaluation of one sequence: run each tracker or read its results, write result files, and score them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from uav_follow.errors import InputError, InputFileError
from uav_follow.evaluation.attributes import Attribute, AttributeLabel, compute_attributes
from uav_follow.evaluation.checkpoints import CheckpointStore
from uav_follow.evaluation.failures import Failure, find_failures, write_strips
from uav_follow.evaluation.metrics import Accuracy, FrameComparison, Score
from uav_follow.evaluation.parallel import ProgressCallback
from uav_follow.evaluation.result_files import read_results, to_directory_name, write_results
from uav_follow.evaluation.run import TrackerRun, get_initialization, run_tracker
from uav_follow.evaluation.toolkits import ToolkitComparison, ToolkitScore
from uav_follow.messages.picture import Frame
from uav_follow.sources.datasets import SequenceEntry
from uav_follow.sources.sequence import DatasetLayout, GroundTruth, Sequence
from uav_follow.tracking.registry import create_tracker


@dataclass(frozen=True)
class EvaluationConfig:
    """The trackers to evaluate and the output locations, shared by all sequences."""

    # The arguments of `create_tracker`, by display name.
    trackers: dict[str, str]
    # Directories of precomputed results, by display name.
    result_directories: dict[str, Path]
    output_directory: Path
    checkpoints: CheckpointStore
    report_directory: Path | None = None


@dataclass(frozen=True)
class TrackerResult:
    score: Score
    toolkit_score: ToolkitScore | None
    accuracy_by_frame_attribute: dict[Attribute, Accuracy]
    toolkit_score_by_frame_attribute: dict[Attribute, ToolkitScore | None]
    failures: list[Failure]


@dataclass(frozen=True)
class SequenceResult:
    """The results of every tracker on a sequence. `trackers` is empty if ground truth is withheld."""

    name: str
    layout: DatasetLayout
    description: str
    resumed_run_count: int
    attributes: set[Attribute] = field(default_factory=set)
    trackers: dict[str, TrackerResult] = field(default_factory=dict)


@dataclass(frozen=True)
class SkippedSequence:
    """A sequence that was excluded from the evaluation, and the error message."""

    sequence: str
    message: str


def get_strip_path(sequence: str, tracker: str, failure: Failure) -> Path:
    """Return the path of a failure strip, relative to the report directory."""
    return Path("failures", to_directory_name(tracker), f"{sequence}_{failure.start + 1}.jpg")


def evaluate_entry(
    config: EvaluationConfig,
    item: tuple[SequenceEntry, list[AttributeLabel]],
    report_progress: ProgressCallback,
) -> SequenceResult | SkippedSequence:
    """Evaluate one sequence. Invalid input is returned as a SkippedSequence instead of raised."""
    entry, labels = item
    try:
        return _evaluate_sequence(config, entry.load(), labels, report_progress)
    except (InputError, OSError) as error:
        return SkippedSequence(entry.name, str(error))


def _evaluate_sequence(
    config: EvaluationConfig,
    sequence: Sequence,
    labels: list[AttributeLabel],
    report_progress: ProgressCallback,
) -> SequenceResult:
    ground_truth = get_initialization(sequence)[0]
    precomputed_runs = {
        name: _read_run(directory, sequence, ground_truth)
        for name, directory in config.result_directories.items()
    }
    runs, resumed_run_count = _run_trackers(config, sequence, ground_truth, report_progress)
    runs |= precomputed_runs
    is_withheld = len(ground_truth) > 1 and (ground_truth.visible | ground_truth.absent).sum() == 1
    if is_withheld:
        return SequenceResult(sequence.name, sequence.layout, sequence.description, resumed_run_count)
    image_size = sequence.frames.image_size
    attributes, frame_attributes = compute_attributes(sequence, ground_truth, image_size, labels)
    fps, results, strips = sequence.frames.fps, {}, {}
    for name, run in runs.items():
        comparison = FrameComparison(run.boxes, ground_truth)
        toolkit = ToolkitComparison(sequence.layout.toolkit, comparison, image_size)
        results[name] = TrackerResult(
            comparison.compute_score(fps, run.wall_s, run.cpu_s),
            toolkit.compute_score(),
            {attribute: comparison.compute_accuracy(mask) for attribute, mask in frame_attributes.items()},
            {attribute: toolkit.compute_score(mask) for attribute, mask in frame_attributes.items()},
            find_failures(comparison, fps),
        )
        if config.report_directory:
            for failure in results[name].failures:
                strip_path = config.report_directory / get_strip_path(sequence.name, name, failure)
                strips[strip_path] = comparison, failure
    if strips:
        write_strips(sequence.frames, strips)
    return SequenceResult(
        sequence.name, sequence.layout, sequence.description, resumed_run_count, attributes, results
    )


def _read_run(directory: Path, sequence: Sequence, ground_truth: GroundTruth) -> TrackerRun:
    file, boxes = read_results(directory, sequence.name)
    if len(boxes) != len(ground_truth):
        line = min(len(boxes), len(ground_truth)) + 1
        raise InputFileError(
            f"{file}:{line}: {len(boxes)} rows for the {len(ground_truth)} of {ground_truth.file}"
        )
    return TrackerRun(boxes, np.empty(0), np.empty(0))


def _run_trackers(
    config: EvaluationConfig, sequence: Sequence, ground_truth: GroundTruth, report_progress: ProgressCallback
) -> tuple[dict[str, TrackerRun], int]:
    """Return each tracker's run, and the number of runs restored from checkpoints."""
    _, start_index, box = get_initialization(sequence)
    frame_counter = itertools.count(1)

    def read_frames() -> Iterator[Frame]:
        for frame in sequence.frames:
            yield frame
            report_progress(min(next(frame_counter) / (len(ground_truth) * len(config.trackers)), 1.0))

    runs, resumed_run_count = {}, 0
    for name, tracker_name in config.trackers.items():
        digest = config.checkpoints.compute_digest(tracker_name, sequence)
        run = config.checkpoints.load(name, sequence.name, digest)
        resumed_run_count += run is not None
        if run is None:
            # Time a single thread, and make random numbers independent of earlier runs.
            cv2.setNumThreads(1)
            cv2.setRNGSeed(0)
            try:
                run = TrackerRun.from_steps(
                    run_tracker(create_tracker(tracker_name), read_frames(), box, start_index)
                )
            except InputError as error:
                raise type(error)(f"{error} (running {name})") from error
            config.checkpoints.save(name, sequence.name, digest, run)
        ground_truth.check_length(len(run.boxes))
        write_results(config.output_directory / to_directory_name(name), sequence, run)
        runs[name] = run
    return runs, resumed_run_count
