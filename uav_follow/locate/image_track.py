"""A person's boxes throughout the video, merged from the passes between the user's selections."""

import bisect
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from uav_follow.geometry.arrays import Array
from uav_follow.geometry.box import Box
from uav_follow.locate.tracking_pass import PassStart, TrackingPass
from uav_follow.messages.picture import GroundMotion

# By frame index, a box, or None to stop the passes from both sides there.
Selections = Mapping[int, Box | None]

# Two passes are on the same person if this fraction of the smaller box is inside the other.
_MIN_OVERLAP_FRACTION = 0.5


@dataclass(frozen=True)
class ImageTrack:
    # In ascending order of frame index. The box is None where the person is not tracked.
    boxes: dict[int, Box | None] = field(default_factory=dict)
    ground_motions: dict[int, GroundMotion] = field(default_factory=dict)

    @cached_property
    def _indices(self) -> list[int]:
        return list(self.boxes)

    def interpolate_box(self, index: int, stamps_s: Array) -> Box | None:
        """Return the box in any frame, which may lie between two tracked frames."""
        number = bisect.bisect_left(self._indices, index)
        if index in self.boxes or not 0 < number < len(self._indices):
            return self.boxes.get(index)
        before, after = self._indices[number - 1 : number + 1]
        if not ((first := self.boxes[before]) and (second := self.boxes[after])):
            return None
        fraction = float((stamps_s[index] - stamps_s[before]) / (stamps_s[after] - stamps_s[before]))
        return Box(*(a + fraction * (b - a) for a, b in zip(first, second, strict=True)))

    def find_spans(self) -> list[tuple[int, int]]:
        """Return the first and the last frame index of each run of boxes."""
        groups = itertools.groupby(self.boxes, lambda index: self.boxes[index] is not None)
        runs = (list(indices) for has_box, indices in groups if has_box)
        return [(run[0], run[-1]) for run in runs]


def plan_passes(selections: Selections, frame_count: int) -> Iterator[tuple[PassStart, int]]:
    """Yield the start and the stop index of each pass: from every box to the selection on either side."""
    indices = [-1, *sorted(selections), frame_count]
    for previous, index, following in zip(indices, indices[1:], indices[2:], strict=False):
        if box := selections[index]:
            yield PassStart(index, box, True), following
            yield PassStart(index, box, False), previous


def merge_passes(
    selections: Selections, passes: Mapping[PassStart, TrackingPass], sample_indices: list[int]
) -> ImageTrack:
    """Return the track that `passes` give so far."""
    track, boxes = ImageTrack(), dict(selections)

    def get_pass(index: int, *, is_forward: bool) -> TrackingPass | None:
        box = selections.get(index)
        return passes.get(PassStart(index, box, is_forward)) if box else None

    for low, high in itertools.pairwise([-1, *sorted(selections), sample_indices[-1] + 1]):
        indices = sample_indices[
            bisect.bisect_right(sample_indices, low) : bisect.bisect_left(sample_indices, high)
        ]
        sources = [get_pass(low, is_forward=True), get_pass(high, is_forward=False)]
        forward, backward = (
            [source.boxes.get(index) if source else None for index in indices] for source in sources
        )
        switch = _find_switch(forward, backward) if all(sources) else len(indices) * bool(sources[0])
        boxes |= zip(indices, forward[:switch] + backward[switch:], strict=True)
        for source, motion_indices in zip(
            sources, (indices[:switch], [*indices[switch:], high]), strict=True
        ):
            motions = source.ground_motions if source else {}
            track.ground_motions.update(
                {index: motions[index] for index in motion_indices if index in motions}
            )
    track.boxes.update(sorted(boxes.items()))
    return track


def _find_switch(forward: list[Box | None], backward: list[Box | None]) -> int:
    """Return the position from which the backward pass replaces the forward one between two selections.

    A pass is reliable from its own selection up to a frame on which both agree. Without such a frame, the
    switch keeps the most boxes, and favors the nearer selection.
    """
    middle = len(forward) / 2
    agreements = [
        position
        for position, (a, b) in enumerate(zip(forward, backward, strict=True))
        if a and b and a.compute_intersection_area(b) > _MIN_OVERLAP_FRACTION * min(a.area, b.area)
    ]
    if agreements:
        return min(agreements, key=lambda position: abs(position - middle))
    gains = (bool(a) - bool(b) for a, b in zip(forward, backward, strict=True))
    scores = list(itertools.accumulate(gains, initial=0))
    return max(range(len(scores)), key=lambda position: (scores[position], -abs(position - middle)))
