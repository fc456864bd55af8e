"""The MAVROS telemetry of a vehicle with a gimbal that flies a recording's camera path."""

import math

import numpy as np
from transforms3d import euler

from uav_follow.errors import InputFileError
from uav_follow.geometry.pose import Pose
from uav_follow.messages import vehicle
from uav_follow.messages.estimate import PoseSource
from uav_follow.parameters import ScalarValue
from uav_follow.sources.assumed_vehicle import STATUS_MESSAGES, STATUS_PERIOD_S
from uav_follow.sources.calibration import IntrinsicsParameters
from uav_follow.sources.frames import FrameSource
from uav_follow.sources.telemetry.camera_path import CameraPath
from uav_follow.sources.telemetry.log import TelemetryLog, has_values
from uav_follow.sources.telemetry.measurements import MAX_FINE_STEP_DEG, StatedValues
from uav_follow.sources.telemetry.recording import Recording, describe_unknown_quantities

# MAVLink's GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME.
_YAW_IN_VEHICLE_FRAME = 32
_SENSOR_PERIOD_S = 0.1
_PARAMETER_NAMES = {"pitch": "start_pitch_deg", "heading": "start_heading_deg", "height": "start_height_m"}
# The standard deviations of an attitude that the log lacks.
_ESTIMATED_ATTITUDE_ERRORS = {"attitude_error_deg": 3.0, "heading_error_deg": 5.0}


def create_pose_messages(path: CameraPath, video_time_s: float, stamp_s: float) -> list[object]:
    """Return the pose of a level vehicle that faces the camera's heading, and its gimbal's attitude."""
    position_enu, roll_rad, pitch_rad, yaw_rad = path.get_pose(video_time_s)
    # The gimbal's frame is forward-right-down, in which pitch is positive up.
    w, x, y, z = euler.euler2quat(roll_rad, -pitch_rad, 0.0).tolist()
    return [
        vehicle.GimbalAttitude(stamp_s, (w, x, y, z), _YAW_IN_VEHICLE_FRAME, 0),
        vehicle.VehiclePose(stamp_s, Pose.from_euler(position_enu, yaw_rad=yaw_rad)),
    ]


def get_pose_source(log: TelemetryLog) -> PoseSource:
    return PoseSource.SIMULATED if log.is_simulated else PoseSource.MEASURED


def get_log_parameters(log: TelemetryLog) -> dict[str, ScalarValue]:
    """Return the node parameters for the messages of a `RecordedVehicle`."""
    values: dict[str, ScalarValue] = {"mount": "gimbal", "pose_source": get_pose_source(log).value}
    # An entry is at most about one period older than its frame.
    values["max_time_offset_error_s"] = min(log.period_s + _SENSOR_PERIOD_S, 1.0)
    return values if _has_attitude(log) else values | _ESTIMATED_ATTITUDE_ERRORS


def _has_attitude(log: TelemetryLog) -> bool:
    return has_values(log.pitch_deg) and has_values(log.heading_deg)


class RecordedVehicle:
    """Produces the telemetry of an armed PX4 vehicle in OFFBOARD mode that flies as the log says."""

    def __init__(
        self,
        frames: FrameSource,
        log: TelemetryLog,
        stated: StatedValues,
        intrinsics: IntrinsicsParameters,
        ground_altitude_m: float,
    ) -> None:
        """Estimate the path. This decodes the whole video, unless the log has a precise, complete pose."""
        recording = Recording(frames, log, intrinsics)
        is_complete = _has_attitude(log) and log.is_height_relative and stated == StatedValues()
        if not (is_complete and log.coordinate_step_deg <= MAX_FINE_STEP_DEG):
            recording.measure_missing_flow()
        self._path = path = recording.estimate_path(stated)
        if names := min(map(path.find_unknown_quantities, path.stamps_s), key=len):
            text = describe_unknown_quantities(log, names, _PARAMETER_NAMES)
            raise InputFileError(f"{text}; telemetry:=none assumes a hovering camera")
        home_enu = np.append(path.get_pose(0.0).position_enu[:2], path.get_ground_z_m(0.0))
        self._altitude_offset_m = ground_altitude_m - home_enu[2]
        self._home = vehicle.Home(home_enu, *path.origin.to_geodetic(home_enu)[:2], ground_altitude_m)
        self._status_sent_s = -math.inf
        # The intrinsics at the time of the last messages.
        self.camera = path.get_camera(0.0)

    def create_messages(self, time_s: float, start_s: float = 0.0) -> list[object]:
        """Return the messages at `time_s` for a video that starts at `start_s`.

        There is no pose while any part of it is unknown.
        """
        path, video_time_s, messages = self._path, time_s - start_s, list[object]()
        self.camera = path.get_camera(video_time_s)
        if is_known := not path.find_unknown_quantities(video_time_s):
            messages.append(vehicle.VehicleVelocity(time_s, path.get_velocity(video_time_s)))
            messages += create_pose_messages(path, video_time_s, time_s)
        if 0 <= time_s - self._status_sent_s < STATUS_PERIOD_S:
            return messages
        self._status_sent_s = time_s
        latitude_deg, longitude_deg, z_m = path.origin.to_geodetic(path.get_pose(video_time_s).position_enu)
        fix = vehicle.GlobalFix(
            time_s,
            True,
            latitude_deg,
            longitude_deg,
            z_m + self._altitude_offset_m,
            horizontal_error_m=path.get_position_error_m(video_time_s),
        )
        return [*messages, *STATUS_MESSAGES, self._home, *[fix] * is_known]
