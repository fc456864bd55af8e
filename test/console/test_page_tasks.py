"""The operator's tasks in Chromium: selection, last positions, settings, and the report."""

import contextlib
import threading
from dataclasses import replace

import numpy as np
import pytest
from support.base_map import ANCHOR, GROUND_RGB, write_base_map
from support.console import (
    CAMERA_POSE,
    RecordingVehicle,
    count_pixels,
    create_estimate,
    create_plan,
    create_status,
    start_server,
)
from support.detection import select_person
from support.flight_bags import BagBuilder
from support.waiting import wait_until

from uav_follow.cli.main import main
from uav_follow.geometry.box import Box
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.estimate import PoseSource, TargetFix
from uav_follow.messages.follow import FollowState
from uav_follow.messages.playback import PausedFrame, PlaybackState, PlaybackStatus
from uav_follow.messages.vehicle import Home, VehiclePose
from uav_follow.sim.scenes import Scene
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.reader import Bag
from uav_follow.tracking.stage import TrackerParameters, TrackerStage

pytestmark = pytest.mark.slow

HOME = Home(ANCHOR.position_enu, ANCHOR.latitude_deg, ANCHOR.longitude_deg, ANCHOR.ellipsoid_height_m)
PHONE_SIZE = (390, 844)


class TrackerVehicle(RecordingVehicle):
    """Serves selections from a real tracker stage, on a paused frame of a simulated scene."""

    def __init__(self, scene):
        super().__init__()
        self.stage, self.reply_delay_s = TrackerStage(TrackerParameters(tracker="follow")), 0.0
        for index in (60, 66):
            self.frame = scene.render_frame(index)
            self.stage.handle_message(self.frame, self.frame.stamp_s)
        self.person = scene.compute_label(66).box
        # The first search loads the networks, which could outlast the page's timeouts.
        self.stage.create_search(self.person.center).find_person()

    def select_target(self, box, stamp_s, on_reply, *, is_point, tolerance_px):
        if is_point or tolerance_px:
            reply = select_person(self.stage, (box.x, box.y) if is_point else box, stamp_s, tolerance_px)
        else:
            reply = self.stage.select_box(box, stamp_s)
        self.calls.append((box, tolerance_px, reply))
        threading.Timer(self.reply_delay_s, on_reply, [reply]).start()


@contextlib.contextmanager
def open_scene(open_page, name):
    """Yield a phone's page, its vehicle, and the page coordinates and scale of the target's box."""
    vehicle = TrackerVehicle(Scene(name, 3))
    with contextlib.closing(start_server(vehicle)) as server:
        server.handle_message(PlaybackStatus(PlaybackState.PAUSED, 2.2, 9.0))
        server.handle_message(PausedFrame(vehicle.frame.stamp_s, vehicle.frame.image))
        page = open_page(server.url, *PHONE_SIZE, has_touch=True)
        page.wait_for_selector("#headline:has-text('Paused')")
        page.wait_for_selector("#video[data-stamp]")
        page.wait_for_timeout(50)
        canvas = page.locator("#video").bounding_box()
        scale = canvas["width"] / 1280
        top_px = canvas["y"] + (canvas["height"] - 720 * scale) / 2
        x, y, w, h = (scale * value for value in vehicle.person)
        yield page, vehicle, Box(canvas["x"] + x, top_px + y, w, h), scale


def wait_for_call(vehicle):
    wait_until(lambda: vehicle.calls)
    return vehicle.calls.pop(0)


def drag_box(page, box):
    page.mouse.move(box.x, box.y)
    page.mouse.down()
    page.mouse.move(box.x + box.w, box.y + box.h)
    page.mouse.up()


def test_tap_snaps_to_a_near_person_and_pinch_zooms_without_selecting(open_page):
    with open_scene(open_page, "walk") as (page, vehicle, person, scale):
        page.touchscreen.tap(person.x - 100, person.y + 40)
        page.wait_for_selector("#toast:has-text('No person there')")
        assert not wait_for_call(vehicle)[2].success and vehicle.stage.selected_box is None
        for x_px in (person.x - 10, person.x + person.w + 8):
            page.touchscreen.tap(x_px, person.center[1])
            assert wait_for_call(vehicle)[2].success
            assert vehicle.stage.selected_box.iou(vehicle.person) > 0.5

        session, (x_px, y_px) = page.context.new_cdp_session(page), person.center
        for event, spread_px in (("touchStart", 20), ("touchMove", 60), ("touchEnd", None)):
            points = [{"x": x_px + sign * spread_px, "y": y_px} for sign in (-1, 1) if spread_px]
            session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": points})
        page.wait_for_selector("#zoom-video:has-text('3.0')")
        assert vehicle.calls == []
        page.touchscreen.tap(x_px + 30, y_px)
        point, tolerance_px, _ = wait_for_call(vehicle)
        assert point[:2] == pytest.approx(np.add(vehicle.person.center, (10 / scale, 0)), abs=3)
        assert tolerance_px == pytest.approx(22 / 3 / scale, rel=0.02)


