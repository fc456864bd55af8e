import numpy as np
import pytest

from uav_follow.cli.main import main
from uav_follow.sim.export import export_scenes
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.sources.datasets import open_dataset

SMALL_SIZE = {"width": 320, "height": 180}
SHORT_EXPORT_ARGUMENTS = ["--size", "320x180", "--seconds", "0.2"]


def run_export(output_directory, *arguments):
    return main(["export", *arguments, "--out", str(output_directory)])


@pytest.mark.slow
def test_export_round_trips_through_dataset_reader(tmp_path):
    output_directory = tmp_path / "données 1"
    arguments = [
        "s1",
        "thermal",
        "--density",
        "all",
        "--seed",
        "4",
        "--boxes",
        "head",
        "--thermal-bits",
        "16",
    ]
    assert run_export(output_directory, *arguments, *SHORT_EXPORT_ARGUMENTS) == 0
    sequences = {entry.name: entry.load() for entry in open_dataset(output_directory).entries}
    assert sorted(sequences) == ["s1-dense-seed4", "s1-medium-seed4", "s1-sparse-seed4", "thermal-seed4"]
    options = SceneOptions(density="dense", boxes="head", thermal_bits="16", seconds=0.2, **SMALL_SIZE)
    for scene in (Scene("s1", 4, options), Scene("thermal", 4, options)):
        sequence = sequences[scene.name]
        assert (sequence.layout.name, sequence.frames.fps) == ("D-PTUAC", scene.fps)
        assert sequence.has_head_boxes == (scene.scenario == "s1")
        for frame, box, (rendered, label) in zip(sequence.frames, sequence.boxes, scene, strict=True):
            assert box == pytest.approx(label.box, abs=0.006)
            assert np.abs(frame.image - rendered.image.astype(int)).mean() < 4
    assert "s1-dense-seed4,s1,dense\n" in (output_directory / "test" / "attributes.csv").read_text()


@pytest.mark.slow
def test_labels_mark_full_and_partial_occlusion(tmp_path):
    export_scenes(
        [Scene("occlusion", 0, SceneOptions(width=160, height=120, seconds=14))], tmp_path / "test", int
    )
    directory = tmp_path / "test" / "occlusion-seed0"
    cover, absence = (np.loadtxt(directory / f"{name}.label") for name in ("cover", "absence"))
    boxes = np.loadtxt(directory / "groundtruth.txt", delimiter=",")
    assert (cover[0], cover[-1]) == (8, 0) and len(set(cover)) > 6
    assert np.array_equal(cover == 0, absence == 1) and np.array_equal(cover == 0, ~boxes.any(axis=1))


def test_export_rejects_existing_split_and_adds_new_split(tmp_path, capsys):
    assert run_export(tmp_path, "walk", *SHORT_EXPORT_ARGUMENTS) == 0
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    assert run_export(tmp_path, "walk", "--seed", "1", *SHORT_EXPORT_ARGUMENTS) == 2
    assert str(tmp_path / "test") in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
    assert run_export(tmp_path, "walk", "--split", "train", *SHORT_EXPORT_ARGUMENTS) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["test", "train"]


def test_interrupted_export_exposes_no_ground_truth_and_leaves_no_files(tmp_path):
    def interrupt_in_the_second_scene():
        if list(tmp_path.glob("*/walk-seed1/*.jpg")):
            assert not (tmp_path / "test").exists() and not list(tmp_path.rglob("*.txt"))
            raise KeyboardInterrupt

    scenes = [Scene("walk", seed, SceneOptions(seconds=0.1, **SMALL_SIZE)) for seed in (0, 1)]
    with pytest.raises(KeyboardInterrupt):
        export_scenes(scenes, tmp_path / "test", interrupt_in_the_second_scene)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["s1", "thermo"], "'thermal'"),
        (["--size", "4k"], "--size"),
        (["--size", "8000x4500"], "'width'"),
        (["--density", "packed"], "'density'"),
        (["--seed", "-1"], "seed"),
        (["--seconds", "nan"], "'seconds'"),
    ],
)
def test_invalid_export_options_are_rejected_before_writing(tmp_path, capsys, arguments, expected_text):
    assert run_export(tmp_path / "out", *arguments) == 2
    assert expected_text in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
