"""The training pairs and the loss that both Siamese networks share."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from uav_follow.geometry.arrays import Array
from uav_follow.tracking.siamese import TEMPLATE_PX, get_cell_offsets
from uav_follow.training.augmentation import (
    distort_colors,
    draw_angles,
    draw_color_styles,
    draw_nearby_box,
    paste_target,
)
from uav_follow.training.optimization import to_tensor
from uav_follow.training.sampling import CropDataset, View

TRAINING_SEARCH_PX = 255
_HARD_NEGATIVE_COUNT = 6
# The fractions of pairs whose search window is centered on another target: of the same recording, of another.
_DISTRACTOR_FRACTION, _UNRELATED_FRACTION = 0.17, 0.2
# Most unrelated windows get the target pasted in, so that a pasted object is not always a distractor.
_PASTED_TARGET_FRACTION = 0.75
_PARTIAL_OCCLUSION_FRACTION, _FULL_OCCLUSION_FRACTION, _LOOKALIKE_FRACTION = 0.25, 0.05, 0.2
# The fraction of pairs that are rotated together by any angle, as people are in a nadir view.
_ROTATED_FRACTION = 0.2
# Far outside every window.
_ABSENT_BOX = (1e3, 1e3, 1.0, 1.0)


def draw_siamese_batch(
    dataset: CropDataset, count: int, downscale: int, random: np.random.Generator
) -> list[Array]:
    """Return 2 N templates (initial, then recent), their blend weights, N search windows and N labels.

    The images are smaller by `downscale`. A label is the center and size at full scale, and the weight of
    the box loss.
    """
    recordings = dataset.draw_recordings(random, count)
    current = dataset.draw_crops(random, recordings)
    choices = random.random(count)
    is_unrelated = choices < _UNRELATED_FRACTION
    others = np.where(is_unrelated, dataset.draw_recordings(random, count), recordings)
    searched = np.where(
        choices < _UNRELATED_FRACTION + _DISTRACTOR_FRACTION, dataset.draw_crops(random, others), current
    )
    is_pasted = (others != recordings) & (random.random(count) < _PASTED_TARGET_FRACTION)
    angles_rad = (
        random.uniform(-np.pi, np.pi, count) * (random.random(count) < _ROTATED_FRACTION) * ~is_pasted
    )
    steps = downscale * np.exp(random.normal(0, 0.06, (count, 1)) * (1, -1))
    steps[:, 0] *= random.choice([-1, 1], count)
    shared, styles = View(current, np.zeros((count, 2)), steps, angles_rad), draw_color_styles(random, count)

    templates = dataset.render_view(
        _draw_template_view(dataset, shared, random), (TEMPLATE_PX // downscale,) * 2
    )
    view = View(
        searched,
        random.uniform(-1, 1, (count, 2)) * random.choice([40, 64, 88], (count, 1)),
        steps * np.exp(random.normal(0, 0.14, (count, 1)) + random.normal(0, 0.11, (count, 2))),
        angles_rad + draw_angles(random, count),
    )
    windows = dataset.render_view(view, (TRAINING_SEARCH_PX // downscale,) * 2)
    boxes = view.project_boxes(dataset.locate_targets(current, searched))
    for row in np.flatnonzero(is_pasted):
        boxes[row, :2] = random.uniform(-80, 80, 2) / downscale
        boxes[row, 2:] = dataset.sizes[current[row]] / np.abs(view.steps[row])
        paste_target(random, dataset, windows[row], current[row], boxes[row])
    for row in np.flatnonzero(~np.isnan(boxes[:, 0])):
        if not _paste_distractors(dataset, windows[row], current[row], boxes[row], random):
            boxes[row] = np.nan
    boxes = np.where(np.isnan(boxes), _ABSENT_BOX, downscale * boxes)
    blur_px = 2.0 / downscale
    return [
        distort_colors(random, templates, np.tile(styles, (2, 1, 1)), blur_px),
        random.uniform(-0.25, 0.75, (count, 1, 1, 1)).clip(0, 1),
        distort_colors(random, windows, styles, blur_px),
        # The edge of a pasted target would reveal its box.
        np.column_stack([boxes, ~is_pasted]),
    ]


def _draw_template_view(dataset: CropDataset, shared: View, random: np.random.Generator) -> View:
    """Return the view of the initial and the recent templates. The latter have the tracker's box error."""
    count = len(shared.indices)
    initial = dataset.draw_same_track(random, shared.indices, random.choice([2.0, 6.0, np.inf], count))
    recent = dataset.draw_same_track(random, shared.indices, np.full(count, 1.5))
    jitter = np.repeat([0.5, 1.0], count)[:, None]
    steps = np.tile(shared.steps, (2, 1)) * np.exp(jitter * random.normal(0, 0.05, (2 * count, 2)))
    steps[:count, 0] *= np.where(random.random(count) < 0.2, -1, 1)
    centers = jitter * random.normal(0, 2.5, (2 * count, 2))
    return View(np.concatenate([initial, recent]), centers, steps, np.tile(shared.angles_rad, 2))


