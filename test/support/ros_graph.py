"""A probe node that starts real nodes in subprocesses and communicates with them."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from std_srvs.srv import Trigger

from support.waiting import wait_until
from uav_follow.messages import topic_names
from uav_follow.ros.bringup import supervisor
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.ros.conversions.topic import Topic

NAMESPACE = "/uav_follow"
TIMEOUT_S = 120
_RESEND_PERIOD_S = 15.0
DIAGNOSTICS = Topic(topic_names.DIAGNOSTICS, DiagnosticArray, str, lambda ros: ros.status[0].message, None)
# A small image, and the simulator's clock, keep a simulated flight deterministic on a loaded machine.
SMALL_SIM = {
    "use_sim_time": True,
    "width": 640,
    "height": 360,
    "fps": 10,
    "min_person_px": 12,
    "soft_ground": True,
}


class Probe:
    """Receives messages only while one of its methods spins the executor."""

    def __init__(self, directory):
        self.node = rclpy.create_node("probe", namespace=NAMESPACE)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._directory = directory
        self._children = []
        self._publishers = {}

    def start_nodes(self, mode, *names, **arguments):
        """Start the named nodes of a mode's graph, or all, as `uav-follow run` would. Return them by name."""
        graph = describe_graph(mode, {name: str(value) for name, value in arguments.items()})
        selected = [process for process in graph if process.node in names or not names]
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        started = {}
        for process in sorted(selected, key=lambda process: process.is_required):
            # Discovery can take seconds, and a short replay would end before the probe discovers its nodes.
            if process.is_required:
                others = {
                    (node, other.namespace)
                    for other in selected
                    if other is not process
                    for node in other.nodes
                }
                self.wait_until(partial(self._has_discovered, others), "the nodes")
            started[process.node] = supervisor.start_node(process, directory)
            self._children.append(started[process.node])
        return {process.node: started[process.node] for process in selected}

    def _has_discovered(self, nodes):
        return nodes <= set(self.node.get_node_names_and_namespaces())

    def start_command(self, *arguments):
        command = [sys.executable, "-m", "uav_follow", *map(str, arguments)]
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self._children.append(child)
        return child

    def collect_messages(self, topic, convert=True):
        """Return a list to which the topic's messages are appended while the probe spins."""
        received = []
        convert_message = topic.from_ros if convert else lambda message: message
        self.node.create_subscription(
            topic.ros_type,
            topic.name,
            lambda message: received.append(convert_message(message)),
            topic.subscriber_qos,
        )
        return received

    def get_publisher(self, topic):
        """Return a cached publisher, once it has a subscriber."""
        key = topic.name, topic.publisher_qos.reliability
        if key not in self._publishers:
            publisher = self.node.create_publisher(topic.ros_type, topic.name, topic.publisher_qos)
            self.wait_until(publisher.get_subscription_count, f"a subscriber to {topic.name}")
            self._publishers[key] = publisher
        return self._publishers[key]

    def call_service(self, name, service_type=Trigger, **fields):
        client = self.node.create_client(service_type, name)
        self.wait_until(client.service_is_ready, f"the service {name}")
        request, start_s = service_type.Request(**fields), time.monotonic()
        futures = [client.call_async(request)]

        def resend_if_overdue():
            # Fast DDS drops the response if the server has not yet discovered the new client.
            if time.monotonic() - start_s > _RESEND_PERIOD_S * len(futures):
                futures.append(client.call_async(request))

        self.wait_until(
            lambda: any(future.done() for future in futures), f"a response from {name}", resend_if_overdue
        )
        self.node.destroy_client(client)
        return next(future.result() for future in futures if future.done())

    def wait_until(self, condition, description="the condition", on_poll=lambda: None):
        """Spin until `condition` holds, calling `on_poll` before each spin."""

        def poll(interval_s):
            on_poll()
            self.spin(interval_s)

        wait_until(condition, TIMEOUT_S, poll, 0.05, description)

    def spin(self, duration_s):
        deadline_s = time.monotonic() + duration_s
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining_s)

    def close(self):
        supervisor.stop_nodes(self._children)
        self._executor.shutdown()
        self.node.destroy_node()


def get_node_pids(process):
    """Return the process ids of a supervisor's nodes, by node name."""
    ids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return {Path(f"/proc/{pid}/cmdline").read_text().split("\0")[3]: int(pid) for pid in ids}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


def format_arguments(**arguments):
    return [f"{name}:={value}" for name, value in arguments.items()]
