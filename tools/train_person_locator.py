"""Train the network of `uav_follow.detection.person_locator`, which needs PyTorch, Transformers and a GPU.

It uses the training split of the given datasets and simulated scenes. Where a dataset labels only some
people, DETR labels the others.
"""

import argparse
import itertools
import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import nn
from tqdm import tqdm
from transformers import DetrForObjectDetection

from uav_follow.benchmarks.people_snapshots import (
    LabeledSnapshot,
    read_corpus_snapshots,
    render_scene_snapshots,
)
from uav_follow.detection.person_locator import (
    CELL_PX,
    INPUT_OFFSETS,
    INPUT_SCALE,
    LAYER_STRIDES,
    NOMINAL_SIZE_PX,
    WEIGHTS_FILE,
    stack_input_channels,
)
from uav_follow.evaluation.parallel import count_usable_cores
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import compute_centers, compute_iou_matrix
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.training.optimization import create_batch_loader, minimize_loss, select_device, to_tensor
from uav_follow.vision.patch_sampler import PatchSampler
from uav_follow.vision.tone_mapping import convert_to_bgr8

ROOT = Path(__file__).parents[1]
CHANNEL_COUNTS = (4, 24, 48, 48, 96, 96, 96, 96)
PATCH_PX, BATCH_SIZE = 96, 192
SCENES = ("walk", "run", "slope", "occlusion", "s1", "s2", "s3", "s4", "s5", "thermal")
SIMULATED_WEIGHT, CROWD_WEIGHT = 0.4, 4.0
# A person is positive within the first factor of the nominal size, and negative beyond the second.
POSITIVE_SIZE_FACTOR, NEGATIVE_SIZE_FACTOR = 1.35, 2.0
MIN_SIZE_PX = 11.0
PERSON_FRACTION, ROTATED_FRACTION = 0.55, 0.3
SNAPSHOTS_PER_CLIP, SNAPSHOTS_PER_CROWD = 50, 100
# A detection above the first score has no loss, and one above the second is a positive.
MIN_IGNORED_SCORE, MIN_MODEL_LABEL_SCORE = 0.25, 0.9
# DETR finds nearly everyone above this fraction of the image's height.
MIN_DETECTED_HEIGHT_FRACTION = 0.06
DETR_INPUT_SIZE, IMAGENET_MEAN, IMAGENET_STD = (1312, 800), (124, 116, 104), 57.6
# Where only some people are labeled, a cell above these log odds may be a person, and has no loss.
MAX_UNLABELED_LOG_ODDS = 0.0
CELL_CENTERS = (np.mgrid[: PATCH_PX // CELL_PX, : PATCH_PX // CELL_PX][::-1].reshape(2, -1).T + 0.5) * CELL_PX


class TrainingImage(NamedTuple):
    sampler: PatchSampler
    boxes: Array
    is_clear: Array
    is_complete: bool


class Crop(NamedTuple):
    image: TrainingImage
    center_px: Array
    step_px: float

    @property
    def is_complete(self) -> bool:
        """Whether everyone of the crop's nominal size has a box."""
        min_size_px = MIN_DETECTED_HEIGHT_FRACTION * self.image.sampler.height
        return self.image.is_complete or self.step_px * NOMINAL_SIZE_PX > min_size_px


@torch.inference_mode()
def add_model_labels(snapshot: LabeledSnapshot, detector: Any) -> LabeledSnapshot:
    """Return `snapshot` with the detections that overlap none of its boxes."""
    image = convert_to_bgr8(snapshot.frames[1].image)
    scale = min(np.divide(DETR_INPUT_SIZE, image.shape[1::-1]))
    pixels = to_tensor(cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), None, fx=scale, fy=scale)[None])
    outputs = detector((pixels - to_tensor(IMAGENET_MEAN)[:, None, None]) / IMAGENET_STD)
    scores = outputs.logits[0].softmax(dim=1)[:, detector.config.label2id["person"]].cpu().numpy()
    centers, sizes = outputs.pred_boxes[0].cpu().numpy().reshape(-1, 2, 2).swapaxes(0, 1) * image.shape[1::-1]
    boxes, is_clear = np.hstack([centers - sizes / 2, sizes]), scores > MIN_MODEL_LABEL_SCORE
    is_new = (scores > MIN_IGNORED_SCORE) & (compute_iou_matrix(boxes, snapshot.boxes) < 0.25).all(axis=1)
    return snapshot._replace(
        boxes=np.vstack([snapshot.boxes, boxes[is_new]]),
        is_clear=np.append(snapshot.is_clear, is_clear[is_new]),
    )


