"""The estimators of Eq. 10 of Zhu et al. (2023): least squares and instrumental variables.

Where the prior is the previous report, it has that report's noise, and least squares
underestimates β. The block's stated prior and earlier evidence predict the previous report and are
independent of its noise, so they are valid instruments.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.analyses.least_squares import (
    LinearFit,
    find_cluster_starts,
    fit_linear_model,
    has_full_rank,
)
from boundedbayes.data import Reports
from boundedbayes.data.repeated_priors import PRIOR_TOLERANCE

LOG_ODDS_TOLERANCE = 1e-9  # absorbs rounding, so a report of 0.99 is not clipped to 0.99
MIN_FIRST_STAGE_F = 10.0  # below it the instruments are weak
_MAX_EXCESS_CENSORING_RATE = 0.002


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The coefficients of one regression, and their standard errors. NaN is "not estimated".

    Attributes
    ----------
    alpha, beta, intercept : float
        The weights on the evidence and on the prior, and the constant.
    n, people : int
        The number of reports, and of the participants who made them.
    """

    alpha: float = np.nan
    alpha_se: float = np.nan
    beta: float = np.nan
    beta_se: float = np.nan
    intercept: float = np.nan
    intercept_se: float = np.nan
    n: int
    people: int

    def get_coefficients(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in Estimate.__dataclass_fields__}


@dataclass(frozen=True, kw_only=True)
class InstrumentedEstimate(Estimate):
    """An `Estimate` by two-stage least squares, which noise in the previous report does not bias.

    Attributes
    ----------
    first_stage_f : float
        The instruments' effective F statistic. Below 10 they are weak, and the coefficients are
        NaN. It is NaN if the design has no instrument, and infinite if they are exact.
    """

    first_stage_f: float = np.nan


class RegressionRows(NamedTuple):
    """The variables of Eq. 10, sorted by participant. `instruments` is (instruments, rows)."""

    report_log_odds: Floats
    llr: Floats
    prior_log_odds: Floats
    participant_indices: Array
    instruments: Floats

    def select_rows(self, row_indices: Array) -> RegressionRows:
        """The rows at the ascending `row_indices`."""
        if len(row_indices) == len(self.llr):
            return self
        return RegressionRows(*(values.take(row_indices, axis=-1) for values in self))


def build_instruments(reports: Reports, log_odds_limit: float) -> Floats:
    """For each usable row: the stated prior, the sum of earlier evidence, and the previous llr.

    There are no instruments unless most priors after a block's first trial are the previous
    report. A stated prior is clipped to ±`log_odds_limit`.
    """
    frame, no_instruments = reports.frame, np.empty((0, np.count_nonzero(reports.usable)))
    if "trial" not in frame:
        return no_instruments
    prior, report, llr, sequences = (
        frame[name].to_numpy() for name in ("prior", "report", "llr", "sequence")
    )
    is_start, is_gap = np.diff(sequences, prepend=-1) != 0, frame["gap"].to_numpy()
    differences = np.where(is_start | is_gap, np.nan, np.abs(prior - np.roll(report, 1)))
    is_different = differences > PRIOR_TOLERANCE
    if np.count_nonzero(differences <= PRIOR_TOLERANCE) <= np.count_nonzero(is_different):
        return no_instruments
    start_rows = np.flatnonzero(is_start | is_different)
    lengths = np.diff(start_rows, append=len(frame))
    # After absent trials, a first row's prior may be a report.
    stated = frame["prior_log_odds"].to_numpy()[start_rows].clip(-log_odds_limit, log_odds_limit)
    stated[is_gap[start_rows] | ~np.isfinite(stated)] = 0
    previous_llr = np.roll(np.where(np.isfinite(llr), llr, 0), 1)
    previous_llr[start_rows] = 0
    totals = previous_llr.cumsum()
    totals -= totals[start_rows].repeat(lengths)
    instruments = np.array([stated.repeat(lengths), totals, previous_llr])
    return instruments if reports.usable.all() else instruments.compress(reports.usable, axis=1)


