"""Maximize a marginal likelihood jointly, or separately for each participant."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, isnan
from multiprocessing import parent_process
from typing import Self

import numpy as np
from scipy.special import stdtrit

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes._core.progress import show_progress
from boundedbayes.fitting.derivatives import evaluate_objective
from boundedbayes.fitting.intervals import (
    NORMAL_QUANTILE_95,
    Intervals,
    SamplingDesign,
    compute_intervals,
    resolve_flat_coordinates,
)
from boundedbayes.fitting.local_search import LocalSearch
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.optimizer import (
    OptimizationResult,
    run_lbfgs,
    smooth_derivatives,
)
from boundedbayes.fitting.plateaus import BoundaryPoint, find_restart, move_curves_to_bounds
from boundedbayes.fitting.recentering import converge_expansion
from boundedbayes.fitting.search_space import create_search_space

MAX_RESTARTS = 4
_SMALL_LOG_ODDS = -5.0
_PLATEAU_TOLERANCE = 1e-3  # a smaller change in the log-likelihood counts as none
_SAMPLING_TOLERANCE = 0.02  # the same, under importance sampling


@dataclass(frozen=True)
class MaximumLikelihoodEstimate(ABC):
    """The optimum of one problem or, if `is_per_participant`, of one for each participant."""

    likelihood: MarginalLikelihood  # with the integration and expansion that the search ended with
    is_per_participant: bool
    optimum: OptimizationResult
    has_no_effect: Bools

    @cached_property
    @abstractmethod
    def intervals(self) -> Intervals:
        """In the coordinates of `likelihood`, as `optimum` is."""

    @property
    def integration_error(self) -> float | None:
        """The standard error of the log-likelihood, if it is from `likelihood`'s sampler."""
        return None


@dataclass(frozen=True)
class _SearchResult(MaximumLikelihoodEstimate):
    """With the final state of the search, in its own coordinates."""

    _search: LocalSearch
    _search_optimum: OptimizationResult
    _boundary: BoundaryPoint

    @classmethod
    def from_search(
        cls,
        search: LocalSearch,
        optimum: OptimizationResult,
        boundary: BoundaryPoint,
        has_no_effect: Bools,
    ) -> Self:
        search, decoded = (
            replace(search, advance_progress=None),
            search.space.decode_optimum(optimum),
        )
        return cls(
            search.likelihood,
            search.is_per_participant,
            decoded,
            has_no_effect,
            search,
            optimum,
            boundary,
        )

    @cached_property
    def intervals(self) -> Intervals:
        search, optimum = self._search, self._search_optimum
        boundary = self._boundary._replace(coordinates=optimum.coordinates)
        intervals = compute_intervals(
            search.evaluate_points,
            optimum,
            search.space,
            self._describe_design(),
            has_no_effect=self.has_no_effect,
            is_inactive=boundary.is_inactive,
            profile=partial(search.compute_profile, boundary),
            is_vectorized=self.likelihood.is_vectorized,
        )
        transforms = self.likelihood.transforms.values()
        limits = [t.low for t in transforms], [t.high for t in transforms]
        return replace(
            intervals, low=intervals.low.clip(*limits), high=intervals.high.clip(*limits)
        )

    @property
    def integration_error(self) -> float | None:
        if not self.likelihood.integrator.is_stochastic:
            return None
        return self.likelihood.estimate_integration_error(self.optimum.coordinates)

    def _describe_design(self) -> SamplingDesign:
        likelihood = self.likelihood
        participant_count = int(np.count_nonzero(self._search.participant_mask))
        if self.is_per_participant:
            row_count = np.median(likelihood.row_counts)
            return SamplingDesign(max(row_count - len(likelihood.transforms), 1))
        if likelihood.has_participant_effects:
            # Maximum likelihood underestimates a spread by the number of its fixed effects.
            fixed_effect_keys = {
                key
                for predictor in likelihood.predictors
                for key in predictor.transforms
                if predictor.has_random_effect and key not in predictor.spread_keys
            }
            fixed_effect_count = len(fixed_effect_keys) / len(likelihood.random_effects)
            degrees_of_freedom = max(participant_count - fixed_effect_count, 1)
            inflation = participant_count / degrees_of_freedom
            return SamplingDesign(degrees_of_freedom, inflation, inflation)
        if participant_count == 1:
            return SamplingDesign(inf)
        # The narrowest interval is the likelihood's own, which has a normal quantile.
        degrees_of_freedom = participant_count - 1
        deflation = (NORMAL_QUANTILE_95 / float(stdtrit(degrees_of_freedom, 0.975))) ** 2
        return SamplingDesign(degrees_of_freedom, deflation, participant_count / degrees_of_freedom)


