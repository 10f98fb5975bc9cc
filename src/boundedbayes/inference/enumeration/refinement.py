"""Evaluation of a grammar's posterior at increasing refinement levels. See docs/enumeration.md."""

from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats, Ints
from boundedbayes._core.cache import ByteLimitedCache
from boundedbayes._core.errors import InputError
from boundedbayes._kernels.enumeration.error_histogram import ErrorHistogram
from boundedbayes._kernels.enumeration.hypothesis_pruning import PrunedHypotheses
from boundedbayes._kernels.enumeration.posterior_summary import PosteriorSummaryBuffer
from boundedbayes._kernels.enumeration.trial_error_histogram import TrialErrorHistogram
from boundedbayes.lot.grammar import Grammar
from boundedbayes.lot.tables import MAX_PAIRS, PRUNING_THRESHOLD, TruthTables, truth_tables

HARD_CONSTRAINT_LOG_ODDS = 1e6
"""The log odds of a label at noise 0, in nats: finite, but larger than any other evidence."""

ELIMINATION_COST = HARD_CONSTRAINT_LOG_ODDS / 2  # a larger cost violates a hard constraint
MAX_OMITTED_PRIOR_MASS = 0.05
SUMMARY_BATCH_SIZE = 64  # a few milliseconds of work

UPDATED_ONLY = np.array([[1], [0], [1]], np.int32)
"""Expands an evidence vector to a (previous, current, updated) triple with no current evidence.

A distinct previous belief is needed only for the KL divergence, and is much of the pruning work.
"""

_PARTICLES_SETTING = "`inference: {particles: 100}`"
_ALL_ELIMINATED_MESSAGE = (
    "The labels eliminate every concept that `enumerate` can reach. Set `noise` above 0 to allow "
    f"for wrong labels, or use {_PARTICLES_SETTING}, which keeps the best concepts that it finds."
)
_TOO_COMPLEX_MESSAGE = (
    "These labels favour concepts too complex for `enumerate`: the prediction has not converged "
    f"at its finest truth tables. Use {_PARTICLES_SETTING}. If some labels are wrong or the "
    "concept has changed, raising `noise` or adding `forgetting` also helps."
)


class RefinementLevel(NamedTuple):
    """A hypothesis set, and the tolerances on its `TruncationDiagnostics`."""

    pair_cut_ratio: float  # pairs that fit the evidence are added down to this × the cut; 0: none
    max_pairs: int  # determines the number of truth tables
    max_subset_size: int  # up to this many relevant stimulus types get dedicated truth tables
    max_omitted_fraction: float
    max_distance: float
    # The weight of a perfectly fitting table with the cut's mass, relative to the total weight.
    max_cut_weight: float = inf


REFINEMENT_LEVELS = (
    RefinementLevel(
        pair_cut_ratio=0.0,
        max_pairs=MAX_PAIRS,
        max_subset_size=0,
        max_omitted_fraction=0.1,
        max_distance=0.01,
        max_cut_weight=0.02,
    ),
    RefinementLevel(
        pair_cut_ratio=1e-4,
        max_pairs=MAX_PAIRS,
        max_subset_size=12,
        max_omitted_fraction=0.4,
        max_distance=0.05,
    ),
    RefinementLevel(
        pair_cut_ratio=1e-4,
        max_pairs=3 * MAX_PAIRS,
        max_subset_size=24,
        max_omitted_fraction=0.5,
        max_distance=0.1,
    ),
    RefinementLevel(
        pair_cut_ratio=1e-6,
        max_pairs=3 * MAX_PAIRS,
        max_subset_size=24,
        max_omitted_fraction=0.75,
        max_distance=0.2,
    ),
)


class TruncationDiagnostics(NamedTuple):
    """Posteriors compared with those under a cut ten times coarser, one element per posterior."""

    omitted_fraction: Floats  # of the posterior weight, that the coarse masses omit
    distance: Floats  # total variation between the two predictives
    log_total_weight: Floats

    @property
    def has_support(self) -> Bools:
        """Whether any hypothesis satisfies the hard constraints."""
        return self.log_total_weight > -ELIMINATION_COST

    def is_within_tolerance(self, level: RefinementLevel, cut: float) -> Bools:
        """Whether each posterior is accurate at `level`, given the standard tables' `cut`."""
        is_accurate = (
            self.has_support
            & (self.omitted_fraction <= level.max_omitted_fraction)
            & (self.distance <= level.max_distance)
        )
        if (min_total_weight := cut / level.max_cut_weight) > 0:
            is_accurate &= self.log_total_weight >= log(min_total_weight)
        return is_accurate


