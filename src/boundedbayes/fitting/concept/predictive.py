"""Predictive probabilities along a stimulus sequence, from a fixed set of truth tables."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import CubicSpline

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._kernels.common.tempering import compute_tempered_update
from boundedbayes._kernels.fitting import batched_posterior
from boundedbayes.fitting.concept.stimulus_sequences import StimulusSequence

MAX_HISTOGRAM_SIZE = 2_000_000  # bins in one kernel call
_MAX_CALL_SIZE = 20_000_000  # tables × rows in one kernel call
_MAX_BIN_INDEX_SIZE = 2_000_000  # tables × steps whose bin indices are in memory at once
_SPLINE_KNOTS = np.linspace(0, 4.6, 160)  # of ln(1 + 10·√budget), up to about 100 nats


class Hypotheses(NamedTuple):
    """Bit-packed truth tables as (bytes, tables), and their prior masses."""

    packed_tables: Array
    mass: Floats


class UpdateParameters(NamedTuple):
    """The parameters of a batch of learners. The arrays have the same shape."""

    alpha_or_budget: Floats
    forgetting: Floats
    has_budget: bool
    label_log_odds: float  # of one label at α = 1, in nats


class ErrorHistogram(NamedTuple):
    """Prior mass by the number of mispredicted labels, from which any α needs only a short sum."""

    event_mass: Floats  # (steps, events, bins)
    total_mass: Floats  # (steps, bins)
    bin_width: float  # in labels

    @property
    def nbytes(self) -> int:
        return self.event_mass.nbytes + self.total_mass.nbytes

    def compute_probabilities(
        self, step_indices: Array, events: Array, parameters: UpdateParameters
    ) -> Floats:
        """Of `events` (presentations, queries) under `parameters` (presentations, nodes)."""
        cost_per_bin = parameters.alpha_or_budget * (parameters.label_log_odds * self.bin_width)
        return batched_posterior.compute_event_probabilities(
            self.event_mass, self.total_mass, step_indices, events, cost_per_bin
        )


class BudgetSpline:
    """Each event's log-odds as a cubic spline in the budget, at one forgetting rate."""

    def __init__(
        self,
        sequence: StimulusSequence,
        hypotheses: Hypotheses,
        forgetting: float,
        label_log_odds: float,
    ) -> None:
        parameters = UpdateParameters(
            alpha_or_budget=(np.expm1(_SPLINE_KNOTS) / 10) ** 2,
            forgetting=np.full(len(_SPLINE_KNOTS), forgetting),
            has_budget=True,
            label_log_odds=label_log_odds,
        )
        probabilities = compute_event_probabilities(sequence, hypotheses, parameters)
        probabilities = probabilities.clip(1e-15, 1 - 1e-15)
        log_odds = np.log(probabilities / (1 - probabilities))
        self._coefficients = CubicSpline(_SPLINE_KNOTS, log_odds).c
        self.nbytes = self._coefficients.nbytes

    def compute_probabilities(
        self, step_indices: Array, events: Array, parameters: UpdateParameters
    ) -> Floats:
        knots = _SPLINE_KNOTS
        position = np.minimum(np.log1p(10 * np.sqrt(parameters.alpha_or_budget)), knots[-1])[
            :, None
        ]
        interval_indices = np.minimum(position // knots[1], len(knots) - 2).astype(np.intp)
        offset = position - knots[interval_indices]
        indices = interval_indices, step_indices[:, None], events[..., None]
        log_odds = np.zeros((*events.shape, position.shape[2]))
        for coefficients in self._coefficients:  # Horner's method
            log_odds = log_odds * offset + coefficients[indices]
        return np.asarray(1 / (1 + np.exp(-log_odds)))


class ErrorBinIndex:
    """Each table's histogram bin at each step without forgetting, reusable under any masses."""

    def __init__(self, sequence: StimulusSequence, packed_tables: Array) -> None:
        self._sequence = sequence
        self._chunks = list(iterate_bins(sequence, packed_tables, sequence.accumulate_labels(0.0)))
        self.nbytes = sum(bins.nbytes for _, bins in self._chunks)

    def build_histogram(self, mass: Floats) -> ErrorHistogram:
        chunks = ((steps, bins.compute_histogram(mass)) for steps, bins in self._chunks)
        return _aggregate_by_event(self._sequence, chunks, 1.0)


def build_histogram(
    sequence: StimulusSequence, hypotheses: Hypotheses, forgetting: float, bin_width: float
) -> ErrorHistogram:
    """Without `forgetting`, error counts are integers and `bin_width` is ignored."""
    packed_tables, mass = hypotheses
    if not forgetting:
        chunks = iterate_bins(sequence, packed_tables, sequence.accumulate_labels(0.0))
        histograms = ((steps, bins.compute_histogram(mass)) for steps, bins in chunks)
        return _aggregate_by_event(sequence, histograms, 1.0)
    evidence = sequence.accumulate_labels(forgetting) / bin_width
    shape = sequence.outcome_count, _count_bins(evidence)

    def compute_chunk(steps: slice) -> tuple[slice, Floats]:
        codes = sequence.outcome_codes[steps]
        return steps, batched_posterior.compute_smoothed_histogram(
            packed_tables, mass, evidence[steps], codes, *shape
        )

    step_chunks = _split_steps(sequence, packed_tables, evidence)
    return _aggregate_by_event(sequence, map(compute_chunk, step_chunks), bin_width)


def iterate_bins(
    sequence: StimulusSequence, packed_tables: Array, evidence: Floats
) -> Iterator[tuple[slice, batched_posterior.HistogramIndex]]:
    """Chunks of steps, each with its tables binned by outcome and by rounded error count."""
    shape = sequence.outcome_count, _count_bins(evidence)
    for steps in _split_steps(sequence, packed_tables, evidence):
        codes = sequence.outcome_codes[steps]
        yield steps, batched_posterior.HistogramIndex(packed_tables, evidence[steps], codes, *shape)


def compute_event_probabilities(
    sequence: StimulusSequence, hypotheses: Hypotheses, parameters: UpdateParameters
) -> Floats:
    """For one-dimensional `parameters`, as (learners, steps, events)."""
    evidence = accumulate_evidence(sequence, hypotheses, parameters)
    learner_count, outcome_count = len(evidence), sequence.outcome_count
    codes = np.tile(sequence.outcome_codes, (learner_count, 1))
    mass = _sum_posterior_mass(hypotheses, evidence.reshape(len(codes), -1), codes, outcome_count)
    mass = mass.reshape(learner_count, -1, outcome_count).transpose(1, 0, 2)
    return np.asarray(mass @ sequence.event_masks / mass.sum(axis=2, keepdims=True)).swapaxes(0, 1)


def accumulate_evidence(
    sequence: StimulusSequence, hypotheses: Hypotheses, parameters: UpdateParameters
) -> Floats:
    """The tempered log-likelihood ratios, as (learners, steps, stimulus types)."""
    learner_count, trial_count = len(parameters.alpha_or_budget), sequence.trial_counts.max()
    evidence = np.zeros((learner_count, trial_count + 1, sequence.type_count))
    for trial_index, balance in enumerate(sequence.label_balance[:trial_count]):
        decayed = (1 - parameters.forgetting[:, None]) * evidence[:, trial_index]
        alpha = parameters.alpha_or_budget
        if parameters.has_budget:
            alpha = _solve_budget_alpha(hypotheses, decayed, balance, parameters)
        increment = np.outer(alpha * parameters.label_log_odds, balance)
        evidence[:, trial_index + 1] = decayed + increment
    return np.ascontiguousarray(evidence[:, sequence.trial_counts])


def split_range(count: int, chunk_size: int) -> Iterator[slice]:
    chunk_size = max(chunk_size, 1)
    return (slice(start, start + chunk_size) for start in range(0, count, chunk_size))


def _solve_budget_alpha(
    hypotheses: Hypotheses, evidence: Floats, balance: Ints, parameters: UpdateParameters
) -> Floats:
    """The α at which each learner's update on the labels `balance` meets its budget."""
    bin_count = int(abs(balance).sum()) + 1
    mass = _sum_posterior_mass(
        hypotheses, evidence, np.tile(balance, (len(evidence), 1)), bin_count
    )
    log_likelihood = parameters.label_log_odds * np.arange(1.0 - bin_count, 1)
    log_likelihood = np.broadcast_to(log_likelihood, mass.shape)
    budgets = parameters.alpha_or_budget
    with np.errstate(divide="ignore"):
        alpha, *_ = compute_tempered_update(np.log(mass), log_likelihood, budgets, True)
    return np.asarray(alpha)


def _aggregate_by_event(
    sequence: StimulusSequence, chunks: Iterable[tuple[slice, Floats]], bin_width: float
) -> ErrorHistogram:
    """From chunks of steps, each with its mass as (steps, outcomes, bins)."""
    event_mass, total_mass = [], []
    for steps, mass in chunks:
        event_mass.append(sequence.event_masks[steps].transpose(0, 2, 1) @ mass)
        total_mass.append(np.ones(sequence.outcome_count) @ mass)  # faster than sum(axis=1)
    return ErrorHistogram(np.concatenate(event_mass), np.concatenate(total_mass), bin_width)


def _count_bins(evidence: Floats) -> int:
    return int(abs(evidence).sum(axis=1).max()) + 4


def _split_steps(
    sequence: StimulusSequence, packed_tables: Array, evidence: Floats
) -> Iterator[slice]:
    size_per_step = _count_bins(evidence) * sequence.outcome_count
    table_count = packed_tables.shape[1]
    chunk_size = min(_MAX_BIN_INDEX_SIZE // table_count, MAX_HISTOGRAM_SIZE // size_per_step)
    return split_range(len(evidence), chunk_size)


def _sum_posterior_mass(
    hypotheses: Hypotheses, evidence: Floats, codes: Ints, outcome_count: int
) -> Floats:
    """The unnormalized posterior mass of each outcome, for each row of `evidence`."""
    return np.vstack(
        [
            batched_posterior.compute_outcome_weights(
                *hypotheses, evidence[chunk], codes[chunk], outcome_count
            )
            for chunk in split_range(len(evidence), _MAX_CALL_SIZE // len(hypotheses.mass))
        ]
    )
