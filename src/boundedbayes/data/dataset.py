"""The base class of datasets: key columns, row order, and the count of excluded rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.data.headers import PARTICIPANT, normalize_header
from boundedbayes.data.plausibility import parse_ages, reconcile_ages, reject_implausible_evidence
from boundedbayes.data.response_scale import ResponseScale
from boundedbayes.data.tables import Table

SEQUENCE_KEYS = (PARTICIPANT, "wave", "block")
TRIAL_KEYS = (*SEQUENCE_KEYS, "trial")
COMMON_COLUMNS = (*TRIAL_KEYS, "age")
DERIVED_COLUMNS = ("row", "person", "sequence", "gap")
_MAX_UNCONSOLIDATED_COLUMNS = 50  # pandas warns on an insertion into over 100 blocks


@dataclass(frozen=True)
class RowUsage:
    """A table's row count, and the number of rows that an analysis excludes for each reason."""

    rows: int
    unused: Mapping[str, int]

    @classmethod
    def from_frame(cls, table: Table, frame: pd.DataFrame) -> Self:
        """The usage that excludes only the rows of the source that a `Dataset.frame` lacks."""
        unused_counts = {
            "filtered out by `where`": table.filtered_row_count,
            "outside any trial": len(table) - len(frame),
        }
        return cls(
            len(table) + table.filtered_row_count,
            {reason: count for reason, count in unused_counts.items() if count},
        )

    @property
    def used(self) -> int:
        return self.rows - sum(self.unused.values())

    def exclude_rows(self, exclusion_masks: Mapping[str, Bools]) -> tuple[Self, Bools]:
        """Exclude more rows, each under the first reason whose mask selects it.

        Returns the updated usage and a mask of the remaining rows.
        """
        unused_counts = dict(self.unused)
        is_remaining = np.ones(len(next(iter(exclusion_masks.values()))), bool)
        for reason, is_excluded in exclusion_masks.items():
            if row_count := int((is_excluded & is_remaining).sum()):
                unused_counts[reason] = unused_counts.get(reason, 0) + row_count
                is_remaining &= ~is_excluded
        return type(self)(self.rows, unused_counts), is_remaining

    def __str__(self) -> str:
        if not self.unused:
            return f"Used all {self.rows:,} rows."
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in self.unused.items())
        return f"Used {self.used:,} of {self.rows:,} rows. Not used: {reasons}."


@dataclass(frozen=True, repr=False)
class Dataset:
    """Validated rows, sorted by participant, wave, block and trial.

    Attributes
    ----------
    frame : DataFrame
        Every row whose key columns are complete, with or without a response. In addition to the
        subclass's columns and the table's other columns, in lower case, it has:

        - ``participant``, ``wave``, ``block``, ``trial`` and ``age``, where the table has them;
        - ``person``: the participant's zero-based index;
        - ``sequence``: a zero-based index shared by the rows of one participant, wave and block,
          and of one condition if each condition restarts the block and trial numbers;
        - ``gap``: whether trials of its sequence are missing immediately before it;
        - ``row``: its index in `table`.
    usable : ndarray of bool
        The rows of `frame` that are complete observations.
    usage : RowUsage
        The number of usable rows, and the reasons for excluding the others.
    table : Table
        The table as it was read.
    notes : tuple of str
        How the table was interpreted.
    scales : mapping
        The `ResponseScale` of each column of probabilities or ratings that was read.
    """

    frame: pd.DataFrame
    usable: Bools
    usage: RowUsage
    table: Table
    notes: tuple[str, ...]
    scales: Mapping[str, ResponseScale] = field(default_factory=dict, kw_only=True)

    @property
    def participant_count(self) -> int:
        """The number of participants."""
        return int(self.frame["person"].iloc[-1]) + 1

    @property
    def sequence_offsets(self) -> Array:
        """Row offsets into `frame`: sequence ``s`` spans offsets ``s`` to ``s + 1``."""
        sequence_indices = self.frame["sequence"].to_numpy()
        return np.searchsorted(sequence_indices, np.arange(sequence_indices[-1] + 2))

    def get_column(self, name: str) -> pd.Series[Any]:
        """A column of `frame`, by its name or its header in any case."""
        column_by_key = {
            normalize_header(header): column for column, header in self.table.header_mapping.items()
        }
        column_by_key[normalize_header(self.table.find_header(PARTICIPANT))] = PARTICIPANT
        column_by_key |= {normalize_header(column): column for column in self.frame.columns}
        if column_by_key.get(normalize_header(name)) not in self.frame:
            valid_names = [column for column in self.frame.columns if column not in DERIVED_COLUMNS]
            raise InputError(
                f"{self.table.name} has no column {name!r}. {suggest_name(name, valid_names)}"
            )
        return self.frame[column_by_key[normalize_header(name)]]

    def __repr__(self) -> str:
        return " ".join(
            (f"{type(self).__name__} from {self.table.name}.", str(self.usage), *self.notes)
        )