class PosteriorSummary(NamedTuple):
    """The posterior under one evidence triple."""

    predictive: Floats
    diagnostic_values: Floats  # the fields of `TruncationDiagnostics`, in order
    likelihood_bins: Floats  # (bins, 2): log weight before the trial, the trial's log likelihood
    nbytes: int


class RefinedHypotheses(NamedTuple):
    """Pruned hypotheses, with the refinement level and the truth tables that they come from."""

    level_index: int
    tables: TruthTables
    hypotheses: PrunedHypotheses


_error_histogram_cache: ByteLimitedCache[ErrorHistogram] = ByteLimitedCache(64e6)
_trial_histogram_cache: ByteLimitedCache[TrialErrorHistogram] = ByteLimitedCache(96e6)
_summary_cache: ByteLimitedCache[PosteriorSummary] = ByteLimitedCache(20e6)


class Enumerator:
    """Evaluates a grammar's posterior at any of `REFINEMENT_LEVELS`. Use `get_enumerator`.

    Every method is a pure function of its arguments. An evidence triple has shape
    (3, stimulus types): log-likelihood ratios before the trial, on it (untempered), and after it.
    """

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self.tables = truth_tables(grammar)
        self._cache_token = object()  # identifies `grammar` in cache keys, and hashes faster
        if self.tables.omitted > MAX_OMITTED_PRIOR_MASS:
            raise InputError(
                f"This grammar has too many concepts to enumerate: {self.tables.omitted:.0%} of "
                f"the prior would be left out, and the limit is {MAX_OMITTED_PRIOR_MASS:.0%}. Use "
                f"{_PARTICLES_SETTING}, fewer feature values, or more weight on `feature`."
            )

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Grammar]]:
        return get_enumerator, (self.grammar,)

    def refine_until_accurate(
        self,
        indices: Array,
        evaluate: Callable[[Array, int], TruncationDiagnostics],
        first_level_index: int = 0,
    ) -> float:
        """Call `evaluate(subset, level_index)` at rising levels until all `indices` are accurate.

        Returns the largest accepted `TruncationDiagnostics.distance`.
        """
        max_distance, pending = 0.0, [(indices, first_level_index)]
        while pending:
            subset, level_index = pending.pop()
            diagnostics = evaluate(subset, level_index)
            is_accurate = self.check_truncation(level_index, diagnostics)
            max_distance = max(max_distance, float((diagnostics.distance * is_accurate).max()))
            if not is_accurate.all():
                # The lowest weight is refined first and alone, so that an error is raised early.
                order = np.argsort(diagnostics.log_total_weight[~is_accurate])
                failed = subset[~is_accurate][order]
                if len(failed) > 1:
                    pending.append((failed[1:], level_index + 1))
                pending.append((failed[:1], level_index + 1))
        return max_distance

    def refine_hypotheses(
        self, evidence: Floats, test_types: Ints, first_level_index: int = 0
    ) -> RefinedHypotheses:
        """Hypotheses over all stimulus types at the first level accurate for `evidence` (1-D)."""
        attempts: list[RefinedHypotheses] = []

        def evaluate_level(_: Array, level_index: int) -> TruncationDiagnostics:
            attempts.clear()
            tables, hypotheses = self.prune_hypotheses(
                level_index, evidence * UPDATED_ONLY, test_types, cover_all_types=True
            )
            attempts.append(RefinedHypotheses(level_index, tables, hypotheses))
            return stack_diagnostics([summarize_posterior(hypotheses)])

        self.refine_until_accurate(np.arange(1), evaluate_level, first_level_index)
        return attempts.pop()

    def is_accurate_unrefined(self, evidence: Floats, test_types: Ints) -> bool:
        """Whether `refine_hypotheses` would stop at level 0."""
        _, hypotheses = self.prune_hypotheses(0, evidence * UPDATED_ONLY, test_types)
        diagnostics = stack_diagnostics([summarize_posterior(hypotheses)])
        return bool(self.check_truncation(0, diagnostics)[0])

    def check_truncation(self, level_index: int, diagnostics: TruncationDiagnostics) -> Bools:
        """Which posteriors are accurate. Raises `InputError` if refinement cannot succeed."""
        level, last_level = REFINEMENT_LEVELS[level_index], REFINEMENT_LEVELS[-1]
        is_accurate = diagnostics.is_within_tolerance(level, self.tables.cutoff)
        if is_accurate.all():
            return is_accurate
        # A longer search of the finest tables is slow, and cannot succeed with no coarse weight.
        lacks_coarse_weight = (
            level.max_pairs == last_level.max_pairs and (diagnostics.omitted_fraction >= 1).any()
        )
        if self.tables.is_exact or lacks_coarse_weight or level is last_level:
            has_support = diagnostics.has_support.all()
            raise InputError(_TOO_COMPLEX_MESSAGE if has_support else _ALL_ELIMINATED_MESSAGE)
        return is_accurate

    def prune_hypotheses(
        self, level_index: int, evidence: Floats, test_types: Ints, *, cover_all_types: bool = False
    ) -> tuple[TruthTables, PrunedHypotheses]:
        """Truth tables, and those of them with non-negligible weight under an evidence triple.

        Unless `cover_all_types`, the tables may cover only the labelled and tested stimulus types.
        """
        tables, level = self.tables, REFINEMENT_LEVELS[level_index]
        if not level.pair_cut_ratio or tables.is_exact:
            return tables, tables.prune_hypotheses(evidence, test_types)
        relevant_types = np.union1d(np.flatnonzero(evidence.any(axis=0)), test_types)
        needs_more_pairs = level.max_pairs > MAX_PAIRS
        shortens_masks = needs_more_pairs and len(tables.stimulus_types) > max(
            128, 2 * len(relevant_types)
        )
        if not cover_all_types and (len(relevant_types) <= level.max_subset_size or shortens_masks):
            evidence = np.ascontiguousarray(evidence[:, relevant_types])
            test_types = np.searchsorted(relevant_types, test_types).astype(np.int32)
            tables = self._get_finest_tables(relevant_types.tolist(), level.max_pairs)
        elif needs_more_pairs:
            tables = self._get_finest_tables(None, level.max_pairs)
        hypotheses = tables.prune_hypotheses(evidence, test_types)
        tables.add_pairs(hypotheses, cutoff_ratio=level.pair_cut_ratio)
        if tables.compute_extension_gain(hypotheses, evidence) > 1e-6:
            hypotheses.clear_coarse_mass()
        return tables, hypotheses

    def get_error_histogram(
        self, level_index: int, log_odds_bin: int, net_labels: Array, test_types: Ints
    ) -> ErrorHistogram:
        """Prior mass by error count, for a triple of net labels with log odds in `log_odds_bin`."""
        key = (self._cache_token, level_index, log_odds_bin, _hash_trial(net_labels, test_types))
        return _error_histogram_cache.get_or_compute(
            key, self._build_error_histogram, level_index, log_odds_bin, net_labels, test_types
        )

    def get_trial_histogram(
        self, level_index: int, log_odds_bins: Array, net_labels: Array, test_types: Ints
    ) -> TrialErrorHistogram:
        """Prior mass by error count on each trial, for `net_labels` as (trials, stimulus types).

        Level 0 is valid for all log odds. Higher levels select hypotheses for `log_odds_bins`.
        """
        bin_key = log_odds_bins.tobytes() if level_index else b""
        key = (self._cache_token, level_index, bin_key, _hash_trial(net_labels, test_types))
        return _trial_histogram_cache.get_or_compute(
            key, self._build_trial_histogram, level_index, log_odds_bins, net_labels, test_types
        )

    def get_summaries(
        self, level_index: int, evidence: Floats, test_types: Ints, *, compute_bins: bool
    ) -> list[PosteriorSummary]:
        """A summary for each triple in `evidence` and row of `test_types`.

        Their `likelihood_bins` are empty unless `compute_bins`.
        """
        # Without bins or added pairs, a summary depends only on the updated evidence.
        uses_triple = compute_bins or level_index > 0
        updated_evidence = evidence[:, 2]
        key_evidence = evidence.reshape(len(evidence), -1) if uses_triple else updated_evidence
        key_rows = np.hstack([key_evidence, test_types])
        key_size = key_rows[0].nbytes
        keys = [
            (self._cache_token, level_index, compute_bins, row_bytes)
            for row_bytes in key_rows.view(f"V{key_size}").ravel().tolist()
        ]

        def compute_summaries(rows: list[int]) -> list[PosteriorSummary]:
            buffer = PosteriorSummaryBuffer(
                len(rows), test_types.shape[1], ELIMINATION_COST, compute_bins
            )
            if level_index:
                for row in rows:
                    _, hypotheses = self.prune_hypotheses(
                        level_index, evidence[row], test_types[row]
                    )
                    buffer.append_summary(hypotheses)
            else:
                triples = (
                    evidence[rows] if uses_triple else updated_evidence[rows, None] * UPDATED_ONLY
                )
                self.tables.summarize_posteriors(buffer, triples, test_types[rows])
            return _unpack_summaries(buffer, key_size)

        return _summary_cache.get_or_compute_many(keys, compute_summaries, SUMMARY_BATCH_SIZE)

    def _get_finest_tables(self, stimulus_types: list[int] | None, max_pairs: int) -> TruthTables:
        return truth_tables(self.grammar, stimulus_types, cutoff=1e-30, max_pairs=max_pairs)

    def _build_error_histogram(
        self, level_index: int, log_odds_bin: int, net_labels: Array, test_types: Ints
    ) -> ErrorHistogram:
        log_odds = 2.0 ** (log_odds_bin / 2)
        _, hypotheses = self.prune_hypotheses(level_index, log_odds * net_labels, test_types)
        return ErrorHistogram(hypotheses, log_odds, REFINEMENT_LEVELS[level_index].max_distance)

    def _build_trial_histogram(
        self, level_index: int, log_odds_bins: Array, net_labels: Array, test_types: Ints
    ) -> TrialErrorHistogram:
        if not level_index:
            tables, threshold = self.tables, 0.0 if self.tables.is_exact else PRUNING_THRESHOLD
            return TrialErrorHistogram(
                tables.masks, tables.mass, tables.coarse_mass, net_labels, test_types, threshold
            )
        trial_evidence = 2.0 ** (log_odds_bins[:, None] / 2) * net_labels
        # The middle row keeps a stimulus type relevant even if its labels cancel at these log odds.
        evidence = np.array(
            [trial_evidence[:-1].sum(axis=0), net_labels.any(axis=0), trial_evidence.sum(axis=0)]
        )
        tables, hypotheses = self.prune_hypotheses(level_index, evidence, test_types)
        _, mass, derivations = hypotheses.get_entries()
        return TrialErrorHistogram(
            tables.compute_masks(derivations),
            mass,
            hypotheses.get_coarse_mass(),
            net_labels[:, tables.stimulus_types],
            np.searchsorted(tables.stimulus_types, test_types),
            threshold=0.0,
        )


