"""Belief reports and choices between two hypotheses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.data.belief_columns import (
    LOG_ODDS_COLUMNS,
    read_prior_column,
    read_report_column,
    reject_off_center_percentages,
)
from boundedbayes.data.dataset import (
    COMMON_COLUMNS,
    Dataset,
    ReportDataset,
    RowUsage,
    build_sorted_frame,
    reject_duplicate_rows,
    validate_mapped_names,
)
from boundedbayes.data.headers import PARTICIPANT
from boundedbayes.data.mixed_scales import reject_mixed_scales
from boundedbayes.data.probability_scales import ProbabilityScale, get_specification, read_priors
from boundedbayes.data.repeated_priors import resolve_choice_priors, resolve_report_priors
from boundedbayes.data.response_coding import infer_first_option
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.data.sources import Source
from boundedbayes.data.tables import BOOLEAN_VALUES, MISSING_MARKERS, Table, read_table
lazy from boundedbayes.data.repeated_reports import RepeatInputs, compute_repeat_inputs

BELIEF_COLUMNS = (*LOG_ODDS_COLUMNS, *LOG_ODDS_COLUMNS.values())
COLUMN_NAMES = (*COMMON_COLUMNS, "llr", "response", *BELIEF_COLUMNS)
_REPORT_COLUMNS = ("report", LOG_ODDS_COLUMNS["report"])
LLR_TOLERANCE = 0.0051  # an llr may be saved with two decimals

type LlrFunction = Callable[[Table], Floats | None]


@dataclass(frozen=True, repr=False)
class Reports(ReportDataset):
    """Reported probabilities of the first of two hypotheses.

    `frame` has ``llr``, ``report`` and ``prior`` (0–1), ``report_log_odds`` and
    ``prior_log_odds`` (±inf at the ends of the scale), each NaN where unknown. A row without a
    report keeps its ``llr``, and a report made before any evidence has an ``llr`` of 0. A `usable`
    row has a report, an ``llr`` and a prior.

    Attributes
    ----------
    has_exact_log_odds : bool
        Whether the log-odds came from the table, so that no report was rounded to 0 or 1.
    has_prior_column : bool
        Whether the table has a column of priors. If not, each is the previous trial's report.
    """

    has_exact_log_odds: bool
    has_prior_column: bool

    @cached_property
    def repeat_inputs(self) -> RepeatInputs:
        """Which reports are unchanged. It requires `preprocess_reports`, and is computed once."""
        return compute_repeat_inputs(self)


@dataclass(frozen=True, repr=False)
class Choices(Dataset):
    """Choices between two hypotheses.

    `frame` has ``llr``, ``response`` (1 for the first hypothesis, which a positive ``llr`` favours,
    0 for the second, NaN if missing) and, if the table has one, ``prior``. A `usable` row has a
    response, and all the evidence of its block so far is known. `scales` has the `ResponseScale`
    of ``prior``, if the table has that column.
    """


class SortedTrials(NamedTuple):
    """A sorted frame, its usage, and a mask of its rows that precede any evidence."""

    frame: pd.DataFrame
    usage: RowUsage
    is_baseline: Bools


def read_reports(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
    keep_others: bool = True,
) -> Reports:
    """Read belief reports.

    Parameters
    ----------
    source
        Anything that `read_table` takes, with ``participant``, ``report``, ``llr``, and either
        ``prior`` or ``trial`` (and ``block`` and ``wave``, if there are several).
    columns
        The header for each name, such as ``{"report": "ProbEstimate"}``.
    scale
        The response scale: ``(1, 7)``, ``(0, 100, 11)`` with its number of points, or one for each
        column, as in ``{"report": (1, 7), "prior": 1}``. By default it is inferred.
    where
        The rows to read, such as ``{"task": "urn"}``. See `read_table`.
    keep_others
        Whether to read the table's other columns too.
    """
    table = _read_bookbag_table(source, columns, where)
    _require_trial_columns(table, _REPORT_COLUMNS)
    return _parse_reports(table, scale, keep_others=keep_others)


def read_choices(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
    bags: Sequence[str] = (),
    first: str | int | None = None,
) -> Choices:
    """Read choices between two bags.

    Parameters
    ----------
    source, columns, scale, where
        As for `read_reports`, with ``response`` instead of ``report``.
    bags
        The two bags' names, which the responses may use.
    first
        The response that means the bag that a positive ``llr`` favours. For responses other than
        `bags`, such as 0 and 1, the default is the one that correlates positively with ``llr``.
    """
    table = _read_bookbag_table(source, columns, where)
    _require_trial_columns(table, ("response",))
    return _parse_choices(table, scale, bags, first)


def read_bookbag(
    source: Source | Table,
    *,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
    bags: Sequence[str] = (),
    first: str | int | None = None,
    placeholder_column: str | None = None,
    compute_llr: LlrFunction | None = None,
) -> Reports | Choices:
    """Read reports if the table has them, and otherwise choices, as `read_choices` describes.

    To use the choices of a table that has both, map them: ``columns={"response": "response"}``.
    A table that has neither gets an empty column named `placeholder_column`, unless that is None.
    `compute_llr` returns each row's llr from the table's other columns, or None if it lacks them.
    Its result replaces a missing ``llr`` column, and must agree with one that is present.
    """
    table = source if isinstance(source, Table) else _read_bookbag_table(source, columns, where)
    if compute_llr and (computed_llr := compute_llr(table)) is not None:
        table = _merge_computed_llr(table, computed_llr)
    has_reports = any(name in table for name in _REPORT_COLUMNS)
    if placeholder_column and not has_reports and "response" not in table:
        table = replace(table, frame=table.frame.assign(**{placeholder_column: np.nan}))
    _require_trial_columns(table, (*_REPORT_COLUMNS, "response"))
    requests_choices = "response" in table.header_mapping and "report" not in table.header_mapping
    if requests_choices or ("response" in table and not has_reports):
        return _parse_choices(table, scale, bags, first)
    return _parse_reports(table, scale)


def _merge_computed_llr(table: Table, computed_llr: Floats) -> Table:
    """`table` with `computed_llr` as its ``llr``, except in rows where that is NaN."""
    if "llr" in table:
        recorded_llr = table.parse_numbers("llr")
        is_different = ~np.isclose(recorded_llr, computed_llr, rtol=0, atol=LLR_TOLERANCE)
        is_different &= ~np.isnan(recorded_llr) & ~np.isnan(computed_llr)
        reason = (
            f"but the row's observation has an llr of {computed_llr[is_different.argmax()]:.4g} "
            "under the scenario. Correct the table or the scenario, or remove one of the columns."
        )
        table.reject_rows(is_different, "llr", reason)
        computed_llr = np.where(np.isnan(computed_llr), recorded_llr, computed_llr)
    header = table.find_header("llr") or "llr"
    return replace(table, frame=table.frame.assign(**{header: computed_llr}))


def _read_bookbag_table(
    source: Source, columns: Mapping[str, str] | None, where: RowFilter | None
) -> Table:
    validate_mapped_names(columns, COLUMN_NAMES)
    return read_table(source, columns=columns, expect=COLUMN_NAMES, where=where)


def _require_trial_columns(table: Table, response_names: tuple[str, ...]) -> None:
    """A row needs a response, evidence, and either a position in its block or a prior."""
    table.require_columns(
        PARTICIPANT, "llr", response_names, ("trial", "prior", LOG_ODDS_COLUMNS["prior"])
    )


def _parse_reports(table: Table, scale: ProbabilityScale, *, keep_others: bool = True) -> Reports:
    has_prior_column = "prior" in table or LOG_ODDS_COLUMNS["prior"] in table
    beliefs = {"report": (reports := read_report_column(table, scale))}
    if has_prior_column:
        beliefs["prior"] = read_prior_column(table, scale, reports)
    parsed_columns = {"llr": table.parse_numbers("llr")}
    for name, belief in beliefs.items():
        parsed_columns[name] = belief.column.probabilities
        parsed_columns[LOG_ODDS_COLUMNS[name]] = belief.log_odds
    notes = [belief.column.note for belief in beliefs.values() if belief.column.note]

    frame, usage, is_baseline = _sort_trials(
        table, parsed_columns, "report", keep_others=keep_others
    )
    notes += resolve_report_priors(table, frame)
    if reports.column.scale.span == 100 and not reports.column.is_stated:
        reject_off_center_percentages(table, frame)
    specification = get_specification(scale, "report")
    has_stated_points = isinstance(specification, tuple) and len(specification) == 3
    if not reports.is_exact and not has_stated_points:
        reject_mixed_scales(table, frame, reports.column.scale)
    continues_sequence = np.diff(frame["sequence"].to_numpy(), prepend=-1) == 0
    follows_evidence = continues_sequence & ~np.roll(is_baseline, 1)
    # A table may specify only the initial prior of each block.
    if not has_prior_column or (
        "trial" in frame and _find_missing(frame, "prior")[follows_evidence].all()
    ):
        has_previous_trial = continues_sequence & ~frame["gap"].to_numpy()
        for prior_name, report_name in (
            ("prior", "report"),
            (LOG_ODDS_COLUMNS["prior"], LOG_ODDS_COLUMNS["report"]),
        ):
            priors = frame[report_name].shift().where(has_previous_trial)
            frame[prior_name] = frame[prior_name].fillna(priors) if has_prior_column else priors
    no_prior_reason = "with no prior" if has_prior_column else "with no report on the trial before"
    usage, is_usable = usage.exclude_rows(
        {
            "before any evidence (trial 0)": is_baseline,
            "with no report": _find_missing(frame, "report"),
            "with no llr": _find_missing(frame, "llr"),
            no_prior_reason: _find_missing(frame, "prior"),
        }
    )
    scales = {name: belief.column.scale for name, belief in beliefs.items()}
    return Reports(
        frame,
        is_usable,
        usage,
        table,
        (*table.notes, *notes),
        reports.is_exact,
        has_prior_column,
        scales=scales,
    )


def _parse_choices(
    table: Table, scale: ProbabilityScale, bags: Sequence[str], first: str | int | None
) -> Choices:
    options, option_indices = _encode_responses(table)
    parsed_columns = {"llr": table.parse_numbers("llr"), "response": option_indices}
    notes: list[str] = []
    scales = {}
    if "prior" in table:
        priors = read_priors(table, scale, None)
        parsed_columns["prior"], scales["prior"] = priors.probabilities, priors.scale
        notes += [priors.note] if priors.note else []
    frame, usage, is_baseline = _sort_trials(table, parsed_columns, "response")
    notes += resolve_choice_priors(table, frame)

    evidence, has_unknown_evidence = frame["llr"], frame["llr"].isna()
    if "trial" in frame:
        sequences = frame["sequence"]
        evidence = evidence.groupby(sequences).cumsum()
        has_unknown_evidence = (has_unknown_evidence | frame["gap"]).groupby(sequences).cummax()

    bag_names = [_normalize_response(bag) for bag in bags]
    if first is not None:
        first_option = _normalize_response(first)
        if len(options) == 2 and first_option not in options:
            raise InputError(
                f"No response in {table.name} is {first!r}. {suggest_name(first, options)}"
            )
    elif not options:
        first_option = ""
    elif bag_names and set(options) <= set(bag_names) and not set(options) <= {"0", "1"}:
        first_option = bag_names[0]
    else:
        first_option = infer_first_option(table.name, options, frame, evidence)
        notes.append(f"Read a response of {first_option!r} as the bag that a positive llr favours.")
    first_index = options.index(first_option) if first_option in options else -1
    responses = frame["response"]
    frame["response"] = responses.eq(first_index).astype(float).where(responses.notna())
    usage, is_usable = usage.exclude_rows(
        {
            "before any evidence (trial 0)": is_baseline,
            "with no response": responses.isna().to_numpy(),
            "with some of the block's evidence unknown": has_unknown_evidence.to_numpy(),
        }
    )
    return Choices(frame, is_usable, usage, table, (*table.notes, *notes), scales=scales)


def _sort_trials(
    table: Table,
    parsed_columns: Mapping[str, Floats],
    response_name: str,
    *,
    keep_others: bool = True,
) -> SortedTrials:
    has_data = ~np.isnan(parsed_columns[response_name]) | ~np.isnan(parsed_columns["llr"])
    frame, usage = build_sorted_frame(
        table,
        parsed_columns,
        has_data=has_data,
        excluded_names=BELIEF_COLUMNS,
        keep_others=keep_others,
    )
    reject_duplicate_rows(table, frame)
    is_baseline = np.zeros(len(frame), bool)
    if "trial" in frame:
        llr = frame["llr"].to_numpy()
        is_baseline = (frame["trial"].to_numpy() == 0) & ((llr == 0) | np.isnan(llr))
        if is_baseline.any():
            frame["llr"] = np.where(is_baseline, 0.0, llr)
    return SortedTrials(frame, usage, is_baseline)


def _find_missing(frame: pd.DataFrame, name: str) -> Bools:
    return np.isnan(frame[name].to_numpy())


def _normalize_response(response: object) -> str:
    """`response` in lower case, with Boolean spellings replaced by "0" and "1"."""
    token = str(response).lower()
    return f"{BOOLEAN_VALUES[token]:g}" if token in BOOLEAN_VALUES else token


def _encode_responses(table: Table) -> tuple[list[str], Floats]:
    """The at most two distinct responses, and each row's index into them (NaN if missing)."""
    labels = table.parse_labels("response")
    tokens = [_normalize_response(label) for label in labels.categories]
    counts = pd.Series(labels.value_counts().to_numpy(), tokens).groupby(level=0).sum()
    options = sorted(counts.drop(list(MISSING_MARKERS), errors="ignore").nlargest(2).index)
    # An empty cell has the code -1, which selects the element appended to each array.
    is_invalid = np.array([token not in (*options, *MISSING_MARKERS) for token in tokens] + [False])
    reason = (
        f"but most are {' or '.join(options)}, and a choice has two options. Correct it, or leave "
        "it empty. If the column contains probabilities, map it with "
        f"--column report={table.find_header('response')}."
    )
    table.reject_rows(is_invalid[labels.codes], "response", reason)
    option_indices = [options.index(token) if token in options else np.nan for token in tokens]
    return options, np.array([*option_indices, np.nan])[labels.codes]
