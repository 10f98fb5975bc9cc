"""The most probable program for each truth table."""

from collections.abc import Iterator
from math import prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from boundedbayes.lot.inside_probabilities import (
    OPERATOR_TABLES,
    BinaryOperation,
    DerivationGraph,
    iterate_unary_maps,
)
from boundedbayes.lot.opcodes import Opcode
from boundedbayes.lot.productions import Production, iterate_productions


class _Expansion(NamedTuple):
    """A root production with its operands, and the probability of the best such program."""

    probability: float
    opcode: int
    operands: list[tuple[int, int]]  # (nonterminal, table ID)


class ViterbiDecoder:
    """Viterbi's algorithm over a derivation graph. Programs are lists of opcodes."""

    def __init__(self, graph: DerivationGraph) -> None:
        self._graph = graph
        self._max_probability = np.zeros_like(graph.mass)  # [nonterminal, table ID]
        has_converged = False
        while not has_converged:
            previous_probability = self._max_probability.copy()
            for nonterminal, production in iterate_productions(graph.grammar.productions):
                self._relax_production(nonterminal, production)
            has_converged = np.array_equal(self._max_probability, previous_probability)

    def decode_table(self, nonterminal: int, table_id: int) -> list[int]:
        """Return the most probable program by which `nonterminal` derives the table."""
        expansions = self._iterate_expansions(nonterminal, int(table_id))
        best_expansion = max(expansions, key=attrgetter("probability"))
        opcodes = [best_expansion.opcode]
        for child, operand_id in best_expansion.operands:
            opcodes += self.decode_table(child, operand_id)
        return opcodes

    def decode_pair(
        self, operation: BinaryOperation, left_id: int, right_id: int, is_negated: bool
    ) -> list[int]:
        """Return a program that applies `operation` to two tables, stored as a pair or not."""
        opcodes = [
            operation.opcode,
            *self.decode_table(operation.left, left_id),
            *self.decode_table(operation.right, right_id),
        ]
        return [Opcode.NOT, *opcodes] if is_negated else opcodes

    def _relax_production(self, nonterminal: int, production: Production) -> None:
        opcode, children, probability = production
        max_probability = self._max_probability
        output = max_probability[nonterminal]
        for child, negation, constant_position, constant in iterate_unary_maps(production):
            factor = probability
            if constant_position is not None:
                factor *= max_probability[children[constant_position], constant]
            child_probability = max_probability[child]
            if negation:  # swap each table with its complement
                child_probability = child_probability.reshape(-1, 2)[:, ::-1].ravel()
            np.maximum(output, factor * child_probability, out=output)
        if opcode in OPERATOR_TABLES:
            operation = BinaryOperation(opcode, *children)
            for batch in self._graph.pairs[operation]:
                pair_probabilities = (
                    probability
                    * max_probability[operation.left][batch.left_ids]
                    * max_probability[operation.right][batch.right_ids]
                )
                np.maximum.at(output, batch.result_ids, pair_probabilities)
        elif opcode != Opcode.NOT:
            leaf_id = self._graph.leaf_ids[opcode]
            output[leaf_id] = max(output[leaf_id], probability)

    def _iterate_expansions(self, nonterminal: int, table_id: int) -> Iterator[_Expansion]:
        for production in self._graph.grammar.productions[nonterminal]:
            for operand_ids in self._iterate_operand_ids(production, table_id):
                operands = list(zip(production.children, operand_ids, strict=True))
                operand_probability = prod(self._max_probability[operand] for operand in operands)
                yield _Expansion(
                    production.probability * operand_probability, production.opcode, operands
                )

    def _iterate_operand_ids(self, production: Production, table_id: int) -> Iterator[list[int]]:
        """Yield the candidate operand tables from which `production` derives the table."""
        if self._graph.leaf_ids.get(production.opcode) == table_id:
            yield []
        for unary_map in iterate_unary_maps(production):
            operand_ids = [table_id ^ unary_map.negation]
            if unary_map.constant_position is not None:
                operand_ids.insert(unary_map.constant_position, unary_map.constant)
            yield operand_ids
        if production.opcode in OPERATOR_TABLES:
            operation = BinaryOperation(production.opcode, *production.children)
            for batch in self._graph.pairs[operation]:
                matches = np.flatnonzero(batch.result_ids == table_id)
                if len(matches):
                    left_ids, right_ids = batch.left_ids[matches], batch.right_ids[matches]
                    best_index = np.argmax(
                        self._max_probability[operation.left, left_ids]
                        * self._max_probability[operation.right, right_ids]
                    )
                    yield [int(left_ids[best_index]), int(right_ids[best_index])]
