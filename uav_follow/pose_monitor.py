"""Detect faults in the MAVROS pose: content that is out of date, and resets of the estimator."""

import math
from typing import NamedTuple

from uav_follow.geometry.pose import Pose, wrap_angle
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import TimesyncStatus, VehicleAttitude, VehiclePose

# MAVROS 2.18 drops some of PX4 1.17's replies, for seconds at a time.
_TIMESYNC_TIMEOUT_S = 10.0
# A latency must persist this long: after a clock step, the pose and the clock offset briefly disagree.
_LATENCY_PERSISTENCE_S = 0.2
# A pose may deviate from its prediction by these tolerances, plus what a hard maneuver adds between poses.
_POSITION_TOLERANCE_M = 0.4
_YAW_TOLERANCE_RAD = math.radians(8.0)
_MAX_ACCELERATION_MPS2 = 6.0
_MAX_YAW_RATE_RADPS = math.radians(200.0)
_TIMING_JITTER_S = 0.1
_MIN_DIFFERENCE_INTERVAL_S = 0.005


class PoseMonitor:
    """Check the attitude inside a pose, and the latency of the link.

    MAVROS combines each position with the last attitude that it received, however old. Until its time
    synchronization converges, it also stamps messages on arrival, which hides any backlog.
    """

    INPUTS = (VehiclePose, VehicleAttitude, TimesyncStatus)

    def __init__(self) -> None:
        # The node's clock minus MAVROS's, or 0 without a TimesyncStatus.
        self.clock_offset_s = 0.0
        # The last pose's age on arrival, by its stamp.
        self.pose_age_s = 0.0
        self._pose: VehiclePose | None = None
        self._has_attitude_topic = False
        self._pose_received_s = self._attitude_updated_s = self._timesync_received_s = -math.inf
        self._round_trip_s = 0.0
        self._late_since_s = math.inf

    def handle_message(self, message: object, now_s: float) -> None:
        """Process one message; types outside `INPUTS` are ignored."""
        match message:
            case VehiclePose():
                if self._has_new_attitude(message):
                    self._attitude_updated_s = now_s
                self._pose, self._pose_received_s = message, now_s
                self.pose_age_s = now_s - message.stamp_s - self.clock_offset_s
            case VehicleAttitude():
                self._has_attitude_topic, self._attitude_updated_s = True, now_s
            case TimesyncStatus() if math.isfinite(message.stamp_s + message.round_trip_s):
                self._timesync_received_s, self._round_trip_s = now_s, message.round_trip_s
                self.clock_offset_s = now_s - message.stamp_s

    def has_timesync(self, now_s: float) -> bool:
        return now_s - self._timesync_received_s <= _TIMESYNC_TIMEOUT_S

    def find_fault(self, now_s: float, timeout_s: float, *, is_live: bool) -> Reason | None:
        """Return why the pose is out of date by more than `timeout_s`, or None.

        Without `is_live` the pose may be from a bag, whose stamps are on another clock or whose attitude was
        generated. Then only MAVROS's own topics show a fault.
        """
        latency_s = self._round_trip_s if self.has_timesync(now_s) else 0.0
        latency_s = max(latency_s, self.pose_age_s if is_live else 0.0)
        self._late_since_s = min(self._late_since_s, now_s) if latency_s > timeout_s else math.inf
        if now_s - self._late_since_s >= _LATENCY_PERSISTENCE_S:
            return Reason(ReasonCode.LINK_LATENCY, f"telemetry late: latency exceeds {timeout_s:g} s")
        is_measured = is_live or self._has_attitude_topic or self.has_timesync(now_s)
        if is_measured and self._pose_received_s - self._attitude_updated_s > timeout_s:
            return Reason(ReasonCode.ATTITUDE_STALE, "attitude stale: imu/data timed out")
        return None

    def _has_new_attitude(self, message: VehiclePose) -> bool:
        """Return whether the attitude changed, or the whole pose repeated as only a configured one does."""
        if self._pose is None or (message.pose.rotation != self._pose.pose.rotation).any():
            return True
        return not self._has_attitude_topic and bool(
            (message.pose.position == self._pose.pose.position).all()
        )


