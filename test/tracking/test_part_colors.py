"""The part color model gives evidence only as far as it has separated the target from distractors."""

import numpy as np
import pytest
from support.tracking_clips import create_person_box, draw_people, render_ground

from uav_follow.tracking.part_colors import PartColorModel
from uav_follow.tracking.search_window import CellLayout, SearchWindow
from uav_follow.vision.patch_sampler import PatchSampler

SHIRT, FADED_SHIRT = (60, 60, 200), (68, 60, 190)
TARGET, DISTRACTOR = create_person_box(200, 160), create_person_box(240, 160)


def create_window(distractor_shirt, illumination=1.0):
    image = draw_people(render_ground(), (TARGET, SHIRT), (DISTRACTOR, distractor_shirt))
    sampler = PatchSampler((image * illumination).astype(np.uint8))
    return SearchWindow(sampler, TARGET, CellLayout.from_box(TARGET))


def measure_pair(model, window, offset_px=0.0):
    centers = np.add([TARGET.center, DISTRACTOR.center], (offset_px, 0))
    return model.measure_colors(window, np.array([window.to_cell_position(*center) for center in centers]))


def train_model(distractor_shirt, distractor_count=1):
    window = create_window(distractor_shirt)
    model = PartColorModel(window, window.to_cell_position(*TARGET.center))
    for _ in range(60):
        target, distractor = measure_pair(model, window)
        model.update_model(target, [distractor] * distractor_count, 0.2)
    return model


def compute_llrs(model, illumination=1.0, offset_px=0.0):
    return model.compute_llrs(measure_pair(model, create_window(FADED_SHIRT, illumination), offset_px))


@pytest.mark.parametrize("illumination", [1.0, 0.95])
def test_faded_shirt_of_the_same_color_is_a_distractor(illumination):
    target_llr, distractor_llr = compute_llrs(train_model(FADED_SHIRT), illumination)
    assert target_llr > 1
    assert distractor_llr < -4


@pytest.mark.parametrize("offset_px", [-6, 6])
def test_background_in_an_off_center_box_does_not_change_the_shirt_color(offset_px):
    model, window = train_model(FADED_SHIRT), create_window(FADED_SHIRT)
    centered, shifted = (measure_pair(model, window, each)[:, 1] for each in (0, offset_px))
    assert np.abs(shifted - centered).max() < np.abs(centered[0] - centered[1]).max() / 4


def test_identical_distractors_give_negligible_evidence():
    assert compute_llrs(train_model(SHIRT)) == pytest.approx([0, 0], abs=1)


def test_there_is_no_evidence_before_a_distractor_was_seen():
    assert not compute_llrs(train_model(FADED_SHIRT, distractor_count=0)).any()


def test_half_a_second_on_a_distractor_does_not_disable_the_evidence_against_them():
    model = train_model(FADED_SHIRT)
    _, distractor = measure_pair(model, create_window(FADED_SHIRT))
    for _ in range(5):
        model.update_model(distractor, [], 0.1)
    target_llr, distractor_llr = compute_llrs(model)
    assert target_llr > 1
    assert distractor_llr < -4
