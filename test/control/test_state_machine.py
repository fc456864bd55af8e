"""The state machine's transitions, for every state and every reason code."""

import random
import re
from pathlib import Path

import pytest

from uav_follow.control.state_machine import GRADES, Grade, State, StateMachine
from uav_follow.messages.reasons import Reason, ReasonCode

RELEASED, STANDBY, FOLLOWING, HOLDING, BRAKING = State
# The next state of a moving, armed vehicle, by the event's grade and then by the state in the order above.
TRANSITIONS = {
    Grade.WARN: (RELEASED, STANDBY, FOLLOWING, FOLLOWING, BRAKING),
    Grade.REJECT: (RELEASED, STANDBY, FOLLOWING, FOLLOWING, BRAKING),
    Grade.HOLD: (RELEASED, STANDBY, HOLDING, HOLDING, BRAKING),
    Grade.CONFIRM: (RELEASED, STANDBY, HOLDING, HOLDING, BRAKING),
    Grade.BRAKE: (RELEASED, STANDBY, BRAKING, BRAKING, BRAKING),
    Grade.DISENGAGE: (RELEASED, STANDBY, STANDBY, STANDBY, STANDBY),
    Grade.RELEASE: (RELEASED, RELEASED, RELEASED, RELEASED, RELEASED),
}


def create_machine(state):
    machine = StateMachine()
    machine.state = state
    return machine


def apply_events(machine, *codes, is_at_rest=False, is_disarmed=False):
    machine.update_state([Reason(code, "") for code in codes], is_at_rest=is_at_rest, is_disarmed=is_disarmed)
    return machine.state


@pytest.mark.parametrize("code", ReasonCode)
def test_each_event_causes_the_transition_of_its_grade(code):
    assert tuple(apply_events(create_machine(state), code) for state in State) == TRANSITIONS[GRADES[code]]
    is_accepted = GRADES[code] is Grade.WARN or code is ReasonCode.GIMBAL_TAKEN
    assert (StateMachine().engage([Reason(code, "")]) is None) == is_accepted
    assert (StateMachine().prepare([Reason(code, "")]) is None) == (GRADES[code] is not Grade.RELEASE)


def test_no_sequence_of_events_engages_or_restarts_the_stream_in_flight():
    generator = random.Random(0)
    released, standby = create_machine(RELEASED), create_machine(STANDBY)
    for _ in range(2000):
        codes, is_at_rest = (
            generator.sample(list(ReasonCode), generator.randrange(4)),
            generator.random() < 0.5,
        )
        assert apply_events(released, *codes, is_at_rest=is_at_rest) is RELEASED
        assert apply_events(standby, *codes, is_disarmed=generator.random() < 0.5) in (RELEASED, STANDBY)


def test_the_most_severe_event_wins_in_any_order():
    codes = [ReasonCode.TARGET_LOST, ReasonCode.FAILSAFE, ReasonCode.OPERATOR_STOP]
    for ordered in (codes, codes[::-1]):
        machine = create_machine(FOLLOWING)
        assert (apply_events(machine, *ordered), machine.end_reason.code) == (RELEASED, ReasonCode.FAILSAFE)


def test_a_disarmed_vehicle_gets_the_stream_without_a_request():
    assert apply_events(StateMachine(), ReasonCode.DISARMED, is_disarmed=True) is STANDBY


def test_braking_lasts_until_the_vehicle_is_at_rest_and_a_confirmation_outlasts_it():
    machine = create_machine(FOLLOWING)
    apply_events(machine, ReasonCode.POSE_STALE, ReasonCode.DISTRACTOR_NEAR)
    assert [apply_events(machine, is_at_rest=is_at_rest) for is_at_rest in (False, True)] == [
        BRAKING,
        HOLDING,
    ]
    assert machine.engage([]) is None
    assert apply_events(machine) is FOLLOWING


def test_the_state_reference_lists_each_code_under_its_grade():
    page = (Path(__file__).parents[2] / "docs/reference/states.md").read_text()
    rows = re.findall(
        r"^\| (Warn|Reject|Hold|Confirm|Brake|Disengage|Release)\b.*\| (`.*) \|$", page, re.MULTILINE
    )
    listed = {code: Grade[grade.upper()] for grade, cell in rows for code in re.findall(r"`(\w+)`", cell)}
    assert listed == {code.value: grade for code, grade in GRADES.items()}
