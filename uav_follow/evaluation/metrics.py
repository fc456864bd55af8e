"""One-pass evaluation (OPE) metrics of a tracker's boxes against ground truth."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from uav_follow.geometry.box import compute_centers, compute_iou
from uav_follow.sources.annotations import Boxes, FrameMask, has_box
from uav_follow.sources.sequence import GroundTruth

FloatArray: TypeAlias = NDArray[np.float64]

IOU_THRESHOLDS = np.linspace(0, 1, 21)
DISTANCE_THRESHOLDS_PX = np.arange(51.0)
NORMALIZED_THRESHOLDS = np.arange(51) / 100
PRECISION_DISTANCE_PX = 20
# A box with a lower IoU counts as wrong: it is on a distractor or the background.
MIN_ON_TARGET_IOU = 0.1


def compute_center_errors(boxes: Boxes, true_boxes: Boxes) -> tuple[FloatArray, FloatArray]:
    """Return the center errors in pixels and normalized by the true box size; NaN without a box."""
    offsets = compute_centers(boxes) - compute_centers(true_boxes)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.linalg.norm(offsets, axis=1), np.linalg.norm(offsets / true_boxes[:, 2:], axis=1)


def find_true_intervals(mask: FrameMask) -> list[tuple[int, int]]:
    """Return the [start, stop) indices of each run of true values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


@dataclass(frozen=True, eq=False)
class ThresholdCurves:
    """The fraction of frames that pass each threshold. All NaN if there are no frames."""

    success: FloatArray
    precision: FloatArray
    normalised_precision: FloatArray

    @classmethod
    def from_errors(
        cls, iou: FloatArray, distance_px: FloatArray, normalized_distance: FloatArray
    ) -> "ThresholdCurves":
        count = len(iou) or math.nan
        return cls(
            (len(iou) - np.searchsorted(np.sort(iou), IOU_THRESHOLDS, "right")) / count,
            np.searchsorted(np.sort(distance_px), DISTANCE_THRESHOLDS_PX, "right") / count,
            np.searchsorted(np.sort(normalized_distance), NORMALIZED_THRESHOLDS, "right") / count,
        )

    @classmethod
    def average(cls, curves: list["ThresholdCurves"], weights: list[int]) -> "ThresholdCurves":
        return cls(
            *(
                _compute_weighted_mean([getattr(curve, field.name) for curve in curves], weights)
                for field in dataclasses.fields(cls)
            )
        )

    def get_metrics(self) -> dict[str, float]:
        return {
            "auc": float(self.success.mean()),
            "precision": float(self.precision[PRECISION_DISTANCE_PX]),
            "normalised_precision": float(self.normalised_precision.mean()),
        }


@dataclass(frozen=True, eq=False)
class Accuracy:
    """The metrics of an arbitrary set of frames. A metric over no frames is NaN."""

    curves: ThresholdCurves
    state_accuracy: float
    wrong: float
    visible_frame_count: int
    labeled_frame_count: int

    @classmethod
    def average(cls, accuracies: Iterable["Accuracy"], *, pooled: bool = False) -> "Accuracy":
        """Return the mean, weighting `accuracies` equally, or by frame count if `pooled`."""
        accuracies = list(accuracies)
        visible, labeled = (
            [accuracy.visible_frame_count for accuracy in accuracies],
            [accuracy.labeled_frame_count for accuracy in accuracies],
        )
        curve_weights, weights = (
            counts if pooled else [min(count, 1) for count in counts] for counts in (visible, labeled)
        )
        return cls(
            ThresholdCurves.average([accuracy.curves for accuracy in accuracies], curve_weights),
            float(_compute_weighted_mean([accuracy.state_accuracy for accuracy in accuracies], weights)),
            float(_compute_weighted_mean([accuracy.wrong for accuracy in accuracies], weights)),
            sum(visible),
            sum(labeled),
        )

    def get_metrics(self) -> dict[str, float]:
        fractions = {"state_accuracy": self.state_accuracy, "wrong": self.wrong}
        return self.curves.get_metrics() | fractions | {"frames": self.labeled_frame_count}


