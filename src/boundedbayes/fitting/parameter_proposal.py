"""An importance sampler for the posterior of the population's parameters, under weak priors.

Each parameter is sampled as a *variate* in which its posterior is close to normal even if its
estimate is at a bound. The proposal is the Laplace approximation in these variates.

| Coordinate of the `SearchSpace` | Prior | Variate |
|---|---|---|
| An SD | Half-Cauchy(1) | Its square root |
| A level on a log or logit link | Logistic | The arcsine of the root of its inverse logit |
| A coefficient on such a link | Normal(0, 1) | Itself |
| Another with a finite range | Uniform | The arcsine of the root of its fraction of the range |
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.fitting.derivatives import Bounds, compute_derivatives, get_diagonals
from boundedbayes.fitting.importance_sampling import draw_sobol_normals
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.optimizer import maximize_objective, run_quasi_newton
from boundedbayes.fitting.search_space import COEFFICIENT_LIMIT, SearchSpace, create_search_space
from boundedbayes.fitting.transforms import create_spread_transform

_SCALE_INFLATION = 1.1
_MAX_FINITE_RANGE = 1e4  # a coordinate with a wider range counts as unbounded
_MIN_VARIATE = 1e-9  # keeps the prior's density positive


@dataclass(frozen=True)
class _Variates:
    """The map from variates to search coordinates. The masks are over all coordinates."""

    space: SearchSpace
    estimate: Floats
    is_sampled: Bools  # the others stay at `estimate`
    is_spread: Bools
    is_level: Bools
    is_coefficient: Bools
    is_fraction: Bools

    @property
    def bounds(self) -> Bounds:
        low, high = (self.encode(limits) for limits in self.space.bounds)
        margin = _MIN_VARIATE * (self.is_spread | self.is_level | self.is_fraction)[self.is_sampled]
        return Bounds(low + margin, high - margin)

    def encode(self, coordinates: Floats) -> Floats:
        variates, (low, high) = coordinates.copy(), self.space.bounds
        fractions = np.where(self.is_level, expit(coordinates), (coordinates - low) / (high - low))
        is_angle = self.is_level | self.is_fraction
        variates[is_angle] = np.arcsin(np.sqrt(fractions[is_angle]))
        variates[self.is_spread] = (
            create_spread_transform().decode(coordinates[self.is_spread]) ** 0.5
        )
        return variates[self.is_sampled]

    def decode(self, variates: Floats) -> tuple[Floats, Floats]:
        """The likelihood's coordinates, and the log prior density of the variates."""
        values = np.zeros((*variates.shape[:-1], len(self.estimate)))
        values[..., self.is_sampled] = variates
        low, high = self.space.bounds
        roots, levels, fractions, coefficients = (
            values[..., mask]
            for mask in (self.is_spread, self.is_level, self.is_fraction, self.is_coefficient)
        )
        log_prior = (np.log(roots) - np.log1p(roots**4)).sum(axis=-1)
        log_prior += np.log(np.sin(2 * values[..., self.is_level | self.is_fraction])).sum(axis=-1)
        log_prior -= ((coefficients * COEFFICIENT_LIMIT / high[self.is_coefficient]) ** 2).sum(
            -1
        ) / 2
        values[..., self.is_spread] = create_spread_transform().encode(roots**2)
        values[..., self.is_level] = 2 * np.log(np.tan(levels))
        values[..., self.is_fraction] = (
            low[self.is_fraction] + (high - low)[self.is_fraction] * np.sin(fractions) ** 2
        )
        return self.space.decode(np.where(self.is_sampled, values, self.estimate)), log_prior


class ParameterDraws(NamedTuple):
    """Points in the likelihood's coordinates, with the log ratio of the prior to the proposal."""

    points: Floats  # (1, draws, free parameters)
    center: Floats  # (1, free parameters)
    variates: Floats  # (draws, sampled parameters)
    log_weights: Floats


@dataclass(frozen=True)
class ParameterProposal:
    """A normal distribution of the variates."""

    variate_map: _Variates
    mean: Floats
    covariance: Floats

    def draw_points(self, count: int) -> ParameterDraws:
        normals = draw_sobol_normals(max(len(self.mean), 1), 1, count, 0)[0, : len(self.mean)]
        variates = self.mean + _SCALE_INFLATION * (np.linalg.cholesky(self.covariance) @ normals).T
        clipped = variates.clip(*self.variate_map.bounds)
        points, log_prior = self.variate_map.decode(clipped)
        log_weights = log_prior + (normals**2).sum(axis=0) / 2
        log_weights[(clipped != variates).any(axis=1)] -= 1e3
        center, _ = self.variate_map.decode(self.mean[None])
        return ParameterDraws(points[None], center, clipped, log_weights)

    def match_moments(self, variates: Floats, weights: Floats) -> ParameterProposal:
        """Move the proposal towards the moments of the weighted `variates`."""
        mean = weights @ variates
        covariance = (variates - mean).T * weights @ (variates - mean)
        shrinkage = len(mean) / (len(mean) + 1 / (weights @ weights))
        covariance += shrinkage * (self.covariance - covariance)
        return replace(self, mean=mean, covariance=covariance)


