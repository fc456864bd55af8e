import csv
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import cv2
import numpy as np
import pytest
from support.tiny_clips import (
    format_true_boxes,
    get_true_box,
    write_anti_uav_labels,
    write_clip,
    write_file,
    write_frames,
    write_got10k_split,
    write_video,
)

from uav_follow.cli.main import main

EXACT = "support.tiny_clips:ExactTracker"
NO_BOX = "support.tiny_clips:NoBoxTracker"
WRONG_BOX = "support.tiny_clips:WrongBoxTracker"
RAISING = "support.tiny_clips:RaisingTracker"
INTERRUPTING = "support.tiny_clips:InterruptingTracker"
EXACT_DIRECTORY, NO_BOX_DIRECTORY, INTERRUPTING_DIRECTORY = (
    tracker.replace(":", "_") for tracker in (EXACT, NO_BOX, INTERRUPTING)
)
PERFECT_AUC = pytest.approx(20 / 21)


@pytest.fixture(autouse=True)
def dataset_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def run_evaluate(arguments, expected_status=0):
    assert (
        main(["evaluate", "data", "--jobs", "1", "--json", "out.json", *arguments.split()]) == expected_status
    )
    return json.loads(Path("out.json").read_text()) if Path("out.json").exists() else None


@pytest.mark.slow
def test_parallel_and_serial_evaluation_give_the_same_metrics(dataset_directory, capsys):
    for name, count in (("a", 4), ("b", 8)):
        write_clip(dataset_directory / name, count)
    for jobs in (1, 2):
        trackers = run_evaluate(f"--tracker {EXACT} {WRONG_BOX} --jobs {jobs}")["trackers"]
        assert trackers[EXACT]["auc"] == PERFECT_AUC
        assert trackers[WRONG_BOX]["wrong"] == pytest.approx((3 / 4 + 7 / 8) / 2)
        assert 0 < trackers[EXACT]["median_ms"] <= trackers[EXACT]["p99_ms"]
    assert re.search(rf"{EXACT} +0\.952 +1\.000", capsys.readouterr().out)


def test_invalid_sequences_are_reported_with_file_and_line_and_the_others_finish(dataset_directory, capsys):
    for name in ("good", "corrupt", "short", "typo"):
        write_clip(dataset_directory / name)
    write_file(dataset_directory / "corrupt/00000004.jpg", "invalid")
    write_file(dataset_directory / "short/groundtruth.txt", format_true_boxes(range(4)))
    write_file(dataset_directory / "typo/groundtruth.txt", format_true_boxes([0]) + "11,2O,16,16\n")
    write_video(dataset_directory / "long/video.mp4", 3)
    write_file(dataset_directory / "long/groundtruth.txt", format_true_boxes(range(5)))
    write_clip(dataset_directory / "raises", 10)
    assert list(run_evaluate(f"--tracker {RAISING}", expected_status=2)["sequences"]) == ["good"]
    errors = capsys.readouterr().err
    for expected_message in (
        "corrupt/00000004.jpg: frame 4 is corrupt",
        "short/groundtruth.txt:5: 4 rows for 6 frames",
        "typo/groundtruth.txt:2: expected numbers",
        "long/groundtruth.txt:4: 5 rows for 3 frames",
        "skipped raises: the tracker failed on frame 9",
    ):
        assert expected_message in errors


@pytest.mark.parametrize(
    ("change", "expected_run_count"),
    [
        (lambda root: None, 1),
        (lambda root: write_frames(root / "data/a", 1), 2),
        (
            lambda root: write_file(
                root / "data/a/groundtruth.txt", "11,21,15,15\n" + format_true_boxes(range(1, 6))
            ),
            2,
        ),
        (lambda root: write_file(root / "models/weights.onnx", "new"), 2),
        (lambda root: write_file(root / f"results/data/{INTERRUPTING_DIRECTORY}/.resume/a.npz", "PK\3\4"), 2),
    ],
    ids=["unchanged", "frame", "initial-box", "weights", "checkpoint"],
)
def test_resume_reuses_only_checkpoints_with_unchanged_inputs(
    tmp_path, dataset_directory, monkeypatch, change, expected_run_count
):
    write_clip(dataset_directory / "a", 6)
    write_clip(dataset_directory / "b", 10)
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path / "models"))
    # Import the modules that a run loads lazily, so that the code digest is equal in the next two runs.
    run_evaluate(f"--tracker {INTERRUPTING}")
    monkeypatch.setenv("INTERRUPT", "1")
    run_evaluate(f"--tracker {INTERRUPTING}", expected_status=130)
    monkeypatch.delenv("INTERRUPT")
    change(tmp_path)
    monkeypatch.setenv("START_LOG_FILE", "starts")
    assert list(run_evaluate(f"--tracker {INTERRUPTING}")["sequences"]) == ["a", "b"]
    assert Path("starts").read_text().count("start") == expected_run_count
    assert not list(tmp_path.rglob(".resume"))


