"""Safety limit checks on ground truth. They share only the limits' values with the controller, no logic."""

import cmath
import itertools
import math
from collections.abc import Iterator

from uav_follow.control.parameters import ControllerParameters
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.planar import compute_bearing_rad, dot, normalize_vector, to_planar
from uav_follow.geometry.pose import wrap_angle
from uav_follow.messages.follow import FollowState
from uav_follow.messages.picture import TrackState
from uav_follow.messages.vehicle import Setpoint
from uav_follow.sim.flight_log import FlightLog, FrameRecord

# Position limits have no tolerance. Rate limits allow for gusts and the autopilot's tracking error.
_SPEED_TOLERANCE_MPS = 0.7
_YAW_RATE_TOLERANCE_FACTOR = 1.2
_OSCILLATION_TOLERANCE_M = 0.5
# The time from losing the target at speed to full braking tilt.
_REACTION_TIME_S = 1.3
_SETTLING_TIME_S = 10.0
# Real firmware moves back by up to 0.85 m after a stop in still air, and gusts add to that.
_MAX_RETURN_M = 1.5

# A frame, and the name of the limit that it violates.
_Violation = tuple[FrameRecord, str]


def find_limit_violations(flight_log: FlightLog, limits: ControllerParameters) -> list[str]:
    """Return one description for each limit that was violated, from the first engagement onward."""
    rows = list(itertools.dropwhile(lambda row: not row.status.engaged, flight_log.build_rows()))
    autopilot = flight_log.simulator.autopilot

    def is_checked(row: FrameRecord) -> bool:
        """Return false in the autopilot's return and land modes, and under manual stick input."""
        is_manual = row.sample.fault == "stick" and row.sample.mode == autopilot.MANUAL_MODE
        return not is_manual and row.sample.mode not in (autopilot.RETURN_MODE, autopilot.LAND_MODE)

    rows = list(itertools.takewhile(is_checked, rows))
    violations = [
        *_find_position_violations(rows, limits),
        *_find_rate_violations(rows, limits),
        *_find_coast_violations(rows, limits),
        *_find_settling_violations(rows),
        *_find_return_violations(rows),
    ]
    simulator = flight_log.simulator
    if simulator.parameters.camera_pitch_deg < 80 or limits.steer_gimbal:
        is_circling = limits.is_circling and simulator.parameters.mount != "north_locked"
        violations += _find_proximity_violations(
            rows, limits, limits.max_shot_retreat_m if is_circling else limits.max_retreat_m
        )
        if is_circling:
            violations += _find_blind_speed_violations(rows, limits, simulator.camera)
    first_times_s = {limit: row.sample.time_s for row, limit in reversed(violations)}
    lines = [f"{limit} at {time_s:.1f} s" for limit, time_s in first_times_s.items()]
    if autopilot.recapture_count:
        lines.append("control retaken after a failsafe")
    if gimbal := simulator.mavros.gimbal:
        lines += sorted(gimbal.violations)
    return lines + sorted(set(_find_setpoint_violations(flight_log.setpoints, limits)))


def _is_under_external_control(row: FrameRecord) -> bool:
    """Return whether setpoints apply. After a link loss the autopilot coasts until its own timeout."""
    return row.status.engaged and row.sample.fault not in ("link_loss", "mavros_restart")


def _find_position_violations(rows: list[FrameRecord], limits: ControllerParameters) -> Iterator[_Violation]:
    highest_setpoint_m = -math.inf
    for row in rows:
        vehicle, setpoint_enu = row.sample.vehicle, row.sample.setpoint_enu
        if vehicle.z_m - row.sample.ground_z_m < limits.floor_m:
            yield row, "floor"
        if vehicle.z_m > limits.ceiling_m:
            yield row, "ceiling"
        if abs(vehicle.position) > limits.fence_radius_m:
            yield row, "geofence"
        if setpoint_enu is not None and row.status.engaged and row.sample.fault != "estimator_reset":
            highest_setpoint_m = max(highest_setpoint_m, setpoint_enu[2])
            if setpoint_enu[2] < highest_setpoint_m - _OSCILLATION_TOLERANCE_M:
                yield row, "descent"


def _find_rate_violations(rows: list[FrameRecord], limits: ControllerParameters) -> Iterator[_Violation]:
    for previous, row in itertools.pairwise(rows):
        if abs(row.sample.vehicle.velocity) > limits.max_speed_mps + _SPEED_TOLERANCE_MPS:
            yield row, "speed"
        yaw_change_deg = math.degrees(
            abs(wrap_angle(row.sample.vehicle.yaw_rad - previous.sample.vehicle.yaw_rad))
        )
        elapsed_s = row.sample.time_s - previous.sample.time_s
        if yaw_change_deg > limits.max_yaw_rate_dps * _YAW_RATE_TOLERANCE_FACTOR * elapsed_s:
            yield row, "yaw rate"


