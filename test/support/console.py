"""A console server without ROS, and messages to send it."""

from dataclasses import replace

import cv2
import numpy as np

from uav_follow.console.parameters import ConsoleParameters
from uav_follow.console.server import ConsoleServer
from uav_follow.geometry.box import Box
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.estimate import CameraCoupling, TargetEstimate
from uav_follow.messages.follow import FollowPlan, FollowState, FollowStatus
from uav_follow.messages.picture import Frame, TargetBox, TrackState
from uav_follow.messages.reasons import Reason, ReasonCode

BOX = Box(300.0, 150.0, 20.0, 50.0)
# At a height of 15 m, facing east, pitched 45 degrees down.
CAMERA_POSE = Pose.from_euler((0.0, 0.0, 15.0), pitch_rad=np.pi / 4) @ OPTICAL_IN_CAMERA_LINK


class RecordingVehicle:
    """A `VehicleClient` stub that records its calls and replies with success."""

    def __init__(self):
        self.calls = []
        self.heartbeat_count = 0
        # If this is a list, the reply callbacks of engage requests are stored in it and not called.
        self.deferred_replies = None

    def select_target(self, box, stamp_s, on_reply, *, is_point, tolerance_px):
        self._record_call(("select", tuple(box), stamp_s, is_point), on_reply)

    def control_playback(self, is_paused, position_s, on_reply):
        self._record_call(("playback", is_paused, position_s), on_reply)

    def clear_target(self, on_reply):
        self._record_call(("clear",), on_reply)

    def prepare_stream(self, on_reply):
        self._record_call(("prepare",), on_reply)

    def engage_with_heartbeat(self, on_reply):
        self._record_call(
            ("follow",),
            on_reply if self.deferred_replies is None else lambda _: self.deferred_replies.append(on_reply),
        )

    def disengage(self, on_reply):
        self._record_call(("stop",), on_reply)

    def update_parameters(self, values, on_reply):
        self._record_call(("tune", values), on_reply)

    def send_heartbeat(self):
        self.heartbeat_count += 1

    def _record_call(self, call, on_reply):
        self.calls.append(call)
        on_reply(Reply(True, "done"))


def start_server(vehicle, name="alpha", position_file_prefix=None, **values):
    return ConsoleServer(
        ConsoleParameters.from_values({"console_port": 0, **values}), vehicle, name, position_file_prefix
    )


def send_frame(server, stamp_s, seed=None, selection=1, state=TrackState.TRACKING):
    """Send the server a noise image and its target box."""
    noise = np.random.default_rng(round(1000 * stamp_s) if seed is None else seed).integers(
        0, 255, (36, 64, 3)
    )
    server.handle_message(TargetBox(stamp_s, BOX, 0.9, state, selection, 640, 360))
    server.handle_message(Frame(stamp_s, cv2.resize(noise.astype(np.uint8), (640, 360))))


def create_plan(**changes):
    plan = FollowPlan("gated", 0.0, 5.0, 5.0, 0.16, 2.0, 60.0, False, True, 0.0, 0.0, 0.0, 0.0)
    limits = {"retreat_speed_mps": 2.0, "max_speed_mps": 8.0, "orbit_speed_mps": 1.5, "half_fov_rad": 0.6}
    ranges = {"near_range_m": 6.0, "center_range_m": 15.0, "far_range_m": 40.0, "can_circle": True}
    return replace(plan, **limits | ranges | changes)


def create_status(state=FollowState.DISENGAGED, code=ReasonCode.READY, text="", **flags):
    flags = {"engaged": state is not FollowState.DISENGAGED, "ready": True} | flags
    return FollowStatus(0.0, state, (Reason(code, text),), **flags)


def create_estimate(stamp_s, east_m=15.0, **changes):
    fields = {
        "selection": 1,
        "track_state": TrackState.TRACKING,
        "confidence": 0.9,
        "valid": True,
        "problem": None,
        "position_enu": np.array([east_m, 0.0, 0.0]),
        "velocity_enu": np.array([1.0, 0.0, 0.0]),
        "covariance": 4 * np.eye(6),
        "unseen_s": 0.0,
        "person_height_m": 1.7,
        "box_size_px": 50.0,
        "camera_pose": CAMERA_POSE,
        "camera_coupling": CameraCoupling.HEADING,
    }
    return TargetEstimate(stamp_s, **fields | changes)


def count_pixels(page, canvas_id, rgb):
    """Return how many pixels of a canvas have about the color `rgb`."""
    script = """([id, rgb]) => { const canvas = document.getElementById(id);
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.filter((_, index) => index % 4 === 0
        && rgb.every((value, offset) => Math.abs(data[index + offset] - value) < 8)).length; }"""
    return page.evaluate(script, [canvas_id, rgb])
