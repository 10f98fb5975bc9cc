"""A grammar parameterized by a subset of its production weights."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import override

import numpy as np

from boundedbayes._core.array_types import Floats, Ints
from boundedbayes.lot.grammar import Grammar
from boundedbayes.lot.productions import compute_offspring_matrix, iterate_productions
from boundedbayes.lot.tables import TruthTables

LOG_PROBABILITY_STEP = 2e-3  # the finite-difference step in a production's log probability
WEIGHT_STEP = 1e-5  # the finite-difference step in a weight
TRUNCATION_DEPTH = 64


class ProductionWeighting:
    """Production probabilities and truth-table masses as functions of the weights `weight_names`.

    A table's mass is a sum of products of production probabilities, so its log is nearly linear in
    their logs, and the gradient is the expected use count of each production. The log probabilities
    vary within a low-dimensional subspace, onto which `compute_coordinates` projects the weights.
    """

    def __init__(self, grammar: Grammar, names: Sequence[str]) -> None:
        self._base_grammar, self.weight_names = grammar, tuple(names)

    def build_grammar(self, weights: Sequence[float]) -> Grammar:
        return self._instantiate_grammar(Grammar, weights)

    def compute_coordinates(self, weights: Sequence[float]) -> Floats:
        return np.asarray(self._basis @ self._compute_log_probabilities(weights))

    def compute_expected_size(self, weights: Sequence[float]) -> float:
        """Return the expected program size down to `TRUNCATION_DEPTH`, which is always finite."""
        grammar = self._instantiate_grammar(_UnboundedGrammar, weights)
        offspring = compute_offspring_matrix(grammar.productions)
        sizes = np.ones(len(offspring))
        for _ in range(TRUNCATION_DEPTH):
            sizes = 1 + offspring @ sizes
        return float(sizes[0])

    def find_redundant_weights(self) -> list[str]:
        """Return the names of weights that can vary, alone or jointly, and change no production."""
        if not self.weight_names:
            return []
        unit_weights = np.ones(len(self.weight_names))
        differences = [
            self._compute_log_probabilities(unit_weights + step)
            - self._compute_log_probabilities(unit_weights - step)
            for step in WEIGHT_STEP * np.eye(len(self.weight_names))
        ]
        svd = np.linalg.svd(np.array(differences) / (2 * WEIGHT_STEP))
        rank = np.count_nonzero(svd.S > 1e-7)
        null_space_loadings = abs(svd.U[:, rank:]).sum(axis=1)
        return [
            name
            for name, loading in zip(self.weight_names, null_space_loadings, strict=True)
            if loading > 1e-4
        ]

    def compute_log_mass_gradients(self, tables: TruthTables, derivations: Ints) -> Floats:
        """Return the gradient of each derivation's log mass, as (derivations, coordinates)."""
        if not self.weight_names:
            return np.zeros((len(derivations), 0))
        # If a nonterminal's probabilities summed to more than 1, the mass could diverge. So each
        # basis direction is offset to be non-positive, and the offset's effect is subtracted.
        offsets = self._basis.max(axis=1, keepdims=True)
        production_count = self._basis.shape[1]
        directions = [
            np.zeros(production_count),
            -np.ones(production_count),
            *(self._basis - offsets),
        ]
        grammars = [
            _scale_probabilities(tables.grammar, np.exp(LOG_PROBABILITY_STEP * direction))
            for direction in directions
        ]
        log_masses = np.log(
            tables.compute_derivation_masses(
                grammars, derivations, tolerance=LOG_PROBABILITY_STEP / 10
            )
        )
        derivatives = (log_masses[1:] - log_masses[0]) / LOG_PROBABILITY_STEP
        offset_derivative, basis_derivatives = derivatives[0], derivatives[1:]
        return np.ascontiguousarray((basis_derivatives - offsets * offset_derivative).T)

    @cached_property
    def _basis(self) -> Floats:
        """Orthonormal rows that span the variation of the productions' log probabilities."""
        weight_count = len(self.weight_names)
        sample_count = 3 * weight_count + 8
        # Deterministic, irregularly spaced weight vectors.
        weight_samples = np.exp(2 * np.sin(np.arange(sample_count * weight_count) ** 2))
        log_probabilities = np.array(
            [
                self._compute_log_probabilities(weights)
                for weights in weight_samples.reshape(sample_count, weight_count)
            ]
        )
        svd = np.linalg.svd(log_probabilities - log_probabilities[0], full_matrices=False)
        return np.asarray(svd.Vh[svd.S > 1e-9])

    def _compute_log_probabilities(self, weights: Sequence[float] | Floats) -> Floats:
        grammar = self._instantiate_grammar(_UnboundedGrammar, weights)
        return np.log([entry.probability for _, entry in iterate_productions(grammar.productions)])

    def _instantiate_grammar(
        self, grammar_class: type[Grammar], weights: Sequence[float] | Floats
    ) -> Grammar:
        base = self._base_grammar
        return grammar_class(
            base.domain,
            operators=base.operators,
            weights=base.weights | dict(zip(self.weight_names, map(float, weights), strict=True)),
            form=base.form,
            ignores=base.ignores,
        )


class _UnboundedGrammar(Grammar):
    """A grammar whose expected size may diverge, for the intermediate steps of an optimizer."""

    @override
    def _validate_expected_size(self) -> None:
        pass


def _scale_probabilities(grammar: Grammar, factors: Floats) -> Grammar:
    """Return a copy of `grammar` with each production's probability multiplied by its factor."""
    scaled_grammar, factor_iterator = copy(grammar), iter(factors.tolist())
    scaled_grammar.productions = tuple(
        tuple(
            production._replace(probability=production.probability * next(factor_iterator))
            for production in productions
        )
        for productions in grammar.productions
    )
    return scaled_grammar
