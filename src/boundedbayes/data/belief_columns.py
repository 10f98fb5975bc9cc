"""Read reports and priors from their probability columns, their log-odds columns, or both."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.data.probability_scales import (
    ProbabilityColumn,
    ProbabilityScale,
    format_ends_hint,
    get_specification,
    parse_specification,
    read_priors,
    read_responses,
    resolve_column,
)
from boundedbayes.data.response_scale import ResponseScale
from boundedbayes.data.scale_inference import (
    MIN_SAMPLE_SIZE,
    compute_precisions,
    count_values,
    infer_resolution,
    infer_step_count,
)
from boundedbayes.data.tables import Table

LOG_ODDS_COLUMNS = {"report": "report_log_odds", "prior": "prior_log_odds"}
_MAX_ROUNDING_UNIT = 0.01  # a coarser rounding of a probability is an edit
_MIN_TOLERANCE = 1e-6
_SUBSAMPLE_SIZE = 2_000


class BeliefColumn(NamedTuple):
    """A column of reports or priors. It `is_exact` if `log_odds` were read, and not computed."""

    column: ProbabilityColumn
    log_odds: Floats
    is_exact: bool


def compute_log_odds(probability: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probability / (1 - probability)), np.float64)


def read_report_column(table: Table, scale: ProbabilityScale) -> BeliefColumn:
    log_odds = _read_log_odds(table, "report", scale)
    if log_odds is None:
        table.require_columns("report")
        column = read_responses(table, "report", scale)
        return BeliefColumn(column, compute_log_odds(column.probabilities), False)
    exact = _create_exact_column(table, "report", log_odds)
    specification = get_specification(scale, "report")
    if not isinstance(specification, tuple) and not _is_discrete(exact.column.probabilities):
        return exact
    # The log-odds were computed from responses on a scale, and are no more precise than those.
    if "report" in table:
        column = read_responses(table, "report", scale)
    else:
        resolved = parse_specification(1 if specification is None else specification)
        values = resolved.zero_value + resolved.span * exact.column.probabilities.round(12)
        column = resolve_column(table, LOG_ODDS_COLUMNS["report"], values, resolved, specification)
    if column.scale.step is None and (column.scale.lowest, column.scale.highest) == (0, 1):
        return exact
    return BeliefColumn(column, compute_log_odds(column.probabilities), False)


def read_prior_column(table: Table, scale: ProbabilityScale, reports: BeliefColumn) -> BeliefColumn:
    log_odds = _read_log_odds(table, "prior", scale)
    if log_odds is None or ("prior" in table and reports.column.scale.step):
        column = read_priors(table, scale, reports.column)
        return BeliefColumn(column, compute_log_odds(column.probabilities), False)
    exact = _create_exact_column(table, "prior", log_odds)
    return exact._replace(column=exact.column._replace(note=""))


def compute_posteriors(frame: pd.DataFrame) -> Floats:
    """Each row's Bayesian posterior, from the last prior recorded in the sorted `frame`."""
    has_prior = frame["prior"].notna() if "prior" in frame else pd.Series(False, frame.index)
    runs = (has_prior | (frame["sequence"].diff() != 0)).cumsum()
    log_odds = frame["llr"].groupby(runs).cumsum() if "trial" in frame else frame["llr"]
    if "prior" in frame:
        log_odds = log_odds + frame["prior_log_odds"].groupby(runs).transform("first").fillna(0)
    return compute_probability(log_odds.to_numpy())


def reject_off_center_percentages(table: Table, frame: pd.DataFrame) -> None:
    """Raise if reports that were read as percentages fit a shorter scale, such as 1 to 51.

    On such a scale, the report that goes with a Bayesian posterior of 0.5 is below 50, and no
    report is much above twice that midpoint. `frame` is sorted, with the priors as recorded.
    """
    reports = 100 * frame["report"].to_numpy()
    maximum = np.nanmax(reports, initial=0)
    if maximum > 99 or table.find_percent_signs("report").any():
        return
    posteriors = compute_posteriors(frame) - 0.5
    is_complete = ~np.isnan(posteriors + reports)
    posteriors, reports = posteriors[is_complete], reports[is_complete]
    if len(reports) < MIN_SAMPLE_SIZE or np.ptp(posteriors) < 0.01:
        return
    (_, midpoint), covariance = np.polyfit(posteriors, reports, 1, cov=True)
    if midpoint + 4 * np.sqrt(covariance[1, 1]) < 49 and maximum < 2 * midpoint + 5:
        reason = (
            f"and none is higher, and reports center on {midpoint:.0f} rather than 50, so the "
            f"scale is ambiguous. {format_ends_hint(reports)}"
        )
        is_maximum = np.arange(len(table)) == frame["row"].to_numpy()[frame["report"].argmax()]
        table.reject_rows(is_maximum, "report", reason)


