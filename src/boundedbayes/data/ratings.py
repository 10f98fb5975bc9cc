"""Participants' predictions and confidence ratings, in the design of Mills et al. (2023)."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boundedbayes import lot
from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.limits import MAX_GROUP_SIZE
from boundedbayes.data.block_types import SINGLE_BLOCK, STACKED_BLOCK
from boundedbayes.data.dataset import (
    COMMON_COLUMNS,
    Dataset,
    build_sorted_frame,
    reject_duplicate_rows,
    validate_mapped_names,
)
from boundedbayes.data.headers import PARTICIPANT
from boundedbayes.data.probability_scales import ProbabilityScale, read_responses
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.data.sources import Source
from boundedbayes.data.tables import MISSING_MARKERS, Table, read_table

REQUIRED_COLUMNS = (PARTICIPANT, "block", "trial", "concept", "show", "passed", "test", "response")
OPTIONAL_COLUMNS = ("confidence", "truth", "wording", "condition", "block_type")
COLUMN_NAMES = (*COMMON_COLUMNS, *REQUIRED_COLUMNS, *OPTIONAL_COLUMNS)
_BIT_SEPARATOR_PATTERN = r"[\s,;|\[\]]"


@dataclass(frozen=True, repr=False)
class Ratings(Dataset):
    """A row for each prediction.

    `frame` has ``concept``, ``show``, ``passed``, ``test`` and ``truth`` as a run's stimuli do;
    ``response`` and ``confidence`` (0–100), which are NaN where missing; ``block_type``; and
    ``condition`` if the table has wordings. A row is `usable` if all earlier trials of its block
    are present. `scales` has the `ResponseScale` of ``confidence``, if that was read.
    """


def read_ratings(
    source: Source | Table,
    domain: lot.Domain = lot.FILTERS,
    *,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
    require_confidence: bool = True,
) -> Ratings:
    """Read a participant file of the prediction task.

    Parameters
    ----------
    source
        Anything that `read_table` takes, with the columns in docs/confidence.md.
    domain
        The features and the grid.
    columns
        The header for each name, such as ``{"confidence": "Slider"}``.
    scale
        The scale of the ratings, such as ``(1, 7)``. By default it is inferred.
    where
        The rows to read, such as ``{"task": "urn"}``. See `read_table`.
    require_confidence
        False to read only the predictions, without requiring ``confidence``.
    """
    validate_mapped_names(columns, COLUMN_NAMES)
    table = source
    if not isinstance(table, Table):
        table = read_table(table, columns=columns, expect=COLUMN_NAMES, where=where)
    table.require_columns(*REQUIRED_COLUMNS, *(["confidence"] if require_confidence else []))
    confidence = np.full(len(table), np.nan)
    notes: list[str] = []
    scales = {}
    if require_confidence:
        column = read_responses(table, "confidence", scale)
        confidence = np.round(100 * column.probabilities, 10)
        scales, notes = {"confidence": column.scale}, [column.note]

    def normalize_items(text: str) -> str:
        descriptions = [token for token in re.split(r"[,;|\n]", text) if token.strip()]
        item_indices = (index % len(domain.items) for index in domain.group(descriptions))
        return ", ".join(domain.items[index] for index in item_indices)

    def normalize_concept(text: str) -> str:
        return str(parse_concept_name(text, domain) or text.lower())

    example_items = _normalize_column(table, "show", normalize_items)
    test_items = _normalize_column(table, "test", normalize_items)
    example_labels = _normalize_column(table, "passed", _normalize_bits)
    concepts = _normalize_column(table, "concept", normalize_concept)
    example_sizes = _count_elements(example_items, ", ")
    test_sizes = _count_elements(test_items, ", ")
    has_response = _normalize_column(table, "response") != ""
    has_data = (test_sizes > 0) | (example_sizes > 0) | ~np.isnan(confidence) | has_response
    for name, is_empty in [("test", test_sizes == 0), ("concept", concepts == "")]:
        table.reject_rows(is_empty & has_data, name, "but the row has data. Fill it in.")
    table.reject_rows(test_sizes > MAX_GROUP_SIZE, "test", f"which is over {MAX_GROUP_SIZE} items.")
    reason = "but needs a 0 or 1 for each item of `show`. Put spaces between them."
    table.reject_rows(_count_elements(example_labels, " ") != example_sizes, "passed", reason)

    is_stacked = np.zeros(len(table), bool)
    if "block_type" in table:
        is_stacked = np.asarray(_normalize_column(table, "block_type", str.lower) == STACKED_BLOCK)
    reason = (
        f"which only a stacked block allows. Fill it in, or set `block_type` to {STACKED_BLOCK}."
    )
    table.reject_rows(has_data & (example_sizes == 0) & ~is_stacked, "show", reason)

    parsed_columns = {
        "block_type": np.where(is_stacked, STACKED_BLOCK, SINGLE_BLOCK),
        "concept": concepts,
        "show": example_items,
        "passed": example_labels,
        "test": test_items,
        "truth": _resolve_true_outputs(table, domain, concepts, test_items, test_sizes),
        "response": _parse_bitmasks(table, "response", test_sizes),
        "confidence": confidence,
    }
    wording_column = next((name for name in ("wording", "condition") if name in table), None)
    if wording_column:
        # A wording is free text. A condition is a name in a scenario, in which case matters.
        wordings = _normalize_column(
            table, wording_column, str.lower if wording_column == "wording" else str
        )
        parsed_columns["condition"] = wordings.set_categories(wordings.categories.difference([""]))
    frame, usage = build_sorted_frame(
        table, parsed_columns, has_data=has_data, excluded_names=["wording"]
    )
    reject_duplicate_rows(table, frame)
    if wording_column:
        _fill_wordings(table, frame, wording_column)
    _reject_mixed_block_types(table, frame)

    has_no_stimuli = (frame["test"] == "").to_numpy()
    follows_gap = (frame["gap"] | has_no_stimuli).groupby(frame["sequence"]).cummax().to_numpy()
    usage, is_usable = usage.exclude_rows(
        {
            "with no stimuli": has_no_stimuli,
            "after an absent trial, whose example is unknown": follows_gap,
            "stacked on filters whose trials are absent": _find_incomplete_stacks(
                frame, follows_gap
            ),
        }
    )
    if not is_usable.any():
        raise InputError(f"{table.name} has no block that includes its first trial. {usage}")
    return Ratings(frame, is_usable, usage, table, (*table.notes, *notes), scales=scales)


def parse_concept_name(text: str, domain: lot.Domain) -> lot.Program | None:
    """`text` parsed as a program, or None if it is an arbitrary name."""
    with suppress(InputError):
        return lot.parse(text, domain)
    return None


def _normalize_column(
    table: Table, name: str, normalize_cell: Callable[[str], str] = str
) -> pd.Categorical[str]:
    """A column with `normalize_cell` applied once per unique cell, and "" for missing cells."""
    labels, cells = table.parse_labels(name), []
    for code, text in enumerate(labels.categories):
        try:
            cells.append("" if text.lower() in MISSING_MARKERS else normalize_cell(text))
        except InputError as error:
            row_index = int((labels.codes == code).argmax())
            table.raise_row_error(row_index, f"{table.find_header(name)}: {error}")
    return pd.Categorical([*cells, ""]).take(labels.codes).remove_unused_categories()


def _count_elements(lists: pd.Categorical[str], separator: str) -> Array:
    counts = [text.count(separator) + 1 if text else 0 for text in lists.categories]
    return np.array(counts).take(lists.codes)


def _normalize_bits(text: str) -> str:
    """The 0s and 1s of `text`, separated by single spaces."""
    if not re.fullmatch("[01]*", bits := re.sub(_BIT_SEPARATOR_PATTERN, "", text)):
        raise InputError(f"{text[:60]!r} should be a 0 or 1 for each item, such as 1 0 0 1.")
    return " ".join(bits)


def _parse_bitmasks(table: Table, name: str, test_sizes: Array) -> Floats:
    """Outputs on the test group as bitmasks, from a column of integers or of one bit per item."""
    cells = _normalize_column(table, name, lambda text: re.sub(_BIT_SEPARATOR_PATTERN, "", text))
    is_binary = np.asarray(cells.categories.str.fullmatch("[01]+"))[cells.codes]
    is_bit_list = is_binary & (cells.categories.str.len().to_numpy()[cells.codes] == test_sizes)
    if not is_bit_list.any():
        bitmasks = table.parse_integers(name)
        reason = "which is too large for the test group. Write a 0 or 1 per item, with spaces."
        table.reject_rows(bitmasks >= 2.0**test_sizes, name, reason)
        return bitmasks
    reason = (
        "but other rows have a 0 or 1 for each item of `test`. Use that format in every row, with "
        "spaces between the digits, since spreadsheets drop leading zeros."
    )
    table.reject_rows(~is_bit_list & (cells != ""), name, reason)
    unique_bitmasks = [int(bits[::-1], 2) if bits else np.nan for bits in cells.categories]
    return np.asarray(np.take(unique_bitmasks, cells.codes), np.float64)


def _resolve_true_outputs(
    table: Table,
    domain: lot.Domain,
    concepts: pd.Categorical[str],
    test_items: pd.Categorical[str],
    test_sizes: Array,
) -> Floats:
    """The correct bitmasks, from ``truth`` or the concept's program. If both exist, they agree."""
    programs = {name: parse_concept_name(name, domain) for name in concepts.categories}
    computed_outputs = np.full(len(table), np.nan)
    stimuli = pd.DataFrame({"concept": concepts, "test": test_items})
    for row_indices in stimuli.groupby(["concept", "test"]).indices.values():
        first_row = row_indices[0]
        if (program := programs[concepts[first_row]]) is not None and test_sizes[first_row]:
            labels = program.truth_table[domain.group(str(test_items[first_row]).split(", "))]
            computed_outputs[row_indices] = labels @ (1 << np.arange(len(labels)))
    outputs = computed_outputs
    if "truth" in table:
        specified_outputs = _parse_bitmasks(table, "truth", test_sizes)
        reason = "which is not what the concept passes of `test`. The first item is bit 0."
        table.reject_rows(np.abs(specified_outputs - computed_outputs) > 0, "truth", reason)
        outputs = np.where(np.isnan(specified_outputs), computed_outputs, specified_outputs)
    reason = "which is not a program of the grammar, so the row needs its `truth`."
    table.reject_rows(np.isnan(outputs) & (test_sizes > 0), "concept", reason)
    return outputs


