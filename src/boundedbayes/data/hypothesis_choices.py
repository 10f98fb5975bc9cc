"""Trials that record what was observed, and choices among more than two named hypotheses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes.data.dataset import (
    COMMON_COLUMNS,
    Dataset,
    build_sorted_frame,
    reject_duplicate_rows,
    validate_mapped_names,
)
from boundedbayes.data.headers import PARTICIPANT
from boundedbayes.data.labels import encode_names, parse_names
from boundedbayes.data.observations import (
    OBSERVATION,
    RecordedObservations,
    list_observation_columns,
    parse_observations,
)
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.data.sources import Source
from boundedbayes.data.tables import Table, read_table


@dataclass(frozen=True, repr=False)
class ObservedTrials(Dataset):
    """Responses to recorded observations. The ``row`` of `frame` is an index into `observations`.

    A `usable` row has a response, and all its block's evidence so far is known.
    """

    observations: RecordedObservations

    def match_responses(self, rows: Array, names: Sequence[str]) -> Ints:
        """The index in `names` of each choice in the table's `rows`, or 0 where there is none.

        Raises `InputError` if a response is about a hypothesis that is not in `names`.
        """
        return np.zeros(len(rows), np.int32)


@dataclass(frozen=True, repr=False)
class HypothesisChoices(ObservedTrials):
    """Choices that name a hypothesis: `responses` by row of the table, and ``response``."""

    responses: pd.Categorical[str]

    def match_responses(self, rows: Array, names: Sequence[str]) -> Ints:
        return encode_names(self.table, "response", self.responses, rows, names)


def read_observation_table(
    source: Source,
    response_columns: Sequence[str],
    categories: Sequence[str],
    *,
    columns: Mapping[str, str] | None,
    where: RowFilter | None,
) -> Table:
    """A table with an ``observation`` column, or a column of counts for each of `categories`."""
    expected_names = [*COMMON_COLUMNS, *response_columns, OBSERVATION, *categories]
    validate_mapped_names(columns, expected_names)
    return read_table(source, columns=columns, expect=expected_names, where=where)


def parse_hypothesis_choices(
    table: Table,
    *,
    literal_names: Collection[str],
    categories: Sequence[str],
    require_responses: bool,
) -> HypothesisChoices:
    """`literal_names` are responses and observations that never mean "missing", as "none" would."""
    if not require_responses and "response" not in table:
        table = replace(table, frame=table.frame.assign(response=np.nan))
    require_observed_columns(table, ["response"], categories)
    responses = parse_names(table, "response", literal_names)
    trials = sort_observed_trials(table, "response", responses, literal_names, categories)
    return HypothesisChoices(
        trials.frame,
        trials.usable,
        trials.usage,
        table,
        trials.notes,
        trials.observations,
        responses,
    )


def require_observed_columns(
    table: Table, response_columns: Sequence[str], categories: Sequence[str]
) -> None:
    observation_columns = list_observation_columns(table, categories)
    table.require_columns(PARTICIPANT, "trial", *response_columns, *observation_columns)


def sort_observed_trials(
    table: Table,
    response_name: str,
    responses: Floats | pd.Categorical[str],
    literal_names: Collection[str],
    categories: Sequence[str],
    excluded_names: Sequence[str] = (),
) -> ObservedTrials:
    """`responses` become the column `response_name`. The frame omits `excluded_names`."""
    observations = parse_observations(table, categories, literal_names)
    frame, usage = build_sorted_frame(
        table,
        {response_name: responses},
        has_data=~pd.isna(responses) | ~observations.is_missing,
        excluded_names=[*list_observation_columns(table, categories), *excluded_names],
    )
    reject_duplicate_rows(table, frame)

    rows = frame["row"].to_numpy()
    is_baseline = (frame["trial"] == 0) & observations.has_no_draws[rows]
    is_break = (~is_baseline & observations.is_missing[rows]) | frame["gap"]
    is_unknown = is_break.groupby(frame["sequence"]).cummax()
    frame[IS_PREDICTABLE_COLUMN] = ~is_baseline & ~is_unknown
    usage, usable = usage.exclude_rows(
        {
            "before any evidence (trial 0)": is_baseline.to_numpy(),
            f"with no {response_name}": frame[response_name].isna().to_numpy(),
            "with some of the block's evidence unknown": is_unknown.to_numpy(),
        }
    )
    notes = (*table.notes, "Every block starts from the scenario's prior.")
    return ObservedTrials(frame, usable, usage, table, notes, observations)