@lru_cache(maxsize=8)
def get_enumerator(grammar: Grammar) -> Enumerator:
    """The `Enumerator` that all belief states with this `grammar` share."""
    return Enumerator(grammar)


def summarize_posterior(hypotheses: PrunedHypotheses) -> PosteriorSummary:
    """The predictive and diagnostics of `hypotheses`, with no likelihood bins."""
    buffer = PosteriorSummaryBuffer(1, hypotheses.test_size, ELIMINATION_COST, compute_bins=False)
    buffer.append_summary(hypotheses)
    (summary,) = _unpack_summaries(buffer, key_size=0)
    return summary


def stack_diagnostics(summaries: list[PosteriorSummary]) -> TruncationDiagnostics:
    return TruncationDiagnostics(*np.array([summary.diagnostic_values for summary in summaries]).T)


def bin_log_odds(log_odds: Floats) -> Array:
    """The half-octave bin of each value. Values in one bin share their pruned hypotheses."""
    squares = np.maximum(log_odds * log_odds * 2**0.5, 2.0**-24)
    return np.asarray((squares.view(np.int64) >> 52) - 1023)  # the IEEE 754 exponents


def _unpack_summaries(buffer: PosteriorSummaryBuffer, key_size: int) -> list[PosteriorSummary]:
    """Split `buffer` by row. Each `nbytes` includes `key_size` bytes for the cache key."""
    bins, fixed_size = buffer.likelihood_bins, key_size + buffer.predictives[0].nbytes
    return [
        PosteriorSummary(predictive, values, bins[start:stop], fixed_size + 16 * (stop - start))
        for predictive, values, (start, stop) in zip(
            buffer.predictives,
            buffer.diagnostics,
            pairwise(buffer.bin_offsets.tolist()),
            strict=True,
        )
    ]


def _hash_trial(net_labels: Array, test_types: Ints) -> bytes:
    return blake2b(net_labels.tobytes() + test_types.tobytes(), digest_size=16).digest()
