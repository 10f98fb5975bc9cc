"""Posterior evaluation for each of the three representations in `SufficientStatistics`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, Protocol

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes._kernels.common.tempering import compute_tempered_update
from boundedbayes._kernels.enumeration.error_histogram import (
    ErrorHistogram,
    evaluate_posteriors,
    sample_responses,
)
from boundedbayes._kernels.enumeration.trial_error_histogram import TrialErrorHistogram
from boundedbayes.inference.enumeration.grouping import find_unique_rows, group_by_key, shuffle_jobs
from boundedbayes.inference.enumeration.refinement import (
    REFINEMENT_LEVELS,
    UPDATED_ONLY,
    Enumerator,
    PosteriorSummary,
    TruncationDiagnostics,
    bin_log_odds,
    stack_diagnostics,
)
from boundedbayes.inference.enumeration.sufficient_statistics import SufficientStatistics

MAX_BUDGET_ITERATIONS = 5
BUDGET_TOLERANCE = 0.002  # nats
LOG_ODDS_BIN_COUNT = 128  # exceeds the range of `bin_log_odds`
MIN_LOG_ODDS = 1 / 16  # nats per label; all smaller values select the same hypotheses
MAX_RETAINED_OUTPUTS = 2**18  # summed over the histograms that one trial keeps references to

type Responder = Callable[[ResponseSampler], None]


@dataclass
class EvaluationContext:
    """The state that a belief state shares with its evaluators during a block."""

    enumerator: Enumerator
    statistics: SufficientStatistics
    level_indices: Array  # (agents,): indices into `REFINEMENT_LEVELS`
    test_types: Ints  # (sequences, test items), for the current trial
    compute_kl: bool = True


class UpdateResult(NamedTuple):
    alpha: Floats
    kl: Floats
    diagnostics: TruncationDiagnostics  # of the updated posteriors


class PosteriorEvaluator(Protocol):
    """Evaluates the current trial for agents with one strategy, at their refinement levels."""

    def compute_update(self, agents: Array, rule_values: Floats, is_budgeted: bool) -> UpdateResult:
        """`rule_values` holds each agent's α, or its KL budget if `is_budgeted`."""

    def diagnose_previous(self, agents: Array) -> TruncationDiagnostics:
        """The diagnostics of the beliefs before the update."""

    def create_responder(self, agents: Array, is_updated: bool) -> tuple[Array, Responder]:
        """A permutation of `agents`, and a function that passes their predictives to a sampler."""


class HistogramGroups(NamedTuple):
    """Histogram i applies to the agents at `order[offsets[i]:offsets[i + 1]]`."""

    order: Array
    offsets: Array
    histograms: list[ErrorHistogram]
    sorted_log_odds: Floats


