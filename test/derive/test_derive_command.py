"""`uav-follow derive`."""

import importlib.util
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.depth import create_ground_image, write_stub_model
from support.tiny_clips import write_file, write_frames, write_got10k_split

from uav_follow.cli.main import main
from uav_follow.derive import derive_masks
from uav_follow.errors import OutputFileError
from uav_follow.sources.datasets import open_dataset, open_sequence
from uav_follow.sources.video.writer import VideoWriter

GROUND_TRUTH_ROWS = "400,200,20,50\n0,0,0,0\n-5,10,20,50\n"


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path / "models"))
    monkeypatch.chdir(tmp_path)
    write_stub_model(tmp_path / "models/midas/model-small.onnx")
    directory = tmp_path / "café 1"
    directory.mkdir()
    for number in (1, 2, 3):
        (directory / f"{number}.jpg").write_bytes(
            cv2.imencode(".jpg", create_ground_image() + np.uint8(number))[1]
        )
    (directory / "groundtruth.txt").write_text(GROUND_TRUTH_ROWS)
    return directory


def run_derive(*arguments):
    return main(["derive", *map(str, arguments)])


def read_image(path):
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)


def snapshot_files(directory):
    return {path: (path.read_bytes(), path.stat().st_ino) for path in directory.rglob("*") if path.is_file()}


def test_depth_output_has_rgbd_dataset_layout(clip, tmp_path):
    assert run_derive("depth", clip) == 0
    output_directory = tmp_path / "out/derived" / clip.name
    assert (output_directory / "color/00000003.jpg").read_bytes() == (clip / "3.jpg").read_bytes()
    depth = read_image(output_directory / "depth/00000001.png")
    assert (depth.shape, depth.dtype) == ((360, 640), np.uint16)
    assert depth[0, 0] > depth[180, 0] > depth[-1, 0] > 0
    assert depth.max() <= min(3 * np.median(depth), 10_000)
    assert (
        output_directory / "groundtruth.txt"
    ).read_text() == "400,200,20,50\nnan,nan,nan,nan\n-5,10,20,50\n"
    assert "channels.depth=depth/%08d.png\n" in (output_directory / "sequence").read_text()
    assert (output_directory.parent / "list.txt").read_text(encoding="utf-8") == "café 1\n"
    (entry,) = open_dataset(output_directory.parent).entries
    assert len(entry.load().frames) == 3


def test_second_run_writes_only_missing_frames(clip, tmp_path):
    output_directory = tmp_path / "set" / clip.name
    assert run_derive("depth", clip, "--out", "set", "--limit", 2) == 0
    first = snapshot_files(output_directory / "depth")
    assert len(first) == 2 and not (output_directory / "groundtruth.txt").exists()
    assert run_derive("depth", clip, "--out", "set") == run_derive("depth", clip, "--out", "set") == 0
    assert first.items() < snapshot_files(output_directory / "depth").items()
    assert (output_directory.parent / "list.txt").read_text(encoding="utf-8") == "café 1\n"


def test_video_without_boxes_and_custom_model_are_accepted(clip, tmp_path):
    (tmp_path / "videos").mkdir()
    with VideoWriter(tmp_path / "videos/flight.mp4", 29.97) as video:
        for _ in range(3):
            video.write(create_ground_image())
    custom_model = write_stub_model(tmp_path / "own.onnx")
    assert (
        run_derive(
            "depth",
            "videos/flight.mp4",
            "--model",
            custom_model,
            "depth_pixels:=unit",
            "depth_output:=distance",
        )
        == 0
    )
    output_directory = tmp_path / "out/derived/flight"
    depth = read_image(output_directory / "depth/00000003.png")
    assert depth[0, 0] < depth[-1, 0]
    assert read_image(output_directory / "color/00000003.jpg").shape == (360, 640, 3)
    assert "fps=30\n" in (output_directory / "sequence").read_text()


