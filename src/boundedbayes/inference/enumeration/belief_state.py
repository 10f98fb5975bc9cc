"""The belief state that represents the posterior over all truth tables of a grammar."""

from collections.abc import Callable, Iterator, Mapping
from math import ceil
from threading import Lock

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints, Keys, Masks
from boundedbayes._core.random_streams import draw_uniform_rows
from boundedbayes._core.thread_pool import check_cancelled
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes.inference.concepts.base import ConceptBeliefState, Examples
from boundedbayes.inference.enumeration.grouping import find_unique_rows
from boundedbayes.inference.enumeration.refinement import (
    RefinedHypotheses,
    TruncationDiagnostics,
    get_enumerator,
)
from boundedbayes.inference.enumeration.strategies import (
    ConstantAlphaEvaluator,
    EvaluationContext,
    PerAgentEvaluator,
    PerTrialAlphaEvaluator,
    PosteriorEvaluator,
    Responder,
)
from boundedbayes.inference.enumeration.sufficient_statistics import (
    CONSTANT_ALPHA,
    PER_AGENT,
    PER_TRIAL_ALPHA,
    SufficientStatistics,
)
from boundedbayes.lot.grammar import Grammar
from boundedbayes.lot.label_noise import validate_label_noise
from boundedbayes.rules.bound_rule import Tempering

DEFAULT_CHUNK_SIZE = 64
REFINED_CHUNK_SIZE = 8  # for when many agents are above refinement level 0
MAX_CHUNK_SIZE = 2**16
MAX_PREDICTIVE_ELEMENTS = 2**19  # per batch, so that its predictives fit in the CPU cache

_diagnostics_lock = Lock()