@dataclass(frozen=True, repr=False)
class ReportDataset(Dataset):
    """A dataset whose responses are probability reports, about any number of hypotheses."""


def build_sorted_frame(
    table: Table,
    parsed_columns: Mapping[str, Any],
    *,
    has_data: Bools,
    excluded_names: Collection[str] = (),
    keep_others: bool = True,
) -> tuple[pd.DataFrame, RowUsage]:
    """Sort `parsed_columns` and the table's other columns into a `Dataset.frame`.

    A row with an empty key, such as a footnote, is excluded, or is an error if it `has_data`.
    The other columns omit `excluded_names`, and are read only if `keep_others` is true.
    """
    keys = {name: _parse_key_column(table, name) for name in TRIAL_KEYS if name in table}
    table.require_columns(*keys)
    has_all_keys = np.ones(len(table), bool)
    for name, key in keys.items():
        is_empty = np.asarray(pd.isna(key))
        table.reject_rows(
            is_empty & has_data, name, "but the row has data. Fill it in on every row."
        )
        has_all_keys &= ~is_empty
    if not has_all_keys.any():
        raise InputError(f"{table.name} has no row with a {', '.join(keys)}.")
    if "llr" in parsed_columns:
        reject_implausible_evidence(table, "llr", parsed_columns["llr"])

    sort_keys = {name: _get_sort_key(key) for name, key in keys.items()}
    row_order = np.lexsort(list(sort_keys.values())[::-1])
    if not has_all_keys.all():
        row_order = row_order[has_all_keys[row_order]]
    if restart := _find_restarting_column(table, parsed_columns, sort_keys, row_order):
        name, codes = restart
        reason = "but block and trial numbers restart in each condition. Fill it in on every row."
        table.reject_rows((codes < 0) & has_data, name, reason)
        outer_keys = {key: sort_keys[key] for key in (PARTICIPANT, "wave") if key in sort_keys}
        sort_keys = outer_keys | {"condition": codes} | sort_keys
        row_order = row_order[np.lexsort([key[row_order] for key in sort_keys.values()][::-1])]
    sorted_keys = {name: key.take(row_order) for name, key in sort_keys.items() if name != "trial"}

    def find_group_starts(*key_names: str) -> Bools:
        is_start = np.zeros(len(row_order), bool)
        is_start[0] = True
        for name in sorted_keys.keys() & key_names:
            is_start[1:] |= sorted_keys[name][1:] != sorted_keys[name][:-1]
        return is_start

    source_columns = dict(keys)
    if "age" in table:
        source_columns["age"] = parse_ages(table)
    source_columns |= parsed_columns
    if keep_others:
        reserved_names = [*COMMON_COLUMNS, *DERIVED_COLUMNS, *parsed_columns, *excluded_names]
        source_columns |= table.parse_other_columns(reserved_names)
    # Adding a column to a DataFrame costs more than sorting a small study, so it is built last.
    columns: dict[str, Any] = {
        name: (values.values if isinstance(values, pd.Series) else values).take(row_order)
        for name, values in source_columns.items()
    }
    is_participant_start = find_group_starts(PARTICIPANT)
    is_sequence_start = find_group_starts(*sorted_keys)
    columns["person"] = np.cumsum(is_participant_start) - 1
    columns["sequence"] = np.cumsum(is_sequence_start) - 1
    columns["gap"] = np.zeros(len(row_order), bool)
    if "trial" in columns:
        trials = columns["trial"] = columns["trial"].astype(np.int64)
        columns["gap"] = _find_gaps(trials, is_sequence_start, columns["person"])
    frame = pd.DataFrame(
        columns | {"row": row_order}, copy=len(columns) > _MAX_UNCONSOLIDATED_COLUMNS
    )
    if "age" in table and PARTICIPANT in frame:
        frame["age"] = reconcile_ages(table, frame, find_group_starts(PARTICIPANT, "wave"))
    return frame, RowUsage.from_frame(table, frame)


