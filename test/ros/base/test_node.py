"""The startup check of a stage's routes."""

import logging
from types import SimpleNamespace

import pytest

from uav_follow.messages.diagnostics import Diagnostic
from uav_follow.messages.picture import TargetBox
from uav_follow.ros.base.node import StageNode
from uav_follow.ros.conversions import topics

STAGE = SimpleNamespace(INPUTS=(), OUTPUTS=(TargetBox, Diagnostic), timer_period_s=1.0)


@pytest.fixture
def node(ros, monkeypatch):
    # The node's log handler must not outlive it.
    monkeypatch.setattr(logging.getLogger("uav_follow"), "handlers", [])
    node = StageNode("people")
    yield node
    node.destroy_node()
    logging.getLogger("uav_follow").setLevel(logging.NOTSET)


def test_output_without_a_route_fails_at_startup(node):
    with pytest.raises(TypeError, match="TargetBox"):
        node.attach_stage(STAGE, ())


def test_routed_output_is_accepted(node):
    node.advertise_topic(topics.BOX)
    node.attach_stage(STAGE, ())


def test_discarded_output_is_accepted(node):
    node.attach_stage(STAGE, (), discarded=[TargetBox])
