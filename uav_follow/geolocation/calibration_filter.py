"""A multiple-hypothesis Kalman filter of the camera's calibration and of the ground under the target.

Ground flow and box sizes are noisy, and different errors resemble each other: a mount pitched down, a wider
lens and a higher ground all shorten the range. With a correct set-up on level ground, estimating them only
adds error. So one iterated extended Kalman filter runs for each hypothesis of what is wrong, weighted by its
likelihood. Heights are relative to the reference ground, which is home's level or the elevation model.
"""

import math
from typing import NamedTuple

import numpy as np

from uav_follow.geolocation.camera_correction import (
    GEOMETRY_SIZE,
    GRADIENT,
    HEADING,
    LOG_FOCAL,
    RISE,
    ROTATION,
    TIME_OFFSET,
    TIME_OFFSET_LIMITS_S,
    CameraCorrection,
    MountAxes,
)
from uav_follow.geolocation.ground_flow import GroundFlowMeasurement
from uav_follow.geolocation.hypotheses import (
    BOX_BIAS,
    CAMERA_STATES,
    CORRECT_SETUP,
    DEPARTED,
    FLAT_TERRAINS,
    FOCAL_ERROR,
    GRADIENT_EAST,
    GRADIENT_NORTH,
    GRADIENT_VARIANCES,
    GROUND_RISE,
    GROUND_STATES,
    HEADING_BIAS,
    HEIGHT_BIAS,
    LEAVE_LEVEL_PER_M,
    LEVEL,
    LOG_SIZE,
    MOUNT_PITCH,
    MOUNT_ROLL,
    MOUNT_YAW,
    PITCH_BIAS,
    ROLL_BIAS,
    SETUP_STATES,
    SLOPED_TERRAINS,
    STATE_SIZE,
    TIME_ERROR,
    GroundSample,
    Mixture,
    compute_pessimistic_factors,
    create_camera_prior,
    create_target_prior,
    marginalize_camera,
)
from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geometry.arrays import Array, compute_normal_cdf
from uav_follow.messages.estimate import MAX_FOCAL_SCALE

_GRADIENT_LENGTH_M = 300.0
_REGAIN_LEVEL_PER_M = 1 / 100
_BOX_ERROR_TIME_S = 6.0
_HEIGHT_BIAS_TIME_S = 25.0
_ATTITUDE_BIAS_TIME_S = 20.0
# A compass bias depends on the heading and drifts. It decorrelates over this yaw angle or this time.
_HEADING_BIAS_ANGLE_RAD, _HEADING_BIAS_TIME_S = math.pi, 120.0
# A yaw error may be the compass's and not the mount's, so this fraction of its square decorrelates too.
_COMPASS_VARIANCE_FRACTION = 0.1
# The set-up's errors regain their prior variance over this time, so that the filters never stop adapting.
_SETUP_DRIFT_TIME_S = 50_000.0
# White noise of the box size, as a fraction of its correlated error.
_BOX_JITTER = 0.6
# An innovation above these squared Mahalanobis distances is down-weighted: a crouch, or a nearby roof.
_SIZE_OUTLIER_THRESHOLD, _FLOW_OUTLIER_THRESHOLD = 2.5**2, 12.0
_MAX_ITERATION_COUNT = 4
# The flow is linear over these differences of the geometry vector. That of the rise is relative to the drop.
_LINEAR_RANGES = np.array([0.03, 0.03, 0.03, 0.05, 0.05, 0.04, 0.08, 0.06, 0.06])
_MIN_WEIGHT, _MIN_ITERATED_WEIGHT = 1e-12, 1e-9
_STATE_LIMITS = np.array([np.full(STATE_SIZE, -np.inf), np.full(STATE_SIZE, np.inf)])
_STATE_LIMITS[:, MOUNT_PITCH:FOCAL_ERROR] = [[-1.0], [1.0]]
_STATE_LIMITS[:, FOCAL_ERROR] = np.array([-0.99, 0.99]) * math.log(MAX_FOCAL_SCALE)
_STATE_LIMITS[:, TIME_ERROR] = TIME_OFFSET_LIMITS_S
# The estimate leaves level ground or the configured set-up at these odds against it, with this exponent.
_NOMINAL_ODDS, _SHARPNESS = 2.0, 3
_BOUND_QUANTILE = 0.99
_DISTANCES_M = np.geomspace(0.02, 500.0, 64)


