"""Supervised concept learning: items that are judged, and then shown with their labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.data.dataset import (
    COMMON_COLUMNS,
    Dataset,
    build_sorted_frame,
    describe_trial,
    reject_duplicate_rows,
    validate_mapped_names,
)
from boundedbayes.data.headers import PARTICIPANT
from boundedbayes.data.plausibility import reject_implausible_evidence
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.data.sources import Source
from boundedbayes.data.tables import Table, read_table
from boundedbayes.lot import Domain

COLUMN_NAMES = (*COMMON_COLUMNS, "slot", "label", "response", "yes", "no", "confidence")


@dataclass(frozen=True, repr=False)
class Judgments(Dataset):
    """Yes-or-no judgments of items, with a row for each item of each trial.

    `frame` has ``item`` and ``kind`` (indices in `domain`), ``label`` (bool), and the counts
    ``yes`` and ``no``. One participant's response counts as 1 and 0, and a missing response as 0
    and 0: its label is still evidence. ``group`` is the zero-based index of the trial in the whole
    frame. A `usable` row has a response, and no earlier trial of its block is absent.

    Attributes
    ----------
    domain : Domain
        The items that the features were matched to.
    has_participants : bool
        Whether the table has participants. If not, each block is one sequence, of person 0.
    """

    domain: Domain
    has_participants: bool

    def append_columns(self, **columns: Array) -> pd.DataFrame:
        """The original table plus `columns`, whose values are in the row order of `frame`."""
        row_indices = self.frame["row"].to_numpy()
        return self.table.frame.assign(
            **{name: pd.Series(values, row_indices) for name, values in columns.items()}
        )


def read_judgments(
    source: Source,
    domain: Domain,
    *,
    columns: Mapping[str, str] | None = None,
    where: RowFilter | None = None,
    require_responses: bool = True,
) -> Judgments:
    """Read labelled concept learning.

    Parameters
    ----------
    source
        Anything that `read_table` takes, with ``block``, ``trial``, a column for each feature,
        ``label``, and either ``participant`` and ``response`` or the counts ``yes`` and ``no``.
        On a grid, a trial's items fill the slots in the order of ``slot``, or else of their rows.
    domain
        The features and their values, which the table may write in any case.
    columns
        The header for each name, such as ``{"label": "IsWudsy"}``.
    where
        The rows to read, such as ``{"phase": "training"}``. See `read_table`.
    require_responses
        False for a list of items to predict, which needs no responses.
    """
    features = list(domain.features)
    if reserved_names := [name for name in features if name.lower() in COLUMN_NAMES]:
        raise InputError(
            f"A feature called {reserved_names[0]!r} cannot have a column, because the name is "
            "reserved. Rename the feature."
        )
    validate_mapped_names(columns, [*COLUMN_NAMES, *features])
    table = read_table(source, columns=columns, expect=[*COLUMN_NAMES, *features], where=where)
    response_columns = _list_response_columns(table, require_responses)
    table.require_columns("block", "trial", *features, "label", *response_columns)

    labels = table.parse_booleans("label")
    yes_counts, no_counts = _parse_response_counts(table, response_columns)
    parsed_columns = {
        "item": _parse_item_indices(table, domain),
        "label": labels,
        "yes": yes_counts,
        "no": no_counts,
    }
    required_names = [*features, "label"]
    if "slot" in table:
        parsed_columns["slot"] = table.parse_integers("slot")
        required_names.append("slot")
    frame, usage = build_sorted_frame(
        table,
        parsed_columns,
        has_data=~np.isnan(labels) | (yes_counts + no_counts > 0),
        excluded_names=["response", "kind", "group"],
    )
    is_in_frame = np.isin(np.arange(len(table)), frame["row"])
    for name in required_names:
        values = parsed_columns[name] if name in parsed_columns else table.parse_labels(name)
        is_missing = np.asarray(pd.isna(values))
        table.reject_rows(is_missing & is_in_frame, name, "but every item needs one. Fill it in.")

    is_sequence_start = np.diff(frame["sequence"], prepend=-1) != 0
    is_trial_start = is_sequence_start | (np.diff(frame["trial"], prepend=-1) != 0)
    frame["group"] = np.cumsum(is_trial_start) - 1
    if "slot" in frame:
        frame = frame.sort_values(["group", "slot"], ignore_index=True)
        reject_duplicate_rows(table, frame, "slot")
    else:
        _reject_duplicate_trials(table, frame)
    frame = frame.astype({"label": bool, "yes": np.int64, "no": np.int64})
    frame["kind"] = _compute_stimulus_types(table, frame, domain)

    follows_gap = _find_rows_after_gaps(frame)
    frame[IS_PREDICTABLE_COLUMN] = ~follows_gap
    usage, is_usable = usage.exclude_rows(
        {
            "with no response": (frame["yes"] + frame["no"] == 0).to_numpy(),
            "after an absent trial, whose labels are unknown": follows_gap,
        }
    )
    notes = []
    if follows_gap.any():
        first_gap = describe_trial(frame, int(follows_gap.argmax()))
        notes.append(
            f"Trials are absent before {first_gap}. If participants saw them, add their rows with "
            "empty responses. If not, number the trials consecutively."
        )
    return Judgments(
        frame, is_usable, usage, table, (*table.notes, *notes), domain, PARTICIPANT in table
    )


def _find_rows_after_gaps(frame: pd.DataFrame) -> Bools:
    """The mask of rows in trials that follow an absent trial of their sequence."""
    is_gap = frame["gap"].groupby(frame["group"]).transform("any")
    if (frame["trial"] == 0).any():  # where a block starts at trial 0, trial 1 is not the first
        first_trials = frame["trial"].groupby(frame["sequence"]).transform("min")
        block_first_trials = frame["trial"].groupby(frame["block"]).transform("min")
        is_gap |= (first_trials == 1) & (block_first_trials == 0)
    return np.asarray(is_gap.groupby(frame["sequence"]).cummax(), bool)


def _list_response_columns(table: Table, require_responses: bool) -> list[str | tuple[str, ...]]:
    """The requirements for `Table.require_columns`: one participant's responses, or counts."""
    if "response" in table and ("response" in table.header_mapping or "yes" not in table):
        return [PARTICIPANT, "response"]
    if "yes" in table or "no" in table:
        return ["yes", "no"]
    return [("response", "yes"), PARTICIPANT] if require_responses else []


