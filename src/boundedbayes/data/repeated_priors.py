"""Interpret a `prior` that repeats on consecutive trials.

It is either a block's starting prior, filled down its rows, or the prior of independent problems.
Only in the first case does a response depend on the evidence of earlier rows.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data.tables import Table

PRIOR_TOLERANCE = 0.0051  # a prior this close to the previous report is that report, rounded
_MIN_LOG_LIKELIHOOD_RATIO = 3.0
_MIN_Z_SCORE = 4.0
_MAX_LLR = 10.0
# The weight of the previous row's evidence, relative to the row's own, under each layout.
_MIN_ACCUMULATING_WEIGHT = 0.4
_MAX_INDEPENDENT_WEIGHT = 0.2


class _Layout(Enum):
    FILLED_DOWN = auto()
    INDEPENDENT = auto()
    AMBIGUOUS = auto()


class _LinearFit(NamedTuple):
    coefficients: Floats
    standard_errors: Floats
    log_likelihood: float


def resolve_report_priors(table: Table, frame: pd.DataFrame) -> list[str]:
    """Rewrite the sorted `frame` in place if its priors repeat. Returns notes."""
    if (is_repeat := _find_repeats(frame)) is None:
        return []
    prior, report = frame["prior"].to_numpy(), frame["report"].to_numpy()
    has_predecessor = (np.diff(frame["sequence"].to_numpy()) == 0) & ~np.isnan(report[:-1])
    is_previous_report = abs(prior[1:] - report[:-1]) <= PRIOR_TOLERANCE
    if (is_previous_report & has_predecessor).sum() >= (is_repeat[1:] & has_predecessor).sum():
        return []
    # An end of the scale is replaced by the most extreme of the other reports, or by 0.9.
    log_odds = frame["report_log_odds"].to_numpy()
    limit = np.abs(log_odds).max(where=np.isfinite(log_odds), initial=np.log(9))
    layout = _classify_layout(frame, log_odds.clip(-limit, limit), is_repeat)
    if layout is _Layout.AMBIGUOUS:
        table.raise_row_error(
            int(frame["row"].iloc[int(is_repeat.argmax())]),
            "the prior repeats the previous trial's, which is ambiguous: the reports do not show "
            "whether evidence accumulates over trials. If it does, leave `prior` empty after each "
            "block's first trial. If each row is an independent problem, remove the `trial` "
            "column or give each row its own `block`.",
        )
    return _apply_layout(frame, layout, is_repeat)


def resolve_choice_priors(table: Table, frame: pd.DataFrame) -> list[str]:
    """As `resolve_report_priors`, except that inconclusive choices leave `frame` unchanged."""
    if (is_repeat := _find_repeats(frame)) is None:
        return []
    is_continuation = np.diff(frame["sequence"].to_numpy(), prepend=-1) == 0
    if "report" in table and (is_continuation & ~is_repeat).any():
        return []  # a changing prior is the previous report
    layout = _classify_layout(frame, frame["response"].to_numpy(), is_repeat)
    return [] if layout is _Layout.AMBIGUOUS else _apply_layout(frame, layout, is_repeat)


def _find_repeats(frame: pd.DataFrame) -> Bools | None:
    """The rows that repeat their block's previous prior, if at least half of later priors do."""
    if "trial" not in frame or "prior" not in frame:
        return None
    prior = frame["prior"].to_numpy()
    is_later_prior = (np.diff(frame["sequence"].to_numpy(), prepend=-1) == 0) & ~np.isnan(prior)
    is_repeat = is_later_prior & (abs(np.diff(prior, prepend=np.nan)) < 1e-9)
    repeat_count = np.count_nonzero(is_repeat)
    return is_repeat if repeat_count and 2 * repeat_count >= is_later_prior.sum() else None


def _classify_layout(frame: pd.DataFrame, responses: Floats, is_repeat: Bools) -> _Layout:
    llr = np.nan_to_num(frame["llr"].to_numpy().clip(-_MAX_LLR, _MAX_LLR))
    accumulated_llr = pd.Series(llr).groupby(np.cumsum(~is_repeat)).cumsum().to_numpy()
    previous_llr = np.where(is_repeat, np.roll(llr, 1), 0)
    if not previous_llr.any():
        return _Layout.FILLED_DOWN  # no row follows evidence, so the layouts are equivalent
    prior = frame["prior"].to_numpy().clip(1e-4, 1 - 1e-4)
    is_complete = ~np.isnan(responses + prior) & frame["llr"].notna().to_numpy()
    shared = [np.log(prior / (1 - prior)), np.ones(len(prior))]

    def fit_responses(*evidence: Array) -> _LinearFit:
        design = np.column_stack([*evidence, *shared])[is_complete]
        return _fit_linear_model(design, responses[is_complete])

    log_ratio = fit_responses(accumulated_llr).log_likelihood - fit_responses(llr).log_likelihood
    if log_ratio > _MIN_LOG_LIKELIHOOD_RATIO:
        return _Layout.FILLED_DOWN
    # With forgetting, recent evidence has weight although the sum of all evidence fits poorly.
    lagged = fit_responses(llr, previous_llr)
    weight, previous_weight = lagged.coefficients[:2]
    if weight and abs(previous_weight) > _MIN_Z_SCORE * lagged.standard_errors[1]:
        if previous_weight / weight > _MIN_ACCUMULATING_WEIGHT:
            return _Layout.FILLED_DOWN
        if previous_weight / weight > _MAX_INDEPENDENT_WEIGHT:
            return _Layout.AMBIGUOUS
    return _Layout.INDEPENDENT if log_ratio < -_MIN_LOG_LIKELIHOOD_RATIO else _Layout.AMBIGUOUS


def _fit_linear_model(design: Floats, outcome: Floats) -> _LinearFit:
    gram = design.T @ design
    inverse_gram = np.linalg.pinv(gram, hermitian=True)
    coefficients = inverse_gram @ (design.T @ outcome)
    degrees_of_freedom = len(outcome) - int(np.linalg.matrix_rank(gram, hermitian=True))
    if degrees_of_freedom < 1:
        return _LinearFit(coefficients, np.full(len(coefficients), np.inf), np.nan)
    variance = ((outcome - design @ coefficients) ** 2).sum() / degrees_of_freedom + 1e-12
    standard_errors = np.sqrt(abs(np.diag(inverse_gram)) * variance)
    return _LinearFit(coefficients, standard_errors, -degrees_of_freedom / 2 * np.log(variance))


def _apply_layout(frame: pd.DataFrame, layout: _Layout, is_repeat: Bools) -> list[str]:
    """Start a sequence at each new problem, and keep a prior only on a sequence's first row."""
    is_start = np.diff(frame["sequence"].to_numpy(), prepend=-1) != 0
    prior = frame["prior"]
    if layout is _Layout.INDEPENDENT:
        frame["sequence"] = np.cumsum(is_start | prior.notna().to_numpy()) - 1
        frame["gap"] &= prior.isna()
        return ["Read each row as an independent problem: responses ignore earlier rows' evidence."]
    previous_prior = prior.groupby(frame["sequence"]).ffill().shift()
    is_start |= (abs(prior - previous_prior) > 1e-9).to_numpy()
    frame["sequence"] = np.cumsum(is_start) - 1
    for name in frame.columns.intersection(["prior", "prior_log_odds"]):
        frame[name] = frame[name].where(is_start & ~frame["gap"])
    return ["Read a prior that repeats on consecutive trials as their block's starting prior."]
