"""Runs of the tracker on randomly altered clips, which yield labeled features for its classifiers."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.errors import MessageError
from uav_follow.evaluation.metrics import MIN_ON_TARGET_IOU
from uav_follow.evaluation.parallel import ProgressCallback
from uav_follow.evaluation.recordings import Recording, RecordingEntry
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box, compute_iou_matrix, stack_boxes
from uav_follow.messages.picture import Image
from uav_follow.tracking.appearance_model import TrackerModels
from uav_follow.tracking.candidate import Candidate
from uav_follow.tracking.classifiers import FEATURES_BY_CLASSIFIER, Classifiers, stack_features
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.follow import FollowTracker
from uav_follow.tracking.siamese_networks import CompactNetwork, NanoTrackNetwork
from uav_follow.vision.appearance import AppearanceEncoder

_MAX_CLIP_FRAMES = 300
_MAX_CLIP_BYTES = 1e9
_MAX_EPISODE_FRAMES = 100
_MAX_CROWD_FACTOR = 3
# An episode ends after this long on a distractor, or without a box while the target is visible.
_MAX_WRONG_S, _MAX_MISSED_S = 2.5, 2.5
# After this long on a distractor, the appearance model no longer describes the target.
_MAX_CLEAN_WRONG_S = 0.3
_MIN_POSITIVE_IOU, _MAX_NEGATIVE_IOU = 0.3, 0.15
_MIN_POSITIVE_VISIBILITY = 0.15
# Only a search yields samples.
_CONFIG = TrackerConfig(max_search_interval_s=0.0)


class EpisodeJob(NamedTuple):
    entry: RecordingEntry
    weights_directory: Path
    classifiers: Classifiers
    # For one target; a crowd gets more.
    frame_budget: int
    seed: tuple[int, ...]


# For each classifier, rows of its features and a label.
_Rows = dict[str, list[list[float]]]


class _Episode(NamedTuple):
    images: list[Image]
    period_s: float
    # (K, T, 4) and (T,). The target is the first of the K.
    boxes: Array
    visibility: Array
    selection: Box


def run_episodes(job: EpisodeJob, report_progress: ProgressCallback) -> dict[str, Array]:
    """Run both trackers on one stretch of the recording. Return each classifier's weighted samples."""
    cv2.setNumThreads(1)
    random = np.random.default_rng(job.seed)
    clip, images = _read_clip(job.entry.load(), random)
    encoder = AppearanceEncoder(job.weights_directory)
    trackers = {
        siamese.name: FollowTracker(TrackerModels(job.classifiers, encoder, siamese), _CONFIG)
        for siamese in (NanoTrackNetwork(job.weights_directory), CompactNetwork(job.weights_directory))
    }
    rows: _Rows = {name: [] for name in FEATURES_BY_CLASSIFIER}
    budget, frame_count = job.frame_budget * min(len(clip.boxes), _MAX_CROWD_FACTOR), 0
    while frame_count < budget and clip.find_start_frames()[:, :-1].any():
        episode = _draw_episode(clip, images, random)
        frame_count += 10 + max(
            _run_episode(tracker, episode, rows, job, network_name)
            for network_name, tracker in trackers.items()
        )
        report_progress(min(frame_count / budget, 1.0))
    return {name: _weight_samples(name, each) for name, each in rows.items()}


def _read_clip(recording: Recording, random: np.random.Generator) -> tuple[Recording, list[Image]]:
    """Decode a random stretch of bounded size, and return it with its labels."""
    frame_bytes = next(iter(recording.frames)).image.nbytes
    count = min(_MAX_CLIP_FRAMES, int(_MAX_CLIP_BYTES / frame_bytes), recording.boxes.shape[1])
    first = int(random.integers(recording.boxes.shape[1] - count + 1))
    images = [frame.image for frame in recording.frames.read(range(first, first + count))]
    span = slice(first, first + len(images))
    return Recording(
        recording.name, recording.frames, recording.boxes[:, span], recording.visibility[:, span]
    ), images


