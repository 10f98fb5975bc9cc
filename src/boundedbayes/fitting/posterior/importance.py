"""An unbiased estimate of each participant's marginal likelihood, by importance sampling.

The nodes are a randomly shifted lattice, mapped through a proposal that follows the participant's
posterior as the population's parameters change. The proposal affects only the variance.
Arrays over the random effects have them on the first axis, and then (participants, points, nodes).
"""

from dataclasses import dataclass
from functools import cache
from math import log, pi
from typing import NamedTuple, Self

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood

_LOGISTIC_SCALE = 0.7  # a little wider than a standard normal, which keeps the weights bounded
_ADAPTATION_NODE_COUNT = 256
_MAX_ADAPTATION_ITERATIONS = 12
_MIN_SHRINKAGE = 0.4


class Variates(NamedTuple):
    """Standardized nodes, and the log of the reciprocal of their density times their number."""

    values: Floats
    log_weights: Floats


class WeightedEffects(NamedTuple):
    """Standard normal random effects, whose weights sum to the estimate of the likelihood."""

    nodes: Floats
    log_weights: Floats

    def compute_log_likelihood(self) -> Floats:
        """As (participants, points)."""
        maxima = np.maximum(self.log_weights.max(axis=-1), -1e300)
        totals = np.exp(self.log_weights - maxima[..., None]).sum(axis=-1)
        return np.asarray(maxima + np.log(np.maximum(totals, 1e-300)))

    def compute_probabilities(self) -> Floats:
        return np.exp(self.log_weights - self.compute_log_likelihood()[..., None])


def draw_variates(rng: np.random.Generator, shape: tuple[int, ...], node_count: int) -> Variates:
    """A lattice with an independent shift for each of `shape`: (effects, participants, points)."""
    uniforms = _create_lattice(shape[0], node_count)[:, None, None] + rng.random((*shape, 1))
    uniforms -= uniforms >= 1
    uniforms = uniforms.clip(1e-15, 1 - 1e-15, out=uniforms)
    complements = 1 - uniforms
    log_density = np.log((uniforms * complements).prod(axis=0)) - shape[0] * log(_LOGISTIC_SCALE)
    return Variates(
        _LOGISTIC_SCALE * np.log(uniforms / complements), -log_density - log(node_count)
    )


@dataclass(frozen=True)
class EffectProposal:
    """A Gaussian approximation of each participant's likelihood in the link values η.

    Its logarithm is ``linear·d − d·precision·d / 2``, where d is η minus the `origin`. `origin` and
    `linear` are (effects, participants, 1), and `precision` is (effects, effects, participants, 1).
    """

    origin: Floats
    linear: Floats
    precision: Floats

    @classmethod
    def create_flat(cls, effect_count: int, participant_count: int) -> Self:
        """The proposal that is the population's distribution."""
        zeros = np.zeros((effect_count, participant_count, 1))
        return cls(zeros, zeros, np.zeros((effect_count, *zeros.shape)))

    def weigh_effects(
        self, likelihood: MarginalLikelihood, points: Floats, variates: Variates
    ) -> WeightedEffects:
        mean, factor = self._compute_gaussian(*likelihood.compute_effect_prior(points))
        return _weigh_nodes(likelihood, points, variates, mean, factor)

    def adapt_nodes(
        self, likelihood: MarginalLikelihood, point: Floats, rng: np.random.Generator
    ) -> EffectProposal:
        """A proposal with each participant's posterior moments at `point`: (1, 1, coordinates)."""
        link_values, spreads = likelihood.compute_effect_prior(point)
        mean, factor = self._compute_gaussian(link_values, spreads)
        for _ in range(_MAX_ADAPTATION_ITERATIONS):
            variates = draw_variates(rng, mean.shape, _ADAPTATION_NODE_COUNT)
            effects = _weigh_nodes(likelihood, point, variates, mean, factor)
            weights = effects.compute_probabilities()
            effective_counts = 1 / np.maximum((weights**2).sum(axis=-1), 1e-300)
            mean = (effects.nodes * weights).sum(axis=-1)
            deviations = effects.nodes - mean[..., None]
            covariance = np.einsum("ipqn,jpqn->pqij", deviations * weights, deviations)
            # Where a few nodes have all the weight, the proposal contracts gradually.
            previous = np.linalg.inv(np.einsum("ikpq,jkpq->pqij", factor, factor))
            covariance += previous * (0.1 / effective_counts**2)[..., None, None]
            eigenvalues, eigenvectors = np.linalg.eigh(covariance)
            gains = 1 / eigenvalues.clip(1e-12, 1) - 1
            factor = _compute_cholesky_factors(_compose_matrices(eigenvectors, 1 + gains))
            if effective_counts.min() > _ADAPTATION_NODE_COUNT / 16:
                break
        # Where the data are weak, the likelihood is far from Gaussian and extrapolates badly.
        shrinkage = (_MIN_SHRINKAGE + gains) / (1 + gains)
        scales = np.where(spreads > 0, spreads, 1.0)
        linear = (_compose_matrices(eigenvectors, shrinkage * (1 + gains)) * mean).sum(axis=1)
        precision = _compose_matrices(eigenvectors, shrinkage * gains)
        return EffectProposal(link_values, linear / scales, precision / (scales * scales[:, None]))

    def _compute_gaussian(self, link_values: Floats, spreads: Floats) -> tuple[Floats, Floats]:
        """The mean of the standardized effects, and the Cholesky factor of their precision."""
        identity = np.eye(len(spreads))[..., None, None]
        factor = _compute_cholesky_factors(identity + self.precision * spreads * spreads[:, None])
        gradient = self.linear - (self.precision * (link_values - self.origin)).sum(axis=1)
        whitened = spreads * gradient
        for row in range(len(factor)):
            whitened[row] -= (factor[row, :row] * whitened[:row]).sum(axis=0)
            whitened[row] /= factor[row, row]
        return _solve_transposed(factor, whitened), factor


