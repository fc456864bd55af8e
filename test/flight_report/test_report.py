"""`uav-follow report`, from traces and from bags."""

import base64
import contextlib
import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pymap3d
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.flight_bags import BagBuilder
from support.foreign_bags import create_image_entries, write_bag

from uav_follow.cli.main import main
from uav_follow.errors import InputError, InputFileError
from uav_follow.flight_report import exports, page, trace_reader
from uav_follow.flight_report.bag_reader import read_bag
from uav_follow.flight_report.flight import TargetObservation, compute_flight_metrics
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.reader import Bag

GPX = "{http://www.topografix.com/GPX/1/1}"
HEADER = (
    "t,vehicle_x,vehicle_y,vehicle_z,target_x,target_y,target_z,estimate_x,estimate_y,setpoint_x,setpoint_y"
)
NOON_S = 1_767_268_800


def build_trace_text(reason="following"):
    """Return a trace: 2 s disengaged, 2 s of hover, then 6 s east at 2 m/s, occluded from 6 to 8 s."""
    lines = [f"{HEADER},in_view,state,track_state,reason,delay_s"]
    for time_s in np.arange(0, 10.1, 0.25):
        east_m, is_in_view = 1000 + 2 * max(time_s - 4, 0), not 6 <= time_s < 8
        state = "disengaged" if time_s < 2 else "hovering" if time_s <= 4 else "moving"
        track = "idle" if time_s < 1 else "tracking" if is_in_view else "occluded"
        metrics = (time_s, east_m, -2, 15, east_m + 12, 3, 0, east_m + 12.5, 3, east_m, -2)
        cells = [
            *(f"{number:.3f}" for number in metrics),
            str(int(is_in_view)),
            state,
            track,
            reason,
            "0.125",
        ]
        lines.append(",".join(cells))
    return "\n".join(lines) + "\n"


def write_trace_file(directory, text):
    (directory / "trace.csv").write_bytes(text.encode())
    return directory / "trace.csv"


def run_report(source, directory, *formats):
    options = [
        argument
        for option in ("out", *formats)
        for argument in (f"--{option}", str(directory / f"written_{option}"))
    ]
    assert main(["report", str(source), *options]) == 0
    return [(directory / f"written_{option}").read_text() for option in ("out", *formats)]


def test_trace_metrics_match_hand_calculation(tmp_path):
    metrics = compute_flight_metrics(trace_reader.read_trace(write_trace_file(tmp_path, build_trace_text())))
    assert (metrics.following_s, metrics.hover_fraction, metrics.path_length_m, metrics.min_distance_m) == (
        8,
        2 / 8,
        12,
        13,
    )
    assert (metrics.in_view_s, metrics.in_view_fraction) == (7, 7 / 9)
    assert metrics.latencies["position"].median_s == 0.125


@pytest.mark.slow
def test_report_metrics_match_the_simulator_summary(tmp_path):
    flight = ClosedLoopFlight(FlightParameters.from_values({"tracker": "synthetic", "duration_s": 15})).run()
    with (tmp_path / "walk.csv").open("w") as file:
        flight.flight_log.write_trace(file)
    metrics, score = (
        compute_flight_metrics(trace_reader.read_trace(tmp_path / "walk.csv")),
        flight.compute_metrics(),
    )
    assert metrics.hover_fraction == pytest.approx(score.hover_fraction, abs=0.02)
    assert (metrics.following_s, metrics.min_distance_m) == pytest.approx(
        (score.duration_s, score.min_target_distance_m), abs=0.2
    )


def test_exports_are_georeferenced_and_split_at_gaps(tmp_path):
    _, gpx, geojson, table = run_report(
        write_trace_file(tmp_path, build_trace_text()), tmp_path, "gpx", "geojson", "csv"
    )
    segments = ElementTree.fromstring(gpx).findall(f"{GPX}trk/{GPX}trkseg")
    *lines, last_seen = (feature["geometry"]["coordinates"] for feature in json.loads(geojson)["features"])
    rows = list(csv.DictReader(table.splitlines()))
    assert [len(segment) for segment in segments] == [len(line) for line in lines] == [20, 9]
    assert [row["segment"] for row in rows] == ["1"] * 20 + ["2"] * 9
    last = float(segments[1][-1].get("lat")), float(segments[1][-1].get("lon"))
    assert (
        last
        == (last_seen[1], last_seen[0])
        == (float(rows[-1]["latitude_deg"]), float(rows[-1]["longitude_deg"]))
    )
    assert pymap3d.geodetic2enu(*last, 487, 47.3977, 8.5456, 487)[:2] == pytest.approx((1024.5, 3), abs=0.02)


def create_observations(*coordinates_deg):
    return [
        TargetObservation(index / 2, 0, 0, 1, latitude_deg=latitude_deg, longitude_deg=longitude_deg)
        for index, (latitude_deg, longitude_deg) in enumerate(coordinates_deg)
    ]


