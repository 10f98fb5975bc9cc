"""The log-likelihood of a dataset under a scenario, as a pure function of the free parameters."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.fitting.quadrature import compute_log_sum_exp
from boundedbayes.data import Dataset
from boundedbayes.fitting.conditional_likelihood import ConditionalLikelihood, select_points
from boundedbayes.fitting.importance_sampling import ImportanceSampling
from boundedbayes.fitting.integration import (
    IntegrationRegion,
    Integrator,
    QuadratureRule,
    RandomEffectPrior,
    WeightedNodes,
)
from boundedbayes.fitting.likelihood import (
    CountsLikelihood,
    Likelihood,
    LocalLikelihood,
    Recentering,
)
from boundedbayes.fitting.quadrature import MAX_RANDOM_EFFECTS, Quadrature
from boundedbayes.scenario import Scenario

MAX_CHUNK_SIZE = 1 << 18  # participants × nodes in one call
MAX_PREDICTION_SIZE = 1 << 23  # rows × nodes in one call
# A larger error in the log-likelihood requires more nodes. By the number of random effects: a grid
# in two dimensions is coarser, so its error changes more as the parameters do.
QUADRATURE_TOLERANCES = {1: 0.05, 2: 0.01}
SAMPLING_TOLERANCE = 0.03  # the same, for the root mean square of the participants' errors
_ERROR_REPLICATE_COUNT = 6


class _Reference(NamedTuple):
    """The integration region at one parameter vector, from which others are extrapolated."""

    region: IntegrationRegion
    points: Floats


class MarginalLikelihood(ConditionalLikelihood):
    """The likelihood with each participant's random effects integrated out.

    An instance is immutable apart from memoization: a method that changes the integration or the
    expansion point returns a new instance.
    """

    def __init__(
        self, scenario: Scenario, dataset: Dataset, *, validate_identifiability: bool = True
    ) -> None:
        super().__init__(scenario, dataset, validate_identifiability=validate_identifiability)
        effect_count = len(self.random_effects)
        method = Quadrature if effect_count <= MAX_RANDOM_EFFECTS else ImportanceSampling
        self.integrator: Integrator = method(effect_count, self.participant_count)
        self._node_count = self.integrator.default_node_count if effect_count else 0
        self._fixed_reference: _Reference | None = None
        self._reference_cache: dict[bytes, _Reference] = {}  # holds the latest entry only

    def compute_log_likelihood(self, points: Floats, *, marginalize: bool = True) -> Floats:
        """Each participant's log-likelihood, as (participants, points).

        Unless the integration region is fixed, it is found at the first point, so all `points`
        should be near it. Without `marginalize`, the random effects are 0.
        """
        if not (self.random_effects and marginalize):
            return self.compute_conditional_log_likelihood(points, None)[..., 0]
        if self.is_anonymous:
            return self._compute_mixture(points)
        rules = self.iterate_posterior_rules(points)
        return np.hstack([compute_log_sum_exp(rule.log_weights) for rule in rules])

    def iterate_posterior_rules(
        self, points: Floats, replicates: Array | None = None, node_count: int | None = None
    ) -> Iterator[QuadratureRule]:
        """For consecutive chunks of `points`, rules whose weights include the likelihood.

        `replicates` has an index per point, and different indices give different nodes.
        """
        reference = self._fixed_reference or self._find_reference(points[:, :1])
        node_count, priors = node_count or self._node_count, None
        if not np.array_equal(points, reference.points):
            center = reference.region.center if len(self.random_effects) > 1 else None
            priors = self.compute_effect_prior(np.hstack([reference.points, points]), center)
        chunk_size = max(MAX_CHUNK_SIZE // (self.participant_count * node_count), 1)
        for start in range(0, points.shape[1], chunk_size):
            chunk, region = slice(start, start + chunk_size), reference.region
            if priors:
                region = region.extrapolate_to_prior(
                    RandomEffectPrior(*(values[..., :1] for values in priors)),
                    RandomEffectPrior(*(values[..., 1:][..., chunk] for values in priors)),
                )
            nodes, log_weights = region.create_rule(
                node_count, None if replicates is None else replicates[chunk]
            )
            log_weights += self.compute_conditional_log_likelihood(points[:, chunk], nodes)
            yield QuadratureRule(nodes, log_weights)

    def fix_integration_region(self, coordinates: Floats, *, pin_nodes: bool = False) -> Self:
        """A copy that extrapolates every region from `coordinates`, and so is continuous."""
        if not self.has_participant_effects:
            return self
        fixed = copy(self)
        region, points = self._find_reference(coordinates[:, None])
        fixed._fixed_reference = _Reference(region.pin_nodes() if pin_nodes else region, points)
        return fixed

    def limit_node_count(self, max_count: int) -> Self:
        """A copy whose rule has at most `max_count` nodes, or `self` if this one does."""
        return self if self._node_count <= max_count else self._replace_node_count(max_count)

    def estimate_integration_error(self, coordinates: Floats) -> float:
        """The standard error of the total log-likelihood, from rules with independent nodes."""
        points, replicates = coordinates[:, None], np.arange(_ERROR_REPLICATE_COUNT)
        if self.is_anonymous:  # all sequences share the nodes, so their errors are dependent
            totals = [self._compute_mixture(points, index).sum() for index in replicates.tolist()]
            return float(np.std(totals, ddof=1))
        rules = self.iterate_posterior_rules(points.repeat(len(replicates), axis=1), replicates)
        values = np.hstack([compute_log_sum_exp(rule.log_weights) for rule in rules])
        return float(np.sqrt(values.var(axis=1, ddof=1).sum()))

    def refine_quadrature(self, coordinates: Floats, *, is_smooth: bool) -> Self:
        """A copy with a rule that is accurate at `coordinates`, or `self` if its rule is."""
        if not self.has_participant_effects or self.is_expensive:
            return self
        *node_counts, fine_count = self.integrator.node_counts
        if self._node_count == fine_count:
            return self
        points, fine = coordinates[:, None], self._replace_node_count(fine_count)
        if self.integrator.is_stochastic:
            tolerance = SAMPLING_TOLERANCE * self.participant_count**0.5
            return self if self.estimate_integration_error(coordinates) < tolerance else fine
        has_one_effect = len(self.random_effects) == 1
        if is_smooth and has_one_effect and self.compute_effect_prior(points).spreads.max() < 1:
            return self  # the spread is too narrow to reach a plateau of the integrand
        tolerance = QUADRATURE_TOLERANCES[len(self.random_effects)]
        fine_values = fine.compute_log_likelihood(points)
        for count in node_counts[node_counts.index(self._node_count) :]:
            candidate = self if count == self._node_count else self._replace_node_count(count)
            if np.linalg.norm(candidate.compute_log_likelihood(points) - fine_values) < tolerance:
                return candidate
        return fine

    def initialize_approximation(self, points: Floats, *, marginalize: bool = True) -> Self:
        """An instance in which every `LocalLikelihood` has an expansion, if only a coarse one.

        A new expansion covers the values that `compute_log_likelihood` first evaluates for the
        same arguments. Without one, every evaluation builds and discards its own.
        """
        if not any(isinstance(stratum.likelihood, LocalLikelihood) for stratum in self.strata):
            return self
        nodes = None
        if self.random_effects and marginalize:
            points = points[:, :1]
            if self.is_anonymous:
                nodes = self._create_population_nodes().nodes
            else:
                nodes = self.integrator.create_initial_nodes()
        task_values, selection = next(
            self._group_by_task_values(self.decode_points(points), points.shape[1])
        )
        points = points[:, selection]
        free_values, likelihoods = self.decode_points(points), []
        for stratum in self.strata:
            likelihood = stratum.likelihood
            if isinstance(likelihood, LocalLikelihood):
                values = self.compute_learner_values(stratum, free_values, points.shape[1], nodes)
                likelihood = likelihood.initialize_approximation(values, task_values)
            likelihoods.append(likelihood)
        return self._replace_likelihoods(likelihoods)

    def recenter_approximation(self, coordinates: Floats) -> Recentering[Self]:
        """An instance in which every `LocalLikelihood` is expanded at `coordinates`."""
        free_values = self.decode_points(coordinates[:, None])
        likelihoods, requires_new_search = [], False
        for stratum in self.strata:
            likelihood = stratum.likelihood
            if isinstance(likelihood, LocalLikelihood):
                nodes = self._create_population_nodes().nodes if self.random_effects else None
                values = self.compute_learner_values(stratum, free_values, 1, nodes)
                task_values = self.decode_task_values(coordinates)
                recentering = likelihood.recenter_approximation(values, task_values)
                likelihood = recentering.approximation
                requires_new_search |= recentering.requires_new_search
            likelihoods.append(likelihood)
        return Recentering(self._replace_likelihoods(likelihoods), requires_new_search)

    def predict_probabilities(
        self, coordinates: Floats, effect_values: list[Floats] | None = None
    ) -> Floats:
        """Each row's prediction at `effect_values`, or else averaged over the population."""
        free_values, weights, nodes = self.decode_points(coordinates[:, None]), np.ones(1), None
        if effect_values is not None:
            nodes = [z[:, None, None] for z in effect_values]
        elif self.random_effects:
            nodes, weights = self._create_population_nodes()
        task_values = self.decode_task_values(coordinates)
        predictions = np.full(len(self.dataset.frame), np.nan)
        chunk_size = max(MAX_PREDICTION_SIZE // len(predictions), 1)
        chunks = [slice(start, start + chunk_size) for start in range(0, len(weights), chunk_size)]
        for stratum in self.strata:
            values = self.compute_learner_values(stratum, free_values, 1, nodes)
            predictions[stratum.row_indices] = sum(
                stratum.likelihood.predict_probabilities(select_points(values, chunk), task_values)
                @ weights[chunk]
                for chunk in chunks
            )
        return predictions

    def _replace_node_count(self, node_count: int) -> Self:
        updated = copy(self)  # shares the cached region, which does not depend on the node count
        updated._node_count = node_count
        return updated

    def _replace_likelihoods(self, likelihoods: list[Likelihood]) -> Self:
        pairs = list(zip(self.strata, likelihoods, strict=True))
        if all(stratum.likelihood is likelihood for stratum, likelihood in pairs):
            return self
        updated = copy(self)
        updated.strata = [replace(stratum, likelihood=likelihood) for stratum, likelihood in pairs]
        updated._reference_cache = {}
        return updated

    def _create_population_nodes(self, replicate: int = 0) -> WeightedNodes:
        """The discretized prior of the random effects."""
        nodes, weights = self.integrator.create_population_nodes(replicate)
        shape = (self.participant_count, 1, len(weights))
        return WeightedNodes([np.broadcast_to(z, shape) for z in nodes], weights)

    def _compute_mixture(self, points: Floats, replicate: int = 0) -> Floats:
        free_values, point_count = self.decode_points(points), points.shape[1]
        nodes, weights = self._create_population_nodes(replicate)
        totals = np.zeros((self.participant_count, point_count))
        for task_values, selection in self._group_by_task_values(free_values, point_count):
            for index in np.arange(point_count)[selection]:
                point_values = select_points(free_values, slice(index, index + 1))
                for stratum in self.strata:
                    likelihood = stratum.likelihood
                    assert isinstance(likelihood, CountsLikelihood)
                    values = self.compute_learner_values(stratum, point_values, 1, nodes)
                    terms = likelihood.compute_mixture_log_likelihood(values, weights, task_values)
                    self._add_by_participant(totals[:, index], stratum, terms)
        return totals

    def _find_reference(self, points: Floats) -> _Reference:
        """The integration region at a batch of one point."""
        cache_key = points.tobytes()
        if (reference := self._reference_cache.get(cache_key)) is None:
            free_values = self.decode_points(points)
            region = self.integrator.find_region(
                lambda nodes: self._compute_conditional(free_values, 1, nodes)
            )
            reference = _Reference(region, points.copy())
            self._reference_cache = {cache_key: reference}
        return reference
