"""The gazebo node: Gazebo with the autopilot emulator, or with the user's own SITL."""

import rclpy
from rosgraph_msgs.msg import Clock

from uav_follow.errors import ParameterError
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.vehicle import Setpoint, VehiclePose
from uav_follow.ros.base.image_transport import CameraPublisher, ImageSubscriber
from uav_follow.ros.base.node import FollowNode, run_node
from uav_follow.ros.base.operator_requests import FollowClient
from uav_follow.ros.bringup.node_parameters import MavrosParameters
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.primitives import to_time
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.sim.node import ClockGate, SimNode
from uav_follow.ros.sim.operator import ScriptedOperatorClient
from uav_follow.ros.sim.parameters import GazeboParameters
from uav_follow.sim.gazebo.simulator import GazeboSimulator
from uav_follow.sim.gazebo.sitl import SITL_STEP_S, SitlSimulator
from uav_follow.sim.parameters import SimParameters


class SitlNode(FollowNode):
    """Provides the world, the clock and optionally the camera for a SITL. It only subscribes to MAVROS."""

    def __init__(self, *, has_builtin_camera: bool) -> None:
        super().__init__("gazebo")
        if not self.get_parameter("use_sim_time").value:
            raise ParameterError("sitl needs use_sim_time:=true")
        gazebo_parameters = self.get_parameter_set(GazeboParameters)
        self._simulator = SitlSimulator(
            self.get_parameter_set(SimParameters),
            gazebo_parameters.vehicle_model,
            has_builtin_camera=has_builtin_camera,
            gui=gazebo_parameters.has_gui,
        )
        # Gazebo keeps running if a model's plugin fails to load, and the autopilot then waits forever.
        for error in self._simulator.gazebo.read_errors():
            self.log_message(DiagnosticLevel.WARN, f"Gazebo: {error}")
        self._clock_publisher = self.create_publisher(Clock, "/clock", qos.LATEST)
        self._scripted_operator = ScriptedOperatorClient(self, self._simulator, FollowClient(self))
        prefix = self.get_parameter_set(MavrosParameters).mavros_prefix
        for topic in (mavros.STATE, mavros.POSE, mavros.SETPOINT):
            self.subscribe_topic(topic.with_prefix(prefix), self._handle_input)
        if has_builtin_camera:
            CameraPublisher(self, lambda width, height: self._simulator.camera)
        else:
            self.subscribe_topic(topics.CAMERA_INFO, self._handle_input)
            ImageSubscriber(self, self._record_message)
        self._rate_limiter = ClockGate(self)
        self.create_steady_timer(SITL_STEP_S, self.step)

    def step(self) -> None:
        simulator = self._simulator
        if not self._rate_limiter.is_step_allowed(simulator.clock_s):
            return
        frames = simulator.handle_timer(simulator.clock_s)
        self._clock_publisher.publish(Clock(clock=to_time(simulator.clock_s)))
        precondition = simulator.unmet_precondition
        self.route_messages(
            [
                *frames,
                Diagnostic(DiagnosticLevel.OK, f"waiting for {precondition}" if precondition else "flying"),
            ]
        )
        if precondition is None:
            self._scripted_operator.handle_timer()
        self.is_done = simulator.is_finished

    def _handle_input(self, message: object) -> None:
        self._simulator.handle_message(message, self._simulator.clock_s)
        if isinstance(message, Setpoint | VehiclePose):
            self._record_message(message)

    def _record_message(self, message: object) -> None:
        self._scripted_operator.output_writer.handle_message(message)

    def close(self) -> None:
        self._simulator.gazebo.close()
        self._scripted_operator.output_writer.close()


class GazeboNode(SimNode):
    """The sim node, with Gazebo for vehicle dynamics and rendering."""

    def __init__(self) -> None:
        super().__init__("gazebo")

    def create_simulator(self, parameters: SimParameters) -> GazeboSimulator:
        if not self.get_parameter("use_sim_time").value:
            raise ParameterError("Gazebo may run slower than real time, so it needs use_sim_time:=true")
        simulator = GazeboSimulator(parameters, gui=self.get_parameter_set(GazeboParameters).has_gui)
        self._gazebo = simulator.gazebo
        return simulator

    def close(self) -> None:
        self._gazebo.close()
        super().close()


def _create_node() -> FollowNode:
    """Create the node. Its class depends on a parameter and a remapping, which a temporary node reads."""
    temporary_node = rclpy.create_node(
        "gazebo", start_parameter_services=False, automatically_declare_parameters_from_overrides=True
    )
    is_sitl = temporary_node.get_parameter_or("sitl").value
    image_topic = topics.IMAGE.name
    default_topic = temporary_node.resolve_topic_name(image_topic, only_expand=True)
    has_builtin_camera = temporary_node.resolve_topic_name(image_topic) == default_topic
    temporary_node.destroy_node()
    if not (is_sitl or has_builtin_camera):
        raise ParameterError("image_topic needs sitl:=true; the emulator uses the built-in camera")
    return SitlNode(has_builtin_camera=has_builtin_camera) if is_sitl else GazeboNode()


def main() -> int:
    return run_node(_create_node)
