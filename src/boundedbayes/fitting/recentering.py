"""Move a `LocalLikelihood`'s expansion point to its estimate, within a trust region.

An expansion is exact in value and gradient only. Where the data determine a task parameter weakly,
the omitted curvature is as large as the data's, so a full step to the expansion's maximum can
overshoot and cycle. Each step is therefore checked against a new expansion at its end.
"""

from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.fitting.derivatives import Bounds, evaluate_objective
from boundedbayes.fitting.local_search import LocalSearch
from boundedbayes.fitting.optimizer import OptimizationResult

MAX_RECENTERINGS = 25
_MIN_GAIN = 0.01  # in the log-likelihood: a step of a seventh of a standard error
_MIN_RADIUS = 0.02


class _ExpansionPoint(NamedTuple):
    """A search whose likelihood is expanded at `coordinates`, and its value there."""

    search: LocalSearch
    coordinates: Floats
    log_likelihood: float


def converge_expansion(
    search: LocalSearch, optimum: OptimizationResult, is_frozen: Bools
) -> tuple[LocalSearch, OptimizationResult]:
    """A search whose expansion is valid at its maximum, and that maximum."""
    likelihood = search.likelihood
    is_restricted = np.isin(list(likelihood.transforms), likelihood.task_keys)
    center: _ExpansionPoint | None = None
    radius = inf
    for _ in range(MAX_RECENTERINGS):
        try:
            recentering = search.likelihood.recenter_approximation(
                search.space.decode(optimum.coordinates)
            )
        except InputError:  # the step left the region where enumeration is accurate
            if center is None or radius <= _MIN_RADIUS:
                raise
            candidate = center._replace(log_likelihood=-inf)
        else:
            search = search.replace_likelihood(recentering.approximation)
            if not recentering.requires_new_search:
                return search, optimum
            if not is_restricted.any():
                optimum = search.run_newton(optimum.coordinates, is_frozen)
                continue
            value = evaluate_objective(search.evaluate_points, optimum.coordinates)
            candidate = _ExpansionPoint(search, optimum.coordinates, float(value[0]))
        if center is not None:
            step_length = abs(optimum.coordinates - center.coordinates)[0, is_restricted].max()
            predicted_gain = optimum.log_likelihood[0] - center.log_likelihood
            gain = candidate.log_likelihood - center.log_likelihood
            if gain < predicted_gain / 4:
                radius = max(step_length / 3, _MIN_RADIUS)
            elif gain > predicted_gain * 3 / 4:
                radius = max(radius, 2 * step_length)
            if gain < 0 and step_length > _MIN_RADIUS:
                candidate = center
        center, search = candidate, candidate.search
        optimum = _maximize_near(center, np.where(is_restricted, radius, inf), is_frozen)
        if optimum.log_likelihood[0] < center.log_likelihood + _MIN_GAIN:
            # On a flat ridge the step may still be long, and is not worth another expansion.
            radii = np.where(is_restricted, _MIN_RADIUS, inf)
            is_long = (abs(optimum.coordinates - center.coordinates) > 5 * radii).any()
            return search, _maximize_near(center, radii, is_frozen) if is_long else optimum
    return search, replace(optimum, has_converged=np.zeros_like(optimum.has_converged))


def _maximize_near(center: _ExpansionPoint, radii: Floats, is_frozen: Bools) -> OptimizationResult:
    space, start = center.search.space, center.coordinates
    bounds = Bounds(
        np.maximum(space.bounds.low, start[0] - radii),
        np.minimum(space.bounds.high, start[0] + radii),
    )
    return replace(center.search, space=replace(space, bounds=bounds)).run_newton(start, is_frozen)
