"""The evaluation summary: the data behind the JSON file, the tables and the report."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from uav_follow.evaluation.attributes import DATASET_GROUP, DERIVED_GROUP, SIZE_CLASSES, SIZE_GROUP, Attribute
from uav_follow.evaluation.failures import Failure
from uav_follow.evaluation.harness import SequenceResult, SkippedSequence, get_strip_path
from uav_follow.evaluation.metrics import Accuracy, FloatArray, Score
from uav_follow.evaluation.published import find_published_scores
from uav_follow.evaluation.toolkits import TOOLKIT_RULES, ToolkitScore
from uav_follow.sources.datasets import Dataset
from uav_follow.sources.sequence import Toolkit

Summary = dict[str, Any]

_BUILT_IN_GROUPS = (DATASET_GROUP, SIZE_GROUP, DERIVED_GROUP)


def summarize_results(dataset: Dataset, items: Iterable[SequenceResult | SkippedSequence]) -> Summary:
    """Aggregate `items` over the sequences on which every tracker finished. NaN becomes None."""
    items = list(items)
    results = [item for item in items if isinstance(item, SequenceResult)]
    scored = [result for result in results if result.trackers]
    tracker_names = list(scored[0].trackers) if scored else []
    toolkit = _find_common_toolkit(scored)
    published = find_published_scores(dataset, scored[0].layout) if toolkit else []
    summary = {
        "dataset": dataset.name,
        "layouts": [name for name, _ in Counter(result.layout.name for result in results).most_common()],
        "toolkit": {"name": toolkit.value, "rules": TOOLKIT_RULES[toolkit]} if toolkit else None,
        "trackers": {name: _summarize_tracker(name, scored, toolkit) for name in tracker_names},
        "published": [dataclasses.asdict(score) for score in published],
        "sequence_attributes": _summarize_sequence_attributes(scored, tracker_names, toolkit),
        "frame_attributes": _summarize_frame_attributes(scored, tracker_names, toolkit),
        "sequences": {result.name: _summarize_sequence(result, toolkit) for result in scored},
        "truth_withheld": [result.name for result in results if not result.trackers],
        "resumed_runs": sum(result.resumed_run_count for result in results),
        "problems": [dataclasses.asdict(item) for item in items if isinstance(item, SkippedSequence)],
    }
    return {key: _replace_nan_with_none(value) for key, value in summary.items()}


def _find_common_toolkit(results: list[SequenceResult]) -> Toolkit | None:
    """Return the toolkit of all sequences, or None if they differ or it produced no score."""
    toolkits = {result.layout.toolkit for result in results}
    has_scores = any(
        tracker_result.toolkit_score for result in results for tracker_result in result.trackers.values()
    )
    return toolkits.pop() if len(toolkits) == 1 and has_scores else None


def _summarize_tracker(name: str, results: list[SequenceResult], toolkit: Toolkit | None) -> Summary:
    score = Score.aggregate(result.trackers[name].score for result in results)
    toolkit_scores = list(filter(None, (result.trackers[name].toolkit_score for result in results)))
    mean = ToolkitScore.average(toolkit_scores) if toolkit else None
    return score.figures() | {
        "toolkit": mean.metrics if mean else None,
        "curves": _convert_curves(vars(score.accuracy.curves)),
        "toolkit_curves": _convert_curves(mean.curves) if mean else None,
    }


def _convert_curves(curves: dict[str, FloatArray]) -> dict[str, list[float]]:
    return {name: curve.tolist() for name, curve in curves.items()}


def _average_toolkit_metrics(
    scores: list[ToolkitScore | None], toolkit: Toolkit | None
) -> dict[str, float] | None:
    """Return the mean metrics, or None without a score or without a `toolkit` that all sequences share."""
    present_scores = list(filter(None, scores))
    return ToolkitScore.average(present_scores).metrics if toolkit and present_scores else None


def _summarize_sequence(result: SequenceResult, toolkit: Toolkit | None) -> Summary:
    def summarize_failure(tracker: str, failure: Failure) -> Summary:
        return {
            "first_frame": failure.start + 1,
            "last_frame": failure.stop,
            "start_s": failure.start_s,
            "duration_s": failure.duration_s,
            "wrong_s": failure.wrong_s,
            "strip": get_strip_path(result.name, tracker, failure).as_posix(),
        }

    return {
        "description": result.description,
        "attributes": [
            attribute._asdict() for attribute in sorted(result.attributes, key=_get_attribute_sort_key)
        ],
        "trackers": {
            name: tracker_result.score.figures()
            | {
                "toolkit": _average_toolkit_metrics([tracker_result.toolkit_score], toolkit),
                "failures": [summarize_failure(name, failure) for failure in tracker_result.failures],
            }
            for name, tracker_result in result.trackers.items()
        },
    }


def _summarize_sequence_attributes(
    results: list[SequenceResult], tracker_names: list[str], toolkit: Toolkit | None
) -> list[Summary]:
    rows = []
    attributes = {attribute for result in results for attribute in result.attributes}
    for attribute in sorted(attributes, key=_get_attribute_sort_key):
        matching_results = [result for result in results if attribute in result.attributes]
        means = {
            name: Accuracy.average(result.trackers[name].score.accuracy for result in matching_results)
            for name in tracker_names
        }
        rows.append(_create_attribute_row(attribute, len(matching_results), means))
        for name, metrics in rows[-1]["trackers"].items():
            scores = [result.trackers[name].toolkit_score for result in matching_results]
            metrics["toolkit"] = _average_toolkit_metrics(scores, toolkit)
    return rows


def _summarize_frame_attributes(
    results: list[SequenceResult], tracker_names: list[str], toolkit: Toolkit | None
) -> list[Summary]:
    accuracies: dict[Attribute, dict[str, list[Accuracy]]] = {}
    for result in results:
        for name, tracker_result in result.trackers.items():
            for attribute, accuracy in tracker_result.accuracy_by_frame_attribute.items():
                accuracies.setdefault(attribute, {}).setdefault(name, []).append(accuracy)
    rows = []
    for attribute in sorted(accuracies, key=_get_attribute_sort_key):
        means = {name: Accuracy.average(accuracies[attribute][name], pooled=True) for name in tracker_names}
        rows.append(_create_attribute_row(attribute, len(accuracies[attribute][tracker_names[0]]), means))
        for name, metrics in rows[-1]["trackers"].items():
            scores = [
                result.trackers[name].toolkit_score_by_frame_attribute.get(attribute) for result in results
            ]
            metrics["toolkit"] = _average_toolkit_metrics(scores, toolkit)
    return rows


def _create_attribute_row(attribute: Attribute, sequence_count: int, means: dict[str, Accuracy]) -> Summary:
    return attribute._asdict() | {
        "sequences": sequence_count,
        "frames": next(iter(means.values())).labeled_frame_count,
        "trackers": {name: mean.get_metrics() for name, mean in means.items()},
    }


def _get_attribute_sort_key(attribute: Attribute) -> tuple[int, str, int, str]:
    """Return a sort key that puts user-defined groups first and size classes in ascending order."""
    group, name = attribute
    group_index = _BUILT_IN_GROUPS.index(group) if group in _BUILT_IN_GROUPS else -1
    return group_index, group, SIZE_CLASSES.index(name) if name in SIZE_CLASSES else 0, name


def _replace_nan_with_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_nan_with_none(element) for key, element in value.items()}
    if isinstance(value, list):
        return [_replace_nan_with_none(element) for element in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def format_table(rows: list[list[str]], text_column_count: int = 1) -> str:
    """Return `rows` as a table, with the first `text_column_count` columns left-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(widths[index]) if index < text_column_count else text.rjust(widths[index])
            for index, text in enumerate(row)
        )
        for row in rows
    )