def test_gpx_without_dates_has_elapsed_times():
    gpx = ElementTree.fromstring(exports.format_gpx(create_observations((1, 2), (1, 2))))
    times = [point.findtext(f"{GPX}time") for point in gpx.iter(f"{GPX}trkpt")]
    assert times == ["1970-01-01T00:00:00.000Z", "1970-01-01T00:00:00.500Z"]


@pytest.mark.parametrize("sign", [1, -1])
def test_geojson_line_is_cut_at_the_antimeridian(sign):
    text = exports.format_geojson(create_observations((10, sign * 179.9), (14, sign * -179.7)))
    assert [feature["geometry"]["coordinates"] for feature in json.loads(text)["features"][:-1]] == [
        [[sign * 179.9, 10], [sign * 180, 11]],
        [[sign * -180, 11], [sign * -179.7, 14]],
    ]


def test_video_is_rejected_with_the_command_that_records_a_bag(tmp_path, capsys):
    assert main(["report", "video.MP4", "--out", str(tmp_path / "page.html")]) == 2
    assert "record:=" in capsys.readouterr().err


def test_page_is_self_contained_escapes_text_and_embeds_the_track(tmp_path):
    (html,) = run_report(write_trace_file(tmp_path, build_trace_text("<script>alert(1)</script>")), tmp_path)
    assert "<script" not in html and "&lt;script&gt;alert(1)" in html
    assert not re.search(r"https?:|src=", html)
    gpx = base64.b64decode(re.search(r'track\.gpx" href="[^,]+,([^"]+)', html)[1])
    assert [len(segment) for segment in ElementTree.fromstring(gpx).iter(f"{GPX}trkseg")] == [11, 5]


def to_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        to_decimal_commas,
        lambda text: re.sub(r"\b1(\d{3}),", r"1.\1,", to_decimal_commas(text)),
        lambda text: re.sub(r"\b1(\d{3}\.\d+)", r'"1,\1"', text),
        lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
        lambda text: re.sub(r"-?\d+\.\d+", lambda number: f"{float(number[0]):g}", text).replace(",", "\t"),
        lambda text: "Flight 7,,\n\n" + text.replace("\n", ",,\n,,,\n"),
        lambda text: (
            text.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,").replace("vehicle_x", "Vehicle X")
        ),
    ],
)
def test_spreadsheet_formatting_does_not_change_a_trace(tmp_path, reformat):
    original = trace_reader.read_trace(write_trace_file(tmp_path, build_trace_text()))
    reformatted = trace_reader.read_trace(write_trace_file(tmp_path, reformat(build_trace_text())))
    assert (compute_flight_metrics(reformatted), exports.format_csv(reformatted.observations)) == (
        compute_flight_metrics(original),
        exports.format_csv(original.observations),
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("in_view", "seen", "no column in_view"),
        ("\n0.500,", "\n0.100,", ":4: t decreases from 0.25 to 0.1"),
        ("\n0.500,1000.000", "\n0.500,1000000", ":4: the vehicle jumps"),
        ("\n0.500,1000.000", '\n0.500,"1,000"', ":4: vehicle_x must be a number such as 12.5, not '1,000'"),
        ("hovering", "hover", ":10: unknown state 'hover'; the nearest is 'hovering'"),
    ],
)
def test_invalid_trace_is_reported_and_preserves_the_old_report(tmp_path, capsys, old, new, cause):
    (tmp_path / "old.html").write_text("old")
    source = write_trace_file(tmp_path, build_trace_text().replace(old, new))
    assert main(["report", str(source), "--out", str(tmp_path / "old.html")]) == 2
    assert cause in capsys.readouterr().err
    assert (tmp_path / "old.html").read_text() == "old"


def test_input_is_not_overwritten_and_oversized_input_is_rejected(tmp_path, capsys):
    source = write_trace_file(tmp_path, build_trace_text())
    assert main(["report", str(source), "--csv", str(source)]) == 2
    assert "--csv would overwrite the input" in capsys.readouterr().err
    with source.open("ab") as file:
        file.truncate(101_000_000)
    with pytest.raises(InputFileError, match="100 MB"):
        trace_reader.read_trace(source)


@given(
    st.lists(st.tuples(st.integers(0, 800), st.sampled_from([*',;"\n-e9.', "", "9e9", "nan"])), max_size=3)
)
@pytest.mark.slow
def test_corrupt_trace_gives_a_page_or_an_input_error(tmp_path_factory, edits):
    text = build_trace_text()[:800].rpartition("\n")[0]
    for index, replacement in edits:
        text = text[:index] + replacement + text[index + 1 :]
    with contextlib.suppress(InputError):
        flight = trace_reader.read_trace(write_trace_file(tmp_path_factory.getbasetemp(), text))
        assert "nan" not in " ".join(
            re.findall(r' (?:d|style)="[^"]*"', page.render_page(flight, compute_flight_metrics(flight)))
        )


