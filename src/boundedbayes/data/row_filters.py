"""Select a table's rows by the values of a `where` filter."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from boundedbayes._core.array_types import Bools
from boundedbayes._core.errors import InputError

if TYPE_CHECKING:
    from boundedbayes.data.tables import Table

type FilterValue = str | float
type RowFilter = Mapping[str, FilterValue | Collection[FilterValue]]

ANY_VALUE = "*"
MAX_LISTED_VALUES = 20


def match_rows(table: Table, where: RowFilter) -> Bools:
    """A mask of the rows that match every entry of `where`."""
    is_match = np.ones(len(table), bool)
    for name, values in where.items():
        is_match &= _match_column(table, name, _list_alternatives(values))
    if not is_match.any():
        raise InputError(
            f"{table.name} has no row that matches --where for all of "
            f"{', '.join(map(repr, where))}. Remove or change one of the filters."
        )
    return is_match


def _match_column(table: Table, name: str, values: list[str]) -> Bools:
    table.require_columns(name)
    labels, is_filled = table.parse_labels(name), table.find_filled_cells(name)
    is_match = np.zeros(len(table), bool)
    for value in values:
        matches = (
            is_filled
            if value == ANY_VALUE
            else labels.isin(list(_match_cells(labels.categories.tolist(), value)))
        )
        if not matches.any():
            cells = labels.categories.tolist()
            examples = ", ".join(repr(cell[:60]) for cell in cells[:MAX_LISTED_VALUES])
            raise InputError(
                f"{table.name} has no row that matches --where {name}={value}. The values of "
                f"{name} are {examples or 'all empty'}"
                f"{', …' if len(cells) > MAX_LISTED_VALUES else ''}."
            )
        is_match |= matches
    return is_match


def _list_alternatives(values: FilterValue | Collection[FilterValue]) -> list[str]:
    """The alternatives of one filter entry, as strings."""
    alternatives = (
        values if isinstance(values, Collection) and not isinstance(values, str) else [values]
    )
    return [str(value).strip() for value in alternatives]


def _match_cells(cells: Collection[str], value: str) -> set[str]:
    """The `cells` that equal `value`, where ``1`` equals ``1.0`` but not ``01``.

    Letter case is ignored unless some cell has the case of `value`.
    """
    key = _strip_trailing_zeros(value)
    keys = {cell: _strip_trailing_zeros(cell) for cell in cells}
    return {cell for cell in keys if keys[cell] == key} or {
        cell for cell in keys if keys[cell].casefold() == key.casefold()
    }


def _strip_trailing_zeros(cell: str) -> str:
    if re.fullmatch(r"-?\d+[.,]\d+", cell):
        return cell.replace(",", ".").rstrip("0").removesuffix(".")
    return cell