def _paste_distractors(
    dataset: CropDataset, window: Array, target: int, box: Array, random: np.random.Generator
) -> bool:
    """Randomly paste a look-alike and an occluder near `box`. Return whether the target is still visible."""
    if random.random() < _LOOKALIKE_FRACTION:
        (lookalike,) = dataset.draw_same_track(random, np.array([target]), np.full(1, np.inf))
        paste_target(
            random, dataset, window, lookalike, draw_nearby_box(random, box, 1.0, 2.2, 1.1), is_recolored=True
        )
    choice = random.random()
    if choice > _PARTIAL_OCCLUSION_FRACTION + _FULL_OCCLUSION_FRACTION:
        return True
    recordings = dataset.recordings[[target]] if random.random() < 0.5 else dataset.draw_recordings(random, 1)
    (donor,) = dataset.draw_crops(random, recordings)
    if dataset.tracks[donor] == dataset.tracks[target]:
        return True
    is_fully_occluded = choice < _FULL_OCCLUSION_FRACTION
    occluder = (
        draw_nearby_box(random, box, 0.0, 0.15, 1.5) * (1, 1, 1.2, 1.1)
        if is_fully_occluded
        else draw_nearby_box(random, box, 0.5, 1.8, 1.4)
    )
    paste_target(random, dataset, window, donor, occluder)
    return not is_fully_occluded


def compute_siamese_loss(classes: Any, distances: Any, labels: Any) -> Any:
    """Return the classification and IoU loss of a head's outputs, (N, 2, H, W) and (N, 4, H, W)."""
    logits, distances = (classes[:, 1] - classes[:, 0]).flatten(1), distances.flatten(2).transpose(1, 2)
    offsets = to_tensor(get_cell_offsets(TRAINING_SEARCH_PX)) - labels[:, None, :2]
    half_sizes = labels[:, None, 2:4] / 2
    # 1 on the ellipse inscribed in the box.
    radii = (offsets / half_sizes.clamp(min=18.0)).norm(dim=-1)
    is_positive, is_negative = radii < 0.65, radii > 1.1
    positive_loss = (functional.softplus(-logits) * is_positive).sum() / is_positive.sum().clamp(min=1)
    negative_losses = functional.softplus(logits) * is_negative
    negative_loss = negative_losses.topk(_HARD_NEGATIVE_COUNT).values.mean() + negative_losses.mean()

    true_distances = torch.cat([half_sizes + offsets, half_sizes - offsets], dim=-1)
    weights = ((radii < 0.9) & (true_distances.amin(dim=-1) > 0)) * labels[:, 4:]
    true_distances = true_distances.clamp(min=0.1)
    intersection, area, true_area = (
        (each[..., 0] + each[..., 2]) * (each[..., 1] + each[..., 3])
        for each in (torch.minimum(distances, true_distances), distances, true_distances)
    )
    iou_losses = 1 - intersection / (area + true_area - intersection)
    return positive_loss + negative_loss + 3 * (iou_losses * weights).sum() / weights.sum().clamp(min=1)
