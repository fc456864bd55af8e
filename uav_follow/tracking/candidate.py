"""A candidate for the target in one frame."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.tracking.search_window import SearchWindow

# Below this color LLR, a candidate's colors differ from the target's by more than their usual variation.
_MIN_MATCHING_COLOR_LLR = -1.0


class Descriptors(NamedTuple):
    """The appearance of one box, or of several with one row each."""

    embedding: Array
    color_histogram: Array
    # The histogram as a unit vector that is weighted against the background.
    color_vector: Array
    part_colors: Array

    def get_row(self, index: int) -> "Descriptors":
        return Descriptors(*(rows[index] for rows in self))


@dataclass(eq=False)
class Candidate:
    """A position at which the correlation filter or the Siamese network responds."""

    box: Box
    # The log-likelihood ratio (LLR) of the target to anything else, from the more favorable classifier.
    detection_llr: float
    # The LLR from all cues, including those that separate the target from look-alikes.
    identity_llr: float
    # The classifier's inputs. Those from the Siamese network are NaN if it did not cover the box.
    features: dict[str, float]
    descriptors: Descriptors
    window: SearchWindow
    spectrum: Array

    @property
    def has_siamese_features(self) -> bool:
        return not math.isnan(self.features["siamese_logit"])

    @property
    def has_matching_colors(self) -> bool:
        return self.features["color_llr"] > _MIN_MATCHING_COLOR_LLR
