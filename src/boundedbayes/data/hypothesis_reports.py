"""Reports of each hypothesis's probability, in columns such as ``report_A`` and ``report_B``."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes.config.column_spec import list_report_columns
from boundedbayes.data.dataset import ReportDataset
from boundedbayes.data.hypothesis_choices import ObservedTrials, sort_observed_trials
from boundedbayes.data.labels import reject_equivalent_names
from boundedbayes.data.probability_scales import (
    ProbabilityScale,
    add_end_margin,
    get_specification,
    parse_specification,
    parse_values,
)
from boundedbayes.data.repeated_priors import PRIOR_TOLERANCE
from boundedbayes.data.repeated_reports import compute_resolution
from boundedbayes.data.response_scale import TOLERANCE, ResponseScale
from boundedbayes.data.scale_inference import (
    MIN_SAMPLE_SIZE,
    compute_precisions,
    find_pile_ups,
    find_strays,
    infer_step_count,
)
from boundedbayes.data.tables import Table

PREVIOUS_ROW_COLUMN = "_previous_row"  # the table's row of the block's last report so far, or -1
_MAX_SUM_ERROR = 0.1  # as a share of the total, unless rounding explains more
_MIN_DECIMAL_STEP = 1e-5  # values with more decimals count as exact


class ReportColumns(NamedTuple):
    """Probabilities as (rows of the table, hypotheses), which need not sum to 1, and their scale.

    A row without a report is NaN. In any other row, an empty cell is 0.
    """

    names: Sequence[str]
    probabilities: Floats
    scale: ResponseScale
    notes: Sequence[str]

    def compute_shares(self, rows: Array) -> Floats:
        """The probabilities of the table's `rows`, normalized to sum to 1."""
        selected = self.probabilities[rows]
        return np.asarray(selected / selected.sum(axis=1, keepdims=True))

    def find_indices(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names]


@dataclass(frozen=True, repr=False)
class HypothesisReports(ObservedTrials, ReportDataset):
    """Reported probabilities of each of more than two hypotheses.

    `frame` has ``report``, the normalized probability of the first of `reports.names`, and its
    ``row`` is an index into `reports`. `predicted_name` is the hypothesis whose report is
    predicted: by default, each block's first.
    """

    reports: ReportColumns
    has_nonuniform_prior: bool
    predicted_name: str | None = None

    def match_responses(self, rows: Array, names: Sequence[str]) -> Ints:
        reject_absent_hypotheses(self.table, self.reports, rows, names)
        return super().match_responses(rows, names)

    @cached_property
    def resolution(self) -> float:
        """The smallest difference between two probabilities that the scale can show."""
        return self.scales["report"].step or compute_resolution(self.reports.probabilities)


def parse_hypothesis_reports(
    table: Table,
    reports: ReportColumns,
    *,
    literal_names: Collection[str],
    categories: Sequence[str],
    has_nonuniform_prior: bool,
) -> HypothesisReports:
    """`reports` of `table`, with its observations. See `parse_hypothesis_choices`."""
    shares = reports.compute_shares(np.arange(len(table)))[:, 0]
    trials = sort_observed_trials(
        table, "report", shares, literal_names, categories, list_report_columns(reports.names)
    )
    frame = trials.frame
    reported_rows = frame["row"].where(frame["report"].notna()).groupby(frame["sequence"])
    previous_rows = reported_rows.shift().groupby(frame["sequence"]).ffill()
    frame[PREVIOUS_ROW_COLUMN] = previous_rows.fillna(-1).astype(np.int64)
    return HypothesisReports(
        frame,
        trials.usable,
        trials.usage,
        table,
        (*trials.notes, *reports.notes),
        trials.observations,
        reports,
        has_nonuniform_prior,
        scales={"report": reports.scale},
    )


def read_report_columns(
    table: Table, names: Sequence[str], scale: ProbabilityScale, ends: float | None = None
) -> ReportColumns:
    """The report of each of `names`, on the stated scale or the one that the rows' sums imply."""
    reject_equivalent_names(names, "hypotheses")
    columns, specification = list_report_columns(names), get_specification(scale, "report")
    table.require_columns(*columns)
    if specification is None:
        resolved = _infer_unit(table, columns)
    else:
        resolved = parse_specification(specification)
    values = np.column_stack([parse_values(table, column, resolved) for column in columns])
    if resolved.point_count:
        reason = f"which is not a point of the {resolved}. Correct it, or change --scale."
        for column, cells in zip(columns, values.T, strict=True):
            table.reject_rows(
                find_strays(cells, resolved, resolved.point_count - 1), column, reason
            )
    else:
        resolved = _infer_step(values[~np.isnan(values)], resolved, specification is not None)
    probabilities = resolved.compute_probabilities(values)
    if not isinstance(specification, tuple) and (low := find_pile_ups(probabilities.ravel())[0]):
        resolved = resolved.narrow_ends(low if low < 0.5 / len(names) else 0, 1)
    has_report = ~np.isnan(probabilities).all(axis=1, keepdims=True)
    probabilities = np.where(has_report, np.nan_to_num(probabilities), np.nan)
    resolved = add_end_margin(resolved, probabilities.ravel()).censor_margin(ends)
    source = "inferred" if specification is None else "stated"
    notes = [
        f"Read {', '.join(columns[:3])}{' …' * (len(names) > 3)} on the {resolved} ({source})."
    ]
    notes += _validate_sums(table, columns, probabilities, resolved)
    return ReportColumns(names, probabilities, resolved, notes if has_report.any() else [])


