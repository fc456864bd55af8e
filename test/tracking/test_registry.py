import logging
import shutil

import pytest
from support.tracking_clips import is_on_target, render_walk, track_frames

from uav_follow import create_tracker
from uav_follow.errors import InputError
from uav_follow.models.catalog import MODELS
from uav_follow.tracking.registry import resolve_tracker_name


def test_auto_selects_follow_without_nanotrack_and_logs_the_reason(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    with caplog.at_level(logging.INFO, "uav_follow"):
        assert resolve_tracker_name("auto") == "follow"
    assert f"there is no {tmp_path}" in caplog.text
    with pytest.raises(InputError, match="uav-follow models get"):
        create_tracker("follow-nano")


def test_published_files_suffice_for_follow_nano(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    for file in MODELS["nanotrack"].files:
        file.path.parent.mkdir(exist_ok=True)
        shutil.copy(weights / file.name, file.path)
    assert MODELS["nanotrack"].state == "present"
    assert resolve_tracker_name("auto") == "follow-nano"
    assert is_on_target(*track_frames(create_tracker(), render_walk(10))[-1])


def test_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match="follow-nano"):
        create_tracker("follow_nano")
