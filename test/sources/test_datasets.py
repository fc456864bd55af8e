import shutil

import numpy as np
import pytest
from support.tiny_clips import (
    detect_square,
    format_true_boxes,
    get_true_box,
    write_anti_uav_labels,
    write_clip,
    write_file,
    write_frames,
    write_got10k_split,
    write_video,
)

from uav_follow.errors import InputFileError, ParameterError
from uav_follow.sources.annotations import read_numeric_rows
from uav_follow.sources.datasets import open_dataset, open_sequence
from uav_follow.sources.playback import get_sequence_parameters
from uav_follow.sources.sequence import Sequence


def load_sequences(path, **options) -> dict[str, Sequence]:
    """Return the sequences by name, asserting that each true box matches the square in its frame."""
    sequences = {entry.name: entry.load() for entry in open_dataset(path, **options).entries}
    for sequence in sequences.values():
        squares = np.array([detect_square(frame.image) for frame in sequence.frames])
        assert np.array_equal(
            squares[sequence.ground_truth.visible], sequence.boxes[sequence.ground_truth.visible]
        )
    return sequences


def test_d_ptuac_defaults_to_the_test_split_with_head_boxes_and_labels(tmp_path):
    write_got10k_split(tmp_path / "test", ["b", "a"])
    write_got10k_split(tmp_path / "train", ["c"])
    write_file(tmp_path / "test/a/absence.label", "0\n0\n1\n0\n0\n0\n")
    write_file(tmp_path / "test/a/cover.label", "8\n3\n0\n8\n8\n8\n")
    sequences = load_sequences(tmp_path)
    assert list(sequences) == ["b", "a"]
    first = sequences["a"]
    assert (first.layout.name, first.frames.fps, first.has_head_boxes) == ("D-PTUAC", 30, True)
    assert np.flatnonzero(first.ground_truth.absent).tolist() == [2]
    assert np.flatnonzero(first.frame_attributes["partial occlusion"]).tolist() == [1]
    assert list(load_sequences(tmp_path, split="train")) == ["c"]
    with pytest.raises(ParameterError, match="no split 'val'; give --split test or train"):
        open_dataset(tmp_path, "val")


def test_meta_info_sets_the_frame_rate_and_body_boxes(tmp_path):
    write_got10k_split(tmp_path, ["a"])
    write_file(tmp_path / "a/meta_info.ini", "[METAINFO]\r\nanno_fps: 15Hz\r\nobject_class: person\r\n")
    sequence = load_sequences(tmp_path)["a"]
    assert (sequence.frames.fps, sequence.has_head_boxes) == (15, False)


def test_missing_listed_sequence_is_reported_with_its_line_number(tmp_path):
    write_got10k_split(tmp_path, ["a"])
    write_file(tmp_path / "list.txt", "\ufeffa\r\nb\r\n\r\n")
    present, missing = open_dataset(tmp_path).entries
    assert present.load().name == "a"
    with pytest.raises(InputFileError, match=r"list\.txt:2: .*'b'"):
        missing.load()


def test_modality_selects_the_anti_uav_camera(tmp_path):
    for modality, count in (("infrared", 4), ("visible", 3)):
        write_video(tmp_path / f"test/a/{modality}.mp4", count)
        write_anti_uav_labels(tmp_path / "test/a", [1] * count, f"{modality}.json")
    assert len(load_sequences(tmp_path)["a"].ground_truth) == 4
    assert len(load_sequences(tmp_path, modality="visible")["a"].ground_truth) == 3
    assert len(open_sequence(tmp_path / "test/a/visible.mp4").ground_truth) == 3


@pytest.mark.parametrize("key", ["gt_rect", "gt"], ids=["Anti-UAV", "CST"])
def test_aerial_target_sets_tracker_only(tmp_path, key):
    write_frames(tmp_path / "test/a", 3)
    write_anti_uav_labels(tmp_path / "test/a", [1, 0, 1], key=key)
    assert get_sequence_parameters(load_sequences(tmp_path)["a"])["tracker_only"] is True


def test_cst_has_its_own_key_attributes_and_thresholds(tmp_path):
    write_frames(tmp_path / "test/a", 3)
    write_anti_uav_labels(tmp_path / "test/a", [1, 0, 1], key="gt", OC=[0, 1, 0])
    write_file(tmp_path / "annos/test/att/a.txt", "1,0,0,1,0,0,0,0,0,0,0,2")
    sequence = load_sequences(tmp_path)["a"]
    assert (sequence.layout.name, sequence.layout.scale_range) == ("CST Anti-UAV", (0.66, 1.5))
    assert sequence.frames.fps == 25
    assert sequence.attributes == ("occlusion", "thermal crossover")
    assert (
        sequence.frame_attributes["occlusion"].tolist() == sequence.ground_truth.absent.tolist() == [0, 1, 0]
    )


