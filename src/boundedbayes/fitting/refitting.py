"""Refit a model to weighted participants, for the likelihood alone and without intervals."""

from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.local_search import LocalSearch
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate, maximize_likelihood
from boundedbayes.fitting.optimizer import maximize_objective, run_quasi_newton
from boundedbayes.fitting.search_space import create_search_space

_NONSMOOTH_TOLERANCE = 0.1  # in standard errors


class ParticipantScores(NamedTuple):
    """A model's coordinates, and the marginal log-likelihood of each participant with data."""

    coordinates: Floats
    log_likelihoods: Floats


def score_participants(
    solution: MaximumLikelihoodEstimate, coordinates: Floats | None = None
) -> ParticipantScores:
    """At `coordinates`, or by default at the optimum."""
    likelihood = solution.likelihood
    coordinates = solution.optimum.coordinates if coordinates is None else coordinates
    values = likelihood.compute_log_likelihood(coordinates[:, None])
    return ParticipantScores(coordinates, values[likelihood.has_data, 0])


def refit_model(
    solution: MaximumLikelihoodEstimate, weights: Floats, start: Floats, *, tolerance: float
) -> ParticipantScores:
    """Maximize the weighted log-likelihood from `start`, to `tolerance` standard errors.

    `weights` has a value from 0 to 1 for each participant with data.
    """
    likelihood = solution.likelihood
    if not likelihood.transforms:
        return score_participants(solution)
    has_data = likelihood.has_data
    mask = has_data.copy()
    if likelihood.is_expensive:  # its approximation has to follow the search, so weights are 0 or 1
        mask[has_data] = weights >= weights.max() / 2
        return score_participants(
            maximize_likelihood(likelihood, participant_mask=mask, start=start)
        )
    mask[has_data] = weights > 0
    space = create_search_space(likelihood)
    start = space.encode(start)
    search = LocalSearch(likelihood, space, False, mask).adapt_integration(start)

    def evaluate_points(points: Floats) -> Floats:
        return search.evaluate_points(points) * weights[weights > 0, None]

    # The quasi-Newton method estimates the curvature from the variance of participants' scores.
    if likelihood.has_participant_effects and weights.sum() > 2 * start.shape[1]:
        tolerance = tolerance if search.is_smooth else max(tolerance, _NONSMOOTH_TOLERANCE)
        optimum = run_quasi_newton(evaluate_points, start, space.bounds, tolerance=tolerance)
    else:
        optimum = maximize_objective(
            evaluate_points,
            start,
            space.bounds,
            is_smooth=search.is_smooth,
            is_vectorized=likelihood.is_vectorized,
        )
    return score_participants(solution, space.decode(optimum.coordinates))


def cross_validate_model(solution: MaximumLikelihoodEstimate, fold_count: int) -> Floats:
    """Each participant's log-likelihood under a fit to the other folds."""
    participant_count = np.count_nonzero(solution.likelihood.has_data)
    fold_indices, scores = np.arange(participant_count) % fold_count, np.zeros(participant_count)
    for fold_index in range(fold_count):
        is_held_out = fold_indices == fold_index
        weights, start = (~is_held_out).astype(float), solution.optimum.coordinates
        refit = refit_model(solution, weights, start, tolerance=0.005)
        scores[is_held_out] = refit.log_likelihoods[is_held_out]
    return scores
