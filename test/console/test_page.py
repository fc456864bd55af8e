"""The page in Chromium, in cases that a simulated flight rarely produces."""

import contextlib
import itertools

import numpy as np
import pytest
from support.console import (
    CAMERA_POSE,
    RecordingVehicle,
    count_pixels,
    create_estimate,
    create_plan,
    create_status,
    send_frame,
    start_server,
)
from support.waiting import wait_until

from uav_follow.console.state_cache import NodeDiagnostic
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.estimate import PoseSource, TargetFix
from uav_follow.messages.follow import FollowPlan, FollowState, FollowStatus
from uav_follow.messages.picture import Detection, MotionDetections, PersonTracks, TrackState
from uav_follow.messages.playback import PlaybackState, PlaybackStatus
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import Home, VehiclePose

pytestmark = pytest.mark.slow

READY_REASONS = (Reason(ReasonCode.READY, "ready to engage"), Reason(ReasonCode.DEPTH_OFF, "depth is off"))
READY = FollowStatus(0.0, FollowState.DISENGAGED, READY_REASONS, engaged=False, ready=True)
STAMPS_S = itertools.count(1.0, 0.25)


def feed_until(page, server, condition, status=READY, **frame):
    def feed_and_sleep(seconds):
        server.handle_message(status)
        send_frame(server, next(STAMPS_S), **frame)
        page.wait_for_timeout(1000 * seconds)

    wait_until(condition, sleep=feed_and_sleep, poll_interval_s=0.05)


def get_alarm_text(page):
    return page.text_content("#alarm") if page.is_visible("#alarm") else ""


def test_frozen_video_raises_an_alarm_and_disables_follow(open_page, server):
    page = open_page(server.url)
    feed_until(page, server, lambda: page.is_enabled("#follow"))
    assert page.text_content("#headline") == "Ready to follow"
    feed_until(page, server, lambda: "is repeating one image" in get_alarm_text(page), seed=1)
    assert page.is_disabled("#follow")
    feed_until(page, server, lambda: not get_alarm_text(page))
    wait_until(lambda: "The last frame is" in get_alarm_text(page))
    assert page.is_disabled("#follow") and page.is_enabled("#stop")


def test_every_overlay_and_map_shape_draws_without_a_script_error(open_page, server):
    page = open_page(server.url)
    status = FollowStatus(
        0.0, FollowState.MOVING, (Reason(ReasonCode.FOLLOWING, ""),), engaged=True, ready=True
    )
    server.handle_message(CameraModel.from_field_of_view(640, 360, 70.0))
    server.handle_message(Home(np.zeros(3), 47.0, 8.0, 500.0))
    server.handle_message(
        FollowPlan("gated", 0.0, 5.0, 5.0, 0.16, 4.0, 60.0, False, True, 2.0, 1.0, 0.5, 0.3)
    )

    def send_and_count_frames():
        stamp_s = next(STAMPS_S)
        server.handle_message(create_estimate(stamp_s))
        server.handle_message(VehiclePose(stamp_s, CAMERA_POSE))
        server.handle_message(
            MotionDetections(stamp_s, (Detection(Box(100, 90, 20, 50), 1.0, 1, (30.0, 0.0)),))
        )
        server.handle_message(PersonTracks(stamp_s, (Detection(Box(450, 90, 20, 50), 1.0, 1),)))
        drawn_stamps.add(page.get_attribute("#video", "data-stamp"))
        return len(drawn_stamps)

    drawn_stamps = set()
    feed_until(
        page, server, lambda: send_and_count_frames() > 4 and page.text_content("#height") == "15 m", status
    )
    assert page.text_content("#headline") == "Following: moving"


def test_last_seen_position_persists_and_can_be_copied(open_page, server):
    server.handle_message(create_estimate(1.0))
    server.handle_message(TargetFix(1.0, -33.856784, 151.215297, 30.0, np.eye(3)))
    page = open_page(server.url, permissions=["clipboard-read"])
    page.wait_for_selector("#seen-title:has-text('Last seen')")
    assert page.text_content("#seen-detail") == "Within 3 m (95%)"
    page.click("#copy")
    assert page.evaluate("navigator.clipboard.readText()") == "-33.856784, 151.215297"


def test_hidden_page_stops_video_and_heartbeats(open_page, server, vehicle):
    page = open_page(server.url)
    wait_until(lambda: vehicle.heartbeat_count and server.viewer_count)
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    wait_until(lambda: not server.viewer_count)

    def count_heartbeats_after(reason):
        status = FollowStatus(
            0.0, FollowState.HOLDING, (Reason(ReasonCode.UNKNOWN, reason),), engaged=True, ready=False
        )
        feed_until(page, server, lambda: page.text_content("#reason") == reason, status)
        return vehicle.heartbeat_count

    assert [count_heartbeats_after(reason) for reason in ("One", "Two", "Three", "Four")][
        1
    ] == vehicle.heartbeat_count


def test_follow_button_sends_prepare_while_the_setpoint_stream_is_off(open_page, server, vehicle):
    page = open_page(server.url)
    reasons = (Reason(ReasonCode.STREAM_OFF, "setpoint stream off"),)
    status = FollowStatus(0.0, FollowState.DISENGAGED, reasons, engaged=False, ready=False)
    feed_until(page, server, lambda: page.text_content("#follow-label") == "Prepare", status)

    def click_until_received():
        page.dispatch_event("#follow", "click")
        return vehicle.calls

    feed_until(page, server, click_until_received, status)
    assert set(vehicle.calls) == {("prepare",)}


