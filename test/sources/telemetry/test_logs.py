"""Reading DJI subtitles and CSV telemetry, and finding them for a video."""

import contextlib
import math
from datetime import datetime
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uav_follow.errors import InputError, InputFileError
from uav_follow.sources.calibration import IntrinsicsParameters
from uav_follow.sources.file_io import read_text
from uav_follow.sources.frames import open_frames
from uav_follow.sources.telemetry.camera_path import estimate_camera_path
from uav_follow.sources.telemetry.csv_log import read_csv_log
from uav_follow.sources.telemetry.dji_srt import EQUIVALENT_WIDTH_MM, parse_srt
from uav_follow.sources.telemetry.measurements import StatedValues
from uav_follow.sources.telemetry.parameters import TelemetryParameters
from uav_follow.sources.video.writer import VideoWriter

NAN = math.nan
BRACKETED = (
    "[focal_len : 240] [dzoom_ratio: 20000, delta:0] [latitude: 10.123456] [longtitude : -20.123456] "
    "[rel_alt: -2.500 abs_alt: 99.0] [gb_yaw: -90.0 gb_pitch: -30.0 gb_roll: 0.0]"
)
CSV = """time_s,latitude_deg,longitude_deg,height_m,camera_pitch_deg,heading_deg
0,10.12345,-20.5,30,45,270
1.5,,,31.5,,
"""


def format_cues(*texts):
    return "".join(
        f"{second + 1}\n00:00:0{second},000 --> 00:00:0{second + 1},000\n{text}\n\n"
        for second, text in enumerate(texts)
    )


def get_first_entry(log):
    columns = log.time_s, log.latitude_deg, log.longitude_deg, log.height_m, log.pitch_deg, log.heading_deg
    return [column[0] for column in (*columns, log.focal_ratio * EQUIVALENT_WIDTH_MM)]


# The entry count; whether heights count from take-off; and the first entry's time, latitude, longitude,
# height, pitch, heading and focal length.
SAMPLES = {
    "air2s": (17, False, 0, 41.961304, 3.670818, 117, NAN, NAN, 24),
    "avata360": (5, True, 0, 51.402228, 7.979379, 5.4, 0, -162.8, 28),
    "enterprise_thermal": (40, True, 0, 45.910392, 12.892867, 58.277, 89.1, 0, 40),
    "matrice300": (40, True, 0, 38.5071, -7.3698, 0.3, NAN, NAN, NAN),
    "mavic2_pro": (40, False, 0, -36.693531, -61.704752, NAN, NAN, NAN, 28),
    "mavic2_zoom": (40, False, 0, 30.814029, 72.806108, 213.983002, NAN, NAN, 24),
    "mavic3": (40, True, 0, 2.51679, -4.98945, -2.4, NAN, NAN, 24),
    "mavic_mini": (40, True, 0, 46.9416, -122.9193, 200.7, NAN, NAN, NAN),
    "mavic_pro": (40, True, 1, -19.7052, 151.0003, 1.9, NAN, NAN, NAN),
    "phantom4_pro": (5, True, 0, 48.8011, 6.4193, 45.6, NAN, NAN, NAN),
    "phantom4_rtk": (40, True, 0, -32.442856, -57.176584, 85.8, 24.4, 110.4, NAN),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_real_sample_loads_and_gives_a_path(shared, name):
    log = parse_srt(name, read_text(shared / f"formats/dji_srt/{name}.srt"))
    actual = [len(log.time_s), log.is_height_relative, *get_first_entry(log)]
    assert actual == pytest.approx(SAMPLES[name], abs=1e-9, nan_ok=True)
    stamps_s = np.linspace(log.time_s[0], log.time_s[-1], 9)
    stated = StatedValues(pitch_deg=60.0, heading_deg=0.0, height_m=30.0)
    path = estimate_camera_path(log, stamps_s, [None] * 8, (1920, 1080), stated, IntrinsicsParameters())
    assert path.find_unknown_quantities(stamps_s[0]) == []
    east_m, north_m, _ = path.intersect_ground(stamps_s[0], (960, 540)).position_enu
    assert (east_m, north_m) == pytest.approx((0, 30 / math.tan(math.radians(60))), abs=6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BRACKETED, (10.123456, -20.123456, -2.5, 30, -90, 48)),
        (
            "F/2.8, GPS (-20.1234, 10.1234, 17), D 2.2m, H 20.70m, H.S n/a",
            (10.1234, -20.1234, 20.7, NAN, NAN, NAN),
        ),
        ("GPS(10.1234,-20.1234,0.0M) BAROMETER:\xa04.1M", (10.1234, -20.1234, 4.1, NAN, NAN, NAN)),
        (
            "HOME(1.0000,2.0000)\nGPS(-20.1234,10.1234,16) BAROMETER:1.9\nEV: Fnum:2.2",
            (10.1234, -20.1234, 1.9, NAN, NAN, NAN),
        ),
        (
            "GPS (-20.1, 10.1, 15), H 8.0m, F.PRY (1.0°, 2.0°, 3.0°), G.PRY (-24.0°, 0.0°, 110.0°)",
            (10.1, -20.1, 8, 24, 110, NAN),
        ),
        (
            "[latitude: 10.1] [longitude: -20.1] [gb_yaw: 10.0 gb_pitch: -89.0 gb_roll: 180.0]",
            (10.1, -20.1, NAN, 91, 190, NAN),
        ),
    ],
)
def test_each_layout_gives_the_same_quantities(text, expected):
    log = parse_srt("a.srt", format_cues(text))
    assert get_first_entry(log)[1:] == pytest.approx(expected, abs=1e-9, nan_ok=True)


