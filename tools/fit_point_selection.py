"""Fit `point_selection.FEATURE_WEIGHTS` by logistic regression on clicks in simulated scenes.

Print the fitted weights, then the mean IoU of the shipped and of the fitted weights on the clicks of
`uav-follow bench people clicks --seed TEST_SEED`. The result depends only on the seeds.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from tqdm import tqdm

from uav_follow.benchmarks.people_clicks import draw_click_points, iterate_simulated_clips, iterate_snapshots
from uav_follow.detection.point_selection import FEATURE_WEIGHTS, compute_candidate_features, fuse_candidates
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box, compute_iou_matrix
from uav_follow.messages.picture import MotionDetections, PersonTracks

PRIOR_TYPES = {
    "image only": (),
    "with movers": (MotionDetections,),
    "with movers and tracks": (MotionDetections, PersonTracks),
}
MIN_POSITIVE_IOU = 0.7
# Negative candidates are subsampled, which changes only the intercept.
NEGATIVES_PER_CLICK = 1000
L2_PENALTY = 0.01


def iterate_clicks(seed: int) -> Iterator[tuple[str, Box, Array, Array]]:
    """Yield the prior's name, the true box, the candidate boxes and their features, for each click."""
    generator = np.random.default_rng(seed)
    for _, clip in tqdm(list(iterate_simulated_clips(seed)), f"seed {seed}", unit=" scenes", disable=None):
        for frame_buffer, detection_sets, truth in iterate_snapshots(clip):
            for x_px, y_px in draw_click_points(truth, generator):
                for name, types in PRIOR_TYPES.items():
                    priors = [detections for detections in detection_sets if isinstance(detections, types)]
                    yield name, truth, *compute_candidate_features(frame_buffer, x_px, y_px, None, priors)


def fit_weights(seed: int) -> Array:
    """Return the weights that best predict whether a candidate's IoU exceeds `MIN_POSITIVE_IOU`."""
    generator = np.random.default_rng(seed)
    feature_blocks, label_blocks = [], []
    for _, truth, boxes, features in iterate_clicks(seed):
        is_positive = compute_iou_matrix(np.array([truth]), boxes)[0] > MIN_POSITIVE_IOU
        is_sampled = is_positive | (generator.random(len(boxes)) < NEGATIVES_PER_CLICK / len(boxes))
        feature_blocks.append(features[:, is_sampled])
        label_blocks.append(is_positive[is_sampled])
    features, labels = np.hstack(feature_blocks), np.hstack(label_blocks)
    # Standardized features condition the problem. The last row is for the intercept.
    scales = features.std(axis=1) + 1e-9
    design = np.vstack(
        [(features - features.mean(axis=1, keepdims=True)) / scales[:, None], np.ones(len(labels))]
    )

    def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
        log_odds = weights @ design
        loss = (np.logaddexp(0, log_odds) - labels * log_odds).sum() + L2_PENALTY * weights @ weights
        return loss, design @ (expit(log_odds) - labels) + 2 * L2_PENALTY * weights

    result = minimize(compute_loss_and_gradient, np.zeros(len(design)), jac=True, method="L-BFGS-B")
    return result.x[:-1] / scales


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101, help="of the training scenes (default: 101)")
    parser.add_argument("--test-seed", type=int, default=1, help="of the test scenes (default: 1)")
    arguments = parser.parse_args()
    fitted = fit_weights(arguments.seed).round(1)
    values = iter(fitted.tolist())
    for name, group in FEATURE_WEIGHTS.items():
        print(f'"{name}": {tuple(next(values) for _ in group)},')
    weight_sets = {"shipped": np.concatenate(list(FEATURE_WEIGHTS.values())), "fitted": fitted}
    ious = defaultdict(list)
    for prior_name, truth, boxes, features in iterate_clicks(arguments.test_seed):
        for name, weights in weight_sets.items():
            ious[prior_name, name].append(fuse_candidates(boxes, weights @ features).iou(truth))
    for (prior_name, name), samples in ious.items():
        print(f"{prior_name}, {name} weights: mean IoU {np.mean(samples):.3f} over {len(samples)} clicks")


if __name__ == "__main__":
    main()
