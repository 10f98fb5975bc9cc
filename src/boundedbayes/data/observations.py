"""What was observed on each trial: an ``observation`` column, or counts for each category."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.data.labels import parse_names, reject_equivalent_names
from boundedbayes.data.plausibility import reject_implausible_evidence
from boundedbayes.data.tables import Table

OBSERVATION = "observation"
_MAX_COUNT = 1e9


@dataclass(frozen=True)
class RecordedObservations:
    """The observations of each row of `table`: as `labels`, or else as `counts` by category."""

    table: Table
    labels: pd.Categorical[str]
    counts: Mapping[str, Floats]

    @property
    def is_missing(self) -> Bools:
        if self.counts:
            return np.asarray(np.isnan(np.stack([*self.counts.values()])).any(axis=0))
        return np.asarray(self.labels.codes < 0)

    @property
    def has_no_draws(self) -> Bools:
        """The mask of rows that are missing, or whose counts are all 0."""
        if self.counts:
            return np.asarray(self.is_missing | ~np.any(list(self.counts.values()), axis=0))
        return self.is_missing

    @contextmanager
    def attribute_errors_to_row(self, row: int) -> Iterator[None]:
        """Add the file and line of the table's `row` to an `InputError`."""
        try:
            yield
        except InputError as error:
            self.table.raise_row_error(row, str(error))


def list_observation_columns(table: Table, categories: Sequence[str]) -> list[str]:
    """The columns that hold the observations: the `categories`, if `table` has any of them."""
    if OBSERVATION not in table and any(category in table for category in categories):
        return list(categories)
    return [OBSERVATION]


def parse_observations(
    table: Table, categories: Sequence[str], literal_names: Collection[str]
) -> RecordedObservations:
    """`literal_names` are observations that never mean "missing", as "none" would."""
    if OBSERVATION in table:
        return RecordedObservations(table, parse_names(table, OBSERVATION, literal_names), {})
    reject_equivalent_names(categories, "colours")
    counts = {}
    for category in categories:
        table.parse_numbers(category, minimum=0, maximum=_MAX_COUNT)
        counts[category] = table.parse_integers(category)
        reject_implausible_evidence(table, category, counts[category])
    return RecordedObservations(table, pd.Categorical(list[str]()), counts)
