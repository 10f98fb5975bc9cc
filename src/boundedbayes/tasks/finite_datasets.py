"""Match the data of tasks with a finite list of hypotheses to their runs and blocks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError
from boundedbayes.config.column_spec import list_report_columns
from boundedbayes.data import Source
from boundedbayes.data.hypothesis_choices import (
    ObservedTrials,
    parse_hypothesis_choices,
    read_observation_table,
    require_observed_columns,
)
from boundedbayes.data.hypothesis_reports import (
    add_blank_columns,
    has_report_columns,
    parse_hypothesis_reports,
    read_report_columns,
)
from boundedbayes.data.labels import encode_design_column
from boundedbayes.data.tables import Table
from boundedbayes.tasks.base import Block
from boundedbayes.tasks.recorded_sequences import DataRequest, RunRecord


class _JoinedRun(NamedTuple):
    trials: pd.DataFrame


def read_observed_trials(
    source: Source,
    request: DataRequest,
    *,
    hypotheses: Sequence[str],
    literal_names: Sequence[str],
    categories: Sequence[str],
    has_nonuniform_prior: Callable[[], bool],
) -> ObservedTrials:
    """Reports about more than two hypotheses if the table has them, and otherwise its choices."""
    options, report_columns = request.options, list_report_columns(hypotheses)
    table = read_observation_table(
        source,
        ["response", *report_columns],
        categories,
        columns=options.get("columns"),
        where=options.get("where"),
    )
    table = apply_choice_preference(table, request)
    if request.require_responses:
        is_reported = has_report_columns(table, hypotheses) and not prefers_choices(table)
    else:
        is_reported = options.get("blank") == "report"
    supported = {"columns", "where", "scale", *(("ends", "blank") if is_reported else ())}
    if unsupported := options.keys() - supported:
        raise InputError(
            f"`{min(unsupported)}` does not apply to {'reports' if is_reported else 'choices'} "
            "in a task with more than two hypotheses. Omit it."
        )
    if not is_reported:
        if request.require_responses and "report" in table and "response" not in table:
            require_observed_columns(table, report_columns, categories)
        return parse_hypothesis_choices(
            table,
            literal_names=literal_names,
            categories=categories,
            require_responses=request.require_responses,
        )
    completed = add_blank_columns(table, hypotheses)
    require_observed_columns(completed, report_columns, categories)
    return parse_hypothesis_reports(
        table,
        read_report_columns(completed, hypotheses, options.get("scale"), options.get("ends")),
        literal_names=literal_names,
        categories=categories,
        has_nonuniform_prior=has_nonuniform_prior(),
    )


def apply_choice_preference(table: Table, request: DataRequest) -> Table:
    """`table` with its ``response`` column mapped, if it has one and `request` prefers choices."""
    if not request.prefers_choices or (header := table.find_header("response")) is None:
        return table
    return replace(table, header_mapping={**table.header_mapping, "response": header})


def prefers_choices(table: Table) -> bool:
    """Whether the user mapped ``response``, and no column of reports."""
    names = table.header_mapping
    return "response" in names and not any(name.startswith("report") for name in names)


def join_stimuli(run: RunRecord, report_columns: Sequence[str]) -> Source:
    """A run's design, responses and stimuli, in one table."""
    if not any(name in run.trials for name in ("response", *report_columns)):
        raise InputError("The run did not keep `response`. Add it to `record` and run it again.")
    responses = run.trials.filter(["response", "confidence", *report_columns])
    table = run.tabulate_design().join(responses)
    stimuli = run.stimuli.drop(columns=["agent", "block", "trial"])
    for name in table.columns.intersection(stimuli.columns):
        raise InputError(f"{name!r} names both a colour and a column of the run. Rename one.")
    table = table.join(stimuli)
    table.attrs = run.trials.attrs
    return _JoinedRun(table)


def match_blocks(
    table: Table, rows: Array, blocks: Sequence[Block], *, has_fixed_order: bool
) -> Array:
    """The index in `blocks` of each of the table's `rows`, by ``block_type`` or by position."""
    names = [block.name or "" for block in blocks]
    if "block_type" in table and all(names) and len(set(names)) == len(names):
        return encode_design_column(table, "block_type", rows, names)
    if has_fixed_order and "block" in table:
        numbers = table.infer_values("block").iloc[rows]
        if numbers.dtype.kind in "iuf" and (numbers >= 1).all():
            order = np.repeat(np.arange(len(blocks)), [block.repeat for block in blocks])
            return np.asarray(order[(numbers.to_numpy(np.int64) - 1) % len(order)])
    raise InputError(
        f"The scenario's blocks have different hypotheses or priors, and {table.name} does not say "
        "which block each row is from. Give each block its own `name`, and add a `block_type` "
        "column; or, without counterbalancing, number the blocks from 1."
    )
