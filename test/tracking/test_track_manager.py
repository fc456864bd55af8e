"""The evidence that the target's track needs to move to another position."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from support.tracking_clips import create_person_box

from uav_follow.messages.picture import TrackState
from uav_follow.models.tracker_weights import get_weights_directory
from uav_follow.tracking.candidate import Candidate, Descriptors
from uav_follow.tracking.classifiers import load_classifiers
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.distractor_statistics import DistractorStatistics
from uav_follow.tracking.result_policy import ResultPolicy
from uav_follow.tracking.target_odds import find_dominant_track
from uav_follow.tracking.track import Track
from uav_follow.tracking.track_manager import TrackManager
from uav_follow.vision.camera_motion import NO_CAMERA_MOTION
from uav_follow.vision.patch_sampler import PatchSampler


def create_candidate(x_px, llr, y_px=100):
    window = SimpleNamespace(region=create_person_box(x_px, 100, scale=4))
    features = {"color_llr": 2.0, "recent_similarity": 0.9, "siamese_logit": 5.0}
    features |= {"initial_similarity": 0.9, "initial_similarity_change": 0.0}
    descriptors = Descriptors(*np.ones((4, 1)))
    return Candidate(create_person_box(x_px, y_px), llr, llr, features, descriptors, window, np.zeros(0))


@pytest.mark.parametrize(
    ("is_crowded", "x_px", "y_px", "expected"),
    [(True, 122, 100, False), (True, 100, 128, False), (True, 108, 100, True), (False, 122, 100, True)],
)
def test_track_resumes_beside_its_prediction_only_outside_a_crowd(
    monkeypatch, is_crowded, x_px, y_px, expected
):
    monkeypatch.setattr(DistractorStatistics, "is_crowded", is_crowded)
    tracks = TrackManager(create_candidate(100, 7.0), TrackerConfig())
    for candidates in [[create_candidate(100, 7.0)]] * 10 + [[]] * 2 + [[create_candidate(x_px, 7.0, y_px)]]:
        tracks.predict_tracks(NO_CAMERA_MOTION, 0.1)
        tracks.update_tracks(candidates, 0.1)
    assert (tracks.target.candidate is not None) == expected


@pytest.mark.parametrize(
    ("is_crowded", "appearance_log_odds", "expected"),
    [(True, 1.0, False), (True, 3.0, True), (False, 1.0, True)],
)
def test_switch_in_a_crowd_needs_evidence_from_appearance(is_crowded, appearance_log_odds, expected):
    track = Track(create_candidate(100, 5.0), prior_log_odds=5.0, appearance_log_odds=appearance_log_odds)
    track.hit_count = 10
    target = Track(create_candidate(200, 7.0))
    assert (find_dominant_track(target, [track], TrackerConfig(), is_crowded=is_crowded) is track) == expected


@pytest.mark.parametrize(
    ("age_s", "rival_llr", "expected"), [(0.5, 1.0, True), (0.1, 1.0, False), (0.5, 4.0, False)]
)
def test_reacquisition_waits_for_the_search_and_is_blocked_by_a_person_but_not_by_clutter(
    age_s, rival_llr, expected
):
    target = Track(create_candidate(200, 7.0))
    track = Track(create_candidate(100, 6.0), prior_log_odds=1.0, appearance_log_odds=4.0)
    rival = Track(create_candidate(300, rival_llr), prior_log_odds=1.0, appearance_log_odds=-5.0)
    target.time_since_hit_s, track.hit_count, track.age_s, rival.candidate = 2.0, 4, age_s, None
    assert (
        find_dominant_track(target, [track, rival], TrackerConfig(), is_crowded=False) is track
    ) == expected


@pytest.mark.parametrize(
    ("is_crowded", "identity_llr", "expected"),
    [(True, 1.0, TrackState.AMBIGUOUS), (True, 4.0, TrackState.TRACKING), (False, 1.0, TrackState.TRACKING)],
)
def test_lasting_part_color_mismatch_in_a_crowd_is_ambiguous(monkeypatch, is_crowded, identity_llr, expected):
    monkeypatch.setattr(DistractorStatistics, "is_crowded", is_crowded)
    tracks = TrackManager(create_candidate(100, 7.0), TrackerConfig())
    policy = ResultPolicy(load_classifiers(get_weights_directory()), "compact_confidence", TrackerConfig())
    sampler, states = PatchSampler(np.zeros((240, 320, 3), np.uint8)), []
    for _ in range(8):
        candidate = dataclasses.replace(create_candidate(100, 5.0), identity_llr=identity_llr)
        tracks.predict_tracks(NO_CAMERA_MOTION, 0.2)
        tracks.update_tracks([candidate], 0.2)
        states.append(policy.create_result(tracks, sampler, candidate.box, 0.2).state)
    assert (states[0], states[-1]) == (TrackState.TRACKING, expected)


@pytest.mark.parametrize(
    ("is_crowded", "prior_log_odds", "rival_llr", "expected"),
    [
        (True, -2.0, 7.0, TrackState.AMBIGUOUS),
        (True, -2.0, 2.0, TrackState.TRACKING),
        (True, -10.0, 7.0, TrackState.TRACKING),
        (False, -2.0, 7.0, TrackState.TRACKING),
    ],
)
def test_merge_with_an_indistinguishable_person_in_a_crowd_is_ambiguous(
    monkeypatch, is_crowded, prior_log_odds, rival_llr, expected
):
    monkeypatch.setattr(DistractorStatistics, "is_crowded", is_crowded)
    candidate = create_candidate(100, 8.0)
    tracks = TrackManager(candidate, TrackerConfig())
    rival = Track(create_candidate(130, rival_llr), prior_log_odds, appearance_log_odds=-2.0)
    rival.separate_hit_count = 5
    tracks.distractors.append(rival)
    policy = ResultPolicy(load_classifiers(get_weights_directory()), "compact_confidence", TrackerConfig())
    sampler = PatchSampler(np.zeros((240, 320, 3), np.uint8))
    assert policy.create_result(tracks, sampler, candidate.box, 0.1).state is expected