class ConstantAlphaEvaluator:
    """Shares an `ErrorHistogram` among agents with the same sequence, level and log odds bin."""

    def __init__(self, context: EvaluationContext) -> None:
        self._context = context
        self._histograms: dict[int, ErrorHistogram] = {}  # the current trial's, by group key

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_histograms": {}}

    def compute_update(self, agents: Array, rule_values: Floats, is_budgeted: bool) -> UpdateResult:
        return UpdateResult(rule_values, *self._evaluate_posteriors(agents, is_updated=True))

    def diagnose_previous(self, agents: Array) -> TruncationDiagnostics:
        _, diagnostics = self._evaluate_posteriors(agents, is_updated=False)
        return diagnostics

    def create_responder(self, agents: Array, is_updated: bool) -> tuple[Array, Responder]:
        order, offsets, histograms, log_odds = self._group_agents(agents, is_updated)
        return agents[order], partial(sample_responses, histograms, offsets, log_odds)

    def _evaluate_posteriors(
        self, agents: Array, is_updated: bool
    ) -> tuple[Floats, TruncationDiagnostics]:
        """Each agent's KL divergence, which is 0 if not computed, and diagnostics."""
        statistics, compute_kl = self._context.statistics, is_updated and self._context.compute_kl
        order, offsets, histograms, log_odds = self._group_agents(agents, is_updated)
        log_weights, diagnostics = evaluate_posteriors(histograms, offsets, log_odds, compute_kl)
        kl = np.zeros(len(agents))
        if compute_kl:
            alpha = statistics.alpha[agents[order]]
            _, kl[order] = _temper_error_counts(statistics, log_weights, alpha, is_budgeted=False)
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(agents))
        return kl, TruncationDiagnostics(*diagnostics.take(inverse_order, axis=1))

    def _group_agents(self, agents: Array, is_updated: bool) -> HistogramGroups:
        context, statistics = self._context, self._context.statistics
        log_odds = statistics.compute_constant_log_odds(agents)
        log_odds_bins = bin_log_odds(log_odds)
        sequences, levels = statistics.sequence_indices[agents], context.level_indices[agents]
        keys = (
            (sequences * np.int64(len(REFINEMENT_LEVELS)) + levels) * 2 + is_updated
        ) * LOG_ODDS_BIN_COUNT + log_odds_bins
        order, offsets = group_by_key(keys)

        def fetch_histogram(index: int) -> ErrorHistogram:
            net_labels = statistics.compute_label_triple(sequences[index], is_updated)
            test_types = context.test_types[sequences[index]]
            if not (context.compute_kl or levels[index]):
                _, _, updated_labels = net_labels
                net_labels = updated_labels * UPDATED_ONLY
            histogram = context.enumerator.get_error_histogram(
                int(levels[index]), int(log_odds_bins[index]), net_labels, test_types
            )
            if len(self._histograms) << len(test_types) < MAX_RETAINED_OUTPUTS:
                self._histograms[int(keys[index])] = histogram
            return histogram

        first_indices = order[offsets[:-1]]
        histograms: list[Any] = list(map(self._histograms.get, keys[first_indices].tolist()))
        missing_groups = [group for group, histogram in enumerate(histograms) if histogram is None]
        for group in shuffle_jobs(missing_groups):
            histograms[group] = fetch_histogram(first_indices[group])
        return HistogramGroups(order, offsets, histograms, log_odds[order])


