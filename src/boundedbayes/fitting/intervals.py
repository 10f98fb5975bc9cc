"""Confidence intervals, active bounds and confounded parameters at a likelihood's maximum."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.fitting.derivatives import (
    MIN_CURVATURE,
    Bounds,
    Objective,
    evaluate_objective,
    get_diagonals,
    standardize_information,
)
from boundedbayes.fitting.optimizer import OptimizationResult
from boundedbayes.fitting.search_space import SearchSpace

NORMAL_QUANTILE_95 = 1.959963984540054  # two-sided
_SINGULAR_CURVATURE = 2e-5  # a smaller standardized curvature indicates a ridge
_RIDGE_TEST_CURVATURE = 0.1  # a smaller standardized curvature triggers the ridge test
_LOG_LIKELIHOOD_TOLERANCE = 1e-4
_PROFILE_BISECTION_COUNT = 6

type Profile = Callable[[int, float], float]
"""Maps a coordinate's index and value to the maximum of the log-likelihood over the others."""


class SamplingDesign(NamedTuple):
    """How the variance of the estimates follows from the information and the scores.

    The model-based variance is multiplied by `variance_inflation`. If `cluster_inflation` is not
    None, the variance is the larger of that and the sandwich estimate times `cluster_inflation`.
    """

    degrees_of_freedom: float
    variance_inflation: float = 1.0
    cluster_inflation: float | None = None


@dataclass(frozen=True)
class Intervals:
    """95% intervals in the optimizer's coordinates, in arrays of shape (problems, coordinates).

    `covariance` is over the coordinates inside their bounds. An interval extends `quantile`
    standard errors on each side, unless the estimate is at a bound. An inactive coordinate has no
    estimate, although the model is identified: an example is the slope of a curve that is 0 at
    every age. `p_values` are for a coefficient of 0, and NaN for other coordinates.
    """

    low: Floats
    high: Floats
    covariance: Floats
    quantile: float
    degrees_of_freedom: float
    is_at_bound: Bools
    has_no_effect: Bools
    is_confounded: Bools
    is_inactive: Bools
    p_values: Floats

    @property
    def is_unidentified(self) -> Bools:
        return self.has_no_effect | self.is_confounded

    @property
    def standard_errors(self) -> Floats:
        is_undefined = self.is_at_bound | np.isnan(self.low)
        return np.where(is_undefined, np.nan, get_diagonals(self.covariance) ** 0.5)


def resolve_flat_coordinates(
    objective: Objective, optimum: OptimizationResult, bounds: Bounds, is_excluded: Bools
) -> tuple[OptimizationResult, Bools]:
    """Move estimates on a plateau to its bound. Also returns the mask of those with no effect."""
    coordinates = optimum.coordinates.copy()
    has_no_effect = np.zeros(coordinates.shape, bool)
    is_flat = (get_diagonals(optimum.information) < 0.5) & (abs(optimum.scores.sum(axis=1)) < 0.5)
    is_flat &= ~is_excluded

    def compute_gain(index: int, value: float) -> Floats:
        candidate = coordinates.copy()
        candidate[:, index] = value
        return evaluate_objective(objective, candidate) - optimum.log_likelihood

    for index in np.flatnonzero(is_flat.any(axis=0)).tolist():
        low, high = bounds.low[index], bounds.high[index]
        low_gain, high_gain = compute_gain(index, low), compute_gain(index, high)
        is_constant = np.maximum(abs(low_gain), abs(high_gain)) < _LOG_LIKELIHOOD_TOLERANCE
        has_no_effect[:, index] = is_flat[:, index] & is_constant
        reaches_bound = np.maximum(low_gain, high_gain) > -_LOG_LIKELIHOOD_TOLERANCE
        should_move = is_flat[:, index] & ~is_constant & reaches_bound
        coordinates[should_move, index] = np.where(low_gain >= high_gain, low, high)[should_move]
    if (coordinates != optimum.coordinates).any():
        log_likelihood = evaluate_objective(objective, coordinates)
        optimum = replace(optimum, coordinates=coordinates, log_likelihood=log_likelihood)
    return optimum, has_no_effect


