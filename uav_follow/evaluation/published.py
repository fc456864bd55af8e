"""The best scores that a dataset's authors published for its test split. None was measured here."""

import re
from dataclasses import dataclass

from uav_follow.sources.datasets import Dataset
from uav_follow.sources.sequence import CST, D_PTUAC, DatasetLayout


@dataclass(frozen=True)
class PublishedScore:
    tracker: str
    # By JSON key, under the rules of the dataset's toolkit.
    metrics: dict[str, float]
    source: str


# Other datasets have the same layouts, so a directory of the dataset must also match the pattern.
_SCORES_BY_LAYOUT = {
    D_PTUAC: (
        "ptuac",
        PublishedScore(
            "TATrack, fine-tuned",
            {"auc": 0.6474},
            "Alansari et al., Drone-Person Tracking in Uniform Appearance Crowd: A New Dataset, 2024",
        ),
    ),
    CST: (
        "(?<![a-z])cst",
        PublishedScore(
            "GlobalTrack", {"state_accuracy": 0.3592}, "Xie et al., CST Anti-UAV, arXiv:2507.23473, 2025"
        ),
    ),
}


def find_published_scores(dataset: Dataset, layout: DatasetLayout) -> list[PublishedScore]:
    """Return the scores for `dataset`, unless it is unrecognized or a training or validation split."""
    if layout not in _SCORES_BY_LAYOUT or re.search(r"-(train|val|validation)(-|$)", dataset.name.lower()):
        return []
    pattern, score = _SCORES_BY_LAYOUT[layout]
    return [score] if re.search(pattern, "/".join(dataset.root.parts[-2:]).lower()) else []
