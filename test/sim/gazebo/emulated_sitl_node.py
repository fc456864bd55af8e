"""The SITL gazebo node, with an emulator as the SITL, its MAVROS and optionally an external camera.

They are coupled only as the real ones are: through ROS, and through the pose of Gazebo's vehicle.
"""

import math
import sys
from dataclasses import replace
from functools import partial

import numpy as np

from uav_follow.geometry.pose import Pose
from uav_follow.ros.base.image_transport import CameraPublisher
from uav_follow.ros.base.node import run_node
from uav_follow.ros.mavros import topics as mavros
from uav_follow.ros.mavros.emulator_services import create_mavros_services
from uav_follow.ros.sim.gazebo import SitlNode
from uav_follow.sim.gazebo import processes, sitl
from uav_follow.sim.parameters import SimParameters
from uav_follow.sim.simulator import Simulator

TAKE_OFF_M = 15.0


class EmulatedSitlNode(SitlNode):
    def __init__(self, has_builtin_camera):
        super().__init__(has_builtin_camera=has_builtin_camera)
        parameters = replace(
            self.get_parameter_set(SimParameters), height_m=0.0, height_noise_m=0.0, camera_delay_s=0.0
        )
        self._emulator = emulator = Simulator(parameters, rendered=not has_builtin_camera)
        autopilot = emulator.autopilot
        autopilot.parameters |= {"SIM_GZ_EN": 1.0, "SIM_SPEEDUP": 1.0}
        take_off = autopilot.take_off
        autopilot.take_off = lambda height_m: take_off(TAKE_OFF_M if math.isnan(height_m) else height_m)
        for topic in mavros.get_telemetry_topics(self):
            self.advertise_topic(topic)
        create_mavros_services(self, "/mavros", autopilot, self._forward_to_emulator)
        self.subscribe_topic(mavros.SETPOINT.with_prefix("/mavros"), self._forward_to_emulator)
        self._velocity_mps = np.zeros(3)
        self._gazebo_step, self._simulator.gazebo.step = self._simulator.gazebo.step, self._step_with_vehicle
        if not has_builtin_camera:
            CameraPublisher(self, lambda width, height: emulator.camera)
            render = emulator.renderer.render
            emulator.renderer.render = lambda _, pose: render(self._simulator.time_s, pose)

    def step(self):
        super().step()
        self.route_messages(self._emulator.handle_timer(self._simulator.clock_s))

    def _forward_to_emulator(self, message):
        return self._emulator.handle_message(message, self._simulator.clock_s)

    def _step_with_vehicle(self, model_poses=(), **request):
        state = self._emulator.vehicle.state
        position = (state.position.real, state.position.imag, state.z_m + 0.2)
        quaternion = Pose.from_euler(position, state.roll_rad, state.pitch_rad, state.yaw_rad).quaternion_wxyz
        model_poses = {**dict(model_poses), "vehicle": [*position, *quaternion.tolist()]}
        # The box weighs 1 kg.
        change_mps = (state.velocity.real, state.velocity.imag, state.climb_mps) - self._velocity_mps
        request["wrench"] = [*(change_mps / sitl.SITL_STEP_S), 0, 0, 0]
        report = self._gazebo_step(model_poses=model_poses, **request)
        self._velocity_mps = report.vehicle_velocity_mps
        return report


if __name__ == "__main__":
    # No other program connects to this Gazebo, so it can run in its own network namespace.
    sitl.GazeboClient = lambda *arguments, shared, **options: processes.GazeboClient(
        *arguments, shared=False, **options
    )
    sys.exit(
        run_node(partial(EmulatedSitlNode, not any("/external/image" in argument for argument in sys.argv)))
    )
