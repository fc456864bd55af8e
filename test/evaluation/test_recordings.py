from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tiny_clips import write_clip, write_file, write_frames, write_got10k_split

from uav_follow.errors import InputFileError
from uav_follow.evaluation.recordings import RecordingEntry, create_split, find_recordings, read_split

CORPUS_SPLIT = Path(__file__).parents[2] / "config" / "corpus_split.csv"


def create_entries(*names):
    return [RecordingEntry(name, name.rpartition("_")[0] or name, None) for name in names]


def test_crowd_is_one_recording_and_each_sequence_starts_on_a_clear_view(tmp_path):
    write_frames(tmp_path / "crowd" / "img1", 6)
    rows = [f"{frame},1,10,10,12,30,1,1,{0.3 if frame < 3 else 1}" for frame in range(1, 7)]
    rows += [f"{frame},2,50,10,12,30,1,1,1" for frame in (1, 2)]
    write_file(tmp_path / "crowd" / "gt" / "gt.txt", "\n".join(rows))
    (entry,) = find_recordings([tmp_path])
    recording = entry.load()
    assert (entry.name, recording.boxes.shape) == ("crowd", (2, 6, 4))
    assert [len(sequence.frames) for sequence in recording.select_sequences()] == [4, 2]


def test_default_split_is_used_only_where_the_dataset_has_splits(tmp_path):
    write_got10k_split(tmp_path / "split" / "train", ["a"])
    write_got10k_split(tmp_path / "split" / "test", ["b"])
    write_clip(tmp_path / "plain" / "c")
    entries = find_recordings([tmp_path / "split", tmp_path / "plain"], default_split="train")
    assert [entry.name for entry in entries] == ["a", "c"]


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=12, unique=True), st.integers(0, 99)
)
def test_random_split_puts_each_scene_on_one_side(pairs, seed):
    groups = create_split(create_entries(*(f"scene{scene}_{clip}" for scene, clip in pairs)), seed)
    training, validation = ({entry.scene for entry in group} for group in groups.values())
    assert training and validation and not training & validation
    assert sum(map(len, groups.values())) == len(pairs)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,x,training\nb,x,test", "scene 'x' is in two splits"),
        ("a,x,training\na,y,test", "'a' is in two scenes"),
        ("a,x,training\nb,y,dev", ":3: split is 'dev'"),
        ("a,x,training", "no row for the recording 'b'"),
    ],
)
def test_inconsistent_split_file_is_rejected(tmp_path, rows, message):
    path = write_file(tmp_path / "split.csv", f"recording,scene,split\n{rows}\n")
    with pytest.raises(InputFileError, match=message):
        read_split(path, create_entries("a", "b"))


@pytest.mark.slow
def test_corpus_split_covers_every_recording_and_trains_on_all_of_the_footage(shared):
    footage = find_recordings([shared / "footage"])
    assert len(read_split(CORPUS_SPLIT, footage)["training"]) == len(footage) == 20
    assert all(read_split(CORPUS_SPLIT, find_recordings([shared / "corpus"])).values())