def compute_probability(log_odds: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-log_odds)))


def _create_exact_column(table: Table, name: str, log_odds: Floats) -> BeliefColumn:
    probabilities = compute_probability(log_odds)
    scale = ResponseScale()
    if np.isinf(log_odds).any():
        scale = replace(scale, end_margin=infer_resolution(probabilities) / 2)
    note = f"Read {table.find_header(LOG_ODDS_COLUMNS[name])} on a continuous scale of log-odds."
    return BeliefColumn(ProbabilityColumn(probabilities, scale, False, note), log_odds, True)


def _is_discrete(probabilities: Floats) -> bool:
    """Whether `probabilities` use most points of a scale, unlike a few noiseless beliefs."""
    probabilities = probabilities[:: len(probabilities) // _SUBSAMPLE_SIZE + 1]
    step_count, _ = infer_step_count(probabilities, ResponseScale(), has_ends=False)
    if step_count is None:
        return False
    values = count_values(probabilities).values
    return len(values) >= 3 and len(values) > 0.6 * float(np.ptp(values)) * step_count + 1


def _read_log_odds(table: Table, name: str, scale: ProbabilityScale) -> Floats | None:
    """The log-odds column of `name`, if it has one, checked against its probability column."""
    log_odds_name = LOG_ODDS_COLUMNS[name]
    # Log-odds columns correspond to the table's original column, not to a mapped replacement.
    is_replaced = name in table.header_mapping and log_odds_name not in table.header_mapping
    if log_odds_name not in table or is_replaced:
        return None
    log_odds = table.parse_numbers(log_odds_name)
    if name not in table:
        return log_odds
    values = table.parse_numbers(name, allow_percent=True)
    is_missing, expected = np.isnan(values), compute_probability(log_odds)
    rows = np.flatnonzero(~(abs(values - expected) <= _MIN_TOLERANCE) & ~is_missing)
    if len(rows):
        units = [ResponseScale(), ResponseScale(certainty_value=100)]
        for key in (name, "report"):
            if (specification := get_specification(scale, key)) is not None:
                units.append(parse_specification(specification))
        # The column's unit is the one under which the fewest rows disagree.
        is_different = min(
            (_find_disagreements(values, log_odds, unit) for unit in units), key=np.count_nonzero
        )
        probability = expected[is_different.argmax()]
        header = table.find_header(log_odds_name)
        comparison = "is empty" if np.isnan(probability) else f"means {probability:.4g}"
        reason = (
            f"but {header} {comparison}, so the columns disagree. Remove the column that is out "
            "of date, or correct the row."
        )
        table.reject_rows(is_different, name, reason)
    return np.where(is_missing, np.nan, log_odds)  # an emptied cell makes its log-odds missing too


def _find_disagreements(values: Floats, log_odds: Floats, unit: ResponseScale) -> Bools:
    """A mask of the rows that differ by more than the rounding of both cells' last digits."""
    expected = compute_probability(log_odds)
    finite_log_odds = np.where(np.isfinite(log_odds), log_odds, 0)
    tolerance = np.minimum(compute_precisions(values) / unit.span, _MAX_ROUNDING_UNIT) / 2
    log_odds_precisions = np.minimum(compute_precisions(finite_log_odds), _MAX_ROUNDING_UNIT)
    tolerance += expected * (1 - expected) * log_odds_precisions / 2 + _MIN_TOLERANCE
    is_close = abs(unit.compute_probabilities(values) - expected) <= tolerance
    return np.asarray(~is_close & ~np.isnan(values))