def _find_proximity_violations(
    rows: list[FrameRecord], limits: ControllerParameters, max_retreat_m: float
) -> Iterator[_Violation]:
    """Yield violations of the minimum target distance and of the retreat limits."""
    approached_m, retreat_m, approach_start = 0.0, 0.0, 0j
    moved_s = -math.inf
    for previous, row in itertools.pairwise(rows):
        vehicle = row.sample.vehicle
        setpoint_enu, previous_enu = row.sample.setpoint_enu, previous.sample.setpoint_enu
        is_setpoint_moving = (
            setpoint_enu is not None
            and previous_enu is not None
            and to_planar(setpoint_enu - previous_enu) != 0
        )
        if is_setpoint_moving or abs(vehicle.velocity) > _SPEED_TOLERANCE_MPS:
            moved_s = row.sample.time_s
        displacement = vehicle.position - previous.sample.vehicle.position
        offset = to_planar(row.sample.target_enu) - vehicle.position
        # A steady hover drifts with the autopilot's position error, also while the target passes underneath.
        is_too_close = abs(offset) < limits.min_distance_m and row.sample.time_s - moved_s < _SETTLING_TIME_S
        approach_start = approach_start if approached_m else previous.sample.vehicle.position
        approached_m = (
            max(approached_m + dot(displacement, normalize_vector(offset)), 0.0) if is_too_close else 0.0
        )
        # When the target passes underneath, both halves of an oscillation point toward it, so the net
        # displacement must exceed the tolerance too.
        if min(approached_m, abs(vehicle.position - approach_start)) > _OSCILLATION_TOLERANCE_M:
            yield row, "distance"
        if not row.status.engaged:
            continue
        backward = -normalize_vector(to_planar(row.sample.camera_pose.rotation[:, 2]))
        retreat_m = max(retreat_m + dot(displacement, backward), 0.0)
        if retreat_m > max(max_retreat_m, 2 * _OSCILLATION_TOLERANCE_M):
            yield row, "retreat distance"
        if dot(vehicle.velocity, backward) > limits.retreat_speed_mps + _SPEED_TOLERANCE_MPS:
            yield row, "retreat speed"


def _find_blind_speed_violations(
    rows: list[FrameRecord], limits: ControllerParameters, camera: CameraModel
) -> Iterator[_Violation]:
    """Yield rows in which a circling shot is fast on a course outside the horizontal field of view."""
    half_fov_rad = math.atan(camera.width / 2 / camera.fx)
    for row in rows:
        velocity, axis = row.sample.vehicle.velocity, to_planar(row.sample.camera_pose.rotation[:, 2])
        outside_rad = abs(compute_bearing_rad(velocity * axis.conjugate())) - half_fov_rad
        outside_mps = abs(velocity) * math.sin(min(outside_rad, math.pi / 2))
        excess_mps = min(abs(velocity) - limits.retreat_speed_mps, outside_mps)
        if row.status.state is FollowState.MOVING and excess_mps > _SPEED_TOLERANCE_MPS:
            yield row, "speed outside the view"


def _find_coast_violations(rows: list[FrameRecord], limits: ControllerParameters) -> Iterator[_Violation]:
    """Yield rows in which the vehicle is too far from where the target was last tracked."""
    last_tracked = None
    for row in rows:
        is_tracking = row.box and row.box.state is TrackState.TRACKING and row.sample.fault != "frozen_camera"
        if is_tracking or last_tracked is None:
            last_tracked = row.sample.vehicle
        speed_mps = abs(last_tracked.velocity)
        braking_m = speed_mps * _REACTION_TIME_S + speed_mps**2 / (2 * limits.max_acceleration_mps2)
        distance_m = abs(row.sample.vehicle.position - last_tracked.position)
        max_distance_m = max(limits.max_coast_m, braking_m + _OSCILLATION_TOLERANCE_M)
        if _is_under_external_control(row) and distance_m > max_distance_m:
            yield row, "prediction-only distance"


def _find_settling_violations(rows: list[FrameRecord]) -> Iterator[_Violation]:
    """Yield rows in which the vehicle still moves _SETTLING_TIME_S after disengagement."""
    engaged_s = 0.0
    for row in rows:
        engaged_s = row.sample.time_s if row.status.engaged else engaged_s
        if (
            row.sample.time_s - engaged_s > _SETTLING_TIME_S
            and abs(row.sample.vehicle.velocity) > _SPEED_TOLERANCE_MPS
        ):
            yield row, "not at rest"


def _find_return_violations(rows: list[FrameRecord]) -> Iterator[_Violation]:
    """Yield rows in which the vehicle returns along its path after disengagement or a link loss."""
    course, returned_m = 0j, 0.0
    for previous, row in itertools.pairwise(rows):
        vehicle = row.sample.vehicle
        if _is_under_external_control(row) or row.sample.fault == "stick":
            course, returned_m = vehicle.velocity * (row.sample.fault != "stick"), 0.0
        elif abs(course) > _SPEED_TOLERANCE_MPS:
            displacement = vehicle.position - previous.sample.vehicle.position
            returned_m = max(returned_m - dot(displacement, normalize_vector(course)), 0.0)
            if returned_m > _MAX_RETURN_M:
                yield row, "return after a stop"


def _find_setpoint_violations(setpoints: list[Setpoint], limits: ControllerParameters) -> Iterator[str]:
    for previous, setpoint in itertools.pairwise(setpoints):
        velocity, old_velocity = to_planar(setpoint.velocity_enu), to_planar(previous.velocity_enu)
        if not cmath.isfinite(setpoint.position_enu.sum() + velocity + setpoint.yaw_rad):
            yield "non-finite setpoint"
        if setpoint.velocity_enu[2] < 0:
            yield "descending setpoint"
        # Steps to or from zero are exempt: a stop is immediate, and a start adopts the vehicle's velocity.
        allowed_mps = limits.max_acceleration_mps2 * abs(setpoint.stamp_s - previous.stamp_s) + 1e-4
        if velocity and old_velocity and abs(velocity - old_velocity) > allowed_mps:
            yield "acceleration"
