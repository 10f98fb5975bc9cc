"""A grammar's productions as a branching process: program sizes, and sampling tables."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.particles.programs import ProgramSampler
from boundedbayes.lot.opcodes import OPCODE_COUNT
from boundedbayes.lot.program import MAX_NODES

MAX_TAIL_MASS = 1e-9
_ALIAS_BIN_MASS = 2**24  # with 256 bins, probabilities are multiples of 2^-32


class Production(NamedTuple):
    """One expansion of a nonterminal. `children` are the nonterminals of its arguments."""

    opcode: int
    children: tuple[int, ...]
    probability: float


type ProductionTable = Sequence[Sequence[Production]]  # indexed by nonterminal


class SizeCap(NamedTuple):
    """Programs of more than `nodes` nodes have at most `mass_dropped` of the prior."""

    nodes: int
    mass_dropped: float


def iterate_productions(table: ProductionTable) -> Iterator[tuple[int, Production]]:
    """Yield each production with the nonterminal that it expands."""
    for nonterminal, productions in enumerate(table):
        for production in productions:
            yield nonterminal, production


def compute_offspring_matrix(table: ProductionTable) -> Floats:
    """Return the expected count of each child nonterminal, indexed by [parent, child]."""
    offspring = np.zeros((len(table), len(table)))
    for nonterminal, production in iterate_productions(table):
        for child in production.children:
            offspring[nonterminal, child] += production.probability
    return offspring


def compute_expected_sizes(table: ProductionTable) -> Floats:
    """Return the expected node count under each nonterminal: all inf if any diverges."""
    offspring = compute_offspring_matrix(table)
    spectral_radius = max(abs(np.linalg.eigvals(offspring)))
    if spectral_radius >= 1 - 1e-9:
        return np.full(len(table), np.inf)
    sizes: Floats = np.linalg.inv(np.eye(len(table)) - offspring).sum(axis=1)
    return sizes


def compute_size_cap(table: ProductionTable) -> SizeCap:
    """Return a program size beyond which the prior mass is provably at most `MAX_TAIL_MASS`.

    G(z) = E[z^size] is the least solution of G = z·F(G), where F sums each production's
    probability times its children's G. So any g ≥ z·F(g) bounds G(z), and then
    P(size > n) ≤ g / z^(n+1) (Chernoff). The bound is minimized over g = 1 + t·(expected size)
    on a grid of t.
    """
    expected_sizes = compute_expected_sizes(table)
    g = 1 + np.outer(expected_sizes, np.geomspace(1e-12, 1e3, 600))
    f_of_g = [
        sum(probability * g[list(children)].prod(axis=0) for _, children, probability in row)
        for row in table
    ]
    log_z = np.log(g / np.array(f_of_g)).min(axis=0)
    log_g, log_z = np.log(g[0, log_z > 0]), log_z[log_z > 0]
    node_count = int(np.min((log_g - np.log(MAX_TAIL_MASS)) / log_z, initial=MAX_NODES // 2))
    markov_bound = expected_sizes[0] / (node_count + 1)
    chernoff_bounds = np.exp(log_g - (node_count + 1) * log_z)
    return SizeCap(node_count, float(chernoff_bounds.min(initial=markov_bound)))


def build_sampler(table: ProductionTable, size_cap: int) -> ProgramSampler:
    children = np.zeros((len(table), OPCODE_COUNT, 2), np.uint8)
    probabilities = np.zeros((len(table), OPCODE_COUNT))
    for nonterminal, production in iterate_productions(table):
        children[nonterminal, production.opcode] = production.children or 0
        probabilities[nonterminal, production.opcode] = production.probability
    alias_table = np.array([_build_alias_table(row) for row in probabilities])
    return ProgramSampler(alias_table, children, size_cap)


def _build_alias_table(probabilities: Floats) -> Array:
    """Build Walker's table in integers, so that an opcode of probability 0 is never sampled."""
    masses = [
        round(probability * OPCODE_COUNT * _ALIAS_BIN_MASS)
        for probability in probabilities.tolist()
    ]
    masses[int(probabilities.argmax())] += OPCODE_COUNT * _ALIAS_BIN_MASS - sum(masses)
    alias_table = np.arange(OPCODE_COUNT, dtype=np.uint32)  # a full bin aliases itself
    underfull = [opcode for opcode, mass in enumerate(masses) if mass < _ALIAS_BIN_MASS]
    overfull = [opcode for opcode, mass in enumerate(masses) if mass >= _ALIAS_BIN_MASS]
    while underfull:
        opcode, alias = underfull.pop(), overfull[-1]
        alias_table[opcode] = masses[opcode] << 8 | alias
        masses[alias] -= _ALIAS_BIN_MASS - masses[opcode]
        if masses[alias] < _ALIAS_BIN_MASS:
            underfull.append(overfull.pop())
    return alias_table
