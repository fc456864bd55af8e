"""The console in Chromium, against the whole ROS graph on the simulator."""

import contextlib
import functools
import http.server
import json
import re
import socket
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

pytest.importorskip("rclpy", reason="node tests need ROS 2")

from support.ros_graph import SMALL_SIM, format_arguments
from support.tiny_clips import write_clip
from visualization_msgs.msg import MarkerArray

from uav_follow.benchmarks.console import ThrottledProxy, launch_simulation
from uav_follow.cli.main import main
from uav_follow.messages import topic_names
from uav_follow.messages.playback import PlaybackState
from uav_follow.messages.reasons import ReasonCode
from uav_follow.msg import OperatorRequest
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.playback_topics import PLAYBACK_STATUS
from uav_follow.ros.conversions.primitives import to_seconds
from uav_follow.ros.conversions.topics import PLAN
from uav_follow.srv import ControlPlayback

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = SMALL_SIM["width"], SMALL_SIM["height"]
SIM_ARGUMENTS = format_arguments(**SMALL_SIM, scenario="stand")
# The person's position in the first image.
PERSON_PX = (320, 161)
IMAGE_TOPIC = f"/uav_follow/{topics.IMAGE.name}"


@pytest.fixture(scope="module")
def bag_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("bags")


@pytest.fixture(scope="module")
def url(ros, browser, bag_directory):
    """Run one flight for all tests. It uses simulated time, so CPU load only slows it down."""
    arguments = ("auto_start:=false", "console_port:=0", f"record:={bag_directory}", "record_images:=none")
    with launch_simulation(*SIM_ARGUMENTS, *arguments) as url:
        yield url


class PageDriver:
    """Operates the page, and observes the graph's response through `probe`."""

    def __init__(self, page, probe):
        self.page, self.probe = page, probe
        self.statuses, self.boxes = probe.collect_messages(topics.STATUS), probe.collect_messages(topics.BOX)
        self.requests = []
        probe.node.create_subscription(
            OperatorRequest, topic_names.OPERATOR_REQUESTS, self.requests.append, qos.DEFAULT
        )
        page.wait_for_selector("#video[data-stamp]")
        probe.wait_until(lambda: self.statuses and self.boxes, "the graph")

    def get_screen_point(self, right_px=0, down_px=0):
        """Return the page coordinates of an offset, in image pixels, from the target's center."""
        x_px, y_px = self.boxes[-1].box.center if self.boxes[-1].box else PERSON_PX
        canvas = self.page.locator("#video").bounding_box()
        scale = min(canvas["width"] / WIDTH, canvas["height"] / HEIGHT)
        return (
            canvas["x"] + canvas["width"] / 2 + (x_px + right_px - WIDTH / 2) * scale,
            canvas["y"] + canvas["height"] / 2 + (y_px + down_px - HEIGHT / 2) * scale,
        )

    def wait_for_headline(self, headline):
        self.page.wait_for_selector(f"#headline:has-text('{headline}')")

    def wait_for_status(self, *, engaged):
        self.statuses.clear()
        self.probe.wait_until(
            lambda: self.statuses and self.statuses[-1].engaged == engaged, "the controller"
        )
        return self.statuses[-1].reason_codes

    def wait_until_ready(self):
        if not self.boxes[-1].box:
            self.page.mouse.click(*self.get_screen_point())
        self.page.keyboard.press("Escape")
        self.wait_for_status(engaged=False)
        self.page.wait_for_selector("#follow:enabled")

    def start_following(self):
        self.wait_until_ready()
        self.page.click("#follow")
        self.wait_for_status(engaged=True)
        self.wait_for_headline("Following")

    def wait_for_selection(self):
        self.probe.wait_until(
            lambda: any(request.action == "select" for request in self.requests), "a selection"
        )
        return next(request for request in self.requests if request.action == "select")


def is_console_subscribed(probe):
    """The console leaves the image topic as soon as a frame arrives through shared memory."""
    return any(
        subscription.node_name == "console"
        for name in (IMAGE_TOPIC, f"{IMAGE_TOPIC}/{topic_names.SHARED_FRAME_SUFFIX}")
        for subscription in probe.node.get_subscriptions_info_by_topic(name)
    )


