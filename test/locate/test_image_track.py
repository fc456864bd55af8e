"""Merging the tracker's passes between a user's selections."""

from types import SimpleNamespace

import numpy as np
import pytest

from uav_follow.geometry.box import Box
from uav_follow.locate.image_track import ImageTrack, merge_passes, plan_passes
from uav_follow.locate.tracking_pass import PassStart

# The person, a distractor, and no box.
BOXES = {"p": Box(0, 0, 10, 20), "d": Box(50, 0, 10, 20), ".": None}


def merge(selections, results):
    """Merge passes given as {(start index, is_forward): one character of BOXES for each of 10 frames}."""
    passes = {
        PassStart(index, BOXES["p"], is_forward): SimpleNamespace(
            boxes=dict(enumerate(map(BOXES.get, text))), ground_motions={}
        )
        for (index, is_forward), text in results.items()
    }
    track = merge_passes({index: BOXES[name] for index, name in selections.items()}, passes, list(range(10)))
    return "".join({box: name for name, box in BOXES.items()}[box] for box in track.boxes.values())


@pytest.mark.parametrize(
    ("forward", "backward", "expected"),
    [
        ("ppdddddddd", "pppppppppp", "pppppppppp"),
        ("pppppppppp", "ddddddddpp", "pppppppppp"),
        ("ppppppp...", "........pp", "ppppppp.pp"),
        ("ppp..ddddd", "ddd..ppppp", "ppp..ppppp"),
    ],
)
def test_second_selection_corrects_the_frames_between(forward, backward, expected):
    assert merge({0: "p", 9: "p"}, {(0, True): forward, (9, False): backward}) == expected


def test_cut_stops_the_passes():
    assert merge({1: ".", 4: "p", 7: "."}, {(4, True): "p" * 10, (4, False): "p" * 10}) == "..ppppp..."
    stops = [stop for _, stop in plan_passes({1: None, 4: BOXES["p"], 7: None}, 10)]
    assert stops == [7, 1]


def test_box_is_interpolated_only_between_tracked_frames():
    track = ImageTrack({0: BOXES["p"], 2: BOXES["d"], 4: None})
    boxes = [track.interpolate_box(index, np.array([0, 0.1, 0.5, 0.6, 0.7, 0.8])) for index in (1, 3, 5)]
    assert boxes == [Box(10, 0, 10, 20), None, None]