class PerTrialAlphaEvaluator:
    """Shares a `TrialErrorHistogram` among agents with the same sequence.

    Above level 0, they must also have the same level and the same log odds bin on every trial.
    """

    def __init__(self, context: EvaluationContext) -> None:
        self._context = context

    def compute_update(self, agents: Array, rule_values: Floats, is_budgeted: bool) -> UpdateResult:
        statistics = self._context.statistics
        alpha = statistics.alpha[agents]  # under a budget, the solution at the previous level
        previous_weights = np.zeros((len(agents), statistics.item_count + 1))
        # Above level 0 the hypotheses depend on the bin of α, so iterate until that is constant.
        for _ in range(MAX_BUDGET_ITERATIONS):
            for indices, histogram, log_odds in self._iterate_groups(agents, alpha):
                log_odds[:, -1] = 0.0
                weights = histogram.compute_error_weights(log_odds)
                previous_weights[indices, : weights.shape[1]] = weights
            assumed_alpha = alpha
            with np.errstate(divide="ignore"):
                log_weights = np.log(previous_weights)
            alpha, kl = _temper_error_counts(statistics, log_weights, rule_values, is_budgeted)
            if not self._context.level_indices[agents[0]] or np.array_equal(
                _bin_trial_log_odds(statistics.soft_log_odds * assumed_alpha),
                _bin_trial_log_odds(statistics.soft_log_odds * alpha),
            ):
                break
        return UpdateResult(alpha, kl, self._compute_diagnostics(agents, alpha))

    def diagnose_previous(self, agents: Array) -> TruncationDiagnostics:
        return self._compute_diagnostics(agents, alpha=0.0)

    def create_responder(self, agents: Array, is_updated: bool) -> tuple[Array, Responder]:
        alpha = self._context.statistics.alpha[agents] if is_updated else 0.0
        predictives = np.empty((len(agents), 2 ** self._context.test_types.shape[1]))
        for indices, histogram, log_odds in self._iterate_groups(agents, alpha):
            predictives[indices] = histogram.compute_predictives(log_odds)
        return agents, methodcaller("sample_responses", predictives)

    def _compute_diagnostics(self, agents: Array, alpha: Floats | float) -> TruncationDiagnostics:
        statistics = self._context.statistics
        diagnostics = TruncationDiagnostics(*np.empty((3, len(agents))))
        tolerance = REFINEMENT_LEVELS[self._context.level_indices[agents[0]]].max_distance
        for indices, histogram, log_odds in self._iterate_groups(agents, alpha):
            total = histogram.compute_error_weights(log_odds).sum(axis=1)
            coarse_total = histogram.compute_error_weights(log_odds, use_coarse=True).sum(axis=1)
            first_agent = agents.item(indices.item(0))
            sequence_index = statistics.sequence_indices.item(first_agent)
            min_cost = statistics.compute_min_cost(sequence_index, log_odds)
            diagnostics.log_total_weight[indices] = np.log(total) + min_cost
            omitted_fraction = np.maximum(1 - coarse_total / total, 0)
            diagnostics.omitted_fraction[indices] = omitted_fraction
            # The omitted fraction bounds the distance, which is computed only above `tolerance`.
            diagnostics.distance[indices] = omitted_fraction
            if (needs_distance := (omitted_fraction > tolerance) & (coarse_total > 0)).any():
                selected_log_odds = log_odds[needs_distance]
                difference = histogram.compute_predictives(selected_log_odds)
                difference -= histogram.compute_predictives(selected_log_odds, use_coarse=True)
                diagnostics.distance[indices[needs_distance]] = abs(difference).sum(axis=1) / 2
        return diagnostics

    def _iterate_groups(
        self, agents: Array, alpha: Floats | float
    ) -> Iterator[tuple[Array, TrialErrorHistogram, Floats]]:
        """Yield each group's indices into `agents`, its histogram, and its log odds by trial."""
        context, statistics = self._context, self._context.statistics
        sequences, levels = statistics.sequence_indices[agents], context.level_indices[agents]
        log_odds = statistics.compute_trial_log_odds(agents, alpha)
        keys, log_odds_bins = sequences.astype(np.intp), np.zeros(log_odds.shape, np.intp)
        if (is_refined := levels > 0).any():
            log_odds_bins[is_refined] = _bin_trial_log_odds(log_odds[is_refined])
            key_rows = np.column_stack([sequences, levels, log_odds_bins])[is_refined]
            keys[is_refined] = -1 - find_unique_rows(key_rows).inverse
        order, offsets = group_by_key(keys)
        for indices in shuffle_jobs(np.split(order, offsets[1:-1])):
            first_index = indices[0]
            histogram = context.enumerator.get_trial_histogram(
                int(levels[first_index]),
                log_odds_bins[first_index],
                statistics.label_history[sequences[first_index]],
                context.test_types[sequences[first_index]],
            )
            yield indices, histogram, log_odds[indices]