class SizeMeasurement(NamedTuple):
    """A box size, measured with the filter's present correction."""

    camera_rise_m: float
    # The vertical distance from the camera to the feet of an adult of this angular size.
    adult_drop_m: float
    # The relative standard deviation of the box size in this view.
    box_error: float
    # The line of sight's angle below the horizon, and its derivative by the first five geometry elements.
    depression_rad: float
    depression_jacobian: Array
    # The fraction of the target's apparent length that foreshortens with the depression's cosine.
    axis_fraction: float
    # The derivative of the log of the pixels per radian by the log of the focal length.
    magnification_exponent: float


class CalibrationFilter:
    """A bank of Kalman filters.

    Its outputs are `correction`, whose geometry vector includes the ground; `height_margin_m`, the 99% upper
    bound of the true rise above `rise_m`; and `error_moments`, two second moments of the geometry vector's
    error up to RISE. The first is that of the selected hypotheses, and the second what the others add.
    """

    def __init__(self, parameters: GeolocatorParameters) -> None:
        self._camera_prior = create_camera_prior(parameters)
        self._prior_variances = self._camera_prior.covariances.diagonal(axis1=1, axis2=2)
        self._pessimistic_factors = compute_pessimistic_factors(parameters.max_ground_offset_m)
        # The geometry vector as a linear function of the state.
        self._to_geometry = np.zeros((GEOMETRY_SIZE, STATE_SIZE))
        self._to_geometry[LOG_FOCAL, FOCAL_ERROR] = self._to_geometry[TIME_OFFSET, TIME_ERROR] = 1.0
        self._to_geometry[RISE:, GROUND_STATES] = np.eye(3)
        self._to_geometry[HEADING, HEADING_BIAS] = 1.0
        self._has_new_flow = False
        self.flow_count = 0
        self.start_target(0.0, parameters.height_error_m, None)

    def start_target(
        self, reference_distance_m: float, reference_error_m: float, prior: GroundSample | None
    ) -> None:
        """Reset the ground and the body size. The camera's states are kept if flow has measured them."""
        if self._has_new_flow:
            self._camera_prior = marginalize_camera(Mixture(self._weights, self._means, self._covariances))
        mixture = create_target_prior(self._camera_prior, reference_distance_m, prior)
        self._weights: Array = mixture.weights
        self._means: Array = mixture.means
        self._covariances: Array = mixture.covariances
        self._has_fused = self._has_new_flow = False
        self.set_reference_error(reference_error_m)
        self.update_outputs()

    def set_reference_error(self, error_m: float) -> None:
        """Set the standard deviation of the camera's height above the reference ground."""
        self._to_geometry[RISE, HEIGHT_BIAS] = error_m

    def set_mount_axes(self, axes: MountAxes) -> None:
        rotation = self._to_geometry[ROTATION]
        rotation[:, MOUNT_PITCH] = rotation[:, PITCH_BIAS] = axes.pitch
        rotation[:, MOUNT_ROLL] = rotation[:, ROLL_BIAS] = axes.roll
        rotation[:, MOUNT_YAW] = axes.yaw * axes.is_body_fixed
        self._to_geometry[HEADING, MOUNT_YAW] = not axes.is_body_fixed

    @property
    def rise_m(self) -> float:
        return float(self.correction.geometry[RISE])

    @property
    def rise_error_m(self) -> float:
        return math.sqrt(self.error_moments[0, RISE, RISE])

    def compute_rise(self, displacement: complex) -> float:
        return (self._gradient.conjugate() * displacement).real

    def predict(self, displacement: complex, elapsed_s: float, yaw_rad: float, size_drift: float) -> None:
        """Propagate by the target's `displacement` and the vehicle's accumulated `yaw_rad`.

        `size_drift` is the relative random walk of the box's scale.
        """
        distance_m = abs(displacement)
        self._apply_transitions(distance_m)
        exponents = np.zeros(STATE_SIZE)
        exponents[GRADIENT_EAST] = exponents[GRADIENT_NORTH] = distance_m / _GRADIENT_LENGTH_M
        exponents[BOX_BIAS] = elapsed_s / _BOX_ERROR_TIME_S
        exponents[HEIGHT_BIAS] = elapsed_s / _HEIGHT_BIAS_TIME_S
        exponents[PITCH_BIAS] = exponents[ROLL_BIAS] = elapsed_s / _ATTITUDE_BIAS_TIME_S
        exponents[HEADING_BIAS] = elapsed_s / _HEADING_BIAS_TIME_S + yaw_rad / _HEADING_BIAS_ANGLE_RAD
        decays = np.exp(-exponents)
        transition = np.diag(decays)
        transition[GROUND_RISE, GRADIENT_EAST:LOG_SIZE] = displacement.real, displacement.imag
        self._means = self._means @ transition.T
        self._covariances = transition @ self._covariances @ transition.T
        fractions = 1 - decays**2
        fractions[SETUP_STATES] = elapsed_s / _SETUP_DRIFT_TIME_S
        variances = np.einsum("...ii->...i", self._covariances)
        variances += GRADIENT_VARIANCES.diagonal(axis1=-2, axis2=-1) * fractions
        variances[..., LOG_SIZE] += size_drift**2
        yaw_fraction = _COMPASS_VARIANCE_FRACTION * -math.expm1(-2 * yaw_rad / _HEADING_BIAS_ANGLE_RAD)
        variances[..., MOUNT_YAW] += yaw_fraction * self._means[..., MOUNT_YAW] ** 2
        variances[..., BOX_BIAS:MOUNT_PITCH] += fractions[BOX_BIAS:MOUNT_PITCH]
        variances[..., CAMERA_STATES] += self._prior_variances[:, None] * fractions[CAMERA_STATES]

    def fuse_size(self, size: SizeMeasurement) -> None:
        means, to_camera = self._means, self._to_geometry[:TIME_OFFSET]
        # Each hypothesis's camera implies another depression and focal length, and so another adult drop.
        offsets = means @ to_camera.T - self.correction.geometry[:TIME_OFFSET]
        log_factors, slopes = _compute_log_drop_factor(
            size.depression_rad + offsets @ size.depression_jacobian, size.axis_fraction
        )
        log_factors -= _compute_log_drop_factor(np.array(size.depression_rad), size.axis_fraction)[0]
        log_factors += size.magnification_exponent * offsets[..., LOG_FOCAL]
        drops_m = size.adult_drop_m * np.exp(
            log_factors + means[..., LOG_SIZE] + size.box_error * means[..., BOX_BIAS]
        )
        predicted_drop_m = size.camera_rise_m - means[..., GROUND_RISE]
        # Linearizing about the measured drop would bias the target's height downward with every noisy box.
        linearization_m = np.clip(predicted_drop_m, drops_m / 2, drops_m * 2) if self._has_fused else drops_m
        jacobian = slopes[..., None] * (size.depression_jacobian @ to_camera)
        jacobian[..., FOCAL_ERROR] += size.magnification_exponent
        jacobian[..., LOG_SIZE], jacobian[..., BOX_BIAS] = 1.0, size.box_error
        jacobian[..., GROUND_RISE] = 1 / linearization_m
        innovation = predicted_drop_m / linearization_m - 1 + np.log(linearization_m / drops_m)

        cross_covariance = (self._covariances @ jacobian[..., None])[..., 0]
        variance = (cross_covariance * jacobian).sum(axis=-1) + (_BOX_JITTER * size.box_error) ** 2
        threshold = _SIZE_OUTLIER_THRESHOLD if self._has_fused else math.inf
        inflation = np.maximum(innovation**2 / variance / threshold, 1.0)
        variance *= inflation
        gain = cross_covariance / variance[..., None]
        self._means = np.clip(means + gain * innovation[..., None], *_STATE_LIMITS)
        self._covariances -= gain[..., None] * cross_covariance[..., None, :]
        setup_weights, is_first = self._weights.sum(axis=(0, 2)), not self._has_fused
        self._update_weights(innovation**2 / variance + np.log(variance * inflation**2))
        if not is_first:
            # A later change of size is a crouch, scale drift or a slope, and no evidence about the set-up.
            self._weights *= (setup_weights / self._weights.sum(axis=(0, 2)))[:, None]

    def fuse_flow(self, flow: GroundFlowMeasurement) -> bool:
        """Update with the ground's flow. Return whether the likeliest hypothesis explains it."""
        priors = self._means.reshape(-1, STATE_SIZE)
        covariances = self._covariances.reshape(-1, STATE_SIZE, STATE_SIZE)
        noise = flow.compute_noise_covariance()
        linear_ranges = _LINEAR_RANGES.copy()
        linear_ranges[RISE] *= flow.drop_m
        means, reductions = priors.copy(), np.zeros_like(covariances)
        costs, inflations = np.zeros((2, len(priors)))
        active = (-self._weights).argsort(axis=None, kind="stable")
        for _ in range(_MAX_ITERATION_COUNT):
            # Similar hypotheses share the linearization of the likeliest among them.
            geometry = means[active] @ self._to_geometry.T
            firsts, groups = _group_rows((geometry - self.correction.geometry) / linear_ranges)
            innovations, jacobians = flow.linearize(geometry[firsts])
            prior, mean = priors[active], means[active[firsts[groups]]]
            jacobians = (jacobians @ self._to_geometry)[groups]
            innovations = innovations[groups, :, None] + jacobians @ (mean - prior)[..., None]
            cross_covariances = jacobians @ covariances[active]
            innovation_covariances = cross_covariances @ jacobians.swapaxes(1, 2) + noise
            solved = np.linalg.solve(innovation_covariances, np.dstack([innovations, cross_covariances]))
            distances = (innovations[..., 0] * solved[..., 0]).sum(axis=1)
            inflation = inflations[active] = np.maximum(distances / _FLOW_OUTLIER_THRESHOLD, 1.0)
            updates = cross_covariances.swapaxes(1, 2) @ solved / inflation[:, None, None]
            means[active] = np.clip(prior + updates[..., 0], *_STATE_LIMITS)
            reductions[active] = updates[..., 1:]
            costs[active] = (
                distances / inflation
                + _FLOW_OUTLIER_THRESHOLD * np.log(inflation)
                + np.linalg.slogdet(innovation_covariances)[1]
            )
            steps = abs((means[active] - mean) @ self._to_geometry.T) / linear_ranges
            active = active[(steps.max(axis=1) > 1) & (self._weights.take(active) > _MIN_ITERATED_WEIGHT)]
            if not active.size:
                break
        if not np.isfinite(costs).all():
            return False
        self._means = means.reshape(self._means.shape)
        self._covariances -= ((reductions + reductions.swapaxes(1, 2)) / 2).reshape(self._covariances.shape)
        self._update_weights(costs.reshape(self._weights.shape))
        self._has_new_flow = True
        self.flow_count += 1
        return bool(inflations[self._weights.argmax()] <= 1)

    def update_outputs(self) -> None:
        # Sharpened weights hold the estimate at the reference and at the configured set-up until that is
        # clearly wrong, without a step.
        sharpened = self._weights * _compute_sharpening(self._weights.sum(axis=(1, 2)))[:, None, None]
        setup_weights = self._weights.sum(axis=(0, 2))
        # Only flow can show that the set-up is wrong.
        setup_weights[CORRECT_SETUP] = setup_weights[CORRECT_SETUP] if self.flow_count else 1.0
        sharpened *= _compute_sharpening(setup_weights)[:, None]
        weights = np.array([sharpened.ravel(), (self._weights * self._pessimistic_factors).ravel()])
        weights /= weights.sum(axis=1, keepdims=True)
        means = self._means.reshape(-1, STATE_SIZE)
        state = weights[0] @ means
        # The height bias is not applied, so that level ground has the reference's height.
        state[HEIGHT_BIAS] = 0.0
        self.correction = CameraCorrection(self._to_geometry @ state)
        self._gradient = complex(*self.correction.geometry[GRADIENT])

        offsets = means - state
        moments = (weights @ self._covariances.reshape(len(means), -1)).reshape(2, STATE_SIZE, -1)
        moments += weights[:, None] * offsets.T @ offsets
        self.setup_errors: Array = state[SETUP_STATES]
        self.setup_sigmas: Array = np.sqrt(abs(moments[1].diagonal()[SETUP_STATES]))
        to_geometry = self._to_geometry[: RISE + 1]
        selected, pessimistic = to_geometry @ moments @ to_geometry.T
        self.error_moments: Array = np.array([selected, _compute_excess(pessimistic, selected)])

        # The posterior is far from Gaussian, so the bound is read from the mixture's distribution.
        variances_m2 = abs(self._covariances[..., GROUND_RISE, GROUND_RISE].ravel())
        sigmas_m = np.sqrt(variances_m2 + self._to_geometry[RISE, HEIGHT_BIAS] ** 2)
        cdf = (
            compute_normal_cdf((_DISTANCES_M[:, None] - offsets[:, GROUND_RISE]) / sigmas_m)
            @ self._weights.ravel()
        )
        self.height_margin_m = float(np.interp(_BOUND_QUANTILE, cdf, _DISTANCES_M))

    def _update_weights(self, costs: Array) -> None:
        """Apply Bayes' rule. `costs` are -2 times the log-likelihoods."""
        self._weights *= np.exp(-0.5 * (costs - costs.min()))
        self._weights = np.maximum(self._weights / self._weights.sum(), _MIN_WEIGHT)
        self._has_fused = True

    def _apply_transitions(self, distance_m: float) -> None:
        """Apply the Markov transitions from flat to sloped terrain, and back to the reference's level."""
        departing_weights = self._weights[FLAT_TERRAINS] * -math.expm1(-distance_m * LEAVE_LEVEL_PER_M)
        sloped_covariances = self._covariances[FLAT_TERRAINS] + GRADIENT_VARIANCES[SLOPED_TERRAINS]

        means, covariances = self._means[DEPARTED], self._covariances[DEPARTED]
        rise_m, cross_covariance = means[..., GROUND_RISE], covariances[..., GROUND_RISE]
        rise_m2 = cross_covariance[..., GROUND_RISE] + 1e-6
        returning_weights = self._weights[DEPARTED] * -math.expm1(-distance_m * _REGAIN_LEVEL_PER_M)
        returning_weights *= np.exp(-0.5 * rise_m**2 / rise_m2)
        gain = cross_covariance / rise_m2[..., None]
        level_means = means - gain * rise_m[..., None]
        level_covariances = covariances - gain[..., None] * cross_covariance[..., None, :]
        level_means[..., GROUND_STATES] = 0.0
        level_covariances[..., GROUND_STATES] = level_covariances[..., GROUND_STATES, :] = 0.0

        self._weights[FLAT_TERRAINS] -= departing_weights
        self._weights[DEPARTED] -= returning_weights
        self._merge_hypothesis(
            SLOPED_TERRAINS, departing_weights, self._means[FLAT_TERRAINS], sloped_covariances
        )
        self._merge_hypothesis(LEVEL, returning_weights, level_means, level_covariances)

    def _merge_hypothesis(
        self, terrain: int | slice, weights: Array, means: Array, covariances: Array
    ) -> None:
        self._weights[terrain] += weights
        fraction = (weights / np.maximum(self._weights[terrain], 1e-300))[..., None]
        mean_offset = means - self._means[terrain]
        self._means[terrain] += fraction * mean_offset
        offset_covariance = ((1 - fraction) * mean_offset)[..., None] * mean_offset[..., None, :]
        self._covariances[terrain] += fraction[..., None] * (
            covariances - self._covariances[terrain] + offset_covariance
        )