def compute_intervals(
    objective: Objective,
    optimum: OptimizationResult,
    space: SearchSpace,
    design: SamplingDesign,
    *,
    has_no_effect: Bools,
    is_inactive: Bools,
    profile: Profile,
    is_vectorized: bool,
) -> Intervals:
    """95% intervals from Student's t, in the likelihood's coordinates.

    `optimum`, `objective` and `profile` are in the coordinates of `space`.
    """
    coordinates, information, bounds = optimum.coordinates, optimum.information, space.bounds
    is_at_limit = (coordinates <= bounds.low) | (coordinates >= bounds.high)
    is_at_bound = is_at_limit & ~has_no_effect & ~is_inactive
    is_interior = ~(is_at_limit | has_no_effect | is_inactive)
    is_redundant = _find_redundant_spreads(information, is_interior, space)
    is_inactive, is_interior = is_inactive | is_redundant, is_interior & ~is_redundant
    inverse, is_confounded = _invert_information(information, is_interior)
    if len(coordinates) == 1:
        is_confounded |= _find_ridge_coordinates(objective, optimum, bounds, ~is_redundant)
    quantile = float(stdtrit(design.degrees_of_freedom, 0.975))
    covariance, score_covariance = inverse * design.variance_inflation, np.zeros(inverse.shape)
    if design.cluster_inflation is not None:
        scores = optimum.scores - optimum.scores.mean(axis=1, keepdims=True)
        score_covariance = scores.mT @ scores * design.cluster_inflation
        sandwich = inverse @ score_covariance @ inverse
        covariance = _combine_covariances(covariance, sandwich, scores.shape[1])
    covariance = space.matrix.T @ covariance @ space.matrix
    estimates, standard_errors = space.decode(coordinates), get_diagonals(covariance) ** 0.5
    lower, upper = estimates - quantile * standard_errors, estimates + quantile * standard_errors
    t_statistics = np.full(coordinates.shape, np.nan)
    coefficients = [index for curve in space.curves for index in curve.coefficients]
    np.divide(estimates, standard_errors, out=t_statistics, where=standard_errors > 0)

    for index in np.flatnonzero(is_at_bound.any(axis=0)).tolist():
        estimate, is_one_sided = coordinates[:, index], is_at_bound[:, index]
        if index in coefficients:
            # The linearized profile does not hold across the range of a slope.
            total_effect = float(np.vdot(inverse, score_covariance))
            scale = max(design.variance_inflation, total_effect / max(int(is_interior.sum()), 1))
            limit, t_statistics[0, index] = _profile_coefficient(
                profile, optimum, index, quantile, scale
            )
        else:
            # As this coordinate leaves its bound, the others follow the linearized profile.
            inward_sign = np.where(estimate <= bounds.low[index], 1.0, -1.0) * is_one_sided
            direction = -(inverse @ information[..., index, None])[..., 0]
            direction[:, index] += 1
            design_effect = _compute_design_effect(direction, information, score_covariance)
            decrease = quantile**2 / 2 * np.maximum(design.variance_inflation, design_effect)
            limit = _find_profile_limit(
                objective,
                optimum,
                direction * inward_sign[:, None],
                decrease,
                bounds,
                is_vectorized,
            )[:, index]
        limit = estimates[:, index] + (limit - estimate) * space.matrix[index, index]
        ends = np.sort([limit, estimates[:, index]], axis=0)
        lower[is_one_sided, index], upper[is_one_sided, index] = ends[:, is_one_sided]
    has_no_interval = has_no_effect | is_confounded | is_inactive
    for curve in space.curves:
        # An arbitrary limit fixes the slope, so the intercept would be spuriously precise.
        has_no_interval[:, curve.levels] |= is_at_bound[:, curve.coefficients].any(axis=1)[:, None]
    has_p_value = np.isin(np.arange(coordinates.shape[1]), coefficients) & ~has_no_interval
    p_values = 2 * stdtr(design.degrees_of_freedom, -abs(t_statistics))
    return Intervals(
        low=np.where(has_no_interval, np.nan, lower),
        high=np.where(has_no_interval, np.nan, upper),
        covariance=covariance,
        quantile=quantile,
        degrees_of_freedom=design.degrees_of_freedom,
        is_at_bound=is_at_bound,
        has_no_effect=has_no_effect,
        is_confounded=is_confounded,
        is_inactive=is_inactive,
        p_values=np.where(has_p_value, p_values, np.nan),
    )


