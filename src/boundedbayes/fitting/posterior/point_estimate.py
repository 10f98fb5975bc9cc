"""The posterior medians, in the form that `Fit` takes for predictions and warnings."""

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Self, override

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.random_streams import derive_stream
from boundedbayes.fitting.intervals import NORMAL_QUANTILE_95, Intervals
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.optimizer import OptimizationResult
from boundedbayes.fitting.posterior.importance import draw_variates
from boundedbayes.fitting.posterior.sampler import PosteriorSample

INTERVAL_PROBABILITIES = (0.025, 0.975)
_NODE_COUNT = 509  # of the log-likelihood at the medians


@dataclass(frozen=True)
class PosteriorMedian(MaximumLikelihoodEstimate):
    """`optimum` holds the medians of `points`, the draws as (problems, draws, coordinates).

    `participant_log_likelihood` is at the medians.
    """

    points: Floats
    participant_log_likelihood: Floats

    @classmethod
    def from_sample(cls, sample: PosteriorSample) -> Self:
        density, points, variates = sample.density, sample.points, None
        medians = np.median(points, axis=1)
        if density.effect_proposal is not None:
            rng = np.random.default_rng(derive_stream("posterior likelihood", sample.seed))
            variates = draw_variates(rng, (*density.effect_shape, 1), _NODE_COUNT)
        terms = density.evaluate_points(medians[:, None], variates).log_likelihood[:, 0]
        problem_count, dimension = medians.shape
        optimum = OptimizationResult(
            medians,
            log_likelihood=terms if density.is_per_participant else terms.sum(keepdims=True),
            scores=np.zeros((problem_count, 1, dimension)),
            information=np.linalg.pinv(_compute_covariance(points)),
            has_converged=np.ones(problem_count, bool),  # the sampler has its own diagnostics
        )
        has_no_effect = np.zeros(medians.shape, bool)
        return cls(
            density.likelihood, density.is_per_participant, optimum, has_no_effect, points, terms
        )

    @cached_property
    @override
    def intervals(self) -> Intervals:
        low, high = np.quantile(self.points, INTERVAL_PROBABILITIES, axis=1)
        is_coefficient = [each.is_coefficient for each in self.likelihood.transforms.values()]
        return Intervals(
            low=low,
            high=high,
            covariance=_compute_covariance(self.points),
            quantile=NORMAL_QUANTILE_95,
            degrees_of_freedom=inf,
            is_at_bound=self.has_no_effect,
            has_no_effect=self.has_no_effect,
            is_confounded=self.has_no_effect,
            is_inactive=self.has_no_effect,
            p_values=np.where(is_coefficient, compute_tail_probability(self.points), np.nan),
        )


def compute_tail_probability(draws: Floats) -> Floats:
    """Twice the probability of the less probable sign along axis 1. It is never 0."""
    counts = np.minimum((draws <= 0).sum(axis=1), (draws >= 0).sum(axis=1))
    return np.asarray(np.minimum(2 * (counts + 1) / (draws.shape[1] + 1), 1.0))


def _compute_covariance(points: Floats) -> Floats:
    deviations = points - points.mean(axis=1, keepdims=True)
    return np.asarray(deviations.swapaxes(1, 2) @ deviations / (points.shape[1] - 1))