@pytest.mark.slow
def test_plugin_is_rerun_after_its_code_or_configuration_changes(tmp_path, dataset_directory, monkeypatch):
    def evaluate_plugin():
        command = [sys.executable, "-m", "uav_follow", "evaluate", "data", "--tracker", "plugin:Plugin"]
        subprocess.run([*command, "--jobs", "1", "--json", "out.json"], check=False, timeout=120)
        summary = json.loads(Path("out.json").read_text())
        return summary["trackers"]["plugin:Plugin"]["wrong"], summary["resumed_runs"]

    test_directory = Path(__file__).parents[1]
    monkeypatch.setenv("PYTHONPATH", f"{test_directory}:{test_directory.parent}")
    write_clip(dataset_directory / "a", 4)
    write_file(write_clip(dataset_directory / "faulty") / "groundtruth.txt", "")
    write_file(tmp_path / "plugin.py", f"from {EXACT.replace(':', ' import ')} as Plugin")
    assert [evaluate_plugin(), evaluate_plugin()] == [(0, 0), (0, 1)]
    write_file(tmp_path / "plugin.py", f"from {WRONG_BOX.replace(':', ' import ')} as Plugin")
    assert evaluate_plugin() == (0.75, 0)
    write_file(tmp_path / "settings.yaml", "beside: the module")
    assert evaluate_plugin() == (0.75, 0)


def test_anti_uav_results_mark_absence_with_an_empty_entry(dataset_directory):
    write_frames(dataset_directory / "test/a", 3)
    write_anti_uav_labels(dataset_directory / "test/a", [1, 0, 1])
    summary = run_evaluate(f"--tracker {NO_BOX}")
    written = json.loads(Path(f"results/data-test/{NO_BOX_DIRECTORY}/a.txt").read_text())
    assert written == {"res": [list(get_true_box(0)), [], []]}
    assert summary["trackers"][NO_BOX]["toolkit"]["state_accuracy"] == pytest.approx(2 / 3)


@pytest.mark.slow
def test_the_got10k_toolkit_reads_our_results_and_agrees(dataset_directory):
    toolkit = pytest.importorskip("got10k.experiments").ExperimentGOT10k
    names = ["GOT-10k_Val_000001", "GOT-10k_Val_000002"]
    write_got10k_split(dataset_directory / "val", names)
    for name in names:
        write_file(
            dataset_directory / "val" / name / "meta_info.ini",
            "[METAINFO]\nanno_fps: 10Hz\nresolution: (96, 64)\n",
        )
    write_file(
        dataset_directory / "val" / names[0] / "groundtruth.txt",
        "".join(f"{12 * n},18,40,{20 + 9 * n}\n" for n in range(6)),
    )
    write_file(dataset_directory / "val" / names[1] / "cover.label", "8\n8\n0\n0\n4\n8\n")
    actual = run_evaluate(f"--split val --tracker {EXACT}")["trackers"][EXACT]["toolkit"]
    Path("results/data-val").rename("results/GOT-10k")
    experiment = toolkit("data", subset="val")
    experiment.plot_curves = lambda *arguments: None
    expected = experiment.report([EXACT_DIRECTORY])[EXACT_DIRECTORY]["overall"]
    assert 0.1 < actual["ao"] < 0.9
    assert (actual["ao"], actual["sr_50"]) == pytest.approx((expected["ao"], expected["sr"]))


