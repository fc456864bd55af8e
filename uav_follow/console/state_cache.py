"""The console's cache of the latest messages, and their serialization as JSON for the page."""

import json
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from uav_follow.console.overlay_geometry import (
    compute_map_geometry,
    extrapolate_detections,
    is_drawable,
    predict_path,
)
from uav_follow.console.position_log import MAX_VISIBLE_AGE_S, PositionLog, PositionRecord, Trail
from uav_follow.control.parameters import LIVE_PARAMETERS
from uav_follow.control.shots import SHOT_CORRIDOR_M, predict_shot_path
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.messages.cache import LatestMessageCache
from uav_follow.messages.diagnostics import Diagnostic
from uav_follow.messages.estimate import TargetEstimate, TargetFix
from uav_follow.messages.follow import FollowPlan, FollowStatus
from uav_follow.messages.picture import Frame, MotionDetections, PersonTracks, TargetBox
from uav_follow.messages.playback import PlaybackState, PlaybackStatus
from uav_follow.messages.vehicle import AutopilotState, Battery, Home, VehiclePose

MessageT = TypeVar("MessageT")
Json = dict[str, Any]

# Other types are published only on change, and never expire.
_MAX_AGES_S: dict[type, float] = {
    TargetBox: 1.5,
    TargetEstimate: 1.5,
    VehiclePose: 1.5,
    FollowStatus: 2.5,
    AutopilotState: 3.0,
    Battery: 10.0,
    MotionDetections: 0.5,
    PersonTracks: 1.0,
}
_MAX_DIAGNOSTIC_AGE_S = 3.0
_RATE_WINDOW_S = 2.0
_ESTIMATE_HISTORY_LENGTH = 64
_MAX_SHOT_POINTS = 60


@dataclass(frozen=True)
class NodeDiagnostic:
    """A diagnostic with the name of the node that published it."""

    node_name: str
    diagnostic: Diagnostic


