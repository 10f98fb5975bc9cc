"""The interface of the methods that integrate over standard normal random effects."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import softmax

from boundedbayes._core.array_types import Array, Floats

type Integrand = Callable[[list[Floats]], Floats]
"""Maps each random effect's nodes to log-likelihoods, all as (participants, points, nodes)."""


class QuadratureRule(NamedTuple):
    """Each random effect's nodes, and their log-weights, as (participants, points, nodes)."""

    nodes: list[Floats]
    log_weights: Floats


class WeightedNodes(NamedTuple):
    """The nodes of each random effect, and their probabilities."""

    nodes: list[Floats]
    weights: Floats


class RandomEffectPrior(NamedTuple):
    """The mean and SD of the coefficient to which each random effect is added, on the link scale.

    Both are least-squares summaries of a participant's segments, as
    (random effects, participants, points).
    """

    link_values: Floats
    spreads: Floats


class IntegrationRegion(Protocol):
    """The location and extent of each participant's posterior."""

    @property
    def center(self) -> Floats:
        """As (random effects, participants, points)."""

    def create_rule(self, node_count: int, replicates: Array | None = None) -> QuadratureRule:
        """`replicates` has an index per point. Different indices give different nodes."""

    def pin_nodes(self) -> Self:
        """A region whose extrapolated nodes keep their values on the link scale, where it can.

        A change of the prior then changes the weights, and moves no node across a kink.
        """

    def extrapolate_to_prior(self, reference: RandomEffectPrior, prior: RandomEffectPrior) -> Self:
        """The region under `prior`, from this one under `reference`, for a normal likelihood.

        Without this, a narrow posterior would fall between the nodes of a nearby point.
        """


class Integrator(Protocol):
    """A method for a given number of random effects and participants."""

    @property
    def is_stochastic(self) -> bool:
        """Whether the error is large enough that a search must hold the region fixed."""

    @property
    def node_counts(self) -> list[int]:
        """Ascending. A search may start with the first, and keeps the least that is accurate."""

    @property
    def default_node_count(self) -> int: ...

    def create_initial_nodes(self) -> list[Floats]:
        """The nodes at which `find_region` starts."""

    def create_population_nodes(self, replicate: int = 0) -> WeightedNodes:
        """The discretized prior, in one-dimensional arrays."""

    def find_region(self, integrand: Integrand) -> IntegrationRegion:
        """The region of each participant's posterior, at one parameter vector."""


def compute_tempered_weights(log_weights: Floats, min_effective_count: float) -> Floats:
    """Weights that sum to 1 over the last axis, with at least that effective sample size.

    Where necessary, `log_weights` are multiplied by the largest power of 1/2 that achieves it.
    """
    weights: Floats = softmax(log_weights, axis=-1)
    for exponent in 0.5 ** np.arange(1, 64):
        is_degenerate = (weights**2).sum(axis=-1) * min_effective_count > 1
        if not is_degenerate.any():
            break
        weights[is_degenerate] = softmax(exponent * log_weights[is_degenerate], axis=-1)
    return weights
