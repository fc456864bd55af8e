import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_follow.evaluation.failures import find_failures
from uav_follow.evaluation.metrics import Accuracy, FrameComparison, Score
from uav_follow.evaluation.toolkits import ToolkitComparison, ToolkitScore
from uav_follow.sources.annotations import to_box_array
from uav_follow.sources.sequence import GroundTruth, Toolkit

BOXES = {"x": (100, 100, 20, 40), "h": (100, 100, 20, 20), "w": (300, 300, 20, 40), "-": (0, 0, 0, 0)}


def compare_frames(reported, ground_truth) -> FrameComparison:
    """Compare two strings with one letter per frame: x true box, h half of it, w wrong box, - no box."""
    boxes, true_boxes = (
        to_box_array([BOXES[letter] for letter in letters]) for letters in (reported, ground_truth)
    )
    return FrameComparison(boxes, GroundTruth.from_boxes(Path(), true_boxes))


def test_each_metric_matches_its_definition():
    metrics = compare_frames("xh-w--xw", "xxx--xxx").compute_score(fps=2).figures()
    assert metrics["auc"] == pytest.approx((20 + 10 + 20) / 21 / 6)
    assert metrics["precision"] == pytest.approx(3 / 6)
    assert metrics["normalised_precision"] == pytest.approx((51 + 26 + 51) / 51 / 6)
    assert metrics["state_accuracy"] == pytest.approx((1 + 0.5 + 1 + 1) / 8)
    assert (metrics["wrong"], metrics["wrong_s"], metrics["false_reacquisitions"]) == (2 / 8, 1.0, 1)
    assert (metrics["returns"], metrics["reacquired"], metrics["reacquire_s"]) == (1, 1, 0.5)


def test_missed_reappearance_is_counted_without_a_latency():
    metrics = compare_frames("-x--w-x", "-x-xx-x").compute_score(fps=1).figures()
    assert (metrics["returns"], metrics["reacquired"], metrics["reacquire_s"]) == (2, 1, 0)


def test_sequences_are_weighted_equally_unless_pooled():
    short, long = (
        compare_frames("xx", "xx").compute_score(1),
        compare_frames("xwwwwwww", "xxxxxxxx").compute_score(1),
    )
    assert Score.aggregate([short, long]).state_accuracy == pytest.approx((1 + 1 / 8) / 2)
    assert Accuracy.average([short.accuracy, long.accuracy], pooled=True).state_accuracy == pytest.approx(
        3 / 10
    )


def test_frames_without_the_target_have_a_state_accuracy_but_no_auc():
    comparison = compare_frames("x-w", "x--")
    metrics = comparison.compute_accuracy(comparison.ground_truth.absent).get_metrics()
    assert math.isnan(metrics["auc"])
    assert metrics["state_accuracy"] == 0.5


def test_short_errors_are_not_failures_and_short_recoveries_do_not_end_failures():
    reported = "xxwxxxxwwxw--xxxx"
    (failure,) = find_failures(compare_frames(reported, "x" * len(reported)), fps=6)
    assert (failure.start, failure.stop, failure.wrong_s) == (7, 13, 0.5)


@pytest.mark.parametrize(
    ("toolkit", "hits", "precision"),
    [
        (Toolkit.OTB, 2, 4 / 5),
        (Toolkit.LASOT, 2, 2 / 5),
        (Toolkit.PYTRACKING, 2, 2 / 5),
        (Toolkit.ANTI_UAV, 1, 3 / 5),
        (Toolkit.CST, 2, 2 / 5),
    ],
)
def test_each_toolkit_has_its_own_rules_for_missing_boxes(toolkit, hits, precision):
    metrics = ToolkitComparison(toolkit, compare_frames("x--ww", "xx--x"), (640, 480)).compute_score().metrics
    assert (metrics["auc"], metrics["precision"]) == pytest.approx((hits * 20 / 21 / 5, precision))


@pytest.mark.parametrize("toolkit", [Toolkit.OTB, Toolkit.PYTRACKING, Toolkit.CST, Toolkit.GOT10K])
def test_toolkit_scores_of_complementary_frame_masks_pool_to_the_sequence_score(toolkit):
    comparison = ToolkitComparison(toolkit, compare_frames("xh-w--xwh", "xxx--xxxx"), (640, 480))
    mask = np.arange(9) < 3
    pooled = ToolkitScore.average([comparison.compute_score(mask), comparison.compute_score(~mask)])
    assert comparison.compute_score(mask).metrics != pooled.metrics
    assert pooled.metrics == pytest.approx(comparison.compute_score().metrics)
    assert pooled.curves["success"] == pytest.approx(comparison.compute_score().curves["success"])
    assert comparison.compute_score(mask & ~mask) is None


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_auc_and_precision_equal_the_got10k_toolkits(seed):
    toolkit = pytest.importorskip("got10k.experiments").ExperimentUAV123
    experiment = toolkit.__new__(toolkit)
    experiment.nbins_iou, experiment.nbins_ce = 21, 51
    rng = np.random.default_rng(seed)
    ground_truth = rng.uniform([50, 50, 30, 30], [600, 400, 90, 90], (400, 4))
    boxes = ground_truth + rng.normal(0, 2 + 2 * seed, ground_truth.shape)
    if seed % 2:
        # Integer coordinates produce errors exactly on the thresholds.
        ground_truth, boxes = ground_truth.round(), boxes.round()
    boxes[:, 2:] = boxes[:, 2:].clip(min=1)
    ground_truth[1:][rng.random(399) < 0.1] = np.nan
    boxes[rng.random(400) < 0.1] = 0
    boxes[0] = ground_truth[0]
    success, precision = experiment._calc_curves(*experiment._calc_metrics(boxes, ground_truth))
    curves = (
        FrameComparison(to_box_array(boxes), GroundTruth.from_boxes(Path(), ground_truth))
        .compute_accuracy()
        .curves
    )
    assert curves.success == pytest.approx(success, abs=1e-12)
    assert curves.precision == pytest.approx(precision, abs=1e-12)


@given(st.lists(st.tuples(st.sampled_from("xhw-"), st.sampled_from("x-")), max_size=20))
@pytest.mark.slow
def test_fractions_are_within_0_and_1_and_ground_truth_scores_perfectly(frames):
    reported, ground_truth = ("x" + "".join(frame[side] for frame in frames) for side in (0, 1))
    score, perfect = (
        compare_frames(reported, ground_truth).compute_score(10),
        compare_frames(ground_truth, ground_truth).compute_score(10),
    )
    assert 0 <= score.auc <= perfect.auc == pytest.approx(20 / 21)
    assert 0 <= score.state_accuracy <= 1 - score.wrong + 1e-12
    assert (perfect.state_accuracy, perfect.wrong, perfect.false_reacquisitions) == (1, 0, 0)
