"""Select the truth tables for a stimulus sequence near given parameters.

See docs/fitting-concepts.md.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._core.random_streams import derive_stream, draw_uniforms
from boundedbayes.fitting.concept.predictive import (
    Hypotheses,
    UpdateParameters,
    accumulate_evidence,
    iterate_bins,
)
from boundedbayes.fitting.concept.stimulus_sequences import StimulusSequence
from boundedbayes.inference.enumeration.refinement import (
    HARD_CONSTRAINT_LOG_ODDS,
    Enumerator,
    get_enumerator,
)
from boundedbayes.lot.grammar import Grammar
from boundedbayes.lot.tables import TruthTables, truth_tables

_RETAINED_SHARE = 1e-3  # a table that can have this share of an event's probability is always kept
_MAX_UNTHINNED_TABLES = 4096
_MAX_IMPORTANCE_BINS = 128
_COARSE_MASS_CUTOFF = 1e-8


class HypothesisSubset(NamedTuple):
    """Hypotheses, and the derivation of each in `tables`: see `PrunedHypotheses.get_entries`."""

    tables: TruthTables
    derivations: Ints
    hypotheses: Hypotheses


class _Query(NamedTuple):
    """One learner's accumulated evidence at one step, and the step's test items."""

    evidence: Floats
    test_items: Ints

    @property
    def cache_key(self) -> bytes:
        return self.evidence.tobytes() + self.test_items.tobytes()


class _Refinement(NamedTuple):
    """A refinement level, its tables, and the derivations and masses of the pairs that it adds."""

    level_index: int
    tables: TruthTables
    derivations: Ints
    mass: Floats


class HypothesisCache:
    """The truth tables that the simulator would use for a stimulus sequence."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._full_subsets: dict[TruthTables, HypothesisSubset] = {}
        self._failed_queries: set[bytes] = set()  # for which the standard tables are inaccurate

    @cached_property
    def _enumerator(self) -> Enumerator:
        return get_enumerator(self._grammar)

    def get_coarse_subset(self) -> HypothesisSubset:
        """Fewer tables, accurate enough to start a search."""
        return self._get_full_subset(truth_tables(self._grammar, cutoff=_COARSE_MASS_CUTOFF))

    def get_standard_subset(self) -> HypothesisSubset:
        return self._get_full_subset(self._enumerator.tables)

    def find_inaccurate_steps(
        self, sequence: StimulusSequence, parameters: UpdateParameters
    ) -> list[int]:
        """The steps at which the standard tables fail the truncation check under `parameters`."""
        queries = self._list_queries(sequence, parameters)
        failures = [index for index, query in enumerate(queries) if not self._is_accurate(query)]
        return sorted({index % sequence.step_count for index in failures})

    def build_refined_subset(
        self, sequence: StimulusSequence, parameters: UpdateParameters
    ) -> HypothesisSubset:
        """The standard tables, refined wherever they fail the truncation check."""
        distinct = {query.cache_key: query for query in self._list_queries(sequence, parameters)}
        queries = [query for query in distinct.values() if not self._is_accurate(query)]
        if not queries:
            return self.get_standard_subset()
        refinements = [self._refine_tables(query, first_level_index=1) for query in queries]
        deepest = max(refinements, key=lambda refinement: refinement.level_index)
        for index, query in enumerate(queries):
            if refinements[index].tables is not deepest.tables:
                refinements[index] = self._refine_tables(query, deepest.level_index)
        derivations = np.vstack([refinement.derivations for refinement in refinements])
        mass = np.concatenate([refinement.mass for refinement in refinements])
        keys = np.ravel_multi_index(tuple(derivations.T), derivations.max(axis=0, initial=0) + 1)
        _, unique_indices = np.unique(keys, return_index=True)
        derivations, mass = derivations[unique_indices], mass[unique_indices]
        base = self._get_full_subset(deepest.tables)
        hypotheses = Hypotheses(
            np.hstack([base.hypotheses.packed_tables, _pack_tables(base.tables, derivations)]),
            np.concatenate([base.hypotheses.mass, mass]),
        )
        return HypothesisSubset(base.tables, np.vstack([base.derivations, derivations]), hypotheses)

    def _list_queries(
        self, sequence: StimulusSequence, parameters: UpdateParameters
    ) -> list[_Query]:
        """One query per learner and step, or none if the tables need no truncation check."""
        if (
            self._enumerator.tables.is_exact
            and parameters.label_log_odds < HARD_CONSTRAINT_LOG_ODDS
        ):
            return []
        hypotheses = self.get_standard_subset().hypotheses
        return [
            _Query(evidence, test_items)
            for learner_evidence in accumulate_evidence(sequence, hypotheses, parameters)
            for evidence, test_items in zip(learner_evidence, sequence.test_items, strict=True)
        ]

    def _is_accurate(self, query: _Query) -> bool:
        """Whether the standard tables pass the truncation check."""
        key = query.cache_key
        if key in self._failed_queries or not self._enumerator.is_accurate_unrefined(*query):
            self._failed_queries.add(key)
            return False
        return True

    def _refine_tables(self, query: _Query, first_level_index: int) -> _Refinement:
        """The first level from `first_level_index` that passes the truncation check."""
        refined = self._enumerator.refine_hypotheses(*query, first_level_index)
        _, mass, derivations = refined.hypotheses.get_entries()
        is_pair = derivations[:, 0] > 0
        return _Refinement(refined.level_index, refined.tables, derivations[is_pair], mass[is_pair])

    def _get_full_subset(self, tables: TruthTables) -> HypothesisSubset:
        if tables not in self._full_subsets:
            derivations = np.zeros((len(tables), 3), np.int32)
            derivations[:, 2] = np.arange(len(tables))
            hypotheses = Hypotheses(_pack_tables(tables, derivations), tables.mass)
            self._full_subsets[tables] = HypothesisSubset(tables, derivations, hypotheses)
        return self._full_subsets[tables]


