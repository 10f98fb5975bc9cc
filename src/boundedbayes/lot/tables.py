"""A grammar's programs merged by logical equivalence: truth tables and their prior masses.

A *derivation* identifies an entry of a pruned hypothesis set by three integers. (0, 0, row) is a
stored table. (n, outer row, inner row) applies the n-th `RootOperation`, from 1, to two tables.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats, Ints, Masks
from boundedbayes._core.cache import ByteLimitedCache
from boundedbayes._core.thread_pool import check_cancelled
from boundedbayes._kernels.enumeration.hypothesis_pruning import PrunedHypotheses, SortedHypotheses
from boundedbayes._kernels.enumeration.posterior_summary import PosteriorSummaryBuffer
from boundedbayes.lot.grammar import Grammar
from boundedbayes.lot.inside_probabilities import (
    OPERATOR_TABLES,
    BinaryOperation,
    DerivationGraph,
    argsort_by_mass,
    compute_unary_closure,
)
from boundedbayes.lot.productions import iterate_productions
from boundedbayes.lot.program import Program
from boundedbayes.lot.viterbi import ViterbiDecoder

DEFAULT_CUTOFF = 1e-10
EXHAUSTIVE_CUTOFF = 1e-300  # low enough to combine every pair
MAX_PAIRS = 5_000_000
PRUNING_THRESHOLD = 1e-7  # the relative posterior weight below which a table may be pruned
EXTENDED_HYPOTHESIS_COUNT = 8


class RootOperation(NamedTuple):
    """A binary operation at the root of a program, searched as (outer table, inner table).

    The outer table is the operand of greater mass.
    """

    operation: BinaryOperation
    is_swapped: bool  # the outer table is the right operand
    is_negated: bool
    prior_factor: float  # prior mass per unit of the operands' joint mass

    @property
    def outer_nonterminal(self) -> int:
        return self.operation.right if self.is_swapped else self.operation.left

    @property
    def inner_nonterminal(self) -> int:
        return self.operation.left if self.is_swapped else self.operation.right

    @property
    def operator_table(self) -> int:
        """Bit 2·outer + inner is the value of the operation."""
        bits = OPERATOR_TABLES[self.operation.opcode]
        if self.is_negated:
            bits ^= 0b1111
        if self.is_swapped:
            bits = bits & 0b1001 | (bits & 0b0010) << 1 | (bits & 0b0100) >> 1
        return bits


class TruthTables:
    """The distinct truth tables of a grammar's programs, in descending order of prior mass.

    Parameters
    ----------
    grammar
        The prior over programs.
    stimulus_types
        The stimulus types to classify; bit i of a mask is ``stimulus_types[i]``. By default, all.
    cutoff
        Two tables are combined only if the product of their masses is at least this cutoff.
    max_pairs
        A bound on time and memory. If every possible pair fits, there is no truncation. Otherwise
        the cutoff decreases by factors of 10 while the pairs fit. Above 128 stimulus types, the
        bound is reduced in proportion to the mask length.

    Attributes
    ----------
    masks : ndarray of uint64, shape (tables, words)
    mass : ndarray, shape (tables,)
        Each table's prior probability, summed over its programs. A lower bound unless `is_exact`.
    coarse_mass : ndarray, shape (tables,)
        `mass` under a cutoff ten times larger.
    cutoff : float
        The cutoff that was reached.
    is_exact : bool
        Whether every pair was combined.
    omitted : float
        The prior mass lost to truncation.
    """

    def __init__(
        self,
        grammar: Grammar,
        stimulus_types: Sequence[int] | None = None,
        *,
        cutoff: float = DEFAULT_CUTOFF,
        max_pairs: float = MAX_PAIRS,
    ) -> None:
        self.grammar = grammar
        self.stimulus_types = np.array(
            range(grammar.domain.stimulus_type_count) if stimulus_types is None else stimulus_types
        )
        self._graph = graph = DerivationGraph(grammar, self.stimulus_types.tolist())
        self.is_exact = _refine_graph(graph, len(self.stimulus_types), cutoff, max_pairs)
        graph.release_hash_table()
        self.cutoff = 0.0 if self.is_exact else graph.cutoff
        graph.mass = graph.compute_mass(grammar, tolerance=self._tolerance)
        self._coarse_mass = graph.mass if self.is_exact else graph.coarse_mass

        # These three lists are indexed by nonterminal, and their elements by row.
        self._table_ids = [argsort_by_mass(mass) for mass in graph.mass]
        self._masks = [graph.get_masks(table_ids) for table_ids in self._table_ids]
        self._sorted_hypotheses = [
            SortedHypotheses(masks, table_ids, mass[table_ids], coarse_mass[table_ids])
            for masks, table_ids, mass, coarse_mass in zip(
                self._masks, self._table_ids, graph.mass, self._coarse_mass, strict=True
            )
        ]
        self.masks: Masks = self._masks[0]
        self.omitted = 0.0 if self.is_exact else max(1 - float(graph.mass[0].sum()), 0.0)
        self.nbytes = 12 * graph.pair_count + sum(
            3 * masks.nbytes + 60 * len(masks) for masks in self._masks
        )

    def __len__(self) -> int:
        return len(self.masks)

    @cached_property
    def mass(self) -> Floats:
        return self._select_start_mass(self._graph.mass)

    @cached_property
    def coarse_mass(self) -> Floats:
        return self._select_start_mass(self._coarse_mass)

    @property
    def _tolerance(self) -> float:
        return 1e-13 if self.is_exact else 1e-4

    def reweighed(self, grammar: Grammar) -> Floats:
        """Return `mass` for the same tables and pairs under other weights.

        `grammar` may remove productions, but may not add any.
        """
        if grammar.domain != self.grammar.domain:
            raise ValueError(f"grammar has domain {grammar.domain}; expected {self.grammar.domain}")
        if extra_productions := _get_signatures(grammar) - _get_signatures(self.grammar):
            raise ValueError(
                f"grammar has {len(extra_productions)} productions that these tables lack; "
                "call truth_tables(grammar) instead"
            )
        return self._select_start_mass(self._graph.compute_mass(grammar, tolerance=self._tolerance))

    def program(self, row: int) -> Program:
        """Return the most probable program with the truth table in this row."""
        return self.decode_program(0, 0, row)

    def compute_derivation_masses(
        self, grammars: Sequence[Grammar], derivations: Ints, *, tolerance: float
    ) -> Floats:
        """Return masses as (grammars, derivations), up to a constant factor per derivation.

        `grammars` must have these tables' productions, with probabilities close to the first's.
        """
        operation_numbers, outer_rows, inner_rows = derivations.T
        stored_indices, *pair_indices = (
            np.flatnonzero(operation_numbers == number)
            for number in range(len(self._root_operations) + 1)
        )
        output = np.empty((len(grammars), len(derivations)))
        first_mass = None
        for output_row, grammar in zip(output, grammars, strict=True):
            if first_mass is None:
                mass = first_mass = self._graph.compute_mass(grammar, tolerance=tolerance / 30)
            else:
                mass = self._graph.compute_mass(
                    grammar, tolerance=tolerance, initial_mass=first_mass
                )
            output_row[stored_indices] = mass[0, self._table_ids[0][inner_rows[stored_indices]]]
            root_operations = self._build_root_operations(grammar, mass)
            for indices, root in zip(pair_indices, root_operations, strict=True):
                outer, inner = root.outer_nonterminal, root.inner_nonterminal
                outer_mass = mass[outer, self._table_ids[outer][outer_rows[indices]]]
                inner_mass = mass[inner, self._table_ids[inner][inner_rows[indices]]]
                output_row[indices] = root.prior_factor * outer_mass * inner_mass
        return output

    def prune_hypotheses(
        self, evidence: Floats, test_types: Ints, *, min_weight: float = PRUNING_THRESHOLD
    ) -> PrunedHypotheses:
        """Return the tables whose relative weight under `evidence` is at least `min_weight`.

        `evidence` is (3, stimulus types): log-likelihood ratios before, on and after a trial.
        """
        threshold = self._get_pruning_threshold(min_weight)
        return PrunedHypotheses(self._sorted_hypotheses[0], evidence, test_types, threshold)

    def summarize_posteriors(
        self, summaries: PosteriorSummaryBuffer, evidence: Floats, test_types: Ints
    ) -> None:
        """Append to `summaries` the pruned posterior of each row of `evidence` and `test_types`."""
        threshold = self._get_pruning_threshold(PRUNING_THRESHOLD)
        summaries.prune_and_summarize(self._sorted_hypotheses[0], evidence, test_types, threshold)

    def add_pairs(self, hypotheses: PrunedHypotheses, *, cutoff_ratio: float = 1e-4) -> None:
        """Add truncated pairs that fit the evidence, down to mass `cutoff_ratio` × `cutoff`."""
        min_joint_mass = self.cutoff * cutoff_ratio
        for number, root in enumerate(self._root_operations, 1):
            check_cancelled()
            hypotheses.add_pairs(
                number,
                self._sorted_hypotheses[root.outer_nonterminal],
                self._sorted_hypotheses[root.inner_nonterminal],
                root.operator_table,
                root.prior_factor,
                self.cutoff,
                min_joint_mass,
            )

    def compute_extension_gain(self, hypotheses: PrunedHypotheses, evidence: Floats) -> float:
        """Return the gain in maximum log weight from extending a top hypothesis by one table."""
        weights, mass, derivations = hypotheses.get_entries()
        top_count = min(EXTENDED_HYPOTHESIS_COUNT, len(weights))
        min_top_weight = np.partition(weights, -top_count)[-top_count]
        candidates = np.flatnonzero(weights >= min_top_weight)
        top_indices = candidates[np.argsort(-weights[candidates], kind="stable")[:top_count]]
        top_indices = top_indices[argsort_by_mass(mass[top_indices])]
        table_ids = np.full(len(top_indices), 2, np.int32)  # IDs below 2 would denote constants
        top_masks, top_mass = self.compute_masks(derivations[top_indices]), mass[top_indices]
        top_hypotheses = SortedHypotheses(top_masks, table_ids, top_mass, top_mass)

        _, trial_evidence, updated_evidence = evidence
        updated_only = np.array([updated_evidence, trial_evidence, updated_evidence])
        extensions = PrunedHypotheses(top_hypotheses, updated_only, np.zeros(0, np.int32), 0.1)
        # Search every pair, stored or not, in either order of mass.
        cutoff, min_joint_mass, requires_heavier_outer = np.inf, 0.0, False
        for root in self._root_operations:
            if root.outer_nonterminal == 0:
                extensions.add_pairs(
                    1,
                    top_hypotheses,
                    self._sorted_hypotheses[root.inner_nonterminal],
                    root.operator_table,
                    root.prior_factor,
                    cutoff,
                    min_joint_mass,
                    requires_heavier_outer,
                )
        return extensions.max_log_weight - hypotheses.max_log_weight

    def compute_masks(self, derivations: Ints) -> Masks:
        """Return the bit-packed truth table of each derivation."""
        operation_numbers, outer_rows, inner_rows = derivations.T
        masks = np.empty((len(derivations), self.masks.shape[1]), np.uint64)
        is_stored = operation_numbers == 0
        masks[is_stored] = self.masks[inner_rows[is_stored]]
        for number in np.unique(operation_numbers[~is_stored]):
            root, is_selected = self._root_operations[number - 1], operation_numbers == number
            outer = self._masks[root.outer_nonterminal][outer_rows[is_selected]]
            inner = self._masks[root.inner_nonterminal][inner_rows[is_selected]]
            minterms = (~outer & ~inner, ~outer & inner, outer & ~inner, outer & inner)
            true_minterms = [
                minterm for bit, minterm in enumerate(minterms) if root.operator_table >> bit & 1
            ]
            masks[is_selected] = np.bitwise_or.reduce(true_minterms) & self._graph.full_mask
        return masks

    def decode_program(self, operation_number: int, outer_row: int, inner_row: int) -> Program:
        """Return the most probable program for one derivation."""
        if operation_number == 0:
            opcodes = self._decoder.decode_table(0, self._table_ids[0][inner_row])
        else:
            root = self._root_operations[operation_number - 1]
            outer_id = self._table_ids[root.outer_nonterminal][outer_row]
            inner_id = self._table_ids[root.inner_nonterminal][inner_row]
            left_id, right_id = (inner_id, outer_id) if root.is_swapped else (outer_id, inner_id)
            opcodes = self._decoder.decode_pair(root.operation, left_id, right_id, root.is_negated)
        return Program(bytes(opcodes), self.grammar.domain)

    @cached_property
    def _decoder(self) -> ViterbiDecoder:
        return ViterbiDecoder(self._graph)

    @cached_property
    def _root_operations(self) -> list[RootOperation]:
        return self._build_root_operations(self.grammar, self._graph.mass)

    def _select_start_mass(self, mass: Floats) -> Floats:
        """Return the start symbol's entries of `mass`, which is by table ID, in row order."""
        return np.asarray(mass[0].take(self._table_ids[0]))

    def _get_pruning_threshold(self, min_weight: float) -> float:
        return 1e-30 if self.is_exact else min_weight

    def _build_root_operations(self, grammar: Grammar, mass: Floats) -> list[RootOperation]:
        if self.is_exact:
            return []
        start_closure = compute_unary_closure(grammar, mass)[0]
        prior_factors: dict[tuple[BinaryOperation, bool, bool], float] = defaultdict(float)
        for nonterminal, (opcode, children, probability) in iterate_productions(
            grammar.productions
        ):
            if opcode in OPERATOR_TABLES:
                operation = BinaryOperation(opcode, *children)
                for negation in np.flatnonzero(start_closure[nonterminal]).tolist():
                    factor = probability * start_closure[nonterminal, negation]
                    # Both operand orders of a symmetric operation add to its unswapped entry.
                    for is_swapped in (False, not operation.is_symmetric):
                        prior_factors[operation, is_swapped, bool(negation)] += factor
        return [RootOperation(*key, factor) for key, factor in prior_factors.items()]