@pytest.mark.parametrize(("version", "first", "fps"), [("UAV123", 415, 30), ("UAV123_10fps", 139, 10)])
def test_uav123_parts_start_at_their_offset_in_the_clip(tmp_path, version, first, fps):
    frames = write_frames(tmp_path / version / f"data_seq/{version}/car16", first + 2, "{:06d}.jpg")
    annotations = tmp_path / version / f"anno/{version}"
    write_file(
        annotations / "car16_1.txt", format_true_boxes([0]) + "NaN,NaN,NaN,NaN\n" + format_true_boxes([2])
    )
    write_file(annotations / "car16_2.txt", format_true_boxes(range(first - 1, first + 2)))
    write_file(annotations / "att/car16_2.txt", "0,0,0,1,0,0,0,0,0,0,0,1")
    sequences = load_sequences(tmp_path)
    assert sequences["car16_1"].ground_truth.absent.tolist() == [False, True, False]
    assert sequences["car16_2"].attributes == ("fast motion", "similar object")
    assert sequences["car16_2"].frames.fps == fps
    (frames / "000002.jpg").unlink()
    assert list(open_dataset(tmp_path).entries[1].load().frames.files) == sequences["car16_2"].frames.files


def test_uav123_config_file_takes_precedence_and_validates_the_row_count(tmp_path):
    write_frames(tmp_path / "data_seq/UAV123/walk", 6)
    write_file(
        tmp_path / "configSeqs.m", "struct('name','walk_2','path','walk','startFrame',3,'endFrame',5,'nz',6)"
    )
    write_file(tmp_path / "anno/UAV123/walk_2.txt", format_true_boxes([2, 3, 4]))
    assert len(load_sequences(tmp_path)["walk_2"].frames) == 3
    write_file(tmp_path / "anno/UAV123/walk_2.txt", format_true_boxes([2, 3]))
    with pytest.raises(InputFileError, match=r"walk_2\.txt:3: 2 rows for 3 frames"):
        load_sequences(tmp_path)


def test_uavdt_is_found_from_its_two_archives(tmp_path):
    frames = write_frames(tmp_path / "UAV-benchmark-S/S0101", 3, "img{:06d}.jpg")
    write_file(tmp_path / "UAV-benchmark-SOT_v1.0/anno/S0101_gt.txt", format_true_boxes(range(3)))
    write_file(tmp_path / "UAV-benchmark-SOT_v1.0/anno/att/S0101_att.txt", "0,1,0,0,0,0,0,0,0")
    assert load_sequences(tmp_path)["S0101"].attributes == ("camera motion",)
    assert list(load_sequences(tmp_path / "UAV-benchmark-SOT_v1.0")) == ["S0101"]
    assert open_sequence(frames).get_initial_box() == (0, get_true_box(0))


def test_otb_supports_two_targets_per_clip_and_partial_annotation(tmp_path):
    for name in ("Jogging", "Human4"):
        write_frames(tmp_path / name / "img", 3, "{:04d}.jpg")
        write_file(
            tmp_path / name / "groundtruth_rect.1.txt",
            format_true_boxes(range(3)) if name == "Jogging" else "",
        )
        write_file(tmp_path / name / "groundtruth_rect.2.txt", format_true_boxes(range(3)))
    write_frames(tmp_path / "David/img", 302, "{:04d}.jpg")
    write_file(tmp_path / "David/groundtruth_rect.txt", format_true_boxes(range(299, 302)))
    assert list(load_sequences(tmp_path)) == ["David", "Human4", "Jogging.1", "Jogging.2"]


def test_dtb70_is_distinguished_from_otb_by_directory_name(tmp_path):
    write_frames(tmp_path / "DTB70/Surfing06/img", 3)
    write_file(tmp_path / "DTB70/Surfing06/GroundTruth_Rect.TXT", format_true_boxes(range(3)))
    assert load_sequences(tmp_path)["Surfing06"].layout.name == "DTB70"


def test_lasot_selects_the_testing_set_and_marks_occluded_frames_absent(tmp_path):
    for name in ("person-1", "person-2"):
        directory = tmp_path / "person" / name
        write_frames(directory / "img", 3)
        write_file(directory / "groundtruth.txt", format_true_boxes(range(3)))
        write_file(directory / "full_occlusion.txt", "0,1,0")
        write_file(directory / "out_of_view.txt", "0,0,1")
    write_file(tmp_path / "testing_set.txt", "person-2\n")
    (sequence,) = load_sequences(tmp_path).values()
    assert (sequence.name, sequence.ground_truth.absent.tolist()) == ("person-2", [False, True, True])


def test_vot_reads_the_color_directory_and_truncated_tag_files(tmp_path):
    write_frames(tmp_path / "a/color", 3)
    write_file(
        tmp_path / "a/groundtruth.txt",
        "".join(f"{x},20,{x + 16},20,{x + 16},36,{x},36\n" for x in (10, 11, 12)),
    )
    write_file(tmp_path / "a/camera_motion.tag", "0\n1\n")
    assert load_sequences(tmp_path)["a"].frame_attributes["camera motion"].tolist() == [False, True, False]


