"""Print the weights of `uav_follow.detection.tap_ranking`, fitted to taps that the locator has not seen.

It uses the validation split of the given datasets, and simulated scenes. FastestDet must be installed.
"""

import argparse
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from uav_follow.benchmarks.people_snapshots import read_corpus_snapshots, render_scene_snapshots
from uav_follow.benchmarks.people_taps import MIN_SUCCESS_IOU, create_frame_buffer, draw_trials
from uav_follow.detection.person_detector import DetectorNetwork
from uav_follow.detection.selection import find_tap_candidates
from uav_follow.detection.selection_candidates import load_selection_detector
from uav_follow.detection.tap_ranking import WEIGHTS, compute_person_probability
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import compute_iou
from uav_follow.sim.scenes import Scene, SceneOptions

SCENES = ("walk", "run", "slope", "s1", "s5")
SEED = 201
L2_PENALTY = 0.1
EMPTY_SELECTION_RATE = 0.05


class Tap(NamedTuple):
    """The last row of `features`, all zero, is nobody."""

    features: Array
    is_correct: Array
    is_real_empty_ground: bool


def collect_taps(datasets: list[Path], detector: DetectorNetwork | None) -> list[Tap]:
    generator, taps = np.random.default_rng(SEED), []
    snapshots = itertools.chain(
        read_corpus_snapshots(datasets, Path(__file__).parents[1] / "config", "validation", 6, 10),
        *(
            render_scene_snapshots(Scene(name, SEED, SceneOptions(width=640, height=360)), 3)
            for name in SCENES
        ),
    )
    for snapshot in snapshots:
        frame_buffer = create_frame_buffer(snapshot)
        for _, selection, expected, tolerance_px, _ in draw_trials(snapshot, generator):
            if not selection.area:
                boxes, features = find_tap_candidates(
                    frame_buffer, selection[:2], None, [], tolerance_px, detector
                )
                is_correct = compute_iou(boxes, np.array(expected or np.zeros(4))) >= MIN_SUCCESS_IOU
                taps.append(
                    Tap(
                        np.pad(features, ((0, 1), (0, 0))),
                        np.append(is_correct, not is_correct.any()),
                        expected is None and snapshot.clip_name not in SCENES,
                    )
                )
    return taps


def fit_weights(taps: list[Tap]) -> Array:
    rows, is_correct = np.vstack([tap.features for tap in taps]), np.hstack([tap.is_correct for tap in taps])
    starts = np.cumsum([0, *(len(tap.features) for tap in taps[:-1])])

    def compute_loss(weights: Array) -> float:
        log_odds = rows @ weights
        correct_log_odds = np.where(is_correct, log_odds, -np.inf)
        losses = np.logaddexp.reduceat(log_odds, starts) - np.logaddexp.reduceat(correct_log_odds, starts)
        return float(losses.sum() + L2_PENALTY * weights[1:] @ weights[1:])

    return minimize(compute_loss, np.zeros(len(WEIGHTS)), method="L-BFGS-B", tol=1e-7).x


def fit_model(taps: list[Tap]) -> Array:
    """Return the weights, followed by the minimum probability."""
    weights = fit_weights(taps)
    probabilities = [
        compute_person_probability(tap.features[:-1] @ weights) for tap in taps if tap.is_real_empty_ground
    ]
    return np.append(weights, np.quantile(probabilities, 1 - EMPTY_SELECTION_RATE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", metavar="DATASET")
    datasets, detector = parser.parse_args().datasets, load_selection_detector()
    if detector is None:
        parser.error("FastestDet is missing; run `uav-follow models get fastestdet`")
    models = [fit_model(collect_taps(datasets, each)) for each in (None, detector)]
    for name, values in zip(
        [*WEIGHTS, "_MIN_PROBABILITIES"], np.transpose(models).round(2).tolist(), strict=True
    ):
        print(f'    "{name}": {tuple(values)},')


if __name__ == "__main__":
    main()
