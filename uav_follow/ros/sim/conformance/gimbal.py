"""The autopilot's simulated mount: its reported attitude, and a ground station's commands to it."""

import math
from collections.abc import Mapping

import numpy as np
from transforms3d import euler

from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages.gimbal import GimbalManagerStatus, MavlinkAddress
from uav_follow.messages.vehicle import GimbalAttitude
from uav_follow.ros.mavros import gimbal_topics
from uav_follow.ros.mavros.mavlink import Command
from uav_follow.ros.sim.conformance.node import ConformanceNode
from uav_follow.sim.vehicle.dynamics import VehicleState

MOUNT_PARAMETERS = ("MNT1_TYPE", "MNT_MODE_OUT", "MNT_DO_STAB")
_TIMEOUT_S = 15.0
_ANGLE_TOLERANCE_RAD = math.radians(3.0)


class SimulatedMount:
    """A SITL's servo mount has no dynamics, so the angles that it reports are its ground truth."""

    def __init__(self, node: ConformanceNode, autopilot_parameters: Mapping[str, float]) -> None:
        self._node, sim = node, node.configuration.sim
        self._offset_m = np.array([sim.camera_forward_m, sim.camera_left_m, sim.camera_up_m])
        self._optical = (
            Pose.from_euler(np.zeros(3), math.radians(sim.camera_roll_deg)) @ OPTICAL_IN_CAMERA_LINK
        )
        mount_type, output, stabilization = map(autopilot_parameters.get, MOUNT_PARAMETERS)
        # A mount that the autopilot stabilizes reports angles from the body, any other from the horizon.
        self._is_body_referenced = mount_type == 1 or (output, stabilization) == (0, 1)

    @property
    def controller(self) -> MavlinkAddress | None:
        """The component in control of the gimbal, by the manager's last status."""
        status = self._node.latest.get(GimbalManagerStatus)
        return status.controller if status else None

    def compute_camera_pose(self, vehicle: VehicleState) -> Pose:
        """Return the pose of the optical frame, from the last reported attitude."""
        position_enu = (vehicle.position.real, vehicle.position.imag, vehicle.z_m)
        body = Pose.from_euler(position_enu, vehicle.roll_rad, vehicle.pitch_rad, vehicle.yaw_rad)
        tilt_rad = (vehicle.roll_rad, vehicle.pitch_rad) if self._is_body_referenced else (0.0, 0.0)
        base = Pose.from_euler(body.to_parent(self._offset_m), *tilt_rad, yaw_rad=vehicle.yaw_rad)
        return base @ Pose.from_euler(np.zeros(3), *self._get_angles_rad()) @ self._optical

    def take_control(self) -> None:
        """Take the gimbal as a ground station does."""
        client = self._node.client
        command = Command(
            gimbal_topics.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE, (*client.ground_station, -1, -1, 0, 0, 0)
        )
        self._node.wait_until(
            lambda: self.controller == client.ground_station,
            "the gimbal manager to give control to the ground station; check the mount's parameters",
            _TIMEOUT_S,
            lambda: client.send_command(command),
        )

    def point_camera(self, pitch_deg: float, pan_deg: float) -> None:
        """Point the gimbal as the ground station. Pitch is positive down, and pan positive to the left."""
        node = self._node
        command = Command(
            gimbal_topics.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW,
            (-pitch_deg, -pan_deg, math.nan, math.nan, gimbal_topics.ROLL_AND_PITCH_LOCK, 0, 0),
        )

        def is_pointed() -> bool:
            if GimbalAttitude not in node.latest:
                return False
            axis_enu = self.compute_camera_pose(node.vehicle).rotation[:, 2]
            yaw_rad = node.vehicle.yaw_rad + math.radians(pan_deg)
            expected = Pose.from_euler(np.zeros(3), 0.0, math.radians(pitch_deg), yaw_rad)
            return bool(axis_enu @ expected.rotation[:, 0] > math.cos(_ANGLE_TOLERANCE_RAD))

        node.wait_until(
            is_pointed,
            f"the gimbal to reach {pitch_deg:g} degrees of pitch",
            _TIMEOUT_S,
            lambda: node.client.send_command(command),
        )

    def _get_angles_rad(self) -> tuple[float, float, float]:
        """Return the reported roll, pitch and yaw, converted from forward-right-down to REP 103."""
        roll_rad, pitch_rad, yaw_rad = euler.quat2euler(self._node.latest[GimbalAttitude].quaternion_wxyz)
        return roll_rad, -pitch_rad, -yaw_rad
