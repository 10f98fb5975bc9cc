"""Beliefs about two filters in series (Mills et al. 2023, footnote 1)."""

from collections.abc import Mapping
from math import isinf

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints, Keys, Masks
from boundedbayes._core.random_streams import derive_stream
from boundedbayes._kernels.common.tempering import compute_tempered_update
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.inference.concepts.base import ConceptBeliefState, Examples
from boundedbayes.lot.label_noise import compute_label_log_odds
from boundedbayes.rules.bound_rule import Tempering

_PAIRS_PER_CHUNK = 1 << 19


class ConjunctionBeliefState(ConceptBeliefState):
    """Adds stacked blocks, which have negative numbers, to another belief state.

    The belief about two filters is a weighted sample of pairs, one of each from the beliefs that
    ended their blocks. An item must pass both, so only the AND of a pair's truth tables is kept.
    """

    def __init__(
        self, single: ConceptBeliefState, noise: float, keys: Keys, pair_count: int, type_count: int
    ) -> None:
        self._single, self._keys, self._pair_count = single, keys, pair_count
        self._label_log_odds = compute_label_log_odds(noise)
        self._tables: Masks = np.zeros((len(keys), pair_count, -(-type_count // 64)), np.uint64)
        self._inconsistent_trials = np.zeros(len(keys), np.int32)

    def set_parameters(self, parameters: ParameterValues) -> None:
        self._single.set_parameters(parameters)

    def begin_block(self, block: int) -> None:
        self._block, self._is_stacked = block, block < 0
        if self._is_stacked:
            # Tempered errors so far, in nats; at noise 0, plain counts.
            self._penalty = np.zeros((len(self._keys), self._pair_count))
        else:
            self._single.begin_block(block)
        self.chunk_size = self._single.chunk_size

    def prepare_trial(self, trial: int, examples: Examples, test: Ints) -> None:
        self._examples, self._test = examples, test
        if not self._is_stacked:
            self._single.prepare_trial(trial, examples, test)
        self.chunk_size = min(self._single.chunk_size, max(_PAIRS_PER_CHUNK // self._pair_count, 1))

    def store_filter(self, rows: slice, *, is_first: bool) -> None:
        """Sample one filter of each pair from these agents' beliefs at the end of its block."""
        stream = derive_stream("stacked pairs", self._block)
        tables = self._single.sample_truth_tables(rows, self._keys[rows], stream, self._pair_count)
        if is_first:
            self._tables[rows] = tables
        else:
            self._tables[rows] &= tables

    def update_beliefs(
        self, rows: slice, tempering: Tempering, compute_kl: bool = True
    ) -> tuple[Floats, Floats]:
        if not self._is_stacked:
            return self._single.update_beliefs(rows, tempering, compute_kl)
        penalty, error_counts = self._penalty[rows], self._count_errors(rows)
        limit = tempering.alpha_or_budget, tempering.is_budgeted
        if isinf(self._label_log_odds):
            # If no pair fits, those with the fewest errors are kept, as particles are.
            log_weights = self._compute_log_weights(rows)
            penalty += error_counts
            self._inconsistent_trials[rows] += penalty.min(axis=1) > 0
            fewest = np.where(log_weights < 0, np.inf, penalty).min(axis=1, keepdims=True)
            log_likelihood = np.where(penalty > fewest, -np.inf, 0.0)
            alpha, kl, _ = compute_tempered_update(log_weights, log_likelihood, *limit)
            return alpha, kl
        if tempering.forgetting is not None:
            penalty *= 1 - tempering.forgetting[:, None]
        log_likelihood = -self._label_log_odds * error_counts.astype(np.float64)
        alpha, kl, _ = compute_tempered_update(-penalty, log_likelihood, *limit)
        penalty -= alpha[:, None] * log_likelihood
        return alpha, kl

    def compute_predictive(self, rows: slice) -> Floats:
        if not self._is_stacked:
            return self._single.compute_predictive(rows)
        weights = np.exp(self._compute_log_weights(rows))
        test = self._test[self._examples.sequence[rows]]
        agent_count, outcome_count = len(test), 1 << test.shape[1]
        bins = np.repeat(outcome_count * np.arange(agent_count)[:, None], self._pair_count, axis=1)
        for slot, stimulus_types in enumerate(test.T):
            bins += self._evaluate_pairs(rows, stimulus_types) * (1 << slot)
        sums = np.bincount(bins.ravel(), weights.ravel(), agent_count * outcome_count)
        table = sums.reshape(agent_count, -1)
        return np.asarray(table / table.sum(axis=1, keepdims=True))

    def list_top_hypotheses(self, agent: int, count: int) -> list[tuple[str, float]]:
        """A stacked block has none to list: pairs are kept as truth tables alone."""
        return [] if self._is_stacked else self._single.list_top_hypotheses(agent, count)

    def sample_truth_tables(self, rows: slice, keys: Keys, stream: int, count: int) -> Masks:
        """Draws from the belief about the latest single filter."""
        return self._single.sample_truth_tables(rows, keys, stream, count)

    def get_diagnostics(self) -> Mapping[str, float]:
        count = int(self._inconsistent_trials.sum())
        return {**self._single.get_diagnostics(), "inconsistent_stacked_trials": count}

    def _count_errors(self, rows: slice) -> Array:
        """Each pair's errors on this trial's labels, as (agents, pairs)."""
        sequence, examples = self._examples.sequence[rows], self._examples
        error_counts = np.zeros((len(sequence), self._pair_count), np.int32)
        for stimulus_types, labels in zip(
            examples.stimulus_types[sequence].T, examples.labels[sequence].T, strict=True
        ):
            error_counts += self._evaluate_pairs(rows, stimulus_types) != labels[:, None]
        return error_counts

    def _evaluate_pairs(self, rows: slice, stimulus_types: Ints) -> Array:
        """Whether each pair passes one stimulus type per agent, as (agents, pairs)."""
        words = self._tables[rows][np.arange(len(stimulus_types)), :, stimulus_types // 64]
        bits = np.uint64(1) << (stimulus_types % 64).astype(np.uint64)
        return np.asarray(words & bits[:, None] != 0)

    def _compute_log_weights(self, rows: slice) -> Floats:
        excess = self._penalty[rows] - self._penalty[rows].min(axis=1, keepdims=True)
        return np.where(excess > 0, -np.inf, 0.0) if isinf(self._label_log_odds) else -excess