def _fill_wordings(table: Table, frame: pd.DataFrame, wording_column: str) -> None:
    """Fill empty cells of ``condition`` for each participant who has exactly one wording."""
    wordings = frame["condition"].astype(str)
    by_participant = wordings.groupby(frame["person"])
    is_unique = by_participant.transform("nunique") == 1
    wordings = wordings.fillna(by_participant.transform("first").where(is_unique))
    is_missing = np.isin(np.arange(len(table)), frame["row"][wordings.isna()])
    table.reject_rows(is_missing, wording_column, "but every participant needs one. Fill it in.")
    frame["condition"] = pd.Categorical(wordings)


def _reject_mixed_block_types(table: Table, frame: pd.DataFrame) -> None:
    """Raise if ``block_type`` varies among the rows of one block that have stimuli."""
    trials = frame[frame["test"] != ""]
    first_types = trials.groupby("sequence")["block_type"].transform("first")
    invalid_rows = trials["row"][trials["block_type"] != first_types]
    reason = "unlike the first trial of its block. Specify it on every row."
    table.reject_rows(np.isin(np.arange(len(table)), invalid_rows), "block_type", reason)


def _find_incomplete_stacks(frame: pd.DataFrame, follows_gap: Bools) -> Bools:
    """A mask of the rows of stacked blocks that do not follow two complete single blocks."""
    blocks = (
        frame.assign(has_gap=follows_gap, is_stacked=frame["block_type"] == STACKED_BLOCK)
        .groupby("sequence")
        .agg({"person": "first", "is_stacked": "any", "has_gap": "any"})
    )
    is_component = (~blocks["is_stacked"] & ~blocks["has_gap"]).groupby(blocks["person"])
    has_components = is_component.shift(1, fill_value=False) & is_component.shift(
        2, fill_value=False
    )
    return np.asarray((blocks["is_stacked"] & ~has_components).to_numpy()[frame["sequence"]])
