"""`uav-follow locate` with selections on the command line; `export`, `bag` and replay with telemetry."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import drone_videos
from support.base_map import write_base_map
from support.drone_videos import FRAME_COUNT, get_box, get_hovering_pose, measure_error_m

from uav_follow.cli.main import main
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.stage import Geolocator
from uav_follow.messages import topic_names
from uav_follow.messages.estimate import PoseSource, TargetFix
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.ros.bringup import registry
from uav_follow.ros.replay.parameters import get_replay_defaults
from uav_follow.sources.bags.reader import Bag
from uav_follow.sources.frames import open_frames
from uav_follow.sources.playback import Playback, ReplayParameters

pytestmark = pytest.mark.slow
NOTICE = PoseSource.SIMULATED.notice


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return drone_videos.write_drone_video(tmp_path_factory.mktemp("flight"))


def format_numbers(numbers):
    return ",".join(f"{number:.1f}" for number in numbers)


def run_locate(video, *options):
    return main(["locate", str(video), "--tracker", "follow", *map(str, options)])


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def check_track(rows, person, max_error_m):
    """Check that the rows of `person` span the video, and are within their radii and `max_error_m`."""
    names = "time_s", "latitude_deg", "longitude_deg", "radius_m"
    points = np.array([[float(row[name]) for name in names] for row in rows if row["person"] == str(person)])
    errors_m = np.array([measure_error_m(person, *point[:3]) for point in points])
    assert points[:, 0] == pytest.approx(np.arange(FRAME_COUNT) / drone_videos.FPS)
    assert errors_m.max() < max_error_m and (errors_m < points[:, 3]).all()


def test_two_people_are_tracked_in_both_directions_into_every_format(video, tmp_path):
    outputs = [
        option for name in ("csv", "gpx", "kml", "geojson") for option in ("--out", tmp_path / f"a.{name}")
    ]
    selections = "--box", format_numbers(get_box(1, 2.0)), "--point", format_numbers(get_box(2, 2.0).center)
    extras = "--video", tmp_path / "a.mp4", "--page", tmp_path / "a.html", "--utc-offset", 2
    write_base_map(tmp_path / "map.tif")
    assert (
        run_locate(video, "--base-map", tmp_path / "map.tif", *selections, "--start", 2, *outputs, *extras)
        == 0
    )
    rows = read_rows(tmp_path / "a.csv")
    check_track(rows, 1, 2.0)
    check_track(rows, 2, 2.0)
    assert (rows[1]["time_local"], rows[1]["time_utc"]) == (
        "2025-06-01T12:00:00.100",
        "2025-06-01T10:00:00.100Z",
    )
    texts = {name: (tmp_path / f"a.{name}").read_text() for name in ("csv", "gpx", "kml", "geojson", "html")}
    assert all(NOTICE in text for text in texts.values())

    latitude, longitude, radius_m = (rows[-1][name] for name in ("latitude_deg", "longitude_deg", "radius_m"))
    gpx_point = ElementTree.fromstring(texts["gpx"]).findall(".//{*}trkpt")[-1]
    assert (gpx_point.get("lat"), gpx_point.get("lon")) == (latitude, longitude)
    assert gpx_point.findtext("{*}time") == rows[-1]["time_utc"]
    kml = ElementTree.fromstring(texts["kml"])
    assert kml.findall(".//{*}Point/{*}coordinates")[-1].text == f"{longitude},{latitude}"
    ring = np.array([pair.split(",") for pair in kml.findall(".//{*}LinearRing/*")[-1].text.split()], float)
    assert np.ptp(ring[:, 1]) * 111_200 / 2 == pytest.approx(float(radius_m), rel=0.01)
    last_feature = json.loads(texts["geojson"])["features"][-1]
    assert last_feature["geometry"]["coordinates"] == [float(longitude), float(latitude)]
    link = re.findall(r'href="geo:([\d.]+),([\d.]+)', texts["html"])[-1]
    assert list(map(float, link)) == pytest.approx([float(latitude), float(longitude)], abs=1e-6)
    assert [source[:16] for source in re.findall(r'src="([^"]+)', texts["html"])] == ["data:image/jpeg;"] * 6
    assert '<image href="data:image/jpeg' in texts["html"]

    annotated = open_frames(tmp_path / "a.mp4")
    (frame,) = annotated.read([5])
    x, y, w, h = map(round, get_box(1, 0.5))
    blue, green, red = frame.image[y - 9 : y + h + 9, x - 9 : x + w + 9].astype(int).transpose(2, 0, 1)
    assert len(annotated) == FRAME_COUNT and (green > np.maximum(blue, red) + 40).sum() > w + h


def test_pitch_and_heading_are_estimated_from_the_video(video, tmp_path):
    (tmp_path / "log.srt").write_text(drone_videos.format_subtitles("mavic3"))
    options = "--telemetry", tmp_path / "log.srt", "--box", format_numbers(get_box(1, 3.9)), "--start", 3.9
    assert run_locate(video, *options, "--out", tmp_path / "a.csv") == 0
    check_track(read_rows(tmp_path / "a.csv"), 1, 4.0)


def test_radius_covers_the_unknown_start_of_a_trimmed_video(video, tmp_path):
    def get_pose(time_s):
        return drone_videos.get_flying_pose(time_s - 4)

    (tmp_path / "log.srt").write_text(drone_videos.format_subtitles("enterprise", get_pose, 2 * FRAME_COUNT))
    options = (
        "--telemetry",
        tmp_path / "log.srt",
        "--box",
        format_numbers(get_box(1, 0.0)),
        "--out",
        tmp_path / "a.csv",
    )
    assert run_locate(video, *options) == 0
    check_track(read_rows(tmp_path / "a.csv"), 1, 25.0)
    assert run_locate(video, *options, "--telemetry-offset", 4) == 0
    check_track(read_rows(tmp_path / "a.csv"), 1, 2.0)


def test_hover_without_attitude_names_the_missing_options(tmp_path, capsys):
    video = drone_videos.write_drone_video(tmp_path, "mavic3", get_hovering_pose)
    options = "--box", format_numbers(get_box(1, 0.0, get_hovering_pose)), "--out", tmp_path / "a.csv"
    assert run_locate(video, *options) == 2
    assert "--pitch and --heading" in capsys.readouterr().err and not (tmp_path / "a.csv").exists()
    assert run_locate(video, *options, "--pitch", -42, "--heading", 5) == 0
    check_track(read_rows(tmp_path / "a.csv"), 1, 2.5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--out a.txt", ".gpx"),
        ("--start 9", "--start"),
        ("--point 900,1", "outside"),
        ("--box 1,2,3", "X,Y,W,H"),
        ("--pitch nan", "pitch"),
        ("--telemetry none", "--telemetry"),
        ("--video DJI_0001.MP4", "overwrite"),
        ("--page DJI_0001.SRT", "overwrite"),
    ],
)
def test_invalid_option_is_rejected_before_tracking(video, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(video.parent)
    assert run_locate(video, "--box", "9,9,9,9", "--out", "a.gpx", *options.split()) == 2
    assert cause in capsys.readouterr().err and len(list(video.parent.iterdir())) == 2


def test_exported_flight_is_located_near_its_ground_truth(tmp_path):
    options = [
        "stand",
        "--srt",
        "--camera",
        "orbit",
        "--height",
        "8",
        "--size",
        "320x180",
        "--seconds",
        "0.5",
    ]
    assert main(["export", *options, "--out", str(tmp_path)]) == 0
    assert main(["export", *options, "--out", str(tmp_path)]) == 2
    truth = read_rows(tmp_path / "stand-seed0.truth.csv")[0]
    box = ",".join(truth[name] for name in "xywh")
    assert run_locate(tmp_path / "stand-seed0.mp4", "--box", box, "--out", tmp_path / "a.csv") == 0
    row = read_rows(tmp_path / "a.csv")[0]
    for name in ("latitude_deg", "longitude_deg"):
        assert float(row[name]) == pytest.approx(float(truth[name]), abs=3e-5)


def test_replay_gives_the_geolocator_the_recorded_flight(video):
    parameters = ReplayParameters(source=str(video))
    defaults = get_replay_defaults(
        {ReplayParameters: parameters, GeolocatorParameters: GeolocatorParameters()}
    )
    assert defaults.keys() <= registry.get_parameter_specs("replay", "geolocator").keys()
    geolocator = Geolocator(GeolocatorParameters(mount=defaults["mount"]))
    playback, fixes = Playback(parameters), []
    for step in playback.read_steps(100.0):
        messages = [playback.recorded_vehicle.camera, *step.messages]
        if step.frame:
            messages.append(
                TargetBox(step.time_s, get_box(1, step.time_s - 100), 1.0, TrackState.TRACKING, 1, 480, 270)
            )
        outputs = [
            output for message in messages for output in geolocator.handle_message(message, step.time_s)
        ]
        fixes += [output for output in outputs if isinstance(output, TargetFix)]
    errors_m = [measure_error_m(1, fix.stamp_s - 100, fix.latitude_deg, fix.longitude_deg) for fix in fixes]
    assert len(errors_m) > FRAME_COUNT - 3 and max(errors_m) < 2.5
    assert not playback.is_pose_assumed and defaults["pose_source"] == "simulated"


def test_bag_holds_the_recorded_flight(video, tmp_path):
    assert main(["bag", str(video), "--out", str(tmp_path / "bag"), "height_m:=20"]) == 2
    assert main(["bag", str(video), "--out", str(tmp_path / "bag")]) == 0
    bag = Bag(tmp_path / "bag", {})
    poses, attitudes = (
        [record.message for record in bag.read_records([role])]
        for role in (topic_names.MAVROS_POSE, topic_names.MAVROS_GIMBAL)
    )
    assert poses[-1].pose.position.x - poses[0].pose.position.x == pytest.approx(11.7, abs=1)
    assert np.degrees(2 * np.arcsin(attitudes[-1].q.y)) == pytest.approx(-42, abs=2)
    assert not Playback(ReplayParameters(source=str(tmp_path / "bag"))).is_pose_assumed