def test_slow_selection_is_not_reported_as_failed(open_page):
    with open_scene(open_page, "walk") as (page, vehicle, person, _):
        vehicle.reply_delay_s = 4.5
        drag_box(page, person._replace(x=person.x + 6))
        assert "moved onto the person" in page.wait_for_selector("#toast").text_content()


def test_offset_box_is_corrected_and_a_box_on_grass_needs_insisting(open_page):
    with open_scene(open_page, "walk") as (page, vehicle, person, _):
        drag_box(page, person._replace(x=person.x + 6))
        page.wait_for_selector("#toast:has-text('moved onto the person')")
        assert vehicle.stage.selected_box.iou(vehicle.person) > 0.5
        drag_box(page, person._replace(x=person.x - 90))
        page.wait_for_selector("#toast:has-text('Poor box')")
        assert vehicle.stage.selected_box.iou(vehicle.person) > 0.5
        page.click("#toast-action")
        page.wait_for_selector("#toast:has-text('used as drawn')")
        assert vehicle.stage.selected_box == vehicle.calls[1][0]


def send_position(server, east_m, **changes):
    server.handle_message(create_estimate(east_m, east_m, **changes))
    server.handle_message(TargetFix(east_m, *ANCHOR.to_geodetic(np.array([east_m, 0, 0])), np.eye(3)))


def test_lost_position_survives_a_selection_a_restart_and_a_reload(open_page, vehicle, tmp_path):
    with contextlib.closing(start_server(vehicle, position_file_prefix=tmp_path / "alpha")) as server:
        send_position(server, 15.0)
        page = open_page(server.url, permissions=["clipboard-read"])
        page.wait_for_selector("#seen-title:has-text('Last seen')")
        lost_coordinates = page.text_content("#coordinates")
        send_position(server, 40.0, selection=2)
        page.click("#open-earlier")
        assert (
            page.text_content("#earlier-list output") == lost_coordinates != page.text_content("#coordinates")
        )
    page.wait_for_selector("#headline:has-text('No link')")
    assert page.get_attribute("#position", "data-severity") == "warn"
    restarted = start_server(vehicle, position_file_prefix=tmp_path / "alpha", console_port=server.port)
    with contextlib.closing(restarted):
        page.wait_for_selector("#open-earlier:has-text('(2)')")
        page.reload()
        page.click("#open-earlier")
        page.click("#earlier-list .person:has-text('Person 1') .copy")
        assert page.evaluate("navigator.clipboard.readText()") == lost_coordinates
        page.on("dialog", lambda dialog: dialog.accept())
        page.click("#earlier-list .person:has-text('Person 2') .forget")
        page.wait_for_selector("#open-earlier:has-text('(1)')")
        restarted.handle_message(create_estimate(1.0, valid=False, pose_source=PoseSource.SIMULATED))
        page.wait_for_selector("#seen-detail:has-text('Nobody')")


def test_assumed_pose_is_marked_and_has_no_radius(open_page, server):
    send_position(server, 15.0, pose_source=PoseSource.ASSUMED)
    page = open_page(server.url)
    page.wait_for_selector("#source:has-text('Assumed pose')")
    assert page.text_content("#seen-detail") == "Assumed pose, so the error is unknown"


class PlanVehicle(RecordingVehicle):
    """Applies parameter changes to a plan, and publishes a flight in which the person stands still."""

    def __init__(self, state):
        super().__init__()
        self.plan, self._status, self._stopping = create_plan(), create_status(state), threading.Event()

    def update_parameters(self, values, on_reply):
        self.plan = replace(self.plan, **values)
        on_reply(Reply(True, "changed"))

    @contextlib.contextmanager
    def serve(self, **values):
        def publish_messages():
            estimate = create_estimate(1.0, velocity_enu=np.zeros(3), vehicle_pose=CAMERA_POSE)
            while not self._stopping.wait(0.1):
                for message in (HOME, self.plan, self._status, estimate, VehiclePose(1.0, CAMERA_POSE)):
                    server.handle_message(message)

        with contextlib.closing(start_server(self, **values)) as server:
            thread = threading.Thread(target=publish_messages)
            thread.start()
            try:
                yield server
            finally:
                self._stopping.set()
                thread.join()