def maximize_likelihood(
    likelihood: MarginalLikelihood,
    *,
    is_per_participant: bool = False,
    participant_mask: Bools | None = None,
    start: Floats | None = None,
) -> MaximumLikelihoodEstimate:
    """Fit the participants in `participant_mask`; by default, all who have data."""
    if participant_mask is None:
        participant_mask = likelihood.has_data
    space = create_search_space(likelihood)
    search = LocalSearch(likelihood, space, is_per_participant, participant_mask)
    if not likelihood.transforms:
        return _evaluate_fixed_model(search)
    # A study's worker processes share the terminal with its own progress bar.
    is_shown = parent_process() is None
    with show_progress("Fitting", None, unit="evaluations", enabled=is_shown) as advance_progress:
        search = replace(search, advance_progress=advance_progress)
        if start is None:
            search, start = _search_start_grid(search)
        else:
            start = space.encode(start)
        search, optimum = _find_global_maximum(search, start)
        return _finish_search(search, optimum)


def _find_global_maximum(
    search: LocalSearch, start: Floats
) -> tuple[LocalSearch, OptimizationResult]:
    """Search from `start`, then from any better point on a plateau's grid, then more accurately."""
    space = search.space
    if search.likelihood.is_expensive and not search.is_per_participant and start.shape[1] > 3:
        search, start = _improve_start(search, start)
    points = space.decode(start[:, None])
    search = search.replace_likelihood(search.likelihood.initialize_approximation(points))
    if search.uses_quasi_newton:
        node_count = search.likelihood.integrator.node_counts[0]
        search = search.replace_likelihood(search.likelihood.limit_node_count(node_count))
    search, optimum = search.find_local_maximum(start)
    for _ in range(0 if search.is_per_participant else MAX_RESTARTS):
        if (restart := find_restart(search.evaluate_points, optimum, space)) is None:
            break
        search, optimum = search.find_local_maximum(restart)
    while True:  # until the rule is accurate at its own maximum; there are only a few rules
        adapted = search.adapt_integration(optimum.coordinates)
        coordinates = space.decode(optimum.coordinates)
        refined = adapted.likelihood.refine_quadrature(coordinates, is_smooth=search.is_smooth)
        if refined is adapted.likelihood:
            break
        search, optimum = search.replace_likelihood(refined).find_local_maximum(optimum.coordinates)
    if adapted is not search:
        log_likelihood = evaluate_objective(adapted.evaluate_points, optimum.coordinates)
        optimum = replace(optimum, log_likelihood=log_likelihood)
    return adapted, optimum


def _finish_search(search: LocalSearch, optimum: OptimizationResult) -> MaximumLikelihoodEstimate:
    """Move flat coordinates to their bounds, and compute the Hessian over the others."""
    space, no_coordinates = search.space, np.zeros(optimum.coordinates.shape, bool)
    boundary = BoundaryPoint(optimum.coordinates, no_coordinates, no_coordinates)
    if not search.is_per_participant:
        search, boundary = _resolve_plateaus(search, optimum)
    if search.likelihood.integrator.is_stochastic:
        boundary = _freeze_negligible_spreads(search, boundary)
    search = search.pin_nodes(boundary.coordinates)
    if search.uses_quasi_newton or search.has_pinned_nodes or boundary.is_frozen.any():
        optimum = search.run_newton(boundary.coordinates, boundary.is_frozen)
    search, optimum = converge_expansion(search, optimum, boundary.is_frozen)

    likelihood, objective = search.likelihood, search.evaluate_points
    # A frozen level is still tested, since it has no effect if both of its bounds fit equally well.
    is_excluded = boundary.is_frozen.copy()
    is_excluded[:, [index for curve in space.curves for index in curve.levels]] = False
    # An expansion in the task's parameters is not accurate as far as their bounds.
    is_excluded |= np.isin(list(likelihood.transforms), likelihood.task_keys)
    optimum, has_no_effect = resolve_flat_coordinates(objective, optimum, space.bounds, is_excluded)
    if not (search.is_smooth or search.is_per_participant or likelihood.is_expensive):
        optimum = smooth_derivatives(objective, optimum, space.bounds)
    if search.is_per_participant:  # a model with as many parameters as rows is saturated
        has_no_effect |= (likelihood.row_counts <= (~has_no_effect).sum(axis=1))[:, None]
    return _SearchResult.from_search(search, optimum, boundary, has_no_effect)


def _resolve_plateaus(
    search: LocalSearch, optimum: OptimizationResult
) -> tuple[LocalSearch, BoundaryPoint]:
    """Move curves to their bounds, and replace each insignificant spike by a constant.

    A spike is a curve of a probability whose slope is at its limit, so that it is 0 for all but the
    participants at one end. Noise often favors one when the true probability is 0.
    """
    space, is_constant = search.space, np.zeros(optimum.coordinates.shape, bool)
    point = move_curves_to_bounds(search.evaluate_points, optimum, space, _PLATEAU_TOLERANCE)
    for curve in space.curves:
        is_steep = (point.is_frozen & ~point.is_inactive)[0, curve.coefficients]
        is_spike = is_steep.any() and (point.coordinates[0, curve.levels] < 0).any()
        if not (curve.link == "logit" and is_spike):
            continue
        start, is_frozen = optimum.coordinates.copy(), is_constant.copy()
        start[:, curve.levels], start[:, curve.coefficients] = _SMALL_LOG_ODDS, 0
        is_frozen[:, curve.coefficients] = True
        constant_search, constant = search.find_local_maximum(start, is_frozen)
        if optimum.log_likelihood - constant.log_likelihood < NORMAL_QUANTILE_95**2 / 2:
            search, optimum, is_constant = constant_search, constant, is_frozen
            point = move_curves_to_bounds(
                search.evaluate_points, optimum, space, _PLATEAU_TOLERANCE
            )
    return search, BoundaryPoint(
        point.coordinates, point.is_frozen | is_constant, point.is_inactive | is_constant
    )


