"""Per-participant fits written with scipy.optimize: the peer of `bb.fit`."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import optimize, special

lazy from boundedbayes.data import Reports

type Objective = Callable[[np.ndarray], float]  # the negative log-likelihood of α and ln(noise)


def make_censored_objective(
    log_odds: np.ndarray, initial_log_odds: np.ndarray, llr: np.ndarray, censoring_limit: float
) -> Objective:
    """One participant's objective, with update noise and censoring. Arrays are (trials, blocks)."""
    censoring_signs = np.sign(log_odds) * np.isinf(log_odds)
    # In a block without censored reports, each trial is one row of a linear regression.
    previous_log_odds = np.vstack([initial_log_odds, log_odds[:-1]])
    is_uncensored = np.isfinite(log_odds).all(axis=0)
    steps, evidence = (
        (log_odds[:, is_uncensored] - previous_log_odds[:, is_uncensored]).ravel(),
        llr[:, is_uncensored].ravel(),
    )
    log_odds, censoring_signs, llr = (
        np.where(censoring_signs, censoring_signs * censoring_limit, log_odds)[:, ~is_uncensored],
        censoring_signs[:, ~is_uncensored],
        llr[:, ~is_uncensored],
    )

    def compute_objective(parameter_vector: np.ndarray) -> float:
        alpha, noise = parameter_vector[0], np.exp(parameter_vector[1])
        total = (
            0.5 * np.sum((steps - alpha * evidence) ** 2) / noise**2
            + len(steps) * parameter_vector[1]
        )
        mean, variance = initial_log_odds[~is_uncensored], 0.0
        for observed, censoring_sign, trial_llr in (
            zip(log_odds, censoring_signs, llr, strict=True) if censoring_signs.size else ()
        ):
            mean, sd = mean + alpha * trial_llr, np.sqrt(variance + noise**2)
            z = np.where(censoring_sign, censoring_sign, 1) * (mean - observed) / sd
            log_tail = special.log_ndtr(z)
            total += np.where(censoring_sign, -log_tail, 0.5 * z**2 + np.log(sd)).sum()
            hazard = np.exp(-0.5 * z**2 - log_tail) / np.sqrt(2 * np.pi)
            mean = np.where(censoring_sign, mean + censoring_sign * sd * hazard, observed)
            variance = np.where(censoring_sign, sd**2 * np.maximum(1 - hazard * (hazard + z), 0), 0)
        return total

    return compute_objective


def make_rounded_objective(
    log_odds: np.ndarray, initial_log_odds: np.ndarray, llr: np.ndarray, censoring_limit: float
) -> Objective:
    """The objective where each report represents the interval that rounds to its percentage."""
    edges = special.logit(np.clip(special.expit(log_odds)[:, None] + [[-0.005], [0.005]], 0, 1))
    edges = np.clip(edges, -10 * censoring_limit, 10 * censoring_limit)

    def compute_objective(parameter_vector: np.ndarray) -> float:
        total, mean, variance, noise_variance = (
            0.0,
            initial_log_odds,
            0.0,
            np.exp(2 * parameter_vector[1]),
        )
        for interval, trial_llr in zip(edges, llr, strict=True):
            mean, sd = mean + parameter_vector[0] * trial_llr, np.sqrt(variance + noise_variance)
            z = (interval - mean) / sd
            tails = special.ndtr(z * np.where(z[0] > 0, -1, 1))
            probability = abs(tails[1] - tails[0]) + 1e-300
            lower_density, upper_density = np.exp(-0.5 * z * z) / (np.sqrt(2 * np.pi) * probability)
            total -= np.log(probability).sum()
            mean = mean + sd * (lower_density - upper_density)
            variance = sd**2 * np.maximum(
                1
                + z[0] * lower_density
                - z[1] * upper_density
                - (lower_density - upper_density) ** 2,
                0,
            )
        return total

    return compute_objective


def _fit_participant(objective: Objective) -> dict[str, float]:
    """Estimate λ, with a standard error from the Hessian at the optimum."""
    optimum = optimize.minimize(objective, [0.5, -0.7], bounds=[(1e-6, 1), (-6, 4)])
    steps = 1e-4 * np.array([[1, 0], [0, 1], [1, 1]])
    alpha_curvature, noise_curvature, joint_curvature = [
        (objective(optimum.x + step) + objective(optimum.x - step) - 2 * optimum.fun) / 1e-8
        for step in steps
    ]
    variance = noise_curvature / (
        alpha_curvature * noise_curvature
        - (joint_curvature - alpha_curvature - noise_curvature) ** 2 / 4
    )
    return {"lam": 1 / optimum.x[0] - 1, "se": np.sqrt(abs(variance)) / optimum.x[0] ** 2}


def fit_participants(reports: Reports, make_objective: Callable[..., Objective]) -> pd.DataFrame:
    frame = reports.frame
    interior_reports = frame["report"][frame["report"].between(0, 1, inclusive="neither")]
    censoring_limit = -special.logit(
        min(interior_reports.min(), 1 - interior_reports.max(), 0.01) / 2
    )
    frame = frame[frame["trial"] > 0]
    shape = (reports.participant_count, -1, frame["trial"].max())
    log_odds, prior, llr = (
        frame[name].to_numpy().reshape(shape)
        for name in ("report_log_odds", "prior_log_odds", "llr")
    )
    participant_arrays = zip(log_odds, np.nan_to_num(prior[..., 0]), llr, strict=True)
    return pd.DataFrame(
        [
            _fit_participant(
                make_objective(
                    participant_log_odds.T, initial_log_odds, participant_llr.T, censoring_limit
                )
            )
            for participant_log_odds, initial_log_odds, participant_llr in participant_arrays
        ]
    )