def test_reason_text_is_not_parsed_as_html(open_page, server):
    page = open_page(server.url)
    status = FollowStatus(
        0.0, FollowState.HOLDING, (Reason(ReasonCode.UNKNOWN, "<img src=x> & co"),), engaged=True, ready=False
    )
    feed_until(page, server, lambda: page.text_content("#reason") == "<img src=x> & co", status)
    assert page.locator("img").count() == 0


def test_page_rejects_another_vehicle_on_the_same_port(open_page, vehicle):
    with contextlib.closing(start_server(vehicle)) as first:
        page = open_page(first.url)
        page.wait_for_selector("#vehicle:has-text('alpha')")
    other = RecordingVehicle()
    with contextlib.closing(start_server(other, "bravo", console_port=first.port)):
        wait_until(lambda: "now belongs to bravo" in get_alarm_text(page))
    assert other.heartbeat_count == 0


SCREEN_SIZES = [(1180, 820), (768, 1024), (844, 390), (667, 375), (390, 844), (390, 664), (360, 640)]
# Returns the elements that are cut off, covered or too small. Only a sheet's own content may need scrolling.
FIND_UNREACHABLE_SCRIPT = """(selector) => [...document.querySelectorAll(selector)].filter((element) => {
  if (!element.checkVisibility()) return false;
  if (element.closest("#controls")) element.scrollIntoView({ block: "center" });
  const { left, top, right, bottom, height } = element.getBoundingClientRect();
  const isCoveredAt = (y) => !element.contains(document.elementFromPoint((left + right) / 2, y));
  const isCovered = isCoveredAt(top + 3) || isCoveredAt(bottom - 3);
  return isCovered || left < 0 || right > innerWidth || element.scrollWidth > element.clientWidth + 1
    || (element.matches("button") && height < 44);
}).map((element) => element.id || element.textContent)"""


def test_all_controls_are_in_reach_on_tablets_and_phones(open_page, server):
    page = open_page(server.url, has_touch=True)
    status = create_status(FollowState.COASTING, ReasonCode.PREDICTING, "following the prediction")
    server.handle_message(create_plan(policy="orbit", dry_run=True))
    server.handle_message(PlaybackStatus(PlaybackState.PLAYING, 1.0, 9.0))
    server.handle_message(create_estimate(1.0, pose_source=PoseSource.SIMULATED))
    server.handle_message(create_estimate(2.0, selection=2, valid=False, pose_source=PoseSource.SIMULATED))

    def send_diagnostics_and_count_rows():
        for name in "abcdez":
            level = DiagnosticLevel.WARN if name == "z" else DiagnosticLevel.OK
            server.handle_message(NodeDiagnostic(name, Diagnostic(level, "the disk is too slow")))
        return page.locator("#nodes > div").count()

    page.click("#open-system")
    feed_until(page, server, lambda: send_diagnostics_and_count_rows() > 6, status)
    assert page.get_attribute("#nodes > div", "data-severity") == "warn"
    assert page.text_content("#open-system[data-severity=warn]") == "System (1)"
    page.click("#system .close")
    feed_until(page, server, lambda: "person hidden" in page.text_content("#headline"), status)
    # The page keeps this state while it is measured.
    page.evaluate("WebSocket.prototype.send = () => {}; JSON.parse = () => ({}); performance.now = () => 0")
    for width, height in SCREEN_SIZES:
        page.set_viewport_size({"width": width, "height": height})
        main_selector = "h1, #reason, #source, #coordinates, :is(main, aside, footer) button"
        assert page.evaluate(FIND_UNREACHABLE_SCRIPT, main_selector) == [], (width, height)
        assert min(page.locator(name).bounding_box()["height"] for name in ("#video", "#map")) >= 60
        page.dispatch_event("#open-settings", "click")
        assert page.evaluate(FIND_UNREACHABLE_SCRIPT, "h1, #stop, #settings button") == [], (width, height)
        page.dispatch_event("#settings .close", "click")


def test_wording_and_box_color_match_the_state(open_page, server):
    page, green = open_page(server.url, 640, 480), [0x3D, 0xFF, 0x7A]
    status = create_status(code=ReasonCode.LOW_CONFIDENCE, text="needs 1 s", ready=False)
    feed_until(
        page, server, lambda: page.text_content("#headline") == "Person lost", status, state=TrackState.LOST
    )
    assert "Needs 1 s" not in page.text_content("#reason")
    server.handle_message(create_plan(climb_mps=0.7))
    status = create_status(FollowState.HOLDING, ReasonCode.CLEARANCE_LIMIT)
    feed_until(page, server, lambda: page.text_content("#headline") == "Climbing in place", status)
    feed_until(page, server, lambda: count_pixels(page, "video", green) > 100, status)
    status = create_status(FollowState.HOLDING, ReasonCode.LONG_ABSENCE, needs_confirmation=True)
    feed_until(page, server, lambda: page.text_content("#follow-label") == "Confirm", status)
    assert count_pixels(page, "video", green) < 20
