"""The correlation that continues a track between two runs of the Siamese network."""

import numpy as np
import pytest
from support.tracking_clips import BLUE, RED, create_person_box, draw_people, render_ground

from uav_follow.tracking.patch_matcher import PatchMatcher
from uav_follow.vision.patch_sampler import PatchSampler

BOX = create_person_box(200, 160)
MIN_CORRELATION = 0.8


def match_in_image(image):
    matcher = PatchMatcher(PatchSampler(draw_people(render_ground(), (BOX, RED))), BOX)
    return matcher.match_box(PatchSampler(image), BOX, MIN_CORRELATION)


def test_small_shifts_are_measured_within_half_a_pixel():
    for shift_px in np.random.default_rng(0).uniform(-3, 3, (20, 2)):
        moved = create_person_box(*(BOX.center + shift_px))
        assert match_in_image(draw_people(render_ground(), (moved, RED))) == pytest.approx(moved, abs=0.5)


@pytest.mark.parametrize(
    "people",
    [[], [(create_person_box(207, 160), RED)], [(BOX, RED), (create_person_box(202, 170, 1.6), BLUE)]],
    ids=["absent", "beyond the window", "occluded"],
)
def test_doubtful_match_is_left_to_the_network(people):
    assert match_in_image(draw_people(render_ground(), *people)) is None


def test_black_frame_has_no_match():
    assert match_in_image(np.zeros_like(render_ground())) is None