class EnumeratedBeliefState(ConceptBeliefState):
    """A `ConceptBeliefState` whose belief is the tempered posterior over the whole grammar.

    With `CONSTANT_ALPHA` or `PER_TRIAL_ALPHA` (see `SufficientStatistics`), agents that saw the
    same examples share one computation. With `PER_AGENT`, only those with identical evidence do.

    Parameters
    ----------
    grammar
        The prior over programs.
    noise
        The probability that the agents assign to each label being wrong, from 0 to below 0.5.
    size
        The number of agents.
    shared
        Whether many agents see each sequence of examples.
    """

    def __init__(self, grammar: Grammar, noise: float, size: int, shared: bool = True) -> None:
        validate_label_noise(noise)
        self._enumerator = get_enumerator(grammar)
        self._noise, self._agent_count, self._has_shared_stimuli = noise, size, shared
        self._level_indices = np.zeros(size, np.int8)
        self._refined_update_counts = np.zeros(size, np.int32)
        self._max_truncation_distance = 0.0
        self.chunk_size = self._streaming_chunk_size = self._batch_size = DEFAULT_CHUNK_SIZE
        self.begin_block(0)

    @property
    def streaming_chunk_size(self) -> int:
        return self._streaming_chunk_size

    def begin_block(self, block: int) -> None:
        type_count = self._enumerator.grammar.domain.stimulus_type_count
        self._statistics = SufficientStatistics(
            type_count, self._noise, self._agent_count, self._has_shared_stimuli
        )
        self._context = EvaluationContext(
            self._enumerator, self._statistics, self._level_indices, np.zeros((1, 1), np.int32)
        )
        self._reset_evaluators()

    def prepare_trial(self, trial: int, examples: Examples, test: Ints) -> None:
        self._statistics.begin_trial(examples)
        self._context.test_types = np.ascontiguousarray(test, np.int32)
        self._reset_evaluators()
        sequence_count, test_size = test.shape
        self._batch_size = max(MAX_PREDICTIVE_ELEMENTS >> max(test_size, 7), DEFAULT_CHUNK_SIZE)
        shares_evidence = 4 * sequence_count <= self._agent_count and examples.testimony_llr is None
        if shares_evidence and PER_AGENT not in self._statistics.strategy:
            # An even number of equal chunks, so that two threads finish together.
            chunk_count = 2 * ceil(self._agent_count / 2 / MAX_CHUNK_SIZE)
            self._streaming_chunk_size = max(
                ceil(self._agent_count / chunk_count), DEFAULT_CHUNK_SIZE
            )
        elif self._level_indices.mean() > 0.2:
            self._streaming_chunk_size = REFINED_CHUNK_SIZE
        else:
            self._streaming_chunk_size = DEFAULT_CHUNK_SIZE
        self.chunk_size = min(self._streaming_chunk_size, self._batch_size)

    def update_beliefs(
        self, rows: slice, tempering: Tempering, compute_kl: bool = True
    ) -> tuple[Floats, Floats]:
        agents, statistics = np.arange(*rows.indices(self._agent_count)), self._statistics
        statistics.prepare_update(agents, tempering)
        self._context.compute_kl = compute_kl or tempering.is_budgeted
        statistics.alpha[rows] = 1.0 if tempering.is_budgeted else tempering.alpha_or_budget
        kl = np.empty(len(agents))

        def update_subset(subset: Array) -> TruncationDiagnostics:
            indices = subset - agents[0]
            evaluator = self._evaluators[statistics.strategy[subset[0]]]
            result = evaluator.compute_update(
                subset, tempering.alpha_or_budget[indices], tempering.is_budgeted
            )
            statistics.alpha[subset], kl[indices] = result.alpha, result.kl
            return result.diagnostics

        for _, batch in self._iterate_batches(agents):
            self._refine_agents(batch, update_subset)
        statistics.is_updated[rows] = True
        self._refined_update_counts[rows] += self._level_indices[rows] > 0
        return statistics.alpha[rows].copy(), kl

    def compute_predictive(self, rows: slice) -> Floats:
        output_count = 2 ** self._context.test_types.shape[1]
        predictives = np.empty((len(range(self._agent_count)[rows]), output_count))
        for indices, responder in self.iterate_predictive_sources(rows):
            batch_predictives = np.empty((len(indices), output_count))
            unused_keys = np.zeros(len(indices), np.uint64)
            responder(ResponseSampler(unused_keys, 0, {"predictive": batch_predictives}))
            predictives[indices] = batch_predictives
        return predictives

    def iterate_predictive_sources(self, rows: slice) -> Iterator[tuple[Array, Responder]]:
        """Yield indices into `rows`, and a function that passes their predictives to a sampler.

        Few predictives are stored at a time, so `rows` can have `streaming_chunk_size` agents.
        """
        first_agent = range(self._agent_count)[rows].start
        for is_updated in (False, True):
            agents = first_agent + np.flatnonzero(self._statistics.is_updated[rows] == is_updated)
            for evaluator, batch in self._iterate_batches(agents):
                if not is_updated:
                    self._refine_agents(batch, evaluator.diagnose_previous)
                ordered_agents, responder = evaluator.create_responder(batch, is_updated)
                yield ordered_agents - first_agent, responder

    def list_top_hypotheses(self, agent: int, count: int) -> list[tuple[str, float]]:
        ((_, posterior),) = self._iterate_posteriors(np.array([agent]))
        weights, _, derivations = posterior.hypotheses.get_entries()
        order = np.argsort(-weights, kind="stable")
        concepts = find_unique_rows(posterior.tables.compute_masks(derivations[order]))
        probabilities = np.bincount(concepts.inverse, weights[order]) / weights.sum()
        best_derivations = derivations[order[concepts.first_indices]]
        ranking = np.argsort(-probabilities, kind="stable")
        return [
            (
                str(posterior.tables.decode_program(*best_derivations[index])),
                float(probabilities[index]),
            )
            for index in ranking[: min(count, np.count_nonzero(probabilities))]
        ]

    def sample_truth_tables(self, rows: slice, keys: Keys, stream: int, count: int) -> Masks:
        agents = np.arange(*rows.indices(self._agent_count))
        uniform_draws = draw_uniform_rows(keys, stream, count)
        masks = np.empty((len(agents), count, self._enumerator.tables.masks.shape[1]), np.uint64)
        for indices, posterior in self._iterate_posteriors(agents):
            weights, _, derivations = posterior.hypotheses.get_entries()
            cumulative_weights = np.cumsum(weights)
            sampled_entries = np.searchsorted(
                cumulative_weights, uniform_draws[indices].ravel() * cumulative_weights[-1]
            )
            sampled_masks = posterior.tables.compute_masks(derivations[sampled_entries])
            masks[indices] = sampled_masks.reshape(len(indices), count, -1)
        return masks

    def get_diagnostics(self) -> Mapping[str, float]:
        return {
            "max_truth_tables": len(self._enumerator.tables),
            "max_omitted_prior_mass": self._enumerator.tables.omitted,
            "max_truncation_distance": self._max_truncation_distance,
            "refined_updates": int(self._refined_update_counts.sum()),
        }

    def _reset_evaluators(self) -> None:
        self._evaluators: dict[int, PosteriorEvaluator] = {
            CONSTANT_ALPHA: ConstantAlphaEvaluator(self._context),
            PER_TRIAL_ALPHA: PerTrialAlphaEvaluator(self._context),
            PER_AGENT: PerAgentEvaluator(self._context),
        }

    def _iterate_batches(self, agents: Array) -> Iterator[tuple[PosteriorEvaluator, Array]]:
        """Split `agents` by strategy, into batches that bound the size of temporary arrays."""
        strategies = self._statistics.strategy[agents]
        for strategy, evaluator in self._evaluators.items():
            strategy_agents = agents[strategies == strategy]
            batch_size = MAX_CHUNK_SIZE if strategy == CONSTANT_ALPHA else self._batch_size
            for start in range(0, len(strategy_agents), batch_size):
                check_cancelled()
                yield evaluator, strategy_agents[start : start + batch_size]

    def _refine_agents(
        self, agents: Array, evaluate: Callable[[Array], TruncationDiagnostics]
    ) -> None:
        """Leave each agent at the first refinement level at which `evaluate` is accurate."""

        def evaluate_level(subset: Array, level_index: int) -> TruncationDiagnostics:
            self._level_indices[subset] = level_index
            return evaluate(subset)

        distance = self._enumerator.refine_until_accurate(agents, evaluate_level)
        with _diagnostics_lock:
            self._max_truncation_distance = max(self._max_truncation_distance, distance)

    def _iterate_posteriors(self, agents: Array) -> Iterator[tuple[Array, RefinedHypotheses]]:
        """Yield each distinct posterior over all stimulus types, with its indices into `agents`."""
        evidence = self._statistics.compute_total_evidence(agents)
        test_types = self._context.test_types[self._statistics.sequence_indices[agents]]
        posteriors = find_unique_rows(np.column_stack([evidence, test_types]))
        for posterior_index, row in enumerate(posteriors.first_indices):
            indices = np.flatnonzero(posteriors.inverse == posterior_index)
            yield indices, self._enumerator.refine_hypotheses(evidence[row], test_types[row])
