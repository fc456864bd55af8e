"""The target's last observation, the events that it raises, and its last known position."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.shots import MIN_TRAVEL_SPEED_MPS
from uav_follow.geometry.arrays import clamp, compute_ema_weight
from uav_follow.geometry.planar import SIGMAS_95, compute_major_sigma, normalize_vector, to_planar
from uav_follow.messages.estimate import TargetEstimate, TargetFix
from uav_follow.messages.follow import SelectionNotice
from uav_follow.messages.picture import STAMP_TOLERANCE_S, TrackState
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.pose_monitor import EstimatorReset

# An occluded target is re-acquired without confirmation for this long, and only near its predicted position.
MAX_REACQUISITION_GAP_S = 10.0
_REACQUISITION_RADIUS_M = 2.0
_REACQUISITION_GROWTH_MPS = 0.3
_REACQUISITION_GROWTH_PER_METER = 0.3
# No distractor can take the target's position unobserved in so short a gap.
_MAX_UNAMBIGUOUS_GAP_S = 0.5
_MAX_LATENCY_S = 0.5
_MIN_CONFIDENT_S = 1.0
# An announced selection reaches the estimates within this time.
_SELECTION_LATENCY_S = 1.0
# The direction of travel ignores a sidestep, and the velocity's noise.
_TRAVEL_TIME_CONSTANT_S = 1.5
_SELECTION_CHANGED = Reason(ReasonCode.SELECTION_CHANGED, "target selection changed")
_STATE_EVENTS = {
    TrackState.IDLE: Reason(ReasonCode.NO_SELECTION, "no target selected"),
    TrackState.AMBIGUOUS: Reason(ReasonCode.TARGET_AMBIGUOUS, "target identity ambiguous"),
    TrackState.LOST: Reason(ReasonCode.TARGET_LOST, "target lost"),
}
# The target counts as lost after this long without an observation, whatever the tracker's state.
_LOSS_TIMEOUT_S = 5.0
# The radio drops packets, so the text is repeated.
_TEXTS_PER_LOSS = 3
_TEXT_PERIOD_S = 10.0


class Observation(NamedTuple):
    """The last estimate that fused a box, on the node's clock.

    The sigmas are along the major axis. They exclude unobserved set-up errors, which are constant and so must
    not widen the re-acquisition radius.
    """

    time_s: float
    position: complex
    velocity: complex
    ground_m: float
    climb_mps: float
    sigma_m: float
    velocity_sigma_mps: float
    highest_ground_m: float
    # The line of sight's horizontal displacement for each meter of descent.
    ray_slope: complex
    # As in `Calibration`.
    range_increase_m: float = 0.0
    revision: complex = 0j
    # The part of `time_s` that is due to the calibrated time offset.
    time_offset_s: float = 0.0

    def predict_position(self, time_s: float) -> complex:
        return self.position + self.velocity * (time_s - self.time_s)

    def compute_reacquisition_radius_m(self, time_s: float) -> float:
        growth_mps = _REACQUISITION_GROWTH_MPS + _REACQUISITION_GROWTH_PER_METER * abs(self.velocity)
        return _REACQUISITION_RADIUS_M + 2 * self.sigma_m + growth_mps * (time_s - self.time_s)


class TargetMonitor:
    """Keeps the last observation, and checks the target's identity when it is re-acquired."""

    def __init__(self) -> None:
        self.estimate: TargetEstimate | None = None
        self.observation_gap_s = math.inf
        self._was_ambiguous = self._is_lost_abruptly = False
        self.reset_times()

    def reset_times(self) -> None:
        """Discard the observation, after a step of the node's clock."""
        self.observation: Observation | None = None
        self.is_visible = False
        self.received_s = self._selected_s = -math.inf
        self._confident_since_s = math.inf
        # The unit vector of the target's last sustained motion, or 0.
        self.travel_direction = self._travel_velocity = 0j

    def handle_selection(self, notice: SelectionNotice, now_s: float) -> Reason | None:
        """Process the tracker's notice of a selection, unless an estimate of it has already arrived."""
        if self.estimate is not None and self.estimate.stamp_s > notice.frame_stamp_s + STAMP_TOLERANCE_S:
            return None
        self._selected_s = now_s
        return _SELECTION_CHANGED

    def handle_estimate(
        self, estimate: TargetEstimate, now_s: float, parameters: ControllerParameters
    ) -> Reason | None:
        """Process an estimate, and return an event if the target's identity may have changed."""
        event = None
        if self.is_new_selection(estimate):
            self.reset_times()
            event = _SELECTION_CHANGED
        if now_s - self.received_s > parameters.input_timeout_s:
            self._confident_since_s = math.inf
        self.estimate, self.received_s = estimate, now_s
        observation = _create_observation(estimate, now_s)
        if self.is_visible and self.observation and observation is None and _is_usable(estimate):
            # The geolocator revises the velocity once it knows that the last boxes were truncated.
            self.observation = self.observation._replace(velocity=to_planar(estimate.velocity_enu))
        self._is_lost_abruptly = estimate.track_state is TrackState.LOST and (
            self.is_visible or self._is_lost_abruptly
        )
        self.is_visible = observation is not None
        self._was_ambiguous |= estimate.track_state is TrackState.AMBIGUOUS
        if observation:
            previous, self.observation_gap_s = self.observation, math.inf
            if previous:
                event = self._check_identity(previous, observation)
                self.observation_gap_s = max(observation.time_s - previous.time_s, 0.0)
                self._update_travel_direction(observation.velocity)
            self.observation, self._was_ambiguous = observation, False
        is_confident = self.is_visible and estimate.confidence >= parameters.min_confidence
        self._confident_since_s = min(self._confident_since_s, now_s) if is_confident else math.inf
        return event

    def is_new_selection(self, estimate: TargetEstimate) -> bool:
        return self.estimate is not None and estimate.selection != self.estimate.selection

    def has_camera_failed(self, now_s: float, parameters: ControllerParameters) -> bool:
        """Whether the camera has frozen or stopped, which is detected only after a delay."""
        return self._is_lost_abruptly or now_s - self.received_s > parameters.input_timeout_s

    def find_events(self, now_s: float, parameters: ControllerParameters) -> Iterator[Reason | None]:
        """Yield the result of each check, causes before their consequences."""
        estimate, observation = self.estimate, self.observation
        if estimate is None or now_s - self.received_s > parameters.input_timeout_s:
            yield Reason(ReasonCode.ESTIMATE_STALE, "target/estimate timed out")
            return
        yield estimate.problem
        if warning := estimate.calibration.warning:
            yield Reason(ReasonCode.CALIBRATION_CORRECTED, warning)
        is_selection_pending = now_s - self._selected_s < _SELECTION_LATENCY_S
        if not is_selection_pending:
            yield _STATE_EVENTS.get(estimate.track_state)
        if not self.is_visible and observation and now_s - observation.time_s > parameters.max_coast_s:
            yield Reason(ReasonCode.OCCLUSION_TIMEOUT, "occlusion exceeded max_coast_s")
        if is_selection_pending or self.received_s - self._confident_since_s < _MIN_CONFIDENT_S:
            yield Reason(ReasonCode.LOW_CONFIDENCE, f"needs {_MIN_CONFIDENT_S:g} s of confident tracking")

    def apply_reset(self, reset: EstimatorReset) -> None:
        self.is_visible = False
        if last := self.observation:
            self.observation = last._replace(
                position=last.position + reset.position_offset,
                ground_m=last.ground_m + reset.z_offset_m,
                highest_ground_m=last.highest_ground_m + reset.z_offset_m,
            )

    def _update_travel_direction(self, velocity: complex) -> None:
        weight = compute_ema_weight(self.observation_gap_s, _TRAVEL_TIME_CONSTANT_S)
        self._travel_velocity += weight * (velocity - self._travel_velocity)
        if abs(self._travel_velocity) >= MIN_TRAVEL_SPEED_MPS:
            self.travel_direction = normalize_vector(self._travel_velocity)

    def _check_identity(self, previous: Observation, observation: Observation) -> Reason | None:
        time_s = observation.time_s - observation.time_offset_s + previous.time_offset_s
        gap_s = time_s - previous.time_s
        # Neither a revised calibration nor a revised ground height, which moves the estimate along the line
        # of sight, is a discontinuity.
        residual = observation.position - previous.predict_position(time_s)
        residual -= observation.revision - previous.revision
        ground_revision_m = observation.ground_m - previous.ground_m - previous.climb_mps * gap_s
        residual_m = min(abs(residual), abs(residual + observation.ray_slope * ground_revision_m))
        if self._was_ambiguous and gap_s > _MAX_UNAMBIGUOUS_GAP_S:
            code, text = ReasonCode.DISTRACTOR_NEAR, "distractor near the target"
        elif gap_s > MAX_REACQUISITION_GAP_S:
            code, text = ReasonCode.LONG_ABSENCE, f"target absent for over {MAX_REACQUISITION_GAP_S:g} s"
        elif residual_m > previous.compute_reacquisition_radius_m(time_s):
            code, text = ReasonCode.PREDICTION_MISMATCH, "target far from its prediction"
        else:
            return None
        return Reason(code, f"{text}: engage again to confirm")


