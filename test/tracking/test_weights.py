"""Model directories that `uav-follow train` wrote, also those without the compact network."""

import itertools
import json
import shutil

import pytest
from support.tracking_clips import is_on_target, render_walk, track_frames

from uav_follow import create_tracker
from uav_follow.errors import InputFileError
from uav_follow.models.tracker_weights import (
    APPEARANCE_FILE,
    CLASSIFIER_FILE,
    COMPACT_FILES,
    get_packaged_weights_directory,
)
from uav_follow.tracking.classifiers import load_classifiers


@pytest.fixture
def weights_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    return shutil.copytree(get_packaged_weights_directory(), tmp_path / "tracker")


def test_directory_without_the_compact_network_uses_the_packaged_one(weights_directory):
    for name in COMPACT_FILES:
        (weights_directory / name).unlink()
    stored = json.loads((weights_directory / CLASSIFIER_FILE).read_text())
    del stored["compact_candidate"]
    stored["confidence"] = stored.pop("compact_confidence")
    stored["siamese_confidence"]["bias"] = 1.25
    (weights_directory / CLASSIFIER_FILE).write_text(json.dumps(stored))
    assert load_classifiers(weights_directory)["siamese_confidence"].bias == 1.25
    assert is_on_target(*track_frames(create_tracker("follow"), render_walk(8))[-1])


def test_directory_without_the_rival_classifier_uses_the_packaged_one(weights_directory):
    stored = json.loads((weights_directory / CLASSIFIER_FILE).read_text())
    expected = stored.pop("rival")
    (weights_directory / CLASSIFIER_FILE).write_text(json.dumps(stored))
    assert load_classifiers(weights_directory)["rival"].bias == expected["bias"]


@pytest.mark.parametrize("name", [*COMPACT_FILES, APPEARANCE_FILE, CLASSIFIER_FILE])
@pytest.mark.parametrize("byte_count", [None, 0, 100], ids=["missing", "empty", "truncated"])
def test_damaged_file_is_named(weights_directory, name, byte_count):
    path = weights_directory / name
    if byte_count is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputFileError, match=name):
        create_tracker("follow")


@pytest.mark.parametrize(
    ("source", "destination"), list(itertools.permutations([*COMPACT_FILES, APPEARANCE_FILE], 2))
)
def test_file_of_another_network_is_named(weights_directory, source, destination):
    shutil.copyfile(weights_directory / source, weights_directory / destination)
    with pytest.raises(InputFileError, match=destination):
        create_tracker("follow")
