"""Reason codes: the stable identifier of each explanation that the geolocator and the controller publish."""

import enum
from typing import NamedTuple


class ReasonCode(str, enum.Enum):
    """Programs compare codes; the text may be reworded. docs/reference/states.md lists them."""

    UNKNOWN = "unknown"

    # Activity.
    READY = "ready"
    TARGET_IN_VIEW = "target_in_view"
    FOLLOWING = "following"
    TURNING = "turning"
    CLIMBING = "climbing"
    PREDICTING = "predicting"

    # Limits that reduce the commanded speed.
    GEOFENCE_LIMIT = "geofence_limit"
    DISTANCE_LIMIT = "distance_limit"
    RETREAT_SPEED_LIMIT = "retreat_speed_limit"
    RETREAT_DISTANCE_LIMIT = "retreat_distance_limit"
    BLIND_SPEED_LIMIT = "blind_speed_limit"
    COAST_DISTANCE_LIMIT = "coast_distance_limit"
    CLEARANCE_LIMIT = "clearance_limit"

    # The operator, the pilot and the autopilot.
    OPERATOR_STOP = "operator_stop"
    SELECTION_CHANGED = "selection_changed"
    CONSOLE_TIMEOUT = "console_timeout"
    GOAL_ENDED = "goal_ended"
    STICK_MOVED = "stick_moved"
    MODE_SWITCH_MOVED = "mode_switch_moved"
    PILOT_TAKEOVER = "pilot_takeover"
    MODE_CHANGED = "mode_changed"
    WRONG_MODE = "wrong_mode"
    FAILSAFE = "failsafe"
    DISARMED = "disarmed"
    NOT_AIRBORNE = "not_airborne"
    BATTERY_LOW = "battery_low"
    SETPOINTS_IGNORED = "setpoints_ignored"
    GIMBAL_TAKEN = "gimbal_taken"

    # The controller's process and its link.
    STREAM_OFF = "stream_off"
    STREAM_INTERRUPTED = "stream_interrupted"
    CONTROLLER_LATE = "controller_late"
    CLOCK_JUMP = "clock_jump"
    CONFLICTING_PUBLISHER = "conflicting_publisher"
    SHUTDOWN = "shutdown"
    LINK_LOST = "link_lost"
    LINK_LATENCY = "link_latency"

    # The vehicle's state estimate, the geofence and the terrain.
    POSE_LOST = "pose_lost"
    POSE_STALE = "pose_stale"
    VELOCITY_STALE = "velocity_stale"
    ATTITUDE_STALE = "attitude_stale"
    ESTIMATOR_RESET = "estimator_reset"
    BRAKING = "braking"
    NO_HOME = "no_home"
    OUTSIDE_GEOFENCE = "outside_geofence"
    ABOVE_CEILING = "above_ceiling"
    BELOW_FLOOR = "below_floor"
    OFF_ELEVATION_MODEL = "off_elevation_model"
    RANGEFINDER_FAILED = "rangefinder_failed"

    # The target.
    NO_SELECTION = "no_selection"
    LOW_CONFIDENCE = "low_confidence"
    ESTIMATE_STALE = "estimate_stale"
    BLIND_AT_SPEED = "blind_at_speed"
    TARGET_AMBIGUOUS = "target_ambiguous"
    TARGET_LOST = "target_lost"
    OCCLUSION_TIMEOUT = "occlusion_timeout"
    DISTRACTOR_NEAR = "distractor_near"
    LONG_ABSENCE = "long_absence"
    PREDICTION_MISMATCH = "prediction_mismatch"

    # The geolocator.
    NO_CALIBRATION = "no_calibration"
    MOUNT_UNSTATED = "mount_unstated"
    GIMBAL_FAILED = "gimbal_failed"
    CAMERA_POSE_UNKNOWN = "camera_pose_unknown"
    GROUND_UNKNOWN = "ground_unknown"
    TARGET_UNLOCATABLE = "target_unlocatable"

    # Warnings.
    SPEED_CAPPED = "speed_capped"
    RC_UNAVAILABLE = "rc_unavailable"
    BATTERY_UNKNOWN = "battery_unknown"
    CLOCK_MISMATCH = "clock_mismatch"
    LATENCY_UNKNOWN = "latency_unknown"
    STREAM_REJECTED = "stream_rejected"
    DEPTH_OFF = "depth_off"
    CALIBRATION_CORRECTED = "calibration_corrected"
    GIMBAL_UNAVAILABLE = "gimbal_unavailable"
    SHOT_UNAVAILABLE = "shot_unavailable"

    def __str__(self) -> str:
        return self.value


class Reason(NamedTuple):
    """A reason code with its human-readable text."""

    code: ReasonCode
    text: str
