"""Escape text that a spreadsheet would evaluate as a formula, and reverse the escape on reading."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# Leading apostrophes are part of the match, so that text which looks escaped also round-trips.
_FORMULA_PATTERN = r"('*(?:\s*[=+\-@]|[\t\r]))"


def escape_formulas(column: pa.Array) -> pa.Array:
    """Prefix an apostrophe to any text that a spreadsheet would evaluate."""
    if pa.types.is_dictionary(column.type):
        return escape_formulas(column.dictionary).take(column.indices)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, f"^{_FORMULA_PATTERN}", r"'\1")
    return column


def unescape_formulas(cells: pd.Series[str]) -> pd.Series[str]:
    """The inverse of `escape_formulas`. Other leading apostrophes are kept."""
    if not cells.str.startswith("'").any():
        return cells
    return cells.str.replace(f"^'{_FORMULA_PATTERN}", r"\1", regex=True)