class ConsoleStateCache:
    """Caches what the page displays.

    Times are on the steady clock, so ages grow if simulated time stops, unless a replay is paused.
    """

    def __init__(self, vehicle_name: str, positions: PositionLog | None = None) -> None:
        self._vehicle_name = vehicle_name
        self.positions = positions or PositionLog()
        self._messages = LatestMessageCache()
        self._diagnostics: dict[str, tuple[float, Diagnostic]] = {}
        self._estimates: deque[TargetEstimate] = deque(maxlen=_ESTIMATE_HISTORY_LENGTH)
        self._box_times_s: deque[float] = deque(maxlen=1000)
        self._vehicle_trail = Trail()
        self._paused_since_s: float | None = None
        self._paused_total_s = 0.0

    @property
    def is_paused(self) -> bool:
        """Whether a replay is paused or has ended."""
        return self._paused_since_s is not None

    @property
    def anchor(self) -> GeoAnchor | None:
        """Home, if it has coordinates."""
        home = self._messages.get_latest(Home)
        anchor = home and GeoAnchor(
            home.position_enu, home.latitude_deg, home.longitude_deg, home.ellipsoid_height_m
        )
        return anchor if anchor and anchor.is_valid() else None

    def handle_message(self, message: object, now_s: float) -> None:
        active_s = self._to_active_time_s(now_s)
        if isinstance(message, NodeDiagnostic):
            self._diagnostics[message.node_name] = now_s, message.diagnostic
        elif isinstance(message, TargetFix):
            self.positions.handle_message(message, active_s)
        elif isinstance(message, TargetEstimate):
            self._handle_estimate(message, active_s)
        elif isinstance(message, TargetBox):
            self._box_times_s.append(now_s)
        elif isinstance(message, PlaybackStatus):
            self._paused_total_s = now_s - active_s
            self._paused_since_s = None if message.state is PlaybackState.PLAYING else now_s
        self._messages.store_message(message, active_s)

    def get_fresh(self, message_type: type[MessageT], now_s: float) -> MessageT | None:
        """Return the latest message of `message_type`, or None if it has expired."""
        max_age_s = _MAX_AGES_S.get(message_type, math.inf)
        return self._messages.get_fresh(message_type, self._to_active_time_s(now_s), max_age_s)

    def build_state(self, now_s: float, shot_preview: Mapping[str, Any] | None = None) -> Json:
        """Return everything that the page displays, except the video and the trails.

        `shot_preview` holds live parameters that replace the plan's in the shot's path.
        """
        playback = self.get_fresh(PlaybackStatus, now_s)
        status, plan = self.get_fresh(FollowStatus, now_s), self.get_fresh(FollowPlan, now_s)
        autopilot, battery = self.get_fresh(AutopilotState, now_s), self.get_fresh(Battery, now_s)
        box_count = sum(now_s - time_s <= _RATE_WINDOW_S for time_s in self._box_times_s)
        return {
            "vehicle": self._vehicle_name,
            "status": status and _serialize_status(status),
            "plan": status and plan and _require_finite(_serialize_plan(plan)),
            "track": self._build_track(now_s),
            "autopilot": (
                {"armed": autopilot.armed, "mode": autopilot.mode}
                if autopilot and autopilot.connected
                else None
            ),
            "battery": battery.charge if battery and 0 <= battery.charge <= 1 else None,
            "tracker_fps": box_count / _RATE_WINDOW_S,
            "home_deg": self.anchor
            and [round(self.anchor.latitude_deg, 5), round(self.anchor.longitude_deg, 5)],
            "pose_source": self.positions.pose_source,
            "playback": playback and _require_finite(vars(playback)),
            "people": [
                person
                for record in self.positions.records
                if (person := _require_finite(self._build_person(record, now_s)))
            ],
            "shot": _require_finite(self._build_shot(shot_preview or {}, now_s)),
            "map": {name: shape for name, shape in self._build_map(now_s).items() if _require_finite(shape)},
            "nodes": [
                {"name": node, "level": diagnostic.level, "text": diagnostic.text}
                for node, (received_s, diagnostic) in sorted(self._diagnostics.items())
                if now_s - received_s <= _MAX_DIAGNOSTIC_AGE_S
            ],
        }

    def build_trails(self) -> Json:
        """Return the trails by their owner: `vehicle`, or a person's number."""
        trails = {"vehicle": list(self._vehicle_trail.points)}
        for record in self.positions.records:
            if offset := record.compute_map_offset(self.anchor):
                points = _round_to_list(np.reshape(record.trail.points, (-1, 2)) + offset, 1)
                trails[str(record.number)] = _require_finite(points) or []
        return trails

    def build_overlay(self, frame: Frame, now_s: float) -> Json:
        """Return what is drawn over `frame`: the path in fractions of its size, and detections in pixels."""
        camera = self.get_fresh(CameraModel, now_s)
        movers = extrapolate_detections(
            self.get_fresh(MotionDetections, now_s), frame, camera, self._estimates
        )
        people = extrapolate_detections(self.get_fresh(PersonTracks, now_s), frame, camera, self._estimates)
        return {
            "path": _require_finite(_round_to_list(self._project_path(now_s), 4)) or [],
            "motion": _require_finite(self._build_commanded_motion(now_s)),
            "movers": _require_finite(_round_to_list(movers, 0)) or [],
            "people": _require_finite(_round_to_list(people, 0)) or [],
        }

    def _handle_estimate(self, estimate: TargetEstimate, now_s: float) -> None:
        self._estimates.append(estimate)
        if estimate.vehicle_pose:
            self._vehicle_trail.add_point(*estimate.vehicle_pose.position[:2].tolist())
        if is_drawable(estimate) or not estimate.valid:
            self.positions.handle_message(estimate, now_s)

    def _to_active_time_s(self, now_s: float) -> float:
        """Return `now_s` less the time for which a replay has been paused."""
        return (now_s if self._paused_since_s is None else self._paused_since_s) - self._paused_total_s

    def _build_track(self, now_s: float) -> Json | None:
        box, estimate = self.get_fresh(TargetBox, now_s), self.get_fresh(TargetEstimate, now_s)
        problem: str | None = "no messages from the geolocator"
        if estimate:
            problem = estimate.problem.text if estimate.problem else None
        return {"state": box.state, "selection": box.selection, "problem": problem} if box else None

    def _build_person(self, record: PositionRecord, now_s: float) -> Json:
        age_s, offset = self._to_active_time_s(now_s) - record.seen_s, record.compute_map_offset(self.anchor)
        is_selected = record is self.positions.current
        return {
            "number": record.number,
            "position": offset and _round_to_list(np.add(record.position, offset)),
            "age_s": round(age_s, 1),
            "radius_m": record.radius_m and round(record.radius_m, 1),
            "speed_mps": round(record.speed_mps, 1),
            "coordinates_deg": record.coordinates_deg and _round_to_list(record.coordinates_deg, 6),
            "is_selected": is_selected,
            "is_visible": is_selected and age_s < MAX_VISIBLE_AGE_S,
        }

    def _build_shot(self, preview: Mapping[str, Any], now_s: float) -> Json | None:
        """Return the ground track of the shot and the half-width of its corridor, if it has one."""
        plan, estimate = self.get_fresh(FollowPlan, now_s), self.get_fresh(TargetEstimate, now_s)
        if not (plan and estimate and is_drawable(estimate) and _require_finite(vars(plan))):
            return None
        path = predict_shot_path(replace(plan, **preview), estimate)[:, :2]
        if not len(path):
            return None
        indices = np.linspace(0, len(path) - 1, min(len(path), _MAX_SHOT_POINTS)).round().astype(int)
        return {"path": _round_to_list(path[indices], 1), "half_width_m": SHOT_CORRIDOR_M, "preview": preview}

    def _build_map(self, now_s: float) -> Json:
        home, vehicle = self.get_fresh(Home, now_s), self.get_fresh(VehiclePose, now_s)
        if home and not np.isfinite(home.position_enu).all():
            home = None
        estimate, camera = self.get_fresh(TargetEstimate, now_s), self.get_fresh(CameraModel, now_s)
        geometry = compute_map_geometry(estimate, camera, self.get_fresh(FollowPlan, now_s), home)
        shapes = {
            "home": home and _round_to_list(home.position_enu[:2]),
            "footprint": _round_to_list(geometry.footprint[:, :2]),
            "ellipse": _round_to_list(geometry.uncertainty[:, :2]),
            "path": _round_to_list([*geometry.prediction[:1, :2], *geometry.prediction[-1:, :2]]),
        }
        if vehicle and vehicle.pose.is_finite():
            height_m = float(vehicle.pose.position[2] - home.position_enu[2]) if home else math.nan
            shapes["vehicle"] = {
                "position": _round_to_list(vehicle.pose.position[:2]),
                "yaw_rad": round(vehicle.pose.yaw_rad, 3),
                "height_m": round(height_m, 1) if math.isfinite(height_m) else None,
            }
        return shapes

    def _project_path(self, now_s: float) -> Array:
        """Return the target's predicted path as (N, 2) fractions of the image's width and height."""
        estimate, camera = self.get_fresh(TargetEstimate, now_s), self.get_fresh(CameraModel, now_s)
        if not (estimate and camera and is_drawable(estimate) and estimate.camera_pose.is_finite()):
            return np.empty((0, 2))
        path = predict_path(estimate, self.get_fresh(FollowPlan, now_s))
        pixels = estimate.calibration.correct_camera(camera).project(estimate.camera_pose.to_child(path))
        return np.asarray(pixels[np.isfinite(pixels).all(axis=1)] / (camera.width, camera.height))

    def _build_commanded_motion(self, now_s: float) -> Json | None:
        """Return the commanded velocity relative to the camera's heading, and the commanded yaw rate."""
        plan, status = self.get_fresh(FollowPlan, now_s), self.get_fresh(FollowStatus, now_s)
        estimate = self.get_fresh(TargetEstimate, now_s)
        if not (plan and status and status.engaged and estimate and estimate.camera_pose.is_finite()):
            return None
        right_axis = complex(*estimate.camera_pose.rotation[:2, 0])
        velocity = complex(plan.east_mps, plan.north_mps) * right_axis.conjugate() / (abs(right_axis) or 1.0)
        return {
            "right_mps": round(velocity.real, 2),
            "forward_mps": round(velocity.imag, 2),
            "climb_mps": round(plan.climb_mps, 2),
            "yaw_rate_dps": round(math.degrees(plan.yaw_rate_radps), 0),
        }


def _serialize_status(status: FollowStatus) -> Json:
    return {
        "state": status.state,
        "reasons": [{"code": reason.code, "text": reason.text} for reason in status.reasons],
        "engaged": status.engaged,
        "ready": status.ready,
        "needs_confirmation": status.needs_confirmation,
    }


def _serialize_plan(plan: FollowPlan) -> Json:
    return {
        **{name: getattr(plan, name) for name in LIVE_PARAMETERS},
        "initial_min_distance_m": plan.least_distance_m,
        "can_circle": plan.can_circle if plan.far_range_m else None,
        "far_range_m": round(plan.far_range_m, 1),
        "retreat_speed_mps": plan.retreat_speed_mps,
        "climb_mps": round(plan.climb_mps, 2),
        "geofence_radius_m": plan.fence_radius_m,
        "dry_run": plan.dry_run,
        "requires_heartbeat": plan.leased,
        "velocity_mps": [plan.east_mps, plan.north_mps],
    }


def _require_finite(value: Any) -> Any:
    """Return `value`, or None if it has a non-finite number, for which a browser rejects a whole message."""
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        return None
    return value


def _round_to_list(values: ArrayLike, digits: int = 2) -> Any:
    return np.round(np.asarray(values, float), digits).tolist()