def _invert_information(information: Floats, is_interior: Bools) -> tuple[Floats, Bools]:
    """The inverse over the interior coordinates, and the mask of those in its null space."""
    standardized, scales = standardize_information(information, is_interior)
    eigenvalues, eigenvectors = np.linalg.eigh(standardized)
    inverse = (eigenvectors / np.maximum(abs(eigenvalues), 1e-12)[:, None]) @ eigenvectors.mT
    inverse *= (is_interior / scales)[:, None] * (is_interior / scales)[..., None]
    return inverse, _find_loaded_coordinates(eigenvectors, abs(eigenvalues) < _SINGULAR_CURVATURE)


def _find_redundant_spreads(information: Floats, is_interior: Bools, space: SearchSpace) -> Bools:
    """The mask of SDs that the other SDs of the same predictor offset exactly.

    If a `spread` is 0 in all other conditions, only its sum of squares with a deviation matters.
    """
    is_redundant = np.zeros(is_interior.shape, bool)
    for curve in space.curves:
        for count, index in enumerate(curve.spreads[1:], 2):
            is_tested = np.isin(np.arange(is_interior.shape[1]), curve.spreads[:count])
            standardized, _ = standardize_information(
                information, is_tested & is_interior & ~is_redundant
            )
            is_singular = abs(np.linalg.eigvalsh(standardized)).min(axis=1) < 0.002
            is_redundant[:, index] = is_singular & is_interior[:, index]
    return is_redundant


def _combine_covariances(model: Floats, sandwich: Floats, cluster_count: int) -> Floats:
    """The larger of the two variances of each coordinate, and correlations from their average.

    The sandwich has the weight `cluster_count`, and the model that of the number of coordinates.
    """
    average = cluster_count * sandwich + model.shape[1] * model
    variances = np.maximum(get_diagonals(model), get_diagonals(sandwich))
    factors = np.sqrt(variances / np.maximum(get_diagonals(average), 1e-300))
    return np.asarray(average * factors[:, None] * factors[..., None])


def _profile_coefficient(
    profile: Profile, optimum: OptimizationResult, index: int, quantile: float, scale: float
) -> tuple[Floats, float]:
    """The other end of the interval of a coefficient at its bound, and its statistic against 0.

    The statistic is the root of the likelihood ratio over `scale`. If it does not reject 0, the
    interval is the coefficient's whole range.
    """

    def compute_statistic(value: float) -> float:
        return float(np.sqrt(2 * max(optimum.log_likelihood[0] - profile(index, value), 0) / scale))

    estimate, statistic = optimum.coordinates[:, index], compute_statistic(0.0)
    if statistic < quantile:
        return -estimate, statistic
    # The profile is nearly flat at steep slopes, so the bisection is on the slope's square root.
    outside, inside = 0.0, 1.0
    for _ in range(_PROFILE_BISECTION_COUNT):
        middle = (outside + inside) / 2
        if compute_statistic(estimate[0] * middle**2) < quantile:
            inside = middle
        else:
            outside = middle
    return estimate * outside**2, statistic


