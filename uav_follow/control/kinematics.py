"""The kinematic state of the vehicle or of its reference."""

from typing import NamedTuple

from uav_follow.pose_monitor import EstimatorReset

# A vehicle that hovers in gusts stays below this speed.
REST_SPEED_MPS = 0.5


class Rates(NamedTuple):
    """Horizontal velocity (east + 1j * north, m/s), climb rate and yaw rate."""

    velocity: complex = 0j
    climb_mps: float = 0.0
    yaw_rate_radps: float = 0.0


AT_REST = Rates()


class KinematicState(NamedTuple):
    """A position in `map` (east + 1j * north in meters, and z), a yaw, and their rates."""

    position: complex
    z_m: float
    yaw_rad: float
    rates: Rates = AT_REST

    def apply_reset(self, reset: EstimatorReset) -> "KinematicState":
        """Return this state in the coordinates that apply after `reset`."""
        return KinematicState(
            self.position + reset.position_offset,
            self.z_m + reset.z_offset_m,
            self.yaw_rad + reset.yaw_offset_rad,
            self.rates,
        )