def test_withheld_ground_truth_gives_result_files_and_no_scores(dataset_directory):
    name = "GOT-10k_Test_000001"
    write_file(write_frames(dataset_directory / "test" / name, 4) / "groundtruth.txt", format_true_boxes([0]))
    summary = run_evaluate(f"--tracker {EXACT}")
    assert (summary["trackers"], summary["truth_withheld"]) == ({}, [name])
    assert Path(
        f"results/data-test/{EXACT_DIRECTORY}/{name}/{name}_001.txt"
    ).read_text() == format_true_boxes(range(4))


@pytest.mark.parametrize(
    "layout_file", ["groundtruth_rect.txt", "cover.label", "occlusion.tag", "IR_label.json"]
)
def test_result_files_of_each_toolkit_round_trip(dataset_directory, layout_file):
    directory = write_clip(dataset_directory / "a")
    if layout_file == "groundtruth_rect.txt":
        (directory / "groundtruth.txt").rename(directory / layout_file)
    elif layout_file == "IR_label.json":
        write_anti_uav_labels(directory, [1, 1, 0, 1, 1, 1])
    else:
        write_file(directory / layout_file, "1\n" * 6)
    run_metrics = run_evaluate(f"--tracker {EXACT}")["trackers"][EXACT]
    if layout_file != "IR_label.json":
        Path(f"results/data/{EXACT_DIRECTORY}/a.txt").unlink()
    file_metrics = run_evaluate(f"--results other=results/data/{EXACT_DIRECTORY}")["trackers"]["other"]
    assert (file_metrics["curves"], file_metrics["wrong"], file_metrics["median_ms"]) == (
        run_metrics["curves"],
        run_metrics["wrong"],
        None,
    )


def test_precomputed_results_are_never_overwritten(dataset_directory, capsys):
    write_clip(dataset_directory / "a")
    existing_file = write_file(Path(f"results/data/{NO_BOX_DIRECTORY}/a.txt"), format_true_boxes(range(6)))
    run_evaluate(f"--tracker {NO_BOX} --results old={existing_file.parent}", expected_status=2)
    assert "would overwrite" in capsys.readouterr().err
    assert existing_file.read_text() == format_true_boxes(range(6))


def test_attribute_table_adds_a_score_breakdown(dataset_directory):
    for name, count in (("a", 2), ("b", 4), ("c", 8)):
        write_clip(dataset_directory / "test" / name, count)
    write_file(dataset_directory / "test/attributes.csv", "sequence,density\na,sparse\nb,sparse\nc,dense\n")
    rows = run_evaluate(f"--tracker {WRONG_BOX}")["sequence_attributes"]
    wrong = {row["name"]: row["trackers"][WRONG_BOX]["wrong"] for row in rows if row["group"] == "density"}
    assert wrong == {"dense": 7 / 8, "sparse": (1 / 2 + 3 / 4) / 2}


def test_attribute_scores_are_also_given_under_the_toolkit_rules(dataset_directory, capsys):
    write_got10k_split(dataset_directory / "test", ["a"], 4)
    write_file(dataset_directory / "test/a/groundtruth.txt", format_true_boxes(range(3)) + "0,0,0,0\n")
    summary = run_evaluate(f"--tracker {NO_BOX} --breakdowns --report report")
    metrics = summary["sequence_attributes"][0]["trackers"][NO_BOX]
    assert metrics["auc"] == pytest.approx(20 / 21 / 3)
    # The held box is off by 0, 1 and 2 of its 16 px, and the absent frame fails.
    assert metrics["toolkit"]["auc"] == pytest.approx((20 + 18 + 16) / 21 / 4)
    assert metrics["toolkit"]["normalised_precision"] == pytest.approx((51 + 44 + 38 + 51) / 51 / 4)
    for text in (capsys.readouterr().out, Path("report/index.html").read_text(encoding="utf-8")):
        for title in ("Sequence attributes", "Frame attributes", "Sequences"):
            expected = "0.857" if title == "Frame attributes" else "0.643"
            assert expected in text.partition(f"{title} under")[2].partition("</section>")[0]
    assert summary["sequences"]["a"]["trackers"][NO_BOX]["toolkit"] == metrics["toolkit"]
    assert np.mean(summary["trackers"][NO_BOX]["toolkit_curves"]["success"]) == pytest.approx(54 / 84)


