"""The controller stage: estimates and telemetry in, setpoints and status out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import ClassVar, get_args

from uav_follow.control.autopilot_monitor import AutopilotMonitor
from uav_follow.control.footprint import Footprint, compute_footprint
from uav_follow.control.gimbal_steering import GimbalInput, GimbalOutput, GimbalSteering
from uav_follow.control.kinematics import AT_REST, REST_SPEED_MPS, KinematicState
from uav_follow.control.parameters import LIVE_PARAMETERS, ControllerParameters
from uav_follow.control.plan import create_plan
from uav_follow.control.safety_limiter import create_setpoint
from uav_follow.control.setpoint_manager import SetpointManager
from uav_follow.control.state_machine import (
    DRY_RUN_IGNORED_CODES,
    GRADES,
    Grade,
    State,
    StateMachine,
    find_rejection,
)
from uav_follow.control.status_reporter import StatusReport, StatusReporter
from uav_follow.control.target_monitor import LastKnownPositionCache, TargetMonitor
from uav_follow.control.terrain_clearance import TerrainClearance
from uav_follow.control.trajectory import TrajectoryGenerator
from uav_follow.control.vehicle_monitor import Telemetry, TelemetryMessage, VehicleMonitor
from uav_follow.errors import ParameterError
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages.diagnostics import DiagnosticLevel, Reply
from uav_follow.messages.estimate import TargetEstimate, TargetFix
from uav_follow.messages.follow import (
    ConsoleHeartbeat,
    FollowPlan,
    FollowState,
    FollowStatus,
    GraphState,
    SelectionNotice,
)
from uav_follow.messages.gimbal import GimbalManagerInformation, GimbalManagerStatus
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.messages.vehicle import (
    AutopilotParameter,
    AutopilotState,
    GroundRange,
    HeartbeatRequest,
    Home,
    ParameterRequest,
    RcChannels,
    Setpoint,
    StreamRequest,
    StreamResponse,
    VehiclePose,
)
from uav_follow.pose_monitor import EstimatorReset
from uav_follow.stage import ClockMonitor

ControllerInput = (
    CameraModel
    | TargetEstimate
    | TargetFix
    | SelectionNotice
    | ConsoleHeartbeat
    | GraphState
    | AutopilotParameter
    | StreamResponse
    | TelemetryMessage
    | GimbalInput
)
ControllerOutput = (
    Setpoint | StatusReport | HeartbeatRequest | StreamRequest | ParameterRequest | GimbalOutput
)

CONSOLE_TIMEOUT_S = 3.0
OPERATOR_STOP = Reason(ReasonCode.OPERATOR_STOP, "stopped by the operator")
# Frames from before an estimator reset keep arriving for about this long.
_RESET_SETTLING_S = 0.7
# Above this speed a gradual stop after a camera failure would exceed max_coast_m.
_MAX_GRADUAL_STOP_MPS = 2.0
# A vehicle this far from its reference is ignoring the setpoints.
_MAX_TRACKING_ERROR_M = 5.0


class FollowController:
    """The stage that combines the monitors, the state machine and the trajectory generator."""

    INPUTS: ClassVar[tuple[type, ...]] = get_args(ControllerInput)
    OUTPUTS: ClassVar[tuple[type, ...]] = get_args(ControllerOutput)
    timer_period_s = 0.05

    def __init__(self, parameters: ControllerParameters) -> None:
        # Every step reads these again, apart from the elevation model and the gimbal's.
        self.parameters = parameters
        self._machine = StateMachine()
        self._telemetry = Telemetry()
        self._autopilot_monitor = AutopilotMonitor(is_steering_gimbal=parameters.is_steering_gimbal)
        self._vehicle_monitor = VehicleMonitor(self._telemetry, self._autopilot_monitor)
        self._target_monitor = TargetMonitor()
        self._terrain = TerrainClearance(parameters.elevation_model)
        self._trajectory = TrajectoryGenerator(self._target_monitor, self._terrain, self._autopilot_monitor)
        self._setpoints = SetpointManager(self._autopilot_monitor)
        self._gimbal = GimbalSteering(self._target_monitor, self._autopilot_monitor, parameters)
        self._reporter = StatusReporter()
        self._clock = ClockMonitor()
        self._initial_min_distance_m = parameters.min_distance_m
        self._last_known_position = LastKnownPositionCache()
        self._graph_state = GraphState()
        self._camera: CameraModel | None = None
        # The footprint of the last view of the target, and the one that guidance uses.
        self._view_footprint: Footprint | None = None
        self._footprint: Footprint | None = None
        # The result of the pose check in the last `_update_state`.
        self._pose_fault: Reason | None = None
        # The last console heartbeat, or None unless a console engaged.
        self._console_heartbeat_s: float | None = None
        self._now_s = self._last_step_s = self._reset_settled_s = -math.inf

    def handle_message(self, message: ControllerInput, now_s: float) -> list[ControllerOutput]:
        self._advance_clock(now_s)
        match message:
            case TargetEstimate():
                self._handle_estimate(message)
                return self._run_step()
            case CameraModel():
                self._camera = message
            case TargetFix():
                self._last_known_position.handle_message(message, now_s)
            case SelectionNotice():
                self._raise_event(self._target_monitor.handle_selection(message, now_s))
            case GraphState():
                self._graph_state = message
            case ConsoleHeartbeat():
                if self._console_heartbeat_s is not None and not self._has_console_timed_out():
                    self._console_heartbeat_s = now_s
            case AutopilotParameter() | StreamResponse():
                self._autopilot_monitor.handle_message(message)
            case GimbalManagerStatus() | GimbalManagerInformation():
                self._autopilot_monitor.handle_message(message)
                self._gimbal.handle_message(message, now_s)
            case _:
                self._handle_telemetry(message)
        return []

    def handle_timer(self, now_s: float) -> list[ControllerOutput]:
        self._advance_clock(now_s)
        if text := self._last_known_position.poll_loss_text(now_s):
            self._reporter.queue_text(DiagnosticLevel.WARN, text)
        outputs = self._run_step()
        vehicle = None if self._pose_fault else self._telemetry.predict_vehicle(now_s)
        outputs += self._gimbal.create_outputs(vehicle, now_s, is_engaged=self._machine.is_engaged)
        if self._telemetry.get_connected_state(now_s) is None:
            self._autopilot_monitor.reset_connection()
            return outputs
        autopilot = self._autopilot_monitor
        if self._machine.state is not State.RELEASED and not self._vehicle_monitor.is_disarmed(now_s):
            outputs += autopilot.create_heartbeat_requests(now_s)
        return [
            *outputs,
            *autopilot.create_stream_requests(now_s),
            *autopilot.create_parameter_requests(now_s),
        ]

    def prepare(self, now_s: float) -> Reply:
        """Start the setpoint stream without which PX4 rejects OFFBOARD."""
        self._advance_clock(now_s)
        events = self._update_state()
        if rejection := self._pose_fault or self._machine.prepare(events):
            return self._reject_request(rejection)
        self._reporter.skip_debounce()
        return Reply(True, "prepared")

    def engage(self, now_s: float) -> Reply:
        """Start following, or confirm the target's identity."""
        self._advance_clock(now_s)
        events, machine = self._update_state(), self._machine
        was_engaged = machine.is_engaged
        if was_engaged and not machine.confirmation_reason:
            return Reply(True, "already engaged")
        if rejection := machine.engage(events):
            if rejection.code is ReasonCode.STREAM_OFF and self.prepare(now_s).success:
                rejection = self._vehicle_monitor.find_wrong_mode(now_s) or rejection
            return self._reject_request(rejection)
        self._gimbal.acquire()
        if was_engaged:
            return Reply(True, "confirmed")
        vehicle = self._telemetry.predict_vehicle(now_s)
        assert vehicle
        self._vehicle_monitor.record_rc_baseline()
        self._terrain.record_nominal_height(self._setpoints.start_from_vehicle(vehicle, now_s))
        retreat_distance_m = self._trajectory.limiter.get_retreat_distance_m(vehicle.position)
        self._trajectory = TrajectoryGenerator(
            self._target_monitor, self._terrain, self._autopilot_monitor, retreat_distance_m
        )
        self._last_step_s = now_s
        self._reporter.queue_text(DiagnosticLevel.OK, "engaged")
        return Reply(True, "engaged")

    def engage_with_heartbeat(self, now_s: float) -> Reply:
        """Engage, and disengage when the console's heartbeat stops for `CONSOLE_TIMEOUT_S`."""
        reply = self.engage(now_s)
        if reply.success:
            self._console_heartbeat_s = now_s
        return reply

    def disengage(self, now_s: float, reason: Reason = OPERATOR_STOP) -> Reply:
        """Stop following. This is never rejected; the next step sends zero velocity."""
        self._advance_clock(now_s)
        self._raise_event(reason)
        return Reply(True, "disengaged")

    def shut_down(self, now_s: float) -> Reply:
        """Release the vehicle. The next step sends a last zero velocity."""
        self._advance_clock(now_s)
        self._raise_event(Reason(ReasonCode.SHUTDOWN, "controller shutting down"))
        self._gimbal.release()
        return Reply(True, "disengaged")

    def update_parameters(self, values: Mapping[str, object]) -> Reply:
        """Apply all of `values` or none. Only `LIVE_PARAMETERS` may change, and no limit may be relaxed."""
        for name in values.keys() - set(LIVE_PARAMETERS):
            return Reply(False, f"'{name}' cannot change in flight; only {', '.join(LIVE_PARAMETERS)} can")
        try:
            parameters = ControllerParameters.from_values({**asdict(self.parameters), **values})
        except ParameterError as error:
            return Reply(False, str(error))
        if parameters.min_distance_m < (initial_m := self._initial_min_distance_m):
            return Reply(False, f"min_distance_m must be at least its initial value, {initial_m:g} m")
        is_oblique = self._footprint is None or self._footprint.is_oblique
        if (
            "follow_range_m" in values
            and is_oblique
            and 0 < parameters.follow_range_m < parameters.min_distance_m
        ):
            return Reply(
                False, f"follow_range_m must be 0 or at least min_distance_m={parameters.min_distance_m:g}"
            )
        self.parameters = parameters
        return Reply(True, "changed")

    @property
    def plan(self) -> FollowPlan:
        """The parameters in force and the commanded rates."""
        return create_plan(
            self.parameters,
            self._setpoints.reference.rates if self._setpoints.reference else AT_REST,
            self._footprint,
            self._target_monitor.travel_direction,
            self._gimbal.state,
            initial_min_distance_m=self._initial_min_distance_m,
            is_leased=self._console_heartbeat_s is not None,
        )

    def _run_step(self) -> list[ControllerOutput]:
        """Run one control step. Every setpoint comes from here, in this order."""
        now_s, parameters, machine, setpoints = self._now_s, self.parameters, self._machine, self._setpoints
        self._footprint = self._view_footprint and self._gimbal.adapt_footprint(self._view_footprint, now_s)
        events = self._update_state()
        step_s, self._last_step_s = now_s - self._last_step_s, now_s
        vehicle = None if self._pose_fault else self._telemetry.predict_vehicle(now_s)
        is_external_mode = self._vehicle_monitor.is_in_external_mode or parameters.dry_run
        # A dry run has no stream to keep up.
        state = State.RELEASED if parameters.dry_run and not machine.is_engaged else machine.state
        setpoints.update_hold_point(state, vehicle, is_external_mode)
        if state in (State.FOLLOWING, State.HOLDING) and vehicle:
            setpoints.set_reference(self._advance_reference(vehicle, step_s), now_s)
        command = setpoints.select_command(state, now_s, is_external_mode)
        setpoint = command and create_setpoint(
            command.reference, now_s, parameters, has_position=command.has_position
        )
        reports = self._report_status(events)
        return [setpoint, *reports] if setpoint else [*reports]

    def _advance_reference(self, vehicle: KinematicState, step_s: float) -> KinematicState:
        reference, trajectory = self._setpoints.reference, self._trajectory
        assert reference and self._footprint
        if self.parameters.dry_run:
            # The pilot flies the vehicle, so each step is shown from where it is.
            yaw_rad = reference.yaw_rad if trajectory.guidance.is_yawing else vehicle.yaw_rad
            reference = KinematicState(
                vehicle.position, max(reference.z_m, vehicle.z_m), yaw_rad, reference.rates
            )
            vehicle = vehicle._replace(rates=reference.rates)
        return trajectory.advance_reference(
            reference,
            vehicle,
            self._footprint,
            self._machine.hold_reason,
            self._now_s,
            step_s,
            self.parameters,
        )

    def _raise_event(self, event: Reason | None) -> None:
        if event:
            self._update_state(event)

    def _update_state(self, *momentary_events: Reason) -> list[Reason]:
        """Give the state machine every active event, act on its transition, and return those events."""
        machine, vehicle, is_dry_run = self._machine, self._telemetry.vehicle, self.parameters.dry_run
        self._pose_fault = self._vehicle_monitor.find_pose_fault(self._now_s, self.parameters)
        events = [
            event
            for event in (*momentary_events, *self._find_events())
            if event and not (is_dry_run and event.code in DRY_RUN_IGNORED_CODES)
        ]
        old_state, was_engaged = machine.state, machine.is_engaged
        machine.update_state(
            events,
            is_at_rest=is_dry_run or (vehicle is not None and abs(vehicle.rates.velocity) < REST_SPEED_MPS),
            is_disarmed=self._vehicle_monitor.is_disarmed(self._now_s),
        )
        if was_engaged and machine.end_reason:
            self._console_heartbeat_s = None
            self._reporter.queue_text(DiagnosticLevel.WARN, f"off: {machine.end_reason.text}")
        if was_engaged and (not machine.is_engaged or machine.state is State.BRAKING is not old_state):
            self._setpoints.request_stop(self._now_s)
        return events

    def _find_events(self) -> Iterator[Reason | None]:
        """Yield the result of every safety check, causes before their consequences."""
        now_s, parameters, machine = self._now_s, self.parameters, self._machine
        if self._graph_state.conflict is not None:
            yield Reason(ReasonCode.CONFLICTING_PUBLISHER, self._graph_state.conflict)
        has_stalled = now_s - self._last_step_s > self._autopilot_monitor.max_gap_s
        if (has_stalled and machine.is_engaged) or self._setpoints.is_stream_interrupted(now_s):
            yield Reason(ReasonCode.STREAM_INTERRUPTED, "setpoint stream interrupted")
        yield from self._vehicle_monitor.find_events(
            now_s, parameters, self._pose_fault, is_engaged=machine.is_engaged
        )
        if wrong_mode := self._vehicle_monitor.find_wrong_mode(now_s):
            if machine.state is State.RELEASED and self._setpoints.needs_stream:
                yield Reason(ReasonCode.STREAM_OFF, "setpoint stream off: call follow/prepare")
            yield wrong_mode
        if now_s < self._reset_settled_s:
            yield Reason(ReasonCode.ESTIMATOR_RESET, "position estimator reset")
        yield from self._target_monitor.find_events(now_s, parameters)
        if self._camera is None:
            yield Reason(ReasonCode.NO_CALIBRATION, "no calibration on camera/camera_info")
        yield self._gimbal.find_event(now_s)
        if parameters.is_circling and self._footprint and not self._footprint.is_yaw_effective:
            text = f"{parameters.policy} needs an oblique camera that yaws: flying gated"
            yield Reason(ReasonCode.SHOT_UNAVAILABLE, text)
        if machine.is_engaged:
            yield from self._find_engaged_events()
        if self._telemetry.vehicle and (not machine.is_engaged or machine.confirmation_reason):
            yield self._terrain.find_event(self._telemetry.vehicle, now_s, parameters)

    def _find_engaged_events(self) -> Iterator[Reason]:
        now_s, parameters = self._now_s, self.parameters
        reference, vehicle = self._setpoints.reference, self._telemetry.vehicle
        assert reference and vehicle
        if self._has_console_timed_out():
            yield Reason(ReasonCode.CONSOLE_TIMEOUT, f"no console heartbeat for {CONSOLE_TIMEOUT_S:g} s")
        if now_s - self._last_step_s > parameters.input_timeout_s:
            yield Reason(ReasonCode.CONTROLLER_LATE, "control step exceeded input_timeout_s")
        is_fast = abs(reference.rates.velocity) > _MAX_GRADUAL_STOP_MPS
        if is_fast and self._target_monitor.has_camera_failed(now_s, parameters):
            yield Reason(ReasonCode.BLIND_AT_SPEED, "braking: target lost at speed")
        error = reference.position - vehicle.position + self._trajectory.limiter.tracking_error
        is_braking = self._machine.state is State.BRAKING
        if not is_braking and math.hypot(abs(error), reference.z_m - vehicle.z_m) > _MAX_TRACKING_ERROR_M:
            yield Reason(
                ReasonCode.SETPOINTS_IGNORED, f"setpoint tracking error exceeds {_MAX_TRACKING_ERROR_M:g} m"
            )
        if problem := self._autopilot_monitor.failsafe_problem:
            text = f"speed capped at {parameters.unverified_speed_mps:g} m/s: {problem}"
            yield Reason(ReasonCode.SPEED_CAPPED, text)

    def _has_console_timed_out(self) -> bool:
        heartbeat_s = self._console_heartbeat_s
        return heartbeat_s is not None and self._now_s - heartbeat_s >= CONSOLE_TIMEOUT_S

    def _advance_clock(self, now_s: float) -> None:
        if self._clock.detect_backward_jump(now_s):
            # This event is raised on the old clock, which the stored times are on.
            self._raise_event(Reason(ReasonCode.CLOCK_JUMP, "clock jumped backward"))
            self._setpoints.shift_times(now_s - self._now_s)
            for component in (
                self._telemetry,
                self._vehicle_monitor.battery,
                self._target_monitor,
                self._reporter,
                self._gimbal,
            ):
                component.reset_times()
            self._autopilot_monitor.reset_connection()
            self._last_step_s = self._reset_settled_s = -math.inf
        self._now_s = now_s

    def _handle_telemetry(self, message: TelemetryMessage) -> None:
        telemetry, now_s = self._telemetry, self._now_s
        # An outage must count even if it has ended before the next step.
        if now_s - telemetry.received_s > self._autopilot_monitor.max_gap_s:
            self._update_state()
        if reset := telemetry.handle_message(message, now_s):
            self._apply_reset(reset)
        self._autopilot_monitor.handle_message(message)
        if isinstance(message, RcChannels):
            self._gimbal.handle_message(message, now_s)
        self._raise_event(self._vehicle_monitor.handle_message(message, now_s, self.parameters))
        if isinstance(message, Home) and message is telemetry.get_latest(Home):
            self._terrain.handle_home(message, is_armed=not self._vehicle_monitor.is_disarmed(now_s))
        elif isinstance(message, GroundRange) and (pose := telemetry.get_latest(VehiclePose)):
            self._terrain.rangefinder.handle_range(message, pose.pose, now_s)
        elif isinstance(message, AutopilotState | RcChannels):
            # A brief movement of a switch or a stick must also count before the next step.
            self._update_state()

    def _apply_reset(self, reset: EstimatorReset) -> None:
        for component in (self._terrain, self._target_monitor, self._trajectory.limiter, self._setpoints):
            component.apply_reset(reset)
        self._gimbal.reset_pointing()
        self._reset_settled_s = self._now_s + _RESET_SETTLING_S

    def _handle_estimate(self, estimate: TargetEstimate) -> None:
        target, now_s = self._target_monitor, self._now_s
        self._last_known_position.handle_message(estimate, now_s)
        is_new_selection = target.is_new_selection(estimate)
        if now_s < self._reset_settled_s and not is_new_selection:
            return
        self._raise_event(target.handle_estimate(estimate, now_s, self.parameters))
        self._gimbal.handle_estimate(estimate, now_s, is_new_selection=is_new_selection)
        if target.is_visible and target.observation and self._camera:
            camera = estimate.calibration.correct_camera(self._camera)
            footprint = compute_footprint(estimate, camera, self.parameters)
            self._view_footprint = footprint.smooth_max_range(self._view_footprint, target.observation_gap_s)
            self._terrain.handle_observation(target.observation, target.observation_gap_s)

    def _reject_request(self, rejection: Reason) -> Reply:
        self._reporter.report_rejection(rejection.text, self._now_s)
        return Reply(False, rejection.text)

    def _report_status(self, events: list[Reason]) -> list[ControllerOutput]:
        machine, reference = self._machine, self._setpoints.reference
        warnings = [
            event
            for event in events
            if GRADES[event.code] is Grade.WARN or event.code is ReasonCode.GIMBAL_TAKEN
        ]
        needs_confirmation = machine.confirmation_reason is not None
        rejection = find_rejection(events) if needs_confirmation or not machine.is_engaged else None
        if not (machine.is_engaged and reference):
            state = FollowState.DISENGAGED
            reasons = [machine.end_reason, rejection or Reason(ReasonCode.READY, "ready to engage")]
        elif machine.hold_reason:
            state, reasons = FollowState.HOLDING, [machine.hold_reason, rejection]
        else:
            state, activity = self._trajectory.describe_activity(reference)
            reasons = [activity]
        is_holding = state is FollowState.HOLDING
        speed_cap = next((event for event in warnings if event.code is ReasonCode.SPEED_CAPPED), None)
        announced_reason = reasons[0] if is_holding else speed_cap
        self._reporter.update_warning(announced_reason.text if announced_reason else None, self._now_s)
        level = DiagnosticLevel.WARN if is_holding or rejection or warnings else DiagnosticLevel.OK
        if not self._graph_state.has_depth:
            warnings.append(Reason(ReasonCode.DEPTH_OFF, "depth is off"))
        # Two codes may share a text, such as a mode change and the wrong mode that follows it.
        unique_reasons: dict[str, Reason] = {}
        for reason in filter(None, (*reasons, *warnings)):
            unique_reasons.setdefault(reason.text, reason)
        status = FollowStatus(
            self._now_s,
            state,
            tuple(unique_reasons.values()),
            machine.is_engaged,
            not rejection,
            needs_confirmation,
        )
        return [*self._reporter.create_reports(status, level)]
