"""One network's training as a job that can run in a worker process, and is skipped if it is complete."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnx
import torch

from uav_follow.evaluation.parallel import ProgressCallback
from uav_follow.geometry.arrays import Array
from uav_follow.models.tracker_weights import (
    APPEARANCE_FILE,
    COMPACT_FILES,
    NANOTRACK_DELTA_FILE,
    find_weights_file,
    load_nanotrack,
    read_published_nanotrack,
)
from uav_follow.sources.file_io import write_atomically
from uav_follow.tracking.siamese_networks import CompactNetwork, NanoTrackNetwork
from uav_follow.training.appearance import create_appearance_model, draw_appearance_batch, train_appearance
from uav_follow.training.compact_siamese import create_compact_models, train_compact_siamese
from uav_follow.training.crops import CropJob
from uav_follow.training.nanotrack import export_delta, train_nanotrack
from uav_follow.training.optimization import create_batch_loader
from uav_follow.training.sampling import CropDataset
from uav_follow.training.settings import TrainingSettings
from uav_follow.training.siamese_pairs import draw_siamese_batch

# The files of each network, slowest training first.
NETWORK_FILES = ((NANOTRACK_DELTA_FILE,), COMPACT_FILES, (APPEARANCE_FILE,))


class NetworkJob(NamedTuple):
    directory: Path
    # One of `NETWORK_FILES`.
    file_names: tuple[str, ...]
    crops: list[CropJob]
    settings: TrainingSettings
    # The fraction of the settings' steps that this job takes.
    step_fraction: float
    # None to start from the publisher's NanoTrack, or from random weights.
    initial_directory: Path | None
    core_count: int


def train_network(job: NetworkJob, report_progress: ProgressCallback) -> None:
    if all((job.directory / name).is_file() for name in job.file_names):
        return
    torch.set_num_threads(job.core_count)
    cv2.setNumThreads(1)
    train = (_train_nanotrack, _train_compact, _train_appearance)[NETWORK_FILES.index(job.file_names)]
    for name, content in zip(job.file_names, train(job, report_progress), strict=True):
        with write_atomically(job.directory / name) as temporary_path:
            temporary_path.write_bytes(content)


def _train_nanotrack(job: NetworkJob, report_progress: ProgressCallback) -> list[bytes]:
    settings = job.settings
    if job.initial_directory is None:
        graphs = read_published_nanotrack()
    else:
        graphs_by_name = load_nanotrack(job.initial_directory)
        graphs = [graphs_by_name["search"], graphs_by_name["head"]]
    draw_batch = partial(
        draw_siamese_batch, _load_siamese_crops(job), settings.siamese_batch_size, NanoTrackNetwork.downscale
    )
    models = [onnx.load_from_string(graph) for graph in graphs]
    batches = _create_loader(job, draw_batch, settings.siamese_steps)
    return [export_delta(train_nanotrack(models, batches, settings.siamese_learning_rate, report_progress))]


def _train_compact(job: NetworkJob, report_progress: ProgressCallback) -> list[bytes]:
    settings = job.settings
    models = _load_initial_models(job) or create_compact_models(np.random.default_rng(settings.seed))
    draw_batch = partial(
        draw_siamese_batch, _load_siamese_crops(job), settings.compact_batch_size, CompactNetwork.downscale
    )
    batches = _create_loader(job, draw_batch, settings.compact_steps)
    models = train_compact_siamese(models, batches, settings.compact_learning_rate, report_progress)
    return [model.SerializeToString() for model in models]


def _train_appearance(job: NetworkJob, report_progress: ProgressCallback) -> list[bytes]:
    settings = job.settings
    (model,) = _load_initial_models(job) or [create_appearance_model(np.random.default_rng(settings.seed))]
    draw_batch = partial(draw_appearance_batch, CropDataset(job.crops), settings.appearance_batch_size)
    batches = _create_loader(job, draw_batch, settings.appearance_steps)
    model = train_appearance(model, batches, settings.appearance_learning_rate, report_progress)
    return [model.SerializeToString()]


def _load_initial_models(job: NetworkJob) -> list[onnx.ModelProto]:
    directory = job.initial_directory
    return [onnx.load(find_weights_file(directory, name)) for name in job.file_names] if directory else []


def _load_siamese_crops(job: NetworkJob) -> CropDataset:
    """Among simulated people in one outfit, a Siamese network would learn to prefer the central one."""
    return CropDataset([each for each in job.crops if not each.entry.has_lookalikes])


def _create_loader(
    job: NetworkJob, draw_batch: Callable[[np.random.Generator], list[Array]], step_count: int
) -> Any:
    step_count = math.ceil(job.step_fraction * step_count)
    return create_batch_loader(draw_batch, step_count, job.settings.seed, job.core_count)
