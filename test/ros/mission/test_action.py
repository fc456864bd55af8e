"""The FollowPerson action, its client and the example mission, on one simulated graph."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from support.ros_graph import SMALL_SIM, Probe

from uav_follow.action import FollowPerson
from uav_follow.errors import MessageError
from uav_follow.messages import topic_names
from uav_follow.messages.picture import Detection, PersonTracks
from uav_follow.messages.reasons import ReasonCode
from uav_follow.mission import ErrorCode
from uav_follow.ros.conversions import topics
from uav_follow.ros.conversions.detection_topics import TRACKS
from uav_follow.ros.mission.client import MissionClient, MissionError
from uav_follow.ros.mission.conversions import to_goal
from uav_follow.sim.vehicle.mavros import HOME_GEODETIC

EXAMPLE = Path(__file__).parents[3] / "examples/film_mission.py"
# The standing target in the simulator's first frame.
POINT = (320, 172)


def test_error_codes_match_the_action():
    assert [getattr(FollowPerson.Result, code.name) for code in ErrorCode] == list(ErrorCode)


@pytest.mark.parametrize(
    "fields",
    [
        {"x": 5.0},
        {"target": 3},
        {"target": 4},
        {"target": 1, "width": math.nan},
        {"duration_s": -1.0},
        {"hold_timeout_s": math.nan},
        {"shot": "orbit", "angle_deg": 90.0},
    ],
)
def test_invalid_goal_is_rejected(fields):
    with pytest.raises(MessageError):
        to_goal(FollowPerson.Goal(**fields))


@pytest.fixture(scope="module")
def graph(ros, tmp_path_factory):
    probe = Probe(tmp_path_factory.mktemp("graph"))
    try:
        probe.statuses, probe.plans, probe.boxes = map(
            probe.collect_messages, (topics.STATUS, topics.PLAN, topics.BOX)
        )
        values = SMALL_SIM | {"fps": 5, "scenario": "stand", "auto_start": False}
        probe.start_nodes("sim", "sim", "tracker", "geolocator", "follow_controller", **values)
        probe.wait_until(lambda: probe.boxes)
        yield probe
    finally:
        probe.close()


@pytest.fixture(scope="module")
def drone(graph):
    with MissionClient() as client:
        yield client


def start_following(drone, *arguments, **options):
    goal = drone.follow(*arguments, **options)
    next(feedback for feedback in goal if feedback.followed_s)
    return goal


def wait_for_disengagement(graph, code):
    graph.statuses.clear()
    graph.wait_until(lambda: graph.statuses and graph.statuses[-1].reason_code is code, code)
    assert not graph.statuses[-1].engaged


@pytest.mark.slow
class TestGraph:
    def test_goal_follows_for_its_duration_and_restores_the_shot(self, graph, drone):
        goal = drone.follow("aim", point=POINT, duration_s=0.5)
        states = [feedback.state for feedback in goal]
        assert "waiting" in states
        assert states[-1] in ("hovering", "moving")
        result = goal.wait()
        assert result.followed_s >= 0.5
        assert result.last_position.latitude_deg == pytest.approx(HOME_GEODETIC[0], abs=1e-4)
        assert result.last_position.header.frame_id == "map"
        wait_for_disengagement(graph, ReasonCode.GOAL_ENDED)
        graph.wait_until(lambda: graph.plans[-1].policy == "gated")

    def test_only_a_valid_goal_preempts_and_following_continues(self, graph, drone):
        first = start_following(drone, "aim", point=POINT)
        with MissionClient() as other:
            with pytest.raises(MissionError, match="policy") as failure:
                other.follow("dive").wait()
            assert failure.value.result.error_code == ErrorCode.INVALID_GOAL
            assert next(iter(first)).followed_s
            second = other.follow("always")
            assert next(iter(second)).state in ("hovering", "moving")
            with pytest.raises(MissionError) as failure:
                first.wait()
            assert failure.value.result.error_code == ErrorCode.PREEMPTED
            assert second.cancel().error_code == ErrorCode.NONE
        wait_for_disengagement(graph, ReasonCode.GOAL_ENDED)

    def test_operators_stop_ends_a_waiting_goal_and_blocks_the_scripts_next_one(self, graph, drone):
        next(iter(drone.follow(track_id=99, start_timeout_s=60)))
        graph.call_service(topic_names.DISENGAGE_SERVICE)
        with pytest.raises(MissionError) as failure:
            drone.follow("orbit").wait()
        result = failure.value.result
        assert (result.error_code, result.reason_code) == (ErrorCode.DISENGAGED, "operator_stop")

    def test_box_outside_the_image_fails(self, drone):
        with pytest.raises(MissionError) as failure:
            drone.follow(box=(900, 10, 20, 40)).wait()
        assert failure.value.result.error_code == ErrorCode.SELECTION_FAILED

    def test_following_ends_when_the_script_stalls(self, graph, drone):
        goal = start_following(drone, point=POINT)
        graph.wait_until(lambda: graph.statuses[-1].engaged)
        wait_for_disengagement(graph, ReasonCode.GOAL_ENDED)
        assert goal.cancel().error_code == ErrorCode.CLIENT_LOST

    def test_plain_client_follows_a_track_until_it_leaves_the_graph(self, graph, drone):
        start_following(drone, point=POINT).cancel()
        client = ActionClient(graph.node, FollowPerson, topic_names.FOLLOW_ACTION)
        graph.wait_until(client.server_is_ready)
        feedback = []
        goal = FollowPerson.Goal(target=FollowPerson.Goal.TARGET_TRACK, track_id=7)
        responses = []
        publisher = graph.node.create_publisher(TRACKS.ros_type, TRACKS.name, TRACKS.publisher_qos)

        def request_track():
            # The server may abort a goal before it has discovered the new client or publisher.
            if not responses or (
                responses[-1].done() and responses[-1].result().status == GoalStatus.STATUS_ABORTED
            ):
                responses.append(client.send_goal_async(goal, lambda each: feedback.append(each.feedback)))
            if (box := graph.boxes[-1]).box:
                publisher.publish(TRACKS.to_ros(PersonTracks(box.stamp_s, (Detection(box.box, 0.9, 7),)), ""))

        graph.wait_until(lambda: feedback and feedback[-1].followed_s, on_poll=request_track)
        assert responses[-1].result().status == GoalStatus.STATUS_EXECUTING
        client.destroy()
        # The goal handle keeps the client's subscription alive.
        responses.clear()
        client = None
        wait_for_disengagement(graph, ReasonCode.GOAL_ENDED)

    def test_example_mission(self, graph):
        command = [sys.executable, EXAMPLE, "--point", *map(str, POINT), "--seconds", "0.5"]
        output = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        assert [line.split()[0] for line in output.splitlines()] == ["angle:", "angle:", "orbit:", "last"]
        assert "47.397" in output
