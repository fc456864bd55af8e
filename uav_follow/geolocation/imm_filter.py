"""An interacting multiple model (IMM) filter of the target's horizontal position and velocity.

The three Kalman filters model standing, constant velocity and maneuvering. Positions and velocities are
complex numbers, east + north * 1j. Both axes share one covariance, so a step takes a few dozen
multiplications. The locals `pp`, `pv` and `vv` are its position, cross and velocity terms.
"""

import math
from typing import NamedTuple

# For each model: the white-noise acceleration density in m^2/s^3, and the transition rates in 1/s.
_STANDING = 0
_ACCELERATION_DENSITIES = (0.0, 0.03, 4.0)
_TRANSITION_RATES_HZ = ((0.0, 0.02, 0.15), (0.02, 0.0, 0.2), (0.5, 1.0, 0.0))
_INITIAL_SPEED_SIGMA_MPS = 2.0
_INITIAL_MODEL_PROBABILITIES = (0.4, 0.3, 0.3)
# Acceleration noise density in m^2/s^3 for prediction without measurements.
_PREDICTION_NOISE_DENSITY = 0.4
# Outlier gate, in standard deviations of the maneuvering model's innovation.
_GATE_SIGMAS = 5.0


class MotionState(NamedTuple):
    """A position and a velocity with their covariance, which is the same for each axis."""

    position: complex
    velocity: complex
    position_m2: float
    cross_m2ps: float
    velocity_m2ps2: float

    def predict(self, elapsed_s: float, noise_density: float = _PREDICTION_NOISE_DENSITY) -> "MotionState":
        """Return the constant-velocity prediction. `noise_density` is in m^2/s^3."""
        position, velocity, pp, pv, vv = self
        added_variance = noise_density * elapsed_s
        return MotionState(
            position + velocity * elapsed_s,
            velocity,
            pp + elapsed_s * (2 * pv + elapsed_s * (vv + added_variance / 3)),
            pv + elapsed_s * (vv + added_variance / 2),
            vv + added_variance,
        )


def _mix_states(states: list[MotionState], weights: list[float]) -> MotionState:
    """Return the moment-matched Gaussian of a mixture."""
    total = sum(weights)
    position = velocity = 0j
    for state, weight in zip(states, weights, strict=True):
        position += weight * state.position
        velocity += weight * state.velocity
    position, velocity = position / total, velocity / total
    pp = pv = vv = 0.0
    for state, weight in zip(states, weights, strict=True):
        position_offset, velocity_offset = state.position - position, state.velocity - velocity
        pp += weight * (state.position_m2 + abs(position_offset) ** 2 / 2)
        pv += weight * (state.cross_m2ps + (position_offset * velocity_offset.conjugate()).real / 2)
        vv += weight * (state.velocity_m2ps2 + abs(velocity_offset) ** 2 / 2)
    return MotionState(position, velocity, pp / total, pv / total, vv / total)


class ImmFilter:
    """Estimates position and velocity. `last_displacement` is the latest change of the position."""

    def __init__(
        self, measured_position: complex, noise_m2: float, previous: "ImmFilter | None" = None
    ) -> None:
        self.last_displacement = measured_position - previous.estimate.position if previous else 0j
        self.estimate: MotionState = MotionState(
            measured_position, 0j, noise_m2, 0.0, _INITIAL_SPEED_SIGMA_MPS**2
        )
        self._model_states = [self.estimate] * len(_INITIAL_MODEL_PROBABILITIES)
        self._weights = list(_INITIAL_MODEL_PROBABILITIES)

    def shift_position(self, offset: complex) -> None:
        """Translate the estimate without changing its velocity, as when the ground height is revised."""
        self._model_states = [
            MotionState(model.position + offset, *model[1:]) for model in self._model_states
        ]
        self.estimate = MotionState(self.estimate.position + offset, *self.estimate[1:])

    def is_within_gate(self, measured_position: complex, noise_m2: float, elapsed_s: float) -> bool:
        maneuvering = self.estimate.predict(elapsed_s, _ACCELERATION_DENSITIES[-1])
        variance_m2 = maneuvering.position_m2 + noise_m2
        return abs(measured_position - maneuvering.position) ** 2 < _GATE_SIGMAS**2 * variance_m2

    def update_position(
        self, measured_position: complex, noise_m2: float, bias_drift_m2ps: float, elapsed_s: float
    ) -> None:
        """Predict by `elapsed_s` and update with a position measurement.

        The measurement has white noise of variance `noise_m2` and a bias with random walk `bias_drift_m2ps`.
        """
        transition_s = min(elapsed_s, 0.5)
        model_states, weights = [], []
        for model, noise_density in enumerate(_ACCELERATION_DENSITIES):
            mixing_weights = [
                w * rates[model] * transition_s
                for w, rates in zip(self._weights, _TRANSITION_RATES_HZ, strict=True)
            ]
            mixing_weights[model] = self._weights[model] * (
                1 - sum(_TRANSITION_RATES_HZ[model]) * transition_s
            )
            previous = _mix_states(self._model_states, mixing_weights)
            if model == _STANDING:
                previous = MotionState(previous.position, 0j, previous.position_m2, 0.0, 0.0)
            position, velocity, pp, pv, vv = previous.predict(elapsed_s, noise_density)
            pp += bias_drift_m2ps * elapsed_s
            innovation, variance = measured_position - position, pp + noise_m2
            retained_fraction = noise_m2 / variance
            model_states.append(
                MotionState(
                    position + pp / variance * innovation,
                    velocity + pv / variance * innovation,
                    pp * retained_fraction,
                    pv * retained_fraction,
                    vv - pv * pv / variance,
                )
            )
            weights.append(
                sum(mixing_weights) * math.exp(-0.5 * abs(innovation) ** 2 / variance) / variance + 1e-30
            )
        total = sum(weights)
        self._model_states, self._weights = model_states, [weight / total for weight in weights]
        estimate = _mix_states(model_states, self._weights)
        self.estimate, self.last_displacement = estimate, estimate.position - self.estimate.position