def reject_absent_hypotheses(
    table: Table, reports: ReportColumns, rows: Array, block_names: Sequence[str]
) -> None:
    """Raise if one of the table's `rows` gives probability to a hypothesis of other blocks."""
    for index, column in enumerate(list_report_columns(reports.names)):
        if reports.names[index] not in block_names:
            is_invalid = np.zeros(len(table), bool)
            is_invalid[rows] = reports.probabilities[rows, index] > reports.scale.lowest
            reason = "but the row's block does not have that hypothesis. Leave it empty."
            table.reject_rows(is_invalid, column, reason)


def has_report_columns(table: Table, names: Sequence[str]) -> bool:
    return any(column in table for column in list_report_columns(names))


def merge_first_reports(table: Table, reports: ReportColumns, shares: Floats) -> Table:
    """`table`, whose ``report`` is the first of two hypotheses' `shares` of `reports`.

    A ``report`` column that is already there is kept, and must agree with `shares`.
    """
    scale = reports.scale
    if "report" in table:
        recorded = table.parse_numbers("report", allow_percent=True)
        candidates = np.array([recorded, recorded / 100, scale.compute_probabilities(recorded)])
        tolerance = (scale.step or 0) + PRIOR_TOLERANCE
        is_different = min(abs(candidates - shares) > tolerance, key=np.count_nonzero)
        reason = (
            f"but the row's {' and '.join(list_report_columns(reports.names)[:2])} mean "
            f"{shares[is_different.argmax()]:.3g}, so the columns disagree. Remove the columns "
            "that are out of date, or correct the row."
        )
        table.reject_rows(is_different, "report", reason)
        return table
    if scale.step:
        shares = scale.lowest + scale.step * np.round((shares - scale.lowest) / scale.step)
    values = (scale.zero_value + scale.span * shares).clip(scale.minimum, scale.maximum)
    return replace(
        table, frame=table.frame.assign(report=values.round(9) if scale.step else values)
    )


def add_blank_columns(table: Table, names: Sequence[str]) -> Table:
    """`table`, with empty columns of reports if it has none, so that it can be predicted."""
    if has_report_columns(table, names):
        return table
    blanks = pd.DataFrame(np.nan, table.frame.index, list_report_columns(names))
    return replace(table, frame=pd.concat([table.frame, blanks], axis=1))


def _infer_unit(table: Table, columns: Sequence[str]) -> ResponseScale:
    """A scale of 0 to 1 or 0 to 100, whichever the median row sums to."""
    values = np.column_stack([table.parse_numbers(name, allow_percent=True) for name in columns])
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    if not len(rows):
        return ResponseScale()
    total = np.median(np.nansum(values[rows], axis=1))
    unit = 100 if total > 10 else 1
    if abs(total / unit - 1) > _MAX_SUM_ERROR:
        table.raise_row_error(
            int(rows[0]),
            f"{columns[0]} to {columns[-1]} typically sum to {total:g}, and not to 1 or 100, so "
            f"their scale is ambiguous. State both of its ends, as in --scale 0:{total:g}.",
        )
    return ResponseScale(certainty_value=unit)


def _infer_step(values: Floats, scale: ResponseScale, has_ends: bool) -> ResponseScale:
    """`scale`, with its points if `values` have any. Even three decimals coarsen a small report."""
    step_count, is_ambiguous = infer_step_count(values, scale, has_ends=has_ends)
    if step_count and not is_ambiguous:
        return replace(scale, step=(scale.highest - scale.lowest) / step_count)
    precisions = compute_precisions(values)
    if len(values) < MIN_SAMPLE_SIZE or (step := precisions.min() / scale.span) < _MIN_DECIMAL_STEP:
        return scale
    return replace(scale, step=float(step)) if step <= 0.01 + TOLERANCE else scale


def _validate_sums(
    table: Table, columns: Sequence[str], probabilities: Floats, scale: ResponseScale
) -> list[str]:
    """Raise if a row is far from summing to 1. Returns a note if some rows are normalized."""
    sums = probabilities.sum(axis=1)
    rounding_error = len(columns) * scale.censoring_limits[0]
    errors = abs(sums - 1)
    is_far = (errors > max(_MAX_SUM_ERROR, rounding_error) + TOLERANCE) | (sums == 0)
    if is_far.any():
        row, other_count = int(is_far.argmax()), int(is_far.sum()) - 1
        offset = len(columns) * scale.zero_value
        table.raise_row_error(
            row,
            f"{columns[0]} to {columns[-1]} sum to {offset + sums[row] * scale.span:g}, but must "
            f"sum to about {offset + scale.span:g}. Correct them, or leave them all empty."
            + (f" ({other_count:,} more like it.)" if other_count else ""),
        )
    row_count = int((errors > 1e-6).sum())
    return [f"Normalised {row_count:,} rows that do not quite sum to the total."] * (row_count > 0)