def _group_rows(rows: Array) -> tuple[Array, Array]:
    """Group rows that round to the same integers. Return each group's first row, and each row's group."""
    first_by_cell: dict[tuple[float, ...], int] = {}
    firsts = [
        first_by_cell.setdefault(tuple(cell), index) for index, cell in enumerate(rows.round().tolist())
    ]
    unique_firsts = np.array(list(first_by_cell.values()))
    return unique_firsts, unique_firsts.searchsorted(firsts)


def _compute_log_drop_factor(depression_rad: Array, axis_fraction: float) -> tuple[Array, Array]:
    """Return the log of the drop at which a target has a given angular size, and its derivative."""
    depression_rad = np.clip(depression_rad, 0.02, math.pi - 0.02)
    sine, cosine = np.sin(depression_rad), np.cos(depression_rad)
    length = axis_fraction * abs(cosine) + 1 - axis_fraction
    return np.log(sine * length), cosine / sine - axis_fraction * np.sign(cosine) * sine / length


def _compute_sharpening(probabilities: Array) -> Array:
    """Return factors that favor the first hypothesis if it is likely, and the others if it is not."""
    factors = np.full(len(probabilities), max(1 - probabilities[0], 0.0) ** _SHARPNESS)
    factors[0] = _NOMINAL_ODDS * (_NOMINAL_ODDS * probabilities[0]) ** _SHARPNESS
    return factors


def _compute_excess(larger: Array, smaller: Array) -> Array:
    """Return the positive semidefinite part of the difference of two covariances, whatever their units."""
    sigmas = np.sqrt(abs(larger.diagonal() + smaller.diagonal()) + 1e-12)
    eigenvalues, vectors = np.linalg.eigh((larger - smaller) / np.outer(sigmas, sigmas))
    vectors *= sigmas[:, None]
    return np.asarray(vectors * np.maximum(eigenvalues, 0.0) @ vectors.T)
