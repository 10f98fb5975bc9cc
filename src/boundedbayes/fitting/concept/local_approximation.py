"""The enumerating learner's probability of each event in the data, given its parameters.

The probabilities are exact in the learner's parameters, and expanded in the grammar's weights. An
*expansion point* fixes each sequence's truth tables, whose log masses are then linear in the
weights' coordinates. An optimizer recenters the expansion at its estimate until that converges.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.cache import ByteLimitedCache
from boundedbayes._kernels.fitting.batched_posterior import extrapolate_mass
from boundedbayes.fitting.concept import predictive
from boundedbayes.fitting.concept.hypothesis_selection import (
    HypothesisCache,
    HypothesisSubset,
    thin_hypotheses,
)
from boundedbayes.fitting.concept.predictive import (
    MAX_HISTOGRAM_SIZE,
    BudgetSpline,
    ErrorBinIndex,
    ErrorHistogram,
    Hypotheses,
    UpdateParameters,
)
from boundedbayes.fitting.concept.stimulus_sequences import StimulusSequence
from boundedbayes.fitting.likelihood import Recentering
from boundedbayes.lot.rule_weights import ProductionWeighting

_FORGETTING_BIN_WIDTH = 1 / 8  # in labels, for an error histogram with forgetting
_RECENTERING_DISTANCE = 0.15  # a shorter move, on a log scale, keeps the expansion point
_CACHE_BYTES = 200e6

type Weights = tuple[float, ...]
type _Evaluator = ErrorHistogram | BudgetSpline  # for one forgetting rate, and any α or budget


class _LinearizedHypotheses(NamedTuple):
    """A sequence's hypotheses at the expansion point, and the gradients of their log masses."""

    hypotheses: Hypotheses
    gradients: Floats  # (coordinates, tables)

    def extrapolate_masses(self, offset: Floats) -> Hypotheses:
        packed_tables, mass = self.hypotheses
        return Hypotheses(packed_tables, extrapolate_mass(mass, self.gradients, offset))


@dataclass(frozen=True)
class Expansion:
    """The hypotheses at one expansion point, and caches of values derived from them."""

    components: list[_LinearizedHypotheses | ErrorHistogram]  # one per stimulus sequence
    weight_coordinates: Floats
    validated_position: Floats | None  # None if the expansion is coarse, with no truncation check
    evaluators: ByteLimitedCache[_Evaluator] = field(
        default_factory=lambda: ByteLimitedCache(_CACHE_BYTES)
    )
    bin_indices: ByteLimitedCache[ErrorBinIndex] = field(
        default_factory=lambda: ByteLimitedCache(_CACHE_BYTES)
    )