def create_parameter_proposal(solution: MaximumLikelihoodEstimate) -> ParameterProposal:
    """The Laplace approximation, from a search that starts near the estimate."""
    variate_map = _create_variate_map(solution)
    start, bounds = _choose_start(solution, variate_map), variate_map.bounds
    if not start.size:
        return ParameterProposal(variate_map, start[0], np.zeros((0, 0)))
    likelihood = solution.likelihood.limit_node_count(
        solution.likelihood.integrator.default_node_count
    )
    likelihood = likelihood.fix_integration_region(variate_map.decode(start)[0])
    participant_count = int(likelihood.has_data.sum())

    def compute_log_posterior(variates: Floats) -> Floats:
        points, log_prior = variate_map.decode(variates)
        terms = likelihood.compute_log_likelihood(points)[likelihood.has_data]
        return (terms + log_prior / participant_count)[None]

    if participant_count > 2 * start.size:
        mode = run_quasi_newton(compute_log_posterior, start, bounds, tolerance=0.3)
    else:
        mode = maximize_objective(
            compute_log_posterior, start, bounds, is_smooth=False, is_vectorized=False
        )
    # Differences over half a standard error suit a proposal better than the curvature at the mode.
    step_sizes = 0.5 / np.sqrt(abs(get_diagonals(mode.information)) + 1)
    margins = np.minimum(mode.coordinates - bounds.low, bounds.high - mode.coordinates)
    step_sizes = np.minimum(step_sizes, margins / 2 + _MIN_VARIATE)
    derivatives = compute_derivatives(compute_log_posterior, mode.coordinates, step_sizes, bounds)
    scales = np.sqrt(abs(derivatives.information[0].diagonal()) + 1e-6)
    eigenvalues, axes = np.linalg.eigh(derivatives.information[0] / np.outer(scales, scales))
    covariance = axes / np.maximum(abs(eigenvalues), 0.01) @ axes.T / np.outer(scales, scales)
    return ParameterProposal(variate_map, mode.coordinates[0], covariance)


def _create_variate_map(solution: MaximumLikelihoodEstimate) -> _Variates:
    """The task's parameters, whose likelihood is a local expansion, are not sampled."""
    likelihood, space = solution.likelihood, create_search_space(solution.likelihood)
    is_sampled = ~np.isin(list(likelihood.transforms), likelihood.task_keys)
    is_sampled &= ~solution.intervals.has_no_effect[0]
    is_spread, is_level, is_coefficient = np.zeros((3, len(is_sampled)), bool)
    for curve in space.curves:
        is_spread[curve.spreads] = True
        is_level[curve.levels] = is_coefficient[curve.coefficients] = curve.has_plateaus
    is_fraction = (space.bounds.high - space.bounds.low < _MAX_FINITE_RANGE) & ~(
        is_spread | is_level | is_coefficient
    )
    masks = (is_sampled & mask for mask in (is_spread, is_level, is_coefficient, is_fraction))
    return _Variates(space, space.encode(solution.optimum.coordinates)[0], is_sampled, *masks)


def _choose_start(solution: MaximumLikelihoodEstimate, variate_map: _Variates) -> Floats:
    """The estimate, moved off its bounds and plateaus, as (1, sampled parameters)."""
    space, intervals, start = variate_map.space, solution.intervals, variate_map.estimate.copy()
    # The offset of each one-sided interval's other end.
    extents = intervals.low[0] + intervals.high[0] - 2 * solution.optimum.coordinates[0]
    extents /= space.matrix.diagonal()
    is_one_sided = intervals.is_at_bound[0] & np.isfinite(extents) & ~variate_map.is_coefficient
    start[is_one_sided] += np.where(variate_map.is_level, extents - np.sign(extents), extents / 4)[
        is_one_sided
    ]
    start[variate_map.is_spread & (start <= 0)] = create_spread_transform().start_coordinates[0]
    for curve in space.curves:
        is_determined = intervals.standard_errors[0, curve.coefficients] < abs(
            space.matrix.diagonal()[curve.coefficients]
        )
        if curve.has_plateaus and not (is_determined.all() or is_one_sided[curve.levels].any()):
            start[curve.coefficients] = start[curve.coefficients].clip(-1, 1)
            start[curve.levels] = start[curve.levels].clip(-5, 5)
    return np.asarray(variate_map.encode(start.clip(*space.bounds)).clip(*variate_map.bounds)[None])
