"""The spellings of values in a table's cells."""

from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array

MAX_EXACT_INTEGER = 2**53  # in a float
NUMBER_PATTERN = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"
AMBIGUOUS_COMMA_PATTERN = r"[+-]?[1-9]\d{0,2},\d{3}"
DECIMAL_COMMA_PATTERN = r"[+−-]?(?:0,\d+|\d+,(?:\d{1,2}|\d{4,}))\s?%?"
ROUNDED_ID_PATTERN = r"\d(?:[.,]\d+)?[eE]\+\d\d|\d{16}\.0"
SPREADSHEET_ERROR_PATTERN = r"#[A-Z][A-Z/0_]+[!?]|#GETTING_DATA|Err:\d{3}"
_SINGLETON_PATTERN = r"""^(?:\[|\{"[^"]*":)\s*["']?([^,"']*)["']?\s*[\]}]$"""
_WORD_LIST_PATTERN = r"""\[\s*(?:["'][^"',]+["'],?\s*)*\]"""


def factorize_cells(column: pd.Series[Any]) -> tuple[Array, pd.Series[str]]:
    """Codes into a column's unique cells, and those cells as strings. The last is empty."""
    codes, uniques = (column.astype(str) if column.dtype == object else column).factorize()
    cells = pd.Series(uniques)
    if (
        cells.dtype.kind == "f"
        and (cells.abs() < MAX_EXACT_INTEGER).all()
        and not (cells % 1).any()
    ):
        cells = cells.astype(np.int64)  # integer IDs that a missing value promoted to float
    strings = pd.concat([cells.astype(str), pd.Series([""])], ignore_index=True)
    if not strings.str.isascii().all():  # unify combining accents and full-width digits
        strings = strings.map(partial(normalize, "NFKC"))
    return np.where(codes < 0, len(cells), codes), strings.str.strip()


def unwrap_singletons(cells: pd.Series[str]) -> pd.Series[str]:
    """`cells`, with ``[62]`` and ``{"Q0":"62"}`` as ``62``."""
    return cells.str.replace(_SINGLETON_PATTERN, r"\1", regex=True)


def unwrap_word_lists(cells: pd.Series[str]) -> pd.Series[str]:
    """`cells`, with ``['red', 'blue']`` as ``red blue``."""
    if not (is_list := cells.str.fullmatch(_WORD_LIST_PATTERN)).any():
        return cells
    return cells.mask(is_list, cells.str.replace(r"""[\[\]"',\s]+""", " ", regex=True).str.strip())
