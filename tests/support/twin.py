"""Reference implementation of the finite learner, with dense beliefs and Brent's method for α."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax


class Update(NamedTuple):
    alpha: float
    kl: float
    belief: np.ndarray


def scale_log_values(log_values, exponent):
    return np.array([-np.inf if value == -np.inf else exponent * value for value in log_values])


def compute_kl(log_q, log_p):
    is_possible = log_q > -np.inf
    return float(np.exp(log_q[is_possible]) @ (log_q[is_possible] - log_p[is_possible]))


def solve_alpha(log_before, log_likelihood, budget):
    def compute_excess_kl(alpha):
        return (
            compute_kl(
                log_softmax(log_before + scale_log_values(log_likelihood, alpha)), log_before
            )
            - budget
        )

    if compute_excess_kl(1) <= 0:
        return 1.0
    if compute_excess_kl(0) >= 0:
        return 0.0
    return brentq(compute_excess_kl, 0, 1, xtol=1e-15)


def simulate_learner(
    prior, log_likelihoods, *, lam=None, budget=None, alpha=1.0, beta=1.0, forgetting=0.0
):
    """Yield an `Update` for each trial."""
    with np.errstate(divide="ignore"):
        log_prior = np.log(prior)
    evidence = np.zeros(len(prior))
    for log_likelihood in log_likelihoods:
        evidence = scale_log_values(evidence, 1 - forgetting)
        log_before = log_softmax(log_prior + evidence)
        if lam is not None:
            alpha = 1 / (1 + lam)
        if budget is not None:
            alpha = solve_alpha(log_before, log_likelihood, budget)
        log_prior, evidence = (
            scale_log_values(log_prior, beta),
            scale_log_values(evidence, beta) + scale_log_values(log_likelihood, alpha),
        )
        log_after = log_softmax(log_prior + evidence)
        yield Update(alpha, compute_kl(log_after, log_before), np.exp(log_after))