def load_images(
    datasets: list[Path], detector_name: str, seed: int
) -> tuple[list[list[TrainingImage]], Array]:
    """Return the images of each clip, and each clip's sampling probability."""
    clips: dict[str, list[TrainingImage]] = defaultdict(list)

    def add_snapshot(snapshot: LabeledSnapshot) -> None:
        earlier, frame = snapshot.frames
        sampler = PatchSampler(stack_input_channels(frame.image, earlier.image))
        clips[snapshot.clip_name].append(TrainingImage(sampler, *snapshot[2:]))

    detector = DetrForObjectDetection.from_pretrained(detector_name, dtype=torch.float32).to(select_device())
    counts = (SNAPSHOTS_PER_CLIP, SNAPSHOTS_PER_CROWD)
    for snapshot in read_corpus_snapshots(datasets, ROOT / "config", "training", *counts):
        add_snapshot(snapshot if snapshot.is_complete else add_model_labels(snapshot, detector))
    weights = [CROWD_WEIGHT if len(clip) > SNAPSHOTS_PER_CLIP else 1.0 for clip in clips.values()]
    for name, (offset, width) in itertools.product(SCENES, enumerate((640, 960))):
        options = SceneOptions(width=width, height=width * 9 // 16, thermal_bits="16")
        for snapshot in render_scene_snapshots(Scene(name, seed + offset, options), 6):
            add_snapshot(snapshot)
        weights.append(SIMULATED_WEIGHT)
    return list(clips.values()), np.array(weights) / sum(weights)


def draw_crop(image: TrainingImage, generator: np.random.Generator) -> Crop:
    """Return a crop around a person or a random one. Some of the former have a wrong scale."""
    size = np.array([image.sampler.width, image.sampler.height])
    centers = compute_centers(image.boxes)
    is_usable = image.is_clear & (image.boxes[:, 2:].max(axis=1) >= MIN_SIZE_PX)
    boxes = image.boxes[is_usable & ((centers > 0) & (centers < size)).all(axis=1)]
    if not len(boxes) or generator.random() > PERSON_FRACTION:
        size_px = math.exp(generator.uniform(math.log(MIN_SIZE_PX), math.log(size[1] / 2)))
        return Crop(image, generator.random(2) * size, size_px / NOMINAL_SIZE_PX)
    box = boxes[generator.integers(len(boxes))]
    log_factor = generator.uniform(-0.28, 0.28) if generator.random() < 0.9 else generator.uniform(-1.8, -0.7)
    step_px = box[2:].max() / NOMINAL_SIZE_PX * math.exp(log_factor)
    offset_px = generator.uniform(-1, 1, 2) * np.maximum(28 * step_px, box[2:] / 2 * (log_factor < -0.5))
    return Crop(image, box[:2] + box[2:] / 2 + offset_px, step_px)


def augment_patch(patch: Array, generator: np.random.Generator) -> Array:
    """Vary the resolution, the colors and the strength of the motion channel."""
    if generator.random() < 0.3:
        side_px = int(generator.uniform(0.3, 0.8) * PATCH_PX)
        patch = cv2.resize(
            cv2.resize(patch, (side_px, side_px), interpolation=cv2.INTER_AREA), patch.shape[:2]
        )
    saturation = generator.uniform(0.5, 1.5) * (generator.random() > 0.12)
    mixing = np.eye(3)[generator.permutation(3) if generator.random() < 0.5 else np.arange(3)]
    gain = math.exp(generator.uniform(-0.7, 0.4)) * (-1 if generator.random() < 0.1 else 1)
    matrix = np.zeros((4, 5))
    matrix[:3, :3] = gain * (saturation * mixing + (1 - saturation) / 3)
    matrix[:3, 4] = 118 * (1 - gain) + generator.uniform(-35, 35) + generator.uniform(-10, 10, 3)
    matrix[3, 3] = abs(gain) * generator.uniform(0.6, 1.4) * (generator.random() > 0.3)
    return np.asarray(cv2.transform(patch, matrix))


def sample_rotated_patch(crop: Crop, steps_px: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """Return the crop's patch, randomly mirrored and rotated, and that (2, 2) linear map."""
    angle_deg = generator.normal(0, generator.choice([12, 90])) * (generator.random() < ROTATED_FRACTION)
    rotation = cv2.getRotationMatrix2D((0, 0), angle_deg, 1.0)[:, :2] * (generator.choice([-1, 1]), 1)
    side_px = 2 * round(PATCH_PX / 2 * np.abs(rotation[0]).sum())
    patch = crop.image.sampler.sample_patch(tuple(crop.center_px), tuple(steps_px), (side_px, side_px))
    matrix = np.column_stack([rotation, (PATCH_PX - 1 - rotation.sum(axis=1) * (side_px - 1)) / 2])
    return cv2.warpAffine(patch, matrix, (PATCH_PX, PATCH_PX), borderMode=cv2.BORDER_REPLICATE), rotation


def create_example(crop: Crop, generator: np.random.Generator) -> tuple[Array, Array]:
    """Return a patch, and (cells, 5) targets: the label (1, 0, or -1 to ignore), offset and log size."""
    steps_px = crop.step_px * np.array([math.exp(generator.uniform(-0.25, 0.15)), 1.0])
    patch, rotation = sample_rotated_patch(crop, steps_px, generator)
    centers = (compute_centers(crop.image.boxes) - crop.center_px) / steps_px @ rotation.T
    # A rotated box encloses its inscribed ellipse.
    sizes = np.sqrt((crop.image.boxes[:, 2:] / steps_px) ** 2 @ rotation.T**2)
    targets = np.zeros((len(CELL_CENTERS), 5), np.float32)
    log_errors = np.abs(np.log(sizes.max(axis=1) / NOMINAL_SIZE_PX))
    is_relevant = (log_errors < math.log(NEGATIVE_SIZE_FACTOR)) & (np.abs(centers) < PATCH_PX).all(axis=1)
    if is_relevant.any():
        offsets = centers[is_relevant] + PATCH_PX / 2 - CELL_CENTERS[:, None]
        sizes = sizes[is_relevant]
        targets[(np.abs(offsets) < np.maximum(sizes / 2, CELL_PX)).all(axis=2).any(axis=1), 0] = -1
        distances = np.abs(offsets / (0.7 * CELL_PX, 0.9 * CELL_PX)).max(axis=2)
        nearest, cells = distances.argmin(axis=1), np.arange(len(targets))
        is_learnable = (crop.image.is_clear & (log_errors < math.log(POSITIVE_SIZE_FACTOR)))[is_relevant]
        targets[(distances[cells, nearest] < 1) & is_learnable[nearest], 0] = 1
        targets[:, 1:3] = offsets[cells, nearest] / CELL_PX
        targets[:, 3:5] = np.log(sizes[nearest] / NOMINAL_SIZE_PX)
    return augment_patch(patch, generator), targets


def build_network() -> nn.Sequential:
    layers: list[nn.Module] = []
    for stride, (inputs, outputs) in zip(LAYER_STRIDES, itertools.pairwise(CHANNEL_COUNTS), strict=True):
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(True),
        ]
    head = nn.Conv2d(CHANNEL_COUNTS[-1], 5, 1)
    head.bias.data[0] = -4.0
    return nn.Sequential(*layers, head).to(memory_format=torch.channels_last)


def draw_batch(
    clips: list[list[TrainingImage]], weights: Array, generator: np.random.Generator
) -> list[Array]:
    """Return the patches, their targets, and whether everyone in each is labeled."""
    crops = [
        draw_crop(clips[index][generator.integers(len(clips[index]))], generator)
        for index in generator.choice(len(clips), BATCH_SIZE, p=weights)
    ]
    patches, targets = zip(*(create_example(crop, generator) for crop in crops), strict=True)
    return [np.stack(patches), np.stack(targets), np.array([[crop.is_complete] for crop in crops])]


def train_network(batches: Any) -> nn.Sequential:
    network = build_network().to(select_device())

    def compute_loss(batch: Any) -> Any:
        patches, targets, is_complete = map(to_tensor, batch)
        inputs = (patches - to_tensor(INPUT_OFFSETS)[:, None, None]) / INPUT_SCALE
        outputs = network(inputs).flatten(2).transpose(1, 2)
        log_odds, is_positive = outputs[..., 0], targets[..., 0] > 0
        is_negative = (targets[..., 0] == 0) & ((is_complete > 0) | (log_odds < MAX_UNLABELED_LOG_ODDS))
        box_losses = (outputs - targets)[..., 1:].abs() @ to_tensor((1.0, 1.0, 2.0, 3.0))
        positive_losses = is_positive * (2 * nn.functional.softplus(-log_odds) + box_losses)
        return (positive_losses + is_negative * nn.functional.softplus(log_odds)).sum() / BATCH_SIZE

    group = {"params": network.parameters(), "lr": 6e-3, "weight_decay": 0.1}
    minimize_loss(compute_loss, tqdm(batches, disable=None), [group])
    return network.cpu().eval()


def save_weights(network: nn.Sequential, path: Path) -> None:
    """Store each layer as one matrix of weights with a last row of biases, batch normalization included."""
    modules = list(network)
    layers = [*map(nn.utils.fuse_conv_bn_eval, modules[:-1:3], modules[1::3]), modules[-1]]
    matrices = [
        torch.vstack([layer.weight.permute(2, 3, 1, 0).flatten(0, 2), layer.bias]).detach()
        for layer in layers
    ]
    np.savez_compressed(path, *(matrix.numpy().astype(np.float16) for matrix in matrices))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", metavar="DATASET")
    parser.add_argument("--out", type=Path, default=ROOT / "uav_follow" / "detection" / WEIGHTS_FILE)
    parser.add_argument("--detector", default="facebook/detr-resnet-50", help="(default: %(default)s)")
    parser.add_argument("--steps", type=int, default=5000, help="(default: %(default)s)")
    parser.add_argument("--seed", type=int, default=101, help="(default: %(default)s)")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    torch.manual_seed(arguments.seed)
    draw = partial(draw_batch, *load_images(arguments.datasets, arguments.detector, arguments.seed))
    batches = create_batch_loader(draw, arguments.steps, arguments.seed, count_usable_cores())
    save_weights(train_network(batches), arguments.out)


if __name__ == "__main__":
    main()