def test_each_mot_track_is_a_sequence_from_its_first_to_its_last_frame(tmp_path):
    clip = tmp_path / "train/MOT17-02"
    write_frames(clip / "img1", 6, "{:06d}.jpg")
    write_file(clip / "seqinfo.ini", "[Sequence]\nframeRate=14\n")
    rows = [(1, 1, "1,1,1"), (2, 1, "1,1,0.4"), (3, 7, "1,1,1"), (5, 7, "1,1,1"), (1, 9, "0,8,1")]
    write_file(
        clip / "gt/gt.txt",
        "".join(
            f"{frame_number},{track_id},{format_true_boxes([frame_number - 1]).strip()},{trailing_columns}\n"
            for frame_number, track_id, trailing_columns in rows
        ),
    )
    sequences = load_sequences(tmp_path)
    assert list(sequences) == ["MOT17-02-1", "MOT17-02-7"]
    assert sequences["MOT17-02-7"].ground_truth.absent.tolist() == [False, True, False]
    assert sequences["MOT17-02-7"].frames.fps == 14


def test_ground_truth_applies_to_the_clip_directory_and_its_video_only(tmp_path):
    write_video(tmp_path / "video.mp4", 3)
    write_video(tmp_path / "drawn.mp4", 3)
    write_file(tmp_path / "groundtruth.txt", "0,0,0,0\n" + format_true_boxes([1, 2]))
    assert open_sequence(tmp_path).get_initial_box() == (1, get_true_box(1))
    assert open_sequence(tmp_path / "video.mp4").get_initial_box() == (1, get_true_box(1))
    assert open_sequence(tmp_path / "drawn.mp4").ground_truth is None


def test_sequences_are_selected_by_name_or_pattern_and_a_typo_gets_a_suggestion(tmp_path):
    for name in ("person1", "person2", "car[1]"):
        write_clip(tmp_path / name, 2)
    dataset = open_dataset(tmp_path)
    assert [entry.name for entry in dataset.select_sequences(["car[1]", "*2"]).entries] == [
        "car[1]",
        "person2",
    ]
    with pytest.raises(ParameterError, match="'person2'"):
        dataset.select_sequences(["persn2"])


def write_empty_frames(directory, count):
    directory.mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        (directory / f"{number}.jpg").touch()


def test_published_vot_and_anti_uav_directories_load(shared, tmp_path):
    sources = [*shared.glob("formats/vot/*/*"), *shared.glob("formats/antiuav/*")]
    for source in sources:
        write_empty_frames(tmp_path / source.name, 2)
        for file in source.iterdir():
            shutil.copyfile(file, tmp_path / source.name / file.name)
    sequences = {entry.name: entry.load() for entry in open_dataset(tmp_path).entries}
    counts = {
        name: (len(sequence.ground_truth), sequence.ground_truth.absent.sum(), len(sequence.frame_attributes))
        for name, sequence in sequences.items()
    }
    assert counts == {
        "20190925_101846_1_1": (1000, 281, 0),
        "20190925_101846_1_8": (899, 1, 0),
        "birds": (270, 0, 1),
        "pedestrian1": (140, 0, 5),
        "woman": (597, 0, 5),
    }
    assert len(list(read_numeric_rows(tmp_path / "pedestrian1/practical.value"))) == 140


def test_published_lasot_toolkit_files_load(shared, tmp_path):
    (tmp_path / "annos").symlink_to(shared / "formats/lasot_toolkit")
    write_empty_frames(tmp_path / "person/person-1/img", 2)
    shutil.copyfile(tmp_path / "annos/person-1.txt", tmp_path / "person/person-1/groundtruth.txt")
    sequence = open_dataset(tmp_path).entries[0].load()
    assert (sequence.layout.name, sequence.description) == ("LaSOT", "man in red walking on the stage")
    assert sequence.ground_truth.absent.sum() == np.loadtxt(tmp_path / "annos/absent/person-1.txt").sum() > 0
    assert sequence.attributes[-1] == "aspect-ratio change"


def test_published_uav123_files_load(shared, tmp_path):
    (tmp_path / "anno").mkdir()
    (tmp_path / "anno/UAV123").symlink_to(shared / "formats/uav123")
    write_empty_frames(tmp_path / "data_seq/UAV123/group2", 1000)
    sequence = open_dataset(tmp_path).select_sequences(["group2_1"]).entries[0].load()
    assert (len(sequence.frames), sequence.ground_truth.absent.sum(), len(sequence.attributes)) == (
        907,
        67,
        8,
    )


@pytest.mark.parametrize(
    ("name", "track_count", "box_count"), [("PETS09-S2L1", 19, 4476), ("MOT16-11", 69, 9174)]
)
@pytest.mark.slow
def test_published_mot_files_load(shared, tmp_path, name, track_count, box_count):
    write_empty_frames(tmp_path / "img1", 900)
    shutil.copyfile(shared / "formats/mot" / name / "gt.txt", tmp_path / "gt.txt")
    sequences = [entry.load() for entry in open_dataset(tmp_path).entries]
    assert (len(sequences), sum(sequence.ground_truth.visible.sum() for sequence in sequences)) == (
        track_count,
        box_count,
    )