class PerAgentEvaluator:
    """Prunes the hypotheses separately for each distinct evidence triple."""

    def __init__(self, context: EvaluationContext) -> None:
        self._context = context

    def compute_update(self, agents: Array, rule_values: Floats, is_budgeted: bool) -> UpdateResult:
        initial_alpha = np.ones_like(rule_values) if is_budgeted else rule_values
        summaries = self._get_summaries(agents, initial_alpha)
        diagnostics = stack_diagnostics(summaries)
        if not self._context.compute_kl:
            return UpdateResult(rule_values, np.zeros_like(rule_values), diagnostics)
        log_weights, log_likelihoods = _stack_likelihood_bins(summaries)
        alpha, kl, _ = compute_tempered_update(
            log_weights, log_likelihoods, rule_values, is_budgeted
        )
        # The pruned hypotheses depend on α, so verify the KL divergence with those of the solution.
        pending = np.flatnonzero(is_budgeted & (alpha < 1))
        for remaining_iterations in reversed(range(MAX_BUDGET_ITERATIONS)):
            if not pending.size:
                break
            summaries = self._get_summaries(agents[pending], alpha[pending])
            for field, values in zip(diagnostics, stack_diagnostics(summaries), strict=True):
                field[pending] = values
            if not remaining_iterations:
                break
            log_weights, log_likelihoods = _stack_likelihood_bins(summaries)
            _, verified_kl, _ = compute_tempered_update(
                log_weights, log_likelihoods, alpha[pending], False
            )
            is_inaccurate = abs(verified_kl - kl[pending]) > BUDGET_TOLERANCE
            pending = pending[is_inaccurate]
            alpha[pending], kl[pending], _ = compute_tempered_update(
                log_weights[is_inaccurate],
                log_likelihoods[is_inaccurate],
                rule_values[pending],
                True,
            )
        return UpdateResult(alpha, kl, diagnostics)

    def diagnose_previous(self, agents: Array) -> TruncationDiagnostics:
        return stack_diagnostics(self._get_summaries(agents, alpha=None))

    def create_responder(self, agents: Array, is_updated: bool) -> tuple[Array, Responder]:
        alpha = self._context.statistics.alpha[agents] if is_updated else None
        summaries = self._get_summaries(agents, alpha)
        predictives = np.array([summary.predictive for summary in summaries])
        return agents, methodcaller("sample_responses", predictives)

    def _get_summaries(self, agents: Array, alpha: Floats | None) -> list[PosteriorSummary]:
        """Each agent's posterior after an update with `alpha`, or before the update if None."""
        context, statistics = self._context, self._context.statistics
        evidence = statistics.compute_evidence_triples(agents, alpha)
        test_types = context.test_types[statistics.sequence_indices[agents]]
        levels = context.level_indices[agents]
        compute_bins = context.compute_kl and alpha is not None
        summaries: dict[int, PosteriorSummary] = {}
        for level_index in set(levels.tolist()):
            indices = np.flatnonzero(levels == level_index)
            level_summaries = context.enumerator.get_summaries(
                level_index, evidence[indices], test_types[indices], compute_bins=compute_bins
            )
            summaries.update(zip(indices.tolist(), level_summaries, strict=True))
        return [summaries[index] for index in range(len(agents))]


def _temper_error_counts(
    statistics: SufficientStatistics, log_weights: Floats, rule_values: Floats, is_budgeted: bool
) -> tuple[Floats, Floats]:
    """α and KL, from previous `log_weights` as (agents, error count on the current trial)."""
    error_counts = np.arange(log_weights.shape[1], dtype=float)
    if statistics.hard_log_odds:
        log_likelihoods = np.where(error_counts, -np.inf, 0.0)
    else:
        log_likelihoods = error_counts * -statistics.soft_log_odds
    alpha, kl, _ = compute_tempered_update(
        log_weights, np.broadcast_to(log_likelihoods, log_weights.shape), rule_values, is_budgeted
    )
    return alpha, kl


def _bin_trial_log_odds(log_odds: Floats) -> Array:
    return bin_log_odds(np.maximum(log_odds, MIN_LOG_ODDS))


def _stack_likelihood_bins(summaries: list[PosteriorSummary]) -> tuple[Floats, Floats]:
    """Previous log weights and log likelihoods as (summaries, bins), padded with weight 0."""
    bin_count = max(len(summary.likelihood_bins) for summary in summaries)
    stacked = np.zeros((2, len(summaries), bin_count))
    log_weights, log_likelihoods = stacked
    log_weights.fill(-np.inf)
    for row, summary in enumerate(summaries):
        stacked[:, row, : len(summary.likelihood_bins)] = summary.likelihood_bins.T
    return log_weights, log_likelihoods