def _compute_design_effect(
    direction: Floats, information: Floats, score_covariance: Floats
) -> Floats:
    """The ratio of the score's variance to the curvature along `direction`, or 0 if it is flat."""
    curvature, variance = (
        (direction[:, None] @ matrix @ direction[..., None]).ravel()
        for matrix in (information, score_covariance)
    )
    ratio: Floats = variance / np.maximum(curvature, MIN_CURVATURE)
    return np.where(curvature > MIN_CURVATURE, ratio, 0.0)


def _find_loaded_coordinates(eigenvectors: Floats, is_selected: Bools) -> Bools:
    """The mask of coordinates with a loading above 0.05 on a selected eigenvector."""
    return np.asarray(((abs(eigenvectors) > 0.05) & is_selected[..., None, :]).any(axis=-1))


def _find_ridge_coordinates(
    objective: Objective, optimum: OptimizationResult, bounds: Bounds, is_tested: Bools
) -> Bools:
    """The mask of coordinates in a direction along which no participant's likelihood changes.

    Along a curved ridge, the Hessian is singular only at the exact maximum. The participants'
    gradients are orthogonal to the ridge everywhere, so they are tested at a generic nearby point.
    """
    is_curved = (get_diagonals(optimum.information) > 0.01) & is_tested
    standardized, scales = standardize_information(optimum.information, is_curved)
    is_on_ridge = np.zeros(is_curved.shape, bool)
    if np.linalg.eigvalsh(standardized)[0, 0] > _RIDGE_TEST_CURVATURE:
        return is_on_ridge
    test_point = optimum.coordinates + np.minimum(0.3 / scales, 0.01)
    test_point = np.clip(test_point, bounds.low + 1e-4, bounds.high - 1e-4)
    steps = np.diag(np.minimum(1e-3 / scales[0], 1e-5))[is_curved[0]]
    values = objective(test_point[:, None] + np.vstack([steps, -steps]))[0]
    scores = (values[:, : len(steps)] - values[:, len(steps) :]) / (2 * steps @ scales[0])
    if is_curved.any() and len(np.unique(scores, axis=0)) > is_curved.shape[1]:
        eigenvalues, eigenvectors = np.linalg.eigh(scores.T @ scores)
        submatrix = standardized[0][np.ix_(is_curved[0], is_curved[0])]
        curvatures = ((submatrix @ eigenvectors) * eigenvectors).sum(axis=0)
        is_null = (eigenvalues < 1e-9 * eigenvalues[-1]) & (curvatures < _RIDGE_TEST_CURVATURE)
        is_on_ridge[is_curved] = _find_loaded_coordinates(eigenvectors, is_null)
    return is_on_ridge


def _find_profile_limit(
    objective: Objective,
    optimum: OptimizationResult,
    direction: Floats,
    decrease: Floats,
    bounds: Bounds,
    is_vectorized: bool,
) -> Floats:
    """The point along `direction` where the log-likelihood is `decrease` below its maximum."""
    min_distance = np.full((len(direction), 1), 1e-12)
    max_distance = np.full((len(direction), 1), (bounds.high - bounds.low).max())
    threshold = (optimum.log_likelihood - decrease)[:, None]
    point_count, iteration_count = (15, 4) if is_vectorized else (1, 14)
    exponents = np.linspace(0, 1, point_count + 2)
    for _ in range(iteration_count):
        distances = min_distance * (max_distance / min_distance) ** exponents
        points = optimum.coordinates[:, None] + distances[:, 1:-1, None] * direction[:, None]
        is_inside = objective(points.clip(*bounds)).sum(axis=1) >= threshold
        inside_count = is_inside.cumprod(axis=1).sum(axis=1, keepdims=True)
        min_distance = np.take_along_axis(distances, inside_count, axis=1)
        max_distance = np.take_along_axis(distances, inside_count + 1, axis=1)
    return np.asarray(np.clip(optimum.coordinates + max_distance * direction, *bounds))