@pytest.mark.slow
def test_bag_gives_times_heights_radii_latencies_and_a_track_per_selection(tmp_path):
    builder = BagBuilder()
    for index in range(8):
        builder.add_observation(NOON_S + index / 2, selection=3 if index < 4 else 5)
    bag = builder.write(tmp_path)
    assert [
        latency.median_s for latency in compute_flight_metrics(read_bag(bag)).latencies.values()
    ] == pytest.approx([0.02, 0.03], abs=1e-5)
    _, gpx, geojson = run_report(bag, tmp_path, "gpx", "geojson")
    tracks = ElementTree.fromstring(gpx).findall(f"{GPX}trk")
    assert [track.findtext(f".//{GPX}time") for track in tracks] == [
        "2026-01-01T12:00:00.000Z",
        "2026-01-01T12:00:02.000Z",
    ]
    last_seen = json.loads(geojson)["features"][-1]
    assert last_seen["geometry"]["coordinates"] == [151.25, -33.5, 40.0]
    assert last_seen["properties"]["radius_95_m"] == 4.9


@pytest.mark.slow
def test_controller_timeout_and_clock_jump_add_no_following_time(tmp_path):
    builder = BagBuilder()
    for second in range(21):
        time_s = second + (100 if second < 3 else NOON_S)
        builder.add(layout.POSE, time_s)
        if second <= 10:
            builder.add(layout.STATUS, time_s, state="hovering", reason=f"stale for {second / 7:.1f} s")
    flight = read_bag(builder.write(tmp_path))
    assert (flight.duration_s, compute_flight_metrics(flight).following_s, len(flight.controller.spans)) == (
        19,
        9,
        1,
    )
    html = page.render_page(flight, compute_flight_metrics(flight))
    assert "The clock jumped" in html and "no messages received" in html and "2026-01-01 12:00 UTC" in html


def test_status_spans_split_on_reason_code_and_not_on_text(tmp_path):
    builder = BagBuilder()
    reasons = [("pose_stale", "pose is old"), ("pose_stale", "pose is stale"), ("pose_lost", "pose is stale")]
    for second, (code, text) in enumerate(reasons):
        builder.add(layout.STATUS, 100 + second, state="holding", reason=text, reasons=[{"code": code}])
    assert [span.start_s for span in read_bag(builder.write(tmp_path)).controller.spans] == [0, 2]


def test_bag_without_reason_codes_splits_spans_on_text_apart_from_numbers(tmp_path):
    builder = BagBuilder(has_reason_codes=False)
    for second, text in enumerate(["stale for 0.5 s", "stale for 1.5 s", "no pose"]):
        builder.add(layout.STATUS, 100 + second, state="holding", reason=text)
    assert [span.start_s for span in read_bag(builder.write(tmp_path)).controller.spans] == [0, 2]


@pytest.mark.slow
def test_without_gps_only_csv_is_exported(tmp_path, capsys):
    builder = BagBuilder()
    builder.add_observation(NOON_S, has_gps=False)
    bag = builder.write(tmp_path)
    assert main(["report", str(bag), "--out", str(tmp_path / "a"), "--gpx", str(tmp_path / "b")]) == 2
    assert "no GPS position" in capsys.readouterr().err
    assert run_report(bag, tmp_path, "csv")[1].splitlines()[1].endswith(",1,1,,,,5.000,0.000,4.896")


@pytest.mark.slow
def test_tracker_only_bag_is_reported_and_image_only_bag_is_rejected(tmp_path, capsys):
    builder = BagBuilder()
    for second, state in enumerate(["idle", "tracking", "tracking", "tracking", "lost", "lost"]):
        builder.add(layout.BOX, 1000 + second, state=state)
    assert "75.0%" in run_report(builder.write(tmp_path), tmp_path)[0]
    footage = write_bag(tmp_path / "footage", create_image_entries("/camera/image_raw", 2))
    assert main(["report", str(footage), "--out", str(tmp_path / "a")]) == 2
    assert "no uav_follow topics" in capsys.readouterr().err


@pytest.mark.parametrize(("speed_mps", "has_radius"), [(0.0, False), (0.01, True)])
def test_replay_with_an_assumed_pose_has_no_error_radius(tmp_path, monkeypatch, speed_mps, has_radius):
    builder = BagBuilder()
    for time_s in (1.0, 2.0):
        builder.add(layout.POSE, time_s, pose={"position": {"x": speed_mps * time_s, "z": 15.0}})
        builder.add_observation(time_s)
    bag = Bag(builder.write(tmp_path))
    bag.custom_data = layout.BagCustomData({"listen_only": True})
    monkeypatch.setattr("uav_follow.flight_report.bag_reader.Bag", lambda *_: bag)
    assert [np.isfinite(entry.radius_m) for entry in read_bag(bag.path).observations] == [has_radius] * 2