@pytest.mark.parametrize("change", ["into the source", "other model", "other frames"])
def test_files_of_another_origin_are_not_modified(clip, tmp_path, capsys, change):
    assert run_derive("depth", clip, "--limit", 1) == 0
    if change == "other model":
        write_stub_model(tmp_path / "models/midas/model-small.onnx", weights=(1.0, 1.0, 1.0))
    if change == "other frames":
        (clip / "1.jpg").write_bytes(cv2.imencode(".jpg", create_ground_image()[::-1])[1])
    before = snapshot_files(tmp_path)
    assert run_derive("depth", clip, *(["--out", "."] if change == "into the source" else [])) == 2
    assert "--out" in capsys.readouterr().err
    assert snapshot_files(tmp_path) == before


def test_bad_input_is_rejected_before_writing(clip, tmp_path, capsys):
    (tmp_path / "short.txt").write_text("1,2,3,4\n")
    for arguments, cause in [
        (["depth", clip, "--model", "dpt-swin2-tiny"], "uav-follow models export"),
        (["depth", clip, "--boxes", "short.txt"], "short.txt"),
        (["masks", clip, "--boxes", "short.txt"], "short.txt"),
        (["depth", clip, "--limit", 0], "--limit"),
    ]:
        assert run_derive(*arguments) == 2
        assert cause in capsys.readouterr().err
    (clip / "groundtruth.txt").unlink()
    assert run_derive("masks", clip) == 2
    assert "--boxes" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_dataset_is_derived_in_steps_and_an_invalid_sequence_is_skipped(clip, capsys):
    write_got10k_split(Path("data/test"), ["a", "invalid", "b"], 2)
    write_got10k_split(Path("data/train"), ["c"], 2)
    write_frames(Path("data"), 1, "teaser.jpg")
    write_file(Path("data/test/invalid/groundtruth.txt"), "1,2,3,4\n")
    assert run_derive("depth", "data", "--limit", 3) == 2
    assert "skipped invalid" in capsys.readouterr().err
    assert len(list(Path("out/derived/data-test").glob("*/depth/*.png"))) == 3
    assert [entry.name for entry in open_dataset("out/derived/data-test").entries] == ["a"]
    assert (
        run_derive("depth", "data", "--sequences", "b")
        == run_derive("depth", "data", "--split", "train")
        == 0
    )
    assert [len(entry.load().frames) for entry in open_dataset("out/derived/data-test").entries] == [2, 2]
    assert Path("out/derived/data-train/list.txt").read_text() == "c\n"
    assert run_derive("depth", "data", "--model", "dpt-swin2-tiny") == 2
    assert "skipped" not in capsys.readouterr().err


def fill_box(image, box):
    mask = np.zeros(image.shape[:2], bool)
    mask[round(box.y) : round(box.y + box.h), round(box.x) : round(box.x + box.w)] = True
    return mask


def test_masks_match_boxes_resume_and_are_empty_without_target(clip, tmp_path):
    output_directory, sequence = tmp_path / "set", open_sequence(clip)
    runs = [derive_masks(sequence, output_directory, "box", limit, lambda _: fill_box) for limit in (1, None)]
    assert [(run.written_count, run.is_complete) for run in runs] == [(1, False), (2, True)]
    boxes = [cv2.boundingRect(read_image(path)) for path in sorted((output_directory / "masks").iterdir())]
    assert boxes == [(400, 200, 20, 50), (0, 0, 0, 0), (0, 10, 15, 50)]
    (clip / "groundtruth.txt").write_text(GROUND_TRUTH_ROWS.replace("400", "300"))
    with pytest.raises(OutputFileError, match="--out"):
        derive_masks(open_sequence(clip), output_directory, "box", None, lambda _: fill_box)


@pytest.mark.skipif(importlib.util.find_spec("torch") is not None, reason="PyTorch is installed")
def test_missing_pytorch_error_names_extra(clip, tmp_path, capsys):
    for arguments in (["derive", "masks", str(clip)], ["models", "export"]):
        assert main(arguments) == 2
        assert "[sam]" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*swin*"))
