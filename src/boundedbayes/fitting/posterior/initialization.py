"""The mode of the posterior and its curvature, from which the chains start."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.progress import show_progress
from boundedbayes.fitting.derivatives import Bounds
from boundedbayes.fitting.optimizer import maximize_objective
from boundedbayes.fitting.posterior.density import PosteriorDensity
from boundedbayes.fitting.posterior.importance import Variates, draw_variates
from boundedbayes.fitting.recentering import MAX_RECENTERINGS

MAX_SCORE = 200.0
_GRID_SCORES = np.array([0, -2, -1, -0.5, 0.5, 1, 2])
_NODE_COUNT = 16
_ADAPTATION_COUNT = 2
_MAX_CHUNK_SIZE = 1 << 20  # participants × points × nodes in one call

type _ProgressCallback = Callable[[int], object] | None


class LaplaceApproximation(NamedTuple):
    """`density` is adapted to the `mode`. The arrays' first axis is the problem."""

    density: PosteriorDensity
    mode: Floats
    covariance: Floats


def approximate_posterior(
    density: PosteriorDensity, rng: np.random.Generator
) -> LaplaceApproximation:
    with show_progress("Finding the mode", None, unit="evaluations") as advance_progress:
        return _search_mode(density, rng, advance_progress)


def _search_mode(
    density: PosteriorDensity, rng: np.random.Generator, advance_progress: _ProgressCallback
) -> LaplaceApproximation:
    dimension = len(density.prior.labels)
    scores = np.zeros((density.problem_count, dimension))
    points = density.prior.compute_points(scores[:, None])
    density = replace(density, likelihood=density.likelihood.initialize_approximation(points))
    for index in range(dimension):
        candidates = np.repeat(scores[:, None], len(_GRID_SCORES), axis=1)
        candidates[..., index] = _GRID_SCORES
        values = _evaluate_objective(density, None, advance_progress, candidates)[:, 0]
        scores[:, index] = _GRID_SCORES[values.argmax(axis=1)]

    bounds = Bounds(np.full(dimension, -MAX_SCORE), np.full(dimension, MAX_SCORE))
    is_smooth = all(stratum.cohort.update_rule.is_smooth for stratum in density.likelihood.strata)
    variates, min_search_count = None, 1
    if density.likelihood.has_participant_effects:
        variates = draw_variates(rng, (*density.effect_shape, 1), _NODE_COUNT)
        min_search_count = _ADAPTATION_COUNT
    for search_count in range(1, MAX_RECENTERINGS + 1):
        density = density.adapt_effect_proposal(scores, rng)
        optimum = maximize_objective(
            partial(_evaluate_objective, density, variates, advance_progress),
            scores,
            bounds,
            is_smooth=is_smooth,
            is_vectorized=density.likelihood.is_vectorized,
        )
        scores = optimum.coordinates
        recentering = density.likelihood.recenter_approximation(
            density.prior.compute_points(scores)
        )
        density = replace(density, likelihood=recentering.approximation)
        if search_count >= min_search_count and not recentering.requires_new_search:
            break
    # The prior's curvature is 1, and the data rarely lower it.
    curvatures, axes = np.linalg.eigh(optimum.information)
    covariance = (axes / np.maximum(curvatures, 1)[:, None]) @ axes.swapaxes(1, 2)
    return LaplaceApproximation(density, scores, covariance)


def _evaluate_objective(
    density: PosteriorDensity,
    variates: Variates | None,
    advance_progress: _ProgressCallback,
    scores: Floats,
) -> Floats:
    """The log density as (problems, 1, points). Without `variates`, the random effects are 0."""
    chunk_size = max(_MAX_CHUNK_SIZE // (density.likelihood.participant_count * _NODE_COUNT), 1)
    chunks = [
        density.evaluate_likelihood(scores[:, start : start + chunk_size], variates).log_likelihood
        for start in range(0, scores.shape[1], chunk_size)
    ]
    if advance_progress:
        advance_progress(scores.shape[1])
    return density.compute_log_density(scores, np.concatenate(chunks, axis=1))[:, None]
