"""A goal's progress, against the real controller in the closed loop."""

from dataclasses import replace

import pytest
from support.flights import RecordedFlight

from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.picture import Detection, PersonTracks
from uav_follow.messages.reasons import ReasonCode
from uav_follow.mission import Engagement, ErrorCode, Goal, GoalRunner, Selection

pytestmark = pytest.mark.slow


class MissionFlight(RecordedFlight):
    """Serves one goal as the action server does, for the true target unless another is given."""

    def __init__(self, target="box", goal_values=None, **values):
        super().__init__("stand", auto_start=False, fps=5, **values)
        self.run(1.0)
        self.box = self.simulator.samples[-1].view.box
        self.has_client, self.engagement_count = True, 0
        goal = Goal(Selection(self.box, 0.0) if target == "box" else target, **goal_values or {})
        self.runner = GoalRunner(goal, self.status, self.now_s)
        self.observers.append(lambda message: self.runner.handle_message(message, self.now_s))

    def serve(self, duration_s):
        for _ in range(round(duration_s * 10)):
            if self.has_client:
                self.runner.handle_heartbeat(self.now_s)
            request = self.runner.handle_timer(self.now_s)
            if self.runner.result:
                break
            if isinstance(request, Selection):
                self.runner.handle_selection_reply(
                    self.tracker.select_box(request.box, request.stamp_s or None)
                )
            elif isinstance(request, Engagement):
                self.engagement_count += self.engage().success
            self.run(self.simulator.time_s + 0.099)
        return self.runner.result


def test_goal_selects_engages_and_succeeds_after_its_duration():
    flight = MissionFlight(goal_values={"duration_s": 1.0})
    assert flight.runner.state == "selecting"
    flight.serve(0.8)
    assert flight.runner.state == "waiting"
    assert flight.serve(3).code is ErrorCode.NONE
    assert flight.runner.followed_s == pytest.approx(1.0, abs=0.11)
    sample, position = flight.simulator.samples[-1], flight.runner.last_position
    assert position.estimate.position_enu - sample.origin_enu == pytest.approx(sample.target_enu, abs=2)
    assert position.fix


def test_track_id_selects_its_box_or_fails():
    flight = MissionFlight(7, {"start_timeout_s": 2.5})
    tracks = PersonTracks(flight.simulator.samples[-2].stamp_s, (Detection(flight.box, 0.9, 7),))
    flight.publish([tracks])
    assert flight.serve(3) is None
    assert flight.status.engaged
    flight = MissionFlight(8, {"start_timeout_s": 0.5})
    flight.publish([tracks])
    assert flight.serve(1).code is ErrorCode.SELECTION_FAILED


def test_rejected_selection_fails():
    runner = MissionFlight().runner
    runner.handle_selection_reply(Reply(False, "outside the image"))
    assert runner.result[:2] == (ErrorCode.SELECTION_FAILED, "outside the image")


def test_start_timeout_has_the_controllers_reason():
    result = MissionFlight(goal_values={"start_timeout_s": 2.6}, floor_m=20).serve(3)
    assert (result.code, result.reason_code) == (ErrorCode.START_TIMEOUT, ReasonCode.BELOW_FLOOR)


def test_goal_never_engages_on_a_selection_that_replaced_its_own():
    flight = MissionFlight()
    flight.serve(0.6)
    flight.tracker.select_box(flight.box, None)
    assert flight.serve(3).reason_code is ReasonCode.SELECTION_CHANGED
    assert flight.engagement_count == 0


def test_stick_movement_ends_the_goal_for_good():
    flight = MissionFlight(fault="stick", fault_at_s=3.5, fault_for_s=0.5, autopilot="ardupilot")
    result = flight.serve(5)
    assert (result.code, result.reason_code) == (ErrorCode.DISENGAGED, ReasonCode.STICK_MOVED)
    flight.run(6)
    assert flight.status.ready
    assert flight.runner.handle_timer(flight.now_s) is None


def test_goal_never_confirms_and_times_out():
    flight = MissionFlight(goal_values={"hold_timeout_s": 2.0})
    flight.serve(2.5)
    flight.map_inputs(TargetEstimate, lambda old: replace(old, position_enu=old.position_enu + 9))
    result = flight.serve(4)
    assert (result.code, result.reason_code) == (ErrorCode.HOLD_TIMEOUT, ReasonCode.PREDICTION_MISMATCH)
    assert flight.status.ready
    assert flight.engagement_count == 1


def test_goal_ends_three_seconds_after_its_clients_last_heartbeat():
    flight = MissionFlight()
    flight.serve(0.1)
    flight.has_client = False
    assert flight.serve(2.8) is None
    assert flight.serve(0.4).code is ErrorCode.CLIENT_LOST