def test_entry_without_a_fix_has_no_position():
    no_fix = "[latitude: 0.000000] [longitude: 0.000000] [rel_alt: 1.0 abs_alt: 2.0]"
    log = parse_srt("a.srt", format_cues(no_fix, BRACKETED))
    assert log.latitude_deg.tolist() == pytest.approx([NAN, 10.123456], nan_ok=True)
    with pytest.raises(InputFileError):
        parse_srt("a.srt", format_cues(no_fix))


@pytest.mark.parametrize("date", ["2022-08-07 13:40:41,250,808", "2022.08.07 13:40:41.250"])
def test_date_is_local_until_an_offset_is_given(date):
    log = parse_srt("a.srt", format_cues(BRACKETED, f"{date}\n{BRACKETED}"))
    assert (log.local_start, math.isnan(log.start_unix_s)) == (datetime(2022, 8, 7, 13, 40, 40, 250000), True)
    assert log.apply_utc_offset(5.5).start_unix_s == 1659859840.25


def test_truncated_file_gives_no_wrong_number():
    text = format_cues(BRACKETED, BRACKETED)
    for length in range(text.rindex("[focal"), len(text), 2):
        log = parse_srt("a.srt", text[:length])
        for column in (log.latitude_deg, log.longitude_deg, log.height_m, log.pitch_deg, log.heading_deg):
            assert math.isnan(column[1]) or column[1] == column[0]


@settings(max_examples=40)
@given(st.integers(0, 400), st.integers(0, 8), st.text("0123456789.-:,[]() \nM", max_size=12))
def test_corrupted_subtitles_load_or_raise_an_input_error(position, length, insertion):
    text = format_cues(BRACKETED, f"2022-08-07 13:40:41\n{BRACKETED}")
    with contextlib.suppress(InputError):
        log = parse_srt("a.srt", text[:position] + insertion + text[position + length :])
        assert np.nanmax(abs(log.latitude_deg)) <= 90 and (np.diff(log.time_s) > 0).all()


@pytest.mark.parametrize("text", [CSV, "Flight 3\r\n" + CSV.upper().replace(",", ";").replace(".", ",")])
def test_csv_is_read_in_spreadsheet_dialects(tmp_path, text):
    (tmp_path / "log.csv").write_text(text)
    log = read_csv_log(tmp_path / "log.csv")
    assert get_first_entry(log) == pytest.approx([0, 10.12345, -20.5, 30, 45, 270, NAN], nan_ok=True)
    assert (log.height_m[1], log.coordinate_step_deg) == pytest.approx((31.5, 1e-5))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("10.12345", "100.12345", ":2: latitude_deg"),
        ("31.5", "31 ft", ":3: height_m"),
        ("1.5,", "-1,", ":3: the time decreases"),
        (",45,", ",-45,", "below the horizon"),
        ("camera_pitch_deg", "pitch", "camera_pitch_deg"),
        ("time_s", "t", "expected a header"),
    ],
)
def test_invalid_csv_is_rejected_with_its_cause(tmp_path, old, new, cause):
    (tmp_path / "log.csv").write_text(CSV.replace(old, new, 1))
    with pytest.raises(InputFileError, match=cause):
        read_csv_log(tmp_path / "log.csv")


@pytest.fixture
def video(tmp_path):
    with VideoWriter(tmp_path / "clip.mp4", 1.0) as writer:
        for _ in range(2):
            writer.write(np.zeros((16, 16, 3), np.uint8))
    return tmp_path / "clip.mp4"


def open_log(video, **values):
    return TelemetryParameters(**values).open_log(open_frames(video))


def test_subtitles_beside_the_video_are_found_in_any_case(video):
    assert open_log(video) is None
    video.with_name("CLIP.Srt").write_text(format_cues("An ordinary subtitle"))
    assert open_log(video) is None
    video.with_name("CLIP.Srt").write_text(format_cues(BRACKETED, BRACKETED))
    assert open_log(video, telemetry_offset_s=1.0).time_s.tolist() == [-1, 0]
    assert open_log(video, telemetry="none") is None
    with pytest.raises(InputFileError):
        open_log(video, telemetry_offset_s=60.0)


def test_subtitle_track_is_read(video):
    srt, muxed = video.with_name("other.srt"), video.with_name("muxed.mkv")
    srt.write_text(
        format_cues("GPS(-20.1234,10.1234,16) BAROMETER:1.9", "GPS(-20.1235,10.1234,16) BAROMETER:2")
    )
    with av.open(str(muxed), "w") as output, av.open(str(video)) as images, av.open(str(srt)) as subtitles:
        streams = {
            source: output.add_stream_from_template(source.streams[0]) for source in (images, subtitles)
        }
        streams[subtitles].time_base = Fraction(1, 1000)
        for source, stream in streams.items():
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = stream
                output.mux(packet)
    log = open_log(muxed)
    assert (log.time_s.tolist(), log.height_m.tolist()) == ([0, 1], [1.9, 2])