def _weigh_nodes(
    likelihood: MarginalLikelihood, points: Floats, variates: Variates, mean: Floats, factor: Floats
) -> WeightedEffects:
    nodes = _solve_transposed(factor[..., None], variates.values)
    nodes += mean[..., None]
    log_weights = likelihood.compute_conditional_log_likelihood(points, list(nodes))
    log_weights += variates.log_weights
    log_weights -= 0.5 * np.einsum("i...,i...->...", nodes, nodes)
    log_normalizer = np.log(factor.diagonal()).sum(axis=-1) + 0.5 * len(nodes) * log(2 * pi)
    log_weights -= log_normalizer[..., None]
    return WeightedEffects(nodes, log_weights)


def _compose_matrices(eigenvectors: Floats, eigenvalues: Floats) -> Floats:
    """The inverse of `numpy.linalg.eigh`, with the matrices along the first two axes."""
    return np.asarray(np.einsum("pqik,pqk,pqjk->ijpq", eigenvectors, eigenvalues, eigenvectors))


# The matrices are small and many, so these loops are several times faster than numpy.linalg.
def _compute_cholesky_factors(matrices: Floats) -> Floats:
    """The lower Cholesky factors of matrices along the first two axes, each at least identity."""
    factor = np.zeros_like(matrices)
    for column in range(len(matrices)):
        products = (factor[column:, :column] * factor[column, :column]).sum(axis=1)
        residuals = matrices[column:, column] - products
        residuals[0] = np.maximum(residuals[0], 1)
        factor[column:, column] = residuals / np.sqrt(residuals[0])
    return factor


def _solve_transposed(factor: Floats, vectors: Floats) -> Floats:
    solution = np.empty((len(factor), *np.broadcast_shapes(factor.shape[2:], vectors.shape[1:])))
    for row in reversed(range(len(factor))):
        residual = vectors[row]
        for column in range(row + 1, len(factor)):
            residual = residual - factor[column, row] * solution[column]
        np.multiply(residual, 1 / factor[row, row], out=solution[row])
    return solution


@cache
def _create_lattice(dimension: int, node_count: int) -> Floats:
    """A rank-1 lattice as (dimension, nodes). Each axis in turn minimizes the P₂ error."""
    multipliers = np.arange(1, (node_count + 1) // 2 + 1)
    candidates = np.outer(multipliers, np.arange(node_count)) % node_count / node_count
    kernels = 1 + 6 * (candidates**2 - candidates + 1 / 6)
    products, indices = np.ones(node_count), []
    for _ in range(dimension):
        indices.append(int(np.argmin((kernels @ products).round(9))))
        products *= kernels[indices[-1]]
    return candidates[indices]