def thin_hypotheses(
    subset: HypothesisSubset,
    sequence: StimulusSequence,
    parameters: UpdateParameters,
    probability_floor: float,
) -> HypothesisSubset:
    """The tables that are important near `parameters`, and an unbiased sample of the others.

    A table's inclusion probability is proportional to the largest share that it can have, at any
    α, of an event's probability plus `probability_floor`; its mass is divided by that probability.
    The random draw is keyed by the table, so nearby parameters keep the same tables.
    """
    hypotheses = subset.hypotheses
    packed_tables, mass = hypotheses
    if len(mass) <= _MAX_UNTHINNED_TABLES:
        return subset
    max_log_odds = parameters.label_log_odds
    if parameters.has_budget:
        max_label_sum = abs(sequence.accumulate_labels(0.0)).max()
        label_sums = [
            evidence / max(abs(evidence).max(), 1e-300) * max_label_sum
            for evidence in accumulate_evidence(sequence, hypotheses, parameters)
        ]
    else:
        label_sums = [sequence.accumulate_labels(rate) for rate in np.unique(parameters.forgetting)]
        max_log_odds *= max(parameters.alpha_or_budget.max(), 1.0)
    log_odds_grid = np.append(np.geomspace(0.02, min(max_log_odds, 30.0), 14), [0.0, max_log_odds])
    importances = [
        _compute_importance(hypotheses, sequence, sums, log_odds_grid, probability_floor)
        for sums in label_sums
    ]
    inclusion_probabilities = np.minimum(mass * np.max(importances, axis=0) / _RETAINED_SHARE, 1.0)
    uniforms = _draw_table_uniforms(packed_tables, subset.derivations)
    indices = np.flatnonzero(uniforms < inclusion_probabilities)
    sample = Hypotheses(
        np.ascontiguousarray(packed_tables[:, indices]),
        mass[indices] / inclusion_probabilities[indices],
    )
    return HypothesisSubset(subset.tables, subset.derivations[indices], sample)


def _compute_importance(
    hypotheses: Hypotheses,
    sequence: StimulusSequence,
    label_sums: Floats,
    log_odds_grid: Floats,
    probability_floor: float,
) -> Floats:
    """Each table's largest share of any event or its complement, per unit of prior mass."""
    bin_width = max(abs(label_sums).sum(axis=1).max() / _MAX_IMPORTANCE_BINS, 1.0)
    importance = np.zeros(len(hypotheses.mass))
    for steps, bins in iterate_bins(sequence, hypotheses.packed_tables, label_sums / bin_width):
        prior_mass = bins.compute_histogram(hypotheses.mass)
        error_counts = bin_width * np.arange(prior_mass.shape[2])
        likelihood = np.exp(-np.minimum(np.outer(error_counts, log_odds_grid), 500))
        outcome_mass, masks = prior_mass @ likelihood, sequence.event_masks[steps]
        total_mass = outcome_mass.sum(axis=1, keepdims=True)
        event_mass = masks.transpose(0, 2, 1) @ outcome_mass
        # The sum of 1/probability over an outcome's events is close to its largest term.
        floor_mass = probability_floor * total_mass
        event_terms = 1 / (event_mass + floor_mass) - 1 / total_mass
        complement_terms = 1 / (abs(total_mass - event_mass) + floor_mass) - 1 / total_mass
        excess = masks @ event_terms + (1 - masks) @ complement_terms
        bin_importance = np.zeros_like(prior_mass)
        for index, bin_likelihood in enumerate(likelihood.T):
            scale = np.maximum(excess[:, :, index], 0) + 1 / total_mass[:, :, index]
            np.maximum(bin_importance, scale[:, :, None] * bin_likelihood, out=bin_importance)
        np.maximum(importance, bins.compute_table_maxima(bin_importance), out=importance)
    return importance


def _draw_table_uniforms(packed_tables: Array, derivations: Ints) -> Floats:
    keys = (derivations[:, 0] + 64 * derivations[:, 1]).astype(np.uint64)
    for table_bytes in packed_tables:
        keys = keys * np.uint64(0x100000001B3) + table_bytes
    return draw_uniforms(keys, derive_stream("thinning"))


def _pack_tables(tables: TruthTables, derivations: Ints) -> Array:
    table_bytes = tables.compute_masks(derivations).astype("<u8", copy=False).view(np.uint8)
    byte_count = (len(tables.stimulus_types) + 7) // 8
    return np.ascontiguousarray(table_bytes[:, :byte_count].T)
