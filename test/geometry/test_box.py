"""Intersection over union of single boxes and of arrays."""

import math

import numpy as np
import pytest

from uav_follow.geometry.box import Box, compute_iou

BOXES = np.array([[0.0, 0.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0], [5.0, 0.0, 2.0, 2.0]])


def test_iou_broadcasts_and_matches_box_iou():
    expected = np.array([[1, 1 / 7, 0], [1 / 7, 1, 0], [0, 0, 1]])
    assert compute_iou(BOXES[:, None], BOXES) == pytest.approx(expected)
    assert [Box(*BOXES[0]).iou(Box(*row)) for row in BOXES] == pytest.approx(expected[0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, math.nan])
def test_iou_of_empty_or_nan_box_is_zero(value):
    box = np.full(4, value)
    assert compute_iou(box, box) == compute_iou(box, BOXES[0]) == 0