def find_rows_near_ends(rows: RegressionRows, is_censored: Bools, alpha: float) -> Bools:
    """The mask of rows whose instruments predict a report or prior near an end of the scale.

    Dropping or clipping only the `is_censored` rows selects on the noise, which biases the
    estimates. Selecting on the instruments does not. The cutoff is the highest at which censoring
    is about as rare as in the half of the rows with the least extreme predictions.
    """
    if not (len(rows.instruments) and is_censored.any()):
        return np.zeros(len(is_censored), bool)
    stated_prior, earlier_evidence, _ = rows.instruments
    prior = stated_prior + alpha * earlier_evidence
    extremity = np.maximum(
        abs(prior), abs(prior + alpha * np.nan_to_num(rows.llr, posinf=0, neginf=0))
    ).round(2)
    _, ranks, counts = np.unique(extremity, return_inverse=True, return_counts=True)
    rates = np.bincount(ranks, is_censored).cumsum() / counts.cumsum()
    median_rank = np.searchsorted(counts.cumsum(), len(ranks) / 2)
    cutoff = np.flatnonzero(rates <= rates[median_rank] + _MAX_EXCESS_CENSORING_RATE)[-1]
    return np.asarray(ranks > cutoff)


def fit_least_squares(rows: RegressionRows, *, has_intercept: bool) -> Estimate:
    """Fit Eq. 10. If the prior never varies, β is held at 1."""
    row_count, cluster_starts = len(rows.llr), find_cluster_starts(rows.participant_indices)
    outcome, regressors = rows.report_log_odds, {"alpha": rows.llr}
    if _has_variation(rows.prior_log_odds):
        regressors["beta"] = rows.prior_log_odds
    else:
        outcome = outcome - rows.prior_log_odds
    if has_intercept:
        regressors["intercept"] = np.ones(row_count)
    fit = fit_linear_model(np.array(list(regressors.values())), outcome, cluster_starts)
    return Estimate(
        **_name_coefficients(list(regressors), fit), n=row_count, people=len(cluster_starts)
    )


def fit_instrumented(rows: RegressionRows, *, has_intercept: bool) -> InstrumentedEstimate:
    """Fit Eq. 10 by two-stage least squares, with `rows.instruments` for the prior."""
    row_count, cluster_starts = len(rows.llr), find_cluster_starts(rows.participant_indices)
    exogenous = {"alpha": rows.llr} | ({"intercept": np.ones(row_count)} if has_intercept else {})
    first_stage_f, fit = np.nan, None
    if rows.instruments[1:].any() and _has_variation(rows.prior_log_odds):
        candidates = np.array([*exogenous.values(), *rows.instruments])
        first_stage_f, projected_prior = _fit_first_stage(
            candidates, len(exogenous), rows.prior_log_odds, cluster_starts
        )
        if first_stage_f >= MIN_FIRST_STAGE_F:
            design, projected_design = (
                np.array([*exogenous.values(), prior])
                for prior in (rows.prior_log_odds, projected_prior)
            )
            fit = fit_linear_model(design, rows.report_log_odds, cluster_starts, projected_design)
    return InstrumentedEstimate(
        **_name_coefficients([*exogenous, "beta"], fit),
        n=row_count,
        people=len(cluster_starts),
        first_stage_f=first_stage_f,
    )


def _fit_first_stage(
    candidates: Floats, exogenous_count: int, prior_log_odds: Floats, cluster_starts: Array
) -> tuple[float, Floats]:
    """The effective F of Montiel Olea and Pflueger (2013), and the predicted prior log-odds.

    `candidates` are the exogenous regressors and then the instruments. An instrument that is
    collinear with those before it is dropped, and F is NaN if none remains.
    """
    gram, kept = candidates @ candidates.T, list(range(exogenous_count))
    for index in range(exogenous_count, len(candidates)):
        if has_full_rank(gram[np.ix_([*kept, index], [*kept, index])]):
            kept.append(index)
    design = candidates if len(kept) == len(candidates) else candidates[kept]
    fit = fit_linear_model(design, prior_log_odds, cluster_starts)
    if fit is None or len(kept) == exogenous_count:
        return np.nan, prior_log_odds
    excluded = slice(exogenous_count, None)
    partial_gram = np.linalg.inv(np.linalg.inv(gram[np.ix_(kept, kept)])[excluded, excluded])
    signal = float(fit.coefficients[excluded] @ partial_gram @ fit.coefficients[excluded])
    noise = float(np.trace(fit.covariance[excluded, excluded] @ partial_gram))
    is_exact = noise <= signal * LOG_ODDS_TOLERANCE**2
    return np.inf if is_exact else signal / noise, fit.coefficients @ design


def _has_variation(log_odds: Floats) -> bool:
    return bool(len(log_odds) and np.ptp(log_odds) > LOG_ODDS_TOLERANCE)


def _name_coefficients(names: list[str], fit: LinearFit | None) -> dict[str, float]:
    if fit is None:
        return {}
    values = [*fit.coefficients.tolist(), *fit.standard_errors.tolist()]
    return dict(zip([*names, *(f"{name}_se" for name in names)], values, strict=True))