def read_table(name):
    with Path("tables", name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_tables_hold_the_json_values_and_escape_names(dataset_directory):
    name = "=[a]_1 & 50%"
    write_got10k_split(dataset_directory / "test", [name], 4)
    summary = run_evaluate(f"--tracker Ours={EXACT} none_1={NO_BOX} --tables tables")
    assert Path("results/data-test/Ours", f"{name}.txt").is_file()
    assert len(list(Path("tables").iterdir())) == 16
    for prefix in ("", "toolkit_"):
        for row in read_table(f"{prefix}overall.csv") + read_table(f"{prefix}sequences.csv"):
            metrics = summary["trackers"][row["tracker"]]
            assert float(row["auc"]) == (metrics["toolkit"] if prefix else metrics)["auc"]
    assert [row["name"] for row in read_table("sequences.csv")] == [f"'{name}"] * 2
    latex = Path("tables/sequences.tex").read_text()
    assert r"\multicolumn{3}{c}{none\_1}" in latex
    assert r"={[}a]\_1 \& 50\% & \textbf{0.952} & \textbf{1.000} & 0.0\% & 0.238 & 0.250 & 0.0\% \\" in latex
    for file in dataset_directory.rglob("c*.label"):
        file.unlink()
    run_evaluate(f"--tracker {EXACT} --tables tables")
    assert not list(Path("tables").glob("toolkit_*"))


@pytest.mark.parametrize(
    ("name", "split", "expected"),
    [
        ("D-PTUAC", "test", ("TATrack, fine-tuned", "auc", "0.6474")),
        ("CST-AntiUAV", "test", ("GlobalTrack", "state_accuracy", "0.3592")),
        ("D-PTUAC", "train", None),
        ("simulated", "test", None),
    ],
)
def test_published_scores_are_shown_only_for_their_test_split(capsys, name, split, expected):
    write_got10k_split(Path(name, split), ["a"], 2)
    if name.startswith("CST"):
        write_anti_uav_labels(Path(name, split, "a"), [1, 1], key="gt")
    arguments = f"evaluate {name} --split {split} --tracker {EXACT} --jobs 1 --tables tables --report report"
    assert main(arguments.split()) == 0
    published_rows = read_table("toolkit_overall.csv")[1:]
    assert len(published_rows) == bool(expected)
    if expected:
        tracker, key, value = expected
        assert (published_rows[0]["tracker"], published_rows[0][key]) == (f"{tracker} (published)", value)
        for text in (capsys.readouterr().out, Path("report/index.html").read_text(encoding="utf-8")):
            assert f"{tracker} (published)" in text


def test_report_has_plots_and_failure_strips_and_escapes_html(dataset_directory):
    write_clip(dataset_directory / "<b>Straße #1", 20)
    write_file(dataset_directory / "attributes.csv", "sequence,note\n<b>Straße #1,<script>\n")
    run_evaluate(f"--tracker {EXACT} {WRONG_BOX} {NO_BOX} --report report")
    page = Path("report/index.html").read_text(encoding="utf-8")
    assert page.count("<polyline") == 9
    assert "<script>" not in page
    assert "&lt;b&gt;Straße #1" in page
    strips = [Path("report", unquote(link)) for link in re.findall(r'<img src="([^"]+)"', page)]
    shapes = [cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR).shape for file in strips]
    assert shapes == [(180, 1216, 3)] * 2


def test_example_tracker_tracks_a_pedestrian_in_real_footage(shared, dataset_directory, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    dataset_directory.symlink_to(shared / "footage")
    name = "examples.template_tracker:TemplateTracker"
    assert run_evaluate(f"--tracker {name} --sequences otb_Crossing")["trackers"][name]["auc"] > 0.5


@pytest.mark.slow
def test_csrt_scores_match_the_baseline_table(shared, dataset_directory):
    dataset_directory.symlink_to(shared / "footage")
    with (shared / "footage/peers.tsv").open() as file:
        baselines = {
            row["clip"]: row for row in csv.DictReader(file, delimiter="\t") if row["tracker"] == "csrt"
        }
    sequences = run_evaluate("--tracker csrt --sequences otb_Crossing uav123_wakeboard7")["sequences"]
    assert len(sequences) == 2
    for name, sequence in sequences.items():
        for key in ("auc", "state_accuracy", "wrong"):
            assert sequence["trackers"]["csrt"][key] == pytest.approx(float(baselines[name][key]), abs=0.02)