class ConceptModel:
    """Creates and evaluates expansions for a set of stimulus sequences.

    Parameters
    ----------
    sequences, row_count
        The data. Rows that are in no sequence get NaN.
    weighting
        The grammar, and its free weights.
    has_forgetting, has_budget
        Whether the learners may forget, and whether they have a budget.
    has_varying_strength
        Whether learners who share a forgetting rate differ in α or in their budget.
    """

    def __init__(
        self,
        sequences: Sequence[StimulusSequence],
        row_count: int,
        weighting: ProductionWeighting,
        *,
        has_forgetting: bool,
        has_budget: bool,
        has_varying_strength: bool,
    ) -> None:
        self._sequences, self._row_count, self._weighting = sequences, row_count, weighting
        # The method is fixed for each sequence, so that finite differences are smooth.
        prefers_histogram = not has_budget and (has_varying_strength or not has_forgetting)
        bin_width = _FORGETTING_BIN_WIDTH if has_forgetting else 1.0
        self._uses_histogram = [
            prefers_histogram
            and _estimate_histogram_size(sequence, bin_width) <= MAX_HISTOGRAM_SIZE
            for sequence in sequences
        ]
        self._uses_spline = has_budget and has_varying_strength
        self._has_constant_histograms = not (has_forgetting or weighting.weight_names)
        self._standard_histograms: dict[int, ErrorHistogram] = {}  # memoized by sequence index

    def create_expansion(
        self,
        parameters: UpdateParameters,
        weights: Weights,
        probability_floor: float,
        *,
        is_coarse: bool,
    ) -> Recentering[Expansion]:
        """The expansion at `weights` and at `parameters`, of shape (segments, nodes).

        Events below `probability_floor` need no relative accuracy. If `is_coarse`, the expansion
        only starts a search, so it has fewer tables and no truncation check.
        """
        cache = HypothesisCache(self._weighting.build_grammar(weights))
        selections: list[HypothesisSubset | ErrorHistogram] = []
        requires_new_search = False
        for index, sequence in enumerate(self._sequences):
            representatives = _select_representatives(_select_segments(parameters, sequence))
            is_constant = self._has_constant_histograms and self._uses_histogram[index]
            if is_coarse:
                subset = cache.get_standard_subset() if is_constant else cache.get_coarse_subset()
            else:
                subset = cache.build_refined_subset(sequence, representatives)
            if is_constant:
                is_standard = subset is cache.get_standard_subset()
                selections.append(self._build_constant_histogram(index, subset, is_standard))
                requires_new_search |= not is_standard
            else:
                sample = thin_hypotheses(subset, sequence, representatives, probability_floor)
                selections.append(sample)
                requires_new_search |= (
                    bool(self._weighting.weight_names) or not subset.tables.is_exact
                )
        expansion = Expansion(
            self._linearize_subsets(selections),
            self._weighting.compute_coordinates(weights),
            None if is_coarse else self._compute_position(parameters, weights),
        )
        return Recentering(expansion, requires_new_search)

    def is_expansion_valid(
        self, expansion: Expansion, parameters: UpdateParameters, weights: Weights
    ) -> bool:
        """Whether `expansion` passed the truncation check near `parameters` and `weights`."""
        if expansion.validated_position is None:
            return False
        offset = self._compute_position(parameters, weights) - expansion.validated_position
        return bool(abs(offset).max() < _RECENTERING_DISTANCE)

    def compute_response_probabilities(
        self, expansion: Expansion, parameters: UpdateParameters, weights: Weights
    ) -> Floats:
        """The probability of each row's response event, as (rows, nodes)."""
        offset = self._weighting.compute_coordinates(weights) - expansion.weight_coordinates
        log_odds = parameters.label_log_odds

        def build_evaluator(
            index: int, component: _LinearizedHypotheses, forgetting: float
        ) -> _Evaluator:
            sequence, hypotheses = self._sequences[index], component.extrapolate_masses(offset)
            if parameters.has_budget:
                return BudgetSpline(sequence, hypotheses, forgetting, log_odds)
            if forgetting:
                return _build_histogram(sequence, hypotheses, forgetting)
            packed_tables, mass = hypotheses
            bin_index = expansion.bin_indices.get_or_compute(
                index, ErrorBinIndex, sequence, packed_tables
            )
            return bin_index.build_histogram(mass)

        def get_evaluator(
            index: int, component: _LinearizedHypotheses, forgetting: float
        ) -> _Evaluator:
            key = index, weights, forgetting, log_odds
            return expansion.evaluators.get_or_compute(
                key, build_evaluator, index, component, forgetting
            )

        output = np.full((self._row_count, parameters.alpha_or_budget.shape[1]), np.nan)
        for index, sequence in enumerate(self._sequences):
            component, events = expansion.components[index], sequence.response_events
            learners = _select_segments(parameters, sequence)
            if isinstance(component, ErrorHistogram):
                values = component.compute_probabilities(sequence.step_indices, events, learners)
            elif self._uses_histogram[index] or self._uses_spline:
                factory = partial(get_evaluator, index, component)
                values = _evaluate_per_forgetting_rate(sequence, learners, events, factory)
            else:
                hypotheses = component.extrapolate_masses(offset)
                values = _evaluate_per_learner(sequence, learners, events, hypotheses)
            output[sequence.row_indices] = values
        return np.clip(output, 0.0, 1.0, out=output)

    def compute_target_probabilities(
        self, parameters: UpdateParameters, weights: Weights
    ) -> Floats:
        """The probability of each row's target event, from all tables that the simulator uses."""
        cache = HypothesisCache(self._weighting.build_grammar(weights))
        output = np.full((self._row_count, parameters.alpha_or_budget.shape[1]), np.nan)
        for index, sequence in enumerate(self._sequences):
            learners = _select_segments(parameters, sequence)
            representatives = _select_representatives(learners)
            if (histogram := self._standard_histograms.get(index)) is not None:
                output[sequence.row_indices] = histogram.compute_probabilities(
                    sequence.step_indices, sequence.target_events, learners
                )
            else:
                subset = cache.get_standard_subset()
                output[sequence.row_indices] = self._predict_targets(
                    index, sequence, learners, subset
                )
            # Each step is refined separately, so that later labels do not affect its tables.
            for step_index in cache.find_inaccurate_steps(sequence, representatives):
                step = sequence.select_step(step_index)
                subset = cache.build_refined_subset(step, representatives)
                output[step.row_indices] = self._predict_targets(index, step, learners, subset)
        return np.clip(output, 0.0, 1.0, out=output)

    def _predict_targets(
        self,
        sequence_index: int,
        sequence: StimulusSequence,
        parameters: UpdateParameters,
        subset: HypothesisSubset,
    ) -> Floats:
        events = sequence.target_events
        if self._uses_histogram[sequence_index]:
            factory = partial(_build_histogram, sequence, subset.hypotheses)
            return _evaluate_per_forgetting_rate(sequence, parameters, events, factory)
        return _evaluate_per_learner(sequence, parameters, events, subset.hypotheses)

    def _compute_position(self, parameters: UpdateParameters, weights: Weights) -> Floats:
        """A vector that changes when other truth tables become important."""
        # A weight changes several productions at once, so its coordinates overstate the change.
        components = [self._weighting.compute_coordinates(weights) / 2]
        for sequence in self._sequences:
            learners = _select_segments(parameters, sequence)
            strengths = np.quantile(learners.alpha_or_budget, [0.5, 1]) * learners.label_log_odds
            components.append(np.log(strengths + 0.5) / 2)
            components.append(4 * np.quantile(learners.forgetting, [0, 0.5, 1]))
        return np.concatenate(components)

    def _build_constant_histogram(
        self, index: int, subset: HypothesisSubset, is_standard: bool
    ) -> ErrorHistogram:
        if is_standard and index in self._standard_histograms:
            return self._standard_histograms[index]
        histogram = _build_histogram(self._sequences[index], subset.hypotheses, 0.0)
        if is_standard:
            self._standard_histograms[index] = histogram
        return histogram

    def _linearize_subsets(
        self, selections: list[HypothesisSubset | ErrorHistogram]
    ) -> list[_LinearizedHypotheses | ErrorHistogram]:
        """Gradients cost several passes over a grammar's tables, so all sequences share a call."""
        subsets = [subset for subset in selections if isinstance(subset, HypothesisSubset)]
        gradients: dict[int, Floats] = {}  # by the id of the subset
        for tables in dict.fromkeys(subset.tables for subset in subsets):
            derivations = {
                id(subset): subset.derivations for subset in subsets if subset.tables is tables
            }
            stacked = self._weighting.compute_log_mass_gradients(
                tables, np.vstack(list(derivations.values()))
            )
            stops = np.cumsum([len(rows) for rows in derivations.values()])
            for subset_id, block in zip(derivations, np.split(stacked, stops[:-1]), strict=True):
                gradients[subset_id] = np.ascontiguousarray(block.T)
        return [
            _LinearizedHypotheses(selection.hypotheses, gradients[id(selection)])
            if isinstance(selection, HypothesisSubset)
            else selection
            for selection in selections
        ]


