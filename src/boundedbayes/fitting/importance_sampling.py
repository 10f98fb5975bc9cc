"""Integrate three or more random effects by adaptive importance sampling.

Each participant's proposal is a mixture of a normal with their posterior's moments and the prior,
which bounds the weights. The nodes are a fixed Sobol sequence with a digital shift per participant.
For a given proposal the integral is therefore a smooth, deterministic function of the parameters,
and the participants' errors are independent.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from math import log

import numpy as np
from scipy.special import ndtri, softmax
lazy from scipy.stats import qmc

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.random_streams import derive_stream
from boundedbayes.fitting.integration import (
    Integrand,
    QuadratureRule,
    RandomEffectPrior,
    WeightedNodes,
    compute_tempered_weights,
)

_PRIOR_FRACTION = 1 / 16  # of the nodes
_SCALE_INFLATION = 1.15  # of the normal component, relative to the posterior
_MIN_EFFECTIVE_FRACTION = 1 / 8  # of the nodes; below it, the adaptation tempers the weights
_MAX_ADAPTATION_ITERATIONS = 60
_MIN_RESOLVED_SPREAD = 0.05  # the posterior under a smaller spread does not locate the likelihood
_POPULATION_NODE_COUNT = 1024
_SOBOL_BITS = 30


@dataclass(frozen=True)
class Proposal:
    """The normal component of each participant's proposal. See `integration.IntegrationRegion`."""

    mean: Floats  # (participants, points, random effects)
    covariance: Floats  # (participants, points, random effects, random effects)

    @property
    def center(self) -> Floats:
        return np.moveaxis(self.mean, 2, 0)

    def create_rule(self, node_count: int, replicates: Array | None = None) -> QuadratureRule:
        participant_count, _, effect_count = self.mean.shape
        indices = [0] if replicates is None else replicates.tolist()
        variates = np.stack(
            [_create_variates(effect_count, participant_count, node_count, i) for i in indices], 1
        )
        factor = _SCALE_INFLATION * np.linalg.cholesky(self.covariance)
        prior_count, mean = int(_PRIOR_FRACTION * node_count), self.mean[..., None]
        nodes = mean + factor @ variates
        nodes[..., :prior_count] = variates[..., :prior_count]
        standardized = np.broadcast_to(variates, nodes.shape).copy()
        standardized[..., :prior_count] = np.linalg.inv(factor) @ (nodes[..., :prior_count] - mean)
        log_determinant = np.log(factor.diagonal(axis1=2, axis2=3)).sum(axis=2, keepdims=True)
        # The density of the normal component relative to the prior's.
        log_ratio = (nodes**2 - standardized**2).sum(axis=2) / 2 - log_determinant
        ratio = _PRIOR_FRACTION + (1 - _PRIOR_FRACTION) * np.exp(np.minimum(log_ratio, 600))
        return QuadratureRule(list(np.moveaxis(nodes, 2, 0)), -np.log(ratio) - log(node_count))

    def pin_nodes(self) -> Proposal:
        return self  # a proposal that did not follow the prior would have unbounded error

    def extrapolate_to_prior(
        self, reference: RandomEffectPrior, prior: RandomEffectPrior
    ) -> Proposal:
        identity = np.eye(self.mean.shape[2])
        data_precision = np.linalg.inv(self.covariance) - identity
        reference_spreads, spread_changes, link_changes = (
            np.moveaxis(values, 0, 2)
            for values in (
                reference.spreads,
                prior.spreads - reference.spreads,
                prior.link_values - reference.link_values,
            )
        )
        ridge = _MIN_RESOLVED_SPREAD**2 / (1 + data_precision.diagonal(axis1=2, axis2=3))
        inverse_spreads = reference_spreads / (reference_spreads**2 + ridge)
        ratios = 1 + spread_changes * inverse_spreads
        residuals = self.mean - link_changes * inverse_spreads
        covariance = np.linalg.inv(
            identity + ratios[..., None] * data_precision * ratios[..., None, :]
        )
        data_term = ratios * (self.mean + np.matvec(data_precision, residuals))
        return Proposal(np.matvec(covariance, data_term), covariance)


@dataclass(frozen=True)
class ImportanceSampling:
    """See `integration.Integrator`."""

    effect_count: int
    participant_count: int
    is_stochastic = True

    @property
    def node_counts(self) -> list[int]:
        return [self.default_node_count, 4 * self.default_node_count]

    @property
    def default_node_count(self) -> int:
        return 256 if self.effect_count < 6 else 512

    def create_initial_nodes(self) -> list[Floats]:
        return self._create_prior_proposal().create_rule(self.default_node_count).nodes

    def create_population_nodes(self, replicate: int = 0) -> WeightedNodes:
        half = _create_variates(self.effect_count, 1, _POPULATION_NODE_COUNT // 2, replicate)[0]
        nodes = np.hstack([half, -half])
        return WeightedNodes(list(nodes), np.full(nodes.shape[1], 1 / nodes.shape[1]))

    def find_region(self, integrand: Integrand) -> Proposal:
        """Match the proposal's moments to the posterior's until no weights need tempering."""
        proposal, node_count = self._create_prior_proposal(), self.default_node_count
        untempered_count = 0
        for iteration in range(_MAX_ADAPTATION_ITERATIONS):
            # These nodes are independent of the estimate's, which is then unbiased.
            nodes, log_weights = proposal.create_rule(node_count, np.array([-1 - iteration % 2]))
            log_weights = integrand(nodes) + log_weights
            weights = compute_tempered_weights(log_weights, _MIN_EFFECTIVE_FRACTION * node_count)
            proposal = _match_moments(np.stack(nodes, axis=2), weights)
            untempered_count += np.allclose(weights, softmax(log_weights, axis=-1))
            if untempered_count == 2:
                break
        return proposal

    def _create_prior_proposal(self) -> Proposal:
        shape = (self.participant_count, 1, self.effect_count)
        return Proposal(np.zeros(shape), np.ones((*shape, 1)) * np.eye(self.effect_count))


def draw_sobol_normals(dimension: int, set_count: int, point_count: int, stream: int) -> Floats:
    """Independent sets of standard normal quasi-random points, as (sets, dimension, points)."""
    shifts = np.random.default_rng(stream).integers(
        1 << _SOBOL_BITS, size=(set_count, dimension, 1)
    )
    integers = _create_sobol_integers(dimension, point_count) ^ shifts
    return np.asarray(ndtri((integers + 0.5) / (1 << _SOBOL_BITS)))


def _match_moments(nodes: Floats, weights: Floats) -> Proposal:
    """The normal with the moments of the weighted `nodes`, and no variance above the prior's."""
    mean = np.matvec(nodes, weights)
    deviations = nodes - mean[..., None]
    variances, axes = np.linalg.eigh((deviations * weights[:, :, None]) @ deviations.mT)
    return Proposal(mean, (axes * variances.clip(1e-14, 1)[:, :, None]) @ axes.mT)


@cache
def _create_sobol_integers(dimension: int, point_count: int) -> Array:
    points = qmc.Sobol(dimension, bits=_SOBOL_BITS, rng=0).random(point_count)
    return (points.T * (1 << _SOBOL_BITS)).astype(np.int64, order="C")


@lru_cache(maxsize=3)
def _create_variates(
    effect_count: int, participant_count: int, node_count: int, replicate: int
) -> Floats:
    stream = derive_stream("importance_sampling", replicate)
    return draw_sobol_normals(effect_count, participant_count, node_count, stream)
