"""Random changes to rendered training samples: color, blur, compression and pasted objects."""

import itertools

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array, normalize_rows
from uav_follow.training.sampling import CropDataset, View

_CHANNEL_ORDERS = np.array(list(itertools.permutations(range(3))))
# The fractions of samples with a strong change of illumination, with motion blur, and with JPEG artifacts.
_ILLUMINATION_CHANGE_FRACTION, _MOTION_BLUR_FRACTION, _COMPRESSED_FRACTION = 0.15, 0.12, 0.1


def draw_color_styles(random: np.random.Generator, count: int) -> Array:
    """Return (count, 3, 4) affine color maps. Recoloring all views of a person makes a new identity."""
    matrices = np.eye(3)[_CHANNEL_ORDERS[random.integers(6, size=count) * (random.random(count) < 0.6)]]
    saturations = np.where(random.random(count) < 0.08, 0.0, random.uniform(0.6, 1.4, count))[:, None, None]
    contrasts = np.exp(random.normal(0, 0.15, (count, 1, 1)) - random.uniform(-4, 1, (count, 1, 1)).clip(0))
    matrices = (saturations * matrices + (1 - saturations) / 3) * contrasts
    # Lost contrast leaves the sample dark or hazy.
    offsets = (1 - contrasts) * random.uniform(0, 140, (count, 1, 1)) + random.normal(0, 5, (count, 3, 1))
    styles = np.concatenate([matrices, offsets], axis=2)
    return np.where(random.random((count, 1, 1)) < 0.08, (0, 0, 0, 255) - styles, styles)


def draw_color_gains(random: np.random.Generator, count: int) -> Array:
    """Return (count, 3) gains of the color channels that differ visibly from 1."""
    return np.exp(normalize_rows(random.normal(0, 1, (count, 3))) * random.uniform(0.3, 0.9, (count, 1)))


def draw_angles(random: np.random.Generator, count: int) -> Array:
    """Return rotations between two views of a target, in radians. Most are small."""
    return random.normal(0, 1, count) * random.choice([0.0, 0.08, 0.15, 0.4], count)


def draw_nearby_box(
    random: np.random.Generator, box: Array, min_distance: float, max_distance: float, max_scale: float
) -> Array:
    """Return a center and size beside or below `box`, as of a nearer person. Distances are in box sizes."""
    angle_rad = random.uniform(-0.6, 3.75)
    offset = random.uniform(min_distance, max_distance) * np.array(
        [np.cos(angle_rad), 0.6 * np.sin(angle_rad)]
    )
    return np.concatenate([box[:2] + offset * box[2:], box[2:] * random.uniform(0.95, max_scale)])


def distort_colors(random: np.random.Generator, samples: Array, styles: Array, blur_px: float) -> Array:
    """Apply each sample's color style, a random illumination and a blur of up to `blur_px`, in place."""
    count = len(samples)
    strengths = np.where(random.random((count, 1, 1)) < _ILLUMINATION_CHANGE_FRACTION, 3.0, 1.0)
    log_gains = random.normal(0, 0.11, (count, 1, 1)) + random.normal(0, 0.022, (count, 3, 1))
    transforms = styles * np.exp(strengths * log_gains) + (0, 0, 0, 1) * random.normal(0, 6, (count, 1, 1))
    for sample, transform in zip(samples, transforms, strict=True):
        sample[:] = cv2.transform(_degrade_sample(random, sample, blur_px), transform)
    return samples


def recolor_region(sample: Array, gains: Array, mask: Array) -> Array:
    """Return `sample` with the channel `gains` applied, weighted by `mask`."""
    recolored = cv2.transform(sample, np.column_stack([np.diag(gains), 24 * (gains - 1)]))
    return cv2.blendLinear(recolored, sample, mask, 1 - mask)


def create_ellipse_mask(size: tuple[int, int], center: Array, radii: Array) -> Array:
    """Return a soft mask of `size` (width, height). `center` is relative to the mask's center."""
    xs, ys = (
        ((np.arange(side) - (side - 1) / 2 - offset) / radius).astype(np.float32)
        for side, offset, radius in zip(size, center, radii, strict=True)
    )
    return (5 * (1.1 - xs**2 - ys[:, None] ** 2)).clip(0, 1)


def paste_target(
    random: np.random.Generator,
    dataset: CropDataset,
    sample: Array,
    donor: int,
    box: Array,
    *,
    is_recolored: bool = False,
) -> None:
    """Paste the target of the crop `donor` into `sample` at `box`: its offset from the center, and its size.

    If `is_recolored`, its upper or lower body gets another color, which makes it a look-alike.
    """
    size = np.array(sample.shape[1::-1])
    low, high = (np.clip(size / 2 + box[:2] + sign * 0.6 * box[2:], 0, size).astype(int) for sign in (-1, 1))
    if (high <= low).any():
        return
    patch_size, center = tuple((high - low).tolist()), size / 2 + box[:2] - (low + high) / 2
    steps = dataset.sizes[donor] / box[2:] * (random.choice([-1, 1]), 1)
    (patch,) = dataset.render_view(
        View(np.array([donor]), (-center * steps)[None], steps[None], np.zeros(1)), patch_size
    )
    if is_recolored:
        part_center = center + box[2:] * (0, random.choice([-0.18, 0.2]))
        part_mask = create_ellipse_mask(patch_size, part_center, (0.4, 0.24) * box[2:])
        patch = recolor_region(patch, draw_color_gains(random, 1)[0], part_mask)
    mask = create_ellipse_mask(patch_size, center, (random.uniform(0.36, 0.54), 0.54) * box[2:])
    region = sample[low[1] : high[1], low[0] : high[0]]
    region[:] = cv2.blendLinear(patch, region, mask, 1 - mask)


def _degrade_sample(random: np.random.Generator, sample: Array, blur_px: float) -> Array:
    choice = random.random()
    if choice < _MOTION_BLUR_FRACTION:
        width, height = 2 * (random.random(2) * (3 * blur_px, 1.5 * blur_px)).round().astype(int) + 1
        return cv2.blur(sample, (int(width), int(height)))
    if choice < _MOTION_BLUR_FRACTION + _COMPRESSED_FRACTION:
        _, data = cv2.imencode(".jpg", sample, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(15, 60))])
        return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))
    sigma_px = random.uniform(-1.5, 1.0) * blur_px
    return cv2.GaussianBlur(sample, (0, 0), sigma_px) if sigma_px > 0.3 else sample