_table_cache: ByteLimitedCache[TruthTables] = ByteLimitedCache(1e9)


def truth_tables(
    grammar: Grammar,
    stimulus_types: Sequence[int] | None = None,
    *,
    cutoff: float = DEFAULT_CUTOFF,
    max_pairs: float = MAX_PAIRS,
) -> TruthTables:
    """Return `TruthTables` for these arguments, from a process-wide cache of up to 1 GB."""
    key = (grammar, None if stimulus_types is None else tuple(stimulus_types), cutoff, max_pairs)
    return _table_cache.get_or_compute(
        key, lambda: TruthTables(grammar, stimulus_types, cutoff=cutoff, max_pairs=max_pairs)
    )


def _refine_graph(graph: DerivationGraph, type_count: int, cutoff: float, max_pairs: float) -> bool:
    """Refine down to `cutoff`, within `max_pairs`. Return whether every pair was combined."""
    operation_count = len(graph.pairs)
    fits_all_pairs = type_count < 32 and 4**type_count * operation_count / 2 <= max_pairs
    if fits_all_pairs or operation_count == 0:
        previous_pair_count = -1
        while graph.pair_count > previous_pair_count:
            previous_pair_count = graph.pair_count
            graph.refine_to_cutoff(EXHAUSTIVE_CUTOFF, np.inf)
        return True
    max_pairs /= max(len(graph.full_mask) / 2, 1)
    exponent = 1
    while graph.cutoff > cutoff and graph.refine_to_cutoff(max(10.0**-exponent, cutoff), max_pairs):
        exponent += 1
    return False


def _get_signatures(grammar: Grammar) -> set[tuple[int, int, tuple[int, ...]]]:
    """Return the (nonterminal, opcode, children) of each production."""
    return {
        (nonterminal, production.opcode, production.children)
        for nonterminal, production in iterate_productions(grammar.productions)
    }
