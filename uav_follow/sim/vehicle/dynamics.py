"""Multirotor dynamics under velocity and yaw rate control, and the noise process of gusts and sensors."""

import cmath
import math
import random
from typing import NamedTuple

GRAVITY_MPS2 = 9.81
_CLIMB_LAG_S = 0.3


class Airframe(NamedTuple):
    """The drag and the closed-loop velocity and attitude response of a vehicle with its autopilot."""

    # Rotor drag is linear in the airspeed, and body drag is quadratic.
    drag_per_s: float
    drag_per_m: float
    max_tilt_deg: float
    # The tilt follows its command as a second-order system.
    tilt_frequency_radps: float
    tilt_damping: float
    velocity_gain_per_s: float
    integral_gain_per_s2: float
    # The yaw rate follows its command with a first-order lag.
    yaw_lag_s: float


class VelocityCommand(NamedTuple):
    """The output of an autopilot's position loop. Horizontal vectors are east + 1j * north."""

    velocity: complex = 0j
    climb_mps: float = 0.0
    yaw_rate_radps: float = 0.0
    acceleration: complex = 0j


class VehicleState(NamedTuple):
    """A vehicle's state. Horizontal vectors are east + 1j * north, and angles follow REP 103."""

    position: complex
    z_m: float
    yaw_rad: float = 0.0
    velocity: complex = 0j
    climb_mps: float = 0.0
    roll_rad: float = 0.0
    pitch_rad: float = 0.0


class Multirotor:
    """A point mass that tracks a velocity command by tilting, with a PI loop, attitude lag and drag."""

    def __init__(self, airframe: Airframe, state: VehicleState, wind: complex = 0j) -> None:
        """Start in trim for `wind`, in m/s."""
        self._airframe = airframe
        self._max_thrust_mps2 = GRAVITY_MPS2 * math.tan(math.radians(airframe.max_tilt_deg))
        self.state = state
        # The horizontal specific thrust, in m/s^2.
        self.thrust = self._trim = self._compute_drag_mps2(-wind)
        self._thrust_rate = 0j
        self._yaw_rate_radps = 0.0

    def step(self, command: VelocityCommand, wind: complex, ground_z_m: float, step_s: float) -> None:
        airframe = self._airframe
        position, z_m, yaw_rad, velocity, climb_mps, _, _ = self.state
        climb_mps += (command.climb_mps - climb_mps) * step_s / _CLIMB_LAG_S
        z_m += climb_mps * step_s
        if z_m <= ground_z_m:
            self.state = VehicleState(position, ground_z_m, yaw_rad)
            return
        error = command.velocity - velocity
        thrust_command = command.acceleration + airframe.velocity_gain_per_s * error + self._trim
        if abs(thrust_command) > self._max_thrust_mps2:
            thrust_command *= self._max_thrust_mps2 / abs(thrust_command)
        else:
            self._trim += airframe.integral_gain_per_s2 * error * step_s
        frequency = airframe.tilt_frequency_radps
        thrust_error = frequency * (thrust_command - self.thrust)
        self._thrust_rate += (
            frequency * (thrust_error - 2 * airframe.tilt_damping * self._thrust_rate) * step_s
        )
        self.thrust += self._thrust_rate * step_s
        velocity += (self.thrust - self._compute_drag_mps2(velocity - wind)) * step_s
        self._yaw_rate_radps += (command.yaw_rate_radps - self._yaw_rate_radps) * step_s / airframe.yaw_lag_s
        yaw_rad += self._yaw_rate_radps * step_s
        forward_left = self.thrust * cmath.rect(1.0, -yaw_rad)
        pitch_rad = math.atan2(forward_left.real, GRAVITY_MPS2)
        roll_rad = math.atan2(-forward_left.imag * math.cos(pitch_rad), GRAVITY_MPS2)
        self.state = VehicleState(
            position + velocity * step_s, z_m, yaw_rad, velocity, climb_mps, roll_rad, pitch_rad
        )

    def _compute_drag_mps2(self, airspeed: complex) -> complex:
        return airspeed * (self._airframe.drag_per_s + self._airframe.drag_per_m * abs(airspeed))


class GaussMarkovProcess:
    """A stationary first-order Gauss-Markov process with standard deviation `sigma`."""

    def __init__(self, generator: random.Random, sigma: float, time_constant_s: float, step_s: float) -> None:
        self._gauss = generator.gauss
        self._decay = math.exp(-step_s / time_constant_s)
        self._noise_sigma = sigma * math.sqrt(1 - self._decay**2)
        self.value = generator.gauss(0.0, sigma)

    def step(self) -> float:
        self.value = self._decay * self.value + self._gauss(0.0, self._noise_sigma)
        return self.value