def _build_histogram(
    sequence: StimulusSequence, hypotheses: Hypotheses, forgetting: float
) -> ErrorHistogram:
    return predictive.build_histogram(sequence, hypotheses, forgetting, _FORGETTING_BIN_WIDTH)


def _evaluate_per_forgetting_rate(
    sequence: StimulusSequence,
    parameters: UpdateParameters,
    events: Array,
    get_evaluator: Callable[[float], _Evaluator],
) -> Floats:
    """The probabilities of `events`, as (presentations, queries, nodes)."""
    step_indices, first_rate = sequence.step_indices, float(parameters.forgetting[0, 0])
    if (parameters.forgetting == first_rate).all():
        return get_evaluator(first_rate).compute_probabilities(step_indices, events, parameters)
    output = np.empty((*events.shape, parameters.alpha_or_budget.shape[1]))
    for rate in np.unique(parameters.forgetting).tolist():
        mask = parameters.forgetting == rate
        presentations, nodes = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        block = np.ix_(presentations, nodes)
        batch = parameters._replace(alpha_or_budget=parameters.alpha_or_budget[block])
        values = get_evaluator(rate).compute_probabilities(
            step_indices, events[presentations], batch
        )
        rows, columns = np.nonzero(mask[block])
        output[presentations[rows], :, nodes[columns]] = values[rows, :, columns]
    return output


