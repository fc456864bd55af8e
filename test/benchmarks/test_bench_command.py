"""The entry points of the benchmarks that can run in a few seconds, without a ROS graph."""

import importlib.util
import subprocess
import sys

import pytest

from uav_follow.benchmarks import commands, render, stages
from uav_follow.cli.bench import BENCHMARKS
from uav_follow.cli.main import main

HELP_WITHOUT_ROS_SCRIPT = """
import contextlib, sys
sys.modules.update(dict.fromkeys(["rclpy", "sensor_msgs", "std_msgs", "builtin_interfaces"]))
from uav_follow.cli.bench import BENCHMARKS
from uav_follow.cli.main import main
for arguments in [[], *([name] for name in BENCHMARKS)]:
    with contextlib.suppress(SystemExit):
        main(["bench", *arguments, "--help"])
"""


@pytest.fixture
def run_benchmark(capsys):
    """A function that runs a benchmark, and returns its output as rows of cells."""

    def run_command(*arguments):
        assert main(["bench", *arguments]) == 0
        return [line.replace("|", " ").split() for line in capsys.readouterr().out.splitlines()]

    return run_command


@pytest.mark.slow
def test_help_works_without_ros():
    output = subprocess.check_output([sys.executable, "-c", HELP_WITHOUT_ROS_SCRIPT], text=True)
    assert output.count("usage: uav-follow bench") == 1 + len(BENCHMARKS)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["flight", "scenarios", "wlak"], "'walk'"),
        (["flight", "scenarios", "--seeds", "0"], "--seeds=0"),
        (["flight", "faults", "--runs", "0"], "--runs=0"),
        (["people", "movers", "--every", "0"], "--every=0"),
        (["people", "movers", "--clip", "clip.mp4"], "--truth"),
    ],
)
def test_invalid_input_is_reported_in_one_line(capsys, arguments, expected_text):
    assert main(["bench", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_text in line


@pytest.mark.slow
def test_flight_scenarios_reports_a_missed_requirement(capsys):
    arguments = ["loiter", "gate_margin:=0.3", "--seeds", "1", "--tracker", "synthetic", "--jobs", "1"]
    assert main(["bench", "flight", "scenarios", *arguments]) == 0
    assert "missed: loiter: path_ratio" in capsys.readouterr().out


@pytest.mark.slow
def test_flight_faults_counts_its_flights(run_benchmark):
    assert run_benchmark("flight", "faults", "--runs", "2", "--jobs", "1")[-1][:3] == ["all", "2", "2"]


@pytest.mark.slow
def test_stages_reports_a_cpu_time_for_each_stage(run_benchmark, monkeypatch):
    monkeypatch.setattr(stages, "WARM_UP_S", 0.5)
    _, *rows = run_benchmark("stages", "--sizes", "720p", "--seconds", "0.2")
    assert [row[1] for row in rows] == ["tracker", "geolocator", "controller", "CSRT"]
    assert all(float(row[-1]) > 0 for row in rows)


@pytest.mark.slow
def test_render_reports_a_frame_time(run_benchmark, monkeypatch):
    monkeypatch.setattr(render, "VIEWS", render.VIEWS[:1])
    monkeypatch.setattr(render, "FRAME_COUNT", 2)
    label, *cells = run_benchmark("render")[-1]
    assert label == "walk"
    assert min(map(float, cells)) > 0


@pytest.mark.slow
def test_commands_measures_a_command_on_two_clip_lengths(run_benchmark, monkeypatch):
    monkeypatch.setattr(commands, "CLIP_FORMATS", commands.CLIP_FORMATS[:1])
    monkeypatch.setattr(commands, "BASELINE_JOBS", {"bag": ["write_file"]})
    rows = run_benchmark("commands", "--frames", "2")[2:]
    assert [row[2:4] for row in rows] == [["2", "bag"], ["20", "bag"]]


@pytest.mark.slow
def test_people_movers_scores_a_scene(run_benchmark, monkeypatch):
    monkeypatch.setattr("uav_follow.benchmarks.people.MOTION_SCENES", ("walk",))
    assert [row[0] for row in run_benchmark("people", "movers", "--every", "30")[2:]] == ["walk", "all"]


@pytest.mark.slow
def test_people_clicks_scores_a_scene(run_benchmark, monkeypatch):
    monkeypatch.setattr("uav_follow.benchmarks.people_clicks.SCENES", ("walk",))
    monkeypatch.setattr("uav_follow.benchmarks.people_clicks.SNAPSHOTS_PER_CLIP", 1)
    assert ["all", "4"] in [row[:2] for row in run_benchmark("people", "clicks")]


@pytest.mark.skipif(importlib.util.find_spec("trackers") is not None, reason="ByteTrack is installed")
def test_people_tracks_names_its_missing_dependency(capsys):
    assert main(["bench", "people", "tracks"]) == 2
    assert "motmetrics" in capsys.readouterr().err
