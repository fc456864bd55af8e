"""Metrics under the rules of a dataset's official toolkit, for comparison with published results.

The rules differ from those of `metrics` only on frames without a visible target or without a reported box.
"""

import math
from dataclasses import dataclass

import numpy as np

from uav_follow.evaluation.metrics import FloatArray, FrameComparison, ThresholdCurves, compute_center_errors
from uav_follow.geometry.box import compute_iou
from uav_follow.sources.annotations import Boxes, FrameMask, has_box
from uav_follow.sources.sequence import Toolkit

_HOLD_RULE = "A missing box repeats the previous box. "
TOOLKIT_RULES = {
    Toolkit.GOT10K: "Visible frames after the first are pooled, and boxes are clipped to the image.",
    Toolkit.PYTRACKING: _HOLD_RULE + "A frame without a true box fails AUC and precision.",
    Toolkit.OTB: _HOLD_RULE + "A frame without a true box fails AUC and passes precision.",
    Toolkit.LASOT: _HOLD_RULE + "A frame without the target fails.",
    Toolkit.ANTI_UAV: "A frame without the target fails AUC and passes precision.",
    Toolkit.CST: "A frame without the target passes if no box is given, and otherwise fails.",
}
# Center errors that pass and fail every threshold.
_PASSING_ERROR, _FAILING_ERROR = -1.0, math.inf
_GOT10K_IOU_THRESHOLDS = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False)
class ToolkitScore:
    """The toolkit's metrics and curves by JSON key, and their weight in an average."""

    metrics: dict[str, float]
    curves: dict[str, FloatArray]
    weight: int

    @classmethod
    def average(cls, scores: list["ToolkitScore"]) -> "ToolkitScore":
        weights = [score.weight for score in scores]
        metrics = {
            name: float(np.average([score.metrics[name] for score in scores], weights=weights))
            for name in scores[0].metrics
        }
        curves = {
            name: np.average([score.curves[name] for score in scores], axis=0, weights=weights)
            for name in scores[0].curves
        }
        return cls(metrics, curves, sum(weights))


class ToolkitComparison:
    """The per-frame errors of a tracker's boxes under the rules of `toolkit`."""

    def __init__(self, toolkit: Toolkit, comparison: FrameComparison, image_size: tuple[int, int]) -> None:
        self._toolkit, self._comparison = toolkit, comparison
        self._scored = np.full(len(comparison.boxes), toolkit in TOOLKIT_RULES)
        if toolkit is Toolkit.GOT10K:
            self._apply_got10k_rules(image_size)
        elif toolkit in (Toolkit.ANTI_UAV, Toolkit.CST):
            self._apply_anti_uav_rules()
        elif toolkit in TOOLKIT_RULES:
            self._apply_otb_family_rules()

    def compute_score(self, frame_mask: FrameMask | None = None) -> ToolkitScore | None:
        """Return the score of the sequence, or of `frame_mask`. None if the toolkit scores no such frame.

        The scores of frame masks are weighted by their frame counts, so that their average is pooled.
        """
        toolkit, mask = self._toolkit, self._scored if frame_mask is None else self._scored & frame_mask
        if not (frame_count := int(mask.sum())):
            return None
        iou = self._iou[mask]
        if toolkit is Toolkit.GOT10K:
            success = (
                frame_count - np.searchsorted(np.sort(iou), _GOT10K_IOU_THRESHOLDS, "right")
            ) / frame_count
            metrics = {"ao": float(iou.mean()), "sr_50": float(success[50]), "sr_75": float(success[75])}
            return ToolkitScore(metrics, {"success": success}, frame_count)
        all_curves = ThresholdCurves.from_errors(
            iou, self._distance_px[mask], self._normalized_distance[mask]
        )
        metrics, curves = all_curves.get_metrics(), dict(vars(all_curves))
        if toolkit is not Toolkit.PYTRACKING:
            # Only D-PTUAC publishes the area under this curve.
            del metrics["normalised_precision"]
        if toolkit in (Toolkit.PYTRACKING, Toolkit.LASOT):
            # These toolkits' own tables give the curve's value at 0.2.
            metrics["normalised_precision_at_20"] = float(all_curves.normalised_precision[20])
        else:
            del curves["normalised_precision"]
        if toolkit in (Toolkit.ANTI_UAV, Toolkit.CST):
            state_accuracy = self._comparison.compute_accuracy(frame_mask).state_accuracy
            if math.isnan(state_accuracy):
                return None
            metrics["state_accuracy"] = state_accuracy
        return ToolkitScore(metrics, curves, 1 if frame_mask is None else frame_count)

    def _compute_errors(self, boxes: Boxes, true_boxes: Boxes) -> None:
        self._iou = compute_iou(boxes, true_boxes)
        self._distance_px, self._normalized_distance = compute_center_errors(boxes, true_boxes)

    def _apply_got10k_rules(self, image_size: tuple[int, int]) -> None:
        def clip_to_image(boxes: Boxes) -> Boxes:
            corner = boxes[:, :2].clip(0, image_size)
            return np.hstack([corner, boxes[:, 2:].clip(0, image_size - corner)])

        ground_truth = self._comparison.ground_truth
        self._compute_errors(clip_to_image(self._comparison.boxes), clip_to_image(ground_truth.boxes))
        self._scored = ground_truth.visible.copy()
        self._scored[ground_truth.visible.argmax()] = False

    def _apply_anti_uav_rules(self) -> None:
        boxes = np.nan_to_num(self._comparison.boxes)
        true_boxes = np.nan_to_num(self._comparison.ground_truth.annotated_boxes)
        self._compute_errors(boxes, true_boxes)
        if self._toolkit is Toolkit.CST:
            self._iou[~boxes.any(axis=1) & ~true_boxes.any(axis=1)] = 1
        else:
            invalid = _find_invalid_boxes(true_boxes)
            self._iou[invalid], self._distance_px[invalid] = 0, _PASSING_ERROR

    def _apply_otb_family_rules(self) -> None:
        """Score as OTB's MATLAB toolkit (also used by UAV123, DTB70, UAVDT), LaSOT or pytracking does."""
        toolkit, comparison = self._toolkit, self._comparison
        true_boxes = comparison.ground_truth.annotated_boxes
        # A missing box is held unless the true box is NaN, which only the OTB family writes for absence.
        held = ~comparison.reported & (has_box(true_boxes) | (toolkit is not Toolkit.OTB))
        boxes = comparison.boxes[np.maximum.accumulate(np.where(held, 0, np.arange(len(true_boxes))))]
        self._compute_errors(boxes, true_boxes)
        invalid = _find_invalid_boxes(true_boxes)
        self._iou[invalid], self._normalized_distance[invalid] = 0, _PASSING_ERROR
        self._distance_px[invalid] = _FAILING_ERROR if toolkit is Toolkit.PYTRACKING else _PASSING_ERROR
        if toolkit is Toolkit.LASOT:
            absent = comparison.ground_truth.absent
            self._iou[absent] = 0
            self._distance_px[absent] = self._normalized_distance[absent] = _FAILING_ERROR


def _find_invalid_boxes(true_boxes: Boxes) -> FrameMask:
    """Return OTB's mask of invalid true boxes, which includes those at the top or left image border."""
    return np.asarray(~(true_boxes > 0).all(axis=1))
