"""Match the labels in a table to the names in a scenario."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Ints
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.data.headers import normalize_header
from boundedbayes.data.tables import MISSING_MARKERS, Table

NO_MATCH = -1


def match_names(labels: Iterable[str], names: Sequence[str]) -> Ints:
    """Each label's index in `names`, or `NO_MATCH`.

    An exact match comes first. Otherwise a label matches the only name that equals it regardless
    of case, or as a number.
    """
    exact_indices = {name: index for index, name in enumerate(names)}
    keys = {name: _normalize_name(name) for name in exact_indices}
    key_counts = Counter(keys.values())
    key_indices = {key: exact_indices[name] for name, key in keys.items() if key_counts[key] == 1}
    return np.array(
        [exact_indices.get(x, key_indices.get(_normalize_name(x), NO_MATCH)) for x in labels],
        np.int32,
    )


def describe_mismatch(label: str, names: Sequence[str]) -> str:
    """The remedy for a `label` that matches none of `names`, or several."""
    matches = [name for name in names if _normalize_name(name) == _normalize_name(label)]
    if len(matches) > 1:
        return f"It could be {' or '.join(map(repr, matches))}. Write one of them exactly."
    return suggest_name(label, names)


def reject_equivalent_names(names: Iterable[str], noun: str) -> None:
    """Raise if two of `names` would match the same header."""
    name_by_key: dict[str, str] = {}
    for name in names:
        if (other_name := name_by_key.setdefault(normalize_header(name), name)) != name:
            raise InputError(
                f"The {noun} {other_name!r} and {name!r} would be read from the same column, "
                "because headers match regardless of case and punctuation. Rename one."
            )


def parse_names(table: Table, column: str, literal_names: Iterable[str]) -> pd.Categorical[str]:
    """A column of labels. A missing-value marker is missing, unless it is in `literal_names`."""
    labels = table.parse_labels(column)
    markers = set(MISSING_MARKERS).difference(name.lower() for name in literal_names)
    missing_labels = [label for label in labels.categories if label.lower() in markers]
    return labels.remove_categories(pd.Index(missing_labels))


def encode_names(
    table: Table, column: str, labels: pd.Categorical[str], rows: Array, names: Sequence[str]
) -> Ints:
    """The index in `names` of each of the table's `rows` of `labels`, or 0 if it is missing."""
    indices: Ints = np.append(match_names(labels.categories, names), np.int32(0))[
        labels.codes[rows]
    ]
    if (indices == NO_MATCH).any():
        row = int(rows[indices.argmin()])
        table.raise_row_error(
            row,
            f"{column} is {labels[row]!r}, which the block does not have. "
            f"{describe_mismatch(str(labels[row]), names)}",
        )
    return indices


def encode_design_column(table: Table, column: str, rows: Array, names: Sequence[str]) -> Ints:
    """The index in `names` of each of the table's `rows` of a column that every row needs."""
    labels = table.parse_labels(column)
    return encode_design_labels(table, column, labels.take(rows), rows, names)


def encode_design_labels(
    table: Table, column: str, labels: pd.Categorical[str], rows: Array, names: Sequence[str]
) -> Ints:
    """As `encode_design_column`, for `labels` that have an element for each of `rows`."""
    texts = [*map(str, labels.categories), ""]  # a missing label has the code -1
    indices: Ints = match_names(texts, names)[labels.codes]
    if (indices == NO_MATCH).any():
        index = int(indices.argmin())
        label = texts[labels.codes[index]]
        table.raise_row_error(
            int(rows[index]),
            f"the scenario has no {column} {label!r}. {describe_mismatch(label, names)}",
        )
    return indices


def _normalize_name(text: str) -> str | float:
    """Equal for the spellings that spreadsheets make of one name, such as 0.50, 0.5 and 0,5."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return text.casefold()
    return value if np.isfinite(value) else text.casefold()
