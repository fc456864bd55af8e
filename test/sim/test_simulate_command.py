"""`uav-follow simulate` through its command-line entry point."""

import csv
from pathlib import Path

import cv2
import pytest

from uav_follow.cli.main import main
from uav_follow.sim.vehicle.autopilot import AUTOPILOTS

SHORT_FLIGHT = ["tracker:=synthetic", "duration_s:=3"]


def simulate_trace(tmp_path, *arguments):
    path = tmp_path / "trace.csv"
    assert main(["simulate", *arguments, "--trace", str(path)]) == 0
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.parametrize("autopilot", AUTOPILOTS)
def test_the_real_tracker_keeps_a_rendered_walker_in_view(tmp_path, capsys, autopilot):
    rows = simulate_trace(
        tmp_path, "walk", "--autopilot", autopilot, "fps:=10", "duration_s:=18", "soft_ground:=true"
    )
    assert len(rows) == 180
    assert {row["in_view"] for row in rows} == {"1"}
    assert (rows[0]["estimate_x"], rows[0]["setpoint_x"], rows[0]["state"]) == ("", "", "disengaged")
    late_row = rows[-5]
    assert late_row["state"] == "moving"
    assert 0.08 <= float(late_row["delay_s"]) < 0.15
    for axis in "xy":
        assert float(late_row[f"estimate_{axis}"]) == pytest.approx(float(late_row[f"target_{axis}"]), abs=2)
        assert float(late_row[f"setpoint_{axis}"]) == pytest.approx(float(late_row[f"vehicle_{axis}"]), abs=1)
    assert "limits broken:   none" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("autopilot", AUTOPILOTS)
def test_the_trace_of_stand_has_a_constant_setpoint(tmp_path, autopilot):
    rows = simulate_trace(tmp_path, "stand", "--autopilot", autopilot, "tracker:=synthetic")
    assert len({(row["setpoint_x"], row["setpoint_y"]) for row in rows if row["state"] != "disengaged"}) == 1


@pytest.mark.slow
def test_a_flight_is_determined_by_its_seed(tmp_path):
    first, repeated, other = (
        simulate_trace(tmp_path, "walk", "--seed", seed, *SHORT_FLIGHT) for seed in "112"
    )
    assert first == repeated != other


@pytest.mark.slow
def test_a_video_has_the_delivered_frames(tmp_path):
    path = tmp_path / "flight.mp4"
    assert (
        main(["simulate", "stand", "--video", str(path), "duration_s:=1", "width:=640", "height:=360"]) == 0
    )
    assert cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT) == 14


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["simulate", "wlak"], "walk"),
        (["simulate", "walk", "flor_m:=9"], "'floor_m'"),
        (["simulate", "walk", "--seed", "-1"], "'seed'"),
        (["simulate", "walk", "--seed", "1", "seed:=2"], "seed"),
        (["simulate", "walk", "tracker:=folow"], "'follow'"),
        (["simulate", "walk", "--trace", str(Path(__file__).parent)], str(Path(__file__).parent)),
        (["simulate", "walk", "--video", "a.mp4", *SHORT_FLIGHT], "synthetic"),
    ],
)
def test_invalid_input_is_reported_in_one_line(capsys, arguments, expected_text):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_text in line