def _create_observation(estimate: TargetEstimate, now_s: float) -> Observation | None:
    if not (estimate.has_measurement and _is_usable(estimate)):
        return None
    covariance, calibration = estimate.covariance, estimate.calibration
    ground_m, bound_m = float(estimate.position_enu[2]), estimate.highest_ground_m
    ray_enu = estimate.position_enu - estimate.camera_pose.position
    stamp_age_s, age_s = (
        clamp(now_s - estimate.stamp_s - offset_s, 0.0, _MAX_LATENCY_S)
        for offset_s in (0.0, calibration.time_offset_s)
    )
    return Observation(
        now_s - age_s,
        to_planar(estimate.position_enu),
        to_planar(estimate.velocity_enu),
        ground_m,
        float(estimate.velocity_enu[2]),
        compute_major_sigma(covariance[:2, :2] - calibration.unobserved_covariance),
        compute_major_sigma(covariance[3:, 3:]),
        bound_m if math.isfinite(bound_m) else ground_m + 2 * math.sqrt(max(covariance[2, 2], 0.0)),
        to_planar(ray_enu) / max(-float(ray_enu[2]), 1.0),
        calibration.range_increase_m,
        calibration.revision,
        stamp_age_s - age_s,
    )


def _is_usable(estimate: TargetEstimate) -> bool:
    if estimate.problem or not estimate.valid:
        return False
    total = estimate.position_enu.sum() + estimate.velocity_enu.sum() + estimate.covariance.sum()
    total += estimate.stamp_s + estimate.person_height_m + estimate.box_size_px
    return math.isfinite(total) and estimate.camera_pose.is_finite() and estimate.vehicle_pose is not None


