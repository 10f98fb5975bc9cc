"""An exact, slow concept learner over a few stimulus types, independent of the package's inference.

A hypothesis is an integer whose bit i is the concept's value on ``stimulus_types[i]``.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from boundedbayes.lot.opcodes import Opcode

MAX_DIRECT_TYPE_COUNT = 8
BINARY_OPERATORS = {
    Opcode.AND: lambda left, right: left & right,
    Opcode.OR: lambda left, right: left | right,
    Opcode.XOR: lambda left, right: left ^ right,
    Opcode.IMPLIES: lambda left, right: ~left | right,
    Opcode.IFF: lambda left, right: ~(left ^ right),
}
ZETA_MATRIX = np.array([[1.0, 0.0], [1.0, 1.0]])
HADAMARD_MATRIX = np.array([[1.0, 1.0], [1.0, -1.0]])


def convolve_directly(opcode, left_pmf, right_pmf):
    """Return the PMF of `left op right`, summed over all pairs to keep relative precision."""
    table_count = len(left_pmf)
    tables = np.arange(table_count)
    results = BINARY_OPERATORS[opcode](tables[:, None], tables) & (table_count - 1)
    return np.bincount(results.ravel(), np.outer(left_pmf, right_pmf).ravel(), table_count)


def apply_bitwise_transform(values, matrix):
    """Apply a 2×2 `matrix` along every bit of the index."""
    for _ in range(len(values).bit_length() - 1):
        values = (values.reshape(-1, 2) @ np.transpose(matrix)).T.ravel()
    return values


def convolve_by_transform(opcode, left_pmf, right_pmf):
    """Return the same PMF, to absolute error near 1e-16. Reversing a PMF negates its tables."""
    if opcode == Opcode.AND:
        return convolve_by_transform(Opcode.OR, left_pmf[::-1], right_pmf[::-1])[::-1]
    if opcode == Opcode.IMPLIES:
        return convolve_by_transform(Opcode.OR, left_pmf[::-1], right_pmf)
    if opcode == Opcode.IFF:
        return convolve_by_transform(Opcode.XOR, left_pmf, right_pmf)[::-1]
    matrix = ZETA_MATRIX if opcode == Opcode.OR else HADAMARD_MATRIX
    product = apply_bitwise_transform(left_pmf, matrix) * apply_bitwise_transform(right_pmf, matrix)
    return apply_bitwise_transform(product, np.linalg.inv(matrix))


def compute_prior(grammar, stimulus_types):
    """Return the prior mass of all 2**len(stimulus_types) truth tables.

    16 stimulus types take seconds and 20 take a minute. Above `MAX_DIRECT_TYPE_COUNT`, masses
    below 1e-14 are rounding error.
    """
    return _solve_prior(grammar, tuple(map(int, stimulus_types)))


@cache
def _solve_prior(grammar, stimulus_types):
    table_count = 2 ** len(stimulus_types)
    is_direct = len(stimulus_types) <= MAX_DIRECT_TYPE_COUNT
    convolve = convolve_directly if is_direct else convolve_by_transform
    leaf_tables = {Opcode.NOTHING: 0, Opcode.EVERYTHING: table_count - 1}
    for value_index, has_value in enumerate(grammar.domain.value_matrix):
        leaf_tables[Opcode.VALUE + value_index] = sum(
            int(has_value[stimulus_type]) << bit for bit, stimulus_type in enumerate(stimulus_types)
        )
    mass = np.zeros((len(grammar.productions), table_count))
    while True:
        previous_mass, mass = mass, np.zeros_like(mass)
        for nonterminal, productions in enumerate(grammar.productions):
            for opcode, children, probability in productions:
                if opcode in leaf_tables:
                    mass[nonterminal, leaf_tables[opcode]] += probability
                elif opcode == Opcode.NOT:
                    mass[nonterminal] += probability * previous_mass[children[0], ::-1]
                else:
                    operand_mass = previous_mass[list(children)]
                    mass[nonterminal] += probability * convolve(opcode, *operand_mass)
        if np.allclose(mass, previous_mass, rtol=1e-12, atol=0 if is_direct else 1e-15):
            return np.maximum(mass[0], 0)


class Trial(NamedTuple):
    """Labelled stimulus types, and the types to predict."""

    stimulus_types: list
    labels: list
    test_types: list
    testimony: tuple = ()  # (stimulus type, log-likelihood ratio) pairs


class UpdateResult(NamedTuple):
    """One update. Predictives are over the outputs on the test group, with slot 0 as bit 0."""

    alpha: float
    kl: float
    predictive: np.ndarray
    prior_predictive: np.ndarray  # before the decay and the update
    posterior: np.ndarray  # over the truth tables of `collect_stimulus_types(trials)`


def collect_stimulus_types(trials):
    stimulus_types = set()
    for trial in trials:
        testimony_types = [stimulus_type for stimulus_type, _ in trial.testimony]
        stimulus_types.update(
            map(int, [*trial.stimulus_types, *trial.test_types, *testimony_types])
        )
    return sorted(stimulus_types)


def run_learner(grammar, trials, *, noise=0.01, alpha=1.0, budget=None, forgetting=0.0):
    """Return an `UpdateResult` per trial. `alpha`, `budget` and `forgetting` may vary by trial."""
    stimulus_types = collect_stimulus_types(trials)
    tables = np.arange(2 ** len(stimulus_types))
    truth_values = {
        stimulus_type: (tables >> bit) & 1 for bit, stimulus_type in enumerate(stimulus_types)
    }
    with np.errstate(divide="ignore"):
        log_prior, log_noise = np.log(compute_prior(grammar, stimulus_types)), np.log(noise)
    schedules = (np.broadcast_to(values, len(trials)) for values in (alpha, budget, forgetting))

    evidence, steps = np.zeros(len(tables)), []
    for trial, exponent, kl_budget, decay in zip(trials, *schedules, strict=True):
        log_likelihood = np.zeros(len(tables))
        for stimulus_type, label in zip(trial.stimulus_types, trial.labels, strict=True):
            is_correct = truth_values[stimulus_type] == label
            log_likelihood += np.where(is_correct, np.log1p(-noise), log_noise)
        for stimulus_type, log_odds in trial.testimony:
            log_likelihood += log_odds * truth_values[stimulus_type]
        outputs = sum(
            truth_values[stimulus_type] << slot
            for slot, stimulus_type in enumerate(trial.test_types)
        )

        previous_posterior = np.exp(_normalize_log_weights(log_prior + evidence))
        evidence = _temper_log_weights(evidence, 1 - decay)
        log_belief = _normalize_log_weights(log_prior + evidence)
        if kl_budget is not None:
            exponent = _solve_budget_alpha(log_belief, log_likelihood, kl_budget)
        evidence = evidence + _temper_log_weights(log_likelihood, exponent)
        posterior = np.exp(_normalize_log_weights(log_prior + evidence))
        output_count = 2 ** len(trial.test_types)
        steps.append(
            UpdateResult(
                alpha=float(exponent),
                kl=_compute_kl(log_belief, log_likelihood, exponent),
                predictive=np.bincount(outputs, posterior, output_count),
                prior_predictive=np.bincount(outputs, previous_posterior, output_count),
                posterior=posterior,
            )
        )
    return steps


def _temper_log_weights(log_weights, exponent):
    """Multiply by `exponent`. A log weight of -inf stays -inf, even at exponent 0."""
    is_finite = np.isfinite(log_weights)
    return np.where(is_finite, exponent * np.where(is_finite, log_weights, 0), -np.inf)


def _normalize_log_weights(log_weights):
    return log_weights - logsumexp(log_weights)


def _compute_kl(log_belief, log_likelihood, alpha):
    log_posterior = _normalize_log_weights(log_belief + _temper_log_weights(log_likelihood, alpha))
    support = np.isfinite(log_posterior)
    return float(np.exp(log_posterior[support]) @ (log_posterior[support] - log_belief[support]))


def _solve_budget_alpha(log_belief, log_likelihood, kl_budget):
    def compute_excess_kl(alpha):
        return _compute_kl(log_belief, log_likelihood, alpha) - kl_budget

    if compute_excess_kl(1.0) <= 0:
        return 1.0
    if compute_excess_kl(0.0) >= 0:
        return 0.0
    return brentq(compute_excess_kl, 0, 1, xtol=1e-14)
