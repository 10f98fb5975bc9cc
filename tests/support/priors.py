"""Example grammars, and goodness-of-fit tests of sampled programs against the exact prior."""

import numpy as np
from scipy.stats import chisquare

from boundedbayes.lot import Grammar
from boundedbayes.lot.opcodes import OPERATORS

GRAMMARS = {
    "default": Grammar(),
    "dnf": Grammar(form="dnf"),
    "every operator": Grammar(operators=list(OPERATORS), weights={"feature": 6, "implies": 2}),
    "weighted": Grammar(weights={"nothing": 0, "feature": 3, "red": 4}, ignores=["size"]),
}


def compute_size_pmf(grammar, max_size):
    """Return P(size = n) for n from 0 to `max_size`, by convolving the arguments' sizes."""
    pmf = np.zeros((len(grammar.productions), max_size + 1))
    for size in range(1, max_size + 1):
        for nonterminal, productions in enumerate(grammar.productions):
            for _, children, probability in productions:
                match children:
                    case (left, right):
                        argument_probability = pmf[left, :size] @ pmf[right, :size][::-1]
                    case (child,):
                        argument_probability = pmf[child, size - 1]
                    case _:
                        argument_probability = float(size == 1)
                pmf[nonterminal, size] += probability * argument_probability
    return pmf[0]


def assert_follows_distribution(outcomes, pmf):
    """Apply a χ² test at level 1e-4. Rare outcomes and those beyond `pmf` share one bin."""
    sample_size = len(outcomes)
    counts = np.bincount(np.asarray(outcomes), minlength=len(pmf))[: len(pmf)]
    expected_counts = pmf * sample_size
    assert not counts[pmf == 0].any()
    is_frequent = expected_counts >= 10
    observed = [*counts[is_frequent], sample_size - counts[is_frequent].sum()]
    expected = [
        *expected_counts[is_frequent],
        max(sample_size - expected_counts[is_frequent].sum(), 1e-6),
    ]
    assert chisquare(observed, expected).pvalue > 1e-4