def reject_duplicate_rows(table: Table, frame: pd.DataFrame, *extra_keys: str) -> None:
    """Raise if two rows of the sorted `frame` have the same trial and the same `extra_keys`."""
    if "trial" not in frame:
        return
    is_duplicate = np.logical_and.reduce(
        [np.diff(frame[name], prepend=-1) == 0 for name in ("sequence", "trial", *extra_keys)]
    )
    if is_duplicate.any():
        index = int(is_duplicate.argmax())
        original_row, duplicate_row = frame["row"].iloc[[index - 1, index]]
        table.raise_row_error(
            duplicate_row,
            f"{describe_trial(frame, index, *extra_keys)} is a duplicate of "
            f"{table.format_location(original_row)}. Remove one, or distinguish them with a "
            "`block`, `wave` or `condition` column (--column wave=HEADER).",
        )


def describe_trial(frame: pd.DataFrame, row_index: int, *extra_keys: str) -> str:
    """The keys of a row, such as "participant 006, block 2, trial 3"."""
    return ", ".join(
        f"{name} {str(frame[name].iloc[row_index]).removesuffix('.0')}"
        for name in (*TRIAL_KEYS, *extra_keys)
        if name in frame
    )


def validate_mapped_names(columns: Mapping[str, str] | None, valid_names: Collection[str]) -> None:
    """Raise if a key of `columns` misspells one of `valid_names`. Other keys name covariates."""
    for name in columns or ():
        is_valid = normalize_header(name) in map(normalize_header, valid_names)
        if not is_valid and get_close_matches(name.lower(), valid_names, cutoff=0.8):
            raise InputError(f"--column cannot map {name!r}. {suggest_name(name, valid_names)}")


def _find_restarting_column(
    table: Table,
    parsed_columns: Mapping[str, Any],
    sort_keys: Mapping[str, Array],
    row_order: Array,
) -> tuple[str, Array] | None:
    """The name and codes of the column in each of whose values the blocks and trials restart.

    That is ``condition``, or ``agent`` in a paired run that did not record the condition.
    """
    labels = parsed_columns.get("condition")  # from ``wording``, in a table of ratings
    names = ("condition", "agent") if labels is None else ("wording", "condition")
    name = next((name for name in names if name in table), "")
    if (
        not name
        or "trial" not in sort_keys
        or table.find_header(name) == table.find_header(PARTICIPANT)
    ):
        return None
    codes = pd.Categorical(table.infer_values(name) if labels is None else labels).codes
    sorted_codes = codes[row_order]
    is_change = (np.diff(sorted_codes) != 0) & (
        np.minimum(sorted_codes[1:], sorted_codes[:-1]) >= 0
    )
    is_same = {key: np.diff(values[row_order]) == 0 for key, values in sort_keys.items()}
    is_same_trial = is_same.pop("trial")
    is_same_block = np.logical_and.reduce([np.ones(len(is_change), bool), *is_same.values()])
    block_indices, is_mixed = np.cumsum(~is_same_block), is_change & is_same_block
    # Conditions that alternate within a block share no trial number, except by mistake.
    mixed_count, overlapping_count = (
        np.count_nonzero(np.diff(block_indices[mask], prepend=-1))
        for mask in (is_mixed, is_mixed & is_same_trial)
    )
    return (name, codes) if 2 * overlapping_count > mixed_count else None


def _find_gaps(trials: Array, is_sequence_start: Bools, participant_indices: Array) -> Bools:
    """The mask of sorted rows that immediately follow absent trials of their sequence."""
    is_gap = np.where(is_sequence_start, trials, np.diff(trials, prepend=0)) > 1
    # A block may number its trials from 0 or 1, or continue another block's numbering.
    if len(late_starts := np.flatnonzero(is_gap & is_sequence_start)):
        keys = participant_indices.astype(np.int64) << 32 | trials
        is_gap[late_starts] = ~np.isin(keys[late_starts] - 1, keys[np.roll(is_sequence_start, -1)])
    return is_gap


def _get_sort_key(column: Any) -> Array:
    """A NumPy array that sorts in the same order as `column`."""
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    return np.asarray(pd.Categorical(column).codes)


def _parse_key_column(table: Table, name: str) -> Any:
    if name == PARTICIPANT:
        return table.parse_labels(name)
    return table.parse_integers(name) if name == "trial" else table.infer_values(name)
