"""Metropolis–Hastings proposals for the scores, from a skewed Student's t approximation.

A proposal is an autoregressive step that leaves the approximation invariant (a t-preconditioned
Crank–Nicolson step). A step size of 1 draws independently of the current state, which is efficient
if the approximation is close; a small one is a random walk, which does not need it to be.
"""

from dataclasses import dataclass
from functools import cached_property
from math import hypot
from typing import NamedTuple, Self

import numpy as np

from boundedbayes._core.array_types import Floats

DEGREES_OF_FREEDOM = 6.0
_QUANTILE_SCORE = 1.6448536  # of the probability 0.95
_MAX_SKEW = 0.9


class _Warp(NamedTuple):
    """score = median + scale × (sinh(asinh(w) + skew) − sinh(skew)), for a symmetric w.

    Where the likelihood has a plateau, as toward a lapse or a spread of 0, one tail of the
    posterior is as wide as the prior's. Each array is (problems, 1, dimension).
    """

    median: Floats
    scale: Floats
    skew: Floats

    def compute_scores(self, warped: Floats) -> Floats:
        skewed = np.sinh(np.arcsinh(warped) + self.skew) - np.sinh(self.skew)
        return np.asarray(self.median + self.scale * skewed)

    def compute_warped(self, scores: Floats) -> Floats:
        skewed = (scores - self.median) / self.scale + np.sinh(self.skew)
        return np.asarray(np.sinh(np.arcsinh(skewed) - self.skew))

    def compute_log_jacobian(self, warped: Floats) -> Floats:
        """Of the scores with respect to `warped`, up to a constant."""
        angles = np.arcsinh(warped)
        return np.asarray(np.log(np.cosh(angles + self.skew) / np.cosh(angles)).sum(axis=-1))


@dataclass(frozen=True)
class ScoreProposal:
    """A t with a `mean` and a scale matrix, which `warp` maps to (problems, chains, dimension)."""

    warp: _Warp
    mean: Floats
    covariance: Floats

    @classmethod
    def from_moments(cls, mean: Floats, covariance: Floats) -> Self:
        scale = np.sqrt(covariance.diagonal(axis1=1, axis2=2))[:, None]
        warp = _Warp(mean[:, None], scale, np.zeros_like(scale))
        return cls(warp, np.zeros_like(scale), covariance / (scale * scale.swapaxes(1, 2)))

    @property
    def median(self) -> Floats:
        """As (problems, dimension)."""
        return self.warp.median[:, 0]

    def refit_proposal(self, scores: Floats, prior_count: float) -> ScoreProposal:
        """A fit to `scores`, shrunk toward this proposal as if by `prior_count` draws."""
        weight = scores.shape[1] / (scores.shape[1] + prior_count)
        low, median, high = np.quantile(scores, [0.05, 0.5, 0.95], axis=1, keepdims=True)
        asymmetry = (high + low - 2 * median) / np.maximum(high - low, 1e-300)
        tanh_skew = asymmetry * _QUANTILE_SCORE / (hypot(1, _QUANTILE_SCORE) - 1)
        skew = np.arctanh(tanh_skew.clip(-np.tanh(_MAX_SKEW), np.tanh(_MAX_SKEW)))
        scale = (high - low) / (2 * _QUANTILE_SCORE * np.cosh(skew))
        warp = _Warp(
            median,
            weight * scale + (1 - weight) * self.warp.scale,
            weight * skew + (1 - weight) * self.warp.skew,
        )
        warped = warp.compute_warped(scores)
        mean = warped.mean(axis=1, keepdims=True)
        covariance = (warped - mean).swapaxes(1, 2) @ (warped - mean) / scores.shape[1]
        return ScoreProposal(warp, mean, weight * covariance + (1 - weight) * self.covariance)

    def draw_dispersed_scores(self, rng: np.random.Generator, chain_count: int) -> Floats:
        """Starting points with twice the approximation's SD."""
        normals = rng.standard_normal((len(self.mean), chain_count, self.mean.shape[-1]))
        return self.warp.compute_scores(self.mean + 2 * normals @ self._factor)

    def propose_scores(
        self, rng: np.random.Generator, scores: Floats, step_sizes: Floats
    ) -> tuple[Floats, Floats]:
        """New scores, and the log of the Hastings correction. `step_sizes` are in (0, 1]."""
        warped = self.warp.compute_warped(scores)
        whitened = (warped - self.mean) @ self._inverse_factor
        shape = (DEGREES_OF_FREEDOM + scores.shape[-1]) / 2
        distances = DEGREES_OF_FREEDOM + (whitened * whitened).sum(axis=-1)
        # An independent step draws the t's latent variance from its prior, not its conditional.
        is_independent = step_sizes == 1
        gammas = rng.standard_gamma(np.where(is_independent, DEGREES_OF_FREEDOM / 2, shape))
        variances = np.where(is_independent, DEGREES_OF_FREEDOM, distances) / (2 * gammas)
        noise = rng.standard_normal(scores.shape) * (step_sizes * np.sqrt(variances))[..., None]
        whitened = np.sqrt(1 - step_sizes**2)[..., None] * whitened + noise
        proposed = self.mean + whitened @ self._factor
        proposed_distances = DEGREES_OF_FREEDOM + (whitened * whitened).sum(axis=-1)
        log_correction = shape * np.log(proposed_distances / distances)
        log_correction += self.warp.compute_log_jacobian(proposed)
        log_correction -= self.warp.compute_log_jacobian(warped)
        return self.warp.compute_scores(proposed), log_correction

    @cached_property
    def _factor(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self.covariance, upper=True), float)

    @cached_property
    def _inverse_factor(self) -> Floats:
        return np.asarray(np.linalg.inv(self._factor), float)