def _freeze_negligible_spreads(search: LocalSearch, point: BoundaryPoint) -> BoundaryPoint:
    """Fix spreads near 0 at 0. There, sampling error is of first order and dominates a Hessian."""
    spreads = [index for curve in search.space.curves for index in curve.spreads]
    coordinates, is_frozen = point.coordinates, point.is_frozen.copy()
    min_value = evaluate_objective(search.evaluate_points, coordinates) - _SAMPLING_TOLERANCE
    for index in spreads:
        if coordinates[0, index] < 0.1:  # an SD of 0.07
            candidate = coordinates.copy()
            candidate[0, index] = 0
            if evaluate_objective(search.evaluate_points, candidate) > min_value:
                coordinates, is_frozen[0, index] = candidate, True
    return point._replace(coordinates=coordinates, is_frozen=is_frozen)


def _evaluate_fixed_model(search: LocalSearch) -> MaximumLikelihoodEstimate:
    """The result for a model with no free parameters."""
    coordinates, no_coordinates = np.zeros((1, 0)), np.zeros((1, 0), bool)
    initial = search.likelihood.initialize_approximation(coordinates[:, None])
    likelihood, requires_new_search = initial.recenter_approximation(coordinates)
    evaluated = search.replace_likelihood(likelihood if requires_new_search else initial)
    optimum = OptimizationResult(
        coordinates,
        log_likelihood=evaluate_objective(evaluated.evaluate_points, coordinates),
        scores=np.zeros((1, 1, 0)),
        information=np.zeros((1, 0, 0)),
        has_converged=np.ones(1, bool),
    )
    boundary = BoundaryPoint(coordinates, no_coordinates, no_coordinates)
    search = search.replace_likelihood(likelihood)
    return _SearchResult.from_search(search, optimum, boundary, no_coordinates)


def _search_start_grid(search: LocalSearch) -> tuple[LocalSearch, Floats]:
    """The search that was evaluated, and a start from a grid search on each coordinate in turn.

    The values that the scenario simulates with are used only if the likelihood is too expensive
    for the grid search, so that a fit to simulated data does not start at the true values.
    """
    likelihood, space = search.likelihood, search.space
    problem_count = likelihood.participant_count if search.is_per_participant else 1
    start = np.tile([grid[0] for grid in space.start_grids], (problem_count, 1))
    is_specified = np.zeros(start.shape[1], bool)
    if likelihood.is_expensive:
        values = likelihood.specified_values
        specified = np.array(
            [t.encode(float(values[key])) for key, t in likelihood.transforms.items()]
        )
        is_specified = ~np.isnan(specified)
        encoded = space.encode(
            np.where(is_specified, specified.clip(-1e6, 1e6), space.decode(start))
        )
        start = np.where(is_specified, encoded, start)
    for index, grid in enumerate(space.start_grids):
        if len(grid) > 1 and not is_specified[index]:
            points = np.repeat(start[:, None], len(grid), axis=1)
            points[..., index] = grid
            search = search.replace_likelihood(
                search.likelihood.initialize_approximation(space.decode(points), marginalize=False)
            )
            totals = search.evaluate_points(points, marginalize=False).sum(axis=1)
            start[:, index] = grid[totals.argmax(axis=1)]
    return search, start


def _improve_start(search: LocalSearch, start: Floats) -> tuple[LocalSearch, Floats]:
    """The search recentered at the result of L-BFGS from `start`, and that result."""
    likelihood, space = search.likelihood, search.space
    if not any(isnan(likelihood.specified_values[key]) for key in likelihood.transforms):
        likelihood = _try_recentering(likelihood, space.decode(start))
    likelihood = likelihood.initialize_approximation(space.decode(start[:, None]))
    search = search.replace_likelihood(likelihood).adapt_integration(start)
    start = run_lbfgs(search.evaluate_points, start, space.bounds)
    return search.replace_likelihood(
        _try_recentering(search.likelihood, space.decode(start))
    ), start


def _try_recentering(likelihood: MarginalLikelihood, coordinates: Floats) -> MarginalLikelihood:
    try:
        return likelihood.recenter_approximation(coordinates).approximation
    except InputError:  # a failed truncation check is an error only at the final estimate
        return likelihood
