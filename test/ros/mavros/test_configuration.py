"""The controller configures MAVROS's plugins at run time, and reads only the flight battery."""

import pytest
import rclpy
import yaml
from rclpy.parameter import Parameter
from sensor_msgs.msg import BatteryState

from uav_follow.messages.reasons import ReasonCode
from uav_follow.messages.vehicle import AutopilotState
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros

pytestmark = pytest.mark.slow


@pytest.fixture
def plugins(probe):
    """Nodes with the names, parameters and defaults of MAVROS's two plugins."""
    nodes = [rclpy.create_node(name, namespace="/mavros") for name in ("time", "distance_sensor")]
    nodes[0].declare_parameter("timesync_rate", 0.0)
    nodes[1].declare_parameter("config", "")
    for node in nodes:
        probe.node.executor.add_node(node)
    yield nodes
    for node in nodes:
        probe.node.executor.remove_node(node)
        node.destroy_node()


def test_only_unset_plugin_parameters_are_set_including_after_a_restart(probe, plugins):
    time_plugin, distance_plugin = plugins
    probe.start_nodes("follow", "follow_controller", rangefinder_id=2)
    probe.wait_until(lambda: time_plugin.get_parameter("timesync_rate").value == 10)
    time_plugin.set_parameters([Parameter("timesync_rate", value=5.0)])
    for _ in range(3):
        distance_plugin.set_parameters([Parameter("config", value="")])
        probe.wait_until(lambda: distance_plugin.get_parameter("config").value)
    sensor = yaml.safe_load(distance_plugin.get_parameter("config").value)["rangefinder_pub"]
    assert (sensor["id"], sensor["orientation"]) == (2, "PITCH_270")
    assert time_plugin.get_parameter("timesync_rate").value == 5


def test_low_secondary_battery_is_ignored(probe):
    probe.start_nodes("follow", "follow_controller")
    statuses = probe.collect_messages(topics.STATUS)
    states, batteries = (
        probe.get_publisher(topic.with_prefix("/mavros")) for topic in (mavros.STATE, mavros.BATTERY)
    )

    def publish_telemetry():
        states.publish(mavros.STATE.to_ros(AutopilotState(True, True, "GUIDED"), ""))
        batteries.publish(BatteryState(percentage=float("nan"), location="id0"))
        batteries.publish(BatteryState(percentage=0.05, location="id1"))

    def has_linked_status():
        return statuses and statuses[-1].reason_code is not ReasonCode.LINK_LOST

    probe.wait_until(has_linked_status, on_poll=publish_telemetry)
    expected_count = len(statuses) + 3
    probe.wait_until(
        lambda: len(statuses) > expected_count and has_linked_status(), on_poll=publish_telemetry
    )
    assert ReasonCode.BATTERY_UNKNOWN in statuses[-1].reason_codes
