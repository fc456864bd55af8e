"""GPX files as recorders, route planners and editors save them."""

import pytest

from uav_follow.errors import InputFileError
from uav_follow.sources.gpx import MAX_GPX_BYTES, read_gpx_points

DOCUMENT = '<?xml version="1.0" encoding="UTF-8"?>\n<gpx xmlns="http://www.topografix.com/GPX/1/1">{}</gpx>\n'
TRACK = '<trk><name>Zürich</name><trkseg><trkpt lat="47.5" lon="-8.25"><time>{}</time></trkpt></trkseg></trk>'
ROUTE = '<rte><rtept lat="1" lon="2"><time>2026-05-01T12:00:00Z</time></rtept></rte>'
WAYPOINT = '<wpt lat="3" lon="4"/>'
NOON_S = 1777636800


def read_content(tmp_path, content):
    (tmp_path / "walk.gpx").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_gpx_points(tmp_path / "walk.gpx")


@pytest.mark.parametrize(
    ("text", "offset_s"),
    [
        ("2026-05-01T12:00:00Z", 0),
        (" 2026-05-01T12:00:00.25Z\n", 0.25),
        ("2026-05-01T14:00:00.1234567+02:00", 0.1234567),
        ("2026-05-01T07:00:00-0500", 0),
        ("2026-05-01T12:00:00", 0),
    ],
)
def test_time_formats(tmp_path, text, offset_s):
    (point,) = read_content(tmp_path, DOCUMENT.format(TRACK.format(text)))
    assert point.time_s - NOON_S == pytest.approx(offset_s, abs=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("namespace", ["GPX/1/1", "GPX/1/0"])
def test_encoding_and_version_do_not_matter(tmp_path, encoding, namespace):
    text = "\r\n" + DOCUMENT.format(TRACK.format("")).replace("GPX/1/1", namespace)
    assert read_content(tmp_path, text.encode(encoding)) == [(47.5, -8.25, None)]


def test_a_track_takes_precedence_over_a_route_and_a_route_over_waypoints(tmp_path):
    tracks = TRACK.format("") * 2
    assert read_content(tmp_path, DOCUMENT.format(WAYPOINT + ROUTE + tracks)) == [(47.5, -8.25, None)] * 2
    assert read_content(tmp_path, DOCUMENT.format(WAYPOINT + ROUTE)) == [(1, 2, None)]
    assert read_content(tmp_path, f"<gpx>{WAYPOINT}</gpx>") == [(3, 4, None)]


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("", "not a GPX file"),
        (DOCUMENT.format(WAYPOINT)[:-9], "not a GPX file"),
        ("<kml/>", "no <trkpt>"),
        (DOCUMENT.format(WAYPOINT + '<wpt lat="91" lon="4"/>'), "number 2: lat='91'"),
        (DOCUMENT.format('<wpt lat="nan" lon="4"/>'), "lat='nan'"),
        (DOCUMENT.format('<wpt lat="3"/>'), "lon=''"),
        (DOCUMENT.format(TRACK.format("noon")), "time='noon'"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, content, expected_text):
    with pytest.raises(InputFileError, match=f"walk.gpx.*{expected_text}"):
        read_content(tmp_path, content)


def test_oversized_and_missing_files_are_rejected(tmp_path):
    with pytest.raises(InputFileError, match="cannot read"):
        read_gpx_points(tmp_path / "walk.gpx")
    with pytest.raises(InputFileError, match="20 MB"):
        read_content(tmp_path, bytes(MAX_GPX_BYTES + 1))
