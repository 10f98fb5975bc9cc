"""Integrate each participant's likelihood over one or two standard normal random effects.

An iterative search finds bounds that contain each participant's posterior, and the trapezoid rule
integrates within them. That rule converges exponentially here and, unlike Gauss–Hermite, remains
accurate for the one-sided posterior of a participant whose α is near 0 or 1.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.fitting.quadrature import PRIOR_HALF_WIDTH, compute_nodes, refine_bounds
from boundedbayes.fitting.integration import (
    Integrand,
    QuadratureRule,
    RandomEffectPrior,
    WeightedNodes,
)

MAX_RANDOM_EFFECTS = 2
# The node count per dimension, by the number of random effects.
_SEARCH_NODE_COUNTS = {1: 64, 2: 24}
_DEFAULT_NODE_COUNTS = {1: 24, 2: 20}
# The most are for a narrow mode beside a plateau, or a nonsmooth integrand.
_NODE_COUNTS = {1: (24, 128), 2: (12, 20, 32, 48)}
_POPULATION_NODE_COUNTS = {1: 51, 2: 13}
_INITIAL_HALF_WIDTH = 8.0
_MAX_SEARCH_ITERATIONS = 40
_PINNED_RELIABILITY = 0.96  # below 1, so that the bounds stay finite as a spread approaches 0
_OFFSET_INCREMENTS = np.array([0.7548776662, 0.5698402910])  # of the R2 low-discrepancy sequence


@dataclass(frozen=True)
class IntegrationBounds:
    """As (random effects, participants, points). See `integration.IntegrationRegion`."""

    center: Floats
    half_width: Floats
    min_reliability: float = 0.0

    def pin_nodes(self) -> IntegrationBounds:
        return replace(self, min_reliability=_PINNED_RELIABILITY)

    def create_rule(self, node_count: int, replicates: Array | None = None) -> QuadratureRule:
        """The trapezoid rule. A replicate's grid is offset by a fraction of its spacing."""
        effect_count, center = len(self.center), self.center
        axis_node_count = round(node_count ** (1 / effect_count))
        grid, spacing = _create_unit_grid(effect_count, axis_node_count), 2 / (axis_node_count - 1)
        if replicates is not None:
            offsets = _compute_offsets(effect_count, replicates)[:, None]
            center = center + offsets * spacing * self.half_width
        nodes, log_weights = compute_nodes(center, self.half_width, grid, spacing)
        return QuadratureRule(list(nodes), log_weights)

    def extrapolate_to_prior(
        self, reference: RandomEffectPrior, prior: RandomEffectPrior
    ) -> IntegrationBounds:
        # The fraction of the posterior precision that comes from the data.
        reliability = np.maximum(
            1 - (self.half_width / PRIOR_HALF_WIDTH) ** 2, self.min_reliability
        )
        reliability *= reference.spreads > 0
        reference_spread = np.where(reliability > 0, reference.spreads, 1.0)
        spread_ratio = prior.spreads / reference_spread
        shift = (prior.link_values - reference.link_values) / reference_spread
        variance_ratio = 1 / (1 - reliability + reliability * spread_ratio**2)
        data_term = reliability * spread_ratio * (self.center - shift)
        center = ((1 - reliability) * self.center + data_term) * variance_ratio
        return IntegrationBounds(center, self.half_width * np.sqrt(variance_ratio))


@dataclass(frozen=True)
class Quadrature:
    """See `integration.Integrator`."""

    effect_count: int
    participant_count: int
    is_stochastic = False

    @property
    def node_counts(self) -> list[int]:
        return [count**self.effect_count for count in _NODE_COUNTS[self.effect_count]]

    @property
    def default_node_count(self) -> int:
        return int(_DEFAULT_NODE_COUNTS[self.effect_count] ** self.effect_count)

    def create_initial_nodes(self) -> list[Floats]:
        node_count = _SEARCH_NODE_COUNTS[self.effect_count] ** self.effect_count
        return self._create_initial_bounds().create_rule(node_count).nodes

    def create_population_nodes(self, replicate: int = 0) -> WeightedNodes:
        # The nodes are equally spaced: beliefs can change too abruptly with λ for Gauss–Hermite.
        node_count = _POPULATION_NODE_COUNTS[self.effect_count]
        offsets = _compute_offsets(self.effect_count, np.array([replicate])) * 2 / (node_count - 1)
        nodes = 5 * (_create_unit_grid(self.effect_count, node_count) + offsets)
        weights = np.exp(-0.5 * (nodes**2).sum(axis=0))
        return WeightedNodes(list(nodes), weights / weights.sum())

    def find_region(self, integrand: Integrand) -> IntegrationBounds:
        node_count, bounds = _SEARCH_NODE_COUNTS[self.effect_count], self._create_initial_bounds()
        has_converged = np.zeros(self.participant_count, np.uint8)
        for _ in range(_MAX_SEARCH_ITERATIONS):
            nodes, log_weights = bounds.create_rule(node_count**self.effect_count)
            log_density = integrand(nodes) + log_weights
            log_density = log_density.reshape(self.participant_count, node_count, -1)
            if self.effect_count > 1:
                profiles = [log_density.max(axis=2), log_density.max(axis=1)]
            else:
                profiles = [log_density[..., 0]]
            refine_bounds(
                np.array(profiles), bounds.center[..., 0], bounds.half_width[..., 0], has_converged
            )
            if has_converged.all():
                break
        return bounds

    def _create_initial_bounds(self) -> IntegrationBounds:
        shape = (self.effect_count, self.participant_count, 1)
        return IntegrationBounds(np.zeros(shape), np.full(shape, _INITIAL_HALF_WIDTH))


def _compute_offsets(effect_count: int, replicates: Array) -> Floats:
    """In grid spacings, as (random effects, replicates). Replicate 0 has no offset."""
    return np.asarray((np.outer(_OFFSET_INCREMENTS[:effect_count], replicates) + 0.5) % 1 - 0.5)


@cache
def _create_unit_grid(dimension_count: int, node_count: int) -> Floats:
    indices = np.indices((node_count,) * dimension_count).reshape(dimension_count, -1)
    return np.linspace(-1, 1, node_count)[indices]
