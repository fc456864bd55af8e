"""Synthetic telemetry of a vehicle that hovers at a configured position, for footage without a pose."""

import math
from dataclasses import dataclass

import numpy as np

from uav_follow.errors import ParameterError
from uav_follow.geometry.pose import Pose
from uav_follow.messages import vehicle
from uav_follow.parameters import Parameters, parameter

MAX_POSE_GAP_S = 0.05
STATUS_PERIOD_S = 0.5
STATUS_MESSAGES = (
    # PX4, for which the controller also publishes its hold setpoint.
    vehicle.AutopilotState(connected=True, armed=True, mode="OFFBOARD"),
    # The recommended failsafe settings; without them the controller caps its speed.
    vehicle.AutopilotParameter("COM_OF_LOSS_T", 1.0),
    vehicle.AutopilotParameter("COM_OBL_RC_ACT", 5.0),
    vehicle.LandedState(vehicle.MavLandedState.IN_AIR),
)


@dataclass(frozen=True)
class AssumedVehicleParameters(Parameters):
    """The position and heading of the camera that took the footage."""

    height_m: float = parameter(
        15.0,
        "The camera's height above the ground. Every distance scales with it.",
        unit="m",
        limits=(0.5, 1000.0),
    )
    heading_deg: float = parameter(0.0, "The camera's compass heading.", unit="deg", limits=(-360.0, 360.0))
    latitude_deg: float = parameter(
        0.0,
        "The camera's latitude. With 0, 0 the position is unknown, and no coordinates are output.",
        unit="deg",
        limits=(-90.0, 90.0),
    )
    longitude_deg: float = parameter(0.0, "The camera's longitude.", unit="deg", limits=(-180.0, 180.0))
    ground_altitude_m: float = parameter(
        535.0,
        "The height of the ground below the camera above the WGS 84 ellipsoid.",
        unit="m",
        limits=(-500.0, 9000.0),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.latitude_deg == 0) != (self.longitude_deg == 0):
            raise ParameterError(
                f"latitude_deg={self.latitude_deg:g}, longitude_deg={self.longitude_deg:g}; set both"
            )


class AssumedVehicle:
    """Produces the telemetry of an armed PX4 vehicle that hovers in OFFBOARD mode."""

    def __init__(self, parameters: AssumedVehicleParameters) -> None:
        self._parameters = parameters
        yaw_rad = math.radians(90 - parameters.heading_deg)
        self._pose = Pose.from_euler((0.0, 0.0, parameters.height_m), yaw_rad=yaw_rad)
        self._status_sent_s = -math.inf

    def create_messages(self, time_s: float) -> list[object]:
        """Return the pose and velocity at `time_s`, and every `STATUS_PERIOD_S` the other telemetry."""
        messages = [vehicle.VehicleVelocity(time_s, np.zeros(3)), vehicle.VehiclePose(time_s, self._pose)]
        if 0 <= time_s - self._status_sent_s < STATUS_PERIOD_S:
            return messages
        self._status_sent_s = time_s
        parameters = self._parameters
        coordinates_deg = parameters.latitude_deg, parameters.longitude_deg
        return [
            *messages,
            *STATUS_MESSAGES,
            vehicle.Home(np.zeros(3), *coordinates_deg, parameters.ground_altitude_m),
            vehicle.GlobalFix(
                time_s, True, *coordinates_deg, parameters.ground_altitude_m + parameters.height_m
            ),
        ]


def subdivide_interval(start_s: float, end_s: float) -> list[float]:
    """Return the interior times that split an interval into equal parts of at most `MAX_POSE_GAP_S`."""
    part_count = math.ceil((end_s - start_s) / MAX_POSE_GAP_S - 1e-3)
    return [start_s + (end_s - start_s) * index / part_count for index in range(1, part_count)]
