"""The geometry of training samples and episodes, which needs no PyTorch."""

import cv2
import numpy as np
import pytest
from support.tiny_clips import detect_square, write_clip

from uav_follow.evaluation.recordings import find_recordings
from uav_follow.models.tracker_weights import get_packaged_weights_directory
from uav_follow.tracking.classifiers import FEATURES_BY_CLASSIFIER, load_classifiers
from uav_follow.training.augmentation import paste_target
from uav_follow.training.crops import CropJob, extract_crops
from uav_follow.training.episodes import EpisodeJob, run_episodes
from uav_follow.training.sampling import CropDataset, View


@pytest.fixture
def entry(tmp_path):
    return find_recordings([write_clip(tmp_path / "clip", 30)])[0]


@pytest.fixture
def dataset(entry, tmp_path):
    job = CropJob(entry, 5, tmp_path / "crops.npz")
    extract_crops(job, lambda _: None)
    return CropDataset([job])


@pytest.mark.parametrize("step_x", [0.8, -1.3])
@pytest.mark.parametrize("angle_rad", [0.0, np.pi / 2, np.pi])
def test_rendered_target_is_where_its_label_says(dataset, step_x, angle_rad):
    indices = np.array([2])
    view = View(indices, np.array([[20.0, -12.0]]), np.array([[step_x, 1.1]]), np.array([angle_rad]))
    x, y, w, h = detect_square(dataset.render_view(view, (255, 255))[0])
    (label,) = view.project_boxes(dataset.locate_targets(indices, indices))
    assert (x + w / 2, y + h / 2) == pytest.approx(127.5 + label[:2], abs=1.5)
    assert (w, h) == pytest.approx(label[2:], abs=2.5)


def test_pasted_target_is_centered_on_its_box_and_may_lie_outside_the_sample(dataset):
    random, sample = np.random.default_rng(0), np.zeros((100, 120, 3), np.uint8)
    paste_target(random, dataset, sample, 2, np.array([200.0, 0.0, 30.0, 40.0]))
    assert not sample.any()
    paste_target(random, dataset, sample, 2, np.array([20.0, -10.0, 30.0, 40.0]))
    x, y, w, h = detect_square(sample)
    assert (x + w / 2, y + h / 2, h) == pytest.approx((80, 40, 40), abs=2)


@pytest.mark.slow
def test_episodes_are_seeded_and_label_the_target(weights, entry, tmp_path):
    # Rivals are rated only after a loss of the target.
    for path in sorted(tmp_path.rglob("*.jpg"))[10:20]:
        cv2.imwrite(str(path), np.zeros_like(cv2.imread(str(path))))
    directory = get_packaged_weights_directory()
    job = EpisodeJob(entry, directory, load_classifiers(directory), 150, (3,))
    samples, repeated = (run_episodes(job, lambda _: None) for _ in range(2))
    for name, features in FEATURES_BY_CLASSIFIER.items():
        assert samples[name].shape[1] == len(features) + 2
        assert samples[name][:, -2].sum() > 5
        assert np.array_equal(samples[name], repeated[name])