def _draw_episode(clip: Recording, images: list[Image], random: np.random.Generator) -> _Episode:
    starts = np.argwhere(clip.find_start_frames()[:, :-1])
    target, first = starts[random.integers(len(starts))]
    # Fast playback emulates footage in which the target changes faster than in the training data.
    speed_factor = random.choice([1, 1, 2, 3]) if len(clip.boxes) == 1 else 1
    stride = speed_factor * max(round(clip.frames.fps / random.choice([30, 30, 30, 30, 15, 10, 10, 5])), 1)
    # The clip is played in the direction in which more of it remains.
    is_reversed = first > len(images) / 2
    indices = np.arange(first, -1, -stride) if is_reversed else np.arange(first, len(images), stride)
    indices = indices[:_MAX_EPISODE_FRAMES]
    boxes = np.roll(clip.boxes, -target, axis=0)[:, indices]
    images, visibility = [images[index] for index in indices], clip.visibility[target, indices]
    period_s = stride / clip.frames.fps / speed_factor
    if random.random() < 0.08 and images[0].ndim == 3:
        images = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in images]
    if random.random() < 0.25 and len(images) > 20:
        start = int(random.integers(3, len(images) * 2 // 3))
        duration = math.ceil(min(random.uniform(0.2, 2.5) / period_s, len(images) / 4))
        is_lens_covered = random.random() < 0.2
        for index in range(start, min(start + duration, len(images))):
            images[index] = (
                0 * images[index] if is_lens_covered else _erase_box(images[index], boxes[0, index])
            )
            boxes[0, index], visibility[index] = np.nan, 0.0
    x, y, w, h = boxes[0, 0]
    error = random.choice([0.0, 0.0, 0.05, 0.12]) * random.normal(0, 1, 4)
    selection = Box.from_center(
        x + w * (0.5 + error[0]), y + h * (0.5 + error[1] / 2), *(np.exp(error[2:]) * (w, h))
    )
    return _Episode(images, period_s, boxes, visibility, selection)


def _erase_box(image: Image, box: Array) -> Image:
    """Return `image` with the box replaced by an interpolation of the pixels around it."""
    if np.isnan(box[0]):
        return image
    left, top = np.maximum(box[:2] - 0.15 * box[2:], 0).astype(int)
    right, bottom = np.maximum(box[:2] + 1.15 * box[2:] + 1, 0).astype(int)
    image = image.copy()
    region = image[top:bottom, left:right]
    if region.size:
        region[:] = cv2.resize(np.ascontiguousarray(region[:, [0, -1]]), region.shape[1::-1])
    return image


def _run_episode(
    tracker: FollowTracker, episode: _Episode, rows: _Rows, job: EpisodeJob, network_name: str
) -> int:
    """Append the episode's labeled samples to `rows`, and return the number of frames that were run."""
    try:
        tracker.start(episode.images[0], episode.selection)
    except MessageError:
        return 0
    assert tracker.state is not None
    wrong_s = missed_s = 0.0
    for index in range(1, len(episode.images)):
        tracker.update(episode.images[index], index * episode.period_s)
        visibility = episode.visibility[index]
        if np.isnan(visibility):
            continue
        true_boxes = np.nan_to_num(episode.boxes[:, index])
        if wrong_s < _MAX_CLEAN_WRONG_S:
            _label_candidates(
                tracker.state.candidates, true_boxes, visibility, job.entry.is_simulated, network_name, rows
            )
        # Whether the target track's box is on the target, or None if it was not rated.
        is_on_target = None
        for box, classifier_name, features in tracker.state.confidence_samples:
            label = box.iou(Box(*true_boxes[0])) >= MIN_ON_TARGET_IOU
            rows[classifier_name].append([*features, label])
            if classifier_name != "rival":
                is_on_target = label
        if is_on_target:
            wrong_s = missed_s = 0.0
        elif is_on_target is not None:
            wrong_s += episode.period_s
        else:
            missed_s += episode.period_s * (1.0 if visibility > 0 else 0.3)
        if wrong_s > _MAX_WRONG_S or missed_s > _MAX_MISSED_S:
            return index
    return len(episode.images)


def _label_candidates(
    candidates: list[Candidate],
    true_boxes: Array,
    visibility: float,
    is_simulated: bool,
    network_name: str,
    rows: _Rows,
) -> None:
    """Append a row for each candidate that clearly is or is not the target, which is `true_boxes[0]`."""
    iou_matrix = compute_iou_matrix(stack_boxes(candidate.box for candidate in candidates), true_boxes)
    for candidate, ious in zip(candidates, iou_matrix, strict=True):
        is_best = ious[0] == max(ious.max(), iou_matrix[:, 0].max())
        is_positive = is_best and ious[0] > _MIN_POSITIVE_IOU and visibility > _MIN_POSITIVE_VISIBILITY
        # A simulated crowd wears the target's outfit. Its members must stay detectable, and are no negatives.
        is_negative = (ious.max() if is_simulated else ious[0]) < _MAX_NEGATIVE_IOU
        if is_positive or is_negative:
            for name in ("candidate", f"{network_name}_candidate")[: 1 + candidate.has_siamese_features]:
                rows[name].append([*stack_features(name, candidate.features, 1)[0], is_positive])


def _weight_samples(name: str, rows: list[list[float]]) -> Array:
    """Return `rows` with a weight column, by which a recording counts as the square root of its samples.

    A candidate classifier gives a likelihood ratio, so its two labels have equal weight.
    """
    samples = np.array(rows, np.float32).reshape(-1, len(FEATURES_BY_CLASSIFIER[name]) + 1)
    labels = samples[:, -1].astype(int)
    counts = np.bincount(labels, minlength=2)
    weights = np.full(len(labels), max(len(labels), 1) ** -0.5)
    if name.endswith("candidate"):
        weights = counts.min() ** 0.5 / counts[labels]
    return np.column_stack([samples, weights]).astype(np.float32)