def _evaluate_per_learner(
    sequence: StimulusSequence, parameters: UpdateParameters, events: Array, hypotheses: Hypotheses
) -> Floats:
    """The probabilities of `events`, as (presentations, queries, nodes)."""
    pairs = parameters.alpha_or_budget + 1j * parameters.forgetting
    distinct_pairs, pair_indices = np.unique(pairs, return_inverse=True)
    pair_indices = pair_indices.reshape(pairs.shape)
    output = np.empty((*events.shape, pairs.shape[1]))
    rows_per_learner = sequence.step_count + len(sequence.label_balance)
    size_per_learner = rows_per_learner * (sequence.outcome_count + sequence.type_count)
    chunk_size = MAX_HISTOGRAM_SIZE // size_per_learner
    for chunk in predictive.split_range(len(distinct_pairs), chunk_size):
        batch = parameters._replace(
            alpha_or_budget=distinct_pairs[chunk].real, forgetting=distinct_pairs[chunk].imag
        )
        values = predictive.compute_event_probabilities(sequence, hypotheses, batch)
        rows, nodes = np.nonzero((pair_indices >= chunk.start) & (pair_indices < chunk.stop))
        batch_indices = pair_indices[rows, nodes, None] - chunk.start
        output[rows, :, nodes] = values[batch_indices, sequence.step_indices, events[rows]]
    return output


def _select_segments(parameters: UpdateParameters, sequence: StimulusSequence) -> UpdateParameters:
    return parameters._replace(
        alpha_or_budget=parameters.alpha_or_budget[sequence.segment_indices],
        forgetting=parameters.forgetting[sequence.segment_indices],
    )


def _select_representatives(parameters: UpdateParameters) -> UpdateParameters:
    """Up to three learners: the strongest update, the median, and the most forgetting."""
    strengths = np.quantile(parameters.alpha_or_budget, [1, 0.5, 0.5])
    forgetting = np.quantile(parameters.forgetting, [0, 0.5, 1]).round(3)
    _, indices = np.unique(np.log(strengths + 1e-9).round(1) + 1j * forgetting, return_index=True)
    return parameters._replace(alpha_or_budget=strengths[indices], forgetting=forgetting[indices])


def _estimate_histogram_size(sequence: StimulusSequence, bin_width: float) -> float:
    bin_count = abs(sequence.label_balance).sum() / bin_width
    event_row_count = sequence.step_count * (sequence.event_masks.shape[2] + 1)
    return float(bin_count * max(sequence.outcome_count, event_row_count))
