"""The log-odds regression of Zhu et al. (2023, Eq. 10)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import InstanceOf

from boundedbayes._core.array_types import Array, Bools
from boundedbayes._core.errors import InputError
from boundedbayes._core.formatting import format_table
from boundedbayes._core.validation import validate_arguments
from boundedbayes.analyses.regression_estimates import (
    LOG_ODDS_TOLERANCE,
    MIN_FIRST_STAGE_F,
    Estimate,
    InstrumentedEstimate,
    RegressionRows,
    build_instruments,
    find_rows_near_ends,
    fit_instrumented,
    fit_least_squares,
)
from boundedbayes.analyses.scale_ends import find_censored_priors, impute_end_reports
from boundedbayes.data import Reports, RowUsage, Source, read_reports
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.row_filters import RowFilter

MAX_LOG_ODDS = 1e50  # sums of fourth powers must not overflow


@dataclass(frozen=True, kw_only=True, repr=False)
class Regression(Estimate):
    """The `Estimate` over all rows, with the clipping and the exclusions behind it.

    Attributes
    ----------
    clip : float
        Reports and priors were clipped to [clip, 1 − clip].
    clipped : int
        The number of rows whose report or prior was clipped.
    unclipped : Estimate
        The estimate without those rows.
    groups : DataFrame or None
        With `by`, a row for each group: its `Estimate`, ``clipped``, ``alpha_unclipped`` and
        ``beta_unclipped``.
    instrumented : InstrumentedEstimate
        The estimate by instrumental variables, which noise in reports does not bias.
    instrumented_groups : DataFrame or None
        With `by`, each group's `InstrumentedEstimate`.
    usage : RowUsage
        The number of rows used, and the reasons for excluding the others.
    """

    clip: float
    clipped: int
    unclipped: Estimate
    groups: pd.DataFrame | None
    instrumented: InstrumentedEstimate
    instrumented_groups: pd.DataFrame | None
    usage: RowUsage
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """All attributes as JSON values. A number that was not estimated is None."""
        summary = self.get_coefficients() | {
            "clip": self.clip,
            "clipped": self.clipped,
            "unclipped": _encode_json_values(self.unclipped.get_coefficients()),
            "instrumented": _encode_json_values(vars(self.instrumented)),
            "rows": self.usage.rows,
            "unused": dict(self.usage.unused),
            "notes": list(self.notes),
        }
        if self.groups is not None and self.instrumented_groups is not None:
            labels = self.groups.index.to_frame().to_dict("records")
            summary["groups"] = [
                {
                    "group": _encode_json_values(label),
                    **_encode_json_values(row),
                    "instrumented": _encode_json_values(instrumented),
                }
                for label, row, instrumented in zip(
                    labels,
                    self.groups.to_dict("records"),
                    self.instrumented_groups.to_dict("records"),
                    strict=True,
                )
            ]
        return _encode_json_values(summary)

    def __repr__(self) -> str:
        rows = [{"rows": "all", **self.get_coefficients()}]
        if self.clipped:
            rows.append({"rows": "not clipped", **self.unclipped.get_coefficients()})
        formula = "report log-odds = α·llr + β·prior log-odds"
        if not np.isnan(self.intercept):
            formula += " + intercept"
        tables = [pd.DataFrame(rows)]
        if self.groups is not None:
            tables.append(self.groups)
        if not self.clipped:
            tables = [table.loc[:, ~table.columns.str.contains("clipped")] for table in tables]
        instrumented_tables = [
            format_table(table.dropna(axis="columns", how="all"))
            for table in (
                pd.DataFrame([{"rows": "all", **vars(self.instrumented)}]),
                self.instrumented_groups,
            )
            if table is not None and table["first_stage_f"].notna().any()
        ]
        heading = "Instrumental variables: unbiased by noise in the previous report"
        return "\n\n".join(
            [
                f"{formula}   (Zhu et al. 2023, Eq. 10)",
                *(format_table(table.dropna(axis="columns", how="all")) for table in tables),
                *([heading, *instrumented_tables] if instrumented_tables else []),
                "\n".join([str(self.usage), *self.notes]),
            ]
        )


class EstimatePair(NamedTuple):
    """The estimates from a set of rows, with and without those that were clipped."""

    all_rows: Estimate
    unclipped: Estimate


@validate_arguments
def regress(
    data: Source | InstanceOf[Reports],
    *,
    by: str | Sequence[str] | None = None,
    intercept: bool = False,
    clip: float | None = None,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
) -> Regression:
    """Regress the log-odds of reports on the evidence and the prior, by least squares.

    Bayes's rule has α = β = 1, and a computation-limited learner α = 1/(1+λ) and β = 1. Standard
    errors are clustered by participant. Where the prior never varies, β is held at 1.

    Noise in reports biases that β towards 0, since the prior is the previous report. The result's
    `instrumented` estimate does not have this bias.

    Parameters
    ----------
    data
        Belief reports: a file, a directory, a DataFrame or a result. See `data.read_reports`.
    by
        Columns whose groups each get their own regression as well.
    intercept
        Whether to add a constant, for a bias towards one hypothesis.
    clip
        Keep reports and priors this far from 0 and 1. The literature uses 0.01. With 0, rows at 0
        or 1 are excluded. By default no value between 0 and 1 is moved, a row whose prior is at
        an end of the scale is excluded, and a report of 0 or 1 is the midpoint of the interval
        that it stands for; on a continuous scale, its row is excluded.
    columns
        The header for each name, such as ``{"report": "ProbEstimate"}``.
    scale
        The response scale: ``(1, 7)``, ``(0, 100, 11)`` with its number of points, or one for each
        column, as in ``{"report": (1, 7), "prior": 1}``. By default it is inferred.
    where
        The rows to read, such as ``{"task": "urn"}``. See `read_table`.
    """
    if clip is not None and not 0 <= clip < 0.5:
        raise InputError(
            f"`clip` must be a probability from 0 to below 0.5, such as 0.01, not {clip}."
        )
    if not isinstance(data, Reports):
        data = read_reports(data, columns=columns, scale=scale, where=where, keep_others=bool(by))

    report_log_odds, llr, prior_log_odds, participant_indices = (
        data.frame[name].to_numpy()[data.usable]
        for name in ("report_log_odds", "llr", "prior_log_odds", "person")
    )
    has_end_report = (
        np.isinf(report_log_odds)
        if data.has_exact_log_odds
        else data.scales["report"].find_censored(data.frame["report"].to_numpy()[data.usable])
    )
    has_censored_prior, end_notes = np.zeros(len(llr), bool), []
    if clip is None:
        clip, has_censored_prior = 0.0, find_censored_priors(data)[data.usable]
        is_included = ~has_censored_prior & np.isfinite(llr)
        end_notes = impute_end_reports(report_log_odds, is_included, data.scales["report"])
    log_odds_limit = np.log((1 - clip) / clip) if clip else np.inf
    magnitudes = np.maximum(np.abs(report_log_odds), np.abs(prior_log_odds))
    is_clipped = magnitudes > log_odds_limit + LOG_ODDS_TOLERANCE
    report_log_odds = report_log_odds.clip(-log_odds_limit, log_odds_limit)
    prior_log_odds = prior_log_odds.clip(-log_odds_limit, log_odds_limit)
    is_certain = np.isinf(report_log_odds) | np.isinf(prior_log_odds)
    usage, is_finite = data.usage.exclude_rows(
        {
            "with conclusive evidence (infinite llr)": np.isinf(llr),
            "with a prior at an end of the scale": has_censored_prior,
            "with a report or prior of exactly 0 or 1": is_certain,
        }
    )

    max_magnitude = max(
        np.abs(values).max(initial=0, where=is_finite)
        for values in (report_log_odds, llr, prior_log_odds)
    )
    if max_magnitude > MAX_LOG_ODDS:
        raise InputError(
            f"{data.table.name} has an llr or log-odds of size {max_magnitude:.3g}, over the limit "
            f"of {MAX_LOG_ODDS:g}. Write certainty as inf, and check that llr is a logarithm."
        )

    instruments = build_instruments(data, log_odds_limit)
    rows = RegressionRows(report_log_odds, llr, prior_log_odds, participant_indices, instruments)

    def fit_rows(row_indices: Array) -> Estimate:
        return fit_least_squares(rows.select_rows(row_indices), has_intercept=intercept)

    def instrument_rows(row_indices: Array) -> InstrumentedEstimate:
        return fit_instrumented(
            rows.select_rows(row_indices[~is_near_end[row_indices]]), has_intercept=intercept
        )

    def fit_estimate_pair(row_indices: Array) -> EstimatePair:
        estimate, is_row_clipped = fit_rows(row_indices), is_clipped[row_indices]
        if not is_row_clipped.any():
            return EstimatePair(estimate, estimate)
        return EstimatePair(estimate, fit_rows(row_indices[~is_row_clipped]))

    def summarize_group(row_indices: Array) -> dict[str, float]:
        estimates = fit_estimate_pair(row_indices)
        return estimates.all_rows.get_coefficients() | {
            "clipped": int(is_clipped[row_indices].sum()),
            "alpha_unclipped": estimates.unclipped.alpha,
            "beta_unclipped": estimates.unclipped.beta,
        }

    pooled = fit_estimate_pair(np.flatnonzero(is_finite))
    if np.isnan(pooled.all_rows.alpha):
        raise _create_unidentified_error(data, usage, has_intercept=intercept)

    is_censored = has_end_report | has_censored_prior | is_clipped | is_certain
    is_near_end = find_rows_near_ends(rows, is_censored & np.isfinite(llr), pooled.all_rows.alpha)
    instrumented = instrument_rows(np.flatnonzero(is_finite))
    groups = instrumented_groups = None
    if by:
        group_rows, labels = _group_rows(data, [by] if isinstance(by, str) else by, is_finite)
        groups = pd.DataFrame(list(map(summarize_group, group_rows)), index=labels)
        instrumented_groups = pd.DataFrame(
            [vars(instrument_rows(indices)) for indices in group_rows], index=labels
        )
    clipped_count = int((is_clipped & is_finite).sum())
    return Regression(
        **vars(pooled.all_rows),
        clip=clip,
        clipped=clipped_count,
        unclipped=pooled.unclipped,
        groups=groups,
        instrumented=instrumented,
        instrumented_groups=instrumented_groups,
        usage=usage,
        notes=(
            *data.notes,
            *end_notes,
            _describe_clipping(clip, clipped_count, pooled.all_rows.n),
            *_list_method_notes(pooled.all_rows, groups),
            *_list_instrument_notes(
                instrumented,
                instrumented_groups,
                int((is_near_end & is_finite).sum()),
            ),
        ),
    )


def _group_rows(
    data: Reports, column_names: Sequence[str], is_finite: Bools
) -> tuple[list[Array], pd.Index[Any]]:
    """Each group's indices into the usable rows of `data`, and the groups' labels."""
    keys = pd.DataFrame({column.name: column for column in map(data.get_column, column_names)})
    grouped = keys[data.usable][is_finite].groupby(list(keys.columns), dropna=False)
    group_sizes = grouped.size()
    row_indices = np.flatnonzero(is_finite)[np.argsort(grouped.ngroup().to_numpy(), stable=True)]
    return np.split(row_indices, np.cumsum(group_sizes.to_numpy())[:-1]), group_sizes.index


def _create_unidentified_error(
    data: Reports, usage: RowUsage, *, has_intercept: bool
) -> InputError:
    if not usage.used:
        return InputError(
            f"{data.table.name} has no row with a report, an llr and a prior. {usage} A block's "
            "first report needs a trial 0 row before it, or a `prior` column."
        )
    other_regressors = "the prior or the intercept" if has_intercept else "the prior"
    return InputError(
        f"{data.table.name} cannot identify α: its llr is always 0, or is collinear with "
        f"{other_regressors}. It needs trials with other evidence. {usage}"
    )


def _describe_clipping(clip: float, clipped_count: int, row_count: int) -> str:
    if not clip:
        return "Nothing was clipped."
    return (
        f"Clipped reports and priors to [{clip:g}, {1 - clip:g}], which touched {clipped_count:,} "
        f"of {row_count:,} rows ({clipped_count / row_count:.1%})."
    )


def _list_method_notes(pooled_estimate: Estimate, groups: pd.DataFrame | None) -> list[str]:
    """The notes that apply to `pooled_estimate` or to any of `groups`."""
    estimates = pd.DataFrame([pooled_estimate.get_coefficients()])
    if groups is not None:
        estimates = pd.concat([estimates, groups])
    has_alpha, is_clustered = estimates["alpha"].notna(), estimates["people"] > 1
    has_one_participant = estimates["people"] == 1
    mask_by_note = {
        "Standard errors are clustered by participant.": is_clustered,
        "A single participant's standard errors treat trials as independent.": has_one_participant,
        "Where the prior never varies, β is held at 1.": has_alpha & estimates["beta"].isna(),
        "A group without α has too few rows, or too little variety in its evidence.": ~has_alpha,
    }
    return [note for note, mask in mask_by_note.items() if mask.any()]


def _list_instrument_notes(
    estimate: InstrumentedEstimate, groups: pd.DataFrame | None, near_end_count: int
) -> list[str]:
    f_statistics = np.append(
        estimate.first_stage_f, [] if groups is None else groups["first_stage_f"]
    )
    if np.isnan(f_statistics).all():
        return [
            "The design has no instrument for the prior, which needs blocks of several trials in "
            "which the prior is the previous report. A prior that is a noisy report biases β "
            "towards 0; a stated prior does not."
        ]
    is_applicable_by_note = {
        "The instruments are the block's stated prior and its earlier evidence.": True,
        f"Where first_stage_f is below {MIN_FIRST_STAGE_F:g} the instruments are weak, and give "
        "no estimate.": (f_statistics < MIN_FIRST_STAGE_F).any(),
        "A group without first_stage_f has no instrument.": np.isnan(f_statistics).any(),
        f"They leave out {near_end_count:,} more rows, for which they predict a report near an "
        "end of the scale.": near_end_count > 0,
    }
    return [note for note, is_applicable in is_applicable_by_note.items() if is_applicable]


def _encode_json_values(values: Mapping[Any, Any]) -> dict[str, Any]:
    """`values` with None for NaN and strings for infinities, which JSON cannot represent."""
    return {str(name): _encode_json_value(value) for name, value in values.items()}


def _encode_json_value(value: Any) -> Any:
    if not isinstance(value, float) or np.isfinite(value):
        return value
    return None if np.isnan(value) else str(value)
