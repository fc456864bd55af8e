"""The page of `uav-follow locate`, in Chromium."""

import contextlib
import csv
import json
import queue
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import drone_videos
from support.drone_videos import CAMERA, get_box, measure_error_m

from uav_follow.cli.main import main
from uav_follow.geometry.box import Box

pytestmark = pytest.mark.slow
TIMEOUT_S = 60


def send_post(url, **headers):
    """Return the status of a POST request."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(urllib.request.Request(url, b"", headers), timeout=TIMEOUT_S).status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run the command on a thread, and provide the URL that it opens and the future of its exit status."""
    urls = queue.Queue()
    monkeypatch.setattr("webbrowser.open", urls.put)
    video = drone_videos.write_drone_video(tmp_path)
    with ThreadPoolExecutor(1) as executor:
        arguments = ["locate", str(video), "--tracker", "follow", "--out", str(tmp_path / "a.csv")]
        status = executor.submit(main, arguments)
        url = urls.get(timeout=TIMEOUT_S)
        yield url, status
        with contextlib.suppress(OSError):
            send_post(f"{url}close")


def to_screen(page, x, y):
    area = page.locator("#video").bounding_box()
    scale = min(area["width"] / CAMERA.width, area["height"] / CAMERA.height)
    center_x, center_y = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    return center_x + (x - CAMERA.width / 2) * scale, center_y + (y - CAMERA.height / 2) * scale


def seek(page, frame_index):
    page.locator("#scrubber").fill(f"{frame_index / drone_videos.FPS:g}")
    page.wait_for_selector(f'#video[data-index="{frame_index}"]')


def drag_box(page, box):
    page.mouse.move(*to_screen(page, box.x, box.y))
    page.mouse.down()
    page.mouse.move(*to_screen(page, box.x + box.w, box.y + box.h))
    page.mouse.up()


def wait_for_marks(page, count):
    """Wait until the timeline has `count` selections, and the tracking is complete."""
    page.locator("#lanes b").nth(count - 1).wait_for()
    page.wait_for_selector('#banner[data-severity="ok"]')


def test_people_are_selected_corrected_and_saved(command, open_page, tmp_path):
    url, status = command
    page = open_page(url)
    page.wait_for_selector('#video[data-index="0"]')
    page.click("#play")
    page.wait_for_selector('#video[data-index="39"]')
    page.keyboard.press("ArrowLeft")
    page.wait_for_selector('#video[data-index="38"]')

    # The wrong person is selected first, and replaced in the same frame.
    seek(page, 20)
    page.mouse.click(*to_screen(page, *get_box(2, 2.0).center))
    wait_for_marks(page, 1)
    drag_box(page, get_box(1, 2.0))
    seek(page, 30)
    page.click("#stop-track")
    wait_for_marks(page, 2)
    seek(page, 5)
    boxes = json.loads(page.get_attribute("#video", "data-boxes"))
    assert Box(*boxes["1"]).iou(get_box(1, 0.5)) > 0.5

    # A click in the zoomed view refers to the original pixel.
    page.click("#add-person")
    point = to_screen(page, *get_box(2, 0.5).center)
    page.mouse.move(*point)
    page.mouse.wheel(0, -300)
    page.mouse.click(*point)
    wait_for_marks(page, 3)
    assert "47.39" in page.locator("#people li").nth(1).inner_text()

    page.click("#save")
    page.wait_for_selector('#headline:text-is("Saved")')
    page.click("#close")
    assert status.result(TIMEOUT_S) == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["person"] for row in rows] == ["1"] * 30 + ["2"] * 40
    for row in rows:
        position = (float(row[name]) for name in ("time_s", "latitude_deg", "longitude_deg"))
        assert measure_error_m(int(row["person"]), *position) < 2.5


def test_invalid_and_cross_origin_requests_are_rejected(command, tmp_path):
    url, status = command
    assert send_post(f"{url}close", Origin="http://localhost:1") == 403
    for path in (
        "select?person=1&index=99&x=9&y=9",
        "select?person=1&index=0&x=nan&y=9",
        "camera?time_s=0&pitch=500",
        "save",
    ):
        assert send_post(url + path) == 400
    assert send_post(f"{url}close") == 200
    assert status.result(TIMEOUT_S) == 1 and not (tmp_path / "a.csv").exists()
