"""The objective of a fit in the coordinates of its `SearchSpace`, and its local maximization."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.fitting.derivatives import evaluate_objective
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.optimizer import (
    OptimizationResult,
    maximize_objective,
    maximize_subset,
    run_quasi_newton,
)
from boundedbayes.fitting.plateaus import BoundaryPoint
from boundedbayes.fitting.search_space import SearchSpace
from boundedbayes.inference.concepts.parameters import PARTICLES
from boundedbayes.responses.choice import SAMPLES

_MAX_ADAPTATIONS = 15
_MIN_PINNED_SPREAD = 0.1  # with a smaller one, a step of the search leaves the pinned nodes
_MAX_NEWTON_DIMENSION = 4  # with random effects, more coordinates make a Hessian too expensive


@dataclass(frozen=True)
class LocalSearch:
    """Either one problem per participant, or one over the participants in `participant_mask`.

    Every coordinate in this class is one of `space`.
    """

    likelihood: MarginalLikelihood
    space: SearchSpace
    is_per_participant: bool
    participant_mask: Bools
    advance_progress: Callable[[int], object] | None = None
    has_pinned_nodes: bool = False

    @cached_property
    def nonsmooth_names(self) -> set[str]:
        """The parameters in which the likelihood has kinks, as a budget has where α reaches 1."""
        rules = (stratum.cohort.update_rule for stratum in self.likelihood.strata)
        names = {
            name for rule in rules if not rule.is_smooth for name in rule.list_parameter_names()
        }
        predictors = self.likelihood.predictors
        return names | {
            p.name for p in predictors if p.spec in (SAMPLES, PARTICLES) and p.transforms
        }

    @property
    def is_smooth(self) -> bool:
        return self.has_pinned_nodes or not self.nonsmooth_names

    @property
    def uses_quasi_newton(self) -> bool:
        likelihood = self.likelihood
        if not likelihood.has_participant_effects or likelihood.is_expensive:
            return False
        dimension = len(likelihood.transforms)
        is_costly = dimension > _MAX_NEWTON_DIMENSION or len(likelihood.random_effects) > 1
        is_costly |= bool(self.nonsmooth_names)
        return is_costly and int(self.participant_mask.sum()) > dimension  # else BHHH is singular

    def evaluate_points(self, points: Floats, *, marginalize: bool = True) -> Floats:
        """The `Objective`."""
        decoded = self.space.decode(points)
        values = self.likelihood.compute_log_likelihood(decoded, marginalize=marginalize)
        if self.advance_progress:
            self.advance_progress(points.shape[1])
        return values[:, None] if self.is_per_participant else values[None, self.participant_mask]

    def replace_likelihood(self, likelihood: MarginalLikelihood) -> LocalSearch:
        return self if likelihood is self.likelihood else replace(self, likelihood=likelihood)

    def adapt_integration(self, coordinates: Floats) -> LocalSearch:
        """A search whose region is fixed at `coordinates`, if finding one is costly or noisy."""
        has_costly_region = len(self.likelihood.random_effects) > 1 and self.uses_quasi_newton
        if not (has_costly_region or self.likelihood.integrator.is_stochastic):
            return self
        decoded = self.space.decode(coordinates)
        return self.replace_likelihood(self.likelihood.fix_integration_region(decoded))

    def pin_nodes(self, coordinates: Floats) -> LocalSearch:
        """A smooth search near `coordinates`, if random effects integrate over every kink."""
        likelihood, decoded = self.likelihood, self.space.decode(coordinates)
        if not (self.nonsmooth_names and likelihood.has_participant_effects):
            return self
        if likelihood.integrator.is_stochastic or likelihood.is_expensive:
            return self
        spreads = likelihood.compute_effect_prior(decoded[:, None]).spreads.max(axis=(1, 2))
        is_integrated = self.nonsmooth_names <= set(likelihood.random_effects)
        if not is_integrated or spreads.min() < _MIN_PINNED_SPREAD:
            return self
        pinned = likelihood.fix_integration_region(decoded, pin_nodes=True)
        return replace(self, likelihood=pinned, has_pinned_nodes=True)

    def run_newton(self, start: Floats, is_frozen: Bools) -> OptimizationResult:
        maximize = partial(
            maximize_objective,
            is_smooth=self.is_smooth,
            is_vectorized=self.likelihood.is_vectorized,
            smooth_width=0.2 if self.has_pinned_nodes else 0.01,  # pinned nodes still move a little
        )
        return maximize_subset(maximize, self.evaluate_points, start, self.space.bounds, is_frozen)

    def find_local_maximum(
        self, start: Floats, is_frozen: Bools | None = None
    ) -> tuple[LocalSearch, OptimizationResult]:
        """The search with which the maximum was found, and that maximum, by the cheapest method."""
        if is_frozen is None:
            is_frozen = np.zeros(start.shape, bool)
        for _ in range(_MAX_ADAPTATIONS):
            search = self.adapt_integration(start)
            objective = search.evaluate_points
            if self.uses_quasi_newton:
                maximize = partial(run_quasi_newton, tolerance=0.002 if self.is_smooth else 0.05)
                optimum = maximize_subset(maximize, objective, start, self.space.bounds, is_frozen)
            else:
                optimum = search.run_newton(start, is_frozen)
            # A region that was found far from the maximum is found again.
            if search is self or optimum.log_likelihood < evaluate_objective(objective, start) + 1:
                break
            start = optimum.coordinates
        return search, optimum

    def compute_profile(self, point: BoundaryPoint, index: int, value: float) -> float:
        """The maximum with the coefficient at `index` fixed at `value`."""
        (curve,) = (curve for curve in self.space.curves if index in curve.coefficients)
        start, is_frozen = point.coordinates.copy(), point.is_frozen.copy()
        # Scaling the whole curve keeps the covariate's value at which it crosses 0.
        start[:, curve.levels + curve.coefficients] *= value / start[0, index]
        is_frozen[:, curve.coefficients], is_frozen[:, index] = False, True
        return float(self.find_local_maximum(start, is_frozen)[1].log_likelihood[0])
