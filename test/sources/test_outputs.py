from pathlib import Path

import pytest
from support.tiny_clips import write_clip, write_file, write_frames

from uav_follow.cli.main import main
from uav_follow.errors import OutputFileError
from uav_follow.sources.outputs import check_outputs

TRACKER = "--tracker support.tiny_clips:ExactTracker"


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(arguments):
    return main(arguments.split())


@pytest.mark.parametrize(
    "name",
    ["gt/gt.txt", "anno/UAV123/a.txt", "IR_label.json", "cover.label", "1.JPG", "a.mp4", "bag/a_0.mcap"],
)
def test_existing_source_file_is_rejected_as_output_also_through_a_symlink(name):
    check_outputs({"--out": Path(name)})
    Path("link").symlink_to(write_file(Path(name), "data"))
    for path in (name, "link"):
        with pytest.raises(OutputFileError):
            check_outputs({"--out": Path(path)})


def test_track_keeps_mot_ground_truth_and_replaces_its_own_output():
    write_frames(Path("clip/img1"), 2)
    rows = "1,1,10,20,16,16\n1,2,50,20,16,16\n"
    file = write_file(Path("clip/gt/gt.txt"), rows)
    command = f"track clip {TRACKER} --box 10,20,16,16 --out"
    assert [run_command(f"{command} {path}") for path in ("clip/a.txt", "clip/a.txt", file)] == [0, 0, 2]
    assert file.read_text() == rows


def test_evaluate_replaces_only_the_results_of_the_same_dataset():
    write_clip(Path("siteA/clips/test/a"), 2)
    write_clip(Path("siteB/clips/test/a"), 3)
    sources = ("siteA/clips", "siteA/clips/test", "siteB/clips")
    assert [run_command(f"evaluate {source} {TRACKER} --jobs 1") for source in sources] == [0, 0, 2]
    (file,) = Path("results").rglob("a.txt")
    assert run_command(f"track siteB/clips/test/a {TRACKER} --out {file}") == 2
    assert len(file.read_text().splitlines()) == 2


def test_evaluate_json_replaces_neither_results_nor_attributes():
    results = write_file(Path("other/a.txt"), (write_clip(Path("data/a")) / "groundtruth.txt").read_text())
    table = write_file(Path("table.csv"), "sequence,light\na,night\n")
    command = f"evaluate data --results other=other --attributes {table} --json"
    paths = ("other/scores.json", "other/scores.json", results, table)
    assert [run_command(f"{command} {path}") for path in paths] == [0, 0, 2, 2]


def test_simulate_keeps_its_parameter_file():
    write_file(Path("a.yaml"), "{}")
    assert run_command("simulate stand tracker:=synthetic params_file:=a.yaml --trace a.yaml") == 2
    assert Path("a.yaml").read_text() == "{}"


@pytest.mark.slow
def test_report_default_page_is_replaced_only_for_the_same_trace():
    assert run_command("simulate stand tracker:=synthetic duration_s:=1 --trace a/flight.csv") == 0
    write_file(Path("b/flight.csv"), Path("a/flight.csv").read_text())
    assert [run_command(f"report {name}/flight.csv") for name in "aab"] == [0, 0, 2]