@dataclass(frozen=True, eq=False)
class Score:
    """The metrics of one sequence, or their aggregate over several."""

    accuracy: Accuracy
    wrong_s: float
    false_reacquisitions: int
    # The re-acquisition latency for each reappearance of the target; NaN if it was not re-acquired.
    reacquire_s: tuple[float, ...]
    # The wall-clock time and thread CPU time of each update. Empty for precomputed results.
    wall_s: FloatArray
    cpu_s: FloatArray

    @classmethod
    def aggregate(cls, scores: Iterable["Score"]) -> "Score":
        """Aggregate `scores`: average the fractions, sum counts and durations, and pool update times."""
        scores = list(scores)
        return cls(
            Accuracy.average(score.accuracy for score in scores),
            sum(score.wrong_s for score in scores),
            sum(score.false_reacquisitions for score in scores),
            tuple(latency_s for score in scores for latency_s in score.reacquire_s),
            np.concatenate([score.wall_s for score in scores]),
            np.concatenate([score.cpu_s for score in scores]),
        )

    @property
    def auc(self) -> float:
        return self.accuracy.curves.get_metrics()["auc"]

    @property
    def state_accuracy(self) -> float:
        return self.accuracy.state_accuracy

    @property
    def wrong(self) -> float:
        return self.accuracy.wrong

    def figures(self) -> dict[str, float]:
        """Return every scalar metric by its JSON key."""
        latencies_s = [latency_s for latency_s in self.reacquire_s if not math.isnan(latency_s)]
        median_s, p99_s = np.percentile(self.wall_s, [50, 99]) if len(self.wall_s) else (math.nan, math.nan)
        return self.accuracy.get_metrics() | {
            "wrong_s": self.wrong_s,
            "false_reacquisitions": self.false_reacquisitions,
            "returns": len(self.reacquire_s),
            "reacquired": len(latencies_s),
            "reacquire_s": _compute_mean(np.array(latencies_s)),
            "median_ms": float(median_s) * 1000,
            "p99_ms": float(p99_s) * 1000,
            "cpu_mean_ms": _compute_mean(self.cpu_s) * 1000,
        }


class FrameComparison:
    """A per-frame comparison of tracker boxes with ground truth.

    The initialization frame counts as an exact match.
    """

    def __init__(self, boxes: Boxes, ground_truth: GroundTruth) -> None:
        self.ground_truth = ground_truth
        self.boxes = boxes.copy()
        self._start_index = int(ground_truth.visible.argmax())
        self.boxes[self._start_index] = ground_truth.boxes[self._start_index]
        self.reported = has_box(self.boxes)
        self.labeled = ground_truth.visible | ground_truth.absent
        self.iou = compute_iou(self.boxes, ground_truth.boxes)
        self.distance_px, self.normalized_distance = compute_center_errors(self.boxes, ground_truth.boxes)
        self.on_target = self.iou >= MIN_ON_TARGET_IOU
        self.wrong = self.reported & self.labeled & ~self.on_target

    def compute_accuracy(self, frame_mask: FrameMask | None = None) -> Accuracy:
        """Return the accuracy over the labeled frames in `frame_mask`, or over all of them."""
        labeled = self.labeled if frame_mask is None else self.labeled & frame_mask
        visible = self.ground_truth.visible & labeled
        return Accuracy(
            ThresholdCurves.from_errors(
                self.iou[visible], self.distance_px[visible], self.normalized_distance[visible]
            ),
            _compute_mean(np.where(self.ground_truth.absent, ~self.reported, self.iou)[labeled]),
            _compute_mean(self.wrong[labeled]),
            int(visible.sum()),
            int(labeled.sum()),
        )

    def compute_score(
        self, fps: float, wall_s: FloatArray | None = None, cpu_s: FloatArray | None = None
    ) -> Score:
        return Score(
            self.compute_accuracy(),
            int(self.wrong.sum()) / fps,
            int((self.wrong[1:] & ~self.reported[:-1]).sum()),
            tuple(frame_count / fps for frame_count in self._count_reacquisition_frames()),
            np.empty(0) if wall_s is None else wall_s,
            np.empty(0) if cpu_s is None else cpu_s,
        )

    def _count_reacquisition_frames(self) -> list[float]:
        """Return the frames from each reappearance to re-acquisition, or NaN if none."""
        reappearances = [
            self.on_target[start:stop]
            for start, stop in find_true_intervals(~self.ground_truth.absent)
            if start > self._start_index
        ]
        return [float(on_target.argmax()) if on_target.any() else math.nan for on_target in reappearances]


def _compute_mean(values: NDArray[Any]) -> float:
    return float(values.mean()) if len(values) else math.nan


def _compute_weighted_mean(values: list[Any], weights: list[int]) -> Any:
    """Return the weighted mean along the first axis. NaN values must have zero weight."""
    return np.tensordot(np.array(weights), np.nan_to_num(values), 1) / (sum(weights) or math.nan)