# This is first, so that it does not share the CPU with the other tests' simulation.
def test_replay_pauses_seeks_stays_stopped_and_ends_without_warnings(open_page, probe, tmp_path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = {"namespace": "replayed", "console_port": port, "tracker": "follow", "fps": 10}
    source = write_clip(tmp_path / "clip", 60)
    nodes = ("replay", "console", "tracker", "geolocator", "follow_controller")
    processes = probe.start_nodes("replay", *nodes, source=source, **arguments)
    statuses = probe.collect_messages(topics.STATUS.with_prefix("/replayed"))
    playbacks = probe.collect_messages(PLAYBACK_STATUS.with_prefix("/replayed"))
    assert probe.call_service("/replayed/playback/control", ControlPlayback, paused=True).success
    probe.wait_until(lambda: playbacks and playbacks[-1].state is PlaybackState.PAUSED, "the pause")
    # The probe starts the replay last, so the other nodes may have reported that it was missing.
    capfd.readouterr()
    page = open_page(f"http://127.0.0.1:{port}/")
    page.wait_for_selector("#headline:has-text('Paused')")
    page.wait_for_selector("#video[data-stamp]")
    page.click("#play")
    probe.wait_until(lambda: statuses and statuses[-1].engaged, "the automatic engagement")
    page.keyboard.press("Escape")
    probe.wait_until(lambda: not statuses[-1].engaged, "the stop")
    statuses.clear()
    page.locator("#seek").fill("1")
    page.wait_for_function("() => Math.abs(document.getElementById('video').dataset.stamp - 1) < 0.11")
    page.wait_for_selector("#headline:has-text('Paused')")
    # Longer than every input's timeout.
    probe.spin(3.0)
    assert page.is_hidden("#alarm") and page.text_content("#source") == "Assumed pose"
    page.click("#play")
    probe.wait_until(lambda: playbacks[-1].state is PlaybackState.ENDED, "the end")
    assert any(status.ready for status in statuses) and not any(status.engaged for status in statuses)
    page.wait_for_selector("#headline:has-text('End of recording')")
    processes["console"].terminate()
    page.wait_for_selector("#reason:has-text('has exited')")
    assert page.text_content("#headline") == "End of recording" and page.is_hidden("#alarm")
    assert "timed out:" not in capfd.readouterr().err


def test_touch_selects_engages_and_stops(url, open_page, probe):
    page = open_page(url, 820, 1180, has_touch=True)
    driver = PageDriver(page, probe)
    driver.wait_for_headline("Pick a person")
    assert page.is_disabled("#follow")
    page.touchscreen.tap(*driver.get_screen_point(-200, 100))
    page.wait_for_selector("#toast:has-text('No person there')")
    driver.wait_for_selection()
    driver.requests.clear()
    page.touchscreen.tap(*driver.get_screen_point(14, 0))
    request = driver.wait_for_selection()
    assert request.success
    # The hovering vehicle drifts by a few pixels, which is less than the tap's offset.
    assert (request.x + request.width / 2, request.y + request.height / 2) == pytest.approx(PERSON_PX, abs=10)
    driver.wait_for_headline("Ready to follow")
    latitude_deg, longitude_deg = map(float, page.text_content("#coordinates").split(","))
    assert (latitude_deg, longitude_deg) == pytest.approx((47.3977, 8.5458), abs=5e-5)
    assert (page.text_content("#mode"), page.text_content("#battery")[-1]) == ("OFFBOARD", "%")
    page.tap("#follow")
    driver.wait_for_status(engaged=True)
    driver.wait_for_headline("Following")
    page.tap("#stop")
    assert ReasonCode.OPERATOR_STOP in driver.wait_for_status(engaged=False)
    driver.wait_for_headline("Stopped")
    assert page.text_content("#source") == "Simulated"
    page.touchscreen.tap(*driver.get_screen_point())
    driver.wait_for_headline("Ready to follow")
    assert "operator" not in page.text_content("#reason") and "depth" not in driver.statuses[-1].reason


def test_dragged_box_carries_the_displayed_frame_stamp(url, open_page, probe):
    page = open_page(url)
    driver = PageDriver(page, probe)
    page.evaluate(
        "addEventListener('pointerup', ({ target }) => { self.displayedStamp = target.dataset.stamp; })"
    )
    page.mouse.move(*driver.get_screen_point(6, 16))
    page.mouse.down()
    page.mouse.move(*driver.get_screen_point(-6, -16), steps=3)
    page.mouse.up()
    request = driver.wait_for_selection()
    assert request.success and not request.is_point
    # The tracker node corrects the box if the hovering vehicle has drifted during the drag.
    assert (request.width, request.height) == pytest.approx((12, 32), rel=0.35)
    assert to_seconds(request.stamp) == pytest.approx(float(page.evaluate("displayedStamp")), abs=1e-6)


def test_space_stops_without_activating_the_focused_button(url, open_page, probe):
    driver = PageDriver(open_page(url), probe)
    driver.start_following()
    driver.page.focus("#open-settings")
    driver.page.keyboard.press("Space")
    assert ReasonCode.OPERATOR_STOP in driver.wait_for_status(engaged=False)
    assert driver.page.is_hidden("#settings")


def test_link_loss_disengages_and_replays_no_command(url, open_page, probe):
    with contextlib.closing(ThrottledProxy(url, 2.0, 0.02)) as link:
        page = open_page(link.url)
        driver = PageDriver(page, probe)
        driver.start_following()
        link.is_down = True
        page.wait_for_selector("#alarm:has-text('No link')")
        assert ReasonCode.CONSOLE_TIMEOUT in driver.wait_for_status(engaged=False)
        timeout_text = dict(driver.statuses[-1].reasons)[ReasonCode.CONSOLE_TIMEOUT]
        link.is_down = False
        page.wait_for_selector("#follow:enabled")
        assert timeout_text.lower() in page.text_content("#reason").lower()

        driver.requests.clear()
        link.is_down = True
        page.dispatch_event("#follow", "click")
        page.locator("#alarm", has_text=re.compile(r"No messages for ([2-9]|\d\d+) s")).wait_for()
        link.is_down = False
        page.wait_for_selector("#follow:enabled")
        page.keyboard.press("Escape")
        probe.wait_until(
            lambda: any(request.action == "disengage" and request.success for request in driver.requests),
            "the stop",
        )
        assert "engage" not in [request.action for request in driver.requests]


@contextlib.contextmanager
def serve_other_origin(directory):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


def test_cross_origin_page_cannot_connect_or_command(url, open_page, probe, tmp_path):
    (tmp_path / "index.html").write_text(f'<iframe src="{url}"></iframe>')
    with serve_other_origin(tmp_path) as site:
        foreign = open_page(site)
    driver = PageDriver(open_page(url), probe)
    driver.start_following()
    opened = foreign.evaluate(
        """async (url) => {
          await fetch(url + "stop", { method: "POST", mode: "no-cors" });
          return Promise.all(["control", "video"].map((path) => new Promise((resolve) => {
            const socket = new WebSocket(url.replace("http", "ws") + path);
            [socket.onopen, socket.onerror] = [() => resolve(true), () => resolve(false)];
          })));
        }""",
        url,
    )
    assert opened == [False, False]
    assert foreign.frames[1].locator("#follow").count() == 0
    probe.spin(0.5)
    assert driver.statuses[-1].engaged


def test_console_subscribes_to_images_only_with_viewers(url, open_page, probe):
    page = open_page(url)
    probe.wait_until(lambda: is_console_subscribed(probe), "the console to subscribe to images")
    page.close()
    probe.wait_until(lambda: not is_console_subscribed(probe), "the console to unsubscribe from images")


def test_markers_match_the_rviz_configuration(url, open_page, probe):
    PageDriver(open_page(url), probe).wait_until_ready()
    configuration = yaml.safe_load((Path(__file__).parents[2] / "config" / "uav_follow.rviz").read_text())
    manager = configuration["Visualization Manager"]
    displays = {display["Class"].partition("/")[2]: display for display in manager["Displays"]}
    for display in displays.values():
        assert "Topic" not in display or probe.node.count_publishers(display["Topic"]["Value"])
    received = []
    probe.node.create_subscription(MarkerArray, displays["MarkerArray"]["Topic"]["Value"], received.append, 1)
    probe.wait_until(lambda: received, "markers")
    markers = {marker.ns: marker for marker in received[-1].markers if marker.points}
    assert markers.keys() == displays["MarkerArray"]["Namespaces"].keys() >= {"footprint", "prediction"}
    assert {marker.header.frame_id for marker in markers.values()} == {
        manager["Global Options"]["Fixed Frame"]
    }
    east_m = [point.x for point in markers["footprint"].points]
    assert min(east_m) < markers["prediction"].points[0].x < max(east_m)


def test_second_vehicle_has_its_own_port_and_token(url, open_page, probe, tmp_path):
    token_file, port = tmp_path / "token", urlsplit(url).port
    arguments = ("namespace:=bravo", "mavros_prefix:=mavros", "frame_prefix:=bravo/", "duration_s:=600")
    console = (f"console_port:={port}", "console_address:=0.0.0.0", f"console_token_file:={token_file}")
    with launch_simulation(
        *arguments, *console, "auto_start:=false", "width:=320", "height:=180", "fps:=5"
    ) as announced:
        assert urlsplit(announced).port != port
        second = open_page(f"http://127.0.0.1:{urlsplit(announced).port}/")
        second.fill("#token", "aaaaa-bbbbb-ccccc-ddddd")
        second.press("#token", "Enter")
        second.wait_for_selector("#login-error:has-text('wrong')")
        assert second.get_attribute("#video", "data-stamp") is None
        second.fill("#token", token_file.read_text().strip())
        second.press("#token", "Enter")
        second.wait_for_selector("#video[data-stamp]")
        second.reload()
        second.locator("#headline", has_text="Pick a person").wait_for()
        first = PageDriver(open_page(url), probe)
        assert (first.page.text_content("#vehicle"), second.text_content("#vehicle")) == (
            "uav_follow",
            "bravo",
        )
        first.start_following()
        second.click("#stop")
        second.wait_for_selector("#stop-note:has-text('Holds position')")
        probe.spin(0.5)
        assert first.statuses[-1].engaged


def test_policy_and_distances_change_within_limits(url, open_page, probe):
    page = open_page(url)
    driver, plans = PageDriver(page, probe), probe.collect_messages(PLAN)
    driver.start_following()
    page.click("#open-settings")
    assert page.is_disabled("[aria-label='Decrease min. distance']")
    page.click("[aria-label='Increase min. distance']")
    page.click("[data-policy=always]")
    page.click("[aria-label='Increase range']")
    page.click("#start-shot")
    probe.wait_until(lambda: plans and plans[-1].follow_range_m and plans[-1].east_mps < -0.1, "reversing")
    assert (plans[-1].policy, plans[-1].min_distance_m) == ("always", plans[-1].least_distance_m + 1)


def test_recorded_flight_produces_a_report(url, open_page, probe, bag_directory, tmp_path):
    PageDriver(open_page(url), probe).start_following()
    report, track = tmp_path / "report.html", tmp_path / "track.geojson"

    def is_engagement_reported():
        is_written = main(["report", str(bag_directory), "--out", str(report), "--geojson", str(track)]) == 0
        return is_written and "Follow: engaged" in report.read_text()

    probe.wait_until(is_engagement_reported, "the engagement in the bag")
    last_seen = json.loads(track.read_text())["features"][-1]["geometry"]["coordinates"]
    assert last_seen[:2] == pytest.approx((8.5458, 47.3977), abs=5e-5)
    page = open_page(report.as_uri())
    assert page.locator("#map path.vehicle").count() == 1
    assert "Simulated flight" in page.text_content(".problems")
    assert "heartbeat" not in "".join(page.locator("tr", has_text="Operator").all_text_contents())
    assert "from capture to the decision" in page.text_content(".tiles")