def _parse_response_counts(
    table: Table, response_columns: list[str | tuple[str, ...]]
) -> tuple[Floats, Floats]:
    """The number of yes and of no responses in each row."""
    if "response" in response_columns:
        responses = table.parse_booleans("response")
        return (responses == 1).astype(float), (responses == 0).astype(float)
    if "yes" in response_columns:
        yes_counts, no_counts = table.parse_integers("yes"), table.parse_integers("no")
        for name, counts in (("yes", yes_counts), ("no", no_counts)):
            reject_implausible_evidence(table, name, counts)
        reason = "but the other count is not. Write 0 if nobody gave that response."
        table.reject_rows(np.isnan(yes_counts) & ~np.isnan(no_counts), "yes", reason)
        table.reject_rows(np.isnan(no_counts) & ~np.isnan(yes_counts), "no", reason)
        return np.nan_to_num(yes_counts), np.nan_to_num(no_counts)
    return np.zeros(len(table)), np.zeros(len(table))


def _parse_item_indices(table: Table, domain: Domain) -> Array:
    """Each row's item index in `domain`, or -1 where a feature is empty."""
    feature_columns = {}
    for feature, values in domain.features.items():
        labels, valid_values = table.parse_labels(feature), {value.lower() for value in values}
        for label in labels.categories:
            if label.lower() not in valid_values:
                reason = f"which is not a {feature} of the domain. {suggest_name(label, values)}"
                table.reject_rows(np.asarray(labels == label), feature, reason)
        feature_columns[feature] = labels
    item_indices = np.full(len(table), -1, np.int32)
    feature_frame = pd.DataFrame(feature_columns)
    for row_indices in feature_frame.groupby(list(feature_columns)).indices.values():
        description = " ".join(feature_frame.iloc[row_indices[0]])
        try:
            item_indices[row_indices] = domain.item_number(description)
        except InputError as error:
            table.raise_row_error(int(row_indices[0]), str(error))
    return item_indices


def _compute_stimulus_types(table: Table, frame: pd.DataFrame, domain: Domain) -> Array:
    """Each row's index among the combinations of item and grid position."""
    slot_count = prod(domain.layout or (1,))
    item_counts = np.bincount(frame["group"])[frame["group"]]
    if (is_incomplete := item_counts % slot_count > 0).any():
        index = int(is_incomplete.argmax())
        table.raise_row_error(
            frame["row"].iloc[index],
            f"{describe_trial(frame, index)} has {item_counts[index]} items, but the grid has "
            f"{slot_count} slots. Give each item a row, with an empty response if there was none.",
        )
    return domain.kinds(frame["item"].to_numpy().reshape(-1, slot_count)).ravel()


def _reject_duplicate_trials(table: Table, frame: pd.DataFrame) -> None:
    """Raise for a trial in which every row occurs twice, unless that is plausible by chance."""
    copy_counts = frame.groupby(["group", "item", "label"])["row"].transform("size")
    rows = pd.DataFrame({"is_odd": copy_counts % 2 == 1, "copy_count": copy_counts})
    trials = rows.groupby(frame["group"])
    is_doubled, trial_sizes = ~trials["is_odd"].any(), trials.size()
    other_trials_repeat_items = (trials["copy_count"].max()[~is_doubled] > 1).any()
    max_other_size = 0 if is_doubled.all() else trial_sizes[~is_doubled].max()
    is_duplicate = is_doubled & (
        (trial_sizes > max_other_size) | ((trial_sizes > 2) & (not other_trials_repeat_items))
    )
    if is_duplicate.any():
        trial_rows = frame[frame["group"] == is_duplicate.idxmax()]
        is_first_item = trial_rows["item"] == trial_rows["item"].iloc[0]
        original_row, duplicate_row = trial_rows["row"][is_first_item].iloc[:2]
        table.raise_row_error(
            duplicate_row,
            f"{describe_trial(trial_rows, 0)} is a duplicate of "
            f"{table.format_location(original_row)}: each of its items occurs twice. Remove one "
            "copy, distinguish them with a `wave` column, or number the items in a `slot` column "
            "if they were really shown twice.",
        )
