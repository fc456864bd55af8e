"""In-flight calibration: it feeds the calibration filter, and applies the result to each frame."""

import math

import numpy as np

from uav_follow.geolocation.bearing import BODY_AXIS_FRACTION, BearingMeasurement
from uav_follow.geolocation.calibration_filter import CalibrationFilter, SizeMeasurement
from uav_follow.geolocation.calibration_report import CalibrationReporter
from uav_follow.geolocation.camera_correction import (
    RISE,
    ROTATION,
    TIME_OFFSET,
    CameraCorrection,
    MountAxes,
    compute_ray_jacobian,
)
from uav_follow.geolocation.camera_mount import MountPoses
from uav_follow.geolocation.ground_flow import GroundFlowAccumulator, GroundPlane
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.pose_history import PoseHistory
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel, scale_focal_length
from uav_follow.geometry.pose import wrap_angle
from uav_follow.messages.picture import GroundMotion

_FLOW_TIMEOUT_S = 10.0
# The effect of a time offset is measured over the camera's motion in this long before the exposure.
_TIME_SECANT_S = 0.35
# An estimator reset may change the heading bias as much as this many radians of yaw do.
_RESET_YAW_RAD = 100.0
_MIN_DEPRESSION_COSINE = 0.05


class Calibrator:
    """Calibrates one camera over all selections. The methods refer to the latest frame."""

    def __init__(self, parameters: GeolocatorParameters) -> None:
        self.filter = CalibrationFilter(parameters)
        self.reporter = CalibrationReporter(parameters)
        self._parameters = parameters
        self._history = PoseHistory()
        self._flow = GroundFlowAccumulator(self._history)
        self._camera: CameraModel | None = None
        self._is_body_fixed = False
        self._corrected_poses: tuple[CameraCorrection, MountPoses] | None = None
        self._flow_time_s = -math.inf
        self._yaw_rad: float | None = None
        self._accumulated_yaw_rad = 0.0

    def add_frame(self, exposure_s: float, poses: MountPoses, is_body_fixed: bool) -> None:
        """Record the configured poses of a frame."""
        self._history.add_poses(exposure_s, poses)
        self._is_body_fixed, self._corrected_poses = is_body_fixed, None
        yaw_rad = poses.vehicle.yaw_rad
        if self._yaw_rad is not None:
            self._accumulated_yaw_rad += abs(wrap_angle(yaw_rad - self._yaw_rad))
        self._yaw_rad = yaw_rad

    def add_motion(self, motion: GroundMotion, stamp_s: float, camera: CameraModel) -> None:
        """Record the frame's ground flow. `camera` is the configured model."""
        self._camera, self._flow_time_s = camera, self._history.times_s[-1]
        self._flow.add_motion(motion, stamp_s, camera)

    def reset_poses(self) -> None:
        """Discard the poses and the heading bias, after an estimator reset."""
        self._history.clear()
        self._flow = GroundFlowAccumulator(self._history)
        self._accumulated_yaw_rad = _RESET_YAW_RAD

    @property
    def has_flow(self) -> bool:
        """Whether the tracker has recently measured the ground's flow."""
        return self._history.times_s[-1] - self._flow_time_s < _FLOW_TIMEOUT_S

    @property
    def angular_speed_radps(self) -> float:
        return self._history.compute_angular_speed_radps(self.filter.correction.time_offset_s)

    def get_corrected_poses(self) -> MountPoses:
        if self._corrected_poses is None or self._corrected_poses[0] is not self.filter.correction:
            correction = self.filter.correction
            vehicle, optical, _ = self._history.lookup_poses(correction.time_offset_s)
            self._corrected_poses = correction, MountPoses(vehicle, correction.correct_pose(optical))
        return self._corrected_poses[1]

    def predict(self, displacement: complex, elapsed_s: float, size_drift: float) -> None:
        vehicle, optical, _ = self._history.lookup_poses(0.0)
        roll_rad = 0.0 if self._parameters.mount == "tf" else math.radians(self._parameters.camera_roll_deg)
        self.filter.set_mount_axes(MountAxes.from_poses(vehicle, optical, roll_rad, self._is_body_fixed))
        self.filter.predict(displacement, elapsed_s, self._accumulated_yaw_rad, size_drift)
        self._accumulated_yaw_rad = 0.0

    def fuse_flow(self, plane: GroundPlane) -> bool:
        """Fuse the accumulated flow if it is informative. Return whether it measured the ground's range."""
        if self._camera is None:
            return False
        correction = self.filter.correction
        camera = scale_focal_length(self._camera, correction.focal_scale)
        flow = self._flow.pop_measurement(camera, correction, plane, self._parameters.max_time_offset_error_s)
        return flow is not None and self.filter.fuse_flow(flow) and flow.has_parallax

    def fuse_size(
        self, measurement: BearingMeasurement, camera_rise_m: float, adult_drop_m: float, box_error: float
    ) -> None:
        """Fuse a mean box size. `measurement` is the latest of those boxes."""
        direction = np.array(measurement.direction_enu)
        cosine = math.hypot(*measurement.direction_enu[:2])
        ray_jacobian = compute_ray_jacobian(measurement.rotation, direction)
        off_axis_sine2 = 1 - float(direction @ measurement.rotation[:, 2]) ** 2
        size = SizeMeasurement(
            camera_rise_m,
            adult_drop_m,
            box_error,
            depression_rad=math.atan2(-direction[2], cosine),
            depression_jacobian=-ray_jacobian[2] / max(cosine, _MIN_DEPRESSION_COSINE),
            axis_fraction=0.0 if self._parameters.box_kind == "head" else BODY_AXIS_FRACTION,
            # A pinhole's exponent is 1 - 2 sin^2 radially and 1 - sin^2 tangentially.
            magnification_exponent=1 - 1.5 * off_axis_sine2,
        )
        self.filter.fuse_size(size)

    def update_outputs(self) -> None:
        self.filter.update_outputs()
        if self._camera and self.filter.flow_count:
            self.reporter.update_report(self.filter.setup_errors, self.filter.setup_sigmas, self._camera)

    def compute_position_covariances(self, measurement: BearingMeasurement, drop_m: float) -> Array:
        """Return the filter's two error moments as 3 x 3 covariances of the target's position."""
        direction, sine = np.array(measurement.direction_enu), -measurement.direction_enu[2]
        x, y = measurement.direction_enu[0] / sine, measurement.direction_enu[1] / sine
        # Moves a displacement along the line of sight into the horizontal plane.
        projection = np.array([[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 0.0]])
        range_m = drop_m / sine
        displacements = np.zeros((3, RISE + 1))
        displacements[:, :TIME_OFFSET] = range_m * compute_ray_jacobian(measurement.rotation, direction)
        correction = self.filter.correction
        offset_s, earlier = self._history.find_frame(correction.time_offset_s - _TIME_SECANT_S)
        if (period_s := correction.time_offset_s - offset_s) > _TIME_SECANT_S / 4:
            pose = correction.correct_pose(earlier.optical)
            earlier_point = pose.to_parent(range_m * direction @ measurement.rotation)
            displacements[:, TIME_OFFSET] = (
                measurement.origin_enu + range_m * direction - earlier_point
            ) / period_s
        jacobian = projection @ displacements
        jacobian[:, RISE] = -x, -y, 1.0
        covariances = jacobian @ self.filter.error_moments @ jacobian.T
        # The range grows faster than linearly as the line of sight nears the horizon.
        depression_rad = math.asin(min(sine, 1.0))
        pitch_rad = 2 * math.sqrt(self.filter.error_moments[1, ROTATION, ROTATION].diagonal().max())
        covariances[1] *= (sine / math.sin(max(depression_rad - pitch_rad, depression_rad / 3))) ** 2
        return np.asarray(covariances)

    def compute_configured_range_m(self, measurement: BearingMeasurement, drop_m: float) -> float:
        """Return the horizontal range that the uncorrected camera gives for a target `drop_m` below it."""
        east, north, up = self.filter.correction.compute_configured_ray(
            measurement.rotation, np.array(measurement.direction_enu)
        ).tolist()
        return float(max(drop_m, 0.0) * math.hypot(east, north) / -up) if up < 0 else math.inf
