"""The vehicle's state from MAVROS, on the node's clock: pose, home's ground height and geodetic anchor."""

import math
import statistics
from collections import deque

from uav_follow.geometry.geodesy import GeoAnchor
from uav_follow.geometry.transform_buffer import MAX_GAP_S, TransformBuffer, TransformError
from uav_follow.messages.vehicle import GlobalFix, Home, VehiclePose
from uav_follow.pose_monitor import EstimatorResetDetector

# A stamp is assumed to be on the node's clock up to this age on arrival, or this far in the future.
_MAX_LATENCY_S = 0.25
_MAX_LEAD_S = 0.03
# Without a previous stamp, link latency is likelier than a clock offset up to this age.
_MAX_INITIAL_LATENCY_S = 1.0
_MAX_PERIOD_S = 1.0
_INITIAL_LATENCY_S = 0.02
_LATENCY_EMA_WEIGHT = 0.05
_MAX_DISTANCE_M = 2e7
# rel_alt has no stamp, so it is median filtered, and overrides home only beyond the tolerance.
_REL_ALT_SAMPLE_COUNT = 9
_HOME_TOLERANCE_M = 0.5


class ClockOffsetEstimator:
    """Estimates the offset of a stream's clock from the node's, without mistaking latency for an offset.

    Delayed stamps continue from the previous stamp. A clock step moves them backward, or into the future.
    """

    def __init__(self) -> None:
        self.offset_s = 0.0
        self._last_stamp_s = -math.inf
        self._latency_s = _INITIAL_LATENCY_S

    def correct_stamp(self, stamp_s: float, now_s: float) -> float:
        """Update the offset from a message received at `now_s`, and return `stamp_s` on the node's clock."""
        age_s = now_s - stamp_s
        advance_s = stamp_s - self._last_stamp_s
        self._last_stamp_s = stamp_s
        if -_MAX_LEAD_S <= age_s <= _MAX_LATENCY_S:
            self.offset_s = 0.0
            self._latency_s += _LATENCY_EMA_WEIGHT * (age_s - self._latency_s)
        elif advance_s > _MAX_PERIOD_S and 0 < age_s < _MAX_INITIAL_LATENCY_S:
            self.offset_s = 0.0
        elif not 0 <= advance_s <= _MAX_PERIOD_S or age_s - self.offset_s < -_MAX_LEAD_S:
            self.offset_s = age_s - self._latency_s
        return stamp_s + self.offset_s


class VehicleStateBuffer:
    """Keeps `map` -> `base_link` in the buffer, so that no lookup interpolates across an estimator reset."""

    def __init__(self, buffer: TransformBuffer, map_frame: str, base_frame: str) -> None:
        self._buffer = buffer
        self._frames = map_frame, base_frame
        self.clock = ClockOffsetEstimator()
        self.latest_pose: VehiclePose | None = None
        self.received_s = -math.inf
        self.home: Home | None = None
        self.reset_count = 0
        self._reset_detector = EstimatorResetDetector(MAX_GAP_S)
        self._rel_alt_ground_m: float | None = None
        self._rel_alt_grounds_m: deque[float] = deque(maxlen=_REL_ALT_SAMPLE_COUNT)
        self._unpaired_fixes: list[tuple[float, GlobalFix]] = []
        self._anchor: GeoAnchor | None = None
        # The receiver's horizontal and vertical standard deviations at the anchor; 0 if it reports none.
        self.gps_errors_m = 0.0, 0.0

    def handle_pose(self, message: VehiclePose, now_s: float) -> VehiclePose | None:
        """Store the pose and return it, stamped on the node's clock; return None if it is invalid."""
        is_in_range = math.hypot(*message.pose.position.tolist()) < _MAX_DISTANCE_M
        if not (is_in_range and math.isfinite(message.stamp_s) and message.pose.is_finite()):
            return None
        stamp_s = self.clock.correct_stamp(message.stamp_s, now_s)
        elapsed_s = max(stamp_s - self.latest_pose.stamp_s, 0.0) if self.latest_pose else 0.0
        reset = self._reset_detector.detect_reset(message.pose, elapsed_s)
        if reset or self.latest_pose is None:
            self._buffer.remove_frame(self._frames[1])
        # A reset during a gap is undetectable, so one is assumed.
        if reset or elapsed_s > MAX_GAP_S:
            self._record_reset(reset.z_offset_m if reset else 0.0)
        self._buffer.set_transform(*self._frames, stamp_s, message.pose)
        self.latest_pose, self.received_s = VehiclePose(stamp_s, message.pose), now_s
        return self.latest_pose

    def handle_relative_altitude(self, above_home_m: float, now_s: float) -> None:
        if (
            self.latest_pose is None
            or now_s - self.latest_pose.stamp_s > MAX_GAP_S
            or not math.isfinite(above_home_m)
        ):
            return
        self._rel_alt_grounds_m.append(float(self.latest_pose.pose.position[2]) - above_home_m)
        self._rel_alt_ground_m = statistics.median_high(self._rel_alt_grounds_m)

    def handle_fix(self, fix: GlobalFix) -> None:
        # Keep the previous fix too, because the latest may be newer than the latest pose at every lookup.
        self._unpaired_fixes = [*self._unpaired_fixes[-1:], (fix.stamp_s + self.clock.offset_s, fix)]

    @property
    def home_ground_m(self) -> float | None:
        """The ground's z at home. An estimator reset invalidates a latched home, but not rel_alt."""
        if self.home is None:
            return self._rel_alt_ground_m
        home_m = float(self.home.position_enu[2])
        if self._rel_alt_ground_m is None or abs(self._rel_alt_ground_m - home_m) < _HOME_TOLERANCE_M:
            return home_m
        return self._rel_alt_ground_m

    def get_anchor(self) -> GeoAnchor | None:
        """Return the latest fix paired with the pose at its stamp, or None without a valid one."""
        for index, (stamp_s, fix) in reversed(list(enumerate(self._unpaired_fixes))):
            try:
                position_enu = self._buffer.lookup_transform(*self._frames, stamp_s).position
            except TransformError:
                continue
            anchor = GeoAnchor(position_enu, fix.latitude_deg, fix.longitude_deg, fix.ellipsoid_height_m)
            self._anchor = anchor if fix.has_fix and anchor.is_valid() else None
            self.gps_errors_m = fix.horizontal_error_m, fix.vertical_error_m
            del self._unpaired_fixes[: index + 1]
            break
        return self._anchor

    def _record_reset(self, z_offset_m: float) -> None:
        self.reset_count += 1
        self._unpaired_fixes.clear()
        self._anchor = None
        self._rel_alt_grounds_m.clear()
        if self._rel_alt_ground_m is not None:
            self._rel_alt_ground_m += z_offset_m