def test_quick_steps_all_count_limits_give_reasons_and_a_reset_is_announced(open_page):
    vehicle = PlanVehicle(FollowState.DISENGAGED)
    with vehicle.serve() as server:
        page = open_page(server.url)
        page.click("#open-settings")
        page.click("[data-policy=always]")
        assert "5 m is the configured minimum" in page.text_content("[data-name=min_distance_m]")
        page.locator("[aria-label='Increase min. distance']").evaluate(
            "(button) => { for (let count = 0; count < 13; count++) button.click(); }"
        )
        wait_until(lambda: vehicle.plan.min_distance_m == 18)
        vehicle.plan = replace(vehicle.plan, follow_range_m=10.0)
        page.wait_for_selector("[data-name=follow_range_m]:has-text('holds the drone at 18 m')")
        assert page.is_hidden("#reset")
        vehicle.plan = create_plan()
        page.wait_for_selector("#reset:has-text('shot gated, min. distance 5 m')")
        page.click("#restore")
        wait_until(lambda: (vehicle.plan.policy, vehicle.plan.min_distance_m) == ("always", 18))
        page.wait_for_selector("#reset", state="hidden")


def test_shot_is_shown_on_the_base_map_before_it_starts(open_page, tmp_path):
    vehicle, shot_rgb = PlanVehicle(FollowState.HOVERING), (0x6B, 0x21, 0xA8)
    with vehicle.serve(base_map=str(write_base_map(tmp_path / "site.tif"))) as server:
        page = open_page(server.url)
        page.click("#open-settings")
        wait_until(lambda: count_pixels(page, "preview", GROUND_RGB) > 5000, poll_interval_s=0.2)
        assert count_pixels(page, "preview", shot_rgb) == 0
        page.click("[data-policy=orbit]")
        page.click("[aria-label='Increase height']")
        page.wait_for_selector("#start-shot:enabled")
        assert count_pixels(page, "preview", shot_rgb) > 50 and vehicle.plan == create_plan()
        page.click("#start-shot")
        wait_until(lambda: (vehicle.plan.policy, vehicle.plan.follow_height_m) == ("orbit", 17))


def test_report_lists_each_action_once_and_each_person_apart(open_page, tmp_path, monkeypatch):
    builder = BagBuilder()
    builder.add(layout.HOME, 1, geo={"latitude": ANCHOR.latitude_deg, "longitude": ANCHOR.longitude_deg})
    for second in range(1, 9):
        builder.add(layout.POSE, second, pose={"position": {"x": second / 2, "z": 15.0}})
        builder.add(layout.STATUS, second, state="moving")
        builder.add(layout.DRY_RUN_SETPOINT, second + 0.01, velocity={"y": 2.0})
        builder.add(
            layout.PLAN, second + 0.02, policy="gated", min_distance_m=float(np.clip(second + 2, 5, 8))
        )
        builder.add_observation(second + 0.1, 1 + second // 5, east_m=5.0 * second, pose_source="simulated")
        is_automatic = second > 5
        for delay_s in (0.5, 0.51) if second in (1, 3, 6, 8) else ():
            request = {"action": "disengage", "success": True, "is_automatic": is_automatic}
            builder.add(layout.REQUESTS, second + delay_s, message="disengaged", **request)
    bag = Bag(builder.write(tmp_path))
    bag.custom_data = layout.BagCustomData({"listen_only": True, "gate_margin": 0.25})
    monkeypatch.setattr("uav_follow.flight_report.bag_reader.Bag", lambda *_: bag)
    options = ["--out", tmp_path / "report.html", "--base-map", write_base_map(tmp_path / "site.tif")]
    assert main(["report", *map(str, [bag.path, *options, "--gpx", tmp_path / "track.gpx"])]) == 0

    page = open_page((tmp_path / "report.html").as_uri(), 360, 640)
    assert page.locator("tr", has_text="Stop").count() == 2
    assert page.locator("tr", has_text="Settings").locator("td").nth(3).text_content() == (
        "min_distance_m from 5 to 8"
    )
    assert page.locator(".last-seen h3").all_text_contents() == ["Person 2, last seen", "Person 1, last seen"]
    colors = page.locator("#map path.person").evaluate_all("(paths) => paths.map((path) => path.style.color)")
    assert len(set(colors)) == 2
    assert PoseSource.SIMULATED.notice in page.text_content(".problems")
    assert PoseSource.SIMULATED.notice in (tmp_path / "track.gpx").read_text()
    assert page.is_visible("#parameters :text('gate_margin') + :text('0.25')")
    assert page.locator("#map path.commanded").first.bounding_box()["height"] > 30
    assert page.locator("#map image").bounding_box()["width"] > 250
    assert min(label.bounding_box()["height"] for label in page.locator("#map text").all()) >= 11
