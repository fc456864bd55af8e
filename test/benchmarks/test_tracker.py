"""The parts of `bench tracker`, and regression checks on real and simulated clips."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from support.tiny_clips import write_clip
from support.tracking_clips import FPS, render_walk

from uav_follow.benchmarks.tracker.clips import VARIANTS, Clip
from uav_follow.benchmarks.tracker.scenes import score_scene
from uav_follow.cli.main import main
from uav_follow.evaluation.run import score_trackers
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.sources.datasets.discovery import open_sequence
from uav_follow.sources.sequence import GroundTruth

pytestmark = pytest.mark.slow


def run_benchmark(capsys, *arguments):
    """Return the printed tables' rows by their first cell."""
    assert main(["bench", "tracker", *map(str, arguments)]) == 0
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    return {row[0]: row[1:] for row in rows}


@pytest.mark.parametrize("name", ["pets09_person02", "uav123_group2_1"])
def test_target_is_kept_where_nanotrack_switches_to_a_distractor(tracker, shared, name):
    """Two of three sub-pixel starts must succeed: rounding in the libraries can decide a single run."""
    sequence, start, scores = open_sequence(shared / "footage" / name), tracker.start, []
    for offset_px in (0.0, 0.25, -0.25):
        tracker.start = lambda image, box, *args, dx=offset_px, **kwargs: start(
            image, (box[0] + dx, *box[1:]), *args, **kwargs
        )
        scores += score_trackers({"": lambda: tracker}, sequence).values()
        if sum(score.auc > 0.6 and score.wrong < 0.06 for score in scores) == 2:
            return
    pytest.fail(f"AUC and wrong time: {[(score.auc, score.wrong) for score in scores]}")


def test_target_is_kept_in_a_crowd_in_one_outfit(tracker):
    scene = Scene("s5", 8, SceneOptions(density="sparse", seconds=20))
    (score,) = score_scene({"": tracker}, scene, stride=4).values()
    assert score.state_accuracy > 0.6
    assert score.wrong < 0.03


def test_target_that_joins_a_marching_column_is_not_confused_at_5_fps(tracker):
    (score,) = score_scene({"": tracker}, Scene("s2", 9), stride=6).values()
    assert score.state_accuracy > 0.5
    assert score.wrong < 0.03


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_transforms_the_ground_truth_with_the_images(variant):
    images, boxes = zip(*render_walk(12), strict=True)
    marked = [np.zeros_like(image) for image in images]
    for image, box in zip(marked, np.array(boxes, int), strict=True):
        cv2.rectangle(image, box.tolist(), (255, 255, 255), -1)
    clip = VARIANTS[variant](Clip("walk", marked, GroundTruth.from_boxes(Path("walk"), np.array(boxes)), FPS))
    for image, box in zip(clip.images, clip.truth.boxes, strict=True):
        assert cv2.boundingRect(np.atleast_3d(image)[:, :, 0].copy()) == pytest.approx(box, abs=2)


@pytest.mark.skipif(not hasattr(cv2, "TrackerNano_create"), reason="needs OpenCV 4.7")
def test_baseline_scores_as_it_does_outside_the_harness(weights, capsys):
    arguments = ("--sequences", "otb_Crossing", "--tracker", "nanotrack")
    rows = run_benchmark(capsys, "footage", weights.parent / "footage", *arguments)
    assert float(rows["nanotrack"][0]) == pytest.approx(0.76, abs=0.02)


def test_ablation_switches_change_the_result(shared, capsys):
    rows = run_benchmark(
        capsys, "ablation", shared / "footage", "--sequences", "*wakeboard7", "--variants", "late"
    )
    assert rows["box regression"] != rows["nothing"] != rows["model update"]


def test_confidence_table_counts_every_box_after_the_selection(tmp_path, capsys):
    trackers = ("support.tiny_clips:ExactTracker", "support.tiny_clips:WrongBoxTracker")
    rows = run_benchmark(capsys, "confidence", write_clip(tmp_path / "clip", 4), "--tracker", *trackers)
    assert rows["0.97 to 1"] == ["6", "1.000", "50.0%"]


def test_scenes_and_cost_print_their_tables(capsys):
    rows = run_benchmark(capsys, "scenes", "--scenes", "thermal", "--seconds", "0.4", "--tracker", "follow")
    assert rows["thermal (3)"][0].endswith(" 0.0%")
    assert run_benchmark(capsys, "cost", "--seconds", "0.2", "--tracker", "follow")["follow"][0] == "4K"
