"""A constant-velocity Kalman filter for one box, with camera motion compensation."""

import math

from uav_follow.geometry.box import Box
from uav_follow.vision.camera_motion import CameraMotion

# Standard deviations in box sizes (the square root of the area) and seconds. A person's size is about 1 m.
_MEASUREMENT_STD = 0.08
_INITIAL_SPEED_STD = 2.0
_ACCELERATION_STD = 1.2
_RANDOM_WALK_STD = 0.15
_VELOCITY_TIME_CONSTANT_S = 8.0
_STUDENT_T_DEGREES = 4.0
_MIN_MOVING_SPEED = 0.25


class BoxKalmanFilter:
    """The state is the center and velocity in pixels. Both axes have the same covariance."""

    def __init__(self, box: Box, speed_std: float = _INITIAL_SPEED_STD) -> None:
        self.x, self.y = box.center
        self.w, self.h = box.w, box.h
        self.velocity_x = self.velocity_y = 0.0
        self._position_variance = (_MEASUREMENT_STD * self.size_px) ** 2
        self._covariance = 0.0
        self._velocity_variance = (speed_std * self.size_px) ** 2

    @property
    def box(self) -> Box:
        return Box.from_center(self.x, self.y, self.w, self.h)

    @property
    def size_px(self) -> float:
        return math.sqrt(self.w * self.h)

    @property
    def innovation_std_px(self) -> float:
        """The standard deviation of the innovation along each axis."""
        return math.sqrt(self._position_variance + (_MEASUREMENT_STD * self.size_px) ** 2)

    @property
    def min_speed(self) -> float:
        """The ground speed less half its standard deviation, in box sizes per second."""
        speed = math.hypot(self.velocity_x, self.velocity_y) - 0.5 * math.sqrt(self._velocity_variance)
        return max(speed, 0.0) / self.size_px

    @property
    def is_moving(self) -> bool:
        return self.min_speed > _MIN_MOVING_SPEED

    def predict(self, camera: CameraMotion, elapsed_s: float, process_noise_scale: float = 1.0) -> None:
        (a, b, shift_x), (c, d, shift_y) = camera.matrix.tolist()
        x, y = self.x + self.velocity_x * elapsed_s, self.y + self.velocity_y * elapsed_s
        self.x, self.y = a * x + b * y + shift_x, c * x + d * y + shift_y
        decay = math.exp(-elapsed_s / _VELOCITY_TIME_CONSTANT_S)
        self.velocity_x, self.velocity_y = (
            decay * (a * self.velocity_x + b * self.velocity_y),
            decay * (c * self.velocity_x + d * self.velocity_y),
        )
        self.w, self.h = self.w * camera.size_factors[0], self.h * camera.size_factors[1]
        zoom = max(camera.size_factors)
        acceleration_noise = process_noise_scale * (_ACCELERATION_STD * self.size_px) ** 2 * elapsed_s
        position_noise = (
            process_noise_scale * (_RANDOM_WALK_STD * self.size_px) ** 2 * elapsed_s + camera.error_px**2
        )
        position = self._position_variance + elapsed_s * (
            2 * self._covariance + elapsed_s * self._velocity_variance
        )
        self._position_variance = zoom**2 * position + acceleration_noise * elapsed_s**2 / 3 + position_noise
        self._covariance = (
            zoom**2 * decay * (self._covariance + elapsed_s * self._velocity_variance)
            + acceleration_noise * elapsed_s / 2
        )
        self._velocity_variance = (zoom * decay) ** 2 * self._velocity_variance + acceleration_noise

    def compute_nis(self, x_px: float, y_px: float) -> float:
        """Return the normalized innovation squared: the squared distance in standard deviations."""
        return ((x_px - self.x) ** 2 + (y_px - self.y) ** 2) / self.innovation_std_px**2

    def compute_log_density(self, x_px: float, y_px: float) -> float:
        return self.compute_log_densities([(x_px, y_px)])[0]

    def compute_log_densities(
        self, points_px: list[tuple[float, float]], degrees: float = _STUDENT_T_DEGREES
    ) -> list[float]:
        """Return the Student's t log density of a measurement at each point, per box area."""
        variance = self.innovation_std_px**2
        peak = math.log(self.w * self.h / (2 * math.pi * variance))
        return [
            peak
            - (degrees / 2 + 1) * math.log1p(((x - self.x) ** 2 + (y - self.y) ** 2) / (degrees * variance))
            for x, y in points_px
        ]

    def correct(self, x_px: float, y_px: float, noise_scale: float = 1.0) -> None:
        """Apply a center measurement whose standard deviation is scaled by `noise_scale`."""
        variance = self._position_variance + (noise_scale * _MEASUREMENT_STD * self.size_px) ** 2
        position_gain, velocity_gain = self._position_variance / variance, self._covariance / variance
        error_x, error_y = x_px - self.x, y_px - self.y
        self.x, self.y = self.x + position_gain * error_x, self.y + position_gain * error_y
        self.velocity_x += velocity_gain * error_x
        self.velocity_y += velocity_gain * error_y
        self._velocity_variance -= velocity_gain * self._covariance
        self._position_variance *= 1 - position_gain
        self._covariance *= 1 - position_gain