class LastKnownPosition(NamedTuple):
    """An estimate that fused a box, with its geodetic position."""

    # The time of receipt.
    received_s: float
    estimate: TargetEstimate
    # None while the vehicle has no global position.
    fix: TargetFix | None

    @property
    def radius_m(self) -> float:
        """The radius of the 95% confidence circle, which includes the GPS error if there is a fix."""
        return self.fix.radius_m if self.fix else SIGMAS_95 * compute_major_sigma(self.estimate.covariance)


class LastKnownPositionCache:
    """Keeps the target's last known position, for a search after a loss, whether engaged or not.

    A fix and its estimate may arrive in either order. Clearing the selection keeps the position.
    """

    def __init__(self) -> None:
        self.latest_record: LastKnownPosition | None = None
        self._georeferenced: LastKnownPosition | None = None
        self._fix: TargetFix | None = None
        self._track_state = TrackState.IDLE
        self._remaining_text_count = 0
        self._text_sent_s = -math.inf

    @property
    def best_record(self) -> LastKnownPosition | None:
        """The last record that has a fix, or the last record of all if that is at least 1 s newer."""
        georeferenced, record = self._georeferenced, self.latest_record
        is_current = georeferenced and record and abs(record.received_s - georeferenced.received_s) < 1.0
        return georeferenced if is_current else record

    def handle_message(self, message: TargetEstimate | TargetFix, now_s: float) -> None:
        if isinstance(message, TargetFix):
            self._fix = message
        else:
            self._track_state = message.track_state
            if message.has_measurement:
                self.latest_record, self._remaining_text_count = (
                    LastKnownPosition(now_s, message, None),
                    _TEXTS_PER_LOSS,
                )
        if (
            self.latest_record
            and self._fix
            and abs(self._fix.stamp_s - self.latest_record.estimate.stamp_s) < STAMP_TOLERANCE_S
        ):
            self._georeferenced = self.latest_record._replace(fix=self._fix)

    def poll_loss_text(self, now_s: float) -> str | None:
        """Return the loss report for the ground station if one is due. It fits one status text."""
        if (
            self.latest_record is None
            or not self._remaining_text_count
            or self._track_state is TrackState.IDLE
        ):
            return None
        age_s = max(now_s - self.latest_record.received_s, 0.0)
        is_lost = self._track_state is TrackState.LOST or age_s > _LOSS_TIMEOUT_S
        if not is_lost or 0 <= now_s - self._text_sent_s < _TEXT_PERIOD_S:
            return None
        self._remaining_text_count, self._text_sent_s = self._remaining_text_count - 1, now_s
        record = self.best_record
        if record is None or record.fix is None:
            return "target lost; no GPS position known"
        coordinates = f"{record.fix.latitude_deg:.5f},{record.fix.longitude_deg:.5f}"
        return f"seen {coordinates} +-{max(record.radius_m, 1.0):.0f}m {age_s:.0f}s ago"
