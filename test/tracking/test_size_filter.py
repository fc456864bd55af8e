"""The target's size under occlusion, and while its distance changes."""

import math
from types import SimpleNamespace

import pytest

from uav_follow.geometry.box import Box
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.size_filter import SizeFilter
from uav_follow.vision.box_filter import BoxKalmanFilter

PERIOD_S = 0.1


def filter_heights(heights_px, *, logit_change=5.0, is_target_fast=False):
    """Return the last filtered height of a target that was 100 pixels tall. None is a missing target."""
    candidate = SimpleNamespace(features={"siamese_change": logit_change})
    tracks = SimpleNamespace(
        target=SimpleNamespace(motion=BoxKalmanFilter(Box(0, 0, 40, 100)), candidate=candidate),
        confident_motion=BoxKalmanFilter(Box(0, 0, 40, 100)),
        statistics=SimpleNamespace(is_occlusion_likely=False),
        is_target_fast=is_target_fast,
        is_overlapped=lambda *_: False,
    )
    size_filter = SizeFilter(tracks, TrackerConfig())
    for height_px in heights_px:
        tracks.is_target_missing = height_px is None
        size_filter.predict_size(PERIOD_S)
        if height_px:
            size_filter.update_size(Box(0, 0, 0.4 * height_px, height_px), PERIOD_S, is_regressed=True)
    return tracks.target.motion.h


def test_poor_match_enlarges_only_a_fast_target():
    assert filter_heights([150] * 3, logit_change=-6.0) < 102
    assert filter_heights([150] * 3, logit_change=-6.0, is_target_fast=True) > 140


def test_poor_match_still_shrinks_the_box():
    assert filter_heights([70] * 3, logit_change=-6.0) < 73


def test_missing_target_has_its_last_confident_size():
    assert filter_heights([90, 70, 50, None, None]) == 100


def test_growth_rate_halves_the_lag_behind_an_approaching_target():
    heights_px = [100 * math.exp(0.5 * PERIOD_S * index) for index in range(1, 31)]
    # Smoothing alone lags by 2.9%.
    assert filter_heights(heights_px) == pytest.approx(heights_px[-1], rel=0.016)
