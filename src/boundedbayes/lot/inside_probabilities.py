"""Inside probabilities: the prior over truth tables, as a fixed point over pairs of tables."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints, Masks
from boundedbayes._core.thread_pool import check_cancelled
from boundedbayes._kernels.enumeration.truth_tables import (
    TruthTableIndex,
    accumulate_pair_mass,
    apply_closure,
)
from boundedbayes.lot.domain import pack_bits
from boundedbayes.lot.grammar import Grammar
from boundedbayes.lot.opcodes import Opcode
from boundedbayes.lot.productions import Production, iterate_productions

OPERATOR_TABLES: dict[int, int] = {
    Opcode.AND: 0b1000,
    Opcode.OR: 0b1110,
    Opcode.XOR: 0b0110,
    Opcode.IMPLIES: 0b1011,
    Opcode.IFF: 0b1001,
}
"""The truth table of each binary operator: bit 2x + y is the value of ``x op y``."""

PAIRS_PER_BATCH = 1 << 17


class BinaryOperation(NamedTuple):
    """A binary operator and the nonterminals of its arguments."""

    opcode: int
    left: int
    right: int

    @property
    def is_symmetric(self) -> bool:
        return self.left == self.right and self.opcode != Opcode.IMPLIES


class PairBatch(NamedTuple):
    """Table IDs of the operands and results of one `BinaryOperation`, as parallel arrays."""

    left_ids: Ints
    right_ids: Ints
    result_ids: Ints


class UnaryMap(NamedTuple):
    """A production that yields a child's table or its complement.

    It is either `not`, or a binary operator with one constant argument.
    """

    child: int
    negation: int  # 1 for the complement, otherwise 0
    constant_position: int | None = None  # the index of the constant argument
    constant: int = 0


class DerivationGraph:
    """Truth tables with integer IDs, and the pairs of them that have been combined.

    Tables 2i and 2i + 1 are complements; 0 and 1 are the constants. Productions that negate a table
    or combine it with a constant are linear, and are summed in closed form. Every other pair is
    stored if its joint mass reaches `cutoff`.

    Attributes
    ----------
    mass : ndarray, shape (nonterminals, tables)
        A lower bound on the probability that each nonterminal derives each table.
    coarse_mass : ndarray
        `mass` before the last refinement. The stored pairs are those whose product of
        `coarse_mass` is at least `cutoff`.
    """

    def __init__(self, grammar: Grammar, stimulus_types: Sequence[int]) -> None:
        self.grammar = grammar
        self.full_mask = pack_bits(np.ones(len(stimulus_types), bool))
        self._table_index = TruthTableIndex(self.full_mask)
        value_ids = self._table_index.intern_masks(
            pack_bits(grammar.domain.value_matrix[:, list(stimulus_types)])
        )
        self.leaf_ids: dict[int, int] = {Opcode.NOTHING: 0, Opcode.EVERYTHING: 1}
        self.leaf_ids.update(enumerate(value_ids.tolist(), Opcode.VALUE))
        self.pairs: dict[BinaryOperation, list[PairBatch]] = {
            BinaryOperation(production.opcode, *production.children): []
            for _, production in iterate_productions(grammar.productions)
            if production.opcode in OPERATOR_TABLES
        }
        self.cutoff = np.inf
        self.mass: Floats = np.zeros((len(grammar.productions), 2))
        self.coarse_mass = self.mass
        self.mass = self.compute_mass(grammar)

    @property
    def pair_count(self) -> int:
        return sum(len(batch.left_ids) for batches in self.pairs.values() for batch in batches)

    def get_masks(self, table_ids: Array) -> Masks:
        """Return the bit-packed tables, as (tables, words)."""
        is_complement = (table_ids & 1).astype(np.uint64)
        even_masks = self._table_index.even_masks.take(table_ids >> 1, axis=0)
        return even_masks ^ (is_complement[:, None] * self.full_mask)

    def release_hash_table(self) -> None:
        """Free the memory that only `refine_to_cutoff` needs."""
        self._table_index.shrink_to_fit()

    def refine_to_cutoff(self, cutoff: float, max_pairs: float) -> bool:
        """Combine the pairs whose joint mass reaches `cutoff`.

        Returns False, with no change, if there are more than `max_pairs`.
        """
        previous_mass = self._pad_mass(self.coarse_mass)
        mass = np.maximum(self.mass, previous_mass)
        sorted_ids = [argsort_by_mass(row[2:]) + 2 for row in mass]  # without the constants
        # For each left operand, the start and length of its range of right operands.
        operand_ranges = {}
        for operation in self.pairs:
            left_mass = mass[operation.left, sorted_ids[operation.left]]
            right_mass = mass[operation.right, sorted_ids[operation.right]]
            left_mass = left_mass[: np.count_nonzero(left_mass * right_mass[:1].sum() >= cutoff)]
            # The margin covers the sorting error of `argsort_by_mass`.
            stops = np.searchsorted(-right_mass, -cutoff / left_mass * (1 - 1e-5))
            starts = np.arange(len(stops)) if operation.is_symmetric else np.zeros_like(stops)
            operand_ranges[operation] = starts, np.maximum(stops - starts, 0)
        if sum(lengths.sum() for _, lengths in operand_ranges.values()) > max_pairs:
            return False

        # Operations with the same operand nonterminals share their arrays of operand IDs.
        operation_groups: dict[tuple[int, int, bool], list[BinaryOperation]] = {}
        for operation in self.pairs:
            group_key = operation.left, operation.right, operation.is_symmetric
            operation_groups.setdefault(group_key, []).append(operation)
        for (left, right, _), operations in operation_groups.items():
            for rows, columns in _iterate_index_batches(*operand_ranges[operations[0]]):
                check_cancelled()
                left_ids, right_ids = sorted_ids[left][rows], sorted_ids[right][columns]
                is_new = mass[left][left_ids] * mass[right][right_ids] >= cutoff
                is_new &= (
                    previous_mass[left][left_ids] * previous_mass[right][right_ids] < self.cutoff
                )
                left_ids, right_ids = left_ids[is_new], right_ids[is_new]
                for operation in operations:
                    operator_table = OPERATOR_TABLES[operation.opcode]
                    result_ids = self._table_index.combine_tables(
                        operator_table, left_ids, right_ids
                    )
                    self.pairs[operation].append(PairBatch(left_ids, right_ids, result_ids))
        self.cutoff, self.coarse_mass = cutoff, self._pad_mass(mass)
        self.mass = self.compute_mass(self.grammar, tolerance=3e-3)
        return True

    def compute_mass(
        self, grammar: Grammar, *, tolerance: float = 1e-4, initial_mass: Floats | None = None
    ) -> Floats:
        """Return `mass` for the stored tables and pairs under the probabilities of `grammar`.

        `grammar` may differ from the original in its weights, but may not add productions.
        Iteration stops when no mass has a relative change above `tolerance`.
        """
        mass = self._pad_mass(self.mass if initial_mass is None else initial_mass)
        direct_mass = np.empty_like(mass)  # from leaves and stored pairs, before unary maps
        while True:
            check_cancelled()
            direct_mass.fill(0.0)
            for nonterminal, (opcode, children, probability) in iterate_productions(
                grammar.productions
            ):
                if opcode in OPERATOR_TABLES:
                    operation = BinaryOperation(opcode, *children)
                    for batch in self.pairs[operation]:
                        accumulate_pair_mass(
                            direct_mass[nonterminal],
                            mass[operation.left],
                            mass[operation.right],
                            *batch,
                            probability,
                            operation.is_symmetric,
                        )
                elif opcode != Opcode.NOT:
                    direct_mass[nonterminal, self.leaf_ids[opcode]] += probability
            previous_constant_mass = mass[:, :2].copy()
            mass[:, :2] = direct_mass[:, :2] + _compute_constant_mass(
                grammar, previous_constant_mass
            )
            relative_change = apply_closure(direct_mass, compute_unary_closure(grammar, mass), mass)
            constant_change = abs(mass[:, :2] - previous_constant_mass)
            if (
                relative_change <= tolerance
                and (constant_change <= tolerance * previous_constant_mass).all()
            ):
                return mass

    def _pad_mass(self, mass: Floats) -> Floats:
        """Return a copy of `mass` with zeros for the tables that have been added since."""
        padded_mass = np.zeros((len(mass), 2 * len(self._table_index.even_masks)))
        padded_mass[:, : mass.shape[1]] = mass
        return padded_mass


def argsort_by_mass(mass: Floats) -> Ints:
    """Return the indices of the positive masses in descending order, to relative error 1e-6."""
    indices = np.flatnonzero(mass)
    # Sorting keys with the index in their low bits is several times faster than a stable argsort.
    keys = ~mass[indices].view(np.uint64) >> 31 << 31 | indices.astype(np.uint64)
    keys.sort()
    return np.asarray(keys & (2**31 - 1), np.int32)


def iterate_unary_maps(production: Production) -> Iterator[UnaryMap]:
    if production.opcode == Opcode.NOT:
        yield UnaryMap(production.children[0], negation=1)
    elif production.opcode in OPERATOR_TABLES:
        for position, constant in product((0, 1), repeat=2):
            when_false, when_true = _restrict_operator(production.opcode, position, constant)
            if when_false != when_true:
                yield UnaryMap(production.children[1 - position], when_false, position, constant)


def compute_unary_closure(grammar: Grammar, mass: Floats) -> Floats:
    """Return the total probability of all chains of unary maps, as [parent, child, negation]."""
    nonterminal_count = len(grammar.productions)
    transitions = np.zeros((nonterminal_count, 2, nonterminal_count, 2))
    for nonterminal, production in iterate_productions(grammar.productions):
        for child, negation, constant_position, constant in iterate_unary_maps(production):
            probability = production.probability
            if constant_position is not None:
                probability *= mass[production.children[constant_position], constant]
            transitions[nonterminal, 0, child, negation] += probability
            transitions[nonterminal, 1, child, 1 - negation] += probability
    # The geometric series by squaring: unlike an inverse, it leaves impossible tables at exactly 0.
    power = transitions.reshape(2 * nonterminal_count, -1)
    series = np.eye(2 * nonterminal_count)
    while power.max() > 1e-18:
        series, power = series + series @ power, power @ power
    return np.ascontiguousarray(series.reshape(transitions.shape)[:, 0])


def _restrict_operator(opcode: int, position: int, constant: int) -> tuple[int, int]:
    """Fix argument `position` at `constant`; return the values for a false and a true other one."""
    if position == 0:
        false_bit, true_bit = 2 * constant, 2 * constant + 1
    else:
        false_bit, true_bit = constant, constant + 2
    operator_table = OPERATOR_TABLES[opcode]
    return operator_table >> false_bit & 1, operator_table >> true_bit & 1


def _compute_constant_mass(grammar: Grammar, constant_mass: Floats) -> Floats:
    """Return the mass that the two constants receive from operators with a constant argument."""
    derived_mass = np.zeros_like(constant_mass)
    for nonterminal, (opcode, children, probability) in iterate_productions(grammar.productions):
        if opcode == Opcode.NOT:
            derived_mass[nonterminal] += probability * constant_mass[children[0], ::-1]
        elif opcode in OPERATOR_TABLES:
            operand_mass = constant_mass[list(children)].tolist()
            left_mass, right_mass = operand_mass
            for left, right in product((0, 1), repeat=2):
                value = OPERATOR_TABLES[opcode] >> (2 * left + right) & 1
                derived_mass[nonterminal, value] += (
                    probability * left_mass[left] * right_mass[right]
                )
            for position, constant in product((0, 1), repeat=2):
                when_false, when_true = _restrict_operator(opcode, position, constant)
                if when_false == when_true:
                    nonconstant_mass = max(1 - sum(operand_mass[1 - position]), 0)
                    derived_mass[nonterminal, when_true] += (
                        probability * operand_mass[position][constant] * nonconstant_mass
                    )
    return derived_mass


def _iterate_index_batches(starts: Array, lengths: Array) -> Iterator[tuple[Array, Array]]:
    """Yield every (row, starts[row] + i) with i < lengths[row], `PAIRS_PER_BATCH` at a time."""
    row_ends = np.cumsum(lengths)
    column_offsets = starts + lengths - row_ends
    pair_count = int(lengths.sum())
    for batch_start in range(0, pair_count, PAIRS_PER_BATCH):
        batch_stop = min(batch_start + PAIRS_PER_BATCH, pair_count)
        first_row, last_row = np.searchsorted(row_ends, [batch_start, batch_stop - 1], side="right")
        rows = np.arange(first_row, last_row + 1)
        pairs_per_row = np.diff(np.minimum(row_ends[rows], batch_stop), prepend=batch_start)
        columns = np.arange(batch_start, batch_stop) + np.repeat(
            column_offsets[rows], pairs_per_row
        )
        yield np.repeat(rows, pairs_per_row), columns