class EstimatorReset(NamedTuple):
    """The offset that a reset of the autopilot's estimator added to the vehicle's pose in `map`."""

    # East + 1j * north, in meters.
    position_offset: complex
    z_offset_m: float
    yaw_offset_rad: float


class EstimatorResetDetector:
    """Detects a change of pose that the velocity does not explain. LOCAL_POSITION_NED has no reset counter.

    Poses that are more than `max_gap_s` apart are not compared.
    """

    def __init__(self, max_gap_s: float) -> None:
        self._max_gap_s = max_gap_s
        self._pose: Pose | None = None
        self._measured_velocity_enu: list[float] | None = None
        self._differenced_velocity_enu: list[float] | None = None
        self._was_reset = False

    def detect_reset(
        self,
        pose: Pose,
        elapsed_s: float,
        max_elapsed_s: float = 0.0,
        measured_velocity_enu: list[float] | None = None,
    ) -> EstimatorReset | None:
        """Store `pose`, and return the reset since the previous pose, if there was one.

        `elapsed_s` is the likeliest interval between the poses. Clocks step and messages arrive in bursts,
        so the true interval may be up to `max_elapsed_s`. Without `measured_velocity_enu`, which a replay may
        lack, the velocity is the finite difference of the previous poses.
        """
        previous_pose, self._pose = self._pose, pose
        previous_velocity_enu = self._measured_velocity_enu or measured_velocity_enu
        self._measured_velocity_enu = measured_velocity_enu
        if previous_pose is None or elapsed_s > self._max_gap_s:
            self._differenced_velocity_enu = None
            return None
        displacement_enu = (pose.position - previous_pose.position).tolist()
        interval_s = max(elapsed_s, _MIN_DIFFERENCE_INTERVAL_S)
        differenced_velocity_enu = [distance_m / interval_s for distance_m in displacement_enu]
        velocity_enu = self._differenced_velocity_enu or differenced_velocity_enu
        if previous_velocity_enu and measured_velocity_enu:
            pairs = zip(previous_velocity_enu, measured_velocity_enu, strict=True)
            velocity_enu = [(old_mps + new_mps) / 2 for old_mps, new_mps in pairs]
        yaw_change_rad = wrap_angle(pose.yaw_rad - previous_pose.yaw_rad)
        is_reset = _is_discontinuous(
            displacement_enu, yaw_change_rad, velocity_enu, max(elapsed_s, max_elapsed_s)
        )
        # One reset leaves the velocity valid. Two in a row suggest that the velocity is wrong.
        if is_reset and self._was_reset:
            self._differenced_velocity_enu = None
        elif not is_reset and elapsed_s > _MIN_DIFFERENCE_INTERVAL_S:
            self._differenced_velocity_enu = differenced_velocity_enu
        self._was_reset = is_reset
        if not is_reset:
            return None
        east_m, north_m, up_m = (displacement_enu[axis] - velocity_enu[axis] * elapsed_s for axis in range(3))
        return EstimatorReset(complex(east_m, north_m), up_m, yaw_change_rad)


def _is_discontinuous(
    displacement_enu: list[float], yaw_change_rad: float, velocity_enu: list[float], max_elapsed_s: float
) -> bool:
    """Return whether no interval up to `max_elapsed_s` at `velocity_enu` explains the change of pose."""
    max_interval_s = max_elapsed_s + _TIMING_JITTER_S
    projection = sum(displacement_enu[axis] * velocity_enu[axis] for axis in range(3))
    fitted_interval_s = min(max(projection / (math.hypot(*velocity_enu) ** 2 + 1e-9), 0.0), max_interval_s)
    residual_m = math.dist(displacement_enu, [speed_mps * fitted_interval_s for speed_mps in velocity_enu])
    return (
        residual_m > _POSITION_TOLERANCE_M + _MAX_ACCELERATION_MPS2 * max_interval_s**2 / 4
        or abs(yaw_change_rad) > _YAW_TOLERANCE_RAD + _MAX_YAW_RATE_RADPS * max_elapsed_s
    )
